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

use super::admission::{Room, room_for};
use super::gate::Gate;
use super::home::{Home, SOCKET};
use super::mark::{Clock, Orphans};
use super::peer::Peer;
use super::protocol::{MAX_BATCH_BYTES, MAX_OVERHEAD, Reply, Request};
use super::session::{LONGEST_WAIT, Session, recover};
use super::socket::{Inbox, Listener, Outbox, Stream};
use crate::error::IoContext;
use crate::file::Role;
use crate::log::Log;
use crate::log::recovery::{ScanMode, StoredLog};
use crate::{Error, FileChannel, Result};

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
/// After a failed write or sync, a client's next request [reopens](FileChannel::reopen_if_failed)
/// the channel. In a forked child, stopping or dropping a server does nothing.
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
    accepting: Option<(Stream, JoinHandle<()>)>,
    only_one: Option<Role>,
}

struct Host {
    channel: FileChannel,
    gate: Gate,
    orphans: Orphans,
    clock: Clock,
    /// Oldest first.
    peers: Mutex<Vec<Arc<Peer>>>,
    peer_left: Condvar,
}

impl Server {
    /// Creates the socket in the channel's directory, and starts answering on it.
    pub fn start(channel: &FileChannel) -> Result<Self> {
        channel.own_log()?.check_open()?;
        if !leads_to(channel) {
            return Err(Error::Moved { path: channel.dir().to_owned() });
        }
        Self::start_just_opened(channel)
    }

    /// For a channel that has this moment been found at its path.
    pub(super) fn start_just_opened(channel: &FileChannel) -> Result<Self> {
        let (dir, only_one) = (channel.dir(), channel.claim_role("server".to_owned())?);
        let home = Home::open(dir).at("listen on", &dir.join(SOCKET))?;
        let listener = Listener::bind(home.into()).at("listen on", &dir.join(SOCKET))?;
        let (stop, stopped) = UnixStream::pair().at("serve", dir)?;
        let (stop, stopped) = (Stream::new(stop), Stream::new(stopped));
        let (orphans, clock) = Orphans::inherit(channel);
        let host = Arc::new(Host {
            channel: channel.clone(),
            gate: Gate::default(),
            orphans,
            clock,
            peers: Mutex::default(),
            peer_left: Condvar::new(),
        });
        let accepting = Arc::clone(&host);
        let thread = thread::Builder::new().name("channel-server".into());
        let thread = thread.spawn(move || accepting.accept(listener, &stopped)).at("serve", dir)?;
        Ok(Self { host, accepting: Some((stop, thread)), only_one: Some(only_one) })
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
        if self.host.channel.check_process().is_err() {
            // The threads, the socket and the marks are the parent's, and any lock may be held.
            let parents = (self.accepting.take(), self.only_one.take(), Arc::clone(&self.host));
            return std::mem::forget(parents);
        }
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

/// False if the channel's path has been given to another channel, whose socket must be left alone.
fn leads_to(channel: &FileChannel) -> bool {
    match StoredLog::read(channel.plan(), ScanMode::Live) {
        Ok(found) => found.state().channel.salt() == channel.log().channel().salt(),
        _ => true,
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
    fn accept(self: Arc<Self>, mut listener: Listener, stopped: &UnixStream) {
        let (mut last_beat, mut log) = (Instant::now(), self.channel.log());
        loop {
            let timeout = Timespec::try_from(HEARTBEAT).ok();
            let mut files = [
                PollFd::new(stopped, PollFlags::IN),
                PollFd::new(&*listener.socket, PollFlags::IN),
            ];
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
                self.peers.lock().iter().for_each(|peer| peer.send_heartbeat());
                self.listen_after_reopen(&mut listener, &mut log);
            }
        }
    }

    /// A reopen lets go of the directory, and another owner may have come and gone meanwhile.
    fn listen_after_reopen(&self, listener: &mut Listener, known: &mut Arc<Log>) {
        let log = self.channel.log();
        if Arc::ptr_eq(&log, known) || log.check_open().is_err() {
            return;
        }
        if !listener.has_its_name() {
            let Ok(new) = Listener::bind(Arc::clone(&listener.home)) else { return };
            *listener = new;
        }
        *known = log;
    }

    /// A client that is not let in sees its connection end, and tries again.
    fn admit(self: &Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let mut peers = self.peers.lock();
        let has_place = match room_for(&stream, peers.len()) {
            Room::Plenty => true,
            Room::InExchange => peers.iter().any(|peer| peer.evict()),
            Room::None => {
                // That makes room for its next try.
                let _ = peers.iter().any(|peer| peer.evict());
                false
            }
        };
        if has_place {
            stream.set_nonblocking(false)?;
            let peer = Arc::new(Peer::new(stream));
            let (host, own) = (Arc::clone(self), Arc::clone(&peer));
            thread::Builder::new().name("channel-client".into()).spawn(move || {
                let mut session = Session::new(host.channel.clone()).with_clock(host.clock);
                let was_cut = host.converse(&own, &mut session).is_err();
                let mark = session.into_mark();
                if mark.is_some() {
                    // A failed log could not remove it.
                    let _ = recover(&host.channel);
                }
                host.orphans.admit(mark.filter(|_| was_cut));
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
            if peer.is_evicted() {
                break Reply::Leaving;
            }
            let max_len = if is_greeted { largest_put + MAX_OVERHEAD } else { MAX_HELLO_LEN };
            let request = match inbox.receive(&*peer.stream, max_len) {
                Ok(message) => Request::decode(&message),
                Err(error) if error.kind() == ErrorKind::InvalidData => None,
                Err(_) => break Reply::Leaving,
            };
            let is_in_turn = |it: &Request<'_>| matches!(it, Request::Hello { .. }) != is_greeted;
            let Some(request) = request.filter(is_in_turn) else {
                let reason = "the owner cannot read this request: upgrade file-channel there";
                break Reply::Failed(Error::invalid(reason));
            };
            if !peer.begin_request() {
                break Reply::Leaving;
            }
            let opens = matches!(request, Request::Put { .. } | Request::Take(_));
            pass = pass.or_else(|| self.gate.enter(opens));
            let reply = match pass.as_ref().map(|_| session.handle(&request)) {
                // `Locked`: another process became the owner during a reopen.
                None | Some(Err(Error::Closed | Error::Locked { .. })) => break Reply::Leaving,
                Some(reply) => reply.unwrap_or_else(Reply::Failed),
            };
            is_greeted |= matches!(reply, Reply::Welcome(_));
            drop(request);
            peer.answer(&mut outbox, &reply, session.has_stake())?;
            pass.take_if(|_| !session.holds_events());
        };
        // The client may be back for its events and its name as soon as it hears this.
        session.give_up_stake();
        peer.answer(&mut outbox, &farewell, false)
    }
}
