//! How Debezium writes decimals, dates and times, and turning those into the text that a column's type reads.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use dayroll_core::calendar::{Calendar, Day, Instant};
use dayroll_core::value::{TimeFormat, Type};
use serde_json::Value as Json;

use crate::decode::{Column, DecimalFormat, Native};

/// PostgreSQL's infinities come as numbers near the ends of an int64.
const INFINITE: i64 = 9_223_372_000_000_000_000;

/// Its infinite dates overflow to these days.
const LAST_DAY: &str = "-2147472692";
const FIRST_DAY: &str = "-2147472691";

#[derive(Clone, Copy)]
pub enum Encoding {
    /// There is no schema.
    Unknown,
    Plain,
    Decimal {
        scale: i64,
    },
    /// An object of `scale` and `value`.
    VariableDecimal,
    Days,
    /// Since 1970, or since midnight. A second has ten to the `exponent` units.
    Timestamp {
        exponent: u8,
    },
    TimeOfDay {
        exponent: u8,
    },
}

pub fn field<'a>(schema: &'a Json, name: &str) -> Option<&'a Json> {
    schema["fields"].as_array()?.iter().find(|field| field["field"] == name)
}

/// The part of a key's or an event's schema that lists the row's fields.
pub fn row_schema(schema: &[u8], is_row: bool) -> Result<Json, String> {
    let schema: Json =
        serde_json::from_slice(schema).map_err(|error| format!("the event's schema cannot be read: {error}"))?;
    Ok(field(&schema, "after").or(field(&schema, "before")).filter(|_| !is_row).cloned().unwrap_or(schema))
}

pub fn of_columns(row: &Json, columns: &[Column]) -> Vec<Encoding> {
    let find = |path: &String| field(row, path).or_else(|| path.split('.').try_fold(row, field));
    columns.iter().map(|column| column.paths.iter().find_map(find).map_or(Encoding::Unknown, Encoding::of)).collect()
}

/// A big-endian two's complement integer in base64, as a number.
fn decimal_text(base64: &str, scale: i64) -> Result<String, String> {
    let bytes =
        BASE64_STANDARD.decode(base64).ok().filter(|bytes| !bytes.is_empty()).ok_or("is not a base64 decimal")?;
    Ok(Native::decimal(&bytes, scale).ok_or("has more than 38 digits")?.to_text())
}

impl Encoding {
    fn of(field: &Json) -> Self {
        let name = field["name"].as_str().unwrap_or_default();
        let is_known = name.starts_with("io.debezium.") || name.starts_with("org.apache.kafka.connect.data.");
        let scale = field["parameters"]["scale"].as_str().and_then(|scale| scale.parse().ok()).unwrap_or(0);
        match name.rsplit('.').next().filter(|_| is_known) {
            Some("Decimal") => Self::Decimal { scale },
            Some("VariableScaleDecimal") => Self::VariableDecimal,
            Some("Date") => Self::Days,
            Some("Timestamp") => Self::Timestamp { exponent: 3 },
            Some("MicroTimestamp") => Self::Timestamp { exponent: 6 },
            Some("NanoTimestamp") => Self::Timestamp { exponent: 9 },
            Some("Time") => Self::TimeOfDay { exponent: 3 },
            Some("MicroTime") => Self::TimeOfDay { exponent: 6 },
            Some("NanoTime") => Self::TimeOfDay { exponent: 9 },
            _ => Self::Plain,
        }
    }

    /// What can be told with no schema, from the value and the column's settings.
    fn without_schema(text: &str, is_quoted: bool, column: &Column) -> Result<Self, String> {
        let could_be_base64 = is_quoted && !text.is_empty() && BASE64_STANDARD.decode(text).is_ok();
        Ok(match (column.of, column.decimal) {
            (Type::Decimal { .. } | Type::Float, _) if !is_quoted && text.starts_with('{') => Self::VariableDecimal,
            (Type::Decimal { scale, .. }, Some(DecimalFormat::Base64)) => Self::Decimal { scale: scale.into() },
            (of, None)
                if could_be_base64
                    && (matches!(of, Type::Decimal { .. }) || (of.is_number() && text.parse::<f64>().is_err())) =>
            {
                return Err("may be a base64 decimal, and the event has no schema to say so. Declare the column as \
                            decimal(p,s) with the table's own scale and format = \"base64\", or format = \"text\" if it holds digits"
                    .to_owned());
            }
            (Type::Date, _) if !is_quoted && column.format == TimeFormat::Iso => Self::Days,
            _ => Self::Plain,
        })
    }

    /// `None` where the text is plain already.
    pub fn plain_text(self, text: &str, is_quoted: bool, column: &Column) -> Result<Option<String>, String> {
        let instant = |exponent| TimeFormat::Epoch { exponent }.instant(text, &Calendar::UTC);
        Ok(Some(match self {
            Self::Unknown => return Self::without_schema(text, is_quoted, column)?.plain_text(text, is_quoted, column),
            Self::Decimal { scale } if is_quoted => decimal_text(text, scale)?,
            Self::VariableDecimal => {
                let parts: Json = serde_json::from_str(text).unwrap_or_default();
                let (value, scale) =
                    parts["value"].as_str().zip(parts["scale"].as_i64()).ok_or("has no `scale` and `value`")?;
                decimal_text(value, scale)?
            }
            Self::Plain | Self::Decimal { .. } => return Ok(None),
            _ if is_quoted || column.of.is_number() => return Ok(None),
            Self::Days if text == LAST_DAY => "infinity".to_owned(),
            Self::Days if text == FIRST_DAY => "-infinity".to_owned(),
            Self::Days => TimeFormat::EpochDays.day(text, &Calendar::UTC).map(|day: Day| day.to_string())?,
            Self::Timestamp { exponent } => {
                let time = match text.parse::<i64>() {
                    Ok(number) if number > INFINITE => *Instant::STORABLE.end(),
                    Ok(number) if number < -INFINITE => *Instant::STORABLE.start(),
                    _ => instant(exponent)?,
                };
                if column.of == Type::Date { Calendar::UTC.day_of(time).to_string() } else { time.to_string() }
            }
            Self::TimeOfDay { exponent } => Native::TimeOfDay(instant(exponent)?.0).to_text(),
        }))
    }
}
