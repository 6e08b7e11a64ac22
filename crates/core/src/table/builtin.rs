//! The two tables that every pipeline has.

use std::fmt::Write;

use super::{Field, Generation, Identity, Partition, Table, row};
use crate::value::{Type, Value};
use crate::{calendar::Instant, record::MAX_RECORD_BYTES};

/// The table with a row for each record that could not be used.
pub const REJECTS: &str = "rejects";
/// The table with a row for each partition that a sink was given.
pub const PUBLICATIONS: &str = "publications";

/// What is kept of a record that is over the size limit.
const OVERSIZE_PAYLOAD_BYTES: usize = 64 << 10;

fn table(name: &str, partition_column: &str, fields: &[(&str, Type)]) -> Table {
    let fields = fields.iter().map(|(name, of)| Field::scalar(*name, *of)).collect();
    let identity = Identity::Stored { keys: Vec::new(), version_start: None };
    Table { name: name.to_owned(), fields, partition_column: Some(partition_column.to_owned()), identity }
}

/// In the order that they are published.
pub fn tables() -> [Table; 2] {
    use Type::{Bool, Date, Int, Text, Timestamp};
    let rejects = [("source", Text), ("origin", Text), ("position", Int), ("reason", Text), ("payload", Text)];
    let publications = [
        ("sink", Text),
        ("table_name", Text),
        ("partition", Date),
        ("generation", Int),
        ("row_count", Int),
        ("warming_up", Bool),
        ("published_at", Timestamp),
    ];
    [table(REJECTS, "rejected_date", &rejects), table(PUBLICATIONS, "published_date", &publications)]
}

/// A row of [`REJECTS`]. An oversize payload is cut short.
pub fn reject(source: &str, origin: String, position: i64, reason: &str, payload: &[u8]) -> Vec<u8> {
    let payload = if payload.len() > MAX_RECORD_BYTES { &payload[..OVERSIZE_PAYLOAD_BYTES] } else { payload };
    let [reason, payload] = [reason.as_bytes(), payload].map(storable);
    row::encode(&[Value::text(source), Value::text(origin), Value::Int(position), reason, payload])
}

/// Writes as `\xNN` the bytes that a warehouse's text type would refuse.
fn storable(bytes: &[u8]) -> Value<'static> {
    let mut text = String::with_capacity(bytes.len());
    for part in bytes.utf8_chunks() {
        text += &part.valid().replace('\0', "\\x00");
        part.invalid().iter().for_each(|byte| write!(text, "\\x{byte:02x}").expect("a string takes any text"));
    }
    Value::text(text)
}

/// That one partition was written to one sink, or removed from it.
pub struct Publication<'a> {
    pub sink: &'a str,
    pub table: &'a str,
    pub partition: Partition,
    pub generation: Generation,
    /// `None` when the partition was removed.
    pub rows: Option<u64>,
    pub warming_up: bool,
    pub at: Instant,
}

impl Publication<'_> {
    /// Encoded for [`PUBLICATIONS`].
    pub fn row(&self) -> Vec<u8> {
        row::encode(&[
            Value::text(self.sink),
            Value::text(self.table),
            self.partition.day().map_or(Value::Null, Value::Date),
            Value::Int(self.generation.0 as i64),
            self.rows.map_or(Value::Null, |rows| Value::Int(rows as i64)),
            Value::Bool(self.warming_up),
            Value::Time(self.at),
        ])
    }
}
