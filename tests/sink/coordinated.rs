use std::time::Duration;

use file_channel::sink::{CoordinatedDriver, DriverOptions};
use file_channel::{Error, FileChannel};

use crate::scripted::{Scripted, Stage};
use crate::{numbered, open, put};

fn driver(channel: &FileChannel, sink: Scripted) -> CoordinatedDriver<Scripted> {
    CoordinatedDriver::new(channel, sink, DriverOptions::new("test")).unwrap()
}

/// Checkpoints 1, 2 and 3, of two events each.
fn with_three_pending(channel: &FileChannel, sink: Scripted) -> CoordinatedDriver<Scripted> {
    let mut driver = driver(channel, sink);
    driver.restore(None).unwrap();
    for checkpoint in 1..=3 {
        put(channel, &numbered([2 * checkpoint - 2, 2 * checkpoint - 1]));
        driver.snapshot_state(checkpoint.into()).unwrap();
    }
    driver
}

#[test]
fn notifications_may_be_lost_late_or_repeated() {
    let (channel, _dir) = open();
    let mut driver = with_three_pending(&channel, Scripted::default());
    assert_eq!(driver.sink().shown, []);
    for checkpoint in [2, 1, 2] {
        driver.notify_checkpoint_complete(checkpoint).unwrap();
        assert_eq!(driver.sink().shown, numbered(0..4));
    }
    put(&channel, &numbered([6]));
    assert_eq!(driver.poll(Duration::ZERO).unwrap(), 1);
    driver.notify_checkpoint_complete(99).unwrap();
    assert_eq!(driver.sink().shown, numbered(0..6), "what no snapshot has ended stays pending");
}

#[test]
fn after_a_restart_nothing_is_decided_until_the_coordinator_has_spoken() {
    let (channel, _dir) = open();
    drop(with_three_pending(&channel, Scripted::default()));
    channel.reopen().unwrap();
    let mut driver = driver(&channel, Scripted::default());
    assert!(matches!(driver.notify_checkpoint_complete(3), Err(Error::InvalidArgument { .. })));
    assert!(matches!(driver.snapshot_state(4), Err(Error::InvalidArgument { .. })));
    assert_eq!(channel.prepared().unwrap().len(), 3);

    driver.restore(Some(2)).unwrap();
    assert_eq!(driver.sink().shown, numbered(0..4));
    assert_eq!(channel.stats().available, 2);
    assert!(matches!(driver.snapshot_state(2), Err(Error::InvalidArgument { .. })));
}

#[test]
fn a_complete_batch_that_the_sink_lost_is_sent_again_in_its_turn() {
    let (channel, _dir) = open();
    let mut driver =
        with_three_pending(&channel, Scripted::with_outages(&[Stage::AfterCommit, Stage::Commit]));
    for _ in 0..2 {
        assert!(matches!(driver.notify_checkpoint_complete(3), Err(Error::SinkUnavailable { .. })));
    }
    driver.poll(Duration::ZERO).unwrap();
    assert_eq!(driver.sink().shown, numbered(0..6));
    assert_eq!(driver.sink().batch_sizes, [2, 2, 2]);
}

#[test]
fn a_rejected_event_in_a_complete_batch_is_named_and_nothing_passes_it() {
    let (channel, _dir) = open();
    let mut driver = with_three_pending(&channel, Scripted::rejecting(Stage::Write, numbered([3])));
    assert!(matches!(
        driver.notify_checkpoint_complete(3),
        Err(Error::Rejected { event: Some(4), .. })
    ));
    assert_eq!(driver.sink().shown, numbered(0..2));
    assert_eq!(channel.stats().events, 4);
}
