//! What `take` says about its work, whatever the destination.

use file_channel::remote::SharedChannel;

use crate::console::{self, counted};
use crate::failure::{Failure, Result};

/// Adds to a failure how far the run had come.
pub fn after_taking(count: u64) -> impl FnOnce(Failure) -> Failure {
    move |failure| failure.after("took", count)
}

/// Leaves out those that this run's own `driver` is about to decide.
pub fn warn_of_prepared(channel: &SharedChannel, driver: Option<&str>) -> Result<()> {
    let mut prepared = channel.prepared()?;
    prepared.retain(|tx| driver.is_none_or(|name| !tx.owner.ends_with(name)));
    if !prepared.is_empty() {
        console::warn(format_args!(
            "{} cannot be taken, being in {} still undecided; `file-channel status` has the list",
            counted(prepared.iter().map(|tx| tx.puts + tx.takes).sum(), "event"),
            counted(prepared.len() as u64, "prepared transaction"),
        ));
    }
    Ok(())
}
