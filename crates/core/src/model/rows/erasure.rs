//! Tells a history's or incremental model's erased keys and rows, and gives a key its other rows again.

use anyhow::Result;

use super::{Input, RowModel, Strategy};
use crate::model::erased::{ColumnFilter, Erased, ErasedValues, ErasureFilter, KeyDigest};
use crate::model::incremental::delete_insert;
use crate::model::keyed::change::{Change, Changes, Kind};
use crate::{table::row, value::Value};

/// All that was erased from one model.
pub struct RowFilter<'a> {
    model: &'a RowModel,
    is_empty: bool,
    keys: ErasureFilter<'a>,
    /// By input: whether its key is the model's, and what was erased from its key's columns.
    key_parts: Vec<(bool, ColumnFilter<'a>)>,
    /// Over the columns of the model's table.
    pub cells: ColumnFilter<'a>,
}

impl<'a> RowFilter<'a> {
    /// `keys` are the model's own, and `values` those of all models.
    pub fn new(model: &'a RowModel, salt: &str, keys: Option<&'a Erased>, values: &'a ErasedValues) -> Self {
        let parts = |input: &Input| ColumnFilter::new(salt, values, input.key.iter().map(|(name, _)| name));
        Self {
            model,
            is_empty: keys.is_none() && values.is_empty(),
            keys: ErasureFilter::new(salt, keys),
            key_parts: model.inputs.iter().map(|input| (model.can_erase_from(input), parts(input))).collect(),
            cells: ColumnFilter::new(salt, values, model.tables[0].fields.iter().map(|field| &field.name)),
        }
    }

    /// The digest of the key, or of a part of it, if that was erased. More may follow the key.
    pub fn find_key(&mut self, key: &[u8]) -> Option<KeyDigest> {
        let ((is_the_models, parts), cells) = (&mut self.key_parts[usize::from(key[0])], &self.model.key_in(key)[1..]);
        let whole = is_the_models.then(|| self.keys.find(row::cells(cells).map(row::value)));
        whole.flatten().or_else(|| parts.find_in(cells))
    }

    /// Where the row sums up a group, adds the change that empties just its aggregates with an erased value.
    pub fn clear_aggregates(&mut self, key: &[u8], cells: &[u8], changes: &mut Changes) -> bool {
        let Strategy::Aggregate(_) = self.model.input_of(key).strategy else { return false };
        let columns = Vec::from_iter(self.cells.places_in(cells).into_iter().map(|at| Value::Int(at as i64)));
        let (position, time, row) = (Default::default(), Default::default(), &row::encode(&columns));
        changes.add(key, Change { kind: Kind::Delete, position, time, version: row::NULL, row });
        true
    }

    /// Of what an input has made of a record. A keyed input's row starts with the version.
    #[inline]
    pub(super) fn catches(&mut self, input: &Input, key: &[u8], row: &[u8]) -> bool {
        let after_version = || &row[row::cells(row).next().map_or(0, <[u8]>::len)..];
        match input.strategy {
            _ if self.is_empty => false,
            Strategy::Append => self.cells.find_in(row).is_some(),
            Strategy::Aggregate(_) => self.find_key(key).is_some(),
            _ => self.find_key(key).or_else(|| self.cells.find_in(after_version())).is_some(),
        }
    }
}

/// One of a key's rows in the model's table.
pub struct KeyedRow {
    pub id: Vec<u8>,
    pub cells: Vec<u8>,
    pub is_erased: bool,
}

impl RowModel {
    /// The key that these bytes start with.
    pub fn key_in<'k>(&self, bytes: &'k [u8]) -> &'k [u8] {
        &bytes[..1 + row::cells(&bytes[1..]).take(self.input_of(bytes).key.len()).map(<[u8]>::len).sum::<usize>()]
    }

    /// Adds the changes that give a key which has no state any more those of its former rows that were not erased.
    pub fn restore(&self, key: &[u8], state: &[u8], rows: &mut [KeyedRow], changes: &mut Changes) -> Result<()> {
        rows.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let mut add = |change: Change<'_>| changes.add(key, change);
        match &self.input_of(key).strategy {
            _ if rows.iter().all(|row| row.is_erased) => {}
            Strategy::History(history) => history.restore(rows, &mut add),
            Strategy::DeleteInsert => delete_insert::restore(state, rows, &mut add)?,
            Strategy::Append | Strategy::Merge(_) | Strategy::Aggregate(_) => {}
        }
        Ok(())
    }
}
