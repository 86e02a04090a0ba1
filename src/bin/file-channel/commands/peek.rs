use clap::{Args, ValueEnum};
use file_channel::inspect;

use crate::failure::Result;
use crate::format::Format;
use crate::output::{self, Printer, Reader};
use crate::target::Target;

/// Print events without removing them
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Peek {
    #[command(flatten)]
    target: Target,

    /// Print only the oldest N events
    #[arg(short = 'n', value_name = "N")]
    count: Option<usize>,

    /// How an event is printed
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Which events to print
    #[arg(long, value_enum, default_value_t)]
    isolation: Isolation,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Isolation {
    /// Those that are committed and not in a prepared take
    #[default]
    ReadCommitted,
    /// Also those in prepared takes and, last, those in prepared puts
    ReadUncommitted,
}

const AFTER_HELP: &str = "\
It writes nothing, and works while the channel is in use.

Examples:
  file-channel peek spool -n 5
  file-channel peek spool --format jsonl | grep web1";

impl Peek {
    pub fn run(self) -> Result<()> {
        let isolation = match self.isolation {
            Isolation::ReadCommitted => inspect::Isolation::ReadCommitted,
            Isolation::ReadUncommitted => inspect::Isolation::ReadUncommitted,
        };
        let events = inspect::peek(&self.target.dir, &self.target.options()?)?.isolation(isolation);
        let mut printer = Printer::new(self.format);
        let mut pending = Vec::new();
        for event in events.take(self.count.unwrap_or(usize::MAX)) {
            match event {
                Ok(event) => printer.append(&[event], &mut pending),
                Err(error) => return output::print(pending).and(Err(error.into())),
            }
            if output::print_when_full(&mut pending)? == Reader::Gone {
                return Ok(());
            }
        }
        output::print(pending).map(drop)
    }
}
