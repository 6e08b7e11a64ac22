//! A declared column, and how it reads one value.

use std::borrow::Cow;

use dayroll_core::calendar::Calendar;
use dayroll_core::error::quoted;
use dayroll_core::value::floats::{has_lost_digits, may_have_lost_digits, without_float_noise};
use dayroll_core::value::{TimeFormat, Type, Value, ungroup};

/// What databases, spreadsheets, R and Python write for a missing value.
const MISSING_WORDS: [&str; 8] = ["nan", "null", "na", "n/a", "#n/a", "none", "nat", "<na>"];

pub(super) const LOST_DIGITS: &str = "has been a float, which drops digits, so it may stand for several ids; \
                                      export the column as text or as whole numbers";

/// How a number is written, where nothing else says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalFormat {
    /// Debezium's two.
    Base64,
    Text,
    /// With this decimal mark, and the other one or spaces between thousands.
    Grouped(char),
}

/// A declared column: where its value lies in a record, and how it is written.
#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub of: Type,
    /// The first of these with a value wins.
    pub paths: Vec<String>,
    /// The path of the list whose elements are the records. All of a source's columns have the same.
    pub unnest: Option<String>,
    pub format: TimeFormat,
    /// That of its times without an offset, in place of the pipeline's.
    pub zone: Option<Calendar>,
    pub decimal: Option<DecimalFormat>,
    /// Texts that read as null.
    pub nulls: Vec<String>,
    /// Its models' `non_keys`.
    pub non_keys: Vec<String>,
    /// A value that cannot be read is null, and no reject.
    pub is_null_on_error: bool,
    /// It places its record, as a key or a time does, so a value that cannot be read is always a reject.
    pub is_essential: bool,
    /// Its values tell things apart, so every digit counts.
    pub is_id: bool,
    /// A model would make wrong rows of a file that lacks it.
    pub is_needed: bool,
    /// A Parquet list reads as text such as `[1, , 2]`, as it would stand in a CSV file.
    pub takes_lists: bool,
    /// Debezium's `before` is known to have its real value.
    pub is_always_in_before: bool,
}

/// What a column makes of a value.
pub enum Reading<'a> {
    Value(Value<'a>),
    /// One of the `non_keys`, and not of the column's type.
    NonKey,
    /// It cannot be read, and stands as null.
    Unreadable,
}

/// Whether this stands for a missing number, boolean or time. MySQL has a zero date for that.
pub fn is_missing_word(text: &str) -> bool {
    let text = text.trim_ascii();
    let is_zero_date = text.starts_with("0000-00-00") && text.bytes().all(|byte| b"0-: .TZ+".contains(&byte));
    is_zero_date || MISSING_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

impl Column {
    /// Read from the field of the same name, in the type's usual notation.
    pub fn new(name: &str, of: Type) -> Self {
        Self { name: name.to_owned(), of, paths: vec![name.to_owned()], ..Self::default() }
    }

    /// Whether a later path's value goes before this one.
    pub(super) fn passes_over(&self, text: &str) -> bool {
        let is_missing = self.of != Type::Text && self.is_missing(text);
        text.is_empty() || is_missing || self.non_keys.iter().chain(&self.nulls).any(|word| word == text)
    }

    /// Whether this value, which cannot be read, stands as null.
    pub(super) fn tolerates(&self, text: &str) -> bool {
        !self.is_essential && (self.is_null_on_error || self.is_missing(text))
    }

    /// A zero date is spelled as the column's other dates are, such as `00000000` or `00/00/0000`.
    fn is_missing(&self, text: &str) -> bool {
        let is_zero_date = || text.matches('0').count() >= 8 && text.bytes().all(|byte| b"0-/:. TZ+".contains(&byte));
        is_missing_word(text) || (self.of.is_time() && is_zero_date())
    }

    /// `format` is the column's own, unless the text has been turned into ISO 8601.
    #[inline]
    pub(super) fn read<'a>(
        &self,
        text: Cow<'a, str>,
        format: &TimeFormat,
        calendar: &Calendar,
    ) -> Result<Reading<'a>, String> {
        // For other types than text, "" is how many producers write null.
        if (text.is_empty() && self.of != Type::Text) || self.nulls.iter().any(|word| *word == text) {
            return Ok(Reading::Value(Value::Null));
        }
        let value = match (self.of, self.decimal) {
            _ if self.is_id && may_have_lost_digits(text.as_bytes()) && has_lost_digits(&text) => {
                Err(format!("{} {LOST_DIGITS}", quoted(&text)))
            }
            (Type::Text, _) => return Ok(Reading::Value(Value::Text(text))),
            (_, Some(DecimalFormat::Grouped(mark))) => {
                ungroup(&text, mark).and_then(|plain| self.parse(&plain, format, calendar))
            }
            _ => self.parse(&text, format, calendar),
        };
        match value {
            // In a text, `5e16` could as well be a hash.
            Ok(Value::Int(id)) if self.is_id && id.unsigned_abs() >> 53 > 0 && text.contains(['e', 'E']) => {
                Err(format!("{} {LOST_DIGITS}", quoted(&text)))
            }
            Ok(value) => Ok(Reading::Value(value)),
            Err(_) if self.non_keys.iter().any(|word| *word == text) => Ok(Reading::NonKey),
            Err(_) if self.tolerates(&text) => Ok(Reading::Unreadable),
            Err(why) => Err(why),
        }
    }

    #[inline]
    pub(super) fn parse(&self, text: &str, format: &TimeFormat, calendar: &Calendar) -> Result<Value<'static>, String> {
        let value = self.of.parse_owned(text, format, self.zone.as_ref().unwrap_or(calendar));
        value.or_else(|why| without_float_noise(text, self.of).ok_or(why))
    }
}
