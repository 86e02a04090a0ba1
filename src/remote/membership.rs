//! A process's standing with a directory: finding the owner, or becoming it.

use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::connection::{Connection, Miss};
use super::protocol::{Reply, Request, Welcome};
use super::server::{LINGER, Server};
use super::session::Session;
use super::terms;
use crate::error::IoContext;
use crate::log::OpenPlan;
use crate::settings::{Setting, Settings};
use crate::{Channel, Error, FileChannel, FileOptions, Result};

/// How long an owner may be silent, or hold the lock without serving. One at work sends heartbeats.
const PATIENCE: Duration = Duration::from_secs(5);
/// In a takeover, the lock is held through one process's last sync and the next one's recovery.
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(20);

/// Where requests go.
pub(super) enum Endpoint {
    Here(Box<Session>),
    There(Connection),
}

impl Endpoint {
    pub fn exchange(&mut self, request: &Request<'_>) -> Result<Reply, Miss> {
        match self {
            Self::Here(session) => session.handle(request).map_err(Miss::Failed),
            Self::There(connection) => connection.exchange(request),
        }
    }
}

pub(super) struct Membership {
    /// How this process would open the channel if it were alone.
    pub own_plan: OpenPlan,
    wishes: Vec<Setting>,
    /// Known from the first contact on.
    pub id: OnceLock<String>,
    /// The latest owner's.
    pub settings: RwLock<Settings>,
    /// Once this process is the owner, it stays so.
    pub owned: OnceLock<FileChannel>,
    /// Held while looking for the owner, so that two threads do not both become it.
    server: Mutex<Option<Server>>,
    /// The connection whose end tells that the owner has gone.
    watched: Mutex<Option<Arc<UnixStream>>>,
    is_closed: AtomicBool,
}

impl Membership {
    pub fn join(dir: &Path, options: &FileOptions) -> Result<Arc<Self>> {
        let own_plan = options.plan(dir)?;
        let member = Arc::new(Self {
            settings: RwLock::new(own_plan.settings.clone()),
            own_plan,
            wishes: options.overrides().to_vec(),
            id: OnceLock::new(),
            owned: OnceLock::new(),
            server: Mutex::default(),
            watched: Mutex::default(),
            is_closed: AtomicBool::new(false),
        });
        if let Endpoint::There(connection) = member.reach()? {
            let (watcher, thread) = (Arc::downgrade(&member), thread::Builder::new());
            let thread = thread.name("channel-watch".into());
            thread.spawn(move || watch(&watcher, connection)).at("watch", dir)?;
        }
        Ok(member)
    }

    pub fn dir(&self) -> &Path {
        &self.own_plan.dir
    }

    pub fn check_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::SeqCst) { Err(Error::Closed) } else { Ok(()) }
    }

    /// A new way to the owner, which this process becomes if there is none.
    pub fn reach(&self) -> Result<Endpoint> {
        let patience = if self.id.get().is_some() { TAKEOVER_PATIENCE } else { PATIENCE };
        let started = Instant::now();
        loop {
            self.check_open()?;
            if let Some(channel) = self.owned.get() {
                return Ok(Endpoint::Here(Box::new(Session::new(channel.clone()))));
            }
            match Connection::open(self.dir(), PATIENCE) {
                // Another thread has just taken over, and this is its socket.
                Ok(_) if self.owned.get().is_some() => continue,
                Ok((connection, welcome)) => {
                    return self.agree_with(&welcome).map(|()| Endpoint::There(connection));
                }
                Err(Miss::Broken(error) | Miss::Failed(error)) => return Err(error),
                Err(Miss::NotDone | Miss::Lost) => {}
            }
            match self.take_over() {
                Err(Error::Locked { .. }) if started.elapsed() < patience => {}
                taken => taken?,
            }
        }
    }

    fn agree_with(&self, welcome: &Welcome) -> Result<()> {
        self.recognise(&welcome.channel)?;
        let theirs = terms::parse(&welcome.terms)?;
        terms::check(&theirs, welcome.pid, self.dir(), &self.wishes, &self.own_plan.settings)?;
        *self.settings.write() =
            Settings { keep_alive: self.own_plan.settings.keep_alive, ..theirs };
        Ok(())
    }

    fn take_over(&self) -> Result<()> {
        let mut server = self.server.lock();
        self.check_open()?;
        if self.owned.get().is_some() {
            return Ok(());
        }
        let mut plan = OpenPlan { settings: self.settings.read().clone(), ..self.own_plan.clone() };
        plan.may_create &= self.id.get().is_none();
        // The owner's pipe is empty by now, and its name may be that of this process's input.
        if plan.settings.key_file.as_deref().is_some_and(|path| !path.is_file() && path.exists()) {
            plan.settings.key_file.clone_from(&self.own_plan.settings.key_file);
        }
        let channel = FileChannel::start(plan)?;
        self.recognise(&channel.id())?;
        let channel = self.owned.get_or_init(|| channel);
        // On a full disk, say, the channel must still drain.
        *server = Server::start(channel)
            .inspect_err(|error| tracing::warn!("{error}; other processes must wait for this one"))
            .ok();
        Ok(())
    }

    fn recognise(&self, id: &str) -> Result<()> {
        if self.id.get_or_init(|| id.to_owned()) == id {
            return Ok(());
        }
        let reason = "it has been replaced by another while this process used it. Start again";
        Err(Error::NotAChannel { dir: self.dir().to_owned(), reason: reason.to_owned() })
    }

    /// Fails every later call, and keeps this process from taking over.
    pub fn resign(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        if let Some(stream) = self.watched.lock().take() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn leave(&self, keeps_waiting: impl FnMut(Duration) -> bool) -> Result<()> {
        self.resign();
        let mut server = self.server.lock();
        if let Some(server) = server.take() {
            server.stop(keeps_waiting);
        }
        self.owned.get().map_or(Ok(()), FileChannel::close)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if let Err(error) = self.leave(|waited| waited < LINGER) {
            tracing::warn!("could not close {}: {error}", self.dir().display());
        }
    }
}

/// Takes over as soon as the owner goes. Left until this process next needs the channel, some new
/// process might come first, with other settings.
fn watch(member: &Weak<Membership>, mut connection: Connection) {
    loop {
        let stream = Arc::new(connection.into_stream());
        match member.upgrade() {
            Some(member) => {
                *member.watched.lock() = Some(Arc::clone(&stream));
                if member.check_open().is_err() {
                    return;
                }
            }
            None => return,
        }
        // The owner says nothing on it but goodbye.
        let _ = stream.set_read_timeout(None).and_then(|()| (&*stream).read_exact(&mut [0]));
        connection = loop {
            match member.upgrade().map(|member| member.reach()) {
                Some(Ok(Endpoint::There(next))) => break next,
                Some(Err(Error::Locked { .. } | Error::NoAnswer { .. })) => {}
                // Any other error is met again, and reported, by the next call on the channel.
                _ => return,
            }
        };
    }
}
