//! A transaction on one open log.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::Log;
use super::format::events::{EventEncoder, stored_len};
use super::format::packing::CIPHER_OVERHEAD;
use super::format::record::{
    ANONYMOUS, CursorChange, Extent, Label, Records, Taken, TxId, Verdict,
};
use super::pack::Subject;
use super::read::events::Batch;
use super::write::request::{Appended, Request, StoredEvents};
use crate::cursor::{CursorEdits, check_name, check_value};
use crate::wait::{Amount, Wait};
use crate::{Error, Event, Limit, Prepared, Receipt, Result, StopToken, SyncPolicy, Take};

/// Past this, a transaction writes its events to the log ahead of its commit.
const MAX_BUFFERED: u64 = 4 << 20;
/// Bounds the size of a commit record.
const MAX_EXTENTS: Limit = Limit::new("frames in a transaction", 1 << 16);
/// Reserved once per transaction, for a frame's header and records.
const FRAME_OVERHEAD: u64 = 96 + CIPHER_OVERHEAD as u64;

/// Dropping it gives back everything that it holds.
pub(crate) struct LogTransaction {
    log: Arc<Log>,
    keep_alive: Duration,
    stop: Option<StopToken>,
    cursors: CursorEdits,

    tx: TxId,
    has_streamed: bool,
    encoder: EventEncoder,
    extents: Vec<Extent>,
    reserved: Amount,

    batch: Batch,
    taken_count: usize,
}

impl LogTransaction {
    pub fn new(log: Arc<Log>) -> Self {
        Self {
            keep_alive: log.settings().keep_alive,
            encoder: log.packer.encoder(Vec::new()),
            log,
            stop: None,
            cursors: CursorEdits::default(),
            tx: ANONYMOUS,
            has_streamed: false,
            extents: Vec::new(),
            reserved: Amount::default(),
            batch: Batch::default(),
            taken_count: 0,
        }
    }

    pub fn set_keep_alive(&mut self, wait: Duration) {
        self.keep_alive = wait;
    }

    pub fn stop_on(&mut self, stop: &StopToken) {
        self.stop = Some(stop.clone());
    }

    pub fn cursors(&mut self) -> &mut CursorEdits {
        &mut self.cursors
    }

    /// Whether some of its events are in the log already.
    pub fn has_streamed(&self) -> bool {
        self.has_streamed
    }

    pub fn is_empty(&self) -> bool {
        self.counts() == (0, 0) && self.cursors.is_empty()
    }

    fn check_process(&self) -> Result<()> {
        self.log.origin.check(&self.log.plan.dir)
    }

    fn wait(&self, time: Duration) -> Wait {
        Wait::new(time, self.stop.as_ref())
    }

    /// How many events it puts, and how many it takes.
    pub fn counts(&self) -> (u64, u64) {
        (self.reserved.events, self.taken_count as u64)
    }

    pub fn put_batch(&mut self, events: &[Event]) -> Result<()> {
        self.check_process()?;
        if events.is_empty() {
            return Ok(());
        }
        let wanted = self.measure(events).inspect_err(|_| {
            self.log.ledger.lock().count_put_attempts(events.len() as u64);
        })?;
        let written: u64 = self.extents.iter().map(|extent| extent.bytes).sum();
        let held = Amount { bytes: self.reserved.bytes + written, ..self.reserved };
        let wait = &mut self.wait(self.keep_alive);
        self.log.admission.reserve(self.tx, wanted, held, wait)?;
        if self.encoder.plain_len() + wanted.bytes <= self.buffer_limit() {
            self.buffer(events, wanted);
            return Ok(());
        }
        self.stream(events, wanted, wait).map_err(Error::outside_commit)
    }

    /// Puts events that were accepted elsewhere, past any limit on the channel's content.
    pub fn put_promised(&mut self, events: &[Event]) -> Result<()> {
        self.check_process()?;
        let wanted = self.measure(events)?;
        self.log.ledger.lock().reserve(wanted);
        self.stream(events, wanted, &mut self.wait(self.keep_alive)).map_err(Error::outside_commit)
    }

    /// Puts `events` only if that takes no waiting and no writing.
    pub fn try_put(&mut self, events: &[Event]) -> bool {
        let wanted = self.measure(events).ok().filter(|wanted| wanted.bytes <= self.buffer_limit());
        let granted = wanted.filter(|wanted| self.log.admission.try_reserve(*wanted));
        granted.map(|wanted| self.buffer(events, wanted)).is_some()
    }

    /// The room that `events` need, if this transaction may hold them at all. How far they
    /// compress is known only once they are written.
    fn measure(&self, events: &[Event]) -> Result<Amount> {
        let settings = self.log.settings();
        if self.taken_count > 0 {
            return Err(Error::MixedTransaction { attempted: "put" });
        }
        let mut bytes = if self.reserved.events == 0 { FRAME_OVERHEAD } else { 0 };
        for event in events {
            if event.size() > settings.max_event_size {
                let limit = Limit::new("max-event-size", settings.max_event_size);
                return Err(Error::EventTooLarge { size: event.size(), limit });
            }
            bytes += stored_len(event);
        }
        if self.reserved.events + events.len() as u64 > settings.transaction_capacity {
            return Err(self.at_capacity());
        }
        Ok(Amount { events: events.len() as u64, bytes })
    }

