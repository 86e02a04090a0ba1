use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use file_channel::remote::SharedChannel;
use file_channel::{Bytes, Error, Event, StopToken, Transaction};
use indicatif::ProgressBar;

use crate::console;
use crate::failure::{Exit, Failure, Result};
use crate::format::Format;
use crate::input::{Batch, Batches, Bookmarks, Resume, Rules, Source};
use crate::output::{self, Written};
use crate::signals;
use crate::target::{self, Target, key_and_value};

/// Store standard input or files, creating the channel if need be
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Put {
    #[command(flatten)]
    target: Target,

    /// Files to store, in order; - or none means standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// What one event is
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Commit every N events, or sooner when input pauses [default: transaction-capacity]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,

    /// Give every event this header, unless its jsonl line sets it (repeatable)
    #[arg(long = "header", value_name = "KEY=VALUE", value_parser = key_and_value)]
    headers: Vec<(String, String)>,

    /// Store the events now, and let no reader have them until this much later, such as 10m
    #[arg(long, value_name = "TIME", value_parser = delay)]
    delay: Option<Duration>,

    /// After each commit, print how many events this run has stored
    #[arg(long)]
    ack: bool,

    /// Go on in each FILE where the last such run stopped, so that every line is stored once
    #[arg(long, requires = "files")]
    resume: bool,

    /// Like --resume, and keep reading as the files grow and are rotated
    #[arg(long, requires = "files")]
    follow: bool,

    /// With --resume: the files are complete, so store a last line that has no end
    #[arg(long = "final", requires = "resume", conflicts_with = "follow")]
    is_final: bool,
}

const AFTER_HELP: &str = "\
After bad input or a full channel, everything before the line named is stored.
SIGINT and SIGTERM commit the whole lines that have been read.

Examples:
  file-channel put spool app.log app.log.1
  journalctl -f | file-channel put spool --header host=web1
  file-channel put spool --follow /var/log/app.log
  find . -print0 | file-channel put spool --format nul
  file-channel put spool big.log --set max-bytes=1GiB --set keep-alive=0s";

impl Put {
    pub fn run(self) -> Result<()> {
        let sources: Arc<[Source]> = Source::check_all(&self.files)?.into();
        let resumes = self.resume || self.follow;
        if let Some(stream) =
            sources.iter().find(|s| resumes && (s.is_standard_input() || s.len().is_none()))
        {
            let problem = format!("{stream} has no position to resume from: name a regular file");
            return Err(Failure::bad_input(problem));
        }
        let stop = signals::stop_token()?;
        let channel = self.target.open_or_create()?;
        let progress = if resumes { console::bytes_bar(None) } else { progress_bar(&sources) };
        let cursors = if resumes { channel.cursors()? } else { BTreeMap::new() };
        let bookmarks = Bookmarks::from_cursors(cursors.clone());
        let resume =
            resumes.then_some(Resume { bookmarks, follow: self.follow, is_final: self.is_final });
        let rules = self.rules(&channel);
        let batches =
            Batches::read(Arc::clone(&sources), rules, resume, stop.clone(), progress.clone())?;
        let mut store = Store {
            channel: &channel,
            sources: &sources,
            stop,
            ack: self.ack,
            delay: self.delay.unwrap_or_default(),
            cursors,
            stored: 0,
            named_limit: false,
        };
        let outcome = store.store_all(&batches);
        progress.finish_and_clear();
        outcome
            .and(target::close(&channel, &store.stop))
            .map_err(|failure| failure.after("stored", store.stored))
    }

    fn rules(&self, channel: &SharedChannel) -> Rules {
        let capacity = channel.stats().capacity.and_then(|events| usize::try_from(events).ok());
        let bounds = [self.batch.map(NonZeroUsize::get), capacity].into_iter().flatten();
        Rules {
            format: self.format,
            template: Event::default().with_headers(self.headers.iter().cloned()),
            max_event_size: channel.max_event_size(),
            batch_events: bounds.fold(channel.transaction_capacity(), usize::min),
            batch_bytes: super::common::batch_bytes(self.batch),
        }
    }
}

/// The library has the same limit, but would refuse only once the channel had been created.
fn delay(text: &str) -> Result<Duration, &'static str> {
    const TEN_YEARS: Duration = Duration::from_secs(3653 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Ok(Duration::ZERO),
        Ok(delay) if delay > TEN_YEARS => Err("a delay may be at most ten years"),
        _ => super::common::duration(text),
    }
}

fn progress_bar(sources: &[Source]) -> ProgressBar {
    if io::stdin().is_terminal() && sources.iter().any(Source::is_standard_input) {
        // It would be drawn over what is being typed.
        return ProgressBar::hidden();
    }
    console::bytes_bar(sources.iter().map(Source::len).sum())
}

