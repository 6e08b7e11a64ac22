//! What goes into a keyed strategy, and what comes out.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::cache::prefetch_start;
use crate::calendar::Instant;
use crate::leb128::{put_bytes, put_number, take_bytes, take_number};
use crate::model::history::dependent::Watched;
use crate::model::key::hash_of_cells;
use crate::period::Period;
use crate::record::position::{Dump, Order, Origin, RecordPosition};
use crate::short::append;
use crate::table::{Partition, Partitioner, row};

/// Stored: add variants at the end only.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Upsert,
    /// Debezium says that the row did not exist before.
    Insert,
    Delete,
    /// A dump has the key, in a row that was rejected. So nothing changes, and the key is not deleted.
    Present,
}

/// One record as a strategy sees it, without its key.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub kind: Kind,
    pub position: RecordPosition,
    /// Only a history is given it.
    pub time: Instant,
    /// One cell.
    pub version: &'a [u8],
    pub row: &'a [u8],
}

/// Changes for one shard, in the order read.
///
/// Each is its length, and then its key after that one's length, its kind, origin, index and time, and the cells of its
/// version and row. Numbers are LEB128.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Changes {
    /// The `row` may start with the version.
    #[inline(always)]
    pub(crate) fn add(&mut self, key: &[u8], Change { kind, position, time, version, row }: Change<'_>) {
        let (before, bytes) = (self.bytes.len(), &mut self.bytes);
        self.count += 1;
        bytes.push(0);
        put_bytes(bytes, key);
        bytes.push(kind as u8);
        put_number(bytes, position.origin.number().into());
        put_number(bytes, position.index as u64);
        put_number(bytes, time.0 as u64);
        // Before the cells are there, which a longer length would have to move.
        match bytes.len() - before - 1 + version.len() + row.len() {
            length @ ..0x80 => bytes[before] = length as u8,
            length => {
                let header = bytes.len() - before - 1;
                bytes.remove(before);
                put_number(bytes, length as u64);
                bytes[before..].rotate_left(header);
            }
        }
        bytes.extend_from_slice(version);
        append(bytes, row);
    }

    /// Adds those that were read after its own.
    pub fn extend(&mut self, more: &Self) {
        self.bytes.extend_from_slice(&more.bytes);
        self.count += more.count;
    }

    /// The hash of each change's key, and where the change starts.
    pub fn places(&self) -> impl Iterator<Item = (u64, usize)> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let start = self.bytes.len() - rest.len();
            Some((hash_of_cells(take_bytes(&mut take_bytes(&mut rest)?)?), start))
        })
    }

    /// Says that the change which starts there will soon be needed.
    #[inline]
    pub fn prefetch(&self, start: usize) {
        prefetch_start(&self.bytes[start..], 2);
    }

    /// The change that starts there, after its key.
    #[inline(always)]
    pub fn get(&self, start: usize) -> (&[u8], Change<'_>) {
        open(&self.bytes[start..]).expect("`add` has written it")
    }
}

#[inline(always)]
fn open(mut bytes: &[u8]) -> Option<(&[u8], Change<'_>)> {
    let rest = &mut take_bytes(&mut bytes)?;
    let key = take_bytes(rest)?;
    let kind = *[Kind::Upsert, Kind::Insert, Kind::Delete, Kind::Present].get(usize::from(*rest.split_off_first()?))?;
    let (origin, index) = (Origin::from_number(take_number(rest)? as u32), take_number(rest)? as i64);
    let time = Instant(take_number(rest)? as i64);
    let (version, row) = rest.split_at(row::cells(rest).next().map_or(0, <[u8]>::len));
    Some((key, Change { kind, position: RecordPosition { origin, index }, time, version, row }))
}

/// What a strategy must know of its source.
pub struct Context<'a> {
    pub order: &'a Order,
    /// The complete dumps so far, oldest first.
    pub dumps: &'a [Dump],
    /// The dump that has just ended, when keys are shown it.
    pub newest_dump: Option<Dump>,
    /// Of a history, the lookups that a change may touch.
    pub watched: &'a [Watched<'a>],
}

