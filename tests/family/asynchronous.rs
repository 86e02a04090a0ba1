//! The async calls of the memory and spillable channels and of the processor.

use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use file_channel::{
    AsyncChannel, BoxFuture, Channel, ChannelProcessor, Error, Event, Health, PutBatch, Take,
};

use crate::{drain, in_memory, numbered, patient_channels, put};

trait Both: Channel + AsyncChannel {}
impl<C: Channel + AsyncChannel> Both for C {}

const FOR_EVER: Take = Take::events(9).wait(Duration::MAX);

fn both() -> [Box<dyn Both>; 2] {
    let (memory, spillable, _) = patient_channels();
    [Box::new(memory), Box::new(spillable)]
}

fn started<T>(mut future: BoxFuture<'_, T>) -> BoxFuture<'_, T> {
    assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

fn eventually(is_true: impl Fn() -> bool) {
    let since = Instant::now();
    while !is_true() {
        assert!(since.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[tokio::test]
async fn takes_wait_for_puts_and_puts_for_room() {
    for channel in both() {
        let taker = started(channel.take_async(FOR_EVER));
        channel.put_async(numbered(0..2)).await.unwrap();
        let batch = taker.await.unwrap();
        assert_eq!(batch.events(), numbered(0..2));

        let putter = started(channel.put_async(numbered(2..3)));
        eventually(|| channel.stats().put_attempts == 3);
        batch.commit().await.unwrap();
        putter.await.unwrap();
        assert_eq!(drain(&channel), numbered(2..3));
    }
}

#[tokio::test]
async fn a_cancelled_take_has_returned_its_events() {
    for channel in both() {
        let taker = started(channel.take_async(FOR_EVER));
        put(&channel, &numbered(0..2)).unwrap();
        eventually(|| channel.stats().takes_in_flight == 2);
        drop(taker);
        assert_eq!(drain(&channel), numbered(0..2));
    }
}

#[tokio::test]
async fn a_close_ends_waiting_calls() {
    for channel in both() {
        let mut holder = channel.begin_owned().unwrap();
        holder.put_batch(&numbered(0..2)).unwrap();
        let putter = started(channel.put_async(numbered(2..3)));
        let taker = started(channel.take_async(FOR_EVER));
        eventually(|| channel.stats().put_attempts == 3);
        channel.close_async().await.unwrap();
        assert!(matches!(putter.await, Err(Error::Closed)));
        assert!(matches!(taker.await, Err(Error::Closed)));
    }
}

#[tokio::test]
async fn a_processor_puts_and_refuses_takes_and_cursors() {
    let (memory, file) = (in_memory(9), patient_channels().2);
    let builder = ChannelProcessor::builder().channel("memory", memory.clone());
    let processor = builder.channel("file", file.clone()).build().unwrap();
    processor.put_async(numbered(0..2)).await.unwrap();

    let mut batch = PutBatch::from(Event::new("never"));
    batch.set_cursor("offset", "1").unwrap();
    assert!(matches!(processor.put_async(batch).await, Err(Error::Unsupported { .. })));
    assert!(matches!(processor.take_async(FOR_EVER).await, Err(Error::Unsupported { .. })));

    let cancelled = started(processor.put_async(Event::new("never")));
    eventually(|| file.stats().put_attempts == 3);
    drop(cancelled);
    eventually(|| processor.stats().failed_batches == 1);
    assert_eq!((drain(&memory), drain(&file)), (numbered(0..2), numbered(0..2)));
}

#[tokio::test]
async fn a_processor_closes_while_all_its_threads_wait_for_room() {
    let memory = patient_channels().0;
    put(&memory, &numbered(0..2)).unwrap();
    let processor = ChannelProcessor::builder().channel("m", memory.clone()).build().unwrap();
    let putters = [(); 20].map(|()| started(processor.put_async(Event::new("never"))));
    eventually(|| memory.stats().put_attempts == 2 + 16);
    processor.close_async().await.unwrap();
    for putter in putters {
        assert!(matches!(putter.await, Err(Error::Closed)));
    }
    assert_eq!(memory.stats().health, Health::Closed);
}
