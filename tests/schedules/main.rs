//! The real channel on the simulated disk, with shuttle choosing which thread runs at every lock.
//!
//! ```sh
//! RUSTFLAGS='--cfg shuttle' cargo test --no-default-features --test schedules --target-dir target/shuttle
//! ```
//!
//! `SCHEDULES` sets how many schedules each test tries, and `SCHEDULE_SEED` which ones. Waits
//! without a deadline do not poll here, so a lost wake-up shows as a deadlock.

mod closing;
mod group_commit;
mod handover;
mod memory;
mod nonblocking;
mod rotation;
mod stopping;
mod waiting;

use std::time::Duration;

use file_channel::testing::{Loss, SimDisk};
use file_channel::{Event, FileChannel, FileOptions, Receipt, Result, Take, Transaction};
use shuttle::rand::Rng;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread::JoinHandle;
use shuttle::{Config, Runner};

const DIR: &str = "/channel";
const FOREVER: Duration = Duration::MAX;
/// A wait that times out, or not, as the schedule chooses.
const BRIEFLY: Duration = Duration::from_millis(10);

/// Half of the schedules switch threads at random. The rest starve some, with few switches.
fn explore(scenario: fn(SimDisk)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, each) = (setting("SCHEDULE_SEED", 1), setting("SCHEDULES", 4000) as usize / 2);
    let mut config = Config::new();
    config.stack_size = 256 << 10;
    config.failure_persistence = shuttle::FailurePersistence::None;
    let run = move || scenario(SimDisk::new(seed));
    Runner::new(RandomScheduler::new_from_seed(seed, each), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(seed, 5, each), config).run(run);
}

/// A choice that is part of the schedule.
fn below(bound: u64) -> u64 {
    shuttle::rand::thread_rng().gen_range(0..bound)
}

fn options(disk: &SimDisk) -> FileOptions {
    let options = FileChannel::options().disk(disk.clone()).min_free_space(0);
    options.max_file_size(4096).keep_alive(FOREVER).checkpoint_interval(FOREVER)
}

fn spawn<T: Send + 'static>(
    channel: &FileChannel,
    work: impl FnOnce(&FileChannel) -> T + Send + 'static,
) -> JoinHandle<T> {
    let channel = channel.clone();
    shuttle::thread::spawn(move || work(&channel))
}

/// Starts `count` threads, and tells each its index.
fn spawn_each<T: Send + 'static>(
    channel: &FileChannel,
    count: u64,
    work: impl FnOnce(&FileChannel, u64) -> T + Clone + Send + 'static,
) -> Vec<JoinHandle<T>> {
    let works = std::iter::repeat(work).zip(0..count);
    works.map(|(work, index)| spawn(channel, move |channel| work(channel, index))).collect()
}

fn join<T>(threads: Vec<JoinHandle<T>>) -> Vec<T> {
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

/// Large enough that a few fill a file.
fn event(number: u64) -> Event {
    Event::new(number.to_le_bytes().repeat(100))
}

fn numbers(events: &[Event]) -> Vec<u64> {
    let number = |delivered: &Event| {
        let number = u64::from_le_bytes(*delivered.body().first_chunk().unwrap());
        assert_eq!(*delivered, event(number));
        number
    };
    events.iter().map(number).collect()
}

fn sorted(numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort();
    numbers
}

fn put(channel: &FileChannel, number: u64) -> Result<Receipt> {
    let mut tx = channel.begin()?;
    tx.put(event(number))?;
    tx.commit()
}

fn take(channel: &FileChannel, count: usize, wait: Duration) -> Result<Vec<u64>> {
    let mut tx = channel.begin()?;
    let events = tx.take_batch(Take::events(count).wait(wait))?;
    tx.commit().map(|_| numbers(&events))
}

fn drain(channel: &FileChannel) -> Vec<u64> {
    take(channel, 100, Duration::ZERO).unwrap()
}

/// What the channel would hold if the power failed now. No other thread runs before the cut.
fn durable(disk: &SimDisk) -> Vec<u64> {
    let disk = disk.fork().power_cut_losing(Loss::All);
    let events = file_channel::inspect::peek(DIR, &options(&disk)).unwrap();
    numbers(&events.collect::<Result<Vec<_>>>().unwrap())
}
