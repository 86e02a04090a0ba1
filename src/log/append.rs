//! The path of a request: checked, framed, written, synced, and only then shown in the state.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::Log;
use super::books::Books;
use super::format::Position;
use super::format::frame::{FrameHeader, HEADER_LEN, Section};
use super::format::record::{Records, Verdict};
use super::group::Ticket;
use super::limits::Outlook;
use super::room::Reservation;
use super::space::Purpose;
use super::writer::Writer;
use crate::cursor::CursorValues;
use crate::sync::thread;
use crate::{Error, Result};

/// Without a sync on commit, the most log that may be unsynced. It bounds the time to open.
const MAX_UNSYNCED: u64 = 24 << 20;

/// One frame on its way into the log.
pub(crate) struct Request {
    /// The leader fills in the ids, the time and the epoch.
    pub records: Records,
    pub events: Vec<u8>,
    events_section: Section,
    /// The values that cursors must have.
    pub expectations: CursorValues,
    /// The xid of the prepared transaction that this decides.
    pub decides: Option<String>,
    /// Given back in the same step in which the state starts to count the events.
    pub reservation: Reservation,
    pub must_sync: bool,
    is_detached: bool,
    submitted: Instant,
    progress: Progress,
}

enum Progress {
    Waiting,
    Framed(FrameHeader),
    Done(Result<Appended>),
}

#[derive(Debug, Clone)]
pub(crate) struct Appended {
    pub position: Position,
    pub ids: Range<u64>,
}

impl Request {
    pub fn new(records: impl Into<Records>, events: Vec<u8>, must_sync: bool) -> Self {
        Self {
            records: records.into(),
            events_section: Section::of(&events),
            events,
            expectations: CursorValues::new(),
            decides: None,
            reservation: Reservation::default(),
            must_sync,
            is_detached: false,
            submitted: Instant::now(),
            progress: Progress::Waiting,
        }
    }

    /// What became of it. After an error it may be appended again.
    pub fn outcome(&mut self) -> Result<Appended> {
        match std::mem::replace(&mut self.progress, Progress::Waiting) {
            Progress::Done(outcome) => outcome,
            _ => Err(Error::Closed),
        }
    }

    fn header(&self) -> Option<&FrameHeader> {
        if let Progress::Framed(header) = &self.progress { Some(header) } else { None }
    }

    /// Whatever ties events to the file that it lands in must stay out of the reserve.
    fn purpose(&self) -> Purpose {
        if self.records.put_count() > 0 { Purpose::Fill } else { Purpose::Drain }
    }

    fn is_conditional(&self) -> bool {
        !(self.expectations.is_empty() && self.records.cursors.is_empty())
            || self.decides.is_some()
            || matches!(self.records.verdict, Verdict::Prepare { .. })
    }
}

/// Where the log will stand once the frames so far are written.
struct Draft {
    tail: Position,
    synced: u64,
    epoch: u32,
    next_id: u64,
    time_ms: u64,
    is_reserve_whole: bool,
}

impl Log {
    /// Appends through group commit, and gives the request back with its outcome.
    pub fn submit(&self, request: Request) -> Request {
        self.group.submit(request, &|group| self.write_group(group))
    }

    pub fn append(&self, request: Request) -> Result<Appended> {
        self.submit(request).outcome()
    }

    /// Appends without waiting. If that fails, the request's reservation and claims are given back.
    pub fn submit_detached(self: &Arc<Self>, mut request: Request) -> Ticket<Request> {
        request.is_detached = true;
        let (ticket, needs_driver) = self.group.submit_detached(request);
        if needs_driver {
            let log = self.clone();
            let drive = move || log.group.drive(&|group| log.write_group(group), true);
            if thread::Builder::new().name("channel-commit".into()).spawn(drive).is_err() {
                self.group.drive(&|group| self.write_group(group), false);
            }
        }
        ticket
    }

    /// Writes one group. True if it was synced.
    pub(super) fn write_group(&self, requests: &mut [Request]) -> bool {
        let synced = self.fail_on_panic(|| self.write_passes(requests));
        if synced.is_none() {
            let mut books = self.books.lock();
            let cause = books.failure.clone().unwrap_or_else(|| Error::Closed.into());
            for request in
                requests.iter_mut().filter(|it| !matches!(it.progress, Progress::Done(_)))
            {
                let error = Error::CommitUnknown { cause: cause.clone() };
                turn_down(&mut books, request, &error);
                request.progress = Progress::Done(Err(error));
            }
        }
        synced == Some(true)
    }

