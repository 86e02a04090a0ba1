//! Damage and tampering in an encrypted channel. `tests/failures` flips every byte of one.

use std::fs;
use std::ops::{ControlFlow, Range};

use file_channel::{Error, OnDamage, inspect};

use crate::support::*;

const LOG: &str = "ch/log-00000001";

/// Three transactions of three events in one file, and where the second one's frame is.
fn three_puts(scratch: &Scratch) -> Range<usize> {
    let channel = scratch.open("k=1");
    (0..3).for_each(|n| put(&channel, 3 * n..3 * n + 3));
    channel.close().unwrap();
    let mut puts = Vec::new();
    let note = |record: inspect::Record| {
        puts.extend((record.kind == "put").then_some(record.offset as usize));
        ControlFlow::Continue(())
    };
    inspect::dump(scratch.dir(), &options(), note).unwrap();
    puts[1]..puts[2]
}

fn edit(scratch: &Scratch, change: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(scratch.path(LOG)).unwrap();
    change(&mut bytes);
    fs::write(scratch.path(LOG), bytes).unwrap();
}

#[test]
fn verify_and_repair_need_no_key_and_leave_the_channel_encrypted() {
    let scratch = Scratch::new();
    let frame = three_puts(&scratch);
    // As for a user who may not read the key file that the settings name.
    let keyless = options().key_file(scratch.path("absent"));
    let found = inspect::verify(scratch.dir(), &keyless).unwrap();
    assert_eq!((found.events, found.damage), (9, vec![]));

    edit(&scratch, |bytes| bytes[frame.end - 50] ^= 1);
    let found = inspect::verify(scratch.dir(), &keyless).unwrap();
    assert_eq!((found.events, found.damage[0].events.clone()), (6, Some(4..7)));
    assert_eq!(inspect::repair(scratch.dir(), &keyless).unwrap().events_removed, 3);
    assert_eq!(scratch.status().active_key.unwrap(), "k");
    assert!(scratch.leaks().is_empty());
    assert_eq!(drain(&scratch.open("k=1")), [events(0..3), events(6..9)].concat());
}

#[test]
fn with_every_snapshot_lost_the_channel_is_still_encrypted_and_still_readable() {
    let scratch = Scratch::new();
    three_puts(&scratch);
    edit(&scratch, |bytes| bytes[..1024].fill(0));
    fs::remove_file(scratch.path("ch/checkpoint")).unwrap();
    assert!(!inspect::repair(scratch.dir(), &options()).unwrap().damage.is_empty());
    assert!(matches!(options().open(scratch.dir()), Err(Error::Key { .. })));

    let channel = scratch.open("k=1");
    assert_eq!(scratch.needed_keys(), "k:9");
    assert_eq!(drain(&channel), events(0..9));
    assert_eq!(channel.cursors().unwrap()["c"], SECRET);
}

#[test]
fn events_that_were_altered_on_purpose_are_damage() {
    let scratch = Scratch::new();
    let frame = three_puts(&scratch);
    edit(&scratch, |bytes| {
        let word =
            |bytes: &[u8], at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap());
        let frame = &mut bytes[frame];
        let salt = word(frame, 32) ^ crc32fast::hash(&frame[..32]);
        let events = frame.len() - word(frame, 24) as usize;
        frame[events + 40] ^= 1;
        let checksum = crc32fast::hash(&frame[events..]);
        frame[28..32].copy_from_slice(&checksum.to_le_bytes());
        let checksum = crc32fast::hash(&frame[..32]) ^ salt;
        frame[32..36].copy_from_slice(&checksum.to_le_bytes());
    });
    assert!(inspect::verify(scratch.dir(), &options()).unwrap().damage.is_empty());
    let found = inspect::verify(scratch.dir(), &scratch.with_keys("k=1")).unwrap();
    assert!(found.damage[0].problem.contains("altered"), "{found:?}");

    let channel = scratch.open("k=1");
    assert_eq!(take(&channel, 9).unwrap(), events(0..3));
    assert!(matches!(take(&channel, 9), Err(Error::Corrupt { .. })));
    drop(channel);
    let skipping = scratch.with_keys("k=1").on_damage(OnDamage::Skip);
    assert_eq!(drain(&skipping.open(scratch.dir()).unwrap()), events(6..9));
}
