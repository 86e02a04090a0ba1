//! A child that is forked while its parent has a channel open.

use std::io::{Read, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use file_channel::{
    Channel, Error, Event, Health, Result, SpillableMemoryChannel, Take, Transaction, inspect,
};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};

use crate::{options, scratch};

/// Runs `child` in a forked process, where it may drop what it is given. The parent gets that back.
#[expect(unsafe_code)]
fn fork<T>(inherited: T, child: impl FnOnce(T)) -> (Pid, T) {
    // SAFETY: the child needs only the allocator, which the C library keeps usable, and never returns.
    match Pid::from_raw(unsafe { libc::fork() }) {
        Some(pid) => (pid, inherited),
        None => {
            let has_failed = catch_unwind(AssertUnwindSafe(|| child(inherited))).is_err();
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(has_failed.into()) }
        }
    }
}

fn exit_status(child: Pid) -> Option<i32> {
    waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status()
}

fn put(channel: &dyn Channel, numbers: std::ops::Range<u32>) {
    for number in numbers {
        let mut tx = channel.begin().unwrap();
        tx.put(Event::new(number.to_string())).unwrap();
        tx.commit().unwrap();
    }
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>) {
    assert!(matches!(outcome, Err(Error::Forked { .. })));
}

fn at_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => panic!("the call was not refused"),
    }
}

#[test]
fn a_child_is_refused_by_name_and_its_drops_do_nothing() {
    let dir = scratch();
    let channel = options().max_file_size(4096).open(&dir).unwrap();
    put(&channel, 0..10);
    // Large enough to have streamed, so that its drop would write a rollback record.
    let mut tx = channel.begin().unwrap();
    tx.put_batch(&vec![Event::new(vec![7; 1000]); 5]).unwrap();
    let (mut parent_is_done, mut tell_child) = pipe().unwrap();

    let (child, (channel, tx)) = fork((channel, tx), |(channel, mut tx)| {
        parent_is_done.read_exact(&mut [0]).unwrap();
        assert_refused(tx.put(Event::new("x")));
        assert_refused(tx.take());
        assert_refused(tx.commit());
        assert_refused(channel.begin());
        assert_refused(channel.cursor("c"));
        assert_refused(channel.checkpoint());
        assert_refused(channel.drop_oldest(1));
        assert_refused(channel.prepared());
        assert_refused(channel.commit_prepared("x"));
        assert_refused(at_once(channel.put_async(Event::new("x"))));
        assert_refused(at_once(channel.take_async(Take::events(1))));
        assert_refused(channel.reopen());
        assert_refused(channel.reopen_if_failed());
        assert_refused(channel.close());
        assert_eq!(channel.stats().health, Health::Closed);
    });
    tx.commit().unwrap();
    put(&channel, 10..100);
    tell_child.write_all(&[0]).unwrap();
    assert_eq!(exit_status(child), Some(0));

    assert!(matches!(options().open(&dir), Err(Error::Locked { .. })));
    channel.close().unwrap();
    let verified = inspect::verify(&dir, &options()).unwrap();
    assert_eq!((verified.events, verified.damage), (105, vec![]));
}

#[test]
fn a_child_does_not_save_a_spillable_channels_memory_a_second_time() {
    let dir = scratch();
    let options = SpillableMemoryChannel::options();
    let channel = options.open(&dir).unwrap();
    put(&channel, 0..10);
    let (child, channel) = fork(channel, |channel| assert_refused(channel.begin()));
    assert_eq!(exit_status(child), Some(0));

    assert_eq!(
        inspect::status(dir.path().join("head"), &crate::options()).unwrap().stats.events,
        0
    );
    drop(channel);
    assert_eq!(options.open(&dir).unwrap().stats().events, 10);
}

#[test]
fn a_child_does_not_keep_its_dead_parents_lock() {
    let dir = scratch();
    let (mut test_is_done, mut tell_child) = pipe().unwrap();
    let (mut child_runs, mut tell_parent) = pipe().unwrap();
    let (parent, ()) = fork((), |()| {
        let channel = options().without_background_thread().open(&dir).unwrap();
        put(&channel, 0..10);
        let _kept_open = fork(channel, |_channel| {
            tell_parent.write_all(&[0]).unwrap();
            test_is_done.read_exact(&mut [0]).unwrap();
        });
        child_runs.read_exact(&mut [0]).unwrap();
        kill_process(getpid(), Signal::KILL).unwrap();
    });
    assert_eq!(exit_status(parent), None);

    let reopened = options().open(&dir);
    tell_child.write_all(&[0]).unwrap();
    assert_eq!(reopened.unwrap().stats().events, 10);
}
