//! The transaction that a thread holds on a file channel.

use std::fmt;
use std::time::Duration;

use super::owned::OwnedTransaction;
use super::prepared::{self, Prepared};
use crate::thread_bound::ThreadBound;
use crate::{Event, FileChannel, Receipt, Result, Take, Transaction};

/// A transaction on a [`FileChannel`]. It puts or takes, never both, and may
/// change cursors either way. Its calls are those of [`Transaction`].
///
/// Dropping it rolls it back. It stays on the thread that began it:
///
/// ```compile_fail,E0277
/// fn assert_send<T: Send>() {}
/// assert_send::<file_channel::FileBackedTransaction>();
/// ```
#[must_use = "dropping a transaction rolls it back"]
pub struct FileBackedTransaction {
    _bound: ThreadBound,
    inner: OwnedTransaction,
    // Last, so that a rollback comes before the close that dropping it may cause.
    _keeps_open: FileChannel,
}

impl FileBackedTransaction {
    pub(super) fn new(channel: FileChannel, inner: OwnedTransaction, bound: ThreadBound) -> Self {
        Self { _bound: bound, inner, _keeps_open: channel }
    }

    /// Commits. Under the default [`SyncPolicy`](crate::SyncPolicy), `Ok` means that the whole
    /// transaction survives a power cut.
    ///
    /// After [`CommitUnknown`](crate::Error::CommitUnknown), all of it counts or none. After any
    /// other error it has been rolled back.
    pub fn commit(self) -> Result<Receipt> {
        self.inner.commit()
    }

    /// Commits the take of only the first `count` events. The rest return to the head.
    pub fn commit_first(mut self, count: usize) -> Result<Receipt> {
        self.keep_first(count);
        self.commit()
    }

    /// Rolls back. It writes nothing, unless the transaction was so large that some of its events
    /// have been written already, and it succeeds even if that write fails.
    pub fn rollback(self) -> Result<()> {
        Ok(())
    }

    /// Makes the transaction durable without deciding it: the first phase of a two-phase commit.
    ///
    /// Until it is decided, across restarts too, its puts stay invisible, its takes stay hidden
    /// and it holds its capacity. `xid` names it: 1 to 255 bytes that no other prepared
    /// transaction has. Expected cursor values are checked now; cursors change at the commit.
    ///
    /// ```
    /// use file_channel::{Channel, Event, FileChannel, Transaction};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// let channel = FileChannel::open(&dir)?;
    /// let mut tx = channel.begin()?;
    /// tx.put(Event::new("order 17"))?;
    /// tx.prepare("order-17")?;
    ///
    /// channel.reopen()?;
    /// assert_eq!(channel.prepared()?[0].xid, "order-17");
    /// channel.commit_prepared("order-17")?;
    /// assert_eq!(channel.stats().available, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn prepare(self, xid: &str) -> Result<Prepared> {
        prepared::prepare(self.inner, xid, "", &[])
    }

    /// Sets a cursor when this transaction commits. A name has 1 to 255 bytes, a value up to 4 KiB.
    pub fn set_cursor(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        Transaction::set_cursor(self, name, value.as_ref())
    }

    /// Overrides `keep-alive` for the rest of this transaction.
    pub fn set_keep_alive(&mut self, wait: Duration) {
        self.inner.keep_alive = wait;
    }
}

impl Transaction for FileBackedTransaction {
    fn put_batch(&mut self, events: &[Event]) -> Result<()> {
        self.inner.put_batch(events)
    }

    fn take_batch(&mut self, take: Take) -> Result<Vec<Event>> {
        self.inner.take_batch(take)
    }

    fn keep_first(&mut self, count: usize) {
        self.inner.keep_first(count);
    }

    fn set_cursor(&mut self, name: &str, value: &[u8]) -> Result<()> {
        self.inner.cursors.change(name, Some(value))
    }

    fn remove_cursor(&mut self, name: &str) -> Result<()> {
        self.inner.cursors.change(name, None)
    }

    fn expect_cursor(&mut self, name: &str, value: Option<&[u8]>) -> Result<()> {
        self.inner.cursors.expect(name, value)
    }

    fn commit(self: Box<Self>) -> Result<Receipt> {
        (*self).commit()
    }

    fn rollback(self: Box<Self>) -> Result<()> {
        (*self).rollback()
    }
}

impl fmt::Debug for FileBackedTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileBackedTransaction").finish_non_exhaustive()
    }
}
