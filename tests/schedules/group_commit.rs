use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use file_channel::Error;
use file_channel::testing::{Fault, Op};

use crate::*;

#[test]
fn each_commit_gets_its_own_ids_and_returns_only_once_durable() {
    static SHARED_A_SYNC: AtomicBool = AtomicBool::new(false);
    explore(|disk| {
        let channel = options(&disk).max_file_size(1 << 20).open(DIR).unwrap();
        let (syncs_before, seen) = (disk.counters().file_syncs, disk.clone());
        let producers = spawn_each(&channel, 3, move |channel, producer| {
            [2 * producer, 2 * producer + 1].map(|number| {
                let ids = put(channel, number).unwrap().ids;
                assert!(durable(&seen).contains(&number), "acknowledged before its sync");
                assert_eq!(ids.end - ids.start, 1);
                (ids.start, number)
            })
        });
        let mut receipts = join(producers).concat();
        SHARED_A_SYNC.fetch_or(disk.counters().file_syncs - syncs_before < 6, Relaxed);

        receipts.sort();
        let events = channel.begin().unwrap().take_batch(Take::events(100)).unwrap();
        let ids = events.iter().map(|event| event.id().unwrap());
        assert_eq!(Vec::from_iter(ids.zip(numbers(&events))), receipts);
    });
    assert!(SHARED_A_SYNC.load(Relaxed), "no schedule formed a group");
}

#[test]
fn a_taker_sees_a_put_only_once_it_is_durable() {
    explore(|disk| {
        let channel = options(&disk).open(DIR).unwrap();
        let producers = spawn_each(&channel, 2, |channel, number| put(channel, number).unwrap());
        let mut tx = channel.begin().unwrap();
        for _ in 0..2 {
            let taken = numbers(&tx.take_batch(Take::events(1).wait(FOREVER)).unwrap());
            assert!(durable(&disk).contains(&taken[0]));
        }
        join(producers);
    });
}

#[test]
fn a_failed_sync_fails_its_whole_group_and_every_later_commit() {
    static FAILED_A_GROUP: AtomicBool = AtomicBool::new(false);
    explore(|disk| {
        let channel = options(&disk).max_file_size(1 << 20).open(DIR).unwrap();
        disk.inject(Fault::error(ErrorKind::Other).on(Op::Sync).after(below(2)));
        let seen = disk.clone();
        let producers = spawn_each(&channel, 3, move |channel, producer| {
            [2 * producer, 2 * producer + 1].map(|number| {
                let is_late = seen.counters().faults > 0;
                let outcome = put(channel, number);
                assert!(!(is_late && outcome.is_ok()), "acknowledged after a failed sync");
                (number, outcome)
            })
        });
        let (mut acknowledged, mut unknown) = (Vec::new(), Vec::new());
        for (number, outcome) in join(producers).into_iter().flatten() {
            match outcome {
                Ok(_) => acknowledged.push(number),
                Err(Error::CommitUnknown { .. }) => unknown.push(number),
                Err(error) => assert!(matches!(error, Error::ReopenNeeded { .. }), "{error}"),
            }
        }
        FAILED_A_GROUP.fetch_or(unknown.len() > 1, Relaxed);
        assert!(!unknown.is_empty());
        assert_eq!(sorted(durable(&disk)), acknowledged);

        // The cache still has the group's frames, so a reopen finds exactly those as well.
        channel.reopen().unwrap();
        assert_eq!(sorted(drain(&channel)), sorted([acknowledged, unknown].concat()));
    });
    assert!(FAILED_A_GROUP.load(Relaxed), "no schedule failed a group of several");
}
