//! The events that a model with `dedupe` has counted, by period, key and id, each with what it added.
//!
//! A batch is sorted and merged with them in one pass. A key's records without an id are held as one more event,
//! so that its row can be added up again when a better copy takes the place of one that was counted.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use dayroll_core::aggregate::shape::{AccumulatorRow, States};
use dayroll_core::model::cumulative::accumulators::{AccumulatorTable, DAMAGED};
use dayroll_core::model::cumulative::dedupe::{Copies, Event, EventId, for_each_event};
use dayroll_core::model::cumulative::route::RoutedRows;
use dayroll_core::model::key::Key;
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;

use super::{PeriodAggregates, RowsByPeriod};
use crate::shards::advance_to;
use crate::sorted_write::SortedWrite;
use crate::space::Space;

/// How much may wait to be written.
const WRITE_BYTES: usize = 16 << 20;

/// What is left of a batch.
#[derive(Default)]
pub(super) struct Sifted {
    /// What the new events add. A key in `corrected` is here too, if only with zeros.
    pub rows: RowsByPeriod,
    /// The whole rows, the new events included, of the keys that had an event replaced.
    pub corrected: RowsByPeriod,
    pub duplicates: BTreeMap<Period, u64>,
}

/// Whose event is stored under this key, which is less its space and owner.
pub(crate) fn owner_of_event(stored_key: &[u8]) -> Result<Key<'_>> {
    stored_key.get(size_of::<Period>()..).and_then(Key::from_sortable).context(DAMAGED)
}

