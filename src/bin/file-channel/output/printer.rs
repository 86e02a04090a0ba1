//! Writes events in a format, and warns once about each thing that the format cannot carry.

use file_channel::Event;

use crate::console;
use crate::format::{self, Format};

pub struct Printer {
    format: Format,
    has_details: bool,
    warned_of_separator: bool,
    warned_of_headers: bool,
}

impl Printer {
    pub fn new(format: Format, has_details: bool) -> Self {
        Self { format, has_details, warned_of_separator: false, warned_of_headers: false }
    }

    pub fn append(&mut self, events: &[Event], out: &mut Vec<u8>) {
        let (start, separator) = (out.len(), self.format.separator());
        for event in events {
            match self.format {
                Format::Jsonl => format::write_json(event, self.has_details, out),
                _ => out.extend_from_slice(event.body()),
            }
            out.push(separator);
        }
        if self.format != Format::Jsonl {
            self.warn_of_losses(events, &out[start..]);
        }
    }

    fn warn_of_losses(&mut self, events: &[Event], printed: &[u8]) {
        if !self.warned_of_separator
            && memchr::memchr_iter(self.format.separator(), printed).count() > events.len()
        {
            self.warned_of_separator = true;
            let separator = if self.format == Format::Nul { "a NUL" } else { "a line end" };
            console::warn(format_args!(
                "a body holds {separator}, so it reads as several events; \
                 --format jsonl keeps it whole"
            ));
        }
        if !self.warned_of_headers && events.iter().any(|event| event.headers().next().is_some()) {
            self.warned_of_headers = true;
            console::warn("an event's headers are left out; --format jsonl prints them");
        }
    }
}
