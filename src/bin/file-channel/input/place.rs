//! Where in the input an event came from.

use super::source::Source;

/// A line of the input.
#[derive(Clone, Copy)]
pub struct Place {
    pub(super) source: usize,
    pub(super) line: u64,
    /// Under `--resume`, the offset in the file at which the line ends.
    pub(super) end: u64,
}

impl Place {
    pub fn describe(self, sources: &[Source]) -> String {
        format!("{}, line {}", sources[self.source], self.line)
    }
}
