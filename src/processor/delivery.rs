//! Putting a batch into several channels, so that all keep it or none does.

use std::sync::Arc;

use crate::file::joint::{self, Decided};
use crate::{
    Channel, Error, Event, FileChannel, MemoryChannel, Result, SpillableMemoryChannel, Transaction,
};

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
        let known = channel.as_any().and_then(|any| {
            let file = any.downcast_ref().map(FileChannel::id).map(Rank::File);
            let memory = any.downcast_ref().map(MemoryChannel::address).map(Rank::Memory);
            let spillable = any.downcast_ref().map(SpillableMemoryChannel::address);
            file.or(memory).or(spillable.map(Rank::Spillable))
        });
        Self { rank: known.unwrap_or_else(|| Rank::Unknown(name.clone())), name, channel }
    }

    pub fn file(&self) -> Option<&FileChannel> {
        self.channel.as_any()?.downcast_ref()
    }
}

/// Delivers each channel's share. They must be sorted by rank.
pub(super) fn deliver(shares: &[(&Outlet, &[Event])]) -> Result<Decided> {
    let (mut early, mut files, mut late) = (Vec::new(), Vec::new(), Vec::new());
    for &(outlet, events) in shares {
        if let Some(file) = outlet.file() {
            let mut tx = file.begin_owned()?;
            tx.put_batch(events)?;
            files.push((file, tx));
        } else {
            let mut tx = outlet.channel.begin()?;
            tx.put_batch(events)?;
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
