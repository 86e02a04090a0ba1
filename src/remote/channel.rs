//! The handle on a channel that this process may or may not own.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use super::connection::{Connection, unintelligible};
use super::home::Home;
use super::link::Link;
use super::membership::Membership;
use super::protocol::{Reply, Request};
use super::server::LINGER;
use super::session::{LONGEST_WAIT, recover};
use super::transaction::SharedTransaction;
use crate::thread_bound::ThreadBound;
use crate::{
    Channel, DurableChannel, Error, FileChannel, FileOptions, Health, Prepared, Receipt, Result,
    Stats, Transaction,
};

/// How long `reopen_if_failed` gives an owner that cannot reopen to make way instead.
const FAILED_OWNER_PATIENCE: Duration = Duration::from_secs(1);

/// A file channel that several processes of one user have open at once.
///
/// Whichever comes first owns the directory and serves the others. When it closes or is killed, one
/// of them takes over with the same storage settings. Clones share the channel, and dropping the
/// last one closes it.
///
/// After a failed write or sync, the owner reopens the channel at the next call from any process.
/// In a forked child, calls give [`Error::Forked`] and a drop does nothing: open it again there.
#[derive(Clone)]
pub struct SharedChannel {
    links: Arc<Links>,
}

struct Links {
    idle: Mutex<Vec<Link>>,
    /// A sink driver's name, which every link claims.
    role: Option<String>,
    member: Arc<Membership>,
}

/// Sends a request and takes its reply apart.
macro_rules! ask {
    ($channel:expr, $request:expr, $reply:pat => $value:expr) => {
        match $channel.with_link(|link| link.ask(&$request))? {
            $reply => Ok($value),
            _ => Err(unintelligible()),
        }
    };
}

