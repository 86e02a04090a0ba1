//! Drivers on each kind of channel.

use std::sync::Arc;

use file_channel::sink::{CoordinatedDriver, Driver, DriverOptions, DurableChannel, Semantic};
use file_channel::testing::SimDisk;
use file_channel::{Channel, Error, FileChannel, MemoryChannel, SpillableMemoryChannel, Take};

use crate::own_channel::MapChannel;
use crate::scripted::{Scripted, Stage};
use crate::{numbered, open, put};

fn not_durable() -> [Arc<dyn Channel>; 3] {
    let files = FileChannel::options().disk(SimDisk::new(1));
    let spillable = SpillableMemoryChannel::options().memory_capacity(2).settings(files);
    [
        Arc::new(MemoryChannel::options().open().unwrap()),
        Arc::new(spillable.open("/c").unwrap()),
        Arc::new(MapChannel::new(10)),
    ]
}

fn at_least_once() -> DriverOptions {
    DriverOptions::new("d").semantic(Semantic::AtLeastOnce)
}

#[test]
fn any_channel_is_drained_at_least_once() {
    for channel in not_durable() {
        numbered(0..4).chunks(2).for_each(|pair| put(&channel, pair));
        let sink = Scripted::with_outages(&[Stage::AfterCommit]);
        let mut driver = Driver::new(&channel, sink, at_least_once().batch_events(2)).unwrap();
        assert!(matches!(driver.drain(), Err(Error::SinkUnavailable { .. })));
        assert_eq!(driver.drain().unwrap(), 4);
        assert_eq!(driver.sink().shown, numbered([0, 1, 0, 1, 2, 3]));
        assert_eq!(channel.stats().events, 0);
    }
}

#[test]
fn what_needs_a_durable_channel_is_refused_by_name() {
    for channel in not_durable() {
        let refusal = |options| match Driver::new(&channel, Scripted::default(), options) {
            Err(Error::Unsupported { reason }) => reason,
            other => panic!("{other:?}"),
        };
        assert!(refusal(DriverOptions::new("d")).contains("ExactlyOnce"));
        assert!(refusal(at_least_once().dead_letters(&channel)).contains("dead letters"));
        assert!(
            CoordinatedDriver::new(&channel, Scripted::default(), DriverOptions::new("d")).is_err()
        );
    }
}

#[test]
fn dead_letters_are_kept_even_if_ids_repeat_or_are_missing() {
    let (dead, _dir) = open();
    for channel in not_durable().into_iter().chain(not_durable()) {
        put(&channel, &numbered(0..2));
        let sink = Scripted::rejecting(Stage::Write, numbered([0]));
        let mut driver = Driver::new(&channel, sink, at_least_once().dead_letters(&dead)).unwrap();
        assert_eq!(driver.drain().unwrap(), 2);
        assert_eq!(driver.sink().shown, numbered([1]));
    }
    let letters = Channel::begin(&dead).unwrap().take_batch(Take::events(9)).unwrap();
    assert_eq!(Vec::from_iter(letters.iter().map(|it| it.body())), [b"0"; 6]);
    assert_eq!(dead.cursors().unwrap().len(), 1);
}

#[test]
fn a_file_channel_is_durable_behind_a_trait_object_and_in_generic_code() {
    fn generic(channel: &impl DurableChannel) -> file_channel::Result<Driver<Scripted>> {
        Driver::new(channel, Scripted::default(), DriverOptions::new("d"))
    }
    let (file, _dir) = open();
    put(&file, &numbered(0..3));
    let erased: Arc<dyn Channel> = Arc::new(file.clone());
    let mut driver = Driver::new(
        &erased,
        Scripted::with_outages(&[Stage::AfterCommit]),
        DriverOptions::new("d"),
    )
    .unwrap();
    assert_eq!(driver.drain().unwrap(), 3);
    assert_eq!(driver.sink().shown, numbered(0..3));
    assert!(matches!(generic(&file), Err(Error::NameInUse { .. })));
    drop(driver);
    assert_eq!(generic(&file).unwrap().drain().unwrap(), 0);
}
