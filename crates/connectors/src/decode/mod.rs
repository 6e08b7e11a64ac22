//! A record's bytes to typed values, one per declared column.

pub(crate) mod arrow;
#[cfg(feature = "avro")]
pub(crate) mod avro;
mod csv;
mod debezium;
mod envelope;
mod found;
pub mod framed;
mod json;
mod json_template;
mod left_out;
mod native;
mod paths;
#[cfg(feature = "protobuf")]
pub mod protobuf;
mod survey;

use std::borrow::Cow;
use std::sync::Arc;

use dayroll_core::calendar::Calendar;
pub use dayroll_core::expr::RECORD_TIME;
use dayroll_core::leb128::take_number;
use dayroll_core::record::{MAX_RECORD_BYTES, Meaning};
use dayroll_core::value::{TimeFormat, Type, Value};

pub use self::csv::Header;
pub(crate) use self::csv::{is_number_like, record_end};
pub use self::debezium::TRUNCATE;
use self::envelope::Envelope;
pub(crate) use self::envelope::wanted_parts;
use self::found::{Fault, Found, not_scalar, offer_bytes, offer_native, offer_text, offer_uuid};
use self::framed::{Frames, Plan};
use self::json_template::JsonTemplate;
#[cfg(not(feature = "avro"))]
pub(crate) use self::left_out::avro;
#[cfg(not(feature = "protobuf"))]
pub(crate) use self::left_out::protobuf;
use self::native::Native;
use self::paths::{Field, MOST_LEVELS, Paths, Target};

const MAX_DEPTH: usize = 200;

/// Stands for a Kafka record's null value, which is not an empty one. It is valid in no text format, nor as Protobuf.
pub const TOMBSTONE: &[u8] = b"\xFF(tombstone)";

const NOT_UTF8: &str = "the text is not UTF-8; for a file, set the source's `encoding`, such as \"windows-1252\"";

/// What a source's `format`, or a file's extension, says that its records are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
    Debezium,
    Parquet,
    Avro,
    Protobuf,
}

/// How a number is written, where nothing else says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalFormat {
    /// Debezium's two.
    Base64,
    Text,
    /// With this decimal mark, and the other one or spaces between thousands.
    Grouped(char),
}

/// What a decoder must know about the records that it is about to see.
#[derive(Clone)]
pub enum Layout {
    Json,
    Csv(Header),
    Debezium,
    Avro(Arc<avro::AvroSchema>),
    Protobuf(protobuf::MessageDescriptor),
    /// It has every id that the records name.
    Framed(Arc<framed::Schemas>),
    Arrow(Arc<Vec<arrow::Leaf>>),
}

impl Layout {
    /// What `rejects` keeps of a record.
    pub fn payload<'a>(&self, record: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Self::Arrow(leaves) => arrow::describe(leaves, record).into_bytes().into(),
            _ if record == TOMBSTONE => Cow::default(),
            _ => record.into(),
        }
    }
}

/// A record, and what Kafka has around it.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub value: &'a [u8],
    pub key: &'a [u8],
    /// The values of those that `wanted_parts` names, each after its length.
    pub headers: &'a [u8],
}

#[cfg(test)]
impl<'a> Parts<'a> {
    pub fn of(value: &'a [u8]) -> Self {
        Self { value, key: &[], headers: &[] }
    }
}

/// A declared column: where its value lies in a record, and how it is written.
#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub of: Type,
    /// The first of these with a value wins.
    pub paths: Vec<String>,
    pub format: TimeFormat,
    pub decimal: Option<DecimalFormat>,
    /// Texts that read as null, where they are not of the column's type.
    pub words: Vec<String>,
    /// A model would make wrong rows of a file that lacks it.
    pub is_needed: bool,
    /// A Parquet list reads as text such as `[1, , 2]`, as it would stand in a CSV file.
    pub takes_lists: bool,
    /// Debezium's `before` is known to have its real value.
    pub is_always_in_before: bool,
}

impl Column {
    /// Read from the field of the same name, in the type's usual notation.
    pub fn new(name: &str, of: Type) -> Self {
        Self { name: name.to_owned(), of, paths: vec![name.to_owned()], ..Self::default() }
    }
}

