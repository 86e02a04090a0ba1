//! W1 to W5 and W7: events per second, beside every peer that can do the same work.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::bodies::{Bodies, Tally};
use crate::contenders::{self, BARE_LOOP, Contender, OURS, Queue, Setup};
use crate::measure::{Latencies, Sample, grouped, print_heading};
use crate::{Args, flume};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Puts only, so that a backlog builds up.
    Put,
    /// The same, beside two threads that spin.
    PutOnBusyMachine,
    /// As many consumers as producers. The rate is that of the takes.
    PutAndTake,
    /// Without syncs: the time to put a fixed number, or else the time to drain it.
    UnsyncedPut,
    UnsyncedDrain,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    pub threads: usize,
    pub batch: usize,
    pub body_len: usize,
    /// The ratio to the best peer that is aimed at.
    pub target: f64,
}

const fn workload(
    name: &'static str,
    kind: Kind,
    threads: usize,
    batch: usize,
    target: f64,
) -> Workload {
    Workload { name, kind, threads, batch, body_len: 256, target }
}

pub const LARGE_BATCHES: Workload = workload("W3 1 × 1,000", Kind::Put, 1, 1000, 1.4);

const WORKLOADS: &[Workload] = &[
    workload("W1 1 × 1", Kind::Put, 1, 1, 0.95),
    workload("W2 16 × 1", Kind::Put, 16, 1, 1.7),
    workload("W2 64 × 1", Kind::Put, 64, 1, 2.0),
    workload("W2 64 × 1, busy machine", Kind::PutOnBusyMachine, 64, 1, 1.7),
    workload("W3 1 × 100", Kind::Put, 1, 100, 1.4),
    LARGE_BATCHES,
    workload("W4 4 + 4 × 100", Kind::PutAndTake, 4, 100, 2.0),
    workload("W5 no sync, put", Kind::UnsyncedPut, 1, 100, 1.1),
    workload("W5 no sync, drain", Kind::UnsyncedDrain, 1, 100, 1.1),
    Workload { body_len: 64 << 10, ..workload("W7 1 × 16 of 64 KiB", Kind::Put, 1, 16, 1.1) },
];

const UNSYNCED_EVENTS: u64 = 2_000_000;

pub struct Outcome {
    pub workload: Workload,
    /// Each contender's medians.
    results: Vec<(&'static str, Sample)>,
}

impl Outcome {
    fn of(&self, name: &str) -> Option<Sample> {
        self.results.iter().find(|(contender, _)| *contender == name).map(|(_, sample)| *sample)
    }

