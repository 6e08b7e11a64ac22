//! Debezium's JSON change events, with or without the `schema` and `payload` envelope.

mod before;
mod encoding;
mod placeholder;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;

use dayroll_core::calendar::Instant;
use dayroll_core::error::quoted;
use dayroll_core::record::Meaning;
use dayroll_core::value::{Type, Value};
use jiter::{Jiter, JiterError, Peek};

use self::before::Before;
use self::encoding::Encoding;
use self::placeholder::{is_placeholder, path_into_hstore};
use super::paths::{Field, paths_of};
use super::{Column, Found};

/// Why a change event that empties its table is a reject.
pub const TRUNCATE: &str =
    "the table was truncated (op \"t\"), which dayroll cannot apply: its rows stay in the tables";

const NO_OP: &str = "not a Debezium change event: it has no `op`. For flattened events, use format = \"json\"";

/// An event or its Kafka key, whole and in parts that are still JSON. A null part is absent.
#[derive(Default)]
struct Event<'a> {
    json: &'a [u8],
    schema: Option<&'a [u8]>,
    payload: Option<&'a [u8]>,
    has_envelope: bool,
    before: Option<&'a [u8]>,
    after: Option<&'a [u8]>,
    op: Option<&'a [u8]>,
    source: Option<&'a [u8]>,
    millis: Option<&'a [u8]>,
    micros: Option<&'a [u8]>,
}

impl<'a> Event<'a> {
    /// Out of its envelope, and with the schema from there. `None` for a tombstone.
    fn open(bytes: &'a [u8]) -> Result<Option<Self>, String> {
        let split = |bytes| Self::split(bytes).map_err(|error| super::json::why_unreadable(bytes, &error));
        if matches!(bytes.trim_ascii(), b"" | b"null") {
            return Ok(None);
        }
        let (schema, event) = match split(bytes)? {
            Self { has_envelope: true, schema, payload, op: None, .. } => (schema, payload.map(split).transpose()?),
            event => (None, Some(event)),
        };
        Ok(event.map(|event| Self { schema, ..event }))
    }

    fn split(bytes: &'a [u8]) -> Result<Self, JiterError> {
        let (mut event, mut json) = (Self { json: bytes, ..Self::default() }, Jiter::new(bytes));
        let mut unused = None;
        let mut key = json.next_object()?;
        while let Some(name) = key {
            event.has_envelope |= name == "payload";
            let part = match name {
                "schema" => &mut event.schema,
                "payload" => &mut event.payload,
                "before" => &mut event.before,
                "after" => &mut event.after,
                "op" => &mut event.op,
                "source" => &mut event.source,
                "ts_ms" => &mut event.millis,
                "ts_us" => &mut event.micros,
                _ => &mut unused,
            };
            let (kind, start) = (json.peek()?, json.current_index());
            json.known_skip(kind)?;
            *part = (kind != Peek::Null).then(|| json.slice_to_current(start));
            key = json.next_key()?;
        }
        json.finish().map(|()| event)
    }

    fn own_time(&self) -> Option<Instant> {
        let number =
            |text: Option<&[u8]>| str::from_utf8(text?).ok()?.parse::<i64>().ok().filter(|number| *number != 0);
        let micros = number(self.micros).or(number(self.millis).and_then(|millis| millis.checked_mul(1000)));
        micros.map(Instant).filter(|time| Instant::STORABLE.contains(time))
    }

    /// When the database made the change or, where a snapshot gives 0 for that, when Debezium read it.
    fn time(&self) -> Option<Instant> {
        self.source.and_then(|source| Self::split(source).ok()?.own_time()).or(self.own_time())
    }
}

/// The last schema seen, and each column's encoding under it. Events of one table repeat theirs to the byte.
#[derive(Default)]
struct KnownSchema<'a> {
    json: Option<&'a [u8]>,
    /// Its part about the row, or null.
    row: serde_json::Value,
    encodings: Vec<Encoding>,
}

impl<'a> KnownSchema<'a> {
    fn update(&mut self, json: Option<&'a [u8]>, is_key: bool, columns: &[Column]) -> Result<&[Encoding], String> {
        if self.json != json || self.encodings.is_empty() {
            let row = json.map(|json| encoding::row_schema(json, is_key)).transpose()?.unwrap_or_default();
            *self = Self { json, encodings: encoding::of_columns(&row, columns), row };
        }
        Ok(&self.encodings)
    }
}

pub struct Events<'a> {
    fields: Field,
    value_schema: KnownSchema<'a>,
    key_schema: KnownSchema<'a>,
    scratch: Vec<Found<'a>>,
}

