//! Reading events back: for takers, for statistics, and out of damaged frames.

pub(crate) mod events;
pub(crate) mod head;
pub(crate) mod report;
mod rescue;
pub(super) mod takers;
