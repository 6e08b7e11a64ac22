//! Types, names and values as PostgreSQL spells them, the last in the binary form of COPY. No I/O.

use dayroll_core::calendar::MICROS_PER_DAY;
use dayroll_core::table::Field;
use dayroll_core::table::cells::Cell;
use dayroll_core::value::{Type, Value};

pub(crate) const COPY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const COPY_TRAILER: &[u8] = &[0xFF, 0xFF];

/// 2000-01-01, from which PostgreSQL counts.
const EPOCH_DAYS: i32 = 10_957;

pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The name that `format_type` gives, and the type's oid.
fn scalar_type(of: Type) -> (String, i32) {
    let (name, oid) = match of {
        Type::Decimal { precision, scale } => return (format!("numeric({precision},{scale})"), 1700),
        Type::Bool => ("boolean", 16),
        Type::Int => ("bigint", 20),
        Type::Float => ("double precision", 701),
        Type::Text => ("text", 25),
        Type::Date => ("date", 1082),
        Type::Timestamp => ("timestamp with time zone", 1184),
    };
    (name.to_owned(), oid)
}

pub(crate) fn type_name(field: &Field) -> String {
    scalar_type(field.of).0 + if field.is_list { "[]" } else { "" }
}

#[inline]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Groups of four digits, counted from the decimal point.
fn put_numeric(out: &mut Vec<u8>, unscaled: i128, scale: u8) {
    let (mut rest, mut groups) = (unscaled.unsigned_abs(), Vec::with_capacity(11));
    if let odd @ 1.. = u32::from(scale % 4) {
        groups.push((rest % 10_u128.pow(odd) * 10_u128.pow(4 - odd)) as i16);
        rest /= 10_u128.pow(odd);
    }
    while rest > 0 {
        groups.push((rest % 10_000) as i16);
        rest /= 10_000;
    }
    let weight = groups.len() as i16 - i16::from(scale.div_ceil(4)) - 1;
    let header = [groups.len() as i16, weight, if unscaled < 0 { 0x4000 } else { 0 }, scale.into()];
    out.extend_from_slice(&(8 + 2 * groups.len() as i32).to_be_bytes());
    out.extend(header.iter().chain(groups.iter().rev()).flat_map(|word| word.to_be_bytes()));
}

#[inline]
pub(crate) fn put_value(out: &mut Vec<u8>, of: Type, value: &Value<'_>) {
    match value {
        Value::Null => out.extend_from_slice(&[0xFF; 4]),
        Value::Bool(value) => put_bytes(out, &[u8::from(*value)]),
        Value::Int(number) => put_bytes(out, &number.to_be_bytes()),
        Value::Float(number) => put_bytes(out, &number.to_be_bytes()),
        Value::Decimal(number) => put_numeric(out, *number, of.scale()),
        Value::Text(text) => put_bytes(out, text.as_bytes()),
        Value::Date(day) => put_bytes(out, &(day.0 - EPOCH_DAYS).to_be_bytes()),
        Value::Time(time) => put_bytes(out, &(time.0 - i64::from(EPOCH_DAYS) * MICROS_PER_DAY).to_be_bytes()),
    }
}

#[inline]
fn put_array(out: &mut Vec<u8>, oid: i32, length: usize, put_elements: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    // Its size, one dimension, a null flag that the server works out itself, the elements' type, and the bounds.
    out.extend_from_slice([0, 1, 0, oid, length as i32, 1].map(i32::to_be_bytes).as_flattened());
    put_elements(out);
    let size = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// Appends a value or a list as binary `COPY` takes it.
#[inline]
pub fn put_cell(out: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::One(of, value) => put_value(out, of, &value),
        Cell::List(of, values) => put_array(out, scalar_type(of).1, values.len(), |out| {
            values.iter().for_each(|value| put_value(out, of, value))
        }),
        Cell::Counts(counts) => put_array(out, 20, counts.len(), |out| {
            counts
                .iter()
                .for_each(|count| out.extend_from_slice(&(8 << 64 | u128::from(*count as u64)).to_be_bytes()[4..]))
        }),
    }
}
