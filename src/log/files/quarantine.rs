//! Keeping a copy of damaged bytes before their events are given up.

use std::io::{ErrorKind, IoSlice};
use std::path::{Path, PathBuf};

use super::directory::QUARANTINE;
use super::unreadable::read_around;
use crate::disk::{Disk, OpenMode};
use crate::error::IoContext;
use crate::{Damage, Error, Result};

/// Copies the damaged bytes, durably, into the quarantine of the channel at `dir`. The name
/// depends on the damage alone, so doing it again after an interruption leaves one copy. What
/// cannot be read is zeros in it.
pub(crate) fn keep_copy(damage: &Damage, disk: &dyn Disk, dir: &Path) -> Result<Option<PathBuf>> {
    const CHUNK_LEN: u64 = 1 << 20;
    let Some(name) = damage.file.file_name().filter(|_| damage.len > 0) else { return Ok(None) };
    let folder = dir.join(QUARANTINE);
    match disk.create_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => created.at("create", &folder)?,
    }
    let path = folder.join(format!("{}-at-{}", name.display(), damage.offset));
    let source = disk.open(&damage.file, OpenMode::Read).at("open", &damage.file)?;
    let copy = disk.open(&path, OpenMode::Create).at("create", &path)?;
    for done in (0..damage.len).step_by(CHUNK_LEN as usize) {
        let mut chunk = vec![0; CHUNK_LEN.min(damage.len - done) as usize];
        let read = read_around(&*source, &mut chunk, damage.offset + done, drop)
            .at("read", &damage.file)?;
        copy.write_all_at(&mut [IoSlice::new(&chunk[..read])], done).at("write", &path)?;
    }
    copy.sync().map_err(|cause| Error::failed_sync(&path, cause))?;
    for dir in [&folder, dir] {
        disk.sync_dir(dir).map_err(|cause| Error::failed_sync(dir, cause))?;
    }
    Ok(Some(path))
}

/// What `on-damage=skip` does. A full disk must still drain, so the copy may be left out.
pub(crate) fn skip(damage: &Damage, disk: &dyn Disk, dir: &Path) -> Result<()> {
    if damage.is_unreadable() {
        return Err(damage.clone().into());
    }
    tracing::warn!("skipping damage: {damage}");
    match keep_copy(damage, disk, dir) {
        Err(error @ Error::DiskFull { .. }) => {
            tracing::warn!("the damaged bytes could not be kept: {error}");
            Ok(())
        }
        kept => kept.map(drop),
    }
}
