//! Every way in which the crate waits: until a time, for a change, for room, or before a retry.

mod backoff;
mod deadline;
mod room;
mod signal;
mod stop;

pub use backoff::Backoff;
pub(crate) use deadline::Deadline;
pub(crate) use room::{Amount, Demand, RoomWaiters, wait_for_room};
pub(crate) use signal::{Signal, Wait};
pub use stop::{OnStop, StopToken};
