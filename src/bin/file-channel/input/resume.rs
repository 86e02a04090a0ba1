//! Reading files from where the last run stopped, and following them as they grow.

use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bookmark::{Bookmark, Bookmarks, HEAD_BYTES, Origin};
use super::decoder::Decoder;
use super::place::Place;
use super::rotation::{Log, Member};
use super::splitter::{Batch, Splitter};
use crate::console::{self, counted};
use crate::failure::{Failure, Result};

/// How often followed files are looked at.
const POLL: Duration = Duration::from_millis(50);

pub struct Resume {
    pub bookmarks: Bookmarks,
    pub follow: bool,
    /// The files are complete, so a last line needs no end.
    pub is_final: bool,
}

fn unreadable(cause: io::Error) -> Failure {
    Failure::io("read", "the input", cause)
}

impl Resume {
    pub(super) fn read_sources(mut self, input: &mut Splitter) -> Result<()> {
        let sources = Arc::clone(&input.sources);
        let paths = sources.iter().filter_map(|source| source.path());
        let mut logs: Vec<Log> =
            paths.map(Log::new).collect::<io::Result<_>>().map_err(unreadable)?;
        loop {
            for (source, log) in logs.iter_mut().enumerate() {
                input.place = Place { source, line: 1, end: 0 };
                if !self.catch_up(log, input)? {
                    return if self.follow { Ok(()) } else { input.stopped_in(&sources[source]) };
                }
                if !self.follow {
                    log.members.clear();
                }
            }
            if !self.follow || !input.stop.sleep(POLL) {
                return Ok(());
            }
        }
    }

    /// Reads what is new in each of a log's files. False if a signal came first.
    fn catch_up(&mut self, log: &mut Log, input: &mut Splitter) -> Result<bool> {
        if log.refresh(&self.bookmarks).map_err(unreadable)? {
            console::warn(format_args!(
                "{} has been replaced: starting it again",
                log.path.display()
            ));
        }
        // A file is complete once its writer has moved on to a later one. Looking at the later ones
        // first keeps lines in order: none of theirs is read before the earlier file's last.
        let has_content = |member: &Member| member.file.metadata().is_ok_and(|file| file.len() > 0);
        let newest_written = log.members.iter().rposition(has_content).unwrap_or(0);
        for (index, member) in log.members.iter_mut().enumerate().take(newest_written + 1) {
            let is_complete = self.is_final || index < newest_written;
            if !self.read_news(&log.path, member, is_complete, input)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Stores a bookmark at the start of a file that has no whole line yet.
    fn mark_start(&mut self, path: &Path, member: &Member, input: &mut Splitter) {
        let bookmark = Bookmark::new(path, &[], 0, 1);
        self.bookmarks.by_identity.insert(member.identity.clone(), bookmark.clone());
        let origin =
            Some(Origin { identity: member.identity.clone(), bookmark, forgotten: Vec::new() });
        let _ = input.filled.send(Ok(Some(Batch { origin, ..Batch::default() })));
    }

    fn read_news(
        &mut self,
        path: &Path,
        member: &mut Member,
        is_complete: bool,
        input: &mut Splitter,
    ) -> Result<bool> {
        let metadata = member.file.metadata().map_err(unreadable)?;
        let now = Some((metadata.len(), metadata.modified().ok(), is_complete));
        if std::mem::replace(&mut member.seen, now) == now {
            return Ok(true);
        }
        member.last_change = Instant::now();
        let mut head = vec![0; HEAD_BYTES];
        let head_len = member.file.read_at(&mut head, 0).map_err(unreadable)?;
        head.truncate(head_len);

        let (offset, line) = match self.bookmarks.by_identity.get(&member.identity) {
            Some(bookmark) if bookmark.fits(&head, metadata.len()) => {
                (bookmark.offset, bookmark.line)
            }
            Some(_) => {
                console::warn(format_args!(
                    "{} has been truncated or rewritten: starting it again",
                    path.display()
                ));
                (0, 1)
            }
            None => (0, 1),
        };
        // The start of a byte order mark is no line yet, and what follows it decides the encoding.
        let Some((decoder, mark_len)) = Decoder::after_mark(input.rules.format, &head, is_complete)
        else {
            // Still remembered, so that a later run can tell which rotated files came after it.
            self.mark_start(path, member, input);
            return Ok(true);
        };
        input.place = Place { line, end: offset.max(mark_len), ..input.place };
        member.file.seek(SeekFrom::Start(input.place.end)).map_err(unreadable)?;

        let bookmark = Bookmark::new(path, &head, offset, line);
        let forgotten = self.bookmarks.tidy(&member.identity);
        input.origin = Some(Origin { identity: member.identity.clone(), bookmark, forgotten });
        let reached_end = input.read_to_end(&mut member.file, decoder, is_complete)?;
        input.send_batch();
        if input.place.line == 1 {
            self.mark_start(path, member, input);
        }
        let reached = Bookmark::new(path, &head, input.place.end, input.place.line);
        self.bookmarks.by_identity.insert(member.identity.clone(), reached);

        let unfinished = input.buffer.take_all().len() as u64;
        if unfinished > 0 && reached_end && !self.follow {
            console::note(format_args!(
                "{}: this last line of {} has no end yet, and waits for the next run; --final stores it",
                input.place.describe(&input.sources),
                counted(unfinished, "byte")
            ));
        }
        Ok(reached_end)
    }
}
