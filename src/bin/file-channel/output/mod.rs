//! Everything that goes to standard output, or to a file in its place.

mod batch_input;
mod destination;
mod exec;
mod pipe;
mod printer;

use std::io::{self, ErrorKind, Write};

use crate::failure::{Failure, Result};
use crate::printable;
pub use batch_input::{FEED, feed};
pub use destination::Destination;
pub use exec::ExecSink;
pub use printer::Printer;

/// Whether anyone is still there to read. A reader that leaves early is no failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Present,
    Gone,
}

/// Prints a report for people, which may quote any text.
pub fn print(report: impl AsRef<[u8]>) -> Result<Reader> {
    print_exactly(printable::lines(&String::from_utf8_lossy(report.as_ref())))
}

/// Writes events, or other data for programs, to standard output at once.
pub fn print_exactly(bytes: impl AsRef<[u8]>) -> Result<Reader> {
    let mut out = io::stdout().lock();
    let written = out.write_all(bytes.as_ref()).and_then(|()| out.flush());
    reader_after(written).map_err(|cause| Failure::io("write to", "standard output", cause))
}

/// Enough output to be worth a system call.
pub const WORTH_A_WRITE: usize = 64 << 10;

/// Prints and empties `pending`, which is whole lines of a report, once it holds enough.
pub fn print_when_full(pending: &mut Vec<u8>) -> Result<Reader> {
    if pending.len() < WORTH_A_WRITE {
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
