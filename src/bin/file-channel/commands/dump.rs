use std::ops::ControlFlow;

use clap::Args;
use file_channel::inspect;

use crate::failure::{Exit, Failure, Result};
use crate::output::{self, Written};
use crate::printable;
use crate::target::Target;

/// List the records in the data files
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Dump {
    #[command(flatten)]
    target: Target,
}

const AFTER_HELP: &str = "\
Each line has a file, an offset, a kind of record and its details, with tabs between them.
It writes nothing, and works while the channel is in use. It exits 3 if it has listed damage.

Examples:
  file-channel dump spool | less
  file-channel dump spool | cut -f3 | sort | uniq -c";

impl Dump {
    pub fn run(self) -> Result<()> {
        let mut pending = Vec::new();
        let mut printed = Ok(Written::Arrived);
        let mut damaged = false;
        let listed = inspect::dump(&self.target.dir, &self.target.options()?, |record| {
            damaged |= record.kind == "damage";
            let (file, offset) = (printable::line(&record.file.to_string_lossy()), record.offset);
            let line =
                format!("{file}\t{offset}\t{}\t{}\n", record.kind, printable::line(&record.detail));
            pending.extend_from_slice(line.as_bytes());
            printed = output::print_when_full(&mut pending);
            match printed {
                Ok(Written::Arrived) => ControlFlow::Continue(()),
                _ => ControlFlow::Break(()),
            }
        });
        printed?;
        output::print(pending)?;
        listed?;
        if damaged {
            let advice = "the log has damage: `file-channel verify` tells whether any is needed";
            return Err(Failure::new(Exit::Damage, advice));
        }
        Ok(())
    }
}
