//! When events are compressed, and that limits mean the same for packed ones.

use std::ops::ControlFlow;

use file_channel::testing::SimDisk;
use file_channel::{Channel, Compression, Error, Event, FileOptions, Take, Transaction, inspect};

use crate::support::*;

fn noise(len: usize) -> Event {
    let mut body = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut body);
    Event::new(body)
}

fn codecs() -> Vec<Compression> {
    let all = [Compression::None, Compression::Lz4, Compression::Zstd];
    all[..if cfg!(feature = "zstd") { 3 } else { 2 }].to_vec()
}

fn every_packing(scratch: &Scratch) -> impl Iterator<Item = FileOptions> {
    let with = |codec, encrypt| scratch.with_keys("k=1").compression(codec).encrypt(encrypt);
    codecs().into_iter().flat_map(move |codec| [with(codec, false), with(codec, true)])
}

fn commit(channel: &dyn Channel, events: &[Event]) -> Result<(), Error> {
    let mut tx = channel.begin()?;
    tx.put_batch(events)?;
    tx.commit().map(drop)
}

#[test]
fn events_of_every_shape_come_back_whatever_each_run_chose() {
    let (scratch, mut all) = (Scratch::new(), Vec::new());
    let large = vec![Event::new(vec![7; 5 << 20]), noise(70_000), Event::default()];
    for options in every_packing(&scratch) {
        let channel = options.open(scratch.dir()).unwrap();
        for batch in
            [vec![Event::default()], vec![Event::default(); 900], events(0..99), large.clone()]
        {
            commit(&channel, &batch).unwrap();
            all.extend(batch);
        }
    }
    let found = inspect::verify(scratch.dir(), &options()).unwrap();
    assert_eq!((found.events, found.damage), (all.len() as u64, vec![]));
    assert!(drain(&scratch.open("k=1")) == all);
}

#[test]
fn it_is_skipped_where_it_does_not_pay() {
    for codec in &codecs()[1..] {
        let scratch = Scratch::new();
        let channel = options().compression(*codec).open(scratch.dir()).unwrap();
        for batch in [vec![Event::new("aaaaaaaa")], vec![noise(1000)], events(0..10)] {
            commit(&channel, &batch).unwrap();
        }
        let mut puts = Vec::new();
        let note = |record: inspect::Record| {
            puts.extend((record.kind == "put").then_some(record.detail));
            ControlFlow::Continue(())
        };
        inspect::dump(scratch.dir(), &options(), note).unwrap();
        assert_eq!(puts[..2], ["events=1 bytes=9", "events=1 bytes=1002"]);
        assert!(puts[2].contains("compression="), "{puts:?}");
    }
}

#[cfg(not(feature = "zstd"))]
#[test]
fn a_build_without_zstd_says_so() {
    let scratch = Scratch::new();
    let error = options().compression(Compression::Zstd).open(scratch.dir()).unwrap_err();
    assert!(error.to_string().contains("`zstd` feature") && !scratch.dir().exists(), "{error}");
}

#[test]
fn a_take_by_bytes_counts_events_at_their_own_size() {
    let scratch = Scratch::new();
    for options in every_packing(&scratch) {
        let channel = options.open(scratch.dir()).unwrap();
        put(&channel, 0..40);
        let take = Take::events(99).bytes(events(0..1)[0].size() * 7 + 50);
        assert_eq!(channel.begin().unwrap().take_batch(take).unwrap(), events(0..7));
        assert_eq!(drain(&channel), events(0..40));
    }
}

#[test]
fn max_bytes_holds_and_counts_what_is_stored() {
    const MAX_BYTES: u64 = 16 << 20;
    let scratch = Scratch::new();
    // Half of it compresses away, and each transaction is streamed.
    let batch = vec![Event::new([noise(100_000).body(), &[0; 100_000]].concat()); 6];
    for (compression, least) in [(Compression::None, 0.8), (Compression::Lz4, 1.5)] {
        let disk = SimDisk::new(1);
        let options = scratch.with_keys("k=1").disk(disk.clone()).compression(compression);
        let channel = options.max_file_size(1 << 20).max_bytes(MAX_BYTES).open("/ch").unwrap();
        for _ in 0..2 {
            let mut held = 0;
            let error = loop {
                match commit(&channel, &batch) {
                    Ok(()) => held += batch.len(),
                    Err(error) => break error,
                }
                assert!(disk.space_used() <= MAX_BYTES);
            };
            assert!(matches!(error, Error::Full { .. }), "{error}");
            assert!(held as f64 * 200_000.0 > least * MAX_BYTES as f64, "{held} events");
            assert_eq!(drain(&channel).len(), held);
        }
    }
}

#[test]
fn a_streamed_put_that_finds_the_disk_full_leaves_the_transaction_whole() {
    let scratch = Scratch::new();
    for options in every_packing(&scratch) {
        let disk = SimDisk::new(1);
        let channel = options.disk(disk.clone()).open("/ch").unwrap();
        commit(&channel, &[noise(2700)]).unwrap();
        let (first, more) = ([noise(1500)], [noise(1800), noise(1900)]);
        let mut tx = channel.begin().unwrap();
        tx.put_batch(&first).unwrap();
        disk.set_space(0);
        assert!(tx.put_batch(&more).unwrap_err().is_full());
        disk.set_space(1 << 30);
        tx.put_batch(&more).unwrap();
        tx.commit().unwrap();
        assert!(drain(&channel)[1..] == [first.as_slice(), &more].concat());
    }
}
