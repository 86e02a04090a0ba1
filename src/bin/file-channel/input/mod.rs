//! Turns files and streams into batches of events, on a thread of its own, so that the next batch
//! is read and split while the last one is being committed.

mod bookmark;
mod buffer;
mod decoder;
mod place;
mod resume;
mod rotation;
mod source;
mod splitter;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use file_channel::StopToken;
use indicatif::ProgressBar;

use crate::failure::{Exit, Failure, Result};
pub use bookmark::Bookmarks;
pub use resume::Resume;
pub use source::Source;
use splitter::Splitter;
pub use splitter::{Batch, Rules};

/// The receiving end of the reading thread.
pub struct Batches {
    filled: Receiver<Result<Option<Batch>>>,
    used: mpsc::Sender<Batch>,
}

impl Batches {
    pub fn read(
        sources: Arc<[Source]>,
        rules: Rules,
        resume: Option<Resume>,
        stop: StopToken,
        progress: ProgressBar,
    ) -> Result<Self> {
        let (send_filled, filled) = mpsc::sync_channel(1);
        let (used, receive_used) = mpsc::channel();
        let mut input = Splitter::new(sources, rules, stop, progress, send_filled, receive_used);
        let read = move || {
            let outcome = match resume {
                Some(resume) => resume.read_sources(&mut input),
                None => input.read_sources(),
            };
            input.finish(outcome);
        };
        // Never joined: when storing fails, the input may have nothing more to say for hours.
        let spawned = thread::Builder::new().spawn(read);
        spawned.map_err(|cause| Failure::io("start", "a thread", cause))?;
        Ok(Self { filled, used })
    }

    /// The next batch. An error comes only after every event before the line that caused it.
    pub fn next(&self) -> Result<Option<Batch>> {
        self.filled.recv().map_err(|_| Failure::new(Exit::Other, "reading ended unexpectedly"))?
    }

    /// Hands a batch back, to be emptied and filled again off the committing thread.
    pub fn recycle(&self, batch: Batch) {
        let _ = self.used.send(batch);
    }
}
