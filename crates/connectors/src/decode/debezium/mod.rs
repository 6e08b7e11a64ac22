//! Debezium's JSON change events, with or without the `schema` and `payload` envelope.

mod before;
mod encoding;
mod mongodb;
mod placeholder;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;

use dayroll_core::calendar::Instant;
use dayroll_core::error::quoted;
use dayroll_core::record::Meaning;
use dayroll_core::value::{Type, Value};
use jiter::JiterError;

use self::before::Before;
use self::encoding::Encoding;
use self::placeholder::{is_placeholder, path_into_hstore};
use super::json::{parser, take_raw};
use super::paths::{Field, paths_of};
use super::{Column, Found, Native};

/// Why a change event that empties its table is a reject.
pub const TRUNCATE: &str =
    "the table was truncated (op \"t\"), which dayroll cannot apply: its rows stay in the tables";

const NO_OP: &str = "not a Debezium change event: it has no `op`. For flattened events, use format = \"json\"";

const NO_AFTER: &str = "the change event has no `after`; for MongoDB, set capture.mode to change_streams_update_full";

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
        let (mut event, mut json) = (Self { json: bytes, ..Self::default() }, parser(bytes));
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
            *part = Some(take_raw(&mut json)?).filter(|part| *part != b"null");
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
pub(super) struct KnownSchema<'a> {
    json: Option<&'a [u8]>,
    /// Its part about the row, or null.
    row: serde_json::Value,
    encodings: Vec<Encoding>,
}

impl<'a> KnownSchema<'a> {
    /// With `is_row` the schema is that of the row itself, as a key's is, and not that of a change event.
    pub(super) fn update(&mut self, json: Option<&'a [u8]>, is_row: bool, columns: &[Column]) -> Result<&Self, String> {
        if self.json != json || self.encodings.is_empty() {
            let row = json.map(|json| encoding::row_schema(json, is_row)).transpose()?.unwrap_or_default();
            *self = Self { json, encodings: encoding::of_columns(&row, columns), row };
        }
        Ok(self)
    }

    /// Turns decimals, dates and times into plain text.
    fn apply(&self, columns: &[Column], found: &mut [Found<'_>]) -> Result<(), String> {
        to_plain_text(self.encodings.iter().copied(), columns, found)
    }

    /// The same, with no guess at a field that the schema does not list.
    pub(super) fn apply_where_listed(&self, columns: &[Column], found: &mut [Found<'_>]) -> Result<(), String> {
        let listed = |own: &Encoding| if let Encoding::Unknown = own { Encoding::Plain } else { *own };
        to_plain_text(self.encodings.iter().map(listed), columns, found)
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
            Some(document @ [b'"', ..]) => {
                self.fields.read_document(document, found)?;
                return Ok(meaning);
            }
            Some(row) => self.fields.read_json(row, found)?,
            None if meaning == Meaning::Delete => {}
            None => return Err(NO_AFTER.to_owned()),
        }
        self.value_schema.update(event.schema, false, columns)?;
        if meaning == Meaning::Delete || found.iter().any(is_placeholder) {
            // Its guess parses whole JSON trees, so it is only made once a column needs it.
            let before = LazyCell::new(|| {
                let key_json = Event::open(key).ok().flatten().map(|key| key.json);
                Before::new([event.before, event.source, key_json], &self.value_schema.row)
            });
            self.scratch.fill(Found::default());
            event.before.map(|before| self.fields.read_json(before, &mut self.scratch)).transpose()?;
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
        self.value_schema.apply(columns, found)?;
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
        if !mongodb::read_key(&self.fields, json, &mut self.scratch) {
            self.fields.read_json(json, &mut self.scratch)?;
            self.key_schema.update(schema, true, columns)?.apply(columns, &mut self.scratch)?;
        }
        for (found, in_key) in found.iter_mut().zip(&mut self.scratch).filter(|(_, in_key)| in_key.text.is_some()) {
            *found = std::mem::take(in_key);
        }
        Ok(true)
    }
}

fn to_plain_text(
    encodings: impl Iterator<Item = Encoding>,
    columns: &[Column],
    found: &mut [Found<'_>],
) -> Result<(), String> {
    for ((encoding, column), found) in encodings.zip(columns).zip(found) {
        found.settle(column);
        // An odd rank was found within a list or a text, of which the schema says nothing.
        let Some((_, text)) = found.text.as_mut().filter(|(rank, _)| rank % 2 == 0 && found.native.is_none()) else {
            continue;
        };
        match encoding.plain_text(text, found.is_quoted, column) {
            Ok(None) => {}
            Ok(Some(plain)) => {
                (*text, found.is_iso) = (plain.into(), matches!(column.of, Type::Date | Type::Timestamp))
            }
            Err(_) if column.nulls.iter().any(|word| word == text) => {}
            Err(_) if column.tolerates(text) => found.native = Some(Native::NotANumber),
            Err(why) => return Err(format!("column {}: {} {why}", column.name, quoted(text))),
        }
    }
    Ok(())
}
