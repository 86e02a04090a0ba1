use std::thread;

use clap::Args;
use file_channel::remote::Server;
use file_channel::{Channel, Error, FileChannel};

use crate::console;
use crate::failure::{Exit, Failure, Result};
use crate::signals::{Stop, TICK};
use crate::target::{Target, patience_with_clients};

/// Own the channel for other commands, creating it if need be
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Serve {
    #[command(flatten)]
    target: Target,

    /// If another process owns the channel, wait for it to be free
    #[arg(long)]
    wait: bool,
}

const AFTER_HELP: &str = "\
Commands share a channel without it: whichever came first serves the others. With it, the owner and
its settings stay the same while they come and go. SIGINT and SIGTERM end it.

Examples:
  file-channel serve spool
  file-channel serve spool --wait --set compression=lz4 --set max-bytes=10GiB";

impl Serve {
    pub fn run(self) -> Result<()> {
        let stop = Stop::on_signals()?;
        let Some(channel) = self.open(&stop)? else { return Ok(()) };
        let server = Server::start(&channel)?;
        console::note(format_args!("serving {}", self.target.dir.display()));
        while !stop.requested() {
            match channel.reopen_if_failed() {
                Ok(true) => console::warn("reopened the channel after a failed write or sync"),
                Ok(false) => {}
                Err(cause) => {
                    // Another process may have better luck, once this one is out of the way.
                    server.stop(|_| false);
                    return Err(Failure::new(Exit::Other, cause).at("cannot go on serving"));
                }
            }
            thread::sleep(TICK);
        }
        server.stop(patience_with_clients(&stop));
        Ok(channel.close()?)
    }

    /// `None` if a signal ended the wait.
    fn open(&self, stop: &Stop) -> Result<Option<FileChannel>> {
        let (options, mut has_told) = (self.target.options()?.create(true), false);
        while !stop.requested() {
            match options.open(&self.target.dir) {
                Err(error @ Error::Locked { .. }) if self.wait => {
                    if !std::mem::replace(&mut has_told, true) {
                        console::note(format_args!("waiting: {error}"));
                    }
                }
                opened => return Ok(Some(opened?)),
            }
        }
        Ok(None)
    }
}
