//! Byte order marks and UTF-16.
//!
//! Bytes are pushed in as they arrive. A decoder that pulled them would wait for a whole mark's
//! worth, and so hold back a first line that is shorter than that.

use std::mem;

use encoding_rs::{DecoderResult, Encoding, UTF_8};

use super::buffer::LineBuffer;
use crate::format::{Format, UTF8_MARK};

const MARKS: [&[u8]; 3] = [UTF8_MARK, b"\xFF\xFE", b"\xFE\xFF"];

pub struct NotUtf16;

pub enum Decoder {
    /// The input so far, which may yet turn out to be a mark.
    Undecided(Vec<u8>),
    Verbatim,
    Utf16(encoding_rs::Decoder),
}

impl Decoder {
    pub fn new(format: Format) -> Self {
        if format.is_text() { Self::Undecided(Vec::new()) } else { Self::Verbatim }
    }

    /// For reading on from the middle of a file that starts with `head`. Also gives the length of
    /// its byte order mark, or `None` if that cannot be told yet.
    pub fn after_mark(format: Format, head: &[u8], is_complete: bool) -> Option<(Self, u64)> {
        if !format.is_text() {
            return Some((Self::Verbatim, 0));
        }
        let (encoding, mark_len) = Encoding::for_bom(head).unwrap_or((UTF_8, 0));
        if mark_len == 0 && !is_complete && MARKS.iter().any(|mark| mark.starts_with(head)) {
            return None;
        }
        let decoder = if encoding == UTF_8 {
            Self::Verbatim
        } else {
            Self::Utf16(encoding.new_decoder_without_bom_handling())
        };
        Some((decoder, mark_len as u64))
    }

    /// How many bytes of input `text` was decoded from.
    #[inline]
    pub fn len_in_input(&self, text: &[u8]) -> u64 {
        match self {
            Self::Utf16(_) => 2 * String::from_utf8_lossy(text).encode_utf16().count() as u64,
            _ => text.len() as u64,
        }
    }

    /// Adds to `buffer` what the `count` bytes just read into its room stand for, up to the first
    /// that are invalid. A `count` of zero is the end of the input.
    pub fn accept(&mut self, buffer: &mut LineBuffer, count: usize) -> Result<(), NotUtf16> {
        let at_end = count == 0;
        let mut bytes = match self {
            Self::Verbatim => {
                buffer.keep(count);
                return Ok(());
            }
            Self::Undecided(earlier) => [&mem::take(earlier), buffer.unkept(count)].concat(),
            Self::Utf16(_) => buffer.unkept(count).to_vec(),
        };
        if let Self::Undecided(_) = self {
            let Some((decided, mark_len)) = Self::after_mark(Format::Lines, &bytes, at_end) else {
                *self = Self::Undecided(bytes);
                return Ok(());
            };
            bytes.drain(..mark_len as usize);
            *self = decided;
        }
        match self {
            Self::Utf16(decoder) => decode(decoder, &bytes, at_end, buffer),
            _ => {
                buffer.append(&bytes);
                Ok(())
            }
        }
    }
}

fn decode(
    decoder: &mut encoding_rs::Decoder,
    mut bytes: &[u8],
    at_end: bool,
    buffer: &mut LineBuffer,
) -> Result<(), NotUtf16> {
    loop {
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(bytes, buffer.room(), at_end);
        buffer.keep(written);
        match result {
            DecoderResult::InputEmpty => return Ok(()),
            DecoderResult::OutputFull => bytes = &bytes[read..],
            DecoderResult::Malformed(..) => return Err(NotUtf16),
        }
    }
}
