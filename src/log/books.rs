//! What a running log keeps in memory: the committed state, and what is in flight around it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::Log;
use super::format::Position;
use super::format::record::TxId;
use super::id_set::IdSet;
use super::pack::Subject;
use super::room::Room;
use super::state::{PreparedTx, State};
use crate::disk::DiskFile;
use crate::error::catch_panic;
use crate::{Error, FileStats, Result, Stats};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// Callers are refused; the log is still writing its last records.
    Closing,
    /// The directory is someone else's now.
    Closed,
}

pub(super) struct Books {
    pub state: State,
    pub phase: Phase,
    /// Set for good by a failed write or sync.
    pub failure: Option<Arc<Error>>,
    /// It was closed for a reopen, not by the user.
    pub is_being_replaced: bool,
    /// A take has stopped at damage.
    pub is_damaged: bool,
    /// The file that `state.position` is in.
    pub active: Option<Arc<dyn DiskFile>>,
    /// The log is durable up to here.
    pub synced: Position,
    /// Events in open and prepared takes.
    pub claimed: IdSet,
    /// The files that each open transaction has streamed events to.
    pub pins: BTreeMap<TxId, BTreeSet<u64>>,
    pub last_tx: TxId,
    pub room: Room,
    /// Counts down the bytes of log until a checkpoint is due.
    pub until_checkpoint: u64,
    pub counters: Stats,
    pub file_counters: FileStats,
}

impl Books {
    pub fn new(state: State, synced: Position) -> Self {
        Self {
            phase: Phase::Open,
            failure: None,
            is_being_replaced: false,
            is_damaged: false,
            active: None,
            synced,
            claimed: state.prepared_takes(),
            pins: BTreeMap::new(),
            last_tx: state.prepared.iter().map(|prepared| prepared.tx).max().unwrap_or(0),
            room: Room::default(),
            until_checkpoint: 0,
            counters: Stats::default(),
            file_counters: FileStats::default(),
            state,
        }
    }

    /// For callers.
    pub fn check_open(&self) -> Result<()> {
        if self.phase == Phase::Open || self.awaits_reopen() {
            self.check_writable()
        } else {
            Err(Error::Closed)
        }
    }

    pub fn awaits_reopen(&self) -> bool {
        self.failure.is_some() && self.is_being_replaced
    }

    /// For the log's own writes, which go on while it closes.
    pub fn check_writable(&self) -> Result<()> {
        match &self.failure {
            _ if self.phase == Phase::Closed && !self.awaits_reopen() => Err(Error::Closed),
            Some(cause) => Err(Error::ReopenNeeded { cause: cause.clone() }),
            None => Ok(()),
        }
    }

    pub fn needed_files(&self) -> BTreeSet<u64> {
        let mut needed = self.state.needed_files();
        needed.extend(self.pins.values().flatten());
        needed
    }
}

impl Log {
    pub fn check_open(&self) -> Result<()> {
        self.books.lock().check_open()
    }

    pub fn cursor(&self, name: &str) -> Result<Option<Bytes>> {
        let value = self.read_state(|state| state.cursors.get(name).cloned())?;
        value.map(|value| self.packer.unpack_value(Subject::Cursor(name), &value)).transpose()
    }

    pub fn cursors(&self) -> Result<BTreeMap<String, Bytes>> {
        let unpacked =
            self.read_state(|state| state.cursors.clone())?.into_iter().map(|(name, value)| {
                self.packer.unpack_value(Subject::Cursor(&name), &value).map(|value| (name, value))
            });
        unpacked.collect()
    }

    pub fn find_prepared(&self, xid: &str) -> Result<PreparedTx> {
        let found = self.read_state(|state| state.find_prepared(xid).cloned())?;
        found.ok_or_else(|| Error::NotPrepared { xid: xid.to_owned() })
    }

    /// After a failure the state may be behind the disk, so it answers no questions.
    pub fn read_state<T>(&self, read: impl FnOnce(&State) -> T) -> Result<T> {
        let books = self.books.lock();
        books.check_open().map(|()| read(&books.state))
    }

    pub fn new_tx_id(&self) -> TxId {
        let mut books = self.books.lock();
        books.last_tx += 1;
        books.last_tx
    }

    pub fn count(&self, update: impl FnOnce(&mut Stats)) {
        update(&mut self.books.lock().counters);
    }

    /// Refuses all further writes: nobody knows any more what the disk holds.
    pub(super) fn fail(&self, cause: Error) -> Error {
        self.books.lock().failure.get_or_insert_with(|| cause.clone().into());
        self.wake_everyone();
        cause
    }

    /// Runs work that others wait for. It can panic in a user's disk or `tracing` subscriber, and may
    /// then be half done, so that fails the log. Gives `None` in that case.
    pub fn fail_on_panic<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        catch_panic(work).map_err(|error| self.fail(error)).ok()
    }

    pub fn wake_everyone(&self) {
        // Passing through the lock orders this after a waiter's last look at its condition.
        drop(self.books.lock());
        self.events_available.notify_all();
        self.room_freed.notify_all();
    }

    /// Makes everything that the state shows durable.
    pub fn sync(&self) -> Result<()> {
        let (file, position) = {
            let books = self.books.lock();
            books.check_writable()?;
            (books.active.clone(), books.state.position)
        };
        file.map_or(Ok(()), |file| self.sync_through(&*file, position))
    }

    /// Syncs `file`, which has been written up to `position`.
    pub(super) fn sync_through(&self, file: &dyn DiskFile, position: Position) -> Result<()> {
        let _one_at_a_time = self.syncing.lock();
        {
            let books = self.books.lock();
            books.check_writable()?;
            if books.synced >= position {
                return Ok(());
            }
        }
        if let Err(cause) = file.sync() {
            return Err(self.fail(Error::io("sync", self.files.path(position.file), cause)));
        }
        let mut books = self.books.lock();
        books.synced = position;
        books.file_counters.syncs += 1;
        Ok(())
    }
}
