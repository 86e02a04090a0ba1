//! Puts, takes, deliveries, seeks and maintenance, all at once.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use file_channel::{Error, Reader, Seek, Settlement, Take};

use crate::support::*;

const COUNT: u64 = 1000;
const PAUSE: Duration = Duration::from_millis(1);

/// Repeats `step` until the reader has finished as many events as are put.
fn consume(finished: &Mutex<Vec<u64>>, mut step: impl FnMut() -> Vec<u64>) {
    let start = Instant::now();
    while (finished.lock().unwrap().len() as u64) < COUNT {
        assert!(start.elapsed() < 2 * MINUTE, "some events never came");
        let numbers = step();
        finished.lock().unwrap().extend(numbers);
    }
}

fn take_some(reader: &Reader, commits: bool) -> Vec<u64> {
    let mut tx = reader.begin().unwrap();
    let events = tx.take_batch(Take::events(4).wait(PAUSE)).unwrap();
    if !commits {
        return Vec::new();
    }
    tx.commit().unwrap();
    events.iter().map(number).collect()
}

/// A few events wait while many files pass, so that they are copied forward.
fn receive_some(reader: &Reader) -> Vec<u64> {
    let (mut settlement, mut acknowledged) = (Settlement::new(), Vec::new());
    for job in reader.receive_batch(Take::events(4).wait(PAUSE)).unwrap() {
        match (number(job.event()), job.attempt()) {
            (n, 1) if n % 40 == 0 => settlement.retry_after(job, MINUTE),
            (n, 1 | 2) if n % 7 == 0 => settlement.retry_after(job, Duration::ZERO),
            (n, 1) if n % 11 == 0 => drop(job),
            (n, _) => {
                acknowledged.push(n);
                settlement.ack(job);
            }
        }
    }
    settlement.commit().unwrap();
    acknowledged
}

#[test]
fn each_reader_finishes_each_event_once_while_another_seeks_and_stragglers_move() {
    let mut world = World::new();
    let log = world.open(|it| it.readers(["a", "b", "rover"]).max_attempts(10));
    let [a, b, rover] = ["a", "b", "rover"].map(|name| log.reader(name).unwrap());
    let (finished, is_done) = ([Mutex::default(), Mutex::default()], AtomicBool::new(false));
    let repeat = |step: &dyn Fn()| {
        while !is_done.load(Ordering::Relaxed) {
            step();
            thread::sleep(PAUSE);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| repeat(&|| world.pass(SECOND, &log)));
        scope.spawn(|| repeat(&|| drop(take_some(&rover, true))));
        scope.spawn(|| {
            repeat(&|| {
                for to in [Seek::Oldest, Seek::End] {
                    let moved = rover.seek(to);
                    assert!(matches!(moved, Ok(()) | Err(Error::ReaderInUse { .. })), "{moved:?}");
                }
            })
        });
        let mut workers = vec![scope.spawn(|| put(&log, 0..COUNT))];
        for (reader, finished) in [&a, &b].into_iter().zip(&finished) {
            let mut turn = 0;
            let take = move || {
                turn += 1;
                take_some(reader, turn % 3 > 0)
            };
            workers.push(scope.spawn(move || consume(finished, take)));
            for _ in 0..2 {
                workers.push(scope.spawn(move || consume(finished, || receive_some(reader))));
            }
        }
        let outcomes = Vec::from_iter(workers.into_iter().map(|worker| worker.join()));
        is_done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    for finished in finished {
        let mut numbers = finished.into_inner().unwrap();
        numbers.sort_unstable();
        assert_eq!(numbers, list(0..COUNT));
    }

    rover.seek(Seek::End).unwrap();
    world.cut_power();
    assert_eq!(world.open(|it| it).stats().events, 0);
}
