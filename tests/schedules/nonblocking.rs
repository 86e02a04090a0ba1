use std::pin::pin;
use std::task::{Context, Poll, Waker};

use file_channel::Error;
use shuttle::future::block_on;

use crate::*;

/// Starts `future`, lets other threads have some turns, and drops it.
fn cancel<T>(future: impl Future<Output = T>) -> Poll<T> {
    let mut future = pin!(future);
    let first_poll = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    (0..below(60)).for_each(|_| shuttle::thread::sleep(Duration::ZERO));
    first_poll
}

fn put_async(channel: &FileChannel, number: u64) -> Result<Receipt> {
    block_on(channel.put_async(event(number)))
}

fn take_async(channel: &FileChannel) -> Result<Vec<u64>> {
    let batch = block_on(channel.take_async(Take::events(1).wait(FOREVER)))?;
    let taken = numbers(batch.events());
    block_on(batch.commit()).map(|()| taken)
}

#[test]
fn async_and_blocking_calls_share_a_capacity_of_one() {
    explore(|disk| {
        let channel = options(&disk).capacity(1).open(DIR).unwrap();
        let producers = spawn_each(&channel, 3, |channel, number| {
            if number == 0 { put(channel, number) } else { put_async(channel, number) }.unwrap()
        });
        let consumers = spawn_each(&channel, 3, |channel, index| {
            if index == 0 { take(channel, 1, FOREVER) } else { take_async(channel) }.unwrap()
        });
        assert_eq!(sorted(join(consumers).concat()), [0, 1, 2]);
        join(producers);
    });
}

#[test]
fn a_cancelled_take_leaves_its_event_to_the_next() {
    explore(|disk| {
        let channel = options(&disk).open(DIR).unwrap();
        let producer = spawn(&channel, |channel| put_async(channel, 0).unwrap());
        let consumer = spawn(&channel, |channel| take_async(channel).unwrap());
        drop(cancel(channel.take_async(Take::events(1).wait(FOREVER))));
        assert_eq!(consumer.join().unwrap(), [0]);
        producer.join().unwrap();
    });
}

#[test]
fn a_cancelled_put_counts_at_most_once_and_holds_no_room() {
    explore(|disk| {
        let channel = options(&disk).capacity(1).open(DIR).unwrap();
        put(&channel, 0).unwrap();
        let consumer = spawn(&channel, |channel| {
            let mut taken = Vec::new();
            while taken.last() != Some(&2) {
                taken.extend(take(channel, 1, FOREVER).unwrap());
            }
            taken
        });
        drop(cancel(channel.put_async(event(1))));
        put_async(&channel, 2).unwrap();
        let taken = consumer.join().unwrap();
        assert!(taken == [0, 2] || taken == [0, 1, 2], "{taken:?}");
    });
}

#[test]
fn closing_answers_every_async_call() {
    explore(|disk| {
        let channel = options(&disk).capacity(1).open(DIR).unwrap();
        let producers = spawn_each(&channel, 2, put_async);
        let consumer = spawn(&channel, take_async);
        (0..below(200)).for_each(|_| shuttle::thread::sleep(Duration::ZERO));
        channel.close().unwrap();
        let (puts, taken) = (join(producers), consumer.join().unwrap());
        let mut errors = puts.iter().flat_map(|put| put.as_ref().err()).chain(taken.as_ref().err());
        assert!(errors.all(|error| matches!(error, Error::Closed)), "{puts:?} {taken:?}");
        let acknowledged = Vec::from_iter((0..2).filter(|number| puts[*number as usize].is_ok()));
        assert_eq!(sorted([taken.unwrap_or_default(), durable(&disk)].concat()), acknowledged);
    });
}

#[test]
fn a_cancelled_take_has_returned_its_event_by_the_time_that_it_is_dropped() {
    explore(|disk| {
        let channel = options(&disk).open(DIR).unwrap();
        (0..2).for_each(|number| _ = put(&channel, number).unwrap());
        drop(cancel(channel.take_async(Take::events(1).wait(FOREVER))));
        assert_eq!(drain(&channel), [0, 1]);
    });
}
