//! The end of the log: staging frames, and writing them to the active file.
//!
//! Two things make the sync that follows faster. Blocks that have been written before need no
//! metadata journalled, so small groups now and then write zeros ahead. And a write around the page
//! cache needs no pages allocated and written back, so that is used while no taker is close behind.

use std::io::{self, ErrorKind, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use super::Log;
use super::format::Position;
use super::format::frame::{FrameHeader, Section};
use super::format::record::Records;
use super::scanner::Scanner;
use crate::disk::{DiskFile, PAGE_LEN, Pages};
use crate::error::{IoContext, is_out_of_space};
use crate::{Error, Result};

/// Events at least this large are written from their transaction's own buffer.
const COPY_LIMIT: usize = 16 << 10;
/// Writing zeros ahead pays for groups up to this size.
const ZERO_AHEAD_LIMIT: u64 = 64 << 10;
const FIRST_ZERO_STEP: u64 = 8 << 10;
static ZEROS: [u8; 512 << 10] = [0; 512 << 10];
/// An uncached write is copied to aligned memory first, of which there is at most this much.
const UNCACHED_LIMIT: u64 = 8 << 20;

pub(super) struct ActiveFile {
    pub handle: Arc<dyn DiskFile>,
    /// Where its frames start.
    pub start: u64,
    /// The size at which it rotates.
    pub limit: u64,
    /// Space is set aside up to here.
    pub allocated: u64,
    /// Its blocks have been written, with anything, up to here.
    pub written: u64,
    /// The files without which an open would not find what is written now.
    pub landmarks: Vec<Landmark>,
}

/// A path, and the file that it must lead to.
pub(super) struct Landmark {
    path: PathBuf,
    id: Option<(u64, u64)>,
}

pub(super) struct Writer {
    /// `None` until the first roll, if the log cannot go on in the file that replay ended in.
    pub active: Option<ActiveFile>,
    pub next_file: u64,
    /// The epoch that this open starts.
    pub epoch: u32,
    /// The newest file that a take has read from.
    taken_from: Option<u64>,
    salt: u32,
    records: Vec<u8>,
    staged: Vec<u8>,
    /// Events that were not copied: where in `staged` they belong, and whose they are.
    by_reference: Vec<(usize, usize)>,
    zero_step: u64,
    pages: PageBuffer,
}

/// Between two uncached writes, the memory starts with the page that the log ends in.
#[derive(Default)]
struct PageBuffer {
    memory: Option<Pages>,
    /// The end of the log, while that is so.
    holds_page_of: Option<Position>,
}

impl PageBuffer {
    /// `len` bytes that start with what `file` holds in the page of `at`, up to `at`.
    fn starting_before(
        &mut self,
        file: &dyn DiskFile,
        at: Position,
        len: usize,
    ) -> io::Result<&mut [u8]> {
        let is_current = self.holds_page_of.take() == Some(at);
        let (memory, is_current) = match self.memory.take().filter(|memory| memory.len() >= len) {
            Some(memory) => (memory, is_current),
            None => (Pages::new(len)?, false),
        };
        let buffer = &mut self.memory.insert(memory)[..len];
        let head = &mut buffer[..(at.offset % PAGE_LEN) as usize];
        if !is_current && file.read_full_at(head, at.offset / PAGE_LEN * PAGE_LEN)? < head.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(buffer)
    }
}

impl Writer {
    pub fn new(next_file: u64, epoch: u32, salt: u32) -> Self {
        Self {
            active: None,
            next_file,
            epoch,
            taken_from: None,
            salt,
            records: Vec::new(),
            staged: Vec::new(),
            by_reference: Vec::new(),
            zero_step: FIRST_ZERO_STEP,
            pages: PageBuffer::default(),
        }
    }

    /// Encodes the records of the frame that will be staged next.
    pub fn encode_records(&mut self, records: &Records) -> Section {
        self.taken_from = self.taken_from.max(records.takes.last().map(|taken| taken.resume.file));
        self.records.clear();
        records.encode(&mut self.records);
        Section::of(&self.records)
    }

    /// `owner` is how [`Log::write_staged`] asks for `events` again.
    pub fn stage(&mut self, header: &FrameHeader, events: &[u8], owner: usize) {
        header.encode(self.salt, &mut self.staged);
        self.staged.extend_from_slice(&self.records);
        if events.len() < COPY_LIMIT {
            self.staged.extend_from_slice(events);
        } else {
            self.by_reference.push((self.staged.len(), owner));
        }
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    pub fn discard_staged(&mut self) {
        self.staged.clear();
        self.staged.shrink_to(1 << 20);
        self.by_reference.clear();
    }
}

impl Log {
    /// The file `active`, and the one in the channel's own directory that leads to it.
    pub(super) fn landmarks(&self, active: u64) -> Result<Vec<Landmark>> {
        let anchor = self.anchor(active).filter(|anchor| *anchor != active);
        let landmark = |path: PathBuf| {
            Ok(Landmark { id: self.files.disk.file_id(&path).at("find", &path)?, path })
        };
        anchor.into_iter().chain([active]).map(|file| landmark(self.files.path(file))).collect()
    }

    /// Writing to a file that has been deleted succeeds, so this comes before any acknowledgement.
    pub(super) fn check_landmarks(&self, writer: &Writer) -> Result<()> {
        for Landmark { path, id } in writer.active.iter().flat_map(|active| &active.landmarks) {
            match self.files.disk.file_id(path) {
                Ok(found) if found == *id => {}
                Err(cause) if cause.kind() != ErrorKind::NotFound => {
                    return Err(self.fail(Error::io("find", path, cause)));
                }
                _ => return Err(self.fail(Error::Moved { path: path.clone() })),
            }
        }
        Ok(())
    }

    /// Writes the staged frames at `at` in one call, and gives the file that they went to.
    pub(super) fn write_staged<'a>(
        &self,
        writer: &mut Writer,
        at: Position,
        events_of: impl Fn(usize) -> &'a [u8],
        will_sync: bool,
    ) -> Result<Arc<dyn DiskFile>> {
        let active = writer.active.as_mut().ok_or(Error::Closed)?;
        let (mut parts, mut from) = (Vec::new(), 0);
        for &(to, owner) in &writer.by_reference {
            parts.extend([IoSlice::new(&writer.staged[from..to]), IoSlice::new(events_of(owner))]);
            from = to;
        }
        parts.push(IoSlice::new(&writer.staged[from..]));
        let len: u64 = parts.iter().map(|part| part.len() as u64).sum();
        let (file, end) = (&*active.handle, at.offset + len);

        let mut zeros_end = end;
        if will_sync && len <= ZERO_AHEAD_LIMIT && end > active.written {
            zeros_end = ((end + writer.zero_step) / PAGE_LEN * PAGE_LEN).min(active.allocated);
            active.written = zeros_end;
            writer.zero_step = (writer.zero_step * 2).min(ZEROS.len() as u64);
        }
        let has_close_taker = writer.taken_from.is_some_and(|taken| taken + 1 >= at.file);
        let pages_end = zeros_end.next_multiple_of(PAGE_LEN);
        if will_sync && !has_close_taker && len <= UNCACHED_LIMIT && pages_end <= active.allocated {
            self.write_pages(file, &mut writer.pages, at, &parts, pages_end)?;
        } else {
            parts.push(IoSlice::new(&ZEROS[..(zeros_end - end) as usize]));
            parts.retain(|part| !part.is_empty());
            match file.write_at(&parts, at.offset) {
                // Refused before its first byte, a write through the cache leaves the log as it was.
                Err(cause) if is_out_of_space(&cause) => {
                    return Err(Error::io("write", self.files.path(at.file), cause));
                }
                first => self.finish_write(file, at, &mut parts, first)?,
            }
        }
        Ok(active.handle.clone())
    }

    /// Writes whole pages up to `pages_end`: what the first one holds already, `parts`, and zeros.
    fn write_pages(
        &self,
        file: &dyn DiskFile,
        pages: &mut PageBuffer,
        at: Position,
        parts: &[IoSlice<'_>],
        pages_end: u64,
    ) -> Result<()> {
        let start = at.at(at.offset / PAGE_LEN * PAGE_LEN);
        let buffer = pages.starting_before(file, at, (pages_end - start.offset) as usize);
        let buffer = buffer.map_err(|cause| Error::io("write", self.files.path(at.file), cause))?;
        let mut filled = (at.offset - start.offset) as usize;
        for part in parts {
            buffer[filled..filled + part.len()].copy_from_slice(part);
            filled += part.len();
        }
        buffer[filled..].fill(0);

        let first = match file.write_uncached(buffer, start.offset) {
            // It may have stored any part. If no frame's header is among that, the log is as it was.
            Err(cause) if is_out_of_space(&cause) && !self.has_header(at, pages_end) => {
                return Err(Error::io("write", self.files.path(at.file), cause));
            }
            first => first,
        };
        self.finish_write(file, start, &mut [IoSlice::new(buffer)], first)?;
        buffer.copy_within(filled - filled % PAGE_LEN as usize..filled, 0);
        pages.holds_page_of = Some(at.at(start.offset + filled as u64));
        Ok(())
    }

    /// Whether the file may have a frame's header between `from` and `end`.
    fn has_header(&self, from: Position, end: u64) -> bool {
        let mut scanner = Scanner::new(self.files.clone(), self.channel.salt());
        !matches!(scanner.next_header(from, end), Ok(None))
    }

    /// Writes what the `first` attempt at `parts` left over. A write that stops midway fails the log.
    fn finish_write(
        &self,
        file: &dyn DiskFile,
        at: Position,
        mut parts: &mut [IoSlice<'_>],
        first: io::Result<usize>,
    ) -> Result<()> {
        let failed = |cause| Error::io("write", self.files.path(at.file), cause);
        let written = match first {
            Ok(written) => written,
            Err(cause) if cause.kind() == ErrorKind::Interrupted => 0,
            Err(cause) => return Err(self.fail(failed(cause))),
        };
        IoSlice::advance_slices(&mut parts, written);
        let rest = file.write_all_at(parts, at.offset + written as u64);
        rest.map_err(|cause| self.fail(failed(cause)))
    }
}
