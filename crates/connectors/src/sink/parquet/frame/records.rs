//! Finds the bytes that all values of one width have alike, such as the high ones of a small number.

use std::ops::Range;

/// With fewer, their blocks' headers would take more than the matches save.
const FEWEST_RECORDS: usize = 16;

/// The format has no shorter match.
const SHORTEST_MATCH: usize = 3;

/// A part of a page in which each value, or each row's levels, takes `width` bytes.
pub struct Records {
    pub bytes: Range<usize>,
    pub width: usize,
}

/// From `start` on and once in every `width` bytes up to `end`, `length` bytes repeat those `width` before them.
pub(super) struct Repeat {
    pub start: usize,
    pub length: usize,
    pub width: usize,
    pub end: usize,
}

impl Records {
    /// Of this many bytes at most.
    pub const MOST_WIDTH: usize = 68;

    /// The longest.
    pub(super) fn repeat_in(&self, page: &[u8]) -> Option<Repeat> {
        let (bytes, width) = (&page[self.bytes.clone()], self.width);
        if !(1..=Self::MOST_WIDTH).contains(&width) || bytes.len() < FEWEST_RECORDS * width {
            return None;
        }
        // Several records at a time, to fill the processor's vectors.
        let first = bytes[..width].repeat(FEWEST_RECORDS);
        let mut changed = vec![0; first.len()];
        for some in bytes.chunks(first.len()) {
            changed.iter_mut().zip(some.iter().zip(&first)).for_each(|(bits, (own, first))| *bits |= own ^ first);
        }
        let is_constant = (0..width).map(|at| changed[at..].iter().step_by(width).all(|bits| *bits == 0));
        // A stretch may go on from one record's end into the next.
        let stretches = is_constant.cycle().take(2 * width).scan(0, |length, is_constant| {
            *length = if is_constant { width.min(*length + 1) } else { 0 };
            Some(*length)
        });
        let (last, length) = stretches.enumerate().min_by_key(|(_, length)| width - length)?;
        let start = self.bytes.start + width + last + 1 - length;
        (length >= SHORTEST_MATCH.min(width)).then_some(Repeat { start, length, width, end: self.bytes.end })
    }
}
