//! What a channel holds.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use crate::log::describe;
use crate::log::directory::{RESERVE, SPARE, owner_pid};
use crate::log::head::HeadCommit;
use crate::log::pack::Subject;
use crate::{Damage, FileOptions, Health, Prepared, Result, Stats, TornTail};

/// A channel as its files show it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Status {
    /// The channel's [id](crate::FileChannel::id).
    pub id: String,
    /// Whether some process has it open.
    pub in_use: bool,
    /// That process, if it could be recorded.
    pub owner_pid: Option<u32>,
    /// The gauges. Counters and open transactions exist only inside the owner, and are zero here.
    pub stats: Stats,
    /// The name of the key that the channel last encrypted with. `None` if it does not encrypt.
    pub active_key: Option<String>,
    /// The keys that an open must be given, each with the number of events that need it. One with
    /// no events is needed for cursors or prepared transactions.
    pub needed_keys: BTreeMap<String, u64>,
    /// Every cursor whose value can be read, with that value.
    pub cursors: BTreeMap<String, Bytes>,
    /// The names of the other cursors: they are encrypted, and their key was not given.
    pub encrypted_cursors: Vec<String>,
    /// The transactions in doubt, oldest first. Without its key, a destination is empty.
    pub prepared: Vec<Prepared>,
    /// Damage that an open would meet. Only [`verify`](super::verify()) reads the events too.
    pub damage: Vec<Damage>,
    /// What the next open will cut off.
    pub torn_tail: Option<TornTail>,
}

/// Reads what the channel in `dir` holds.
pub fn status(dir: impl AsRef<Path>, options: &FileOptions) -> Result<Status> {
    let plan = options.plan(dir.as_ref())?;
    let (replayed, in_use) = super::glance(&plan)?;
    let (state, files) = (&replayed.state, &replayed.files);
    let damage = [replayed.damage.clone(), replayed.missing_files()].concat();

    let health = if damage.is_empty() { Health::Healthy } else { Health::Damaged };
    let mut stats = Stats { capacity: plan.settings.capacity, health, ..Stats::default() };
    describe(state, &state.prepared_takes(), None, files, &mut HeadCommit::default(), &mut stats);
    let dirs = state.dirs.iter().map(|dir| plan.dir.join(&dir.path)).chain([plan.dir.clone()]);
    let entries = dirs.filter_map(|dir| plan.disk.list(&dir).ok()).flatten();
    let blanks =
        entries.filter(|entry| RESERVE.iter().chain([&SPARE]).any(|name| entry.name == *name));
    stats.file.get_or_insert_default().disk_bytes =
        files.sum(|_, len| len) + blanks.map(|entry| entry.len).sum::<u64>();

    let packer = super::packer_at_hand(&plan, &replayed);
    let (mut cursors, mut encrypted_cursors) = (BTreeMap::new(), Vec::new());
    for (name, value) in &state.cursors {
        match packer.unpack_value(Subject::Cursor(name), value) {
            Ok(value) => drop(cursors.insert(name.clone(), value)),
            Err(_) => encrypted_cursors.push(name.clone()),
        }
    }
    let prepared = |tx| Prepared::unpack(tx, &packer).unwrap_or_else(|_| Prepared::outline(tx));
    let needed_keys = state.needed_keys().into_iter();

    Ok(Status {
        id: state.channel.to_string(),
        in_use,
        owner_pid: owner_pid(&*plan.disk, &plan.dir).filter(|_| in_use),
        stats,
        active_key: state.key.map(|key| state.key_name(key)),
        needed_keys: needed_keys.map(|(key, events)| (state.key_name(key), events)).collect(),
        cursors,
        encrypted_cursors,
        prepared: state.prepared.iter().map(prepared).collect(),
        damage,
        torn_tail: replayed.torn_tail.clone(),
    })
}
