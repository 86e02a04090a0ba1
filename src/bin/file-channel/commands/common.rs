//! Arguments and wording that several commands share.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::ValueEnum;
use file_channel::{Backoff, inspect};

/// The pauses after a put that may wait was refused at once, as it is when no take could make room.
pub const ROOM_RETRY: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

/// Ends what an override prints without `--apply`.
pub const UNCHANGED: &str = "nothing has been changed: add --apply to do this\n";

/// The size at which a batch ends, however few events it has. The default shares a sync well and
/// keeps memory small; whoever asks for a count is given more room to reach it.
pub fn batch_bytes(asked_events: Option<NonZeroUsize>) -> u64 {
    if asked_events.is_some() { 16 << 20 } else { 3 << 20 }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    // To humantime `5M` is five months.
    let parsed =
        humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && !text.contains('M'));
    parsed.ok_or("give a duration such as 500ms, 30s or 5m")
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Isolation {
    /// Leave out what is in undecided or aborted transactions
    #[default]
    ReadCommitted,
    /// Include what can be read of them
    ReadUncommitted,
}

impl From<Isolation> for inspect::Isolation {
    fn from(isolation: Isolation) -> Self {
        match isolation {
            Isolation::ReadCommitted => Self::ReadCommitted,
            Isolation::ReadUncommitted => Self::ReadUncommitted,
        }
    }
}
