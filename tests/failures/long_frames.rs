//! Replay of frames with 64 KiB of events or more, which an open steps over if they are confirmed.

use std::time::Duration;

use file_channel::SyncPolicy;
use file_channel::testing::SimDisk;

use crate::frames::repair_and_drain;
use crate::support::*;

/// Events in a frame of about 450 KiB.
const BATCH: u64 = 4000;
const FRAMES: u64 = 8;

/// Killed, with every frame after the checkpoint.
fn killed() -> SimDisk {
    let disk = SimDisk::new(1);
    let channel = with_large_files(&disk).open(DIR).unwrap();
    let first_checkpoint = disk.read_file(CHECKPOINT).unwrap();
    for n in 0..FRAMES {
        put(&channel, n * BATCH..(n + 1) * BATCH).unwrap();
    }
    let killed = disk.kill();
    killed.write_file(CHECKPOINT, &first_checkpoint).unwrap();
    killed
}

#[test]
fn an_open_does_not_read_the_events_of_a_confirmed_long_frame() {
    let open = |disk: &SimDisk| {
        let before = disk.counters().bytes_read;
        let channel = with_large_files(disk).open(DIR).unwrap();
        (channel, disk.counters().bytes_read - before)
    };
    let disk = killed();
    let (channel, read) = open(&disk);
    let replayed = channel.recovery().replayed_bytes;
    assert!(replayed > FRAMES * BATCH * BODY_LEN as u64, "{replayed}");

    // Every open also reads the space beyond the end of the log.
    channel.checkpoint().unwrap();
    let (_, read_anyway) = open(&disk.fork());
    assert!(read < read_anyway + replayed * 3 / 4, "{read} and {read_anyway}, for {replayed}");
    assert_eq!(drain(&channel), list(0..FRAMES * BATCH));
}

#[test]
fn a_taker_meets_the_damage_that_the_open_did_not_read() {
    let bad = BATCH + BATCH / 2;
    let (flipped, unreadable) = (killed(), killed());
    let (file, offset) = locate(&flipped, bad);
    flipped.flip_bits(&file, offset, 1).unwrap();
    unreadable.make_unreadable(&file, offset..offset + 1).unwrap();

    for (disk, most_lost) in [(flipped, 1), (unreadable, 4096 / BODY_LEN + 2)] {
        let (taken, error) = try_drain(&with_large_files(&disk.fork()).open(DIR).unwrap());
        assert!(error.is_some() && (BATCH..=bad).contains(&(taken.len() as u64)), "{error:?}");

        let taken = repair_and_drain(&disk);
        let lost = (FRAMES * BATCH) as usize - taken.len();
        assert!(!taken.contains(&bad));
        assert!(lost <= most_lost, "{lost}");
    }
}

#[test]
fn a_power_cut_leaves_whole_long_frames_whether_or_not_they_were_synced() {
    for sync in [SyncPolicy::Commit, SyncPolicy::Interval(Duration::from_secs(3600))] {
        let disk = SimDisk::new(1);
        let channel = with_large_files(&disk).sync(sync).open(DIR).unwrap();
        disk.record_steps();
        for n in 0..FRAMES {
            put(&channel, n * BATCH..(n + 1) * BATCH).unwrap();
            disk.acknowledge();
        }
        for step in disk.recorded_steps() {
            let taken = drain(&with_large_files(&step.disk.power_cut()).open(DIR).unwrap());
            let frames = taken.len() as u64 / BATCH;
            assert_eq!(taken, list(0..frames * BATCH));
            assert!(sync != SyncPolicy::Commit || frames >= step.acknowledged);
        }
    }
}
