//! What the memory and spillable channels share: one lock over a queue, its room and its counters.

use std::time::Duration;

use super::queue::{Amount, Queue, Run};
use crate::settings::Settings;
use crate::sync::{Condvar, Deadline, Mutex, MutexGuard, thread};
use crate::{Error, Event, Health, Limit, Result, Stats, Take, WhenFull};

/// The other side is often a few microseconds from done, which is less than a sleep costs.
const YIELDS_BEFORE_SLEEP: u32 = 8;

pub(crate) struct Pool<X> {
    pub settings: Settings,
    pub state: Mutex<State<X>>,
    pub events_available: Condvar,
    pub room_freed: Condvar,
}

#[derive(Default)]
pub(crate) struct State<X> {
    pub queue: Queue,
    /// The room of open puts.
    pub reserved: Amount,
    /// Events that count against the capacity from outside the queue. It dips below zero if they
    /// are taken before their put is booked.
    pub elsewhere: i64,
    /// What transactions that are waiting for more already hold.
    held_by_waiters: Amount,
    waiting_puts: usize,
    /// Taken for good, and left for a waiting put to free: it has nothing better to do, and the
    /// takers are what it waits for.
    spent: Vec<Run>,
    pub counters: Stats,
    pub is_closed: bool,
    /// What only one kind of channel has.
    pub extra: X,
}

pub(crate) type Locked<'a, X> = MutexGuard<'a, State<X>>;

impl<X> State<X> {
    /// Removes claimed events for good. Any that are left in `runs`, the caller frees outside the lock.
    pub fn remove(&mut self, runs: &mut Vec<Run>) {
        self.queue.remove(runs);
        if self.waiting_puts > 0 {
            self.spent.append(runs);
        }
    }

    pub fn check_open(&self) -> Result<()> {
        if self.is_closed { Err(Error::Closed) } else { Ok(()) }
    }

    fn used(&self) -> Amount {
        let used = self.queue.held() + self.reserved;
        Amount { events: used.events.saturating_add_signed(self.elsewhere), ..used }
    }
}

/// One call's waiting.
pub(crate) struct Patience {
    deadline: Deadline,
    yields: u32,
}

impl Patience {
    pub fn new(wait: Duration) -> Self {
        Self { deadline: Deadline::After(wait), yields: 0 }
    }

    /// Lets others work for a while. False once the time is up.
    pub fn wait<T>(&mut self, signal: &Condvar, guard: &mut MutexGuard<'_, T>) -> bool {
        if self.yields < YIELDS_BEFORE_SLEEP && !self.deadline.remaining().is_zero() {
            self.yields += 1;
            MutexGuard::unlocked(guard, thread::yield_now);
            return true;
        }
        self.deadline.wait(signal, guard, Duration::MAX)
    }
}

impl<X> Pool<X> {
    pub fn new(settings: Settings, state: State<X>) -> Self {
        let (events_available, room_freed) = (Condvar::new(), Condvar::new());
        Self { settings, state: Mutex::new(state), events_available, room_freed }
    }

    pub fn check_open(&self) -> Result<()> {
        self.state.lock().check_open()
    }

