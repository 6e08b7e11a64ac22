//! Finds a CSV file's header and separator: the early line that names the most columns. No I/O.

use super::split::{Sequel, Splitter};
use crate::decode::{Column, Header};
use crate::error::quoted;

/// A title and notes may stand above the header.
const LINES_SEARCHED: usize = 50;
const SEPARATORS: &[u8] = b",;\t|";

/// Each way to read each of the first lines, with where the line ends.
fn candidates(head: &[u8], separator: Option<u8>, sequel: Sequel) -> Vec<(Header, usize)> {
    let mut found = Vec::new();
    for &separator in separator.as_ref().map_or(SEPARATORS, std::slice::from_ref) {
        let mut lines = Splitter::new(head, Some(separator), sequel);
        for _ in 0..LINES_SEARCHED {
            let Some((line, _)) = lines.next() else { break };
            found.extend(Header::read(&head[line], separator).map(|header| (header, lines.consumed)));
        }
    }
    found.sort_by_key(|(_, end)| *end);
    found
}

/// The header, and where the rows start. `None` if the file has no header yet.
pub fn find(
    head: &[u8],
    separator: Option<u8>,
    sequel: Sequel,
    columns: &[Column],
) -> Result<Option<(Header, usize)>, String> {
    let all = candidates(head, separator, sequel);
    let Some((first, _)) = all.first() else { return Ok(None) };
    if first.line.contains(&b'\r') && !first.line.contains(&b'\n') {
        return Err("the lines end in a lone carriage return; save the file with LF or CRLF".to_owned());
    }
    // With no columns to go by, it is the first line of the widest shape that many lines have.
    let named = |header: &Header| header.names.iter().filter(|name| !name.trim().is_empty()).count();
    let shape = |header: &Header| (header.separator, header.names.len());
    let alike = |header: &Header| all.iter().filter(|(other, _)| shape(other) == shape(header)).count();
    let score = |header: &Header| match columns {
        [] => named(header).saturating_sub(1) * alike(header) + 1,
        _ => header.score(columns),
    };
    match all.iter().rev().max_by_key(|(header, _)| score(header)).filter(|(header, _)| score(header) > 0) {
        Some((header, end)) => header.check(columns).map(|()| Some((header.clone(), *end))),
        None if sequel == Sequel::More => Ok(None),
        None => Err(format!(
            "it has no header: none of its first lines, such as {}, names any of the columns {}\n  \
             Check the columns' names and `path`, and the source's `separator` and `encoding`.",
            quoted(&String::from_utf8_lossy(&first.line)),
            columns.iter().flat_map(|column| &column.paths).map(String::as_str).collect::<Vec<_>>().join(", ")
        )),
    }
}
