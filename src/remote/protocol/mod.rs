//! What a client and an owner say to each other. `docs/socket.md` has the bytes.

mod errors;
mod fields;
mod limits;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use limits::{
    MAX_BATCH_BYTES, MAX_BATCH_EVENTS, MAX_MESSAGE_LEN, MAX_OVERHEAD, VERSION, VERSION_1_WAIT,
};
pub(crate) use reply::{Reply, Welcome};
pub(crate) use request::Request;
