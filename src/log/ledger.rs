//! What a running log keeps in memory: the committed state, and what is in flight around it.
//!
//! Other parts read [`Entries`] under the lock, and change it only by the transitions named here.
//! Those that someone may be waiting for are methods of [`Ledger`], which wakes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::format::Position;
use super::format::frame::FrameHeader;
use super::format::record::{Records, TxId, Verdict};
use super::state::id_set::IdSet;
use super::state::queue::Run;
use super::state::{PreparedTx, State};
use crate::error::catch_panic;
use crate::sync::{Mutex, MutexGuard, Rank};
use crate::wait::{Amount, Demand, RoomWaiters, Signal, Wait, wait_for_room};
use crate::{Error, FileStats, Health, Result, Stats};

/// Its lock is never held during I/O.
pub(crate) struct Ledger {
    entries: Mutex<Entries>,
    events_available: Signal,
    room_freed: Signal,
}

pub(crate) type Locked<'a> = MutexGuard<'a, Entries>;

pub(crate) struct Entries {
    state: State,
    /// The log is durable up to here.
    synced: Position,
    phase: Phase,
    /// Set for good by a failed write or sync.
    failure: Option<Arc<Error>>,
    /// It is closing or closed only so that a new log can take its place.
    is_being_replaced: bool,
    /// A take has stopped at damage.
    is_damaged: bool,

    /// Events in open and prepared takes.
    claimed: IdSet,
    /// The files that each open transaction has streamed events to.
    pins: BTreeMap<TxId, BTreeSet<u64>>,
    last_tx: TxId,

    /// The room that open puts hold. Bytes count here only until they are written.
    reserved: Amount,
    room_waiters: RoomWaiters,
    usage: Usage,
    /// As last measured. Forgotten with every write.
    free_space: Option<u64>,

    counters: Stats,
    file_counters: FileStats,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// Callers are refused; the log is still writing its last records.
    Closing,
    /// The directory may be someone else's now.
    Closed,
}

/// The space that the channel's files take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// Bytes that no put can ever use: the reserve and the small files.
    pub fixed: u64,
    /// Bytes in data files before the active one.
    pub sealed: u64,
    /// The lengths of all data files, the spare and the reserve.
    pub file_bytes: u64,
    pub is_reserve_whole: bool,
}

/// A frame that has been written, and synced if it had to be.
pub(crate) struct WrittenFrame<'a> {
    pub header: &'a FrameHeader,
    pub records: &'a Records,
    /// Given back in the same step in which the state starts to count the events.
    pub reservation: Amount,
    pub submitted: Instant,
}

impl Ledger {
    pub fn new(state: State, synced: Position, usage: Usage) -> Self {
        let entries = Entries {
            synced,
            phase: Phase::Open,
            failure: None,
            is_being_replaced: false,
            is_damaged: false,
            claimed: state.prepared_takes(),
            pins: BTreeMap::new(),
            last_tx: state.prepared.iter().map(|prepared| prepared.tx).max().unwrap_or(0),
            reserved: Amount::default(),
            room_waiters: RoomWaiters::default(),
            usage,
            free_space: None,
            counters: Stats::default(),
            file_counters: FileStats::default(),
            state,
        };
        let (events_available, room_freed) = Default::default();
        Self { entries: Mutex::ranked(Rank::Ledger, entries), events_available, room_freed }
    }

