//! A queue that stalls because a waiting thread is never woken.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use file_channel::testing::{SimDisk, spawn_waiting};
use file_channel::{Error, FileChannel, Result, Transaction};

use crate::support::*;

/// How long to wait before calling it a stall.
const PATIENCE: Duration = Duration::from_secs(60);

fn channel_of_one() -> FileChannel {
    let options = FileChannel::options().disk(SimDisk::new(1)).max_file_size(4096);
    options.capacity(1).keep_alive(Duration::MAX).open(DIR).unwrap()
}

/// Runs `work` on a thread that a failing test need not wait for, and sends its result.
fn spawn<T: Send + 'static>(
    channel: &FileChannel,
    results: &mpsc::Sender<T>,
    work: impl FnOnce(&FileChannel) -> T + Send + 'static,
) {
    let (channel, results) = (channel.clone(), results.clone());
    thread::spawn(move || results.send(work(&channel)));
}

fn take_waiting(channel: &FileChannel) -> Result<u64> {
    let mut tx = channel.begin()?;
    let event = tx.take_wait(None)?.expect("a take with no time-out gives an event");
    tx.commit().map(|_| number(&event))
}

#[test]
fn everything_passes_through_a_capacity_of_one() {
    let channel = channel_of_one();
    let ((arrival, arrivals), (end, ends)) = (mpsc::channel(), mpsc::channel());
    for worker in 0..6 {
        let mut numbers = worker * 100..(worker + 1) * 100;
        spawn(&channel, &end, move |channel| {
            numbers.try_for_each(|n| put(channel, n..n + 1).map(drop))
        });
        let arrival = arrival.clone();
        spawn(&channel, &end, move |channel| {
            loop {
                arrival.send(take_waiting(channel)?).unwrap();
            }
        });
    }
    let mut arrived = Vec::from_iter((0..600).map(|_| arrivals.recv_timeout(PATIENCE).unwrap()));
    arrived.sort_unstable();
    assert_eq!(arrived, list(0..600));
    (0..6).for_each(|_| ends.recv_timeout(PATIENCE).unwrap().unwrap());

    // No later put comes along to cover for a wake-up that this one misses.
    put(&channel, 600..601).unwrap();
    assert_eq!(arrivals.recv_timeout(PATIENCE), Ok(600));

    channel.close().unwrap();
    (0..6).for_each(|_| assert!(matches!(ends.recv_timeout(PATIENCE), Ok(Err(Error::Closed)))));
}

#[test]
fn closing_wakes_waiting_puts_and_takes_alike() {
    let channel = channel_of_one();
    put(&channel, 0..1).unwrap();
    // While this take is open, there is neither room nor an event.
    let mut tx = channel.begin().unwrap();
    tx.take().unwrap();
    let (end, ends) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..3 {
            spawn_waiting(scope, || end.send(put(&channel, 1..2).map(drop)));
            spawn_waiting(scope, || end.send(take_waiting(&channel).map(drop)));
        }
        channel.close().unwrap();
        (0..6).for_each(|_| assert!(matches!(ends.recv_timeout(PATIENCE), Ok(Err(Error::Closed)))));
    });
    assert!(matches!(tx.commit(), Err(Error::Closed)));
}
