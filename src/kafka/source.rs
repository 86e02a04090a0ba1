//! The source: a topic's records into a channel, with their offsets as cursors in the same put.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Topic;
use super::arrivals::Arrivals;
use super::record::to_event;
use super::topic::{Consumer, is_lost_connection};
use crate::inspect::Isolation;
use crate::wait::Deadline;
use crate::{Backoff, Channel, Error, Event, RESERVED_CURSOR_PREFIX, Result, StopToken};

const BATCH_BYTES: u64 = 4 << 20;
/// How often a waiting source asks a `goes_on` closure.
const TICK: Duration = Duration::from_millis(100);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
/// How often the topic is asked for new partitions.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

/// Where a source starts the first time. Partitions that are added later are read from their start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record that Kafka still has.
    #[default]
    Earliest,
    /// After the records that are there now.
    Latest,
}

/// The settings of a [`KafkaSource`].
#[derive(Debug, Clone)]
#[must_use]
pub struct SourceOptions {
    name: String,
    isolation: Isolation,
    start: Start,
    batch_events: usize,
    stop: StopToken,
    /// How often a `goes_on` closure is asked during a wait.
    tick: Duration,
}

impl SourceOptions {
    /// `name` and the topic's name are what its cursors are called after. Sources that read topics
    /// of one name from different clusters need different names.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            isolation: Isolation::ReadCommitted,
            start: Start::Earliest,
            batch_events: 10_000,
            stop: StopToken::new(),
            tick: TICK,
        }
    }

    /// Whether records of open and aborted transactions are read too. By default they are not.
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { isolation, ..self }
    }

    /// At the earliest record by default.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// The most events in one put, which also ends at 4 MiB. 10,000 by default.
    pub fn batch_events(self, events: usize) -> Self {
        Self { batch_events: events.max(1), ..self }
    }

    /// Lets `stop` end the source's pauses and its waits for records and for room, and with them a
    /// run or a drain. A request to a broker that is under way still has the topic's time-out.
    pub fn stop_on(self, stop: &StopToken) -> Self {
        Self { stop: stop.clone(), tick: DISCOVERY_INTERVAL, ..self }
    }
}

/// A record that has been read and not yet stored; or, with no event, offsets that hold none.
struct Unstored {
    event: Option<Event>,
    partition: i32,
    next_offset: i64,
}

/// Copies every partition of a topic into a channel, each record once.
///
/// It joins no group and commits nothing to Kafka: the channel's cursors are its only state. While
/// the channel is full it reads no further. After an error it may be called again.
pub struct KafkaSource<C> {
    channel: C,
    topic: Topic,
    options: SourceOptions,
    reading: Option<Reading>,
}

struct Reading {
    consumer: Consumer,
    arrivals: Arrivals,
    /// By partition, the next offset as the channel has it.
    stored: BTreeMap<i32, i64>,
    unstored: VecDeque<Unstored>,
    at_end: BTreeSet<i32>,
    next_discovery: Deadline,
}

impl<C: Channel> KafkaSource<C> {
    /// It connects when it is first asked to copy.
    pub fn new(channel: C, topic: Topic, options: SourceOptions) -> Self {
        Self { channel, topic, options, reading: None }
    }

