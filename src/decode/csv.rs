//! RFC 4180 records, matched to columns by the header's names.

use std::borrow::Cow;

use csv_core::ReadFieldResult;

use super::{Column, Found};

/// The index of the newline that ends the first record of `bytes`, if all of that record is there.
pub fn record_end(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'\n', b'"', &bytes[at..])?;
        if bytes[at] == b'\n' {
            return Some(at);
        }
        // A quote opens only at the start of a cell. Elsewhere it is text, as in: 27" screen.
        let mut quoted = at == 0 || bytes[at - 1] == b',';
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
    reader: &mut csv_core::Reader,
    mut take: impl FnMut(usize, Cow<'a, [u8]>) -> Result<(), String>,
) -> Result<usize, String> {
    if memchr::memchr(b'"', bytes).is_none() {
        return bytes
            .split(|byte| *byte == b',')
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

fn new_reader() -> csv_core::Reader {
    csv_core::ReaderBuilder::new().terminator(csv_core::Terminator::Any(b'\n')).build()
}

fn to_text(cell: Cow<'_, [u8]>) -> Result<Cow<'_, str>, String> {
    let text = match cell {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or_else(|| "the text is not UTF-8; save the file as UTF-8".to_owned())
}

/// `User ID` in a header names the column `user_id`.
fn same_name(header: &str, path: &str) -> bool {
    let plain = |name: &str| name.trim().to_lowercase().replace([' ', '-'], "_");
    plain(header) == plain(path)
}

/// The cells that `path` names: those spelled exactly so or, failing that, alike.
fn cells_named(header: &[String], path: &str) -> Vec<usize> {
    let exact = header.iter().any(|name| name == path);
    (0..header.len()).filter(|at| if exact { header[*at] == path } else { same_name(&header[*at], path) }).collect()
}

/// Reads a header line, and checks that it can serve the columns.
pub fn header_names(line: &[u8], columns: &[Column]) -> Result<Vec<String>, String> {
    if line.contains(&b'\r') && !line.contains(&b'\n') {
        return Err("the lines end in a lone carriage return; save the file with LF or CRLF".to_owned());
    }
    let mut header = Vec::new();
    split(line, &mut new_reader(), |_, cell| to_text(cell).map(|name| header.push(name.into_owned())))?;
    let paths = || columns.iter().flat_map(|column| &column.paths);
    if let Some(twice) = paths().find(|path| cells_named(&header, path).len() > 1) {
        return Err(format!("the header has two columns named \"{twice}\""));
    }
    if paths().all(|path| cells_named(&header, path).is_empty()) {
        return Err(format!(
            "the first line, {}, names none of the columns {}; it must be a header, separated by commas",
            crate::error::quoted(&String::from_utf8_lossy(line)),
            paths().map(String::as_str).collect::<Vec<_>>().join(", ")
        ));
    }
    Ok(header)
}

pub struct Cells {
    /// Per cell, the (column, index among its paths) that read it.
    targets: Vec<Vec<(usize, usize)>>,
    reader: Box<csv_core::Reader>,
}

impl Cells {
    pub fn new(columns: &[Column], header: &[String]) -> Self {
        let mut targets = vec![Vec::new(); header.len()];
        for (index, column) in columns.iter().enumerate() {
            for (rank, path) in column.paths.iter().enumerate() {
                cells_named(header, path).into_iter().for_each(|cell| targets[cell].push((index, rank)));
            }
        }
        Self { targets, reader: Box::new(new_reader()) }
    }

    pub(super) fn read<'a>(&mut self, bytes: &'a [u8], found: &mut [Found<'a>]) -> Result<(), String> {
        let cells = split(bytes, &mut self.reader, |index, cell| {
            let Some(targets) = self.targets.get(index).filter(|targets| !targets.is_empty()) else { return Ok(()) };
            let text = Some(to_text(cell)?).filter(|text| !text.is_empty());
            targets.iter().for_each(|&(column, rank)| found[column].offer(rank, text.clone(), false));
            Ok(())
        })?;
        if cells == self.targets.len() {
            return Ok(());
        }
        Err(format!("the row has {cells} cells, and the header has {}", self.targets.len()))
    }
}
