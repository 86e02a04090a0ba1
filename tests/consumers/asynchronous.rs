//! The async forms, and waits that real time ends.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use file_channel::{AsyncChannel, FileChannel, PutBatch, Stage};
use futures_core::Stream;

use crate::support::*;

const MOMENT: Duration = Duration::from_millis(30);

/// On the real disk, with the real clock and its own thread.
fn open(dir: &tempfile::TempDir, name: &str) -> FileChannel {
    let options = FileChannel::options().min_free_space(0).retry_delay(MOMENT).max_attempts(3);
    options.open(dir.path().join(name)).unwrap()
}

#[tokio::test]
async fn a_stream_gives_retries_and_delayed_puts_when_due_and_ends_at_a_close() {
    let dir = tempfile::tempdir().unwrap();
    let jobs = open(&dir, "jobs");
    jobs.put_batch_async(PutBatch::from(events(1..2)).delay(MOMENT)).await.unwrap();
    let mut deliveries = pin!(jobs.deliveries());
    let mut next = async || poll_fn(|context| deliveries.as_mut().poll_next(context)).await;
    for attempt in 1..4 {
        let job = next().await.unwrap().unwrap();
        assert_eq!(job.attempt(), attempt);
        job.retry_async().await.unwrap();
    }
    assert_eq!(drain(&open(&dir, "jobs/dead-letters")), [1]);
    let (end, closed) = tokio::join!(next(), jobs.close_async());
    assert!(end.is_none() && closed.is_ok());
}

#[tokio::test]
async fn a_cancelled_receive_loses_no_event_and_counts_no_attempt() {
    let dir = tempfile::tempdir().unwrap();
    let jobs = open(&dir, "jobs");
    put(&jobs, 1..2);
    for _ in 0..200 {
        tokio::select! {
            biased;
            job = jobs.receive_async(None) => job.unwrap().unwrap().release_async().await.unwrap(),
            () = tokio::task::yield_now() => {}
        }
    }
    expect(&jobs, 1, 1).ack_async().await.unwrap();
}

#[tokio::test]
async fn many_tasks_wait_on_one_reader_and_feed_a_stage() {
    let dir = tempfile::tempdir().unwrap();
    let (from, to) = (open(&dir, "from"), open(&dir, "to"));
    let (stage, mut tasks) = (Stage::new(&from, &to).unwrap(), tokio::task::JoinSet::new());
    for _ in 0..50 {
        let (from, stage) = (from.clone(), stage.clone());
        tasks.spawn(async move {
            let job = from.receive_async(None).await.unwrap().unwrap();
            let result = job.event().clone();
            stage.commit_async(job, [result]).await.unwrap();
        });
    }
    tokio::task::yield_now().await;
    put(&from, 1..51);
    tasks.join_all().await;
    let mut moved = drain(&to);
    moved.sort();
    assert_eq!(moved, list(1..51));
}

#[test]
fn a_waiting_consumer_gets_an_event_whose_lease_has_run_out() {
    let dir = tempfile::tempdir().unwrap();
    let options = FileChannel::options().min_free_space(0).lease(MOMENT).retry_delay(MOMENT);
    let jobs = options.open(&dir).unwrap();
    put(&jobs, 1..2);
    let _stuck = jobs.receive(None).unwrap();
    assert_eq!(jobs.receive(Some(MINUTE)).unwrap().unwrap().attempt(), 2);
}
