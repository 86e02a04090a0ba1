//! Both sink drivers, into files and into a database that holds one transaction at a time.
//!
//! The channel, its dead letters and the destination share one simulated disk, and so one crash.

use std::io::IoSlice;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use file_channel::sink::{
    Batch, CoordinatedDriver, DirectorySink, Driver, DriverOptions, Fate, InDoubt,
    TwoPhaseCommitSink,
};
use file_channel::testing::{Disk, OpenMode, SimDisk};
use file_channel::{Bytes, Error, Event, FileChannel, Result, Transaction, inspect};

use crate::harness::{Crash, Oracle, Trial};

const DATABASE: &str = "/database";

/// Events are their numbers, padded so that files rotate.
fn event(number: u64) -> Event {
    Event::new(format!("{number:<200}"))
}

fn numbers(text: &[u8]) -> Vec<u64> {
    str::from_utf8(text).unwrap().split_whitespace().map(|number| number.parse().unwrap()).collect()
}

fn is_poison(number: &u64) -> bool {
    number % 11 == 7
}

/// One file, replaced whole by each commit: the last token, then the rows. A crash loses an open
/// transaction, and it refuses poison.
struct Database {
    disk: SimDisk,
    rows: Vec<u8>,
}

impl Database {
    fn read(disk: &SimDisk) -> (Vec<u8>, Vec<u8>) {
        let content = disk.read_file(DATABASE).unwrap_or_default();
        let (token, rows) = content.split_at(content.len().min(70));
        (token.to_vec(), rows.to_vec())
    }
}

impl TwoPhaseCommitSink for Database {
    fn begin(&mut self, _: &Batch) -> Result<()> {
        self.rows.clear();
        Ok(())
    }

    fn write(&mut self, events: &[Event]) -> Result<()> {
        events.iter().for_each(|event| self.rows.extend(event.body()));
        Ok(())
    }

    fn pre_commit(&mut self) -> Result<Bytes> {
        match numbers(&self.rows).iter().any(is_poison) {
            true => Err(Error::Rejected { event: None, reason: "poison".into() }),
            false => Ok(Bytes::new()),
        }
    }

    fn commit(&mut self, batch: &Batch) -> Result<()> {
        let content = [batch.token.as_bytes(), &Self::read(&self.disk).1, &self.rows].concat();
        let next = Path::new("/database.next");
        let _ = self.disk.remove(next);
        let file = self.disk.open(next, OpenMode::Create).unwrap();
        file.write_all_at(&mut [IoSlice::new(&content)], 0).and_then(|()| file.sync()).unwrap();
        self.disk.rename(next, DATABASE.as_ref()).unwrap();
        self.disk.sync_dir("/".as_ref()).unwrap();
        Ok(())
    }

    fn abort(&mut self, _: &Batch) -> Result<()> {
        Ok(())
    }

    fn recover(&mut self, doubt: &InDoubt) -> Result<Vec<Fate>> {
        self.disk.sync_dir("/".as_ref()).unwrap();
        let (last, _) = Self::read(&self.disk);
        let fate = |batch: &Batch| {
            if batch.token.as_bytes() == last { Fate::Committed } else { Fate::Lost }
        };
        Ok(doubt.batches.iter().map(fate).collect())
    }
}

trait Destination: TwoPhaseCommitSink + Sized {
    fn on(disk: &SimDisk) -> Self;
    /// What a reader of the destination sees, in order.
    fn shown(disk: &SimDisk) -> Vec<u64>;
    fn accepts(number: &u64) -> bool;
}

impl Destination for Database {
    fn on(disk: &SimDisk) -> Self {
        Self { disk: disk.clone(), rows: Vec::new() }
    }

    fn shown(disk: &SimDisk) -> Vec<u64> {
        numbers(&Self::read(disk).1)
    }

    fn accepts(number: &u64) -> bool {
        !is_poison(number)
    }
}

impl Destination for DirectorySink {
    fn on(disk: &SimDisk) -> Self {
        let encode = |events: &[Event], file: &mut Vec<u8>| {
            events.iter().for_each(|e| file.extend(e.body()))
        };
        Self::new("/out/files", "log", encode).disk(disk.clone())
    }

    fn shown(disk: &SimDisk) -> Vec<u64> {
        let is_finished = |path: &Path| path.extension().is_some_and(|end| end == "log");
        let files = disk.files().into_iter().filter(|path| is_finished(path));
        files.flat_map(|path| numbers(&disk.read_file(path).unwrap())).collect()
    }

    fn accepts(_: &u64) -> bool {
        true
    }
}

struct Pipeline {
    channel: FileChannel,
    dead_letters: FileChannel,
    options: DriverOptions,
}

impl Pipeline {
    fn open(disk: &SimDisk, rng: &mut Rng) -> Self {
        let options = FileChannel::options().disk(disk.clone()).without_background_thread();
        let options =
            options.max_file_size(4096).set("sync", rng.choice(["commit", "1h"]).unwrap()).unwrap();
        let [channel, dead_letters] = ["/channel", "/dead"].map(|dir| options.open(dir).unwrap());
        let options =
            DriverOptions::new("test").batch_events(rng.usize(1..8)).dead_letters(&dead_letters);
        Self { channel, dead_letters, options }
    }

    /// Adds events that are durable when this returns.
    fn put(&self, numbers: std::ops::Range<u64>) {
        let mut tx = self.channel.begin().unwrap();
        tx.put_batch(&numbers.map(event).collect::<Vec<_>>()).unwrap();
        tx.commit().unwrap();
        self.channel.checkpoint().unwrap();
    }
}

