//! Back-pressure: puts reserve their room, by count, by bytes and by free space, before they write.

use std::collections::BTreeSet;
use std::ops::{AddAssign, Range, SubAssign};
use std::path::Path;
use std::time::Duration;

use super::books::Books;
use super::format::record::TxId;
use super::queue::Run;
use super::space::{Usage, footprint};
use super::state::DataDir;
use super::{Appended, Log, Request};
use crate::error::{Holders, IoContext};
use crate::sync::{Deadline, MutexGuard};
use crate::{Error, Limit, Result, WhenFull};

/// Nobody announces that a neighbour has freed space, so waiting puts look this often.
const POLL: Duration = Duration::from_millis(50);

/// Room that one transaction holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Reservation {
    pub events: u64,
    /// Bytes not yet written. Once they are, the files themselves account for them.
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub(super) struct Room {
    pub usage: Usage,
    pub reserved: Reservation,
    /// What transactions that are waiting for more already hold, written bytes included.
    held_by_waiters: Reservation,
    /// As last measured. Forgotten with every write.
    free_space: Option<u64>,
}

impl AddAssign for Reservation {
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Reservation {
    fn sub_assign(&mut self, other: Self) {
        self.events -= other.events;
        self.bytes -= other.bytes;
    }
}

impl Room {
    pub fn release(&mut self, reservation: Reservation) {
        self.reserved -= reservation;
    }

    pub fn forget_free_space(&mut self) {
        self.free_space = None;
    }
}

/// What a put is short of.
#[derive(Clone, Copy)]
enum Shortage {
    Capacity { limit: u64, excess: u64 },
    MaxBytes { limit: u64, excess: u64 },
    FreeSpace,
    Reserve,
}

impl Log {
    /// Reserves `wanted` for the transaction `tx`, which already holds `held` (written bytes included).
    /// It gives up at the deadline, or once `is_cancelled`.
    pub fn reserve(
        &self,
        tx: TxId,
        wanted: Reservation,
        mut held: Reservation,
        deadline: &mut Deadline,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut books = self.books.lock();
        books.counters.put_attempts += wanted.events;
        let mut has_tidied = false;
        loop {
            let Some(shortage) = self.try_reserve_in(&mut books, wanted, held)? else {
                return Ok(());
            };
            let mut error = self.error_for(shortage);
            if !has_tidied && !matches!(shortage, Shortage::Capacity { .. }) {
                has_tidied = true;
                let unwritten = books.room.reserved.bytes + wanted.bytes;
                match MutexGuard::unlocked(&mut books, || self.make_room(unwritten)) {
                    Ok(()) => {
                        books.room.forget_free_space();
                        continue;
                    }
                    Err(full) if full.is_full() => error = full,
                    Err(error) => return Err(error),
                }
            }
            has_tidied = false;
            // No take can free the files that this transaction pins, whoever else has filled them.
            held.bytes = held
                .bytes
                .max(self.sealed_bytes(&books, books.pins.get(&tx).into_iter().flatten()));
            self.check_can_ever_fit(&books, wanted, held)?;
            if self.drop_for(&mut books, shortage, &error)? {
                continue;
            }
            if self.would_deadlock(&books, wanted, held) || is_cancelled() {
                return Err(self.with_holders(&books, held.events, error));
            }
            books.room.held_by_waiters += held;
            let has_waited = deadline.wait(&self.room_freed, &mut books, POLL);
            books.room.held_by_waiters -= held;
            books.room.forget_free_space();
            if !has_waited {
                return Err(self.with_holders(&books, held.events, error));
            }
        }
    }

    /// Reserves `wanted` only if that takes no waiting and no writing.
    pub fn try_reserve(&self, wanted: Reservation) -> bool {
        let mut books = self.books.lock();
        let is_granted =
            matches!(self.try_reserve_in(&mut books, wanted, Reservation::default()), Ok(None));
        books.counters.put_attempts += if is_granted { wanted.events } else { 0 };
        is_granted
    }

    pub fn reserve_regardless(&self, wanted: Reservation) {
        self.books.lock().room.reserved += wanted;
    }

    pub fn release(&self, reservation: Reservation) {
        if reservation != Reservation::default() {
            self.books.lock().room.release(reservation);
            self.room_freed.notify_all();
        }
    }

