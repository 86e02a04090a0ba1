//! A scratch directory with a channel and key files in it, and events that are easy to spot.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use file_channel::inspect::{self, Status};
use file_channel::{Channel, Event, FileChannel, FileOptions, Result, Take};
use tempfile::TempDir;

/// It is in every body, header and cursor value, and in nothing else.
pub const SECRET: &str = "s3cr3t";

pub struct Scratch(pub TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn dir(&self) -> PathBuf {
        self.path("ch")
    }

    /// Writes the file `keys`. `"old=1 new=2"` gives two keys, of 64 ones and 64 twos.
    pub fn write_keys(&self, keys: &str) -> PathBuf {
        let line = |key: &str| format!("{key}{}\n", key[key.len() - 1..].repeat(63));
        let path = self.path("keys");
        fs::write(&path, String::from_iter(keys.split(' ').map(line))).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        path
    }

    pub fn with_keys(&self, keys: &str) -> FileOptions {
        options().key_file(self.write_keys(keys))
    }

    #[track_caller]
    pub fn open(&self, keys: &str) -> FileChannel {
        self.with_keys(keys).open(self.dir()).unwrap()
    }

    /// As seen without any key.
    pub fn status(&self) -> Status {
        inspect::status(self.dir(), &options()).unwrap()
    }

    pub fn needed_keys(&self) -> String {
        let needed = self.status().needed_keys.into_iter();
        Vec::from_iter(needed.map(|(name, events)| format!("{name}:{events}"))).join(" ")
    }

    /// The content of every file under the channel's directory.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn read(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
            let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
            let content = |path: PathBuf| match path.is_dir() {
                true => read(&path),
                false => [(path.clone(), fs::read(path).unwrap())].into(),
            };
            paths.flat_map(content).collect()
        }
        read(&self.dir())
    }

    pub fn leaks(&self) -> Vec<PathBuf> {
        self.files().into_iter().filter(|(_, bytes)| leaks(bytes)).map(|(path, _)| path).collect()
    }
}

pub fn leaks(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
}

/// Files so small that a few dozen events are streamed, and rotate them.
pub fn options() -> FileOptions {
    FileChannel::options().max_file_size(4096).min_free_space(0).keep_alive(Duration::ZERO)
}

pub fn events(numbers: Range<u64>) -> Vec<Event> {
    let event = |n| Event::new(format!("{SECRET} {n:.>90}")).with_header(SECRET, SECRET);
    numbers.map(event).collect()
}

/// Puts the events, and sets the cursor `c`, in one transaction.
#[track_caller]
pub fn put(channel: &dyn Channel, numbers: Range<u64>) {
    let mut tx = channel.begin().unwrap();
    tx.put_batch(&events(numbers)).unwrap();
    tx.set_cursor("c", SECRET.as_bytes()).unwrap();
    tx.commit().unwrap();
}

pub fn take(channel: &dyn Channel, count: usize) -> Result<Vec<Event>> {
    let mut tx = channel.begin()?;
    let events = tx.take_batch(Take::events(count))?;
    tx.commit().map(|_| events)
}

#[track_caller]
pub fn drain(channel: &dyn Channel) -> Vec<Event> {
    let events = take(channel, usize::MAX).unwrap();
    assert_eq!(channel.stats().available, 0);
    events
}
