//! `kill -9` among concurrent puts and takes. The child announces each commit before and after.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use fastrand::Rng;
use file_channel::{Event, FileChannel, Take, Transaction, inspect};

use crate::{as_child, child_dir, options, scratch};

const ROUNDS: u64 = 80;
const PRODUCERS: u64 = 3;
const CONSUMERS: u64 = 2;
/// Each producer of each round counts up from its own multiple of this.
const NUMBERS_EACH: u64 = 1_000_000;
const ROUND: &str = "FILE_CHANNEL_TEST_ROUND";

#[test]
fn a_process_killed_again_and_again_loses_repeats_and_invents_nothing() {
    if let Some(dir) = child_dir() {
        return work_until_killed(&dir, std::env::var(ROUND).unwrap().parse().unwrap());
    }
    let dir = scratch();
    drop(open(dir.path()));
    let (mut held, mut taken) = (Vec::new(), 0);
    for round in 0..ROUNDS {
        let journal = Journal::parse(&run_and_kill(dir.path(), round));
        let events = inspect::peek(&dir, &options()).unwrap();
        let now_held = Vec::from_iter(events.map(|event| number(&event.unwrap())));
        journal.check(&held, &now_held, round);
        (held, taken) = (now_held, taken + journal.taken.len());
    }
    println!("{ROUNDS} kills, {taken} events taken");
    assert!(taken > 0 && !dir.path().join("log-1").exists(), "no file was ever drained");

    assert_eq!(inspect::verify(&dir, &options()).unwrap().damage, []);
    let events = open(dir.path()).begin().unwrap().take_batch(Take::events(1000)).unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(number)), held);
}

fn open(dir: &Path) -> FileChannel {
    options().max_file_size(16 << 10).capacity(500).keep_alive(Duration::MAX).open(dir).unwrap()
}

/// Up to 4 KiB, so that some transactions stream.
fn event(number: u64) -> Event {
    Event::new(number.to_le_bytes().repeat(1 << Rng::with_seed(number).u32(0..10)))
}

fn number(delivered: &Event) -> u64 {
    let number = u64::from_le_bytes(*delivered.body().first_chunk().unwrap());
    assert_eq!(*delivered, event(number));
    number
}

/// Gives all that the child announced. One kill in four aims at its recovery.
fn run_and_kill(dir: &Path, round: u64) -> Vec<String> {
    let mut rng = Rng::with_seed(round);
    let mut command = Command::new(std::env::current_exe().unwrap());
    as_child(&mut command, dir).env(ROUND, round.to_string()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut lines = lines.filter_map(|line| Some(line.strip_prefix("> ")?.to_owned()));
    let count = if round % 4 == 3 { 1 } else { rng.usize(2..300) };
    let mut announced = Vec::from_iter(lines.by_ref().take(count));
    std::thread::sleep(Duration::from_micros(rng.u64(..2000)));
    child.kill().unwrap();
    announced.extend(lines);
    assert_eq!(child.wait().unwrap().signal(), Some(9), "the child failed in round {round}");
    announced
}

fn work_until_killed(dir: &Path, round: u64) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    announce("opening", &[]);
    let channel = &open(dir);
    std::thread::scope(|scope| {
        for producer in round * PRODUCERS..(round + 1) * PRODUCERS {
            scope.spawn(move || produce(channel, producer));
        }
        for consumer in round * CONSUMERS..(round + 1) * CONSUMERS {
            scope.spawn(move || consume(channel, consumer));
        }
    });
}

fn produce(channel: &FileChannel, producer: u64) {
    let (mut rng, mut next) = (Rng::with_seed(producer), producer * NUMBERS_EACH);
    loop {
        let numbers = Vec::from_iter(next..next + rng.u64(1..12));
        next += numbers.len() as u64;
        let mut tx = channel.begin().unwrap();
        tx.put_batch(&Vec::from_iter(numbers.iter().copied().map(event))).unwrap();
        if rng.u8(..8) > 0 {
            announce("putting", &numbers);
            tx.commit().unwrap();
            announce("put", &numbers);
        }
    }
}

fn consume(channel: &FileChannel, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    loop {
        let mut tx = channel.begin().unwrap();
        let events = tx.take_batch(Take::events(rng.usize(1..16)).wait(Duration::MAX)).unwrap();
        let numbers = Vec::from_iter(events.iter().map(number));
        if rng.u8(..8) > 0 {
            announce("taking", &numbers);
            tx.commit().unwrap();
            announce("took", &numbers);
        }
    }
}

/// One short write to a pipe, which a kill cannot tear.
fn announce(what: &str, numbers: &[u64]) {
    let numbers: String = numbers.iter().map(|number| format!(" {number}")).collect();
    std::io::stdout().write_all(format!("> {what}{numbers}\n").as_bytes()).unwrap();
}

/// What one child said.
#[derive(Default)]
struct Journal {
    put: BTreeSet<u64>,
    taken: BTreeSet<u64>,
    /// The commits that the kill interrupted. Each counts wholly or not at all.
    open_puts: Vec<Vec<u64>>,
    open_takes: Vec<Vec<u64>>,
}

impl Journal {
    fn parse(lines: &[String]) -> Self {
        let mut journal = Self::default();
        for line in lines {
            let mut words = line.split(' ');
            let what = words.next().unwrap();
            let numbers: Vec<u64> = words.map(|word| word.parse().unwrap()).collect();
            let (open, done) = match what {
                "putting" | "put" => (&mut journal.open_puts, &mut journal.put),
                "taking" | "took" => (&mut journal.open_takes, &mut journal.taken),
                _ => continue,
            };
            if what.ends_with("ing") {
                open.push(numbers);
            } else {
                open.retain(|other| *other != numbers);
                assert!(numbers.iter().all(|number| done.insert(*number)), "twice: {line}");
            }
        }
        journal
    }

    /// Compares what the channel held before the round with what it holds now.
    fn check(&self, before: &[u64], after: &[u64], round: u64) {
        let held = BTreeSet::from_iter(after.iter().copied());
        let being_taken = BTreeSet::from_iter(self.open_takes.concat());
        let delivered = &self.taken | &being_taken;
        let was_seen = |number: &u64| held.contains(number) || delivered.contains(number);

        let mut expected = BTreeSet::from_iter(before.iter().chain(&self.put).copied());
        expected.extend(self.open_puts.iter().filter(|put| put.iter().any(was_seen)).flatten());
        assert!(delivered.is_subset(&expected), "round {round} took what was not there");
        let counted = self.open_takes.iter().filter(|take| !held.contains(&take[0]));
        for number in counted.flatten().chain(&self.taken) {
            assert!(expected.remove(number), "round {round} took {number} twice");
        }
        assert_eq!(held, expected, "in round {round}");

        let survivors = Vec::from_iter(before.iter().copied().filter(|it| held.contains(it)));
        assert!(after.starts_with(&survivors), "round {round} reordered older events");
        let mut latest = HashMap::new();
        for number in after {
            let previous = latest.insert(number / NUMBERS_EACH, number);
            assert!(previous < Some(number), "round {round} repeated or reordered {number}");
        }
    }
}
