use clap::{ArgGroup, Args};
use file_channel::{Bytes, DEFAULT_READER, Transaction, inspect};

use super::common::{ChosenReader, UNCHANGED};
use crate::console::{self, counted, excerpt};
use crate::failure::{Failure, Result};
use crate::target::Target;
use crate::{output, printable};

/// How many of the events that would go are shown.
const SHOWN_EVENTS: u64 = 5;

/// Discard the oldest events, or a cursor
#[derive(Args)]
#[command(after_help = AFTER_HELP, group = ArgGroup::new("what").required(true))]
pub struct Drop {
    #[command(flatten)]
    target: Target,

    /// Discard the oldest N events
    #[arg(short = 'n', value_name = "N", group = "what")]
    count: Option<u64>,

    #[command(flatten)]
    reader: ChosenReader,

    /// Remove the cursor of this name
    #[arg(long, value_name = "NAME", group = "what", conflicts_with = "reader")]
    cursor: Option<String>,

    /// Do it, rather than show what would go
    #[arg(long)]
    apply: bool,
}

const AFTER_HELP: &str = "\
Examples:
  file-channel drop spool -n 1
  file-channel drop spool -n 1 --apply
  file-channel drop spool --cursor importer --apply";

impl Drop {
    pub fn run(self) -> Result<()> {
        let count = self.count.unwrap_or_default();
        let report = match (&self.cursor, self.apply) {
            (None, false) => self.show_events(count)?,
            (None, true) => self.drop_events(count)?,
            (Some(name), false) => self.show_cursor(name)?,
            (Some(name), true) => self.drop_cursor(name)?,
        };
        output::print(report).map(drop)
    }

    fn show_events(&self, count: u64) -> Result<String> {
        let (dir, options) = (&self.target.dir, self.target.options()?);
        let mut readers = inspect::status(dir, &options)?.stats.readers;
        let events = inspect::peek(dir, &options)?.reader(self.reader.name())?;
        let stats = readers.remove(self.reader.name()).unwrap_or_default();
        let available = stats.available;
        if count > available {
            note_held(stats.takes_in_flight);
        }
        let count = count.min(available);
        let mut report = format!("would drop {} of {available}\n", counted(count, "event"));
        for event in events.take(count.min(SHOWN_EVENTS) as usize) {
            // Damage at the head is a likely reason for dropping, so it does not stop the preview.
            let shown = event.map_or_else(
                |error| printable::line(&error.to_string()).to_string(),
                |event| excerpt(event.body()),
            );
            report += &format!("  {shown}\n");
        }
        if count > SHOWN_EVENTS {
            report += &format!("  and {} more\n", count - SHOWN_EVENTS);
        }
        Ok(report + UNCHANGED)
    }

    fn drop_events(&self, count: u64) -> Result<String> {
        let channel = self.target.open()?;
        let reader = channel.reader(self.reader.name())?;
        // An owner of release 0.1.0 lists no readers, and drops only for the whole channel.
        let dropped = match reader.name() == DEFAULT_READER && channel.stats().readers.is_empty() {
            true => channel.drop_oldest(count)?,
            false => reader.drop_oldest(count)?,
        };
        if dropped < count {
            note_held(reader.stats().takes_in_flight);
        }
        channel.close()?;
        Ok(format!("dropped {}\n", counted(dropped, "event")))
    }

    fn show_cursor(&self, name: &str) -> Result<String> {
        let mut status = inspect::status(&self.target.dir, &self.target.options()?)?;
        let cursor = match status.encrypted_cursors.iter().any(|encrypted| encrypted == name) {
            true => format!("the encrypted cursor {name:?}"),
            false => describe_cursor(name, status.cursors.remove(name))?,
        };
        Ok(format!("would drop {cursor}\n{UNCHANGED}"))
    }

    fn drop_cursor(&self, name: &str) -> Result<String> {
        let channel = self.target.open()?;
        let cursor = describe_cursor(name, channel.cursor(name)?)?;
        let mut tx = channel.begin()?;
        tx.remove_cursor(name)?;
        tx.commit()?;
        channel.close()?;
        Ok(format!("dropped {cursor}\n"))
    }
}

/// Says why fewer events go than were asked for, though the channel is not empty.
fn note_held(events: u64) {
    if events > 0 {
        console::note(format_args!(
            "open or prepared takes hold {}, which cannot be dropped: see `file-channel status`",
            counted(events, "event")
        ));
    }
}

fn describe_cursor(name: &str, value: Option<Bytes>) -> Result<String> {
    match value {
        Some(value) => Ok(format!("the cursor {name:?} = {}", excerpt(&value))),
        None => Err(Failure::bad_input(format_args!(
            "there is no cursor {name:?}: `file-channel status` lists those that exist"
        ))),
    }
}
