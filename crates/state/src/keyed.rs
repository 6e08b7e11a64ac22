//! Applies a batch of changes to one shard: a sorted merge with the keys' stored states, and one sorted write.

pub mod refusals;

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use dayroll_core::calendar::Instant;
use dayroll_core::model::history::dependent::TouchedKey;
use dayroll_core::model::keyed::change::{Change, Changes, Context, Effects};
use dayroll_core::model::keyed::pages::Store;
use dayroll_core::model::rows::RowModel;
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use dayroll_core::short::{append, are_same};
use dayroll_core::table::{Partition, row};
use rocksdb::DBRawIterator;
use serde::{Deserialize, Serialize};

use self::refusals::{Refusal, Refusals};
use super::shards::{Shards, advance_to};
use super::sorted_write::SortedWrite;
use super::space::Space;
use super::tables::{Edited, StoredPartition, StoredTable};

/// A key may always take this many changes as one batch.
const FEW_CHANGES: usize = 256;
/// For the touched keys of one write to all shards, which is about 100,000 of them.
const TOUCHED_KEY_BYTES: usize = 5 << 20;

/// About what a change takes while it is applied, beside its own bytes.
const WORKING_BYTES: usize = 256;

/// In the order of their hashes the changes lie all over their buffer, so each is fetched this far ahead.
const AHEAD_CHANGES: usize = 16;

const PAGE_BYTES: usize = 16 << 10;

/// The hash of a change's key, and where it starts. `apply` holds one for each.
pub type Place = (u64, usize);

/// A history or incremental model's keys and stored tables, in all shards.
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

/// What a batch came to in one shard.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub changes: usize,
    /// In the order of the model's tables.
    pub edited: Vec<BTreeMap<Partition, Edited>>,
    pub rejects: Refusals,
    pub overflows: i64,
    /// Of the keys that were live before the newest dump, how many it has and how many it lacks.
    pub in_dump: u64,
    pub not_in_dump: u64,
    /// For each watched lookup's index, the periods that see something else: from each first to its furthest last.
    pub touched: BTreeMap<usize, BTreeMap<Period, Period>>,
    /// They are here instead, with their keys, until they would be too many.
    pub touched_keys: BTreeMap<usize, Vec<TouchedKey>>,
    /// Of an erasure from a history, when the first erased version starts.
    pub erased_from: Option<Instant>,
}

struct Pass<'k> {
    keyed: &'k Keyed<'k>,
    shard: Shard,
    write: SortedWrite,
    row_key: Vec<u8>,
    outcome: Outcome,
    /// By table's index and partition. They go into the outcome at the end.
    edits: foldhash::HashMap<(usize, Partition), Edits>,
    /// The bytes that its `touched_keys` may still take.
    room: usize,
}

struct Edits {
    edited: Edited,
    /// How many the partition has.
    segments: usize,
    /// Keys come in the order of their segments, so most edits are to this one.
    last_segment: Option<usize>,
}

/// One key in a pass. Its pages are stored under its own key and their numbers.
struct Visit<'v, 'k> {
    pass: &'v mut Pass<'k>,
    state_key: &'v [u8],
    hash: u64,
    key: &'v [u8],
}

