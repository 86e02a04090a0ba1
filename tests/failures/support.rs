//! Numbered events, and ways to get them into and out of a channel on a simulated disk.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use file_channel::testing::{SimDisk, Step};
use file_channel::{Error, Event, FileChannel, FileOptions, Receipt, Result, Take, Transaction};

pub const DIR: &str = "/channel";
pub const CHECKPOINT: &str = "/channel/checkpoint";
pub const AMPLE_SPACE: u64 = 1 << 40;
pub const BODY_LEN: usize = 100;

/// The smallest files, no waiting and no background thread.
pub fn options(disk: &SimDisk) -> FileOptions {
    FileChannel::options()
        .disk(disk.clone())
        .without_background_thread()
        .max_file_size(4096)
        .min_free_space(0)
        .keep_alive(Duration::ZERO)
}

pub fn with_large_files(disk: &SimDisk) -> FileOptions {
    options(disk).max_file_size(16 << 20)
}

#[track_caller]
pub fn open(disk: &SimDisk) -> FileChannel {
    options(disk).open(DIR).expect("the channel opens unaided")
}

pub fn event(number: u64) -> Event {
    Event::new(format!("{:.<BODY_LEN$}", format!("<event {number}>")))
        .with_header("n", number.to_string())
}

/// The number of a delivered event, which must be byte for byte what was put.
pub fn number(delivered: &Event) -> u64 {
    let number = delivered.header("n").and_then(|text| text.parse().ok()).expect("a wrong event");
    let original = event(number);
    assert!(delivered.body() == original.body() && delivered.headers().eq(original.headers()));
    number
}

pub fn list(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

/// Puts these events in one transaction.
pub fn put(channel: &FileChannel, numbers: Range<u64>) -> Result<Receipt> {
    let mut tx = channel.begin()?;
    tx.put_batch(&Vec::from_iter(numbers.map(event)))?;
    tx.commit()
}

/// Puts these events, five to a transaction.
#[track_caller]
pub fn fill(channel: &FileChannel, numbers: Range<u64>) {
    for first in numbers.clone().step_by(5) {
        put(channel, first..numbers.end.min(first + 5)).unwrap();
    }
}

/// Takes up to `count` events in one transaction.
pub fn take(channel: &FileChannel, count: usize) -> Result<Vec<u64>> {
    let mut tx = channel.begin()?;
    let numbers = tx.take_batch(Take::events(count))?.iter().map(number).collect();
    tx.commit().map(|_| numbers)
}

/// Takes until the channel is empty or fails, and commits what came before the failure.
pub fn try_drain(channel: &FileChannel) -> (Vec<u64>, Option<Error>) {
    let mut numbers = Vec::new();
    loop {
        match take(channel, 1000) {
            Ok(batch) if batch.is_empty() => return (numbers, None),
            Ok(batch) => numbers.extend(batch),
            Err(error) => return (numbers, Some(error)),
        }
    }
}

/// Takes everything, which must be as much as the channel said it had.
#[track_caller]
pub fn drain(channel: &FileChannel) -> Vec<u64> {
    let reported = channel.stats().available;
    let (numbers, error) = try_drain(channel);
    assert!(error.is_none(), "after {} events: {error:?}", numbers.len());
    assert_eq!(numbers.len() as u64, reported, "the events delivered, and those reported");
    numbers
}

/// As [`try_drain`], with a failure to open counted like any other.
pub fn open_and_drain(options: &FileOptions) -> (Vec<u64>, Option<Error>) {
    options.open(DIR).map_or_else(|error| (Vec::new(), Some(error)), |channel| try_drain(&channel))
}

/// A closed channel that was given the events from 0, and still has those in `held`.
pub fn closed_channel(held: Range<u64>) -> SimDisk {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    fill(&channel, 0..held.end);
    if held.start > 0 {
        take(&channel, held.start as usize).unwrap();
    }
    channel.close().unwrap();
    disk
}

pub fn data_file_number(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_prefix("log-")?.parse().ok()
}

/// The data files, oldest first.
pub fn data_files(disk: &SimDisk) -> Vec<PathBuf> {
    let mut files = disk.files();
    files.retain(|path| path.parent() == Some(DIR.as_ref()) && data_file_number(path).is_some());
    files.sort_by_key(|path| data_file_number(path));
    files
}

/// The file that holds an event's body, and the body's offset.
pub fn locate(disk: &SimDisk, number: u64) -> (PathBuf, u64) {
    let body = event(number).into_body();
    let find = |path: PathBuf| {
        let offset = memchr::memmem::find(&disk.read_file(&path).unwrap(), &body)?;
        Some((path, offset as u64))
    };
    data_files(disk).into_iter().find_map(find).expect("the event is on the disk")
}

/// Overwrites part of a file, or lengthens it.
pub fn overwrite(disk: &SimDisk, path: &Path, offset: u64, bytes: &[u8]) {
    let (mut content, start) = (disk.read_file(path).unwrap(), offset as usize);
    content.resize(content.len().max(start + bytes.len()), 0);
    content[start..][..bytes.len()].copy_from_slice(bytes);
    disk.write_file(path, &content).unwrap();
}

/// One transaction of a scripted run.
#[derive(Debug, Clone, Copy)]
pub enum Move {
    Put(u64),
    Take(u64),
}

/// A step of a scripted run, and the events held before and after the commit that it is part of.
pub struct CrashPoint {
    pub step: Step,
    before: Range<u64>,
    after: Range<u64>,
}

impl CrashPoint {
    #[track_caller]
    pub fn assert_exact(&self, delivered: &[u64]) {
        let Self { step, before, after } = self;
        assert!(
            [before, after].iter().any(|held| delivered == list((*held).clone())),
            "after {:?} {:?}, expected {before:?} or {after:?}, but got {delivered:?}",
            step.op,
            step.path
        );
    }
}

/// Opens a channel that has the events `held`, makes the moves with a checkpoint after every third,
/// closes it, and gives every step of all that.
pub fn crash_points(disk: &SimDisk, mut held: Range<u64>, moves: &[Move]) -> Vec<CrashPoint> {
    let mut points = Vec::new();
    let mut note = |before: &Range<u64>, after: &Range<u64>| {
        let point = |step| CrashPoint { step, before: before.clone(), after: after.clone() };
        points.extend(disk.recorded_steps().into_iter().map(point));
    };
    disk.record_steps();
    let channel = open(disk);
    for (index, next) in moves.iter().enumerate() {
        note(&held, &held);
        let before = held.clone();
        match *next {
            Move::Put(count) => {
                held.end += count;
                put(&channel, before.end..held.end).unwrap();
            }
            Move::Take(count) => {
                held.start += count;
                assert_eq!(take(&channel, count as usize).unwrap(), list(before.start..held.start));
            }
        }
        note(&before, &held);
        if index % 3 == 2 {
            // On a full disk this may fail, which does no harm.
            assert!(channel.checkpoint().map_or_else(|error| error.is_full(), |()| true));
        }
    }
    channel.close().unwrap();
    note(&held, &held);
    points
}
