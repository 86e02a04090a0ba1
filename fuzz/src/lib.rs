//! What the fuzz targets share.

pub mod forge;
pub mod scenes;

use std::time::{Duration, SystemTime};

use file_channel::testing::{SimClock, SimDisk};
use file_channel::{Event, FileChannel, FileOptions};

pub const DIR: &str = "/channel";

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn new_clock() -> SimClock {
    SimClock::new(SystemTime::UNIX_EPOCH + 500_000 * HOUR)
}

/// The smallest files, no waiting, no background thread, and a clock that stands still.
pub fn options(disk: &SimDisk) -> FileOptions {
    let options = FileChannel::options().disk(disk.clone()).without_background_thread();
    options.clock(new_clock()).max_file_size(4096).min_free_space(0).keep_alive(Duration::ZERO)
}

/// No two numbers give the same event.
pub fn event(number: u64, repeats: usize) -> Event {
    let event = Event::new(format!("<{number}>").repeat(repeats + 1));
    if number.is_multiple_of(3) { event.with_header("n", number.to_string()) } else { event }
}
