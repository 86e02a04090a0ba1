//! The async take.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::oneshot::{self, Sender};
use super::pool::ThreadPool;
use super::transaction::AsyncTransaction;
use crate::error::catch_panic;
use crate::fork::Origin;
use crate::sync::Mutex;
use crate::wait::Deadline;
use crate::{Error, Event, Result, StopToken, Take};

type Tx = Box<dyn AsyncTransaction>;

/// Events from a [`take_async`](crate::AsyncChannel::take_async), with the transaction that holds them.
///
/// It is `Send`, and a thread or task may hold any number. Dropping it rolls the take back, which
/// does no I/O, except that a shared channel's client tells the owner.
#[must_use = "dropping the batch returns its events to the channel"]
pub struct TakenBatch {
    events: Vec<Event>,
    /// The mutex is never contended. It makes the batch `Sync`, so a task can hold `&self` across an await.
    tx: parking_lot::Mutex<Tx>,
    committers: Arc<ThreadPool>,
}

impl TakenBatch {
    pub(super) fn new(events: Vec<Event>, tx: Tx, committers: Arc<ThreadPool>) -> Self {
        Self { events, tx: tx.into(), committers }
    }

    /// The events, oldest first. Empty if the wait ended first.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.events.len()
    }

    /// Whether the wait ended before any event came.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// The events, oldest first.
    pub fn iter(&self) -> std::slice::Iter<'_, Event> {
        self.events.iter()
    }

    /// Keeps the first `count` events, and returns the rest to the head of the queue.
    pub fn keep_first(&mut self, count: usize) {
        self.events.truncate(count);
        self.tx.get_mut().keep_first(count);
    }

    /// Sets a cursor when the take commits.
    pub fn set_cursor(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.tx.get_mut().set_cursor(name, value.as_ref())
    }

    /// Removes a cursor when the take commits.
    pub fn remove_cursor(&mut self, name: &str) -> Result<()> {
        self.tx.get_mut().remove_cursor(name)
    }

    /// Lets the take commit only if the cursor holds `value`, or is absent for `None`.
    pub fn expect_cursor(&mut self, name: &str, value: Option<&[u8]>) -> Result<()> {
        self.tx.get_mut().expect_cursor(name, value)
    }

    /// Commits the take. If the future is dropped before its first poll, the take is rolled back;
    /// after that, the commit goes ahead unless the channel closes first.
    pub async fn commit(self) -> Result<()> {
        let tx = self.tx.into_inner();
        let receipt = match tx.can_detach() {
            true => tx.commit_detached().await,
            false => self.committers.run(|| tx.commit()).await,
        };
        receipt.map(drop)
    }

    /// Returns the events to the head of the queue, as dropping the batch does.
    pub fn rollback(self) -> Result<()> {
        self.tx.into_inner().rollback()
    }
}

impl<'a> IntoIterator for &'a TakenBatch {
    type Item = &'a Event;
    type IntoIter = std::slice::Iter<'a, Event>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Debug for TakenBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TakenBatch").field("events", &self.events.len()).finish_non_exhaustive()
    }
}

/// A channel's async takes. One thread serves them in turn, and waits in the first for them all.
pub(super) struct TakeQueue {
    inbox: Mutex<Inbox>,
    thread: Arc<ThreadPool>,
}

#[derive(Default)]
struct Inbox {
    jobs: Vec<Job>,
    is_served: bool,
    /// Ends the thread's wait, so that it sees a new job or a cancelled one.
    interrupt: StopToken,
}

struct Job {
    loan: Arc<Loan>,
    take: Take,
    deadline: Deadline,
    reply: Sender<Vec<Event>>,
}

/// A future's transaction, while the thread may use it.
struct Loan {
    /// Locked for the length of each take, so that whoever gets it next sees all that was taken.
    tx: Mutex<Option<Tx>>,
    is_cancelled: AtomicBool,
}

