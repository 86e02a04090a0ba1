use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use file_channel::testing::{Fault, Op, SimDisk};
use file_channel::{Error, Event, Transaction, WhenFull};
use tempfile::tempdir;

use crate::{drain, eventually, numbered, options, put, take};

#[test]
fn capacity_counts_open_takes_and_open_puts() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(3).open(&dir).unwrap();
    put(&channel, &numbered(0..2));
    let put_elsewhere = |count| {
        let attempt = || channel.begin()?.put_batch(&numbered(0..count));
        elsewhere(attempt)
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

/// Runs `work` on another thread, which may have a transaction of its own.
fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn mebibytes(count: usize) -> Event {
    Event::new(vec![0; count << 20])
}

#[test]
fn a_put_does_not_wait_for_files_that_only_it_pins() {
    let dir = tempdir().unwrap();
    let channel = options().max_bytes(16 << 20).keep_alive(Duration::MAX).open(&dir).unwrap();
    let mut large = channel.begin().unwrap();
    let refusal = loop {
        if let Err(error) = large.put(Event::new(vec![0; 600 << 10])) {
            break error;
        }
        // Others fill the rest of each file that it has streamed to.
        elsewhere(|| {
            let mut tx = channel.begin().unwrap();
            tx.set_keep_alive(Duration::ZERO);
            let _ = tx.put(Event::new(vec![0; 1300 << 10])).and_then(|()| tx.commit());
            drain(&channel)
        });
    };
    assert!(matches!(refusal, Error::TransactionFull { .. }), "{refusal}");
}

#[test]
fn a_drained_file_that_names_the_other_directories_does_not_block_puts() {
    let root = tempdir().unwrap();
    let limited = options().max_bytes(16 << 20).data_dirs([root.path().join("other")]);
    let channel = limited.open(root.path().join("home")).unwrap();
    for _ in 0..4 {
        put(&channel, &[Event::new(vec![0; 1024]), mebibytes(10)]);
        assert_eq!(drain(&channel).len(), 2);
    }
}

#[test]
fn space_that_the_channel_itself_holds_is_given_up_for_a_put() {
    let disk = SimDisk::new(1);
    let channel = options().disk(disk.clone()).max_file_size(8 << 20).min_free_space(32 << 20);
    let channel = channel.without_background_thread().open("/channel").unwrap();
    for _ in 0..14 {
        put(&channel, &[mebibytes(1)]);
        take(&channel, 1);
    }
    disk.set_space(disk.space_used() + (35 << 20));
    put(&channel, &[mebibytes(14)]);
}

#[test]
fn drop_oldest_drops_nothing_for_a_put_that_would_not_fit_anyway() {
    let dir = tempdir().unwrap();
    let channel = options().max_bytes(16 << 20).when_full(WhenFull::DropOldest).open(&dir).unwrap();
    let mut tx = channel.begin().unwrap();
    tx.put(mebibytes(9)).unwrap();
    tx.prepare("large").unwrap();
    (0..3).for_each(|_| put(&channel, &[mebibytes(1)]));
    assert!(matches!(channel.begin().unwrap().put(mebibytes(7)), Err(Error::Full { .. })));
    assert_eq!(channel.stats().events, 3);
}

#[test]
fn a_drop_that_fails_midway_says_how_far_it_got() {
    let disk = SimDisk::new(1);
    let channel =
        options().disk(disk.clone()).without_background_thread().open("/channel").unwrap();
    // Takes out of order leave more runs than one record names.
    put(&channel, &numbered(0..600));
    let mut holder = channel.begin().unwrap();
    for _ in 0..300 {
        holder.take().unwrap();
        elsewhere(|| take(&channel, 1));
    }
    drop(holder);
    channel.checkpoint().unwrap();
    disk.inject(Fault::error(std::io::ErrorKind::StorageFull).on(Op::Write).after(1));
    assert_eq!(channel.drop_oldest(300).unwrap(), 256);
    assert_eq!(channel.stats().available, 44);
}
