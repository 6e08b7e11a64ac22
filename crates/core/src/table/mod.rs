//! What models hand to sinks: table shapes, and batches of rows.

pub mod arrow;
pub mod builtin;
pub mod cells;
pub mod coded;
pub mod frame;
pub mod packed;
mod partition;
pub mod projection;
pub mod row;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::cells::ColumnReader;
use self::coded::{Coded, Maps};
use self::packed::{PackedCounts, SharedPages};
pub use self::partition::{Partition, Partitioner};
use self::row::Rows;
use crate::value::{Type, Value};

/// In a stored row, a list of column names is one text with this between them. No name holds it.
pub(crate) const LIST_SEPARATOR: &str = "\n";

/// PostgreSQL cuts longer names of tables and columns.
pub const MAX_NAME_BYTES: usize = 63;

/// A row by its columns' names.
pub type JsonRow = serde_json::Map<String, serde_json::Value>;

/// The name and schema of something that is published.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub fields: Vec<Field>,
    /// A date that is not among `fields`.
    pub partition_column: Option<String>,
    pub identity: Identity,
}

/// What tells a table's rows apart, for the sinks that change single rows.
#[derive(Clone, Debug)]
pub enum Identity {
    /// So many leading columns, within a partition. Such a partition is always written whole.
    Leading(usize),
    /// Each batch has its rows' ids. Per input: the parts of its key, then what tells one key's rows apart.
    Stored { keys: Vec<Vec<Field>>, version_start: Option<String> },
}

impl Table {
    /// Whether the state holds its rows, where a cumulative model's are rendered.
    pub fn is_stored(&self) -> bool {
        matches!(self.identity, Identity::Stored { .. })
    }

    /// Its fields, then the partition column.
    pub fn all_fields(&self) -> impl Iterator<Item = Field> {
        self.fields.iter().cloned().chain(self.partition_column.iter().map(|name| Field::scalar(name, Type::Date)))
    }
}

/// A column's name and type.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub of: Type,
}

impl Field {
    /// A column with one value in each row.
    pub fn scalar(name: impl Into<String>, of: Type) -> Self {
        Self { name: name.into(), of }
    }

    /// A column with an array of `of` in each row.
    pub fn list(name: impl Into<String>, of: Type) -> Self {
        Self { name: name.into(), of: Type::list(of) }
    }
}

/// The number of a checkpoint. What is published carries the generation that it was made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    /// Before the first checkpoint.
    pub const NONE: Self = Self(0);

    /// That of the following checkpoint.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The number of an owner of the state. Checkpoints and sinks refuse one that is lower than they have seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

impl Epoch {
    /// That of the owner who takes over.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The unit of publishing: part of one partition, of bounded size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub id: SegmentId,
    pub generation: Generation,
    pub rows: u64,
}

/// Which rows of its partition a segment has. Displayed, it names a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SegmentId {
    /// A share of the keys.
    Keys(u32),
    /// Appended rows, from this row number on.
    RowsFrom(u64),
}

/// No block or appended segment crosses a multiple of this, and the rows between two multiples lie in one shard.
pub const APPENDED_SEGMENT_ROWS: u64 = 1 << 20;

/// A stored row has a place in its partition: 32 bits of its key's hash or, from here on, its number.
pub const FIRST_APPENDED_PLACE: u64 = 1 << 32;
/// Every place that a stored row can have.
pub const PLACES: Range<u64> = 0..1 << 47;

impl SegmentId {
    /// The places that a segment of a stored table covers when it is written.
    pub fn places(self) -> Range<u64> {
        match self {
            Self::Keys(number) => {
                let segments = 1 << number.ilog2();
                let (width, index) = (FIRST_APPENDED_PLACE / segments, u64::from(number) - segments);
                index * width..(index + 1) * width
            }
            Self::RowsFrom(first) => {
                FIRST_APPENDED_PLACE + first..FIRST_APPENDED_PLACE + (first + 1).next_multiple_of(APPENDED_SEGMENT_ROWS)
            }
        }
    }
}

