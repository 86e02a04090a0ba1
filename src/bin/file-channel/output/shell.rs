//! Running the command of `take --exec`.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use file_channel::StopToken;
use rustix::process::{Pid, Signal, kill_process_group};

use super::batch_input::BatchInput;
use crate::signals::{self, GRACE};

/// `EX_DATAERR` of sysexits.h.
pub const REJECTED: i32 = 65;

pub struct ShellCommand {
    command: String,
    timeout: Option<Duration>,
    stop: StopToken,
}

/// One run of a [`ShellCommand`].
pub struct Running<'a> {
    command: &'a ShellCommand,
    child: Child,
    input: BatchInput,
}

pub struct Ended {
    pub status: ExitStatus,
    pub has_unread_input: bool,
}

impl ShellCommand {
    pub fn new(command: String, timeout: Option<Duration>, stop: StopToken) -> Self {
        Self { command, timeout, stop }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_stopped() || signals::stop_requested()
    }

    pub fn start(&self, input: &[u8], variables: &[(&str, String)]) -> io::Result<Running<'_>> {
        let input = BatchInput::new(input)?;
        let mut command = Command::new("sh");
        command.args(["-c", "--", &self.command]).stdin(input.stdin()?);
        command.envs(variables.iter().cloned());
        if self.timeout.is_some() {
            // So that a time-out ends what the shell started too. It also cuts off the terminal.
            command.process_group(0);
        }
        Ok(Running { command: self, child: command.spawn()?, input })
    }
}

impl Running<'_> {
    /// Waits for its end. It is killed at its time-out, or soon after a signal.
    pub fn finish(mut self) -> io::Result<Ended> {
        let outcome = self.wait();
        if outcome.is_err() {
            if self.command.timeout.is_some() {
                let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            }
            self.child.kill()?;
            self.child.wait()?;
        }
        let status = outcome?;
        let has_unread_input = status.success() && self.input.has_unread_bytes().unwrap_or(false);
        Ok(Ended { status, has_unread_input })
    }

    fn wait(&mut self) -> io::Result<ExitStatus> {
        let (started, mut signalled) = (Instant::now(), None);
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            if self.command.timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
                return Err(io::Error::other("it ran past --exec-timeout"));
            }
            if self.command.stop.is_stopped()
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
