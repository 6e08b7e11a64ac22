//! Where a CSV file's records and cells end, and what a cell's bytes stand for.

use std::borrow::Cow;

use csv_core::ReadFieldResult;

/// Stands before an escaped byte while a record is split. No UTF-8 has it, and no other text these two together.
const MASK: [u8; 2] = [0xFF, 0x01];

/// How a file is written. By default, as RFC 4180 says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dialect {
    pub separator: u8,
    pub quote: Option<u8>,
    /// It makes text of a separator, quote or line end after it, within quotes or not.
    pub escape: Option<u8>,
    /// A line feed or, from a classic Mac, a carriage return.
    pub line_end: u8,
}

impl Default for Dialect {
    fn default() -> Self {
        Self { separator: b',', quote: Some(b'"'), escape: None, line_end: b'\n' }
    }
}

impl Dialect {
    /// With the line end that the first line of `head` has.
    pub(crate) fn ending_as(self, head: &[u8]) -> Self {
        let by_return = Self { line_end: b'\r', ..self };
        let is_lone = |end: &usize| head[*end..].iter().find(|byte| **byte != b'\r').is_some_and(|next| *next != b'\n');
        let lone_return = by_return.record_end(head).filter(is_lone);
        if lone_return.is_some_and(|end| self.record_end(&head[..end]).is_none()) { by_return } else { self }
    }

    /// The next of two bytes that is not escaped.
    #[inline]
    fn find(self, bytes: &[u8], mut at: usize, [one, other]: [u8; 2]) -> Option<usize> {
        let Some(escape) = self.escape else { return Some(at + memchr::memchr2(one, other, &bytes[at..])?) };
        loop {
            at += memchr::memchr3(one, other, escape, bytes.get(at..)?)?;
            if bytes[at] != escape {
                return Some(at);
            }
            at += 2;
        }
    }

    /// The index of the line end that ends the first record of `bytes`, if all of that record is there.
    #[inline]
    pub(crate) fn record_end(self, bytes: &[u8]) -> Option<usize> {
        self.scan(bytes).map(|(end, _)| end)
    }

    /// Also says whether a quoted cell goes on after its closing quote. Then one of the two quotes is a stray,
    /// and the record ends with the line of the first, so that it takes no other row with it.
    fn scan(self, bytes: &[u8]) -> Option<(usize, bool)> {
        let (Self { separator, line_end, .. }, quote, mut at) = (self, self.quote.unwrap_or(self.line_end), 0);
        loop {
            at = self.find(bytes, at, [line_end, quote])?;
            if bytes[at] == line_end {
                return Some((at, false));
            }
            // A quote opens only at the start of a cell. Elsewhere it is text, as in: 27" screen.
            let (opening, mut is_quoted) = (at, true);
            at += 1;
            if opening > 0 && bytes[opening - 1] != separator {
                continue;
            }
            while is_quoted {
                at = self.find(bytes, at, [quote; 2])? + 1;
                is_quoted = bytes.get(at) == Some(&quote);
                at += usize::from(is_quoted);
            }
            let is_end = |byte: &u8| [separator, line_end].contains(byte);
            if !is_end(bytes[at..].iter().find(|byte| is_end(byte) || !b" \r".contains(byte))?) {
                return Some((opening + memchr::memchr(line_end, &bytes[opening..])?, true));
            }
        }
    }

    /// The byte that an escape and this one stand for. Spark leaves a backslash in an unquoted cell as it is, so letters
    /// count only in the dumps that have no quotes: those of PostgreSQL, MySQL and ClickHouse.
    fn unescaped(self, byte: u8) -> Option<u8> {
        let letters = b"tnr0bf'".iter().zip(b"\t\n\r\0\x08\x0C'").filter(|_| self.quote.is_none());
        let is_special =
            [Some(self.separator), self.quote, self.escape, Some(b'\r'), Some(b'\n')].contains(&Some(byte));
        if is_special { Some(byte) } else { { letters }.find(|(own, _)| **own == byte).map(|(_, to)| *to) }
    }

