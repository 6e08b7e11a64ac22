//! The history table and the changes table: their columns, and a version's rows in them.

use std::ops::Range;

use super::dependent::Watched;
use super::versions::Version;
use super::{Deletes, History};
use crate::calendar::{Day, Instant};
use crate::model::keyed::change::{Effects, PlacedRow};
use crate::short::{append, are_same};
use crate::table::{Field, Identity, LIST_SEPARATOR, Partition, Table, row};
use crate::value::{Type, Value};

/// A version with what its rows depend on.
#[derive(Clone, Copy, PartialEq)]
struct InContext<'v, 'a> {
    until: Option<Instant>,
    version: &'v Version<'a>,
    previous: Option<&'v Version<'a>>,
}

/// The version with that index, if it starts at `from`.
#[inline(always)]
fn in_context<'v, 'a>(versions: &'v [Version<'a>], at: usize, from: Instant) -> Option<InContext<'v, 'a>> {
    let version = versions.get(at).filter(|version| version.from == from)?;
    let previous = at.checked_sub(1).and_then(|before| versions.get(before));
    Some(InContext { version, previous, until: versions.get(at + 1).map(|next| next.from) })
}

/// Of two cells.
#[inline(always)]
fn differ(before: &[u8], after: &[u8]) -> bool {
    !are_same(before, after) && !row::is_untracked(before) && !row::is_untracked(after)
}

#[inline(always)]
fn borrowed(placed: &PlacedRow<Vec<u8>>) -> PlacedRow<&[u8]> {
    placed.as_ref().map(|(partition, row)| (*partition, &row[..]))
}

/// When a row of the history table is valid, by its cells after the source's columns.
#[inline]
pub(crate) fn validity_in(cells: &[u8]) -> Range<Instant> {
    let time = |cell| if let Value::Time(time) = row::value(cell) { time } else { Instant(i64::MAX) };
    time(cells)..time(&cells[row::cells(cells).next().map_or(0, <[u8]>::len)..])
}

impl History {
    /// The history table, and then the `changes_table` if there is one.
    pub fn tables(&self, name: &str) -> Vec<Table> {
        let own = |name: &str, of| {
            Field::scalar(if self.has_dbt_names { format!("dbt_{name}") } else { name.to_owned() }, of)
        };
        let key: Vec<Field> = self.key.iter().map(|at| self.columns[*at].clone()).collect();
        let table = |name: &str, fields, start: String, partition_column: &str| {
            let identity = Identity::Stored { keys: vec![key.clone()], version_start: Some(start) };
            Table { name: name.to_owned(), fields, partition_column: Some(partition_column.to_owned()), identity }
        };

        let (mut fields, start) = (self.columns.clone(), own("valid_from", Type::Timestamp));
        fields.extend([start.clone(), own("valid_to", Type::Timestamp), own("scd_id", Type::Text)]);
        fields.extend(self.has_dbt_names.then(|| own("updated_at", Type::Timestamp)));
        if self.deletes == Deletes::NewRecord {
            fields.push(own("is_deleted", if self.has_dbt_names { Type::Text } else { Type::Bool }));
        }
        let mut tables = vec![table(name, fields, start.name, "valid_to_date")];

        if let Some(name) = &self.changes_table {
            let mut fields = key.clone();
            fields.extend([Field::scalar("changed_at", Type::Timestamp), Field::list("changed_columns", Type::Text)]);
            for Field { name, of, .. } in self.tracked.iter().map(|at| &self.columns[*at]) {
                fields.extend(["before", "after"].map(|side| Field::scalar(format!("{name}_{side}"), *of)));
            }
            tables.push(table(name, fields, "changed_at".to_owned(), "changed_at_date"));
        }
        tables
    }

    /// When a row of the history table is valid.
    pub fn validity(&self, row: &[u8]) -> Range<Instant> {
        validity_in(&row[row::cells(row).take(self.columns.len()).map(<[u8]>::len).sum()..])
    }

    /// Whether a row of the history table says that its key is gone.
    pub(crate) fn marks_a_delete(&self, row: &[u8]) -> bool {
        let last = || row::cells(row).last().map(row::value).unwrap_or_default();
        self.deletes == Deletes::NewRecord && [Value::Bool(true), Value::Text("True".into())].contains(&last())
    }

