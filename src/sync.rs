//! Locks and threads come through here, so that the thread-schedule tests can swap them.

use std::time::{Duration, Instant};

pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
pub(crate) use std::{thread, thread_local};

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
        match self.remaining().min(at_most) {
            Duration::ZERO => return false,
            Duration::MAX => signal.wait(guard),
            wait => drop(signal.wait_for(guard, wait)),
        }
        true
    }
}
