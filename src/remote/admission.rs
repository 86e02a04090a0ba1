//! How many connections an owner can afford.
//!
//! Each costs a thread and a descriptor, and a log that cannot open its next file stops everyone.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use rustix::process::{Resource, getrlimit};

const MAX_CONNECTIONS: u64 = 512;
/// One client needs this many, so they are let in whatever the limit on descriptors.
const MIN_CONNECTIONS: u64 = 2;
/// Left for the log's next file, a checkpoint, a reopen, and the owner's own input and output.
const RESERVED_DESCRIPTORS: u64 = 12;
/// The last places go only to newcomers for whom another connection is about to end.
const EXCHANGE_PLACES: u64 = 4;

pub(super) enum Vacancy {
    Plenty,
    InExchange,
    None,
}

/// Whether `newcomer` can join `connections` others.
pub(super) fn room_for(newcomer: &UnixStream, connections: usize) -> Vacancy {
    let connections = connections as u64;
    // A new descriptor has the lowest free number, so all below it are in use, whoever holds them.
    let in_use = newcomer.as_raw_fd() as u64;
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let descriptors = limit.saturating_sub(in_use + RESERVED_DESCRIPTORS);
    match descriptors.min(MAX_CONNECTIONS.saturating_sub(connections)) {
        _ if connections < MIN_CONNECTIONS => Vacancy::Plenty,
        0 => Vacancy::None,
        1..=EXCHANGE_PLACES => Vacancy::InExchange,
        _ => Vacancy::Plenty,
    }
}
