//! A shell command as the destination of `take`.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{mem, thread};

use file_channel::sink::{Batch, Fate, InDoubt, TwoPhaseCommitSink};
use file_channel::{Bytes, Error, Event, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Printer;
use crate::signals::{GRACE, Stop};

/// `EX_DATAERR` of sysexits.h.
const REJECTED: i32 = 65;

/// Runs the command once per batch. Its success is the commit, so it delivers at least once.
pub struct ExecSink {
    command: String,
    timeout: Option<Duration>,
    stop: Stop,
    printer: Printer,
    input: Vec<u8>,
}

impl ExecSink {
    pub fn new(command: String, timeout: Option<Duration>, stop: Stop, printer: Printer) -> Self {
        Self { command, timeout, stop, printer, input: Vec::new() }
    }

    fn run(&mut self) -> io::Result<ExitStatus> {
        let mut command = Command::new("sh");
        command.args(["-c", "--", &self.command]).stdin(Stdio::piped());
        if self.timeout.is_some() {
            // So that a time-out ends what the shell started too. It also cuts off the terminal.
            command.process_group(0);
        }
        let mut child = command.spawn()?;
        let outcome = self.feed(&mut child).and_then(|()| self.wait(&mut child));
        if outcome.is_err() {
            if self.timeout.is_some() {
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            }
            child.kill()?;
            child.wait()?;
        }
        outcome
    }

    /// On a thread, since the command may never read. Only its exit status says how it went.
    fn feed(&mut self, child: &mut Child) -> io::Result<()> {
        let (pipe, input) = (child.stdin.take(), mem::take(&mut self.input));
        thread::Builder::new().spawn(move || pipe.map(|mut pipe| pipe.write_all(&input))).map(drop)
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
            if self.stop.requested()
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
        Ok(())
    }

    fn write(&mut self, events: &[Event]) -> Result<()> {
        self.printer.append(events, &mut self.input);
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
