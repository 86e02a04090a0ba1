//! The stream format of snappy-java, in which Flume compresses a backup checkpoint.

use std::io::{self, BufRead, Cursor, ErrorKind, Read};

use byteorder::{BigEndian, ReadBytesExt};

const MAGIC: &[u8] = b"\x82SNAPPY\0";
const HEADER_LEN: usize = 16;
/// Flume's blocks have 32 KiB.
const MAX_BLOCK_LEN: usize = 4 << 20;

/// Bad bytes give `InvalidData` or `UnexpectedEof`.
pub(super) struct Decompressor<R> {
    input: R,
    block: Cursor<Vec<u8>>,
}

impl<R: BufRead> Decompressor<R> {
    pub fn new(mut input: R) -> io::Result<Self> {
        let mut header = [0; HEADER_LEN];
        input.read_exact(&mut header)?;
        if !header.starts_with(MAGIC) {
            return Err(ErrorKind::InvalidData.into());
        }
        Ok(Self { input, block: Cursor::default() })
    }

    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        let within_limit = |len: usize| Some(len).filter(|len| *len <= MAX_BLOCK_LEN);
        let len = within_limit(self.input.read_u32::<BigEndian>()? as usize);
        let mut compressed = vec![0; len.ok_or(ErrorKind::InvalidData)?];
        self.input.read_exact(&mut compressed)?;
        let len = snap::raw::decompress_len(&compressed).ok().and_then(within_limit);
        let block = len.and_then(|_| snap::raw::Decoder::new().decompress_vec(&compressed).ok());
        block.ok_or(ErrorKind::InvalidData.into())
    }
}

impl<R: BufRead> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.input.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.next_block()?);
        }
        self.block.read(buffer)
    }
}
