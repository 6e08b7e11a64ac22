//! Takes erased keys out of one shard, and out of its files. They are known only by digest, so every key is looked at.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use dayroll_core::aggregate::shape::AccumulatorRow;
use dayroll_core::model::cumulative::accumulators::{AccumulatorTable, Block, DAMAGED};
use dayroll_core::model::cumulative::alias::LinkCounts;
use dayroll_core::model::cumulative::{dedupe::Event, erasure::MetricFilter, keys::KeyColumns, lifetime::LEADING};
use dayroll_core::model::erased::{ColumnFilter, ErasureFilter, KeyDigest};
use dayroll_core::model::key::Key;
use dayroll_core::model::keyed::change::Changes;
use dayroll_core::model::rows::erasure::{KeyedRow, RowFilter};
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use dayroll_core::table::Partition;
use dayroll_core::table::row::{Rows, rows_in};
use serde::{Deserialize, Serialize};

use super::keyed::{Keyed, Outcome};
use super::shards::Rewritten;
use super::space::Space;
use super::tables::{StoredPartition, StoredTable};
use super::{Manifest, Shards};
use super::{period_aggregates::PeriodAggregates, period_aggregates::event_ids::owner_of_event};

/// What one shard had of the erased keys.
#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub keys: BTreeSet<KeyDigest>,
    /// Of a cumulative model: the first period in which one of them has a row.
    pub first: Option<Period>,
    /// Their aliases, which are to be shut out too.
    pub aliases: Vec<KeyDigest>,
    pub links: LinkCounts,
    /// A metric has lost a value, so the running sum is wrong.
    pub spoils_sum: bool,
}

/// Tells a cumulative model's keys, or its aliases, that were erased whole or by a column.
#[derive(Clone)]
pub(crate) struct KeyFilter<'a> {
    columns: &'a KeyColumns,
    pub whole: ErasureFilter<'a>,
    parts: ColumnFilter<'a>,
}

impl KeyFilter<'_> {
    pub fn find(&mut self, key: Key<'_>) -> Option<KeyDigest> {
        let values = || self.columns.values(key);
        self.whole.find(values()).or_else(|| self.parts.find(|at| values().nth(at).unwrap_or_default()))
    }
}

impl PeriodAggregates<'_> {
    /// Removes the keys' rows and event ids, and their aliases with theirs. `Shards::reopen_purged` must follow.
    pub fn erase(&self, shard: Shard, manifest: &Manifest) -> Result<Found> {
        let (model, mut found) = (self.model, Found::default());
        let parts = manifest.column_filter(model.key.fields().map(|field| field.name));
        let keys = KeyFilter { columns: &model.key, whole: manifest.erasure_filter(&model.name), parts };
        let metrics = &mut MetricFilter::new(model, &manifest.id, &manifest.erased_values);
        self.erase_rows(shard, (keys.clone(), metrics), &mut found)?;
        if let Some(alias) = model.alias {
            let aliases = KeyFilter { parts: manifest.column_filter([&model.scope.columns[alias].0]), ..keys.clone() };
            let unlinked = self.unlink(shard, [keys, aliases.clone()])?;
            let mut with_aliases = manifest.erased.get(&model.name).cloned().unwrap_or_default();
            with_aliases.add(&unlinked.aliases);
            let aliases = KeyFilter { whole: ErasureFilter::new(&manifest.id, Some(&with_aliases)), ..aliases };
            self.anonymous().erase_rows(shard, (aliases, metrics), &mut found)?;
            found.keys.extend(unlinked.found);
            (found.aliases, found.links) = (unlinked.shut_out, unlinked.counts);
        }
        if found.keys.is_empty() { Ok(found) } else { self.shards.purge(shard).map(|()| found) }
    }

    fn erase_rows(
        &self,
        shard: Shard,
        (mut keys, metrics): (KeyFilter<'_>, &mut MetricFilter<'_>),
        found: &mut Found,
    ) -> Result<()> {
        let Self { shards, model, id } = *self;
        for space in [Space::FirstSeen, Space::Periods, Space::CompactedBase, Space::Summed] {
            shards.rewrite(shard, (space, id), |stored_key, bytes| {
                // `None` for a key that goes, and else its new words.
                let (block, mut changed) = (Block::open(bytes)?, BTreeMap::new());
                block.for_each(|key, row| {
                    let own = || Some(Period::from_word(row.words[0]));
                    let (digest, words, first) = match (keys.find(key), space) {
                        (Some(digest), Space::FirstSeen) => (digest, None, own()),
                        (Some(digest), _) => (digest, None, None),
                        (None, Space::Periods) if let Some((words, digest)) = metrics.clear(row, 0) => {
                            (digest, Some(words), stored_key.first_chunk().copied().map(Period::from_sortable))
                        }
                        (None, Space::CompactedBase | Space::Summed)
                            if let Some((words, digest)) = metrics.clear(row, LEADING) =>
                        {
                            (digest, Some(words), own())
                        }
                        _ => return,
                    };
                    found.keys.insert(digest);
                    found.first = found.first.into_iter().chain(first).min();
                    found.spoils_sum |= words.is_some();
                    changed.insert(key, words);
                })?;
                if changed.is_empty() {
                    return Ok(Rewritten::Same);
                }
                let mut rest = AccumulatorTable::new(&block.shape, block.rows);
                block.for_each(|key, row| match changed.get(&key) {
                    None => rest.add(key, row),
                    Some(words) => words.iter().for_each(|words| rest.add(key, AccumulatorRow { words, ..row })),
                })?;
                Ok(if rest.is_empty() { Rewritten::Gone } else { Rewritten::To(rest.to_block()) })
            })?;
        }
        if found.keys.is_empty() && metrics.is_empty() {
            return Ok(());
        }
        let mut words = vec![0; model.shape.width];
        shards.rewrite(shard, (Space::Ids, id), |stored_key, stored| {
            if keys.find(owner_of_event(stored_key)?).is_some() {
                return Ok(Rewritten::Gone);
            }
            let (Event { time, row }, mut bytes) = (Event::decode(&model.shape, stored, &mut words)?, Vec::new());
            let Some((words, digest)) = metrics.clear(row, 0) else { return Ok(Rewritten::Same) };
            found.keys.insert(digest);
            Event { time, row: AccumulatorRow { words: &words, ..row } }.encode(&model.shape, &mut bytes);
            Ok(Rewritten::To(bytes))
        })
    }
}

