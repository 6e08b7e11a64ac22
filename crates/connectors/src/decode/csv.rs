//! CSV records, matched to columns by the header's names.

use std::borrow::Cow;

use dayroll_core::calendar::Calendar;
use dayroll_core::value::Type;

use super::column::Reading;
use super::json::to_text;
use super::paths::{paths_of, same_name};
use super::{Column, Dialect, Field, Found, folders, offer_native};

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

/// The cells that `path` names: those spelled exactly so or, failing that, alike.
fn cells_named(header: &[String], path: &str) -> Vec<usize> {
    let exact = header.iter().any(|name| name == path);
    (0..header.len()).filter(|at| if exact { header[*at] == path } else { same_name(&header[*at], path) }).collect()
}

/// As numbers, dates and times are, and names rarely.
pub(crate) fn is_number_like(cell: &str) -> bool {
    cell.trim_start_matches([' ', '-', '+']).starts_with(|c: char| c.is_ascii_digit())
}

/// A CSV file's column names and dialect.
#[derive(Clone)]
pub struct Header {
    pub names: Vec<String>,
    pub dialect: Dialect,
    /// Empty where the file has no header, and the names are those of the declared columns.
    pub line: Vec<u8>,
}

/// The name in a header that holds the path's value, whole or as JSON.
fn cell_of(path: &str) -> &str {
    path.split(['.', '[']).next().unwrap_or(path)
}

impl Header {
    /// `None` if the line cannot be split.
    pub fn read(line: &[u8], dialect: Dialect) -> Option<Self> {
        let mut names = Vec::new();
        let add = |_, cell: Cow<'_, [u8]>| names.push(String::from_utf8_lossy(&cell).into_owned());
        dialect.split(line, &mut dialect.new_reader(), add).ok()?;
        Some(Self { names, dialect, line: line.to_vec() })
    }

    /// The names that a file without a header has: those of the columns in order, but for what its folders give.
    pub(crate) fn declared_names(columns: &[Column], file: &str) -> Vec<String> {
        let (in_folders, mut names) = (folders::find(columns, file), Vec::<String>::new());
        for (_, column) in columns.iter().enumerate().filter(|(at, _)| in_folders.iter().all(|(own, _)| own != at)) {
            let name = if column.paths[0] == column.name { &column.name } else { cell_of(&column.paths[0]) };
            if !names.iter().any(|own| own == name) {
                names.push(name.to_owned());
            }
        }
        names
    }

    /// How many of the columns it names.
    pub(crate) fn score(&self, columns: &[Column]) -> usize {
        let is_named =
            |path: &String| [path, cell_of(path)].iter().any(|name| !cells_named(&self.names, name).is_empty());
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
        if self.line.is_empty() || !row.split(|byte| *byte == self.dialect.separator).take(3).any(looks_like_a_name) {
            return None;
        }
        let other = Self::read(row, self.dialect)?;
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
    wanted: Vec<Vec<Field>>,
    /// Up to the last that has a name.
    named_cells: usize,
    /// The header has a space after each separator, so the rows do too.
    is_padded: bool,
    has_header: bool,
    dialect: Dialect,
    reader: Box<csv_core::Reader>,
}

impl Cells {
    pub fn new(root: &Field, Header { names, dialect, line }: &Header) -> Self {
        let mut wanted = vec![Vec::new(); names.len()];
        for field in &root.inner {
            cells_named(names, &field.name).into_iter().for_each(|cell| wanted[cell].push(field.clone()));
        }
        let named_cells = names.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
        let is_padded = named_cells > 1 && names[1..named_cells].iter().all(|name| name.starts_with(' '));
        let reader = Box::new(dialect.new_reader());
        Self { wanted, named_cells, is_padded, has_header: !line.is_empty(), dialect: *dialect, reader }
    }

    pub(super) fn has(&self, column: usize) -> bool {
        self.wanted.iter().flatten().any(|field| field.has(column))
    }

