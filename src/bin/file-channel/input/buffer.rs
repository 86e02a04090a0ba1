//! The memory that input is read into, and that events then point at without a copy.

use std::collections::VecDeque;
use std::mem;

use bytes::{Bytes, BytesMut};

const BLOCK_BYTES: usize = 1 << 20;
/// The least room that is worth a read.
const MIN_ROOM_BYTES: usize = 64 << 10;
/// Enough for all the batches that are under way at once.
const SPARE_BLOCKS: usize = 16;

#[derive(Default)]
pub struct LineBuffer {
    /// The bytes not yet taken, then room for more.
    block: BytesMut,
    len: usize,
    /// How many of those bytes are known to hold no separator.
    searched: usize,
    /// Earlier blocks, oldest first. Using one again saves the page faults of a new one.
    retired: VecDeque<BytesMut>,
}

impl LineBuffer {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Space to read into. What is written there counts once it is [kept](Self::keep).
    pub fn room(&mut self) -> &mut [u8] {
        if self.block.len() - self.len < MIN_ROOM_BYTES {
            self.make_room();
        }
        &mut self.block[self.len..]
    }

    pub fn keep(&mut self, count: usize) {
        self.len += count;
    }

    /// The first `count` bytes of the room, as the last read left them.
    pub fn unkept(&self, count: usize) -> &[u8] {
        &self.block[self.len..][..count]
    }

    pub fn append(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(MIN_ROOM_BYTES) {
            self.room()[..piece.len()].copy_from_slice(piece);
            self.keep(piece.len());
        }
    }

    /// Takes every whole line, and leaves the unfinished one.
    pub fn take_through_last(&mut self, separator: u8) -> Bytes {
        let last = memchr::memrchr(separator, &self.block[self.searched..self.len]);
        self.take(last.map_or(0, |index| self.searched + index + 1))
    }

    pub fn take_all(&mut self) -> Bytes {
        self.take(self.len)
    }

    fn take(&mut self, count: usize) -> Bytes {
        self.len -= count;
        self.searched = self.len;
        // Even an empty piece would share the block, and so keep it from growing in place.
        if count == 0 { Bytes::new() } else { self.block.split_to(count).freeze() }
    }

    fn make_room(&mut self) {
        if self.len > BLOCK_BYTES / 2 {
            // One long line: let its block grow, and let go of any that grew before.
            self.block.resize(self.len + BLOCK_BYTES, 0);
            self.retired.clear();
            return;
        }
        let mut next = self.free_block().unwrap_or_else(|| BytesMut::with_capacity(BLOCK_BYTES));
        next.extend_from_slice(&self.block[..self.len]);
        next.resize(BLOCK_BYTES, 0);
        let mut previous = mem::replace(&mut self.block, next);
        previous.clear();
        if self.retired.len() == SPARE_BLOCKS {
            self.retired.pop_front();
        }
        self.retired.push_back(previous);
    }

    /// A retired block that no event points at any more.
    fn free_block(&mut self) -> Option<BytesMut> {
        let index = self.retired.iter_mut().position(|block| block.try_reclaim(BLOCK_BYTES))?;
        self.retired.remove(index)
    }
}
