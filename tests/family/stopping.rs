//! Stop tokens and owned transactions, on every kind of channel.

use std::sync::Arc;
use std::thread;

use file_channel::testing::spawn_waiting;
use file_channel::{Channel, ChannelProcessor, Error, Event, StopToken, Take};

use crate::own_channel::MapChannel;
use crate::{drain, in_memory, numbered, patient_channels, put};

fn all() -> [Arc<dyn Channel>; 3] {
    let (memory, spillable, file) = patient_channels();
    [Arc::new(memory), Arc::new(spillable), Arc::new(file)]
}

fn stopped_while_waiting<T: Send>(call: impl FnOnce(&StopToken) -> T + Send) -> T {
    let stop = StopToken::new();
    thread::scope(|scope| {
        let waiter = spawn_waiting(scope, || call(&stop));
        stop.stop();
        waiter.join().unwrap()
    })
}

#[test]
#[should_panic(expected = "without waiting")]
fn a_call_that_does_not_wait_is_noticed() {
    stopped_while_waiting(|_| ());
}

#[test]
fn a_stop_ends_a_waiting_take_and_later_takes_still_work() {
    for channel in all() {
        let (taken, mut tx) = stopped_while_waiting(|stop| {
            let mut tx = channel.begin_owned().unwrap();
            tx.stop_on(stop);
            (tx.take_wait(None).unwrap(), tx)
        });
        assert_eq!(taken, None);
        put(&channel, &numbered(0..1)).unwrap();
        assert_eq!(tx.take_wait(None).unwrap(), Some(Event::new("0")));
        tx.commit().unwrap();
        assert_eq!(channel.stats().events, 0);
    }
}

#[test]
fn a_stop_ends_a_waiting_put_and_what_came_before_commits() {
    for channel in all() {
        put(&channel, &numbered(0..1)).unwrap();
        stopped_while_waiting(|stop| {
            let mut tx = channel.begin().unwrap();
            tx.stop_on(stop);
            tx.put(Event::new("1")).unwrap();
            assert!(matches!(tx.put(Event::new("no room")), Err(Error::Stopped)));
            tx.commit().unwrap();
        });
        assert_eq!(drain(&channel), numbered(0..2));
    }
}

#[test]
fn owned_transactions_share_a_thread_and_move_to_others() {
    for channel in all() {
        let [mut first, mut second] = [(); 2].map(|()| channel.begin_owned().unwrap());
        drop(channel.begin().unwrap());
        second.put(Event::new("1")).and_then(|()| first.put(Event::new("0"))).unwrap();
        for tx in [first, second] {
            thread::spawn(|| tx.commit()).join().unwrap().unwrap();
        }
        let mut taker = channel.begin_owned().unwrap();
        assert_eq!(taker.take_batch(Take::events(2)).unwrap(), numbered(0..2));
        thread::spawn(|| drop(taker)).join().unwrap();
        assert_eq!(drain(&channel), numbered(0..2));
    }
}

#[test]
fn a_channel_says_what_it_lacks() {
    assert!(matches!(MapChannel::new(1).begin_owned(), Err(Error::Unsupported { .. })));
    assert_eq!(all().map(|channel| channel.durable().is_some()), [false, false, true]);
}

#[test]
fn a_stop_ends_a_processors_wait_and_no_channel_keeps_the_batch() {
    for full in all() {
        put(&full, &numbered(0..2)).unwrap();
        let roomy = in_memory(10);
        let builder = ChannelProcessor::builder().channel("roomy", roomy.clone());
        let processor = builder.channel("full", full.clone()).build().unwrap();
        let outcome =
            stopped_while_waiting(|stop| processor.process_batch_until(numbered(2..3), stop));
        assert!(matches!(outcome, Err(Error::Stopped)));
        assert_eq!((drain(&roomy), drain(&full)), (vec![], numbered(0..2)));
    }
}
