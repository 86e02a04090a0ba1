//! Copying the events that a Flume file channel holds into a channel, exactly once.

mod bookmark;
mod dirs;
mod locks;

use std::fmt;
use std::path::Path;

pub use dirs::FlumeDirs;

use self::bookmark::Bookmark;
use self::locks::Locks;
use super::store::{Blocks, DataFiles, Findings, Pointer, queue, read_event};
use crate::{Channel, Damage, Error, Event, FileOptions, Result, StopToken, TornTail, Transaction};

const BATCH_EVENTS: usize = 10_000;
const BATCH_BYTES: u64 = 3 << 20;
/// A cursor must have room for the newest file of each.
const MAX_DATA_DIRS: usize = 256;

/// The events that Flume would deliver from a file channel, on their way into another channel.
///
/// Every batch commits with a cursor. So an import that was interrupted goes on where it stopped,
/// and one that has finished adds only what Flume has stored since. Flume's files are only read.
///
/// ```no_run
/// use file_channel::FileChannel;
/// use file_channel::flume::{FlumeDirs, Import};
///
/// let flume = FlumeDirs::new("flume/checkpoint", ["flume/data"]);
/// let options = FileChannel::options();
/// let mut import = Import::prepare(&flume, "spool", &options, |_, _| ())?;
/// import.store_all(&options.open("spool")?)?;
/// println!("{} events", import.report().imported);
/// # Ok::<(), file_channel::Error>(())
/// ```
pub struct Import {
    locks: Locks,
    files: DataFiles,
    blocks: Blocks,
    findings: Findings,
    /// `None` until the channel has said what it has already.
    bookmark: Option<Bookmark>,
    queue: Vec<Pointer>,
    /// How much of `queue` has been committed.
    done: usize,
    /// The events after those, as far as they have been read. `None` for an unreadable one.
    ahead: Vec<Option<Event>>,
    /// Shrinks to what the channel takes in one transaction.
    batch_events: usize,
    counts: ImportReport,
    stop: StopToken,
}

/// How far an [`Import`] has come, and what it has found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImportReport {
    /// Events that this import has stored.
    pub imported: u64,
    /// Events that an earlier import had dealt with. Known from the first batch on.
    pub imported_before: u64,
    /// Events still to come.
    pub remaining: u64,
    /// Queued events that are damaged, or that Flume's integrity checker has struck out.
    pub unreadable: u64,
    /// Last records that a crash left unfinished.
    pub torn_tails: Vec<TornTail>,
    /// The first 1,000 places where `on-damage=skip` has skipped something.
    pub damage: Vec<Damage>,
}

impl Import {
    /// Works out Flume's queue, for an import into the channel in `dir`, which need not exist yet.
    /// Nothing is written. `progress` hears how many bytes have been replayed, and their total.
    ///
    /// That channel's `on-damage` decides whether damage gives [`Error::FlumeCorrupt`]. A running
    /// Flume gives [`Error::Locked`], and an encrypted channel [`Error::CannotImport`].
    pub fn prepare(
        flume: &FlumeDirs,
        dir: impl AsRef<Path>,
        options: &FileOptions,
        progress: impl FnMut(u64, u64),
    ) -> Result<Self> {
        let plan = options.plan(dir.as_ref())?;
        flume.check_apart(dir.as_ref(), &plan)?;
        let data_dirs = flume.data_dirs();
        if !(1..=MAX_DATA_DIRS).contains(&data_dirs.len()) {
            return Err(Error::invalid(format!("name 1 to {MAX_DATA_DIRS} data directories")));
        }

        let mut locks = Locks::take(flume)?;
        let mut findings = Findings::new(plan.settings.on_damage);
        let recovered = DataFiles::find(plan.disk, data_dirs, &mut findings).and_then(|files| {
            let (checkpoint, backup) = (&flume.checkpoint, flume.backup.as_deref());
            let queue = queue::recover(&files, checkpoint, backup, &mut findings, progress);
            files.check_unchanged()?;
            Ok((queue?, files))
        });
        // What a Flume that started meanwhile was writing may have looked like damage.
        locks.renew()?;
        let (queue, files) = recovered?;
        let (blocks, bookmark, done, ahead, counts, stop) = Default::default();
        let batch_events = BATCH_EVENTS;
        Ok(Self {
            locks,
            files,
            blocks,
            findings,
            bookmark,
            queue,
            done,
            ahead,
            batch_events,
            counts,
            stop,
        })
    }

    /// Lets `stop` end a wait for room at once, and [`store_all`](Self::store_all) after the batch
    /// under way. Either gives [`Error::Stopped`], and a later import goes on from there.
    pub fn stop_on(&mut self, stop: &StopToken) {
        self.stop = stop.clone();
    }

