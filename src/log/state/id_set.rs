//! A set of event ids, kept as ranges.

use std::ops::Range;

/// Sorted ranges that neither overlap nor touch.
#[derive(Debug, Clone, Default)]
pub(crate) struct IdSet(Vec<Range<u64>>);

impl IdSet {
    pub fn ranges(&self) -> impl Iterator<Item = &Range<u64>> {
        self.0.iter()
    }

    pub fn insert(&mut self, ids: Range<u64>) {
        if ids.is_empty() {
            return;
        }
        let first = self.0.partition_point(|range| range.end < ids.start);
        let end = self.0.partition_point(|range| range.start <= ids.end);
        let touching = self.0[first..end].iter();
        let merged = touching.fold(ids, |a, b| a.start.min(b.start)..a.end.max(b.end));
        self.0.splice(first..end, [merged]);
    }

    pub fn remove(&mut self, ids: Range<u64>) {
        let first = self.0.partition_point(|range| range.end <= ids.start);
        let end = self.0.partition_point(|range| range.start < ids.end);
        if first < end && !ids.is_empty() {
            let left_over = [self.0[first].start..ids.start, ids.end..self.0[end - 1].end];
            self.0.splice(first..end, left_over.into_iter().filter(|range| !range.is_empty()));
        }
    }

    /// The first stretch of ids, from `from` on, that is not in the set.
    pub fn gap_from(&self, from: u64) -> Range<u64> {
        let next = self.0.partition_point(|range| range.start <= from);
        let start = next.checked_sub(1).map_or(from, |before| self.0[before].end.max(from));
        start..self.0.get(next).map_or(u64::MAX, |range| range.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_bitmap() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut set, mut bitmap) = (IdSet::default(), [false; 64]);
        for _ in 0..5000 {
            let (start, adding) = (rng.u64(..50), rng.bool());
            let ids = start..start + rng.u64(..10);
            ids.clone().for_each(|id| bitmap[id as usize] = adding);
            if adding {
                set.insert(ids)
            } else {
                set.remove(ids)
            }

            let from = rng.usize(..60);
            let start = (from..64).find(|id| !bitmap[*id]).unwrap();
            let end = (start..64).find(|id| bitmap[*id]).map_or(u64::MAX, |id| id as u64);
            assert_eq!(set.gap_from(from as u64), start as u64..end);
        }
    }
}
