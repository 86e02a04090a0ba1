//! Turning the queue's pointers back into events.

use std::ops::Range;
use std::sync::Arc;

use super::damage::Damage;
use super::format::Position;
use super::format::events::EventDecoder;
use super::format::frame::HEADER_LEN;
use super::format::packing::KeyId;
use super::format::record::{Extent, Taken, Verdict};
use super::pack::{ALTERED, Packer, Refusal};
use super::queue::Run;
use super::scanner::{Frame, Scanner};
use crate::{Error, Event};

/// Why reading stopped short.
#[derive(Debug)]
pub(crate) enum Fault {
    Damage(Damage),
    /// The events before the id `end` pass their checksum, but a key or a codec is lacking.
    Unreadable {
        end: u64,
        cause: Error,
    },
    Failed(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Damage(damage) => damage.into(),
            Fault::Unreadable { cause, .. } | Fault::Failed(cause) => cause,
        }
    }
}

/// The events that have been read, and what a take record would say of them.
#[derive(Default)]
pub(crate) struct Batch {
    pub events: Vec<Event>,
    /// One entry per commit, so that any prefix of the batch knows where reading resumes.
    pub taken: Vec<Taken>,
    pub bytes: u64,
}

impl Batch {
    fn note(&mut self, next: Taken) {
        match self.taken.last_mut() {
            Some(last) if last.ids.end == next.ids.start && last.resume == next.resume => {
                last.ids.end = next.ids.end;
            }
            _ => self.taken.push(next),
        }
    }
}

/// Reads runs. It remembers its place, so reading in order costs no searching.
pub(crate) struct EventReader {
    scanner: Scanner,
    packer: Arc<Packer>,
    place: Option<Place>,
}

/// The commit that was read last, and the one of its frames that is loaded.
struct Place {
    commit: Range<Position>,
    commit_ids: Range<u64>,
    events_start: Position,
    events: EventDecoder,
}

impl Place {
    /// Ids alone do not tell: a frame that the checkpoint contradicts may claim those of later ones.
    fn leads_to(&self, run: &Run, id: u64) -> bool {
        self.commit.start >= run.start && self.events.remaining().contains(&id)
    }
}

impl EventReader {
    pub fn new(scanner: Scanner, packer: Arc<Packer>) -> Self {
        Self { scanner, packer, place: None }
    }

    /// Adds `ids` of `run` to `batch` while it stays within `max_bytes`, and advances `ids.start`
    /// past those added. Damage is reported from `ids.start` on, and may reach beyond `ids`.
    pub fn read(
        &mut self,
        run: &Run,
        ids: &mut Range<u64>,
        max_bytes: u64,
        batch: &mut Batch,
    ) -> Result<(), Fault> {
        while !ids.is_empty() {
            let loaded = self.place.take_if(|place| place.leads_to(run, ids.start));
            let mut place = loaded.map_or_else(|| self.seek(run, ids.start), Ok)?;
            let (first, end) = (ids.start, ids.end.min(place.events.remaining().end));
            let mut outcome = Ok(());
            while ids.start < end {
                let is_next = place.events.remaining().start == ids.start;
                let size = place.events.next_size().filter(|_| is_next).unwrap_or(0);
                if batch.bytes + size > max_bytes && !batch.events.is_empty() {
                    break;
                }
                match place.events.read(ids.start) {
                    // After a seek the size is known only now. The event is read again next time.
                    Ok(event)
                        if batch.bytes + event.size() > max_bytes && !batch.events.is_empty() =>
                    {
                        break;
                    }
                    Ok(event) => {
                        batch.bytes += event.size();
                        batch.events.push(event);
                        ids.start += 1;
                    }
                    Err(bad) => {
                        let (file, bytes) =
                            (place.events_start.file, bad.in_file(place.events_start));
                        outcome = Err(self.damage(file, bytes, bad.ids, BAD_EVENT, run));
                        break;
                    }
                }
            }
            if first < ids.start {
                batch.note(Taken { ids: first..ids.start, resume: place.commit.start });
            }
            self.place = Some(place);
            if ids.start < end {
                return outcome;
            }
        }
        Ok(())
    }

