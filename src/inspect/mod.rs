//! Looking into a channel's directory without opening the channel, and repairing it.
//!
//! Only [`repair`] writes, so the rest work on a read-only or full disk. [`status`], [`peek`] and
//! [`dump`] also work while the channel is open elsewhere. They then show what has been written,
//! which may be a moment ahead of what has been acknowledged. Only [`peek`] needs the keys of an
//! encrypted channel.
//!
//! ```
//! use file_channel::{Event, FileChannel, Transaction, inspect};
//!
//! # let dir = tempfile::tempdir()?;
//! let options = FileChannel::options();
//! let mut tx = options.open(&dir)?.begin()?;
//! tx.put(Event::new("hello"))?;
//! tx.commit()?;
//!
//! assert_eq!(inspect::status(&dir, &options)?.stats.events, 1);
//! assert_eq!(inspect::peek(&dir, &options)?.next().transpose()?, Some(Event::new("hello")));
//! assert!(inspect::verify(&dir, &options)?.damage.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dump;
mod peek;
mod repair;
mod status;
mod verify;

pub use dump::{Record, dump};
pub use peek::{Isolation, Peek, peek};
pub use repair::{Repair, repair};
pub use status::{Status, status};
pub use verify::{Verification, verify};

use std::sync::Arc;

use crate::Result;
use crate::disk::LockMode;
use crate::log::OpenPlan;
use crate::log::directory::{not_a_channel, try_lock};
use crate::log::discover::{Scrutiny, discover};
use crate::log::pack::{Packer, read_key_file};
use crate::log::reader::EventReader;
use crate::log::replay::{Replayed, replay};
use crate::log::scanner::Scanner;

fn read_state(plan: &OpenPlan, scrutiny: Scrutiny) -> Result<Replayed> {
    let found = discover(&plan.disk, &plan.dir, plan.settings.data_dirs.as_deref(), scrutiny)?;
    replay(found.ok_or_else(|| not_a_channel(&plan.dir, None))?, scrutiny)
}

/// Reads the state without keeping anyone out, and says whether the channel is in use.
///
/// An owner that moves files meanwhile can make the directory look damaged, so damage is believed
/// only once it has been seen several times.
fn glance(plan: &OpenPlan) -> Result<(Replayed, bool)> {
    let mut doubts_left = 8;
    loop {
        let in_use = try_lock(&*plan.disk, &plan.dir, LockMode::Shared)?.is_none();
        let replayed = read_state(plan, if in_use { Scrutiny::Live } else { Scrutiny::Thorough })?;
        let is_sound = replayed.damage.is_empty() && replayed.missing_files().is_empty();
        if is_sound || doubts_left <= 0 {
            return Ok((replayed, in_use));
        }
        doubts_left -= if in_use { 1 } else { 8 };
    }
}

fn scanner(replayed: &Replayed) -> Scanner {
    Scanner::new(replayed.files.clone(), replayed.state.channel.salt())
}

/// Has the keys if they are to be had. Whoever monitors a channel need not be able to read them.
fn packer_at_hand(plan: &OpenPlan, replayed: &Replayed) -> Arc<Packer> {
    let keys = plan.settings.key_file.as_deref().and_then(|path| read_key_file(path).ok());
    Packer::new(&plan.dir, replayed.state.channel, keys.unwrap_or_default()).into()
}

fn event_reader(replayed: &Replayed, packer: &Arc<Packer>) -> EventReader {
    let (reader, state) = (EventReader::new(scanner(replayed), packer.clone()), &replayed.state);
    // After damage the log goes on in a new file, so no frame will tell later readers the same.
    if replayed.damage.is_empty() {
        reader.ending_at(state.position, state.next_id)
    } else {
        reader
    }
}
