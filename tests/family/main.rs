//! The memory and spillable channels, the processor and the Flume-style adapter.

mod conformance;
mod flume;
mod memory;
#[path = "../../examples/own_channel.rs"]
mod own_channel;
mod processor;
mod spillable;

use std::ops::Range;
use std::time::Duration;

use file_channel::testing::SimDisk;
use file_channel::{Channel, Event, FileChannel, FileOptions, MemoryChannel, Result, Take};

fn on(disk: &SimDisk) -> FileOptions {
    FileChannel::options().disk(disk.clone()).min_free_space(0).keep_alive(Duration::ZERO)
}

fn in_memory(capacity: u64) -> MemoryChannel {
    MemoryChannel::options().capacity(capacity).keep_alive(Duration::ZERO).open().unwrap()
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
