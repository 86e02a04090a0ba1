use std::time::Duration;

use file_channel::inspect::{self, Isolation};
use file_channel::{Error, Event, FileChannel, FileHolder, Take, Transaction};

use crate::{numbered, open, put};

fn prepare_put(channel: &FileChannel, xid: &str, events: &[Event]) {
    let mut tx = channel.begin().unwrap();
    tx.put_batch(events).unwrap();
    tx.set_cursor(xid, "set").unwrap();
    tx.prepare(xid).unwrap();
}

fn prepare_take(channel: &FileChannel, xid: &str, count: usize) {
    let mut tx = channel.begin().unwrap();
    tx.take_batch(Take::events(count)).unwrap();
    tx.prepare(xid).unwrap();
}

fn drain(channel: &FileChannel) -> Vec<Event> {
    let mut tx = channel.begin().unwrap();
    let events = tx.take_batch(Take::events(usize::MAX)).unwrap();
    tx.commit().unwrap();
    events
}

#[test]
fn prepared_work_is_hidden_readable_and_decided_after_a_restart() {
    let (channel, dir) = open();
    put(&channel, &numbered(0..4));
    prepare_take(&channel, "take", 2);
    prepare_put(&channel, "put", &numbered(10..12));
    channel.reopen().unwrap();

    let peek = |isolation| {
        let peek = inspect::peek(&dir, &FileChannel::options()).unwrap().isolation(isolation);
        peek.map(Result::unwrap).collect::<Vec<_>>()
    };
    assert_eq!(peek(Isolation::ReadCommitted), numbered(2..4));
    assert_eq!(peek(Isolation::ReadUncommitted), numbered([0, 1, 2, 3, 10, 11]));
    assert_eq!(channel.prepared_events("take").unwrap(), numbered(0..2));
    assert_eq!(channel.prepared_events("put").unwrap(), numbered(10..12));
    assert_eq!(channel.cursor("put").unwrap(), None);

    put(&channel, &numbered([4]));
    assert_eq!(channel.commit_prepared("put").unwrap().ids, 6..8);
    channel.rollback_prepared("take").unwrap();
    assert!(matches!(channel.commit_prepared("take"), Err(Error::NotPrepared { .. })));
    assert_eq!(channel.cursor("put").unwrap().unwrap(), "set");
    assert_eq!(drain(&channel), numbered([0, 1, 2, 3, 4, 10, 11]));
}

#[test]
fn a_prepared_put_holds_its_capacity_and_its_xid() {
    let dir = tempfile::tempdir().unwrap();
    let channel = FileChannel::options().capacity(3).keep_alive(Duration::ZERO).open(&dir).unwrap();
    prepare_put(&channel, "x", &numbered(0..2));
    channel.reopen().unwrap();
    assert!(matches!(channel.begin().unwrap().put_batch(&numbered(0..2)), Err(Error::Full { .. })));
    assert!(matches!(channel.begin().unwrap().prepare("x"), Err(Error::InvalidArgument { .. })));
    channel.rollback_prepared("x").unwrap();
    put(&channel, &numbered(0..3));
}

#[test]
fn an_undecided_transaction_holds_only_its_own_files_while_traffic_passes() {
    let dir = tempfile::tempdir().unwrap();
    let channel =
        FileChannel::options().max_file_size(4096).without_background_thread().open(&dir).unwrap();
    let pass_traffic = || {
        for _ in 0..200 {
            put(&channel, &numbered(0..200));
            assert_eq!(drain(&channel).len(), 200);
        }
    };
    put(&channel, &numbered(0..2));
    prepare_take(&channel, "take", 2);
    pass_traffic();
    prepare_put(&channel, "put", &numbered(2..4));
    pass_traffic();

    let files = channel.stats().file.unwrap();
    assert_eq!(files.data_files, 3, "one for each transaction, and the active one");
    assert_eq!(files.oldest_file.unwrap().1, FileHolder::Prepared("take".into()));
    channel.rollback_prepared("take").unwrap();
    channel.commit_prepared("put").unwrap();
    assert_eq!(drain(&channel), numbered(0..4));
    assert_eq!(channel.stats().file.unwrap().data_files, 1);
}
