//! For people who come from Apache Flume. `docs/migration.md` has the steps.
//!
//! [`Import`] brings the events that a Flume channel holds, and [`FlumeChannel`] its transaction
//! style.

mod adapter;
mod import;
mod store;

pub use adapter::{FlumeChannel, FlumeTransaction, TransactionState};
pub use import::{FlumeDirs, Import, ImportReport};
