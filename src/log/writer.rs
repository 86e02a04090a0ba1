//! The end of the log: staging frames, and writing them to the active file.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;

use super::Log;
use super::format::Position;
use super::format::frame::{FrameHeader, Section};
use super::format::record::Records;
use crate::disk::DiskFile;
use crate::{Error, Result};

/// Events at least this large are written from their transaction's own buffer.
const COPY_LIMIT: usize = 16 << 10;
/// A sync is much faster over blocks that have been written before, because the file system then
/// has no metadata to journal. Writing zeros ahead pays for groups up to this size.
const ZERO_AHEAD_LIMIT: u64 = 64 << 10;
const FIRST_ZERO_STEP: usize = 8 << 10;
static ZEROS: [u8; 512 << 10] = [0; 512 << 10];
const PAGE_LEN: u64 = 4096;

pub(super) struct ActiveFile {
    pub handle: Arc<dyn DiskFile>,
    /// Where its frames start.
    pub start: u64,
    /// Space is set aside up to here.
    pub allocated: u64,
    /// Its blocks have been written, with anything, up to here.
    pub written: u64,
}

pub(super) struct Writer {
    /// `None` until the first roll, if the log cannot go on in the file that replay ended in.
    pub active: Option<ActiveFile>,
    pub next_file: u64,
    /// The epoch that this open starts.
    pub epoch: u32,
    salt: u32,
    records: Vec<u8>,
    staged: Vec<u8>,
    /// Events that were not copied: where in `staged` they belong, and whose they are.
    by_reference: Vec<(usize, usize)>,
    zero_step: usize,
}

impl Writer {
    pub fn new(next_file: u64, epoch: u32, salt: u32) -> Self {
        let (records, staged, by_reference) = Default::default();
        let zero_step = FIRST_ZERO_STEP;
        Self { active: None, next_file, epoch, salt, records, staged, by_reference, zero_step }
    }

    /// Encodes the records of the frame that will be staged next.
    pub fn encode_records(&mut self, records: &Records) -> Section {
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

    /// Zeros a stretch beyond `end`, so that one sync pays for the metadata of many.
    fn zero_ahead(&mut self, end: u64) {
        let Some(active) = self.active.as_mut().filter(|active| end > active.written) else {
            return;
        };
        let until = (end + self.zero_step as u64) / PAGE_LEN * PAGE_LEN;
        let zeros = &ZEROS[..(until.min(active.allocated) - end) as usize];
        // Nothing depends on these bytes, and a sick disk will fail the sync too.
        let _ = active.handle.write_all_at(&mut [IoSlice::new(zeros)], end);
        active.written = until;
        self.zero_step = (self.zero_step * 2).min(ZEROS.len());
    }
}

impl Log {
    /// Writes the staged frames at `at` in one call, and gives the file that they went to.
    pub(super) fn write_staged<'a>(
        &self,
        writer: &mut Writer,
        at: Position,
        events_of: impl Fn(usize) -> &'a [u8],
        will_sync: bool,
    ) -> Result<Arc<dyn DiskFile>> {
        let file = writer.active.as_ref().ok_or(Error::Closed)?.handle.clone();
        let (mut parts, mut from) = (Vec::new(), 0);
        for &(to, owner) in &writer.by_reference {
            parts.extend([IoSlice::new(&writer.staged[from..to]), IoSlice::new(events_of(owner))]);
            from = to;
        }
        parts.push(IoSlice::new(&writer.staged[from..]));
        let len: u64 = parts.iter().map(|part| part.len() as u64).sum();

        let failed = |cause: io::Error| Error::io("write", self.files.path(at.file), cause);
        let written = match file.write_at(&parts, at.offset) {
            Ok(written) => written,
            Err(cause) if cause.kind() == ErrorKind::Interrupted => 0,
            Err(cause) => {
                // Refused for space before its first byte, a write leaves the log as it was.
                let error = failed(cause);
                return Err(if error.is_full() { error } else { self.fail(error) });
            }
        };
        let mut rest = parts.as_mut_slice();
        IoSlice::advance_slices(&mut rest, written);
        file.write_all_at(rest, at.offset + written as u64)
            .map_err(|cause| self.fail(failed(cause)))?;

        if will_sync && len <= ZERO_AHEAD_LIMIT {
            writer.zero_ahead(at.offset + len);
        }
        Ok(file)
    }
}
