//! The committed state at one log position, and how each frame changes it.
//!
//! A running log and a replay go through the same [`State::apply`], so they cannot disagree.

pub(crate) mod conditions;
pub(crate) mod id_set;
pub(crate) mod queue;
pub(crate) mod snapshot;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use self::id_set::IdSet;
use self::queue::{FlumeEventQueue, Run};
use super::format::Position;
use super::format::frame::FrameHeader;
use super::format::packing::{KeyId, Value};
use super::format::record::{
    CursorChange, DiscardReason, Extent, Label, Records, Taken, TxId, Verdict,
};
use crate::{Prepared, Totals};

/// How far ids jump after an unclean open: more than the lost tail of one file can have used.
pub(crate) const ID_SKIP: u64 = 1 << 32;

/// A channel's random identity.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChannelId(pub [u8; 16]);

impl ChannelId {
    /// What frame headers' checksums are salted with.
    pub fn salt(self) -> u32 {
        u128::from_le_bytes(self.0) as u32
    }
}

impl fmt::Display for ChannelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// A further directory for data files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DataDir {
    /// As it was configured: a relative path starts at the channel's directory.
    pub path: PathBuf,
    /// It gets no new files, and is forgotten once it holds none.
    pub retired: bool,
}

/// A transaction that is durable but undecided.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PreparedTx {
    pub tx: TxId,
    pub time_ms: u64,
    pub label: Label,
    pub extents: Vec<Extent>,
    pub takes: Vec<Taken>,
    pub cursors: Vec<CursorChange>,
}

impl PreparedTx {
    pub fn puts(&self) -> u64 {
        self.extents.iter().map(|extent| extent.count).sum()
    }

    /// `destination` is that of the label, decrypted.
    pub fn describe(&self, destination: Bytes) -> Prepared {
        let since = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.time_ms));
        Prepared {
            xid: self.label.xid.clone(),
            owner: self.label.owner.clone(),
            destination,
            puts: self.puts(),
            takes: self.takes.iter().map(Taken::count).sum(),
            since: since.unwrap_or(SystemTime::UNIX_EPOCH),
        }
    }

    /// The key of each value and frame that it holds, with the number of events under it.
    pub fn keys(&self) -> impl Iterator<Item = (Option<KeyId>, u64)> {
        let cursors = self.cursors.iter().filter_map(|change| change.value.as_ref());
        let values = cursors.chain([&self.label.destination]).map(|value| (value.key, 0));
        values.chain(self.extents.iter().map(|extent| (extent.key, extent.count)))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub channel: ChannelId,
    /// Where the next frame goes.
    pub position: Position,
    /// Where the previous file's seal belongs.
    pub predecessor: Option<Position>,
    pub epoch: u32,
    /// Whether the last thing that happened was a close.
    pub closed: bool,
    pub next_id: u64,
    pub totals: Totals,
    pub dirs: Vec<DataDir>,
    /// What new events and values are encrypted with.
    pub key: Option<KeyId>,
    /// The names of that key and of those that are still needed.
    pub key_names: BTreeMap<KeyId, String>,
    /// Events in open and prepared takes are still in it.
    pub queue: FlumeEventQueue,
    pub cursors: BTreeMap<String, Value>,
    /// Oldest first.
    pub prepared: Vec<PreparedTx>,
}

impl State {
    pub fn new(channel: ChannelId) -> Self {
        Self { channel, next_id: 1, closed: true, ..Self::default() }
    }

