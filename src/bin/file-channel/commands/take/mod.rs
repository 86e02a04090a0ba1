mod deliver;
mod print;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use clap::Args;
use file_channel::remote::SharedChannel;

use crate::console::{self, counted};
use crate::failure::{Failure, Result};
use crate::format::Format;
use crate::signals::{self, Stop, TICK};
use crate::target::{self, Target};

/// Print events and remove them, until the channel is empty
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Take {
    #[command(flatten)]
    target: Target,

    /// Stop after N events
    #[arg(short = 'n', value_name = "N")]
    count: Option<u64>,

    /// Wait for more events when the channel is empty, and for DIR if it does not exist yet
    #[arg(long)]
    follow: bool,

    /// Append to FILE instead of printing, and reopen it when it has been rotated
    #[arg(long, value_name = "FILE", group = "destination")]
    output: Option<PathBuf>,

    /// Write each batch as a file in OUT, exactly once
    #[arg(long, value_name = "OUT", group = "destination")]
    to_dir: Option<PathBuf>,

    /// Give each batch to `sh -c CMD` as input: exit 0 accepts it, 65 rejects an event for good
    #[arg(long, value_name = "CMD", group = "destination")]
    exec: Option<String>,

    /// Count a command that runs longer than this, such as 30s, as failed
    #[arg(long, value_name = "TIME", requires = "exec", value_parser = super::duration)]
    exec_timeout: Option<Duration>,

    /// Move events that the command rejects to the channel in this directory, and go on
    #[arg(long, value_name = "DIR", requires = "exec")]
    dead_letter: Option<PathBuf>,

    /// How an event is printed
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Take up to N events in a transaction [default: transaction-capacity]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
}

const AFTER_HELP: &str = "\
A batch is removed only once a file has synced it, or a pipe's reader has read all of it.
A reader such as `head` throws away some of what it reads: use -n, or `peek`, instead.

Examples:
  file-channel take spool -n 10
  file-channel take spool --follow --output all.log
  file-channel take spool --follow --to-dir archive
  file-channel take spool --follow --exec 'curl -sSf --data-binary @- localhost:8080'
  file-channel take spool --format jsonl | file-channel put other --format jsonl";

impl Take {
    pub fn run(self) -> Result<()> {
        let stop = Stop::on_signals()?;
        let channel = signals::exit_on_signals_during(|| {
            if self.follow { self.open_when_created() } else { self.target.open() }
        })?;
        let outcome = match (&self.exec, &self.to_dir) {
            (Some(command), _) => self.run_command(&channel, command, &stop),
            (_, Some(out)) => self.fill_directory(&channel, out, &stop),
            (None, None) => self.print(&channel, stop.clone()),
        };
        outcome.and(target::close(&channel, &stop))
    }

    fn open_when_created(&self) -> Result<SharedChannel> {
        let (options, dir) = (self.target.options()?, &self.target.dir);
        if is_vacant(dir) {
            console::note(format_args!("waiting for a channel at {}", dir.display()));
        }
        while is_vacant(dir) {
            thread::sleep(TICK);
        }
        target::join(dir, &options)
    }

    fn batch_events(&self, channel: &SharedChannel) -> usize {
        self.batch.map_or(usize::MAX, NonZeroUsize::get).min(channel.transaction_capacity())
    }
}

/// Adds to a failure how far the run had come.
fn after_taking(count: u64) -> impl FnOnce(Failure) -> Failure {
    move |failure| failure.leaving(format_args!("This run took {}", counted(count, "event")))
}

/// Whether nothing has been put at `dir` yet, be it a channel or anything else.
fn is_vacant(dir: &Path) -> bool {
    match fs::read_dir(dir) {
        Ok(entries) => entries
            .flatten()
            .all(|entry| matches!(entry.file_name().to_str(), Some("channel.toml" | "lost+found"))),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}

/// Leaves out those that this run's own `driver` is about to decide.
pub(super) fn warn_of_prepared(channel: &SharedChannel, driver: Option<&str>) -> Result<()> {
    let mut prepared = channel.prepared()?;
    prepared.retain(|tx| driver.is_none_or(|name| !tx.owner.ends_with(name)));
    if !prepared.is_empty() {
        console::warn(format_args!(
            "{} cannot be taken, being in {} still undecided; `file-channel status` has the list",
            counted(prepared.iter().map(|tx| tx.puts + tx.takes).sum(), "event"),
            counted(prepared.len() as u64, "prepared transaction"),
        ));
    }
    Ok(())
}
