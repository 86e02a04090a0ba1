//! Group commit: requests from many threads are written by one of them, and share its sync.
//!
//! The last arrival leads. A group is expected to be as large as the last one plus those that
//! waited through it; the request that completes it writes it, with no hand-off. One waiter holds
//! a deadline in case the rest never come. A lone committer expects only itself, and never waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::sync::{Condvar, Mutex, MutexGuard};

/// The bounds of one wait for more requests, which otherwise lasts as long as a sync does.
const MIN_PATIENCE: Duration = Duration::from_micros(50);
const MAX_PATIENCE: Duration = Duration::from_millis(2);
/// How often the wait is renewed while requests keep arriving.
const MAX_RENEWALS: u32 = 8;
/// The most groups that go without gathering after waits that gained nothing.
const MAX_BACKOFF: u32 = 64;

/// Writes a group, recording each request's outcome in the request. True if that took a sync,
/// which is what makes waiting for company worthwhile.
pub(super) type WriteGroup<'a, R> = &'a dyn Fn(&mut [R]) -> bool;
pub(super) type Callback<R> = Box<dyn FnOnce(R) + Send>;

enum Reply<R> {
    /// A thread waits for the request to turn up here.
    Slot(Arc<Mutex<Option<R>>>),
    Callback(Callback<R>),
}

pub(super) struct GroupCommit<R> {
    gather: Mutex<Gather<R>>,
    group_done: Condvar,
    driver_wanted: Condvar,
}

struct Gather<R> {
    requests: Vec<R>,
    replies: Vec<Reply<R>>,
    is_writing: bool,
    /// Counts the groups that have started.
    round: u64,
    expected: usize,
    /// Whether a waiter holds the deadline of this round.
    is_timed: bool,
    patience: Duration,
    backoff: u32,
    skip_rounds: u32,
    /// Some requests have no thread of their own that could lead.
    has_callbacks: bool,
    has_driver: bool,
    is_stopped: bool,
}

impl<R> GroupCommit<R> {
    pub fn new() -> Self {
        let gather = Gather {
            requests: Vec::new(),
            replies: Vec::new(),
            is_writing: false,
            round: 0,
            expected: 1,
            is_timed: false,
            patience: MIN_PATIENCE,
            backoff: 0,
            skip_rounds: 0,
            has_callbacks: false,
            has_driver: false,
            is_stopped: false,
        };
        Self {
            gather: Mutex::new(gather),
            group_done: Condvar::new(),
            driver_wanted: Condvar::new(),
        }
    }

    /// Has `request` written, by this thread or another, and gives it back.
    pub fn submit(&self, request: R, write: WriteGroup<'_, R>) -> R {
        let slot = Arc::new(Mutex::new(None));
        let mut gather = self.gather.lock();
        gather.requests.push(request);
        gather.replies.push(Reply::Slot(slot.clone()));
        let round = gather.round;
        loop {
            let is_due = gather.round == round
                && !gather.is_writing
                && (gather.requests.len() >= gather.expected
                    || (!gather.is_timed && self.time_out(&mut gather)));
            if is_due {
                self.lead(&mut gather, write);
            }
            if let Some(request) = slot.lock().take() {
                return request;
            }
            self.group_done.wait(&mut gather);
        }
    }

    /// Queues `request` without waiting. True if the caller must start a thread that runs
    /// [`drive`](Self::drive), because there is none.
    #[must_use]
    pub fn submit_detached(&self, request: R, callback: Callback<R>) -> bool {
        let mut gather = self.gather.lock();
        gather.requests.push(request);
        gather.replies.push(Reply::Callback(callback));
        if !std::mem::replace(&mut gather.has_callbacks, true) && !gather.is_writing {
            self.driver_wanted.notify_one();
        }
        !std::mem::replace(&mut gather.has_driver, true)
    }

    /// Leads on behalf of detached requests: until [`stop`](Self::stop) if `stay`, otherwise
    /// until there are none.
    pub fn drive(&self, write: WriteGroup<'_, R>, stay: bool) {
        let mut gather = self.gather.lock();
        while gather.has_callbacks || (stay && !gather.is_stopped) {
            if gather.has_callbacks && !gather.is_writing {
                self.lead(&mut gather, write);
            } else {
                self.driver_wanted.wait(&mut gather);
            }
        }
        gather.has_driver = false;
    }

    pub fn stop(&self) {
        self.gather.lock().is_stopped = true;
        self.driver_wanted.notify_all();
    }

    /// Holds this round's deadline. True if the round is still unwritten when it has passed.
    fn time_out(&self, gather: &mut MutexGuard<'_, Gather<R>>) -> bool {
        gather.is_timed = true;
        let (round, at_first) = (gather.round, gather.requests.len());
        for _ in 0..MAX_RENEWALS {
            let (before, patience) = (gather.requests.len(), gather.patience);
            self.group_done.wait_for(gather, patience);
            if gather.round != round {
                return false;
            }
            if gather.requests.len() == before {
                break;
            }
        }
        if gather.requests.len() == at_first {
            gather.backoff = (gather.backoff * 2).clamp(1, MAX_BACKOFF);
            gather.skip_rounds = gather.backoff;
        }
        true
    }

    fn lead(&self, gather: &mut MutexGuard<'_, Gather<R>>, write: WriteGroup<'_, R>) {
        let size = gather.requests.len();
        if gather.is_timed && size >= gather.expected {
            gather.backoff = 0;
        }
        let mut requests = std::mem::replace(&mut gather.requests, Vec::with_capacity(size));
        let replies = std::mem::replace(&mut gather.replies, Vec::with_capacity(size));
        gather.round += 1;
        (gather.is_writing, gather.is_timed, gather.has_callbacks) = (true, false, false);

        let mut callbacks = Vec::new();
        let sync_time = MutexGuard::unlocked(gather, || {
            let started = Instant::now();
            let synced = write(&mut requests);
            for (request, reply) in requests.into_iter().zip(replies) {
                match reply {
                    Reply::Slot(slot) => *slot.lock() = Some(request),
                    Reply::Callback(callback) => callbacks.push((callback, request)),
                }
            }
            synced.then(|| started.elapsed())
        });

        gather.is_writing = false;
        gather.expected = 1;
        if let Some(sync_time) = sync_time {
            gather.patience = sync_time.clamp(MIN_PATIENCE, MAX_PATIENCE);
            match gather.skip_rounds.checked_sub(1) {
                Some(left) => gather.skip_rounds = left,
                None => gather.expected = size - callbacks.len() + gather.requests.len(),
            }
        }
        self.group_done.notify_all();
        if gather.has_callbacks {
            self.driver_wanted.notify_one();
        }
        if !callbacks.is_empty() {
            let run = || callbacks.into_iter().for_each(|(callback, request)| callback(request));
            MutexGuard::unlocked(gather, run);
        }
    }
}
