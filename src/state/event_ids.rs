//! The events that a model with `dedupe` has counted, by day, key and id, each with what it added.
//!
//! A batch is sorted and merged with them in one pass. A key's records without an id are held as one more event,
//! so that its cell can be added up again when a better copy takes the place of one that was counted.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};

use super::shards::{Shards, Space, advance_to};
use super::sorted_write::SortedWrite;
use crate::calendar::Day;
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::accumulator::total_width;
use crate::model::cumulative::cells::{CellTable, DAMAGED, combine};
use crate::model::cumulative::dedupe::{Copies, Event, EventId, for_each_event};
use crate::model::cumulative::route::Cells;
use crate::model::key::Key;

/// How much may wait to be written.
const WRITE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct EventIds<'a> {
    pub shards: &'a Shards,
    pub id: u16,
}

/// What is left of a batch.
#[derive(Default)]
pub struct Sifted {
    /// What the new events add. A key in `corrected` is here too, if only with zeros.
    pub cells: BTreeMap<Day, CellTable>,
    /// The whole cells, the new events included, of the keys that had an event replaced.
    pub corrected: BTreeMap<Day, CellTable>,
    pub duplicates: BTreeMap<Day, u64>,
}

impl EventIds<'_> {
    fn day_key(&self, day: Day) -> Vec<u8> {
        Space::Ids.key(self.id, &[&day.to_sortable()])
    }

    fn put_key(&self, stored_key: &mut Vec<u8>, day: Day, key: Key<'_>, id: EventId) {
        stored_key.clear();
        Space::Ids.put_key(stored_key, self.id, &[&day.to_sortable()]);
        key.put_sortable(stored_key);
        stored_key.extend_from_slice(&id.0);
    }

    /// Stores a batch's events, and returns what the ledger is to make of them.
    pub fn sift(&self, model: &Cumulative, shard: usize, batch: &Cells) -> Result<Sifted> {
        let Some(first) = batch.days.iter().min() else { return Ok(Sifted::default()) };
        let accumulators = model.accumulators();
        let new_table = || CellTable::new(&accumulators, 0);
        let zeros = vec![0; total_width(&accumulators)];
        let mut cursor = self.shards.cursor(shard, &self.day_key(*first), self.day_key(Day::MAX + 1))?;
        let (mut sifted, mut replaced, mut write) = (Sifted::default(), BTreeMap::new(), SortedWrite::default());
        let (mut stored_key, mut value, mut words) = (Vec::new(), Vec::new(), zeros.clone());
        for_each_event(batch, |copies| {
            let Copies { day, key, id, .. } = copies;
            self.put_key(&mut stored_key, day, key, id);
            let stored = cursor.as_mut().and_then(|cursor| advance_to(cursor, &stored_key));
            words.fill(0);
            let stored = stored.map(|bytes| Event::decode(bytes, &mut words)).transpose()?;
            let mut add = |words: &[u64]| sifted.cells.entry(day).or_insert_with(new_table).add(key, words);
            if id == EventId::NONE {
                for event in copies.events() {
                    add(event.words);
                    combine(&accumulators, &mut words, event.words);
                }
                Event { time: Default::default(), words: &words }.encode(&mut value);
            } else {
                let (best, duplicates) = (copies.best(&model.metrics), copies.count() - u64::from(stored.is_none()));
                if duplicates > 0 {
                    *sifted.duplicates.entry(day).or_default() += duplicates;
                }
                match stored {
                    None => add(best.words),
                    Some(stored) if !best.beats(stored, &model.metrics) => return Ok(()),
                    Some(stored) if stored.words == best.words => {}
                    Some(_) => {
                        add(&zeros);
                        replaced.entry(day).or_insert_with(new_table).add(key, &zeros);
                    }
                }
                best.encode(&mut value);
            }
            write.add(&stored_key, Some(&value));
            if write.memory() > WRITE_BYTES { self.shards.write_sorted(shard, &mut write) } else { Ok(()) }
        })?;
        cursor.map(|cursor| cursor.status()).transpose().context("cannot read the state")?;
        self.shards.write_sorted(shard, &mut write)?;
        for (day, keys) in replaced {
            sifted.corrected.insert(day, self.add_up(model, shard, day, &keys)?);
        }
        Ok(sifted)
    }

    /// The cells of some keys on one day, from their stored events.
    fn add_up(&self, model: &Cumulative, shard: usize, day: Day, keys: &CellTable) -> Result<CellTable> {
        let mut cells = CellTable::new(&model.accumulators(), keys.len());
        let (mut first, mut words) = (Vec::new(), vec![0; total_width(&model.accumulators())]);
        let Some(mut cursor) = self.shards.cursor(shard, &self.day_key(day), self.day_key(day + 1))? else {
            return Ok(cells);
        };
        for key in (0..keys.len()).map(|slot| keys.keys.get(slot)) {
            self.put_key(&mut first, day, key, EventId::NONE);
            cursor.seek(&first);
            let prefix = &first[..first.len() - size_of::<EventId>()];
            while let Some((_, event)) = cursor.item().filter(|(found, _)| found.starts_with(prefix)) {
                cells.add(key, Event::decode(event, &mut words)?.words);
                cursor.next();
            }
            cursor.status().context("cannot read the state")?;
        }
        Ok(cells)
    }

    pub fn remove_days(&self, days: RangeInclusive<Day>) -> Result<()> {
        self.shards.delete_range(&self.day_key(*days.start()), &self.day_key(*days.end() + 1))
    }

    /// Adds a day's events from another state, which may have other shards.
    pub fn copy_day(&self, from: EventIds<'_>, day: Day) -> Result<()> {
        let mut writes: Vec<SortedWrite> = (0..self.shards.count()).map(|_| SortedWrite::default()).collect();
        for shard in 0..from.shards.count() {
            from.shards.scan(shard, &from.day_key(day), from.day_key(day + 1), |rest, event| {
                let key = rest.get(size_of::<Day>()..).and_then(Key::from_sortable).context(DAMAGED)?;
                let shard = key.place(self.shards.count()).shard;
                let write = &mut writes[shard];
                write.add(&Space::Ids.key(self.id, &[rest]), Some(event));
                let is_full = write.memory() > WRITE_BYTES / self.shards.count();
                if is_full { self.shards.write_sorted(shard, write) } else { Ok(()) }
            })?;
        }
        writes.iter_mut().enumerate().try_for_each(|(shard, write)| self.shards.write_sorted(shard, write))
    }
}
