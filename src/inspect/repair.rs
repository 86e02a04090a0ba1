//! Making a damaged channel sound again, at the least cost.

use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{LockMode, PAGE_LEN};
use crate::error::IoContext;
use crate::log::discover::Scrutiny;
use crate::log::files::DataFiles;
use crate::log::format::Position;
use crate::log::format::record::DiscardReason;
use crate::log::format::snapshot::SECTOR_LEN;
use crate::log::replay::Replayed;
use crate::log::{Log, OpenPlan, Salvage, directory};
use crate::{Damage, Error, FileOptions, Result, TornTail};

/// How often a repair looks at a channel whose read errors come and go.
const SURVEYS: usize = 3;

/// What [`repair`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// What was wrong. If nothing was, nothing has been written.
    pub damage: Vec<Damage>,
    /// The events that could not be saved. More may be lost, if there is a torn tail or the
    /// [extent](Damage::is_extent_known) of some damage is not known.
    pub events_removed: u64,
    /// The copies of the damaged bytes, in `quarantine/`.
    pub quarantined: Vec<PathBuf>,
    /// What was cut off with the damage or, if there was none, will be by the next open.
    pub torn_tail: Option<TornTail>,
}

/// Copies the damaged bytes to `quarantine/`, and then logs the removal of the events that they
/// affect. It overwrites nothing, so it is safe to interrupt and to run again.
///
/// If the record of a take was damaged, its events may be delivered again. Damage in a prepared
/// put is left until that has been decided.
pub fn repair(dir: impl AsRef<Path>, options: &FileOptions) -> Result<Repair> {
    let plan = OpenPlan { has_chores_thread: false, ..options.plan(dir.as_ref())?.pinned() };
    let lock = directory::lock(&*plan.disk, &plan.dir, LockMode::Exclusive)?;
    let (mut replayed, damage) = find_lasting_damage(&plan)?;
    let torn_tail = replayed.torn_tail.clone();
    if damage.is_empty() {
        return Ok(Repair { torn_tail, ..Repair::default() });
    }
    let copies = damage.iter().map(|damage| damage.quarantine(&*plan.disk, &plan.dir));
    let quarantined = copies.filter_map(Result::transpose).collect::<Result<_>>()?;

    // Writing over an unreadable sector may fail, so the next checkpoint gets a new file.
    let checkpoint = plan.dir.join(directory::CHECKPOINT);
    if damage.iter().any(|found| found.file == checkpoint) {
        plan.disk.remove(&checkpoint).at("remove", &checkpoint)?;
    }

    let files = replayed.files.clone();
    replayed.state.queue.stop_borrowing(|file| files.get(file).is_none());
    let log = Log::salvage(&plan, Salvage { lock, replayed })?;
    let lost =
        damage.iter().filter_map(|damage| damage.events.clone()).filter(|ids| !ids.is_empty());
    let (lost, mut events_removed) = (Vec::from_iter(lost), 0);
    let removed = log.discard(&lost, DiscardReason::Repaired, true, &mut events_removed);
    removed.and(log.close()).map(|()| Repair { damage, events_removed, quarantined, torn_tail })
}

/// Events are given up for a failed read only if it fails again while other reads work.
fn find_lasting_damage(plan: &OpenPlan) -> Result<(Replayed, Vec<Damage>)> {
    for _ in 0..SURVEYS {
        let replayed = super::read_state(plan, Scrutiny::Thorough)?;
        let damage = super::verify::survey(plan, &replayed)?.damage;
        if damage.is_empty() || do_read_errors_last(&replayed.files)? {
            return Ok((replayed, damage));
        }
    }
    let cause = io::Error::other(
        "reads fail now and then, or all through a file. Check the disk, and try again; \
         to give up a file that cannot be read at all, move it away",
    );
    Err(Error::io("repair", &plan.dir, cause))
}

fn do_read_errors_last(files: &DataFiles) -> Result<bool> {
    let all = files.all();
    let answers = |number, len| match files.readable(number, 0..len).first() {
        Some(part) => files.probe(Position { file: number, offset: part.start }),
        None => Ok(false),
    };
    for (number, file) in all.iter().filter(|(number, _)| files.has_unreadable(*number)) {
        // One bad page can be the whole of a very small file.
        let mut witnesses = all.iter().filter(|(other, _)| other == number || file.len <= PAGE_LEN);
        if !witnesses.any(|(other, file)| answers(*other, file.len).unwrap_or(false)) {
            return Ok(false);
        }
        for bytes in files.unreadable(*number) {
            let sectors = bytes.start / SECTOR_LEN..bytes.end.div_ceil(SECTOR_LEN);
            for offset in sectors.map(|sector| sector * SECTOR_LEN) {
                if files.probe(Position { file: *number, offset })? {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}