/// The places that none of a stored partition's `segments` has.
pub fn places_outside<'a>(segments: impl Iterator<Item = &'a Segment>) -> Vec<Range<u64>> {
    let held = segments.map(|segment| match (segment.id, segment.id.places()) {
        (SegmentId::Keys(_), places) => places,
        (SegmentId::RowsFrom(_), places) => places.start..places.start + segment.rows,
    });
    let mut held: Vec<Range<u64>> = held.collect();
    held.sort_by_key(|places| places.start);
    let starts = [PLACES.start].into_iter().chain(held.iter().map(|places| places.end));
    let ends = held.iter().map(|places| places.start).chain([PLACES.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys(number) => write!(f, "part-{number:05}"),
            Self::RowsFrom(first) => write!(f, "rows-{first:012}"),
        }
    }
}

/// Some rows of one partition, by column, in the order of the table's fields.
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Column>,
    /// Of a stored table: each row's place, big-endian in 8 bytes. For a keyed row, its input's index, its key's
    /// cells and its id among that key's rows follow.
    pub ids: Rows,
}

/// A batch's values of one field, in the form that is cheapest to write.
#[derive(Clone)]
pub enum Column {
    Array(ArrayRef),
    /// Keys without nulls, which no dictionary would shorten. Batches with the same pages start with the same keys.
    Keys(ArrayRef, Option<Arc<SharedPages>>),
    /// Lists of counts or sums, already in the form that a Parquet page has.
    CountLists(PackedCounts),
    Coded(Coded),
    Maps(Box<Maps>),
}

impl Column {
    /// Unpacks it into plain Arrow.
    pub fn to_array(&self) -> ArrayRef {
        match self {
            Self::Array(array) | Self::Keys(array, _) => array.clone(),
            Self::CountLists(lists) => lists.to_array(),
            Self::Coded(coded) => coded.to_array(),
            Self::Maps(maps) => maps.to_array(),
        }
    }

    /// One row's value, in a column that is no list.
    #[inline]
    pub fn value_at(&self, of: Type, row: usize) -> Value<'_> {
        match self {
            Self::Array(array) | Self::Keys(array, _) => arrow::value_at(of, array.as_ref(), row),
            Self::Coded(coded) => coded.value_of(coded.codes[row]),
            Self::Maps(maps) => maps.value_at(of, row),
            Self::CountLists(_) => unreachable!("packed lists are read in order"),
        }
    }

    /// With at most one code for each row, and one for null.
    pub fn to_coded(&self, of: Type, rows: usize) -> Cow<'_, Coded> {
        match self {
            Self::Coded(coded) if coded.values.len() <= rows + 1 => Cow::Borrowed(coded),
            _ => Cow::Owned(Coded::new(of, (0..rows).map(|row| self.value_at(of, row)))),
        }
    }
}

impl Batch {
    /// Without ids, as for a table that is not stored.
    pub fn new(rows: usize, columns: Vec<Column>) -> Self {
        Self { rows, columns, ids: Rows::default() }
    }

    /// Decodes stored rows. A cell that a row lacks is null.
    pub fn from_rows(fields: &[Field], rows: &Rows) -> Self {
        // Each column takes the next cell off every row.
        let mut rests: Vec<_> = rows.iter().map(row::cells).collect();
        let column = |field: &Field| {
            let cells = rests.iter_mut().map(
                #[inline(always)]
                |rest| rest.next().unwrap_or(row::NULL),
            );
            if !field.of.is_nested() {
                return Column::Array(arrow::from_cells(field.of, cells));
            }
            let split = |value| match value {
                Value::Text(names) => Value::list(names.split(LIST_SEPARATOR).map(Value::text)),
                other => other,
            };
            Column::Array(arrow::array(field.of, cells.map(row::value).map(split)))
        };
        Self::new(rows.count, fields.iter().map(column).collect())
    }

    /// Its rows, each with the partition's day in `partition_column`.
    pub fn to_json(&self, fields: &[Field], partition_column: Option<&str>, partition: Partition) -> Vec<JsonRow> {
        let mut columns = cells::readers(fields, self);
        let day = partition_column.map(|column| (column.to_owned(), partition.day().map(|day| day.to_string()).into()));
        let cell = |(field, column): (&Field, &mut ColumnReader<'_>)| (field.name.clone(), json!(column.next_cell()));
        (0..self.rows).map(|_| fields.iter().zip(&mut columns).map(cell).chain(day.clone()).collect()).collect()
    }
}
