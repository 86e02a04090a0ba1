//! Finding the commit of the oldest event, without reading the same frames again and again.

use std::ops::Range;
use std::sync::Arc;

use super::events::{EventReader, Fault};
use crate::log::files::index::DataFiles;
use crate::log::format::Position;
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
        let mut run = run.clone();
        run.resume_at(self.resume_for(id));
        let start = if run.is_copy { Position::default() } else { run.start };
        *self = match EventReader::for_commits(files, channel).intact_commit(&run, id) {
            Ok((frame, ids)) => {
                let position = if run.is_copy { start } else { frame.header.position };
                Self { ids, position, time_ms: frame.records.commit_time() }
            }
            Err(Fault::Damage(damage)) => {
                Self { ids: damage.events.unwrap_or_default(), position: start, time_ms: None }
            }
            Err(_) => Self { ids: id..id, position: start, time_ms: None },
        };
    }
}