impl Keyed<'_> {
    fn pass(&self, shard: Shard) -> Pass<'_> {
        let outcome = Outcome { edited: self.tables.iter().map(|_| BTreeMap::new()).collect(), ..Outcome::default() };
        let room = TOUCHED_KEY_BYTES / self.shards.count();
        let (write, row_key, edits) = Default::default();
        Pass { keyed: self, shard, write, row_key, outcome, edits, room }
    }

    /// Merges them with the stored keys, in the order of their hashes.
    pub fn apply(&self, shard: Shard, all: &Changes) -> Result<Outcome> {
        let mut order: Vec<Place> = Vec::with_capacity(all.count);
        order.extend(all.places());
        order.sort_unstable_by_key(|(hash, start)| u128::from(*hash) << 64 | *start as u128);
        // A key with more changes than this takes them as several batches.
        let most = (self.write_bytes / WORKING_BYTES).max(FEW_CHANGES);
        for run in order.chunk_by_mut(|a, b| a.0 == b.0).filter(|run| run.len() > most) {
            self.sort_by_time(shard, all, run)?;
        }
        let Some(&(first, ..)) = order.first() else { return Ok(Outcome::default()) };
        let cursor_at = |hash: u64| {
            let from = Space::State.key(self.id, &[&hash.to_be_bytes()]);
            self.shards.cursor(shard, &from, Space::State.key(self.id + 1, &[]))
        };
        let check = |cursor: &Option<DBRawIterator<'_>>| {
            cursor.iter().try_for_each(DBRawIterator::status).context("cannot read the state")
        };
        let (mut pass, mut cursor, mut effects) = (self.pass(shard), cursor_at(first)?, Effects::default());
        pass.write = SortedWrite::with_capacity(self.write_bytes.min(4 * all.bytes.len()));
        let (mut changes, mut state_key) = (Vec::new(), Vec::new());
        let (mut done, mut same_hash) = (0, Vec::new());
        for (part, run) in order.chunk_by(|a, b| a.0 == b.0).flat_map(|run| run.chunks(most).enumerate()) {
            if part > 0 {
                check(&cursor)?;
                self.shards.write_sorted(shard, &mut pass.write)?;
                cursor = cursor_at(run[0].0)?;
            }
            same_hash.clear();
            for (_, start) in run {
                order.get(done + AHEAD_CHANGES).inspect(|(_, later)| all.prefetch(*later));
                done += 1;
                same_hash.push(all.get(*start));
            }
            if !same_hash.iter().all(|(key, _)| are_same(key, same_hash[0].0)) {
                same_hash.sort_by_key(|(key, _)| *key);
            }
            for same_key in same_hash.chunk_by(|a, b| are_same(a.0, b.0)) {
                state_key.clear();
                Space::State.put_key(&mut state_key, self.id, &[&run[0].0.to_be_bytes(), same_key[0].0]);
                let stored = cursor.as_mut().and_then(|cursor| advance_to(cursor, &state_key));
                changes.clear();
                changes.extend(same_key.iter().map(|(_, change)| *change));
                pass.visit(&state_key, stored, &changes, &mut effects)?;
            }
        }
        check(&cursor)?;
        pass.finish()
    }

    /// Puts one key's changes to a history in time order, where that changes no result. Each part of them then touches
    /// a few of the key's pages, and not all.
    fn sort_by_time(&self, shard: Shard, all: &Changes, run: &mut [Place]) -> Result<()> {
        let Some(history) = self.model.history() else { return Ok(()) };
        let get = |&(_, start): &Place| all.get(start);
        let (hash, key, time) = (run[0].0, get(&run[0]).0, |place: &_| history.time_of(&get(place).1));
        let start = time(&run[0]);
        let (first, last) = run.iter().map(time).fold((start, start), |(min, max), at| (at.min(min), at.max(max)));
        let stored = self.shards.get(shard, &Space::State.key(self.id, &[&hash.to_be_bytes(), key]))?;
        if run.iter().all(|place| get(place).0 == key) && history.takes_in_any_order(stored.as_deref(), first, last)? {
            // The time stands in for the hash meanwhile, which takes no more memory.
            run.iter_mut().for_each(|place| place.0 = time(place).0.abs_diff(first.0));
            run.sort_unstable();
            run.iter_mut().for_each(|place| place.0 = hash);
        }
        Ok(())
    }

    /// Shows every key the dumps so far.
    pub fn revisit(&self, shard: Shard) -> Result<Outcome> {
        let (mut pass, mut effects, prefix) = (self.pass(shard), Effects::default(), Space::State.key(self.id, &[]));
        let mut state_key = Vec::new();
        self.shards.scan(shard, &prefix, Space::State.key(self.id + 1, &[]), |key, stored| {
            // No key starts with another, so this is a page of the one before.
            if state_key.get(prefix.len()..).is_some_and(|before| key.starts_with(before)) {
                return Ok(());
            }
            state_key = [&prefix, key].concat();
            pass.visit(&state_key, Some(stored), &[], &mut effects)
        })?;
        pass.finish()
    }
}

