use std::thread;
use std::time::Duration;

use file_channel::testing::spawn_waiting;
use file_channel::{Error, Event, Transaction};
use tempfile::tempdir;

use crate::{eventually, numbered, options, put};

#[test]
fn a_waiting_take_times_out_or_wakes_for_a_put_or_a_rollback() {
    let dir = tempdir().unwrap();
    let channel = options().open(&dir).unwrap();
    assert_eq!(channel.begin().unwrap().take_wait(Some(Duration::from_millis(5))).unwrap(), None);
    let wait = || channel.begin().unwrap().take_wait(None).unwrap();
    thread::scope(|scope| {
        let waiter = spawn_waiting(scope, wait);
        put(&channel, &numbered(0..1));
        assert_eq!(waiter.join().unwrap(), Some(Event::new("event 0")));

        let mut holder = channel.begin().unwrap();
        holder.take().unwrap().unwrap();
        let waiter = spawn_waiting(scope, wait);
        drop(holder);
        assert_eq!(waiter.join().unwrap(), Some(Event::new("event 0")));
    });
}

#[test]
fn closing_wakes_waiting_puts_and_takes() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(1).keep_alive(Duration::MAX).open(&dir).unwrap();
    let mut holder = channel.begin().unwrap();
    holder.put(Event::new("fills it")).unwrap();
    thread::scope(|scope| {
        let taker = spawn_waiting(scope, || channel.begin()?.take_wait(None));
        let putter = spawn_waiting(scope, || channel.begin()?.put(Event::new("waits")));
        eventually("the put waits", || channel.stats().put_attempts == 2);
        channel.close().unwrap();
        assert!(matches!(taker.join().unwrap(), Err(Error::Closed)));
        assert!(matches!(putter.join().unwrap(), Err(Error::Closed)));
    });
}
