//! redb: one table keyed by sequence number.

use std::path::Path;

use anyhow::Result;
use redb::{Database, Durability, ReadableTable, TableDefinition, WriteTransaction};

use super::{Queue, Setup, Visit};
use crate::bodies::Body;

const TABLE: TableDefinition<u64, &[u8]> = TableDefinition::new("queue");

struct Redb {
    database: Database,
    is_synced: bool,
}

pub fn open(dir: &Path, setup: Setup) -> Result<Box<dyn Queue>> {
    Ok(Box::new(Redb {
        database: Database::create(dir.join("queue.redb"))?,
        is_synced: setup.is_synced,
    }))
}

impl Redb {
    fn begin(&self) -> Result<WriteTransaction> {
        let mut tx = self.database.begin_write()?;
        tx.set_durability(if self.is_synced { Durability::Immediate } else { Durability::None })?;
        Ok(tx)
    }
}

impl Queue for Redb {
    fn put(&self, _lane: usize, bodies: &[Body]) -> Result<()> {
        let tx = self.begin()?;
        let mut table = tx.open_table(TABLE)?;
        let next = table.last()?.map_or(0, |(key, _)| key.value() + 1);
        for (key, body) in (next..).zip(bodies) {
            table.insert(key, body)?;
        }
        drop(table);
        Ok(tx.commit()?)
    }

    fn take(&self, _lane: usize, max: usize, visit: Visit<'_>) -> Result<usize> {
        let tx = self.begin()?;
        let (mut table, mut count) = (tx.open_table(TABLE)?, 0);
        while count < max && table.pop_first()?.map(|(_, body)| visit(body.value())).is_some() {
            count += 1;
        }
        drop(table);
        if count > 0 {
            tx.commit()?
        } else {
            tx.abort()?
        }
        Ok(count)
    }
}