    /// When the event `id` of `run` was committed, in milliseconds since 1970.
    pub fn commit_time(&mut self, run: &Run, id: u64) -> Option<u64> {
        match self.find_commit(run, id).ok()?.0.records.verdict {
            Verdict::Commit { time_ms, .. } => Some(time_ms),
            _ => None,
        }
    }

    /// The intact events of a prepared put's frame, which have no ids yet, and its damage.
    pub fn read_extent(&mut self, extent: Extent) -> Result<(Vec<Event>, Vec<Damage>), Fault> {
        let without_ids = |damage| Damage { events: None, ..damage };
        let (start, mut decoder) = match self.load_extent(extent, 0) {
            Ok(loaded) => loaded,
            Err(Fault::Damage(damage)) => return Ok((Vec::new(), vec![without_ids(damage)])),
            Err(fault) => return Err(fault),
        };
        let (mut events, mut damage) = (Vec::new(), Vec::new());
        while let Some(index) = decoder.remaining().next() {
            match decoder.read(index) {
                Ok(event) => events.push(event.without_id()),
                Err(bad) => damage.push(self.describe(start.file, bad.in_file(start), BAD_EVENT)),
            }
        }
        Ok((events, damage))
    }

    /// The events of a streamed or prepared frame, numbered from `first_id`, and where they start.
    fn load_extent(
        &mut self,
        extent: Extent,
        first_id: u64,
    ) -> Result<(Position, EventDecoder), Fault> {
        let at = extent.position;
        // The header and the records give the frame's end, and until then nothing may be cached.
        let mut limit = at.offset + HEADER_LEN;
        limit = self.scanner.header(at, limit)?.map_or(limit, |header| header.end().offset);
        let frame = self.scanner.frame(at, limit)?;
        match frame.filter(|frame| frame.records.put.is_some_and(|put| put.count == extent.count)) {
            Some(frame) => self.load_events(&frame, extent.key, first_id, limit),
            None => {
                let bytes = at.offset..limit.max(at.offset + extent.bytes);
                let damage = self.describe(at.file, bytes, BAD_FRAME);
                Err(Fault::Damage(damage.affecting(first_id..first_id + extent.count)))
            }
        }
    }

    fn load_events(
        &mut self,
        frame: &Frame,
        key: Option<KeyId>,
        first_id: u64,
        limit: u64,
    ) -> Result<(Position, EventDecoder), Fault> {
        let (bytes, intact) = self.scanner.events(&frame.header, limit)?;
        let start = frame.header.events_start();
        let ids = first_id..first_id + frame.records.put.map_or(0, |put| put.count);
        // Otherwise plain events could be slipped in for encrypted ones.
        let put = frame.records.put.filter(|put| put.packing.key() == key);
        let problem = match put.map(|put| self.packer.unpack(put, bytes, first_id, intact)) {
            Some(Ok(Some(events))) => return Ok((start, events)),
            Some(Err(Refusal::Lacking(cause))) => {
                return Err(Fault::Unreadable { end: ids.end, cause });
            }
            Some(Ok(None)) => BAD_PACKED,
            Some(Err(Refusal::Altered)) => ALTERED,
            None => OTHER_KEY,
        };
        let damage = self.describe(start.file, start.offset..frame.header.end().offset, problem);
        Err(Fault::Damage(damage.affecting(ids)))
    }

