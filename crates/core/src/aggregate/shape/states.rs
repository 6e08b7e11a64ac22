//! Accumulator rows that others are merged into.

use super::{AccumulatorRow, Carried, LONG, Part, Shape, carry, push_words};
use crate::aggregate::{Accumulator, Aggregate, State};

/// The bytes of the variable states in a [`States`]. Small ones lie side by side, and their words are spans. A larger one
/// has a buffer of its own, so that it grows in place, and its word is that one's index with [`BUFFER`] set.
#[derive(Clone, Debug, Default)]
pub struct Held {
    small: Vec<u8>,
    /// How much of `small` no word points to any more.
    unused: usize,
    buffers: Vec<Vec<u8>>,
}

const BUFFER: usize = 1 << 63;
const MOST_SMALL_BYTES: usize = 128;

impl Held {
    #[inline(always)]
    pub(super) fn get(&self, word: usize) -> &[u8] {
        if word & BUFFER != 0 { &self.buffers[word - BUFFER] } else { &self.small[word >> 16..][..word & LONG] }
    }

    /// Returns the word that points to a copy of the bytes.
    #[inline(always)]
    fn add(&mut self, bytes: &[u8]) -> u64 {
        if bytes.len() <= MOST_SMALL_BYTES { carry(&mut self.small, bytes) } else { self.add_buffer(bytes) }
    }

    #[cold]
    fn add_buffer(&mut self, bytes: &[u8]) -> u64 {
        self.buffers.push(bytes.to_vec());
        (BUFFER | (self.buffers.len() - 1)) as u64
    }
}

/// See the module.
#[derive(Clone)]
pub struct States {
    pub shape: Shape,
    words: Vec<u64>,
    held: Held,
    /// Where a small state is merged.
    scratch: Vec<u8>,
}

impl States {
    /// So many rows that have seen nothing, with room for `capacity`.
    pub fn new(shape: &Shape, rows: usize, capacity: usize) -> Self {
        let mut words = vec![0; rows * shape.width];
        words.reserve(capacity.saturating_sub(rows) * shape.width);
        Self { shape: shape.clone(), words, held: Held::default(), scratch: Vec::new() }
    }

    /// The row with that index.
    #[inline]
    pub fn row(&self, index: usize) -> AccumulatorRow<'_> {
        let words = &self.words[index * self.shape.width..][..self.shape.width];
        AccumulatorRow { words, carried: Carried::Held(&self.held) }
    }

    /// Adds a copy of a row at the end.
    #[inline(always)]
    pub fn push(&mut self, from: AccumulatorRow<'_>) {
        let start = self.words.len();
        push_words(&mut self.words, &from.words[..self.shape.width]);
        for (at, _) in &self.shape.variable {
            let bytes = from.state_at(*at).1;
            self.words[start + at + 1] = if bytes.is_empty() { 0 } else { self.held.add(bytes) };
        }
    }

    /// Merges a row into the one with that index.
    #[inline(always)]
    pub fn merge(&mut self, index: usize, from: AccumulatorRow<'_>) {
        let into = &mut self.words[index * self.shape.width..][..self.shape.width];
        match self.shape.parts[..] {
            _ if self.shape.is_all_counts => {
                into.iter_mut().zip(from.words).for_each(|(sum, more)| *sum = sum.wrapping_add(*more))
            }
            [(_, Accumulator::Earliest)] => Accumulator::Earliest.combine(into, from.words),
            _ => self.merge_parts(index, from),
        }
    }

    fn merge_parts(&mut self, index: usize, from: AccumulatorRow<'_>) {
        for part in 0..self.shape.parts.len() {
            let part @ (at, _) = self.shape.parts[part];
            self.merge_part(index, part, from.skip(at));
        }
    }

    /// Merges the state that `from` starts with into one of the shape's parts.
    #[inline(always)]
    pub(crate) fn merge_part(&mut self, index: usize, (at, accumulator): Part, from: AccumulatorRow<'_>) {
        let start = index * self.shape.width + at;
        match accumulator {
            Accumulator::Variable(aggregate) => self.merge_variable(start, aggregate, from.state_at(0)),
            packed => packed.combine(&mut self.words[start..], from.words),
        }
    }

    fn merge_variable(&mut self, at: usize, aggregate: &dyn Aggregate, from: State<'_>) {
        let Self { words, held, scratch, .. } = self;
        let (mut number, word) = (words[at] as i64, words[at + 1] as usize);
        if from.1.is_empty() {
            return;
        } else if word == 0 {
            (number, words[at + 1]) = (from.0, held.add(from.1));
        } else if word & BUFFER != 0 {
            let bytes = &mut held.buffers[word - BUFFER];
            aggregate.merge(&mut number, bytes, from);
        } else {
            let (start, length) = (word >> 16, word & LONG);
            scratch.clear();
            number = aggregate.merge_into((number, &held.small[start..start + length]), from, scratch);
            if scratch.len() == length {
                held.small[start..start + length].copy_from_slice(scratch);
            } else {
                (words[at + 1], held.unused) =
                    (if scratch.is_empty() { 0 } else { held.add(scratch) }, held.unused + length);
            }
        }
        words[at] = number as u64;
        if held.unused > held.small.len() / 4 * 3 + words.len() {
            self.drop_unused();
        }
    }

    #[cold]
    fn drop_unused(&mut self) {
        let Self { shape, words, held, .. } = self;
        let old = std::mem::take(&mut held.small);
        for (row, (at, _)) in itertools::iproduct!((0..words.len()).step_by(shape.width), &shape.variable) {
            if let span @ 1..BUFFER = words[row + at + 1] as usize {
                words[row + at + 1] = carry(&mut held.small, &old[span >> 16..][..span & LONG]);
            }
        }
        held.unused = 0;
    }
}
