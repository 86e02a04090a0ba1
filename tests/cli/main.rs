//! The command, run as a user runs it.
#![cfg(feature = "cli")]

mod bad_input;
mod crashes;
mod damage;
mod exec_input;
mod formats;
mod limits;
mod messages;
mod operating;
mod put;
mod resume;
mod sharing;
mod sinks;
mod support;
mod syncs;
mod take;
mod waits;
