//! Finds a CSV file's header and separator: the early line that names the most columns. No I/O.

use dayroll_core::error::quoted;

use super::split::{Sequel, Splitter};
use crate::decode::{Column, Header, is_number_like};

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

/// Files that were joined end to end may name more columns further down, and the rows above that count too.
fn naming_most<'a>(all: &'a [(Header, usize)], columns: &[Column]) -> Option<&'a (Header, usize)> {
    let naming = || all.iter().filter(|(line, _)| line.score(columns) > 0);
    let (best, _) = naming().rev().max_by_key(|(line, _)| line.score(columns))?;
    let mut alike = naming().filter(|(line, _)| line.separator == best.separator);
    alike.find(|(line, _)| line.line == best.line || line.followed_by(&best.line).is_some())
}

/// With no columns to go by, it is the first line that spans the table and has words where its rows have numbers.
fn guess(all: &[(Header, usize)]) -> Option<&(Header, usize)> {
    let shape = |line: &Header| (line.separator, line.names.len());
    let lines = || all.iter().map(|(line, _)| line);
    let shaped = |wanted| lines().filter(move |line| shape(line) == wanted);
    let (separator, cells) = lines().rev().map(shape).max_by_key(|own| (own.1 - 1) * shaped(*own).count().pow(2))?;
    let is_filled = |cell: &String| !cell.trim().is_empty();
    let width = |line: &Header| line.names.iter().rposition(is_filled).map_or(0, |last| last + 1);
    let table_width = shaped((separator, cells)).map(width).max()?;
    // pandas leaves the name of its index empty.
    let is_sparse =
        |line: &Header| 2 * (1 + line.names[1..].iter().filter(|cell| is_filled(cell)).count()) <= table_width;
    let has_numbers = |line: &Header| line.names.iter().any(|cell| is_number_like(cell));
    let is_spaced = |line: &Header| line.names.iter().any(|cell| cell.starts_with(' '));
    let rows_are_spaced = shaped((separator, cells)).next_back().is_some_and(is_spaced);
    let is_a_row = |line: &Header| has_numbers(line) && !is_sparse(line) && width(line) == table_width;
    let separated = || all.iter().filter(|(line, _)| line.separator == separator);
    let rows_start = separated().find(|(line, _)| is_a_row(line)).map_or(usize::MAX, |(_, end)| *end);
    separated().filter(|(_, end)| *end <= rows_start).min_by_key(|(line, _)| {
        let is_a_sentence = is_spaced(line) && !rows_are_spaced;
        (is_sparse(line), has_numbers(line), is_a_sentence, !(table_width..=cells).contains(&width(line)))
    })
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
    let best = if columns.is_empty() { guess(&all) } else { naming_most(&all, columns) };
    match best {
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

#[cfg(test)]
mod tests {
    use super::*;
    use dayroll_core::value::Type;

    fn header(text: &str, columns: &[Column]) -> String {
        String::from_utf8(find(text.as_bytes(), None, Sequel::End, columns).unwrap().unwrap().0.line).unwrap()
    }

    #[test]
    fn without_columns_neither_a_title_nor_a_row_is_the_header() {
        for (title, line, rows) in [
            ("", ",user,at", "0,ann,2026-03-01\n1,bob,2026-03-01"),
            ("", ",user", "a,ann\nb,bob"),
            ("", "user,at,,", "ann,2026-03-01\nbob,2026-03-01"),
            ("", "user,at", "ann,2026-03-01,\nbob,2026-03-01,"),
            ("", "user,at,", "ann,2026-03-01,late\nbob,2026-03-01,"),
            ("", "user,score", "ann,n/a\nbob,5"),
            ("", "user,2025,2026", "ann,1,2\nbob,n/a,n/a"),
            ("", "user, at", "ann, 2026-03-01"),
            ("", "user", "1\n2"),
            ("Sales, by day\n\n", "user,at", "ann,2026-03-01\nbob,2026-03-01"),
            ("Sales,,\nExported,2026-03-06,\nRegion,North,\n", "user,at,n", "ann,2026-03-01,1"),
            ("Sales, by day, region, shop\n", "user;n", "ann;1,5\nbob;2,5"),
        ] {
            assert_eq!(header(&format!("{title}{line}\n{rows}\n"), &[]), line, "{title}{rows}");
        }
    }

    #[test]
    fn a_later_header_with_more_columns_is_not_the_first() {
        let columns = ["user", "at", "n"].map(|name| Column::new(name, Type::Text));
        assert_eq!(header("User,ann\nuser,at\nann,2026-03-01\nuser,at,n\n", &columns), "user,at");
    }
}
