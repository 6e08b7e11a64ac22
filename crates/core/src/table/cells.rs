//! A batch cell by cell, for sinks that take rows. Packed lists are unpacked a row at a time, never whole.

use std::ops::Range;

use arrow_array::Array;
use serde::{Serialize, Serializer};

use super::arrow::{elements_at, value_at};
use super::packed::PackedCounts;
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
    of: Type,
    column: &'a Column,
    row: usize,
    /// Of packed lists: the page, and the next value in it.
    next_count: (usize, usize),
    counts: Vec<i64>,
    values: Vec<Value<'a>>,
}

/// One for each column, at the first row.
pub fn readers<'a>(fields: &'a [Field], batch: &'a Batch) -> Vec<ColumnReader<'a>> {
    fields.iter().zip(&batch.columns).map(|(field, column)| ColumnReader::new(field.of, column)).collect()
}

impl<'a> ColumnReader<'a> {
    pub(crate) fn new(of: Type, column: &'a Column) -> Self {
        Self { of, column, row: 0, next_count: (0, 0), counts: Vec::new(), values: Vec::new() }
    }

    /// As [`Self::next_cell`], with a list as one value.
    #[inline]
    pub(crate) fn next_value(&mut self) -> Value<'a> {
        let row = self.row;
        self.row += 1;
        match self.column {
            Column::Array(array) | Column::Keys(array, _) => value_at(self.of, array.as_ref(), row),
            Column::Coded(coded) => coded.value_of(coded.codes[row]),
            Column::Maps(maps) => maps.value_at(self.of, row),
            Column::CountLists(lists) => {
                let (page, counts) = self.next_counts(lists, row);
                Value::list(counts.map(|at| lists.value_at(page, at)))
            }
        }
    }

    /// The page that has the row's list, and its places in it.
    #[inline]
    fn next_counts(&mut self, lists: &PackedCounts, row: usize) -> (usize, Range<usize>) {
        let (page, at) = self.next_count;
        let end = at + usize::from(lists.lengths[row]);
        self.next_count = if end == lists.pages[page].values { (page + 1, 0) } else { (page, end) };
        (page, at..end)
    }

    /// Panics after the last row.
    #[inline]
    pub fn next_cell(&mut self) -> Cell<'_> {
        let (row, of) = (self.row, self.of);
        self.row += 1;
        match self.column {
            Column::Array(array) if matches!(of, Type::List(_)) && array.is_valid(row) => {
                self.values.clear();
                self.values.extend(elements_at(of.element(), array.as_ref(), row));
                Cell::List(of.element(), &self.values)
            }
            Column::Array(array) | Column::Keys(array, _) => Cell::One(of, value_at(of, array.as_ref(), row)),
            Column::Maps(maps) => Cell::One(of, maps.value_at(of, row)),
            Column::Coded(coded) => Cell::One(of, coded.value_of(coded.codes[row])),
            Column::CountLists(lists) => {
                let (page, counts) = self.next_counts(lists, row);
                if lists.of != Type::Int {
                    self.values.clear();
                    self.values.extend(counts.map(|at| lists.value_at(page, at)));
                    return Cell::List(lists.of, &self.values);
                }
                self.counts.clear();
                self.counts.extend(counts.map(|at| lists.count_at(page, at)));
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
