//! Transactions that are durable but undecided, and deciding them.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::FileChannel;
use super::owned::OwnedTransaction;
use crate::cursor::{check_name, check_value};
use crate::log::Request;
use crate::log::format::record::{Label, Records, Taken, Verdict};
use crate::log::pack::{Packer, Subject};
use crate::log::state::PreparedTx;
use crate::sync::Deadline;
use crate::{Event, Receipt, Result};

/// A transaction that has been [prepared](crate::FileBackedTransaction::prepare) and not yet
/// decided. This only describes it: dropping it leaves the transaction in doubt.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prepared {
    /// Its name.
    pub xid: String,
    /// The sink or processor that will decide it. Empty if a program prepared it by hand.
    pub owner: String,
    /// What its owner needs to learn the outcome at the destination.
    pub destination: Bytes,
    /// The events that it puts.
    pub puts: u64,
    /// The events that it takes.
    pub takes: u64,
    /// When it was prepared.
    pub since: SystemTime,
}

impl Prepared {
    /// Describes all but the destination, which may need a key.
    pub(crate) fn outline(prepared: &PreparedTx) -> Self {
        let Label { xid, owner, .. } = prepared.label.clone();
        let since = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(prepared.time_ms));
        Self {
            xid,
            owner,
            destination: Bytes::new(),
            puts: prepared.puts(),
            takes: prepared.takes.iter().map(Taken::count).sum(),
            since: since.unwrap_or(SystemTime::UNIX_EPOCH),
        }
    }

    pub(crate) fn unpack(prepared: &PreparedTx, packer: &Packer) -> Result<Self> {
        let Label { xid, destination, .. } = &prepared.label;
        let destination = packer.unpack_value(Subject::Destination(xid), destination)?;
        Ok(Self { destination, ..Self::outline(prepared) })
    }
}

pub(crate) fn prepare(
    tx: OwnedTransaction,
    xid: &str,
    owner: &str,
    destination: &[u8],
) -> Result<Prepared> {
    check_name("an xid", xid)?;
    check_value("a prepared transaction's owner", owner.as_bytes())?;
    check_value("a prepared transaction's destination", destination)?;
    let destination = Bytes::copy_from_slice(destination);
    let stored = tx.log().packer.pack_value(Subject::Destination(xid), destination.clone())?;
    let (xid, owner, (puts, takes)) = (xid.to_owned(), owner.to_owned(), tx.counts());
    tx.prepare(Label { xid: xid.clone(), owner: owner.clone(), destination: stored })?;
    Ok(Prepared { xid, owner, destination, puts, takes, since: SystemTime::now() })
}

impl FileChannel {
    /// The transactions that are in doubt, oldest first.
    pub fn prepared(&self) -> Result<Vec<Prepared>> {
        let log = self.own_log()?;
        let prepared = log.read_state(|state| state.prepared.clone())?;
        prepared.iter().map(|prepared| Prepared::unpack(prepared, &log.packer)).collect()
    }

    /// Reads the events that a prepared transaction puts or takes. Those of a put have no ids yet.
    pub fn prepared_events(&self, xid: &str) -> Result<Vec<Event>> {
        let log = self.own_log()?;
        log.read_prepared(&log.find_prepared(xid)?)
    }

    /// Durably commits a prepared transaction. Its puts join the end of the queue now.
    ///
    /// An unknown xid changes nothing and gives [`NotPrepared`](crate::Error::NotPrepared). After
    /// any error but `CommitUnknown`, the transaction is still prepared.
    pub fn commit_prepared(&self, xid: &str) -> Result<Receipt> {
        // The record repeats the work, so that it counts even if the prepare is later damaged.
        self.decide(xid, |PreparedTx { tx, extents, takes, cursors, .. }| {
            let verdict = Verdict::Commit { tx, time_ms: 0, first_id: 0, extents };
            Records { put: None, takes, cursors, verdict }
        })
    }

    /// Durably rolls a prepared transaction back. Its takes return to the head of the queue.
    pub fn rollback_prepared(&self, xid: &str) -> Result<()> {
        self.decide(xid, |prepared| Verdict::Rollback { tx: prepared.tx }.into()).map(drop)
    }

    fn decide(&self, xid: &str, decision: impl FnOnce(PreparedTx) -> Records) -> Result<Receipt> {
        let log = self.own_log()?;
        let mut request = Request::new(decision(log.find_prepared(xid)?), Vec::new(), true);
        request.decides = Some(xid.to_owned());
        let (_, outcome) =
            log.submit_patiently(request, 0, &mut Deadline::After(self.keep_alive()));
        outcome.map(|appended| Receipt::new(appended.ids))
    }
}
