//! The socket in a channel's directory, and the messages' framing on it.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketType};

pub(super) const SOCKET: &str = "socket";
const PRIVATE: u32 = 0o600;
/// A buffer that one large message has grown past this is not kept for the next.
const KEPT_BUFFER: usize = 32 << 20;

/// A listening socket. Dropping it removes its file.
pub(super) struct Listener {
    pub socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Listener {
    /// The caller must hold the directory's lock, which makes any socket there a dead owner's.
    pub fn bind(dir: &Path) -> io::Result<Self> {
        let path = dir.join(SOCKET);
        if fs::symlink_metadata(&path).is_ok_and(|stale| stale.file_type().is_socket()) {
            fs::remove_file(&path)?;
        }
        let socket = new_socket()?;
        with_address(dir, |address| net::bind(&socket, address))?;
        let inode = fs::symlink_metadata(&path)?.ino();
        let listener = Self { socket: socket.into(), path, inode };
        // Nobody can connect before the listen, so the umask never decides who may.
        fs::set_permissions(&listener.path, Permissions::from_mode(PRIVATE))?;
        net::listen(&listener.socket, 1024)?;
        listener.socket.set_nonblocking(true)?;
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // If the channel was closed first, the name may be the next owner's by now.
        if fs::symlink_metadata(&self.path).is_ok_and(|named| named.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Connects to the owner of `dir`. That, and every later read and write, waits up to `patience`.
pub(super) fn connect(dir: &Path, patience: Duration) -> io::Result<UnixStream> {
    let stream = UnixStream::from(new_socket()?);
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    with_address(dir, |address| rustix::io::retry_on_intr(|| net::connect(&stream, address)))?;
    Ok(stream)
}

fn new_socket() -> io::Result<OwnedFd> {
    // A child process that inherited a connection would keep its transaction open.
    #[cfg(target_os = "linux")]
    let flags = net::SocketFlags::CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = net::SocketFlags::empty();
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    Ok(socket)
}

/// An address holds about 100 bytes. A longer path is reached through a descriptor of `dir`.
fn with_address(
    dir: &Path,
    call: impl FnOnce(&SocketAddrUnix) -> rustix::io::Result<()>,
) -> io::Result<()> {
    let path = dir.join(SOCKET);
    if path.as_os_str().len() < 100 {
        return Ok(call(&SocketAddrUnix::new(path)?)?);
    }
    let dir = File::open(dir)?;
    Ok(call(&SocketAddrUnix::new(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))?)?)
}

fn send(stream: &UnixStream, bytes: &[u8], flags: SendFlags) -> rustix::io::Result<usize> {
    // The program that embeds this may not ignore SIGPIPE.
    #[cfg(target_os = "linux")]
    let flags = flags | SendFlags::NOSIGNAL;
    net::send(stream, bytes, flags)
}

/// Says that the answer is being worked on, unless the peer has yet to read that from before.
pub(super) fn send_heartbeat(stream: &UnixStream) {
    let _ = send(stream, &[0; 4], SendFlags::DONTWAIT);
}

/// Builds and sends messages: each is its length as a `u32`, and its bytes.
#[derive(Default)]
pub(super) struct Outbox(Vec<u8>);

impl Outbox {
    /// Replaces the message, and gives its length.
    pub fn fill(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> usize {
        self.0.clear();
        self.0.extend([0; 4]);
        encode(&mut self.0);
        let len = self.0.len() - 4;
        self.0[..4].copy_from_slice(&u32::try_from(len).unwrap_or(u32::MAX).to_le_bytes());
        len
    }

    pub fn send(&mut self, stream: &UnixStream) -> io::Result<()> {
        let mut rest = &self.0[..];
        while !rest.is_empty() {
            match send(stream, rest, SendFlags::empty()) {
                Ok(count) => rest = &rest[count..],
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if self.0.len() > KEPT_BUFFER {
            self.0 = Vec::new();
        }
        Ok(())
    }
}

/// Reads messages. It uses its buffer again once all that was decoded from the last one is gone.
#[derive(Default)]
pub(super) struct Inbox {
    last: Bytes,
}

impl Inbox {
    /// The next message that is not a heartbeat. One longer than `max_len` is `InvalidData`.
    pub fn receive(&mut self, mut stream: impl Read, max_len: usize) -> io::Result<Bytes> {
        let mut prefix = [0; 4];
        while prefix == [0; 4] {
            stream.read_exact(&mut prefix)?;
        }
        let len = u32::from_le_bytes(prefix) as usize;
        if len > max_len {
            let problem = format!("a message has {len} bytes, and may have {max_len}");
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        let reused = std::mem::take(&mut self.last).try_into_mut().map(BytesMut::into);
        let mut buffer: Vec<u8> = reused.unwrap_or_default();
        buffer.clear();
        // Beyond this, memory follows what really arrives.
        buffer.reserve_exact(len.min(KEPT_BUFFER));
        if stream.take(len as u64).read_to_end(&mut buffer)? < len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let message = Bytes::from(buffer);
        if len <= KEPT_BUFFER {
            self.last = message.clone();
        }
        Ok(message)
    }
}