/// What is known outside the disk at the moment of a crash.
struct Known<D> {
    /// The events from 0 up to here have been put.
    put: u64,
    /// Under a coordinator: its last complete checkpoint, and the events that this covers.
    complete: Option<(Option<u64>, u64)>,
    destination: std::marker::PhantomData<D>,
}

impl<D: Destination> Known<D> {
    fn accepted_below(end: u64) -> Vec<u64> {
        (0..end).filter(D::accepts).collect()
    }
}

impl<D: Destination> Oracle for Known<D> {
    type Recovered = Pipeline;

    fn recover(&self, disk: &SimDisk, _: Crash, rng: &mut Rng) -> Pipeline {
        let may_show = Self::accepted_below(self.complete.map_or(self.put, |(_, covered)| covered));
        assert!(may_show.starts_with(&D::shown(disk)), "{:?} showed too soon", D::shown(disk));
        let pipeline = Pipeline::open(disk, rng);
        let Pipeline { channel, options, .. } = &pipeline;
        match self.complete {
            Some((checkpoint, _)) => {
                let mut driver =
                    CoordinatedDriver::new(channel, D::on(disk), options.clone()).unwrap();
                driver.restore(checkpoint).unwrap();
                assert_eq!(D::shown(disk), may_show, "exactly the complete checkpoints show");
                assert_eq!(channel.prepared().unwrap(), []);
            }
            None => {
                let mut driver = Driver::new(channel, D::on(disk), options.clone()).unwrap();
                driver.deliver(1, Duration::ZERO).unwrap();
            }
        }
        pipeline
    }

    fn carry_on(
        &self,
        disk: &SimDisk,
        Pipeline { channel, dead_letters, options }: Pipeline,
        _: &mut Rng,
    ) {
        Driver::new(&channel, D::on(disk), options.batch_events(100)).unwrap().drain().unwrap();
        assert_eq!(D::shown(disk), Self::accepted_below(self.put));
        assert_eq!((channel.stats().events, channel.prepared().unwrap()), (0, Vec::new()));
        let unfinished =
            |path: &Path| path.file_name().unwrap().as_encoded_bytes().starts_with(b".");
        assert!(!disk.files().iter().any(|path| unfinished(path)));

        let dead =
            inspect::peek(dead_letters.dir(), &FileChannel::options().disk(disk.clone())).unwrap();
        let dead: Vec<u64> = dead.flat_map(|event| numbers(event.unwrap().body())).collect();
        assert_eq!(dead, (0..self.put).filter(|number| !D::accepts(number)).collect::<Vec<_>>());
    }
}

impl<D: Destination> Known<D> {
    fn crash_each_step(&self, trial: &mut Trial, disk: &SimDisk) {
        disk.recorded_steps().iter().for_each(|step| trial.crash(step, self));
    }

    /// Puts are the other workloads' business, so their steps are not crashed here.
    fn put_more(&mut self, pipeline: &Pipeline, disk: &SimDisk, rng: &mut Rng) {
        let count = rng.u64(1..16);
        pipeline.put(self.put..self.put + count);
        self.put += count;
        disk.recorded_steps();
    }
}

fn standalone<D: Destination>(trial: &mut Trial) {
    let disk = trial.new_disk();
    let pipeline = Pipeline::open(&disk, &mut trial.rng);
    let mut known = Known::<D> { put: 0, complete: None, destination: Default::default() };
    let mut driver =
        Driver::new(&pipeline.channel, D::on(&disk), pipeline.options.clone()).unwrap();
    for round in 0..3 {
        trial.doing = format!("round {round}");
        (0..3).for_each(|_| known.put_more(&pipeline, &disk, &mut trial.rng));
        driver.drain().unwrap();
        known.crash_each_step(trial, &disk);
    }
}

fn coordinated<D: Destination>(trial: &mut Trial) {
    let disk = trial.new_disk();
    let pipeline = Pipeline::open(&disk, &mut trial.rng);
    let mut known =
        Known::<D> { put: 0, complete: Some((None, 0)), destination: Default::default() };
    let mut driver =
        CoordinatedDriver::new(&pipeline.channel, D::on(&disk), pipeline.options.clone()).unwrap();
    driver.restore(None).unwrap();
    // How many events each checkpoint covers.
    let mut covered = Vec::new();
    for checkpoint in 0..6 {
        trial.doing = format!("checkpoint {checkpoint}");
        known.put_more(&pipeline, &disk, &mut trial.rng);
        if trial.rng.bool() {
            driver.poll(Duration::ZERO).unwrap();
        }
        driver.snapshot_state(checkpoint).unwrap();
        covered.push(known.put);
        known.crash_each_step(trial, &disk);

        // Some checkpoints never complete, and notifications get lost, come late and come twice.
        let completing = trial.rng.u64(checkpoint.saturating_sub(2)..=checkpoint);
        known.complete = known.complete.max(Some((Some(completing), covered[completing as usize])));
        for _ in 0..trial.rng.u8(0..3) {
            driver.notify_checkpoint_complete(completing).unwrap();
        }
        known.crash_each_step(trial, &disk);
    }
}

pub fn by_size(trial: &mut Trial) {
    standalone::<DirectorySink>(trial);
    standalone::<Database>(trial);
}

pub fn by_checkpoints(trial: &mut Trial) {
    coordinated::<DirectorySink>(trial);
    coordinated::<Database>(trial);
}