    fn write_passes(&self, mut requests: &mut [Request]) -> bool {
        let mut synced = false;
        {
            let _appending = self.lock.read();
            let mut writer = self.writer.lock();
            let could_write = self.books.lock().failure.is_none();
            // More than one pass only if the group does not fit in the current file.
            while !requests.is_empty() {
                let (count, tail) = self.frame_requests(&mut writer, requests);
                let (pass, rest) = requests.split_at_mut(count);
                let written = self.write_pass(&mut writer, pass, tail);
                synced |= matches!(written, Ok(true));
                self.publish(pass, written.err(), could_write);
                requests = rest;
            }
        }
        self.after_group();
        synced
    }

    /// Frames or refuses as many requests as go in one file. Gives their number, and the new tail.
    fn frame_requests(&self, writer: &mut Writer, requests: &mut [Request]) -> (usize, Position) {
        writer.discard_staged();
        let (mut draft, accepting) = self.draft();
        for index in 0..requests.len() {
            let (ahead, rest) = requests.split_at_mut(index);
            let request = &mut rest[0];
            let is_close = matches!(request.records.verdict, Verdict::Close { .. });
            let accepted = if is_close { Ok(()) } else { accepting.clone() };
            let framed = accepted
                .and_then(|()| self.check_conditions(request, ahead))
                .and_then(|()| self.frame(writer, &mut draft, request, index));
            request.progress = match framed {
                Ok(Some(header)) => Progress::Framed(header),
                Ok(None) => return (index, draft.tail),
                Err(error) => Progress::Done(Err(error)),
            };
        }
        (requests.len(), draft.tail)
    }

    fn draft(&self) -> (Draft, Result<()>) {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let books = self.books.lock();
        let draft = Draft {
            tail: books.state.position,
            synced: books.synced.offset,
            epoch: books.state.epoch,
            next_id: books.state.next_id,
            time_ms: since_1970.as_millis() as u64,
            is_reserve_whole: books.room.usage.is_reserve_whole,
        };
        (draft, books.check_open())
    }

    fn check_conditions(&self, request: &Request, ahead: &[Request]) -> Result<()> {
        if !request.is_conditional() {
            return Ok(());
        }
        let books = self.books.lock();
        let ahead = ahead.iter().filter(|ahead| ahead.header().is_some());
        let outlook = Outlook { state: &books.state, ahead: ahead.map(|ahead| &ahead.records) };
        match (&request.decides, &request.records.verdict) {
            (Some(_), Verdict::Commit { tx, .. } | Verdict::Rollback { tx })
                if outlook.is_undecided(*tx) =>
            {
                Ok(())
            }
            (Some(xid), _) => Err(Error::NotPrepared { xid: xid.clone() }),
            (None, _) => {
                outlook.check_expectations(&request.expectations, &self.packer)?;
                outlook.check_cursor_limits(&request.records.cursors)?;
                outlook.check_prepare(&request.records)
            }
        }
    }

    /// Stages one frame. `None` if it needs a new file, which must wait until those staged before
    /// it have been written.
    fn frame(
        &self,
        writer: &mut Writer,
        draft: &mut Draft,
        request: &mut Request,
        index: usize,
    ) -> Result<Option<FrameHeader>> {
        let mut epoch = draft.epoch;
        let mut next_id = draft.next_id;
        match &mut request.records.verdict {
            Verdict::Commit { time_ms, first_id, .. } => {
                (*time_ms, *first_id) = (draft.time_ms, draft.next_id);
                next_id += request.records.put_count();
            }
            Verdict::Prepare { time_ms, .. } => *time_ms = draft.time_ms,
            Verdict::Open { skip, .. } => (epoch, next_id) = (writer.epoch, next_id + *skip),
            Verdict::Close { next_id } => *next_id = draft.next_id,
            _ => {}
        }
        let records = writer.encode_records(&request.records);
        let len = HEADER_LEN + u64::from(records.len) + request.events.len() as u64;

        let purpose = request.purpose();
        if purpose == Purpose::Fill && !draft.is_reserve_whole {
            self.restore_reserve()?;
            draft.is_reserve_whole = true;
        }
        if !self.fit(writer, draft.tail, len)? {
            if writer.has_staged() {
                return Ok(None);
            }
            self.roll(writer, len, purpose)?;
            *draft = Draft { time_ms: draft.time_ms, ..self.draft().0 };
        }

        let (position, synced) = (draft.tail, draft.synced);
        let header =
            FrameHeader { position, epoch, synced, records, events: request.events_section };
        writer.stage(&header, &request.events, index);
        (draft.tail, draft.epoch, draft.next_id) = (header.end(), epoch, next_id);
        Ok(Some(header))
    }

