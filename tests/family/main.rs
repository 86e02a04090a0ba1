//! The memory and spillable channels, the processor and the Flume-style adapter.

mod asynchronous;
mod conformance;
mod flume;
mod memory;
#[path = "../../examples/own_channel.rs"]
mod own_channel;
mod processor;
mod spillable;
mod stats;
mod stopping;

use std::ops::Range;
use std::time::Duration;

use file_channel::testing::SimDisk;
use file_channel::{
    Channel, Event, FileChannel, FileOptions, MemoryChannel, Result, SpillableMemoryChannel, Take,
};

fn on(disk: &SimDisk) -> FileOptions {
    FileChannel::options().disk(disk.clone()).min_free_space(0).keep_alive(Duration::ZERO)
}

fn in_memory(capacity: u64) -> MemoryChannel {
    MemoryChannel::options().capacity(capacity).keep_alive(Duration::ZERO).open().unwrap()
}

/// Each holds two events, and its puts wait for ever.
fn patient_channels() -> (MemoryChannel, SpillableMemoryChannel, FileChannel) {
    let files = || on(&SimDisk::new(1)).capacity(2).keep_alive(Duration::MAX);
    (
        MemoryChannel::options().capacity(2).keep_alive(Duration::MAX).open().unwrap(),
        SpillableMemoryChannel::options().memory_capacity(1).settings(files()).open("/c").unwrap(),
        files().open("/c").unwrap(),
    )
}

fn numbered(numbers: Range<u64>) -> Vec<Event> {
    numbers.map(|number| Event::new(number.to_string())).collect()
}

fn put(channel: &dyn Channel, events: &[Event]) -> Result<()> {
    let mut tx = channel.begin()?;
    tx.put_batch(events)?;
    tx.commit().map(drop)
}

fn drain(channel: &dyn Channel) -> Vec<Event> {
    let mut all = Vec::new();
    while channel.stats().available > 0 {
        let mut tx = channel.begin().unwrap();
        all.extend(tx.take_batch(Take::events(1000)).unwrap());
        tx.commit().unwrap();
    }
    all
}
