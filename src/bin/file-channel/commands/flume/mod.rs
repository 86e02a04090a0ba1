mod check;
mod import;

use clap::{Args, Subcommand};

use crate::failure::Result;

/// Move in from Apache Flume
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Flume {
    #[command(subcommand)]
    step: Step,
}

const AFTER_HELP: &str = "\
Examples:
  file-channel flume check flume.conf
  file-channel flume import spool --config flume.conf
  file-channel flume import spool --checkpoint-dir flume/checkpoint --data-dirs flume/data";

#[derive(Subcommand)]
enum Step {
    Check(check::Check),
    Import(import::Import),
}

impl Flume {
    pub fn run(self) -> Result<()> {
        match self.step {
            Step::Check(command) => command.run(),
            Step::Import(command) => command.run(),
        }
    }
}