    pub fn lock(&self) -> Locked<'_> {
        self.entries.lock()
    }

    /// After a failure the state may be behind the disk, so it answers no questions.
    pub fn read_state<T>(&self, read: impl FnOnce(&State) -> T) -> Result<T> {
        let entries = self.lock();
        entries.check_open().map(|()| read(&entries.state))
    }

    pub fn find_prepared(&self, xid: &str) -> Result<PreparedTx> {
        let found = self.read_state(|state| state.find_prepared(xid).cloned())?;
        found.ok_or_else(|| Error::NotPrepared { xid: xid.to_owned() })
    }

    /// Applies frames that were written together. Takers see their events from here on. True if a
    /// file may no longer be needed.
    pub fn publish<'a>(&self, frames: impl Iterator<Item = WrittenFrame<'a>>) -> bool {
        let now = Instant::now();
        self.change_and_wake(|entries| {
            let commits_before = entries.file_counters.commits;
            let may_reclaim = frames.fold(false, |may, frame| entries.apply(frame, now) | may);
            entries.file_counters.groups +=
                u64::from(entries.file_counters.commits > commits_before);
            entries.free_space = None;
            may_reclaim
        })
    }

    /// Accounts for records that were not written, or not for certain. True if a file may no longer
    /// be needed.
    pub fn record_refusal(&self, records: &Records, error: &Error) -> bool {
        let mut entries = self.lock();
        if matches!(
            error,
            Error::Io { .. } | Error::CommitUnknown { .. } | Error::ReopenNeeded { .. }
        ) {
            entries.counters.put_errors += u64::from(records.put_count() > 0);
            entries.counters.take_errors += u64::from(!records.takes.is_empty());
        }
        // With or without its rollback record, no commit will ever list the transaction's frames.
        matches!(records.verdict, Verdict::Rollback { tx } if entries.pins.remove(&tx).is_some())
    }

    /// Gives back room that a put had reserved.
    pub fn release(&self, reservation: Amount) {
        if reservation != Amount::default() {
            let mut entries = self.lock();
            debug_assert!(reservation.fits(entries.reserved), "more is released than was reserved");
            entries.reserved -= reservation;
            drop(entries);
            self.room_freed.notify_all();
        }
    }

    /// Makes claimed events available again, ahead of all later ones. That also wakes puts, which
    /// under `drop-oldest` wait for events that they may drop.
    pub fn unclaim(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        self.change_and_wake(|entries| {
            ranges.into_iter().for_each(|ids| entries.claimed.remove(ids))
        });
    }

    pub fn set_usage(&self, usage: Usage) {
        if std::mem::replace(&mut self.lock().usage, usage) != usage {
            self.room_freed.notify_all();
        }
    }

    /// Refuses all further writes: nobody knows any more what the disk holds. Gives `cause` back.
    pub fn fail(&self, cause: Error) -> Error {
        self.change_and_wake(|entries| _ = entries.failure.get_or_insert(cause.clone().into()));
        cause
    }

    /// Runs work that others wait for. It can panic in a user's disk or `tracing` subscriber, and may
    /// then be half done, so a panic fails the log.
    pub fn fail_on_panic<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        catch_panic(work).map_err(|error| self.fail(error))
    }

    /// Refuses callers from now on. If the log has failed and `will_be_replaced`, they go on hearing
    /// `ReopenNeeded`, since `Closed` would make them give up on a channel that is about to work.
    pub fn begin_closing(&self, will_be_replaced: bool) {
        self.change_and_wake(|entries| {
            entries.is_being_replaced = will_be_replaced;
            if entries.phase == Phase::Open {
                entries.phase = Phase::Closing;
            }
        });
    }

    /// Refuses the log's own writes too.
    pub fn finish_closing(&self) {
        self.lock().phase = Phase::Closed;
    }

    /// Waits until a take would not come back empty. False if the wait ended first.
    pub fn wait_for_events(&self, wait: &mut Wait) -> bool {
        let mut entries = self.lock();
        while entries.check_open().is_ok() && entries.first_available(0).is_none() {
            if !wait.until(&self.events_available, &mut entries) {
                return false;
            }
        }
        true
    }

    /// See [`wait_for_room`].
    pub fn wait_for_room(
        &self,
        entries: &mut Locked<'_>,
        demand: Demand,
        wait: &mut Wait,
        at_most: Duration,
    ) -> Result<bool> {
        let waiters: fn(&mut Entries) -> &mut RoomWaiters = |entries| &mut entries.room_waiters;
        let outcome = wait_for_room(entries, waiters, &self.room_freed, demand, wait, at_most);
        entries.free_space = None;
        outcome
    }

    fn change_and_wake<T>(&self, change: impl FnOnce(&mut Entries) -> T) -> T {
        let result = change(&mut self.lock());
        self.events_available.notify_all();
        self.room_freed.notify_all();
        result
    }
}

/// Questions.
impl Entries {
    /// For callers.
    pub fn check_open(&self) -> Result<()> {
        if self.phase == Phase::Open || self.awaits_reopen() {
            self.check_writable()
        } else {
            Err(Error::Closed)
        }
    }

    /// For the log's own writes, which go on while it closes.
    pub fn check_writable(&self) -> Result<()> {
        match &self.failure {
            _ if self.phase == Phase::Closed && !self.awaits_reopen() => Err(Error::Closed),
            Some(cause) => Err(Error::ReopenNeeded { cause: cause.clone() }),
            None => Ok(()),
        }
    }

    fn awaits_reopen(&self) -> bool {
        self.failure.is_some() && self.is_being_replaced
    }

