//! Threads that run freely, so that several commits share one write and one sync.
//!
//! The seed fixes the work but not the schedule, so a replay may need several tries. Each thread
//! notes how many steps the disk had taken around its calls, and that tells what a crash after any
//! one step must leave.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use file_channel::testing::SimDisk;
use file_channel::{FileChannel, FileOptions, Take, Transaction};

use crate::actions::{Mix, event_size};
use crate::harness::{Crash, Oracle, Trial};
use crate::model::{Ids, Tag};
use crate::recovery::{DIR, look_at_queue, open_undamaged, put_another};

const PRODUCERS: u64 = 6;
const CONSUMERS: u64 = 2;
const COMMITS_EACH: u64 = 8;

/// A committed transaction, and the steps taken when its commit was called and when it returned.
struct Commit {
    tags: Vec<Tag>,
    called: u64,
    returned: u64,
}

fn produce(channel: &FileChannel, disk: &SimDisk, producer: u64, mut rng: Rng) -> Vec<Commit> {
    let mut serials = producer * 1000..;
    let commit = |_| {
        let batch = serials.by_ref().take(rng.usize(1..4));
        let tags: Vec<_> = batch.map(|serial| Tag { serial, size: event_size(&mut rng) }).collect();
        let mut tx = channel.begin().unwrap();
        tags.iter().for_each(|tag| tx.put(tag.event()).unwrap());
        let called = disk.counters().steps;
        tx.commit().unwrap();
        Commit { tags, called, returned: disk.counters().steps }
    };
    (0..COMMITS_EACH).map(commit).collect()
}

/// The producers put more than the consumers can take, so no take waits in vain.
fn consume(channel: &FileChannel, disk: &SimDisk, mut rng: Rng) -> Vec<Commit> {
    let commit = |_| {
        let mut tx = channel.begin().unwrap();
        let take = Take::events(rng.usize(1..4)).wait(Duration::from_secs(60));
        let tags: Vec<_> = tx.take_batch(take).unwrap().iter().map(Tag::of).collect();
        assert!(!tags.is_empty(), "a waiting take was not woken");
        let called = disk.counters().steps;
        tx.commit().unwrap();
        Commit { tags, called, returned: disk.counters().steps }
    };
    (0..COMMITS_EACH).map(commit).collect()
}

pub fn workload(trial: &mut Trial) {
    trial.doing = "the concurrent run".to_owned();
    let disk = trial.new_disk();
    // This channel has its background thread; those that check a crash do not.
    let options = FileChannel::options().max_file_size(8192).min_free_space(0);
    let channel = options.disk(disk.clone()).open(DIR).unwrap();
    disk.set_sync_time(Duration::from_micros(300));

    let (puts, takes) = thread::scope(|scope| {
        let (channel, disk) = (&channel, &disk);
        let producers = Vec::from_iter((0..PRODUCERS).map(|producer| {
            let rng = trial.rng.fork();
            scope.spawn(move || produce(channel, disk, producer, rng))
        }));
        let consumers = Vec::from_iter((0..CONSUMERS).map(|_| {
            let rng = trial.rng.fork();
            scope.spawn(move || consume(channel, disk, rng))
        }));
        let join = |threads: Vec<thread::ScopedJoinHandle<'_, Vec<Commit>>>| {
            Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
        };
        (join(producers), join(consumers))
    });
    let stats = channel.stats().file.unwrap();
    assert!(stats.groups < stats.commits, "no two commits shared a group");
    channel.close().unwrap();

    let options = Mix::PLAIN.options(&mut trial.rng);
    let steps = disk.recorded_steps();
    assert_eq!(steps.len() as u64, disk.counters().steps, "the clock counts recorded steps");
    for (step, now) in steps.iter().zip(1..) {
        trial.doing = format!("step {now} of the concurrent run");
        step.disk.set_sync_time(Duration::ZERO);
        trial.crash(step, &Acknowledged { options: &options, puts: &puts, takes: &takes, now });
    }
}

/// The oracle for a crash after `now` steps, and before the next.
struct Acknowledged<'a> {
    options: &'a FileOptions,
    puts: &'a [Commit],
    takes: &'a [Commit],
    now: u64,
}

impl Acknowledged<'_> {
    fn check(&self, queue: &[Tag]) {
        let held = BTreeSet::from_iter(queue);
        assert_eq!(held.len(), queue.len(), "an event is there twice: {queue:?}");
        // Whether all of a commit's events are held or none, leaving out those that are `gone`.
        let is_held = |commit: &Commit, gone: &BTreeSet<&Tag>| {
            let mut found =
                commit.tags.iter().filter(|t| !gone.contains(t)).map(|t| held.contains(t));
            let first = found.next();
            assert!(found.all(|next| Some(next) == first), "part of {:?} is held", commit.tags);
            first.unwrap_or(true)
        };

        // A taker has seen these events, so their put was durable: only the take can remove them.
        let mut taken = BTreeSet::new();
        for take in self.takes.iter().filter(|take| take.called <= self.now) {
            if is_held(take, &BTreeSet::new()) {
                assert!(
                    take.returned > self.now,
                    "the committed take of {:?} is undone",
                    take.tags
                );
            } else {
                assert!(take.called < self.now, "{:?} reached a taker, and is lost", take.tags);
                taken.extend(&take.tags);
            }
        }

        let mut accounted_for = 0;
        for put in self.puts {
            if is_held(put, &taken) {
                assert!(put.called < self.now, "{:?} is there before its commit", put.tags);
                accounted_for += put.tags.len();
            } else {
                assert!(put.returned > self.now, "the acknowledged put {:?} is lost", put.tags);
            }
        }
        assert_eq!(held.len() + taken.len(), accounted_for, "events held or taken, and events put");

        for producer in 0..PRODUCERS {
            let own = queue.iter().filter(|tag| tag.serial / 1000 == producer);
            assert!(own.is_sorted(), "producer {producer} is out of order in {queue:?}");
        }
    }
}

impl Oracle for Acknowledged<'_> {
    type Recovered = (FileChannel, Vec<Tag>, Ids);

    fn recover(&self, disk: &SimDisk, _: Crash, _: &mut Rng) -> Self::Recovered {
        let (channel, mut ids) = (open_undamaged(disk, self.options), Ids::default());
        let queue = look_at_queue(&channel, &mut ids);
        self.check(&queue);
        assert_eq!(channel.stats().events, queue.len() as u64);
        (channel, queue, ids)
    }

    fn carry_on(&self, _: &SimDisk, (channel, mut queue, mut ids): Self::Recovered, rng: &mut Rng) {
        queue.push(put_another(&channel, &mut ids, rng));
        assert_eq!(look_at_queue(&channel, &mut ids), queue);
    }
}
