//! An accumulator row is the states of several aggregates side by side. This is how rows are held and stored.
//!
//! Stored, a row is its words as zigzagged LEB128. A variable state is its number, its length and its bytes.

mod states;
mod writer;

use std::cmp::Ordering;

use self::states::Held;
pub use self::states::States;
pub(crate) use self::writer::RowWriter;
use super::accumulator::Words;
use super::{Accumulator, Aggregate, State};
use crate::leb128::{put_bytes, put_number, take_bytes, take_number};
use crate::short::append;

/// A span is a start, and 16 bits of length. This one says that the length comes first in the bytes, as LEB128.
const LONG: usize = 0xFFFF;

/// Some accumulators' words, and where the bytes of their variable states lie.
#[derive(Clone, Copy, Debug)]
pub struct AccumulatorRow<'a> {
    pub words: &'a [u64],
    pub carried: Carried<'a>,
}

/// What the second word of a variable state points into. Zero stands for no bytes.
#[derive(Clone, Copy, Debug)]
pub enum Carried<'a> {
    /// The word is a span.
    Spans(&'a [u8]),
    Held(&'a Held),
}

impl<'a> AccumulatorRow<'a> {
    /// Of words whose spans point into `carried`.
    pub fn new(words: &'a [u64], carried: &'a [u8]) -> Self {
        Self { words, carried: Carried::Spans(carried) }
    }

    /// Of words that point to no bytes.
    #[inline]
    pub fn plain(words: &'a [u64]) -> Self {
        Self::new(words, &[])
    }

    /// The variable state whose words start at `at`.
    #[inline(always)]
    pub(crate) fn state_at(self, at: usize) -> State<'a> {
        let bytes = match (self.carried, self.words[at + 1] as usize) {
            (_, 0) => &[],
            (Carried::Held(held), word) => held.get(word),
            (Carried::Spans(all), span) if span & LONG < LONG => &all[span >> 16..][..span & LONG],
            (Carried::Spans(all), span) => take_bytes(&mut &all[span >> 16..]).expect("it was measured"),
        };
        (self.words[at] as i64, bytes)
    }

    /// The size of the variable state whose words start at `at`.
    #[inline(always)]
    pub fn bytes_at(self, at: usize) -> usize {
        self.state_at(at).1.len()
    }

    /// Without so many leading words.
    #[inline]
    pub fn skip(self, words: usize) -> Self {
        Self { words: &self.words[words..], ..self }
    }
}

/// The word that points to the bytes from `start` on.
#[inline(always)]
pub(crate) fn span(carried: &mut Vec<u8>, start: usize) -> u64 {
    #[cold]
    fn put_length_first(carried: &mut Vec<u8>, start: usize, length: usize) {
        put_number(carried, length as u64);
        carried[start..].rotate_left(length);
    }
    let length = carried.len() - start;
    if length >= LONG {
        put_length_first(carried, start, length);
    }
    (start << 16 | length.min(LONG)) as u64
}

/// Appends a state's bytes, and returns the word that points to them.
#[inline(always)]
fn carry(carried: &mut Vec<u8>, bytes: &[u8]) -> u64 {
    append(carried, bytes);
    span(carried, carried.len() - bytes.len())
}

/// A copy of a known size needs no call.
#[inline(always)]
pub(crate) fn push_words(words: &mut Vec<u64>, more: &[u64]) {
    match *more {
        [a] => words.push(a),
        [a, b] => words.extend([a, b]),
        [a, b, c] => words.extend([a, b, c]),
        [a, b, c, d] => words.extend([a, b, c, d]),
        _ => words.extend_from_slice(more),
    }
}

/// Appends a word as zigzagged LEB128.
#[inline(always)]
pub(crate) fn put_word(bytes: &mut Vec<u8>, word: u64) {
    put_number(bytes, word << 1 ^ (word as i64 >> 63) as u64);
}

/// Takes off what [`put_word`] appended.
#[inline(always)]
pub(crate) fn take_word(bytes: &mut &[u8]) -> Option<u64> {
    take_number(bytes).map(|zigzag| zigzag >> 1 ^ (zigzag & 1).wrapping_neg())
}

/// Takes off so many words, or zeros where they are cut short.
#[inline(always)]
pub(super) fn take_words(bytes: &mut &[u8], count: usize) -> Words {
    let mut word = |at: usize| if at < count { take_word(bytes).unwrap_or(0) } else { 0 };
    [word(0), word(1), word(2), word(3)]
}

/// An accumulator, after where its words start.
pub type Part = (usize, Accumulator);

/// The accumulators of a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub parts: Vec<Part>,
    /// In words.
    pub width: usize,
    /// The parts that are not packed.
    pub variable: Vec<(usize, &'static dyn Aggregate)>,
    is_all_counts: bool,
}

impl Shape {
    /// Lays the accumulators out in this order.
    pub fn new(accumulators: impl IntoIterator<Item = Accumulator>) -> Self {
        let mut shape = Self { parts: Vec::new(), width: 0, variable: Vec::new(), is_all_counts: true };
        for accumulator in accumulators {
            if let Accumulator::Variable(aggregate) = accumulator {
                shape.variable.push((shape.width, aggregate));
            }
            shape.parts.push((shape.width, accumulator));
            shape.width += accumulator.width();
            shape.is_all_counts &= matches!(accumulator, Accumulator::Count);
        }
        shape
    }

