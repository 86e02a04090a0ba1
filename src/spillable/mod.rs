//! The spillable channel: memory first, then disk.
//!
//! Its queue is `head`, then memory, then `overflow`. One rule keeps that order true: a put commits
//! to memory only while both file channels are empty. Only a close writes to `head`, and by that
//! rule `head` is empty whenever there is something to write. So nothing ever moves from one file
//! channel to the other, and no crash can catch it half moved.

mod options;
mod transaction;

use std::any::Any;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

pub use options::SpillableOptions;

use self::transaction::SpillableTransaction;
use crate::file::joint;
use crate::log::directory::is_sign_of_channel;
use crate::memory::{Amount, Pool, State};
use crate::settings::Settings;
use crate::sync::Mutex;
use crate::{Channel, Error, FileChannel, Health, Result, Stats, Transaction, inspect};

/// A queue in memory that overflows to disk, in strict order.
///
/// **A crash loses the events that are in memory.** Those on disk are as safe as in a
/// [`FileChannel`], and closing the channel, or dropping its last clone, saves them all.
///
/// Cursors live on disk, and a transaction that has any commits its puts there too. Event ids hold
/// until the channel closes. A transaction puts or takes, never both.
///
/// ```
/// use file_channel::{Channel, Event, SpillableMemoryChannel, Take};
///
/// # let dir = tempfile::tempdir()?;
/// let options = SpillableMemoryChannel::options().memory_capacity(1);
/// let events = [Event::new("in memory"), Event::new("spilled")];
/// let channel = options.open(&dir)?;
/// for event in &events {
///     let mut tx = channel.begin()?;
///     tx.put(event.clone())?;
///     tx.commit()?;
/// }
/// channel.close()?;
///
/// let channel = options.open(&dir)?;
/// assert_eq!(channel.begin()?.take_batch(Take::events(10))?, events);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct SpillableMemoryChannel {
    shared: Arc<Shared>,
}

struct Shared {
    pool: Pool<Spill>,
    options: SpillableOptions,
    head: FileChannel,
    overflow: FileChannel,
    closing: Mutex<()>,
}

#[derive(Default)]
struct Spill {
    /// The open puts that have room in memory.
    promised: Amount,
    /// Commits that are writing to disk, outside the lock.
    writers: usize,
    /// Turns an id in `overflow` into one of this channel. It changes only while that is empty.
    id_shift: u64,
    /// What the file channels had dropped or skipped when that was last booked.
    lost: u64,
}

impl State<Spill> {
    fn is_spilling(&self) -> bool {
        self.elsewhere > 0 || self.extra.writers > 0
    }
}

impl SpillableMemoryChannel {
    /// Starts choosing settings.
    pub fn options() -> SpillableOptions {
        SpillableOptions::default()
    }

    fn start(options: &SpillableOptions, dir: &Path) -> Result<Self> {
        let overflow_dir = dir.join("overflow");
        let plan = options.files.plan(&overflow_dir)?;
        if plan.disk.list(dir).is_ok_and(|all| all.iter().any(is_sign_of_channel)) {
            let reason = "it holds a file channel. Name a spillable one, or an empty directory";
            return Err(Error::NotAChannel { dir: dir.to_owned(), reason: reason.to_owned() });
        }
        let uncounted = options.files.clone().set("capacity", "none")?;
        // No limit may keep a close from saving what the channel has accepted.
        let head = uncounted
            .clone()
            .set("max-bytes", "none")?
            .min_free_space(0)
            .keep_alive(std::time::Duration::ZERO)
            .transaction_capacity(plan.settings.transaction_capacity as usize)
            .max_event_size(plan.settings.max_event_size)
            .on_damage(plan.settings.on_damage)
            .packing_like(&plan.settings)
            .data_dirs(Vec::<PathBuf>::new());
        // A key that only `head` needs must be missed before `overflow` has been written to.
        if plan.settings.lost_keys.is_empty()
            && let Err(error @ Error::Key { .. }) = inspect::peek(dir.join("head"), &head)
        {
            return Err(error);
        }
        let (overflow, head) = (uncounted.open(overflow_dir)?, head.open(dir.join("head"))?);
        if let Some((_, error)) = joint::recover(&[&overflow, &head]).stuck.pop() {
            return Err(error);
        }

        let mut state = State::<Spill>::default();
        state.elsewhere = (head.stats().events + overflow.stats().events) as i64;
        state.extra.id_shift = next_id(&head)?;
        state.queue.next_id = state.extra.id_shift + next_id(&overflow)?;
        let pool = Pool::new(Settings { max_bytes: None, ..plan.settings }, state);
        let (options, closing) = (options.clone(), Mutex::new(()));
        Ok(Self { shared: Arc::new(Shared { pool, options, head, overflow, closing }) })
    }

