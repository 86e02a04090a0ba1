//! The file channel: the public face of the log.

mod channel;
mod nonblocking;
mod options;
mod owned;
mod prepared;
mod transaction;

pub use channel::FileChannel;
pub use nonblocking::{PutBatch, TakenBatch};
pub use options::FileOptions;
pub use prepared::Prepared;
pub use transaction::FileBackedTransaction;
