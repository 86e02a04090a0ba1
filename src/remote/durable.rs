//! A shared channel as a sink driver sees it.

use std::sync::Arc;

use super::channel::SharedChannel;
use super::transaction::OwnedSharedTransaction;
use crate::sink::DurableChannel;
use crate::sink::store::{Claim, Handle, Preparable, Sealed, Store};
use crate::{Event, Prepared, Result, Transaction};

impl DurableChannel for SharedChannel {}

impl Sealed for SharedChannel {
    fn handle(&self) -> Handle {
        Handle(Arc::new(self.clone()))
    }
}

impl Store for SharedChannel {
    fn id(&self) -> String {
        self.id()
    }

    fn transaction_capacity(&self) -> usize {
        self.transaction_capacity()
    }

    fn claim(&self, role: String) -> Result<Claim> {
        Ok(Claim { store: Box::new(self.claim_name(role)?), _role: None })
    }

    fn begin_unbound(&self) -> Result<Box<dyn Preparable>> {
        Ok(Box::new(self.begin_owned()?))
    }

    fn prepared(&self) -> Result<Vec<Prepared>> {
        self.prepared()
    }

    fn prepared_events(&self, xid: &str) -> Result<Vec<Event>> {
        self.prepared_events(xid)
    }

    fn decide(&self, xid: &str, commits: bool) -> Result<()> {
        if commits { self.commit_prepared(xid).map(drop) } else { self.rollback_prepared(xid) }
    }

    fn sync(&self) -> Result<()> {
        self.sync()
    }
}

impl Preparable for OwnedSharedTransaction {
    fn prepare(self: Box<Self>, xid: &str, owner: &str, destination: &[u8]) -> Result<()> {
        self.prepare_as(xid, owner, destination).map(drop)
    }
}
