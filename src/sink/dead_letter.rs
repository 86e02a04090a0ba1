//! Moving rejected events to another channel, once each.
//!
//! The put there commits before the take here, and carries the event's [`Mark`] as a cursor. After a
//! crash between the two, that cursor tells that the event has been moved already.

use std::sync::Arc;

use super::DriverOptions;
use crate::channel::begin_preferring_owned;
use crate::random::random;
use crate::{DurableChannel, Error, Event, RESERVED_CURSOR_PREFIX, Result, StopToken};

/// A reason is cut to this many characters, so that it cannot make an event too large.
const MAX_REASON_CHARS: usize = 1000;

/// Names an event that has been moved. Its id is not enough: a copy of a channel, or one restored
/// from a backup, gives the same ids to other events.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mark {
    id: u64,
    /// `None` in a mark of release 0.1.
    checksum: Option<u32>,
}

impl Mark {
    fn parse(value: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(value).ok()?.split(' ');
        let id = words.next()?.parse().ok()?;
        Some(Self { id, checksum: words.next().map(str::parse).transpose().ok()? })
    }

    pub fn names(self, event: &Event) -> bool {
        event.id() == Some(self.id) && self.checksum.is_none_or(|sum| sum == checksum(event))
    }
}

fn checksum(event: &Event) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    let headers = event.headers().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
    for part in headers.chain([event.body()]) {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize()
}

pub(super) struct DeadLetters {
    channel: Option<Arc<dyn DurableChannel>>,
    source: String,
    /// Whether the source's event ids hold for ever. If not, an event may be moved twice.
    is_source_durable: bool,
    cursor: String,
    stop: StopToken,
}

impl DeadLetters {
    pub fn new(options: &DriverOptions, source: &str, is_source_durable: bool) -> Result<Self> {
        let channel = match options.dead_letters.as_ref().map(|channel| channel.durable()) {
            None => None,
            Some(Some(channel)) if channel.id() != source => Some(channel.clone_durable()),
            Some(Some(_)) => {
                return Err(Error::invalid("dead letters need a channel of their own"));
            }
            Some(None) => {
                let reason = "dead letters must survive a crash: give them a file channel";
                return Err(Error::Unsupported { reason: reason.to_owned() });
            }
        };
        // Any other source has a new id in each run, which would leave a cursor behind each time.
        let key = if is_source_durable { source } else { "not-durable" };
        let cursor = format!("{RESERVED_CURSOR_PREFIX}dead-letter/{key}/{}", options.name);
        let (source, stop) = (source.to_owned(), options.stop.clone());
        Ok(Self { channel, source, is_source_durable, cursor, stop })
    }

    /// The event that was moved last, if the source's ids can be relied on.
    pub fn last_moved(&self) -> Result<Option<Mark>> {
        if self.is_source_durable { self.read_cursor() } else { Ok(None) }
    }

    fn read_cursor(&self) -> Result<Option<Mark>> {
        let Some(channel) = &self.channel else { return Ok(None) };
        let value = channel.cursor(&self.cursor)?;
        Ok(value.and_then(|value| Mark::parse(&value)))
    }

    /// Stores `event`, which was rejected as one of `batch`. With no channel for it, gives the
    /// error that stops the driver.
    pub fn store(&self, event: &Event, batch: &[Event], reason: String) -> Result<()> {
        let Some(channel) = &self.channel else {
            return Err(Error::Rejected { event: event.id(), reason });
        };
        let (id, last) = (event.id().unwrap_or_default(), self.last_moved()?);
        // A batch's rejects are found in order, so those up to the last one have all been moved.
        let mut from_here = batch.iter().skip_while(|other| other.id() != event.id());
        let is_new = !last.is_some_and(|last| from_here.any(|other| last.names(other)));
        // The cursor's value must tell this put from every earlier one.
        let number = if self.is_source_durable { id } else { u64::from_le_bytes(random()?) };
        let mark = format!("{number} {}", checksum(event));
        if is_new {
            tracing::warn!("event {id} goes to dead letters: {reason}");
            let reason = reason.chars().take(MAX_REASON_CHARS).collect();
            let source = format!("{}/{id}", self.source);
            let notes = [("dead-letter-reason", reason), ("dead-letter-source", source)];
            let mut tx = begin_preferring_owned(&**channel)?;
            tx.stop_on(&self.stop);
            tx.put_batch(&[event.clone().with_headers(notes)])?;
            tx.set_cursor(&self.cursor, mark.as_bytes())?;
            tx.commit()?;
        }
        // That channel may sync only at intervals, and the take here must not outlive the put.
        channel.sync()?;
        // A reopen after a failure may have lost the put, and left the sync nothing to fail on.
        if is_new && self.read_cursor()? != Mark::parse(mark.as_bytes()) {
            let reason = format!("the dead-letter channel failed before it had synced event {id}");
            return Err(Error::SinkUnavailable { reason });
        }
        Ok(())
    }
}