impl Pass<'_> {
    /// Leaves `effects` empty, as it gets it.
    fn visit(
        &mut self,
        state_key: &[u8],
        stored: Option<&[u8]>,
        changes: &[Change<'_>],
        effects: &mut Effects,
    ) -> Result<()> {
        let (hash, key) =
            state_key[Space::PREFIX_BYTES..].split_first_chunk().context("a key of the state is damaged")?;
        let (keyed, input) = (self.keyed, usize::from(key[0]));
        let mut visit = Visit { pass: self, state_key, hash: u64::from_be_bytes(*hash), key };
        let state = keyed.model.apply(key, stored, changes, &keyed.contexts[input], effects, &mut visit)?;
        visit.put_rows(effects)?;
        if stored != Some(&state) {
            self.write.add(state_key, Some(&state));
        }
        let (outcome, in_dump) = (&mut self.outcome, effects.in_dump.take());
        for (at, reason) in effects.rejects.drain(..) {
            let payload = payload(keyed.model, &changes[at]);
            outcome.rejects.push(Refusal { input, position: changes[at].position, reason, payload });
        }
        for (lookup, periods) in effects.touched.drain(..) {
            if let Some(room) = self.room.checked_sub(key.len() + size_of::<TouchedKey>()) {
                outcome.touched_keys.entry(lookup).or_default().push(TouchedKey { cells: key[1..].to_vec(), periods });
                self.room = room;
                continue;
            }
            let last = outcome.touched.entry(lookup).or_default().entry(*periods.start()).or_insert(Period::MIN);
            *last = (*last).max(*periods.end());
        }
        outcome.changes += changes.len();
        outcome.overflows += std::mem::take(&mut effects.overflows);
        outcome.in_dump += u64::from(in_dump == Some(true));
        outcome.not_in_dump += u64::from(in_dump == Some(false));
        self.write_if_full()
    }

    fn write_if_full(&mut self) -> Result<()> {
        if self.write.memory() > self.keyed.write_bytes {
            self.keyed.shards.write_sorted(self.shard, &mut self.write)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Outcome> {
        self.keyed.shards.write_sorted(self.shard, &mut self.write)?;
        for ((table, partition), Edits { edited, .. }) in self.edits {
            self.outcome.edited[table].insert(partition, edited);
        }
        Ok(self.outcome)
    }
}

impl Visit<'_, '_> {
    fn page_key(&self, number: u32) -> Vec<u8> {
        [self.state_key, &number.to_be_bytes()].concat()
    }
}

impl Store for Visit<'_, '_> {
    fn page_bytes(&self) -> usize {
        PAGE_BYTES
    }

    fn page(&self, number: u32) -> Result<Vec<u8>> {
        let page = self.pass.keyed.shards.get(self.pass.shard, &self.page_key(number))?;
        page.context("the state lacks a part of a key; restore it from a backup, or run `backfill --replay`")
    }

    fn put_page(&mut self, number: u32, page: Option<&[u8]>) -> Result<()> {
        let key = self.page_key(number);
        self.pass.write.add(&key, page);
        self.pass.write_if_full()
    }

    fn put_rows(&mut self, effects: &mut Effects) -> Result<()> {
        let Pass { keyed, edits, write, row_key, .. } = &mut *self.pass;
        for edit in effects.edits.drain(..) {
            let table = keyed.tables[edit.table];
            row_key.clear();
            table.put_row_prefix(row_key, edit.partition, self.hash, self.key);
            append(row_key, &effects.bytes[edit.id]);
            let Edits { edited, segments, last_segment } =
                edits.entry((edit.table, edit.partition)).or_insert_with(|| {
                    let segments = table.partitions.get(&edit.partition).map_or(0, |stored| stored.changed.len());
                    Edits { edited: Edited::default(), segments, last_segment: None }
                });
            edited.growth += i64::from(edit.row.is_some()) - i64::from(edit.replaces);
            let segment = StoredPartition::segment_of(*segments, self.hash);
            if last_segment.replace(segment) != Some(segment) {
                edited.segments.insert(segment);
            }
            write.add(row_key, edit.row.map(|row| &effects.bytes[row]));
        }
        effects.bytes.clear();
        self.pass.write_if_full()
    }
}

/// The record's bytes are gone by the time that it is applied, so its columns stand in for them.
fn payload(model: &RowModel, change: &Change<'_>) -> String {
    let cells = model.tables[0].fields.iter().zip(row::cells(change.row));
    let columns: BTreeMap<_, _> =
        cells.map(|(field, cell)| (&field.name, row::value(cell).to_json(field.of))).collect();
    serde_json::json!(columns).to_string()
}
