//! One period's accumulator rows of some keys, with each accumulator's states side by side. A pass over one metric then
//! reads only that one's.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::accumulators::{Block, DAMAGED};
use crate::aggregate::shape::{AccumulatorRow, Part, RowWriter, Shape, push_words, span};
use crate::model::key::Key;
use crate::model::key_slots::{Home, KeySlots, PREFETCHED_KEYS};
use crate::short::append;

/// See the module.
#[derive(Default)]
pub(crate) struct PeriodRows {
    /// The rows of the series that are active, ascending.
    pub rows: Vec<u32>,
    /// A column for each accumulator.
    words: Vec<u64>,
    carried: Vec<u8>,
}

impl PeriodRows {
    pub const NONE: Self = Self { rows: Vec::new(), words: Vec::new(), carried: Vec::new() };

    /// The states of one accumulator from the one with index `from` on, each after its row.
    #[inline]
    pub fn states_from(
        &self,
        (at, accumulator): Part,
        from: usize,
    ) -> impl Iterator<Item = (usize, AccumulatorRow<'_>)> {
        let (count, width) = (self.rows.len(), accumulator.width());
        let column = self.words[at * count..][from * width..count * width].chunks_exact(width);
        self.rows[from..]
            .iter()
            .zip(column)
            .map(|(row, words)| (*row as usize, AccumulatorRow::new(words, &self.carried)))
    }

    /// All of them.
    #[inline]
    pub fn states(&self, part: Part) -> impl Iterator<Item = (usize, AccumulatorRow<'_>)> {
        self.states_from(part, 0)
    }

    /// The first word of each of them.
    #[inline]
    pub fn first_words(&self, part @ (at, accumulator): Part) -> Cow<'_, [u64]> {
        match accumulator.width() {
            1 => self.words[at * self.rows.len()..][..self.rows.len()].into(),
            _ => self.states(part).map(|(_, state)| state.words[0]).collect(),
        }
    }

    /// The one with that index.
    #[inline]
    pub fn state(&self, (at, accumulator): Part, index: usize) -> AccumulatorRow<'_> {
        AccumulatorRow::new(&self.words[at * self.rows.len() + index * accumulator.width()..], &self.carried)
    }

    /// Each row, and whether its state of an accumulator has seen a value.
    #[inline]
    pub fn have_seen(&self, part: Part) -> impl Iterator<Item = (usize, bool)> {
        self.states(part).map(move |(row, state)| (row, part.1.has_seen_any(state)))
    }

    /// Appends the column of a count.
    pub fn add_counts(&mut self, counts: impl Iterator<Item = u64>) {
        self.words.extend(counts);
    }
}

/// Takes the blocks of one period after another. A key may be in them any number of times.
pub(super) struct PeriodReader<'a> {
    shape: &'a Shape,
    /// In the order that they came.
    words: Vec<u64>,
    carried: Vec<u8>,
    /// By row of the series: a bit that says that it is present, and then where its first accumulator row starts.
    present: Vec<u64>,
    starts: Vec<u32>,
    /// The first and a further accumulator row of a key, whose variable states are still to be merged.
    repeats: Vec<(u32, u32)>,
}

impl<'a> PeriodReader<'a> {
    /// For a series with so many rows.
    pub fn new(shape: &'a Shape, rows: usize) -> Self {
        let (present, starts) = (vec![0; rows.div_ceil(64)], vec![0; rows]);
        Self { shape, words: Vec::new(), carried: Vec::new(), present, starts, repeats: Vec::new() }
    }

