//! Channels with large frames in large files, and where those frames are.

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use file_channel::testing::SimDisk;
use file_channel::{FileChannel, FileOptions, inspect};

use crate::support::*;

pub const LOG: &str = "/channel/log-00000001";

pub fn roomy(disk: &SimDisk) -> FileOptions {
    options(disk).max_file_size(1 << 20)
}

/// An open channel with the events from 0, in transactions of these sizes.
pub fn with_puts(sizes: &[u64]) -> (SimDisk, FileChannel) {
    let disk = SimDisk::new(1);
    let (channel, mut next) = (roomy(&disk).open(DIR).unwrap(), 0);
    for size in sizes {
        put(&channel, next..next + size).unwrap();
        next += size;
    }
    (disk, channel)
}

pub fn closed(sizes: &[u64]) -> SimDisk {
    let (disk, channel) = with_puts(sizes);
    channel.close().unwrap();
    disk
}

pub fn killed(sizes: &[u64]) -> SimDisk {
    let (disk, _channel) = with_puts(sizes);
    disk.kill()
}

/// The file and the offset of each frame with this kind of record.
pub fn frames(disk: &SimDisk, kind: &str) -> Vec<(PathBuf, u64)> {
    let mut found = Vec::new();
    let note = |record: inspect::Record| {
        found.extend((record.kind == kind).then_some((record.file, record.offset)));
        ControlFlow::Continue(())
    };
    inspect::dump(DIR, &roomy(disk), note).unwrap();
    found
}

/// The bytes of the sector of this size that `offset` lies in.
pub fn sector(offset: u64, size: u64) -> Range<u64> {
    offset / size * size..(offset / size + 1) * size
}

pub fn zero(disk: &SimDisk, file: impl AsRef<Path>, bytes: Range<u64>) {
    overwrite(disk, file.as_ref(), bytes.start, &vec![0; (bytes.end - bytes.start) as usize]);
}

/// Repairs, which must leave a sound channel with what `verify` promised, and takes everything.
#[track_caller]
pub fn repair_and_drain(disk: &SimDisk) -> Vec<u64> {
    let promised = inspect::verify(DIR, &roomy(disk)).unwrap().events;
    inspect::repair(DIR, &roomy(disk)).unwrap();
    assert_eq!(inspect::verify(DIR, &roomy(disk)).unwrap().damage, []);
    let delivered = drain(&roomy(disk).open(DIR).unwrap());
    assert_eq!(delivered.len() as u64, promised);
    assert!(delivered.is_sorted_by(|a, b| a < b));
    delivered
}
