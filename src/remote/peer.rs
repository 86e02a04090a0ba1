//! An owner's end of one connection, as its own thread and the accepting one share it.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::protocol::{MAX_BATCH_EVENTS, MAX_MESSAGE_LEN, Reply};
use super::socket::{Outbox, Stream, send_heartbeat};
use crate::Error;

/// How long a connection may stay, however many others wait for its place.
const TURN: Duration = Duration::from_millis(500);

pub(super) struct Peer {
    pub stream: Stream,
    admitted: Instant,
    /// Heartbeats are sent under this lock, so that none lands inside an answer.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_owed_an_answer: bool,
    /// It has events in a transaction, or a driver's name.
    has_stake: bool,
    must_leave: bool,
}

impl Peer {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream: Stream::new(stream), admitted: Instant::now(), state: Mutex::default() }
    }

    pub fn send_heartbeat(&self) {
        let state = self.state.lock();
        if state.is_owed_an_answer {
            send_heartbeat(&self.stream);
        }
    }

    /// Asks it to make room, if it has had its turn and would lose nothing. Its client connects
    /// again when it next needs to, as it would to a new owner.
    pub fn evict(&self) -> bool {
        let mut state = self.state.lock();
        if state.has_stake || state.must_leave || self.admitted.elapsed() < TURN {
            return false;
        }
        state.must_leave = true;
        if !state.is_owed_an_answer {
            let _ = self.stream.shutdown(Shutdown::Read);
        }
        true
    }

    pub fn is_evicted(&self) -> bool {
        let state = self.state.lock();
        state.must_leave && !state.has_stake
    }

    /// False if it was evicted while the request was on its way.
    pub fn begin_request(&self) -> bool {
        let mut state = self.state.lock();
        state.is_owed_an_answer = state.has_stake || !state.must_leave;
        state.is_owed_an_answer
    }

    pub fn answer(&self, outbox: &mut Outbox, reply: &Reply, has_stake: bool) -> io::Result<()> {
        let is_too_many =
            matches!(reply, Reply::Events(all) if all.len() as u64 > MAX_BATCH_EVENTS.value);
        // Only the events of a huge prepared transaction can be too much.
        if is_too_many || outbox.fill(|out| reply.encode(out)) > MAX_MESSAGE_LEN {
            let reason = "the transaction is too large for the socket: stop the channel's owner";
            outbox.fill(|out| Reply::Failed(Error::invalid(reason)).encode(out));
        }
        let mut state = self.state.lock();
        (state.is_owed_an_answer, state.has_stake) = (false, has_stake);
        drop(state);
        outbox.send(&self.stream)
    }
}
