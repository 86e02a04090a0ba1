//! kill -9 at random moments.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Scratch, log_lines, wait_until};

#[test]
fn a_killed_put_leaves_a_prefix_at_least_as_long_as_its_last_ack() {
    let mut random = fastrand::Rng::with_seed(1);
    let scratch = Scratch::new();
    let input = log_lines(0..5_000);
    scratch.write("input", &input);
    for round in 0..24 {
        // Standard input stays open, so the process cannot finish first.
        let mut put = scratch.start("put ch input - --ack --batch 20 --set max-file-size=16KiB");
        // Every third round starts a new channel, and may be killed while it is creating it.
        let first_ack = if round % 3 == 0 { String::new() } else { put.read_line() };
        sleep(Duration::from_micros(random.u64(0..20_000)));
        let acked = put.stop(Signal::KILL).last_ack().max(first_ack.trim().parse().unwrap_or(0));

        scratch.feed("put ch", "after\n").ok();
        let held = scratch.run("take ch").ok();
        let held = held.strip_suffix("after\n").unwrap();
        assert!(input.starts_with(held), "round {round}: not a prefix");
        assert!(held.lines().count() >= acked, "round {round}: fewer than the {acked} acked");
        if round % 3 == 2 {
            fs::remove_dir_all(scratch.path("ch")).unwrap();
        }
    }
}

#[test]
fn a_killed_take_loses_nothing_and_repeats_at_most_one_batch() {
    const BATCH: usize = 10;
    const EVENTS: usize = 30_000;
    let mut random = fastrand::Rng::with_seed(2);
    let scratch = Scratch::new();
    scratch.write("ch/channel.toml", "max-file-size = \"32KiB\"\n");
    scratch.feed("put ch --batch 100", log_lines(0..EVENTS)).ok();
    let mut head = 0;
    for round in 0..24 {
        scratch.write("out", "");
        let to_file = round % 2 == 0;
        let output = if to_file { " --output out" } else { "" };
        let mut take = scratch.start(&format!("take ch --batch {BATCH} -n 1000{output}"));
        let mut printed = String::new();
        if to_file {
            wait_until("some output", || !scratch.read("out").is_empty());
        } else {
            (0..random.usize(1..500)).for_each(|_| printed += &take.read_line());
        }
        sleep(Duration::from_micros(random.u64(0..5_000)));
        printed += &take.stop(Signal::KILL).text();
        printed += &String::from_utf8_lossy(&fs::read(scratch.path("out")).unwrap());

        let delivered = printed.matches('\n').count();
        assert!(printed.starts_with(&log_lines(head..head + delivered)), "round {round}");
        let removed = EVENTS - head - scratch.status()["events"].as_u64().unwrap() as usize;
        assert!(removed <= delivered, "round {round}: {removed} gone, {delivered} delivered");
        assert!(delivered - removed <= BATCH, "round {round}: {removed} gone of {delivered}");
        head += removed;
    }
    assert!(scratch.run("take ch").ok() == log_lines(head..EVENTS));
}
