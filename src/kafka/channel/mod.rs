//! A channel whose storage is a Kafka topic.

mod inbox;
mod transaction;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use self::inbox::Inbox;
use self::transaction::KafkaTransaction;
use super::Topic;
use super::producer::Producer;
use crate::sink::DriverChannel;
use crate::sync::Mutex;
use crate::thread_bound::ThreadBound;
use crate::{Channel, Error, Event, Health, Result, Stats, Transaction};

/// A [`Channel`] on a topic and a consumer group, for when one machine is not enough.
///
/// A put transaction is a Kafka transaction. A take's commit moves the group's offsets, and its
/// rollback delivers the events again. Order holds within each partition. There are no cursors, no
/// ids and no capacity.
///
/// ```no_run
/// use file_channel::kafka::{KafkaChannel, Topic};
/// use file_channel::{Channel, Event};
///
/// let channel = KafkaChannel::open(Topic::new("127.0.0.1:9092", "events"), "shippers")?;
/// let mut tx = channel.begin()?;
/// tx.put(Event::new("hello"))?;
/// tx.commit()?;
/// # Ok::<(), file_channel::Error>(())
/// ```
#[derive(Clone)]
pub struct KafkaChannel {
    shared: Arc<Shared>,
}

/// How to open a [`KafkaChannel`].
#[derive(Debug, Clone)]
#[must_use]
pub struct KafkaChannelOptions {
    transaction_capacity: usize,
    max_event_size: u64,
}

struct Shared {
    topic: Topic,
    group: String,
    options: KafkaChannelOptions,
    transactional_id: String,
    /// `None` after a failure, until the next put connects again.
    producer: Mutex<Option<Producer>>,
    /// `None` until the first take, so that a channel which only puts is given no partitions.
    inbox: Mutex<Option<Inbox>>,
    /// By partition, where this channel's own committed puts end. Takes catch up with them.
    ends: Mutex<BTreeMap<i32, i64>>,
    stats: Mutex<Stats>,
}

impl KafkaChannelOptions {
    /// The most events in one transaction. 10,000 by default.
    pub fn transaction_capacity(self, events: usize) -> Self {
        Self { transaction_capacity: events.max(1), ..self }
    }

    /// The largest [size](Event::size) of an event. By default 990,000, which Kafka's defaults allow.
    pub fn max_event_size(self, bytes: u64) -> Self {
        Self { max_event_size: bytes, ..self }
    }

    /// Connects. Every channel that names the same `group` shares the topic's events.
    pub fn open(&self, topic: Topic, group: &str) -> Result<KafkaChannel> {
        let nonce = u128::from_le_bytes(crate::random::random()?);
        let transactional_id = format!("file-channel-{nonce:032x}");
        let shared = Shared {
            producer: Mutex::new(Some(Producer::connect(&topic, Some(&transactional_id))?)),
            topic,
            group: group.to_owned(),
            options: self.clone(),
            transactional_id,
            inbox: Mutex::new(None),
            ends: Mutex::default(),
            stats: Mutex::default(),
        };
        Ok(KafkaChannel { shared: Arc::new(shared) })
    }
}

impl KafkaChannel {
    /// Connects with the default options.
    pub fn open(topic: Topic, group: &str) -> Result<Self> {
        Self::options().open(topic, group)
    }

    /// Starts choosing options.
    pub fn options() -> KafkaChannelOptions {
        KafkaChannelOptions { transaction_capacity: 10_000, max_event_size: 990_000 }
    }
}

impl Shared {
    fn check_open(&self) -> Result<()> {
        if self.stats.lock().health == Health::Closed { Err(Error::Closed) } else { Ok(()) }
    }

    /// Writes `events` as one Kafka transaction.
    fn produce(&self, events: &[Event]) -> Result<()> {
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

fn no_cursors() -> Error {
    Error::invalid("a Kafka channel has no cursors: keep them in a file channel")
}

impl Channel for KafkaChannel {
    fn begin(&self) -> Result<Box<dyn Transaction>> {
        let bound = ThreadBound::claim(Arc::as_ptr(&self.shared))?;
        self.shared.check_open()?;
        Ok(Box::new(KafkaTransaction::new(self.shared.clone(), bound)))
    }

    fn cursor(&self, _name: &str) -> Result<Option<Bytes>> {
        Err(no_cursors())
    }

    /// The gauges count only what this channel has fetched. Kafka's tools show the group's lag.
    fn stats(&self) -> Stats {
        let (available, bytes) = self.shared.inbox.lock().as_ref().map_or((0, 0), Inbox::available);
        let stats = self.shared.stats.lock().clone();
        Stats { available, bytes, events: available + stats.takes_in_flight, ..stats }
    }

    fn close(&self) -> Result<()> {
        self.shared.stats.lock().health = Health::Closed;
        let _clients = (self.shared.producer.lock().take(), self.shared.inbox.lock().take());
        Ok(())
    }
}

impl fmt::Debug for KafkaChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { topic, group, .. } = &*self.shared;
        f.debug_struct("KafkaChannel")
            .field("topic", topic)
            .field("group", group)
            .finish_non_exhaustive()
    }
}

impl DriverChannel for KafkaChannel {
    fn to_shared(&self) -> Arc<dyn Channel> {
        Arc::new(self.clone())
    }
}
