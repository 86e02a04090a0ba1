//! A sink in memory that fails where it is told to.

use file_channel::sink::{Batch, Fate, InDoubt, TwoPhaseCommitSink};
use file_channel::{Bytes, Error, Event, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Write,
    PreCommit,
    Commit,
    /// The commit took effect, and its answer was lost.
    AfterCommit,
    Recover,
}

/// Holds one transaction at a time, as a database does.
#[derive(Default)]
pub struct Scripted {
    pub shown: Vec<Event>,
    pub batch_sizes: Vec<usize>,
    /// Each strikes once, in this order.
    pub outages: Vec<Stage>,
    pub rejects: Option<(Stage, Vec<Event>)>,
    open: Vec<Event>,
    last_token: String,
}

impl Scripted {
    pub fn with_outages(outages: &[Stage]) -> Self {
        Self { outages: outages.to_vec(), ..Self::default() }
    }

    pub fn rejecting(stage: Stage, events: Vec<Event>) -> Self {
        Self { rejects: Some((stage, events)), ..Self::default() }
    }

    fn pass(&mut self, stage: Stage) -> Result<()> {
        if self.outages.first() == Some(&stage) {
            self.outages.remove(0);
            return Err(Error::io("reach", "the destination", std::io::ErrorKind::TimedOut.into()));
        }
        match &self.rejects {
            Some((at, bad))
                if *at == stage && self.open.iter().any(|event| bad.contains(event)) =>
            {
                Err(Error::Rejected { event: None, reason: "not to my taste".into() })
            }
            _ => Ok(()),
        }
    }
}

impl TwoPhaseCommitSink for Scripted {
    fn begin(&mut self, _: &Batch) -> Result<()> {
        assert_eq!(self.open, [], "the last transaction was neither ended nor recovered");
        Ok(())
    }

    fn write(&mut self, events: &[Event]) -> Result<()> {
        self.open.extend_from_slice(events);
        self.pass(Stage::Write)
    }

    fn pre_commit(&mut self) -> Result<Bytes> {
        self.pass(Stage::PreCommit).map(|()| "handle".into())
    }

    fn commit(&mut self, batch: &Batch) -> Result<()> {
        assert_eq!(batch.handle, "handle");
        assert!(batch.token > self.last_token, "tokens sort in delivery order");
        self.pass(Stage::Commit)?;
        self.batch_sizes.push(self.open.len());
        self.shown.append(&mut self.open);
        self.last_token.clone_from(&batch.token);
        self.pass(Stage::AfterCommit)
    }

    fn abort(&mut self, _: &Batch) -> Result<()> {
        self.open.clear();
        Ok(())
    }

    fn recover(&mut self, doubt: &InDoubt) -> Result<Vec<Fate>> {
        self.pass(Stage::Recover)?;
        self.open.clear();
        let fate = |batch: &Batch| {
            if batch.token == self.last_token { Fate::Committed } else { Fate::Lost }
        };
        Ok(doubt.batches.iter().map(fate).collect())
    }
}
