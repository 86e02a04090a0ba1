//! A queue that acknowledges what it has not stored, or stores what it has not acknowledged.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::time::Duration;

use file_channel::testing::{Fault, Loss, Op, SimDisk};
use file_channel::{Error, FileChannel, Health, SyncPolicy};

use crate::support::*;

#[test]
fn with_default_settings_a_commit_is_durable_when_it_returns() {
    let disk = SimDisk::new(1);
    let survivors = || {
        let cut = disk.fork().power_cut_losing(Loss::All);
        drain(&FileChannel::options().disk(cut).create(false).open("/new/parents/queue").unwrap())
    };
    let channel = FileChannel::options().disk(disk.clone()).open("/new/parents/queue").unwrap();
    put(&channel, 0..3).unwrap();
    assert_eq!(survivors(), list(0..3));
    take(&channel, 2).unwrap();
    assert_eq!(survivors(), list(2..3));
}

#[test]
fn interval_syncing_loses_whole_transactions_from_the_end_only() {
    let disk = SimDisk::new(1);
    let interval = SyncPolicy::Interval(Duration::from_secs(3600));
    let channel = options(&disk).max_file_size(1 << 20).sync(interval).open(DIR).unwrap();
    fill(&channel, 0..100);
    assert_eq!(drain(&open(&disk.fork())), list(0..100), "a kill loses nothing");

    let mut lengths = BTreeSet::new();
    for _ in 0..200 {
        let delivered = drain(&open(&disk.fork().power_cut()));
        assert_eq!(delivered, list(0..delivered.len() as u64 / 5 * 5));
        lengths.insert(delivered.len());
    }
    assert!(lengths.len() > 10, "the cuts were too alike: {lengths:?}");
}

#[test]
fn no_piece_of_a_torn_transaction_ever_returns() {
    let mut torn = 0;
    for first in crash_points(&closed_channel(0..5), 0..5, &[Move::Put(12)]) {
        for _ in 0..10 {
            let disk = first.step.disk.fork().power_cut();
            disk.record_steps();
            let channel = open(&disk);
            torn += u32::from(channel.recovery().torn_tail.is_some());
            for second in disk.recorded_steps() {
                first.assert_exact(&drain(&open(&second.disk.power_cut())));
            }

            // This is shorter than the torn transaction, so some of that still lies behind it.
            put(&channel, 100..101).unwrap();
            let mut delivered = drain(&open(&disk.power_cut()));
            assert_eq!(delivered.pop(), Some(100));
            first.assert_exact(&delivered);
        }
    }
    assert!(torn > 0, "no cut was reported as a torn tail");
}

/// Fails each sync of this kind in a run of puts in turn, then revives the channel.
fn fail_each(sync: Op, revive: fn(FileChannel, &SimDisk) -> FileChannel) {
    let mut unknown_commits = 0;
    for syncs in 0.. {
        let disk = SimDisk::new(syncs);
        let channel = open(&disk);
        disk.inject(Fault::error(ErrorKind::Other).on(sync).after(syncs));
        let (mut acknowledged, mut in_doubt) = (0, 0);
        while disk.counters().faults == 0 {
            match put(&channel, acknowledged..acknowledged + 5) {
                Ok(_) => acknowledged += 5,
                Err(Error::CommitUnknown { .. }) => in_doubt = 5,
                Err(error) => assert_eq!(disk.counters().faults, 1, "{error}"),
            }
        }
        unknown_commits += in_doubt / 5;

        let steps = disk.counters().steps;
        assert_eq!(channel.stats().health, Health::Failed, "{sync:?} {syncs}");
        assert!(matches!(put(&channel, 900..901), Err(Error::ReopenNeeded { .. })));
        assert!(acknowledged == 0 || take(&channel, 1).is_err());
        assert_eq!(disk.counters().steps, steps, "something was written after a failed sync");

        // The cache still shows what the failed sync left off the disk.
        let channel = revive(channel, &disk);
        let held = channel.stats().events;
        assert!([acknowledged, acknowledged + in_doubt].contains(&held));
        put(&channel, held..held + 5).unwrap();
        assert_eq!(drain(&open(&disk.power_cut_losing(Loss::All))), list(0..held + 5));
        if acknowledged > 100 {
            break;
        }
    }
    assert!(unknown_commits > 0 || sync == Op::SyncDir);
}

#[test]
fn after_a_failed_sync_nothing_is_acknowledged_until_a_reopen_has_made_it_good() {
    for sync in [Op::Sync, Op::SyncDir] {
        fail_each(sync, |channel, _| channel.reopen().map(|()| channel).unwrap());
    }
}

#[test]
fn after_a_failed_sync_the_next_process_does_not_trust_the_cache() {
    for sync in [Op::Sync, Op::SyncDir] {
        fail_each(sync, |channel, disk| {
            drop(channel);
            open(disk)
        });
    }
}
