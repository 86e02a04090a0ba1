//! Async puts and takes. They need no runtime, and no thread per waiter.
//!
//! A future never does I/O on the thread that polls it, beyond asking for the free space. Commits
//! join group commit as detached requests. Whatever has to wait or read goes to one of two worker
//! threads, which start on demand and end when idle.

mod oneshot;
mod put;
mod take;
mod worker;

use std::sync::Arc;

pub use put::PutBatch;
pub use take::TakenBatch;

use self::worker::Worker;

/// A channel's worker threads. Puts have their own, because only takes can make room for them.
#[derive(Default)]
pub(super) struct Workers {
    puts: Arc<Worker<put::Job>>,
    takes: Arc<Worker<take::Job>>,
}
