//! A record's bytes to typed values, one per declared column.

mod csv;
mod json;

use std::borrow::Cow;

pub use self::csv::{header_names, record_end};
use crate::calendar::Calendar;
use crate::value::{TimeFormat, Type, Value};

/// The column that every record has after the declared ones.
pub const RECORD_TIME: &str = "_time";

pub const MAX_RECORD_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
}

/// What a decoder must know about the records that it is about to see.
#[derive(Clone, Debug)]
pub enum Layout {
    Json,
    Csv { header: Vec<String> },
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub of: Type,
    /// The first of these with a value wins.
    pub paths: Vec<String>,
    pub format: TimeFormat,
}

/// The text found for one column of one record.
#[derive(Clone, Default)]
struct Found<'a> {
    /// The record has the field, be it null.
    present: bool,
    /// With the index of the path that gave it.
    text: Option<(usize, Cow<'a, str>)>,
}

impl<'a> Found<'a> {
    #[inline]
    fn offer(&mut self, rank: usize, text: Option<Cow<'a, str>>) {
        self.present = true;
        if let Some(text) = text.filter(|_| self.text.as_ref().is_none_or(|(best, _)| rank <= *best)) {
            self.text = Some((rank, text));
        }
    }
}

enum Reader {
    Json(json::Fields),
    Csv(csv::Cells),
}

/// Decodes the records of one chunk, borrowing their text where it can.
pub struct Decoder<'a> {
    columns: &'a [Column],
    calendar: Calendar,
    reader: Reader,
    found: Vec<Found<'a>>,
    /// Per column, in how many records the field was present.
    pub presence: Vec<u64>,
}

impl<'a> Decoder<'a> {
    pub fn new(columns: &'a [Column], layout: &Layout, calendar: Calendar) -> Self {
        let reader = match layout {
            Layout::Json => Reader::Json(json::Fields::new(columns)),
            Layout::Csv { header } => Reader::Csv(csv::Cells::new(columns, header)),
        };
        Self {
            columns,
            calendar,
            reader,
            found: vec![Found::default(); columns.len()],
            presence: vec![0; columns.len()],
        }
    }

    /// Fills the first values of `record`, or says why the bytes are a reject.
    #[inline]
    pub fn decode(&mut self, bytes: &'a [u8], record: &mut [Value<'a>]) -> Result<(), String> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(format!("the record is larger than the limit of {} MiB", MAX_RECORD_BYTES >> 20));
        }
        let mut outcome = match &mut self.reader {
            Reader::Json(fields) => fields.read(bytes, self.columns, &mut self.found),
            Reader::Csv(cells) => cells.read(bytes, &mut self.found),
        };
        for (index, (column, value)) in self.columns.iter().zip(record).enumerate() {
            let found = std::mem::take(&mut self.found[index]);
            self.presence[index] += u64::from(found.present);
            // Only a string can be empty; for other types, "" is how many producers write null.
            let text = found.text.filter(|(_, text)| column.of == Type::Text || !text.is_empty());
            match text.map_or(Ok(Value::Null), |(_, text)| column.of.parse(text, &column.format, &self.calendar)) {
                Ok(parsed) => *value = parsed,
                Err(why) => outcome = outcome.and(Err(format!("column {}: {why}", column.name))),
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests;