    /// Stores every event that `channel` lacks.
    pub fn store_all(&mut self, channel: &dyn Channel) -> Result<()> {
        while self.store_batch(channel)? {
            if self.stop.is_stopped() {
                return Err(Error::Stopped);
            }
        }
        Ok(())
    }

    /// Stores the next events in one transaction, and says whether more are to come. Give it the
    /// same channel each time.
    ///
    /// If an event is damaged or refused, those before it are stored. It may be called again after
    /// an error, but after [`Error::CommitUnknown`], [`Error::CursorConflict`] or
    /// [`Error::Locked`] prepare anew.
    pub fn store_batch(&mut self, channel: &dyn Channel) -> Result<bool> {
        self.locks.renew()?;
        self.files.check_unchanged()?;
        let mut bookmark = match self.bookmark.take() {
            Some(bookmark) => bookmark,
            None => {
                let queued = self.queue.len();
                let bookmark = Bookmark::resume(&self.files, &mut self.queue, channel)?;
                self.counts.imported_before += (queued - self.queue.len()) as u64;
                bookmark
            }
        };
        let outcome = self.store(channel, &mut bookmark);
        self.bookmark = Some(bookmark);
        outcome.map(|()| self.done < self.queue.len())
    }

    /// The counts so far.
    pub fn report(&self) -> ImportReport {
        ImportReport {
            remaining: (self.queue.len() - self.done) as u64,
            torn_tails: self.findings.torn_tails.clone(),
            damage: self.findings.damage.clone(),
            ..self.counts
        }
    }

    fn store(&mut self, channel: &dyn Channel, bookmark: &mut Bookmark) -> Result<()> {
        let mut outcome = self.read_ahead();
        let batch = &self.ahead[..self.ahead.len().min(self.batch_events).min(room(channel))];
        if batch.is_empty() {
            return outcome;
        }
        let events: Vec<Event> = batch.iter().flatten().cloned().collect();
        let mut tx = channel.begin()?;
        tx.stop_on(&self.stop);
        let (stored, refusal) = put_while_accepted(&mut *tx, &events);
        match refusal {
            Some(refusal) if stored == 0 => return Err(refusal),
            Some(Error::TransactionFull { .. }) => (self.batch_events, outcome) = (stored, Ok(())),
            Some(refusal) => outcome = Err(refusal),
            None if batch.len() < self.ahead.len() => outcome = Ok(()),
            None => {}
        }
        let mut readable = batch.iter().enumerate().filter(|(_, event)| event.is_some());
        let passed = readable.nth(stored).map_or(batch.len(), |(refused, _)| refused);
        bookmark.commit(tx, &self.queue[self.done..][..passed])?;
        self.ahead.drain(..passed);
        self.done += passed;
        self.counts.imported += stored as u64;
        self.counts.unreadable += (passed - stored) as u64;
        outcome
    }

    /// Reads up to a batch. After an error, the events before it are still there to be stored.
    fn read_ahead(&mut self) -> Result<()> {
        let mut bytes: u64 = self.ahead.iter().flatten().map(Event::size).sum();
        for pointer in &self.queue[self.done + self.ahead.len()..] {
            if self.ahead.len() >= self.batch_events || bytes >= BATCH_BYTES {
                break;
            }
            let event = read_event(&self.files, &mut self.blocks, *pointer, &mut self.findings)?;
            bytes += event.as_ref().map_or(0, Event::size);
            self.ahead.push(event);
        }
        Ok(())
    }
}

/// How many events fit now, and at least one. Waiting for room for more would hold room in an open
/// transaction, where no taker can free it.
fn room(channel: &dyn Channel) -> usize {
    let stats = channel.stats();
    let free = stats.capacity.map(|all| all.saturating_sub(stats.events + stats.puts_in_flight));
    free.and_then(|free| usize::try_from(free).ok()).unwrap_or(usize::MAX).max(1)
}

/// How many were put, and why the next was not.
fn put_while_accepted(tx: &mut dyn Transaction, events: &[Event]) -> (usize, Option<Error>) {
    match tx.put_batch(events) {
        Ok(()) => return (events.len(), None),
        Err(refusal) if events.len() == 1 => return (0, Some(refusal)),
        Err(_) => {}
    }
    let mut puts = events.iter().map(|event| tx.put(event.clone())).enumerate();
    let refused = puts.find_map(|(count, put)| Some((count, Some(put.err()?))));
    refused.unwrap_or((events.len(), None))
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import").field("report", &self.report()).finish_non_exhaustive()
    }
}
