use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use file_channel::testing::{Fault, Op, SimDisk};
use file_channel::{Error, Event, PutBatch, Take, Transaction};
use tempfile::tempdir;

use crate::{drain, eventually, numbered, options, put};

/// The least that can run a future, to show that no runtime is needed.
fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Polls once. A future that finishes in that poll is replaced by its output.
fn start<'a, T: 'a>(future: impl Future<Output = T> + 'a) -> Pin<Box<dyn Future<Output = T> + 'a>> {
    let mut future = Box::pin(future);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Box::pin(std::future::ready(output)),
        Poll::Pending => future,
    }
}

fn forever(count: usize) -> Take {
    Take::events(count).wait(Duration::MAX)
}

#[test]
fn puts_in_flight_from_one_thread_keep_their_order() {
    let dir = tempdir().unwrap();
    let channel = options().open(&dir).unwrap();
    let puts: Vec<_> =
        numbered(0..1000).into_iter().map(|event| start(channel.put_async(event))).collect();
    let ids: Vec<u64> = puts.into_iter().map(|put| block_on(put).unwrap().ids.start).collect();
    assert_eq!(ids, Vec::from_iter(1..=1000));
    assert_eq!(drain(&channel), numbered(0..1000));
}

#[test]
fn both_kinds_carry_cursors_and_conditions() {
    let dir = tempdir().unwrap();
    let channel = options().open(&dir).unwrap();
    let mut batch = PutBatch::from(numbered(0..3));
    batch.expect_cursor("source", None).unwrap();
    batch.set_cursor("source", "3").unwrap();
    block_on(channel.put_async(batch.clone())).unwrap();
    assert!(matches!(block_on(channel.put_async(batch)), Err(Error::CursorConflict { .. })));

    let mut taken = block_on(channel.take_async(forever(9))).unwrap();
    taken.keep_first(2);
    taken.set_cursor("sink", "2").unwrap();
    thread::spawn(move || block_on(taken.commit())).join().unwrap().unwrap();
    channel.reopen().unwrap();
    assert_eq!(channel.cursors().unwrap().into_values().collect::<Vec<_>>(), ["2", "3"]);
    assert_eq!(drain(&channel), numbered(2..3));
}

#[test]
fn a_dropped_batch_or_a_cancelled_take_loses_nothing() {
    let dir = tempdir().unwrap();
    let channel = options().open(&dir).unwrap();
    put(&channel, &numbered(0..5));
    drop(block_on(channel.take_async(forever(2))).unwrap());
    drop(block_on(channel.take_async(forever(2))).unwrap().commit());
    (0..200).for_each(|_| drop(start(channel.take_async(forever(2)))));
    // Takes are served in turn, so those before this one have been dealt with.
    drop(block_on(channel.take_async(Take::events(0))).unwrap());
    assert_eq!(drain(&channel), numbered(0..5));
}

#[test]
fn a_cancelled_put_is_whole_or_absent_and_holds_no_room() {
    let dir = tempdir().unwrap();
    let limited = options().max_file_size(4096).capacity(2000).keep_alive(Duration::MAX);
    let channel = limited.open(&dir).unwrap();
    let batch =
        |n: usize| vec![Event::new(n.to_string()); if n.is_multiple_of(5) { 600 } else { 10 }];
    for n in 1..100 {
        let put = start(channel.put_async(batch(n)));
        thread::sleep(Duration::from_micros(n as u64 * 20));
        drop(put);
    }
    let mut stored = drain(&channel);
    block_on(channel.put_async(batch(0))).unwrap();
    stored.extend(drain(&channel));
    assert!(stored.len() > 600);
    for run in stored.chunk_by(|a, b| a == b) {
        assert_eq!(run, batch(str::from_utf8(run[0].body()).unwrap().parse().unwrap()));
    }
    assert_eq!(channel.stats().puts_in_flight, 0);
}

#[test]
fn waiting_takes_are_served_in_turn_and_each_keeps_its_own_time_out() {
    let dir = tempdir().unwrap();
    let channel = options().open(&dir).unwrap();
    let waiting: Vec<_> = (0..50).map(|_| start(channel.take_async(forever(1)))).collect();
    let impatient = channel.take_async(Take::events(1).wait(Duration::from_millis(5)));
    assert_eq!(block_on(impatient).unwrap().events(), []);
    put(&channel, &numbered(0..50));
    let batches: Vec<_> = waiting.into_iter().map(|take| block_on(take).unwrap()).collect();
    assert_eq!(
        batches.iter().flat_map(|batch| batch.events().to_vec()).collect::<Vec<_>>(),
        numbered(0..50)
    );
}

