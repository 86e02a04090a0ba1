//! okaywal: a log with no take. It never checkpoints here, because that would discard its data, and
//! it gets its first 64 MiB zeroed before the clock starts.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::Result;
use okaywal::{Configuration, Entry, EntryId, LogManager, SegmentReader, WriteAheadLog};

use super::{Queue, Setup, Visit};
use crate::bodies::Body;

struct Okaywal {
    log: WriteAheadLog,
    dir: PathBuf,
}

/// Passes on what recovery finds.
#[derive(Debug)]
struct Recovered(Option<SyncSender<Vec<Vec<u8>>>>);

impl LogManager for Recovered {
    fn recover(&mut self, entry: &mut Entry<'_>) -> io::Result<()> {
        match (&self.0, entry.read_all_chunks()?) {
            (Some(sender), Some(chunks)) => sender.send(chunks).map_err(io::Error::other),
            _ => Ok(()),
        }
    }

    fn checkpoint_to(
        &mut self,
        _: EntryId,
        _: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        Ok(())
    }
}

fn configuration(dir: &Path) -> Configuration {
    let keeps_everything = Configuration::default_for(dir).checkpoint_after_bytes(u64::MAX);
    keeps_everything.preallocate_bytes(64 << 20).buffer_bytes(1 << 20)
}

pub fn open(dir: &Path, _: Setup) -> Result<Box<dyn Queue>> {
    let log = configuration(dir).open(Recovered(None))?;
    // The first commit pays for syncing the zeros.
    log.begin_entry()?.commit()?;
    Ok(Box::new(Okaywal { log, dir: dir.to_owned() }))
}

impl Queue for Okaywal {
    fn put(&self, _lane: usize, bodies: &[Body]) -> Result<()> {
        let mut entry = self.log.begin_entry()?;
        bodies.iter().try_for_each(|body| entry.write_chunk(body).map(drop))?;
        entry.commit()?;
        Ok(())
    }

    fn read_back(self: Box<Self>, _lanes: usize, visit: Visit<'_>) -> Result<()> {
        let Self { log, dir } = *self;
        log.shutdown()?;
        let (sender, entries) = sync_channel(1024);
        let recovery = std::thread::spawn(move || {
            configuration(&dir).open(Recovered(Some(sender)))?.shutdown()
        });
        entries.into_iter().flatten().for_each(|body| visit(&body));
        Ok(recovery.join().expect("recovery panicked")?)
    }
}