    /// Takes the rows of a block's keys, which have their row of the series in `slots`. `pass_over` gets the others.
    #[inline]
    pub fn add(&mut self, block: &Block<'_>, slots: &KeySlots, mut pass_over: impl FnMut(Key<'_>)) -> Result<()> {
        let Self { shape, words, carried, present, starts, repeats } = self;
        ensure!(block.shape.width == shape.width, DAMAGED);
        let (mut end, before) = (words.len(), carried.len());
        let (whole, mut rest) = if shape.variable.is_empty() {
            (block.body, block.body)
        } else {
            carried.extend_from_slice(block.body);
            (&carried[..], &carried[before..])
        };
        words.resize(end + block.rows * shape.width, 0);
        let (first, width) = (end, shape.width);
        let mut keys = [(Key::from_bytes(&[]), Home::default()); PREFETCHED_KEYS];
        for done in (0..block.rows).step_by(PREFETCHED_KEYS) {
            let (keys, from) = (&mut keys[..PREFETCHED_KEYS.min(block.rows - done)], end);
            for (at, (key, home)) in keys.iter_mut().enumerate() {
                *key = Key::take_with_length(&mut rest).context(DAMAGED)?;
                *home = slots.prefetch(*key);
                shape.take(whole, &mut rest, &mut words[from + at * width..][..width]).context(DAMAGED)?;
            }
            for (own, (key, home)) in keys.iter().enumerate().map(|(at, key)| (from + at * width, *key)) {
                let Some(row) = slots.slot_from(home, key) else {
                    pass_over(key);
                    continue;
                };
                if own != end {
                    words.copy_within(own..own + width, end);
                }
                if present[row / 64] >> (row % 64) & 1 == 0 {
                    present[row / 64] |= 1 << (row % 64);
                    (starts[row], end) = (end as u32, end + width);
                    continue;
                }
                let (earlier, own) = words.split_at_mut(end);
                for (at, packed) in shape.parts.iter().filter(|(_, accumulator)| accumulator.variable().is_none()) {
                    packed.combine(&mut earlier[starts[row] as usize + at..], &own[*at..]);
                }
                if !shape.variable.is_empty() {
                    repeats.push((starts[row], end as u32));
                    end += width;
                }
            }
        }
        words.truncate(end);
        carried.truncate(if end == first { before } else { usize::MAX });
        Ok(())
    }

    fn merge_repeats(&mut self) {
        let Self { shape, words, carried, repeats, .. } = self;
        let mut merged = Vec::new();
        repeats.sort_unstable();
        for (same, (at, aggregate)) in itertools::iproduct!(repeats.chunk_by(|a, b| a.0 == b.0), &shape.variable) {
            let starts = [same[0].0].into_iter().chain(same.iter().map(|(_, further)| *further));
            let all = AccumulatorRow::new(words, carried);
            let mut states = Vec::from_iter(starts.map(|start| all.state_at(start as usize + at)));
            let (number, before) = (aggregate.merge_settled(&mut states, &mut merged), carried.len());
            carried.append(&mut merged);
            words[same[0].0 as usize + at..][..2].copy_from_slice(&[number as u64, span(carried, before)]);
        }
        repeats.clear();
    }

    /// What it has taken since the last call, with room for so many more words in each row.
    pub fn finish(&mut self, more_words: usize) -> PeriodRows {
        self.merge_repeats();
        let mut rows = Vec::with_capacity(self.present.iter().map(|bits| bits.count_ones() as usize).sum());
        for (first, mut bits) in (0..).step_by(64).zip(self.present.iter_mut().map(std::mem::take)) {
            while bits != 0 {
                rows.push(first + bits.trailing_zeros());
                bits &= bits - 1;
            }
        }
        let starts = Vec::from_iter(rows.iter().map(|row| self.starts[*row as usize] as usize));
        let (all, variable) = (AccumulatorRow::new(&self.words, &self.carried), &self.shape.variable);
        let size = |start: &usize| variable.iter().map(|(at, _)| all.bytes_at(start + at)).sum::<usize>();
        // A short copy runs a little past its end.
        let mut carried =
            Vec::with_capacity(if variable.is_empty() { 0 } else { 16 + starts.iter().map(size).sum::<usize>() });
        let mut words = Vec::with_capacity(rows.len() * (self.shape.width + more_words));
        for (at, accumulator) in &self.shape.parts {
            match (accumulator.variable(), accumulator.width()) {
                (None, 1) => words.extend(starts.iter().map(|start| all.words[start + at])),
                (None, width) => {
                    starts.iter().for_each(|start| push_words(&mut words, &all.words[start + at..][..width]))
                }
                _ => {
                    for (number, state) in starts.iter().map(|start| all.state_at(start + at)) {
                        (&mut words, &mut carried).variable(|bytes| (append(bytes, state), number).1);
                    }
                }
            }
        }
        self.words.clear();
        self.carried.clear();
        PeriodRows { rows, words, carried }
    }
}
