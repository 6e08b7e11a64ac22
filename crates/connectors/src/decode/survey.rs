//! The paths to the single values in a record, for when no columns are declared yet.

use jiter::JsonValue as Json;

use super::framed::{Registered, schema_id};
use super::{Layout, MOST_LEVELS, Paths, connect, protobuf};

/// Stands in a path for any element of a list of keys and values, such as GA4's `event_params`.
pub const KEYED_ELEMENT: &str = "[]";

/// The paths into a list's elements, if each of those has a `key`. Other lists have no column to offer.
pub(super) fn keyed_element(mut inside: Paths) -> Paths {
    inside.retain(|(path, _)| path.matches(KEYED_ELEMENT).count() == 1);
    let has_key = inside.extract_if(.., |(path, _)| path.ends_with("[].key")).count() > 0;
    if has_key { inside } else { Paths::new() }
}

fn add_json(paths: &mut Paths, steps: &[&str], value: &Json<'_>) {
    match value {
        Json::Object(fields) if steps.len() < MOST_LEVELS => {
            fields.iter().for_each(|(name, value)| add_json(paths, &[steps, &[name]].concat(), value))
        }
        Json::Array(elements)
            if let Some((name, outer)) = steps.split_last()
                && steps.len() < MOST_LEVELS =>
        {
            let (name, mut inside) = (format!("{name}{KEYED_ELEMENT}"), Paths::new());
            elements.iter().for_each(|element| add_json(&mut inside, &[outer, &[&name]].concat(), element));
            paths.extend(keyed_element(inside));
        }
        Json::Object(_) | Json::Array(_) | Json::Null => {}
        _ => paths.push((steps.join("."), matches!(value, Json::Str(_)))),
    }
}

impl Layout {
    /// The same records, read for other columns.
    pub fn for_columns(&self, columns: &[super::Column]) -> Result<Self, String> {
        let Self::Arrow(batch) = self else { return Ok(self.clone()) };
        Ok(Self::Arrow(batch.for_columns(columns)?.into()))
    }

    /// The paths to the single values that this record has, or that its header or schema names.
    pub fn paths_in(&self, record: &[u8]) -> Paths {
        let mut paths = Paths::new();
        let mut add_text = |text| {
            for object in super::json_sequence::objects(text).unwrap_or(vec![text]) {
                let object = connect::unwrap(object).map_or(object, |wrapped| wrapped.payload);
                let mut add = |value: &Json<'_>| add_json(&mut paths, &[], value);
                match Json::parse(object, true) {
                    Ok(Json::Str(held)) => Json::parse(held.as_bytes(), true).iter().for_each(add),
                    value => value.iter().for_each(&mut add),
                }
            }
        };
        match self {
            Self::Json | Self::Debezium => add_text(record),
            Self::Csv(header) => paths.extend(header.names.iter().map(|name| (name.trim().to_owned(), false))),
            Self::Arrow(batch) => batch.add_paths(&mut paths),
            Self::Avro(schema) => schema.add_paths(&mut paths),
            Self::Protobuf(message) => protobuf::add_paths(&mut paths, &[], message),
            Self::Framed(schemas) => match schema_id(record).map(|id| &schemas[&id]) {
                None => add_text(record),
                Some(Ok(Registered::Json)) => add_text(&record[5..]),
                Some(Ok(Registered::Avro(schema))) => schema.add_paths(&mut paths),
                Some(Ok(Registered::Protobuf(file))) => protobuf::take_message(&mut &record[5..], file)
                    .iter()
                    .for_each(|message| protobuf::add_paths(&mut paths, &[], message)),
                Some(Err(_)) => {}
            },
        }
        paths.retain(|(path, _)| !path.is_empty());
        paths
    }
}
