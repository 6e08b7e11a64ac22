//! What models hand to sinks: table shapes, and batches of rows.

pub mod arrow;
pub mod builtin;
pub mod packed;
mod partition;
pub mod row;

use std::fmt;

use arrow_array::ArrayRef;
use serde::{Deserialize, Serialize};

use self::packed::PackedCounts;
pub use self::partition::Partition;
use self::row::Rows;
use crate::value::{Type, Value};

/// In a stored row, a list of column names is one text with this between them. No name holds it.
pub const LIST_SEPARATOR: &str = "\n";

#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub fields: Vec<Field>,
    /// A date that is not among `fields`.
    pub partition_column: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub of: Type,
    pub is_list: bool,
}

impl Field {
    pub fn scalar(name: impl Into<String>, of: Type) -> Self {
        Self { name: name.into(), of, is_list: false }
    }

    pub fn list(name: impl Into<String>, of: Type) -> Self {
        Self { name: name.into(), of, is_list: true }
    }
}

/// The number of a checkpoint. What is published carries the generation that it was made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    pub const NONE: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The unit of publishing: part of one partition, of bounded size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    pub generation: Generation,
    pub rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SegmentId {
    /// A share of the keys.
    Keys(u32),
    /// Appended rows, from this row number on.
    RowsFrom(u64),
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys(number) => write!(f, "part-{number:05}"),
            Self::RowsFrom(first) => write!(f, "rows-{first:012}"),
        }
    }
}

pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Column>,
}

pub enum Column {
    Array(ArrayRef),
    /// Lists of int64, already in the form that a Parquet page has.
    CountLists(PackedCounts),
}

impl Column {
    pub fn to_array(&self) -> ArrayRef {
        match self {
            Self::Array(array) => array.clone(),
            Self::CountLists(lists) => lists.to_array(),
        }
    }
}

impl Batch {
    pub fn from_rows(fields: &[Field], rows: &Rows) -> Self {
        // Each column takes the next cell off every row.
        let mut rests: Vec<_> = rows.iter().map(row::cells).collect();
        let column = |field: &Field| {
            let values = rests.iter_mut().map(|rest| rest.next().map_or(Value::Null, row::value));
            if !field.is_list {
                return Column::Array(arrow::array(field.of, values));
            }
            let texts: Vec<String> = values.map(|value| value.to_text(field.of).unwrap_or_default()).collect();
            let lists = texts.iter().map(|text| text.split(LIST_SEPARATOR));
            let elements = arrow::array(field.of, lists.clone().flatten().map(|name| Value::Text(name.into())));
            Column::Array(arrow::lists(lists.map(Iterator::count), elements))
        };
        Self { rows: rows.count, columns: fields.iter().map(column).collect() }
    }

    pub fn row_as_json(&self, fields: &[Field], row: usize) -> serde_json::Map<String, serde_json::Value> {
        let cell =
            |(field, column): (&Field, &Column)| (field.name.clone(), arrow::json_at(field, &column.to_array(), row));
        fields.iter().zip(&self.columns).map(cell).collect()
    }
}
