//! The handle on an open file channel.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::nonblocking::Workers;
use super::owned::OwnedTransaction;
use super::{FileBackedTransaction, FileOptions};
use crate::fork::Origin;
use crate::log::{Log, OpenPlan};
use crate::sync::{Mutex, RwLock};
use crate::thread_bound::ThreadBound;
use crate::{Channel, Error, Health, Recovery, Result, Stats, Transaction};

/// A durable queue in a directory.
///
/// Clones share the channel and may go to other threads. Dropping the last one closes it.
///
/// ```
/// use file_channel::{Channel, Event, FileChannel, Transaction};
///
/// # let dir = tempfile::tempdir()?;
/// let channel = FileChannel::open(&dir)?;
/// let mut tx = channel.begin()?;
/// tx.put(Event::new("hello"))?;
/// tx.commit()?; // survives a power cut from here on
/// channel.close()?;
///
/// let channel = FileChannel::open(&dir)?;
/// let mut tx = channel.begin()?;
/// assert_eq!(tx.take()?, Some(Event::new("hello")));
/// tx.commit()?; // until here, a crash would deliver it again
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct FileChannel {
    shared: Arc<Shared>,
}

struct Shared {
    plan: OpenPlan,
    origin: Origin,
    current: RwLock<(Arc<Log>, Recovery)>,
    /// Whether the user has closed the channel. Its lock orders closes and reopens.
    is_closed: Mutex<bool>,
    workers: Workers,
    roles: Mutex<BTreeSet<String>>,
}

