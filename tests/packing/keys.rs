//! Wrong, missing, rotated and lost keys.

use file_channel::testing::SimDisk;
use file_channel::{
    Channel, Error, FileOptions, OnDamage, SpillableMemoryChannel, Take, Transaction, inspect,
};

use crate::support::*;

#[track_caller]
fn assert_refused(scratch: &Scratch, options: &FileOptions, saying: &str) {
    let before = scratch.files();
    for policy in [OnDamage::Stop, OnDamage::Skip] {
        let error = options.clone().on_damage(policy).open(scratch.dir()).unwrap_err();
        assert!(
            matches!(error, Error::Key { .. }) && error.to_string().contains(saying),
            "{error}"
        );
    }
    assert!(scratch.files() == before, "a refused open wrote");
}

#[test]
fn a_wrong_or_missing_key_is_named_and_changes_nothing() {
    let scratch = Scratch::new();
    put(&scratch.open("first=1"), 0..50);
    let refused = |options: FileOptions, saying| {
        assert_refused(&scratch, &options, saying);
        let error = inspect::peek(scratch.dir(), &options.on_damage(OnDamage::Skip)).unwrap_err();
        assert!(matches!(error, Error::Key { .. }) && error.to_string().contains("\"first\""));
    };
    refused(options(), "set key-file");
    refused(options().encrypt(false), "set key-file");
    refused(options().encrypt(true), "set key-file");
    refused(options().key_file(scratch.path("absent")), "cannot read");
    refused(scratch.with_keys("other=2"), "add it to");
    refused(scratch.with_keys("first=2"), "another key of that name");
    refused(scratch.with_keys("first=2 second=3"), "another key of that name");
    refused(scratch.with_keys("other=1"), "calls it \"other\"");
    refused(scratch.with_keys("first=x"), "line 1");
    assert_eq!(drain(&scratch.open("first=1")), events(0..50));
}

#[test]
fn an_empty_channel_stays_encrypted_until_it_is_told_otherwise() {
    let scratch = Scratch::new();
    drop(scratch.open("first=1"));
    assert_refused(&scratch, &options(), "encrypt=false");
    assert_refused(&scratch, &scratch.with_keys("first=2"), "another key of that name");

    put(&options().encrypt(false).open(scratch.dir()).unwrap(), 0..1);
    assert_eq!(scratch.status().active_key, None);
    assert_eq!(drain(&options().open(scratch.dir()).unwrap()), events(0..1));
}

#[test]
fn settings_that_cannot_encrypt_create_nothing() {
    let scratch = Scratch::new();
    for options in [
        options().encrypt(true),
        options().key_file(""),
        options().key_file(scratch.path("absent")),
        options().key_file(scratch.path("")),
        options().key_file("/dev/null"),
        options().key_file("/dev/zero"),
    ] {
        let error = options.open(scratch.dir()).unwrap_err();
        assert!(matches!(error, Error::InvalidSetting { .. }), "{error}");
        assert!(!scratch.dir().exists());
    }
}

#[test]
fn an_old_key_is_needed_until_its_events_have_drained_and_no_longer() {
    let scratch = Scratch::new();
    put(&options().open(scratch.dir()).unwrap(), 0..30);
    put(&scratch.open("old=1"), 30..70);
    let channel = scratch.open("old=1 new=2");
    put(&channel, 70..80);
    assert_eq!(scratch.needed_keys(), "new:10 old:40");
    assert_eq!(scratch.status().active_key.unwrap(), "new");

    assert_eq!(take(&channel, 69).unwrap(), events(0..69));
    channel.close().unwrap();
    assert_refused(&scratch, &scratch.with_keys("new=2"), "\"old\"");
    assert_eq!(take(&scratch.open("old=1 new=2"), 1).unwrap(), events(69..70));
    assert_eq!(scratch.needed_keys(), "new:10");
    assert_eq!(drain(&scratch.open("new=2")), events(70..80));
}

#[test]
fn cursors_and_prepared_takes_move_to_the_new_key_at_once() {
    let scratch = Scratch::new();
    put(&options().open(scratch.dir()).unwrap(), 0..2);
    let channel = scratch.open("old=1");
    let mut tx = channel.begin().unwrap();
    tx.take_batch(Take::events(1)).unwrap();
    tx.set_cursor("promised", "value").unwrap();
    tx.prepare("xid").unwrap();
    scratch.write_keys("old=1 new=2");
    channel.reopen().unwrap();
    channel.close().unwrap();
    assert_eq!(scratch.needed_keys(), "new:0");

    let channel = scratch.open("new=2");
    channel.commit_prepared("xid").unwrap();
    assert_eq!(channel.cursor("promised").unwrap().unwrap(), "value");
    for (expected, holds) in [("other", false), (SECRET, true)] {
        let mut tx = channel.begin().unwrap();
        tx.expect_cursor("c", Some(expected.as_bytes())).unwrap();
        assert_eq!(matches!(tx.commit(), Err(Error::CursorConflict { .. })), !holds);
    }
}

