//! What a cell holds, and how cells are combined and stored.
//!
//! Stored, a cell is its words as zigzagged LEB128. A carried value is its time, its length, and itself as a row's cell.

use super::Accumulator;
use crate::leb128::{put_number, take_number};
use crate::table::row;

/// Of a carried text. It keeps a value's length within the 16 bits that a word has for it.
pub const MAX_CARRIED_BYTES: usize = 4096;

/// Some accumulators' words, and the buffer that their carried values lie in.
#[derive(Clone, Copy, Debug)]
pub struct Cell<'a> {
    pub words: &'a [u64],
    pub carried: &'a [u8],
}

impl<'a> Cell<'a> {
    pub fn plain(words: &'a [u64]) -> Self {
        Self { words, carried: &[] }
    }

    /// The time and value of the `Carried` whose words start at `at`. The value is empty if there is none.
    #[inline]
    pub fn carried_at(self, at: usize) -> (i64, &'a [u8]) {
        let span = self.words[at + 1] as usize;
        (self.words[at] as i64, &self.carried[span >> 16..][..span & 0xFFFF])
    }

    #[inline]
    pub fn skip(self, words: usize) -> Self {
        Self { words: &self.words[words..], ..self }
    }
}

/// The word that points to what `write` appends.
pub fn carry(carried: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> u64 {
    let start = carried.len();
    write(carried);
    (start << 16 | (carried.len() - start)) as u64
}

/// A copy of a known size needs no call.
#[inline(always)]
pub fn push_words(words: &mut Vec<u64>, more: &[u64]) {
    match *more {
        [a] => words.push(a),
        [a, b] => words.extend([a, b]),
        [a, b, c] => words.extend([a, b, c]),
        [a, b, c, d] => words.extend([a, b, c, d]),
        _ => words.extend_from_slice(more),
    }
}

#[inline]
pub fn put_word(bytes: &mut Vec<u8>, word: u64) {
    put_number(bytes, word << 1 ^ (word as i64 >> 63) as u64);
}

#[inline]
pub fn take_word(bytes: &mut &[u8]) -> Option<u64> {
    take_number(bytes).map(|zigzag| zigzag >> 1 ^ (zigzag & 1).wrapping_neg())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub accumulators: Vec<Accumulator>,
    /// In words.
    pub width: usize,
    is_all_counts: bool,
    /// Where the words of each `Carried` start.
    carried: Vec<usize>,
}

impl Shape {
    pub fn new(accumulators: Vec<Accumulator>) -> Self {
        let (mut width, mut carried) = (0, Vec::new());
        for accumulator in &accumulators {
            carried.extend((*accumulator == Accumulator::Carried).then_some(width));
            width += accumulator.width();
        }
        let is_all_counts = accumulators.iter().all(|accumulator| *accumulator == Accumulator::Count);
        Self { accumulators, width, is_all_counts, carried }
    }

    pub fn from_codes(codes: &[u8]) -> Option<Self> {
        codes.iter().map(|code| Accumulator::from_code(*code)).collect::<Option<_>>().map(Self::new)
    }

    pub fn codes(&self) -> impl Iterator<Item = u8> {
        self.accumulators.iter().map(|accumulator| *accumulator as u8)
    }

    /// Each accumulator, after where its words start.
    pub fn parts(&self) -> impl Iterator<Item = (usize, Accumulator)> {
        let place = |end: &mut usize, accumulator: &Accumulator| {
            Some((std::mem::replace(end, *end + accumulator.width()), *accumulator))
        };
        self.accumulators.iter().scan(0, place)
    }

    /// Adds `from` to the cell in `into` and `carried`. Of two values the later is carried, and then the greater.
    #[inline(always)]
    pub fn combine(&self, into: &mut [u64], carried: &mut Vec<u8>, from: Cell<'_>) {
        match self.accumulators[..] {
            _ if self.is_all_counts => {
                into.iter_mut().zip(from.words).for_each(|(sum, more)| *sum = sum.wrapping_add(*more))
            }
            [Accumulator::Earliest] => Accumulator::Earliest.combine(into, from.words),
            _ => self.combine_any(into, carried, from),
        }
    }

    fn combine_any(&self, into: &mut [u64], carried: &mut Vec<u8>, from: Cell<'_>) {
        for (at, accumulator) in self.parts() {
            if accumulator != Accumulator::Carried {
                accumulator.combine(&mut into[at..], &from.words[at..]);
                continue;
            }
            let ((time, value), (own_time, own)) = (from.carried_at(at), Cell { words: into, carried }.carried_at(at));
            let is_greater = || row::value(value).compare(&row::value(own)).is_some_and(|order| order.is_gt());
            if !value.is_empty() && (own.is_empty() || time > own_time || (time == own_time && is_greater())) {
                if value != own {
                    into[at + 1] = carry(carried, |carried| carried.extend_from_slice(value));
                }
                into[at] = time as u64;
            }
        }
    }

    /// Copies a cell to the end of `words` and `carried`.
    #[inline(always)]
    pub fn append(&self, words: &mut Vec<u64>, carried: &mut Vec<u8>, from: Cell<'_>) {
        let start = words.len();
        push_words(words, &from.words[..self.width]);
        for at in &self.carried {
            words[start + at + 1] = carry(carried, |carried| carried.extend_from_slice(from.carried_at(*at).1));
        }
    }

    pub fn are_equal(&self, a: Cell<'_>, b: Cell<'_>) -> bool {
        self.parts().all(|(at, accumulator)| match accumulator {
            Accumulator::Carried => a.carried_at(at) == b.carried_at(at),
            _ => a.words[at..][..accumulator.width()] == b.words[at..][..accumulator.width()],
        })
    }

    #[inline(always)]
    pub fn put(&self, bytes: &mut Vec<u8>, cell: Cell<'_>) {
        let mut done = 0;
        for at in &self.carried {
            cell.words[done..=*at].iter().for_each(|word| put_word(bytes, *word));
            put_number(bytes, cell.carried_at(*at).1.len() as u64);
            bytes.extend_from_slice(cell.carried_at(*at).1);
            done = at + 2;
        }
        cell.words[done..self.width].iter().for_each(|word| put_word(bytes, *word));
    }

    /// Takes a stored cell off `rest`, which is the end of `whole`. Its carried values stay where they are.
    #[inline(always)]
    pub fn take<'a>(&self, whole: &'a [u8], rest: &mut &[u8], words: &'a mut [u64]) -> Option<Cell<'a>> {
        let mut done = 0;
        for at in &self.carried {
            words[done..=*at].iter_mut().try_for_each(|word| take_word(rest).map(|found| *word = found))?;
            let length = u16::try_from(take_number(rest)?).ok()?;
            words[at + 1] = ((whole.len() - rest.len()) as u64) << 16 | u64::from(length);
            rest.split_off(..usize::from(length))?;
            done = at + 2;
        }
        words[done..].iter_mut().try_for_each(|word| take_word(rest).map(|found| *word = found))?;
        Some(Cell { words, carried: whole })
    }

    /// Writes a cell of the shape `old` in this one. `origins` has the index there of each accumulator that it has.
    pub fn rearrange(&self, words: &mut Vec<u64>, origins: &[Option<usize>], old: &Self, from: &[u64]) {
        words.clear();
        for (accumulator, origin) in self.accumulators.iter().zip(origins) {
            match origin.and_then(|origin| old.parts().nth(origin)) {
                Some((at, _)) => words.extend_from_slice(&from[at..][..accumulator.width()]),
                None => words.resize(words.len() + accumulator.width(), 0),
            }
        }
    }
}
