//! `take` into a file, a pipe or a terminal.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use file_channel::remote::SharedChannel;
use file_channel::{Channel, Error, Transaction};
use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::{Take, after_taking, warn_of_prepared};
use crate::commands::batch_bytes;
use crate::console::{self, counted};
use crate::failure::{Exit, Failure, Result};
use crate::output::{Destination, Printer, Reader};
use crate::signals::{self, GRACE, Stop, TICK};

impl Take {
    pub(super) fn print(&self, channel: &SharedChannel, stop: Stop) -> Result<()> {
        let open = || Destination::open(self.output.as_deref(), self.format.separator());
        let destination = signals::exit_on_signals_during(open)?;
        warn_of_prepared(channel, None)?;
        let to_regular_file = destination.is_regular_file();
        let backlog = channel.stats().available.min(self.count.unwrap_or(u64::MAX));
        let progress = match to_regular_file {
            true => console::events_bar(if self.follow { self.count } else { Some(backlog) }),
            // Whatever reads a pipe is likely to print to the same terminal.
            false => ProgressBar::hidden(),
        };
        let drain = Drain {
            channel: channel.clone(),
            bounds: file_channel::Take::events(self.batch_events(channel))
                .bytes(batch_bytes(self.batch))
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
        let taken = progress.position();
        progress.finish_and_clear();
        outcome.map_err(after_taking(taken))
    }
}

/// Moves batches from a channel to a destination, on one thread or two.
///
/// A thread locks the destination before it lets go of the intake, so batches cannot overtake each
/// other, and keeps it until its commit, so only one is ever handed over but not yet removed.
struct Drain {
    channel: SharedChannel,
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
    /// For a file, a second thread reads the next batch while this one is synced. A client does
    /// without, because of two batches only one could outlive a killed owner. Any other destination
    /// may block for ever, so it gets no more than one batch, and is given up on soon after a signal.
    fn run(self, to_regular_file: bool) -> Result<()> {
        let drain = Arc::new(self);
        let (report, outcomes) = mpsc::channel();
        let mut running = if to_regular_file && drain.channel.is_owner() { 2 } else { 1 };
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
                match tx.commit() {
                    Err(Error::Disconnected { .. }) => console::warn(format_args!(
                        "the channel's owner was killed or reopened it, so {} will be taken a second time",
                        counted(count, "event")
                    )),
                    committed => _ = committed?,
                }
                self.progress.inc(count);
            }
            *turn = Some(destination);
        }
    }
}
