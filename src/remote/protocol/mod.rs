//! What a client and an owner say to each other. `docs/socket.md` has the bytes.

mod errors;
mod fields;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(crate) use reply::{Reply, Welcome};
pub(crate) use request::Request;

use crate::Limit;

/// The latest version that this release speaks. A connection uses the lower of its two ends'.
pub(super) const VERSION: u64 = 1;

/// No message is longer: the largest possible event, and some room.
pub(super) const MAX_MESSAGE_LEN: usize = (1 << 30) + MAX_OVERHEAD;
/// What a message may hold besides its events. The largest is a commit's cursors.
pub(super) const MAX_OVERHEAD: usize = 40 << 20;
/// One put or take carries no more, unless it is of a single event.
pub(super) const MAX_BATCH_BYTES: Limit = Limit::new("bytes in a batch to the owner", 64 << 20);
pub(super) const MAX_BATCH_EVENTS: Limit = Limit::new("events in a batch to the owner", 1 << 20);
