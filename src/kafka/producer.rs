//! A producer that accounts for every record, since a commit does not.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Message};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext, PurgeConfig};
use rdkafka::{ClientContext, TopicPartitionList};

use super::record::Record;
use super::topic::{Consumer, Listener, Topic};
use crate::sync::{Mutex, thread};
use crate::wait::Deadline;
use crate::{Error, Event, Result};

/// rdkafka's own flush looks every 100 ms, which would bound a sink to ten batches a second.
const POLL: Duration = Duration::from_micros(200);
/// Lets librdkafka's own time-out come first, since its error says more.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Reports {
    listener: Listener,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    reported: u64,
    failure: Option<KafkaError>,
    /// By partition, the offset after the last record delivered.
    ends: BTreeMap<i32, i64>,
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, report: &DeliveryResult<'_>, (): ()) {
        let mut tally = self.tally.lock();
        tally.reported += 1;
        match report {
            Ok(record) => _ = tally.ends.insert(record.partition(), record.offset() + 1),
            // A rejection says most: it is what makes the records around it fail too.
            Err((error, _)) if is_rejection(error) => tally.failure = Some(error.clone()),
            Err((error, _)) => _ = tally.failure.get_or_insert_with(|| error.clone()),
        }
    }
}

fn is_rejection(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
    matches!(
        error.rdkafka_error_code(),
        Some(InvalidRecord | MessageBatchTooLarge | MessageSizeTooLarge)
    )
}

pub(super) struct Producer {
    client: Arc<BaseProducer<Reports>>,
    topic: Topic,
    pub is_transactional: bool,
    sent: u64,
}

impl Producer {
    /// With a transactional id, this fences every earlier producer of that id and settles its last
    /// transaction.
    pub fn connect(topic: &Topic, transactional_id: Option<&str>) -> Result<Self> {
        let defaults = [
            // Java clients put a key in the same partition as this partitioner does.
            ("partitioner", "murmur2_random"),
            ("linger.ms", "1"),
            ("retry.backoff.ms", "10"),
            // An outage brings a new producer anyway, and a second bootstrap strands `add_offsets`.
            ("metadata.recovery.strategy", "none"),
        ];
        let mut fixed = vec![("enable.idempotence", "true")];
        fixed.extend(transactional_id.map(|id| ("transactional.id", id)));
        let client = Arc::new(topic.connect(Reports::default(), &defaults, &fixed)?);
        let is_transactional = transactional_id.is_some();
        let producer = Self { client, topic: topic.clone(), is_transactional, sent: 0 };

        let found = topic.partitions(producer.client.client(), &producer.reports().listener);
        if let Err(Error::Kafka { reason, is_transient }) = found {
            let reason = format!("{reason}{}", producer.complaint());
            return Err(Error::Kafka { reason, is_transient });
        }
        producer.in_transaction("start transactions on", |client| {
            client.init_transactions(topic.timeout)
        })?;
        Ok(producer)
    }

    pub fn begin(&self) -> Result<()> {
        *self.reports().tally.lock() = Tally { reported: self.sent, ..Tally::default() };
        self.in_transaction("begin a transaction on", |client| client.begin_transaction())
    }

