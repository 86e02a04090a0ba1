//! Which maintenance is due. The parts that write say so here, and never call maintenance itself.

use std::time::Duration;

use super::format::frame::FrameHeader;
use crate::SyncPolicy;
use crate::settings::Settings;
use crate::sync::{Condvar, Mutex, Rank};

/// The log between two checkpoints, and so what an open has to replay.
const BYTES_BETWEEN_CHECKPOINTS: u64 = 2 << 20;

pub(crate) struct Schedule {
    pending: Mutex<Pending>,
    changed: Condvar,
    bytes_between_checkpoints: u64,
    /// How far a snapshot may grow before a checkpoint has measured it.
    tolerated_growth: u64,
}

#[derive(Default)]
struct Pending {
    due: Due,
    bytes_until_checkpoint: u64,
    /// Without a thread, the leader of each group does the work.
    has_thread: bool,
    /// A checkpoint is more than one small write, and a thread is there to write it, or soon will be.
    is_checkpoint_slow: bool,
    is_stopped: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Due {
    pub reclaim: bool,
    pub checkpoint: bool,
}

impl Schedule {
    pub fn new(settings: &Settings) -> Self {
        // Without a sync on commit, each checkpoint costs a sync of its own.
        let factor = if settings.sync == SyncPolicy::Commit { 1 } else { 4 };
        Self {
            pending: Mutex::ranked(Rank::Schedule, Pending::default()),
            changed: Condvar::new(),
            bytes_between_checkpoints: (factor * BYTES_BETWEEN_CHECKPOINTS)
                .min(settings.file_limit() / 2),
            tolerated_growth: settings.takes_room() / 8,
        }
    }

    /// How far a frame brings the next checkpoint forward. Records that `can_grow_snapshot` count for
    /// more: a checkpoint measures the snapshot, and the reserve must grow with it before its room
    /// for takes is used up.
    pub fn weight(&self, header: &FrameHeader, can_grow_snapshot: bool) -> u64 {
        let growth = if can_grow_snapshot { u64::from(header.records.len) } else { 0 };
        let len = header.end().offset - header.position.offset;
        len + growth * self.bytes_between_checkpoints / self.tolerated_growth
    }

    pub fn note_frames(&self, weight: u64) {
        let mut pending = self.pending.lock();
        pending.bytes_until_checkpoint = pending.bytes_until_checkpoint.saturating_sub(weight);
    }

    pub fn note_new_file(&self) {
        self.note_frames(u64::MAX);
    }

    pub fn note_checkpoint_begun(&self) {
        self.pending.lock().bytes_until_checkpoint = self.bytes_between_checkpoints;
    }

    /// A large state is written less often, so that checkpoints stay a small share of the I/O.
    pub fn note_checkpoint_len(&self, len: u64) {
        let mut pending = self.pending.lock();
        pending.bytes_until_checkpoint += (16 * len).saturating_sub(BYTES_BETWEEN_CHECKPOINTS);
        pending.is_checkpoint_slow = pending.has_thread && 16 * len > BYTES_BETWEEN_CHECKPOINTS;
    }

    /// For an open with a large state, whose copying would hold up the first calls.
    pub fn put_off_first_checkpoint(&self) {
        self.note_checkpoint_begun();
        self.pending.lock().is_checkpoint_slow = true;
    }

    pub fn request_reclaim(&self) {
        self.pending.lock().due.reclaim = true;
        self.changed.notify_one();
    }

    /// What the leader of a group must do itself. The rest is left to the thread, if there is one.
    pub fn due_for_leader(&self, is_log_synced: bool) -> Due {
        let mut pending = self.pending.lock();
        let is_checkpoint_due = pending.bytes_until_checkpoint == 0;
        // With the log synced, a checkpoint is one small write: cheaper than waking a thread.
        let checkpoint = is_checkpoint_due
            && !pending.is_checkpoint_slow
            && (is_log_synced || !pending.has_thread);
        if is_checkpoint_due && !checkpoint {
            pending.due.checkpoint = true;
            self.changed.notify_one();
        }
        Due { checkpoint, reclaim: !pending.has_thread && std::mem::take(&mut pending.due.reclaim) }
    }

    pub fn hand_to_thread(&self) {
        self.pending.lock().has_thread = true;
    }

    /// Waits up to `time` for something to come due. `None` once the thread must end.
    pub fn due_for_thread(&self, time: Duration) -> Option<Due> {
        let mut pending = self.pending.lock();
        if pending.due == Due::default() && !pending.is_stopped && !time.is_zero() {
            self.changed.wait_for(&mut pending, time);
        }
        (!pending.is_stopped).then(|| std::mem::take(&mut pending.due))
    }

    pub fn stop(&self) {
        self.pending.lock().is_stopped = true;
        self.changed.notify_one();
    }
}
