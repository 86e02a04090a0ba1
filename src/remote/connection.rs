//! A client's end of the socket.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::path::Path;
use std::time::Duration;

use super::home::Home;
use super::protocol::{MAX_MESSAGE_LEN, Reply, Request, VERSION, Welcome};
use super::socket::{self, Inbox, Outbox, Stream};
use crate::Error;

/// Why a request got no result.
pub(super) enum Miss {
    /// The owner has gone without carrying it out.
    NotDone,
    /// The owner has gone, perhaps after carrying it out.
    Lost,
    /// The connection is of no more use, and the request may yet be carried out.
    Broken(Error),
    /// It failed, and the connection is as good as before.
    Failed(Error),
}

pub(super) struct Connection {
    stream: Stream,
    inbox: Inbox,
    outbox: Outbox,
    /// What a silent owner is reported as.
    silence: Error,
}

impl Connection {
    /// Greets the owner of `dir`. An owner that is silent for `patience` is given up on, now and
    /// later. [`Miss::Lost`] means that an owner listens there but hung up, as one with no room does.
    pub fn open(home: &Home, dir: &Path, patience: Duration) -> Result<(Self, Welcome), Miss> {
        let pid = crate::log::files::directory::owner_pid(&crate::disk::RealDisk, dir);
        let no_answer = |pid| Error::NoAnswer { dir: dir.to_owned(), pid };
        let stream =
            socket::connect(home, patience).map_err(|error| match is_time_out(&error) {
                true => Miss::Broken(no_answer(pid)),
                false => Miss::NotDone,
            })?;
        let (inbox, outbox) = Default::default();
        let mut connection = Self { stream, inbox, outbox, silence: no_answer(pid) };
        connection.send(&Request::Hello { version: VERSION }, Miss::Lost)?;
        match connection.receive()? {
            Reply::Welcome(welcome) if (1..=VERSION).contains(&welcome.version) => {
                connection.silence = no_answer(Some(welcome.pid));
                Ok((connection, welcome))
            }
            _ => Err(Miss::Broken(unintelligible())),
        }
    }

    pub fn exchange(&mut self, request: &Request<'_>) -> Result<Reply, Miss> {
        // A request that was not sent whole is never carried out.
        self.send(request, Miss::NotDone)?;
        self.receive()
    }

    fn send(&mut self, request: &Request<'_>, if_cut: Miss) -> Result<(), Miss> {
        self.outbox.fill(|out| request.encode(out));
        self.outbox.send(&self.stream).map_err(|error| self.explain(&error, if_cut))
    }

    fn receive(&mut self) -> Result<Reply, Miss> {
        let message = self.inbox.receive(&*self.stream, MAX_MESSAGE_LEN);
        match Reply::decode(&message.map_err(|error| self.explain(&error, Miss::Lost))?) {
            Some(Reply::Leaving) => Err(Miss::NotDone),
            Some(Reply::Failed(error)) => Err(Miss::Failed(error)),
            Some(reply) => Ok(reply),
            None => Err(Miss::Broken(unintelligible())),
        }
    }

    fn explain(&self, error: &io::Error, otherwise: Miss) -> Miss {
        match error.kind() {
            _ if is_time_out(error) => Miss::Broken(self.silence.clone()),
            ErrorKind::InvalidData => Miss::Broken(unintelligible()),
            _ => otherwise,
        }
    }

    /// Ends the connection, and waits a moment for the owner to have tidied up after it.
    pub fn hang_up(self) {
        let _ = self.stream.shutdown(Shutdown::Write);
        let _ = self.stream.set_read_timeout(Some(Duration::from_secs(1)));
        let _ = io::copy(&mut &*self.stream, &mut io::sink());
    }

    pub fn into_stream(self) -> Stream {
        self.stream
    }
}

fn is_time_out(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

pub(super) fn unintelligible() -> Error {
    let cause = io::Error::other("its answer makes no sense: upgrade file-channel here");
    Error::io("understand", "the channel's owner", cause)
}