    /// Appends a put. Its room was reserved, but takes or a neighbour can still use up the disk.
    pub fn submit_patiently(
        &self,
        mut request: Request,
        own_events: u64,
        deadline: &mut Deadline,
    ) -> (Request, Result<Appended>) {
        let mut has_tidied = false;
        loop {
            request = self.submit(request);
            let error = match request.outcome() {
                Err(error) if error.is_full() && request.records.put_count() > 0 => error,
                outcome => return (request, outcome),
            };
            if !std::mem::replace(&mut has_tidied, true)
                && self.make_room(request.events.len() as u64).is_ok()
            {
                continue;
            }
            has_tidied = false;
            let mut books = self.books.lock();
            let is_hopeless = matches!(error, Error::Full { .. })
                && books.state.queue.len() == 0
                && books.room.reserved.events <= own_events;
            match self.drop_for(&mut books, Shortage::Reserve, &error) {
                Ok(true) => {}
                Ok(false) if !is_hopeless && deadline.wait(&self.room_freed, &mut books, POLL) => {}
                Ok(false) => return (request, Err(self.with_holders(&books, own_events, error))),
                Err(error) => return (request, Err(error)),
            }
        }
    }

    fn try_reserve_in(
        &self,
        books: &mut MutexGuard<'_, Books>,
        wanted: Reservation,
        held: Reservation,
    ) -> Result<Option<Shortage>> {
        let free_space = match books.room.free_space {
            _ if self.settings.min_free_space == 0 => u64::MAX,
            Some(free_space) => free_space,
            None => {
                let dirs = books.state.dirs.clone();
                let free_space = MutexGuard::unlocked(books, || self.measure_free_space(&dirs));
                let free_space = books.check_open().and(free_space)?;
                *books.room.free_space.insert(free_space)
            }
        };
        books.check_open()?;
        self.check_can_ever_fit(books, wanted, held)?;
        let shortage = self.shortage(books, wanted, free_space);
        if shortage.is_none() {
            books.room.reserved += wanted;
        }
        Ok(shortage)
    }

    fn shortage(&self, books: &Books, wanted: Reservation, free_space: u64) -> Option<Shortage> {
        let (Room { usage, reserved, .. }, state) = (&books.room, &books.state);
        if let Some(limit) = self.settings.capacity {
            let events =
                state.queue.len() + state.prepared_puts() + reserved.events + wanted.events;
            if events > limit {
                return Some(Shortage::Capacity { limit, excess: events - limit });
            }
        }
        let unwritten = reserved.bytes + wanted.bytes;
        if let Some(limit) = self.settings.max_bytes {
            let bytes =
                usage.fixed + usage.sealed + state.position.offset + unwritten + margin(limit);
            if bytes > limit {
                return Some(Shortage::MaxBytes { limit, excess: bytes - limit });
            }
        }
        if free_space.saturating_sub(unwritten) < self.settings.min_free_space {
            return Some(Shortage::FreeSpace);
        }
        (!usage.is_reserve_whole).then_some(Shortage::Reserve)
    }

    /// The most that one transaction, or all open ones together, could hold in a drained channel.
    fn most_ever(&self, books: &Books) -> Reservation {
        let overhead = books.room.usage.fixed + self.settings.file_limit();
        let bytes =
            self.settings.max_bytes.map(|max| max.saturating_sub(overhead + 2 * margin(max)));
        Reservation {
            events: self.settings.capacity.unwrap_or(u64::MAX),
            bytes: bytes.unwrap_or(u64::MAX),
        }
    }

    fn check_can_ever_fit(
        &self,
        books: &Books,
        wanted: Reservation,
        held: Reservation,
    ) -> Result<()> {
        let most = self.most_ever(books);
        if held.events + wanted.events > most.events {
            return Err(Error::TransactionFull { limit: Limit::new("capacity", most.events) });
        }
        let limit = Limit::new("max-bytes", self.settings.max_bytes.unwrap_or(u64::MAX));
        if wanted.events == 1 && wanted.bytes > most.bytes {
            return Err(Error::EventTooLarge { size: wanted.bytes, limit });
        }
        if held.bytes + wanted.bytes > most.bytes {
            return Err(Error::TransactionFull { limit });
        }
        Ok(())
    }

    /// A transaction may wait only if it would fit beside the other waiters in a drained channel.
    /// Then the last one to start waiting can always finish, and so in turn can all of them.
    fn would_deadlock(&self, books: &Books, wanted: Reservation, held: Reservation) -> bool {
        let (most, others) = (self.most_ever(books), books.room.held_by_waiters);
        held.events > 0
            && (others.events + held.events + wanted.events > most.events
                || others.bytes + held.bytes + wanted.bytes > most.bytes)
    }

