//! A cumulative model's blocks in RocksDB: the ledger by (day, bucket), and the roster by bucket.
//! Writing is a merge, so new cells never have to read the old ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use rayon::prelude::*;
use rocksdb::WriteBatch;

use super::event_ids::{EventIds, Sifted};
use super::shards::{Shards, Space};
use crate::calendar::Day;
use crate::model::cumulative::cells::{Block, CellTable};
use crate::model::cumulative::fold::{Folded, new_roster, roster_day, roster_words};
use crate::model::cumulative::timeline::{Timeline, Touched};
use crate::model::cumulative::{Cumulative, History, HistoryBuilder};
use crate::model::key::{Key, Place};

#[derive(Clone, Copy)]
pub struct Ledger<'a> {
    pub shards: &'a Shards,
    pub id: u16,
}

/// What came of writing one shard's fold.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Added {
    /// The days that got cells.
    pub days: Vec<Day>,
    /// The closed ones among them, ascending.
    pub late: Vec<Touched>,
    pub duplicates: BTreeMap<Day, u64>,
}

impl<'a> Ledger<'a> {
    pub fn event_ids(&self) -> EventIds<'a> {
        EventIds { shards: self.shards, id: self.id }
    }

    fn day_key(&self, day: Day, bucket: u8) -> Vec<u8> {
        Space::Ledger.key(self.id, &[&day.to_sortable(), &[bucket]])
    }

    fn roster_key(&self, bucket: u8) -> Vec<u8> {
        Space::Roster.key(self.id, &[&[bucket]])
    }

    fn scan_roster(
        &self,
        shard: usize,
        buckets: RangeInclusive<u8>,
        mut take: impl FnMut(u8, Block<'_>) -> Result<()>,
    ) -> Result<()> {
        let after = Space::Roster.key(self.id, &[&[*buckets.end(), 0]]);
        self.shards
            .scan(shard, &self.roster_key(*buckets.start()), after, |key, block| take(key[0], Block::open(block)?))
    }

    fn scan_days(
        &self,
        shard: usize,
        days: RangeInclusive<Day>,
        buckets: RangeInclusive<u8>,
        mut take: impl FnMut(Day, u8, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (first, after) = (self.day_key(*days.start(), *buckets.start()), self.day_key(*days.end() + 1, 0));
        let Some(mut cursor) = self.shards.cursor(shard, &first, after)? else { return Ok(()) };
        while let Some((key, block)) = cursor.item() {
            let (day, bucket) =
                key[Space::PREFIX_BYTES..].split_first_chunk().context("a key of the state is damaged")?;
            let (day, bucket) = (Day::from_sortable(*day), bucket[0]);
            if buckets.contains(&bucket) {
                take(day, bucket, block)?;
                cursor.next();
            } else {
                cursor.seek(self.day_key(day + i32::from(bucket > *buckets.end()), *buckets.start()));
            }
        }
        cursor.status().context("cannot read the state")
    }

    pub fn add(&self, model: &Cumulative, shard: usize, folded: Folded, timeline: &Timeline) -> Result<Added> {
        let Sifted { cells, corrected, duplicates } = match model.dedupe {
            Some(_) => self.event_ids().sift(model, shard, &folded.records)?,
            None => Sifted { cells: folded.days, ..Sifted::default() },
        };
        let days = cells.keys().copied().collect();
        let late = self.add_cells(shard, cells, timeline)?;
        corrected.iter().try_for_each(|(day, cells)| self.replace_cells(model, shard, *day, cells))?;
        Ok(Added { days, late, duplicates })
    }

    /// Overwrites cells that a day already has.
    fn replace_cells(&self, model: &Cumulative, shard: usize, day: Day, cells: &CellTable) -> Result<()> {
        let buckets: BTreeSet<u8> = (0..cells.len()).map(|slot| cells.keys.get(slot).bucket()).collect();
        let mut batch = WriteBatch::default();
        for bucket in buckets {
            let mut whole = CellTable::new(&model.accumulators(), 0);
            self.scan_days(shard, day..=day, bucket..=bucket, |_, _, block| {
                Block::open(block)?
                    .for_each(|key, words| whole.add(key, cells.slot_of(key).map_or(words, |slot| cells.words(slot))))
            })?;
            whole.blocks(|_, block| batch.put(self.day_key(day, bucket), block));
        }
        self.shards.write(shard, batch)
    }

    /// Returns the closed days among them, ascending.
    fn add_cells(&self, shard: usize, days: BTreeMap<Day, CellTable>, timeline: &Timeline) -> Result<Vec<Touched>> {
        let mut roster = new_roster(days.values().map(CellTable::len).max().unwrap_or(0));
        let mut late = BTreeMap::new();
        let mut batch = WriteBatch::default();
        for (day, cells) in days {
            cells.blocks(|bucket, block| batch.merge(self.day_key(day, bucket), block));
            if day >= timeline.counts_from() {
                (0..cells.len()).for_each(|slot| roster.add(cells.keys.get(slot), &roster_words(day)));
                late.extend(Some((day, false)).filter(|_| Some(day) <= timeline.closed_through));
            }
        }
        if !late.is_empty() {
            for day in self.new_first_days(shard, &roster, timeline)? {
                late.insert(day, true);
            }
        }
        roster.blocks(|bucket, block| batch.merge(self.roster_key(bucket), block));
        self.shards.write(shard, batch)?;
        Ok(late.into_iter().map(|(day, is_a_first_day)| Touched { day, is_a_first_day }).collect())
    }

    /// The closed days in `arrivals` that come before their key's stored first day.
    fn new_first_days(&self, shard: usize, arrivals: &CellTable, timeline: &Timeline) -> Result<Vec<Day>> {
        let day_of = |slot: usize| roster_day(arrivals.words(slot));
        let mut is_new: Vec<bool> =
            (0..arrivals.len()).map(|slot| Some(day_of(slot)) <= timeline.closed_through).collect();
        let buckets: BTreeSet<u8> =
            (0..arrivals.len()).filter(|slot| is_new[*slot]).map(|slot| arrivals.keys.get(slot).bucket()).collect();
        for bucket in buckets {
            self.scan_roster(shard, bucket..=bucket, |_, block| {
                block.for_each(|key, words| {
                    arrivals.slot_of(key).into_iter().for_each(|slot| is_new[slot] &= day_of(slot) < roster_day(words));
                })
            })?;
        }
        Ok((0..arrivals.len()).filter(|slot| is_new[*slot]).map(day_of).collect())
    }

    /// Each bucket that has keys, with their number and their bytes.
    pub fn census(&self) -> Result<Vec<(Place, usize, usize)>> {
        let of_shard = |shard| {
            let mut buckets = Vec::new();
            self.scan_roster(shard, 0..=u8::MAX, |bucket, block| {
                buckets.push((Place { shard, bucket }, block.cells, block.bytes()));
                Ok(())
            })?;
            Ok(buckets)
        };
        Ok((0..self.shards.count()).into_par_iter().map(of_shard).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The `wanted` keys of some places, over some days from `begin` on.
    pub fn history(
        &self,
        model: &Cumulative,
        places: &RangeInclusive<Place>,
        wanted: impl Fn(Key<'_>) -> bool,
        days: RangeInclusive<Day>,
    ) -> Result<History> {
        let (first, last) = (places.start(), places.end());
        let spans = (first.shard..=last.shard).map(|shard| {
            (
                shard,
                if shard == first.shard { first.bucket } else { 0 }..=if shard == last.shard {
                    last.bucket
                } else {
                    u8::MAX
                },
            )
        });
        let mut roster = new_roster(0);
        for (shard, buckets) in spans.clone() {
            self.scan_roster(shard, buckets, |_, block| {
                block.for_each(|key, words| {
                    if wanted(key) {
                        roster.add(key, words)
                    }
                })
            })?;
        }
        let mut history = HistoryBuilder::new(model, &roster, *days.start(), *days.end());
        drop(roster);
        for (shard, buckets) in spans {
            self.scan_days(shard, days.clone(), buckets, |day, _, block| {
                history.add(day, &Block::open(block)?, &wanted)
            })?;
        }
        Ok(history.finish())
    }

    /// Works out each key's first day again, from the ledger's days from `begin` on.
    pub fn rebuild_roster(&self, begin: Day) -> Result<()> {
        self.shards.delete_range(&self.roster_key(0), &Space::Roster.key(self.id, &[&[u8::MAX, 0]]))?;
        (0..self.shards.count()).into_par_iter().try_for_each(|shard| {
            self.scan_days(shard, begin..=Day::MAX, 0..=u8::MAX, |day, _, block| {
                let (mut roster, mut batch) = (new_roster(0), WriteBatch::default());
                Block::open(block)?.for_each(|key, _| roster.add(key, &roster_words(day)))?;
                roster.blocks(|bucket, block| batch.merge(self.roster_key(bucket), block));
                self.shards.write(shard, batch)
            })
        })
    }

    pub fn remove_days(&self, days: RangeInclusive<Day>) -> Result<()> {
        self.event_ids().remove_days(days.clone())?;
        self.shards.delete_range(&self.day_key(*days.start(), 0), &self.day_key(*days.end() + 1, 0))
    }

    /// Replaces a day by that of another ledger, which may have other shards. The roster must be rebuilt afterwards.
    pub fn copy_day(&self, model: &Cumulative, from: Ledger<'_>, day: Day) -> Result<()> {
        self.remove_days(day..=day)?;
        self.event_ids().copy_day(from.event_ids(), day)?;
        for shard in 0..from.shards.count() {
            from.scan_days(shard, day..=day, 0..=u8::MAX, |_, bucket, block| {
                let mut by_shard = BTreeMap::new();
                Block::open(block)?.for_each(|key, words| {
                    let cells = by_shard.entry(key.place(self.shards.count()).shard);
                    cells.or_insert_with(|| CellTable::new(&model.accumulators(), 0)).add(key, words);
                })?;
                by_shard.into_iter().try_for_each(|(shard, cells)| {
                    let mut batch = WriteBatch::default();
                    cells.blocks(|_, block| batch.merge(self.day_key(day, bucket), block));
                    self.shards.write(shard, batch)
                })
            })?;
        }
        Ok(())
    }
}
