//! The protocol, for its fuzz target.

use std::time::Duration;

use bytes::Bytes;

use super::protocol::{Reply, Request};
use super::session::Session;
use super::socket::Inbox;
use super::terms;
use crate::FileChannel;

/// Reads `stream` as each end would, and carries out the requests in it on `channel`, by turns as
/// two clients. Panics if a message changes by being encoded and decoded again.
pub fn socket_stream(mut stream: &[u8], channel: &FileChannel) {
    let mut sessions = [(); 2].map(|()| Session::new(channel.clone()));
    let mut inbox = Inbox::default();
    while let Ok(message) = inbox.receive(&mut stream, 1 << 16) {
        if let Some(reply) = Reply::decode(&message) {
            check_reply(&reply);
        }
        let Some(mut request) = Request::decode(&message) else { continue };
        let again = Request::decode(&encoded(|out| request.encode(out)));
        assert_eq!(format!("{again:?}"), format!("{:?}", Some(&request)));
        match &mut request {
            Request::Hello { .. } => sessions.swap(0, 1),
            Request::Put { wait, .. } | Request::Commit { wait, .. } => *wait = Duration::ZERO,
            Request::Take(take) => take.wait = Duration::ZERO,
            _ => {}
        }
        check_reply(&sessions[0].handle(&request).unwrap_or_else(Reply::Failed));
    }
}

fn check_reply(reply: &Reply) {
    let bytes = encoded(|out| reply.encode(out));
    let again = Reply::decode(&bytes).expect("an encoded reply decodes");
    assert_eq!(encoded(|out| again.encode(out)), bytes);
    match reply {
        Reply::Welcome(welcome) => drop(terms::parse(&welcome.terms)),
        Reply::Failed(error) => drop(error.to_string()),
        _ => {}
    }
}

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes.into()
}
