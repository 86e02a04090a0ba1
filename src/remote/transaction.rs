//! A transaction that runs in the channel's owner.

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;

use super::channel::SharedChannel;
use super::connection::{Miss, unintelligible};
use super::link::{Link, MAX_ATTEMPTS};
use super::protocol::{MAX_BATCH_BYTES, MAX_BATCH_EVENTS, Reply, Request};
use super::session::LONGEST_WAIT;
use crate::cursor::CursorEdits;
use crate::thread_bound::ThreadBound;
use crate::wait::Deadline;
use crate::{Error, Event, Limit, Prepared, Receipt, Result, Take, Transaction};

/// A transaction on a [`SharedChannel`]. As on a file channel, it puts or takes, never both, and
/// dropping it rolls it back. Its calls are those of [`Transaction`].
///
/// If the owner is killed while it holds events, or reopens the channel after a failure, it fails
/// with [`Error::Disconnected`].
#[must_use = "dropping a transaction rolls it back"]
pub struct SharedTransaction {
    _bound: Option<ThreadBound>,
    link: Link,
    keep_alive: Duration,
    cursors: CursorEdits,
    puts: u64,
    /// The ids of the events taken.
    taken: Vec<u64>,
    channel: SharedChannel,
}

impl SharedTransaction {
    pub(super) fn new(channel: &SharedChannel, bound: Option<ThreadBound>) -> Self {
        Self {
            _bound: bound,
            link: channel.borrow_link(),
            keep_alive: channel.keep_alive(),
            cursors: CursorEdits::default(),
            puts: 0,
            taken: Vec::new(),
            channel: channel.clone(),
        }
    }

    /// Commits, as [`FileBackedTransaction::commit`](crate::FileBackedTransaction::commit) does.
    ///
    /// If the owner is killed meanwhile, the next one is asked whether the commit counts. The
    /// receipt then has no ids. A take is carried over to the next owner if its events are still
    /// the first there.
    pub fn commit(mut self) -> Result<Receipt> {
        self.channel.check_open()?;
        if !self.holds_events() && self.cursors.is_empty() {
            return Ok(Receipt::default());
        }
        for _ in 0..MAX_ATTEMPTS {
            if self.holds_events() && !self.link.is_connected() {
                self.take_again()?;
            }
            match self.link.commit(&self.cursors, self.keep_alive) {
                Err(Error::Disconnected { .. }) if self.holds_events() => self.take_again()?,
                Err(Error::Disconnected { .. }) => {}
                outcome => return outcome.inspect(|_| self.forget_events()),
            }
        }
        Err(self.link.disconnected())
    }

    /// Rolls back.
    pub fn rollback(self) -> Result<()> {
        self.channel.check_process()
    }

    /// Overrides `keep-alive` for the rest of this transaction.
    pub fn set_keep_alive(&mut self, wait: Duration) {
        self.keep_alive = wait;
    }

    fn holds_events(&self) -> bool {
        self.puts > 0 || !self.taken.is_empty()
    }

    fn forget_events(&mut self) {
        self.puts = 0;
        self.taken.clear();
    }

    /// Until the transaction holds events, any owner will do. From then on, only the same one.
    fn send(&mut self, request: &Request<'_>) -> Result<Reply> {
        if !self.holds_events() {
            return self.link.ask(request);
        }
        self.channel.check_open()?;
        match self.link.is_connected().then(|| self.link.exchange(request)) {
            Some(Ok(reply)) => Ok(reply),
            Some(Err(Miss::Failed(error) | Miss::Broken(error))) => Err(error),
            None | Some(Err(Miss::NotDone | Miss::Lost)) => Err(self.link.disconnected()),
        }
    }

    /// Takes the same events from the next owner. They have most likely been delivered by now, and
    /// this spares their destination a second copy.
    fn take_again(&mut self) -> Result<()> {
        if self.puts > 0 {
            return Err(self.link.disconnected());
        }
        let wanted = std::mem::take(&mut self.taken);
        while self.taken.len() < wanted.len()
            && wanted.starts_with(&self.taken)
            && !self.take_batch(Take::events(wanted.len() - self.taken.len()))?.is_empty()
        {}
        if self.taken == wanted { Ok(()) } else { Err(self.link.disconnected()) }
    }

