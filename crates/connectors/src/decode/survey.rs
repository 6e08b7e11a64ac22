//! The paths to the single values in a record, for when no columns are declared yet.

use serde_json::Value as Json;

use super::framed::{Registered, schema_id};
use super::{Layout, MOST_LEVELS, Paths, protobuf};

fn add_json(paths: &mut Paths, steps: &[&str], value: &Json) {
    match value {
        Json::Object(fields) if steps.len() < MOST_LEVELS => {
            fields.iter().for_each(|(name, value)| add_json(paths, &[steps, &[name]].concat(), value))
        }
        Json::Object(_) | Json::Array(_) | Json::Null => {}
        _ => paths.push((steps.join("."), value.is_string())),
    }
}

impl Layout {
    /// The same records, read for other columns, whose names are their paths.
    pub fn for_columns(&self, columns: &[super::Column]) -> Self {
        let Self::Arrow(leaves) = self else { return self.clone() };
        Self::Arrow(Vec::from_iter(leaves.iter().filter_map(|leaf| leaf.aimed_at(columns))).into())
    }

    /// The paths to the single values that this record has, or that its header or schema names.
    pub fn paths_in(&self, record: &[u8]) -> Paths {
        let mut paths = Paths::new();
        let mut add_text = |text| add_json(&mut paths, &[], &serde_json::from_slice(text).unwrap_or_default());
        match self {
            Self::Json | Self::Debezium => add_text(record),
            Self::Csv(header) => paths.extend(header.names.iter().map(|name| (name.trim().to_owned(), false))),
            Self::Arrow(leaves) => paths.extend(leaves.iter().rev().map(super::arrow::Leaf::path)),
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
