//! Checkpoints of more than 128 KiB, which a kill or a full disk can stop midway.

use std::io::ErrorKind;

use file_channel::testing::{Fault, Op, SimDisk};
use file_channel::{FileChannel, Transaction};

use crate::support::*;

const NEXT_CHECKPOINT: &str = "/channel/checkpoint-next";

/// Holds the events 0 to 204. Cursors make its state large, and the last five events follow the
/// checkpoint.
fn large_channel(disk: &SimDisk) -> FileChannel {
    let channel = with_large_files(disk).open(DIR).unwrap();
    let mut tx = channel.begin().unwrap();
    (0..40).for_each(|name| tx.set_cursor(&name.to_string(), [7; 4000]).unwrap());
    tx.commit().unwrap();
    fill(&channel, 0..200);
    channel.checkpoint().unwrap();
    fill(&channel, 200..205);
    channel
}

/// Checks that an open finds every event, and leaves nothing of an unfinished checkpoint.
#[track_caller]
fn bytes_replayed(disk: &SimDisk) -> u64 {
    let channel = with_large_files(disk).open(DIR).unwrap();
    assert!(!disk.files().contains(&NEXT_CHECKPOINT.into()));
    assert_eq!(drain(&channel), list(0..205));
    channel.recovery().replayed_bytes
}

#[test]
fn a_kill_during_a_checkpoint_costs_no_more_replay_than_one_before_it() {
    let mut was_split = false;
    for seed in 0..8 {
        let disk = SimDisk::new(seed);
        let channel = large_channel(&disk);
        let before = bytes_replayed(&disk.fork());
        disk.set_short_io(true);
        disk.record_steps();
        channel.checkpoint().unwrap();

        let steps = disk.recorded_steps();
        was_split |= steps.iter().filter(|step| step.op == Op::Write).count() > 1;
        for step in steps {
            let replayed = bytes_replayed(&step.disk.fork());
            assert!(replayed <= before, "seed {seed}: {:?} of {:?}", step.op, step.path);
            bytes_replayed(&step.disk.fork().power_cut());
        }
        assert_eq!(bytes_replayed(&disk.fork()), 0);
    }
    assert!(was_split, "no write was split");
}

#[test]
fn an_open_removes_an_unfinished_checkpoint_even_if_it_writes_only_small_ones() {
    let disk = closed_channel(0..205);
    disk.write_file(NEXT_CHECKPOINT, &[7; 10_000]).unwrap();
    assert_eq!(bytes_replayed(&disk), 0);
}

#[test]
fn a_checkpoint_keeps_nothing_of_a_longer_unfinished_one() {
    let disk = SimDisk::new(1);
    let channel = large_channel(&disk);
    disk.write_file(NEXT_CHECKPOINT, &b"secret".repeat(50_000)).unwrap();
    channel.checkpoint().unwrap();
    let checkpoint = disk.read_file(CHECKPOINT).unwrap();
    assert!(!checkpoint.windows(6).any(|bytes| bytes == b"secret"));
    assert_eq!(bytes_replayed(&disk.fork()), 0);
}

#[test]
fn a_checkpoint_that_cannot_be_written_beside_the_last_overwrites_it() {
    for op in [Op::Create, Op::Allocate, Op::Write, Op::Rename] {
        let disk = SimDisk::new(1);
        let channel = large_channel(&disk);
        let files = disk.files();
        disk.inject(Fault::short_write_then(ErrorKind::Other).on(op));
        channel.checkpoint().unwrap();
        assert_eq!(disk.files(), files, "{op:?}");
        assert_eq!(bytes_replayed(&disk.fork()), 0, "{op:?}");
    }
}

#[test]
fn a_full_disk_still_gets_its_checkpoint() {
    let disk = SimDisk::new(1);
    let channel = large_channel(&disk);
    let files = disk.files();
    disk.set_space(disk.space_used());
    channel.checkpoint().unwrap();
    assert_eq!(disk.files(), files);
    assert_eq!(bytes_replayed(&disk.fork()), 0);
}

#[test]
fn a_small_checkpoint_after_a_large_one_is_the_one_that_an_open_finds() {
    let disk = SimDisk::new(1);
    let channel = large_channel(&disk);
    let mut tx = channel.begin().unwrap();
    (0..40).for_each(|name| tx.remove_cursor(&name.to_string()).unwrap());
    tx.commit().unwrap();
    channel.checkpoint().unwrap();
    assert_eq!(bytes_replayed(&disk.fork()), 0);
}
