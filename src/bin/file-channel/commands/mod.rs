//! One module for each command.

mod bench;
mod completions;
mod drop;
mod dump;
mod peek;
mod put;
mod repair;
mod resolve;
mod status;
mod take;
mod verify;

use std::num::NonZeroUsize;

use clap::Subcommand;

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
