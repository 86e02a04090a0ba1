//! Marks: the cursors by which a client learns the outcome of a commit whose answer was lost.
//!
//! Each of a connection's commits moves its mark on by compare-and-set. To settle one, the next
//! owner looks whether the mark has moved, and if not moves it out of that commit's reach.

use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::file::OwnedTransaction;
use crate::{Channel, Error, FileChannel, RESERVED_CURSOR_PREFIX, Receipt, Result};

// A client that asks about a mark that has been removed is told that the outcome is unknown, so no
// promise rests on these numbers.
const KEPT_AFTER_A_CUT: Duration = Duration::from_secs(30);
const KEPT_AFTER_ITS_OWNER: Duration = Duration::from_secs(60 * 60);
const MOST_KEPT: usize = 512;

/// A connection's mark. Dropping it removes the cursor.
pub(super) struct Mark {
    channel: FileChannel,
    cursor: String,
    value: String,
    must_stay: bool,
}

fn cursor_of(mark: &str) -> String {
    format!("{RESERVED_CURSOR_PREFIX}client/{mark}")
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn value_at(sequence: u64) -> String {
    format!("{sequence}@{}", now())
}

/// The sequence and the time.
fn parse(value: &Bytes) -> Option<(u64, u64)> {
    let (sequence, time) = str::from_utf8(value).ok()?.split_once('@')?;
    Some((sequence.parse().ok()?, time.parse().ok()?))
}

impl Mark {
    /// Needs no sync: no commit can outlive the log before it.
    pub fn create(channel: &FileChannel, name: &str, sequence: u64) -> Result<Self> {
        let (cursor, value) = (cursor_of(name), value_at(sequence));
        let mut tx = channel.begin_owned();
        tx.cursors.change(&cursor, Some(value.as_bytes()))?;
        tx.commit_syncing(false).map_err(Error::outside_commit)?;
        Ok(Self { channel: channel.clone(), cursor, value, must_stay: false })
    }

    /// Commits `tx` together with the mark's move to `sequence`.
    pub fn commit(&mut self, mut tx: OwnedTransaction, sequence: u64) -> Result<Receipt> {
        let value = value_at(sequence);
        tx.cursors.expect(&self.cursor, Some(self.value.as_bytes()))?;
        tx.cursors.change(&self.cursor, Some(value.as_bytes()))?;
        tx.commit().inspect(|_| self.value = value)
    }

    /// Whether the commit numbered `sequence` counts, or `None` if the mark is gone. If it does
    /// not, it never will. The answer is the same however often it is asked.
    pub fn settle(channel: &FileChannel, name: &str, sequence: u64) -> Result<Option<bool>> {
        let cursor = cursor_of(name);
        loop {
            let Some(value) = channel.cursor(&cursor)? else { return Ok(None) };
            if parse(&value).is_some_and(|(reached, _)| reached == sequence) {
                return Ok(Some(true));
            }
            let mut tx = channel.begin_owned();
            tx.cursors.expect(&cursor, Some(&value))?;
            tx.cursors.change(&cursor, Some(value_at(sequence.wrapping_add(1)).as_bytes()))?;
            match tx.commit_syncing(false) {
                Err(Error::CursorConflict { .. }) => {}
                fenced => return fenced.map(|()| Some(false)),
            }
        }
    }

    /// Removes the marks that earlier owners left, except those whose clients may yet come.
    pub fn sweep(channel: &FileChannel) -> Result<()> {
        let prefix = cursor_of("");
        let marks = channel.cursors()?.into_iter().filter(|(name, _)| name.starts_with(&prefix));
        let age = |value| now().saturating_sub(parse(&value).map_or(0, |(_, time)| time));
        let mut by_age: Vec<(u64, String)> =
            marks.map(|(name, value)| (age(value), name)).collect();
        by_age.sort();
        let kept =
            by_age.partition_point(|(age, _)| *age < KEPT_AFTER_ITS_OWNER.as_secs()).min(MOST_KEPT);
        let mut tx = channel.begin_owned();
        by_age[kept..].iter().try_for_each(|(_, name)| tx.cursors.change(name, None))?;
        tx.commit_syncing(false)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if self.must_stay {
            return;
        }
        // If it has moved, it is another connection's by now.
        let mut tx = self.channel.begin_owned();
        let _ = (tx.cursors.expect(&self.cursor, Some(self.value.as_bytes())))
            .and_then(|()| tx.cursors.change(&self.cursor, None))
            .and_then(|()| tx.commit_syncing(false));
    }
}

/// The marks of connections that were cut, oldest first. Their clients are dead, or about to ask.
#[derive(Default)]
pub(super) struct Orphans(Mutex<Vec<(Instant, Mark)>>);

impl Orphans {
    /// Adds `mark`, and removes those that have been kept for long enough.
    pub fn admit(&self, mark: Option<Mark>) {
        let mut orphans = self.0.lock();
        orphans.extend(mark.map(|mark| (Instant::now(), mark)));
        let expired = orphans.partition_point(|(since, _)| since.elapsed() >= KEPT_AFTER_A_CUT);
        let surplus = orphans.len().saturating_sub(MOST_KEPT);
        orphans.drain(..expired.max(surplus));
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        self.0.get_mut().iter_mut().for_each(|(_, mark)| mark.must_stay = true);
    }
}
