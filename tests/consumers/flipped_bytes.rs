//! Every byte of a closed channel in format version 2, flipped in turn.

use std::path::Path;

use file_channel::testing::{SimClock, SimDisk};
use file_channel::{Error, FileChannel, FileOptions, Result, inspect};

use crate::support::DIR;
use crate::version_2::{self, HOUR, LEFT};

fn options(disk: &SimDisk, clock: &SimClock) -> FileOptions {
    version_2::with_settings(FileChannel::options().disk(disk.clone()), clock)
}

fn drain(disk: &SimDisk, clock: &SimClock) -> Result<Vec<Vec<u64>>> {
    let channel = options(disk, clock).open(DIR)?;
    channel.prepared()?.iter().try_for_each(|held| channel.rollback_prepared(&held.xid))?;
    let drain_one = |name| {
        let (reader, mut ids) = (channel.reader(name)?, Vec::new());
        loop {
            match version_2::take(&reader, 1000)? {
                batch if batch.is_empty() => return Ok(ids),
                batch => ids.extend(batch),
            }
        }
    };
    ["default", "b"].into_iter().map(drain_one).collect()
}

/// Tells whether the flip was reported as damage.
fn check_flip(sound: &SimDisk, clock: &SimClock, path: &Path, offset: u64) -> bool {
    let (disk, flip) = (sound.fork(), format!("after a flip at {offset} in {path:?}"));
    disk.flip_bits(path, offset, [1, 0xff, 0x80, 0x10, 2][offset as usize % 5]).unwrap();
    let error = match drain(&disk.fork(), clock) {
        Ok(left) => {
            assert_eq!(left, LEFT, "{flip}");
            return false;
        }
        Err(error) => error,
    };
    assert!(matches!(error, Error::Corrupt { .. }), "{flip}: {error}");

    let repair = inspect::repair(DIR, &options(&disk, clock));
    assert!(!repair.unwrap_or_else(|error| panic!("{flip}: {error}")).damage.is_empty(), "{flip}");
    let left = drain(&disk, clock).unwrap_or_else(|error| panic!("{flip}: {error}"));
    for (got, wanted) in left.iter().zip(LEFT) {
        let lost = Vec::from_iter(wanted.iter().filter(|id| !got.contains(id)));
        let is_one_commit = lost.len() <= 1 || lost == [&106, &107];
        assert!(is_one_commit && got.is_sorted_by(|a, b| a < b), "{flip}: {left:?}");
    }
    true
}

fn flip_every_byte(has_checkpoint: bool, step: usize) {
    let (disk, clock) = (SimDisk::new(1), version_2::clock_at_the_end());
    let channel = version_2::write(FileChannel::options().disk(disk.clone()), DIR.as_ref());
    channel.unwrap().close().unwrap();
    version_2::assert_has_every_record(&options(&disk, &clock), DIR.as_ref());
    if !has_checkpoint {
        disk.delete_file("/channel/checkpoint").unwrap();
    }
    clock.advance(3 * HOUR);

    let mut reported = 0;
    for path in disk.files() {
        let name = path.strip_prefix(DIR).unwrap().to_str().unwrap();
        if name.starts_with("log-") || name == "checkpoint" {
            // Padding is all alike, and is left out.
            let bytes = disk.read_file(&path).unwrap();
            let is_used = |at: &usize| bytes[at.saturating_sub(8)..=*at].iter().any(|it| *it != 0);
            let offsets = (0..bytes.len()).filter(is_used).step_by(step);
            reported += offsets.filter(|at| check_flip(&disk, &clock, &path, *at as u64)).count();
        }
    }
    assert!(reported >= LEFT[0].len() * 90 / step, "only {reported} flips were reported");
}

#[test]
fn any_flip_is_harmless_or_reported_and_loses_at_most_one_commit() {
    flip_every_byte(false, 1);
}

/// A checkpoint spares the replay of the records, so a sample will do.
#[test]
fn the_same_holds_with_a_checkpoint() {
    flip_every_byte(true, 7);
}
