//! Cutting input into events, and those into batches.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::{Duration, Instant};

use file_channel::{Bytes, Event, StopToken};
use indicatif::ProgressBar;
use rustix::event::PollFlags;

use super::bookmark::Origin;
use super::buffer::LineBuffer;
use super::decoder::{Decoder, NotUtf16};
use super::place::Place;
use super::source::Source;
use crate::console::{self, counted};
use crate::failure::{Exit, Failure, Result};
use crate::format::{self, Format};
use crate::signals;

/// Input that is silent for this long has paused, and what it gave is committed.
const PAUSE: Duration = Duration::from_millis(10);
/// The longest that input which trickles without a pause can hold a line back.
const LONGEST_HOLD: Duration = Duration::from_millis(200);

/// How to cut the input up.
pub struct Rules {
    pub format: Format,
    /// Carries the headers that every event gets.
    pub template: Event,
    pub max_event_size: u64,
    pub batch_events: usize,
    pub batch_bytes: u64,
}

#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    /// Where each event came from.
    pub places: Vec<Place>,
    /// Under `--resume`, the one file that they all came from.
    pub origin: Option<Origin>,
    pub(super) bytes: u64,
}

pub(super) struct Splitter {
    pub sources: Arc<[Source]>,
    pub rules: Rules,
    pub stop: StopToken,
    progress: ProgressBar,
    pub buffer: LineBuffer,
    /// The line being read.
    pub place: Place,
    pub origin: Option<Origin>,
    batch: Batch,
    batch_started: Instant,
    pub filled: SyncSender<Result<Option<Batch>>>,
    used: Receiver<Batch>,
}

impl Splitter {
    pub fn new(
        sources: Arc<[Source]>,
        rules: Rules,
        stop: StopToken,
        progress: ProgressBar,
        filled: SyncSender<Result<Option<Batch>>>,
        used: Receiver<Batch>,
    ) -> Self {
        Self {
            sources,
            rules,
            stop,
            progress,
            buffer: LineBuffer::default(),
            place: Place { source: 0, line: 1, end: 0 },
            origin: None,
            batch: Batch::default(),
            batch_started: Instant::now(),
            filled,
            used,
        }
    }

    /// Sends the last batch, and then how the reading ended.
    pub fn finish(mut self, outcome: Result<()>) {
        let outcome = outcome.map_err(|e| e.at(self.place.describe(&self.sources)));
        self.send_batch();
        let _ = self.filled.send(outcome.map(|()| None));
    }

    pub fn read_sources(&mut self) -> Result<()> {
        for (index, source) in Arc::clone(&self.sources).iter().enumerate() {
            self.place = Place { source: index, line: 1, end: 0 };
            if !self.read_to_end(&mut source.open()?, Decoder::new(self.rules.format), true)? {
                self.stopped_in(source)?;
            }
        }
        Ok(())
    }