    /// Writes what has been staged, and says whether it was synced too.
    fn write_pass(&self, writer: &mut Writer, pass: &[Request], tail: Position) -> Result<bool> {
        let mut framed = pass.iter().filter_map(|request| Some((request, request.header()?)));
        let Some((_, first)) = framed.clone().next() else { return Ok(false) };
        let must_sync = framed.any(|(request, _)| request.must_sync);
        // A roll for an earlier request of this pass may have failed the log, and sealed this file.
        self.books.lock().check_writable()?;
        let events = |index: usize| pass[index].events.as_slice();
        let file = self.write_staged(writer, first.position, events, must_sync)?;
        if must_sync || tail.offset - first.synced > MAX_UNSYNCED {
            self.sync_through(&*file, tail)?;
        }
        self.check_landmarks(writer)?;
        Ok(must_sync)
    }

    /// Shows a pass in the state, or fails it. Takers see its events from here on.
    fn publish(&self, pass: &mut [Request], error: Option<Error>, could_write: bool) {
        let now = Instant::now();
        let mut books = self.books.lock();
        let failure = books.failure.clone().filter(|_| could_write);
        let (commits_before, mut may_reclaim) = (books.file_counters.commits, false);
        let mut follows_a_frame = false;
        for request in pass {
            follows_a_frame |= request.header().is_some();
            if let Verdict::Rollback { tx } = request.records.verdict {
                // Recorded or not, nothing will ever list its frames.
                may_reclaim |= books.pins.remove(&tx).is_some();
            }
            let outcome = match (request.header().copied(), &error) {
                (Some(header), None) => {
                    may_reclaim |= self.show(&mut books, request, &header, now);
                    let ids = request.records.committed_ids().filter(|ids| !ids.is_empty());
                    Ok(Appended { position: header.position, ids: ids.unwrap_or_default() })
                }
                (Some(_), Some(error)) => Err(error.clone()),
                // It was judged as if the frames before it counted, and they do not.
                (None, Some(error)) if follows_a_frame && request.is_conditional() => {
                    Err(error.clone())
                }
                (None, _) => request.outcome(),
            };
            let outcome = outcome.map_err(|error| match (&failure, error) {
                (_, refusal @ (Error::Closed | Error::CursorConflict { .. })) => refusal,
                (Some(cause), _) => Error::CommitUnknown { cause: cause.clone() },
                (None, error) => error,
            });
            if let Err(error) = &outcome {
                turn_down(&mut books, request, error);
            }
            request.progress = Progress::Done(outcome);
        }
        books.file_counters.groups += u64::from(books.file_counters.commits > commits_before);
        books.room.forget_free_space();
        drop(books);
        self.events_available.notify_all();
        self.room_freed.notify_all();
        if may_reclaim {
            self.chores.want_reclaim();
        }
    }

    /// Applies one written frame. True if a file may no longer be needed.
    fn show(
        &self,
        books: &mut Books,
        request: &Request,
        header: &FrameHeader,
        now: Instant,
    ) -> bool {
        let records = &request.records;
        let held_before = books.state.queue.len();
        if let Verdict::Rollback { tx } = records.verdict
            && let Some(prepared) = books.state.prepared.iter().find(|prepared| prepared.tx == tx)
        {
            prepared.takes.iter().for_each(|taken| books.claimed.remove(taken.ids.clone()));
        }
        let may_reclaim = books.state.apply(header, records);
        books.room.release(request.reservation);
        self.count_towards_checkpoint(books, header, request.is_conditional());

        match records.verdict {
            Verdict::Pending { tx } => {
                books.pins.entry(tx).or_default().insert(header.position.file);
            }
            Verdict::Prepare { tx, .. } => drop(books.pins.remove(&tx)),
            Verdict::Commit { tx, .. } => {
                books.pins.remove(&tx);
                books.counters.puts += records.put_count();
                books.counters.takes += held_before + records.put_count() - books.state.queue.len();
            }
            Verdict::Discard { .. } => {
                books.counters.dropped += held_before - books.state.queue.len()
            }
            _ => {}
        }
        if matches!(records.verdict, Verdict::Commit { .. } | Verdict::Discard { .. }) {
            records.takes.iter().for_each(|taken| books.claimed.remove(taken.ids.clone()));
        }
        if matches!(records.verdict, Verdict::Commit { .. } | Verdict::Prepare { .. }) {
            let (counters, latency) = (&mut books.file_counters, now - request.submitted);
            counters.commits += 1;
            counters.commit_time += latency;
            counters.slowest_commit = counters.slowest_commit.max(latency);
        }
        may_reclaim
    }
}

/// Accounts for a request that has failed.
fn turn_down(books: &mut Books, request: &Request, error: &Error) {
    let takes = &request.records.takes;
    if matches!(error, Error::Io { .. } | Error::CommitUnknown { .. } | Error::ReopenNeeded { .. })
    {
        books.counters.put_errors += u64::from(request.records.put_count() > 0);
        books.counters.take_errors += u64::from(!takes.is_empty());
    }
    if request.is_detached {
        books.room.release(request.reservation);
        takes.iter().for_each(|taken| books.claimed.remove(taken.ids.clone()));
    }
}
