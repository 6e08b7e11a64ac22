//! Rows as bytes, in memory and in the state. Most rows are only compared, patched and moved, which needs no decoding.
//!
//! A row is its cells one after another. A cell is a LEB128 header (the payload's length times 16, plus a tag), then
//! the payload: text, a float's bits, or a zigzagged integer without its high zero bytes. A list's payload is its
//! elements' cells, and a map's is a key's cell and a value's in turn. Equal values have equal cells.

use std::cmp::Ordering;

use itertools::Itertools;

use crate::calendar::{Day, Instant};
use crate::leb128::{put_bytes, put_number, take_bytes, take_number};
use crate::short::{append, append_start, to_word};
use crate::value::{Type, Value};

pub(crate) const NULL: &[u8] = &[0];

/// Stands for a value that a change did not carry. It reads as null.
pub(crate) const UNAVAILABLE: &[u8] = &[15];

/// The tag of a cell that holds another, from before its column was tracked. It reads as that one.
const UNTRACKED: u8 = 14;

const LIST: u64 = 8;
const MAP: u64 = 9;

pub(crate) fn put_untracked(row: &mut Vec<u8>, cell: &[u8]) {
    if is_untracked(cell) { row.extend_from_slice(cell) } else { put_cell(row, UNTRACKED.into(), cell) }
}

#[inline]
pub(crate) fn is_untracked(cell: &[u8]) -> bool {
    cell.first().is_some_and(|header| header & 15 == UNTRACKED)
}

#[inline(always)]
pub(crate) fn put(row: &mut Vec<u8>, value: &Value<'_>) {
    let (tag, number) = match value {
        Value::Int(number) => (2, *number),
        Value::Decimal(number) if let Ok(number) = i64::try_from(*number) => (4, number),
        Value::Text(text) => return put_cell(row, 5, text.as_bytes()),
        Value::Date(day) => (6, day.0.into()),
        Value::Time(time) => (7, time.0),
        _ => return put_any(row, value),
    };
    let zigzag = (number << 1 ^ number >> 63) as u64;
    if zigzag >> 56 != 0 {
        return put_any(row, value);
    }
    // Its header and payload are one word.
    let length = 8 - zigzag.leading_zeros() as usize / 8;
    append_start(row, (zigzag << 8 | (length as u64) << 4 | tag).to_le_bytes(), 1 + length);
}

fn put_any(row: &mut Vec<u8>, value: &Value<'_>) {
    let (tag, number) = match value {
        Value::Null => (0, 0),
        Value::Bool(value) => (1, i128::from(*value)),
        Value::Int(number) => (2, i128::from(*number)),
        // Adding zero turns -0.0 into 0.0.
        Value::Float(number) => return put_cell(row, 3, &(number + 0.0).to_le_bytes()),
        Value::Decimal(number) => (4, *number),
        Value::Text(text) => return put_cell(row, 5, text.as_bytes()),
        Value::Date(day) => (6, day.0.into()),
        Value::Time(time) => (7, time.0.into()),
        Value::List(elements) => return put_list(row, elements),
        Value::Map(entries) => return put_map(row, entries),
    };
    let zigzag = (number << 1 ^ number >> 127) as u128;
    let length = 16 - zigzag.leading_zeros() as usize / 8;
    put_number(row, (length as u64) << 4 | tag);
    append_start(row, zigzag.to_le_bytes(), length);
}

/// Appends the cell that [`put`] makes of the first cell's value.
#[inline]
pub(crate) fn put_plain(row: &mut Vec<u8>, other: &[u8]) {
    match cells(other).next() {
        Some(cell) if !is_untracked(cell) && cell != UNAVAILABLE => append(row, cell),
        _ => put(row, &value(other)),
    }
}

/// Appends an aggregate's result, or [`UNAVAILABLE`] for one that does not fit its type or is past its limit.
#[inline]
pub(crate) fn put_result(row: &mut Vec<u8>, result: Option<Value<'_>>) {
    if let Some(value) = result { put(row, &value) } else { row.extend_from_slice(UNAVAILABLE) }
}

