//! What events that are held or deferred cost the rest of a channel.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use file_channel::{Channel, Delivery, Event, FileChannel, Settlement, SyncPolicy, Take};

use crate::Args;
use crate::bodies::Bodies;
use crate::child::{report_and_wait, until_first_line};
use crate::contenders::OURS;
use crate::measure::{Ratio, grouped, median, print_heading};
use crate::restart::open_in_child;

const WAITING: usize = 100_000;
const HOUR: Duration = Duration::from_secs(3600);
const SINGLE_PUTS: &str = "during puts of one";
const MEDIUM_PUTS: &str = "during puts of 100";
const LARGE_PUTS: &str = "during puts of 1,000";
const PUTS_AND_TAKES: &str = "during puts and takes of 1,000";

pub fn run(args: &Args) -> Result<()> {
    takes_beside_waiting_events(args)?;
    open_with_deferred_events(args)?;
    stragglers(args)
}

fn put(channel: &dyn Channel, bodies: &[&'static [u8]]) -> Result<()> {
    let mut tx = channel.begin()?;
    tx.put_batch(&Vec::from_iter(bodies.iter().map(|body| Event::new(*body))))?;
    Ok(tx.commit().map(drop)?)
}

fn put_many(channel: &dyn Channel, events: usize) -> Result<()> {
    Bodies::new(256).batches(0, 1000).take(events / 1000).try_for_each(|batch| put(channel, batch))
}

fn take(channel: &dyn Channel, count: usize) -> Result<()> {
    let mut tx = channel.begin()?;
    ensure!(tx.take_batch(Take::events(count))?.len() == count, "events are missing");
    Ok(tx.commit().map(drop)?)
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fate {
    Finished,
    Held,
    Deferred,
}

/// Finishes every other event, which leaves the most holes. Gives those of the rest that are held.
fn leave_behind(channel: &FileChannel, fate: Fate) -> Result<Vec<Delivery>> {
    let (mut held, mut seen) = (Vec::new(), 0);
    while seen < 2 * WAITING - 1 {
        let batch = channel.receive_batch(Take::events(1000.min(2 * WAITING - 1 - seen)))?;
        ensure!(!batch.is_empty(), "only {seen} events could be received");
        let mut settlement = Settlement::new();
        for job in batch {
            match fate {
                Fate::Held if seen % 2 == 0 => held.push(job),
                Fate::Deferred if seen % 2 == 0 => settlement.retry_after(job, HOUR),
                _ => settlement.ack(job),
            }
            seen += 1;
        }
        settlement.commit()?;
    }
    Ok(held)
}

/// With no sync in the commit, which would hide the difference.
fn takes_beside_waiting_events(args: &Args) -> Result<()> {
    const TAKES: usize = 100_000;
    let fates = [Fate::Finished, Fate::Held, Fate::Deferred];
    let mut samples = fates.map(|_| Vec::new());
    for _ in 0..args.rounds {
        for (fate, samples) in fates.into_iter().zip(&mut samples) {
            let dir = args.scratch()?;
            let channel = FileChannel::options().sync(SyncPolicy::Interval(HOUR)).open(&dir)?;
            put_many(&channel, 2 * WAITING + TAKES)?;
            let (_held, started) = (leave_behind(&channel, fate)?, Instant::now());
            (0..TAKES).try_for_each(|_| take(&channel, 1))?;
            samples.push(started.elapsed().as_secs_f64() * 1e6 / TAKES as f64);
            channel.close()?;
        }
    }
    print_heading(&["100,000 earlier events are", "A take and its commit, µs", "Ratio"]);
    for (fate, times) in fates.into_iter().zip(&samples) {
        let (time, ratio) = (median(times.iter().copied()), Ratio::new(times, &samples[0]));
        println!("| {fate:?} | {time:.2} | {ratio} |");
    }
    Ok(())
}

/// Runs in a child.
pub fn fill(dir: &Path) -> Result<()> {
    let channel = FileChannel::open(dir)?;
    put_many(&channel, 10_000_000 + 2 * WAITING)?;
    leave_behind(&channel, Fate::Deferred)?;
    report_and_wait("filled")
}

/// Runs in a child, which is killed in the midst of its `work` once `millis` have passed.
pub fn work_until_killed(dir: &Path, work: &str, millis: &str) -> Result<()> {
    let time = Duration::from_millis(millis.parse()?);
    let (channel, bodies) = (FileChannel::open(dir)?, Bodies::new(256));
    thread::spawn(move || {
        thread::sleep(time);
        report_and_wait("working").ok();
        // Only if the parent has died.
        std::process::exit(1)
    });
    let batch_len = match work {
        SINGLE_PUTS => 1,
        MEDIUM_PUTS => 100,
        _ => 1000,
    };
    bodies.batches(0, batch_len).try_for_each(|batch| {
        put(&channel, batch)?;
        if work == PUTS_AND_TAKES { take(&channel, batch.len()) } else { Ok(()) }
    })
}

/// Each kill falls elsewhere between two checkpoints, so the slowest open matters most.
fn open_with_deferred_events(args: &Args) -> Result<()> {
    let (dir, mut rng) = (args.scratch()?, fastrand::Rng::with_seed(0));
    print_heading(&[
        "Killed, with 100,000 deferred and 10 M queued",
        "To the first take, ms",
        "Slowest",
        "Most resident, MiB",
    ]);
    let samples = (0..args.rounds).map(|_| {
        let dir = args.scratch()?;
        until_first_line(&["fill-deferred"], dir.path())?;
        open_in_child(OURS.name, dir.path())
    });
    print_opens("just after deferring them", &samples.collect::<Result<Vec<_>>>()?);

    until_first_line(&["fill-deferred"], dir.path())?;
    for work in [SINGLE_PUTS, MEDIUM_PUTS, LARGE_PUTS, PUTS_AND_TAKES] {
        // Long enough to reach the next checkpoint.
        let millis = if work == SINGLE_PUTS { 100..5000 } else { 100..600 };
        let samples = (0..4 * args.rounds).map(|_| {
            until_first_line(&["work", work, &rng.u64(millis.clone()).to_string()], dir.path())?;
            open_in_child(OURS.name, dir.path())
        });
        print_opens(work, &samples.collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

fn print_opens(moment: &str, samples: &[(f64, f64)]) {
    let times = || samples.iter().map(|it| it.0);
    let memory = samples.iter().map(|it| it.1).fold(0.0, f64::max);
    let (usual, slowest) = (median(times()), times().fold(0.0, f64::max));
    println!("| {moment} | {usual:.0} | {slowest:.0} | {memory:.0} |");
}

/// With a `keep-alive` of zero, a put that had to wait would fail.
fn stragglers(args: &Args) -> Result<()> {
    const BODY_LEN: usize = 10_000;
    let (dir, mut held, mut slowest) = (args.scratch()?, Vec::new(), Duration::ZERO);
    let options = FileChannel::options().max_bytes(256 << 20).keep_alive(Duration::ZERO);
    let channel = options.open(&dir)?;
    for (megabyte, batch) in Bodies::new(BODY_LEN).batches(0, 100).take(5000).enumerate() {
        let started = Instant::now();
        put(&channel, batch)?;
        slowest = slowest.max(started.elapsed());
        let receive = || channel.receive(None)?.context("no event");
        match megabyte % 40 {
            0 => held.push(receive()?),
            20 => receive()?.retry_after(HOUR)?,
            _ => take(&channel, 1)?,
        }
        take(&channel, 99)?;
    }
    let left = channel.stats().events;
    held.into_iter().try_for_each(Delivery::ack)?;
    println!(
        "\n5 GB passed {left} held or deferred events in 256 MiB. No put waited for room, and the slowest took {} µs",
        grouped(slowest.as_secs_f64() * 1e6)
    );
    Ok(())
}
