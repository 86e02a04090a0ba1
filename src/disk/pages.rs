//! Memory that uncached writes can be made from.

use std::io;
use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// What uncached writes are aligned to.
pub(crate) const PAGE_LEN: u64 = 4096;
const SMALL_LEN: usize = 64 << 10;
const HUGE_PAGE_LEN: usize = 2 << 20;

/// Aligned, zeroed memory.
pub(crate) struct Pages(MmapMut);

impl Pages {
    /// At least `len` bytes. Beyond a small size they are huge pages where those are to be had: a
    /// disk takes one contiguous stretch much faster than hundreds of scattered pages.
    pub fn new(len: usize) -> io::Result<Self> {
        if len <= SMALL_LEN {
            return MmapMut::map_anon(SMALL_LEN).map(Self);
        }
        let memory = MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE_LEN))?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self(memory))
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
