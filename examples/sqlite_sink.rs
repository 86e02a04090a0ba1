//! Moves a channel's events into a SQLite table exactly once, however often it is killed.
//!
//! ```sh
//! seq 100000 | file-channel put queue
//! cargo run --example sqlite_sink -- queue events.db
//! sqlite3 events.db 'SELECT count(*), count(DISTINCT body) FROM events'
//! ```
//!
//! SQLite cannot resume a transaction after a crash, so its commit is the decision. Each
//! transaction also stores the batch's token, and recovery reads that to learn what was decided.

use std::error::Error as StdError;

use file_channel::sink::{Batch, Driver, DriverOptions, Fate, InDoubt, TwoPhaseCommitSink};
use file_channel::{Bytes, Error, Event, FileChannel, Result};
use rusqlite::{Connection, ErrorCode, OptionalExtension};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS last_batch (source TEXT PRIMARY KEY, token TEXT NOT NULL);";

struct SqliteSink {
    database: Connection,
    /// The channel and the driver, so that several can share the database.
    source: String,
}

fn classify(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig) => {
            Error::Rejected { event: None, reason: error.to_string() }
        }
        _ => Error::SinkUnavailable { reason: error.to_string() },
    }
}

impl SqliteSink {
    fn roll_back(&self) -> Result<()> {
        if self.database.is_autocommit() {
            return Ok(());
        }
        self.database.execute_batch("ROLLBACK").map_err(classify)
    }
}

impl TwoPhaseCommitSink for SqliteSink {
    fn begin(&mut self, batch: &Batch) -> Result<()> {
        self.database.execute_batch("BEGIN IMMEDIATE").map_err(classify)?;
        let mark = "INSERT OR REPLACE INTO last_batch VALUES (?, ?)";
        self.database.execute(mark, [&self.source, &batch.token]).map(drop).map_err(classify)
    }

    fn write(&mut self, events: &[Event]) -> Result<()> {
        let insert = self.database.prepare_cached("INSERT INTO events (body) VALUES (?)");
        let mut insert = insert.map_err(classify)?;
        events
            .iter()
            .try_for_each(|event| insert.execute([event.body()]).map(drop).map_err(classify))
    }

    fn pre_commit(&mut self) -> Result<Bytes> {
        Ok(Bytes::new())
    }

    fn commit(&mut self, _: &Batch) -> Result<()> {
        self.database.execute_batch("COMMIT").map_err(classify)
    }

    fn abort(&mut self, _: &Batch) -> Result<()> {
        self.roll_back()
    }

    fn recover(&mut self, doubt: &InDoubt) -> Result<Vec<Fate>> {
        self.roll_back()?;
        self.source = format!("{}/{}", doubt.channel, doubt.driver);
        // A commit that a kill cut short can be readable before it is durable. This syncs it.
        self.database.execute_batch("PRAGMA wal_checkpoint(FULL)").map_err(classify)?;
        let query = "SELECT token FROM last_batch WHERE source = ?";
        let marked = self.database.query_row(query, [&self.source], |row| row.get(0));
        let marked: Option<String> = marked.optional().map_err(classify)?;

        let is_marked = |batch: &Batch| Some(&batch.token) == marked.as_ref();
        if marked != doubt.last_token && !doubt.batches.iter().any(is_marked) {
            let reason = "the database is not where the channel left it: was one of them restored?";
            return Err(Error::SinkFailed { reason: reason.to_owned() });
        }
        let fate = |batch| if is_marked(batch) { Fate::Committed } else { Fate::Lost };
        Ok(doubt.batches.iter().map(fate).collect())
    }
}

fn main() -> std::result::Result<(), Box<dyn StdError>> {
    let Ok([dir, database]) = <[_; 2]>::try_from(std::env::args_os().skip(1).collect::<Vec<_>>())
    else {
        return Err("usage: sqlite_sink DIR DATABASE".into());
    };
    let channel = FileChannel::options().create(false).open(dir)?;
    let database = Connection::open(database)?;
    database.execute_batch(SCHEMA)?;

    let sink = SqliteSink { database, source: String::new() };
    let moved =
        Driver::new(&channel, sink, DriverOptions::new("sqlite").batch_events(1000))?.drain()?;
    eprintln!("moved {moved} events");
    Ok(channel.close()?)
}
