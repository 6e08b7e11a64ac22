//! Applies a batch of changes to one shard: a sorted merge with the keys' stored states, and one sorted write.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::shards::{Shards, Space, advance_to};
use super::sorted_write::SortedWrite;
use super::tables::{Edited, StoredPartition, StoredTable};
use crate::model::position::RecordPosition;
use crate::model::rows::RowModel;
use crate::model::rows::change::{Change, Changes, Context, Effects};
use crate::table::{Partition, row};

/// Changes lie all over memory. Fetching this many together lets their cache misses overlap.
const GATHERED: usize = 256;

pub struct Keyed<'a> {
    pub shards: &'a Shards,
    pub model: &'a RowModel,
    pub id: u16,
    /// In the order of the model's tables.
    pub tables: Vec<&'a StoredTable>,
    /// Per input.
    pub contexts: Vec<Context<'a>>,
    /// How much may wait to be written.
    pub write_bytes: usize,
}

/// A change that could not be applied.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub input: usize,
    pub position: RecordPosition,
    pub reason: String,
    pub payload: String,
}

/// What a batch came to in one shard.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub changes: usize,
    /// In the order of the model's tables.
    pub edited: Vec<BTreeMap<Partition, Edited>>,
    pub rejects: Vec<Refusal>,
    pub overflows: i64,
    /// Of the keys that were live before the newest dump, how many it has and how many it lacks.
    pub in_dump: u64,
    pub not_in_dump: u64,
}

struct Pass<'k> {
    keyed: &'k Keyed<'k>,
    shard: usize,
    write: SortedWrite,
    effects: Effects,
    row_key: Vec<u8>,
    outcome: Outcome,
}

impl Keyed<'_> {
    fn pass(&self, shard: usize) -> Pass<'_> {
        Pass {
            keyed: self,
            shard,
            write: SortedWrite::default(),
            effects: Effects::default(),
            row_key: Vec::new(),
            outcome: Outcome { edited: self.tables.iter().map(|_| BTreeMap::new()).collect(), ..Outcome::default() },
        }
    }

    /// `batches` are in the order read.
    pub fn apply(&self, shard: usize, batches: &[Changes]) -> Result<Outcome> {
        let all = (0..)
            .zip(batches)
            .flat_map(|(number, batch)| (0..batch.len()).map(move |at| (batch.hash(at), number, at as u32)));
        let mut order: Vec<(u64, u32, u32)> = all.collect();
        order.sort_unstable();
        let Some((first, ..)) = order.first() else { return Ok(Outcome::default()) };
        let from = Space::State.key(self.id, &[&first.to_be_bytes()]);
        let mut cursor = self.shards.cursor(shard, &from, Space::State.key(self.id + 1, &[]))?;
        let (mut pass, mut same_hash, mut changes, mut state_key) =
            (self.pass(shard), Vec::new(), Vec::new(), Vec::new());
        let (mut ahead, mut gathered) = (order.chunks(GATHERED), VecDeque::new());
        for run in order.chunk_by(|a, b| a.0 == b.0) {
            while gathered.len() < run.len() {
                let places = ahead.next().expect("the run is part of the order").iter();
                let places = places.map(|(_, number, at)| (&batches[*number as usize], *at as usize));
                places.clone().for_each(|(batch, at)| batch.touch(at));
                gathered.extend(places.map(|(batch, at)| batch.get(at)));
            }
            same_hash.clear();
            same_hash.extend(gathered.drain(..run.len()));
            same_hash.sort_by_key(|(key, _)| *key);
            for same_key in same_hash.chunk_by(|a, b| a.0 == b.0) {
                state_key.clear();
                Space::State.put_key(&mut state_key, self.id, &[&run[0].0.to_be_bytes(), same_key[0].0]);
                let stored = cursor.as_mut().and_then(|cursor| advance_to(cursor, &state_key));
                changes.clear();
                changes.extend(same_key.iter().map(|(_, change)| *change));
                pass.visit(&state_key, stored, &changes)?;
            }
        }
        cursor.map(|cursor| cursor.status()).transpose().context("cannot read the state")?;
        pass.finish()
    }

    /// Shows every key the dumps so far.
    pub fn revisit(&self, shard: usize) -> Result<Outcome> {
        let (mut pass, prefix) = (self.pass(shard), Space::State.key(self.id, &[]));
        self.shards.scan(shard, &prefix, Space::State.key(self.id + 1, &[]), |key, stored| {
            pass.visit(&[&prefix, key].concat(), Some(stored), &[])
        })?;
        pass.finish()
    }
}

impl Pass<'_> {
    fn visit(&mut self, state_key: &[u8], stored: Option<&[u8]>, changes: &[Change<'_>]) -> Result<()> {
        let Self { keyed, effects, outcome, write, row_key, .. } = self;
        let (hash, key) =
            state_key[Space::PREFIX_BYTES..].split_first_chunk().context("a key of the state is damaged")?;
        let (hash, input) = (u64::from_be_bytes(*hash), usize::from(key[0]));
        effects.clear();
        let state = keyed.model.apply(key, stored, changes, &keyed.contexts[input], effects)?;
        if stored != Some(&state) {
            write.add(state_key, Some(&state));
        }
        for edit in &effects.edits {
            let table = keyed.tables[edit.table];
            row_key.clear();
            table.put_row_prefix(row_key, edit.partition, hash, key);
            row_key.extend_from_slice(&effects.bytes[edit.id.clone()]);
            write.add(row_key, edit.row.clone().map(|row| &effects.bytes[row]));
            let edited = outcome.edited[edit.table].entry(edit.partition).or_default();
            edited.growth += i64::from(edit.row.is_some()) - i64::from(edit.replaces);
            let segments = table.partitions.get(&edit.partition).map_or(0, |stored| stored.changed.len());
            edited.segments.insert(StoredPartition::segment_of(segments, hash));
        }
        outcome.rejects.extend(effects.rejects.drain(..).map(|(at, reason)| Refusal {
            input,
            position: changes[at].position,
            reason,
            payload: payload(keyed.model, &changes[at]),
        }));
        outcome.changes += changes.len();
        outcome.overflows += effects.overflows;
        outcome.in_dump += u64::from(effects.in_dump == Some(true));
        outcome.not_in_dump += u64::from(effects.in_dump == Some(false));
        if write.memory() > keyed.write_bytes {
            keyed.shards.write_sorted(self.shard, write)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Outcome> {
        self.keyed.shards.write_sorted(self.shard, &mut self.write)?;
        Ok(self.outcome)
    }
}

/// The record's bytes are gone by the time that it is applied, so its columns stand in for them.
fn payload(model: &RowModel, change: &Change<'_>) -> String {
    let cells = model.tables[0].fields.iter().zip(row::cells(change.row));
    let columns: BTreeMap<_, _> =
        cells.map(|(field, cell)| (&field.name, row::value(cell).to_json(field.of))).collect();
    serde_json::json!(columns).to_string()
}
