//! Which of the values in `before` the row really had.
//!
//! Without `REPLICA IDENTITY FULL` PostgreSQL logs the key alone, and Debezium fills each other field with its
//! column's DEFAULT, with null, or with its type's zero. No part of the event says that it did.

use serde_json::{Map, Value as Json};

use super::encoding::field;
use crate::decode::paths::LAST_RESORT;
use crate::decode::{Column, Found};

/// Their logs always have the whole row.
const WHOLE_ROW_CONNECTORS: [&str; 4] = ["mysql", "mariadb", "sqlserver", "db2"];

pub struct Before<'s> {
    row: Json,
    /// The row's schema, or null.
    schema: &'s Json,
    has_key: bool,
    is_whole: bool,
}

fn parse(json: Option<&[u8]>) -> Json {
    json.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
}

fn is_empty(value: &Json) -> bool {
    match value {
        Json::Null => true,
        Json::String(text) => text.is_empty() || text == "{}",
        Json::Array(items) => items.is_empty(),
        Json::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// Null, or any type's zero as Debezium writes it.
fn is_zero(value: &Json) -> bool {
    // Of a decimal, a UUID, a time or an interval.
    let is_zero_text = |text: &str| text.contains('0') && text.chars().all(|letter| "0.:-PYMDTHSZ".contains(letter));
    match value {
        Json::Bool(value) => !value,
        Json::Number(number) => number.as_f64() == Some(0.0),
        Json::String(text) => is_empty(value) || text == "AA==" || is_zero_text(&text.replace("1970-01-01", "0")),
        // An empty geometry has bytes too.
        Json::Object(fields) => fields.contains_key("wkb") || fields.values().all(is_zero),
        _ => is_empty(value),
    }
}

/// Unlike what people give as a DEFAULT, which is a word, a setting, a small number or a boolean.
fn is_particular(value: &Json) -> bool {
    match value {
        Json::Number(number) => number.as_f64().is_some_and(|number| number.abs() > 1e6),
        Json::String(text) => text.contains('@') || text.len() > 32 || text.matches(char::is_numeric).count() > 6,
        _ => false,
    }
}

impl<'s> Before<'s> {
    /// Each part is JSON: the event's `before` and `source`, and the Kafka key out of its envelope.
    pub fn new([before, source, key]: [Option<&[u8]>; 3], schema: &'s Json) -> Self {
        let (row, key) = (parse(before), parse(key));
        let mut before = Self { row, schema, has_key: key.is_object(), is_whole: false };
        before.is_whole = before.row.as_object().is_some_and(|row| {
            before.shows_more_than(&key, row)
                || parse(source)["connector"].as_str().is_some_and(|name| WHOLE_ROW_CONNECTORS.contains(&name))
        });
        before
    }

    /// A serial column's default is given as 0, which is also a value that its rows may have.
    fn is_default(&self, name: &str) -> bool {
        !is_zero(&self.row[name]) && field(self.schema, name).is_some_and(|field| field["default"] == self.row[name])
    }

    fn shows_more_than(&self, key: &Json, row: &Map<String, Json>) -> bool {
        let others = || row.iter().filter(|(name, _)| key.get(name).is_none());
        let filled = || others().filter(|(name, value)| !is_zero(value) && !self.is_default(name));
        // No part of a primary key is optional.
        let is_optional = |name| field(self.schema, name).is_some_and(|field| field["optional"] == true);
        if self.schema["fields"].is_array() && (self.has_key || filled().any(|(name, _)| is_optional(name))) {
            return filled().next().is_some();
        }
        // Any value may be a DEFAULT or, without a Kafka key, the key. So this goes by what rows look like.
        let values = filled().filter(|(_, value)| !value.is_boolean()).count();
        let particular = filled().filter(|(_, value)| is_particular(value)).count();
        let [has_zero, has_empty_text] =
            [is_zero, |value: &Json| value == ""].map(|is| others().any(|(_, value)| is(value)));
        let in_key = usize::from(!self.has_key);
        match has_empty_text {
            true => particular > in_key && values > in_key + 1,
            false => particular > in_key || values > in_key + usize::from(has_zero),
        }
    }

    /// Whether what was found in `before`, for a column that is not in the Kafka key, is the row's own value.
    pub fn is_real(&self, column: &Column, found: &Found<'_>) -> bool {
        if self.is_whole {
            return true;
        }
        // Without a Kafka key any field may be the primary key, so only what looks filled in is doubted.
        let Some((rank, _)) = found.text.as_ref().filter(|_| !self.has_key) else { return false };
        let path = column.paths[*rank % LAST_RESORT / 2].as_str();
        let name = path.split_once('.').filter(|_| self.row.get(path).is_none()).map_or(path, |(first, _)| first);
        !is_empty(&self.row[name]) && !self.is_default(name)
    }
}
