//! One run of a simulated machine: its open files, locks and faults, and the way each operation
//! passes through them.

use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use rustix::io::Errno;

use super::content::{BLOCK, space_for};
use super::fault::Effect;
use super::tree::{Inode, Tree};
use super::{Fault, Op};
use crate::disk::LockMode;

/// The traits of the disk itself, which outlast a crash.
#[derive(Clone, Copy)]
pub(super) struct Hardware {
    pub space: u64,
    pub read_only: bool,
    pub short_io: bool,
    pub ignores_file_syncs: bool,
    pub ignores_dir_syncs: bool,
    pub sync_time: Duration,
}

impl Default for Hardware {
    fn default() -> Self {
        Self {
            space: 1 << 40,
            read_only: false,
            short_io: false,
            ignores_file_syncs: false,
            ignores_dir_syncs: false,
            sync_time: Duration::ZERO,
        }
    }
}

/// What a disk has done since it was made, forked or restarted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Operations other than [`Op::Read`], failed ones included.
    pub steps: u64,
    /// Syncs of files.
    pub file_syncs: u64,
    /// Syncs of directories.
    pub dir_syncs: u64,
    /// Bytes read or mapped.
    pub bytes_read: u64,
    /// Bytes written.
    pub bytes_written: u64,
    /// Operations that an injected [`Fault`] has struck.
    pub faults: u64,
}

pub(super) struct RecordedStep {
    pub op: Op,
    pub path: PathBuf,
    /// A fork from just after the step.
    pub machine: Machine,
    pub acknowledged: u64,
}

pub(super) struct Machine {
    pub tree: Tree,
    pub hardware: Hardware,
    pub rng: Rng,
    pub halted: bool,
    /// One entry for each handle.
    pub open: Vec<Inode>,
    pub locks: Vec<(PathBuf, LockMode)>,
    pub fault: Option<Fault>,
    /// Bytes that cannot be read. They outlast a crash.
    pub unreadable: Vec<(Inode, Range<u64>)>,
    /// Which of the coming reads of files fail, counted from 0.
    pub failing_reads: Range<u64>,
    pub counters: Counters,
    pub recording: Option<Vec<RecordedStep>>,
    acknowledged: u64,
}

impl Machine {
    pub fn new(tree: Tree, hardware: Hardware, rng: Rng) -> Self {
        Self {
            tree,
            hardware,
            rng,
            halted: false,
            open: Vec::new(),
            locks: Vec::new(),
            fault: None,
            unreadable: Vec::new(),
            failing_reads: 0..0,
            counters: Counters::default(),
            recording: None,
            acknowledged: 0,
        }
    }

    pub fn fork(&mut self) -> Self {
        let unreadable = self.unreadable.clone();
        Self { unreadable, ..Self::new(self.tree.clone(), self.hardware, self.rng.fork()) }
    }

    pub fn space_used(&self) -> u64 {
        self.tree.space_used(&self.open)
    }

    pub fn free_space(&self) -> u64 {
        self.hardware.space.saturating_sub(self.space_used()) / BLOCK * BLOCK
    }

    /// Counts an operation, and gives the effect of the fault if that strikes it.
    fn admit(&mut self, op: Op) -> io::Result<Option<Effect>> {
        if self.halted {
            return Err(halted());
        }
        if self.hardware.read_only && !matches!(op, Op::Read | Op::Sync | Op::SyncDir) {
            return Err(ErrorKind::ReadOnlyFilesystem.into());
        }
        self.counters.steps += u64::from(op != Op::Read);
        self.counters.file_syncs += u64::from(op == Op::Sync);
        self.counters.dir_syncs += u64::from(op == Op::SyncDir);
        let effect = self.fault.take_if(|fault| fault.strikes(op)).map(|fault| fault.effect);
        self.counters.faults += u64::from(effect.is_some());
        Ok(effect)
    }

    fn suffer(&mut self, effect: Effect) -> io::Error {
        match effect {
            Effect::Error(kind) | Effect::ShortWriteThen(kind) => kind.into(),
            Effect::Halt => {
                self.halted = true;
                halted()
            }
        }
    }

    /// Lets an operation begin, unless the disk's state or the fault refuses it.
    pub fn begin(&mut self, op: Op) -> io::Result<()> {
        self.admit(op)?.map_or(Ok(()), |effect| Err(self.suffer(effect)))
    }