    /// Loads the frame that holds the event `id`.
    fn seek(&mut self, run: &Run, id: u64) -> Result<Place, Fault> {
        let (commit, commit_ids) = self.find_commit(run, id)?;
        let mut first_id = commit_ids.start;
        let extent = commit.records.extents().iter().find(|extent| {
            let holds_id = id < first_id + extent.count;
            first_id += if holds_id { 0 } else { extent.count };
            holds_id
        });
        let loaded = match extent {
            // Nothing keeps such a file from being reclaimed, so it must not pass for sound.
            Some(&Extent { position, count, .. }) if run.files().all(|it| it != position.file) => {
                let bytes = position.offset..position.offset;
                let damage = self.describe(position.file, bytes, UNLISTED_FILE);
                Err(Fault::Damage(damage.affecting(first_id..first_id + count)))
            }
            Some(extent) => self.load_extent(Extent { key: run.key, ..*extent }, first_id),
            None => self.load_events(&commit, run.key, first_id, run.end_offset),
        };
        let (events_start, events) = loaded.map_err(|fault| match fault {
            Fault::Damage(damage) => {
                let end = damage.events.as_ref().map_or(run.ids.end, |ids| ids.end);
                Fault::Damage(damage.affecting(id..end.min(run.ids.end)))
            }
            failed => failed,
        })?;
        let commit = commit.header.position..commit.header.end();
        Ok(Place { commit, commit_ids, events_start, events })
    }

    /// Walks the run to the commit that gave out `id`. A bad frame on the way matters only if
    /// that commit never turns up.
    fn find_commit(&mut self, run: &Run, id: u64) -> Result<(Frame, Range<u64>), Fault> {
        // A frame before the run is no guide: a contradictory one may claim to end inside it.
        let is_on_the_way =
            |place: &&Place| place.commit.start >= run.start && place.commit_ids.start <= id;
        let known = self.place.as_ref().filter(is_on_the_way).map(|place| {
            if id < place.commit_ids.end { place.commit.start } else { place.commit.end }
        });
        let mut at =
            known.filter(|at| at.file == run.start.file).unwrap_or_default().max(run.start);
        let (mut bad_bytes, mut lost) = (None::<Range<u64>>, id..run.ids.end);
        while at.offset < run.end_offset {
            let Some(frame) = self.scanner.frame(at, run.end_offset)? else {
                let next = self.scanner.next_after(at, run.end_offset)?;
                let next = next.unwrap_or(at.at(run.end_offset));
                bad_bytes = Some(bad_bytes.map_or(at.offset, |bad| bad.start)..next.offset);
                at = next;
                continue;
            };
            match frame.records.committed_ids() {
                Some(ids) if ids.contains(&id) => return Ok((frame, ids)),
                Some(ids) if ids.start > id => {
                    lost.end = ids.start;
                    break;
                }
                Some(_) => bad_bytes = None,
                None => {}
            }
            at = frame.header.end();
        }
        let bytes = bad_bytes.unwrap_or(at.offset..at.offset);
        Err(self.damage(run.start.file, bytes, lost, BAD_FRAME, run))
    }

    fn damage(
        &self,
        file: u64,
        bytes: Range<u64>,
        ids: Range<u64>,
        problem: &str,
        run: &Run,
    ) -> Fault {
        let ids = ids.start..ids.end.min(run.ids.end);
        Fault::Damage(self.describe(file, bytes, problem).affecting(ids))
    }

    fn describe(&self, file: u64, bytes: Range<u64>, problem: &str) -> Damage {
        let path = self.scanner.files.path(file);
        match self.scanner.files.current_len(file) {
            Ok(None) => Damage::missing(path),
            Ok(Some(len)) if len < bytes.end => {
                Damage::new(path, bytes.start.min(len)..len, "the file ends too soon")
            }
            _ => Damage::new(path, bytes, problem),
        }
    }
}

const BAD_EVENT: &str = "an event fails its checksum";
const BAD_PACKED: &str = "packed events fail their checksum";
const OTHER_KEY: &str = "the events are not encrypted as the snapshot says";
const UNLISTED_FILE: &str = "a commit lists events here, but the snapshot does not";
pub(crate) const BAD_FRAME: &str = "a frame fails its checksum";
