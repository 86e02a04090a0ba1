//! One failure that stops a channel for good, or that is answered untruly.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use file_channel::testing::{Fault, Op, SimDisk};
use file_channel::{Error, FileChannel, Health, Transaction};
use tracing::{Dispatch, Metadata, Subscriber, span};

use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn fail_next_sync(disk: &SimDisk) {
    disk.inject(Fault::error(ErrorKind::Other).on(Op::Sync));
}

#[test]
fn many_threads_that_reopen_after_one_failure_reopen_once() {
    let disk = SimDisk::new(1);
    let (channel, reopens, start) = (open(&disk), AtomicU64::new(0), Barrier::new(16));
    fail_next_sync(&disk);
    let work = |thread: u64| {
        start.wait();
        for number in thread * 40..(thread + 1) * 40 {
            let Err(error) = put(&channel, number..number + 1) else { continue };
            assert!(error.to_string().contains("reopen_if_failed"), "{error}");
            reopens.fetch_add(channel.reopen_if_failed().unwrap().into(), Ordering::SeqCst);
            put(&channel, number..number + 1).unwrap();
        }
    };
    thread::scope(|scope| (0..16).for_each(|thread| drop(scope.spawn(move || work(thread)))));

    assert_eq!(reopens.into_inner(), 1);
    let mut delivered = drain(&channel);
    delivered.sort_unstable();
    // The put whose outcome was unknown has been made again.
    delivered.dedup();
    assert_eq!(delivered, list(0..640));
}

#[test]
fn a_reopen_leaves_a_working_channel_alone_and_never_revives_a_closed_one() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    let mut tx = channel.begin().unwrap();
    tx.put(event(0)).unwrap();
    assert!(!channel.reopen_if_failed().unwrap());
    tx.commit().unwrap();

    fail_next_sync(&disk);
    put(&channel, 1..2).unwrap_err();
    fail_next_sync(&disk);
    assert!(matches!(channel.reopen_if_failed(), Err(Error::Io { .. })));
    assert_eq!(channel.stats().health, Health::Failed);
    assert!(matches!(put(&channel, 2..3), Err(Error::ReopenNeeded { .. })));
    assert!(channel.reopen_if_failed().unwrap());

    fail_next_sync(&disk);
    put(&channel, 2..3).unwrap_err();
    channel.close().unwrap_err();
    assert!(matches!(channel.reopen_if_failed(), Err(Error::Closed)));
    assert!(matches!(put(&channel, 3..4), Err(Error::Closed)));
}

struct PanicsAtEveryMessage;

