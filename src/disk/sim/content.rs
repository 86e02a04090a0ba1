//! One file's bytes: what a reader sees, what the medium holds, and the changes between the two.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

/// The unit that a power cut keeps or loses.
pub(super) const SECTOR: u64 = 512;
/// The unit of space, and of sharing between forks.
pub(super) const BLOCK: u64 = 4096;

/// The space that a file of this length takes.
pub(super) fn space_for(len: u64) -> u64 {
    len.div_ceil(BLOCK).saturating_mul(BLOCK)
}

/// Splits `len` bytes at `offset` wherever a `unit` ends. Each piece comes with the number of its
/// unit, and is a range within those bytes.
fn pieces(offset: u64, len: usize, unit: u64) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let at = offset + start as u64;
        let piece = start..len.min(start + (unit - at % unit) as usize);
        start = piece.end;
        (!piece.is_empty()).then_some((at / unit, piece))
    })
}

/// Bytes in shared blocks, so that a clone copies none of them. An absent block is zeros.
#[derive(Clone, Default)]
struct Blocks {
    len: u64,
    blocks: BTreeMap<u64, Arc<[u8; BLOCK as usize]>>,
}

impl Blocks {
    fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        let count = self.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (number, piece) in pieces(offset, count, BLOCK) {
            let within = ((offset + piece.start as u64) % BLOCK) as usize;
            let target = &mut buffer[piece];
            match self.blocks.get(&number) {
                Some(block) => target.copy_from_slice(&block[within..][..target.len()]),
                None => target.fill(0),
            }
        }
        count
    }

    /// Never changes the length: whatever lies past it is lost.
    fn write(&mut self, bytes: &[u8], offset: u64) {
        static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];
        let count = self.len.saturating_sub(offset).min(bytes.len() as u64) as usize;
        for (number, piece) in pieces(offset, count, BLOCK) {
            let within = ((offset + piece.start as u64) % BLOCK) as usize;
            let source = &bytes[piece];
            if self.blocks.contains_key(&number) || source != &ZEROS[..source.len()] {
                let block = self.blocks.entry(number).or_insert_with(|| Arc::new(ZEROS));
                Arc::make_mut(block)[within..][..source.len()].copy_from_slice(source);
            }
        }
    }

    fn resize(&mut self, len: u64) {
        if len < self.len {
            self.blocks.split_off(&len.div_ceil(BLOCK));
            if let Some(last) = self.blocks.get_mut(&(len / BLOCK)) {
                Arc::make_mut(last)[(len % BLOCK) as usize..].fill(0);
            }
        }
        self.len = len;
    }
}

#[derive(Clone)]
enum Change {
    Write { bytes: Arc<[u8]>, offset: u64 },
    Resize(u64),
}

/// A file's content.
#[derive(Clone, Default)]
pub(super) struct Content {
    cached: Blocks,
    durable: Blocks,
    unsynced: Vec<Change>,
}

impl Content {
    pub fn len(&self) -> u64 {
        self.cached.len
    }

    pub fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        self.cached.read(buffer, offset)
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len() as usize];
        self.read(&mut bytes, 0);
        bytes
    }

    pub fn write(&mut self, bytes: &[u8], offset: u64) {
        let end = offset + bytes.len() as u64;
        if end > self.len() {
            self.resize(end);
        }
        self.cached.write(bytes, offset);
        self.unsynced.push(Change::Write { bytes: bytes.into(), offset });
    }

    pub fn resize(&mut self, len: u64) {
        self.cached.resize(len);
        self.unsynced.push(Change::Resize(len));
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Write { bytes, offset } => self.durable.write(&bytes, offset),
                Change::Resize(len) => self.durable.resize(len),
            }
        }
    }

    /// Does what Linux does when writing back fails: it marks the pages clean, and keeps them.
    pub fn fail_sync(&mut self) {
        self.unsynced.retain(|change| matches!(change, Change::Resize(_)));
    }

    /// Whether a power cut would leave the file as it is.
    pub fn is_durable(&self) -> bool {
        self.unsynced.is_empty() && self.cached.blocks == self.durable.blocks
    }

    /// Loses the cache, and all that was not synced.
    pub fn revert(&mut self) {
        self.unsynced.clear();
        self.cached = self.durable.clone();
    }

    /// Lets a random part of the unsynced changes reach the medium.
    pub fn write_back_some(&mut self, rng: &mut Rng) {
        let mut landing = self.choose_versions(rng);
        let resizes = self.unsynced.iter().filter(|c| matches!(c, Change::Resize(_))).count();
        let mut resizes_kept = if rng.bool() { resizes } else { rng.usize(0..=resizes) };
        for change in self.unsynced.drain(..) {
            match change {
                Change::Resize(_) if resizes_kept == 0 => {}
                Change::Resize(len) => {
                    resizes_kept -= 1;
                    self.durable.resize(len);
                }
                Change::Write { bytes, offset } => {
                    for (sector, piece) in pieces(offset, bytes.len(), SECTOR) {
                        let Some(writes_left) = landing.get_mut(&sector) else { continue };
                        let piece = if *writes_left > 0 {
                            *writes_left -= 1;
                            piece
                        } else {
                            landing.remove(&sector);
                            tear(piece, rng)
                        };
                        self.durable.write(&bytes[piece.clone()], offset + piece.start as u64);
                    }
                }
            }
        }
    }

    /// For each unsynced sector, how many of the writes to it land whole.
    ///
    /// Tossing a coin for each sector would almost never keep most of a long write, and those are
    /// the cases that recovery finds hardest. So the pattern of loss is drawn first.
    fn choose_versions(&self, rng: &mut Rng) -> BTreeMap<u64, usize> {
        let mut versions = BTreeMap::new();
        for change in &self.unsynced {
            if let Change::Write { bytes, offset } = change {
                for (sector, _) in pieces(*offset, bytes.len(), SECTOR) {
                    *versions.entry(sector).or_insert(0) += 1;
                }
            }
        }
        let (pattern, pivot) = (rng.u8(0..6), rng.usize(0..versions.len().max(1)));
        for (index, writes) in versions.values_mut().enumerate() {
            let stale = match pattern {
                0 => false,
                1 => true,
                2 => index == pivot,
                3 => index >= pivot,
                4 => index <= pivot,
                _ => rng.bool(),
            };
            if stale {
                *writes = rng.usize(0..*writes);
            }
        }
        versions
    }
}

/// The part of a write that a sector holds when the power fails before it is done: mostly none.
fn tear(piece: Range<usize>, rng: &mut Rng) -> Range<usize> {
    let split = rng.usize(piece.clone());
    match rng.u8(0..6) {
        0 => piece.start..split,
        1 => split..piece.end,
        _ => split..split,
    }
}