    /// Our result, and the best peer's with its name.
    pub fn duel(&self) -> Option<(Sample, &'static str, Sample)> {
        let peers =
            self.results.iter().filter(|(name, _)| ![OURS.name, BARE_LOOP.name].contains(name));
        let (name, best) = peers.max_by(|a, b| a.1.rate.total_cmp(&b.1.rate))?;
        Some((self.of(OURS.name)?, name, *best))
    }
}

pub fn run(args: &Args) -> Result<Vec<Outcome>> {
    let wanted = WORKLOADS.iter().filter(|workload| args.wants(workload.name));
    let outcomes: Vec<Outcome> =
        wanted.map(|workload| contest(args, *workload)).collect::<Result<_>>()?;
    if !outcomes.is_empty() {
        print_tables(&outcomes);
    }
    Ok(outcomes)
}

fn contest(args: &Args, workload: Workload) -> Result<Outcome> {
    let is_synced = !matches!(workload.kind, Kind::UnsyncedPut | Kind::UnsyncedDrain);
    let takes = matches!(workload.kind, Kind::PutAndTake | Kind::UnsyncedDrain);
    let peers = contenders::PEERS.iter().filter(|peer| {
        args.wants_peer(peer.name)
            && (if is_synced { peer.can_sync } else { peer.can_skip_sync })
            && (peer.can_take || !takes)
    });
    let reference = (workload.kind == Kind::Put && workload.threads == 1).then_some(&BARE_LOOP);
    let contenders = [&OURS].into_iter().chain(reference).chain(peers);
    let mut field: Vec<(&Contender, Vec<Sample>)> = contenders.map(|c| (c, Vec::new())).collect();

    let bodies = Bodies::new(workload.body_len);
    let first_peer = 1 + usize::from(reference.is_some());
    for round in 0..args.rounds {
        let best = field[first_peer..].iter().flat_map(|(_, samples)| samples.first());
        let best = best.map(|sample| sample.rate).fold(0.0, f64::max);
        for (index, (contender, samples)) in field.iter_mut().enumerate() {
            // A peer at less than half the best one's rate cannot decide the ratio.
            if round > 0 && index >= first_peer && samples[0].rate < best / 2.0 {
                continue;
            }
            let dir = args.scratch()?;
            let queue = (contender.open)(dir.path(), Setup { lanes: workload.threads, is_synced })?;
            let sample = measure(queue, workload, &bodies, args.run_time(), contender.keeps_events);
            let sample =
                sample.with_context(|| format!("{} in {}", contender.name, workload.name))?;
            eprintln!("{}: {} {}/s", workload.name, contender.name, grouped(sample.rate));
            samples.push(sample);
        }
    }
    let mut results: Vec<_> =
        field.iter().map(|(c, samples)| (c.name, Sample::median(samples))).collect();
    if is_synced && args.wants_peer(flume::NAME) {
        let dir = args.scratch()?;
        let run = || flume::run(dir.path(), workload, args.run_time());
        results.push((flume::NAME, with_load(workload, run)?));
    }
    Ok(Outcome { workload, results })
}

/// Runs `job`, beside two spinning threads if the workload asks for them.
fn with_load<T>(workload: Workload, job: impl FnOnce() -> T) -> T {
    let is_done = std::sync::atomic::AtomicBool::new(false);
    let order = std::sync::atomic::Ordering::Relaxed;
    thread::scope(|scope| {
        for _ in 0..if workload.kind == Kind::PutOnBusyMachine { 2 } else { 0 } {
            #[expect(clippy::missing_spin_loop, reason = "it stands for a thread with real work")]
            scope.spawn(|| while !is_done.load(order) {});
        }
        let result = job();
        is_done.store(true, order);
        result
    })
}

/// One run, followed by the check that the queue gives back what it was given.
pub fn measure(
    queue: Box<dyn Queue>,
    workload: Workload,
    bodies: &Bodies,
    run_time: Duration,
    keeps_events: bool,
) -> Result<Sample> {
    let run = Run { queue: &*queue, workload, bodies };
    let (sample, put, mut taken) = match workload.kind {
        Kind::UnsyncedPut | Kind::UnsyncedDrain => run.unsynced(run_time)?,
        _ => with_load(workload, || run.synced(run_time))?,
    };
    if keeps_events {
        queue.read_back(workload.threads, &mut |body| bodies.note_taken(&mut taken, body))?;
        ensure!(taken == put, "it was given {put:?} and gave back {taken:?}");
    }
    Ok(sample)
}

struct Run<'a> {
    queue: &'a dyn Queue,
    workload: Workload,
    bodies: &'a Bodies,
}

