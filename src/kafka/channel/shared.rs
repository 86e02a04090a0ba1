//! What a Kafka channel's clones and transactions have in common.

use std::collections::BTreeMap;

use super::inbox::Inbox;
use crate::kafka::Topic;
use crate::kafka::producer::Producer;
use crate::sync::Mutex;
use crate::{Error, Event, Health, Result, Stats};

pub(super) struct Shared {
    pub topic: Topic,
    pub group: String,
    pub transaction_capacity: usize,
    pub max_event_size: u64,
    pub transactional_id: String,
    /// `None` after a failure, until the next put connects again.
    pub producer: Mutex<Option<Producer>>,
    /// `None` until the first take, so that a channel which only puts is given no partitions.
    pub inbox: Mutex<Option<Inbox>>,
    /// By partition, where this channel's own committed puts end. Takes catch up with them.
    pub ends: Mutex<BTreeMap<i32, i64>>,
    pub stats: Mutex<Stats>,
}

impl Shared {
    pub fn check_open(&self) -> Result<()> {
        if self.stats.lock().health == Health::Closed { Err(Error::Closed) } else { Ok(()) }
    }

    /// Writes `events` as one Kafka transaction.
    pub fn produce(&self, events: &[Event]) -> Result<()> {
        let mut slot = self.producer.lock();
        self.check_open()?;
        let connect = || Producer::connect(&self.topic, Some(&self.transactional_id));
        let mut producer = slot.take().map_or_else(connect, Ok)?;
        let sent = producer
            .begin()
            .and_then(|()| events.iter().try_for_each(|event| producer.send(event)));
        if let Err(error) = sent.and_then(|()| producer.wait_for_deliveries()) {
            // If the abort fails too, the next producer of this id does it, or else the time-out.
            let _ = producer.abort();
            return Err(error);
        }
        producer.commit().map_err(|cause| Error::CommitUnknown { cause: cause.into() })?;
        self.ends.lock().extend(producer.ends());
        *slot = Some(producer);
        Ok(())
    }
}

pub(super) fn no_cursors() -> Error {
    Error::invalid("a Kafka channel has no cursors: keep them in a file channel")
}
