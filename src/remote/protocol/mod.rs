//! What a client and an owner say to each other. `docs/socket.md` has the bytes.

mod consumers;
mod errors;
mod fields;
mod limits;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(crate) use consumers::{Ending, Ticket};
pub(super) use limits::{
    MAX_BATCH_BYTES, MAX_BATCH_EVENTS, MAX_MESSAGE_LEN, MAX_OVERHEAD, MAX_SETTLEMENT_BYTES,
    VERSION, VERSION_1_WAIT,
};
pub(crate) use reply::{Reply, Welcome};
pub(crate) use request::Request;