    pub fn failure(&self) -> Option<Arc<Error>> {
        self.failure.clone()
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn synced(&self) -> Position {
        self.synced
    }

    pub fn claimed(&self) -> &IdSet {
        &self.claimed
    }

    /// The first stretch of ids, from `from` on, that a take could have, with its run.
    pub fn first_available(&self, from: u64) -> Option<(&Run, Range<u64>)> {
        self.state.queue.first_unclaimed(&self.claimed, from)
    }

    /// How many events a take could have.
    pub fn available(&self) -> u64 {
        self.state.queue.unclaimed(&self.claimed)
    }

    /// The files that any open transaction has streamed events to.
    pub fn pinned_files(&self) -> impl Iterator<Item = u64> {
        self.pins.values().flatten().copied()
    }

    pub fn files_pinned_by(&self, tx: TxId) -> impl Iterator<Item = u64> {
        self.pins.get(&tx).into_iter().flatten().copied()
    }

    /// The files that hold queued, prepared or streamed events.
    pub fn needed_files(&self) -> BTreeSet<u64> {
        let mut needed = self.state.needed_files();
        needed.extend(self.pinned_files());
        needed
    }

    pub fn reserved(&self) -> Amount {
        self.reserved
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn free_space(&self) -> Option<u64> {
        self.free_space
    }

    /// The counters, and those gauges that do not follow from the state.
    pub fn stats(&self) -> Stats {
        Stats {
            puts_in_flight: self.reserved.events,
            health: match self.check_open() {
                Ok(()) if self.is_damaged => Health::Damaged,
                Ok(()) => Health::Healthy,
                Err(Error::Closed) => Health::Closed,
                Err(_) => Health::Failed,
            },
            file: Some(FileStats {
                disk_bytes: self.usage.file_bytes,
                ..self.file_counters.clone()
            }),
            ..self.counters.clone()
        }
    }

    pub fn dropped(&self) -> u64 {
        self.counters.dropped
    }
}

/// Transitions that nobody waits for.
impl Entries {
    pub fn new_tx_id(&mut self) -> TxId {
        self.last_tx += 1;
        self.last_tx
    }

    pub fn reserve(&mut self, wanted: Amount) {
        self.reserved += wanted;
    }

    /// Hides available events from other takers.
    pub fn claim(&mut self, ids: Range<u64>) {
        debug_assert!(
            self.first_available(ids.start)
                .is_some_and(|(_, free)| free.start == ids.start && ids.end <= free.end),
            "{ids:?} are not available"
        );
        self.claimed.insert(ids);
    }

    pub fn set_free_space(&mut self, bytes: Option<u64>) {
        self.free_space = bytes;
    }

    pub fn record_sync(&mut self, through: Position) {
        debug_assert!(self.synced < through);
        self.synced = through;
        self.file_counters.syncs += 1;
    }

    /// Moves to a new data file, whose snapshot is durable and ends at `start`.
    pub fn start_file(&mut self, start: Position, predecessor: Option<Position>) {
        debug_assert!(self.state.position.file < start.file);
        (self.state.position, self.state.predecessor, self.synced) = (start, predecessor, start);
    }

    pub fn count_checkpoint(&mut self, is_written: bool) {
        self.file_counters.checkpoints += u64::from(is_written);
        self.file_counters.checkpoint_errors += u64::from(!is_written);
    }

    pub fn count_put_attempts(&mut self, events: u64) {
        self.counters.put_attempts += events;
    }

    pub fn count_take(&mut self, events: u64, error: Option<&Error>) {
        self.counters.take_attempts += events.max(1);
        if let Some(error) = error.filter(|_| self.check_open().is_ok()) {
            self.counters.take_errors += 1;
            self.is_damaged |= matches!(error, Error::Corrupt { .. });
        }
    }

    /// True if a file may no longer be needed.
    fn apply(&mut self, frame: WrittenFrame<'_>, now: Instant) -> bool {
        let WrittenFrame { header, records, reservation, submitted } = frame;
        debug_assert_eq!(header.position, self.state.position, "frames follow one another");
        debug_assert!(reservation.fits(self.reserved), "more is released than was reserved");
        let held_before = self.state.queue.len();
        if let Verdict::Rollback { tx } = records.verdict
            && let Some(prepared) = self.state.prepared.iter().find(|prepared| prepared.tx == tx)
        {
            prepared.takes.iter().for_each(|taken| self.claimed.remove(taken.ids.clone()));
        }
        let may_reclaim = self.state.apply(header, records);
        self.reserved -= reservation;

        match records.verdict {
            Verdict::Pending { tx } => {
                _ = self.pins.entry(tx).or_default().insert(header.position.file)
            }
            Verdict::Prepare { tx, .. } | Verdict::Rollback { tx } => _ = self.pins.remove(&tx),
            Verdict::Commit { tx, .. } => {
                self.pins.remove(&tx);
                self.counters.puts += records.put_count();
                self.counters.takes += held_before + records.put_count() - self.state.queue.len();
            }
            Verdict::Discard { .. } => {
                self.counters.dropped += held_before - self.state.queue.len()
            }
            _ => {}
        }
        if matches!(records.verdict, Verdict::Commit { .. } | Verdict::Discard { .. }) {
            records.takes.iter().for_each(|taken| self.claimed.remove(taken.ids.clone()));
        }
        if matches!(records.verdict, Verdict::Commit { .. } | Verdict::Prepare { .. }) {
            let (counters, latency) = (&mut self.file_counters, now - submitted);
            counters.commits += 1;
            counters.commit_time += latency;
            counters.slowest_commit = counters.slowest_commit.max(latency);
        }
        may_reclaim
    }
}
