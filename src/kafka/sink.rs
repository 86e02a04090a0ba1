//! The sink: the channel prepares, Kafka decides, and a marker in the same transaction records it.
//!
//! A producer cannot resume a transaction after a restart. It can fence the old producer, which
//! makes the outcome final, and the marker then says which it was. The marker is the batch's token,
//! stored as the offset metadata of a consumer group that nobody joins.

use std::fmt;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};

use super::Topic;
use super::producer::Producer;
use super::topic::Consumer;
use crate::sink::{Batch, Fate, InDoubt, Semantic, TwoPhaseCommitSink};
use crate::{Error, Event, Result};

/// An idle sink writes its marker again this often. That keeps the marker from expiring, and
/// lets the sink notice a successor.
const REMARK_INTERVAL: Duration = Duration::from_secs(30);

/// Delivers to a topic through a [`Driver`](crate::sink::Driver), by default exactly once.
///
/// Consumers must set `isolation.level=read_committed`, which Java's do not by default, or they also
/// see batches that were aborted. The header `key` becomes the record's key, and order holds within
/// each partition.
pub struct KafkaSink {
    topic: Topic,
    id: String,
    producer: Option<Producer>,
    /// In the marker's group.
    consumer: Option<Consumer>,
    /// The token of the open transaction.
    open: String,
    /// The marker that this sink last read or wrote, and when it was written.
    marked: Option<(String, Instant)>,
    is_fenced: bool,
}

impl KafkaSink {
    /// `id` names the producer and its marker in the cluster. Keep it across restarts, and give it
    /// to no other sink: the [channel's id](crate::FileChannel::id) is a good one.
    pub fn new(topic: Topic, id: impl Into<String>) -> Self {
        let id = format!("file-channel-{}", id.into());
        Self {
            topic,
            id,
            producer: None,
            consumer: None,
            open: String::new(),
            marked: None,
            is_fenced: false,
        }
    }

    /// Runs `step`, and notices if it failed because this sink has been replaced.
    fn produce<T>(
        &mut self,
        step: impl FnOnce(&mut Producer, Option<&Consumer>) -> Result<T>,
    ) -> Result<T> {
        self.check_not_fenced()?;
        let producer = self.producer.as_mut();
        let producer = producer.ok_or_else(|| Error::invalid("the sink has not been recovered"))?;
        step(producer, self.consumer.as_ref())
            .map_err(|error| self.check_not_fenced().err().unwrap_or_else(|| escalate(error)))
    }

    /// A sink that has been fenced stays so: connecting again would fence its successor in turn.
    fn check_not_fenced(&mut self) -> Result<()> {
        self.is_fenced |= self.producer.as_ref().is_some_and(Producer::is_fenced);
        if !self.is_fenced {
            return Ok(());
        }
        let reason = format!(
            "Kafka has fenced {}: another sink has started with this id, or this one stalled past \
             the transaction time-out. Nothing is lost; start it again once it is the only one",
            self.id
        );
        Err(Error::SinkFailed { reason })
    }

    fn reconnect(&mut self, is_transactional: bool) -> Result<()> {
        self.check_not_fenced()?;
        self.producer = None;
        let producer = Producer::connect(&self.topic, is_transactional.then_some(&*self.id));
        self.producer = Some(producer.map_err(escalate)?);
        Ok(())
    }

    /// Only `read_committed` waits for a transaction that is still being completed.
    fn read_marker(&mut self, isolation: &str) -> Result<Option<String>> {
        let consumer = self.topic.consumer(&self.id, &[("isolation.level", isolation)])?;
        let read = |timeout: Duration| {
            let mut wanted = TopicPartitionList::new();
            wanted.add_partition(&self.topic.name, 0);
            let found = consumer.committed_offsets(wanted, timeout)?;
            let entries = found.elements();
            entries.iter().try_for_each(|entry| entry.error())?;
            let present = entries.iter().find(|entry| matches!(entry.offset(), Offset::Offset(_)));
            Ok(present.map(|entry| entry.metadata().to_owned()))
        };
        let marker = self.topic.retry("read the marker on", consumer.context(), read);
        self.consumer = Some(consumer);
        marker.map_err(escalate)
    }

    /// The marker as it shows without waiting, unless it is out of date.
    fn glance_at_marker(&mut self, doubt: &InDoubt) -> Result<Option<String>> {
        Ok(self.read_marker("read_uncommitted")?.filter(|marker| !is_behind(marker, doubt)))
    }

    fn add_marker(&mut self, token: &str) -> Result<()> {
        let mut offsets = TopicPartitionList::new();
        let mut entry = offsets.add_partition(&self.topic.name, 0);
        entry.set_metadata(token);
        entry.set_offset(Offset::Offset(0)).map_err(|error| Error::invalid(error.to_string()))?;
        self.produce(|producer, group| match group {
            Some(group) if producer.is_transactional => producer.add_offsets(offsets, group),
            _ => Ok(()),
        })
    }

    /// Commits a transaction that holds nothing but the marker.
    fn write_marker(&mut self, token: String) -> Result<()> {
        self.produce(|producer, _| producer.begin())?;
        self.add_marker(&token)?;
        self.produce(|producer, _| producer.commit())?;
        self.marked = Some((token, Instant::now()));
        Ok(())
    }

    fn check_own(&self, marker: Option<&String>, last: &String, doubt: &InDoubt) -> Result<()> {
        let is_own = |marker: &String| {
            marker == last || doubt.batches.iter().any(|batch| batch.token == *marker)
        };
        let Some(marker) = marker.filter(|marker| !is_own(marker)) else { return Ok(()) };
        let reason = format!(
            "the last batch of {} in Kafka is {marker}, and in the channel {last}. Another sink \
             uses this id, or one side has been restored. To go on regardless, choose a new id",
            self.id
        );
        Err(Error::SinkFailed { reason })
    }
}

