//! Debezium's MongoDB connector sends each document, and the id in its Kafka key, as JSON within a text.

use crate::decode::json::{parser, why_unreadable};
use crate::decode::{Field, Found};

/// `document` is a JSON string.
pub fn read_document(wanted: &Field, document: &[u8], found: &mut [Found<'_>]) -> Result<(), String> {
    let mut json = parser(document);
    let text = json.next_bytes().map_err(|error| why_unreadable(document, &error))?;
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err("the change event's row is a text that holds no JSON object".to_owned());
    }
    wanted.read_json_in(text, found);
    Ok(())
}

/// Reads a key of the form `{"id": "JSON"}` as the document's `_id`. Returns false for any other key.
pub fn read_key(wanted: &Field, key: &[u8], found: &mut [Found<'_>]) -> bool {
    let names = |name: &str| wanted.inner.iter().any(|field| field.name == name);
    let mut json = parser(key);
    if !names("_id") || !matches!(json.next_object(), Ok(Some("id"))) {
        return false;
    }
    let Ok(document) = json.next_bytes().map(|id| [b"{\"_id\":", id, b"}"].concat()) else { return false };
    let is_one = matches!(json.next_key(), Ok(None)) && parser(&document).next_skip().is_ok();
    if is_one {
        wanted.read_json_in(&document, found);
    }
    is_one
}
