//! Everything that goes to standard output, or to a file in its place.

mod destination;
mod exec;
mod printer;

use std::io::{self, ErrorKind, Write};

use crate::failure::{Failure, Result};
pub use destination::Destination;
pub use exec::ExecSink;
pub use printer::Printer;

/// Whether anyone is still there to read. A reader that leaves early is no failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Present,
    Gone,
}

/// Writes to standard output at once.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<Reader> {
    let mut out = io::stdout().lock();
    let written = out.write_all(bytes.as_ref()).and_then(|()| out.flush());
    reader_after(written).map_err(|cause| Failure::io("write to", "standard output", cause))
}

/// Prints and empties `pending` once it holds enough to be worth a system call.
pub fn print_when_full(pending: &mut Vec<u8>) -> Result<Reader> {
    if pending.len() < 64 << 10 {
        return Ok(Reader::Present);
    }
    let printed = print(&pending);
    pending.clear();
    printed
}

fn reader_after(written: io::Result<()>) -> io::Result<Reader> {
    match written {
        Ok(()) => Ok(Reader::Present),
        Err(e) if matches!(e.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
            Ok(Reader::Gone)
        }
        Err(error) => Err(error),
    }
}
