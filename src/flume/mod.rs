//! For people who come from Apache Flume. `docs/flume.md` lists the differences.

mod adapter;

pub use adapter::{FlumeChannel, FlumeTransaction, TransactionState};
