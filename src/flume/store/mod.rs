//! Reading the directories of Flume's file channel, formats v2 and v3. Nothing here writes.
//!
//! Flume's data files are a log of puts, takes, commits and rollbacks, and its checkpoint is a list
//! of pointers to puts. [`queue::recover`] turns the two into the pointers that Flume would deliver.

mod blocks;
mod checkpoint;
mod file_bytes;
mod files;
mod findings;
pub(super) mod queue;
mod record;
mod replay;
mod scan;
mod snappy;
mod v2;
mod v3;

pub(super) use blocks::Blocks;
pub(super) use files::{DataFile, DataFiles};
pub(super) use findings::Findings;
pub(super) use scan::{read_event, record_len};

/// Names a put: a data file's number, and the record's offset there. Within one transaction
/// pointers sort in the order of the puts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Pointer {
    pub file: u32,
    pub offset: u32,
}

impl From<u64> for Pointer {
    fn from(bits: u64) -> Self {
        Self { file: (bits >> 32) as u32, offset: bits as u32 }
    }
}

impl From<Pointer> for u64 {
    fn from(Pointer { file, offset }: Pointer) -> Self {
        Self::from(file) << 32 | Self::from(offset)
    }
}