/// One key's stored state, and its new changes in the order read.
#[derive(Clone, Copy)]
pub(crate) struct KeyBatch<'a> {
    /// Its cells.
    pub key: &'a [u8],
    pub stored: Option<&'a [u8]>,
    pub changes: &'a [Change<'a>],
    pub context: &'a Context<'a>,
    pub partitioner: Partitioner,
}

/// A row with its partition, if there is one.
pub(crate) type PlacedRow<Row> = Option<(Partition, Row)>;

/// What one key's changes come to.
#[derive(Default)]
pub struct Effects {
    pub edits: Vec<Edit>,
    /// Holds the edits' ids and rows.
    pub bytes: Vec<u8>,
    /// The index of a change that could not be applied, and why.
    pub rejects: Vec<(usize, String)>,
    /// How many more sums are null for not fitting their type.
    pub overflows: i64,
    /// If the key was live before the newest dump, whether that has it.
    pub in_dump: Option<bool>,
    /// The periods that now see something else, each range after its lookup's index in [`Context::watched`].
    pub touched: Vec<(usize, RangeInclusive<Period>)>,
}

/// One row to write or remove. Its ranges point into [`Effects::bytes`].
pub struct Edit {
    pub table: usize,
    pub partition: Partition,
    /// Tells the row from its key's other rows.
    pub id: Range<usize>,
    /// `None` removes it.
    pub row: Option<Range<usize>>,
    /// Whether it takes the place of a row with the same id.
    pub replaces: bool,
}

impl Effects {
    #[inline(always)]
    fn hold(&mut self, bytes: &[u8]) -> Range<usize> {
        append(&mut self.bytes, bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub(crate) fn edit(&mut self, table: usize, partition: Partition, id: &[u8], row: Option<&[u8]>, replaces: bool) {
        let (id, row) = (self.hold(id), row.map(|row| self.hold(row)));
        self.edits.push(Edit { table, partition, id, row, replaces });
    }

    /// For a strategy with one row for each key.
    pub(crate) fn replace_only_row(&mut self, partitioner: Partitioner, old: Option<&[u8]>, new: Option<&[u8]>) {
        let [old, new] = [old, new].map(|row| row.map(|row| (partitioner.of(row), row)));
        self.replace(0, &[], old, new);
    }

    /// Turns one row into another, where either may be absent. Equal rows cause no write.
    pub(crate) fn replace(&mut self, table: usize, id: &[u8], old: PlacedRow<&[u8]>, new: PlacedRow<&[u8]>) {
        if old == new {
            return;
        }
        let stays = old.map(|(partition, _)| partition) == new.map(|(partition, _)| partition);
        if let Some((partition, _)) = old.filter(|_| !stays) {
            self.edit(table, partition, id, None, true);
        }
        if let Some((partition, row)) = new {
            self.edit(table, partition, id, Some(row), stays);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_of_any_length_come_back_in_order() {
        let (mut rng, mut all, mut expected) = (fastrand::Rng::with_seed(1), Changes::default(), Vec::new());
        let fields = |key: &[u8], Change { kind, position, time, version, row }: Change<'_>| {
            ((kind, position, time), [key, version, row].map(<[u8]>::to_vec))
        };
        for length in (0..300).chain([20_000]) {
            let [key, row] = [rng.usize(1..200), length].map(|length| Vec::from_iter((0..length).map(|_| rng.u8(..))));
            let kind = [Kind::Upsert, Kind::Insert, Kind::Delete, Kind::Present][length % 4];
            let position =
                RecordPosition { origin: Origin::from_number(rng.u32(..)), index: rng.i64(0..) >> (length % 64) };
            let change =
                Change { kind, position, time: Instant(rng.i64(..) >> (length % 64)), version: &[18, 2], row: &row };
            all.add(&key, change);
            expected.push((hash_of_cells(&key), fields(&key, change)));
        }
        assert!(all.places().map(|(hash, start)| (hash, fields(all.get(start).0, all.get(start).1))).eq(expected));
    }
}
