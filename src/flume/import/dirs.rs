//! The directories of a Flume channel: keeping out of them, and keeping Flume out while they are read.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use crate::error::IoContext;
use crate::log::OpenPlan;
use crate::{Error, Result};

/// Where a Flume file channel keeps its files.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct FlumeDirs {
    pub(super) checkpoint: PathBuf,
    pub(super) backup: Option<PathBuf>,
    data: Vec<PathBuf>,
}

impl FlumeDirs {
    /// Flume's `checkpointDir`, which may be gone, and all of its `dataDirs`.
    pub fn new(
        checkpoint_dir: impl Into<PathBuf>,
        data_dirs: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        let data = data_dirs.into_iter().map(Into::into).collect();
        Self { checkpoint: checkpoint_dir.into(), backup: None, data }
    }

    /// Flume's `backupCheckpointDir`, if `useDualCheckpoints` is on.
    pub fn backup_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { backup: Some(dir.into()), ..self }
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.data.iter().chain([&self.checkpoint]).chain(&self.backup)
    }

    /// Each once, however often and by whatever paths it is named.
    pub(super) fn data_dirs(&self) -> Vec<PathBuf> {
        let real: Vec<_> = self.data.iter().map(|dir| real_path(dir)).collect();
        let all = self.data.iter().enumerate();
        all.filter(|(at, _)| !real[..*at].contains(&real[*at]))
            .map(|(_, dir)| dir.clone())
            .collect()
    }

    /// Refuses a channel in `dir` whose creation or use would write into one of these.
    pub(crate) fn check_apart(&self, dir: &Path, plan: &OpenPlan) -> Result<()> {
        let further = plan.settings.data_dirs.iter().flatten().map(|further| dir.join(further));
        [dir.to_owned()].into_iter().chain(further).try_for_each(|ours| self.check_outside(&ours))
    }

    fn check_outside(&self, ours: &Path) -> Result<()> {
        let made =
            ours.ancestors().skip(1).filter(|dir| dir.file_name().is_some() && !dir.exists());
        let written: Vec<_> = made.chain([ours]).map(real_path).collect();
        let is_written = |theirs: PathBuf| written.iter().any(|dir| dir.starts_with(&theirs));
        let Some(theirs) = self.all().find(|dir| is_written(real_path(dir))) else { return Ok(()) };
        let reason = format!(
            "it is within Flume's {}, which is never written to. Choose a directory elsewhere",
            theirs.display()
        );
        Err(Error::NotAChannel { dir: ours.to_owned(), reason })
    }
}

/// The path with no links and no `..`, even if its last parts do not exist yet.
fn real_path(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            part => real.push(part),
        }
        real = real.canonicalize().unwrap_or(real);
    }
    real
}

/// Shared locks on Flume's lock files, which need only read access. Flume wants exclusive ones, so
/// it cannot start while these are held.
pub(super) struct Locks {
    held: Vec<File>,
    /// Flume removes its lock files when it exits normally.
    absent: Vec<PathBuf>,
}

impl Locks {
    pub fn take(dirs: &FlumeDirs) -> Result<Self> {
        let mut locks = Self { held: Vec::new(), absent: dirs.all().cloned().collect() };
        locks.renew().map(|()| locks)
    }

    /// Notices a Flume that has started where there was no file to lock.
    pub fn renew(&mut self) -> Result<()> {
        for index in (0..self.absent.len()).rev() {
            if let Some(file) = lock(&self.absent[index])? {
                self.held.push(file);
                self.absent.remove(index);
            }
        }
        Ok(())
    }
}

fn lock(dir: &Path) -> Result<Option<File>> {
    let path = dir.join("in_use.lock");
    let file = match File::open(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        opened => opened.at("open", &path)?,
    };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Ok(()) => Ok(Some(file)),
        Err(Errno::AGAIN | Errno::ACCESS) => {
            let holder = fcntl_getlk(&file, &Flock::from(FlockType::ReadLock)).ok().flatten();
            let pid = holder.and_then(|lock| u32::try_from(lock.pid?.as_raw_nonzero().get()).ok());
            Err(Error::Locked { dir: dir.to_owned(), pid })
        }
        Err(error) => Err(Error::io("lock", &path, error.into())),
    }
}
