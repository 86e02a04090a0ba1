//! Moving rejected events to another channel, once each.
//!
//! The put there commits before the take here, and carries the event's id as a cursor. After a
//! crash between the two, that cursor tells that the event has been moved already.

use std::sync::Arc;

use super::store::Store;
use crate::{Error, Event, RESERVED_CURSOR_PREFIX, Result};

/// A reason is cut to this many characters, so that it cannot make an event too large.
const MAX_REASON_CHARS: usize = 1000;

pub(super) struct DeadLetters {
    channel: Option<Arc<dyn Store>>,
    source: String,
    cursor: String,
}

impl DeadLetters {
    pub fn new(channel: Option<Arc<dyn Store>>, source: &str, driver: &str) -> Result<Self> {
        if channel.as_ref().is_some_and(|channel| channel.id() == source) {
            return Err(Error::invalid("dead letters need a channel of their own"));
        }
        let cursor = format!("{RESERVED_CURSOR_PREFIX}dead-letter/{source}/{driver}");
        Ok(Self { channel, source: source.to_owned(), cursor })
    }

    /// The id of the event that was moved last.
    pub fn last(&self) -> Result<Option<u64>> {
        let Some(channel) = &self.channel else { return Ok(None) };
        let value = channel.cursor(&self.cursor)?;
        Ok(value.and_then(|value| str::from_utf8(&value).ok()?.parse().ok()))
    }

    /// Stores `event`, which was rejected as one of `batch`. With no channel for it, gives the
    /// error that stops the driver.
    pub fn store(&self, event: &Event, batch: &[Event], reason: String) -> Result<()> {
        let Some(channel) = &self.channel else {
            return Err(Error::Rejected { event: event.id(), reason });
        };
        let (id, last) = (event.id().unwrap_or_default(), self.last()?);
        // A batch's rejects are found in order, so those up to the last one have all been moved.
        let mut from_here = batch.iter().skip_while(|other| other.id() != event.id());
        let is_new = !from_here.any(|other| other.id() == last);
        if is_new {
            tracing::warn!("event {id} goes to dead letters: {reason}");
            let reason = reason.chars().take(MAX_REASON_CHARS).collect();
            let source = format!("{}/{id}", self.source);
            let notes = [("dead-letter-reason", reason), ("dead-letter-source", source)];
            let mut tx = channel.begin_unbound()?;
            tx.put_batch(&[event.clone().with_headers(notes)])?;
            tx.set_cursor(&self.cursor, id.to_string().as_bytes())?;
            tx.commit()?;
        }
        // That channel may sync only at intervals, and the take here must not outlive the put.
        channel.sync()?;
        // A reopen after a failure may have lost the put, and left the sync nothing to fail on.
        if is_new && self.last()? != Some(id) {
            let reason = format!("the dead-letter channel failed before it had synced event {id}");
            return Err(Error::SinkUnavailable { reason });
        }
        Ok(())
    }
}
