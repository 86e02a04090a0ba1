//! Putting a batch into several channels, so that all keep it or none does.

use std::sync::Arc;

use crate::channel::Storage;
use crate::file::joint::{self, Decided};
use crate::{Channel, DurableChannel, Error, Event, Result, StopToken, Transaction};

/// Sorts channels the same way in every processor. Room is reserved in this order, so that no two
/// batches wait for each other. Commits follow it too: those that are likeliest to fail go first,
/// while the rest can still roll back.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Unknown(String),
    File(String),
    Spillable(usize),
    Memory(usize),
}

pub(super) struct Outlet {
    pub name: String,
    pub rank: Rank,
    channel: Box<dyn Channel>,
}

impl Outlet {
    pub fn new(name: String, channel: Box<dyn Channel>) -> Self {
        let rank = match (channel.storage(), channel.durable()) {
            (Storage::File, Some(file)) => Rank::File(file.id()),
            (Storage::Spillable(address), _) => Rank::Spillable(address),
            (Storage::Memory(address), _) => Rank::Memory(address),
            _ => Rank::Unknown(name.clone()),
        };
        Self { name, rank, channel }
    }

    /// The channel, if it can take part in a joint commit.
    pub fn file(&self) -> Option<&dyn DurableChannel> {
        self.channel.durable().filter(|_| matches!(self.rank, Rank::File(_)))
    }

    pub fn close(&self) -> Result<()> {
        self.channel.close()
    }
}

/// Delivers each channel's share. They must be sorted by rank.
pub(super) fn deliver(shares: &[(&Outlet, &[Event])], stop: Option<&StopToken>) -> Result<Decided> {
    let put = |tx: &mut dyn Transaction, events| {
        stop.inspect(|stop| tx.stop_on(stop));
        tx.put_batch(events)
    };
    let (mut early, mut files, mut late) = (Vec::new(), Vec::new(), Vec::new());
    for &(outlet, events) in shares {
        if let Some(file) = outlet.file() {
            let mut tx = file.begin_owned()?;
            put(&mut *tx, events)?;
            files.push((file, tx));
        } else {
            let mut tx = outlet.channel.begin()?;
            put(&mut *tx, events)?;
            if matches!(outlet.rank, Rank::Unknown(_)) { &mut early } else { &mut late }.push(tx);
        }
    }

    let failed_after = |committed: usize, error: Error| {
        let names = shares[..committed].iter().map(|(outlet, _)| outlet.name.clone());
        match committed {
            0 => error,
            _ => Error::PartlyCommitted { channels: names.collect(), cause: Arc::new(error) },
        }
    };
    let (files_start, late_start) = (early.len(), early.len() + files.len());
    for (committed, tx) in early.into_iter().enumerate() {
        tx.commit().map_err(|error| failed_after(committed, error))?;
    }
    let decided = joint::commit(files).map_err(|error| failed_after(files_start, error))?;
    for (committed, tx) in (late_start..).zip(late) {
        tx.commit().map_err(|error| failed_after(committed, error))?;
    }
    Ok(decided)
}
