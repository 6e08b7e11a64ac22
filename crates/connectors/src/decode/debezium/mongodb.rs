//! Debezium's MongoDB connector sends the id in its Kafka key, like each document, as JSON within a text.

use crate::decode::json::parser;
use crate::decode::{Field, Found};

/// Reads a key of the form `{"id": "JSON"}` as the document's `_id`. Returns false for any other key.
pub fn read_key(wanted: &Field, key: &[u8], found: &mut [Found<'_>]) -> bool {
    let names = |name: &str| wanted.inner.iter().any(|field| field.name == name);
    let mut json = parser(key);
    if !names("_id") || !matches!(json.next_object(), Ok(Some("id"))) {
        return false;
    }
    let Ok(document) = json.next_str().map(|id| format!("{{\"_id\":{id}}}").into_bytes()) else { return false };
    let is_one = matches!(json.next_key(), Ok(None)) && parser(&document).next_skip().is_ok();
    if is_one {
        wanted.read_json_in(&document, found);
    }
    is_one
}
