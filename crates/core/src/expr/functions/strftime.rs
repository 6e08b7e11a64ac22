//! `strftime`, with DuckDB's specifiers.

use std::fmt::Write;

use chrono::format::{Item, StrftimeItems};

use super::signature::Call;
use super::text::owned;
use super::time::local;
use crate::calendar::Instant;
use crate::expr::typed::Bound;
use crate::value::{Type, Value};

/// What chrono spells the same way.
const SHARED: &str =
    "%a %A %b %h %B %d %-d %m %-m %y %-y %Y %G %j %-j %u %w %U %W %V %H %-H %I %-I %p %M %-M %S %-S %T %%";

/// DuckDB's spelling, and chrono's.
const RESPELLED: [(&str, &str); 6] =
    [("%g", "%3f"), ("%f", "%6f"), ("%n", "%9f"), ("%x", "%Y-%m-%d"), ("%X", "%T"), ("%c", "%Y-%m-%d %T")];

enum Piece {
    Plain(String),
    Clock(Vec<Item<'static>>),
    Offset,
}

pub fn bind(mut call: Call) -> Bound {
    let zone = if call.type_of(0) == Type::Date { "" } else { call.calendar.name() };
    let (pieces, calendar) = (parse(&call.take_quoted(1), zone)?, call.calendar);
    call.gives(Type::Text, move |x| {
        let (shown, mut text) = (local(&x.0[0], calendar), String::new());
        for piece in &pieces {
            let written = match piece {
                Piece::Plain(plain) => text.write_str(plain),
                Piece::Clock(items) => Instant(shown).utc().format_with_items(items.iter()).write_to(&mut text),
                Piece::Offset => {
                    write_offset(&mut text, if let Value::Time(time) = x.0[0] { shown - time.0 } else { 0 })
                }
            };
            written.map_err(|error| error.to_string())?;
        }
        owned(text)
    })
}

/// `-05`, `+05:30` or `-04:42:45`.
fn write_offset(text: &mut String, micros: i64) -> std::fmt::Result {
    let seconds = micros.abs() / 1_000_000;
    let whole = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    write!(text, "{}{}", if micros < 0 { '-' } else { '+' }, whole.trim_end_matches(":00"))
}

fn parse(mut format: &str, zone: &str) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    while let Some(at) = format.find('%') {
        let length = if format[at..].starts_with("%-") { 3 } else { 2 };
        let specifier: String = format[at..].chars().take(length).collect();
        let mut known = SHARED.split(' ').map(|same| (same, same)).chain(RESPELLED);
        let piece = match (specifier.as_str(), known.find(|(known, _)| *known == specifier)) {
            (_, Some((_, in_chrono))) => Piece::Clock(StrftimeItems::new(in_chrono).collect()),
            ("%z", _) => Piece::Offset,
            ("%Z", _) => Piece::Plain(zone.to_owned()),
            _ => {
                let others = RESPELLED.map(|(known, _)| known).join(" ");
                return Err(format!("unknown specifier {specifier}; the specifiers are {SHARED} {others} %z %Z"));
            }
        };
        pieces.extend([Piece::Plain(format[..at].to_owned()), piece]);
        format = &format[at + specifier.len()..];
    }
    pieces.push(Piece::Plain(format.to_owned()));
    Ok(pieces)
}
