//! The async take.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use super::oneshot::{self, Sender};
use super::worker::Worker;
use crate::file::owned::OwnedTransaction;
use crate::sync::Deadline;
use crate::{Error, Event, FileChannel, Result, Take};

/// Events from a [`take_async`](FileChannel::take_async), with the transaction that holds them.
///
/// It is `Send`, and a thread or task may hold any number. Dropping it rolls the take back, which
/// does no I/O.
#[must_use = "dropping the batch returns its events to the channel"]
pub struct TakenBatch {
    events: Vec<Event>,
    tx: OwnedTransaction,
    _keeps_open: FileChannel,
}

impl TakenBatch {
    /// The events, oldest first. Empty if the wait ended first.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Keeps the first `count` events, and returns the rest to the head of the queue.
    pub fn keep_first(&mut self, count: usize) {
        self.events.truncate(count);
        self.tx.keep_first(count);
    }

    /// Sets a cursor when the take commits.
    pub fn set_cursor(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.tx.cursors.change(name, Some(value.as_ref()))
    }

    /// Removes a cursor when the take commits.
    pub fn remove_cursor(&mut self, name: &str) -> Result<()> {
        self.tx.cursors.change(name, None)
    }

    /// Lets the take commit only if the cursor holds `value`, or is absent for `None`.
    pub fn expect_cursor(&mut self, name: &str, value: Option<&[u8]>) -> Result<()> {
        self.tx.cursors.expect(name, value)
    }

    /// Commits the take. If the future is dropped before its first poll, the take is rolled back;
    /// after that, the commit goes ahead unless the channel closes first.
    pub async fn commit(self) -> Result<()> {
        self.tx.commit_detached()?.outcome().await.map(drop)
    }
}

impl fmt::Debug for TakenBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TakenBatch").field("events", &self.events.len()).finish_non_exhaustive()
    }
}

pub(super) struct Job {
    tx: OwnedTransaction,
    take: Take,
    deadline: Deadline,
    reply: Sender<(OwnedTransaction, Vec<Event>)>,
}

impl FileChannel {
    /// Takes a batch in a transaction of its own. Waiting takes are served in turn.
    ///
    /// If the future is dropped early, no event is lost: any that it had taken return to the head.
    ///
    /// ```
    /// use file_channel::{Event, FileChannel, Take};
    /// use std::time::Duration;
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
    /// let channel = FileChannel::open(&dir)?;
    /// channel.put_async(Event::new("hello")).await?;
    ///
    /// let batch = channel.take_async(Take::events(100).wait(Duration::MAX)).await?;
    /// assert_eq!(batch.events(), [Event::new("hello")]);
    /// batch.commit().await?;
    /// # Ok::<(), file_channel::Error>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn take_async(&self, take: Take) -> Result<TakenBatch> {
        self.check_process()?;
        // Declared before the receiver, so that it runs after a cancelled job shows as abandoned.
        let mut on_cancel = NudgeOnDrop(Some(self));
        let (reply, outcome) = oneshot::channel();
        let (log, deadline) = (self.log(), Deadline::After(take.wait).started());
        let job = Job { tx: OwnedTransaction::new(log.clone()), take, deadline, reply };
        let queued = self.workers().takes.push(job, "channel-take", work);
        queued.map_err(|cause| Error::io("start a thread for", self.dir(), cause))?;
        log.wake_everyone();

        let outcome = outcome.await;
        on_cancel.0 = None;
        outcome.map(|(tx, events)| TakenBatch { events, tx, _keeps_open: self.clone() })
    }
}

/// Lets the worker forget a cancelled take now, and not only when the next event comes.
struct NudgeOnDrop<'a>(Option<&'a FileChannel>);

impl Drop for NudgeOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(channel) = self.0.filter(|channel| channel.check_process().is_ok()) {
            channel.workers().takes.nudge();
            channel.log().wake_everyone();
        }
    }
}

fn work(worker: &Worker<Job>) {
    let mut waiting = VecDeque::new();
    while worker.collect(&mut waiting) {
        // Once one take finds nothing, those behind it look only if their time is up.
        let (mut is_empty, mut shortest_wait) = (false, Duration::MAX);
        for mut job in std::mem::take(&mut waiting) {
            let remaining = job.deadline.remaining();
            let is_last_try = remaining.is_zero() || job.take.max_events == 0;
            if job.reply.is_abandoned() {
                continue;
            }
            if is_last_try || !is_empty {
                match job.tx.take_batch(job.take.wait(Duration::ZERO)) {
                    Ok(events) if events.is_empty() && !is_last_try => is_empty = true,
                    taken => {
                        job.reply.send(taken.map(|events| (job.tx, events)));
                        continue;
                    }
                }
            }
            shortest_wait = shortest_wait.min(remaining);
            waiting.push_back(job);
        }
        if let Some(first) = waiting.front() {
            first
                .tx
                .log()
                .wait_for_events(&mut Deadline::After(shortest_wait), &|| worker.has_news());
        }
    }
}