impl TakeQueue {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { inbox: Mutex::default(), thread: ThreadPool::new("channel-take", 1) })
    }

    pub async fn take(self: &Arc<Self>, mut tx: Tx, take: Take) -> Result<(Tx, Vec<Event>)> {
        if tx.is_in_memory() && !self.inbox.lock().is_served {
            let events = tx.take_batch(take.wait(Duration::ZERO))?;
            if !events.is_empty() || take.wait.is_zero() {
                return Ok((tx, events));
            }
        }
        let loan = Arc::new(Loan { tx: Mutex::new(Some(tx)), is_cancelled: false.into() });
        let (reply, events) = oneshot::channel();
        self.add(Job {
            loan: loan.clone(),
            take,
            deadline: Deadline::After(take.wait).started(),
            reply,
        })?;
        let mut on_drop =
            CancelOnDrop { queue: self, loan: Some(&loan), origin: Origin::current() };
        let events = events.await;
        on_drop.loan = None;
        let tx =
            loan.tx.lock().take().ok_or_else(|| Error::internal("a take lost its transaction"))?;
        Ok((tx, events?))
    }

    fn add(self: &Arc<Self>, job: Job) -> Result<()> {
        let mut inbox = self.inbox.lock();
        if !inbox.is_served {
            let queue = self.clone();
            self.thread.spawn(move || queue.serve())?;
            inbox.is_served = true;
        }
        inbox.jobs.push(job);
        drop(inbox);
        self.interrupt();
        Ok(())
    }

    fn interrupt(&self) {
        let interrupt = self.inbox.lock().interrupt.clone();
        interrupt.stop();
    }

    fn serve(&self) {
        let mut waiting = VecDeque::new();
        while let Some(interrupt) = self.collect(&mut waiting) {
            // Once one take finds nothing, those behind it look only if their time is up.
            let (mut is_empty, mut shortest_wait) = (false, Duration::MAX);
            for mut job in std::mem::take(&mut waiting) {
                let remaining = job.deadline.remaining();
                let is_last_try = remaining.is_zero() || job.take.max_events == 0;
                let unanswered = match is_last_try || !is_empty {
                    true => job.attempt(Duration::ZERO, &interrupt, is_last_try),
                    false => Some(job).filter(|job| !job.loan.is_cancelled.load(Ordering::SeqCst)),
                };
                if let Some(job) = unanswered {
                    (is_empty, shortest_wait) = (true, shortest_wait.min(remaining));
                    waiting.push_back(job);
                }
            }
            if let Some(first) =
                waiting.pop_front().and_then(|job| job.attempt(shortest_wait, &interrupt, false))
            {
                waiting.push_front(first);
            }
        }
    }

    /// Moves new jobs to the end of `waiting`, and gives what will interrupt the next wait. `None` if
    /// there are no jobs, and then the thread must stop serving.
    fn collect(&self, waiting: &mut VecDeque<Job>) -> Option<StopToken> {
        let mut inbox = self.inbox.lock();
        waiting.extend(inbox.jobs.drain(..));
        (inbox.is_served, inbox.interrupt) = (!waiting.is_empty(), StopToken::new());
        inbox.is_served.then(|| inbox.interrupt.clone())
    }
}

impl Job {
    /// Gives the job back if it has to go on waiting.
    fn attempt(self, wait: Duration, interrupt: &StopToken, is_last_try: bool) -> Option<Self> {
        let taken = {
            let mut tx = self.loan.tx.lock();
            let tx = tx.as_mut().filter(|_| !self.loan.is_cancelled.load(Ordering::SeqCst))?;
            tx.stop_on(interrupt);
            let taken = catch_panic(|| tx.take_batch(self.take.wait(wait)));
            // The commit must not be cut short by what interrupts this thread.
            tx.stop_on(&StopToken::new());
            taken.and_then(|taken| taken)
        };
        match taken {
            Ok(events) if events.is_empty() && !is_last_try => return Some(self),
            taken => self.reply.send(taken),
        }
        None
    }
}

/// Rolls back the take of a future that is dropped, before the drop returns.
struct CancelOnDrop<'a> {
    queue: &'a TakeQueue,
    loan: Option<&'a Loan>,
    origin: Origin,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(loan) = self.loan.filter(|_| !self.origin.is_forked()) {
            loan.is_cancelled.store(true, Ordering::SeqCst);
            self.queue.interrupt();
            let _rolled_back = loan.tx.lock().take();
        }
    }
}
