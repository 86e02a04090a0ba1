use file_channel::flume::{FlumeChannel, TransactionState};
use file_channel::{Error, Event, Result};

use crate::in_memory;

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, expected: &str) {
    assert!(matches!(outcome, Err(Error::WrongState { state, .. }) if state == expected));
}

#[test]
fn each_state_allows_only_its_own_calls() {
    let channel = FlumeChannel::new(in_memory(5));
    let tx = channel.get_transaction();
    let assert_not_open = |state| {
        assert_refused(channel.put(Event::new("no")), state);
        assert_refused(channel.take(), state);
        assert_refused(tx.commit(), state);
        assert_refused(tx.rollback(), state);
    };
    assert_not_open("New");
    tx.begin().unwrap();
    assert_refused(tx.begin(), "Open");
    assert_refused(tx.close(), "Open");
    channel.put(Event::new("a")).and_then(|()| tx.commit()).unwrap();
    assert_not_open("Completed");
    assert_refused(tx.begin(), "Completed");
    assert_eq!(channel.clone().get_transaction(), tx);
    tx.close().unwrap();
    for outcome in [tx.begin(), tx.commit(), tx.rollback(), tx.close()] {
        assert_refused(outcome, "Closed");
    }

    let next = channel.get_transaction();
    next.begin().unwrap();
    assert_eq!(channel.take().unwrap(), Some(Event::new("a")));
    next.rollback().unwrap();
    assert_eq!(channel.inner().stats().available, 1);
}

#[test]
fn another_thread_has_its_own_transaction() {
    let channel = FlumeChannel::new(in_memory(5));
    let tx = channel.get_transaction();
    tx.begin().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_refused(tx.commit(), "Open");
            assert_eq!(channel.get_transaction().state(), TransactionState::New);
        });
    });
    tx.commit().unwrap();
}

#[test]
fn a_failed_commit_must_be_rolled_back() {
    let channel = FlumeChannel::new(in_memory(5));
    let tx = channel.get_transaction();
    tx.begin().and_then(|()| channel.inner().close()).unwrap();
    assert!(matches!(tx.commit(), Err(Error::Closed)));
    assert_refused(tx.commit(), "Open");
    assert_refused(tx.close(), "Open");
    tx.rollback().and_then(|()| tx.close()).unwrap();
}
