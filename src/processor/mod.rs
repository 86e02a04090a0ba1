//! Routes a source's events into channels: [interceptors](Interceptor) change or drop them, a
//! [`Selector`] chooses their channels, and the required ones keep the batch together.
//!
//! ```
//! use file_channel::processor::{Multiplexing, filter, timestamp};
//! use file_channel::{Channel, ChannelProcessor, Event, FileChannel, MemoryChannel};
//!
//! # let dir = tempfile::tempdir()?;
//! let (archive, alerts) = (FileChannel::open(&dir)?, MemoryChannel::options().open()?);
//! let processor = ChannelProcessor::builder()
//!     .channel("archive", archive.clone())
//!     .channel("alerts", alerts.clone())
//!     .interceptor(filter(|event| !event.body().is_empty()))
//!     .interceptor(timestamp())
//!     .selector(Multiplexing::on("level").default_to(["archive"]).optional("error", ["alerts"]))
//!     .build()?;
//!
//! processor.process_batch([Event::new("up"), Event::new("down").with_header("level", "error")])?;
//! assert_eq!((archive.stats().events, alerts.stats().events), (2, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod delivery;
mod interceptor;
mod selector;

use std::fmt;

pub(crate) use interceptor::with_time;
pub use interceptor::{Interceptor, filter, static_header, timestamp};
pub use selector::{LoadBalancing, Multiplexing, Replicating, Route, Selector};

use self::delivery::{Outlet, Rank, deliver};
use self::selector::Need;
use crate::file::joint::{self, Decided};
use crate::sync::Mutex;
use crate::{Channel, Error, Event, Result};

/// A decision lists the channels that it concerns, and must fit in a cursor.
pub(crate) const MAX_CHANNELS: usize = 128;

/// Puts a source's events into its channels. Threads may share one, and several may share channels.
pub struct ChannelProcessor {
    names: Vec<String>,
    /// By rank, each with its place in `names`.
    outlets: Vec<(usize, Outlet)>,
    selector: Box<dyn Selector>,
    interceptors: Vec<Box<dyn Interceptor>>,
    /// Whether the file channels may hold the remains of a batch. Locked during recovery.
    needs_recovery: Mutex<bool>,
    stats: Mutex<ProcessorStats>,
}

/// What a [`ChannelProcessor`] has done. Counts of events cover only the batches that succeeded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessorStats {
    /// Events given to it.
    pub received: u64,
    /// Events that an interceptor dropped.
    pub filtered: u64,
    /// Events that the selector chose no channel for.
    pub unrouted: u64,
    /// Events that an optional channel failed to store, once for each such channel.
    pub optional_failures: u64,
    /// Batches that gave an error.
    pub failed_batches: u64,
    /// Batches that succeeded, but whose commit had to be finished later.
    pub deferred_batches: u64,
}

/// One channel's events of a batch.
#[derive(Clone, Default)]
struct Share {
    required: Vec<Event>,
    optional: Vec<Event>,
}

impl ChannelProcessor {
    /// Starts with no channels, no interceptors and the [`Replicating`] selector.
    pub fn builder() -> ProcessorBuilder {
        let selector = Box::new(Replicating::default());
        ProcessorBuilder { outlets: Vec::new(), selector, interceptors: Vec::new() }
    }

    /// Processes a batch of one.
    pub fn process(&self, event: Event) -> Result<()> {
        self.process_batch([event])
    }

    /// Intercepts and routes the events, and commits them to the required channels, then to the
    /// optional ones.
    ///
    /// After an error no channel has the batch, so a retry makes no duplicates. There are two
    /// exceptions. After [`Error::CommitUnknown`], all required file channels have it or none has,
    /// once they are reopened and [recovered](Self::recover). [`Error::PartlyCommitted`] names the
    /// channels that have it.
    pub fn process_batch(&self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let mut batch = ProcessorStats::default();
        let outcome = self.route(events, &mut batch).and_then(|all| self.store(&all, &mut batch));
        let mut stats = self.stats.lock();
        outcome.inspect_err(|_| stats.failed_batches += 1)?;
        stats.received += batch.received;
        stats.filtered += batch.filtered;
        stats.unrouted += batch.unrouted;
        stats.optional_failures += batch.optional_failures;
        stats.deferred_batches += batch.deferred_batches;
        Ok(())
    }

