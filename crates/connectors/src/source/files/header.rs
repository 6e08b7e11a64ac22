//! Finds a CSV file's header and separator: the early line that names the most columns. No I/O.

use dayroll_core::error::quoted;

use super::lines::{Sequel, Splitter};
use crate::decode::{Column, Dialect, Header, is_number_like};

/// A title and notes may stand above the header.
const LINES_SEARCHED: usize = 50;
const SEPARATORS: &[u8] = b",;\t|\x01";

/// What a source says of its CSV files.
#[derive(Clone, Copy)]
pub struct CsvSettings {
    /// `None` leaves it to the first lines.
    pub separator: Option<u8>,
    /// But for its separator and line end.
    pub dialect: Dialect,
    pub has_header: bool,
}

impl Default for CsvSettings {
    fn default() -> Self {
        Self { separator: None, dialect: Dialect::default(), has_header: true }
    }
}

/// Each way to read each of the first lines, with where the line ends.
fn candidates(head: &[u8], settings: CsvSettings, sequel: Sequel) -> Vec<(Header, usize)> {
    let mut found = Vec::new();
    for &separator in settings.separator.as_ref().map_or(SEPARATORS, std::slice::from_ref) {
        let dialect = Dialect { separator, ..settings.dialect }.ending_as(head);
        let mut lines = Splitter::new(head, Some(dialect), sequel);
        for _ in 0..LINES_SEARCHED {
            let Some((line, _)) = lines.next() else { break };
            found.extend(Header::read(&head[line], dialect).map(|header| (header, lines.consumed)));
        }
    }
    found.sort_by_key(|(_, end)| *end);
    found
}

/// Files that were joined end to end may name more columns further down, and the rows above that count too.
fn naming_most<'a>(all: &'a [(Header, usize)], columns: &[Column]) -> Option<&'a (Header, usize)> {
    let naming = || all.iter().filter(|(line, _)| line.score(columns) > 0);
    let (best, _) = naming().rev().max_by_key(|(line, _)| line.score(columns))?;
    let mut alike = naming().filter(|(line, _)| line.dialect == best.dialect);
    alike.find(|(line, _)| line.line == best.line || line.followed_by(&best.line).is_some())
}

/// With no columns to go by, it is the first line that spans the table and has words where its rows have numbers.
fn guess(all: &[(Header, usize)]) -> Option<&(Header, usize)> {
    let shape = |line: &Header| (line.dialect.separator, line.names.len());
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
    let separated = || all.iter().filter(|(line, _)| line.dialect.separator == separator);
    let rows_start = separated().find(|(line, _)| is_a_row(line)).map_or(usize::MAX, |(_, end)| *end);
    separated().filter(|(_, end)| *end <= rows_start).min_by_key(|(line, _)| {
        let is_a_sentence = is_spaced(line) && !rows_are_spaced;
        (is_sparse(line), has_numbers(line), is_a_sentence, !(table_width..=cells).contains(&width(line)))
    })
}

/// For a file without a header: the dialect under which most lines have a cell for each name. With no names, that
/// under which the lines are widest and most alike, and its cells are numbered.
fn declare(all: &[(Header, usize)], names: Vec<String>) -> Option<Header> {
    let alike = |line: &Header| {
        all.iter().filter(|(own, _)| (own.dialect, own.names.len()) == (line.dialect, line.names.len())).count()
    };
    let fit = |line: &Header| (line.names.len() == names.len(), (line.names.len() - 1) * alike(line).pow(2));
    let (best, _) = all.iter().rev().max_by_key(|(line, _)| fit(line))?;
    let numbered = (1..=best.names.len()).map(|number| format!("column_{number}"));
    Some(Header {
        names: if names.is_empty() { numbered.collect() } else { names },
        dialect: best.dialect,
        line: Vec::new(),
    })
}

/// The header of the file with this name and these first bytes, and where its rows start. `None` if it has none yet.
pub fn find(
    (name, head): (&str, &[u8]),
    settings: CsvSettings,
    sequel: Sequel,
    columns: &[Column],
) -> Result<Option<(Header, usize)>, String> {
    let all = candidates(head, settings, sequel);
    let Some((first, _)) = all.first() else {
        let is_blank = sequel == Sequel::More || Splitter::new(head, Some(settings.dialect), sequel).next().is_none();
        let why = "none of its first lines can be split into cells; check the source's `quote` and `escape`";
        return if is_blank { Ok(None) } else { Err(why.to_owned()) };
    };
    if !settings.has_header {
        return Ok(declare(&all, Header::declared_names(columns, name)).map(|header| (header, 0)));
    }
    let best = if columns.is_empty() { guess(&all) } else { naming_most(&all, columns) };
    match best {
        Some((header, end)) => header.check(columns).map(|()| Some((header.clone(), *end))),
        None if sequel == Sequel::More => Ok(None),
        None => Err(format!(
            "it has no header: none of its first lines, such as {}, names any of the columns {}\n  \
             If the file has none, set the source's `header = false` and declare its columns in order.\n  \
             Otherwise check the columns' names and `path`, and the source's `separator` and `encoding`.",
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
        String::from_utf8(
            find(("", text.as_bytes()), CsvSettings::default(), Sequel::End, columns).unwrap().unwrap().0.line,
        )
        .unwrap()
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