    fn at_capacity(&self) -> Error {
        let limit = Limit::new("transaction-capacity", self.log.settings().transaction_capacity);
        Error::TransactionFull { limit }
    }

    fn buffer_limit(&self) -> u64 {
        MAX_BUFFERED.min(self.log.settings().file_limit() / 2)
    }

    fn buffer(&mut self, events: &[Event], reserved: Amount) {
        self.reserved += reserved;
        self.encoder.bytes.reserve(reserved.bytes as usize);
        events.iter().for_each(|event| self.encoder.push(event));
    }

    /// Adds a batch that overflows the buffer. It gets frames of its own, so that a failure can
    /// disown them and leave the transaction as it was.
    fn stream(&mut self, events: &[Event], wanted: Amount, wait: &mut Wait) -> Result<()> {
        self.flush(wait).inspect_err(|_| self.log.ledger.release(wanted))?;
        let (extents_before, reserved_before) = (self.extents.len(), self.reserved);
        self.reserved += wanted;
        let limit = self.buffer_limit();
        let streamed = events.iter().try_for_each(|event| {
            if self.encoder.plain_len() + stored_len(event) > limit {
                self.flush(wait)?;
            }
            self.encoder.push(event);
            Ok(())
        });
        if streamed.is_err() {
            self.extents.truncate(extents_before);
            self.encoder = self.log.packer.encoder(Vec::new());
            let mut surplus = std::mem::replace(&mut self.reserved, reserved_before);
            surplus -= reserved_before;
            self.log.ledger.release(surplus);
        }
        streamed
    }

    /// Writes the buffered events as an extent.
    fn flush(&mut self, wait: &mut Wait) -> Result<()> {
        if self.encoder.count == 0 {
            return Ok(());
        }
        if self.extents.len() as u64 >= MAX_EXTENTS.value {
            return Err(Error::TransactionFull { limit: MAX_EXTENTS });
        }
        let (put, packed) = self.log.packer.pack(&self.encoder)?;
        let records = Records { put: Some(put), ..Verdict::Pending { tx: self.named() }.into() };
        let reservation = Amount { events: 0, bytes: self.encoder.plain_len() };
        let is_lent = packed.is_none();
        let stored = packed.unwrap_or_else(|| std::mem::take(&mut self.encoder.bytes));
        let (bytes, key) = (stored.len() as u64, put.packing.key());
        let request = Request {
            events: StoredEvents::new(stored),
            reservation,
            ..Request::new(records, false)
        };
        let (request, outcome) = self.log.admission.commit_put(request, self.reserved.events, wait);
        if is_lent {
            self.encoder.bytes = request.events.into_bytes();
        }
        self.extents.push(Extent { position: outcome?.position, count: put.count, bytes, key });
        self.has_streamed = true;
        self.reserved -= reservation;
        self.encoder = self.log.packer.encoder(std::mem::take(&mut self.encoder.bytes));
        Ok(())
    }

    fn named(&mut self) -> TxId {
        if self.tx == ANONYMOUS {
            self.tx = self.log.ledger.lock().new_tx_id();
        }
        self.tx
    }

    pub fn take_batch(&mut self, mut take: Take) -> Result<Vec<Event>> {
        self.check_process()?;
        if self.reserved.events > 0 {
            return Err(Error::MixedTransaction { attempted: "take" });
        }
        let room = self.log.settings().transaction_capacity as usize - self.taken_count;
        if room == 0 {
            return Err(self.at_capacity());
        }
        take.max_events = take.max_events.min(room);
        self.batch.bytes = 0;
        let wait = &mut self.wait(take.wait);
        self.log.takers.take(take, &mut self.batch, wait)?;
        self.taken_count += self.batch.events.len();
        Ok(std::mem::take(&mut self.batch.events))
    }

    pub fn keep_first(&mut self, count: usize) {
        let (mut to_keep, mut returned) = (count as u64, Vec::new());
        self.batch.taken.retain_mut(|Taken { ids, .. }| {
            let kept = to_keep.min(ids.end - ids.start);
            returned.push(ids.start + kept..ids.end);
            (ids.end, to_keep) = (ids.start + kept, to_keep - kept);
            kept > 0
        });
        if count < self.taken_count && !self.log.origin.is_forked() {
            self.taken_count = count;
            self.log.ledger.unclaim(returned);
        }
    }

    pub fn commit(mut self) -> Result<Receipt> {
        match self.commit_request()? {
            Some(request) => self.submit(request).map(|appended| Receipt::new(appended.ids)),
            None => Ok(Receipt::default()),
        }
    }