impl FileChannel {
    /// Creates or recovers the channel in `dir`, with the settings of its `channel.toml` if it has
    /// one. The directory stays locked until the channel closes.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(dir)
    }

    /// Starts choosing settings.
    pub fn options() -> FileOptions {
        FileOptions::default()
    }

    pub(crate) fn start(plan: OpenPlan) -> Result<Self> {
        let (log, recovery) = Log::open(&plan)?;
        // A reopen that finds the directory gone must not pass off a new channel as the old one.
        let mut plan = OpenPlan { may_create: false, expected: Some(log.channel), ..plan };
        // Nor may it drop events, should the key file have gone wrong since.
        plan.settings.lost_keys.clear();
        Ok(Self {
            shared: Arc::new(Shared {
                plan,
                origin: Origin::current(),
                current: RwLock::new((log, recovery)),
                is_closed: Mutex::new(false),
                workers: Workers::default(),
                roles: Mutex::default(),
            }),
        })
    }

    /// Begins a transaction. A thread may have one open on each channel.
    pub fn begin(&self) -> Result<FileBackedTransaction> {
        let log = self.own_log()?;
        let bound = ThreadBound::claim(Arc::as_ptr(&self.shared))?;
        log.check_open()?;
        Ok(FileBackedTransaction::new(self.clone(), OwnedTransaction::new(log), bound))
    }

    /// Recovers the channel for every clone if a write or sync has failed. This is the way on after
    /// [`Error::CommitUnknown`] and [`Error::ReopenNeeded`].
    ///
    /// Any number of threads may call it: one does the work and gets `true`, and the others return
    /// `false` once the channel works. If the recovery fails, the next call tries again. A channel
    /// that has been closed stays so, and gives [`Error::Closed`].
    ///
    /// Transactions that were open at the failure can no longer commit.
    pub fn reopen_if_failed(&self) -> Result<bool> {
        self.check_process()?;
        let is_closed = self.shared.is_closed.lock();
        if *is_closed {
            return Err(Error::Closed);
        }
        if self.log().check_open().is_ok() {
            return Ok(false);
        }
        self.replace_log().map(|()| true)
    }

    /// Closes the channel if it is open, and opens it again for every clone, as after a change to
    /// its key file. Transactions that were open fail with [`Error::Closed`]. After a failure, use
    /// [`reopen_if_failed`](Self::reopen_if_failed), which leaves a working channel alone.
    pub fn reopen(&self) -> Result<()> {
        self.check_process()?;
        let mut is_closed = self.shared.is_closed.lock();
        self.replace_log().map(|()| *is_closed = false)
    }

    fn replace_log(&self) -> Result<()> {
        // Whatever closing a failed log has to say, recovery is the answer to it.
        let _ = self.log().close_to_reopen();
        let reopened = Log::open(&self.shared.plan)?;
        *self.shared.current.write() = reopened;
        Ok(())
    }

    /// What the last open or reopen found and did.
    pub fn recovery(&self) -> Recovery {
        self.shared.current.read().1.clone()
    }

    /// The random id that the channel got when it was created, as 32 hexadecimal digits.
    pub fn id(&self) -> String {
        self.log().channel.to_string()
    }

    /// Every cursor, with its committed value.
    pub fn cursors(&self) -> Result<BTreeMap<String, Bytes>> {
        self.own_log()?.cursors()
    }

    /// Makes every commit so far durable, and writes a checkpoint so that the next open has nothing
    /// to replay. The channel also does this by itself.
    pub fn checkpoint(&self) -> Result<()> {
        self.own_log()?.checkpoint()
    }

    /// Durably removes up to `count` of the oldest events that no transaction holds, without
    /// reading them. Gives how many that were.
    pub fn drop_oldest(&self, count: u64) -> Result<u64> {
        self.own_log()?.drop_within(0..u64::MAX, count, true)
    }

    /// The `max-event-size` in force.
    pub fn max_event_size(&self) -> u64 {
        self.shared.plan.settings.max_event_size
    }

    /// The `transaction-capacity` in force.
    pub fn transaction_capacity(&self) -> usize {
        self.shared.plan.settings.transaction_capacity as usize
    }

    /// The `keep-alive` in force.
    pub fn keep_alive(&self) -> Duration {
        self.shared.plan.settings.keep_alive
    }

    /// The `key-file` in force, as an absolute path, if what is put now gets encrypted.
    pub fn key_file(&self) -> Option<&Path> {
        self.shared.plan.settings.active_key_file()
    }

    /// The channel's directory.
    pub fn dir(&self) -> &Path {
        &self.shared.plan.dir
    }

    /// A transaction outside the rule of one per thread. It does not keep the channel open.
    pub(crate) fn begin_owned(&self) -> OwnedTransaction {
        OwnedTransaction::new(self.log())
    }

    pub(super) fn roles(&self) -> &Mutex<BTreeSet<String>> {
        &self.shared.roles
    }

    pub(super) fn workers(&self) -> &Workers {
        &self.shared.workers
    }

    /// Comes before any lock, since in a forked child that may be held for ever.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.shared.origin.check(self.dir())
    }

    /// The log, unless it belongs to the process that this one was forked from.
    pub(crate) fn own_log(&self) -> Result<Arc<Log>> {
        self.check_process().map(|()| self.log())
    }

    pub(crate) fn log(&self) -> Arc<Log> {
        self.shared.current.read().0.clone()
    }
}

impl Channel for FileChannel {
    fn begin(&self) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(self.begin()?))
    }

    fn cursor(&self, name: &str) -> Result<Option<Bytes>> {
        self.own_log()?.cursor(name)
    }

    fn stats(&self) -> Stats {
        match self.own_log() {
            Ok(log) => log.stats(),
            Err(_) => Stats { health: Health::Closed, ..Stats::default() },
        }
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }

    fn close(&self) -> Result<()> {
        self.check_process()?;
        let mut is_closed = self.shared.is_closed.lock();
        *is_closed = true;
        self.log().close()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let (log, _) = self.current.get_mut();
        if self.origin.is_forked() {
            // Another thread may have been changing it at the fork, so it is not even freed.
            return std::mem::forget(log.clone());
        }
        match log.close() {
            // Whoever was writing when the log failed has been told.
            Ok(()) | Err(Error::ReopenNeeded { .. }) => {}
            Err(error) => tracing::warn!("could not close {}: {error}", self.plan.dir.display()),
        }
    }
}

impl fmt::Debug for FileChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileChannel").field("dir", &self.shared.plan.dir).finish_non_exhaustive()
    }
}
