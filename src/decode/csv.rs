//! RFC 4180 records, matched to columns by the header's names.

use std::borrow::Cow;

use csv_core::ReadFieldResult;

use super::paths::same_name;
use super::{Column, Found, NOT_UTF8};

/// The index of the newline that ends the first record of `bytes`, if all of that record is there.
pub fn record_end(bytes: &[u8], separator: u8) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'\n', b'"', &bytes[at..])?;
        if bytes[at] == b'\n' {
            return Some(at);
        }
        // A quote opens only at the start of a cell. Elsewhere it is text, as in: 27" screen.
        let mut quoted = at == 0 || bytes[at - 1] == separator;
        at += 1;
        while quoted {
            at += memchr::memchr(b'"', &bytes[at..])? + 1;
            quoted = bytes.get(at) == Some(&b'"');
            at += usize::from(quoted);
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
        return bytes
            .split(|byte| *byte == separator)
            .try_fold(0, |index, cell| take(index, cell.into()).map(|()| index + 1));
    }
    reader.reset();
    let line = [bytes, b"\n"].concat();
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

#[derive(Clone)]
pub struct Header {
    pub names: Vec<String>,
    pub separator: u8,
    /// Files that were joined end to end repeat it.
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
    pub fn score(&self, columns: &[Column]) -> usize {
        columns
            .iter()
            .filter(|column| column.paths.iter().any(|path| !cells_named(&self.names, path).is_empty()))
            .count()
    }

    pub fn check(&self, columns: &[Column]) -> Result<(), String> {
        match columns.iter().flat_map(|column| &column.paths).find(|path| cells_named(&self.names, path).len() > 1) {
            Some(twice) => Err(format!("the header has two columns named \"{twice}\"")),
            None => Ok(()),
        }
    }
}

pub struct Cells {
    /// Per cell, the (column, index among its paths) that read it.
    targets: Vec<Vec<(usize, usize)>>,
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
        for (index, column) in columns.iter().enumerate() {
            for (rank, path) in column.paths.iter().enumerate() {
                cells_named(names, path).into_iter().for_each(|cell| targets[cell].push((index, rank)));
            }
        }
        let named_cells = names.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
        let is_padded = named_cells > 1 && names[1..named_cells].iter().all(|name| name.starts_with(' '));
        Self { targets, named_cells, is_padded, separator: *separator, reader: Box::new(new_reader(*separator)) }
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
