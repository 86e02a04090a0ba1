//! The file channel: the public face of the log.

mod channel;
pub(crate) mod joint;
mod nonblocking;
mod options;
mod owned;
mod prepared;
mod role;
mod transaction;

pub use channel::FileChannel;
pub use nonblocking::{PutBatch, TakenBatch};
pub use options::FileOptions;
pub(crate) use owned::OwnedTransaction;
pub use prepared::Prepared;
pub(crate) use prepared::prepare;
pub(crate) use role::Role;
pub use transaction::FileBackedTransaction;