impl SharedChannel {
    /// Joins the owner of `dir`, or creates or recovers the channel and becomes its owner.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, &FileChannel::options())
    }

    /// Like [`open`](Self::open), with settings. If one that was set in `options` differs from the
    /// owner's, that is [`Error::InvalidSetting`]; only `keep-alive` is each process's own.
    ///
    /// After five seconds, an owner that does not serve gives [`Error::Locked`], and one that is
    /// silent [`Error::NoAnswer`]. One that has no room for another connection is waited for.
    pub fn open_with(dir: impl AsRef<Path>, options: &FileOptions) -> Result<Self> {
        Self::open_patiently(dir, options, |_| true)
    }

    /// Like [`open_with`](Self::open_with). Whenever the owner has had no room for five seconds,
    /// now or in a later call, `keeps_waiting` is asked about once a second, with the time so far.
    /// On `false` the call gives [`Error::Locked`].
    pub fn open_patiently(
        dir: impl AsRef<Path>,
        options: &FileOptions,
        keeps_waiting: impl Fn(Duration) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let member = Membership::join(dir.as_ref(), options, Box::new(keeps_waiting))?;
        Ok(Self::new(member, None))
    }

    fn new(member: Arc<Membership>, role: Option<String>) -> Self {
        Self { links: Arc::new(Links { idle: Mutex::default(), role, member }) }
    }

    /// A handle whose every link claims `role`.
    pub(super) fn with_role(&self, role: &str) -> Result<Self> {
        let claimant = Self::new(Arc::clone(&self.links.member), Some(role.to_owned()));
        claimant.try_stats().map(|_| claimant)
    }

    /// Begins a transaction. A thread may have one open on each channel.
    pub fn begin(&self) -> Result<SharedTransaction> {
        self.check_process()?;
        let bound = ThreadBound::claim(Arc::as_ptr(&self.links))?;
        self.check_open().map(|()| SharedTransaction::new(self, Some(bound)))
    }

    /// Has the owner, be it this process or another, [reopen](FileChannel::reopen_if_failed) the
    /// channel if a write or sync has failed. Other calls do that too, so `false` may mean that one
    /// was quicker. After `Ok` the channel works.
    ///
    /// An owner of release 0.1.0 cannot reopen. Unless it ends within a second, as its `serve`
    /// does, this gives [`Error::ReopenNeeded`].
    pub fn reopen_if_failed(&self) -> Result<bool> {
        self.check_open()?;
        if let Some(channel) = self.links.member.owned.get() {
            return recover(channel);
        }
        let had_failed = match self.try_stats() {
            Err(Error::ReopenNeeded { .. }) => true,
            stats => matches!(stats?.health, Health::Failed | Health::Closed),
        };
        let started = Instant::now();
        loop {
            // Any request that reads the log's state will do.
            match self.prepared() {
                Err(Error::ReopenNeeded { .. }) if started.elapsed() < FAILED_OWNER_PATIENCE => {
                    std::thread::sleep(LONGEST_WAIT);
                }
                answer => return answer.map(|_| had_failed),
            }
        }
    }

    /// Like [`close`](Channel::close), which lets other processes' open transactions finish for up
    /// to 15 seconds. Here `keeps_waiting` decides, as in [`Server::stop`](super::Server::stop).
    pub fn close_patiently(&self, keeps_waiting: impl FnMut(Duration) -> bool) -> Result<()> {
        self.check_process()?;
        self.links.member.resign();
        self.links.hang_up();
        self.links.member.leave(keeps_waiting)
    }

    /// Whether this process owns the directory. Once it does, it does until it closes.
    pub fn is_owner(&self) -> bool {
        self.links.member.owned.get().is_some()
    }

    /// See [`FileChannel::id`].
    pub fn id(&self) -> String {
        self.links.member.id.get().cloned().unwrap_or_default()
    }

    /// The channel's directory.
    pub fn dir(&self) -> &Path {
        self.links.member.dir()
    }

    /// The owner's `max-event-size`.
    pub fn max_event_size(&self) -> u64 {
        self.links.member.with_settings(|settings| settings.max_event_size)
    }

    /// The owner's `transaction-capacity`.
    pub fn transaction_capacity(&self) -> usize {
        self.links.member.with_settings(|settings| settings.transaction_capacity as usize)
    }

    /// The owner's `key-file`, if what is put now gets encrypted.
    pub fn key_file(&self) -> Option<PathBuf> {
        self.links.member.with_settings(|settings| settings.active_key_file().map(Path::to_owned))
    }

    /// This process's `keep-alive`.
    pub fn keep_alive(&self) -> Duration {
        self.links.member.own_plan.settings.keep_alive
    }

    /// Every cursor, with its committed value.
    pub fn cursors(&self) -> Result<BTreeMap<String, Bytes>> {
        ask!(self, Request::Cursors(None), Reply::Cursors(cursors) => cursors)
    }

    /// The transactions that are in doubt, oldest first.
    pub fn prepared(&self) -> Result<Vec<Prepared>> {
        ask!(self, Request::ListPrepared, Reply::Prepared(prepared) => prepared)
    }

    /// See [`FileChannel::commit_prepared`].
    pub fn commit_prepared(&self, xid: &str) -> Result<Receipt> {
        match self.decide(xid, true)? {
            Reply::Committed(ids) => Ok(Receipt::new(ids)),
            _ => Ok(Receipt::default()),
        }
    }

    /// See [`FileChannel::rollback_prepared`].
    pub fn rollback_prepared(&self, xid: &str) -> Result<()> {
        self.decide(xid, false).map(drop)
    }

    /// See [`FileChannel::drop_oldest`]. If the owner is killed meanwhile, it gives
    /// [`Error::CommitUnknown`].
    pub fn drop_oldest(&self, count: u64) -> Result<u64> {
        let unknown = |cause| Err(Error::CommitUnknown { cause: Arc::new(cause) });
        match self.with_link(|link| link.insist(&Request::DropOldest(count), unknown))? {
            Reply::Dropped(count) => Ok(count),
            _ => Err(unintelligible()),
        }
    }

    fn decide(&self, xid: &str, commits: bool) -> Result<Reply> {
        let (request, mut may_be_done) = (Request::Decide { xid: xid.to_owned(), commits }, false);
        let on_loss = |_| {
            may_be_done = true;
            Ok(())
        };
        match self.with_link(|link| link.insist(&request, on_loss)) {
            Err(Error::NotPrepared { .. }) if may_be_done => Ok(Reply::Done),
            Err(cause) if may_be_done => Err(Error::CommitUnknown { cause: Arc::new(cause) }),
            outcome => outcome,
        }
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.links.member.check_open()
    }

    /// Comes before any lock, since in a forked child that may be held for ever.
    pub(super) fn check_process(&self) -> Result<()> {
        self.links.member.origin.check(self.dir())
    }

    pub(super) fn borrow_link(&self) -> Link {
        let idle = self.check_process().ok().and_then(|()| self.links.idle.lock().pop());
        idle.unwrap_or_else(|| self.new_link())
    }

    pub(super) fn return_link(&self, link: &mut Link) {
        if self.check_process().is_err() {
            // Dropping the parent's link could roll its transaction back.
            return std::mem::forget(std::mem::replace(link, self.new_link()));
        }
        let mut idle = self.links.idle.lock();
        if self.check_open().is_ok() {
            idle.push(std::mem::replace(link, Link::new(&self.links.member, None)));
        }
    }

    fn new_link(&self) -> Link {
        Link::new(&self.links.member, self.links.role.clone())
    }

    pub(super) fn with_link<T>(&self, work: impl FnOnce(&mut Link) -> T) -> T {
        let mut link = self.borrow_link();
        let outcome = work(&mut link);
        self.return_link(&mut link);
        outcome
    }

    fn try_stats(&self) -> Result<Stats> {
        ask!(self, Request::Stats, Reply::Stats(stats) => *stats)
    }
}