    /// Under `drop-oldest`, drops what stands in the way. True if anything was dropped.
    fn drop_for(
        &self,
        books: &mut MutexGuard<'_, Books>,
        shortage: Shortage,
        error: &Error,
    ) -> Result<bool> {
        if self.settings.when_full != WhenFull::DropOldest || !matches!(error, Error::Full { .. }) {
            return Ok(false);
        }
        let available = books.state.queue.unclaimed(&books.claimed);
        let (ids, count) = match shortage {
            Shortage::Capacity { excess, .. } if excess <= available => (0..u64::MAX, excess),
            Shortage::Capacity { .. } => return Ok(false),
            Shortage::MaxBytes { excess, .. } => (self.run_worth_dropping(books, excess), u64::MAX),
            Shortage::FreeSpace | Shortage::Reserve => {
                (self.run_worth_dropping(books, 1), u64::MAX)
            }
        };
        // The put's own commit syncs the record.
        let dropped = MutexGuard::unlocked(books, || self.drop_within(ids, count, false));
        Ok(dropped.map_err(Error::outside_commit)? > 0)
    }

    /// Space comes back only a whole file at a time. Gives the oldest run in files that no
    /// transaction holds, if dropping all such runs would free `excess` bytes, and else no ids.
    fn run_worth_dropping(&self, books: &Books, excess: u64) -> Range<u64> {
        let state = &books.state;
        let in_takes = books.claimed.ranges().flat_map(|ids| state.queue.overlapping(ids));
        let in_puts = state.prepared.iter().flat_map(|prepared| &prepared.extents);
        let mut held: BTreeSet<u64> = in_takes.flat_map(Run::files).collect();
        held.extend(in_puts.map(|extent| extent.position.file));
        held.extend(books.pins.values().flatten());

        let droppable =
            || state.queue.runs().filter(|run| run.files().any(|file| !held.contains(&file)));
        let freed: BTreeSet<u64> = droppable().flat_map(Run::files).collect();
        let would_suffice = self.sealed_bytes(books, freed.difference(&held)) >= excess;
        droppable().next().filter(|_| would_suffice).map_or(0..0, |run| run.ids.clone())
    }

    /// What those of `files` that are no longer written count for under `max-bytes`.
    fn sealed_bytes<'a>(&self, books: &Books, files: impl Iterator<Item = &'a u64>) -> u64 {
        let sealed = files.filter(|file| **file < books.state.position.file);
        sealed.filter_map(|file| self.files.get(*file)).map(|file| footprint(file.len)).sum()
    }

    fn make_room(&self, wanted: u64) -> Result<()> {
        self.give_space_back(Some(wanted)).and_then(|()| self.restore_reserve())
    }

    fn measure_free_space(&self, dirs: &[DataDir]) -> Result<u64> {
        let measure =
            |dir: &Path| self.files.disk.free_space(dir).at("measure the free space in", dir);
        let mut in_use = dirs.iter().filter(|dir| !dir.retired);
        in_use.try_fold(measure(&self.files.home)?, |most, dir| {
            Ok(most.max(measure(&self.files.home.join(&dir.path))?))
        })
    }

    /// Names the transactions that keep the channel full, where "take events" would be no help.
    fn with_holders(&self, books: &Books, own_events: u64, mut error: Error) -> Error {
        let (state, available) = (&books.state, books.state.queue.unclaimed(&books.claimed));
        if let Error::Full { limit } = &mut error
            && (available == 0 || self.settings.when_full == WhenFull::DropOldest)
        {
            let not_prepared = state.queue.unclaimed(&state.prepared_takes());
            limit.held_by = Holders {
                open_takes: not_prepared > available,
                open_puts: books.room.reserved.events > own_events,
                prepared: not_prepared < state.queue.len() || state.prepared_puts() > 0,
            };
        }
        error
    }

    fn error_for(&self, shortage: Shortage) -> Error {
        match shortage {
            Shortage::Capacity { limit, .. } => {
                Error::Full { limit: Limit::new("capacity", limit) }
            }
            Shortage::MaxBytes { limit, .. } => {
                Error::Full { limit: Limit::new("max-bytes", limit) }
            }
            Shortage::FreeSpace | Shortage::Reserve => {
                Error::DiskFull { path: self.files.home.clone() }
            }
        }
    }
}

/// Left free under `max-bytes` for what reserves nothing: takes, snapshots and rounding.
fn margin(max_bytes: u64) -> u64 {
    max_bytes / 32
}
