//! Making a damaged channel sound again, at the least cost.

use std::path::{Path, PathBuf};

use crate::disk::LockMode;
use crate::log::discover::Scrutiny;
use crate::log::format::record::DiscardReason;
use crate::log::{Log, OpenPlan, Salvage, directory};
use crate::{Damage, FileOptions, Result};

/// What [`repair`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// What was wrong. If nothing was, nothing has been written.
    pub damage: Vec<Damage>,
    /// The events that could not be saved.
    pub events_removed: u64,
    /// The copies of the damaged bytes, in `quarantine/`.
    pub quarantined: Vec<PathBuf>,
}

/// Copies the damaged bytes to `quarantine/`, and then logs the removal of the events that they
/// affect. It overwrites nothing, so it is safe to interrupt and to run again.
///
/// If the record of a take was damaged, its events may be delivered again. Damage in a prepared
/// put is left until that has been decided.
pub fn repair(dir: impl AsRef<Path>, options: &FileOptions) -> Result<Repair> {
    let plan = OpenPlan { has_chores_thread: false, ..options.plan(dir.as_ref())?.pinned() };
    let lock = directory::lock(&*plan.disk, &plan.dir, LockMode::Exclusive)?;
    let mut replayed = super::read_state(&plan, Scrutiny::Thorough)?;
    let damage = super::verify::survey(&plan, &replayed)?.damage;
    if damage.is_empty() {
        return Ok(Repair::default());
    }
    let copies = damage.iter().map(|damage| damage.quarantine(&*plan.disk, &plan.dir));
    let quarantined = copies.filter_map(Result::transpose).collect::<Result<_>>()?;

    let files = replayed.files.clone();
    replayed.state.queue.stop_borrowing(|file| files.get(file).is_none());
    let log = Log::salvage(&plan, Salvage { lock, replayed })?;
    let lost =
        damage.iter().filter_map(|damage| damage.events.clone()).filter(|ids| !ids.is_empty());
    let (lost, mut events_removed) = (Vec::from_iter(lost), 0);
    let removed = log.discard(&lost, DiscardReason::Repaired, true, &mut events_removed);
    removed.and(log.close()).map(|()| Repair { damage, events_removed, quarantined })
}
