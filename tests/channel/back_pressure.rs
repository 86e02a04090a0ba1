use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use file_channel::{Channel, Error, Event, Transaction, WhenFull};
use tempfile::tempdir;

use crate::{drain, eventually, numbered, options, put, take};

#[test]
fn capacity_counts_open_takes_and_open_puts() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(3).open(&dir).unwrap();
    put(&channel, &numbered(0..2));
    let put_elsewhere = |count| {
        let attempt = || channel.begin()?.put_batch(&numbered(0..count));
        thread::scope(|scope| scope.spawn(attempt).join().unwrap())
    };
    let mut tx = channel.begin().unwrap();
    tx.take().unwrap();
    assert!(matches!(put_elsewhere(2), Err(Error::Full { limit }) if limit.name == "capacity"));
    tx.commit().unwrap();

    let mut tx = channel.begin().unwrap();
    tx.put(Event::new("open")).unwrap();
    assert!(matches!(put_elsewhere(2), Err(Error::Full { .. })));
    tx.rollback().unwrap();
    put_elsewhere(2).unwrap();
}

#[test]
fn a_waiting_put_goes_on_once_a_take_commits() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(1).keep_alive(Duration::MAX).open(&dir).unwrap();
    put(&channel, &numbered(0..1));
    thread::scope(|scope| {
        scope.spawn(|| put(&channel, &numbered(1..2)));
        eventually("the put waits", || channel.stats().put_attempts == 2);
        assert_eq!(take(&channel, 1), numbered(0..1));
    });
    assert_eq!(drain(&channel), numbered(1..2));
}

#[test]
fn what_can_never_fit_fails_at_once() {
    let dir = tempdir().unwrap();
    let limited = options().capacity(5).max_bytes(16 << 20).keep_alive(Duration::MAX);
    let channel = limited.open(&dir).unwrap();
    let mut tx = channel.begin().unwrap();
    assert!(matches!(tx.put_batch(&numbered(0..6)), Err(Error::TransactionFull { .. })));
    assert!(matches!(tx.put(Event::new(vec![0; 15 << 20])), Err(Error::EventTooLarge { .. })));
    let large = Event::new(vec![0; 7 << 20]);
    tx.put(large.clone()).unwrap();
    assert!(matches!(tx.put(large), Err(Error::TransactionFull { .. })));
    tx.commit().unwrap();
}

#[test]
fn two_half_filled_transactions_do_not_deadlock() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(10).keep_alive(Duration::MAX).open(&dir).unwrap();
    let both_half_full = Barrier::new(2);
    let fill = || {
        let mut tx = channel.begin()?;
        tx.put_batch(&numbered(0..5))?;
        both_half_full.wait();
        tx.put(Event::new("one more"))?;
        tx.commit()
    };
    let outcomes =
        thread::scope(|scope| [scope.spawn(fill), scope.spawn(fill)].map(|t| t.join().unwrap()));
    assert!(matches!(
        outcomes,
        [Ok(_), Err(Error::Full { .. })] | [Err(Error::Full { .. }), Ok(_)]
    ));
    assert_eq!(channel.stats().events, 6);
}

#[test]
fn below_min_free_space_puts_are_refused_and_takes_are_not() {
    let dir = tempdir().unwrap();
    put(&options().open(&dir).unwrap(), &numbered(0..3));
    let channel = options().min_free_space(u64::MAX).open(&dir).unwrap();
    assert!(matches!(channel.begin().unwrap().put(Event::new("")), Err(Error::DiskFull { .. })));
    assert_eq!(drain(&channel), numbered(0..3));
}

#[test]
fn drop_oldest_spares_open_takes_and_keeps_its_total_across_restarts() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(4).when_full(WhenFull::DropOldest).open(&dir).unwrap();
    put(&channel, &numbered(0..4));
    let mut holder = channel.begin().unwrap();
    holder.take().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            put(&channel, &numbered(4..6));
            let too_many = channel.begin().unwrap().put_batch(&numbered(6..10));
            assert!(matches!(too_many, Err(Error::Full { .. })), "dropping all would not help");
        });
    });
    drop(holder);
    channel.reopen().unwrap();
    assert_eq!(channel.stats().file.unwrap().totals.dropped, 2);
    assert_eq!(drain(&channel), numbered([0, 3, 4, 5]));
}

#[test]
fn drop_oldest_under_max_bytes_keeps_the_newest_events() {
    let dir = tempdir().unwrap();
    let channel = options().max_bytes(16 << 20).when_full(WhenFull::DropOldest).open(&dir).unwrap();
    let event = |n: u8| Event::new(vec![n; 256 << 10]);
    for n in 0..200 {
        put(&channel, &[event(n)]);
        assert!(channel.stats().file.unwrap().disk_bytes <= 16 << 20);
    }
    let dropped = channel.stats().dropped as u8;
    assert!((140..160).contains(&dropped), "{dropped} dropped");
    assert!(drain(&channel) == (dropped..200).map(event).collect::<Vec<_>>());
}