impl Links {
    fn hang_up(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        idle.into_iter().for_each(|mut link| link.hang_up());
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        if self.member.origin.is_forked() {
            // The links and the membership are the parent's to end.
            let parents = (std::mem::take(self.idle.get_mut()), Arc::clone(&self.member));
            return std::mem::forget(parents);
        }
        self.hang_up();
    }
}

impl Channel for SharedChannel {
    fn begin(&self) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(self.begin()?))
    }

    fn cursor(&self, name: &str) -> Result<Option<Bytes>> {
        let request = Request::Cursors(Some(name.to_owned()));
        ask!(self, request, Reply::Cursors(mut cursors) => cursors.remove(name))
    }

    /// The owner's, which count every process's work. If it cannot be reached, only the health is set.
    fn stats(&self) -> Stats {
        self.try_stats().unwrap_or_else(|error| {
            let health = if matches!(error, Error::Closed | Error::Forked { .. }) {
                Health::Closed
            } else {
                Health::Failed
            };
            Stats { health, ..Stats::default() }
        })
    }

    fn durable(&self) -> Option<&dyn DurableChannel> {
        Some(self)
    }

    fn close(&self) -> Result<()> {
        self.close_patiently(|waited| waited < LINGER)
    }
}

impl fmt::Debug for SharedChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedChannel").field("dir", &self.dir()).finish_non_exhaustive()
    }
}

/// The [`Stats`] of the process that serves `dir`, if one does and it answers within a second.
/// Unlike opening a [`SharedChannel`], this never makes the caller the owner.
pub fn owner_stats(dir: impl AsRef<Path>) -> Option<Stats> {
    let (dir, home) = (dir.as_ref(), Home::open(dir.as_ref()).ok()?);
    let (mut connection, _) = Connection::open(&home, dir, Duration::from_secs(1)).ok()?;
    match connection.exchange(&Request::Stats) {
        Ok(Reply::Stats(stats)) => Some(*stats),
        _ => None,
    }
}
