//! SQLite in WAL mode, through one connection with exclusive locking.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use rusqlite::Connection;

use super::{Queue, Setup, Visit, lock};
use crate::bodies::Body;

pub fn open(dir: &Path, setup: Setup) -> Result<Box<dyn Queue>> {
    let connection = Connection::open(dir.join("queue.db"))?;
    let synchronous = if setup.is_synced { "FULL" } else { "OFF" };
    connection.execute_batch(&format!(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous};
         CREATE TABLE IF NOT EXISTS queue (id INTEGER PRIMARY KEY, body BLOB)"
    ))?;
    Ok(Box::new(Mutex::new(connection)))
}

impl Queue for Mutex<Connection> {
    fn put(&self, _lane: usize, bodies: &[Body]) -> Result<()> {
        let mut connection = lock(self);
        let tx = connection.transaction()?;
        let mut insert = tx.prepare_cached("INSERT INTO queue (body) VALUES (?)")?;
        bodies.iter().try_for_each(|body| insert.execute([body]).map(drop))?;
        drop(insert);
        Ok(tx.commit()?)
    }

    fn take(&self, _lane: usize, max: usize, visit: Visit<'_>) -> Result<usize> {
        let connection = lock(self);
        let mut select =
            connection.prepare_cached("SELECT id, body FROM queue ORDER BY id LIMIT ?")?;
        let (mut rows, mut last) = (select.query([max as i64])?, 0i64);
        while let Some(row) = rows.next()? {
            last = row.get(0)?;
            visit(row.get_ref(1)?.as_blob()?);
        }
        Ok(connection.prepare_cached("DELETE FROM queue WHERE id <= ?")?.execute([last])?)
    }
}
