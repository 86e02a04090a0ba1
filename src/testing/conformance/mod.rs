//! Checks that a channel behaves as the [`Channel`] trait promises.

mod model;
mod scenarios;

use std::time::Duration;

use crate::{Channel, Result, WhenFull};

/// A group of promises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Commit, rollback, order, batches, exact bytes, waiting takes and closing.
    Transactions,
    /// One transaction per thread, `transaction_capacity` and `max_event_size`.
    Limits,
    /// `capacity` and `keep_alive`, with room reserved at the put.
    Capacity,
    /// [`WhenFull::DropOldest`].
    DropOldest,
    /// Cursors.
    Cursors,
    /// Ids that rise in commit order and match the receipts.
    Ids,
    /// The counters of attempts and successes.
    Counters,
    /// Many producers and consumers at once.
    Concurrency,
    /// Seeded random calls from three threads, compared with a model after each. It covers order,
    /// capacity and the gauges.
    Model,
}

/// The settings that a channel under test must be made with.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Setup {
    /// The most events held, open transactions included.
    pub capacity: u64,
    /// The most events in a transaction.
    pub transaction_capacity: usize,
    /// The largest size of an event.
    pub max_event_size: u64,
    /// How long a put waits for room.
    pub keep_alive: Duration,
    /// What a put to a full channel does.
    pub when_full: WhenFull,
}

const ROOMY: Setup = Setup {
    capacity: 24,
    transaction_capacity: 20,
    max_event_size: 1000,
    keep_alive: Duration::ZERO,
    when_full: WhenFull::Wait,
};

/// The conformance suite, for channels of your own.
///
/// ```
/// use file_channel::MemoryChannel;
/// use file_channel::testing::{Conformance, Part};
///
/// Conformance::new(|setup| {
///     MemoryChannel::options()
///         .capacity(setup.capacity)
///         .transaction_capacity(setup.transaction_capacity)
///         .max_event_size(setup.max_event_size)
///         .keep_alive(setup.keep_alive)
///         .open()
/// })
/// .without(Part::DropOldest)
/// .run();
/// ```
#[must_use = "nothing is checked until it is run"]
pub struct Conformance<F> {
    open: F,
    left_out: Vec<Part>,
}

impl<C: Channel, F: Fn(Setup) -> Result<C>> Conformance<F> {
    /// Every part, on the new and empty channels that `open` makes.
    pub fn new(open: F) -> Self {
        Self { open, left_out: Vec::new() }
    }

    /// Leaves a part out.
    pub fn without(mut self, part: Part) -> Self {
        self.left_out.push(part);
        self
    }

    /// Runs the parts, printing the name of each check before it starts.
    ///
    /// # Panics
    ///
    /// At the first promise that the channel breaks.
    pub fn run(self) {
        for &(part, name, setup, check) in scenarios::ALL {
            if !self.left_out.contains(&part) {
                println!("{part:?}: {name}");
                let outcome = (self.open)(setup).and_then(|channel| check(&channel));
                outcome.unwrap_or_else(|error| panic!("{part:?}: {name}: {error}"));
            }
        }
    }
}
