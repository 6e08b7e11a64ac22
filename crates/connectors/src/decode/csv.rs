//! RFC 4180 records, matched to columns by the header's names.

use std::borrow::Cow;

use csv_core::ReadFieldResult;
use dayroll_core::calendar::Calendar;
use dayroll_core::value::Type;

use super::paths::{Target, paths_of, same_name};
use super::{Column, Found, NOT_UTF8};

/// The index of the newline that ends the first record of `bytes`, if all of that record is there.
pub(crate) fn record_end(bytes: &[u8], separator: u8) -> Option<usize> {
    scan(bytes, separator).map(|(end, _)| end)
}

/// Also says whether a quoted cell goes on after its closing quote. Then one of the two quotes is a stray,
/// and the record ends with the line of the first, so that it takes no other row with it.
fn scan(bytes: &[u8], separator: u8) -> Option<(usize, bool)> {
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'\n', b'"', &bytes[at..])?;
        if bytes[at] == b'\n' {
            return Some((at, false));
        }
        // A quote opens only at the start of a cell. Elsewhere it is text, as in: 27" screen.
        let (opening, mut is_quoted) = (at, true);
        at += 1;
        if opening > 0 && bytes[opening - 1] != separator {
            continue;
        }
        while is_quoted {
            at += memchr::memchr(b'"', &bytes[at..])? + 1;
            is_quoted = bytes.get(at) == Some(&b'"');
            at += usize::from(is_quoted);
        }
        let next = bytes[at..].iter().find(|byte| **byte == separator || !b" \r".contains(byte))?;
        if ![separator, b'\n'].contains(next) {
            return Some((opening + memchr::memchr(b'\n', &bytes[opening..])?, true));
        }
    }
}

/// Splits one record into cells, and hands each with its index to `take`. Returns how many there were.
fn split<'a>(
    bytes: &'a [u8],
    (separator, reader): (u8, &mut csv_core::Reader),
    mut take: impl FnMut(usize, Cow<'a, [u8]>) -> Result<(), String>,
) -> Result<usize, String> {
    if memchr::memchr(b'"', bytes).is_none() {
        let mut cells = bytes.split(|byte| *byte == separator);
        return cells.try_fold(0, |index, cell| take(index, cell.into()).map(|()| index + 1));
    }
    reader.reset();
    let line = [bytes, b"\n"].concat();
    if scan(&line, separator).is_some_and(|(_, has_stray_quote)| has_stray_quote) {
        return Err("text follows a cell's closing quote; within quotes, a quote is written twice".to_owned());
    }
    let (mut rest, mut cell) = (&line[..], vec![0; line.len()]);
    for index in 0.. {
        let (ReadFieldResult::Field { record_end }, read, written) = reader.read_field(rest, &mut cell) else { break };
        take(index, cell[..written].to_vec().into())?;
        rest = &rest[read..];
        if record_end {
            return Ok(index + 1);
        }
    }
    Err("a quoted cell is never closed".to_owned())
}

/// Without the space after each separator, which would hide a quote that follows it.
fn unpad(bytes: &[u8], separator: u8) -> Vec<u8> {
    let (mut plain, mut is_quoted, mut follows_separator) = (bytes.to_vec(), false, false);
    plain.retain(|byte| {
        is_quoted ^= *byte == b'"';
        !(std::mem::replace(&mut follows_separator, *byte == separator && !is_quoted) && *byte == b' ')
    });
    plain
}

#[inline]
fn unquoted(cell: &[u8]) -> &[u8] {
    cell.strip_prefix(b"\"").and_then(|cell| cell.strip_suffix(b"\"")).unwrap_or(cell)
}

fn new_reader(separator: u8) -> csv_core::Reader {
    csv_core::ReaderBuilder::new().delimiter(separator).terminator(csv_core::Terminator::Any(b'\n')).build()
}

