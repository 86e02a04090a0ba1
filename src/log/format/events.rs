//! A frame's events: each is its lengths, headers, body, and a checksum of all three.

use std::ops::Range;

use bytes::Bytes;

use super::record::Put;
use super::{Position, checksum};
use crate::Event;
use crate::wire::{Reader, Writer};

const CHECKSUM_LEN: usize = 4;

/// How far back from the end of a frame the search for intact events reaches. A frame is larger
/// than this only by its one oversized event.
const SEARCH_LEN: usize = 8 << 20;
/// The bytes that one search may checksum, so that no content makes it slow.
const SEARCH_BUDGET: usize = 64 << 20;

/// The bytes that `event` takes in a frame.
#[inline]
pub(crate) fn stored_len(event: &Event) -> u64 {
    let varint_len = |value: usize| u64::from((value | 1).ilog2() / 7 + 1);
    let headers = event.encoded_headers().len();
    let headers_prefix = if headers == 0 { 0 } else { varint_len(headers) };
    varint_len(event.body().len() << 1) + headers_prefix + event.size() + CHECKSUM_LEN as u64
}

/// The events of a frame that is being filled.
#[derive(Debug)]
pub(crate) struct EventEncoder {
    pub bytes: Vec<u8>,
    pub put: Put,
}

impl EventEncoder {
    pub fn new(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        Self { bytes: buffer, put: Put { count: 0, salt: fastrand::u32(..), flags: 0 } }
    }

    #[inline]
    pub fn push(&mut self, event: &Event) {
        let (headers, out) = (event.encoded_headers(), &mut self.bytes);
        let start = out.len();
        out.varint((event.body().len() as u64) << 1 | u64::from(!headers.is_empty()));
        if !headers.is_empty() {
            out.bytes(headers);
        }
        out.extend_from_slice(event.body());
        out.u32(checksum(seed(self.put, self.put.count), &out[start..]));
        self.put.count += 1;
    }
}

/// An event's place in its frame is part of its checksum, so events cannot trade ids unnoticed.
#[inline]
fn seed(put: Put, index: u64) -> u32 {
    put.salt.wrapping_add(index as u32)
}

/// Where one event's parts lie in its frame's events.
struct Layout {
    start: usize,
    headers: Range<usize>,
    body: Range<usize>,
}

impl Layout {
    #[inline]
    fn parse(bytes: &[u8], start: usize) -> Option<Self> {
        let mut input = Reader::new(bytes.get(start..)?);
        let prefix = input.varint()?;
        let headers_len = if prefix & 1 == 1 { input.bytes()?.len() } else { 0 };
        let body_start = bytes.len() - input.len();
        let body_len = input.take(usize::try_from(prefix >> 1).ok()?)?.len();
        input.take(CHECKSUM_LEN)?;
        let headers = body_start - headers_len..body_start;
        Some(Self { start, headers, body: body_start..body_start + body_len })
    }

    fn end(&self) -> usize {
        self.body.end + CHECKSUM_LEN
    }

    fn passes(&self, bytes: &[u8], seed: u32) -> bool {
        let stored = Reader::new(&bytes[self.body.end..]).u32();
        stored == Some(checksum(seed, &bytes[self.start..self.body.end]))
    }
}

/// Neighbouring events that cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BadEvents {
    pub ids: Range<u64>,
    /// Where they lie in the frame's events.
    pub bytes: Range<usize>,
}

impl BadEvents {
    /// Where they lie in the file, given where the frame's events start.
    pub fn in_file(&self, events_start: Position) -> Range<u64> {
        events_start.offset + self.bytes.start as u64..events_start.offset + self.bytes.end as u64
    }
}

/// Reads a frame's events in order, without copying them.
pub(crate) struct EventDecoder {
    bytes: Bytes,
    put: Put,
    first_id: u64,
    /// The frame's checksum vouches for every event, so their own need no checking.
    intact: bool,
    offset: usize,
    index: u64,
}

impl EventDecoder {
    pub fn new(bytes: Bytes, put: Put, first_id: u64, intact: bool) -> Self {
        Self { bytes, put, first_id, intact, offset: 0, index: 0 }
    }

    /// The ids not yet read.
    #[inline]
    pub fn remaining(&self) -> Range<u64> {
        self.first_id + self.index..self.first_id + self.put.count
    }

    /// Reads the event `id`, which must be among the [`remaining`](Self::remaining).
    #[inline]
    pub fn read(&mut self, id: u64) -> Result<Event, BadEvents> {
        loop {
            let is_wanted = self.remaining().start == id;
            let layout = self.checked(self.offset, self.index);
            let found = layout.and_then(|layout| match is_wanted {
                true => Some((layout.end(), Some(self.event(id, layout)?))),
                false if layout.headers.is_empty() => Some((layout.end(), None)),
                // Judged as if it were wanted, so that damage is the same wherever reading starts.
                false => Some(layout.end()).zip(self.event(id, layout).map(|_| None)),
            });
            if let Some((end, event)) = found {
                (self.offset, self.index) = (end, self.index + 1);
                match event {
                    Some(event) => return Ok(event),
                    None => continue,
                }
            }
            let bad = self.step_over_damage();
            if bad.ids.contains(&id) {
                return Err(BadEvents { ids: id..bad.ids.end, ..bad });
            }
        }
    }

