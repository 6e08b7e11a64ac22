//! Finds an erased value in a record that could not be read. Only digests are known, so every run of words is tried.

use super::{Erased, ErasureFilter, KeyDigest};
use crate::value::Value;

const LONGEST_VALUE_BYTES: usize = 128;

/// In a binary record nothing marks where a text starts, so a shorter one would be found by chance.
const SHORTEST_UNMARKED_BYTES: usize = 8;

/// For one column, in the rejects of one source.
pub struct PayloadFilter<'a> {
    filter: ErasureFilter<'a>,
    /// What the records call the column.
    paths: Vec<&'a str>,
}

/// Whether the byte belongs to a word such as `ann@example.org`, `a-1` or `10:42`.
fn is_in_word(text: &[u8], at: usize) -> bool {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || *byte == b'_';
    let lies_between = |is_meant: &dyn Fn(&u8) -> bool| {
        [at.wrapping_sub(1), at + 1].into_iter().all(|side| text.get(side).is_some_and(is_meant))
    };
    match text.get(at) {
        Some(b'-' | b'.' | b'@' | b'+') => lies_between(&is_letter),
        Some(b':' | b'/') => lies_between(&u8::is_ascii_digit),
        byte => byte.is_some_and(is_letter),
    }
}

/// The name of the JSON field whose value follows.
fn field_before(text: &str) -> Option<&str> {
    let name = text.trim_end_matches(['"', '\\', ' ', '-']).strip_suffix(':')?.trim_end().strip_suffix('"')?;
    Some(name.rsplit_once('"')?.1.trim_end_matches('\\'))
}

impl<'a> PayloadFilter<'a> {
    /// A number that a JSON field holds counts only if one of the `paths` ends with that field's name.
    pub fn new(salt: &str, erased: &'a Erased, paths: Vec<&'a str>) -> Self {
        Self { filter: ErasureFilter::new(salt, Some(erased)), paths }
    }

    /// The payload is as `rejects` has it.
    pub fn find(&mut self, payload: &str) -> Option<KeyDigest> {
        let unescaped = || serde_json::from_str::<serde_json::Value>(payload).ok().filter(|_| payload.contains('\\'));
        self.search(payload).or_else(|| self.search(&unescaped()?.to_string()))
    }

    fn search(&mut self, text: &str) -> Option<KeyDigest> {
        let (bytes, is_binary) = (text.as_bytes(), text.contains("\\x"));
        // A value may start or end with a sign, such as a plus, only beside one of these.
        let is_delimiter = |at: usize| bytes.get(at).is_none_or(|byte| b"\"',;\t ".contains(byte));
        let is_edge = |inside: usize, outside: usize| {
            !is_delimiter(inside)
                && (is_delimiter(outside) || (is_in_word(bytes, inside) && !is_in_word(bytes, outside)))
        };
        let edges = |is_edge: &dyn Fn(usize) -> bool| {
            let all = (0..=text.len()).filter(|at| text.is_char_boundary(*at)).map(|at| (at, is_edge(at)));
            Vec::from_iter(all.filter(|(_, is_edge)| *is_edge || is_binary))
        };
        let ends = edges(&|at| is_edge(at.wrapping_sub(1), at));
        for (start, starts_word) in &edges(&|at| is_edge(at, at.wrapping_sub(1))) {
            let later = &ends[ends.partition_point(|(end, _)| end <= start)..];
            for (end, ends_word) in later.iter().take_while(|(end, _)| end - start <= LONGEST_VALUE_BYTES) {
                let value = &text[*start..*end];
                let is_whole = (*starts_word && *ends_word) || value.len() >= SHORTEST_UNMARKED_BYTES;
                let Some(digest) =
                    is_whole.then(|| self.filter.find([Value::Text(value.into())].into_iter())).flatten()
                else {
                    continue;
                };
                let field = field_before(&text[..*start]).filter(|_| value.parse::<i64>().is_ok());
                if field.is_none_or(|field| self.paths.iter().any(|path| path.rsplit('.').next() == Some(field))) {
                    return Some(digest);
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_as_a_whole_and_a_number_only_in_its_own_field() {
        let mut erased = Erased::default();
        for value in ["42", "ann@example.org", "auth0|Zoë 1", "+4930=="] {
            erased.add(&[ErasureFilter::new("salt", None).digest([Value::text(value)].iter())]);
        }
        for (payload, is_found) in [
            (r#"{"context":{"uid": 42},"at":"never"}"#, true),
            (r#"{"uid":"42"#, true),
            (r#"{"body":"{\"uid\":42}"}"#, true),
            ("7,42,like", true),
            ("7,+4930==", true),
            ("GET /users/42", true),
            (r#"{"by":"ann@example.org"}"#, true),
            (r#"{"uid":"auth0|Zo\u00eb 1"}"#, true),
            (r"\x00Hann@example.org\x02", true),
            (r#"{"uid":7,"amount":42}"#, false),
            (r#"{"uid":420,"at":"2026-03-01T10:42:00Z"}"#, false),
            ("7,42.5,a-42", false),
            (r#"{"by":"jo.ann@example.org"}"#, false),
        ] {
            let found = PayloadFilter::new("salt", &erased, vec!["user", "context.uid"]).find(payload);
            assert_eq!(found.is_some(), is_found, "{payload}");
        }
    }
}