    /// The events that a crash would lose now.
    pub fn events_in_memory(&self) -> u64 {
        self.shared.pool.state.lock().queue.held().events
    }

    /// The same for every clone.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.shared).addr()
    }
}

fn next_id(channel: &FileChannel) -> Result<u64> {
    channel.log().read_state(|state| state.next_id)
}

impl Shared {
    /// Books what the file channels have dropped or skipped since the last time.
    fn book_losses(&self, state: &mut State<Spill>) {
        let mut lost = 0;
        for file in [&self.head, &self.overflow] {
            file.log().count(|counters| lost += counters.dropped);
        }
        state.elsewhere -= (lost - state.extra.lost) as i64;
        state.counters.dropped += lost - state.extra.lost;
        if std::mem::replace(&mut state.extra.lost, lost) < lost {
            self.pool.room_freed.notify_all();
        }
    }

    /// Drops `count` of the oldest available events, if there are that many.
    fn drop_oldest(&self, state: &mut State<Spill>, count: u64) -> Result<bool> {
        let on_disk = self.head.stats().available + self.overflow.stats().available;
        if state.queue.available().events + on_disk < count {
            return Ok(false);
        }
        let discard = |file: &FileChannel, count| {
            let dropped = file.log().drop_within(0..u64::MAX, count, false);
            dropped.map_err(Error::outside_commit)
        };
        let outcome = discard(&self.head, count).and_then(|from_head| {
            let events = count - from_head;
            let from_memory = state.queue.drop_oldest(Amount { events, bytes: 0 });
            state.counters.dropped += from_memory;
            discard(&self.overflow, events - from_memory)
        });
        self.book_losses(state);
        outcome.map(|_| true)
    }

    fn close(&self) -> Result<()> {
        self.head.check_process()?;
        let _closing = self.closing.lock();
        if std::mem::replace(&mut self.pool.state.lock().is_closed, true) {
            return Ok(());
        }
        self.pool.wake_everyone();
        // This also ends any commit that is waiting for disk space.
        let overflow_closed = self.overflow.close();
        let mut state = self.pool.state.lock();
        while state.extra.writers > 0 {
            self.pool.room_freed.wait(&mut state);
        }
        let events = state.queue.drain();
        drop(state);
        let saved = events.chunks(self.head.transaction_capacity()).try_for_each(|batch| {
            let mut tx = self.head.begin_owned();
            tx.put_batch(batch).and_then(|()| tx.commit()).map(drop)
        });
        saved.and(self.head.close()).and(overflow_closed)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.close()
            && !matches!(error, Error::Forked { .. })
        {
            let dir = self.head.dir().display();
            tracing::warn!("the events in memory may not have been saved in {dir}: {error}");
        }
    }
}

impl Channel for SpillableMemoryChannel {
    fn begin(&self) -> Result<Box<dyn Transaction>> {
        self.shared.head.check_process()?;
        Ok(Box::new(SpillableTransaction::begin(&self.shared)?))
    }

    fn cursor(&self, name: &str) -> Result<Option<Bytes>> {
        self.shared.overflow.cursor(name)
    }

    /// Covers memory and disk together. [`Stats::file`] is that of `overflow`.
    fn stats(&self) -> Stats {
        let Shared { pool, head, overflow, .. } = &*self.shared;
        if head.check_process().is_err() {
            return head.stats();
        }
        let mut state = pool.state.lock();
        self.shared.book_losses(&mut state);
        let mut stats = pool.stats(&state);
        for part in [head.stats(), overflow.stats()] {
            stats.events += part.events;
            stats.available += part.available;
            stats.takes_in_flight += part.takes_in_flight;
            stats.bytes += part.bytes;
            stats.put_errors += part.put_errors;
            stats.take_errors += part.take_errors;
            stats.file = part.file;
            if stats.health == Health::Healthy {
                stats.health = part.health;
            }
        }
        stats
    }

    /// Also saves the events in memory, those in open takes included. If that fails, as on a full
    /// disk, the ones that were not yet saved are lost.
    fn close(&self) -> Result<()> {
        self.shared.close()
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl fmt::Debug for SpillableMemoryChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let overflow = &self.shared.overflow;
        f.debug_struct("SpillableMemoryChannel").field("overflow", overflow).finish_non_exhaustive()
    }
}
