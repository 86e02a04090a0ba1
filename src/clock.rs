//! The time by which events age, come due and lose their leases.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// A smaller disagreement between the two clocks is not worth a record.
const LEAST_STEP_MS: u64 = 1000;

/// A wall clock, which may be set to any time, and a steady one, which cannot.
pub(crate) trait TimeSource: Debug + Send + Sync {
    /// Milliseconds since 1970.
    fn wall_ms(&self) -> u64;
    /// The time since some fixed moment.
    fn elapsed(&self) -> Duration;
}

#[derive(Debug)]
pub(crate) struct SystemClocks(Instant);

impl SystemClocks {
    pub fn new() -> Self {
        Self(Instant::now())
    }
}

impl TimeSource for SystemClocks {
    fn wall_ms(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }
}

/// *Channel time*, in milliseconds. While the channel is open it follows the steady clock, so a step
/// of the wall clock does not move it. The log records the wall clock's offset from it, by which the
/// next open goes on from the right time.
#[derive(Debug, Clone)]
pub(crate) struct ChannelClock {
    source: Arc<dyn TimeSource>,
    start_ms: u64,
    started: Duration,
}

impl ChannelClock {
    /// It starts no earlier than `last_ms`, whatever the wall clock says.
    pub fn new(source: Arc<dyn TimeSource>, offset_ms: i64, last_ms: u64) -> Self {
        let start_ms = source.wall_ms().saturating_add_signed(-offset_ms).max(last_ms);
        Self { start_ms, started: source.elapsed(), source }
    }

    pub fn now(&self) -> u64 {
        self.start_ms + millis(self.source.elapsed().saturating_sub(self.started))
    }

    pub fn wall_ms(&self) -> u64 {
        self.source.wall_ms()
    }

    /// The wall clock's offset, if it is no longer the one that is `recorded`.
    pub fn new_offset(&self, recorded: i64) -> Option<i64> {
        let offset = self.source.wall_ms() as i64 - self.now() as i64;
        (offset.abs_diff(recorded) >= LEAST_STEP_MS).then_some(offset)
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().min(1 << 60) as u64
}

/// The first reading of a millisecond clock at which `delay` has surely passed since it read `now`.
pub(crate) fn after(now: u64, delay: Duration) -> u64 {
    if delay.is_zero() {
        now
    } else {
        now + millis(delay.saturating_add(Duration::from_nanos(999_999))) + 1
    }
}
