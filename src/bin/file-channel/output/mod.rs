//! Everything that goes to standard output, or to a file in its place.

mod batch_input;
mod destination;
mod exec;
mod pipe;
mod printer;
mod shell;
mod stdout;

pub use batch_input::{FEED, feed};
pub use destination::Destination;
pub use exec::ExecSink;
pub use printer::Printer;
pub use shell::{REJECTED, ShellCommand};
pub use stdout::{WORTH_A_WRITE, Written, print, print_exactly, print_when_full};
