//! The async put.

use std::collections::VecDeque;

use super::oneshot::{self, Receiver, Sender};
use super::worker::Worker;
use crate::cursor::CursorEdits;
use crate::file::owned::{Committing, OwnedTransaction};
use crate::sync::Deadline;
use crate::{Error, Event, FileChannel, Receipt, Result};

/// Events and cursor changes for one [`put_async`](FileChannel::put_async).
///
/// An [`Event`] or a `Vec` of them converts into one.
#[derive(Debug, Clone, Default)]
pub struct PutBatch {
    events: Vec<Event>,
    cursors: CursorEdits,
}

impl PutBatch {
    /// Sets a cursor together with the events.
    pub fn set_cursor(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.cursors.change(name, Some(value.as_ref()))
    }

    /// Removes a cursor together with the events.
    pub fn remove_cursor(&mut self, name: &str) -> Result<()> {
        self.cursors.change(name, None)
    }

    /// Stores the batch only if the cursor holds `value`, or is absent for `None`.
    pub fn expect_cursor(&mut self, name: &str, value: Option<&[u8]>) -> Result<()> {
        self.cursors.expect(name, value)
    }
}

impl From<Vec<Event>> for PutBatch {
    fn from(events: Vec<Event>) -> Self {
        Self { events, cursors: CursorEdits::default() }
    }
}

impl From<Event> for PutBatch {
    fn from(event: Event) -> Self {
        vec![event].into()
    }
}

/// A put that has to wait for room, or is large enough to be streamed.
pub(super) struct Job {
    tx: OwnedTransaction,
    events: Vec<Event>,
    deadline: Deadline,
    /// Its commit has found the disk full once, and should now wait for room too.
    is_retry: bool,
    reply: Sender<Committing>,
}

impl FileChannel {
    /// Puts a batch in a transaction of its own, and resolves once that has committed.
    ///
    /// It waits up to `keep-alive` for room, and shares group commit with every other commit. If
    /// the future is dropped early, the batch is stored wholly or not at all.
    ///
    /// ```
    /// use file_channel::{Event, FileChannel, PutBatch};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
    /// let channel = FileChannel::open(&dir)?;
    /// channel.put_async(Event::new("one")).await?;
    ///
    /// let mut batch = PutBatch::from(vec![Event::new("two"), Event::new("three")]);
    /// batch.set_cursor("source offset", "3")?;
    /// assert_eq!(channel.put_async(batch).await?.ids, 2..4);
    /// # Ok::<(), file_channel::Error>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn put_async(&self, batch: impl Into<PutBatch>) -> Result<Receipt> {
        self.check_process()?;
        let PutBatch { events, cursors } = batch.into();
        let (mut deadline, mut is_retry) = (Deadline::After(self.keep_alive()), false);
        loop {
            let mut tx = self.begin_owned();
            tx.cursors = cursors.clone();
            // A put does not overtake those that are already waiting for room.
            let committing = if !is_retry && self.workers().puts.is_idle() && tx.try_put(&events) {
                tx.commit_detached()?
            } else {
                deadline = deadline.started();
                self.put_on_worker(tx, events.clone(), deadline, is_retry)?.await?
            };
            match committing.outcome().await {
                Err(error) if error.is_full() && !deadline.remaining().is_zero() => is_retry = true,
                outcome => return outcome,
            }
        }
    }

    fn put_on_worker(
        &self,
        tx: OwnedTransaction,
        events: Vec<Event>,
        deadline: Deadline,
        is_retry: bool,
    ) -> Result<Receiver<Committing>> {
        let (reply, committing) = oneshot::channel();
        let queued = self.workers().puts.push(
            Job { tx, events, deadline, is_retry, reply },
            "channel-put",
            work,
        );
        queued
            .map(|()| committing)
            .map_err(|cause| Error::io("start a thread for", self.dir(), cause))
    }
}

/// Serves jobs in turn. All wait equally long, so none can outlast the deadline of a later one.
fn work(worker: &Worker<Job>) {
    let mut jobs = VecDeque::new();
    while worker.collect(&mut jobs) {
        for Job { mut tx, events, mut deadline, is_retry, reply } in jobs.drain(..) {
            if reply.is_abandoned() {
                continue;
            }
            match tx.put_until(&events, deadline, &|| reply.is_abandoned()) {
                Err(error) => {
                    drop(tx);
                    reply.send(Err(error));
                }
                Ok(()) if is_retry || tx.has_streamed() => {
                    tx.keep_alive = deadline.remaining();
                    reply.send(tx.commit().map(Committing::Done));
                }
                Ok(()) => reply.send(tx.commit_detached()),
            }
        }
    }
}
