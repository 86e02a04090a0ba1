//! A line to the channel's owner, whoever that is at the time.

use std::sync::Arc;
use std::time::Duration;

use super::connection::{Miss, unintelligible};
use super::mark::{Clock, Mark};
use super::membership::{Endpoint, Membership};
use super::protocol::{Reply, Request};
use crate::cursor::CursorEdits;
use crate::random::random;
use crate::{Error, Receipt, Result};

/// How many owners in a row may go before they have answered.
pub(super) const MAX_ATTEMPTS: usize = 32;
/// How many failures of the log in a row a link rides out. They may be of its own making.
const MAX_FAILURES: usize = 3;

/// It carries one transaction at a time.
pub(super) struct Link {
    member: Arc<Membership>,
    endpoint: Option<Endpoint>,
    /// Claimed from every owner in turn.
    role: Option<String>,

    mark: String,
    /// The number of the last commit that was sent through a socket.
    sequence: u64,
    has_mark_here: bool,
    /// Failures of the log that it has met since it last took or committed.
    failures: usize,
}

impl Link {
    pub fn new(member: &Arc<Membership>, role: Option<String>) -> Self {
        let (member, mark) = (Arc::clone(member), String::new());
        Self { member, endpoint: None, role, mark, sequence: 0, has_mark_here: false, failures: 0 }
    }

    pub fn is_connected(&self) -> bool {
        self.endpoint.is_some()
    }

    /// Whether this process is the owner, so that nothing can be lost on the way.
    pub fn is_local(&self) -> bool {
        matches!(self.endpoint, Some(Endpoint::Here(_)))
    }

    pub fn disconnected(&self) -> Error {
        Error::Disconnected { dir: self.member.dir().to_owned() }
    }

    /// One try, which connects first if need be. A connection that fails is dropped.
    pub fn exchange(&mut self, request: &Request<'_>) -> Result<Reply, Miss> {
        let mut endpoint = self.endpoint.take().map_or_else(|| self.connect(), Ok)?;
        let reply = endpoint.exchange(request);
        match reply {
            // As a rule another's commit failed. The owner reopens for the next connection.
            Err(Miss::Failed(Error::ReopenNeeded { .. })) if self.failures < MAX_FAILURES => {
                self.failures += 1;
                endpoint.hang_up();
                return Err(Miss::NotDone);
            }
            // This process is the owner, and has reopened the channel.
            Err(Miss::Failed(Error::Closed)) if self.member.check_open().is_ok() => {
                return Err(Miss::NotDone);
            }
            Ok(Reply::Committed(_) | Reply::Events(_)) => self.failures = 0,
            Ok(_) | Err(Miss::Failed(_)) => {}
            Err(_) => return reply,
        }
        self.endpoint = Some(endpoint);
        reply
    }

    fn connect(&mut self) -> Result<Endpoint, Miss> {
        self.has_mark_here = false;
        let mut endpoint = self.member.reach().map_err(Miss::Failed)?;
        if let Some(role) = self.role.clone() {
            endpoint.exchange(&Request::Claim { role }).map_err(Miss::of_preamble)?;
        }
        Ok(endpoint)
    }

    /// Sends a request that may be repeated, to one owner after another until one answers.
    pub fn ask(&mut self, request: &Request<'_>) -> Result<Reply> {
        self.insist(request, |_| Ok(()))
    }

    /// Like [`ask`](Self::ask), but `on_loss` has its say before a request is repeated that may
    /// have been carried out.
    pub fn insist(
        &mut self,
        request: &Request<'_>,
        mut on_loss: impl FnMut(Error) -> Result<()>,
    ) -> Result<Reply> {
        for _ in 0..MAX_ATTEMPTS {
            self.member.check_open()?;
            match self.exchange(request) {
                Ok(reply) => return Ok(reply),
                Err(Miss::NotDone) => {}
                Err(Miss::Lost) => on_loss(self.disconnected())?,
                Err(Miss::Broken(error)) => return on_loss(error.clone()).and(Err(error)),
                Err(Miss::Failed(error)) => return Err(error),
            }
        }
        Err(self.disconnected())
    }

    /// Commits what the connection holds. `Disconnected` means that it has certainly not.
    pub fn commit(&mut self, cursors: &CursorEdits, wait: Duration) -> Result<Receipt> {
        let committed = self.enlist().and_then(|sequence| {
            self.exchange(&Request::Commit { cursors: cursors.clone(), wait, sequence })
        });
        let unknown = |cause| Error::CommitUnknown { cause: Arc::new(cause) };
        match committed {
            Ok(Reply::Committed(ids)) => Ok(Receipt::new(ids)),
            Ok(_) => Err(unknown(unintelligible())),
            Err(Miss::Failed(error)) => Err(error),
            Err(Miss::Broken(error)) => Err(unknown(error)),
            Err(Miss::NotDone) => Err(self.disconnected()),
            Err(Miss::Lost) => match self.settle().map_err(unknown)? {
                true => Ok(Receipt::default()),
                false => Err(self.disconnected()),
            },
        }
    }

    /// Makes sure that the connection has its mark, and numbers the next commit if that is needed.
    fn enlist(&mut self) -> Result<Option<u64>, Miss> {
        if self.endpoint.is_none() {
            self.endpoint = Some(self.connect()?);
        }
        if self.is_local() {
            return Ok(None);
        }
        if !self.has_mark_here {
            if self.mark.is_empty() {
                self.mark = format!("{:016x}", u64::from_le_bytes(random().map_err(Miss::Failed)?));
            }
            // A value of its own, by which an old connection knows that the mark is no longer its.
            self.sequence += 1;
            let enlist = Request::Enlist { mark: self.mark.clone(), sequence: self.sequence };
            self.exchange(&enlist).map_err(Miss::of_preamble)?;
            self.has_mark_here = true;
        }
        self.sequence += 1;
        Ok(Some(self.sequence))
    }

    fn settle(&mut self) -> Result<bool> {
        let settle = Request::Settle { mark: self.mark.clone(), sequence: self.sequence };
        self.sequence += 1;
        let reply = match self.ask(&settle) {
            // Another driver was first at the next owner. Asking needs no name.
            Err(Error::NameInUse { .. }) => Self::new(&self.member, None).ask(&settle),
            reply => reply,
        };
        match reply? {
            Reply::Settled(Some(counts)) => Ok(counts),
            Reply::Settled(None) => {
                let cause = std::io::Error::other("the cursor that would tell has been removed");
                Err(Error::io("ask the next owner of", self.member.dir(), cause))
            }
            _ => Err(unintelligible()),
        }
    }

    /// Ends the connection in good order, which removes its mark.
    pub fn hang_up(&mut self) {
        // A mark that a killed owner left goes with the next connection that has it.
        if !self.mark.is_empty() && !self.is_local() && self.is_connected() {
            let _ = self.enlist();
        }
        if let Some(endpoint) = self.endpoint.take() {
            endpoint.hang_up();
        }
        if let Some(channel) = self.member.owned.get().filter(|_| !self.mark.is_empty()) {
            drop(Mark::create(channel, &self.mark, self.sequence, Clock::not_before(0)));
        }
    }
}

impl Miss {
    /// What it means for a request when one that had to go before it has missed.
    fn of_preamble(self) -> Self {
        match self {
            Self::Lost => Self::NotDone,
            Self::Broken(error) => Self::Failed(error),
            other => other,
        }
    }
}
