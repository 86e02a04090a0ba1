//! Where `take` sends events, and what it takes for them to have arrived there.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use file_channel::{Backoff, StopToken};
use rustix::event::PollFlags;

use super::pipe::Gauge;
use super::stdout::{Written, outcome_of};
use crate::failure::{Failure, Result};
use crate::signals;

pub struct Destination {
    file: File,
    kind: Kind,
    /// `None` for standard output.
    path: Option<PathBuf>,
    separator: u8,
}

#[derive(Clone, Copy)]
enum Kind {
    /// Has the bytes once they are synced.
    Regular,
    /// Has them once its reader has read them.
    Pipe(Gauge),
    /// A terminal, a socket or a device, of which no more can be known than that they were written.
    Other,
}

impl Destination {
    /// Opens `path` for appending, or else standard output. A named pipe waits for its reader.
    pub fn open(path: Option<&Path>, separator: u8) -> Result<Self> {
        Self::try_open(path, separator).map_err(|cause| Failure::io("open", name(path), cause))
    }

    fn try_open(path: Option<&Path>, separator: u8) -> io::Result<Self> {
        let mut file = match path {
            Some(path) => File::options().append(true).create(true).open(path)?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let kind = match file.metadata()?.file_type() {
            kind if kind.is_file() => Kind::Regular,
            kind if kind.is_fifo() => Kind::Pipe(Gauge::for_pipe(&file)?),
            _ => Kind::Other,
        };
        if matches!(kind, Kind::Regular) {
            sync_directory_of(path.unwrap_or(Path::new("/dev/stdout")))?;
            if path.and_then(last_byte).is_some_and(|last| last != separator) {
                file.write_all(&[separator])?;
            }
        }
        Ok(Self { file, kind, path: path.map(Path::to_owned), separator })
    }

    /// Whether a hand-over ends by itself, rather than when some reader chooses.
    pub fn is_regular_file(&self) -> bool {
        matches!(self.kind, Kind::Regular)
    }

    /// Stops `stop` when the reader leaves, so that a wait for events does not outlast it.
    pub fn stop_when_reader_leaves(&self, stop: StopToken) -> Result<()> {
        if self.is_regular_file() {
            return Ok(());
        }
        let failed = |cause| Failure::io("watch", name(self.path.as_deref()), cause);
        let file = self.file.try_clone().map_err(failed)?;
        let watch = move || {
            while let Ok(state) = signals::poll(&file, PollFlags::empty(), Duration::MAX) {
                if state.intersects(PollFlags::ERR | PollFlags::HUP) {
                    stop.stop();
                }
                if !state.is_empty() {
                    return;
                }
            }
        };
        thread::Builder::new().spawn(watch).map(drop).map_err(failed)
    }

    /// Gives [`Written::Arrived`] only once all of `bytes` have arrived.
    pub fn hand_over(&mut self, bytes: &[u8]) -> Result<Written> {
        let outcome = match self.kind {
            Kind::Regular => self.append_and_sync(bytes),
            Kind::Pipe(gauge) => self.write(bytes).and_then(|()| self.wait_until_read(gauge)),
            Kind::Other => self.write(bytes),
        };
        outcome_of(outcome)
            .map_err(|cause| Failure::io("write to", name(self.path.as_deref()), cause))
    }

    fn append_and_sync(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.was_rotated()? {
            *self = Self::try_open(self.path.as_deref(), self.separator)?;
        }
        let (mut rest, len_before) = (bytes, self.file.metadata()?.len());
        while !rest.is_empty() {
            match self.file.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => rest = &rest[count..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    let _ = self.take_back((bytes.len() - rest.len()) as u64, len_before);
                    return Err(error);
                }
            }
        }
        self.file.sync_data()
    }

    /// Cuts off the part of a batch that was written, which may end in part of an event, unless
    /// something else has written to the file meanwhile.
    fn take_back(&mut self, written: u64, len_before: u64) -> io::Result<()> {
        if written > 0 && self.file.metadata()?.len() == len_before + written {
            self.file.set_len(len_before)?;
            self.file.seek(SeekFrom::End(0))?;
        }
        Ok(())
    }

    fn was_rotated(&self) -> io::Result<bool> {
        let Some(path) = &self.path else { return Ok(false) };
        let open = self.file.metadata()?;
        match fs::metadata(path) {
            Ok(named) => Ok((named.dev(), named.ino()) != (open.dev(), open.ino())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Like `write_all`, but also for an output that the parent process left non-blocking.
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    signals::poll(&self.file, PollFlags::OUT, Duration::MAX)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Nothing wakes a writer when its pipe runs empty, so this looks, less and less often.
    fn wait_until_read(&self, gauge: Gauge) -> io::Result<()> {
        let mut backoff = Backoff::new(Duration::from_micros(20), Duration::from_millis(10));
        loop {
            let reader = self.watch_reader(backoff.next_pause());
            // Counted after the wait, because a reader may read everything and then leave.
            if (gauge.unread)(&self.file)? == 0 {
                let is_sure = gauge.outlasts_reader;
                return if is_sure { Ok(()) } else { self.watch_reader(Duration::ZERO) };
            }
            reader?;
        }
    }

    /// Fails as a write would if the reader has left, or leaves within `timeout`.
    fn watch_reader(&self, timeout: Duration) -> io::Result<()> {
        let state = signals::poll(&self.file, PollFlags::empty(), timeout)?;
        if state.intersects(PollFlags::ERR | PollFlags::HUP) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }
}

fn name(path: Option<&Path>) -> String {
    path.map_or_else(|| "standard output".to_owned(), |path| path.display().to_string())
}

/// `None` for a file that is empty or may only be written.
fn last_byte(path: &Path) -> Option<u8> {
    let file = File::open(path).ok()?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, file.metadata().ok()?.len().checked_sub(1)?).ok()?;
    Some(byte[0])
}

/// Makes the file's name as durable as its content, whoever created it. A file with no name, or in
/// a directory that may not be read, has to do without.
fn sync_directory_of(path: &Path) -> io::Result<()> {
    let directory = fs::canonicalize(path).ok().and_then(|path| File::open(path.parent()?).ok());
    match directory.map_or(Ok(()), |directory| directory.sync_all()) {
        // Some file systems have no such thing as syncing a directory.
        Err(e) if matches!(e.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}
