//! The write-ahead log: put, take, commit and rollback records in rotating data files.
//!
//! `docs/architecture.md` has the overview. Locks are taken in the order of [`Log`]'s fields.

mod append;
mod books;
pub(crate) mod checkpoint;
mod chores;
pub(crate) mod damage;
mod data_dir;
pub(crate) mod directory;
pub(crate) mod discover;
pub(crate) mod files;
pub(crate) mod format;
mod group;
pub(crate) mod head;
pub(crate) mod id_set;
pub(crate) mod keys;
mod lifecycle;
mod limits;
pub(crate) mod pack;
pub(crate) mod queue;
pub(crate) mod reader;
pub(crate) mod replay;
mod report;
mod rescue;
mod roll;
mod room;
pub(crate) mod scanner;
mod space;
pub(crate) mod state;
mod strangers;
mod take;
mod unreadable;
mod writer;

use std::sync::Arc;

pub(crate) use append::{Appended, Request};
pub(crate) use group::Ticket;
pub use lifecycle::Recovery;
pub(crate) use lifecycle::{OpenPlan, Salvage};
pub(crate) use report::describe;
pub(crate) use room::Reservation;

use self::books::Books;
use self::checkpoint::Checkpointer;
use self::chores::Chores;
use self::files::DataFiles;
use self::format::Position;
use self::group::GroupCommit;
use self::head::HeadCommit;
use self::pack::Packer;
use self::reader::EventReader;
use self::space::Space;
use self::state::ChannelId;
use self::writer::Writer;
use crate::disk::DirLock;
use crate::fork::Origin;
use crate::settings::Settings;
use crate::sync::{Condvar, Mutex, RwLock};

/// An open log. A reopen makes a new one, so transactions of the old one can do no harm.
pub(crate) struct Log {
    pub settings: Settings,
    pub channel: ChannelId,
    pub origin: Origin,
    pub files: Arc<DataFiles>,
    pub packer: Arc<Packer>,
    /// The next id and the end of the log, as this open found them.
    opened_at: (u64, Position),
    group: GroupCommit<Request>,
    chores: Chores,

    /// Empty once closed.
    dir_locks: Mutex<Vec<DirLock>>,
    /// Takers read under this, which no put needs.
    reader: Mutex<EventReader>,
    checkpointer: Mutex<Checkpointer>,
    /// The log lock. Appending holds it shared, from the first write until the state shows it. A
    /// checkpoint holds it exclusively while it copies the state, and so sees no append half done.
    lock: RwLock<()>,
    writer: Mutex<Writer>,
    reclaiming: Mutex<()>,
    space: Mutex<Space>,
    /// One sync at a time: of two on one file, only one would learn of a failure.
    syncing: Mutex<()>,
    /// Copied out for use, so that it is never held during I/O.
    head: Mutex<HeadCommit>,
    /// Never held during I/O.
    books: Mutex<Books>,
    events_available: Condvar,
    room_freed: Condvar,
}
