//! `delete+insert`: per key, all the records of its highest version, however they are batched.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::model::keyed::change::{Change, Effects, KeyBatch, Kind};
use crate::model::keyed::pages::{self, Store};
use crate::model::rows::erasure::KeyedRow;
use crate::record::position::{Origin, RecordPosition};
use crate::table::{Partition, row};

/// Where a row is in the table. A page is a list of these.
type Location = (RecordPosition, Partition);

/// About what one takes when stored.
const LOCATION_BYTES: usize = 8;

/// The rows themselves are in the table alone.
#[derive(Default, Serialize, Deserialize)]
struct State<'a> {
    #[serde(borrow, with = "serde_bytes")]
    version: &'a [u8],
    /// The last delete of this version. It removes the version's records before it, and not those after.
    deleted_at: Option<RecordPosition>,
    /// Those that are in no page.
    rows: Vec<Location>,
}

fn row_id(position: RecordPosition) -> Vec<u8> {
    [&position.origin.number().to_be_bytes()[..], &position.index.to_be_bytes()].concat()
}

/// Makes the changes that give the rows which were not erased.
pub(crate) fn restore(stored: &[u8], rows: &[KeyedRow], add: &mut dyn FnMut(Change<'_>)) -> Result<()> {
    let (_, State { version, .. }) = pages::decode::<u32, State<'_>>(Some(stored))?;
    for KeyedRow { id, cells, .. } in rows.iter().filter(|row| !row.is_erased) {
        let (origin, index) = id.first_chunk().zip(id.last_chunk()).context("a key of the state is damaged")?;
        let origin = Origin::from_number(u32::from_be_bytes(*origin));
        let position = RecordPosition { origin, index: i64::from_be_bytes(*index) };
        add(Change { kind: Kind::Upsert, position, time: Default::default(), version, row: cells });
    }
    Ok(())
}

fn remove_rows(rows: &mut Vec<Location>, survives: impl Fn(RecordPosition) -> bool, effects: &mut Effects) {
    for (position, partition) in rows.extract_if(.., |(position, _)| !survives(*position)) {
        effects.edit(0, partition, &row_id(position), None, true);
    }
}

pub(crate) fn apply(batch: KeyBatch<'_>, effects: &mut Effects, store: &mut dyn Store) -> Result<Vec<u8>> {
    let KeyBatch { stored, changes, context, partitioner, .. } = batch;
    let (mut pages, mut state) = pages::decode::<u32, State<'_>>(stored)?;
    let (old_version, old_delete, next_number) =
        (state.version, state.deleted_at, pages.last().map_or(0, |last| last + 1));
    for change in changes {
        if row::compare(change.version, state.version).is_gt() || row::value(state.version).is_null() {
            (state.version, state.deleted_at) = (change.version, None);
        }
        let is_last_delete = change.kind == Kind::Delete
            && state.deleted_at.is_none_or(|last| context.order.compare(change.position, last).is_gt());
        if is_last_delete && row::compare(change.version, state.version).is_eq() {
            state.deleted_at = Some(change.position);
        }
    }
    let (version, deleted_at) = (state.version, state.deleted_at);
    let survives = |its_version: &[u8], position| {
        its_version == version && deleted_at.is_none_or(|last| context.order.compare(position, last).is_gt())
    };
    if (version, deleted_at) != (old_version, old_delete) {
        let survives = |position| survives(old_version, position);
        for number in std::mem::take(&mut pages) {
            let mut rows: Vec<Location> = codec::decode(&store.page(number)?)?;
            let before = rows.len();
            remove_rows(&mut rows, survives, effects);
            store.put_rows(effects)?;
            if rows.len() < before {
                store.put_page(number, (!rows.is_empty()).then(|| codec::encode(&rows)).as_deref())?;
            }
            pages.extend((!rows.is_empty()).then_some(number));
        }
        remove_rows(&mut state.rows, survives, effects);
    }
    let is_kept = |change: &&Change<'_>| change.kind != Kind::Delete && survives(change.version, change.position);
    for change in changes.iter().filter(is_kept) {
        let partition = partitioner.of(change.row);
        effects.edit(0, partition, &row_id(change.position), Some(change.row), false);
        state.rows.push((change.position, partition));
        store.put_rows(effects)?;
    }
    let page_rows = store.page_bytes().div_ceil(LOCATION_BYTES);
    for (number, rows) in (next_number..).zip(state.rows.chunks_exact(page_rows)) {
        store.put_page(number, Some(&codec::encode(&rows)))?;
        pages.push(number);
    }
    state.rows.drain(..state.rows.len() / page_rows * page_rows);
    Ok(pages::encode(&pages, codec::encode(&state)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Instant;
    use crate::model::keyed::change::Context;
    use crate::model::keyed::pages::memory::Memory;
    use crate::record::position::Order;
    use crate::value::Value;

    /// (line, version, whether it is a delete)
    type Record = (i64, i64, bool);

    fn run(memory: &mut Memory, batch: &[Record]) {
        let cells =
            batch.iter().map(|(line, version, _)| [*version, *line].map(|cell| row::encode(&[Value::Int(cell)])));
        let cells = Vec::from_iter(cells);
        let changes = batch.iter().zip(&cells).map(|((line, _, is_delete), [version, row])| Change {
            kind: if *is_delete { Kind::Delete } else { Kind::Upsert },
            position: RecordPosition { origin: Origin::file(0), index: *line },
            time: Instant(0),
            version,
            row,
        });
        let context = Context { order: &Order::default(), dumps: &[], newest_dump: None, watched: &[] };
        let changes = Vec::from_iter(changes);
        memory.apply(|stored, effects, store| apply(KeyBatch::of(stored, &changes, &context), effects, store));
    }

    #[test]
    fn pages_keep_the_rows_of_the_highest_version_after_its_last_delete() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let all = Vec::from_iter((0..100).map(|line| (line, random.i64(0..3), random.u8(..30) == 0)));
            let highest = all.iter().map(|record| record.1).max();
            let kept = all.iter().rev().filter(|record| Some(record.1) == highest).take_while(|record| !record.2);
            let expected = Vec::from_iter(kept.map(|record| Value::Int(record.0)));

            let (mut arrived, mut memory) = (all.clone(), Memory::new(usize::MAX));
            arrived.sort_by_cached_key(|record| record.1 * 50 + random.i64(0..100));
            for (step, batch) in arrived.chunks(random.usize(1..30)).enumerate() {
                memory.page_bytes = if step < 2 { usize::MAX } else { 3 * LOCATION_BYTES };
                run(&mut memory, batch);
            }
            assert_eq!(Vec::from_iter(memory.rows.values().rev().map(|row| row::value(row))), expected, "seed {seed}");
            run(&mut memory, &[(100, 3, true)]);
            assert!(memory.rows.is_empty() && memory.pages.is_empty(), "seed {seed}");
        }
    }

    #[test]
    fn the_stored_form_never_changes() {
        let mut memory = Memory::new(2 * LOCATION_BYTES);
        run(&mut memory, &[(1, 7, true), (2, 7, false)]);
        assert_eq!(memory.state.as_ref().unwrap(), &[1, 2, 18, 14, 1, 0, 2, 1, 0, 4, 252, 255, 255, 255, 255]);
        run(&mut memory, &[(3, 7, false)]);
        assert_eq!(memory.state.unwrap(), [2, 1, 1, 0, 8, 1, 2, 18, 14, 1, 0, 2, 0]);
        assert_eq!(memory.pages[&0], [1, 2, 0, 4, 252, 255, 255, 255, 255, 0, 6, 252, 255, 255, 255, 255]);
    }
}
