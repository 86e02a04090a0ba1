//! The owner's side: a thread that accepts connections, and one for each of them.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::gate::Gate;
use super::mark::{Mark, Orphans};
use super::protocol::{
    MAX_BATCH_BYTES, MAX_BATCH_EVENTS, MAX_MESSAGE_LEN, MAX_OVERHEAD, Reply, Request,
};
use super::session::{LONGEST_WAIT, Session};
use super::socket::{Inbox, Listener, Outbox, SOCKET, send_heartbeat};
use crate::error::IoContext;
use crate::file::Role;
use crate::{Error, FileChannel, Result};

const MAX_CONNECTIONS: usize = 512;
const MAX_HELLO_LEN: usize = 16;
const HEARTBEAT: Duration = Duration::from_millis(500);
/// How long dropping a server or closing a shared channel lets other processes' transactions finish.
pub(super) const LINGER: Duration = Duration::from_secs(15);

/// Serves a [`FileChannel`] to other processes of the same user: to the command line, and to any
/// [`SharedChannel`](super::SharedChannel).
///
/// Dropping it is a [`stop`](Self::stop) that waits up to 15 seconds. Stop it before closing the
/// channel, or the clients' open transactions are rolled back.
///
/// ```
/// use file_channel::FileChannel;
/// use file_channel::remote::Server;
///
/// # let dir = tempfile::tempdir()?;
/// let channel = FileChannel::open(&dir)?;
/// let server = Server::start(&channel)?;
/// // From here on, `file-channel take DIR` works beside this program.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a server stops it"]
pub struct Server {
    host: Arc<Host>,
    /// The accepting thread ends when this end of its pair closes.
    accepting: Option<(UnixStream, JoinHandle<()>)>,
    _only_one: Role,
}

struct Host {
    channel: FileChannel,
    gate: Gate,
    orphans: Orphans,
    peers: Mutex<Vec<Arc<Peer>>>,
    peer_left: Condvar,
}

struct Peer {
    stream: UnixStream,
    /// Whether the client is owed an answer. Heartbeats are sent under this lock, so that none lands
    /// inside the answer.
    is_waiting: Mutex<bool>,
}

impl Server {
    /// Creates the socket in the channel's directory, and starts answering on it.
    pub fn start(channel: &FileChannel) -> Result<Self> {
        let (dir, only_one) = (channel.dir(), channel.claim_role("server".to_owned())?);
        channel.log().check_open()?;
        if let Err(error) = Mark::sweep(channel) {
            tracing::warn!("could not remove the cursors of clients that have gone: {error}");
        }
        let listener = Listener::bind(dir).at("listen on", &dir.join(SOCKET))?;
        let (stop, stopped) = UnixStream::pair().at("serve", dir)?;
        let host = Arc::new(Host {
            channel: channel.clone(),
            gate: Gate::default(),
            orphans: Orphans::default(),
            peers: Mutex::default(),
            peer_left: Condvar::new(),
        });
        let accepting = Arc::clone(&host);
        let thread = thread::Builder::new().name("channel-server".into());
        let thread =
            thread.spawn(move || accepting.accept(&listener, &stopped)).at("serve", dir)?;
        Ok(Self { host, accepting: Some((stop, thread)), _only_one: only_one })
    }

    /// Lets the clients' open transactions finish, and then sends the clients on to take over,
    /// which they can once the channel is closed.
    ///
    /// While it waits it asks `keeps_waiting` ten times a second, with the time so far. On `false`,
    /// what is still open is rolled back.
    pub fn stop(mut self, keeps_waiting: impl FnMut(Duration) -> bool) {
        self.finish(keeps_waiting);
    }

