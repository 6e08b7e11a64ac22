//! What `history` and `incremental` models share. Their tables' rows are stored, where a cumulative model's are rendered.
//!
//! A record becomes an appended row, or a change to one key. A strategy takes a key's stored state and its new changes,
//! and says which rows come and go. State keeps each record's position, so that arrival order decides nothing.

pub mod erasure;
pub mod route;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use self::change::{Change, Context, Effects, KeyBatch};
use self::pages::Store;
use super::incremental::merge::Merge;
use super::keyed::{change, pages};
use super::non_keys::NonKeys;
use super::{
    definition::Definition, history::History, incremental::aggregate::Aggregation, incremental::delete_insert,
};
use crate::expr::{Expr, Scope, columns_of};
use crate::table::Partitioner;
use crate::table::{Field, Table};

/// A checked model of the kind `history` or `incremental`.
pub struct RowModel {
    pub name: String,
    /// The model's own table, then a history's `changes_table`.
    pub tables: Vec<Table>,
    pub inputs: Vec<Input>,
    pub partitioner: Partitioner,
    pub publish_every: Duration,
    /// The settings that cannot change without a replay.
    pub settings: Vec<(String, String)>,
}

/// How one source's records reach a model's table.
pub struct Input {
    pub source: usize,
    pub filter: Option<Expr>,
    pub delete_when: Option<Expr>,
    /// Each part with its name.
    pub key: Vec<(String, Expr)>,
    /// Per part of the key.
    pub non_keys: Vec<NonKeys>,
    /// `version` or `updated_at`. Without one, `_time` serves.
    pub version: Option<Expr>,
    /// What a change carries: a row's cells, or an aggregation's arguments. `None` is null.
    pub cells: Vec<Option<Expr>>,
    pub strategy: Strategy,
}

/// What an input does with a key's records.
pub enum Strategy {
    Append,
    Merge(Merge),
    DeleteInsert,
    Aggregate(Aggregation),
    History(History),
}

impl Input {
    pub(crate) fn has_key(&self) -> bool {
        !matches!(self.strategy, Strategy::Append) && !self.key.is_empty()
    }

    /// The expressions that decide where a record goes, as opposed to what it carries.
    fn deciding(&self) -> impl Iterator<Item = &Expr> {
        self.key.iter().map(|(_, part)| part).chain(&self.filter).chain(&self.delete_when).chain(&self.version)
    }

    /// The columns without which no record can be placed.
    pub fn essential_columns(&self) -> BTreeSet<usize> {
        columns_of(self.key.iter().map(|(_, part)| part).chain(&self.version))
    }

    /// The columns whose nulls would make wrong rows, and not just empty cells.
    pub fn needed_columns(&self) -> BTreeSet<usize> {
        let mut needed = self.essential_columns();
        needed.extend(self.filter.iter().flat_map(|filter| &filter.columns));
        match &self.strategy {
            Strategy::History(history) => needed.extend(&history.tracked),
            Strategy::Aggregate(_) => needed.extend(self.cells.iter().flatten().flat_map(|cell| &cell.columns)),
            _ => {}
        }
        needed
    }

    /// Whether its rows depend on the value of `_time`, which is the column `time`, and not just on the order of reading.
    pub fn goes_by_time(&self, time: usize) -> bool {
        let is_versioned_by_it = match &self.strategy {
            Strategy::History(history) => self.version.is_none() || history.reads_dumps(),
            Strategy::DeleteInsert => self.version.is_none(),
            _ => false,
        };
        is_versioned_by_it
            || self.needed_columns().contains(&time)
            || self.cells.iter().flatten().any(|cell| cell.columns.contains(&time))
    }

    /// Whether a key's stored row is always that of its last record, so that it can supply what the next one lacks.
    /// A record that `where` drops may have changed any value, unless `where` drops that key's records altogether.
    pub(crate) fn knows_last_row(&self) -> bool {
        let is_in_key = |column: &usize| self.key.iter().any(|(_, part)| part.as_column() == Some(*column));
        matches!(self.strategy, Strategy::Merge(_) | Strategy::History(_))
            && self.filter.iter().flat_map(|filter| &filter.columns).all(is_in_key)
    }

