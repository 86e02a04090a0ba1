//! Records of either format, and going from one to the next past torn and damaged bytes.

use super::files::Version;
use super::{Blocks, DataFile, DataFiles, Findings, Pointer, v2, v3};
use crate::{Error, Event, Result};

pub(super) const RECORD: u8 = 0x7f;
pub(super) const FILLER: u8 = 0x80;

/// In the order in which Flume applies records that are otherwise tied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    Take(Pointer),
    Put(Pointer),
    Rollback,
    Commit(Side),
}

/// What a transaction holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Puts,
    Takes,
}

impl Side {
    pub fn from_code(code: i32) -> Option<Self> {
        match code {
            1 => Some(Self::Puts),
            2 => Some(Self::Takes),
            _ => None,
        }
    }
}

/// Records sort in the order in which Flume merges its files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Record {
    pub order: i64,
    pub transaction: i64,
    pub action: Action,
}

pub(super) struct Entry {
    /// `None` if Flume's integrity checker has struck it out.
    pub record: Option<Record>,
    /// Of a put, if it was asked for.
    pub event: Option<Event>,
    pub end: u64,
}

/// Bytes that are not a whole record.
pub(super) struct Flaw {
    pub problem: &'static str,
    /// Where the record ends, if its lengths agree on that.
    pub end: Option<u64>,
    /// The record, if it is a put and only its event is spoilt.
    pub put: Option<Record>,
}

pub(super) enum Failure {
    Flaw(Flaw),
    Io(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Io(error)
    }
}

impl From<&'static str> for Failure {
    fn from(problem: &'static str) -> Self {
        Self::Flaw(Flaw { problem, end: None, put: None })
    }
}

/// One data file, ready to be read.
pub(super) struct Reader<'a> {
    pub files: &'a DataFiles,
    pub file: &'a DataFile,
    pub blocks: &'a mut Blocks,
}

impl Reader<'_> {
    pub fn bytes(&mut self, offset: u64, len: u64) -> Result<&[u8]> {
        self.blocks.read(self.files, self.file, offset, len)
    }

    pub fn pointer(&self, offset: u64) -> Result<Pointer, Failure> {
        let offset = u32::try_from(offset).map_err(|_| "no pointer can reach this record")?;
        Ok(Pointer { file: self.file.id, offset })
    }

    pub fn entry(&mut self, offset: u64, with_event: bool) -> Result<Entry, Failure> {
        match self.file.version {
            Version::V2 => v2::entry(self, offset, with_event),
            Version::V3 => v3::entry(self, offset, with_event),
        }
    }

    /// The first record from `offset` on, and its end.
    pub fn next_record(
        &mut self,
        mut offset: u64,
        checks_events: bool,
        findings: &mut Findings,
    ) -> Result<Option<(Record, u64)>> {
        let file = self.file;
        while offset < file.blank {
            let flaw = match self.entry(offset, checks_events) {
                Ok(Entry { record: Some(record), end, .. }) => return Ok(Some((record, end))),
                Ok(Entry { end, .. }) => {
                    offset = end;
                    continue;
                }
                Err(Failure::Io(error)) => return Err(error),
                Err(Failure::Flaw(flaw)) => flaw,
            };
            let next = match flaw.end {
                Some(end) => Some(end),
                None => self.search(offset + 1)?,
            };
            let is_torn = match file.version {
                Version::V2 => next.is_none(),
                Version::V3 => v3::is_torn(file, offset, &flaw),
            };
            if is_torn {
                findings.torn(&file.path, offset, file.blank - offset);
                // If a later file commits this put after all, its delivery reports the loss.
                return Ok(flaw.put.map(|put| (put, file.written)));
            }
            let next = next.unwrap_or(file.written);
            findings.damaged(&file.path, offset, next - offset, flaw.problem)?;
            offset = next;
        }
        Ok(None)
    }

    /// Where the next record seems to begin, when no length can be trusted.
    fn search(&mut self, mut offset: u64) -> Result<Option<u64>> {
        const STEP: u64 = 1 << 10;
        while offset < self.file.blank {
            let Some(found) = memchr::memchr(RECORD, self.bytes(offset, STEP)?) else {
                offset += STEP;
                continue;
            };
            offset += found as u64;
            let begins_record = match self.file.version {
                Version::V2 => v2::begins_record,
                Version::V3 => v3::begins_record,
            };
            if begins_record(self.bytes(offset, v3::MAX_PREAMBLE_LEN)?) {
                return Ok(Some(offset));
            }
            offset += 1;
        }
        Ok(None)
    }
}

/// The event at `pointer`. `None` if it is struck out, or lost to damage that is being skipped.
pub(crate) fn read_event(
    files: &DataFiles,
    blocks: &mut Blocks,
    pointer: Pointer,
    findings: &mut Findings,
) -> Result<Option<Event>> {
    // Recovery has reported the files that are missing.
    let Some(file) = files.by_id.get(&pointer.file) else { return Ok(None) };
    let offset = u64::from(pointer.offset);
    let (problem, end) = match (Reader { files, file, blocks }).entry(offset, true) {
        Ok(Entry { record: None, .. }) => return Ok(None),
        Ok(Entry { event: Some(event), .. }) => return Ok(Some(event)),
        Ok(Entry { end, .. }) => ("the queue points at a record that is no put", end),
        Err(Failure::Flaw(flaw)) => (flaw.problem, flaw.end.unwrap_or(offset)),
        Err(Failure::Io(error)) => return Err(error),
    };
    findings.damaged(&file.path, offset, end - offset, problem).map(|()| None)
}

/// The length of the record at `offset`, if it is whole.
pub(crate) fn record_len(
    files: &DataFiles,
    file: &DataFile,
    blocks: &mut Blocks,
    offset: u64,
) -> Result<Option<u64>> {
    match (Reader { files, file, blocks }).entry(offset, false) {
        Ok(entry) => Ok(Some(entry.end - offset)),
        Err(Failure::Flaw(_)) => Ok(None),
        Err(Failure::Io(error)) => Err(error),
    }
}
