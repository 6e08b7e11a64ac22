//! Types, names and values as PostgreSQL spells them, the last in the binary form of COPY. No I/O.

use dayroll_core::calendar::MICROS_PER_DAY;
use dayroll_core::table::Field;
use dayroll_core::table::cells::Cell;
use dayroll_core::value::{Type, Value, format_decimal};
use serde::ser::{Error, Serialize, Serializer};
use serde_json::value::RawValue;

pub(crate) const COPY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const COPY_TRAILER: &[u8] = &[0xFF, 0xFF];

/// 2000-01-01, from which PostgreSQL counts.
const EPOCH_DAYS: i32 = 10_957;

const JSONB_VERSION: u8 = 1;

pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The name that `format_type` gives, and the oid, of a type that is not stored as an array.
fn scalar_type(of: Type) -> (String, i32) {
    let (name, oid) = match of {
        Type::Decimal { precision, scale } => return (format!("numeric({precision},{scale})"), 1700),
        Type::Bool => ("boolean", 16),
        Type::Int => ("bigint", 20),
        Type::Float => ("double precision", 701),
        Type::Text => ("text", 25),
        Type::Date => ("date", 1082),
        Type::Timestamp => ("timestamp with time zone", 1184),
        Type::List(_) | Type::Map(_) => ("jsonb", 3802),
    };
    (name.to_owned(), oid)
}

/// PostgreSQL's arrays of arrays cannot be ragged, so only a list of scalars is an array.
pub(crate) fn type_name(field: &Field) -> String {
    match field.of {
        Type::List(of) if !of.is_nested() => scalar_type(*of).0 + "[]",
        of => scalar_type(of).0,
    }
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
        Value::List(elements) => put_list(out, of.element(), elements),
        Value::Map(_) => put_jsonb(out, &Json(of, value)),
    }
}

/// A value as `jsonb` takes it. That keeps numbers exactly, so a decimal is one.
struct Json<'a>(Type, &'a Value<'a>);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (of, inner) = (self.0, self.0.element());
        match self.1 {
            Value::List(elements) => to.collect_seq(elements.iter().map(|element| Json(inner, element))),
            Value::Map(entries) => to.collect_map(entries.iter().map(|(key, value)| (key, Json(inner, value)))),
            Value::Decimal(number) => {
                RawValue::from_string(format_decimal(*number, of.scale())).map_err(S::Error::custom)?.serialize(to)
            }
            other => other.to_json(of).serialize(to),
        }
    }
}

fn put_jsonb(out: &mut Vec<u8>, json: &impl Serialize) {
    put_sized(out, |out| {
        out.push(JSONB_VERSION);
        serde_json::to_writer(out, json).expect("keys are text, and decimals are numbers");
    });
}

fn put_list(out: &mut Vec<u8>, of: Type, elements: &[Value<'_>]) {
    if of.is_nested() {
        return put_jsonb(out, &Vec::from_iter(elements.iter().map(|element| Json(of, element))));
    }
    put_array(out, scalar_type(of).1, elements.len(), |out| elements.iter().for_each(|value| put_value(out, of, value)))
}

/// Appends what `put` does, after its size.
#[inline]
fn put_sized(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    put(out);
    let size = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

#[inline]
fn put_array(out: &mut Vec<u8>, oid: i32, length: usize, put_elements: impl FnOnce(&mut Vec<u8>)) {
    put_sized(out, |out| {
        // One dimension, a null flag that the server works out itself, the elements' type, and the bounds.
        out.extend_from_slice([1, 0, oid, length as i32, 1].map(i32::to_be_bytes).as_flattened());
        put_elements(out);
    });
}

/// Appends a value or a list as binary `COPY` takes it.
#[inline]
pub fn put_cell(out: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::One(of, value) => put_value(out, of, &value),
        Cell::List(of, values) => put_list(out, of, values),
        Cell::Counts(counts) => put_array(out, 20, counts.len(), |out| {
            counts
                .iter()
                .for_each(|count| out.extend_from_slice(&(8 << 64 | u128::from(*count as u64)).to_be_bytes()[4..]))
        }),
    }
}
