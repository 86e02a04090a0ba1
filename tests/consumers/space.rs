//! Events that wait must not hold files, nor keep a full disk from draining.

use std::time::Duration;

use file_channel::{Settlement, Take};

use crate::support::*;

#[test]
fn stragglers_are_copied_forward_with_their_ids_and_no_put_waits() {
    let mut world = World::new();
    let log = world.open(|options| options.max_bytes(512 << 10).max_file_size(32 << 10));
    let (start, mut held) = (world.clock.now(), Vec::new());
    for first in (1..20_001).step_by(100) {
        try_put(&log, first..first + 100, Duration::ZERO).unwrap();
        match first % 800 {
            1 => held.push(expect(&log, first, 1)),
            401 => expect(&log, first, 1).retry_after(HOUR).unwrap(),
            _ => {}
        }
        take(&log, 100);
    }
    held.drain(..5).for_each(|job| job.ack().unwrap());
    world.cut_power();

    world.clock.advance(2 * HOUR);
    let left = take_events(&world.open(|options| options), 1000);
    let expected = (1..20_001).step_by(400).filter(|id| id % 800 != 1 || *id > 4000);
    assert!(left.iter().map(number).eq(expected));
    assert!(left.iter().all(|it| it.id() == Some(number(it)) && it.committed_at() == Some(start)));
}

#[test]
fn a_full_disk_drains_for_every_reader_with_max_deferred_events_waiting() {
    const MAX_DEFERRED: u64 = 2000;
    let mut world = World::new();
    world.disk.set_space(8 << 20);
    let open = |world: &World| {
        world.open(|it| it.readers(["a", "b"]).max_deferred(MAX_DEFERRED).max_file_size(256 << 10))
    };
    let log = open(&world);
    let mut count = 0;
    while try_put(&log, count..count + 100, Duration::ZERO).is_ok() {
        count += 100;
    }
    assert!(count > 10 * MAX_DEFERRED, "{count}");
    world.disk.set_space(world.disk.space_used());

    // Every other event waits, which leaves the most holes.
    for name in ["a", "b"] {
        let reader = log.reader(name).unwrap();
        loop {
            let (batch, mut settlement) =
                (reader.receive_batch(Take::events(50)).unwrap(), Settlement::new());
            if batch.is_empty() {
                break;
            }
            for job in batch {
                match number(job.event()) % 2 {
                    0 => settlement.retry_after(job, HOUR),
                    _ => settlement.ack(job),
                }
            }
            settlement.commit().unwrap();
        }
        assert_eq!(log.stats().readers[name].deferred, MAX_DEFERRED);
    }
    world.cut_power();

    let log = open(&world);
    for name in ["a", "b"] {
        assert_eq!(drain(&log.reader(name).unwrap()), list(2 * MAX_DEFERRED - 1..count));
    }
    world.clock.advance(2 * HOUR);
    for name in ["a", "b"] {
        assert!(drain(&log.reader(name).unwrap()).into_iter().eq((0..2 * MAX_DEFERRED).step_by(2)));
    }
    put(&log, 0..100);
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
