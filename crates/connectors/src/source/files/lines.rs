//! Finds the records in a stretch of a CSV or JSON Lines file.

use std::ops::Range;

use dayroll_core::record::MAX_RECORD_BYTES;

use crate::decode::Dialect;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// What follows the bytes at hand.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Sequel {
    /// More, now or later.
    More,
    /// Nothing: a last line counts even without its newline.
    End,
}

/// Yields each record's span and the number of newlines before it. Blank lines are no records.
pub struct Splitter<'a> {
    bytes: &'a [u8],
    /// Of CSV.
    dialect: Option<Dialect>,
    sequel: Sequel,
    pub consumed: usize,
    pub lines: i64,
}

impl<'a> Splitter<'a> {
    pub fn new(bytes: &'a [u8], dialect: Option<Dialect>, sequel: Sequel) -> Self {
        Self { bytes, dialect, sequel, consumed: 0, lines: 0 }
    }

    #[inline]
    fn is_blank(&self, record: &[u8]) -> bool {
        let Some(dialect) = self.dialect else { return record.trim_ascii_start().is_empty() };
        record.split(|byte| *byte == dialect.separator).all(|cell| matches!(cell.trim_ascii(), b"" | b"\"\""))
    }

    /// Hands `take` what `next` would give, for as long as the lines are plain JSON objects.
    #[inline]
    pub fn take_objects(&mut self, mut take: impl FnMut(Range<usize>, i64)) {
        let from = self.consumed;
        for end in memchr::memchr_iter(b'\n', &self.bytes[from..]).map(|end| from + end) {
            let [b'{', .., b'}'] = self.bytes[self.consumed..end] else { return };
            take(self.consumed..end, self.lines);
            (self.consumed, self.lines) = (end + 1, self.lines + 1);
        }
    }

    /// The length of the next record, and how many line ends it spans.
    #[inline]
    fn measure(&self, rest: &[u8]) -> Option<(usize, i64)> {
        let line_end = self.dialect.map_or(b'\n', |dialect| dialect.line_end);
        if let Some(dialect) = self.dialect {
            if let Some(end) = dialect.record_end(&rest[..rest.len().min(MAX_RECORD_BYTES)]) {
                return Some((end, memchr::memchr_iter(line_end, &rest[..=end]).count() as i64));
            }
            if self.sequel == Sequel::More && rest.len() < MAX_RECORD_BYTES {
                return None;
            }
            if rest.len() < MAX_RECORD_BYTES && dialect.record_end(&[rest, &[line_end]].concat()).is_some() {
                return Some((rest.len(), memchr::memchr_iter(line_end, rest).count() as i64));
            }
            // A quote that never closes costs its own line, not the rest of the file.
        }
        match memchr::memchr(line_end, rest) {
            Some(end) => Some((end, 1)),
            None => (self.sequel == Sequel::End).then_some((rest.len(), 0)),
        }
    }
}

impl Iterator for Splitter<'_> {
    type Item = (Range<usize>, i64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while self.consumed < self.bytes.len() {
            // Not only at the start: files joined with `cat` keep their marks.
            let marked = self.bytes[self.consumed..].starts_with(BYTE_ORDER_MARK);
            let mut start = self.consumed + if marked { BYTE_ORDER_MARK.len() } else { 0 };
            // Other programs add their own line ends to a file of lone carriage returns.
            let ends_in_returns = self.dialect.is_some_and(|dialect| dialect.line_end == b'\r');
            start += usize::from(ends_in_returns && self.bytes.get(start) == Some(&b'\n'));
            let (length, lines) = self.measure(&self.bytes[start..])?;
            let record = &self.bytes[start..start + length];
            // Python on Windows ends its lines with two carriage returns.
            let record = record.strip_suffix(b"\r\r").or(record.strip_suffix(b"\r")).unwrap_or(record);
            let record = record.strip_suffix(b"\n").filter(|_| ends_in_returns).unwrap_or(record);
            self.consumed = self.bytes.len().min(start + length + 1);
            self.lines += lines;
            if !self.is_blank(record) {
                return Some((start..start + record.len(), self.lines - lines));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str, separator: Option<u8>, sequel: Sequel) -> Vec<(&str, i64)> {
        let dialect = separator.map(|separator| Dialect { separator, ..Dialect::default() });
        Splitter::new(text.as_bytes(), dialect, sequel).map(|(span, line)| (&text[span], line)).collect()
    }

    #[test]
    fn a_last_line_waits_for_its_newline_or_the_end() {
        let text = "\u{feff}a\r\n\n \r\nb";
        assert_eq!(split(text, None, Sequel::More), [("a", 0)]);
        assert_eq!(split(text, None, Sequel::End), [("a", 0), ("b", 3)]);
    }

    #[test]
    fn plain_objects_are_split_as_any_other_lines_are() {
        let (lines, mut rng) =
            (["{}", "{a}", "{a}", "{a}", "{", "", " {}", "{}\r", "\u{feff}{}"], fastrand::Rng::with_seed(1));
        for _ in 0..500 {
            let text = Vec::from_iter((0..rng.usize(..6)).map(|_| lines[rng.usize(..lines.len())])).join("\n");
            let [mut quick, general] = [(); 2].map(|()| Splitter::new(text.as_bytes(), None, Sequel::End));
            let mut records = Vec::new();
            quick.take_objects(|span, line| records.push((span, line)));
            assert!(records.into_iter().chain(quick).eq(general), "{text:?}");
        }
    }

    #[test]
    fn a_stray_quote_is_not_closed_by_a_later_cell() {
        let rows = ["1,\"a", "2,b", "3,\"c\"", "\"4\",\"27\"\"", "\"5\",\"e\""];
        assert_eq!(
            split(&(rows.join("\r\n") + "\n"), Some(b','), Sequel::End),
            Vec::from_iter(rows.into_iter().zip(0..))
        );
    }

    #[test]
    fn a_row_of_empty_cells_is_blank() {
        assert_eq!(
            split("\"\";\"\"\n ;\"\"\n\"\"\"\";\n\";\"\n", Some(b';'), Sequel::End),
            [("\"\"\"\";", 2), ("\";\"", 3)]
        );
    }

    #[test]
    fn a_quoted_cell_may_span_lines_but_an_open_quote_costs_one() {
        let text = "\"a\nb\",1\n,,\n\"c,2\nd,3\n";
        assert_eq!(split(text, Some(b','), Sequel::More), [("\"a\nb\",1", 0)]);
        assert_eq!(split(text, Some(b','), Sequel::End), [("\"a\nb\",1", 0), ("\"c,2", 3), ("d,3", 4)]);
        assert_eq!(split("1,\"a\nb\"", Some(b','), Sequel::End), [("1,\"a\nb\"", 0)]);
    }
}