    /// Each tracked column's index, with its cells in two rows. `tracked` ascends.
    fn tracked_cells<'r>(&self, old: &'r [u8], new: &'r [u8]) -> impl Iterator<Item = (usize, (&'r [u8], &'r [u8]))> {
        row::cells(old).zip(row::cells(new)).enumerate().filter(|(at, _)| self.tracked.binary_search(at).is_ok())
    }

    /// Whether there are any [`Self::changed_columns`].
    pub(super) fn is_change(&self, before: &[u8], after: &[u8]) -> bool {
        let mut later = row::cells(after);
        for (at, before) in row::cells(before).enumerate() {
            let Some(after) = later.next() else { break };
            if differ(before, after) && self.tracked.binary_search(&at).is_ok() {
                return true;
            }
        }
        false
    }

    pub(super) fn changed_columns<'r>(&'r self, before: &'r [u8], after: &'r [u8]) -> impl Iterator<Item = usize> + 'r {
        self.tracked_cells(before, after).filter(|(_, (before, after))| differ(before, after)).map(|(at, _)| at)
    }

    #[inline(always)]
    fn history_row(&self, key: &[u8], side: &Option<InContext<'_, '_>>) -> PlacedRow<Vec<u8>> {
        let InContext { version, until, .. } = (*side)?;
        if version.is_deleted && self.deletes != Deletes::NewRecord {
            return None;
        }
        let mut cells = Vec::with_capacity(version.row.len() + 96);
        append(&mut cells, key);
        append(&mut cells, &version.from.0.to_le_bytes());
        let id = xxhash_rust::xxh3::xxh3_128(&cells);
        let mut hex = [0; 32];
        let id = uuid::Uuid::from_u128(id).simple().encode_lower(&mut hex);
        cells.clear();
        append(&mut cells, &version.row);
        row::put(&mut cells, &Value::Time(version.from));
        row::put(&mut cells, &until.map_or(Value::Null, Value::Time));
        row::put(&mut cells, &Value::Text((&*id).into()));
        if self.has_dbt_names {
            row::put(&mut cells, &Value::Time(version.from));
        }
        if self.deletes == Deletes::NewRecord {
            let word = Value::Text(if version.is_deleted { "True" } else { "False" }.into());
            row::put(&mut cells, &if self.has_dbt_names { word } else { Value::Bool(version.is_deleted) });
        }
        Some((until.map_or(Partition::Day(Day::MAX), |until| Partition::at(until, &self.calendar)), cells))
    }

    fn change_row(&self, key: &[u8], side: &Option<InContext<'_, '_>>) -> PlacedRow<Vec<u8>> {
        let InContext { version, previous, .. } = (*side)?;
        let previous = previous.filter(|previous| !previous.is_deleted && !version.is_deleted)?;
        let names: Vec<&str> =
            self.changed_columns(previous.known_row(), &version.row).map(|at| self.columns[at].name.as_str()).collect();
        let mut cells = key.to_vec();
        row::put(&mut cells, &Value::Time(version.from));
        row::put(&mut cells, &Value::text(names.join(LIST_SEPARATOR)));
        for (_, (before, after)) in self.tracked_cells(previous.known_row(), &version.row) {
            for cell in [before, after] {
                cells.extend_from_slice(if row::is_untracked(cell) { row::NULL } else { cell });
            }
        }
        Some((Partition::at(version.from, &self.calendar), cells))
    }

    /// Edits the tables from the `old` versions to the `new`, of those that start within `starts`.
    /// A row's id is its version's start.
    pub(super) fn write_difference(
        &self,
        key: &[u8],
        old: &[Version<'_>],
        new: &[Version<'_>],
        starts: Range<Instant>,
        watched: &[Watched<'_>],
        effects: &mut Effects,
    ) {
        let first = |versions: &[Version<'_>]| versions.partition_point(|version| version.from < starts.start);
        let (mut old_at, mut new_at) = (first(old), first(new));
        let start = |versions: &[Version<'_>], at: usize| versions.get(at).map_or(starts.end, |version| version.from);
        while let from = start(old, old_at).min(start(new, new_at))
            && from < starts.end
        {
            let (was, is) = (in_context(old, old_at, from), in_context(new, new_at, from));
            let is_first = (old_at, new_at) == (0, 0);
            (old_at, new_at) = (old_at + usize::from(was.is_some()), new_at + usize::from(is.is_some()));
            for (index, one) in watched.iter().enumerate() {
                let touched = one.touched([(old, old_at), (new, new_at)], from, is_first);
                effects.touched.extend(touched.map(|periods| (index, periods)));
            }
            if was == is {
                continue;
            }
            let id = (from.0 ^ i64::MIN).to_be_bytes();
            let (old_row, new_row) = (self.history_row(key, &was), self.history_row(key, &is));
            effects.replace(0, &id, borrowed(&old_row), borrowed(&new_row));
            if self.changes_table.is_some() {
                let (old_row, new_row) = (self.change_row(key, &was), self.change_row(key, &is));
                effects.replace(1, &id, borrowed(&old_row), borrowed(&new_row));
            }
        }
    }
}
