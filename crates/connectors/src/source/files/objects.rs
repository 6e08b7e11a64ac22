//! Finds the records in a stretch of a JSON file that does not have one to a line. No I/O.

use std::ops::Range;

use dayroll_core::record::MAX_RECORD_BYTES;

use super::lines::Sequel;
use crate::decode::json_sequence::{Resumption, Start, gap, resume, start_of};

/// Whether a file that starts so is an array, has indented objects, or has several to a line. One whose first line is
/// merely broken is not.
pub fn is_sequence(head: &[u8]) -> bool {
    let head = head.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(head).trim_ascii_start();
    let (line, after) = head.split_at(memchr::memchr(b'\n', head).unwrap_or(head.len()));
    match (head.first(), start_of(line)) {
        (Some(b'['), _) => matches!(head[1..].trim_ascii_start(), [] | [b'{' | b']', ..]),
        (_, Start::Object(length)) => matches!(line[length..].trim_ascii(), [b'{' | b',', ..]),
        (Some(b'{'), Start::Unfinished) => match start_of(head) {
            _ if after.trim_ascii_start().starts_with(b"\"") => true,
            Start::Object(_) => true,
            // A line that was cut short can take in the next as its last value, but no more.
            Start::Unfinished => after.trim_ascii().contains(&b'\n'),
            Start::Broken => false,
        },
        (Some(b'{'), Start::Broken) => Objects::new(line, Sequel::End).nth(2).is_some(),
        _ => false,
    }
}

/// Yields the span of each object, and of each broken stretch between two.
pub struct Objects<'a> {
    bytes: &'a [u8],
    sequel: Sequel,
    pub consumed: usize,
}

impl<'a> Objects<'a> {
    /// `bytes` start between two records.
    pub fn new(bytes: &'a [u8], sequel: Sequel) -> Self {
        Self { bytes, sequel, consumed: 0 }
    }

    /// It goes by no more than a record's greatest size, so that where a chunk ends makes no difference.
    fn measure(&self, rest: &[u8]) -> Option<usize> {
        let is_last = self.sequel == Sequel::End && rest.len() <= MAX_RECORD_BYTES;
        let (is_all, rest) = (is_last || rest.len() > MAX_RECORD_BYTES, &rest[..rest.len().min(MAX_RECORD_BYTES)]);
        match start_of(rest) {
            Start::Object(length) => Some(length),
            Start::Unfinished => is_last.then_some(rest.len()),
            Start::Broken => match resume(rest) {
                Resumption::At(next) => Some(next),
                Resumption::Likely(next) => is_all.then_some(next),
                Resumption::Unknown => is_last.then_some(rest.len()),
            },
        }
    }
}

impl Iterator for Objects<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        self.consumed += gap(&self.bytes[self.consumed..]);
        let (start, rest) = (self.consumed, &self.bytes[self.consumed..]);
        self.consumed += self.measure(rest).filter(|length| *length > 0)?;
        let record = self.bytes[start..self.consumed].trim_ascii_end();
        Some(start..start + record.strip_suffix(b",").unwrap_or(record).len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In two stretches, the first of which ends at `cut`.
    fn split(text: &str, cut: usize) -> Vec<&str> {
        let mut first = Objects::new(&text.as_bytes()[..cut], Sequel::More);
        let mut records = Vec::from_iter(first.by_ref().map(|span| &text[span]));
        let rest = &text[first.consumed..];
        records.extend(Objects::new(rest.as_bytes(), Sequel::End).map(|span| &rest[span]));
        records
    }

    #[test]
    fn a_broken_object_is_one_record_wherever_a_chunk_ends() {
        let good = r#"{"id":1,"in":[{"id":7},{"id":8}],"t":"}{"}"#;
        for odd in [
            r#"{"id":NaN,"t":"\ud83d"}"#,
            r#"{"id":oops,"in":[{"id":7},{"id":8}],"o":{"id":9}}"#,
            r#"{"id":2,"t":"a"b","o":{"x":9}}"#,
            r#"{"id":2,"t":"cut"#,
            r#"{"id":2,"in":[{"x":7},{"x":8},{"x"#,
            "null",
        ] {
            for (open, between, close) in [("", "", ""), ("[", ",", "]"), ("[\n", ",\n", "\n]\n"), ("", "\r", "\r")] {
                let records = [good, odd, good, good, odd, good];
                let text = format!("{open}{}{close}", records.join(between));
                assert!(is_sequence(text.as_bytes()) || odd == "null", "{text}");
                (0..text.len()).for_each(|cut| assert_eq!(split(&text, cut), records, "{text} at {cut}"));
            }
        }
    }

    #[test]
    fn a_broken_first_line_makes_no_sequence() {
        for line in [r#"{"id":"#, "{", r#"{"id":1,"t{"id":2}"#, "[1, 2]", r#"{"id":1} and"#, "text", "{\ntext"] {
            assert!(!is_sequence(format!("{line}\n{{\"id\":2}}\n").as_bytes()), "{line}");
        }
        assert!(is_sequence(b"{\n  \"id\": 1\n}\n") && is_sequence(b"[]"));
        assert!(is_sequence(b"{\"all\":[\n{\"id\":1}\n]}") && is_sequence(b"{\"all\":[\n{\"id\":1},\n{\"id\":2},"));
    }
}
