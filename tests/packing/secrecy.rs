//! Nothing plain reaches a file of an encrypted channel.

use std::fs;
use std::ops::ControlFlow;

use file_channel::sink::{CoordinatedDriver, DirectorySink, DriverOptions};
use file_channel::testing::SimDisk;
use file_channel::{
    Channel, Compression, Event, PutBatch, SpillableMemoryChannel, Transaction, inspect,
};

use crate::support::*;

/// Writes events and values in every way, and says whether any file ever showed one.
fn ever_leaks(options: file_channel::FileOptions) -> bool {
    let disk = SimDisk::new(1);
    disk.record_steps();
    let channel = options.disk(disk.clone()).data_dirs(["/more"]).open("/ch").unwrap();
    put(&channel, 0..1);
    put(&channel, 1..60);
    let mut tx = channel.begin().unwrap();
    tx.put_batch(&events(60..120)).unwrap();
    tx.set_cursor("promised", SECRET).unwrap();
    tx.prepare("xid").unwrap();
    channel.checkpoint().unwrap();
    channel.commit_prepared("xid").unwrap();
    channel.begin().unwrap().put_batch(&events(900..960)).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for numbers in [120..121, 121..180] {
        let mut batch = PutBatch::from(events(numbers));
        batch.set_cursor("async", SECRET).unwrap();
        runtime.block_on(channel.put_async(batch)).unwrap();
    }
    assert_eq!(drain(&channel), events(0..180));
    channel.close().unwrap();
    let shows = |disk: &SimDisk| disk.files().iter().any(|it| leaks(&disk.read_file(it).unwrap()));
    disk.recorded_steps().iter().any(|step| shows(&step.disk))
}

#[test]
fn no_body_header_or_cursor_value_is_in_any_file_at_any_step() {
    let scratch = Scratch::new();
    for compression in [Compression::None, Compression::Lz4] {
        assert!(ever_leaks(options().compression(compression)));
        assert!(!ever_leaks(scratch.with_keys("k=1").compression(compression)));
    }
}

#[test]
fn equal_events_are_stored_differently() {
    let scratch = Scratch::new();
    let channel = scratch.open("k=1");
    for _ in 0..2 {
        let mut tx = channel.begin().unwrap();
        tx.put(Event::new(vec![0; 500])).unwrap();
        tx.commit().unwrap();
    }
    let file = fs::read(scratch.path("ch/log-00000001")).unwrap();
    let random = file[1024..].windows(32).filter(|window| !window.windows(2).any(|w| w == [0, 0]));
    let mut windows = Vec::from_iter(random);
    windows.sort();
    assert!(windows.len() > 800 && windows.is_sorted_by(|a, b| a < b));
}

#[test]
fn what_was_plain_is_gone_once_it_has_drained() {
    let scratch = Scratch::new();
    let channel = options().without_background_thread().open(scratch.dir()).unwrap();
    let mut tx = channel.begin().unwrap();
    tx.set_cursor("long", SECRET.repeat(200)).unwrap();
    tx.commit().unwrap();
    (0..10).for_each(|n| put(&channel, n * 20..n * 20 + 20));
    channel.checkpoint().unwrap();
    take(&channel, 100).unwrap();
    let mut tx = channel.begin().unwrap();
    tx.remove_cursor("long").unwrap();
    tx.commit().unwrap();
    channel.close().unwrap();
    for name in ["ch/checkpoint", "ch/spare-log"] {
        assert!(scratch.leaks().contains(&scratch.path(name)), "{name}");
    }

    let channel = scratch.open("k=1");
    assert_eq!(drain(&channel), events(100..200));
    assert_eq!(channel.cursor("c").unwrap().unwrap(), SECRET);
    channel.close().unwrap();
    assert_eq!(scratch.leaks(), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn a_sinks_destination_is_encrypted_and_follows_the_key() {
    let scratch = Scratch::new();
    let channel = scratch.open("old=1");
    put(&channel, 0..3);
    let sink = DirectorySink::new(scratch.path("out"), "log", |_, file| file.push(0));
    let mut driver = CoordinatedDriver::new(&channel, sink, DriverOptions::new("test")).unwrap();
    driver.restore(None).unwrap();
    driver.snapshot_state(1).unwrap();
    let destination = channel.prepared().unwrap().remove(0).destination;
    channel.close().unwrap();

    let shows = |bytes: &Vec<u8>| memchr::memmem::find(bytes, &destination).is_some();
    assert!(!scratch.files().values().any(shows));
    assert_eq!(scratch.status().prepared[0].destination, "");
    assert_eq!(scratch.open("old=1 new=2").prepared().unwrap()[0].destination, destination);
    assert!(!scratch.files().values().any(shows));
}

#[test]
fn a_spillable_channel_encrypts_what_it_saves_from_memory_too() {
    let scratch = Scratch::new();
    scratch.write_keys("k=1");
    fs::create_dir_all(scratch.path("ch/overflow")).unwrap();
    fs::write(scratch.path("ch/overflow/channel.toml"), "key-file = '../../keys'").unwrap();
    let open = || SpillableMemoryChannel::options().memory_capacity(5).open(scratch.dir()).unwrap();
    let channel = open();
    let mut tx = channel.begin().unwrap();
    tx.put_batch(&events(0..5)).unwrap();
    tx.commit().unwrap();
    put(&channel, 5..10);
    assert_eq!(channel.events_in_memory(), 5);
    channel.close().unwrap();
    assert!(scratch.leaks().is_empty());
    assert_eq!(drain(&open()), events(0..10));
}

#[test]
fn looking_shows_values_only_to_those_with_the_key_and_keys_to_nobody() {
    let scratch = Scratch::new();
    let options = scratch.with_keys("k=1");
    let channel = options.open(scratch.dir()).unwrap();
    put(&channel, 0..3);
    let (without, with) = (scratch.status(), inspect::status(scratch.dir(), &options).unwrap());
    assert!(without.cursors.is_empty() && without.encrypted_cursors == ["c"]);
    assert!(with.cursors["c"] == SECRET && with.encrypted_cursors.is_empty());

    let peek = inspect::peek(scratch.dir(), &options).unwrap();
    let mut shown = format!("{options:?} {channel:?} {peek:?} {without:?}");
    assert_eq!(Vec::from_iter(peek.flatten()), events(0..3));
    let note = |record: inspect::Record| {
        shown += &record.detail;
        ControlFlow::Continue(())
    };
    inspect::dump(scratch.dir(), &options, note).unwrap();
    assert!(shown.contains("key-name=\"k\""));
    assert!(![SECRET, "11111111", "17, 17"].iter().any(|text| shown.contains(text)), "{shown}");
    assert!(!scratch.files().values().any(|bytes| bytes.windows(8).any(|it| it == [0x11; 8])));
}