#[test]
fn a_put_waits_for_room_and_closing_ends_every_wait() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(1).keep_alive(Duration::MAX).open(&dir).unwrap();
    let puts = numbered(0..3).into_iter().map(|event| start(channel.put_async(event)));
    let [first, second, third] = <[_; 3]>::try_from(puts.collect::<Vec<_>>()).ok().unwrap();
    block_on(first).unwrap();
    block_on(block_on(channel.take_async(forever(1))).unwrap().commit()).unwrap();
    block_on(second).unwrap();

    let _holder = block_on(channel.take_async(forever(1))).unwrap();
    let take = start(channel.take_async(forever(1)));
    eventually("the third put waits", || channel.stats().put_attempts == 3);
    channel.close().unwrap();
    assert!(matches!(block_on(third), Err(Error::Closed)));
    assert!(matches!(block_on(take), Err(Error::Closed)));
}

#[test]
fn a_full_channel_refuses_an_async_put_after_keep_alive() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(1).keep_alive(Duration::from_millis(5)).open(&dir).unwrap();
    put(&channel, &numbered(0..1));
    assert!(matches!(block_on(channel.put_async(Event::new(""))), Err(Error::Full { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_on_a_runtime_move_every_event_once() {
    let dir = tempdir().unwrap();
    let channel = options().capacity(50).keep_alive(Duration::MAX).open(&dir).unwrap();
    for event in numbered(0..500) {
        let channel = channel.clone();
        tokio::spawn(async move { channel.put_async(event).await.unwrap() });
    }
    let mut bodies = std::collections::BTreeSet::new();
    while bodies.len() < 500 {
        let batch = channel.take_async(forever(20)).await.unwrap();
        assert!(batch.events().iter().all(|event| bodies.insert(event.body().to_vec())));
        batch.commit().await.unwrap();
    }
    assert_eq!(channel.stats().events, 0);
}

#[test]
fn nothing_is_acknowledged_behind_a_failed_rotation_in_the_same_group() {
    let mut nth_sync = 0;
    while nth_sync < 3 {
        let disk = SimDisk::new(1);
        let unsynced = options().set("sync", "1h").unwrap().max_file_size(8192).disk(disk.clone());
        let channel = unsynced.without_background_thread().open("/channel").unwrap();
        (0..2).for_each(|_| put(&channel, &[Event::new(vec![0; 3000])]));
        // A slow prepare holds the leader up, so that the next two puts form one group.
        disk.set_sync_time(Duration::from_millis(50));
        let steps = disk.counters().steps;
        let syncs = disk.counters().file_syncs;
        let (outcome, was_in_time) = thread::scope(|scope| {
            scope.spawn(|| channel.begin().unwrap().prepare("slow"));
            eventually("the prepare's write", || disk.counters().steps > steps);
            let large = start(channel.put_async(Event::new(vec![0; 3000])));
            let small = start(channel.put_async(Event::new("small")));
            disk.inject(Fault::error(std::io::ErrorKind::Other).on(Op::Sync).after(nth_sync));
            let was_in_time = disk.counters().file_syncs == syncs;
            let _ = block_on(large);
            (block_on(small), was_in_time)
        });
        disk.inject(None);
        disk.set_sync_time(Duration::ZERO);
        channel.reopen().unwrap();
        assert!(outcome.is_err() || drain(&channel).contains(&Event::new("small")));
        nth_sync += u64::from(was_in_time);
    }
}

#[test]
fn a_cancelled_take_has_returned_its_events_by_the_time_that_it_is_dropped() {
    let channel = options().disk(SimDisk::new(1)).open("/channel").unwrap();
    put(&channel, &numbered(0..2));
    for round in 0..3000 {
        let mut future = Box::pin(channel.take_async(Take::events(1)));
        let first_poll =
            future.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        if round % 3 == 0 {
            while channel.stats().takes_in_flight == 0 {
                thread::yield_now();
            }
        }
        drop((future, first_poll));
        assert_eq!(channel.begin().unwrap().take().unwrap(), numbered(0..1).pop());
    }
}
