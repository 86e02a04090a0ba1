//! A batch as a command's standard input.
//!
//! All of it has left this process before the command starts. So whatever then becomes of `take`,
//! nothing that the command has started finds its input ending in the middle of an event. It stays
//! in memory, because the channel may be encrypted.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::event::PollFlags;

use crate::signals;

/// The argument that makes this program a [feeder](feed).
pub const FEED: &str = "--feed-exec-input";

pub enum BatchInput {
    /// A file in memory, whose position is shared with the command.
    Memory(File),
    /// A pipe from a feeder, where there are no such files or `ulimit -f` forbids one this large.
    Fed(PipeReader),
}

impl BatchInput {
    pub fn new(batch: &[u8]) -> io::Result<Self> {
        in_memory(batch).map(Self::Memory).or_else(|_| start_feeder(batch).map(Self::Fed))
    }

    pub fn stdin(&self) -> io::Result<Stdio> {
        match self {
            Self::Memory(file) => file.try_clone().map(Stdio::from),
            Self::Fed(pipe) => pipe.try_clone().map(Stdio::from),
        }
    }

    pub fn has_unread_bytes(&self) -> io::Result<bool> {
        match self {
            Self::Memory(file) => {
                let (position, metadata) = ((&*file).stream_position()?, file.metadata()?);
                // A command that opens /dev/stdin gets a position of its own, which cannot be seen.
                let was_opened_anew =
                    position == 0 && metadata.accessed()? != SystemTime::UNIX_EPOCH;
                Ok(position < metadata.len() && !was_opened_anew)
            }
            Self::Fed(pipe) => {
                // An empty pipe says nothing until the feeder has written more, or has ended.
                signals::poll(pipe, PollFlags::IN, Duration::from_secs(1))?;
                Ok(rustix::io::ioctl_fionread(pipe)? > 0)
            }
        }
    }
}

#[cfg(target_os = "linux")]
fn in_memory(batch: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("batch", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(batch)?;
    file.rewind()?;
    file.set_times(std::fs::FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH))?;
    Ok(file)
}

#[cfg(not(target_os = "linux"))]
fn in_memory(_: &[u8]) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

fn start_feeder(batch: &[u8]) -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    // In a group of its own, it is spared what is meant for `take` or for the command.
    let mut feeder = Command::new(std::env::current_exe()?)
        .arg(FEED)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(writer)
        .stderr(Stdio::null())
        .spawn()?;
    let given = feeder.stdin.take().map_or(Ok(()), |mut input| input.write_all(batch));
    thread::Builder::new().spawn(move || feeder.wait())?;
    // It writes nothing until it has the whole batch.
    given?;
    while signals::poll(&reader, PollFlags::IN, Duration::MAX)?.is_empty() {}
    match rustix::io::ioctl_fionread(&reader)? {
        0 if !batch.is_empty() => Err(io::Error::other("the process that holds its input ended")),
        _ => Ok(reader),
    }
}

/// Reads all of standard input, and then writes it out for as long as anything can read it.
pub fn feed() -> ExitCode {
    let mut batch = Vec::new();
    let is_fed = signals::stop_token().is_ok()
        && io::stdin().read_to_end(&mut batch).is_ok()
        && super::stdout::print_exactly(batch).is_ok();
    if is_fed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
