//! The ledger of some keys over a range of periods, read into memory for rendering.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::{ArrayRef, Int64Array};

use super::Cumulative;
use super::cells::{Block, CellTable};
use super::fold::new_roster;
use super::knowledge::Knowledge;
use super::past::Past;
use super::shape::Cell;
use crate::model::key::{Key, KeyList};
use crate::period::Period;
use crate::table::arrow;

/// A row is a key's rank in key order.
pub struct History {
    /// `Period::MIN` for a key that is older than the state knows.
    pub firsts: Vec<Period>,
    pub start: Period,
    pub end: Period,
    pub knowledge: Knowledge,
    /// Each row before `start`, as far as the model needs it.
    pub before: Lifetimes,
    /// Words per cell.
    width: usize,
    periods: Vec<PeriodCells>,
    carried: Vec<u8>,
    keys: Keys,
}

/// Per row: its last active period, and a cell that sums up all its periods, if the model shows any of that.
#[derive(Clone)]
pub struct Lifetimes {
    pub last: Vec<Period>,
    words: Vec<u64>,
    carried: Vec<u8>,
}

enum Keys {
    Numbers(Vec<i64>),
    Others(KeyList),
}

/// One period's cells, in no order.
#[derive(Default)]
struct PeriodCells {
    rows: Vec<u32>,
    words: Vec<u64>,
}

impl Lifetimes {
    #[inline]
    pub fn add(&mut self, model: &Cumulative, row: usize, last: Period, cell: Cell<'_>) {
        self.last[row] = self.last[row].max(last);
        if let Some(words) = self.words.get_mut(row * model.shape.width..(row + 1) * model.shape.width) {
            model.shape.combine(words, &mut self.carried, cell);
        }
    }

    #[inline]
    pub fn cell(&self, model: &Cumulative, row: usize) -> Cell<'_> {
        Cell { words: &self.words[row * model.shape.width..], carried: &self.carried }
    }
}

impl History {
    /// Empty outside the range.
    fn cells(&self, period: Period) -> &PeriodCells {
        static NONE: PeriodCells = PeriodCells { rows: Vec::new(), words: Vec::new() };
        usize::try_from(period - self.start).ok().and_then(|at| self.periods.get(at)).unwrap_or(&NONE)
    }

    /// Each cell of a period, after its row.
    #[inline]
    pub fn cells_in(&self, period: Period) -> impl Iterator<Item = (usize, Cell<'_>)> {
        let PeriodCells { rows, words } = self.cells(period);
        let cell = move |at: usize| Cell { words: &words[at * self.width..][..self.width], carried: &self.carried };
        rows.iter().enumerate().map(move |(at, row)| (*row as usize, cell(at)))
    }

    pub fn key_columns(&self, model: &Cumulative, rows: &[u32]) -> Vec<ArrayRef> {
        match &self.keys {
            Keys::Numbers(keys) => {
                vec![Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| keys[*row as usize])))]
            }
            Keys::Others(keys) => {
                let values = |part| rows.iter().map(move |row| model.key.value_of(keys.get(*row as usize), part));
                model.key.fields().enumerate().map(|(part, field)| arrow::array(field.of, values(part))).collect()
            }
        }
    }
}

/// Takes the roster, then the ledger's blocks.
pub struct HistoryBuilder<'a> {
    model: &'a Cumulative,
    roster: CellTable,
    history: History,
}

impl<'a> HistoryBuilder<'a> {
    /// For the keys in `roster` that have begun by the end of `periods`.
    pub fn new(
        model: &'a Cumulative,
        knowledge: &Knowledge,
        roster: &CellTable,
        periods: RangeInclusive<Period>,
    ) -> Self {
        let (start, end) = periods.into_inner();
        let first = |slot: &usize| Period::from_word(roster.cell(*slot).words[0]);
        let mut slots: Vec<usize> = (0..roster.len()).filter(|slot| first(slot) <= end).collect();
        let key = |slot: &usize| roster.keys.get(*slot);
        if model.key.is_one_number() {
            slots.sort_by_cached_key(|slot| key(slot).to_int());
        } else {
            slots.sort_unstable_by(|a, b| key(a).with_bytes(|a| key(b).with_bytes(|b| a.cmp(b))));
        }
        let mut sorted = new_roster(slots.len());
        slots.iter().for_each(|slot| sorted.add(key(slot), roster.cell(*slot)));
        let sure = |first: Period| if Some(first) == knowledge.unsure_first { Period::MIN } else { first };
        let lifetime_words = if model.shows_lifetime_cells() { slots.len() * model.shape.width } else { 0 };
        let history = History {
            firsts: slots.iter().map(first).map(sure).collect(),
            start,
            end,
            knowledge: knowledge.clone(),
            before: Lifetimes { last: vec![Period::MIN; slots.len()], words: vec![0; lifetime_words], carried: vec![] },
            width: model.shape.width,
            periods: start.through(end).map(|_| PeriodCells::default()).collect(),
            carried: Vec::new(),
            keys: Keys::Numbers(Vec::new()),
        };
        Self { model, roster: sorted, history }
    }

    /// Adds the block's cells for which `wanted` holds. The roster must have all of those.
    pub fn add(&mut self, period: Period, block: &Block<'_>, wanted: impl Fn(Key<'_>) -> bool) -> Result<()> {
        if period < self.history.start {
            return block.for_each(|key, cell| self.add_past(key, Past::of_one(period, cell)));
        }
        let History { periods, carried, start, .. } = &mut self.history;
        let (cells, mut unknown) = (&mut periods[(period - *start) as usize], false);
        block.for_each(|key, cell| match self.roster.slot_of(key) {
            Some(row) => {
                cells.rows.push(row as u32);
                self.model.shape.append(&mut cells.words, carried, cell);
            }
            None => unknown |= wanted(key),
        })?;
        ensure!(
            !unknown,
            "the state has a key on {} that its roster lacks; rebuild it with `dayroll backfill --replay`",
            self.model.periods.day_of(period)
        );
        Ok(())
    }

    pub fn add_past(&mut self, key: Key<'_>, past: Past<'_>) {
        if let Some(row) = self.roster.slot_of(key) {
            self.history.before.add(self.model, row, past.last, past.metrics);
        }
    }

    pub fn finish(self) -> History {
        let keys = match self.model.key.is_one_number() {
            true => Keys::Numbers(self.roster.iter().map(|(key, _)| key.to_int()).collect()),
            false => Keys::Others(self.roster.keys),
        };
        History { keys, ..self.history }
    }
}
