//! A durable, transactional, write-ahead-log queue.

mod channel;
mod disk;
mod error;
mod event;
mod stats;
#[cfg(feature = "testing")]
pub mod testing;
mod wire;

pub use bytes::Bytes;

pub use channel::{Channel, Receipt, Take, Transaction};
pub use error::{Error, Limit, Result};
pub use event::Event;
pub use stats::{FileHolder, FileStats, Health, Stats, Totals};
