//! queue-file: a ring in one file, without its overwriting of removed events.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use queue_file::QueueFile;

use super::{Queue, Setup, Visit, lock};
use crate::bodies::Body;

pub fn open(dir: &Path, setup: Setup) -> Result<Box<dyn Queue>> {
    let mut queue = QueueFile::with_capacity(dir.join("queue"), 64 << 20)?;
    queue.set_sync_writes(setup.is_synced);
    queue.set_overwrite_on_remove(false);
    Ok(Box::new(Mutex::new(queue)))
}

impl Queue for Mutex<QueueFile> {
    fn put(&self, _lane: usize, bodies: &[Body]) -> Result<()> {
        Ok(lock(self).add_n(bodies)?)
    }

    fn take(&self, _lane: usize, max: usize, visit: Visit<'_>) -> Result<usize> {
        let (mut queue, mut count) = (lock(self), 0);
        let mut events = queue.iter();
        while count < max && events.borrowed_next().map(&mut *visit).is_some() {
            count += 1;
        }
        drop(events);
        queue.remove_n(count)?;
        Ok(count)
    }
}
