//! Reading around sectors that the disk refuses.

use std::io;
use std::ops::Range;

use rustix::io::Errno;

use crate::disk::DiskFile;
use crate::log::format::frame::SECTOR_LEN;

/// A sector counts as unreadable once it has failed this many times in a row.
const TRIES: usize = 3;

/// Whether the medium failed, as opposed to the call.
pub(crate) fn is_media_error(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::IO)
}

/// Like [`DiskFile::read_full_at`], but an unreadable sector reads as zeros and is shown to `note`.
pub(crate) fn read_around(
    file: &dyn DiskFile,
    buffer: &mut [u8],
    offset: u64,
    mut note: impl FnMut(Range<u64>),
) -> io::Result<usize> {
    match file.read_full_at(buffer, offset) {
        Err(error) if is_media_error(&error) => {}
        read => return read,
    }
    let end = file.len()?.clamp(offset, offset + buffer.len() as u64);
    let mut at = offset;
    while at < end {
        let next = (at + 1).next_multiple_of(SECTOR_LEN).min(end);
        let sector = &mut buffer[(at - offset) as usize..(next - offset) as usize];
        match read_sector(file, sector, at)? {
            Some(len) if len < sector.len() => return Ok((at - offset) as usize + len),
            Some(_) => {}
            None => {
                sector.fill(0);
                note(at..next);
            }
        }
        at = next;
    }
    Ok((end - offset) as usize)
}

fn read_sector(file: &dyn DiskFile, sector: &mut [u8], offset: u64) -> io::Result<Option<usize>> {
    for _ in 0..TRIES {
        match file.read_full_at(sector, offset) {
            Err(error) if is_media_error(&error) => {}
            read => return read.map(Some),
        }
    }
    Ok(None)
}