/// A signed number as Avro and a registry's frames write it.
#[inline]
pub(crate) fn take_long(bytes: &mut &[u8]) -> Option<i64> {
    take_number(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

enum Reader<'a> {
    Debezium(Box<debezium::Events<'a>>),
    Csv(csv::Cells),
    Planned(Plan<'a>),
    Framed(Frames<'a>),
    Arrow(&'a [arrow::Leaf]),
}

/// Decodes the records of one chunk, borrowing their text where it can.
pub struct Decoder<'a> {
    columns: &'a [Column],
    calendar: Calendar,
    reader: Reader<'a>,
    envelope: Option<Envelope<'a>>,
    found: Vec<Found<'a>>,
    /// It stays empty unless the records are plain JSON.
    template: JsonTemplate<'a>,
    /// Per column, in how many records the field was present.
    pub presence: Vec<u64>,
    /// The columns whose value the last record did not carry.
    pub unavailable: Vec<usize>,
    /// The columns in which the last record had one of their `words`.
    pub words: Vec<usize>,
}

impl<'a> Decoder<'a> {
    /// `topic` is where the records are from, if that is Kafka.
    pub fn new(columns: &'a [Column], layout: &'a Layout, calendar: Calendar, topic: Option<&'a str>) -> Self {
        let mut wanted = Field::root(columns);
        let envelope = topic.and_then(|topic| Envelope::new(&mut wanted, layout, topic));
        let reader = match layout {
            Layout::Json => Reader::Planned(Plan::Json(wanted)),
            Layout::Debezium => Reader::Debezium(Box::new(debezium::Events::new(columns))),
            Layout::Csv(header) => Reader::Csv(csv::Cells::new(columns, header)),
            Layout::Avro(schema) => Reader::Planned(Plan::Avro(schema.plan(&wanted))),
            Layout::Protobuf(message) => Reader::Planned(Plan::Protobuf(protobuf::Plan::new(message, &wanted))),
            Layout::Framed(schemas) => Reader::Framed(Frames::new(schemas, wanted)),
            Layout::Arrow(leaves) => Reader::Arrow(leaves),
        };
        Self {
            columns,
            calendar,
            reader,
            envelope,
            found: vec![Found::default(); columns.len()],
            template: JsonTemplate::new(columns.len()),
            presence: vec![0; columns.len()],
            unavailable: Vec::new(),
            words: Vec::new(),
        }
    }

    /// Names a needed column that the header or schema of this file or topic does not have.
    pub fn lack_in(&self, origin: &str) -> Option<String> {
        let has = |column| match &self.reader {
            Reader::Csv(cells) => cells.has(column),
            Reader::Arrow(leaves) => leaves.iter().any(|leaf| leaf.has(column)),
            Reader::Planned(Plan::Avro(plan)) => plan.has(column),
            _ => true,
        };
        let is_lacking = |(at, column): &(usize, &Column)| {
            column.is_needed && !has(*at) && !self.envelope.as_ref().is_some_and(|envelope| envelope.has(*at))
        };
        let (_, column) = self.columns.iter().enumerate().find(is_lacking)?;
        Some(format!("{origin} has no column {}, which a model needs; check its name and `path`", column.name))
    }

    /// Fills `record` as far as it can, or says why the bytes are a reject. Its last value, `_time`, stays as
    /// it was given unless the record has a time of its own.
    #[inline(always)]
    pub fn decode(&mut self, parts: Parts<'a>, record: &mut [Value<'a>]) -> Result<Meaning, String> {
        self.unavailable.clear();
        self.words.clear();
        let context = (self.columns, &self.calendar);
        if parts.value.len() <= MAX_RECORD_BYTES
            && self.template.read(parts.value, context, record, &mut self.presence).is_some()
        {
            return Ok(Meaning::Row);
        }
        let outcome = self.decode_any(parts, record);
        if let (Ok(Meaning::Row), Reader::Planned(Plan::Json(wanted)), None) = (&outcome, &self.reader, &self.envelope)
        {
            self.template.learn(parts.value, wanted);
        }
        outcome
    }

    fn decode_any(&mut self, parts: Parts<'a>, record: &mut [Value<'a>]) -> Result<Meaning, String> {
        let mut outcome = self.find(parts, &mut record[self.columns.len()..]);
        if let Some(envelope) = &mut self.envelope {
            outcome = outcome.and_then(|meaning| envelope.read(parts, self.columns, &mut self.found).map(|()| meaning));
        }
        // The Kafka key or a header may have what the value lacks.
        self.unavailable.retain(|at| self.found[*at].text.is_none());
        let columns = self.columns.iter().zip(&mut *record).zip(&mut self.found).zip(&mut self.presence);
        for (index, (((column, value), found), presence)) in columns.enumerate() {
            *presence += u64::from(std::mem::take(&mut found.present));
            *value = match found.take_value(column, &self.calendar) {
                Ok(Some(value)) => value,
                Ok(None) => {
                    self.words.push(index);
                    Value::Null
                }
                Err(why) => {
                    outcome = outcome.and(Err(format!("column {}: {why}", column.name)));
                    Value::Null
                }
            };
        }
        outcome
    }

    #[inline]
    fn find(&mut self, Parts { key, value, .. }: Parts<'a>, time: &mut [Value<'a>]) -> Result<Meaning, String> {
        let Self { columns, calendar, found, .. } = self;
        let outcome = match &mut self.reader {
            _ if value.len() > MAX_RECORD_BYTES => {
                Err(format!("the record is larger than the limit of {} MiB", MAX_RECORD_BYTES >> 20))
            }
            Reader::Debezium(events) => {
                let value = if value == TOMBSTONE { &[] } else { value };
                return events.read((key, value), columns, found, &mut time[0], &mut self.unavailable);
            }
            _ if value == TOMBSTONE => {
                // It has no fields, so the lack of a column means nothing.
                found.iter_mut().for_each(|found| found.present = true);
                return Ok(Meaning::Delete);
            }
            // Protobuf writes no bytes for a message whose fields all have their defaults.
            reader if value.is_empty() && !matches!(reader, Reader::Planned(Plan::Protobuf(_))) => {
                Err("the record is empty".to_owned())
            }
            Reader::Planned(Plan::Json(wanted)) => wanted.read_json(value, columns, found),
            Reader::Planned(plan) => plan.read(value, columns, found).map_err(|why| match value {
                [0, 0, _, _, _, _, ..] => {
                    format!("{why}; it looks framed for a schema registry, so set `registry` instead of `schema`")
                }
                _ => why,
            }),
            Reader::Framed(frames) => frames.read(value, columns, found),
            Reader::Csv(cells) => match cells.read(value, found) {
                Ok(()) if cells.is_total(value, columns, found) => Err("it is a row of totals".to_owned()),
                read => read.and_then(|()| cells.check_lines(value, columns, calendar)),
            },
            Reader::Arrow(leaves) => {
                arrow::read(leaves, value, found).map_err(|fault| fault.explain("Parquet", columns))
            }
        };
        outcome.map(|()| Meaning::Row)
    }
}

#[cfg(test)]
mod tests;