    /// Unless the input `is_complete`, a last line with no end stays in the buffer. False if a
    /// signal comes first.
    pub fn read_to_end(
        &mut self,
        file: &mut File,
        mut decoder: Decoder,
        is_complete: bool,
    ) -> Result<bool> {
        let not_utf16 = |NotUtf16| {
            Failure::bad_input(
                "the input begins as UTF-16 but is not valid UTF-16 here: \
                 mend it, or store its bytes as they are with --format raw",
            )
        };
        while self.wait_for_input(file)? {
            let count = match file.read(self.buffer.room()) {
                Ok(count) => count,
                Err(e) if matches!(e.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {
                    continue;
                }
                Err(cause) => return Err(Failure::io("read", "the input", cause)),
            };
            if count == 0 && !is_complete {
                return Ok(true);
            }
            self.progress.inc(count as u64);
            let decoded = decoder.accept(&mut self.buffer, count);
            self.split_whole_lines(&decoder)?;
            decoded.map_err(not_utf16)?;
            if count == 0 {
                let last_line = self.buffer.take_all();
                if !last_line.is_empty() {
                    self.place.end += decoder.len_in_input(&last_line);
                    self.push_line(last_line)?;
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits until a read would not block, or gives `false` if a signal comes first.
    fn wait_for_input(&mut self, file: &File) -> Result<bool> {
        while !signals::stop_requested() {
            let timeout = if self.batch.events.is_empty() {
                Duration::MAX
            } else {
                PAUSE.min(LONGEST_HOLD.saturating_sub(self.batch_started.elapsed()))
            };
            let state = signals::poll_until_signal(file, PollFlags::IN, timeout)
                .map_err(|cause| Failure::io("wait for", "the input", cause))?;
            if !state.is_empty() {
                return Ok(true);
            }
            self.send_batch();
        }
        Ok(false)
    }

    /// A signal is how a stream is meant to end. A file that was not read to its end is a failure,
    /// or `put DIR FILE && rm FILE` would lose the rest of it.
    pub fn stopped_in(&self, source: &Source) -> Result<()> {
        if source.len().is_some() || self.place.source + 1 < self.sources.len() {
            return Err(Failure::new(Exit::Other, "stopped by a signal before the input's end"));
        }
        if !self.buffer.is_empty() {
            let (place, bytes) = (self.place.describe(&self.sources), self.buffer.len() as u64);
            console::warn(format_args!(
                "{place}: stopped by a signal; this unfinished line of {} is not stored",
                counted(bytes, "byte")
            ));
        }
        Ok(())
    }

    fn split_whole_lines(&mut self, decoder: &Decoder) -> Result<()> {
        let (separator, is_text) = (self.rules.format.separator(), self.rules.format.is_text());
        let lines = self.buffer.take_through_last(separator);
        let mut start = 0;
        for end in memchr::memchr_iter(separator, &lines) {
            self.place.end += decoder.len_in_input(&lines[start..=end]);
            let has_cr = is_text && lines[start..end].ends_with(b"\r");
            self.push_line(lines.slice(start..end - usize::from(has_cr)))?;
            start = end + 1;
        }
        let limit = self.rules.max_event_size;
        if self.buffer.len() as u64 > self.rules.format.longest_line(limit) {
            return Err(Failure::bad_input(format_args!(
                "the line is too long to fit (max-event-size = {limit}): \
                 split it, check --format, or raise the limit"
            )));
        }
        Ok(())
    }

    fn push_line(&mut self, line: Bytes) -> Result<()> {
        if self.rules.format != Format::Jsonl {
            self.push_event(self.rules.template.clone().with_body(line));
        } else if let Some(event) =
            format::parse_json(&line, &self.rules.template).map_err(not_an_event)?
        {
            self.push_event(event);
        }
        self.place.line += 1;
        Ok(())
    }

    fn push_event(&mut self, event: Event) {
        if self.batch.events.is_empty() {
            self.batch_started = Instant::now();
        }
        self.batch.bytes += event.size();
        self.batch.events.push(event);
        self.batch.places.push(self.place);
        if self.batch.events.len() >= self.rules.batch_events
            || self.batch.bytes >= self.rules.batch_bytes
        {
            self.send_batch();
        }
    }

    pub fn send_batch(&mut self) {
        if self.batch.events.is_empty() {
            return;
        }
        self.batch.origin.clone_from(&self.origin);
        // The receiver goes away only when the process is about to exit.
        let _ = self.filled.send(Ok(Some(mem::take(&mut self.batch))));
        if let Some(Batch { mut events, mut places, .. }) = self.used.try_iter().last() {
            events.clear();
            places.clear();
            self.batch = Batch { events, places, origin: None, bytes: 0 };
        }
    }
}

fn not_an_event(problem: String) -> Failure {
    Failure::bad_input(format_args!(
        "not an event in jsonl: {problem}. Write {{\"body\":\"text\"}} with optional \"headers\", \
         or store each line as it is with --format lines"
    ))
}
