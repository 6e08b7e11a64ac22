//! The ledger of some keys over a range of days, read into memory for rendering.

use anyhow::{Result, ensure};
use arrow_array::{ArrayRef, Int64Array};

use super::Cumulative;
use super::accumulator::total_width;
use super::cells::{Block, CellTable};
use super::fold::{new_roster, roster_day};
use crate::calendar::Day;
use crate::model::key::{Key, KeyList};
use crate::table::arrow;
use crate::value::Type;

/// A row is a key's rank in key order.
pub struct History {
    pub first_days: Vec<Day>,
    pub start: Day,
    pub end: Day,
    /// Words per cell.
    pub width: usize,
    days: Vec<DayCells>,
    keys: Keys,
}

enum Keys {
    Numbers(Vec<i64>),
    Texts(KeyList),
}

/// One day's cells, in no order.
#[derive(Default)]
pub struct DayCells {
    pub rows: Vec<u32>,
    pub words: Vec<u64>,
}

impl History {
    /// Empty outside the range.
    pub fn cells(&self, day: Day) -> &DayCells {
        static NONE: DayCells = DayCells { rows: Vec::new(), words: Vec::new() };
        usize::try_from(day - self.start).ok().and_then(|at| self.days.get(at)).unwrap_or(&NONE)
    }

    /// Each cell of a day as its row and its words from `offset` on.
    #[inline]
    pub fn words_on(&self, day: Day, offset: usize) -> impl Iterator<Item = (usize, &[u64])> {
        let cells = self.cells(day);
        cells.rows.iter().enumerate().map(move |(at, row)| (*row as usize, &cells.words[at * self.width + offset..]))
    }

    pub fn key_column(&self, rows: &[u32]) -> ArrayRef {
        match &self.keys {
            Keys::Numbers(keys) => {
                std::sync::Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| keys[*row as usize])))
            }
            Keys::Texts(keys) => {
                arrow::array(Type::Text, rows.iter().map(|row| keys.get(*row as usize).to_value(Type::Text)))
            }
        }
    }
}

/// Takes the roster's blocks, then the ledger's.
pub struct HistoryBuilder {
    roster: CellTable,
    history: History,
}

impl HistoryBuilder {
    /// For the days from `start` to `end`, and the keys in `roster` that have begun by then.
    pub fn new(model: &Cumulative, roster: &CellTable, start: Day, end: Day) -> Self {
        let mut slots: Vec<usize> = (0..roster.len()).filter(|slot| roster_day(roster.words(*slot)) <= end).collect();
        let key = |slot: &usize| roster.keys.get(*slot);
        if model.key_type == Type::Int {
            slots.sort_by_cached_key(|slot| key(slot).to_int());
        } else {
            slots.sort_unstable_by(|a, b| key(a).with_bytes(|a| key(b).with_bytes(|b| a.cmp(b))));
        }
        let mut sorted = new_roster(slots.len());
        slots.iter().for_each(|slot| sorted.add(key(slot), roster.words(*slot)));
        let history = History {
            first_days: slots.iter().map(|slot| roster_day(roster.words(*slot))).collect(),
            start,
            end,
            width: total_width(&model.accumulators()),
            days: start.through(end).map(|_| DayCells::default()).collect(),
            keys: if model.key_type == Type::Int { Keys::Numbers(Vec::new()) } else { Keys::Texts(KeyList::default()) },
        };
        Self { roster: sorted, history }
    }

    /// Adds the block's cells for which `wanted` holds. The roster must have all of those.
    pub fn add(&mut self, day: Day, block: &Block<'_>, wanted: impl Fn(Key<'_>) -> bool) -> Result<()> {
        let (cells, mut unknown) = (&mut self.history.days[(day - self.history.start) as usize], false);
        block.for_each(|key, words| match self.roster.slot_of(key) {
            Some(row) => {
                cells.rows.push(row as u32);
                cells.words.extend_from_slice(words);
            }
            None => unknown |= wanted(key),
        })?;
        ensure!(
            !unknown,
            "the state has a key on {day} that its roster lacks; rebuild it with `dayroll backfill --replay`"
        );
        Ok(())
    }

    pub fn finish(mut self) -> History {
        match &mut self.history.keys {
            Keys::Numbers(keys) => keys.extend((0..self.roster.len()).map(|row| self.roster.keys.get(row).to_int())),
            Keys::Texts(keys) => *keys = self.roster.keys,
        }
        self.history
    }
}
