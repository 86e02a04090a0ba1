//! How a driver batches, what it promises, and what it does about failures.

use std::time::Duration;

use super::DurableChannel;
use super::store::Handle;

/// What a driver promises.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Semantic {
    /// Two-phase commit: every event shows at the destination once.
    #[default]
    ExactlyOnce,
    /// The take commits after the destination has. A crash between them repeats a batch.
    AtLeastOnce,
    /// The take commits without waiting for the destination. A failure after that loses a batch.
    None,
}

/// The settings of a [`Driver`](super::Driver) or a [`CoordinatedDriver`](super::CoordinatedDriver).
#[derive(Debug, Clone)]
#[must_use]
pub struct DriverOptions {
    pub(super) name: String,
    pub(super) semantic: Semantic,
    pub(super) batch_events: usize,
    pub(super) batch_bytes: u64,
    pub(super) linger: Duration,
    pub(super) first_backoff: Duration,
    pub(super) longest_backoff: Duration,
    pub(super) dead_letters: Option<Handle>,
}

impl DriverOptions {
    /// `name`, of 1 to 128 bytes, is how the driver knows its own batches after a restart. Keep it
    /// for as long as the destination is the same, and never use it for another.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            semantic: Semantic::default(),
            batch_events: usize::MAX,
            batch_bytes: 4 << 20,
            linger: Duration::ZERO,
            first_backoff: Duration::from_millis(100),
            longest_backoff: Duration::from_secs(30),
            dead_letters: None,
        }
    }

    /// Exactly once by default.
    pub fn semantic(self, semantic: Semantic) -> Self {
        Self { semantic, ..self }
    }

    /// The most events in a batch. By default, and at most, the channel's `transaction-capacity`.
    pub fn batch_events(self, events: usize) -> Self {
        Self { batch_events: events.max(1), ..self }
    }

    /// The size at which a batch ends. It may pass that by one event. 4 MiB by default.
    pub fn batch_bytes(self, bytes: u64) -> Self {
        Self { batch_bytes: bytes.max(1), ..self }
    }

    /// How long a batch that has its first event waits to fill up. By default it does not.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// The pause after an outage, which doubles from `first` up to `longest`. By default from
    /// 100 ms to 30 s.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_backoff: first.min(longest), longest_backoff: longest, ..self }
    }

    /// Where an event goes that the sink rejects for good, with the headers `dead-letter-reason`
    /// and `dead-letter-source` added. Without one, such an event stops the driver.
    pub fn dead_letters(self, channel: &impl DurableChannel) -> Self {
        Self { dead_letters: Some(channel.handle()), ..self }
    }
}