    pub fn acknowledge(&mut self) {
        self.acknowledged += 1;
        // The disk is still as the last step left it, so a crash of that state can come after this.
        if let Some(last) = self.recording.as_mut().and_then(|steps| steps.last_mut()) {
            last.acknowledged = self.acknowledged;
        }
    }

    fn record(&mut self, op: Op, path: &Path) {
        if let Some(mut steps) = self.recording.take() {
            steps.push(RecordedStep {
                op,
                path: path.to_owned(),
                machine: self.fork(),
                acknowledged: self.acknowledged,
            });
            self.recording = Some(steps);
        }
    }

    /// Runs one step. It is recorded even if `change` fails, for it may have done a part.
    pub fn step<T>(
        &mut self,
        op: Op,
        path: &Path,
        change: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        self.begin(op)?;
        let result = change(self);
        self.record(op, path);
        result
    }

    /// A new name takes no space here, but like some real file systems a full disk refuses one.
    pub fn check_room_for_name(&self, path: &Path) -> io::Result<()> {
        if self.free_space() == 0 && self.tree.lookup(path).is_err() {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    /// How long the file can get if it wants to be `wanted` long.
    fn affordable_len(&self, inode: Inode, wanted: u64) -> u64 {
        let owned = space_for(self.tree.content(inode).len());
        if wanted <= owned { wanted } else { wanted.min(owned + self.free_space()) }
    }

    fn shorten(&mut self, count: usize) -> usize {
        let short = self.hardware.short_io && count > 1 && self.rng.bool();
        if short { self.rng.usize(1..count) } else { count }
    }

    pub fn check_readable(&mut self, inode: Inode, bytes: Range<u64>) -> io::Result<()> {
        let Range { start, end } = self.failing_reads;
        let is_struck = self.failing_reads.contains(&0);
        self.failing_reads = start.saturating_sub(1)..end.saturating_sub(1);
        self.counters.faults += u64::from(is_struck);
        let is_bad = self.unreadable.iter().any(|(file, bad)| {
            *file == inode && bad.start.max(bytes.start) < bad.end.min(bytes.end)
        });
        if is_struck || is_bad { Err(Errno::IO.into()) } else { Ok(()) }
    }

    pub fn read(&mut self, inode: Inode, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.begin(Op::Read)?;
        let left = self.tree.content(inode).len().saturating_sub(offset);
        let count = self.shorten(left.min(buffer.len() as u64) as usize);
        self.check_readable(inode, offset..offset + count as u64)?;
        self.counters.bytes_read += count as u64;
        Ok(self.tree.content(inode).read(&mut buffer[..count], offset))
    }

    pub fn write(
        &mut self,
        inode: Inode,
        path: &Path,
        parts: &[IoSlice<'_>],
        offset: u64,
    ) -> io::Result<usize> {
        let bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let count = match self.admit(Op::Write)? {
            None => self.shorten(bytes.len()),
            Some(Effect::ShortWriteThen(kind)) if bytes.len() > 1 => {
                self.fault = Some(Fault::error(kind).on(Op::Write));
                self.rng.usize(1..bytes.len())
            }
            Some(effect) => return Err(self.suffer(effect)),
        };
        if count == 0 {
            return Ok(0);
        }
        let end = self.affordable_len(inode, offset.saturating_add(count as u64));
        let count = end.saturating_sub(offset) as usize;
        if count == 0 {
            return Err(ErrorKind::StorageFull.into());
        }
        self.tree.content_mut(inode).write(&bytes[..count], offset);
        self.counters.bytes_written += count as u64;
        self.record(Op::Write, path);
        Ok(count)
    }

    pub fn allocate(&mut self, inode: Inode, len: u64) -> io::Result<()> {
        let reached = self.affordable_len(inode, len);
        // Some file systems keep what a failed allocation got, and others give it back.
        if reached > self.tree.content(inode).len() && (reached == len || self.rng.bool()) {
            self.tree.content_mut(inode).resize(reached);
        }
        if reached == len { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    pub fn sync(&mut self, inode: Inode, path: &Path) -> io::Result<()> {
        if let Some(effect) = self.admit(Op::Sync)? {
            if !matches!(effect, Effect::Halt) {
                self.tree.content_mut(inode).fail_sync();
            }
            return Err(self.suffer(effect));
        }
        if !self.hardware.ignores_file_syncs {
            self.tree.content_mut(inode).sync();
        }
        self.record(Op::Sync, path);
        Ok(())
    }
}

fn halted() -> io::Error {
    io::Error::other("the simulated machine has stopped")
}
