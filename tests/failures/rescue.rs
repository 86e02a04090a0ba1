//! One bad sector on a frame's header that takes a whole transaction with it.

use file_channel::testing::SimDisk;
use file_channel::{Compression, FileChannel, OnDamage, Transaction, inspect};

use crate::frames::*;
use crate::support::*;

/// The most events that touch 4 KiB.
const IN_A_PAGE: usize = 4096 / BODY_LEN + 2;

#[test]
fn a_bad_sector_on_a_header_costs_only_the_events_in_it() {
    for disk in [closed(&[1500; 3]), killed(&[1500; 3])] {
        for (file, header) in frames(&disk, "put").into_iter().take(2) {
            let (zeroed, unreadable) = (disk.fork(), disk.fork());
            zero(&zeroed, &file, sector(header, 4096));
            unreadable.make_unreadable(&file, sector(header, 4096)).unwrap();

            let skipping = roomy(&zeroed.fork()).on_damage(OnDamage::Skip);
            let (skipped, error) = open_and_drain(&skipping);
            assert!(error.is_none(), "{error:?}");
            assert!((4500 - IN_A_PAGE..4500).contains(&skipped.len()), "{}", skipped.len());
            assert_eq!(repair_and_drain(&zeroed), skipped);
            assert_eq!(repair_and_drain(&unreadable), skipped);
        }
    }
}

#[test]
fn the_last_frame_is_rescued_if_a_checkpoint_vouches_for_it() {
    let (disk, channel) = with_puts(&[10, 1500]);
    channel.checkpoint().unwrap();
    let disk = disk.kill();
    zero(&disk, LOG, sector(frames(&disk, "put")[1].1, 512));
    assert!((1500..1510).contains(&repair_and_drain(&disk).len()));
}

#[test]
fn rescued_events_keep_their_ids_and_are_taken_once_across_restarts() {
    let disk = closed(&[5, 20, 5]);
    let ids = |disk: &SimDisk| {
        Vec::from_iter(inspect::peek(DIR, &roomy(disk)).unwrap().map(|event| event.unwrap().id()))
    };
    let before = ids(&disk);
    disk.flip_bits(LOG, frames(&disk, "put")[1].1 + 17, 4).unwrap();
    assert_eq!(ids(&disk), before);
    assert_eq!(inspect::verify(DIR, &roomy(&disk)).unwrap().frames_read_around, 1);
    for first in (0..30).step_by(6) {
        assert_eq!(take(&roomy(&disk).open(DIR).unwrap(), 6).unwrap(), list(first..first + 6));
    }
}

#[test]
fn a_streamed_frame_is_rescued_through_the_commit_that_lists_it() {
    let disk = closed(&[6000]);
    let (file, header) = frames(&disk, "put").remove(0);
    assert!(!frames(&disk, "commit").contains(&(file.clone(), header)));
    zero(&disk, file, sector(header, 4096));
    assert!((6000 - IN_A_PAGE..6000).contains(&repair_and_drain(&disk).len()));
}

#[test]
fn events_that_never_committed_do_not_stand_in_for_those_that_did() {
    for (is_two_phase, has_checkpoint) in [(true, true), (true, false), (false, false)] {
        let (disk, channel) = with_puts(&[]);
        if is_two_phase {
            prepare(&channel, "first", 0..1000);
            channel.commit_prepared("first").unwrap();
        } else {
            put(&channel, 0..20).unwrap();
        }
        prepare(&channel, "never", 5000..5015);
        channel.rollback_prepared("never").unwrap();
        put(&channel, 1000..1005).unwrap();
        channel.close().unwrap();

        let (commit, never) =
            (frames(&disk, "commit")[0].1, frames(&disk, "prepare").pop().unwrap());
        zero(&disk, LOG, commit..never.1 + 200);
        if !has_checkpoint {
            disk.delete_file(CHECKPOINT).unwrap();
        }
        assert_eq!(repair_and_drain(&disk), list(1000..1005));
    }
}

fn prepare(channel: &FileChannel, xid: &str, numbers: std::ops::Range<u64>) {
    let mut tx = channel.begin().unwrap();
    tx.put_batch(&Vec::from_iter(numbers.map(event))).unwrap();
    tx.prepare(xid).unwrap();
}

/// How many events never commit, and whether their rollback comes before the next commit.
const NEVER_COMMITTED: [(u64, bool); 4] = [(15, true), (15, false), (1000, true), (1000, false)];

/// Prepares a put that is rolled back, and zeroes the log from the last commit into that prepare.
fn lose_the_last_commit(disk: &SimDisk, channel: FileChannel, (count, is_prompt): (u64, bool)) {
    let commit = frames(disk, "commit").pop().unwrap().1;
    prepare(&channel, "never", 5000..5000 + count);
    if !is_prompt {
        put(&channel, 2000..2005).unwrap();
    }
    channel.rollback_prepared("never").unwrap();
    if is_prompt {
        put(&channel, 2000..2005).unwrap();
    }
    channel.close().unwrap();
    zero(disk, LOG, commit..frames(disk, "prepare").pop().unwrap().1 + 200);
}

#[test]
fn events_that_never_committed_do_not_stand_in_for_compressed_ones() {
    for case in NEVER_COMMITTED {
        let disk = SimDisk::new(1);
        let channel = roomy(&disk).compression(Compression::Lz4).open(DIR).unwrap();
        let mut tx = channel.begin().unwrap();
        tx.put_batch(&vec![event(0); 1000]).unwrap();
        tx.commit().unwrap();
        channel.close().unwrap();
        lose_the_last_commit(&disk, roomy(&disk).open(DIR).unwrap(), case);
        assert_eq!(repair_and_drain(&disk), list(2000..2005), "{case:?}");
    }
}

#[test]
fn events_that_never_committed_do_not_stand_in_for_those_of_a_damaged_prepare() {
    for case in NEVER_COMMITTED {
        let (disk, channel) = with_puts(&[]);
        prepare(&channel, "first", 0..1000);
        put(&channel, 1000..1005).unwrap();
        channel.commit_prepared("first").unwrap();
        let first = frames(&disk, "prepare")[0].1;
        lose_the_last_commit(&disk, channel, case);
        zero(&disk, LOG, first..first + 200);
        assert_eq!(repair_and_drain(&disk), [list(1000..1005), list(2000..2005)].concat());
    }
}

#[test]
fn a_whole_frame_from_elsewhere_does_not_stand_in_for_the_one_that_it_replaced() {
    let disk = closed(&[10, 20, 20, 20]);
    let at = Vec::from_iter(frames(&disk, "put").into_iter().map(|(_, offset)| offset as usize));
    assert_eq!(at[2] - at[1], at[3] - at[2]);
    overwrite(&disk, LOG.as_ref(), at[2] as u64, &disk.read_file(LOG).unwrap()[at[1]..at[2]]);
    assert_eq!(repair_and_drain(&disk), [list(0..30), list(50..70)].concat());
}
