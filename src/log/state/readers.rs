//! Each reader's progress through the stored events.

use std::collections::BTreeMap;
use std::ops::Range;

use super::id_set::IdSet;
use super::queue::Run;
use crate::log::format::Position;
use crate::log::format::consumer::{Attempts, FIRST_READER, ReaderId};
use crate::settings::DEFAULT_READER;
use crate::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ReaderState {
    pub name: String,
    /// The stored events that it is done with, and any ids that are gone. While an only reader retains
    /// nothing, what it finishes leaves the queue at once, and is not listed here.
    pub finished: IdSet,
    /// No id from this one on was committed before this position.
    pub resume: (u64, Position),
    /// The events that are delayed, are being retried, or whose delivery has been recorded.
    pub attempts: BTreeMap<u64, Attempts>,
    pub dropped: u64,
}

impl ReaderState {
    /// `run`, starting as near to the event `id` as this reader knows of.
    pub fn resumed(&self, run: &Run, id: u64) -> Run {
        let mut run = run.clone();
        if self.resume.0 <= id {
            run.resume_at(self.resume.1);
        }
        self.attempts.get(&id).into_iter().for_each(|attempts| run.resume_at(attempts.resume));
        run
    }

    pub(super) fn forget_attempts(&mut self, ids: Range<u64>) {
        while let Some((&id, _)) = self.attempts.range(ids.clone()).next() {
            self.attempts.remove(&id);
        }
    }
}

/// A channel's readers. There is always at least one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Readers {
    pub by_id: BTreeMap<ReaderId, ReaderState>,
    pub next_id: ReaderId,
}

impl Default for Readers {
    fn default() -> Self {
        let first = ReaderState { name: DEFAULT_READER.to_owned(), ..ReaderState::default() };
        Self { by_id: BTreeMap::from([(FIRST_READER, first)]), next_id: FIRST_READER + 1 }
    }
}

impl Readers {
    pub fn find(&self, name: &str) -> Result<ReaderId> {
        let found = self.by_id.iter().find(|(_, reader)| reader.name == name);
        found
            .map(|(id, _)| *id)
            .ok_or_else(|| Error::UnknownReader { name: name.to_owned(), readers: self.names() })
    }

    /// In alphabetical order.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.by_id.values().map(|reader| reader.name.clone()));
        names.sort();
        names
    }

    /// The parts of `ids` that every reader has finished.
    pub(super) fn finished_by_all(&self, ids: Range<u64>) -> Vec<Range<u64>> {
        self.by_id.values().fold(vec![ids], |parts, reader| {
            parts.into_iter().flat_map(|part| reader.finished.within(part)).collect()
        })
    }

    /// How many records of attempts the snapshot holds.
    pub fn attempts_len(&self) -> u64 {
        self.by_id.values().map(|reader| reader.attempts.len() as u64).sum()
    }
}

/// A change that only the snapshot of a new data file records. That makes it atomic, and no damage to
/// a frame can lose it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Change {
    /// Only moves to format version 2, as every other change does too.
    Upgrade,
    /// The new reader starts at the id `from`.
    AddReader {
        name: String,
        from: u64,
    },
    RemoveReader(ReaderId),
    /// The reader has then finished the ids before `to`, and no others.
    Seek {
        reader: ReaderId,
        to: u64,
    },
    /// 0 retains nothing.
    Retain {
        time_ms: u64,
    },
}