    /// Moves past one frame. True if a file before this one may no longer be needed.
    pub fn apply(&mut self, header: &FrameHeader, records: &Records) -> bool {
        self.position = header.end();
        self.epoch = header.epoch;
        // Even the loss of every snapshot must not turn encryption off.
        self.key = self.key.or_else(|| records.key());
        let own_extent = records.put.map(|put| Extent {
            position: header.position,
            count: put.count,
            bytes: header.events.len.into(),
            key: put.packing.key(),
        });
        let extents = || records.extents().iter().copied().chain(own_extent);
        match records.verdict {
            Verdict::Commit { tx, first_id, .. } => {
                self.prepared.retain(|prepared| prepared.tx != tx);
                self.enqueue(header, first_id, extents());
                for CursorChange { name, value } in &records.cursors {
                    match value {
                        Some(value) => self.cursors.insert(name.clone(), value.clone()),
                        None => self.cursors.remove(name),
                    };
                }
                return self.dequeue(&records.takes);
            }
            Verdict::Rollback { tx } => {
                self.prepared.retain(|prepared| prepared.tx != tx);
                return true;
            }
            Verdict::Discard { reason } => return self.discard(&records.takes, reason),
            Verdict::Prepare { tx, time_ms, ref label, .. } => self.prepared.push(PreparedTx {
                tx,
                time_ms,
                label: label.clone(),
                extents: extents().collect(),
                takes: records.takes.clone(),
                cursors: records.cursors.clone(),
            }),
            Verdict::Open { next_id, skip, .. } => {
                self.next_id = next_id + skip;
                self.closed = false;
            }
            Verdict::Close { .. } => self.closed = true,
            Verdict::Pending { .. } | Verdict::Seal { .. } => {}
        }
        false
    }

    fn enqueue(&mut self, header: &FrameHeader, first: u64, extents: impl Iterator<Item = Extent>) {
        let mut run = Run {
            ids: first..first,
            start: header.position,
            end_offset: header.end().offset,
            bytes: 0,
            key: None,
            borrowed_files: Vec::new(),
        };
        for Extent { position, count, bytes, key } in extents {
            run.key = key;
            run.ids.end += count;
            run.bytes += bytes;
            if position.file != run.start.file && run.borrowed_files.last() != Some(&position.file)
            {
                run.borrowed_files.push(position.file);
            }
        }
        self.next_id = run.ids.end;
        if !run.ids.is_empty() {
            self.queue.push(run);
        }
    }

    fn dequeue(&mut self, takes: &[Taken]) -> bool {
        let oldest_released = takes.iter().filter_map(|taken| self.queue.remove(taken)).min();
        oldest_released.is_some_and(|file| file < self.position.file)
    }

    fn discard(&mut self, takes: &[Taken], reason: DiscardReason) -> bool {
        let held_before = self.queue.len();
        let released = self.dequeue(takes);
        let total = match reason {
            DiscardReason::Dropped => &mut self.totals.dropped,
            DiscardReason::Skipped => &mut self.totals.skipped,
            DiscardReason::Repaired => &mut self.totals.repaired,
        };
        *total = total.saturating_add(held_before - self.queue.len());
        released
    }

    /// The files that hold queued or prepared events.
    pub fn needed_files(&self) -> BTreeSet<u64> {
        let extents = self.prepared.iter().flat_map(|prepared| &prepared.extents);
        let queued = self.queue.runs().flat_map(Run::files);
        queued.chain(extents.map(|extent| extent.position.file)).collect()
    }

    pub fn prepared_puts(&self) -> u64 {
        self.prepared.iter().map(PreparedTx::puts).sum()
    }

    pub fn prepared_takes(&self) -> IdSet {
        let mut ids = IdSet::default();
        let takes = self.prepared.iter().flat_map(|prepared| &prepared.takes);
        // One that named ids yet to be given out would hide later puts.
        takes.for_each(|taken| ids.insert(taken.ids.start..taken.ids.end.min(self.next_id)));
        ids
    }

    /// The keys that anything held needs, each with its number of events.
    pub fn needed_keys(&self) -> BTreeMap<KeyId, u64> {
        let queued = self.queue.runs().map(|run| (run.key, run.len()));
        let cursors = self.cursors.values().map(|value| (value.key, 0));
        let mut needed = BTreeMap::new();
        for (key, events) in
            queued.chain(cursors).chain(self.prepared.iter().flat_map(PreparedTx::keys))
        {
            if let Some(key) = key {
                *needed.entry(key).or_default() += events;
            }
        }
        needed
    }

    /// Its id serves as the name of a key that only frames tell of.
    pub fn key_name(&self, key: KeyId) -> String {
        self.key_names.get(&key).cloned().unwrap_or_else(|| key.to_string())
    }

    pub fn find_prepared(&self, xid: &str) -> Option<&PreparedTx> {
        self.prepared.iter().find(|prepared| prepared.label.xid == xid)
    }
}
