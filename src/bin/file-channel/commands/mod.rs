//! One module for each command.

mod bench;
mod completions;
mod drop;
mod dump;
mod flume;
#[cfg(feature = "kafka")]
mod kafka;
mod peek;
mod put;
mod repair;
mod resolve;
mod serve;
mod status;
mod take;
mod verify;

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{Subcommand, ValueEnum};
use file_channel::inspect;

use crate::failure::Result;

/// Ends what an override prints without `--apply`.
const UNCHANGED: &str = "nothing has been changed: add --apply to do this\n";

#[derive(Subcommand)]
pub enum Command {
    Put(put::Put),
    Take(take::Take),
    Peek(peek::Peek),
    Status(status::Status),
    Verify(verify::Verify),
    Dump(dump::Dump),
    Repair(repair::Repair),
    Drop(drop::Drop),
    Resolve(resolve::Resolve),
    Serve(serve::Serve),
    Flume(flume::Flume),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Kafka),
    Bench(bench::Bench),
    Completions(completions::Completions),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Put(command) => command.run(),
            Self::Take(command) => command.run(),
            Self::Peek(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Dump(command) => command.run(),
            Self::Repair(command) => command.run(),
            Self::Drop(command) => command.run(),
            Self::Resolve(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Flume(command) => command.run(),
            #[cfg(feature = "kafka")]
            Self::Kafka(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}

/// The size at which a batch ends, however few events it has. The default shares a sync well and
/// keeps memory small; whoever asks for a count is given more room to reach it.
fn batch_bytes(asked_events: Option<NonZeroUsize>) -> u64 {
    if asked_events.is_some() { 16 << 20 } else { 3 << 20 }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    // To humantime `5M` is five months.
    let parsed =
        humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && !text.contains('M'));
    parsed.ok_or("give a duration such as 500ms, 30s or 5m")
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Isolation {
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
