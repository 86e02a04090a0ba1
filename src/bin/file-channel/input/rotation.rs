//! The files that one log's name has stood for, oldest first.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::bookmark::{Bookmarks, birth, birth_in, identity, siblings};

/// How long a rotated file is still watched after it last grew, for a writer that is slow to reopen.
const LINGER: Duration = Duration::from_secs(60);

pub struct Member {
    pub file: File,
    pub identity: String,
    born: Option<SystemTime>,
    /// Its length and time of change when it was last read, and whether that took its last line.
    pub seen: Option<(u64, Option<SystemTime>, bool)>,
    pub last_change: Instant,
}

pub struct Log {
    /// Absolute, so that it means the same in every run.
    pub path: PathBuf,
    pub members: Vec<Member>,
}

impl Log {
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let dir = path.parent().unwrap_or(&path).canonicalize()?;
        Ok(Self { path: dir.join(path.file_name().unwrap_or_default()), members: Vec::new() })
    }

    /// Catches up with renames. True if the name now stands for a file that nothing is known of,
    /// and the one that it stood for cannot be found.
    pub fn refresh(&mut self, bookmarks: &Bookmarks) -> io::Result<bool> {
        let rotated = self.members.len().saturating_sub(2);
        let idle =
            self.members[..rotated].iter().take_while(|m| m.last_change.elapsed() > LINGER).count();
        self.members.drain(..idle);
        let Some(current) = open(&self.path)? else { return Ok(false) };
        if self.members.last().is_some_and(|newest| newest.identity == current.identity) {
            return Ok(false);
        }

        let path = self.path.to_string_lossy().into_owned();
        let was_read_here =
            |name: &str| bookmarks.by_identity.get(name).is_some_and(|b| b.path == path);
        // In a directory that may not be listed, only the files already open can be followed.
        let beside = siblings(&self.path).unwrap_or_default();
        let known = beside.iter().filter(|(_, file)| was_read_here(&identity(file)));
        let recorded = bookmarks.by_identity.keys().filter(|name| was_read_here(name));
        let births = known.map(|(_, file)| birth(file)).chain(recorded.map(|name| birth_in(name)));
        let newest_known = births.chain(self.members.iter().map(|m| m.born)).flatten().max();
        for (sibling, file) in &beside {
            // One that had the name in between, and was rotated away before it was ever seen.
            let was_missed = newest_known.is_some_and(|born| Some(born) < birth(file))
                && birth(file) <= current.born
                && is_rotation_of(sibling, &self.path);
            if was_missed || was_read_here(&identity(file)) {
                // If a rotation has moved it since the listing, start over.
                let Some(member) =
                    open(sibling)?.filter(|member| member.identity == identity(file))
                else {
                    return self.refresh(bookmarks);
                };
                self.add(member);
            }
        }
        self.members.retain(|member| member.identity != current.identity);
        self.members.sort_by_key(|member| member.born);
        let is_replaced = self.members.is_empty()
            && !bookmarks.by_identity.contains_key(&current.identity)
            && bookmarks.by_identity.values().any(|bookmark| bookmark.path == path);
        self.members.push(current);
        Ok(is_replaced)
    }

    fn add(&mut self, member: Member) {
        if !self.members.iter().any(|known| known.identity == member.identity) {
            self.members.push(member);
        }
    }
}

fn open(path: &Path) -> io::Result<Option<Member>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let metadata = file.metadata()?;
    let (identity, born) = (identity(&metadata), birth(&metadata));
    Ok(Some(Member { file, identity, born, seen: None, last_change: Instant::now() }))
}

/// `app.log.1` and `app.log-20260101` are rotations of `app.log`. `app.log.1.gz` is not.
fn is_rotation_of(sibling: &Path, path: &Path) -> bool {
    let suffix =
        sibling.as_os_str().as_encoded_bytes().strip_prefix(path.as_os_str().as_encoded_bytes());
    suffix.is_some_and(|suffix| {
        matches!(suffix, [b'.' | b'-' | b'_', ..])
            && suffix.iter().all(|b| b.is_ascii_digit() || b".-_:T".contains(b))
    })
}