    /// Its settings that cannot change without a replay, by name.
    pub fn describe(&self, scope: &Scope) -> Vec<(&'static str, String)> {
        let sql = |expr: &Option<Expr>| expr.as_ref().map(|expr| expr.sql.clone()).unwrap_or_default();
        // A history's columns are described one by one, since more can be added.
        let cells = if matches!(self.strategy, Strategy::History(_)) { &[] } else { &self.cells[..] };
        let settings = [
            ("key", self.key.iter().map(|(_, part)| &part.sql).join(", ")),
            ("non_keys", self.non_keys.iter().filter_map(NonKeys::describe).join("; ")),
            ("where", sql(&self.filter)),
            ("delete_when", sql(&self.delete_when)),
            ("version", sql(&self.version)),
            ("values", cells.iter().map(|cell| cell.as_ref().map_or("NULL", |expr| &expr.sql)).join(", ")),
            ("column types", scope.describe(columns_of(self.deciding().chain(cells.iter().flatten())))),
        ];
        settings.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

impl RowModel {
    /// A key's first byte is its input's index; its cells follow.
    #[inline]
    pub fn input_of(&self, key: &[u8]) -> &Input {
        &self.inputs[usize::from(key[0])]
    }

    /// Applies one key's changes, given in the order read. Returns the key's new state.
    pub fn apply(
        &self,
        key: &[u8],
        stored: Option<&[u8]>,
        changes: &[Change<'_>],
        context: &Context<'_>,
        effects: &mut Effects,
        store: &mut dyn Store,
    ) -> Result<Vec<u8>> {
        let batch = KeyBatch { key: &key[1..], stored, changes, context, partitioner: self.partitioner };
        match &self.input_of(key).strategy {
            Strategy::Merge(merge) => merge.apply(batch, effects),
            Strategy::DeleteInsert => delete_insert::apply(batch, effects, store),
            Strategy::Aggregate(aggregation) => aggregation.apply(batch, effects),
            Strategy::History(history) => history.apply(batch, effects, store),
            Strategy::Append => unreachable!("appended rows have no key"),
        }
    }

    /// The settings that a stored state must agree with.
    pub fn definition(&self) -> Definition {
        let names = |table: &Table| Vec::from_iter(table.fields.iter().map(|field| field.name.clone()));
        let describe = |table: &Table| match self.history() {
            Some(_) => (format!("table {}", table.name), "published".to_owned()),
            None => (format!("the columns of {}", table.name), table.all_fields().map(|field| field.name).join(", ")),
        };
        let zone = ("timezone".to_owned(), self.partitioner.calendar.name().to_owned());
        let columns = self.history().map_or(&[][..], |history| &history.columns);
        Definition {
            fixed: self.settings.iter().cloned().chain(self.tables.iter().map(describe)).chain([zone]).collect(),
            additive: self.history().map(History::column_settings).unwrap_or_default(),
            shown: Default::default(),
            state_order: columns.iter().map(|column| column.name.clone()).collect(),
            columns: self.tables.iter().map(names).collect(),
        }
    }

    /// That of the first input that has a key.
    pub fn key_fields(&self) -> Vec<Field> {
        let parts = self.inputs.iter().find(|input| input.has_key()).map_or(&[][..], |input| &input.key);
        parts.iter().map(|(name, part)| Field::scalar(name, part.of)).collect()
    }

    /// Whether `erase` reaches the input's rows. Those under a key of other columns may be someone else's.
    pub fn can_erase_from(&self, input: &Input) -> bool {
        input.has_key() && input.key.iter().map(|(name, _)| name).eq(self.key_fields().iter().map(|field| &field.name))
    }

    /// `None` for an incremental model.
    pub fn history(&self) -> Option<&History> {
        if let Strategy::History(history) = &self.inputs[0].strategy { Some(history) } else { None }
    }
}
