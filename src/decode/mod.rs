//! A record's bytes to typed values, one per declared column.

mod csv;
mod debezium;
mod json;

use std::borrow::Cow;

pub use self::csv::{header_names, record_end};
pub use self::debezium::TRUNCATE;
use crate::calendar::Calendar;
use crate::value::{TimeFormat, Type, Value};

/// The column that every record has after the declared ones.
pub const RECORD_TIME: &str = "_time";

pub const MAX_RECORD_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
    Debezium,
}

/// What a record says about its row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Row,
    /// It did not exist before.
    Insert,
    Delete,
    /// It is about no row.
    Nothing,
}

/// How Debezium writes a decimal, where no schema says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalFormat {
    Base64,
    Text,
}

/// What a decoder must know about the records that it is about to see.
#[derive(Clone, Debug)]
pub enum Layout {
    Json,
    Csv { header: Vec<String> },
    Debezium,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub of: Type,
    /// The first of these with a value wins.
    pub paths: Vec<String>,
    pub format: TimeFormat,
    pub decimal: Option<DecimalFormat>,
    /// Texts that read as null, where they are not of the column's type.
    pub words: Vec<String>,
}

impl Column {
    pub fn new(name: &str, of: Type) -> Self {
        let (name, paths) = (name.to_owned(), vec![name.to_owned()]);
        Self { name, of, paths, format: TimeFormat::Iso, decimal: None, words: Vec::new() }
    }
}

/// The text found for one column of one record.
#[derive(Clone, Default)]
struct Found<'a> {
    /// The record has the field, be it null.
    present: bool,
    /// With the index of the path that gave it.
    text: Option<(usize, Cow<'a, str>)>,
    /// It was a JSON string.
    is_quoted: bool,
    /// It is a time that has been turned into ISO 8601, whatever the column's `format`.
    is_iso: bool,
}

impl<'a> Found<'a> {
    #[inline]
    fn offer(&mut self, rank: usize, text: Option<Cow<'a, str>>, is_quoted: bool) {
        self.present = true;
        if let Some(text) = text.filter(|_| self.text.as_ref().is_none_or(|(best, _)| rank <= *best)) {
            (self.text, self.is_quoted) = (Some((rank, text)), is_quoted);
        }
    }
}

enum Reader<'a> {
    Debezium(Box<debezium::Events<'a>>),
    Json(json::Fields),
    Csv(csv::Cells),
}

/// Decodes the records of one chunk, borrowing their text where it can.
pub struct Decoder<'a> {
    columns: &'a [Column],
    calendar: Calendar,
    reader: Reader<'a>,
    found: Vec<Found<'a>>,
    /// Per column, in how many records the field was present.
    pub presence: Vec<u64>,
    /// The columns whose value the last record did not carry. They read as null.
    pub unavailable: Vec<usize>,
    /// The columns in which the last record had one of their `words`.
    pub words: Vec<usize>,
}

impl<'a> Decoder<'a> {
    pub fn new(columns: &'a [Column], layout: &Layout, calendar: Calendar) -> Self {
        let reader = match layout {
            Layout::Json => Reader::Json(json::Fields::new(columns, false)),
            Layout::Debezium => Reader::Debezium(Box::new(debezium::Events::new(columns))),
            Layout::Csv { header } => Reader::Csv(csv::Cells::new(columns, header)),
        };
        Self {
            columns,
            calendar,
            reader,
            found: vec![Found::default(); columns.len()],
            presence: vec![0; columns.len()],
            unavailable: Vec::new(),
 words: Vec::new(),
        }
    }

    /// Fills `record` as far as it can, or says why the bytes are a reject. Its last value, `_time`, stays as
    /// it was given unless the record has a time of its own.
    #[inline]
    pub fn decode(&mut self, key: &'a [u8], bytes: &'a [u8], record: &mut [Value<'a>]) -> Result<Meaning, String> {
        self.unavailable.clear();
 self.words.clear();
        let mut outcome = match &mut self.reader {
            _ if bytes.len() > MAX_RECORD_BYTES => {
                Err(format!("the record is larger than the limit of {} MiB", MAX_RECORD_BYTES >> 20))
            }
            Reader::Json(fields) => fields.read(bytes, self.columns, &mut self.found).map(|()| Meaning::Row),
            Reader::Csv(cells) => cells.read(bytes, &mut self.found).map(|()| Meaning::Row),
            Reader::Debezium(events) => events.read(
                (key, bytes),
                self.columns,
                &mut self.found,
                &mut record[self.columns.len()],
                &mut self.unavailable,
            ),
        };
        for ((((index, column), value), found), presence) in
            self.columns.iter().enumerate().zip(record).zip(&mut self.found).zip(&mut self.presence)
        {
            *presence += u64::from(std::mem::take(&mut found.present));
            let format = if std::mem::take(&mut found.is_iso) { &TimeFormat::Iso } else { &column.format };
            *value = match found.text.take() {
                Some((_, text)) if column.of == Type::Text => Value::Text(text),
                Some((_, text)) if column.words.iter().any(|word| *word == text) => {
                    self.words.push(index);
                    Value::Null
                }
                // For other types, "" is how many producers write null.
                Some((_, text)) if !text.is_empty() => {
                    column.of.parse(text, format, &self.calendar).unwrap_or_else(|why| {
                        if outcome.is_ok() {
                            outcome = Err(format!("column {}: {why}", column.name));
                        }
                        Value::Null
                    })
                }
                _ => Value::Null,
            };
        }
        outcome
    }
}

#[cfg(test)]
mod tests;
