//! Events that wait must not hold files, nor keep a full disk from draining.

use std::time::Duration;

use file_channel::{Reader, Settlement, Take};

use crate::support::*;

#[test]
fn stragglers_are_copied_forward_with_their_ids_and_no_put_waits() {
    let mut world = World::new();
    let log = world.open(|options| options.max_bytes(16 << 20).max_file_size(1 << 20));
    let (start, mut held) = (world.clock.now(), Vec::new());
    for first in (1..300_001).step_by(1000) {
        try_put(&log, first..first + 1000, Duration::ZERO).unwrap();
        match first % 8000 {
            1 => held.push(expect(&log, first, 1)),
            4001 => expect(&log, first, 1).retry_after(HOUR).unwrap(),
            _ => {}
        }
        take(&log, 1000);
    }
    held.drain(..5).for_each(|job| job.ack().unwrap());
    world.cut_power();

    world.clock.advance(2 * HOUR);
    let left = take_events(&world.open(|options| options), 1000);
    let expected = (1..300_001).step_by(4000).filter(|id| id % 8000 != 1 || *id > 40_000);
    assert!(left.iter().map(number).eq(expected));
    assert!(left.iter().all(|it| it.id() == Some(number(it)) && it.committed_at() == Some(start)));
}

/// Has every other event wait, which leaves the most holes, until the reader gives no more.
fn defer_every_other(reader: &Reader) {
    loop {
        let (batch, mut settlement) =
            (reader.receive_batch(Take::events(50)).unwrap(), Settlement::new());
        if batch.is_empty() {
            return;
        }
        for job in batch {
            match number(job.event()) % 2 {
                0 => settlement.retry_after(job, HOUR),
                _ => settlement.ack(job),
            }
        }
        settlement.commit().unwrap();
    }
}

#[test]
fn a_full_disk_drains_for_every_reader_whether_events_began_to_wait_before_it_filled_or_after() {
    const MAX_DEFERRED: u64 = 5000;
    const READERS: [&str; 2] = ["a", "b"];
    for waits_first in [true, false] {
        let mut world = World::new();
        world.disk.set_space(12 << 20);
        let open = |world: &World| {
            world.open(|it| it.readers(READERS).max_deferred(MAX_DEFERRED).max_file_size(128 << 10))
        };
        let (log, mut count) = (open(&world), 0);
        let readers = READERS.map(|name| log.reader(name).unwrap());
        while try_put(&log, count..count + 100, Duration::ZERO).is_ok() {
            count += 100;
            if waits_first && count == 3 * MAX_DEFERRED {
                readers.iter().for_each(defer_every_other);
            }
        }
        assert!(count > 4 * MAX_DEFERRED, "{count}");
        world.disk.set_space(world.disk.space_used());
        readers.iter().for_each(defer_every_other);
        let deferred = READERS.map(|name| log.stats().readers[name].deferred);
        assert!(deferred[0] > 0 && (deferred == [MAX_DEFERRED; 2]) == waits_first, "{deferred:?}");
        world.cut_power();

        let log = open(&world);
        let readers = READERS.map(|name| log.reader(name).unwrap());
        for (reader, deferred) in readers.iter().zip(deferred) {
            assert_eq!(drain(reader), list((2 * deferred).saturating_sub(1)..count));
        }
        world.clock.advance(2 * HOUR);
        for (reader, deferred) in readers.iter().zip(deferred) {
            assert!(drain(reader).into_iter().eq((0..2 * deferred).step_by(2)));
        }
        put(&log, 0..100);
    }
}

#[test]
fn a_large_snapshot_is_not_written_again_for_every_few_commits() {
    let world = World::new();
    let log = world.open(|options| options.max_file_size(64 << 20));
    (0..50).for_each(|index| try_put(&log, index * 1000..(index + 1) * 1000, HOUR).unwrap());
    let before = world.disk.counters().bytes_written;
    for _ in 0..100 {
        try_put(&log, 0..1000, Duration::ZERO).unwrap();
        assert_eq!(take(&log, 1000).len(), 1000);
    }
    let written = world.disk.counters().bytes_written - before;
    assert!(written < 2 * 100_000 * 110, "{written} bytes");
}
