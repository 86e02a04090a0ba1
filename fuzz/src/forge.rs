//! Changing stored bytes and making their checksums right again, so that the change is believed.
//!
//! It follows `docs/format.md`, and shares no code with the engine.

use arbitrary::Arbitrary;
use crc32fast::hash;

const ENVELOPE_LEN: usize = 24;
const HEADER_LEN: usize = 36;

#[derive(Debug, Arbitrary)]
pub enum Edit {
    Set {
        at: u16,
        byte: u8,
    },
    Add {
        at: u16,
        amount: i8,
    },
    /// Puts a number of any size in place of the one at `at`.
    Number {
        at: u16,
        value: u64,
        shift: u8,
    },
    Splice {
        at: u16,
        remove: u8,
        insert: Vec<u8>,
    },
}

impl Edit {
    pub fn apply(&self, bytes: &mut Vec<u8>) {
        let (Self::Set { at, .. }
        | Self::Add { at, .. }
        | Self::Number { at, .. }
        | Self::Splice { at, .. }) = self;
        let at = usize::from(*at) % bytes.len().max(1);
        let rest = &bytes[at..];
        let (remove, insert) = match self {
            Self::Set { byte, .. } => (1, vec![*byte]),
            Self::Add { amount, .. } => {
                (1, vec![rest.first().unwrap_or(&0).wrapping_add_signed(*amount)])
            }
            Self::Number { value, shift, .. } => {
                let len = 1 + rest.iter().take_while(|byte| **byte >= 0x80).count();
                (len, leb128(value >> (shift % 64)))
            }
            Self::Splice { remove, insert, .. } => (usize::from(*remove), insert.clone()),
        };
        let end = at + remove.min(rest.len());
        bytes.splice(at..end, insert);
    }
}

fn leb128(value: u64) -> Vec<u8> {
    match value >> 7 {
        0 => vec![value as u8],
        rest => [vec![value as u8 | 0x80], leb128(rest)].concat(),
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Wraps an encoded state in a valid envelope.
pub fn seal_snapshot(version: u32, state: &[u8], stride: u32) -> Vec<u8> {
    let checked = [&words(&[version, state.len() as u32, stride]), state].concat();
    [b"FILECHAN".as_slice(), &hash(&checked).to_le_bytes(), &checked].concat()
}

#[derive(Clone)]
pub struct Frame {
    pub epoch: u32,
    pub synced: u32,
    pub records: Vec<u8>,
    pub events: Vec<u8>,
}

impl Frame {
    /// If its events are packed: the packing byte, and the length of the key's id.
    pub fn packing(&self) -> Option<[u8; 2]> {
        let count = self.records.strip_prefix(&[1])?;
        let rest = &count[count.iter().position(|byte| *byte < 0x80)? + 1..];
        rest.first_chunk().copied().filter(|[packing, _]| *packing != 0)
    }
}

/// A data file or a checkpoint, taken apart.
#[derive(Clone)]
pub struct Parts {
    pub version: u32,
    pub state: Vec<u8>,
    pub frames: Vec<Frame>,
    number: u32,
    stride: u32,
    salt: u32,
    original: Vec<u8>,
}

impl Parts {
    /// `number` is that of a data file, and 0 for a checkpoint.
    pub fn parse(bytes: &[u8], number: u32) -> Option<Self> {
        let state = bytes.get(ENVELOPE_LEN..)?.get(..word(bytes, 16)? as usize)?.to_vec();
        let (stride, salt) = (word(bytes, 20)?, word(&state, 0)?);
        let (mut frames, mut at) = (Vec::new(), 2 * stride as usize);
        while word(bytes, at) == Some(number) && word(bytes, at + 4) == Some(at as u32) {
            let field = |offset| word(bytes, at + offset);
            let (records, rest) = bytes[at + HEADER_LEN..].split_at(field(16)? as usize);
            let (records, events) = (records.to_vec(), rest[..field(24)? as usize].to_vec());
            let len = HEADER_LEN + records.len() + events.len();
            frames.push(Frame { epoch: field(8)?, synced: field(12)?, records, events });
            at += len;
        }
        Some(Self {
            version: word(bytes, 12)?,
            state,
            frames,
            number,
            stride,
            salt,
            original: bytes.to_vec(),
        })
    }

    /// The file's bytes, with every length, offset and checksum made right.
    pub fn seal(&self) -> Vec<u8> {
        let mut bytes = seal_snapshot(self.version, &self.state, self.stride);
        if self.stride > 0 {
            bytes.resize(self.stride as usize, 0);
            bytes = bytes.repeat(2);
        }
        for Frame { epoch, synced, records, events } in &self.frames {
            let offset = bytes.len() as u32;
            let mut header = words(&[self.number, offset, *epoch, offset.min(*synced)]);
            for section in [records, events] {
                header.extend(words(&[section.len() as u32, hash(section)]));
            }
            header.extend(words(&[hash(&header) ^ self.salt]));
            bytes.extend([header.as_slice(), records, events].concat());
        }
        bytes.extend(self.original.get(bytes.len()..).unwrap_or_default());
        bytes
    }
}
