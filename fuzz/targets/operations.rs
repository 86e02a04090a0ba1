//! Sequences of operations, kills and power cuts, with the channel compared to a model after each.
#![no_main]

use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use file_channel::inspect::{self, Isolation};
use file_channel::testing::{Fault, SimDisk};
use file_channel::{Event, FileBackedTransaction, FileChannel, Result, Take, Transaction};
use file_channel_fuzz::{DIR, event, options};

const MAX_STEPS: usize = 40;

#[derive(Debug, Arbitrary)]
struct Input {
    seed: u8,
    short_io: bool,
    steps: Vec<(Operation, Option<Crash>)>,
}

#[derive(Debug, Arbitrary)]
enum Operation {
    Put { count: u8, repeats: u8, cursor: Option<u8>, end: End },
    Take { count: u8, keep: u8, cursor: Option<u8>, end: End },
    Decide { index: u8, commit: bool },
    DropOldest(u8),
    Checkpoint,
    Reopen,
}

#[derive(Debug, Arbitrary)]
enum End {
    Commit,
    Rollback,
    Prepare,
}

/// Stops the machine after so many I/O steps of the operation, or else at its end.
#[derive(Debug, Arbitrary)]
struct Crash {
    after: u8,
    cuts_power: bool,
}

#[derive(Debug, Clone, Default)]
struct Work {
    puts: Vec<Event>,
    takes: Vec<Event>,
    cursor: Option<u8>,
}

#[derive(Debug, Clone, Default)]
struct Model {
    /// Events in prepared takes are still here.
    queue: Vec<Event>,
    prepared: BTreeMap<String, Work>,
    cursor: Option<u8>,
}

impl Model {
    fn available(&self, count: u8) -> Vec<Event> {
        let is_free = |event: &&Event| self.prepared.values().all(|it| !it.takes.contains(event));
        self.queue.iter().filter(is_free).take(count.into()).cloned().collect()
    }

    fn commit(&mut self, work: Work) {
        self.queue.retain(|event| !work.takes.contains(event));
        self.queue.extend(work.puts);
        self.cursor = work.cursor.or(self.cursor);
    }

    fn matches(&self, channel: &FileChannel, disk: &SimDisk) -> bool {
        let peek = inspect::peek(DIR, &options(disk)).unwrap();
        let stored = peek.isolation(Isolation::ReadUncommitted).map(Result::unwrap);
        let undecided = self.prepared.values().flat_map(|work| &work.puts);
        let xids = channel.prepared().unwrap().into_iter().map(|prepared| prepared.xid);
        stored.eq(self.queue.iter().chain(undecided).cloned())
            && xids.eq(self.prepared.keys().cloned())
            && channel.cursor("c").unwrap().map(|value| value[0]) == self.cursor
            && channel.stats().events == self.queue.len() as u64
    }
}

struct Run {
    channel: FileChannel,
    model: Model,
    next_number: u64,
    next_id: u64,
}

impl Run {
    /// Changes the model as success would, before the call whose outcome a crash can leave open.
    fn perform(&mut self, operation: &Operation) -> Result<()> {
        match operation {
            Operation::Put { count, repeats, cursor, end } => {
                let first = self.next_number;
                self.next_number += u64::from(count % 8);
                let numbers = first..self.next_number;
                let puts = Vec::from_iter(numbers.map(|number| event(number, (*repeats).into())));
                let mut tx = self.channel.begin()?;
                puts.iter().try_for_each(|event| tx.put(event.clone()))?;
                self.finish(tx, Work { puts, takes: Vec::new(), cursor: *cursor }, end)
            }
            Operation::Take { count, keep, cursor, end } => {
                let mut tx = self.channel.begin()?;
                let mut takes = tx.take_batch(Take::events((count % 16).into()))?;
                assert_eq!(takes, self.model.available(count % 16));
                takes.truncate((*keep).into());
                tx.keep_first((*keep).into());
                self.finish(tx, Work { puts: Vec::new(), takes, cursor: *cursor }, end)
            }
            Operation::Decide { index, commit } => {
                let index = usize::from(*index) % self.model.prepared.len().max(1);
                let Some(xid) = self.model.prepared.keys().nth(index).cloned() else {
                    return Ok(());
                };
                let work = self.model.prepared.remove(&xid).unwrap();
                if !commit {
                    return self.channel.rollback_prepared(&xid);
                }
                self.model.commit(work);
                self.channel.commit_prepared(&xid).map(|receipt| self.check_ids(receipt.ids))
            }
            Operation::DropOldest(count) => {
                let takes = self.model.available(count % 4);
                let expected = takes.len() as u64;
                self.model.commit(Work { takes, ..Work::default() });
                let dropped = self.channel.drop_oldest((count % 4).into());
                dropped.map(|dropped| assert_eq!(dropped, expected))
            }
            Operation::Checkpoint => self.channel.checkpoint(),
            Operation::Reopen => self.channel.reopen(),
        }
    }

    fn finish(&mut self, mut tx: FileBackedTransaction, work: Work, end: &End) -> Result<()> {
        work.cursor.iter().try_for_each(|value| tx.set_cursor("c", [*value]))?;
        match end {
            End::Rollback => tx.rollback(),
            End::Commit => {
                self.model.commit(work);
                tx.commit().map(|receipt| self.check_ids(receipt.ids))
            }
            End::Prepare => {
                self.next_number += 1;
                let xid = format!("{:04}", self.next_number);
                self.model.prepared.insert(xid.clone(), work);
                tx.prepare(&xid).map(drop)
            }
        }
    }

    fn check_ids(&mut self, ids: std::ops::Range<u64>) {
        if !ids.is_empty() {
            assert!(ids.start >= self.next_id, "ids were used again");
            self.next_id = ids.end;
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| run(&input));

fn run(input: &Input) {
    let open = |disk: &SimDisk| options(disk).open(DIR).expect("the channel opens unaided");
    let mut disk = SimDisk::new(input.seed.into());
    disk.set_short_io(input.short_io);
    let mut run = Run { channel: open(&disk), model: Model::default(), next_number: 0, next_id: 0 };
    for (operation, crash) in input.steps.iter().take(MAX_STEPS) {
        let before = run.model.clone();
        disk.inject(crash.as_ref().map(|crash| Fault::halt().after((crash.after % 32).into())));
        let outcome = run.perform(operation);
        assert!(outcome.is_ok() || disk.counters().faults > 0, "{outcome:?}");
        if let Some(crash) = crash {
            disk = if crash.cuts_power { disk.power_cut() } else { disk.kill() };
            run.channel = open(&disk);
            if outcome.is_err() && before.matches(&run.channel, &disk) {
                run.model = before;
            }
        }
        assert!(run.model.matches(&run.channel, &disk), "after {operation:?}: {:?}", run.model);
    }
    run.channel.close().unwrap();
    assert_eq!(inspect::verify(DIR, &options(&disk)).unwrap().damage, []);
}
