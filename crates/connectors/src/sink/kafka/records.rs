//! Keys, values, notices and stamps as they stand in the topics. No I/O.

use std::ffi::CStr;

use dayroll_core::calendar::Instant;
use dayroll_core::position::Offset;
use dayroll_core::table::cells::{self, Cell};
use dayroll_core::table::{Batch, Epoch, FIRST_APPENDED_PLACE, Generation, Identity, Partition, Table, row};
use dayroll_core::value::{Type, Value};
use serde::{Deserialize, Serialize};

pub(crate) const FORMAT_VERSION: u32 = 1;

/// Holds a row's partition and place in hexadecimal, so that the index can be rebuilt from the topic.
pub(crate) const PLACE_HEADER: &CStr = c"dayroll.place";

/// A row's partition and place, in bytes that sort as those do.
pub type Slot = [u8; 12];

pub(crate) fn slot(partition: Partition, place: u64) -> Slot {
    [&partition.to_sortable()[..], &place.to_be_bytes()].concat().try_into().expect("4 and 8 bytes")
}

/// The text of a record's place header.
pub fn slot_to_header(slot: &[u8]) -> String {
    format!("{:024x}", slot.iter().fold(0_u128, |number, byte| number << 8 | u128::from(*byte)))
}

/// `None` for a header that dayroll did not write.
pub fn slot_from_header(header: &[u8]) -> Option<Slot> {
    u128::from_str_radix(str::from_utf8(header).ok()?, 16).ok()?.to_be_bytes()[4..].try_into().ok()
}

/// Says that a partition's rows have changed. It is sent in the same transaction as they are.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub version: u32,
    pub table: String,
    pub partition: Partition,
    pub generation: Generation,
    /// `None` when the partition was removed.
    pub row_count: Option<u64>,
    pub topic: String,
    pub topic_id: String,
    /// Per partition of the topic, an offset before all these rows.
    pub start_offsets: Vec<Offset>,
    pub commit: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub version: u32,
    pub state_id: String,
    pub epoch: Epoch,
    pub topic_id: String,
    pub partitions: usize,
}

/// Any name as part of a topic's: what Kafka does not allow becomes a dot and two hexadecimal digits.
pub fn escape(name: &str) -> String {
    let is_plain = |at, byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || (byte == b'_' && at > 0);
    let part = |(at, byte)| if is_plain(at, byte) { char::from(byte).to_string() } else { format!(".{byte:02X}") };
    name.bytes().enumerate().map(part).collect()
}

/// A JSON object, a member at a time.
#[derive(Default)]
struct Object(Vec<u8>);

impl Object {
    fn add(&mut self, name: &str, cell: &Cell<'_>) {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut self.0, name).expect("a Vec takes any text");
        self.0.push(b':');
        serde_json::to_writer(&mut self.0, cell).expect("a Vec takes any value");
    }

    fn close(&mut self) -> &[u8] {
        self.0.extend_from_slice(if self.0.is_empty() { b"{}" } else { b"}" });
        &self.0
    }
}

/// `id` is a keyed row's id after its place.
fn add_stored_key(key: &mut Object, table: &Table, id: &[u8]) {
    let (Identity::Stored { keys, version_start }, [input, rest @ ..]) = (&table.identity, id) else { return };
    let mut rest = rest;
    for field in &keys[usize::from(*input)] {
        let cell = row::cells(rest).next().unwrap_or_default();
        key.add(&field.name, &Cell::One(field.of, row::value(cell)));
        rest = &rest[cell.len()..];
    }
    if keys.len() > 1 {
        key.add("_input", &Cell::One(Type::Int, Value::Int((*input).into())));
    }
    match (version_start, rest.try_into()) {
        (Some(name), Ok(start)) => {
            key.add(name, &Cell::One(Type::Timestamp, Value::Time(Instant(i64::from_be_bytes(start) ^ i64::MIN))))
        }
        _ if rest.is_empty() => {}
        _ => key.add("_record", &Cell::One(Type::Text, Value::text(slot_to_header(rest)))),
    }
}

/// Hands `take` each row's slot, key and value.
pub fn encode(table: &Table, partition: Partition, batch: &Batch, mut take: impl FnMut(Slot, &[u8], &[u8])) {
    let (mut columns, mut ids) = (cells::readers(&table.fields, batch), batch.ids.iter());
    let (mut key, mut value) = (Object::default(), Object::default());
    let day = Cell::One(Type::Text, partition.day().map_or(Value::Null, |day| Value::text(day.to_string())));
    for _ in 0..batch.rows {
        key.0.clear();
        value.0.clear();
        for (at, (field, column)) in table.fields.iter().zip(&mut columns).enumerate() {
            let cell = column.next_cell();
            if matches!(table.identity, Identity::Leading(columns) if at < columns) {
                key.add(&field.name, &cell);
            }
            value.add(&field.name, &cell);
        }
        table.partition_column.iter().for_each(|name| value.add(name, &day));
        let (place, id) = ids.next().and_then(<[u8]>::split_first_chunk).unwrap_or((&[0; 8], &[]));
        let place = u64::from_be_bytes(*place);
        add_stored_key(&mut key, table, id);
        if id.is_empty() {
            table.partition_column.iter().for_each(|name| key.add(name, &day));
        }
        if let Some(number) = place.checked_sub(FIRST_APPENDED_PLACE) {
            key.add("_row", &Cell::One(Type::Int, Value::Int(number as i64)));
        }
        take(slot(partition, place), key.close(), value.close());
    }
}
