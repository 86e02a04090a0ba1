//! The records that a Kafka channel has fetched, and which of them are still owed a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::kafka::Topic;
use crate::kafka::record::to_event;
use crate::kafka::topic::{Consumer, is_lost_connection};
use crate::{Error, Event, Result};

#[derive(Clone)]
pub(super) struct Fetched {
    pub event: Event,
    /// Its turn among all that this channel has fetched.
    sequence: u64,
    partition: i32,
    offset: i64,
}

#[derive(Default)]
struct Partition {
    /// Fetched, and not in a committed take.
    owed: BTreeSet<i64>,
    /// After the last record fetched.
    next: i64,
    /// Its end has been seen since it was assigned.
    has_been_read: bool,
}

pub(super) struct Inbox {
    consumer: Consumer,
    topic: Topic,
    /// `None` until the group has given out its partitions.
    assigned: Option<BTreeMap<i32, Partition>>,
    available: BTreeMap<u64, Fetched>,
    next_sequence: u64,
    /// What was fetched before this sequence belongs to an assignment that has been revoked.
    valid_from: u64,
    failure: Option<Error>,
}

impl Inbox {
    pub fn join(topic: &Topic, group: &str) -> Result<Self> {
        let fixed = [
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "earliest"),
            ("enable.partition.eof", "true"),
        ];
        let consumer = topic.consumer(group, &fixed)?;
        consumer
            .subscribe(&[&topic.name])
            .map_err(|error| topic.error("subscribe to", error, consumer.context()))?;
        let available = BTreeMap::new();
        Ok(Self {
            consumer,
            topic: topic.clone(),
            assigned: None,
            available,
            next_sequence: 0,
            valid_from: 0,
            failure: None,
        })
    }

    /// The number and the size of the events that a take could have.
    pub fn available(&self) -> (u64, u64) {
        (self.available.len() as u64, self.available.values().map(|it| it.event.size()).sum())
    }

    pub fn next_size(&self) -> Option<u64> {
        self.available.first_key_value().map(|(_, fetched)| fetched.event.size())
    }

    pub fn pop(&mut self) -> Option<Fetched> {
        self.available.pop_first().map(|(_, fetched)| fetched)
    }

    pub fn give_back(&mut self, taken: impl Iterator<Item = Fetched>) {
        let valid = taken.filter(|fetched| fetched.sequence >= self.valid_from);
        self.available.extend(valid.map(|fetched| (fetched.sequence, fetched)));
    }

    /// Whether it has read what was there when it joined, and up to `ends` in its own partitions.
    pub fn has_caught_up(&self, ends: &mut BTreeMap<i32, i64>) -> bool {
        self.forget_reached(ends);
        let is_read =
            |(id, partition): (&i32, &Partition)| partition.has_been_read && !ends.contains_key(id);
        self.assigned.as_ref().is_some_and(|assigned| assigned.iter().all(is_read))
    }

    /// A rebalance makes it forget how far it has come, so ends must not outlast being reached.
    pub fn forget_reached(&self, ends: &mut BTreeMap<i32, i64>) {
        let next = |id: &i32| self.assigned.as_ref().and_then(|all| all.get(id)).map(|it| it.next);
        ends.retain(|id, end| next(id).is_none_or(|next| next < *end));
    }

    /// Waits for one thing from Kafka. False if nothing came.
    ///
    /// After an error the client may have passed over a record. So nothing more is fetched, and once
    /// what came before is settled, the inbox [is spent](Self::is_spent) and must be replaced.
    pub fn poll(&mut self, wait: Duration) -> Result<bool> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.try_poll(wait).inspect_err(|error| self.failure = Some(error.clone()))
    }

    pub fn is_spent(&self) -> bool {
        let mut partitions = self.assigned.iter().flatten();
        self.failure.is_some() && partitions.all(|(_, partition)| partition.owed.is_empty())
    }

    fn try_poll(&mut self, wait: Duration) -> Result<bool> {
        let polled = self.consumer.poll(wait);
        let polled =
            polled.map(|record| record.map(|it| (to_event(&it), it.partition(), it.offset())));
        self.follow_rebalance()?;
        let assigned = self.assigned.as_mut();
        match polled {
            None => return Ok(false),
            Some(Ok((event, partition, offset))) => {
                let Some(state) = assigned.and_then(|all| all.get_mut(&partition)) else {
                    return Ok(true);
                };
                let event = event?;
                state.owed.insert(offset);
                state.next = offset + 1;
                let sequence = self.next_sequence;
                self.available.insert(sequence, Fetched { event, sequence, partition, offset });
                self.next_sequence += 1;
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                assigned
                    .and_then(|all| all.get_mut(&partition))
                    .into_iter()
                    .for_each(|it| it.has_been_read = true);
            }
            Some(Err(error)) if is_lost_connection(&error) => {}
            Some(Err(error)) => {
                return Err(self.topic.error("read", error, self.consumer.context()));
            }
        }
        Ok(true)
    }

    /// After a rebalance Kafka delivers again from the committed offsets, so all else is forgotten.
    fn follow_rebalance(&mut self) -> Result<()> {
        let Some(has_assigned) = self.consumer.context().rebalanced.lock().take() else {
            return Ok(());
        };
        (self.assigned, self.valid_from) = (None, self.next_sequence);
        self.available.clear();
        if has_assigned {
            let assignment = self.consumer.assignment();
            let assignment = assignment
                .map_err(|error| self.topic.error("read", error, self.consumer.context()))?;
            let ids = assignment.elements().into_iter().map(|entry| entry.partition());
            self.assigned = Some(ids.map(|id| (id, Partition::default())).collect());
        }
        Ok(())
    }

    /// Moves each partition's offset up to its oldest record that is still owed.
    pub fn commit(&mut self, taken: &[Fetched]) -> Result<()> {
        let is_valid = taken.iter().all(|fetched| fetched.sequence >= self.valid_from);
        let Some(assigned) = self.assigned.as_mut().filter(|_| is_valid) else {
            let reason =
                "the group has rebalanced, so these events will be delivered again".to_owned();
            return Err(Error::Kafka { reason, is_transient: true });
        };
        let mut owed: BTreeMap<i32, BTreeSet<i64>> = BTreeMap::new();
        for Fetched { partition, offset, .. } in taken {
            let before = || assigned.get(partition).map(|it| it.owed.clone()).unwrap_or_default();
            owed.entry(*partition).or_insert_with(before).remove(offset);
        }
        let mut offsets = TopicPartitionList::new();
        let listed = owed.iter().try_for_each(|(id, owed)| {
            let next =
                owed.first().copied().or(assigned.get(id).map(|it| it.next)).unwrap_or_default();
            offsets.add_partition_offset(&self.topic.name, *id, Offset::Offset(next))
        });
        listed.and_then(|()| self.consumer.commit(&offsets, CommitMode::Sync)).map_err(
            |error| {
                let cause = self.topic.error("commit offsets on", error, self.consumer.context());
                Error::CommitUnknown { cause: cause.into() }
            },
        )?;
        owed.into_iter().for_each(|(id, owed)| assigned.entry(id).or_default().owed = owed);
        Ok(())
    }
}