impl Run<'_> {
    fn synced(&self, run_time: Duration) -> Result<(Sample, Tally, Tally)> {
        let Workload { threads, kind, .. } = self.workload;
        let consumers = if kind == Kind::PutAndTake { threads } else { 0 };
        let start_line = &Barrier::new(threads + consumers + 1);
        thread::scope(|scope| {
            let spawn = |index: usize| {
                scope.spawn(move || {
                    start_line.wait();
                    let end = Instant::now() + run_time;
                    let goes_on = |_: &Tally| Instant::now() < end;
                    match index.checked_sub(threads) {
                        None => self.produce(index, goes_on),
                        Some(lane) => self.consume(lane, goes_on),
                    }
                })
            };
            let workers: Vec<_> = (0..threads + consumers).map(spawn).collect();
            start_line.wait();
            let started = Instant::now();
            let (mut put, mut taken, mut latencies) =
                (Tally::default(), Tally::default(), Latencies::new());
            for (index, worker) in workers.into_iter().enumerate() {
                let (tally, own) = worker.join().expect("a worker panicked")?;
                *(if index < threads { &mut put } else { &mut taken }) += tally;
                latencies.merge(&own)?;
            }
            let events = if consumers > 0 { taken.count } else { put.count };
            Ok((Sample::new(events, started.elapsed(), &latencies), put, taken))
        })
    }

    /// A peer too slow to put the whole number in twice the run time is judged on what it did put.
    fn unsynced(&self, run_time: Duration) -> Result<(Sample, Tally, Tally)> {
        let started = Instant::now();
        let goes_on = |put: &Tally| put.count < UNSYNCED_EVENTS && started.elapsed() < 2 * run_time;
        let (put, latencies) = self.produce(0, goes_on)?;
        if self.workload.kind == Kind::UnsyncedPut {
            return Ok((
                Sample::new(put.count, started.elapsed(), &latencies),
                put,
                Tally::default(),
            ));
        }
        let started = Instant::now();
        let (taken, latencies) = self.consume(0, |taken| taken.count < put.count)?;
        Ok((Sample::new(taken.count, started.elapsed(), &latencies), put, taken))
    }

    fn produce(&self, lane: usize, goes_on: impl Fn(&Tally) -> bool) -> Result<(Tally, Latencies)> {
        let (mut tally, mut latencies) = (Tally::default(), Latencies::new());
        let mut batches = self.bodies.batches(lane, self.workload.batch);
        while let Some(batch) = batches.next().filter(|_| goes_on(&tally)) {
            latencies.time(|| self.queue.put(lane, batch))?;
            self.bodies.note_put(&mut tally, batch);
        }
        Ok((tally, latencies))
    }

    fn consume(&self, lane: usize, goes_on: impl Fn(&Tally) -> bool) -> Result<(Tally, Latencies)> {
        let (mut tally, mut latencies) = (Tally::default(), Latencies::new());
        while goes_on(&tally) {
            let started = Instant::now();
            let visit = &mut |body: &[u8]| self.bodies.note_taken(&mut tally, body);
            match self.queue.take(lane, self.workload.batch, visit)? {
                0 => thread::sleep(Duration::from_micros(50)),
                _ => latencies.record(started.elapsed())?,
            }
        }
        Ok((tally, latencies))
    }
}

fn print_tables(outcomes: &[Outcome]) {
    let latency = "p50 / p99, µs";
    print_heading(&[
        "Workload",
        "Events/s",
        latency,
        "Best peer",
        "Events/s",
        latency,
        "Ratio",
        "Target",
    ]);
    for outcome in outcomes {
        let Workload { name, target, .. } = outcome.workload;
        if let Some((ours, peer_name, peer)) = outcome.duel() {
            let [ours_cells, peer_cells] = [ours, peer]
                .map(|sample| format!("{} | {}", grouped(sample.rate), sample.latency()));
            let ratio = ours.rate / peer.rate;
            println!(
                "| {name} | {ours_cells} | {peer_name} | {peer_cells} | **{ratio:.2}×** | {target}× |"
            );
        }
    }

    let peers = contenders::PEERS.iter().map(|peer| peer.name);
    let mut names: Vec<&str> =
        [OURS.name, BARE_LOOP.name].into_iter().chain(peers).chain([flume::NAME]).collect();
    names.retain(|name| outcomes.iter().any(|outcome| outcome.of(name).is_some()));
    print_heading(&[&["Events/s"], names.as_slice()].concat());
    for outcome in outcomes {
        let cells =
            names.iter().map(|name| outcome.of(name).map_or_else(String::new, |s| grouped(s.rate)));
        println!("| {} | {} |", outcome.workload.name, cells.collect::<Vec<_>>().join(" | "));
    }
}

pub fn lone_committer() -> Workload {
    WORKLOADS[0]
}
