//! A channel of your own: a bounded queue in a map, fed by a processor.
//!
//! It is kept short: it has no cursors, no limit but its capacity, and puts that never wait.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use file_channel::{
    Bytes, Channel, ChannelProcessor, Error, Event, Health, Limit, Receipt, Result, Stats, Take,
    Transaction,
};

/// Clones share the channel.
#[derive(Clone)]
pub struct MapChannel(Arc<Shared>);

struct Shared {
    capacity: u64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    available: BTreeMap<u64, Event>,
    stats: Stats,
}

impl MapChannel {
    /// An empty channel with room for `capacity` events.
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Shared { capacity, state: Mutex::default(), changed: Condvar::new() }))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the channel once `is_ready`, or after `wait`, unless it is closed.
    fn lock_when(
        &self,
        wait: Duration,
        is_ready: impl Fn(&State) -> bool,
    ) -> Result<MutexGuard<'_, State>> {
        let is_open = |state: &State| state.stats.health != Health::Closed;
        let waited = self
            .0
            .changed
            .wait_timeout_while(self.lock(), wait, |state| is_open(state) && !is_ready(state));
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if is_open(&state) { Ok(state) } else { Err(Error::Closed) }
    }

    fn lock_open(&self) -> Result<MutexGuard<'_, State>> {
        self.lock_when(Duration::ZERO, |_| true)
    }
}

impl Channel for MapChannel {
    fn begin(&self) -> Result<Box<dyn Transaction>> {
        drop(self.lock_open()?);
        Ok(Box::new(MapTransaction { channel: self.clone(), puts: Vec::new(), takes: Vec::new() }))
    }

    fn cursor(&self, _name: &str) -> Result<Option<Bytes>> {
        Ok(None)
    }

    fn stats(&self) -> Stats {
        let state = self.lock();
        let mut stats = state.stats.clone();
        stats.capacity = Some(self.0.capacity);
        stats.available = state.available.len() as u64;
        stats.takes_in_flight = stats.events - stats.available;
        stats
    }

    fn close(&self) -> Result<()> {
        self.lock().stats.health = Health::Closed;
        self.0.changed.notify_all();
        Ok(())
    }
}

struct MapTransaction {
    channel: MapChannel,
    puts: Vec<Event>,
    takes: Vec<(u64, Event)>,
}

fn no_cursors() -> Result<()> {
    Err(Error::InvalidArgument { reason: "this channel has no cursors".into() })
}

impl Transaction for MapTransaction {
    /// Room is reserved here and not at the commit, so a processor's batch is all or nothing.
    fn put_batch(&mut self, events: &[Event]) -> Result<()> {
        let (stats, capacity) = (&mut self.channel.lock_open()?.stats, self.channel.0.capacity);
        if stats.events + stats.puts_in_flight + events.len() as u64 > capacity {
            return Err(Error::Full { limit: Limit::new("capacity", capacity) });
        }
        stats.puts_in_flight += events.len() as u64;
        self.puts.extend_from_slice(events);
        Ok(())
    }

    fn take_batch(&mut self, take: Take) -> Result<Vec<Event>> {
        let mut state = self.channel.lock_when(take.wait, |state| !state.available.is_empty())?;
        let (mut events, mut bytes) = (Vec::new(), 0);
        while let Some(oldest) = state.available.first_entry() {
            bytes += oldest.get().size();
            if events.len() == take.max_events || (bytes > take.max_bytes && !events.is_empty()) {
                break;
            }
            events.push(oldest.get().clone().with_id(*oldest.key()));
            self.takes.push(oldest.remove_entry());
        }
        Ok(events)
    }

    fn keep_first(&mut self, count: usize) {
        self.channel.lock().available.extend(self.takes.drain(count.min(self.takes.len())..));
        self.channel.0.changed.notify_all();
    }

    fn set_cursor(&mut self, _name: &str, _value: &[u8]) -> Result<()> {
        no_cursors()
    }

    fn remove_cursor(&mut self, _name: &str) -> Result<()> {
        no_cursors()
    }

    fn expect_cursor(&mut self, _name: &str, _value: Option<&[u8]>) -> Result<()> {
        no_cursors()
    }

    fn commit(mut self: Box<Self>) -> Result<Receipt> {
        let State { available, stats } = &mut *self.channel.lock_open()?;
        let (puts, takes) = (self.puts.len() as u64, self.takes.drain(..).count() as u64);
        let ids = stats.puts..stats.puts + puts;
        available.extend(ids.clone().zip(self.puts.drain(..)));
        stats.puts_in_flight -= puts;
        stats.puts += puts;
        stats.takes += takes;
        stats.events = stats.puts - stats.takes;
        Ok(Receipt::new(ids))
    }

    fn rollback(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// Gives back whatever has not been committed, and wakes the takers.
impl Drop for MapTransaction {
    fn drop(&mut self) {
        self.channel.lock().stats.puts_in_flight -= self.puts.len() as u64;
        self.keep_first(0);
    }
}

/// Sends one event through it.
pub fn main() -> Result<()> {
    let channel = MapChannel::new(100);
    let processor = ChannelProcessor::builder().channel("map", channel.clone()).build()?;
    processor.process(Event::new("hello"))?;

    let mut tx = channel.begin()?;
    println!("{:?}", tx.take()?);
    tx.commit().map(drop)
}
