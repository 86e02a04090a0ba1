//! Finding a moment at which an owner can leave without cutting a transaction short.
//!
//! Once it wants to leave, new transactions wait while the open ones finish. But a transaction may
//! stay open for long, or for ever, and that must not stall the other clients. So they wait only
//! while no open transaction is overdue, and one that ends late raises the bar for that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const FIRST_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// When each pass was given out, oldest first.
    passes: BTreeMap<u64, Instant>,
    issued: u64,
    /// Once the owner wants to leave: the age at which a transaction is overdue.
    patience: Option<Duration>,
}

impl State {
    /// It stays so, since no more passes are given out.
    fn is_shut(&self) -> bool {
        self.patience.is_some() && self.passes.is_empty()
    }

    /// How long a new transaction has to wait, at most.
    fn delay(&self) -> Duration {
        let oldest = self.passes.values().next().map(Instant::elapsed);
        self.patience.zip(oldest).map_or(Duration::ZERO, |(limit, age)| limit.saturating_sub(age))
    }
}

/// The right to use the channel, for one request or one transaction.
pub(super) struct Pass<'a> {
    gate: &'a Gate,
    number: u64,
}

impl Gate {
    /// `None` once the gate is shut.
    pub fn enter(&self, opens_transaction: bool) -> Option<Pass<'_>> {
        let mut state = self.state.lock();
        while let delay = state.delay()
            && opens_transaction
            && !delay.is_zero()
        {
            self.changed.wait_for(&mut state, delay);
        }
        if state.is_shut() {
            return None;
        }
        state.issued += 1;
        let number = state.issued;
        state.passes.insert(number, Instant::now());
        Some(Pass { gate: self, number })
    }

    /// Starts shutting, and waits for that up to `timeout`. True once it is shut.
    pub fn shut_gently(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        state.patience.get_or_insert(FIRST_PATIENCE);
        !self.changed.wait_while_for(&mut state, |state| !state.is_shut(), timeout).timed_out()
    }

    pub fn shut_now(&self) {
        let mut state = self.state.lock();
        state.patience = Some(FIRST_PATIENCE);
        state.passes.clear();
        self.changed.notify_all();
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let state = &mut *self.gate.state.lock();
        if let (Some(given), Some(patience)) =
            (state.passes.remove(&self.number), &mut state.patience)
        {
            *patience = (given.elapsed() * 2).max(*patience);
            self.gate.changed.notify_all();
        }
    }
}