    /// A spreadsheet's totals have a label, numbers and nothing else. As a record they would double every sum.
    pub(super) fn is_total(&self, bytes: &[u8], columns: &[Column], found: &[Found<'_>]) -> bool {
        let label = unquoted(bytes.split(|byte| *byte == self.dialect.separator).next().unwrap_or_default());
        let is_label = |word: &&str| label.eq_ignore_ascii_case(word.as_bytes());
        let is_other = |at: &usize| !columns[*at].of.is_number() && !self.wanted[0].iter().any(|field| field.has(*at));
        let mut others = (0..columns.len()).filter(is_other).filter(|at| self.has(*at)).peekable();
        ["total", "totals", "subtotal", "grand total"].iter().any(is_label)
            && others.peek().is_some()
            && others.all(|at| found[at].text.is_none())
    }

    /// Two stray quotes can make a well-formed cell of the rows between them. That shows in each of its lines being
    /// a row by itself, with a number or a time where the header has one.
    pub(super) fn check_lines(&self, bytes: &[u8], columns: &[Column], calendar: &Calendar) -> Result<(), String> {
        let is_a_row = |line: &[u8]| {
            let cells: Vec<&[u8]> = line.trim_ascii_end().split(|byte| *byte == self.dialect.separator).collect();
            let filled = cells.iter().zip(&self.wanted).filter(|(cell, _)| !cell.is_empty());
            let targets = filled.flat_map(|(cell, fields)| {
                fields.iter().flat_map(|field| &field.targets).map(move |(at, _)| (cell, *at))
            });
            let typed =
                targets.filter_map(|(cell, at)| Some((cell, columns.get(at).filter(|own| own.of != Type::Text)?)));
            let mut readings = typed
                .map(|(cell, column)| column.read(String::from_utf8_lossy(cell), &column.format, calendar))
                .peekable();
            (self.named_cells..=self.wanted.len()).contains(&cells.len())
                && readings.peek().is_some()
                && readings.all(|reading| matches!(reading, Ok(Reading::Value(_) | Reading::NonKey)))
        };
        let line_end = self.dialect.line_end;
        let lines = || bytes.split(|byte| *byte == line_end).filter(|line| !line.trim_ascii().is_empty());
        if memchr::memchr(line_end, bytes).is_some() && lines().all(is_a_row) {
            let advice = self.dialect.advice(bytes, true);
            return Err(format!("two quotes join {} lines that each read as a row{advice}", lines().count()));
        }
        Ok(())
    }

    pub(super) fn read<'a>(&mut self, bytes: &'a [u8], found: &mut [Found<'a>]) -> Result<(), String> {
        let mut has_stray_text = false;
        let mut take = |index: usize, cell: Cow<'a, [u8]>| {
            has_stray_text |= index >= self.wanted.len() && !cell.trim_ascii().is_empty();
            for field in self.wanted.get(index).into_iter().flatten() {
                if field.is_parent() {
                    field.read_json_in(&cell, found);
                }
                for &(column, rank) in &field.targets {
                    match to_text(cell.clone()) {
                        Ok(text) => found[column].offer(rank, Some(text).filter(|text| !text.is_empty()), false),
                        Err(native) => offer_native(found, &[(column, rank)], Some(native)),
                    }
                }
            }
        };
        let (dialect, reader) = (self.dialect, &mut *self.reader);
        let cells = match self.is_padded {
            true => {
                dialect.split(&unpad(bytes, dialect.separator), reader, |at, cell| take(at, cell.into_owned().into()))
            }
            false => dialect.split(bytes, reader, take),
        };
        let cells = cells.map_err(|why| format!("{why}{}", dialect.advice(bytes, true)))?;
        if cells >= self.named_cells && !has_stray_text {
            return Ok(());
        }
        let expected = match self.wanted.len() {
            count if self.has_header => format!("the header has {count}"),
            count => format!("with `header = false` it must have the {count} declared columns"),
        };
        let spans_lines = bytes.contains(&dialect.line_end);
        Err(format!("the row has {cells} cells, and {expected}{}", dialect.advice(bytes, spans_lines)))
    }
}