/// The cells within a list's or a map's; `None` for any other.
pub(crate) fn nested_cells(mut cell: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    matches!(take_number(&mut cell)? & 15, LIST | MAP).then(|| cells(cell))
}

#[cold]
fn put_list(row: &mut Vec<u8>, elements: &[Value<'_>]) {
    put_cell(row, LIST, &encode(elements));
}

#[cold]
fn put_map(row: &mut Vec<u8>, entries: &[(String, Value<'_>)]) {
    let mut payload = Vec::new();
    for (key, value) in entries {
        put(&mut payload, &Value::Text(key.into()));
        put(&mut payload, value);
    }
    put_cell(row, MAP, &payload);
}

#[inline(always)]
fn put_cell(row: &mut Vec<u8>, tag: u64, payload: &[u8]) {
    put_number(row, (payload.len() as u64) << 4 | tag);
    append(row, payload);
}

/// A row with a cell for each value.
pub fn encode(values: &[Value<'_>]) -> Vec<u8> {
    let mut row = Vec::new();
    values.iter().for_each(|value| put(&mut row, value));
    row
}

/// Each cell with its header, undecoded. It stops at damage.
#[inline]
pub fn cells(mut row: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let mut rest = row;
            let length = (take_number(&mut rest)? >> 4) as usize;
            row.split_off(..row.len() - rest.len() + length)
        },
    )
}

/// The value of the first cell.
#[inline(always)]
pub fn value(cell: &[u8]) -> Value<'_> {
    match small_number(cell) {
        Some((2, number)) => Value::Int(number),
        Some((4, number)) => Value::Decimal(number.into()),
        Some((6, number)) => Value::Date(Day(number as i32)),
        Some((7, number)) => Value::Time(Instant(number)),
        _ => any_value(cell),
    }
}

/// The bytes of the first cell's text, not yet checked for UTF-8. `None` if it has none.
#[inline(always)]
pub(crate) fn text_bytes(mut cell: &[u8]) -> Option<&[u8]> {
    let mut header = take_number(&mut cell)?;
    if header & 15 == u64::from(UNTRACKED) {
        header = take_number(&mut cell)?;
    }
    cell.get(..(header >> 4) as usize).filter(|_| header & 15 == 5)
}

/// The tag of the first cell and its payload as an integer, if that has up to 7 bytes.
#[inline(always)]
fn small_number(cell: &[u8]) -> Option<(u8, i64)> {
    let (header, rest) = cell.split_first().filter(|(header, _)| **header < 0x80)?;
    let zigzag = to_word(rest.get(..usize::from(header >> 4))?);
    Some((header & 15, (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)))
}

fn any_value(mut cell: &[u8]) -> Value<'_> {
    let header = take_number(&mut cell).unwrap_or(0);
    let payload = cell.get(..(header >> 4) as usize).unwrap_or_default();
    let (low, high) = payload.split_at(payload.len().min(8));
    let bits = || u128::from(to_word(&high[..high.len().min(8)])) << 64 | u128::from(to_word(low));
    let number = || (bits() >> 1) as i128 ^ -((bits() & 1) as i128);
    match header & 15 {
        1 => Value::Bool(!payload.is_empty()),
        2 => Value::Int(number() as i64),
        3 => Value::Float(f64::from_bits(bits() as u64)),
        4 => Value::Decimal(number()),
        5 => str::from_utf8(payload).map_or(Value::Null, |text| Value::Text(text.into())),
        6 => Value::Date(Day(number() as i32)),
        7 => Value::Time(Instant(number() as i64)),
        tag @ (LIST | MAP) => nested_value(tag, payload),
        tag if tag == u64::from(UNTRACKED) => untracked_value(payload),
        _ => Value::Null,
    }
}

