//! Reading events without taking them.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::log::format::record::Extent;
use crate::log::pack::Packer;
use crate::log::read::events::{Batch, EventReader, Fault};
use crate::log::recovery::StoredLog;
use crate::log::state::id_set::IdSet;
use crate::{Damage, Event, FileOptions, OnDamage, Result};

const BATCH_EVENTS: u64 = 1024;
const BATCH_BYTES: u64 = 1 << 20;

/// Which events a [`Peek`] shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Those that the next owner could take.
    #[default]
    ReadCommitted,
    /// Also those in prepared takes and, last and without ids, those in prepared puts.
    ReadUncommitted,
}

/// The events that a channel held when [`peek`] was called, oldest first.
///
/// Damage comes as an error in place of the events that it affects, and iteration may go on.
pub struct Peek {
    stored: StoredLog,
    packer: Arc<Packer>,
    reader: EventReader,
    hidden: IdSet,
    unread: Range<u64>,
    prepared_puts: VecDeque<Extent>,
    ready: VecDeque<Result<Event>>,
}

/// Reads the events of the channel in `dir`, and leaves them there.
pub fn peek(dir: impl AsRef<Path>, options: &FileOptions) -> Result<Peek> {
    let stored = StoredLog::read_unlocked(&options.plan(dir.as_ref())?)?;
    let packer = stored.packer()?;
    let mut peek = Peek {
        reader: stored.event_reader(&packer),
        packer,
        hidden: stored.state().prepared_takes(),
        unread: 0..stored.state().next_id,
        prepared_puts: VecDeque::new(),
        ready: VecDeque::new(),
        stored,
    };
    peek.stored.replayed().damage.clone().into_iter().for_each(|damage| peek.report(damage));
    Ok(peek)
}

impl Peek {
    /// Chooses which events to show. Call it before reading any.
    #[must_use]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        let state = self.stored.state();
        (self.hidden, self.prepared_puts) = match isolation {
            Isolation::ReadCommitted => (state.prepared_takes(), VecDeque::new()),
            Isolation::ReadUncommitted => {
                let extents = state.prepared.iter().flat_map(|prepared| &prepared.extents);
                (IdSet::default(), extents.copied().collect())
            }
        };
        self
    }

    /// Reads a little further. False at the end.
    fn advance(&mut self) -> Result<bool> {
        let next = self.stored.state().queue.first_unclaimed(&self.hidden, self.unread.start);
        let Some((run, free)) = next.filter(|(_, free)| free.start < self.unread.end) else {
            return self.advance_in_prepared_puts();
        };
        let mut ids = free.start..free.end.min(self.unread.end).min(free.start + BATCH_EVENTS);
        let mut batch = Batch::default();
        let read = self.reader.read(run, &mut ids, BATCH_BYTES, &mut batch);
        self.ready.extend(batch.events.into_iter().map(Ok));
        self.unread.start = ids.start;
        match read {
            Ok(()) => {}
            Err(Fault::Unreadable { cause, .. } | Fault::Failed(cause)) => return Err(cause),
            Err(Fault::Damage(damage)) => {
                // The owner may have had these events taken, and their file reclaimed, meanwhile.
                self.refresh()?;
                let still_held = self.stored.state().queue.first_unclaimed(&self.hidden, ids.start);
                if still_held.is_some_and(|(_, free)| free.start == ids.start) {
                    self.unread.start = damage.events.as_ref().map_or(ids.end, |lost| lost.end);
                    self.report(damage);
                }
            }
        }
        Ok(true)
    }

    fn advance_in_prepared_puts(&mut self) -> Result<bool> {
        let Some(extent) = self.prepared_puts.pop_front() else { return Ok(false) };
        let (events, damage) = self.reader.read_extent(extent)?;
        self.ready.extend(events.into_iter().map(Ok));
        if !damage.is_empty() {
            self.refresh()?;
            if self.stored.state().needed_files().contains(&extent.position.file) {
                damage.into_iter().for_each(|damage| self.report(damage));
            }
        }
        Ok(true)
    }

    fn refresh(&mut self) -> Result<()> {
        self.stored = StoredLog::read_unlocked(self.stored.plan())?;
        self.reader = self.stored.event_reader(&self.packer);
        Ok(())
    }

    fn report(&mut self, damage: Damage) {
        match self.stored.plan().settings.on_damage {
            OnDamage::Stop => self.ready.push_back(Err(damage.into())),
            OnDamage::Skip => tracing::warn!("skipping damage: {damage}"),
        }
    }
}

impl Iterator for Peek {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    self.unread.end = 0;
                    self.prepared_puts.clear();
                    self.ready.push_back(Err(error));
                }
            }
        }
        self.ready.pop_front()
    }
}

impl fmt::Debug for Peek {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peek").field("dir", &self.stored.plan().dir).finish_non_exhaustive()
    }
}