impl Subscriber for PanicsAtEveryMessage {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn event(&self, _: &tracing::Event<'_>) {
        panic!("the subscriber's own bug");
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_panic_in_the_leader_of_a_group_hangs_nobody() {
    let disk = closed_channel(0..100);
    let channel = open(&disk);
    // While there is only one, `tracing` lets other tests' threads decide what is enabled.
    let [subscriber, _second] = [(); 2].map(|()| Dispatch::new(PanicsAtEveryMessage));
    // The leader warns that it could not recycle a drained file.
    disk.inject(Fault::error(ErrorKind::Other).on(Op::Rename));
    let taken = tracing::dispatcher::with_default(&subscriber, || take(&channel, 50));
    assert_eq!(taken.unwrap(), list(0..50));

    let (outcome, outcomes) = mpsc::channel();
    let other = channel.clone();
    thread::spawn(move || outcome.send(put(&other, 100..101)));
    let error = outcomes.recv_timeout(PATIENCE).unwrap().unwrap_err();
    assert!(matches!(error, Error::ReopenNeeded { .. }));
    assert!(error.to_string().contains("the subscriber's own bug"), "{error}");
    assert!(channel.reopen_if_failed().unwrap());
    assert_eq!(drain(&channel), list(50..100));
}

#[test]
fn a_write_that_is_refused_for_lack_of_space_fails_only_its_commit() {
    for kind in [ErrorKind::StorageFull, ErrorKind::QuotaExceeded] {
        let disk = SimDisk::new(1);
        let channel = options(&disk).max_file_size(1 << 20).open(DIR).unwrap();
        fill(&channel, 0..10);
        for (number, available) in [(0, 10), (1, 9)] {
            disk.inject(Fault::error(kind).on(Op::Write));
            assert!(matches!(take(&channel, 1), Err(Error::DiskFull { .. })));
            assert_eq!(channel.stats().available, available);
            assert_eq!(take(&channel, 1).unwrap(), [number]);
        }
        disk.inject(Fault::error(kind).on(Op::Write));
        put(&channel, 10..15).unwrap();
        assert_eq!(drain(&open(&disk.power_cut())), list(2..15));
    }
}

#[test]
fn a_direct_write_that_meets_a_full_disk_does_not_fail_the_log() {
    let disk = SimDisk::new(1);
    let channel = options(&disk).max_file_size(1 << 20).open(DIR).unwrap();
    fill(&channel, 0..10);
    disk.inject(Fault::error(ErrorKind::QuotaExceeded).on(Op::Write));
    let mut tx = channel.begin().unwrap();
    tx.set_cursor("c", "v").unwrap();
    assert!(matches!(tx.commit(), Err(Error::DiskFull { .. })));
    assert_eq!(drain(&channel), list(0..10));
    assert_eq!(open(&disk.power_cut()).cursor("c").unwrap(), None);
}

/// Gives the outcomes of two rollbacks that come while another commit is being synced.
fn decide_twice_on_a_full_disk(disk: &SimDisk, channel: &FileChannel) -> [Option<Error>; 2] {
    thread::scope(|scope| {
        let steps = disk.counters().steps;
        scope.spawn(|| put(channel, 1..2).unwrap());
        while disk.counters().steps == steps {
            thread::yield_now();
        }
        disk.inject(Fault::error(ErrorKind::StorageFull).on(Op::Write));
        let deciders = [(); 2].map(|()| scope.spawn(|| channel.rollback_prepared("x").err()));
        deciders.map(|decider| decider.join().unwrap())
    })
}

#[test]
fn a_transaction_is_called_decided_only_if_the_decision_was_stored() {
    // Repeated until the two rollbacks have shared a group.
    let shared_a_group = (0..200).any(|_| {
        let disk = SimDisk::new(1);
        let channel = options(&disk).max_file_size(1 << 20).open(DIR).unwrap();
        let mut tx = channel.begin().unwrap();
        tx.put(event(0)).unwrap();
        tx.prepare("x").unwrap();
        disk.set_sync_time(Duration::from_millis(30));
        let errors = decide_twice_on_a_full_disk(&disk, &channel);
        disk.set_sync_time(Duration::ZERO);
        let is_still_prepared = !channel.prepared().unwrap().is_empty();
        if is_still_prepared {
            assert!(
                errors.iter().all(|it| matches!(it, Some(Error::DiskFull { .. }))),
                "{errors:?}"
            );
        }
        is_still_prepared
    });
    assert!(shared_a_group);
}

#[test]
fn one_put_waits_one_keep_alive_in_all() {
    let disk = SimDisk::new(1);
    let keep_alive = Duration::from_millis(300);
    let channel = options(&disk).keep_alive(keep_alive).open(DIR).unwrap();
    // Each new file that this put needs has to wait a little, and so 200 of them take too long.
    let events = Vec::from_iter((0..5000).map(event));
    disk.set_space(disk.space_used());
    thread::scope(|scope| {
        let putter = scope.spawn(|| channel.begin()?.put_batch(&events));
        while !putter.is_finished() {
            thread::sleep(Duration::from_millis(20));
            disk.set_space(disk.space_used() + 8192);
        }
        assert!(matches!(putter.join().unwrap(), Err(Error::DiskFull { .. })));
    });
}