    fn finish(&mut self, mut keeps_waiting: impl FnMut(Duration) -> bool) {
        let Some((stop, thread)) = self.accepting.take() else { return };
        let (host, started) = (&self.host, Instant::now());
        while !host.gate.shut_gently(LONGEST_WAIT) && keeps_waiting(started.elapsed()) {}
        host.gate.shut_now();
        host.orphans.admit(None);
        let _ = stop.shutdown(Shutdown::Both);
        let _ = thread.join();

        // Each connection says goodbye and removes its mark. One that cannot is cut.
        let mut peers = host.peers.lock();
        for how in [Shutdown::Read, Shutdown::Both] {
            peers.iter().for_each(|peer| drop(peer.stream.shutdown(how)));
            host.peer_left.wait_while_for(&mut peers, |peers| !peers.is_empty(), 2 * HEARTBEAT);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.finish(|waited| waited < LINGER);
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("channel", &self.host.channel).finish_non_exhaustive()
    }
}

impl Host {
    /// Also sends the heartbeats, by which clients tell a slow disk from an owner that is stopped.
    fn accept(self: Arc<Self>, listener: &Listener, stopped: &UnixStream) {
        let mut last_beat = Instant::now();
        loop {
            let timeout = Timespec::try_from(HEARTBEAT).ok();
            let mut files =
                [PollFd::new(stopped, PollFlags::IN), PollFd::new(&listener.socket, PollFlags::IN)];
            let _ = poll(&mut files, timeout.as_ref());
            if !files[0].revents().is_empty() {
                return;
            }
            match listener.socket.accept().and_then(|(stream, _)| self.admit(stream)) {
                // Out of descriptors or threads, most likely. The client tries again.
                Err(error) if error.kind() != ErrorKind::WouldBlock => thread::sleep(LONGEST_WAIT),
                _ => {}
            }
            if last_beat.elapsed() >= HEARTBEAT {
                last_beat = Instant::now();
                for peer in self.peers.lock().iter() {
                    let is_waiting = peer.is_waiting.lock();
                    if *is_waiting {
                        send_heartbeat(&peer.stream);
                    }
                }
            }
        }
    }

    fn admit(self: &Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let mut peers = self.peers.lock();
        if peers.len() < MAX_CONNECTIONS {
            stream.set_nonblocking(false)?;
            let peer = Arc::new(Peer { stream, is_waiting: Mutex::new(false) });
            let (host, own) = (Arc::clone(self), Arc::clone(&peer));
            thread::Builder::new().name("channel-client".into()).spawn(move || {
                let mut session = Session::new(host.channel.clone());
                let was_cut = host.converse(&own, &mut session).is_err();
                host.orphans.admit(session.into_mark().filter(|_| was_cut));
                let _ = own.stream.shutdown(Shutdown::Both);
                host.peers.lock().retain(|other| !Arc::ptr_eq(other, &own));
                host.peer_left.notify_all();
            })?;
            peers.push(peer);
        }
        Ok(())
    }

    /// Answers requests until either side has had enough. `Ok` if the client heard the last word.
    fn converse(&self, peer: &Peer, session: &mut Session) -> io::Result<()> {
        let mut pass = None;
        let (mut inbox, mut outbox) = (Inbox::default(), Outbox::default());
        let largest_put = self.channel.max_event_size().max(MAX_BATCH_BYTES.value) as usize;
        let mut is_greeted = false;
        let farewell = loop {
            let max_len = if is_greeted { largest_put + MAX_OVERHEAD } else { MAX_HELLO_LEN };
            let request = match inbox.receive(&peer.stream, max_len) {
                Ok(message) => Request::decode(&message),
                Err(error) if error.kind() == ErrorKind::InvalidData => None,
                Err(_) => break Reply::Leaving,
            };
            let is_in_turn = |it: &Request<'_>| matches!(it, Request::Hello { .. }) != is_greeted;
            let Some(request) = request.filter(is_in_turn) else {
                let reason = "the owner cannot read this request: upgrade file-channel there";
                break Reply::Failed(Error::invalid(reason));
            };
            *peer.is_waiting.lock() = true;
            let opens = matches!(request, Request::Put { .. } | Request::Take(_));
            pass = pass.or_else(|| self.gate.enter(opens));
            let reply = match pass.as_ref().map(|_| session.handle(&request)) {
                None | Some(Err(Error::Closed)) => break Reply::Leaving,
                Some(reply) => reply.unwrap_or_else(Reply::Failed),
            };
            is_greeted |= matches!(reply, Reply::Welcome(_));
            drop(request);
            peer.answer(&mut outbox, &reply)?;
            pass.take_if(|_| !session.holds_events());
        };
        peer.answer(&mut outbox, &farewell)
    }
}

impl Peer {
    fn answer(&self, outbox: &mut Outbox, reply: &Reply) -> io::Result<()> {
        let is_too_many =
            matches!(reply, Reply::Events(all) if all.len() as u64 > MAX_BATCH_EVENTS.value);
        // Only the events of a huge prepared transaction can be too much.
        if is_too_many || outbox.fill(|out| reply.encode(out)) > MAX_MESSAGE_LEN {
            let reason = "the transaction is too large for the socket: stop the channel's owner";
            outbox.fill(|out| Reply::Failed(Error::invalid(reason)).encode(out));
        }
        *self.is_waiting.lock() = false;
        outbox.send(&self.stream)
    }
}