struct Store<'a> {
    channel: &'a SharedChannel,
    sources: &'a [Source],
    stop: StopToken,
    ack: bool,
    delay: Duration,
    /// What the bookmarks must still be, unless another run is reading the same files.
    cursors: BTreeMap<String, Bytes>,
    stored: u64,
    named_limit: bool,
}

impl Store<'_> {
    fn store_all(&mut self, batches: &Batches) -> Result<()> {
        while let Some(batch) = batches.next()? {
            self.store(&batch)?;
            batches.recycle(batch);
        }
        Ok(())
    }

    /// Stores a batch in one transaction if it fits. If not, it is halved until the part before
    /// the first event that does not fit is committed. Only that one event is ever waited for, so
    /// no room is held that a taker could not free.
    fn store(&mut self, batch: &Batch) -> Result<()> {
        if batch.events.is_empty() {
            // It carries only a bookmark.
            return self.commit(batch, &(0..0), Duration::ZERO).map_err(explain);
        }
        let (mut done, mut step) = (0, batch.events.len());
        while done < batch.events.len() {
            let part = done..batch.events.len().min(done + step);
            let events = &batch.events[part.clone()];
            let outcome = match self.commit(batch, &part, Duration::ZERO) {
                Err(error) if events.len() > 1 && does_not_fit(&error) => {
                    step = events.len() / 2;
                    continue;
                }
                Err(error) if error.is_full() => self.commit_when_room(batch, &part, error),
                outcome => outcome,
            };
            outcome.map_err(|e| explain(e).at(batch.places[done].describe(self.sources)))?;
            self.acknowledge(events.len())?;
            done += events.len();
            step = events.len() * 2;
        }
        Ok(())
    }

    fn commit(&mut self, batch: &Batch, part: &Range<usize>, wait: Duration) -> Result<(), Error> {
        loop {
            match self.try_commit(batch, part, wait) {
                // The owner was killed, and has certainly not stored it.
                Err(Error::Disconnected { .. }) => {}
                outcome => return outcome,
            }
        }
    }

    fn try_commit(
        &mut self,
        batch: &Batch,
        part: &Range<usize>,
        keep_alive: Duration,
    ) -> Result<(), Error> {
        let mut tx = self.channel.begin()?;
        tx.set_keep_alive(keep_alive);
        if !keep_alive.is_zero() {
            // What needs no wait is still stored after a signal.
            tx.stop_on(&self.stop);
        }
        tx.put_delayed(&batch.events[part.clone()], self.delay)?;
        let Some(origin) = &batch.origin else { return tx.commit().map(drop) };
        let before = self.cursors.get(&origin.identity);
        tx.expect_cursor(&origin.identity, before.map(|value| &value[..]))?;
        let after = origin.mark(&mut tx, batch.places[part.clone()].last().copied())?;
        tx.commit()?;
        self.cursors.retain(|name, _| !origin.forgotten.contains(name));
        self.cursors.insert(origin.identity.clone(), after);
        Ok(())
    }

    /// Waits for room until `keep-alive` is over or a signal comes.
    fn commit_when_room(
        &mut self,
        batch: &Batch,
        part: &Range<usize>,
        mut refusal: Error,
    ) -> Result<(), Error> {
        let (started, mut backoff) = (Instant::now(), super::common::ROOM_RETRY);
        let time_left =
            |channel: &SharedChannel| channel.keep_alive().saturating_sub(started.elapsed());
        loop {
            let wait = time_left(self.channel);
            if wait.is_zero() || self.stop.is_stopped() {
                return Err(refusal);
            }
            if !std::mem::replace(&mut self.named_limit, true) {
                console::note(format_args!("waiting for room: {refusal}"));
            }
            match self.commit(batch, part, wait) {
                Err(error) if error.is_full() => refusal = error,
                Err(Error::Stopped) => return Err(refusal),
                outcome => return outcome,
            }
            self.stop.sleep(backoff.next_pause().min(time_left(self.channel)));
        }
    }

    fn acknowledge(&mut self, count: usize) -> Result<()> {
        self.stored += count as u64;
        if self.ack && output::print(format!("{}\n", self.stored))? == Written::ReaderGone {
            return Err(Failure::new(Exit::Other, "nothing reads the output of --ack any more"));
        }
        Ok(())
    }
}

fn explain(error: Error) -> Failure {
    match error {
        Error::CursorConflict { .. } => Failure::new(
            Exit::InUse,
            "another process has moved this file's position: run one `put` on it at a time",
        ),
        other => other.into(),
    }
}

fn does_not_fit(error: &Error) -> bool {
    error.is_full() || matches!(error, Error::EventTooLarge { .. } | Error::TransactionFull { .. })
}
