//! Late changes to a history, of which it is not known yet whether any row refers to their keys. Only the rows can tell,
//! and they are made once for many changes, when days are due to be restated. The days count as stale until then.

use std::collections::BTreeMap;

use crate::calendar::Day;
use crate::period::{Period, Periods};
use crate::table::Generation;

/// Every checkpoint holds them.
pub const MOST_CHANGES: usize = 10_000;

/// Some closed periods that see something else for one key.
#[derive(Clone, Debug, PartialEq)]
pub struct UncheckedChange {
    /// Its index among the model's.
    pub lookup: u32,
    /// See [`hash_of`].
    pub key: u64,
    pub first: Period,
    pub last: Period,
}

/// See the module. Part of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unchecked {
    pub changes: Vec<UncheckedChange>,
    /// The days of their periods, each with the generation of its last change.
    pub days: BTreeMap<Day, Generation>,
    /// That of the last change ever. The page also counts forgotten keys, so it goes by this.
    pub changed: Option<Generation>,
}

/// Of the cells of a history's key.
#[inline]
pub fn hash_of(cells: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(cells)
}

impl Unchecked {
    /// Takes out the `checked` days, and what the changes have of their periods. Returns them with their generations.
    pub fn take(&mut self, periods: &Periods, checked: impl Fn(Day) -> bool) -> Vec<(Day, Generation)> {
        let taken = self.days.extract_if(.., |day, _| checked(*day)).collect();
        self.changes.retain_mut(|change| {
            let left = self.days.range(periods.day_of(change.first)..=periods.day_of(change.last)).map(|(day, _)| *day);
            let Some((first, last)) = left.clone().next().zip(left.clone().next_back()) else { return false };
            change.first = change.first.max(periods.first_from(first));
            change.last = change.last.min(periods.last_through(last));
            true
        });
        taken
    }

    /// The keys that a lookup now sees otherwise in a period.
    pub fn keys(&self, lookup: usize, period: Period) -> hashbrown::HashSet<u64, foldhash::fast::RandomState> {
        let bears = |change: &&UncheckedChange| {
            change.lookup as usize == lookup && (change.first..=change.last).contains(&period)
        };
        self.changes.iter().filter(bears).map(|change| change.key).collect()
    }
}