#[test]
fn a_prepared_put_keeps_its_key_through_its_commit() {
    let scratch = Scratch::new();
    let mut tx = scratch.open("old=1").begin().unwrap();
    tx.put_batch(&events(0..50)).unwrap();
    tx.prepare("xid").unwrap();
    let channel = scratch.with_keys("old=1").encrypt(false).open(scratch.dir()).unwrap();
    assert_eq!(channel.prepared_events("xid").unwrap(), events(0..50));
    channel.commit_prepared("xid").unwrap();
    put(&channel, 50..51);
    assert_eq!(scratch.needed_keys(), "old:50");
    assert_eq!(drain(&channel), events(0..51));
    assert_eq!(scratch.needed_keys(), "");
}

#[test]
fn giving_up_a_lost_key_costs_only_what_needs_it() {
    let scratch = Scratch::new();
    put(&options().open(scratch.dir()).unwrap(), 0..5);
    put(&scratch.open("kept=1"), 5..10);
    let channel = scratch.open("kept=1 lost=2");
    put(&channel, 10..60);
    let mut tx = channel.begin().unwrap();
    tx.put_batch(&events(100..103)).unwrap();
    tx.prepare("put").unwrap();
    let mut tx = channel.begin().unwrap();
    tx.take_batch(Take::events(2)).unwrap();
    tx.set_cursor("promised", "value").unwrap();
    tx.prepare("take").unwrap();
    channel.close().unwrap();
    let giving_up = |keys, lost| scratch.with_keys(keys).set("lost-keys", lost).unwrap();

    assert_refused(&scratch, &giving_up("kept=1 new=3", "kept"), "\"lost\"");
    drop(giving_up("kept=1 lost=2", "lost").open(scratch.dir()).unwrap());
    assert_eq!(scratch.needed_keys(), "kept:5 lost:53", "a key that is there is not lost");

    let channel = giving_up("kept=1 new=3", "lost").open(scratch.dir()).unwrap();
    assert!(channel.prepared().unwrap().is_empty() && channel.cursors().unwrap().is_empty());
    assert_eq!(channel.stats().file.unwrap().totals.dropped, 50);
    channel.close().unwrap();
    assert_eq!(drain(&scratch.open("kept=1 new=3")), events(0..10));
}

#[test]
fn a_reopen_never_gives_up_a_key() {
    let scratch = Scratch::new();
    let options = scratch.with_keys("k=1").set("lost-keys", "k").unwrap();
    let channel = options.open(scratch.dir()).unwrap();
    put(&channel, 0..1);
    scratch.write_keys("k=2");
    assert!(matches!(channel.reopen(), Err(Error::Key { .. })));
}

#[test]
fn a_key_can_change_on_a_full_disk_with_cursors_at_their_limit() {
    let (scratch, disk) = (Scratch::new(), SimDisk::new(1));
    let channel = options().disk(disk.clone()).open("/ch").unwrap();
    let mut tx = channel.begin().unwrap();
    (0..4095).for_each(|n| tx.set_cursor(&format!("{n:04}"), [1; 60]).unwrap());
    tx.commit().unwrap();
    channel.checkpoint().unwrap();
    channel.reopen().unwrap();
    channel.close().unwrap();

    // Limits count plain bytes, so the last cursor still fits.
    put(&scratch.with_keys("old=1").disk(disk.clone()).open("/ch").unwrap(), 0..50);
    disk.set_space(0);
    let channel = scratch.with_keys("old=1 new=2").disk(disk.clone()).open("/ch").unwrap();
    assert_eq!(drain(&channel), events(0..50));
    assert_eq!(channel.cursors().unwrap().len(), 4096);
}

#[test]
fn a_spillable_channel_misses_a_key_before_it_writes() {
    let scratch = Scratch::new();
    let open = |keys| {
        SpillableMemoryChannel::options().settings(scratch.with_keys(keys)).open(scratch.dir())
    };
    let channel = open("first=1").unwrap();
    let mut tx = channel.begin().unwrap();
    tx.put_batch(&events(0..3)).unwrap();
    tx.commit().unwrap();
    channel.close().unwrap();
    let before = scratch.files();
    assert!(matches!(open("other=2"), Err(Error::Key { .. })) && scratch.files() == before);
}
