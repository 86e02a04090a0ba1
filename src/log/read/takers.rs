//! Claiming events for a take, reading them, and removing events without delivering them.

use std::ops::Range;
use std::sync::Arc;

use super::events::{Batch, EventReader, Fault};
use super::head::HeadCommit;
use super::report::describe;
use crate::log::commit::Committer;
use crate::log::files::index::DataFiles;
use crate::log::files::quarantine;
use crate::log::files::scanner::Scanner;
use crate::log::format::Position;
use crate::log::format::record::{DiscardReason, Records, Taken, Verdict};
use crate::log::ledger::Ledger;
use crate::log::pack::Packer;
use crate::log::state::queue::Run;
use crate::log::state::{ChannelId, PreparedTx, State};
use crate::log::write::request::Request;
use crate::sync::{Mutex, Rank};
use crate::wait::Wait;
use crate::{Damage, Error, Event, OnDamage, Result, Stats, Take};

/// The most ranges in one discard record, so that it fits in the reserve.
const RANGES_PER_DISCARD: usize = 256;

pub(crate) struct Takers {
    /// Takers read under this lock, which no put needs.
    reader: Mutex<EventReader>,
    /// Copied out for use, so that it is never locked during I/O.
    head: Mutex<HeadCommit>,
    on_damage: OnDamage,
    channel: ChannelId,
    /// The next id and the end of the log, as this open found them.
    opened_at: (u64, Position),
    files: Arc<DataFiles>,
    committer: Arc<Committer>,
    ledger: Arc<Ledger>,
}

impl Takers {
    pub fn new(
        state: &State,
        on_damage: OnDamage,
        packer: &Arc<Packer>,
        files: &Arc<DataFiles>,
        committer: &Arc<Committer>,
        ledger: &Arc<Ledger>,
    ) -> Self {
        let reader =
            EventReader::new(Scanner::new(files.clone(), state.channel.salt()), packer.clone());
        Self {
            reader: Mutex::ranked(Rank::EventReader, reader),
            head: Mutex::default(),
            on_damage,
            channel: state.channel,
            opened_at: (state.next_id, state.position),
            files: files.clone(),
            committer: committer.clone(),
            ledger: ledger.clone(),
        }
    }

    /// Claims and reads the oldest available events into the empty `batch.events`. They stay in
    /// the queue, hidden from other takers, until a commit removes them or they are unclaimed.
    pub fn take(&self, take: Take, batch: &mut Batch, wait: &mut Wait) -> Result<()> {
        let outcome = loop {
            let read = self.with_reader(|reader| self.read_available(reader, take, batch));
            match read {
                Err(Fault::Damage(damage))
                    if self.on_damage == OnDamage::Skip && !damage.is_unreadable() =>
                {
                    match self.skip(&damage) {
                        Err(error) if batch.events.is_empty() => break Err(error),
                        Err(_) => break Ok(()),
                        Ok(()) => continue,
                    }
                }
                // The events before a fault are delivered. The next take meets it again.
                _ if !batch.events.is_empty() => break Ok(()),
                Err(fault) => break Err(Error::from(fault)),
                Ok(()) => {}
            }
            if take.max_events == 0 || !self.ledger.wait_for_events(wait) {
                break Ok(());
            }
        };
        let mut entries = self.ledger.lock();
        entries.count_take(batch.events.len() as u64, outcome.as_ref().err());
        // Once the directory is someone else's, what looks like damage is none.
        outcome.or_else(|error| entries.check_open().and(Err(error)))
    }

    /// The ledger's statistics, and those that follow from the state and the oldest event.
    pub fn stats(&self) -> Stats {
        let entries = self.ledger.lock();
        let (state, claimed) = (entries.state().clone(), entries.claimed().clone());
        let (mut stats, pinned) = (entries.stats(), entries.pinned_files().min());
        drop(entries);
        let mut head = self.head.lock().clone();
        describe(&state, &claimed, pinned, &self.files, &mut head, &mut stats);
        *self.head.lock() = head;
        stats
    }

    /// Reads a prepared transaction's events, which stay as they are.
    pub fn read_prepared(&self, prepared: &PreparedTx) -> Result<Vec<Event>> {
        let mut batch = Batch::default();
        let read = self.with_reader(|reader| self.read_held(reader, prepared, &mut batch));
        // If it has been decided meanwhile, its files may be gone, and that is no damage.
        self.ledger.find_prepared(&prepared.label.xid)?;
        read.map(|()| batch.events).map_err(Error::from)
    }

    fn with_reader(
        &self,
        read: impl FnOnce(&mut EventReader) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut reader = self.reader.lock();
        let outcome = read(&mut reader);
        if matches!(&outcome, Err(Fault::Damage(damage)) if damage.is_unreadable()) {
            reader.forget();
        }
        outcome
    }

    fn read_held(
        &self,
        reader: &mut EventReader,
        prepared: &PreparedTx,
        batch: &mut Batch,
    ) -> Result<(), Fault> {
        for extent in &prepared.extents {
            let (events, damage) = reader.read_extent(*extent)?;
            damage.into_iter().try_for_each(|damage| Err(Fault::Damage(damage)))?;
            batch.events.extend(events);
        }
        for Taken { ids: held, .. } in &prepared.takes {
            // A repair may have removed some of them.
            let runs: Vec<Run> =
                self.ledger.read_state(|state| state.queue.overlapping(held).cloned().collect())?;
            for run in runs {
                let mut ids = run.ids.start.max(held.start)..run.ids.end.min(held.end);
                reader.read(&run, &mut ids, u64::MAX, batch)?;
            }
        }
        Ok(())
    }

