//! Locks and threads come through here, so that the thread-schedule tests can swap them.

#[cfg(not(shuttle))]
mod condvar;
mod mutex;
#[cfg(shuttle)]
mod scheduled;

use std::time::Duration;
#[cfg(not(shuttle))]
use std::time::Instant;

pub(crate) use mutex::{Mutex, MutexGuard};
#[cfg(not(shuttle))]
pub(crate) use {
    condvar::Condvar,
    parking_lot::RwLock,
    std::{thread, thread_local},
};
#[cfg(shuttle)]
pub(crate) use {
    scheduled::{Condvar, Instant, Latch, RwLock},
    shuttle::{thread, thread_local},
};

/// The moment at which a wait gives up. It reads the clock only once a call has to wait.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Deadline {
    After(Duration),
    At(Instant),
    Never,
}

impl Deadline {
    /// Starts the clock, if it is not running yet.
    pub fn started(self) -> Self {
        match self {
            Self::After(wait) => Instant::now().checked_add(wait).map_or(Self::Never, Self::At),
            running => running,
        }
    }

    pub fn remaining(&mut self) -> Duration {
        *self = self.started();
        match *self {
            Self::At(end) => end.saturating_duration_since(Instant::now()),
            _ => Duration::MAX,
        }
    }

    /// Waits for a notification, for `at_most`, or until the deadline. False if it had passed.
    pub fn wait<T>(
        &mut self,
        signal: &Condvar,
        guard: &mut MutexGuard<'_, T>,
        at_most: Duration,
    ) -> bool {
        // Polling would hide a lost wake-up from the schedule tests.
        #[cfg(shuttle)]
        let at_most = if self.remaining() == Duration::MAX { Duration::MAX } else { at_most };
        match self.remaining().min(at_most) {
            Duration::ZERO => return false,
            Duration::MAX => signal.wait(guard),
            wait => signal.wait_for(guard, wait),
        }
        true
    }
}

/// A value that is set once, for any number of threads to wait for. One system call wakes them
/// all, and they need no lock to go on; a condition variable would wake them one after another.
#[cfg(not(shuttle))]
pub(crate) struct Latch<T>(std::sync::OnceLock<T>);

#[cfg(not(shuttle))]
impl<T> Latch<T> {
    pub fn new() -> Self {
        Self(std::sync::OnceLock::new())
    }

    pub fn set(&self, value: T) {
        self.0.get_or_init(|| value);
    }

    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    pub fn wait(&self) -> &T {
        self.0.wait()
    }
}
