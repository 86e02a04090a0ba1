//! Two-phase commit on a shared channel.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::channel::SharedChannel;
use super::connection::unintelligible;
use super::protocol::{Reply, Request};
use crate::channel::Sealed;
use crate::{Claim, DurableChannel, Event, Prepared, Receipt, Result};

impl DurableChannel for SharedChannel {
    fn id(&self) -> String {
        self.id()
    }

    fn transaction_capacity(&self) -> usize {
        self.transaction_capacity()
    }

    fn cursors(&self) -> Result<BTreeMap<String, Bytes>> {
        self.cursors()
    }

    fn prepared(&self) -> Result<Vec<Prepared>> {
        self.prepared()
    }

    fn prepared_events(&self, xid: &str) -> Result<Vec<Event>> {
        let request = Request::PreparedEvents { xid: xid.to_owned() };
        match self.with_link(|link| link.ask(&request))? {
            Reply::Events(events) => Ok(events),
            _ => Err(unintelligible()),
        }
    }

    fn commit_prepared(&self, xid: &str) -> Result<Receipt> {
        self.commit_prepared(xid)
    }

    fn rollback_prepared(&self, xid: &str) -> Result<()> {
        self.rollback_prepared(xid)
    }

    fn sync(&self) -> Result<()> {
        match self.with_link(|link| link.ask(&Request::Sync))? {
            Reply::Done => Ok(()),
            _ => Err(unintelligible()),
        }
    }

    fn claim(&self, name: &str) -> Result<Claim> {
        // A connection holds the name, so the claim serves one call or transaction at a time.
        Ok(Claim::new(self.with_role(name)?, ()))
    }
}

impl Sealed for SharedChannel {
    fn clone_durable(&self) -> Arc<dyn DurableChannel> {
        Arc::new(self.clone())
    }
}
