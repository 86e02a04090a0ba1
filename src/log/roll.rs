//! Making room at the end of the log: growing the active file, or starting the next.

use std::io::IoSlice;

use super::Log;
use super::format::Position;
use super::format::frame::{FrameHeader, Section};
use super::format::record::{Records, Verdict};
use super::format::snapshot::{self, SECTOR_LEN};
use super::space::{Need, Purpose, Space};
use super::state::State;
use super::writer::{ActiveFile, Writer};
use crate::disk::DiskFile;
use crate::error::IoContext;
use crate::{Error, Result};

/// Kept free at the end of every file, so that sealing it never needs a new block.
pub(super) const SEAL_ROOM: u64 = 64;
/// Files grow by their own size, within these bounds.
const MIN_STEP: u64 = 64 << 10;
const MAX_STEP: u64 = 8 << 20;
/// Unused space that a finished file may keep, since giving it back costs a system call.
const SLACK: u64 = 64 << 10;

/// A longer frame must be at the start of its file. That bounds how far an open has to look past
/// a bad frame to tell damage from a torn tail.
pub(super) const LONG_FRAME: u64 = (4 << 20) + (64 << 10);

/// Whether a file whose frames start at `frames_start` holds nothing much before `offset`.
pub(super) fn is_at_start(offset: u64, frames_start: u64) -> bool {
    offset < frames_start + SECTOR_LEN
}

