//! A shell command as the destination of `take`.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use file_channel::sink::{Batch, Fate, InDoubt, TwoPhaseCommitSink};
use file_channel::{Bytes, Error, Event, Result, StopToken};
use rustix::process::{Pid, Signal, kill_process_group};

use super::batch_input::BatchInput;
use super::printer::Printer;
use crate::console::{self, counted};
use crate::signals::GRACE;

/// `EX_DATAERR` of sysexits.h.
const REJECTED: i32 = 65;

/// Runs the command once per batch. Its success is the commit, so it delivers at least once.
pub struct ExecSink {
    command: String,
    timeout: Option<Duration>,
    stop: StopToken,
    printer: Printer,
    input: Vec<u8>,
    events: u64,
}

impl ExecSink {
    pub fn new(
        command: String,
        timeout: Option<Duration>,
        stop: StopToken,
        printer: Printer,
    ) -> Self {
        Self { command, timeout, stop, printer, input: Vec::new(), events: 0 }
    }

    fn run(&mut self) -> io::Result<ExitStatus> {
        let input = BatchInput::new(&self.input)?;
        let mut command = Command::new("sh");
        command.args(["-c", "--", &self.command]).stdin(input.stdin()?);
        if self.timeout.is_some() {
            // So that a time-out ends what the shell started too. It also cuts off the terminal.
            command.process_group(0);
        }
        let mut child = command.spawn()?;
        let outcome = self.wait(&mut child);
        if outcome.is_err() {
            if self.timeout.is_some() {
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            }
            child.kill()?;
            child.wait()?;
        }
        // The exit status decides, since a command may have good reason to stop reading.
        if outcome.as_ref().is_ok_and(ExitStatus::success)
            && input.has_unread_bytes().unwrap_or(false)
        {
            console::warn(format_args!(
                "the command exited 0 without reading all of its batch of {}, which counts as \
                 delivered. If it handles one event at a time, use --batch 1",
                counted(self.events, "event")
            ));
        }
        outcome
    }

    fn wait(&self, child: &mut Child) -> io::Result<ExitStatus> {
        let (started, mut signalled) = (Instant::now(), None);
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if self.timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
                return Err(io::Error::other("it ran past --exec-timeout"));
            }
            if self.stop.is_stopped()
                && signalled.get_or_insert_with(Instant::now).elapsed() >= GRACE
            {
                return Err(io::Error::other("it was still running after a signal"));
            }
            thread::sleep(
                (started.elapsed() / 8)
                    .clamp(Duration::from_micros(100), Duration::from_millis(20)),
            );
        }
    }
}

impl TwoPhaseCommitSink for ExecSink {
    fn begin(&mut self, _: &Batch) -> Result<()> {
        self.input.clear();
        self.events = 0;
        Ok(())
    }

    fn write(&mut self, events: &[Event]) -> Result<()> {
        self.printer.append(events, &mut self.input);
        self.events += events.len() as u64;
        Ok(())
    }

    fn pre_commit(&mut self) -> Result<Bytes> {
        Ok(Bytes::new())
    }

    fn commit(&mut self, _: &Batch) -> Result<()> {
        let reason = match self.run() {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) if status.code() == Some(REJECTED) => {
                return Err(Error::Rejected {
                    event: None,
                    reason: format!("the command exited {REJECTED}"),
                });
            }
            Ok(status) => format!("the command ended with {status}"),
            Err(cause) => format!("the command failed: {cause}"),
        };
        Err(Error::SinkUnavailable { reason })
    }

    fn abort(&mut self, _: &Batch) -> Result<()> {
        Ok(())
    }

    // At least once prepares nothing, so nothing is ever in doubt.
    fn recover(&mut self, _: &InDoubt) -> Result<Vec<Fate>> {
        Ok(Vec::new())
    }
}
