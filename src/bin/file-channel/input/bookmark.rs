//! How far each file has been stored, kept as cursors that commit with its lines.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use file_channel::{Bytes, RESERVED_CURSOR_PREFIX, Transaction};

use super::place::Place;

/// How much of a file's start is remembered, to tell that it has been rewritten.
pub const HEAD_BYTES: usize = 1024;
/// Bookmarks of files that are gone are kept up to this many: such a file may only have moved.
const TIDY_EVERY: usize = 256;

/// The name of a file's cursor, which follows it through renames. Inode numbers are reused at once
/// and repeat across file systems, so the time of birth is part of it where there is one.
pub fn identity(file: &Metadata) -> String {
    let born = file.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    format!("{RESERVED_CURSOR_PREFIX}put/{}-{}", file.ino(), born.unwrap_or_default().as_nanos())
}

/// Orders the files of one log.
pub fn birth(file: &Metadata) -> Option<SystemTime> {
    file.created().or_else(|_| file.modified()).ok()
}

/// When the file of a cursor was born, which its name says even once the file is gone.
pub fn birth_in(identity: &str) -> Option<SystemTime> {
    let nanos = identity.rsplit_once('-')?.1.parse().ok().filter(|nanos| *nanos > 0)?;
    UNIX_EPOCH.checked_add(Duration::from_nanos(nanos))
}

/// The regular files beside `path`, itself included.
pub fn siblings(path: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(path.parent().unwrap_or(path))? {
        let path = entry?.path();
        files.extend(fs::metadata(&path).ok().filter(Metadata::is_file).map(|file| (path, file)));
    }
    Ok(files)
}

#[derive(Clone)]
pub struct Bookmark {
    pub offset: u64,
    /// The number of the line that starts there.
    pub line: u64,
    head_len: usize,
    head_checksum: u32,
    /// The name under which the file was asked for, as text.
    pub path: String,
}

impl Bookmark {
    pub fn new(path: &Path, head: &[u8], offset: u64, line: u64) -> Self {
        let path = path.to_string_lossy().into_owned();
        Self { offset, line, head_len: head.len(), head_checksum: crc32fast::hash(head), path }
    }

    /// Whether a file of this start and length can be the one that was read.
    pub fn fits(&self, head: &[u8], len: u64) -> bool {
        self.offset <= len
            && head.get(..self.head_len).map(crc32fast::hash) == Some(self.head_checksum)
    }

    fn encode(&self) -> String {
        let Self { offset, line, head_len, head_checksum, path } = self;
        format!("offset={offset} line={line} head={head_len}:{head_checksum:08x} path={path}")
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let (offset, rest) =
            str::from_utf8(value).ok()?.strip_prefix("offset=")?.split_once(" line=")?;
        let (line, rest) = rest.split_once(" head=")?;
        let (head_len, rest) = rest.split_once(':')?;
        let (head_checksum, path) = rest.split_once(" path=")?;
        Some(Self {
            offset: offset.parse().ok()?,
            line: line.parse().ok()?,
            head_len: head_len.parse().ok()?,
            head_checksum: u32::from_str_radix(head_checksum, 16).ok()?,
            path: path.to_owned(),
        })
    }
}

/// What the reading thread knows, which runs ahead of what has been committed.
#[derive(Default)]
pub struct Bookmarks {
    pub by_identity: BTreeMap<String, Bookmark>,
    tidy_at: usize,
}

impl Bookmarks {
    pub fn from_cursors(cursors: BTreeMap<String, Bytes>) -> Self {
        let prefix = format!("{RESERVED_CURSOR_PREFIX}put/");
        let own = cursors.into_iter().filter(|(name, _)| name.starts_with(&prefix));
        let by_identity =
            own.filter_map(|(name, value)| Some((name, Bookmark::decode(&value)?))).collect();
        Self { by_identity, tidy_at: TIDY_EVERY }
    }

    /// Once there are many, forgets those whose file has left its directory, and names them.
    pub fn tidy(&mut self, in_use: &str) -> Vec<String> {
        if self.by_identity.len() < self.tidy_at {
            return Vec::new();
        }
        let paths = self.by_identity.values().map(|bookmark| Path::new(&bookmark.path));
        let one_per_dir: BTreeMap<_, _> = paths.map(|path| (path.parent(), path)).collect();
        let (mut listed, mut present) = (BTreeSet::new(), BTreeSet::new());
        // A directory that is missing or empty may only be unmounted, and proves nothing.
        for (dir, path) in one_per_dir {
            for (_, file) in siblings(path).unwrap_or_default() {
                listed.insert(dir);
                present.insert(identity(&file));
            }
        }
        let is_gone = |name: &String, bookmark: &Bookmark| {
            name != in_use
                && !present.contains(name)
                && listed.contains(&Path::new(&bookmark.path).parent())
        };
        let gone = self.by_identity.iter().filter(|(name, bookmark)| is_gone(name, bookmark));
        let gone: Vec<String> = gone.map(|(name, _)| name.clone()).collect();
        gone.iter().for_each(|name| drop(self.by_identity.remove(name)));
        self.tidy_at = self.by_identity.len() + TIDY_EVERY;
        gone
    }
}

/// The file that a batch's lines come from.
#[derive(Clone)]
pub struct Origin {
    pub identity: String,
    pub bookmark: Bookmark,
    /// Cursors to remove along the way.
    pub forgotten: Vec<String>,
}

impl Origin {
    /// Makes `tx` record that everything up to the end of the line `last`, if any, is stored.
    /// Gives the cursor's new value.
    pub fn mark(
        &self,
        tx: &mut dyn Transaction,
        last: Option<Place>,
    ) -> file_channel::Result<Bytes> {
        self.forgotten.iter().try_for_each(|name| tx.remove_cursor(name))?;
        let (offset, line) = last.map_or((0, 1), |last| (last.end, last.line + 1));
        let value = Bytes::from(Bookmark { offset, line, ..self.bookmark.clone() }.encode());
        tx.set_cursor(&self.identity, &value).map(|()| value)
    }
}
