//! Keeping what root creates for a channel usable by the channel's own user.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, Gid, Mode, Uid, chownat, mkdirat};

use crate::failure::{Failure, Result};

/// If this is root, at work on another user's `channel`, creates `dir` for that user. Only what is
/// made inside a directory of theirs becomes theirs, which they could have made themselves.
pub fn create_for_channels_user(dir: &Path, channel: &Path) -> Result<()> {
    let user = fs::metadata(channel).map_or(0, |channel| channel.uid());
    if user == 0 || !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let created = std::path::absolute(dir).and_then(|dir| create(&dir, user));
    created.map_err(|cause| Failure::io("create", dir.display(), cause))
}

fn create(dir: &Path, user: u32) -> io::Result<()> {
    let (Some(parent), Some(name), false) = (dir.parent(), dir.file_name(), dir.exists()) else {
        return Ok(());
    };
    create(parent, user)?;
    // Through a handle, so that the directory that is checked is the one that is written.
    let parent = File::open(parent)?;
    let owner = parent.metadata()?;
    match mkdirat(&parent, name, Mode::from_raw_mode(0o777)) {
        Ok(()) if owner.uid() == user => {
            let (user, group) = (Uid::from_raw(user), Gid::from_raw(owner.gid()));
            // Some file systems have no owners to change.
            let _ = chownat(&parent, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
            Ok(())
        }
        Ok(()) | Err(rustix::io::Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