    /// The CSV library knows escapes only within quotes, so they are hidden from it.
    fn mask(self, bytes: &[u8]) -> Vec<u8> {
        let (mut masked, mut rest) = (Vec::with_capacity(bytes.len() + 16), bytes);
        while let Some((byte, after)) = rest.split_first() {
            let escaped = after.first().filter(|_| Some(*byte) == self.escape).and_then(|next| self.unescaped(*next));
            match escaped {
                Some(own) => masked.extend([MASK[0], MASK[1], own | 0x80]),
                None => masked.push(*byte),
            }
            rest = &after[usize::from(escaped.is_some())..];
        }
        masked
    }

    pub(super) fn new_reader(self) -> csv_core::Reader {
        let (quote, terminator) = (self.quote.unwrap_or(b'"'), csv_core::Terminator::Any(self.line_end));
        csv_core::ReaderBuilder::new().delimiter(self.separator).quote(quote).terminator(terminator).build()
    }

    /// Splits one record into cells, and hands each with its index to `take`. Returns how many there were.
    /// An unquoted `\N` is an empty cell.
    #[inline]
    pub(super) fn split<'a>(
        self,
        bytes: &'a [u8],
        reader: &mut csv_core::Reader,
        mut take: impl FnMut(usize, Cow<'a, [u8]>),
    ) -> Result<usize, &'static str> {
        if self.escape.is_some_and(|escape| bytes.contains(&escape)) {
            let (masked, plain) = (self.mask(bytes), Self { escape: None, ..self });
            return plain.split_plain(&masked, reader, |index, cell| take(index, unmask(&cell).into()));
        }
        self.split_plain(bytes, reader, take)
    }

    #[inline]
    fn split_plain<'a>(
        self,
        bytes: &'a [u8],
        reader: &mut csv_core::Reader,
        mut take: impl FnMut(usize, Cow<'a, [u8]>),
    ) -> Result<usize, &'static str> {
        const NULL: &[u8] = b"\\N";
        let Some(quote) = self.quote.filter(|quote| memchr::memchr(*quote, bytes).is_some()) else {
            let cells = bytes.split(|byte| *byte == self.separator).map(|cell| if cell == NULL { &[] } else { cell });
            return Ok(cells.enumerate().map(|(index, cell)| take(index, cell.into())).count());
        };
        reader.reset();
        let line = [bytes, &[self.line_end]].concat();
        if self.scan(&line).is_some_and(|(_, has_stray_quote)| has_stray_quote) {
            return Err("text follows a cell's closing quote; within quotes, a quote is written twice");
        }
        let (mut rest, mut cell) = (&line[..], vec![0; line.len()]);
        for index in 0.. {
            let (ReadFieldResult::Field { record_end }, read, written) = reader.read_field(rest, &mut cell) else {
                break;
            };
            let is_null = rest[0] != quote && cell[..written] == *NULL;
            take(index, cell[..if is_null { 0 } else { written }].to_vec().into());
            rest = &rest[read..];
            if record_end {
                return Ok(index + 1);
            }
        }
        Err("a quoted cell is never closed")
    }

    /// Names the setting under which a record that cannot be split might be.
    pub(super) fn advice(self, bytes: &[u8], is_about_quotes: bool) -> String {
        let is_escaped = |pair: &[u8]| pair[0] == b'\\' && [self.quote, Some(self.separator)].contains(&Some(pair[1]));
        let may_escape = self.escape.is_none() && (bytes.windows(2).any(is_escaped) || bytes.ends_with(b"\\"));
        let escape = r#"; if the file escapes with a backslash, set the source's `escape` to '\'"#;
        let quote = r#"; if the file's quotes are plain text, set the source's `quote` to """#;
        [may_escape.then_some(escape), is_about_quotes.then_some(quote)].into_iter().flatten().collect()
    }
}

fn unmask(mut cell: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(cell.len());
    while let Some(at) = memchr::memmem::find(cell, &MASK).filter(|at| at + 2 < cell.len()) {
        plain.extend(cell[..at].iter().copied().chain([cell[at + 2] & 0x7F]));
        cell = &cell[at + 3..];
    }
    plain.extend(cell);
    plain
}
