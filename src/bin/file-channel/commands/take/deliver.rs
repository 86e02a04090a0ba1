//! `take --exec` and `take --to-dir`, which go through the library's sink driver.

use std::fs;
use std::path::Path;
use std::time::Duration;

use file_channel::sink::{DirectorySink, Driver, DriverOptions, Semantic, TwoPhaseCommitSink};
use file_channel::{Channel, Error, FileChannel};

use super::{Take, warn_of_prepared};
use crate::commands::batch_bytes;
use crate::console;
use crate::failure::{Failure, Result};
use crate::output::{ExecSink, Printer};
use crate::signals::Stop;

/// Under `--follow`, how long a file waits for more events, so that a trickle makes few files.
const FILE_LINGER: Duration = Duration::from_millis(500);

impl Take {
    pub(super) fn run_command(
        &self,
        channel: &FileChannel,
        command: &str,
        stop: &Stop,
    ) -> Result<()> {
        warn_of_prepared(channel, None)?;
        let sink = ExecSink::new(
            command.to_owned(),
            self.exec_timeout,
            stop.clone(),
            Printer::new(self.format),
        );
        let mut options = DriverOptions::new("exec").semantic(Semantic::AtLeastOnce);
        if let Some(dir) = &self.dead_letter {
            options = options.dead_letters(FileChannel::open(dir)?);
        }
        self.deliver(channel, sink, options, stop)
    }

    pub(super) fn fill_directory(
        &self,
        channel: &FileChannel,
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
        self.deliver(channel, sink, DriverOptions::new(name).linger(linger), stop)
    }

    fn deliver(
        &self,
        channel: &FileChannel,
        sink: impl TwoPhaseCommitSink,
        options: DriverOptions,
        stop: &Stop,
    ) -> Result<()> {
        let options =
            options.batch_events(self.batch_events(channel)).batch_bytes(batch_bytes(self.batch));
        let mut driver = Driver::new(channel, sink, options)?;
        let wanted = self.count.unwrap_or(u64::MAX);
        let backlog = channel.stats().events.min(wanted);
        let progress = match self.exec {
            // The command is likely to print to the same terminal.
            Some(_) => indicatif::ProgressBar::hidden(),
            None => console::events_bar(if self.follow { self.count } else { Some(backlog) }),
        };
        let goes_on = |done| {
            progress.set_position(done);
            !stop.requested()
        };
        let outcome = match self.follow {
            true => driver.run_up_to(wanted, goes_on),
            false => driver.drain_up_to(wanted, goes_on),
        };
        match outcome {
            Ok(_) => Ok(()),
            Err(Error::SinkUnavailable { .. }) if stop.requested() => Ok(()),
            Err(error @ Error::Rejected { .. }) => Err(Failure::from(error).leaving(
                "It is at the head of the channel: see --dead-letter and `file-channel drop`",
            )),
            Err(error) => Err(Failure::from(error).leaving("The batch stays in the channel")),
        }
    }
}

/// The same for every run into `out`, so that each settles what the last left in doubt.
fn driver_name(out: &Path) -> String {
    const SHOWN_CHARS: usize = 24;
    let shown: String =
        out.file_name().unwrap_or_default().to_string_lossy().chars().take(SHOWN_CHARS).collect();
    format!("to-dir/{shown}-{:08x}", crc32fast::hash(out.as_os_str().as_encoded_bytes()))
}