impl Log {
    /// Whether `len` more bytes go in the active file, which is grown for them if need be.
    pub(super) fn fit(&self, writer: &mut Writer, tail: Position, len: u64) -> Result<bool> {
        let Some(active) = &mut writer.active else { return Ok(false) };
        let (needed, limit) = (tail.offset + len + SEAL_ROOM, active.limit);
        // A frame beyond the limit goes at the start of a file, and makes that larger.
        if (needed > limit || len > LONG_FRAME) && !is_at_start(tail.offset, active.start) {
            return Ok(false);
        }
        if needed > active.allocated {
            let wanted = (needed + active.allocated.clamp(MIN_STEP, MAX_STEP)).min(limit);
            let grow = |space: &mut Space| space.grow(tail.file, &*active.handle, needed, wanted);
            match self.with_space(grow).or_else(|error| self.after_reclaim(error, grow)) {
                Ok(allocated) => active.allocated = allocated,
                Err(error) if error.is_full() || error.is_file_too_large() => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    /// The size at which a file that starts with this much of snapshots rotates.
    pub(super) fn limit_after(&self, snapshots_len: u64) -> u64 {
        // Under `max-bytes`, small files would spend most of it on snapshots and on rounding to
        // blocks. So they grow with the backlog until that is a small share, or until one of them
        // would no longer fit in the margin that puts leave.
        let backlog = self.books.lock().room.usage.sealed;
        let economical = (64 * (snapshots_len + 8192)).min(backlog / 4);
        let economical = self.settings.max_bytes.map_or(0, |max| economical.min(max / 32));
        // In any case a file must not fill with snapshots alone.
        self.settings.file_limit().max(economical).max(2 * snapshots_len)
    }

    /// Goes on in a new file with room for a frame of `len` bytes. Nothing may be staged.
    pub(super) fn roll(&self, writer: &mut Writer, len: u64, purpose: Purpose) -> Result<()> {
        self.sync()?;
        self.check_landmarks(writer)?;
        let mut state = self.books.lock().state.clone();
        state.predecessor = writer.active.as_ref().map(|_| state.position);
        // Where files are large enough to afford it, one bad page spares the other copy.
        let alignment = if self.settings.file_limit() >= 64 << 10 { 4096 } else { SECTOR_LEN };
        let start = snapshot::encode_file_start(&state, writer.next_file, alignment);

        let start_len = start.len() as u64;
        let needed = start_len + len + SEAL_ROOM;
        let pace = if purpose == Purpose::Fill { state.position.offset } else { 0 };
        let wanted = (needed + pace.clamp(MIN_STEP, MAX_STEP)).min(self.limit_after(start_len));
        let mut attempt = |space: &mut Space, may_use_reserve| {
            space.expect_snapshots(start_len);
            if let Some(old) = &mut writer.active {
                let used = state.position.offset + SEAL_ROOM;
                if old.allocated > used + SLACK && space.is_reserve_whole() {
                    old.allocated = space.trim(state.position.file, &*old.handle, used)?;
                }
            }
            // Other directories are found through the newest file in the channel's own.
            let at_home = purpose == Purpose::Anchor;
            let need = Need { needed, wanted, at_home, may_use_reserve };
            self.start_file(space, writer, &state, &start, need)
        };
        self.with_space(|space| attempt(space, false)).or_else(|error| {
            self.after_reclaim(error, |space| attempt(space, purpose != Purpose::Fill))
        })?;
        self.chores.want_reclaim();
        Ok(())
    }

    /// The order is what recovery relies on: a file gets its name only once its snapshot is
    /// durable, and its first frame only once its predecessor says that it exists.
    fn start_file(
        &self,
        space: &mut Space,
        writer: &mut Writer,
        state: &State,
        start: &[u8],
        need: Need,
    ) -> Result<()> {
        let (number, blank) = (writer.next_file, space.blank(need)?);
        blank.handle.write_all_at(&mut [IoSlice::new(start)], 0).at("write", &blank.file.path)?;
        blank.handle.sync().at("sync", &blank.file.path)?;
        let file =
            space.name(&blank, number).map_err(|e| if e.is_full() { e } else { self.fail(e) })?;
        writer.next_file += 1;
        self.files.disk.sync_dir(file.dir()).at("sync", file.dir())?;
        if let Some(old) = &writer.active {
            self.seal(&*old.handle, state, number).map_err(|error| self.fail(error))?;
        }

        let position = Position { file: number, offset: start.len() as u64 };
        writer.active = Some(ActiveFile {
            handle: blank.handle.clone(),
            start: position.offset,
            limit: self.limit_after(position.offset),
            allocated: file.len,
            written: blank.written,
            landmarks: self.landmarks(number).map_err(|error| self.fail(error))?,
        });
        let _no_sync_in_flight = self.syncing.lock();
        let mut books = self.books.lock();
        (books.state.position, books.state.predecessor) = (position, state.predecessor);
        (books.active, books.synced) = (Some(blank.handle), position);
        books.until_checkpoint = 0;
        Ok(())
    }

    /// Ends the predecessor of the file `next_file`, whose snapshot is `state`.
    pub(super) fn seal(&self, file: &dyn DiskFile, state: &State, next_file: u64) -> Result<()> {
        let Some(position) = state.predecessor else { return Ok(()) };
        let mut records = Vec::new();
        Records::from(Verdict::Seal { next_id: state.next_id, next_file }).encode(&mut records);
        let header = FrameHeader {
            position,
            epoch: state.epoch,
            synced: position.offset,
            records: Section::of(&records),
            events: Section::of(&[]),
        };
        let mut frame = Vec::new();
        header.encode(self.channel.salt(), &mut frame);
        frame.extend(records);
        let path = self.files.path(position.file);
        file.write_all_at(&mut [IoSlice::new(&frame)], position.offset).at("write", &path)?;
        file.sync().at("sync", &path)
    }

    /// Gives back the space set aside in the active file, where size counts for more than the cost
    /// of setting it aside again.
    pub(super) fn trim_active(&self) -> Result<()> {
        let _appending = self.lock.read();
        let mut writer = self.writer.lock();
        let end = self.books.lock().state.position;
        self.with_space(|space| {
            if let Some(active) = writer.active.as_mut().filter(|_| space.is_reserve_whole()) {
                active.allocated = space.trim(end.file, &*active.handle, end.offset + SEAL_ROOM)?;
            }
            Ok(())
        })
    }

    /// Tries again, if `error` is a lack of room that drained files could mend.
    fn after_reclaim<T>(
        &self,
        error: Error,
        retry: impl FnOnce(&mut Space) -> Result<T>,
    ) -> Result<T> {
        if !error.is_full() {
            return Err(error);
        }
        self.reclaim()?;
        self.with_space(retry)
    }

    pub(super) fn restore_reserve(&self) -> Result<()> {
        let restore = Space::restore_reserve;
        self.with_space(restore).or_else(|error| self.after_reclaim(error, restore))
    }

    /// Changes what is on disk, and lets waiting puts know.
    pub(super) fn with_space<T>(&self, change: impl FnOnce(&mut Space) -> Result<T>) -> Result<T> {
        let mut space = self.space.lock();
        self.books.lock().check_writable()?;
        let result = change(&mut space);
        let usage = space.usage();
        if std::mem::replace(&mut self.books.lock().room.usage, usage) != usage {
            self.room_freed.notify_all();
        }
        result.map_err(|error| if error.is_failed_sync() { self.fail(error) } else { error })
    }
}