    fn read_available(
        &self,
        reader: &mut EventReader,
        take: Take,
        batch: &mut Batch,
    ) -> Result<(), Fault> {
        loop {
            let room = (take.max_events - batch.events.len()) as u64;
            let (run, mut ids) = {
                let mut entries = self.ledger.lock();
                entries.check_open()?;
                let first = entries.first_available(0);
                let Some((run, free)) = first.filter(|_| room > 0) else { return Ok(()) };
                let ids = free.start..free.end.min(free.start.saturating_add(room));
                let (run, ids) = self.split_at_open(run.clone(), ids);
                entries.claim(ids.clone());
                (run, ids)
            };
            batch.events.reserve((ids.end - ids.start).min(4096) as usize);
            let (first, count_before) = (ids.start, batch.events.len());
            let read = reader.read(&run, &mut ids, take.max_bytes, batch);
            debug_assert!(
                batch.events[count_before..].iter().map(Event::id).eq((first..ids.start).map(Some)),
                "the events that were read are not those that were claimed"
            );
            if !ids.is_empty() {
                self.ledger.unclaim([ids]);
                return read;
            }
            if batch.events.len() == take.max_events {
                return Ok(());
            }
        }
    }

    /// Events put since the open are looked for only in what has been written since. So an older
    /// frame that contradicts the snapshot, and claims their ids, cannot pass for them.
    fn split_at_open(&self, mut run: Run, mut ids: Range<u64>) -> (Run, Range<u64>) {
        let (first_new_id, position) = self.opened_at;
        if ids.start < first_new_id {
            ids.end = ids.end.min(first_new_id);
        } else if run.start.file == position.file {
            run.start = run.start.max(position);
        }
        (run, ids)
    }

    fn skip(&self, damage: &Damage) -> Result<()> {
        let damaged = damage.events.clone().unwrap_or_default();
        // Another taker may have met the same damage first, and then there is nothing to claim.
        let claimed = self.claim_within(damaged, u64::MAX)?;
        if claimed.is_empty() {
            return Ok(());
        }
        if let Err(error) = quarantine::skip(damage, self.files.disk(), self.files.home()) {
            self.ledger.unclaim(claimed);
            return Err(error);
        }
        self.discard(&claimed, DiscardReason::Skipped, true, &mut 0).map_err(Error::outside_commit)
    }

    /// Drops up to `count` of the oldest events among `ids` that no transaction holds, and gives
    /// their number. An error that comes after some have gone for certain only ends it early.
    pub fn drop_within(&self, ids: Range<u64>, count: u64, must_sync: bool) -> Result<u64> {
        let (claimed, mut dropped) = (self.claim_within(ids, count)?, 0);
        match self.discard(&claimed, DiscardReason::Dropped, must_sync, &mut dropped) {
            Err(error) if dropped == 0 || matches!(error, Error::CommitUnknown { .. }) => {
                Err(error)
            }
            _ => Ok(dropped),
        }
    }

    fn claim_within(&self, mut ids: Range<u64>, mut count: u64) -> Result<Vec<Range<u64>>> {
        let mut entries = self.ledger.lock();
        entries.check_open()?;
        let mut claimed = Vec::new();
        while let Some((_, free)) = entries.first_available(ids.start) {
            let next = free.start..free.end.min(ids.end).min(free.start.saturating_add(count));
            if next.is_empty() {
                break;
            }
            (ids.start, count) = (next.end, count - (next.end - next.start));
            entries.claim(next.clone());
            claimed.push(next);
        }
        Ok(claimed)
    }

    /// Where reading resumes once `ids` are gone, so that no later reader walks over their frames.
    fn resume_after(&self, ids: &Range<u64>, may_read: bool) -> Position {
        let mut head = self.head.lock().clone();
        let run = self.ledger.lock().state().queue.overlapping(ids).last().cloned();
        if let Some(run) = run.filter(|run| may_read && run.ids.contains(&ids.end)) {
            head.seek(&self.files, self.channel, &run, ids.end);
            *self.head.lock() = head.clone();
        }
        head.resume_for(ids.end)
    }

    /// Logs the removal of `ranges`, adding to `count` as it goes, and gives up any claim on them.
    pub fn discard(
        &self,
        ranges: &[Range<u64>],
        reason: DiscardReason,
        must_sync: bool,
        count: &mut u64,
    ) -> Result<()> {
        for (index, chunk) in ranges.chunks(RANGES_PER_DISCARD).enumerate() {
            let mut records = Records::from(Verdict::Discard { reason });
            let taken = |ids: &Range<u64>| Taken { ids: ids.clone(), resume: Position::default() };
            records.takes = chunk.iter().map(taken).collect();
            if let Some(first) = records.takes.first_mut() {
                // Making room for a put does not wait for a sync, and should not for reads either.
                first.resume = self.resume_after(&first.ids, must_sync);
            }
            if let Err(error) = self.committer.commit(Request::new(records, must_sync)) {
                self.ledger.unclaim(ranges[index * RANGES_PER_DISCARD..].iter().cloned());
                return Err(error);
            }
            *count += chunk.iter().map(|ids| ids.end - ids.start).sum::<u64>();
        }
        Ok(())
    }
}