fn to_text(cell: Cow<'_, [u8]>) -> Result<Cow<'_, str>, String> {
    let text = match cell {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or_else(|| NOT_UTF8.to_owned())
}

/// The cells that `path` names: those spelled exactly so or, failing that, alike.
fn cells_named(header: &[String], path: &str) -> Vec<usize> {
    let exact = header.iter().any(|name| name == path);
    (0..header.len()).filter(|at| if exact { header[*at] == path } else { same_name(&header[*at], path) }).collect()
}

/// As numbers, dates and times are, and names rarely.
pub(crate) fn is_number_like(cell: &str) -> bool {
    cell.trim_start_matches([' ', '-', '+']).starts_with(|c: char| c.is_ascii_digit())
}

/// A CSV file's column names and separator.
#[derive(Clone)]
pub struct Header {
    pub names: Vec<String>,
    pub separator: u8,
    pub line: Vec<u8>,
}

impl Header {
    pub fn read(line: &[u8], separator: u8) -> Option<Self> {
        let mut names = Vec::new();
        let add = |_, cell: Cow<'_, [u8]>| {
            names.push(String::from_utf8_lossy(&cell).into_owned());
            Ok(())
        };
        split(line, (separator, &mut new_reader(separator)), add).ok()?;
        Some(Self { names, separator, line: line.to_vec() })
    }

    /// How many of the columns it names.
    pub(crate) fn score(&self, columns: &[Column]) -> usize {
        let is_named = |path: &String| !cells_named(&self.names, path).is_empty();
        columns.iter().filter(|column| column.paths.iter().any(is_named)).count()
    }

    /// The header that `row` is, where files were joined end to end: it has most of this one's names, and no number.
    #[inline]
    pub fn followed_by(&self, row: &[u8]) -> Option<Self> {
        let fold = |byte: &u8| if b" -".contains(byte) { b'_' } else { byte.to_ascii_lowercase() };
        let looks_like_a_name = |cell: &[u8]| {
            let cell = unquoted(cell.trim_ascii());
            let mut names = self.names.iter().map(|name| name.as_bytes().trim_ascii());
            !cell.is_empty()
                && names.any(|name| name.len() == cell.len() && name.iter().map(fold).eq(cell.iter().map(fold)))
        };
        // This runs for every row, and a glance at its first cells settles nearly all.
        if !row.split(|byte| *byte == self.separator).take(3).any(looks_like_a_name) {
            return None;
        }
        let other = Self::read(row, self.separator)?;
        let own = || self.names.iter().filter(|name| !name.trim().is_empty());
        let shared = own().filter(|name| other.names.iter().any(|cell| same_name(cell, name))).count();
        let is_value = |cell: &String| is_number_like(cell) && !own().any(|name| same_name(cell, name));
        (shared >= 2 && 2 * shared > own().count() && !other.names.iter().any(is_value)).then_some(other)
    }

    pub fn check(&self, columns: &[Column]) -> Result<(), String> {
        let twice = paths_of(columns).find(|(path, _)| cells_named(&self.names, path).len() > 1);
        twice.map_or(Ok(()), |(path, _)| Err(format!("the header has two columns named \"{path}\"")))
    }
}

pub struct Cells {
    /// Per cell, the paths that read it.
    targets: Vec<Vec<Target>>,
    /// Up to the last that has a name.
    named_cells: usize,
    /// The header has a space after each separator, so the rows do too.
    is_padded: bool,
    separator: u8,
    reader: Box<csv_core::Reader>,
}

impl Cells {
    pub fn new(columns: &[Column], Header { names, separator, .. }: &Header) -> Self {
        let mut targets = vec![Vec::new(); names.len()];
        for (path, target) in paths_of(columns) {
            cells_named(names, path).into_iter().for_each(|cell| targets[cell].push(target));
        }
        let named_cells = names.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
        let is_padded = named_cells > 1 && names[1..named_cells].iter().all(|name| name.starts_with(' '));
        Self { targets, named_cells, is_padded, separator: *separator, reader: Box::new(new_reader(*separator)) }
    }

    pub(super) fn has(&self, column: usize) -> bool {
        self.targets.iter().flatten().any(|(own, _)| *own == column)
    }

    /// A spreadsheet's totals have a label, numbers and nothing else. As a record they would double every sum.
    pub(super) fn is_total(&self, bytes: &[u8], columns: &[Column], found: &[Found<'_>]) -> bool {
        let label = unquoted(bytes.split(|byte| *byte == self.separator).next().unwrap_or_default());
        let is_label = |word: &&str| label.eq_ignore_ascii_case(word.as_bytes());
        let is_other = |at: &usize| !columns[*at].of.is_number() && self.targets[0].iter().all(|(own, _)| own != at);
        let mut others = (0..columns.len()).filter(is_other).filter(|at| self.has(*at)).peekable();
        ["total", "totals", "subtotal", "grand total"].iter().any(is_label)
            && others.peek().is_some()
            && others.all(|at| found[at].text.is_none())
    }

    /// Two stray quotes can make a well-formed cell of the rows between them. That shows in each of its lines being
    /// a row by itself, with a number or a time where the header has one.
    pub(super) fn check_lines(&self, bytes: &[u8], columns: &[Column], calendar: &Calendar) -> Result<(), String> {
        let is_a_row = |line: &[u8]| {
            let cells: Vec<&[u8]> = line.trim_ascii_end().split(|byte| *byte == self.separator).collect();
            let targets = cells.iter().zip(&self.targets).filter(|(cell, _)| !cell.is_empty());
            let typed = targets.flat_map(|(cell, targets)| targets.iter().map(move |(at, _)| (cell, &columns[*at])));
            let mut typed = typed.filter(|(_, column)| column.of != Type::Text).peekable();
            (self.named_cells..=self.targets.len()).contains(&cells.len())
                && typed.peek().is_some()
                && typed.all(|(cell, column)| {
                    let mut found = Found { text: Some((0, String::from_utf8_lossy(cell))), ..Found::default() };
                    found.take_value(column, calendar).is_ok()
                })
        };
        let lines = || bytes.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        if memchr::memchr(b'\n', bytes).is_some() && lines().all(is_a_row) {
            return Err(format!("two quotes join {} lines that each read as a row", lines().count()));
        }
        Ok(())
    }

    pub(super) fn read<'a>(&mut self, bytes: &'a [u8], found: &mut [Found<'a>]) -> Result<(), String> {
        let mut has_stray_text = false;
        let mut take = |index: usize, cell: Cow<'a, [u8]>| {
            has_stray_text |= index >= self.targets.len() && !cell.trim_ascii().is_empty();
            let Some(targets) = self.targets.get(index).filter(|targets| !targets.is_empty()) else { return Ok(()) };
            let text = Some(to_text(cell)?).filter(|text| !text.is_empty());
            for &(column, rank) in targets {
                found[column].offer(rank, text.clone(), false);
            }
            Ok(())
        };
        let dialect = (self.separator, &mut *self.reader);
        let cells = match self.is_padded {
            true => split(&unpad(bytes, self.separator), dialect, |index, cell| take(index, cell.into_owned().into()))?,
            false => split(bytes, dialect, take)?,
        };
        if cells >= self.named_cells && !has_stray_text {
            return Ok(());
        }
        Err(format!("the row has {cells} cells, and the header has {}", self.targets.len()))
    }
}
