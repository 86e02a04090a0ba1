//! The queue of pointers to committed events.

use std::collections::VecDeque;
use std::ops::Range;

use super::id_set::IdSet;
use crate::log::format::Position;
use crate::log::format::packing::KeyId;
use crate::log::format::record::Taken;

/// The most ids in one run. It keeps counts within what a take record can name.
const MAX_RUN_LEN: u64 = u32::MAX as u64;

/// Consecutive ids, committed by frames in one stretch of one file.
///
/// Other frames may lie between those: a reader steps over them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Run {
    pub ids: Range<u64>,
    /// At or before the frame that committed the first id.
    pub start: Position,
    /// Where the last frame ends.
    pub end_offset: u64,
    /// The size of the events; once some are gone, an estimate by their number.
    pub bytes: u64,
    /// What all the events are encrypted with.
    pub key: Option<KeyId>,
    /// Earlier files that hold events which were streamed or prepared ahead of their commit.
    pub borrowed_files: Vec<u64>,
}

impl Run {
    pub fn len(&self) -> u64 {
        self.ids.end - self.ids.start
    }

    pub fn files(&self) -> impl Iterator<Item = u64> {
        self.borrowed_files.iter().copied().chain([self.start.file])
    }

    /// A run that borrows stays apart, so that its files are not held for its neighbours' sake.
    fn can_absorb(&self, next: &Self) -> bool {
        self.ids.end == next.ids.start
            && self.start.file == next.start.file
            && self.key == next.key
            && self.borrowed_files.is_empty()
            && next.borrowed_files.is_empty()
            && self.len() + next.len() <= MAX_RUN_LEN
    }

    fn part(&self, ids: Range<u64>) -> Option<Self> {
        let count = ids.end.checked_sub(ids.start).filter(|count| *count > 0)?;
        let bytes = u128::from(self.bytes) * u128::from(count) / u128::from(self.len());
        Some(Self { ids, bytes: bytes as u64, ..self.clone() })
    }
}

/// Every committed event that no committed take has removed, as runs in id order.
///
/// It grows with files and with holes left by takes out of order, never with events.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct FlumeEventQueue {
    runs: VecDeque<Run>,
    /// The sum of the runs' lengths, which every put under a capacity asks for.
    len: u64,
}

impl FlumeEventQueue {
    /// `None` if the runs overlap or are out of order.
    pub fn from_runs(runs: Vec<Run>) -> Option<Self> {
        runs.is_sorted_by(|earlier, later| earlier.ids.end <= later.ids.start)
            .then(|| Self { len: runs.iter().map(Run::len).sum(), runs: runs.into() })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn bytes(&self) -> u64 {
        self.runs.iter().fold(0, |sum, run| sum.saturating_add(run.bytes))
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = &Run> {
        self.runs.iter()
    }

    /// Adds a run whose ids are above all others.
    pub fn push(&mut self, run: Run) {
        self.len += run.len();
        match self.runs.back_mut() {
            Some(last) if last.can_absorb(&run) => {
                last.ids.end = run.ids.end;
                last.end_offset = run.end_offset;
                last.bytes = last.bytes.saturating_add(run.bytes);
            }
            _ => self.runs.push_back(run),
        }
    }

    /// Removes those of the ids that are here. Gives the oldest file of any run that this used up.
    pub fn remove(&mut self, taken: &Taken) -> Option<u64> {
        let mut oldest_released = None;
        let mut index = self.runs.partition_point(|run| run.ids.end <= taken.ids.start);
        while self.runs.get(index).is_some_and(|run| run.ids.start < taken.ids.end) {
            let run = self.runs.remove(index)?;
            self.len -= run.len();
            let before = run.part(run.ids.start..taken.ids.start);
            let mut after = run.part(taken.ids.end..run.ids.end);
            if let Some(after) = after.as_mut().filter(|_| taken.resume.file == run.start.file) {
                after.start = after.start.max(taken.resume);
            }
            if before.is_none() && after.is_none() {
                oldest_released = run.files().chain(oldest_released).min();
            }
            for part in [before, after].into_iter().flatten() {
                self.len += part.len();
                self.runs.insert(index, part);
                index += 1;
            }
        }
        oldest_released
    }

    /// Forgets borrowed files that are lost, so that the events which are not can still be served.
    pub fn stop_borrowing(&mut self, is_lost: impl Fn(u64) -> bool) {
        self.runs.iter_mut().for_each(|run| run.borrowed_files.retain(|file| !is_lost(*file)));
    }

    /// The first stretch of ids, from `from` on, that is here and not in `claimed`, with its run.
    pub fn first_unclaimed(&self, claimed: &IdSet, mut from: u64) -> Option<(&Run, Range<u64>)> {
        loop {
            let run = self.runs.get(self.runs.partition_point(|run| run.ids.end <= from))?;
            let free = claimed.gap_from(from.max(run.ids.start));
            if free.start < run.ids.end {
                return Some((run, free.start..free.end.min(run.ids.end)));
            }
            from = free.start;
        }
    }

    /// The runs that hold any of `ids`.
    pub fn overlapping(&self, ids: &Range<u64>) -> impl Iterator<Item = &Run> {
        let first = self.runs.partition_point(|run| run.ids.end <= ids.start);
        self.runs.range(first..).take_while(|run| run.ids.start < ids.end)
    }

    /// How many ids are here and not in `claimed`.
    pub fn unclaimed(&self, claimed: &IdSet) -> u64 {
        let held = claimed.ranges().map(|ids| {
            self.overlapping(ids)
                .map(|run| run.ids.end.min(ids.end) - run.ids.start.max(ids.start))
                .sum::<u64>()
        });
        self.len - held.sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(ids: Range<u64>, file: u64, offset: u64) -> Run {
        let start = Position { file, offset };
        Run {
            ids,
            start,
            end_offset: offset + 100,
            bytes: 100,
            key: None,
            borrowed_files: Vec::new(),
        }
    }

    fn shape(queue: &FlumeEventQueue) -> Vec<(Range<u64>, u64, u64)> {
        queue.runs().map(|run| (run.ids.clone(), run.start.file, run.start.offset)).collect()
    }

    #[test]
    fn neighbouring_commits_merge_within_a_file() {
        let mut queue = FlumeEventQueue::default();
        (0..1000).for_each(|id| queue.push(run(id..id + 1, 1 + id / 500, id * 100)));
        assert_eq!(shape(&queue), [(0..500, 1, 0), (500..1000, 2, 50_000)]);
    }

    #[test]
    fn a_take_out_of_order_leaves_a_hole_and_moves_the_resume_point() {
        let mut queue = FlumeEventQueue::default();
        queue.push(run(0..10, 1, 0));
        queue.push(run(10..20, 2, 0));
        let resume = Position { file: 2, offset: 40 };
        assert_eq!(queue.remove(&Taken { ids: 5..15, resume }), None);
        assert_eq!(shape(&queue), [(0..5, 1, 0), (15..20, 2, 40)]);
        assert_eq!(queue.remove(&Taken { ids: 0..5, resume }), Some(1));
        assert_eq!(queue.len(), 5);
    }
}
