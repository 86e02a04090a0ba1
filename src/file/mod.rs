//! The file channel: the public face of the log.

mod channel;
mod dead_letters;
mod instance;
pub(crate) mod joint;
mod options;
mod owned;
mod role;
mod settler;
mod stage;
mod transaction;

pub use channel::FileChannel;
pub use options::FileOptions;
pub use owned::OwnedTransaction;
pub(crate) use role::Role;
pub use stage::{Stage, StageInput};
pub use transaction::FileBackedTransaction;