    /// Copies until every partition has reached its end, or `goes_on` is false, and gives the count.
    /// `goes_on` is asked between batches, with the count so far.
    pub fn drain(&mut self, mut goes_on: impl FnMut(u64) -> bool) -> Result<u64> {
        let (mut total, mut patience) = (0, Deadline::After(self.topic.timeout));
        // A new reading is told of each partition's end afresh.
        self.reading = None;
        while !self.options.stop.is_stopped()
            && goes_on(total)
            && !self.reading.as_ref().is_some_and(Reading::has_caught_up)
        {
            match self.copy(TICK)? {
                0 if self.options.stop.is_stopped() => break,
                0 if patience.remaining().is_zero() => {
                    let timed_out =
                        KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut);
                    return Err(self.kafka_error("read", timed_out));
                }
                0 => {}
                count => (total, patience) = (total + count, Deadline::After(self.topic.timeout)),
            }
        }
        Ok(total)
    }

    /// Copies until `goes_on` is false, riding out outages and a full channel.
    pub fn run(&mut self, goes_on: impl FnMut(u64) -> bool) -> Result<u64> {
        self.run_asking(self.options.tick, goes_on)
    }

    /// Like [`run`](Self::run), until the token given to [`stop_on`](SourceOptions::stop_on) is
    /// stopped.
    pub fn run_until_stopped(&mut self) -> Result<u64> {
        self.run_asking(DISCOVERY_INTERVAL, |_| true)
    }

    /// No wait for records, and no pause, goes longer than `tick` without asking `goes_on`.
    fn run_asking(&mut self, tick: Duration, mut goes_on: impl FnMut(u64) -> bool) -> Result<u64> {
        let (mut total, mut is_failing, mut backoff) = (0, false, BACKOFF);
        let stop = self.options.stop.clone();
        while !stop.is_stopped() && goes_on(total) {
            match self.copy(tick) {
                Ok(count) => (total, is_failing, backoff) = (total + count, false, BACKOFF),
                Err(error)
                    if error.is_full()
                        || matches!(error, Error::Kafka { is_transient: true, .. }) =>
                {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("{error}. Waiting for that to pass");
                    }
                    stop.sleep(backoff.next_pause().min(tick));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(total)
    }

    /// Stores one batch, waiting up to `wait` for its first record. Gives its size.
    pub fn copy(&mut self, wait: Duration) -> Result<u64> {
        let mut reading = self.reading.take().map_or_else(|| self.connect(), Ok)?;
        self.discover(&mut reading)?;
        // What came before a record that cannot be read is still stored.
        let fetched = self.fetch(&mut reading, wait);
        let copied = fetched.and(self.store(&mut reading));
        // After any other failure, only the cursors say for certain where to go on.
        if copied.as_ref().err().is_none_or(Error::is_full) {
            self.reading = Some(reading);
        }
        // A shared channel's owner has been killed, or a wait for room was stopped. The next call reads
        // the batch again.
        match copied {
            Err(Error::Disconnected { .. } | Error::Stopped) => Ok(0),
            copied => copied,
        }
    }

    fn connect(&self) -> Result<Reading> {
        let isolation = match self.options.isolation {
            Isolation::ReadCommitted => "read_committed",
            Isolation::ReadUncommitted => "read_uncommitted",
        };
        let fixed = [
            ("isolation.level", isolation),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
        ];
        // librdkafka wants a group even of a consumer that never joins one.
        let mut consumer = self.topic.consumer("file-channel-source", &fixed)?;
        Ok(Reading {
            arrivals: Arrivals::of(&mut consumer),
            consumer,
            stored: BTreeMap::new(),
            unstored: VecDeque::new(),
            at_end: BTreeSet::new(),
            next_discovery: Deadline::After(Duration::ZERO),
        })
    }

    /// Starts reading partitions that are new to this run. A start that had to be looked up is
    /// stored at once: "latest" looked up again after a crash would skip records.
    fn discover(&self, reading: &mut Reading) -> Result<()> {
        if !reading.next_discovery.remaining().is_zero() {
            return Ok(());
        }
        let Reading { consumer, stored, .. } = reading;
        let failed = |error| self.topic.error("read", error, consumer.context());
        let mut partitions = self.topic.partitions(consumer.client(), consumer.context())?;
        partitions.retain(|partition| !stored.contains_key(partition));
        // A cursor of its own, since an operator may drop any partition's.
        let started = self.cursor("started");
        let is_first_run = self.channel.cursor(&started)?.is_none();
        let from_latest = is_first_run && self.options.start == Start::Latest;

        let (mut tx, mut starts) = (self.channel.begin()?, Vec::new());
        if is_first_run {
            tx.set_cursor(&started, b"")?;
        }
        for partition in partitions {
            let offset = match self.stored_offset(partition)? {
                Some(offset) => offset,
                None => {
                    let bounds =
                        |timeout| consumer.fetch_watermarks(&self.topic.name, partition, timeout);
                    let (low, high) = self.topic.retry("read", consumer.context(), bounds)?;
                    let offset = if from_latest { high } else { low };
                    tx.expect_cursor(&self.cursor(partition), None)?;
                    tx.set_cursor(&self.cursor(partition), offset.to_string().as_bytes())?;
                    offset
                }
            };
            starts.push((partition, offset));
        }
        tx.commit()?;

        let mut added = TopicPartitionList::new();
        for &(partition, offset) in &starts {
            added
                .add_partition_offset(&self.topic.name, partition, Offset::Offset(offset))
                .map_err(failed)?;
        }
        if !starts.is_empty() {
            consumer.incremental_assign(&added).map_err(failed)?;
        }
        stored.extend(starts);
        reading.next_discovery = Deadline::After(DISCOVERY_INTERVAL).started();
        Ok(())
    }

    fn fetch(
        &self,
        Reading { consumer, arrivals, unstored, at_end, .. }: &mut Reading,
        wait: Duration,
    ) -> Result<()> {
        let (mut bytes, is_backed_up) = (0, !unstored.is_empty());
        while !is_backed_up && unstored.len() < self.options.batch_events && bytes < BATCH_BYTES {
            let wait =
                if unstored.is_empty() { wait.min(self.topic.timeout) } else { Duration::ZERO };
            match arrivals.poll(consumer, wait, &self.options.stop) {
                None => break,
                Some(Ok(record)) => {
                    let event = to_event(&record)?;
                    let (partition, next_offset) = (record.partition(), record.offset() + 1);
                    bytes += event.size();
                    at_end.remove(&partition);
                    unstored.push_back(Unstored { event: Some(event), partition, next_offset });
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    at_end.insert(partition);
                    // Past any commit markers, whose expiry would otherwise look like lost records.
                    let positions = consumer.position().unwrap_or_default();
                    let position =
                        positions.find_partition(&self.topic.name, partition).map(|it| it.offset());
                    if let Some(Offset::Offset(next_offset)) = position {
                        unstored.push_back(Unstored { event: None, partition, next_offset });
                    }
                }
                Some(Err(error)) => self.check_consumer_error(error, consumer)?,
            }
        }
        Ok(())
    }

    /// The client gets over lost connections by itself. Anything else ends this reading.
    fn check_consumer_error(&self, error: KafkaError, consumer: &Consumer) -> Result<()> {
        use RDKafkaErrorCode::{AutoOffsetReset, OffsetOutOfRange};
        match error.rdkafka_error_code() {
            _ if is_lost_connection(&error) => Ok(()),
            Some(AutoOffsetReset | OffsetOutOfRange) => {
                let reason = format!(
                    "the topic {} no longer has the records that come next{}. They have expired, or \
                     the topic is not the same. To go on without them, drop the partition's cursor",
                    self.topic.name,
                    consumer.context().take_complaint()
                );
                Err(Error::Kafka { reason, is_transient: false })
            }
            _ => Err(self.topic.error("read", error, consumer.context())),
        }
    }

    /// Stores as much as the channel takes in one transaction, halving it until that fits.
    fn store(&self, Reading { stored, unstored, .. }: &mut Reading) -> Result<u64> {
        let mut count = unstored.len();
        loop {
            let part = || unstored.iter().take(count);
            let events: Vec<Event> = part().filter_map(|record| record.event.clone()).collect();
            let moved =
                part().filter(|record| Some(&record.next_offset) > stored.get(&record.partition));
            let moved: BTreeMap<i32, i64> =
                moved.map(|record| (record.partition, record.next_offset)).collect();
            match self.put(&events, &moved, stored) {
                Ok(()) => {
                    stored.extend(moved);
                    unstored.drain(..count);
                    return Ok(events.len() as u64);
                }
                Err(
                    Error::TransactionFull { .. }
                    | Error::EventTooLarge { .. }
                    | Error::Full { .. },
                ) if count > 1 => count /= 2,
                Err(error @ Error::EventTooLarge { .. }) => {
                    let (partition, offset) = (unstored[0].partition, unstored[0].next_offset - 1);
                    let reason = format!("partition {partition}, offset {offset}: {error}");
                    return Err(Error::Kafka { reason, is_transient: false });
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Comparing the cursors keeps a second source of the same name from storing records twice.
    fn put(
        &self,
        events: &[Event],
        moved: &BTreeMap<i32, i64>,
        stored: &BTreeMap<i32, i64>,
    ) -> Result<()> {
        let mut tx = self.channel.begin()?;
        tx.stop_on(&self.options.stop);
        tx.put_batch(events)?;
        for (partition, offset) in moved {
            let (name, before) =
                (self.cursor(*partition), stored.get(partition).map(i64::to_string));
            tx.expect_cursor(&name, before.as_deref().map(str::as_bytes))?;
            tx.set_cursor(&name, offset.to_string().as_bytes())?;
        }
        tx.commit().map(drop)
    }

    fn cursor(&self, partition: impl fmt::Display) -> String {
        format!(
            "{RESERVED_CURSOR_PREFIX}kafka/{}/{}/{partition}",
            self.options.name, self.topic.name
        )
    }

    fn stored_offset(&self, partition: i32) -> Result<Option<i64>> {
        let name = self.cursor(partition);
        let Some(value) = self.channel.cursor(&name)? else { return Ok(None) };
        let offset = str::from_utf8(&value)
            .ok()
            .and_then(|text| text.parse().ok())
            .filter(|offset| *offset >= 0);
        offset
            .map(Some)
            .ok_or_else(|| Error::invalid(format!("the cursor {name:?} holds no offset: drop it")))
    }

    fn kafka_error(&self, action: &str, error: KafkaError) -> Error {
        let listener = self.reading.as_ref().map(|reading| reading.consumer.context().clone());
        self.topic.error(action, error, &listener.unwrap_or_default())
    }
}

impl Reading {
    fn has_caught_up(&self) -> bool {
        self.unstored.is_empty() && self.at_end.len() == self.stored.len()
    }
}

impl<C> fmt::Debug for KafkaSource<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut source = f.debug_struct("KafkaSource");
        source.field("topic", &self.topic).field("options", &self.options).finish_non_exhaustive()
    }
}