    /// Copies a row to the end of `words` and `carried`.
    #[inline(always)]
    pub(crate) fn append(&self, words: &mut Vec<u64>, carried: &mut Vec<u8>, from: AccumulatorRow<'_>) {
        let start = words.len();
        push_words(words, &from.words[..self.width]);
        if !self.variable.is_empty() {
            self.append_variable(&mut words[start..], carried, from);
        }
    }

    /// `words` are a copy of the row's. Its states mostly lie close together, and are then copied at once.
    fn append_variable(&self, words: &mut [u64], carried: &mut Vec<u8>, from: AccumulatorRow<'_>) {
        let (mut start, mut end, mut used) = (usize::MAX, 0, 0);
        for span in self.variable.iter().map(|(at, _)| words[at + 1] as usize).filter(|span| span & LONG > 0) {
            (start, end, used) = (start.min(span >> 16), end.max((span >> 16) + (span & LONG)), used + (span & LONG));
        }
        let (Carried::Spans(all), true) = (from.carried, (1..LONG).contains(&used) && end - start <= 2 * used) else {
            return self.variable.iter().for_each(|(at, _)| words[at + 1] = carry(carried, from.state_at(*at).1));
        };
        let shift = (carried.len() as u64).wrapping_sub(start as u64) << 16;
        carried.extend_from_slice(&all[start..end]);
        for (at, _) in &self.variable {
            words[at + 1] = if words[at + 1] as usize & LONG > 0 { words[at + 1].wrapping_add(shift) } else { 0 };
        }
    }

    /// An order of the states themselves, which says nothing of their results.
    pub fn compare(&self, a: AccumulatorRow<'_>, b: AccumulatorRow<'_>) -> Ordering {
        let compare = |&(at, accumulator): &Part| match accumulator {
            Accumulator::Variable(_) => a.state_at(at).cmp(&b.state_at(at)),
            _ => a.words[at..][..accumulator.width()].cmp(&b.words[at..][..accumulator.width()]),
        };
        self.parts.iter().map(compare).fold(Ordering::Equal, Ordering::then)
    }

    /// Appends a row's stored form.
    #[inline(always)]
    pub(crate) fn put(&self, bytes: &mut Vec<u8>, row: AccumulatorRow<'_>) {
        let mut done = 0;
        for (at, aggregate) in &self.variable {
            row.words[done..*at].iter().for_each(|word| put_word(bytes, *word));
            let state = row.state_at(*at);
            let (number, state) = if state.1.is_empty() { (state.0, state.1.into()) } else { aggregate.settle(state) };
            put_word(bytes, number as u64);
            put_bytes(bytes, &state);
            done = at + 2;
        }
        row.words[done..self.width].iter().for_each(|word| put_word(bytes, *word));
    }

    /// Takes a stored row off `rest`, which is the end of `whole`. Its variable states stay where they are.
    #[inline(always)]
    pub(crate) fn take<'a>(
        &self,
        whole: &'a [u8],
        rest: &mut &[u8],
        words: &'a mut [u64],
    ) -> Option<AccumulatorRow<'a>> {
        let mut done = 0;
        for (at, _) in &self.variable {
            words[done..=*at].iter_mut().try_for_each(|word| take_word(rest).map(|found| *word = found))?;
            let (start, length) = (whole.len() - rest.len(), take_bytes(rest)?.len());
            let start = if length < LONG { whole.len() - rest.len() - length } else { start };
            (words[at + 1], done) = ((start << 16 | length.min(LONG)) as u64, at + 2);
        }
        words[done..].iter_mut().try_for_each(|word| take_word(rest).map(|found| *word = found))?;
        Some(AccumulatorRow::new(words, whole))
    }

    /// Merges a stored row into the words of another. The shape has no variable state.
    #[inline(always)]
    pub(crate) fn add_stored(&self, into: &mut [u64], mut stored: &[u8]) {
        if self.is_all_counts {
            return into.iter_mut().for_each(|sum| *sum = sum.wrapping_add(take_word(&mut stored).unwrap_or(0)));
        }
        for (at, accumulator) in &self.parts {
            accumulator.combine(&mut into[*at..], &take_words(&mut stored, accumulator.width()));
        }
    }

    /// Appends the stored row that some stored rows come to. It uses them up.
    pub(crate) fn merge_stored<'a>(&self, rows: &mut [&'a [u8]], states: &mut Vec<State<'a>>, bytes: &mut Vec<u8>) {
        for (_, accumulator) in &self.parts {
            let Some(aggregate) = accumulator.variable() else {
                let width = accumulator.width();
                let mut all = take_words(&mut rows[0], width);
                rows[1..].iter_mut().for_each(|row| accumulator.combine(&mut all, &take_words(row, width)));
                bytes.packed(&all[..width]);
                continue;
            };
            states.clear();
            states.extend(
                rows.iter_mut().map(|row| (take_word(row).unwrap_or(0) as i64, take_bytes(row).unwrap_or(&[]))),
            );
            bytes.variable(|bytes| aggregate.merge_settled(states, bytes));
        }
    }

    /// Writes a row of the shape `old` in this one. `origins` has the index there of each accumulator that it has.
    pub fn rearrange(&self, words: &mut Vec<u64>, origins: &[Option<usize>], old: &Self, from: &[u64]) {
        words.clear();
        for ((_, accumulator), origin) in self.parts.iter().zip(origins) {
            match origin.and_then(|origin| old.parts.get(origin)) {
                Some((at, _)) => words.extend_from_slice(&from[*at..][..accumulator.width()]),
                None => words.resize(words.len() + accumulator.width(), 0),
            }
        }
    }
}
