//! A batch cell by cell, for sinks that take rows. Packed lists are unpacked a row at a time, never whole.

use arrow_array::Array;
use serde::{Serialize, Serializer};

use super::arrow::{elements_at, value_at};
use super::{Batch, Column, Field};
use crate::value::{Type, Value};

/// One row's value in one column.
pub enum Cell<'a> {
    /// Anything but a list.
    One(Type, Value<'a>),
    /// With its elements' type.
    List(Type, &'a [Value<'a>]),
    Counts(&'a [i64]),
}

/// Walks down one column of a batch.
pub struct ColumnReader<'a> {
    field: &'a Field,
    column: &'a Column,
    row: usize,
    /// Of packed lists: the page, and the next value in it.
    next_count: (usize, usize),
    counts: Vec<i64>,
    values: Vec<Value<'a>>,
}

/// One for each column, at the first row.
pub fn readers<'a>(fields: &'a [Field], batch: &'a Batch) -> Vec<ColumnReader<'a>> {
    let reader =
        |(field, column)| ColumnReader { field, column, row: 0, next_count: (0, 0), counts: vec![], values: vec![] };
    fields.iter().zip(&batch.columns).map(reader).collect()
}

impl ColumnReader<'_> {
    /// Panics after the last row.
    #[inline]
    pub fn next_cell(&mut self) -> Cell<'_> {
        let (row, of) = (self.row, self.field.of);
        self.row += 1;
        match self.column {
            Column::Array(array) if matches!(of, Type::List(_)) && array.is_valid(row) => {
                self.values.clear();
                self.values.extend(elements_at(of.element(), array.as_ref(), row));
                Cell::List(of.element(), &self.values)
            }
            Column::Array(array) | Column::Keys(array, _) => Cell::One(of, value_at(of, array.as_ref(), row)),
            Column::Labels { names, codes } => Cell::One(of, Value::Text(names[usize::from(codes[row])].into())),
            Column::CountLists(lists) => {
                let (page, at) = self.next_count;
                let end = at + usize::from(lists.lengths[row]);
                self.next_count = if end == lists.pages[page].values { (page + 1, 0) } else { (page, end) };
                if lists.of != Type::Int {
                    self.values.clear();
                    self.values.extend((at..end).map(|at| lists.value_at(page, at)));
                    return Cell::List(lists.of, &self.values);
                }
                self.counts.clear();
                self.counts.extend((at..end).map(|at| lists.count_at(page, at)));
                Cell::Counts(&self.counts)
            }
        }
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::One(_, Value::Text(text)) => to.serialize_str(text),
            Self::One(of, value) => value.to_json(*of).serialize(to),
            Self::List(of, values) => to.collect_seq(values.iter().map(|value| value.to_json(*of))),
            Self::Counts(counts) => counts.serialize(to),
        }
    }
}