    pub fn lock_open(&self) -> Result<Locked<'_, X>> {
        let state = self.state.lock();
        state.check_open().map(|()| state)
    }

    /// Reserves room for `events`, in a transaction that already has `puts` and `takes`.
    /// `drop_oldest` removes the excess that it is given, and says whether it could.
    pub fn reserve(
        &self,
        events: &[Event],
        puts: Amount,
        takes: Amount,
        drop_oldest: impl Fn(&mut State<X>, Amount) -> Result<bool>,
    ) -> Result<(Locked<'_, X>, Amount)> {
        let (wanted, held, most) = (Amount::of(events), puts + takes, self.most());
        let allowed = self.check_can_ever_fit(events, puts + wanted, takes);
        let mut patience = Patience::new(self.settings.keep_alive);
        let mut state = self.state.lock();
        state.counters.put_attempts += wanted.events;
        allowed?;
        loop {
            state.check_open()?;
            let excess = state.used() + wanted - most;
            if excess == Amount::default() {
                state.reserved += wanted;
                return Ok((state, wanted));
            }
            if self.settings.when_full == WhenFull::DropOldest && drop_oldest(&mut state, excess)? {
                continue;
            }
            // Only those wait that would fit beside the other waiters in a drained channel.
            let may_wait = held.events == 0 || (state.held_by_waiters + held + wanted).fits(most);
            state.held_by_waiters += held;
            state.waiting_puts += 1;
            let has_waited = may_wait && patience.wait(&self.room_freed, &mut state);
            state.held_by_waiters -= held;
            state.waiting_puts -= 1;
            if !state.spent.is_empty() {
                let spent = std::mem::take(&mut state.spent);
                MutexGuard::unlocked(&mut state, || drop(spent));
            }
            if !has_waited {
                let mut limit = self.limit_behind(excess);
                let available = state.queue.available().events;
                let drops = self.settings.when_full == WhenFull::DropOldest;
                if drops || (available == 0 && state.elsewhere <= 0) {
                    limit.held_by.open_takes = state.queue.held().events > available;
                    limit.held_by.open_puts = state.reserved.events > puts.events;
                }
                return Err(Error::Full { limit });
            }
        }
    }

    /// Narrows `take` to what a transaction with `taken` events has room for.
    pub fn bound(&self, take: Take, taken: usize) -> Result<Take> {
        match (self.settings.transaction_capacity as usize).saturating_sub(taken) {
            0 => Err(self.transaction_full()),
            room => Ok(Take { max_events: take.max_events.min(room), ..take }),
        }
    }

    /// Calls `claim` until it finds events, or the wait ends. It gives their number.
    pub fn take(
        &self,
        take: Take,
        mut claim: impl FnMut(&mut State<X>) -> Result<usize>,
    ) -> Result<usize> {
        let mut patience = Patience::new(take.wait);
        let mut state = self.state.lock();
        let outcome = loop {
            match state.check_open().and_then(|()| claim(&mut state)) {
                Ok(0)
                    if take.max_events > 0 && patience.wait(&self.events_available, &mut state) => {
                }
                outcome => break outcome,
            }
        };
        state.counters.take_attempts += outcome.as_ref().map_or(1, |count| *count.max(&1)) as u64;
        // A commit wakes one taker, and each wakes the next while there is more.
        if state.queue.available().events > 0 {
            self.events_available.notify_one();
        }
        outcome
    }

    /// Wakes those who can go on after a commit in memory.
    pub fn announce(&self, puts: u64, takes: u64) {
        if puts > 0 {
            self.events_available.notify_one();
        }
        if takes > 0 || self.settings.when_full == WhenFull::DropOldest {
            self.room_freed.notify_all();
        }
    }

    pub fn wake_everyone(&self) {
        self.events_available.notify_all();
        self.room_freed.notify_all();
    }

    pub fn stats(&self, state: &State<X>) -> Stats {
        let (held, available) = (state.queue.held(), state.queue.available().events);
        Stats {
            events: held.events,
            available,
            takes_in_flight: held.events - available,
            puts_in_flight: state.reserved.events,
            bytes: held.bytes,
            capacity: self.settings.capacity,
            health: if state.is_closed { Health::Closed } else { Health::Healthy },
            ..state.counters.clone()
        }
    }

    fn most(&self) -> Amount {
        let Settings { capacity, max_bytes, .. } = self.settings;
        Amount { events: capacity.unwrap_or(u64::MAX), bytes: max_bytes.unwrap_or(u64::MAX) }
    }

    fn check_can_ever_fit(&self, events: &[Event], puts: Amount, takes: Amount) -> Result<()> {
        let (most, max_event_size) = (self.most(), self.settings.max_event_size);
        let limit = match most.bytes < max_event_size {
            true => Limit::new("byte-capacity", most.bytes),
            false => Limit::new("max-event-size", max_event_size),
        };
        if puts.bytes > limit.value
            && let Some(size) = events.iter().map(Event::size).find(|size| *size > limit.value)
        {
            return Err(Error::EventTooLarge { size, limit });
        }
        if puts.events > self.settings.transaction_capacity {
            return Err(self.transaction_full());
        }
        if !(puts + takes).fits(most) {
            return Err(Error::TransactionFull { limit: self.limit_behind(puts + takes - most) });
        }
        Ok(())
    }

    fn limit_behind(&self, excess: Amount) -> Limit {
        match excess.events {
            0 => Limit::new("byte-capacity", self.most().bytes),
            _ => Limit::new("capacity", self.most().events),
        }
    }

    fn transaction_full(&self) -> Error {
        let limit = Limit::new("transaction-capacity", self.settings.transaction_capacity);
        Error::TransactionFull { limit }
    }
}
