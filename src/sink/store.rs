//! What a driver needs of a channel, so that it can run in the channel's owner or beside it.

use std::fmt::Debug;
use std::sync::Arc;

use crate::file::{OwnedTransaction, Role};
use crate::{Channel, Event, FileChannel, Prepared, Result, Transaction};

/// A channel that can keep a driver's state: a [`FileChannel`], or a
/// [`SharedChannel`](crate::remote::SharedChannel). No other type can implement it.
pub trait DurableChannel: Channel + Sealed {}

pub trait Sealed {
    fn handle(&self) -> Handle;
}

#[derive(Debug, Clone)]
pub struct Handle(pub(crate) Arc<dyn Store>);

pub(crate) trait Store: Channel + Debug {
    fn id(&self) -> String;
    fn transaction_capacity(&self) -> usize;
    fn claim(&self, role: String) -> Result<Claim>;
    /// A transaction outside the rule of one per thread.
    fn begin_unbound(&self) -> Result<Box<dyn Preparable>>;
    fn prepared(&self) -> Result<Vec<Prepared>>;
    fn prepared_events(&self, xid: &str) -> Result<Vec<Event>>;
    fn decide(&self, xid: &str, commits: bool) -> Result<()>;
    /// Makes every commit so far durable.
    fn sync(&self) -> Result<()>;
}

/// The channel, for the one holder of a role.
pub(crate) struct Claim {
    pub store: Box<dyn Store>,
    pub _role: Option<Role>,
}

impl std::ops::Deref for Claim {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

pub(crate) trait Preparable: Transaction {
    fn prepare(self: Box<Self>, xid: &str, owner: &str, destination: &[u8]) -> Result<()>;
}

impl DurableChannel for FileChannel {}

impl Sealed for FileChannel {
    fn handle(&self) -> Handle {
        Handle(Arc::new(self.clone()))
    }
}

impl Store for FileChannel {
    fn id(&self) -> String {
        self.id()
    }

    fn transaction_capacity(&self) -> usize {
        self.transaction_capacity()
    }

    fn claim(&self, role: String) -> Result<Claim> {
        Ok(Claim { store: Box::new(self.clone()), _role: Some(self.claim_role(role)?) })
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
        self.log().sync()
    }
}

impl Preparable for OwnedTransaction {
    fn prepare(self: Box<Self>, xid: &str, owner: &str, destination: &[u8]) -> Result<()> {
        self.prepare_as(xid, owner, destination).map(drop)
    }
}