    /// The size of the next event, as far as its lengths can be believed.
    #[inline]
    pub fn next_size(&self) -> Option<u64> {
        let layout = Layout::parse(&self.bytes, self.offset)?;
        Some((layout.body.end - layout.headers.start) as u64)
    }

    #[inline]
    fn event(&self, id: u64, layout: Layout) -> Option<Event> {
        let headers = (!layout.headers.is_empty()).then(|| self.bytes.slice(layout.headers));
        Event::from_stored(id, headers, self.bytes.slice(layout.body))
    }

    #[inline]
    fn checked(&self, offset: usize, index: u64) -> Option<Layout> {
        Layout::parse(&self.bytes, offset)
            .filter(|layout| self.intact || layout.passes(&self.bytes, seed(self.put, index)))
    }

    #[cold]
    fn step_over_damage(&mut self) -> BadEvents {
        self.intact = false;
        let (from, first) = (self.offset, self.remaining().start);
        (self.offset, self.index) = self
            .intact_by_lengths()
            .or_else(|| self.intact_by_search())
            .unwrap_or((self.bytes.len(), self.put.count));
        BadEvents { ids: first..self.remaining().start, bytes: from..self.offset }
    }

    /// The next intact event, if the damage spared the lengths on the way to it.
    fn intact_by_lengths(&self) -> Option<(usize, u64)> {
        let mut offset = self.offset;
        for index in self.index + 1..self.put.count {
            offset = Layout::parse(&self.bytes, offset)?.end();
            if self.checked(offset, index).is_some() {
                return Some((offset, index));
            }
        }
        None
    }

    /// The first intact event from which lengths lead exactly to the end of the frame. The number
    /// of steps gives its index, and so the seed that its checksum must have.
    fn intact_by_search(&self) -> Option<(usize, u64)> {
        let end = self.bytes.len();
        let from = (self.offset + 1).max(end.saturating_sub(SEARCH_LEN)).min(end);
        let mut steps_to_end = vec![u32::MAX; end - from + 1];
        steps_to_end[end - from] = 0;
        for offset in (from..end).rev() {
            if let Some(layout) = Layout::parse(&self.bytes, offset) {
                steps_to_end[offset - from] = steps_to_end[layout.end() - from].saturating_add(1);
            }
        }
        let mut budget = SEARCH_BUDGET;
        for offset in from..end {
            let steps = steps_to_end[offset - from];
            if steps != u32::MAX && u64::from(steps) < self.put.count - self.index {
                let index = self.put.count - u64::from(steps);
                let layout = Layout::parse(&self.bytes, offset)?;
                budget = budget.checked_sub(layout.end() - offset)?;
                if layout.passes(&self.bytes, seed(self.put, index)) {
                    return Some((offset, index));
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(index: u64) -> Event {
        let event = Event::new(format!("event {index} ").repeat(index as usize % 30));
        if index.is_multiple_of(3) { event.with_header("n", index.to_string()) } else { event }
    }

    /// Encodes 40 events, lets `harm` at the bytes, and gives the ids that no longer come back.
    fn lost_after(harm: impl Fn(&mut Vec<u8>)) -> Vec<u64> {
        let mut encoder = EventEncoder::new(Vec::new());
        (0..40).for_each(|index| encoder.push(&sample(index)));
        harm(&mut encoder.bytes);
        let mut decoder = EventDecoder::new(encoder.bytes.into(), encoder.put, 0, false);
        let mut lost = Vec::new();
        while let Some(id) = decoder.remaining().next() {
            match decoder.read(id) {
                Ok(event) => assert_eq!(event, sample(id)),
                Err(bad) => lost.extend(bad.ids),
            }
        }
        lost
    }

    #[test]
    fn any_flipped_byte_costs_just_the_event_that_it_is_in() {
        let mut offset = 0;
        for index in 0..40 {
            for _ in 0..stored_len(&sample(index)) {
                assert_eq!(lost_after(|bytes| bytes[offset] ^= 0x84), [index]);
                offset += 1;
            }
        }
    }

    #[test]
    fn a_malformed_event_in_a_frame_that_passes_does_not_harm_a_reader_that_steps_over_it() {
        let mut encoder = EventEncoder::new(Vec::new());
        (1..3).for_each(|index| encoder.push(&sample(index)));
        // It now claims an empty body and one byte of headers, which no headers can be.
        encoder.bytes[..2].fill(1);
        let mut decoder = EventDecoder::new(encoder.bytes.into(), encoder.put, 1, true);
        assert_eq!(decoder.read(2), Ok(sample(2)));
    }

    #[test]
    fn events_after_a_zeroed_sector_are_saved() {
        let lost = lost_after(|bytes| bytes[1024..1536].fill(0));
        assert_eq!(lost, [15, 16, 17, 18]);
    }
}