    /// Refuses here what the owner would hang up on. Such limits hold for the owner's own
    /// transactions too, so that a program does not depend on which process came first.
    fn check_size(&self, events: &[Event]) -> Result<()> {
        if events.len() as u64 > MAX_BATCH_EVENTS.value {
            return Err(Error::TransactionFull { limit: MAX_BATCH_EVENTS });
        }
        let size: u64 = events.iter().map(Event::size).sum();
        match (events, Limit::new("max-event-size", self.channel.max_event_size())) {
            _ if size <= MAX_BATCH_BYTES.value => Ok(()),
            ([_], limit) if size <= limit.value => Ok(()),
            ([_], limit) => Err(Error::EventTooLarge { size, limit }),
            _ => Err(Error::TransactionFull { limit: MAX_BATCH_BYTES }),
        }
    }
}

impl Transaction for SharedTransaction {
    fn put_batch(&mut self, events: &[Event]) -> Result<()> {
        self.check_size(events)?;
        let mut deadline = Deadline::After(self.keep_alive);
        loop {
            let (wait, asked) = (deadline.remaining(), Instant::now());
            match self.send(&Request::Put { events: Cow::Borrowed(events), wait }) {
                // A refusal that comes sooner is final, as when two transactions would deadlock.
                Err(e) if e.is_full() && wait > LONGEST_WAIT && asked.elapsed() >= LONGEST_WAIT => {
                }
                outcome => return outcome.map(|_| self.puts += events.len() as u64),
            }
        }
    }

    fn take_batch(&mut self, take: Take) -> Result<Vec<Event>> {
        let mut deadline = Deadline::After(take.wait);
        loop {
            let wait = deadline.remaining();
            let Reply::Events(events) = self.send(&Request::Take(take.wait(wait)))? else {
                return Err(unintelligible());
            };
            if !events.is_empty() || take.max_events == 0 || wait <= LONGEST_WAIT {
                self.taken.extend(events.iter().filter_map(Event::id));
                return Ok(events);
            }
        }
    }

    fn keep_first(&mut self, count: usize) {
        if count < self.taken.len() {
            // This fails only with the connection, which gives back every event.
            let _ = self.send(&Request::KeepFirst(count));
            self.taken.truncate(count);
        }
    }

    fn set_cursor(&mut self, name: &str, value: &[u8]) -> Result<()> {
        self.channel.check_process()?;
        self.cursors.change(name, Some(value))
    }

    fn remove_cursor(&mut self, name: &str) -> Result<()> {
        self.channel.check_process()?;
        self.cursors.change(name, None)
    }

    fn expect_cursor(&mut self, name: &str, value: Option<&[u8]>) -> Result<()> {
        self.channel.check_process()?;
        self.cursors.expect(name, value)
    }

    fn commit(self: Box<Self>) -> Result<Receipt> {
        (*self).commit()
    }

    fn rollback(self: Box<Self>) -> Result<()> {
        (*self).rollback()
    }

    /// After `Disconnected` it may be prepared all the same, which the driver's recovery finds out.
    fn prepare_as(
        mut self: Box<Self>,
        xid: &str,
        owner: &str,
        destination: &[u8],
    ) -> Result<Prepared> {
        let prepared = Prepared {
            xid: xid.to_owned(),
            owner: owner.to_owned(),
            destination: Bytes::copy_from_slice(destination),
            puts: self.puts,
            takes: self.taken.len() as u64,
            since: SystemTime::now(),
        };
        let request = Request::Prepare {
            cursors: std::mem::take(&mut self.cursors),
            xid: xid.to_owned(),
            owner: owner.to_owned(),
            destination: Bytes::copy_from_slice(destination),
        };
        self.send(&request).map(|_| self.forget_events()).map(|()| prepared)
    }
}

impl Drop for SharedTransaction {
    fn drop(&mut self) {
        if self.holds_events() && self.link.is_connected() && self.channel.check_process().is_ok() {
            // If this fails, the connection goes, to the same effect.
            let _ = self.link.exchange(&Request::Rollback);
        }
        self.channel.return_link(&mut self.link);
    }
}

impl fmt::Debug for SharedTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedTransaction").finish_non_exhaustive()
    }
}
