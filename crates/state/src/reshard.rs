//! Copies a state into another number of shards. It goes by the stored keys alone, so it needs no model's settings.

use anyhow::{Context, Result};
use dayroll_core::model::cumulative::accumulators::{AccumulatorTable, Block, DAMAGED};
use dayroll_core::model::key::{Key, hash_of_cells, shard_of};
use dayroll_core::model::shard::Shard;
use dayroll_core::table::{Generation, Partition, row};
use dayroll_io::{disk, failpoint::failpoint};

use super::period_aggregates::event_ids::owner_of_event;
use super::shards::Shards;
use super::sorted_write::SortedWrite;
use super::space::Space;
use super::tables::StoredTable;
use super::{Lock, Manifest, Slot, StateDir};

/// The shard of a value that lies in one whole, by its key less the space and owner. `None` for a block of many keys.
fn destination(space: Space, key: &[u8], shards: usize) -> Option<Option<Shard>> {
    let of_alias = |bytes| Some(Key::from_sortable(bytes)?.place(shards).shard);
    Some(Some(match space {
        Space::Periods | Space::FirstSeen | Space::CompactedBase | Space::Summed => return Some(None),
        Space::Ids => owner_of_event(key).ok()?.place(shards).shard,
        Space::Links => of_alias(key.get(1..)?)?,
        Space::AliasesByKey => {
            let mut owner = Vec::new();
            Key::from_sortable(key)?.put_sortable(&mut owner);
            of_alias(&key[owner.len()..])?
        }
        Space::State => shard_of(u64::from_be_bytes(*key.first_chunk()?), shards),
        Space::Appended => {
            let (partition, row) = key.split_first_chunk()?;
            StoredTable::shard_of(Partition::from_sortable(*partition), u64::from_be_bytes(*row.first_chunk()?), shards)
        }
        // Half of the key's hash comes first, which tells where its cells end and the row's id starts.
        Space::Keyed => {
            let (half, key) = key.get(size_of::<u32>()..)?.split_first_chunk()?;
            let ends = row::cells(key.get(1..)?).scan(1, |end, cell| (*end += cell.len(), Some(*end)).1);
            let mut hashes = [1].into_iter().chain(ends).map(|end| hash_of_cells(&key[..end]));
            shard_of(hashes.find(|hash| (hash >> 32) as u32 == u32::from_be_bytes(*half))?, shards)
        }
    }))
}

fn copy(from: &Shards, to: &Shards, memory: usize) -> Result<()> {
    for (shard, space) in from
        .held()
        .into_iter()
        .flat_map(|shard| Space::OF_MODELS.into_iter().chain(Space::OF_TABLES).map(move |space| (shard, space)))
    {
        let mut writes = Vec::from_iter(Shard::all(to.count()).map(|_| SortedWrite::default()));
        let Some(mut cursor) = from.cursor(shard, &[space as u8], vec![space as u8 + 1])? else { continue };
        let mut add = |shard: Shard, key: &[u8], value: &[u8], merges: bool| {
            let write = &mut writes[shard];
            if merges {
                write.merge(key, value)
            } else {
                write.add(key, Some(value))
            }
            if write.memory() > memory / to.count() { to.write_sorted(shard, write) } else { Ok(()) }
        };
        while let Some((key, value)) = cursor.item() {
            match destination(space, &key[Space::PREFIX_BYTES..], to.count()).context(DAMAGED)? {
                Some(shard) => add(shard, key, value, false)?,
                None => {
                    let (block, mut parts) = (Block::open(value)?, std::collections::BTreeMap::new());
                    block.for_each(|key, row| {
                        let part = parts.entry(key.place(to.count()).shard);
                        part.or_insert_with(|| AccumulatorTable::new(&block.shape, 0)).add(key, row);
                    })?;
                    parts.iter().try_for_each(|(shard, part)| add(*shard, key, &part.to_block(), true))?;
                }
            }
            cursor.next();
        }
        cursor.status().context("cannot read the state")?;
        Shard::all(to.count()).zip(&mut writes).try_for_each(|(shard, write)| to.write_sorted(shard, write))?;
    }
    Ok(())
}

impl Lock {
    /// Makes the copy beside the current state, and commits it in its place. It may take so many bytes of memory.
    pub fn reshard(&self, old: &Manifest, shards: usize, memory: usize) -> Result<Manifest> {
        self.discard_replay()?;
        let mut new = Manifest { lineage: old.lineage + 1, snapshots: vec![Generation::NONE; shards], ..old.clone() };
        let to = self.open_shards(&new, memory / 4)?;
        copy(&self.dir.snapshots(old), &to, memory / 2)?;
        failpoint("reshard.copied")?;
        self.checkpoint(Slot::Current, &mut new, &to)?;
        self.sweep_lineages().map(|()| new)
    }

    /// The same for the owner of a cluster, which fetches all shards from the checkpoint store, and keeps none.
    pub fn reshard_in_store(&self, shards: usize, memory: usize) -> Result<()> {
        let ((store, entry), folder) = (self.last_stored(), self.dir.0.join("resharding"));
        disk::remove_folder(&folder)?;
        let copy = StateDir::new(&folder).lock()?;
        store.restore(&entry, &copy.dir, None)?;
        let new = copy.reshard(&entry.manifest, shards, memory)?;
        self.add_to_store(&new, Some(&store.upload(&new, &copy.dir, None)?))?;
        Ok(disk::remove_folder(&folder)?)
    }
}
