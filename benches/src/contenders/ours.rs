//! file-channel, with its default settings.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use file_channel::{Event, FileChannel, SyncPolicy, Take, Transaction};

use super::{Queue, Setup, Visit};
use crate::bodies::Body;

pub fn open(dir: &Path, setup: Setup) -> Result<Box<dyn Queue>> {
    let every_second = SyncPolicy::Interval(Duration::from_secs(1));
    let policy = if setup.is_synced { SyncPolicy::Commit } else { every_second };
    Ok(Box::new(FileChannel::options().sync(policy).open(dir)?))
}

pub fn events(bodies: &[Body]) -> Vec<Event> {
    bodies.iter().map(|body| Event::new(*body)).collect()
}

impl Queue for FileChannel {
    fn put(&self, _lane: usize, bodies: &[Body]) -> Result<()> {
        let mut tx = self.begin()?;
        tx.put_batch(&events(bodies))?;
        tx.commit()?;
        Ok(())
    }

    fn take(&self, _lane: usize, max: usize, visit: Visit<'_>) -> Result<usize> {
        let mut tx = self.begin()?;
        let events = tx.take_batch(Take::events(max).wait(Duration::from_millis(1)))?;
        events.iter().for_each(|event| visit(event.body()));
        tx.commit()?;
        Ok(events.len())
    }
}