    pub fn send(&mut self, event: &Event) -> Result<()> {
        let Record { key, value, headers } = event.into();
        let mut record: BaseRecord<'_, [u8], [u8]> = BaseRecord::to(&self.topic.name);
        (record.key, record.payload, record.headers) = (key.as_deref(), value, headers);
        let mut deadline = Deadline::After(self.topic.timeout);
        loop {
            match self.client.send(record) {
                Ok(()) => break,
                Err((error, unsent))
                    if error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull) =>
                {
                    record = unsent;
                    self.poll(&mut deadline)?;
                }
                // A transaction that a broker's rejection has doomed refuses every later record.
                Err((error, _)) => {
                    return self.wait_for_deliveries().and(Err(self.error("send to", error)));
                }
            }
        }
        self.sent += 1;
        Ok(())
    }

    /// Succeeds only if the brokers have every record sent so far.
    pub fn wait_for_deliveries(&self) -> Result<()> {
        let mut deadline = Deadline::After(self.topic.timeout);
        while self.reports().tally.lock().reported < self.sent {
            self.poll(&mut deadline)?;
        }
        let failure = self.reports().tally.lock().failure.clone();
        let Some(error) = failure else { return Ok(()) };
        // Records are also purged as the echo of what doomed their transaction. Beginning another
        // changes nothing, and is refused with that cause.
        let is_echo = self.is_transactional
            && error.rdkafka_error_code() == Some(RDKafkaErrorCode::PurgeQueue);
        let cause = is_echo.then(|| self.client.begin_transaction().err()).flatten();
        Err(self.error("deliver to", cause.unwrap_or(error)))
    }

    /// By partition, the offset after the last record of this transaction.
    pub fn ends(&self) -> Vec<(i32, i64)> {
        self.reports().tally.lock().ends.clone().into_iter().collect()
    }

    /// Makes `group`'s offsets part of the transaction. After an error this producer must not be
    /// used again.
    ///
    /// librdkafka ignores the time-out while it waits for the group's coordinator, and may wait for
    /// good (its issues 5456 and 5511). So the call gets a thread that can be left behind. That
    /// commits nothing, and the next producer fences it.
    pub fn add_offsets(&self, offsets: TopicPartitionList, group: &Consumer) -> Result<()> {
        let group =
            group.group_metadata().ok_or_else(|| Error::invalid("the consumer has no group"))?;
        let (client, timeout) = (Arc::clone(&self.client), self.topic.timeout);
        let (answer, answered) = mpsc::channel();
        let add =
            move || answer.send(client.send_offsets_to_transaction(&offsets, &group, timeout));
        let started = std::thread::Builder::new().name("kafka-marker".into()).spawn(add);
        started.map_err(|cause| Error::io("start a thread for", &self.topic.name, cause))?;
        self.in_transaction("mark a transaction on", |_| {
            let timed_out = Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::OperationTimedOut));
            answered.recv_timeout(timeout + GRACE).unwrap_or(timed_out)
        })
    }

    /// After an error the outcome is unknown, and this producer must not be used again.
    pub fn commit(&self) -> Result<()> {
        self.in_transaction("commit to", |client| client.commit_transaction(self.topic.timeout))
    }

    /// A rejected record leaves a gap in the producer's sequence numbers, which would doom its next
    /// transaction. So it must not be used again after this.
    pub fn abort(&self) -> Result<()> {
        self.client.purge(PurgeConfig::default().queue());
        // The reports have to be served before the abort, and no longer matter.
        if let Err(error) = self.wait_for_deliveries()
            && self.reports().tally.lock().reported < self.sent
        {
            return Err(error);
        }
        self.in_transaction("abort on", |client| client.abort_transaction(self.topic.timeout))
    }

    /// Whether the brokers have ended this producer's turn, in favour of another's.
    pub fn is_fenced(&self) -> bool {
        use RDKafkaErrorCode::{Fenced, InvalidProducerEpoch, ProducerFenced};
        let fatal = self.client.client().fatal_error();
        matches!(fatal, Some((Fenced | InvalidProducerEpoch | ProducerFenced, _)))
    }

    fn in_transaction(
        &self,
        action: &str,
        call: impl FnOnce(&BaseProducer<Reports>) -> KafkaResult<()>,
    ) -> Result<()> {
        if !self.is_transactional {
            return Ok(());
        }
        call(&self.client).map_err(|error| self.error(action, error))
    }

    /// Serves one report, or waits a moment for one. The deadline starts again with each.
    fn poll(&self, deadline: &mut Deadline) -> Result<()> {
        let before = self.reports().tally.lock().reported;
        self.client.poll(Duration::ZERO);
        if self.reports().tally.lock().reported > before {
            *deadline = Deadline::After(self.topic.timeout);
        } else if deadline.remaining().is_zero() {
            return Err(
                self.error("deliver to", KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut))
            );
        } else {
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn reports(&self) -> &Reports {
        self.client.context()
    }

    /// What the client has said on the side, which is heard only by polling.
    fn complaint(&self) -> String {
        self.client.poll(Duration::from_millis(1));
        self.reports().listener.take_complaint()
    }

    fn error(&self, action: &str, error: KafkaError) -> Error {
        if is_rejection(&error) {
            return Error::Rejected { event: None, reason: error.to_string() };
        }
        self.client.poll(Duration::from_millis(1));
        self.topic.error(action, error, &self.reports().listener)
    }
}
