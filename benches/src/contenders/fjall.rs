//! fjall: compression off, keyed by lane and sequence number. A take only stores a cursor, which
//! spares it the tombstones.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode};

use super::{Queue, Setup, Visit, lock};
use crate::bodies::Body;

struct Fjall {
    database: Database,
    events: Keyspace,
    cursors: Keyspace,
    mode: PersistMode,
    /// For each lane, the next key to put and the next to take.
    lanes: Vec<[Mutex<u64>; 2]>,
}

fn number(bytes: &[u8]) -> Result<u64> {
    Ok(u64::from_be_bytes(bytes.try_into()?))
}

pub fn open(dir: &Path, setup: Setup) -> Result<Box<dyn Queue>> {
    let database = Database::builder(dir).open()?;
    let events = database.keyspace("events", KeyspaceCreateOptions::default)?;
    let cursors = database.keyspace("cursors", KeyspaceCreateOptions::default)?;
    let lane = |lane: u64| {
        let (first, end) = (lane << 40, (lane + 1) << 40);
        let last = events.range(first.to_be_bytes()..end.to_be_bytes()).next_back();
        let to_put = last.map_or(Ok(first), |last| number(&last.key()?).map(|key| key + 1))?;
        let to_take = cursors.get([lane as u8])?.map_or(Ok(first), |cursor| number(&cursor))?;
        Ok([to_put, to_take].map(Mutex::new))
    };
    let lanes = (0..setup.lanes as u64).map(lane).collect::<Result<_>>()?;
    let mode = if setup.is_synced { PersistMode::SyncData } else { PersistMode::Buffer };
    Ok(Box::new(Fjall { database, events, cursors, mode, lanes }))
}

impl Fjall {
    fn batch(&self) -> OwnedWriteBatch {
        self.database.batch().durability(Some(self.mode))
    }
}

impl Queue for Fjall {
    fn put(&self, lane: usize, bodies: &[Body]) -> Result<()> {
        let (mut next, mut batch) = (lock(&self.lanes[lane][0]), self.batch());
        for body in bodies {
            batch.insert(&self.events, next.to_be_bytes(), *body);
            *next += 1;
        }
        Ok(batch.commit()?)
    }

    fn take(&self, lane: usize, max: usize, visit: Visit<'_>) -> Result<usize> {
        let (mut next, mut count) = (lock(&self.lanes[lane][1]), 0);
        for event in self.events.range(next.to_be_bytes()..(*next + max as u64).to_be_bytes()) {
            visit(&event.value()?);
            count += 1;
        }
        if count > 0 {
            *next += count as u64;
            let mut batch = self.batch();
            batch.insert(&self.cursors, [lane as u8], next.to_be_bytes());
            batch.commit()?;
        }
        Ok(count)
    }
}