    /// Finishes or undoes the batches that a crash or a failure left in the file channels.
    ///
    /// Building the processor does this, and so does the next batch after a failure. Call it to
    /// make such a batch visible when no other is coming.
    pub fn recover(&self) -> Result<()> {
        *self.needs_recovery.lock() = true;
        self.stuck_channels().pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Its counters.
    pub fn stats(&self) -> ProcessorStats {
        *self.stats.lock()
    }

    fn route(
        &self,
        events: impl IntoIterator<Item = Event>,
        stats: &mut ProcessorStats,
    ) -> Result<Vec<Share>> {
        let mut shares = vec![Share::default(); self.names.len()];
        let mut route = Route::new(&self.names);
        for event in events {
            stats.received += 1;
            let mut chain = self.interceptors.iter();
            let Some(event) = chain.try_fold(event, |event, step| step.intercept(event)) else {
                stats.filtered += 1;
                continue;
            };
            self.selector.select(&event, &mut route);
            stats.unrouted += u64::from(route.needs.iter().all(Option::is_none));
            for (share, need) in shares.iter_mut().zip(&mut route.needs) {
                match need.take() {
                    Some(Need::Required) => share.required.push(event.clone()),
                    Some(Need::Optional) => share.optional.push(event.clone()),
                    None => {}
                }
            }
        }
        route.check().map(|()| shares)
    }

    fn store(&self, shares: &[Share], stats: &mut ProcessorStats) -> Result<()> {
        let stuck = self.stuck_channels();
        // A channel gets nothing new while it is behind, so order holds and remains do not pile up.
        let deliver_in_turn = |shares: &[(&Outlet, &[Event])]| {
            let is_wanted = |rank: &Rank| shares.iter().any(|(outlet, _)| outlet.rank == *rank);
            match stuck.iter().find(|(rank, _)| is_wanted(rank)) {
                Some((_, error)) => Err(error.clone()),
                None => deliver(shares),
            }
        };
        let chosen = |part: fn(&Share) -> &[Event]| {
            let all =
                self.outlets.iter().map(move |(index, outlet)| (outlet, part(&shares[*index])));
            all.filter(|(_, events)| !events.is_empty())
        };

        let outcome = deliver_in_turn(&chosen(|share| &share.required).collect::<Vec<_>>());
        if !matches!(outcome, Ok(Decided::Finished)) {
            *self.needs_recovery.lock() = true;
        }
        if let Decided::Unfinished(error) = outcome? {
            tracing::warn!("a batch is stored, and its commit will be finished later: {error}");
            stats.deferred_batches += 1;
        }
        for (outlet, events) in chosen(|share| &share.optional) {
            if let Err(error) = deliver_in_turn(&[(outlet, events)]) {
                let (name, count) = (&outlet.name, events.len());
                tracing::warn!("the optional channel {name:?} missed {count} events: {error}");
                stats.optional_failures += count as u64;
            }
        }
        Ok(())
    }

    /// Recovers if there is reason to, and gives the channels where that failed.
    fn stuck_channels(&self) -> Vec<(Rank, Error)> {
        let mut needs_recovery = self.needs_recovery.lock();
        if !*needs_recovery {
            return Vec::new();
        }
        let files: Vec<_> = self.outlets.iter().filter_map(|(_, outlet)| outlet.file()).collect();
        let leftovers = joint::recover(&files);
        *needs_recovery = leftovers.was_busy || !leftovers.stuck.is_empty();
        leftovers.stuck.into_iter().map(|(id, error)| (Rank::File(id), error)).collect()
    }
}

impl fmt::Debug for ChannelProcessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelProcessor").field("channels", &self.names).finish_non_exhaustive()
    }
}

/// Puts a [`ChannelProcessor`] together.
#[must_use]
pub struct ProcessorBuilder {
    outlets: Vec<Outlet>,
    selector: Box<dyn Selector>,
    interceptors: Vec<Box<dyn Interceptor>>,
}

impl ProcessorBuilder {
    /// Adds a channel, under the name that selectors know it by. There may be 128.
    pub fn channel(mut self, name: impl Into<String>, channel: impl Channel + 'static) -> Self {
        self.outlets.push(Outlet::new(name.into(), Box::new(channel)));
        self
    }

    /// Replaces the selector.
    pub fn selector(self, selector: impl Selector + 'static) -> Self {
        Self { selector: Box::new(selector), ..self }
    }

    /// Adds an interceptor at the end of the chain.
    pub fn interceptor(mut self, interceptor: impl Interceptor + 'static) -> Self {
        self.interceptors.push(Box::new(interceptor));
        self
    }

    /// Checks the names, and [recovers](ChannelProcessor::recover). What cannot be recovered yet,
    /// as on a full disk, is logged and tried again before each batch.
    pub fn build(self) -> Result<ChannelProcessor> {
        let Self { outlets, selector, interceptors } = self;
        if !(1..=MAX_CHANNELS).contains(&outlets.len()) {
            let reason = format!("give a processor 1 to {MAX_CHANNELS} channels");
            return Err(Error::invalid(reason));
        }
        for (index, Outlet { name, rank, .. }) in outlets.iter().enumerate() {
            let is_twin = |other: &&Outlet| other.name == *name || other.rank == *rank;
            if let Some(Outlet { name: twin, .. }) = outlets[..index].iter().find(is_twin) {
                let reason = format!("{name:?} repeats {twin:?}: add each channel and name once");
                return Err(Error::invalid(reason));
            }
        }
        let names: Vec<String> = outlets.iter().map(|outlet| outlet.name.clone()).collect();
        let mut route = Route::new(&names);
        selector.channel_names().into_iter().for_each(|name| route.required(name));
        route.check()?;

        let mut outlets: Vec<_> = outlets.into_iter().enumerate().collect();
        outlets.sort_by(|(_, a), (_, b)| a.rank.cmp(&b.rank));
        let (needs_recovery, stats) = (Mutex::new(true), Mutex::default());
        let processor =
            ChannelProcessor { names, outlets, selector, interceptors, needs_recovery, stats };
        if let Err(error) = processor.recover() {
            tracing::warn!("an earlier batch cannot be finished yet: {error}");
        }
        Ok(processor)
    }
}
