//! `take --exec` and `take --to-dir`, which go through the library's sink driver.

use std::fs;
use std::path::Path;
use std::time::Duration;

use file_channel::remote::SharedChannel;
use file_channel::sink::{DirectorySink, Driver, DriverOptions, Semantic, TwoPhaseCommitSink};
use file_channel::{Channel, Error};

use super::{Take, after_taking, warn_of_prepared};
use crate::commands::batch_bytes;
use crate::console;
use crate::failure::{Failure, Result};
use crate::output::{ExecSink, Printer};
use crate::signals::Stop;
use crate::target::with_dead_letters;

/// Under `--follow`, how long a file waits for more events, so that a trickle makes few files.
const FILE_LINGER: Duration = Duration::from_millis(500);

impl Take {
    pub(super) fn run_command(
        &self,
        channel: &SharedChannel,
        command: &str,
        stop: &Stop,
    ) -> Result<()> {
        warn_of_prepared(channel, None)?;
        with_dead_letters(channel, self.dead_letter.as_deref(), stop, |dead_letters| {
            // Runs that share the channel each need a name of their own. A new owner knows none of
            // the names, and may have given this run's to another.
            let (mut number, mut done) = (1, 0);
            loop {
                let (command, printer) = (command.to_owned(), Printer::new(self.format));
                let sink = ExecSink::new(command, self.exec_timeout, stop.clone(), printer);
                let options = self.driver_options(channel, format!("exec-{number}"));
                let options = dead_letters.into_iter().fold(options, DriverOptions::dead_letters);
                let driver =
                    match Driver::new(channel, sink, options.semantic(Semantic::AtLeastOnce)) {
                        Err(Error::NameInUse { .. }) => {
                            number += 1;
                            continue;
                        }
                        driver => driver?,
                    };
                match self.deliver(channel, driver, stop, &mut done) {
                    Err(Error::NameInUse { .. }) => number = 1,
                    outcome => return explain(outcome, stop).map_err(after_taking(done)),
                }
            }
        })
    }

    pub(super) fn fill_directory(
        &self,
        channel: &SharedChannel,
        out: &Path,
        stop: &Stop,
    ) -> Result<()> {
        let resolved = fs::create_dir_all(out).and_then(|()| fs::canonicalize(out));
        let out = resolved.map_err(|cause| Failure::io("create", out.display(), cause))?;
        if fs::canonicalize(channel.dir()).is_ok_and(|dir| dir == out) {
            return Err(Failure::bad_input(
                "--to-dir needs a directory other than the channel's own",
            ));
        }
        let name = driver_name(&out);
        warn_of_prepared(channel, Some(&name))?;
        let mut printer = Printer::new(self.format);
        let sink = DirectorySink::new(out, self.format.extension(), move |events, file| {
            printer.append(events, file)
        });
        let linger = if self.follow { FILE_LINGER } else { Duration::ZERO };
        let options = self.driver_options(channel, name).linger(linger);
        let mut done = 0;
        let outcome = self.deliver(channel, Driver::new(channel, sink, options)?, stop, &mut done);
        explain(outcome, stop).map_err(after_taking(done))
    }

    fn driver_options(&self, channel: &SharedChannel, name: String) -> DriverOptions {
        let options = DriverOptions::new(name).batch_events(self.batch_events(channel));
        options.batch_bytes(batch_bytes(self.batch))
    }

    /// Goes on from `done` events, and counts there.
    fn deliver(
        &self,
        channel: &SharedChannel,
        mut driver: Driver<impl TwoPhaseCommitSink>,
        stop: &Stop,
        done: &mut u64,
    ) -> Result<u64, Error> {
        let (before, wanted) = (*done, self.count.unwrap_or(u64::MAX).saturating_sub(*done));
        let backlog = channel.stats().events.min(wanted);
        let progress = match self.exec {
            // The command is likely to print to the same terminal.
            Some(_) => indicatif::ProgressBar::hidden(),
            None => console::events_bar(if self.follow { self.count } else { Some(backlog) }),
        };
        let goes_on = |count| {
            *done = before + count;
            progress.set_position(*done);
            !stop.requested()
        };
        match self.follow {
            true => driver.run_up_to(wanted, goes_on),
            false => driver.drain_up_to(wanted, goes_on),
        }
    }
}

fn explain(outcome: Result<u64, Error>, stop: &Stop) -> Result<()> {
    match outcome {
        Ok(_) => Ok(()),
        Err(Error::SinkUnavailable { .. }) if stop.requested() => Ok(()),
        Err(error @ Error::Rejected { .. }) => Err(Failure::from(error).leaving(
            "It is at the head of the channel: see --dead-letter and `file-channel drop`",
        )),
        Err(error) => Err(Failure::from(error).leaving("The batch stays in the channel")),
    }
}

/// The same for every run into `out`, so that each settles what the last left in doubt.
fn driver_name(out: &Path) -> String {
    const SHOWN_CHARS: usize = 24;
    let shown: String =
        out.file_name().unwrap_or_default().to_string_lossy().chars().take(SHOWN_CHARS).collect();
    format!("to-dir/{shown}-{:08x}", crc32fast::hash(out.as_os_str().as_encoded_bytes()))
}
