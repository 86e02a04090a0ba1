//! Finding the commit of the oldest event, without reading the same frames again and again.

use std::ops::Range;
use std::sync::Arc;

use super::events::{EventReader, Fault};
use crate::log::files::index::DataFiles;
use crate::log::files::scanner::Scanner;
use crate::log::format::Position;
use crate::log::format::record::Verdict;
use crate::log::pack::Packer;
use crate::log::state::ChannelId;
use crate::log::state::queue::Run;

/// The commit that was last found at the head of the queue.
#[derive(Debug, Clone, Default)]
pub(crate) struct HeadCommit {
    ids: Range<u64>,
    /// None of these ids, and no later one, was committed before it.
    position: Position,
    time_ms: Option<u64>,
}

impl HeadCommit {
    /// `None` if the commit is damaged.
    pub fn time_ms(&self) -> Option<u64> {
        self.time_ms
    }

    /// Where to resume reading for `id`, as far as that is known without I/O.
    pub fn resume_for(&self, id: u64) -> Position {
        if self.ids.start <= id { self.position } else { Position::default() }
    }

    /// Moves to the commit of the event `id` of `run`, reading only what lies between the two.
    pub fn seek(&mut self, files: &Arc<DataFiles>, channel: ChannelId, run: &Run, id: u64) {
        if self.ids.contains(&id) {
            return;
        }
        let known = Some(self.resume_for(id)).filter(|known| known.file == run.start.file);
        let run = Run { start: known.unwrap_or_default().max(run.start), ..run.clone() };
        let scanner = Scanner::new(files.clone(), channel.salt()).with_small_blocks();
        let packer = Packer::new(files.home(), channel, Vec::new());
        *self = match EventReader::new(scanner, packer.into()).intact_commit(&run, id) {
            Ok((frame, ids)) => {
                let time_ms = match frame.records.verdict {
                    Verdict::Commit { time_ms, .. } => Some(time_ms),
                    _ => None,
                };
                Self { ids, position: frame.header.position, time_ms }
            }
            Err(Fault::Damage(damage)) => {
                Self { ids: damage.events.unwrap_or_default(), position: run.start, time_ms: None }
            }
            Err(_) => Self { ids: id..id, position: run.start, time_ms: None },
        };
    }
}
