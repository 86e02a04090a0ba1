//! A shell command as the destination of `take`.

use std::io;
use std::process::ExitStatus;

use file_channel::sink::{Batch, Fate, InDoubt, TwoPhaseCommitSink};
use file_channel::{Bytes, Error, Event, Result};

use super::printer::Printer;
use super::shell::{REJECTED, ShellCommand};
use crate::console::{self, counted};

/// Runs the command once per batch. Its success is the commit, so it delivers at least once.
pub struct ExecSink {
    command: ShellCommand,
    printer: Printer,
    input: Vec<u8>,
    events: u64,
}

impl ExecSink {
    pub fn new(command: ShellCommand, printer: Printer) -> Self {
        Self { command, printer, input: Vec::new(), events: 0 }
    }

    fn run(&mut self) -> io::Result<ExitStatus> {
        let ended = self.command.start(&self.input, &[])?.finish()?;
        // The exit status decides, since a command may have good reason to stop reading.
        if ended.has_unread_input {
            console::warn(format_args!(
                "the command exited 0 without reading all of its batch of {}, which counts as \
                 delivered. If it handles one event at a time, use --batch 1",
                counted(self.events, "event")
            ));
        }
        Ok(ended.status)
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
