//! Checking every byte that a channel needs.

use std::path::Path;

use crate::disk::LockMode;
use crate::log::discover::Scrutiny;
use crate::log::reader::{BAD_FRAME, Batch, EventReader, Fault};
use crate::log::replay::Replayed;
use crate::log::{OpenPlan, checkpoint, directory};
use crate::{Damage, FileOptions, Result, TornTail};

/// What [`verify`] found. It is also the plan of a [`repair`](super::repair()), which removes
/// exactly the events that the damage affects.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// The committed events that are intact.
    pub events: u64,
    /// Everything that is wrong or missing. Empty for a sound channel.
    pub damage: Vec<Damage>,
    /// An unfinished write, which the next open will cut off. It is not counted as damage.
    pub torn_tail: Option<TornTail>,
    /// Frames with a damaged header or records, all of whose events are intact and can be taken.
    pub frames_read_around: u64,
}

/// Reads every held event, and all that recovery could need to find them. Bytes that only concern
/// events which are gone are not checked. It needs no key; with the keys it also finds encrypted
/// events that were altered on purpose.
///
/// The channel cannot be open meanwhile: that gives [`Error::Locked`](crate::Error::Locked).
pub fn verify(dir: impl AsRef<Path>, options: &FileOptions) -> Result<Verification> {
    let plan = options.plan(dir.as_ref())?;
    let _lock = directory::lock(&*plan.disk, &plan.dir, LockMode::Shared)?;
    survey(&plan, &super::read_state(&plan, Scrutiny::Thorough)?)
}

pub(super) fn survey(plan: &OpenPlan, replayed: &Replayed) -> Result<Verification> {
    let (packer, mut damage) = (super::packer_at_hand(plan, replayed), Vec::new());
    let reader = || super::event_reader(replayed, &packer);
    let mut queue_reader = reader();
    let events = check_queued_events(replayed, &mut queue_reader, &mut damage)?;
    check_prepared_puts(replayed, reader(), &mut damage)?;

    // Reading has told which of the events that the state knows are lost. It may not know all.
    for found in &replayed.damage {
        match damage.iter_mut().rfind(|known| known.overlaps(found)) {
            Some(known) if found.events.is_none() => known.leave_open(),
            Some(_) => {}
            None => damage.push(Damage { events: None, ..found.clone() }),
        }
    }
    let (end, files) = (replayed.state.position, &replayed.files);
    let others = check_newest_file(replayed)?.into_iter().chain(replayed.missing_files());
    for found in others.chain(checkpoint::unreadable(&*plan.disk, &plan.dir)) {
        if !damage.iter().any(|known| known.overlaps(&found)) {
            damage.push(found.affecting(0..0));
        }
    }
    // Damage that reaches the end of the log may have wiped out frames beyond it.
    let newest = files.path(end.file);
    let is_at_end =
        |found: &&mut Damage| found.file == newest && found.offset + found.len >= end.offset;
    damage.iter_mut().filter(is_at_end).for_each(Damage::leave_open);

    let frames_read_around = queue_reader.frames_read_around();
    Ok(Verification { events, damage, torn_tail: replayed.torn_tail.clone(), frames_read_around })
}

/// Gives the number that are intact.
fn check_queued_events(
    replayed: &Replayed,
    reader: &mut EventReader,
    damage: &mut Vec<Damage>,
) -> Result<u64> {
    let mut intact = 0;
    for run in replayed.state.queue.runs() {
        let mut next = run.ids.start;
        while next < run.ids.end {
            let (mut ids, mut batch) = (next..run.ids.end.min(next + 1024), Batch::default());
            let read = reader.read(run, &mut ids, 1 << 20, &mut batch);
            intact += batch.events.len() as u64;
            next = ids.start;
            match read {
                Ok(()) => {}
                Err(Fault::Failed(error)) => return Err(error),
                Err(Fault::Unreadable { end, .. }) => {
                    next = end.min(run.ids.end);
                    intact += next - ids.start;
                }
                Err(Fault::Damage(found)) => {
                    next = found.events.as_ref().map_or(ids.end, |lost| lost.end);
                    damage.push(found);
                }
            }
        }
    }
    Ok(intact)
}

fn check_prepared_puts(
    replayed: &Replayed,
    mut reader: EventReader,
    damage: &mut Vec<Damage>,
) -> Result<()> {
    for prepared in &replayed.state.prepared {
        for extent in &prepared.extents {
            let found = match reader.read_extent(*extent) {
                Err(Fault::Unreadable { .. }) => continue,
                read => read?.1,
            };
            damage.extend(found.into_iter().map(|found| {
                let (problem, xid) = (&found.problem, &prepared.label.xid);
                let problem = format!("{problem}, in the prepared put {xid:?} (resolve it first)");
                Damage { problem, ..found }
            }));
        }
    }
    Ok(())
}

/// What recovery would fall back on if the checkpoint were lost: both snapshots, and every frame.
fn check_newest_file(replayed: &Replayed) -> Result<Vec<Damage>> {
    let (end, files) = (replayed.state.position, &replayed.files);
    let mut damage = Vec::new();
    if files.get(end.file).is_none_or(|file| file.len < end.offset) {
        return Ok(damage);
    }
    let mut scanner = super::scanner(replayed);
    let first_frame = match replayed.frames_start {
        0 => scanner.next_header(end.at(0), end.offset)?.map_or(end, |header| header.position),
        known => end.at(known),
    };
    if !files.read_start(end.file, true)?.whole {
        let problem = "a copy of the file's snapshot fails its checksum";
        damage.push(files.explain(end.file, 0..first_frame.offset, problem));
    }
    let mut at = first_frame;
    while at < end {
        at = match scanner.frame(at, end.offset)? {
            Some(frame) => frame.header.end(),
            None => {
                let next = scanner.next_after(at, end.offset)?.unwrap_or(end);
                damage.push(files.explain(end.file, at.offset..next.offset, BAD_FRAME));
                next
            }
        };
    }
    Ok(damage)
}
