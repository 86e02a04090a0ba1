//! Work that no commit should wait for: reclaiming files, and syncs and checkpoints by time.

use std::sync::Arc;
use std::time::Duration;

use super::Log;
use super::files::DataFile;
use super::space::{self, Purpose};
use crate::sync::{Condvar, Deadline, Mutex, thread};
use crate::{Error, Result, SyncPolicy};

#[derive(Default)]
pub(super) struct Chores {
    wanted: Mutex<Wanted>,
    signal: Condvar,
}

#[derive(Default)]
struct Wanted {
    reclaim: bool,
    checkpoint: bool,
    /// Without a thread, the leader of each group does the chores.
    has_thread: bool,
    stop: bool,
}

impl Chores {
    pub fn want_reclaim(&self) {
        self.want(|wanted| wanted.reclaim = true);
    }

    pub fn stop(&self) {
        self.want(|wanted| wanted.stop = true);
    }

    fn want(&self, set: impl FnOnce(&mut Wanted)) {
        set(&mut self.wanted.lock());
        self.signal.notify_one();
    }
}

/// A failed chore loses nothing and comes up again. If it failed the log, callers hear of that.
pub(super) fn tolerate(chore: &str, result: Result<()>) {
    match result {
        Ok(()) | Err(Error::Closed | Error::ReopenNeeded { .. }) => {}
        Err(error) if error.is_full() => tracing::debug!("no room to {chore}: {error}"),
        Err(error) => tracing::warn!("could not {chore}: {error}"),
    }
}

impl Log {
    pub(super) fn start_chores(self: &Arc<Self>) -> Result<()> {
        let log = self.clone();
        self.chores.wanted.lock().has_thread = true;
        let spawned = thread::Builder::new().name("channel-chores".into()).spawn(move || {
            log.fail_on_panic(|| log.do_chores());
        });
        spawned.map(drop).map_err(|cause| Error::io("start a thread for", &self.files.home, cause))
    }

    fn do_chores(&self) {
        let sync_interval = match self.settings.sync {
            SyncPolicy::Interval(interval) => interval,
            SyncPolicy::Commit => Duration::MAX,
        };
        let mut next_sync = Deadline::After(sync_interval);
        let mut next_checkpoint = Deadline::After(self.settings.checkpoint_interval);
        loop {
            let (reclaim, checkpoint) = {
                let mut wanted = self.chores.wanted.lock();
                if !(wanted.reclaim || wanted.checkpoint || wanted.stop) {
                    next_checkpoint.wait(&self.chores.signal, &mut wanted, next_sync.remaining());
                }
                if wanted.stop {
                    return;
                }
                (std::mem::take(&mut wanted.reclaim), std::mem::take(&mut wanted.checkpoint))
            };
            if next_sync.remaining().is_zero() {
                next_sync = Deadline::After(sync_interval).started();
                tolerate("sync", self.sync());
            }
            let is_time = next_checkpoint.remaining().is_zero();
            if is_time {
                next_checkpoint = Deadline::After(self.settings.checkpoint_interval);
                tolerate("give space back", self.give_space_back(None));
            } else if reclaim {
                tolerate("reclaim a file", self.reclaim());
            }
            if is_time || checkpoint {
                tolerate("write a checkpoint", self.checkpoint());
            }
        }
    }

    /// Runs in the leader, once it holds no lock of the log.
    pub(super) fn after_group(&self) {
        let (is_checkpoint_due, is_synced) = {
            let books = self.books.lock();
            (books.until_checkpoint == 0, books.synced >= books.state.position)
        };
        let mut wanted = self.chores.wanted.lock();
        // With the log synced, a checkpoint is one small write: cheaper than waking a thread.
        let checkpoint_here = is_checkpoint_due && (is_synced || !wanted.has_thread);
        let reclaim_here = !wanted.has_thread && std::mem::take(&mut wanted.reclaim);
        if is_checkpoint_due && !checkpoint_here {
            wanted.checkpoint = true;
            self.chores.signal.notify_one();
        }
        drop(wanted);
        if reclaim_here {
            tolerate("reclaim a file", self.reclaim());
        }
        if checkpoint_here && let Some(mut checkpointer) = self.checkpointer.try_lock() {
            tolerate("write a checkpoint", self.checkpoint_with(&mut checkpointer));
        }
    }

    /// Recycles or removes every file before the active one that holds no needed event.
    ///
    /// The active file's snapshot may still name such a file. Replay reads no events, and the
    /// takes that follow the snapshot release the file again, so those only have to be durable.
    pub(super) fn reclaim(&self) -> Result<()> {
        let _one_at_a_time = self.reclaiming.lock();
        let (needed, active) = {
            let books = self.books.lock();
            books.check_writable()?;
            (books.needed_files(), books.state.position.file)
        };
        let (mut files, anchor) = (self.files.all(), self.anchor(active));
        files.retain(|(number, _)| {
            *number < active && !needed.contains(number) && Some(*number) != anchor
        });
        if !files.is_empty() {
            self.sync()?;
        }
        for (number, _) in files {
            if let Some(file) = self.with_space(|space| space.retire(number))? {
                let removed = space::delete(&self.files, &file.path);
                self.with_space(|space| {
                    space.removed(number, file, removed.is_ok());
                    removed
                })?;
            }
        }
        Ok(())
    }

    /// Reclaims, and where space is short also lets go of the spare and of the drained files that
    /// only a rotation can release. `blocked` is the size of a put that is waiting for room.
    pub(super) fn give_space_back(&self, blocked: Option<u64>) -> Result<()> {
        self.reclaim()?;
        if self.reason_to_roll(blocked)?.is_some() {
            let _appending = self.lock.read();
            let mut writer = self.writer.lock();
            if let Some(purpose) = self.reason_to_roll(blocked)? {
                self.roll(&mut writer, 0, purpose)?;
                self.reclaim()?;
                self.with_space(|space| space.drop_spare_if_tight(blocked.unwrap_or(0)))?;
            }
        }
        Ok(())
    }

    fn reason_to_roll(&self, blocked: Option<u64>) -> Result<Option<Purpose>> {
        let wanted = blocked.unwrap_or(0);
        self.with_space(|space| {
            space.drop_spare_if_tight(wanted)?;
            let (needed, active) = {
                let books = self.books.lock();
                (books.needed_files(), books.state.position.file)
            };
            // A new file starts smaller than this, so one rotation never calls for another.
            let is_large = |file: &DataFile| file.len > 2 * space.reserve_len() + (128 << 10);
            let drained = |number| {
                self.files.get(number).filter(|file| !needed.contains(&number) && is_large(file))
            };
            if let Some(anchor) =
                self.anchor(active).filter(|anchor| *anchor != active).and_then(drained)
                && (blocked.is_some() || space.is_tight(anchor.dir(), 0)?)
            {
                return Ok(Some(Purpose::Anchor));
            }
            match drained(active) {
                Some(file) if space.is_tight(file.dir(), wanted)? => Ok(Some(Purpose::Drain)),
                _ => Ok(None),
            }
        })
    }

    /// The newest file in the channel's own directory, through which an open finds the others.
    pub(super) fn anchor(&self, active: u64) -> Option<u64> {
        let is_candidate =
            |(number, file): &(u64, DataFile)| *number <= active && file.dir() == self.files.home;
        self.files.all().into_iter().rfind(is_candidate).map(|(number, _)| number)
    }
}