    /// Commits with or without a sync, whatever the `sync` setting says.
    pub fn commit_syncing(mut self, must_sync: bool) -> Result<()> {
        let Some(mut request) = self.commit_request()? else { return Ok(()) };
        request.must_sync = must_sync;
        self.submit(request).map(drop)
    }

    /// Starts the commit without waiting. The log takes over all that this transaction holds, which
    /// must not have streamed.
    pub fn commit_detached(mut self) -> impl Future<Output = Result<Receipt>> + Send + use<> {
        let ticket = self.commit_request().map(|request| {
            self.hand_over();
            request.map(|request| self.log.committer.commit_detached(request))
        });
        async move {
            let Some(ticket) = ticket? else { return Ok(Receipt::default()) };
            let submission =
                ticket.await.ok_or_else(|| Error::internal("a commit was awaited twice"))?;
            submission.finish().1.map(|appended| Receipt::new(appended.ids))
        }
    }

    /// `owner` is who will decide it, and `destination` what they need for that.
    pub fn prepare(mut self, xid: &str, owner: &str, destination: &[u8]) -> Result<Prepared> {
        self.check_process()?;
        check_name("an xid", xid)?;
        check_value("a prepared transaction's owner", owner.as_bytes())?;
        check_value("a prepared transaction's destination", destination)?;
        let destination = Bytes::copy_from_slice(destination);
        let stored = self.log.packer.pack_value(Subject::Destination(xid), destination.clone())?;
        let (xid, owner, (puts, takes)) = (xid.to_owned(), owner.to_owned(), self.counts());
        let label = Label { xid: xid.clone(), owner: owner.clone(), destination: stored };
        let (tx, extents) = (self.named(), self.extents.clone());
        let request = self.request(Verdict::Prepare { tx, time_ms: 0, label, extents }, true)?;
        self.submit(request)?;
        Ok(Prepared { xid, owner, destination, puts, takes, since: SystemTime::now() })
    }

    /// `None` if there is nothing to write.
    fn commit_request(&mut self) -> Result<Option<Request>> {
        self.check_process()?;
        if self.is_empty() {
            return self.log.check_open().map(|()| None);
        }
        let (tx, extents) = (self.tx, self.extents.clone());
        let must_sync = self.log.settings().sync == SyncPolicy::Commit;
        self.request(Verdict::Commit { tx, time_ms: 0, first_id: 0, extents }, must_sync).map(Some)
    }

    fn request(&mut self, verdict: Verdict, must_sync: bool) -> Result<Request> {
        let packer = &self.log.packer;
        let CursorEdits { changes, expectations } = std::mem::take(&mut self.cursors);
        let mut records = Records { takes: joined(&self.batch.taken), ..verdict.into() };
        for (name, value) in changes {
            let value =
                value.map(|it| packer.pack_value(Subject::Cursor(&name), it)).transpose()?;
            records.cursors.push(CursorChange { name, value });
        }
        let mut stored = Vec::new();
        if self.encoder.count > 0 {
            let (put, packed) = packer.pack(&self.encoder)?;
            records.put = Some(put);
            stored = packed.unwrap_or(std::mem::take(&mut self.encoder.bytes));
        }
        let (events, reservation) = (StoredEvents::new(stored), self.reserved);
        Ok(Request { events, expectations, reservation, ..Request::new(records, must_sync) })
    }

    fn submit(&mut self, request: Request) -> Result<Appended> {
        let outcome = match self.reserved.events {
            0 => self.log.committer.commit(request),
            own => self.log.admission.commit_put(request, own, &mut self.wait(self.keep_alive)).1,
        };
        outcome.inspect(|_| self.hand_over())
    }

    /// Leaves nothing for the drop to give back.
    fn hand_over(&mut self) {
        (self.has_streamed, self.reserved) = (false, Amount::default());
        self.batch.taken.clear();
    }
}

/// Joins ranges that touch. The later one's resume point serves for both.
fn joined(taken: &[Taken]) -> Vec<Taken> {
    let stretches = taken.chunk_by(|earlier, later| earlier.ids.end == later.ids.start);
    let join = |stretch: &[Taken]| {
        let (first, last) = (stretch.first()?, stretch.last()?);
        Some(Taken { ids: first.ids.start..last.ids.end, resume: last.resume })
    };
    stretches.filter_map(join).collect()
}

impl Drop for LogTransaction {
    fn drop(&mut self) {
        if self.log.origin.is_forked() {
            return;
        }
        if !self.batch.taken.is_empty() {
            self.log.ledger.unclaim(self.batch.taken.drain(..).map(|taken| taken.ids));
        }
        if self.has_streamed {
            // Frames that no commit lists are garbage with or without this record.
            let _ =
                self.log.committer.commit(Request::new(Verdict::Rollback { tx: self.tx }, false));
        }
        self.log.ledger.release(self.reserved);
    }
}
