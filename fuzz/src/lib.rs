//! What the fuzz targets share.

pub mod forge;
pub mod scenes;

use std::time::Duration;

use file_channel::testing::SimDisk;
use file_channel::{Event, FileChannel, FileOptions};

pub const DIR: &str = "/channel";

/// The smallest files, no waiting and no background thread.
pub fn options(disk: &SimDisk) -> FileOptions {
    let options = FileChannel::options().disk(disk.clone()).without_background_thread();
    options.max_file_size(4096).min_free_space(0).keep_alive(Duration::ZERO)
}

/// No two numbers give the same event.
pub fn event(number: u64, repeats: usize) -> Event {
    let event = Event::new(format!("<{number}>").repeat(repeats + 1));
    if number.is_multiple_of(3) { event.with_header("n", number.to_string()) } else { event }
}
