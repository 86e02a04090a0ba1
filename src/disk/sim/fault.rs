//! The words for what can go wrong on a simulated disk.

use std::io::ErrorKind;
use std::path::PathBuf;

/// A kind of operation. Every kind but `Read` changes the disk, and counts as a *step*.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Reading, listing, locking, or opening a file that exists.
    Read,
    /// Creating a file or a directory.
    Create,
    /// Writing to a file.
    Write,
    /// Setting space aside for a file.
    Allocate,
    /// Shortening a file.
    Truncate,
    /// Renaming a file.
    Rename,
    /// Removing a file.
    Remove,
    /// Syncing a file.
    Sync,
    /// Syncing a directory.
    SyncDir,
}

/// What a power cut loses of the changes that were not synced.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// Whatever the seed decides.
    Random,
    /// All of them.
    All,
    /// All but those to this file and its name.
    AllBut(PathBuf),
    /// Only those to this file and its name.
    Only(PathBuf),
}

/// A failure that strikes once: at the next step, unless [`on`](Self::on) or
/// [`after`](Self::after) say otherwise.
///
/// ```
/// use file_channel::testing::{Fault, Op, SimDisk};
///
/// let disk = SimDisk::new(1);
/// disk.inject(Fault::error(std::io::ErrorKind::Other).on(Op::Sync).after(2)); // the third sync
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Fault {
    pub(super) effect: Effect,
    on: Option<Op>,
    after: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Effect {
    Error(ErrorKind),
    ShortWriteThen(ErrorKind),
    Halt,
}

impl Fault {
    /// The operation fails and changes nothing. When a file's sync fails, the writes that it was to
    /// cover stay readable, but no later sync stores them unless they are written again.
    pub const fn error(kind: ErrorKind) -> Self {
        Self::new(Effect::Error(kind))
    }

    /// As [`error`](Self::error), except that a write stores some of its bytes, and the write that
    /// follows it is the one to fail.
    pub const fn short_write_then(kind: ErrorKind) -> Self {
        Self::new(Effect::ShortWriteThen(kind))
    }

    /// The machine stops: this operation and every later one fails. Go on with
    /// [`kill`](super::SimDisk::kill) or [`power_cut`](super::SimDisk::power_cut).
    pub const fn halt() -> Self {
        Self::new(Effect::Halt)
    }

    const fn new(effect: Effect) -> Self {
        Self { effect, on: None, after: 0 }
    }

    /// Counts and strikes only operations of this kind.
    #[must_use]
    pub const fn on(self, op: Op) -> Self {
        Self { on: Some(op), ..self }
    }

    /// Lets this many operations pass first.
    #[must_use]
    pub const fn after(self, count: u64) -> Self {
        Self { after: count, ..self }
    }

    /// Counts one operation, and tells whether it is the one to fail.
    pub(super) fn strikes(&mut self, op: Op) -> bool {
        if !self.on.map_or(op != Op::Read, |on| on == op) {
            return false;
        }
        let due = self.after == 0;
        self.after = self.after.saturating_sub(1);
        due
    }
}
