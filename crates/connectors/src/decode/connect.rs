//! The `schema` and `payload` wrapper that Kafka Connect's JSON converter puts around a record.

use super::debezium::KnownSchema;
use super::json::{parser, take_raw};
use super::{Column, Field, Found};

const NAMES: [&str; 2] = ["schema", "payload"];

/// Both parts are JSON.
pub struct Wrapped<'a> {
    pub schema: &'a [u8],
    pub payload: &'a [u8],
}

/// Whether paths go by the wrapper's own names. Then it is a record like any other.
pub fn is_named_in(wanted: &Field) -> bool {
    wanted.inner.iter().any(|field| NAMES.contains(&field.name.as_str()))
}

/// The values of the wrapper's fields, if the object has no other.
fn parts_of(bytes: &[u8]) -> Option<[Option<&[u8]>; 2]> {
    let (mut json, mut parts) = (parser(bytes), [None; 2]);
    let mut key = json.next_object().ok()?;
    while let Some(name) = key {
        let at = NAMES.iter().position(|own| *own == name)?;
        parts[at] = Some(take_raw(&mut json).ok()?);
        key = json.next_key().ok()?;
    }
    json.finish().ok().map(|()| parts)
}

/// Whether a wrapper could differ from this record in its values only.
pub fn may_be_wrapped(bytes: &[u8]) -> bool {
    parts_of(bytes).is_some()
}

/// `None` unless the object has these two fields and no other, each an object or null. A connector that reads lines or
/// messages as text has the payload's object in a string.
pub fn unwrap(bytes: &[u8]) -> Option<Wrapped<'_>> {
    let [Some(schema), Some(payload)] = parts_of(bytes)? else { return None };
    let is_object = |part: &[u8]| part.starts_with(b"{") || part == b"null";
    (is_object(schema) && (is_object(payload) || payload.starts_with(b"\"{"))).then_some(Wrapped { schema, payload })
}

impl<'a> Wrapped<'a> {
    /// Finds the columns, with Connect's decimals, dates and times as plain text.
    pub fn read(
        &self,
        (wanted, columns): (&Field, &[Column]),
        known: &mut KnownSchema<'a>,
        found: &mut [Found<'a>],
    ) -> Result<(), String> {
        wanted.read_document(self.payload, found)?;
        known.update(Some(self.schema), true, columns)?.apply_where_listed(columns, found)
    }
}