impl<'a> Events<'a> {
    pub fn new(columns: &[Column]) -> Self {
        let (value_schema, key_schema) = Default::default();
        let mut fields = Field::root(columns);
        fields.inner.iter_mut().for_each(|field| field.takes_json = true);
        let into_hstores = paths_of(columns).filter_map(|(path, target)| Some((path_into_hstore(path)?, target)));
        into_hstores.for_each(|(path, target)| fields.add(&path, target));
        Self { fields, value_schema, key_schema, scratch: vec![Found::default(); columns.len()] }
    }

    /// Finds the columns as plain text, sets `time` where the event has one, and lists as `unavailable` the columns
    /// that its value does not carry.
    pub(super) fn read(
        &mut self,
        (key, value): (&'a [u8], &'a [u8]),
        columns: &[Column],
        found: &mut [Found<'a>],
        time: &mut Value<'_>,
        unavailable: &mut Vec<usize>,
    ) -> Result<Meaning, String> {
        let Some(event) = Event::open(value)? else {
            // From a file a tombstone has no key, and the delete before it has done the work.
            unavailable.extend(0..columns.len());
            return Ok(if self.add_key(key, columns, found)? { Meaning::Tombstone } else { Meaning::Nothing });
        };
        let (meaning, row) = match event.op {
            Some(b"\"c\"") => (Meaning::Insert, event.after),
            Some(b"\"r\"" | b"\"u\"") => (Meaning::Row, event.after),
            Some(b"\"d\"") => (Meaning::Delete, event.before),
            Some(b"\"m\"") => return Ok(Meaning::Nothing),
            Some(b"\"t\"") => return Err(TRUNCATE.to_owned()),
            Some(op) => return Err(format!("unknown Debezium op {}", quoted(&String::from_utf8_lossy(op)))),
            None => return Err(NO_OP.to_owned()),
        };
        event.time().into_iter().for_each(|own| *time = Value::Time(own));
        match row {
            Some(row) => self.fields.read_json(row, columns, found)?,
            None if meaning == Meaning::Delete => {}
            None => return Err("the change event has no `after`".to_owned()),
        }
        self.value_schema.update(event.schema, false, columns)?;
        if meaning == Meaning::Delete || found.iter().any(is_placeholder) {
            // Its guess parses whole JSON trees, so it is only made once a column needs it.
            let before = LazyCell::new(|| {
                let key_json = Event::open(key).ok().flatten().map(|key| key.json);
                Before::new([event.before, event.source, key_json], &self.value_schema.row)
            });
            self.scratch.fill(Found::default());
            event.before.map(|before| self.fields.read_json(before, columns, &mut self.scratch)).transpose()?;
            for (index, (found, earlier)) in found.iter_mut().zip(&mut self.scratch).enumerate() {
                let column = &columns[index];
                let is_real = event.before.is_some()
                    && (column.is_always_in_before || before.is_real(column, earlier))
                    && !is_placeholder(earlier);
                if is_placeholder(found) && is_real && earlier.text.as_ref().is_some_and(|(_, text)| !text.is_empty()) {
                    *found = std::mem::take(earlier);
                } else if is_placeholder(found) || (meaning == Meaning::Delete && !is_real) {
                    *found = Found { present: true, ..Found::default() };
                    unavailable.push(index);
                }
            }
        }
        to_plain_text(&self.value_schema.encodings, columns, found)?;
        if meaning == Meaning::Delete {
            self.add_key(key, columns, found)?;
        }
        Ok(meaning)
    }

    /// Lays the Kafka key's fields over `found`. Returns whether there is a key.
    fn add_key(&mut self, key: &'a [u8], columns: &[Column], found: &mut [Found<'a>]) -> Result<bool, String> {
        // A delete has what its table's replica identity gives it, so the lack of a column means nothing.
        found.iter_mut().for_each(|found| found.present = true);
        let Ok(Some(Event { schema, json, .. })) = Event::open(key) else { return Ok(!key.is_empty()) };
        self.scratch.fill(Found::default());
        self.fields.read_json(json, columns, &mut self.scratch)?;
        to_plain_text(self.key_schema.update(schema, true, columns)?, columns, &mut self.scratch)?;
        for (found, in_key) in found.iter_mut().zip(&mut self.scratch).filter(|(_, in_key)| in_key.text.is_some()) {
            *found = std::mem::take(in_key);
        }
        Ok(true)
    }
}

fn to_plain_text(encodings: &[Encoding], columns: &[Column], found: &mut [Found<'_>]) -> Result<(), String> {
    for ((encoding, column), found) in encodings.iter().zip(columns).zip(found) {
        let Some((_, text)) = &mut found.text else { continue };
        let explain = |why| format!("column {}: {} {why}", column.name, quoted(text));
        if let Some(plain) = encoding.plain_text(text, found.is_quoted, column).map_err(explain)? {
            (*text, found.is_iso) = (plain.into(), matches!(column.of, Type::Date | Type::Timestamp));
        }
    }
    Ok(())
}
