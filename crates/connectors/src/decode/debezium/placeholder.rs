//! What Debezium writes in place of a large value that an update did not change.

use serde_json::Value as Json;

use crate::decode::Found;

const TEXT: &str = "__debezium_unavailable_value";
/// Its bytes in base64 and in hex, and the UUID that is named by them.
const ENCODED: [&str; 3] = [
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
];
/// No form is longer, however it is spaced.
const MOST_BYTES: usize = 1000;

fn is_scalar_form(text: &str) -> bool {
    text == TEXT || ENCODED.contains(&text)
}

/// An array of integers or dates has the text's bytes, any other array has it as its one item, and an hstore has it as
/// its one key and value.
fn is_nested_form(json: &Json) -> bool {
    match json {
        Json::Array(items) if let [Json::String(item)] = &items[..] => is_scalar_form(item),
        Json::Array(items) => items.iter().map(Json::as_u64).eq(TEXT.bytes().map(|byte| Some(byte.into()))),
        Json::Object(entries) => entries.len() == 1 && json[TEXT] == TEXT,
        _ => false,
    }
}

pub fn is_placeholder(found: &Found<'_>) -> bool {
    let Some((_, text)) = found.text.as_ref().filter(|(_, text)| text.len() <= MOST_BYTES) else { return false };
    // Spares nearly every real value the parsing.
    let may_be_nested = || {
        let first = text.trim_start_matches(|letter: char| "[{\"".contains(letter) || letter.is_ascii_whitespace());
        first.len() < text.len() && ["95", TEXT].iter().chain(&ENCODED).any(|start| first.starts_with(start))
    };
    is_scalar_form(text) || (may_be_nested() && serde_json::from_str(text).is_ok_and(|json| is_nested_form(&json)))
}

/// For a path into an object, the path that finds the placeholder of an hstore there.
pub fn path_into_hstore(path: &str) -> Option<String> {
    path.split_once('.').map(|(object, _)| format!("{object}.{TEXT}"))
}
