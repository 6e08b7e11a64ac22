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

/// True of every wrapper, and of few other records.
pub fn may_be_wrapped(bytes: &[u8]) -> bool {
    matches!(parser(bytes).next_object(), Ok(Some(name)) if NAMES.contains(&name))
}

/// `None` unless the object has these two fields and no other, each an object or null.
pub fn unwrap(bytes: &[u8]) -> Option<Wrapped<'_>> {
    let (mut json, mut parts) = (parser(bytes), [None; 2]);
    let mut key = json.next_object().ok()?;
    while let Some(name) = key {
        let at = NAMES.iter().position(|own| *own == name)?;
        parts[at] = take_raw(&mut json).ok().filter(|part| part.starts_with(b"{") || *part == b"null");
        key = json.next_key().ok()?;
    }
    json.finish().ok()?;
    Some(Wrapped { schema: parts[0]?, payload: parts[1]? })
}

impl<'a> Wrapped<'a> {
    /// Finds the columns, with Connect's decimals, dates and times as plain text.
    pub fn read(
        &self,
        (wanted, columns): (&Field, &[Column]),
        known: &mut KnownSchema<'a>,
        found: &mut [Found<'a>],
    ) -> Result<(), String> {
        wanted.read_json(self.payload, found)?;
        known.update(Some(self.schema), true, columns)?.apply_where_listed(columns, found)
    }
}