impl PeriodAggregates<'_> {
    fn ids_key(&self, period: Period) -> Vec<u8> {
        Space::Ids.key(self.id, &[&period.to_sortable()])
    }

    fn put_event_key(&self, stored_key: &mut Vec<u8>, period: Period, key: Key<'_>, id: EventId) {
        stored_key.clear();
        Space::Ids.put_key(stored_key, self.id, &[&period.to_sortable()]);
        key.put_sortable(stored_key);
        stored_key.extend_from_slice(&id.0);
    }

    /// Stores a batch's events, and returns what they change in the period aggregates.
    pub(super) fn sift(&self, shard: Shard, batch: &RoutedRows) -> Result<Sifted> {
        let Some(first) = batch.periods.iter().min() else { return Ok(Sifted::default()) };
        let (model, shape) = (self.model, &self.model.shape);
        let new_table = || AccumulatorTable::new(shape, 0);
        let zeros = vec![0; shape.width];
        let mut cursor = self.shards.cursor(shard, &self.ids_key(*first), self.ids_key(Period::MAX))?;
        let (mut sifted, mut replaced, mut write) = (Sifted::default(), BTreeMap::new(), SortedWrite::default());
        let (mut stored_key, mut value, mut words) = (Vec::new(), Vec::new(), zeros.clone());
        for_each_event(batch, |copies| {
            let Copies { period, key, id, .. } = copies;
            self.put_event_key(&mut stored_key, period, key, id);
            let stored = cursor.as_mut().and_then(|cursor| advance_to(cursor, &stored_key));
            let stored = stored.map(|bytes| Event::decode(shape, bytes, &mut words)).transpose()?;
            let mut add = |row: AccumulatorRow<'_>| sifted.rows.entry(period).or_insert_with(new_table).add(key, row);
            if id == EventId::NONE {
                let mut sum = States::new(shape, 1, 1);
                copies.events(shape).for_each(|event| add(event.row));
                copies.events(shape).chain(stored).for_each(|event| sum.merge(0, event.row));
                Event { time: Default::default(), row: sum.row(0) }.encode(shape, &mut value);
            } else {
                let (best, duplicates) = (copies.best(model), copies.count() - u64::from(stored.is_none()));
                if duplicates > 0 {
                    *sifted.duplicates.entry(period).or_default() += duplicates;
                }
                match stored {
                    None => add(best.row),
                    Some(stored) if !best.beats(stored, model) => return Ok(()),
                    Some(stored) if shape.compare(stored.row, best.row).is_eq() => {}
                    Some(_) => {
                        add(AccumulatorRow::plain(&zeros));
                        replaced.entry(period).or_insert_with(new_table).add(key, AccumulatorRow::plain(&zeros));
                    }
                }
                best.encode(shape, &mut value);
            }
            write.add(&stored_key, Some(&value));
            if write.memory() > WRITE_BYTES { self.shards.write_sorted(shard, &mut write) } else { Ok(()) }
        })?;
        cursor.map(|cursor| cursor.status()).transpose().context("cannot read the state")?;
        self.shards.write_sorted(shard, &mut write)?;
        for (period, keys) in replaced {
            sifted.corrected.insert(period, self.add_up(shard, period, &keys)?);
        }
        Ok(sifted)
    }

    /// The rows of some keys in one period, from their stored events.
    fn add_up(&self, shard: Shard, period: Period, keys: &AccumulatorTable) -> Result<AccumulatorTable> {
        let mut rows = AccumulatorTable::new(&self.model.shape, keys.len());
        let keys = keys.iter().map(|(key, _)| key).collect();
        self.for_each_event_of(shard, period, keys, |key, _, event| rows.add(key, event.row)).map(|()| rows)
    }

    /// Hands `take` the stored events of some keys in one period.
    pub(super) fn for_each_event_of(
        &self,
        shard: Shard,
        period: Period,
        mut keys: Vec<Key<'_>>,
        mut take: impl FnMut(Key<'_>, EventId, Event<'_>),
    ) -> Result<()> {
        let cursor = if keys.is_empty() {
            None
        } else {
            self.shards.cursor(shard, &self.ids_key(period), self.ids_key(period + 1))?
        };
        let Some(mut cursor) = cursor else { return Ok(()) };
        let (shape, mut first, mut words) = (&self.model.shape, Vec::new(), vec![0; self.model.shape.width]);
        keys.sort_unstable();
        for key in keys {
            self.put_event_key(&mut first, period, key, EventId::NONE);
            advance_to(&mut cursor, &first);
            let prefix = &first[..first.len() - size_of::<EventId>()];
            while let Some((id, event)) =
                cursor.item().and_then(|(found, event)| found.strip_prefix(prefix).zip(Some(event)))
            {
                take(key, EventId(id.try_into().ok().context(DAMAGED)?), Event::decode(shape, event, &mut words)?);
                cursor.next();
            }
        }
        cursor.status().context("cannot read the state")
    }

    /// Forgets which events these periods have counted, and keeps their aggregates.
    pub fn remove_ids(&self, periods: RangeInclusive<Period>) -> Result<()> {
        self.shards.delete_range(&self.ids_key(*periods.start()), &self.ids_key(*periods.end() + 1))
    }

    /// Adds some periods' events from another state, which may have other shards.
    pub(super) fn copy_ids(&self, from: PeriodAggregates<'_>, periods: &RangeInclusive<Period>) -> Result<()> {
        let mut writes: Vec<SortedWrite> = (0..self.shards.count()).map(|_| SortedWrite::default()).collect();
        let (first, after) = (from.ids_key(*periods.start()), from.ids_key(*periods.end() + 1));
        for shard in from.shards.held() {
            from.shards.scan(shard, &first, after.clone(), |rest, event| {
                let shard = owner_of_event(rest)?.place(self.shards.count()).shard;
                let write = &mut writes[shard];
                write.add(&Space::Ids.key(self.id, &[rest]), Some(event));
                let is_full = write.memory() > WRITE_BYTES / self.shards.count();
                if is_full { self.shards.write_sorted(shard, write) } else { Ok(()) }
            })?;
        }
        writes.iter_mut().enumerate().try_for_each(|(shard, write)| self.shards.write_sorted(Shard(shard), write))
    }
}
