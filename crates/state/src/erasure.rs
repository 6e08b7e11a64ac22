//! Takes erased keys out of one shard, and out of its files. They are known only by digest, so every key is looked at.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use dayroll_core::model::cumulative::accumulators::{AccumulatorTable, Block, DAMAGED};
use dayroll_core::model::cumulative::alias::LinkCounts;
use dayroll_core::model::erased::{Erased, ErasureFilter, KeyDigest};
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use dayroll_core::table::{Partition, row};
use serde::{Deserialize, Serialize};

use super::keyed::{Keyed, Outcome};
use super::shards::{Rewritten, Space};
use super::tables::StoredPartition;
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
}

impl PeriodAggregates<'_> {
    /// Removes the keys' rows and event ids, and their aliases with theirs. `Shards::reopen_purged` must follow.
    pub fn erase(&self, shard: Shard, salt: &str, erased: &Erased) -> Result<Found> {
        let mut found = Found::default();
        self.erase_rows(shard, ErasureFilter::new(salt, Some(erased)), &mut found)?;
        if self.model.alias.is_some() {
            let (unlinked, mut with_aliases) =
                (self.unlink(shard, ErasureFilter::new(salt, Some(erased)))?, erased.clone());
            with_aliases.add(&unlinked.aliases);
            self.anonymous().erase_rows(shard, ErasureFilter::new(salt, Some(&with_aliases)), &mut found)?;
            found.keys.extend(unlinked.found);
            (found.aliases, found.links) = (unlinked.shut_out, unlinked.counts);
        }
        if found.keys.is_empty() { Ok(found) } else { self.shards.purge(shard).map(|()| found) }
    }

    fn erase_rows(&self, shard: Shard, mut erasure_filter: ErasureFilter<'_>, found: &mut Found) -> Result<()> {
        let Self { shards, model, id } = *self;
        for space in [Space::FirstSeen, Space::Periods, Space::CompactedBase, Space::Summed] {
            shards.rewrite(shard, (space, id), |_, bytes| {
                let (block, mut gone) = (Block::open(bytes)?, BTreeSet::new());
                block.for_each(|key, row| {
                    let Some(digest) = erasure_filter.find(model.key.values(key)) else { return };
                    gone.insert(key);
                    found.keys.insert(digest);
                    let first = matches!(space, Space::FirstSeen).then(|| Period::from_word(row.words[0]));
                    found.first = found.first.into_iter().chain(first).min();
                })?;
                if gone.is_empty() {
                    return Ok(Rewritten::Same);
                }
                let mut rest = AccumulatorTable::new(&block.shape, block.rows);
                block.for_each(|key, row| {
                    if !gone.contains(&key) {
                        rest.add(key, row)
                    }
                })?;
                Ok(if rest.is_empty() { Rewritten::Gone } else { Rewritten::To(rest.to_block()) })
            })?;
        }
        if !found.keys.is_empty() {
            shards.rewrite(shard, (Space::Ids, id), |event, _| {
                let is_erased = erasure_filter.catches(model.key.values(owner_of_event(event)?));
                Ok(if is_erased { Rewritten::Gone } else { Rewritten::Same })
            })?;
        }
        Ok(())
    }
}

impl Keyed<'_> {
    /// Removes the keys' states and table rows. `Shards::reopen_purged` must follow.
    pub fn erase(&self, shard: Shard, mut erasure_filter: ErasureFilter<'_>) -> Result<(Found, Outcome)> {
        let Self { shards, model, .. } = *self;
        let (mut found, mut outcome) = (Found::default(), Outcome::default());
        let is_reached: Vec<bool> = model.inputs.iter().map(|input| model.can_erase_from(input)).collect();
        // A key is its input's index and then its cells. A row's id may follow.
        let mut find = |key: &[u8]| {
            let parts = row::cells(&key[1..]).take(model.input_of(key).key.len());
            is_reached[usize::from(key[0])].then(|| erasure_filter.find(parts.map(row::value)))?
        };
        shards.rewrite(shard, (Space::State, self.id), |key, _| {
            let digest = find(key.get(size_of::<u64>()..).context(DAMAGED)?);
            found.keys.extend(digest);
            Ok(if digest.is_some() { Rewritten::Gone } else { Rewritten::Same })
        })?;
        if found.keys.is_empty() {
            return Ok((found, outcome));
        }
        for (at, table) in self.tables.iter().enumerate() {
            let edited = outcome.edited.push_mut(BTreeMap::new());
            shards.rewrite(shard, (Space::Keyed, table.id), |key, row| {
                let (partition, rest) = key.split_first_chunk().context(DAMAGED)?;
                let (hash, key) = rest.split_first_chunk().context(DAMAGED)?;
                if find(key).is_none() {
                    return Ok(Rewritten::Same);
                }
                let start = model.history().filter(|_| at == 0).map(|history| history.validity(row).start);
                outcome.erased_from = outcome.erased_from.into_iter().chain(start).min();
                let (partition, hash) =
                    (Partition::from_sortable(*partition), u64::from(u32::from_be_bytes(*hash)) << 32);
                let edited = edited.entry(partition).or_default();
                edited.growth -= 1;
                edited.segments.insert(StoredPartition::segment_of(table.partitions[&partition].changed.len(), hash));
                Ok(Rewritten::Gone)
            })?;
        }
        shards.purge(shard).map(|()| (found, outcome))
    }
}
