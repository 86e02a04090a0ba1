use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::Args;
use file_channel::{Channel, Error, FileChannel};
use indicatif::ProgressBar;
use parking_lot::Mutex;

use crate::console::{self, counted};
use crate::failure::{Exit, Failure, Result};
use crate::format::Format;
use crate::output::{Destination, Printer, Reader};
use crate::signals::{self, Stop, TICK};
use crate::target::Target;

/// How long after a signal a reader may take to finish the batch, before it is rolled back.
const GRACE: Duration = Duration::from_secs(1);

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
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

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
  file-channel take spool --format jsonl | file-channel put other --format jsonl";

impl Take {
    pub fn run(self) -> Result<()> {
        let stop = Stop::on_signals()?;
        let (channel, destination) = signals::exit_on_signals_during(|| {
            let channel =
                if self.follow { self.open_when_created()? } else { self.target.open()? };
            Ok((channel, Destination::open(self.output.as_deref(), self.format.separator())?))
        })?;
        warn_of_prepared(&channel)?;
        let progress = self.progress_bar(&channel, &destination);
        let to_regular_file = destination.is_regular_file();
        let batch_events = self.batch.map_or(usize::MAX, NonZeroUsize::get);
        let drain = Drain {
            channel: Box::new(channel.clone()),
            bounds: file_channel::Take::events(batch_events.min(channel.transaction_capacity()))
                .bytes(super::batch_bytes(self.batch))
                .wait(if self.follow { TICK } else { Duration::ZERO }),
            follow: self.follow,
            stop,
            progress: progress.clone(),
            intake: Mutex::new(Intake {
                wanted: self.count.unwrap_or(u64::MAX),
                printer: Printer::new(self.format),
            }),
            destination: Mutex::new(Some(destination)),
        };
        let outcome = drain.run(to_regular_file);
        progress.finish_and_clear();
        outcome.and(channel.close().map_err(Failure::from))
    }

    fn open_when_created(&self) -> Result<FileChannel> {
        let (options, dir) = (self.target.options()?, &self.target.dir);
        if !is_vacant(dir) {
            return Ok(options.open(dir)?);
        }
        console::note(format_args!("waiting for a channel at {}", dir.display()));
        loop {
            thread::sleep(TICK);
            // Trying to open it too early could hold the lock just as its creator wants it.
            if !is_vacant(dir) {
                match options.open(dir) {
                    Err(Error::Locked { .. }) => {}
                    opened => return Ok(opened?),
                }
            }
        }
    }

    fn progress_bar(&self, channel: &dyn Channel, destination: &Destination) -> ProgressBar {
        // Whatever reads a pipe is likely to print to the same terminal.
        if !destination.is_regular_file() {
            return ProgressBar::hidden();
        }
        let backlog = channel.stats().available.min(self.count.unwrap_or(u64::MAX));
        console::events_bar(if self.follow { self.count } else { Some(backlog) })
    }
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

fn warn_of_prepared(channel: &FileChannel) -> Result<()> {
    let prepared = channel.prepared()?;
    if !prepared.is_empty() {
        console::warn(format_args!(
            "{} cannot be taken, being in {} still undecided; `file-channel status` has the list",
            counted(prepared.iter().map(|tx| tx.puts + tx.takes).sum(), "event"),
            counted(prepared.len() as u64, "prepared transaction"),
        ));
    }
    Ok(())
}

/// Moves batches from a channel to a destination, on one thread or two.
///
/// A thread locks the destination before it lets go of the intake, so batches cannot overtake each
/// other, and keeps it until its commit, so only one is ever handed over but not yet removed.
struct Drain {
    channel: Box<dyn Channel>,
    bounds: file_channel::Take,
    follow: bool,
    stop: Stop,
    progress: ProgressBar,
    intake: Mutex<Intake>,
    /// `None` once a batch has failed, since no later one may follow it.
    destination: Mutex<Option<Destination>>,
}

struct Intake {
    wanted: u64,
    printer: Printer,
}

impl Drain {
    /// For a file, a second thread reads the next batch while this one is synced. Any other
    /// destination may block for ever, so it gets no more than one batch, and is given up on soon
    /// after a signal.
    fn run(self, to_regular_file: bool) -> Result<()> {
        let drain = Arc::new(self);
        let (report, outcomes) = mpsc::channel();
        let mut running = if to_regular_file { 2 } else { 1 };
        for _ in 0..running {
            let (drain, report) = (Arc::clone(&drain), report.clone());
            let spawned = thread::Builder::new().spawn(move || report.send(drain.move_batches()));
            spawned.map_err(|cause| Failure::io("start", "a thread", cause))?;
        }
        drop(report);
        let (mut overall, mut signalled) = (Ok(()), None);
        while running > 0 {
            match outcomes.recv_timeout(TICK) {
                Ok(outcome) => (overall, running) = (overall.and(outcome), running - 1),
                Err(RecvTimeoutError::Timeout) if to_regular_file || !drain.stop.requested() => {}
                Err(RecvTimeoutError::Timeout) => {
                    if signalled.get_or_insert_with(Instant::now).elapsed() >= GRACE {
                        break;
                    }
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::new(Exit::Other, "taking ended unexpectedly"));
                }
            }
        }
        overall
    }

    fn move_batches(&self) -> Result<()> {
        let mut printed = Vec::new();
        loop {
            let mut intake = self.intake.lock();
            if intake.wanted == 0 || self.stop.requested() {
                return Ok(());
            }
            let mut bounds = self.bounds;
            bounds.max_events = intake.wanted.min(bounds.max_events as u64) as usize;
            let mut tx = self.channel.begin()?;
            let events = tx.take_batch(bounds).inspect_err(|_| intake.wanted = 0)?;
            let count = events.len() as u64;
            if count == 0 && !self.follow {
                return Ok(());
            }
            intake.wanted -= count;
            printed.clear();
            intake.printer.append(&events, &mut printed);

            let mut turn = self.destination.lock();
            drop(intake);
            let Some(mut destination) = turn.take() else { return Ok(()) };
            let reader = destination.hand_over(&printed);
            if reader.map_err(|e| e.leaving("The batch stays in the channel"))? == Reader::Gone {
                return Ok(());
            }
            if count > 0 {
                tx.commit()?;
                self.progress.inc(count);
            }
            *turn = Some(destination);
        }
    }
}