/// A stored row's partition, the first half of its key's hash, and its key with its id.
fn split_row_key(stored_key: &[u8]) -> Result<(Partition, u64, &[u8])> {
    let (partition, rest) = stored_key.split_first_chunk().context(DAMAGED)?;
    let (hash, key) = rest.split_first_chunk().context(DAMAGED)?;
    Ok((Partition::from_sortable(*partition), u64::from(u32::from_be_bytes(*hash)) << 32, key))
}

impl Keyed<'_> {
    /// Removes the states and table rows of the erased keys, and of those with an erased value in a row. The latter are
    /// then given their other rows again. `Shards::reopen_purged` must follow.
    pub fn erase(&self, shard: Shard, mut filter: RowFilter<'_>) -> Result<(Found, Vec<Outcome>)> {
        let Self { shards, model, .. } = *self;
        let (mut found, mut outcome, mut changes) = (Found::default(), Outcome::default(), Changes::default());
        // The keys that go for a row's sake, each with its state and rows.
        let mut tainted = BTreeMap::<Vec<u8>, (Vec<u8>, Vec<KeyedRow>)>::new();
        if !filter.cells.is_empty() {
            let id = self.tables[0].id;
            shards.scan(shard, &Space::Keyed.key(id, &[]), Space::Keyed.key(id + 1, &[]), |stored_key, row| {
                let key = model.key_in(split_row_key(stored_key)?.2);
                if let Some(digest) = filter.cells.find_in(row).filter(|_| filter.find_key(key).is_none()) {
                    found.keys.insert(digest);
                    if !filter.clear_aggregates(key, row, &mut changes) {
                        tainted.entry(key.to_vec()).or_default();
                    }
                }
                Ok(())
            })?;
        }
        shards.rewrite(shard, (Space::State, self.id), |stored_key, state| {
            let key = stored_key.get(size_of::<u64>()..).context(DAMAGED)?;
            // A page is stored under its key and its number.
            tainted.get_mut(key).into_iter().for_each(|(own, _)| *own = state.to_vec());
            let digest = filter.find_key(key);
            found.keys.extend(digest);
            let goes = digest.is_some() || tainted.contains_key(model.key_in(key));
            Ok(if goes { Rewritten::Gone } else { Rewritten::Same })
        })?;
        if found.keys.is_empty() {
            return Ok((found, Vec::new()));
        }
        for (at, table) in self.tables.iter().enumerate() {
            let edited = outcome.edited.push_mut(BTreeMap::new());
            shards.rewrite(shard, (Space::Keyed, table.id), |stored_key, row| {
                let (partition, hash, key_and_id) = split_row_key(stored_key)?;
                let (key, id) = key_and_id.split_at(model.key_in(key_and_id).len());
                match tainted.get_mut(key) {
                    None if filter.find_key(key).is_none() => return Ok(Rewritten::Same),
                    Some((_, rows)) if at == 0 => {
                        let is_erased = filter.cells.find_in(row).is_some();
                        rows.push(KeyedRow { id: id.to_vec(), cells: row.to_vec(), is_erased });
                    }
                    _ => {}
                }
                let start = model.history().filter(|_| at == 0).map(|history| history.validity(row).start);
                outcome.erased_from = outcome.erased_from.into_iter().chain(start).min();
                let edited = edited.entry(partition).or_default();
                edited.growth -= 1;
                edited.segments.insert(StoredPartition::segment_of(table.partitions[&partition].changed.len(), hash));
                Ok(Rewritten::Gone)
            })?;
        }
        tainted.iter_mut().try_for_each(|(key, (state, rows))| model.restore(key, state, rows, &mut changes))?;
        let restored = self.apply(shard, &changes)?;
        shards.purge(shard).map(|()| (found, vec![outcome, restored]))
    }
}

/// How many appended rows each partition has lost in one shard, and the values that they had.
pub type ErasedRows = (BTreeMap<Partition, u64>, BTreeSet<KeyDigest>);

impl StoredTable {
    /// Empties the appended rows in which `find` finds a value. `Shards::reopen_purged` must follow.
    pub fn erase_appended(
        &self,
        (shards, shard): (&Shards, Shard),
        mut find: impl FnMut(&[u8]) -> Option<KeyDigest>,
    ) -> Result<ErasedRows> {
        let (mut counts, mut found) = ErasedRows::default();
        shards.rewrite(shard, (Space::Appended, self.id), |stored_key, block| {
            let (partition, mut rest) =
                (Partition::from_sortable(*stored_key.first_chunk().context(DAMAGED)?), Rows::default());
            for row in rows_in(block) {
                let digest = (!row.is_empty()).then(|| find(row)).flatten();
                digest.inspect(|_| *counts.entry(partition).or_default() += 1);
                found.extend(digest);
                rest.push(if digest.is_some() { &[] } else { row });
            }
            Ok(if rest.bytes.len() == block.len() { Rewritten::Same } else { Rewritten::To(rest.bytes) })
        })?;
        if found.is_empty() { Ok((counts, found)) } else { shards.purge(shard).map(|()| (counts, found)) }
    }
}
