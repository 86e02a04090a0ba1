//! The checkpoint: a later snapshot than the newest data file's, to shorten replay.
//!
//! It is overwritten in place and never synced. Nothing depends on it: one that is stale or fails
//! its checksum only means that replay starts earlier.

use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;

use rustix::io::Errno;

use super::Log;
use super::books::Books;
use super::damage::Damage;
use super::directory::CHECKPOINT;
use super::files::judge_snapshot;
use super::format::Position;
use super::format::frame::FrameHeader;
use super::format::snapshot::{self, ENVELOPE_LEN, Envelope};
use super::space::Space;
use super::state::State;
use super::unreadable::{is_media_error, read_around};
use crate::disk::{Disk, DiskFile, OpenMode};
use crate::error::IoContext;
use crate::{Result, SyncPolicy};

/// The log between two checkpoints, and so what an open has to replay.
const BYTES_BETWEEN: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct Checkpointer {
    file: Option<Box<dyn DiskFile>>,
    position: Position,
}

/// The checkpoint in `dir`, if there is an intact one. Only a caller that holds the exclusive
/// lock may `map` it: a map of a file that shrinks kills the process.
pub(super) fn read(disk: &dyn Disk, dir: &Path, map: bool) -> Result<Option<State>> {
    let path = dir.join(CHECKPOINT);
    let content =
        map.then(|| disk.map(&path).ok()).flatten().map_or_else(|| read_copy(disk, &path), Ok);
    match content {
        Ok(content) => {
            let bytes = (*content).as_ref();
            let is_checkpoint =
                Envelope::decode(bytes).is_some_and(|envelope| envelope.stride == 0);
            Ok(judge_snapshot(bytes, &path)?
                .filter(|state| is_checkpoint && state.position.offset > 0))
        }
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => {
            tracing::warn!("going on without {}: {error}", path.display());
            Ok(None)
        }
    }
}

/// A checkpoint that the disk cannot read. It costs no event.
pub(crate) fn unreadable(disk: &dyn Disk, dir: &Path) -> Option<Damage> {
    let path = dir.join(CHECKPOINT);
    read_copy(disk, &path).err().filter(is_media_error)?;
    let len = disk.open(&path, OpenMode::Read).and_then(|file| file.len()).unwrap_or(0);
    Some(Damage::new(path, 0..len, "").unreadable().affecting(0..0))
}

fn read_copy(disk: &dyn Disk, path: &Path) -> io::Result<Box<dyn AsRef<[u8]>>> {
    let file = disk.open(path, OpenMode::Read)?;
    let mut bytes = vec![0; ENVELOPE_LEN];
    let read = |bytes: &mut [u8]| {
        let mut outcome = Ok(());
        read_around(&*file, bytes, 0, |_| outcome = Err(Errno::IO.into())).and(outcome)
    };
    read(&mut bytes)?;
    let len = Envelope::decode(&bytes).map_or(0, |envelope| envelope.len);
    bytes.resize(len.min(file.len()?) as usize, 0);
    read(&mut bytes)?;
    Ok(Box::new(bytes))
}

impl Log {
    /// Syncs the log and writes a checkpoint, unless the last one is still current.
    pub fn checkpoint(&self) -> Result<()> {
        self.checkpoint_with(&mut self.checkpointer.lock())
    }

    pub(super) fn checkpoint_with(&self, checkpointer: &mut Checkpointer) -> Result<()> {
        let state = {
            let _no_append_half_done = self.lock.write();
            let mut books = self.books.lock();
            books.check_writable()?;
            if books.state.position == checkpointer.position {
                return Ok(());
            }
            books.until_checkpoint = self.bytes_between_checkpoints();
            books.state.clone()
        };
        self.sync()?;
        let bytes = snapshot::encode_checkpoint(&state);
        let len = bytes.len() as u64;
        self.with_space(|space| {
            space.expect_snapshots(2 * len.next_multiple_of(4096));
            Ok(())
        })?;

        let path = self.files.home.join(CHECKPOINT);
        let written = checkpointer.write(&*self.files.disk, &path, &bytes, state.key.is_some());
        let written = written.at("write", &path);
        let mut books = self.books.lock();
        // A large state is written less often, so that checkpoints stay a small share of the I/O.
        books.until_checkpoint += (16 * len).saturating_sub(BYTES_BETWEEN);
        match written {
            Ok(()) => {
                checkpointer.position = state.position;
                books.file_counters.checkpoints += 1;
            }
            Err(_) => books.file_counters.checkpoint_errors += 1,
        }
        written
    }

    fn bytes_between_checkpoints(&self) -> u64 {
        // Without a sync on commit, each checkpoint costs a sync of its own.
        let factor = if self.settings.sync == SyncPolicy::Commit { 1 } else { 4 };
        (factor * BYTES_BETWEEN).min(self.settings.file_limit() / 2)
    }

    /// Cursors and prepares can grow the snapshot. They count for more, so that a checkpoint
    /// measures it, and the reserve follows, before the reserve's room for takes is eaten into.
    pub(super) fn count_towards_checkpoint(
        &self,
        books: &mut Books,
        header: &FrameHeader,
        grows: bool,
    ) {
        let mut weight = header.end().offset - header.position.offset;
        if grows {
            let tolerated_growth = Space::takes_room(self.settings.file_limit()) / 8;
            weight +=
                u64::from(header.records.len) * self.bytes_between_checkpoints() / tolerated_growth;
        }
        books.until_checkpoint = books.until_checkpoint.saturating_sub(weight);
    }
}

impl Checkpointer {
    fn write(
        &mut self,
        disk: &dyn Disk,
        path: &Path,
        bytes: &[u8],
        is_encrypted: bool,
    ) -> io::Result<()> {
        let is_first = self.file.is_none();
        let file = self.file.take().map_or_else(|| disk.open(path, OpenMode::Create), Ok)?;
        file.write_all_at(&mut [IoSlice::new(bytes)], 0)?;
        // The end of an older, longer checkpoint may hold plain values.
        if is_encrypted && is_first {
            file.truncate(bytes.len() as u64)?;
        }
        self.file = Some(file);
        Ok(())
    }
}
