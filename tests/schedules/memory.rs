use file_channel::{AsyncChannel, Channel, Error, MemoryChannel};
use shuttle::future::block_on;
use shuttle::thread;

use crate::*;

fn channel_of(capacity: u64) -> MemoryChannel {
    MemoryChannel::options().capacity(capacity).keep_alive(FOREVER).open().unwrap()
}

fn on<T: Send + 'static>(
    channel: &MemoryChannel,
    work: impl FnOnce(&MemoryChannel) -> T + Send + 'static,
) -> JoinHandle<T> {
    let channel = channel.clone();
    thread::spawn(move || work(&channel))
}

/// Puts the events with one call each.
fn put_all(channel: &MemoryChannel, numbers: std::ops::Range<u64>) -> Result<Receipt> {
    let mut tx = channel.begin()?;
    numbers.into_iter().try_for_each(|number| tx.put(event(number)))?;
    tx.commit()
}

fn take_one(channel: &MemoryChannel) -> Result<Vec<u64>> {
    let mut tx = channel.begin()?;
    let events = tx.take_batch(Take::events(1).wait(FOREVER))?;
    tx.commit().map(|_| numbers(&events))
}

#[test]
fn every_waiter_is_woken_at_a_capacity_of_one() {
    explore(|_| {
        let channel = channel_of(1);
        let producers = vec![
            on(&channel, |channel| put_all(channel, 0..1).unwrap()),
            on(&channel, |channel| put_all(channel, 1..2).unwrap()),
            on(&channel, |channel| block_on(channel.put_async(event(2))).unwrap()),
        ];
        let consumers = Vec::from_iter((0..3).map(|_| on(&channel, |it| take_one(it).unwrap())));
        // A take that is rolled back must pass its wake-up on.
        drop(channel.begin().unwrap().take().unwrap());
        assert_eq!(sorted(join(consumers).concat()), [0, 1, 2]);
        join(producers);
    });
}

#[test]
fn transactions_that_each_hold_half_of_the_room_do_not_wait_for_each_other() {
    explore(|_| {
        let channel = channel_of(2);
        let producers = Vec::from_iter([0..2, 2..4].map(|ids| on(&channel, |it| put_all(it, ids))));
        let consumer = on(&channel, |channel| while take_one(channel).is_ok() {});
        let outcomes = join(producers);
        assert!(outcomes.iter().any(Result::is_ok));
        assert!(outcomes.iter().all(|it| matches!(it, Ok(_) | Err(Error::Full { .. }))));
        channel.close().unwrap();
        consumer.join().unwrap();
    });
}
