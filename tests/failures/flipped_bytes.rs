//! Every byte of a closed channel, flipped in turn.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use file_channel::testing::SimDisk;
use file_channel::{Compression, Error, FileChannel, FileOptions, Take, Transaction, inspect};

use crate::support::*;

#[derive(Default)]
struct Committed {
    puts: Range<u64>,
    takes: Range<u64>,
    cursor: Option<String>,
}

/// A closed channel of several files, and all that it was told.
struct Scene {
    disk: SimDisk,
    pack: fn(FileOptions) -> FileOptions,
    transactions: Vec<Committed>,
    held: Vec<u64>,
    cursors: BTreeSet<String>,
    /// Each event, with the file and the offsets of its body, if that is stored plain.
    bodies: Vec<(u64, PathBuf, Range<u64>)>,
}

/// The names of the cursors. Each holds its own name, and a wrong value fails the test.
fn cursors(channel: &FileChannel) -> BTreeSet<String> {
    let cursors = channel.cursors().unwrap();
    assert!(cursors.iter().all(|(name, value)| name.as_bytes() == value), "{cursors:?}");
    cursors.into_keys().collect()
}

impl Scene {
    fn plain() -> Self {
        let mut scene = Self::new(|options| options);
        let body = |&number| {
            let (file, offset) = locate(&scene.disk, number);
            (number, file, offset..offset + BODY_LEN as u64)
        };
        scene.bodies = scene.held.iter().map(body).collect();
        scene
    }

    fn new(pack: fn(FileOptions) -> FileOptions) -> Self {
        let disk = SimDisk::new(1);
        let channel = pack(options(&disk)).open(DIR).unwrap();
        let (mut transactions, mut held) = (Vec::new(), 0..0);
        let mut in_last_file = 0;
        // The newest file is the one that is replayed, so it gets every kind of record.
        for round in 0.. {
            let (mut tx, mut committed) = (channel.begin().unwrap(), Committed::default());
            if round % 3 == 2 {
                assert_eq!(tx.take_batch(Take::events(2)).unwrap().len(), 2);
                committed.takes = held.start..held.start + 2;
                held.start += 2;
            } else {
                committed.puts = held.end..held.end + 3;
                committed.puts.clone().for_each(|number| tx.put(event(number)).unwrap());
                held.end += 3;
            }
            if round % 2 == 0 {
                let name = committed.cursor.insert(format!("c{round}"));
                tx.set_cursor(name, name.as_bytes()).unwrap();
            }
            tx.commit().unwrap();
            transactions.push(committed);
            in_last_file += u32::from(data_files(&disk).len() >= 2);
            if in_last_file == 7 {
                break;
            }
        }
        let cursors = cursors(&channel);
        channel.close().unwrap();
        Self { disk, pack, transactions, held: list(held), cursors, bodies: Vec::new() }
    }

    fn open(&self, disk: &SimDisk) -> Result<FileChannel, Error> {
        (self.pack)(options(disk)).open(DIR)
    }

    /// Tells whether the flip was reported as damage.
    fn check_flip(&self, path: &Path, offset: u64) -> bool {
        let flip = format!("after a flip at {offset} in {path:?}");
        let disk = self.disk.fork();
        disk.flip_bits(path, offset, [1, 0xff, 0x80, 0x10, 2][offset as usize % 5]).unwrap();

        let (delivered, error) = match self.open(&disk.fork()) {
            Ok(channel) => {
                assert_eq!(cursors(&channel), self.cursors, "{flip}");
                try_drain(&channel)
            }
            Err(error) => (Vec::new(), Some(error)),
        };
        let Some(error) = error else {
            assert_eq!(delivered, self.held, "{flip}");
            return false;
        };
        assert!(matches!(&error, Error::Corrupt { file, .. } if file == path), "{flip}: {error}");
        assert!(self.held.starts_with(&delivered), "{flip}: {delivered:?}");

        // The repair has no key.
        let repair = inspect::repair(DIR, &options(&disk));
        assert!(
            !repair.unwrap_or_else(|error| panic!("{flip}: {error}")).damage.is_empty(),
            "{flip}"
        );
        let channel = self.open(&disk).unwrap_or_else(|error| panic!("{flip}: {error}"));
        let (delivered, error) = try_drain(&channel);
        assert!(error.is_none() && delivered.is_sorted_by(|a, b| a < b), "{flip}: {error:?}");
        assert_eq!(channel.stats().events, 0, "{flip}");
        self.check_cost(&delivered, &cursors(&channel), (path, offset), &flip);
        true
    }

    fn check_cost(&self, got: &[u64], cursors: &BTreeSet<String>, at: (&Path, u64), flip: &str) {
        let lost = Vec::from_iter(self.held.iter().filter(|number| !got.contains(number)));
        let again = Vec::from_iter(got.iter().filter(|number| !self.held.contains(number)));
        let changed = Vec::from_iter(cursors.symmetric_difference(&self.cursors));
        let cost = format!("{flip}, lost {lost:?}, got {again:?} again, and changed {changed:?}");

        let body = self.bodies.iter().find(|(_, file, body)| file == at.0 && body.contains(&at.1));
        if let Some((number, ..)) = body {
            assert!(lost == [number] && again.is_empty() && changed.is_empty(), "{cost}");
        }
        let bears_it_all = |tx: &Committed| {
            lost.iter().all(|number| tx.puts.contains(number))
                && again.iter().all(|number| tx.takes.contains(number))
                && changed.iter().all(|name| tx.cursor.as_ref() == Some(name))
        };
        assert!(self.transactions.iter().any(bears_it_all), "{cost}");
    }

    fn flip_every_byte(&self) {
        let mut reported = 0;
        for path in self.disk.files() {
            let bytes = self.disk.read_file(&path).unwrap();
            // Space that was only set aside is all alike, so a sample of it will do.
            let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1) + 64;
            let unused = (used..bytes.len()).step_by(bytes.len() / 16 + 1);
            for offset in (0..used.min(bytes.len())).chain(unused) {
                reported += usize::from(self.check_flip(&path, offset as u64));
            }
        }
        let least = if self.bodies.is_empty() { 16 } else { BODY_LEN };
        assert!(reported >= self.held.len() * least, "only {reported} flips were reported");
    }
}

#[test]
fn any_flip_is_harmless_or_reported_and_costs_at_most_one_transaction() {
    Scene::plain().flip_every_byte();
}

#[test]
fn the_same_holds_with_no_checkpoint() {
    let scene = Scene::plain();
    scene.disk.delete_file(CHECKPOINT).unwrap();
    scene.flip_every_byte();
}

fn flip_with_and_without_checkpoint(pack: fn(FileOptions) -> FileOptions) {
    let scene = Scene::new(pack);
    scene.flip_every_byte();
    scene.disk.delete_file(CHECKPOINT).unwrap();
    scene.flip_every_byte();
}

#[test]
fn the_same_holds_with_compression() {
    let lz4 = |options: FileOptions| options.compression(Compression::Lz4);
    assert!(Scene::new(lz4).held.len() > Scene::plain().held.len(), "more must fit in a file");
    flip_with_and_without_checkpoint(lz4);
}

#[test]
fn the_same_holds_with_encryption_and_no_flip_passes_for_a_wrong_key() {
    const KEYS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/keys/a-then-b");
    flip_with_and_without_checkpoint(|options| options.key_file(KEYS));
}