fn first_marker(doubt: &InDoubt) -> String {
    format!("{}-start", doubt.channel)
}

/// Whether `marker` is from before the channel's last batch. No successor writes such a one, but it
/// still shows while a broker that has restarted is completing the last commit.
fn is_behind(marker: &str, doubt: &InDoubt) -> bool {
    let is_earlier = |last: &String| marker.starts_with(&doubt.channel) && marker < last.as_str();
    marker == first_marker(doubt) || doubt.last_token.as_ref().is_some_and(is_earlier)
}

/// What will not pass by itself must stop the driver, not make it retry.
fn escalate(error: Error) -> Error {
    match error {
        Error::Kafka { is_transient: false, reason } | Error::InvalidArgument { reason } => {
            Error::SinkFailed { reason }
        }
        other => other,
    }
}

impl TwoPhaseCommitSink for KafkaSink {
    fn begin(&mut self, batch: &Batch) -> Result<()> {
        let is_transactional = batch.semantic == Semantic::ExactlyOnce;
        if self
            .producer
            .as_ref()
            .is_none_or(|producer| producer.is_transactional != is_transactional)
        {
            self.reconnect(is_transactional)?;
        }
        self.open.clone_from(&batch.token);
        self.produce(|producer, _| producer.begin())
    }

    fn write(&mut self, events: &[Event]) -> Result<()> {
        self.produce(|producer, _| events.iter().try_for_each(|event| producer.send(event)))
    }

    // Sent any sooner, the marker would find the last transaction still closing, and back off.
    fn pre_commit(&mut self) -> Result<Bytes> {
        self.produce(|producer, _| producer.wait_for_deliveries())?;
        self.add_marker(&self.open.clone()).map(|()| Bytes::new())
    }

    fn commit(&mut self, batch: &Batch) -> Result<()> {
        self.produce(|producer, _| producer.commit())?;
        self.marked = (batch.semantic == Semantic::ExactlyOnce)
            .then(|| (batch.token.clone(), Instant::now()));
        Ok(())
    }

    fn abort(&mut self, batch: &Batch) -> Result<()> {
        // This finds out whether the sink has been fenced. A new producer aborts what it could not.
        let _ = self.produce(|producer, _| producer.abort());
        self.reconnect(batch.semantic == Semantic::ExactlyOnce)
    }

    fn recover(&mut self, doubt: &InDoubt) -> Result<Vec<Fate>> {
        if doubt.semantic != Semantic::ExactlyOnce && doubt.batches.is_empty() {
            return self.reconnect(false).map(|()| Vec::new());
        }
        let last = doubt.last_token.clone().unwrap_or_else(|| first_marker(doubt));
        if self.marked.is_some() {
            // An outage may have hidden that a successor took over, and it must be left alone.
            self.check_not_fenced()?;
            let marker = self.glance_at_marker(doubt)?;
            self.check_own(marker.as_ref(), &last, doubt)?;
        }
        self.reconnect(true)?;
        let marker = match self.read_marker("read_committed") {
            // A broker that was killed can leave the marker pending for good, until it is written
            // again. That is safe only if no batch's fate depends on it.
            Err(error @ Error::Kafka { .. }) if doubt.batches.is_empty() => {
                let marker = self.glance_at_marker(doubt)?;
                tracing::warn!(
                    "{error}. No batch is in doubt, so the sink goes on without waiting"
                );
                marker
            }
            Err(Error::Kafka { reason, is_transient }) => {
                let reason = format!(
                    "{reason}. If that lasts while the brokers are up, look for the prepared batch \
                     in the topic, and decide with `file-channel resolve`"
                );
                return Err(Error::Kafka { reason, is_transient });
            }
            settled => settled?,
        };
        self.check_own(marker.as_ref(), &last, doubt)?;

        if let (None, Some(batch)) = (&marker, doubt.batches.first()) {
            let reason = format!(
                "Kafka has no marker for {}, so the fate of batch {} is unknown. Look for its events \
                 in the topic, and decide with `file-channel resolve`",
                self.id, batch.token
            );
            return Err(Error::SinkFailed { reason });
        }
        let committed =
            doubt.batches.iter().position(|batch| Some(&batch.token) == marker.as_ref());
        // Writing it again starts its time to expiry afresh.
        self.write_marker(marker.unwrap_or(last))?;
        let fate = |index| if Some(index) <= committed { Fate::Committed } else { Fate::Lost };
        Ok((0..doubt.batches.len()).map(fate).collect())
    }

    fn idle(&mut self) -> Result<()> {
        match self.marked.clone() {
            Some((token, written)) if written.elapsed() >= REMARK_INTERVAL => {
                self.write_marker(token)
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for KafkaSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSink")
            .field("topic", &self.topic)
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_earlier_marker_of_the_same_channel_is_behind() {
        let doubt = |last_token: Option<&str>| InDoubt {
            channel: "bb".into(),
            driver: "kafka".into(),
            semantic: Semantic::ExactlyOnce,
            last_token: last_token.map(Into::into),
            batches: Vec::new(),
        };
        let markers = ["bb-start", "bb-01-f", "bb-21-0", "bb-41-0", "aa-01-0"];
        let behind = |last| markers.map(|marker| is_behind(marker, &doubt(last)));
        assert_eq!(behind(Some("bb-21-0")), [true, true, false, false, false]);
        assert_eq!(behind(None), [true, false, false, false, false]);
    }
}