#[cold]
fn nested_value(tag: u64, payload: &[u8]) -> Value<'static> {
    let values = cells(payload).map(value);
    if tag == LIST {
        return Value::list(values.map(|element| element.to_static()));
    }
    Value::map(values.tuples().filter_map(|(key, value)| Some((key.to_text(Type::Text)?, value.to_static()))))
}

#[cold]
fn untracked_value(cell: &[u8]) -> Value<'_> {
    if is_untracked(cell) { Value::Null } else { value(cell) }
}

/// Orders two cells of one type. A null, such as the version of a delete from Kafka or Debezium, ties with everything.
#[inline]
pub(crate) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    match (small_number(a), small_number(b)) {
        (Some((tag @ (2 | 4 | 6 | 7), a)), Some((other, b))) if tag == other => a.cmp(&b),
        _ => value(a).compare(&value(b)).unwrap_or(Ordering::Equal),
    }
}

/// A cell of `row` for each of `origins`, or null.
pub fn rearrange(row: &[u8], origins: &[Option<usize>]) -> Vec<u8> {
    let cells: Vec<&[u8]> = cells(row).collect();
    origins.iter().flat_map(|origin| origin.and_then(|at| cells.get(at).copied()).unwrap_or(NULL)).copied().collect()
}

/// `row`, with the cells that `take_other` picks taken from `other`, or null where that has none.
pub(crate) fn patch(row: &[u8], other: &[u8], take_other: impl Fn(usize, &[u8]) -> bool) -> Vec<u8> {
    let (mut patched, mut others) = (Vec::with_capacity(row.len()), cells(other));
    for (index, cell) in cells(row).enumerate() {
        let other = others.next().unwrap_or(NULL);
        patched.extend_from_slice(if take_other(index, cell) { other } else { cell });
    }
    patched
}

/// `row`, with what it lacks taken from the row before it.
pub(crate) fn fill_unavailable<'a>(row: &'a [u8], earlier: &[u8]) -> std::borrow::Cow<'a, [u8]> {
    if cells(row).any(|cell| matches!(cell, UNAVAILABLE)) {
        return patch(row, earlier, |_, cell| cell == UNAVAILABLE).into();
    }
    row.into()
}

/// Rows in one buffer, each after its length.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Rows {
    pub count: usize,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Rows {
    /// Appends a copy of an encoded row.
    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        put_bytes(&mut self.bytes, row);
        self.count += 1;
    }

    /// In the order that they were pushed.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        rows_in(&self.bytes)
    }
}

/// The rows in the `bytes` of a [`Rows`].
pub fn rows_in(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || take_bytes(&mut bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes() {
        let values = [
            Value::Null,
            Value::Bool(true),
            Value::Int(-300),
            Value::Float(1.0),
            Value::Decimal(0),
            Value::text("é"),
            Value::Date(Day(3)),
            Value::Time(Instant(4)),
        ];
        let stored = [0, 17, 2, 34, 87, 2, 131, 1, 0, 0, 0, 0, 0, 0, 240, 63, 4, 37, 195, 169, 22, 6, 23, 8];
        assert_eq!(encode(&values), stored);
        assert_eq!(cells(&stored).map(value).collect::<Vec<_>>(), values);
    }

    #[test]
    fn the_stored_form_of_lists_and_maps_never_changes() {
        let list = Value::list([Value::Int(1), Value::Null]);
        let values = [Value::list([]), list.clone(), Value::map([("a".to_owned(), list)]), Value::map([])];
        let stored = [8, 56, 18, 2, 0, 105, 21, 97, 56, 18, 2, 0, 9];
        assert_eq!(encode(&values), stored);
        assert_eq!(cells(&stored).map(value).collect::<Vec<_>>(), values);
    }

    #[test]
    fn extremes_come_back() {
        let values = [
            Value::Int(i64::MIN),
            Value::Decimal(i128::MIN),
            Value::Decimal(i128::MAX),
            Value::Bool(false),
            Value::text(""),
        ];
        assert_eq!(cells(&encode(&values)).map(value).collect::<Vec<_>>(), values);
    }
}
