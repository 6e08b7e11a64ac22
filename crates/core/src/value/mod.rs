//! Column types and single values.

pub mod floats;
mod number;
mod path_time;
mod spelling;
mod time;
mod zone;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

pub(crate) use self::number::{MAX_PRECISION, fits_precision, parse_scaled};
pub use self::number::{format_decimal, ungroup, usual_decimal};
pub use self::path_time::{dashed_time_in_path, time_in_path};
pub use self::time::{LastMinute, TimeFormat, nearest_storable};
use crate::calendar::{Calendar, Day, Instant};
use crate::error::{quoted, suggest};

/// What a column holds. It parses from, and displays as, its name in the config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Type {
    Bool,
    Int,
    Float,
    Decimal {
        precision: u8,
        scale: u8,
    },
    #[default]
    Text,
    Date,
    Timestamp,
    /// Made by [`Type::list`].
    List(&'static Type),
    /// From text to this type. Made by [`Type::map`].
    Map(&'static Type),
}

impl Type {
    /// A list whose elements are `of`, or null.
    pub fn list(of: Self) -> Self {
        Self::List(of.interned())
    }

    /// A map from text to values that are `of`, or null.
    pub fn map(of: Self) -> Self {
        Self::Map(of.interned())
    }

    /// Keeps `Type` a `Copy`. A config names few types, and each is kept once.
    fn interned(self) -> &'static Self {
        static KNOWN: Mutex<Vec<&'static Type>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().expect("no holder panics");
        known.iter().copied().find(|other| **other == self).unwrap_or_else(|| {
            known.push(Box::leak(Box::new(self)));
            known[known.len() - 1]
        })
    }

    /// Whether it is a list or a map.
    pub fn is_nested(self) -> bool {
        matches!(self, Self::List(_) | Self::Map(_))
    }

    /// The type of a list's elements or a map's values. Any other type gives itself.
    #[inline]
    pub fn element(self) -> Self {
        if let Self::List(of) | Self::Map(of) = self { *of } else { self }
    }

    /// A decimal of the greatest precision.
    pub fn wide_decimal(scale: u8) -> Self {
        Self::Decimal { precision: MAX_PRECISION, scale }
    }

    /// Whether arithmetic takes it.
    pub fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal { .. })
    }

    /// Whether it is a date or a timestamp.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    /// Decimal places; 0 for all but a decimal.
    pub fn scale(self) -> u8 {
        if let Self::Decimal { scale, .. } = self { scale } else { 0 }
    }

    /// The elements of `[1, 0]` or `{1,0}`.
    pub fn parse_list<'a>(self, text: &'a str, calendar: &Calendar) -> Result<Vec<Value<'a>>, String> {
        let inside = |(open, close): (char, char)| text.trim().strip_prefix(open)?.strip_suffix(close);
        let inside = [('[', ']'), ('{', '}')].into_iter().find_map(inside);
        let is_null = |text: &str| ["", "null", "none", "undefined"].iter().any(|null| text.eq_ignore_ascii_case(null));
        let element = |text: &'a str| match text.trim().trim_matches(['"', '\'']) {
            text if is_null(text) => Ok(Value::Null),
            text => self.parse(text.into(), &TimeFormat::Iso, calendar),
        };
        inside.ok_or("it is no array such as [1, 0] or {1,0}")?.split(',').map(element).collect()
    }

    /// Reads a value of this type from text. The error completes "column x: ".
    #[inline]
    pub fn parse<'a>(self, text: Cow<'a, str>, format: &TimeFormat, calendar: &Calendar) -> Result<Value<'a>, String> {
        if self == Self::Text { Ok(Value::Text(text)) } else { self.parse_owned(&text, format, calendar) }
    }

    /// The same, with a copy of a text.
    #[inline]
    pub fn parse_owned(self, text: &str, format: &TimeFormat, calendar: &Calendar) -> Result<Value<'static>, String> {
        let wrong = |why: &str| {
            let is_styled = text.contains(',') || number::plain_negative(text.trim()).is_some();
            let is_grouped =
                self.is_number() && is_styled && ['.', ','].iter().any(|mark| ungroup(text, *mark).is_ok());
            let advice = if is_grouped { "; set the column's `format` to \"1,234.56\" or \"1.234,56\"" } else { "" };
            format!("{} {why}{advice}", quoted(text))
        };
        match self {
            Self::Text => Ok(Value::text(text)),
            Self::Int => {
                let number = text.parse().ok().or_else(|| parse_scaled(text.trim_ascii(), 0).ok()?.try_into().ok());
                number.map(Value::Int).ok_or_else(|| wrong("is not an int64"))
            }
            Self::Float => match text.trim_ascii().parse::<f64>() {
                Ok(number) if number.is_finite() => Ok(Value::Float(number)),
                _ => Err(wrong("is not a finite float64")),
            },
            Self::Decimal { precision, scale } => match parse_scaled(text.trim_ascii(), scale) {
                Ok(number) if fits_precision(number, precision) => Ok(Value::Decimal(number)),
                Ok(_) => Err(wrong(&format!("is too large for {self}"))),
                Err(why) => Err(wrong(&format!("{why} for {self}"))),
            },
            Self::Bool => match text.trim_ascii().to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "1" => Ok(Value::Bool(true)),
                "false" | "f" | "no" | "0" => Ok(Value::Bool(false)),
                _ => Err(wrong("is not a bool")),
            },
            Self::Date => format.day(text.trim_ascii(), calendar).map(Value::Date).map_err(|why| wrong(&why)),
            Self::Timestamp => format.instant(text.trim_ascii(), calendar).map(Value::Time).map_err(|why| wrong(&why)),
            Self::List(_) | Self::Map(_) => Err(wrong(&format!("cannot be read as a {self}"))),
        }
    }
}

const PLAIN_TYPES: [(&str, Type); 6] = [
    ("bool", Type::Bool),
    ("int64", Type::Int),
    ("float64", Type::Float),
    ("string", Type::Text),
    ("date", Type::Date),
    ("timestamp", Type::Timestamp),
];

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::List(of) => write!(f, "list of {of}"),
            Self::Map(of) => write!(f, "map of {of}"),
            _ => f.write_str(PLAIN_TYPES.iter().find(|(_, plain)| plain == self).expect("the others are listed").0),
        }
    }
}

impl FromStr for Type {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, plain)) = PLAIN_TYPES.iter().find(|(name, _)| *name == text) {
            return Ok(*plain);
        }
        let Some(digits) = text.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')) else {
            let names = PLAIN_TYPES.iter().map(|(name, _)| *name).chain(["decimal(p,s)"]);
            return Err(format!("unknown type {}; {}", quoted(text), suggest(text, names)));
        };
        let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
        match (precision.trim().parse(), scale.trim().parse()) {
            (Ok(precision @ 1..=MAX_PRECISION), Ok(scale)) if scale <= precision => {
                Ok(Self::Decimal { precision, scale })
            }
            _ => Err(format!("decimal(p,s) needs p from 1 to {MAX_PRECISION} and s from 0 to p")),
        }
    }
}

/// One value of a [`Type`], or null. Text may borrow from its record.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Unscaled; the scale is the type's.
    Decimal(i128),
    Text(Cow<'a, str>),
    Date(Day),
    Time(Instant),
    List(Arc<Vec<Value<'static>>>),
    /// Sorted by key, and no key is there twice.
    Map(Arc<Vec<(String, Value<'static>)>>),
}

// One is assigned for each column of each record.
const _: () = assert!(size_of::<Value<'_>>() <= 32);

impl Value<'_> {
    /// A list of these elements.
    pub fn list(elements: impl IntoIterator<Item = Value<'static>>) -> Value<'static> {
        Value::List(Arc::new(elements.into_iter().collect()))
    }

    /// A map of these entries, which may come in any order but must differ in their keys.
    pub fn map(entries: impl IntoIterator<Item = (String, Value<'static>)>) -> Value<'static> {
        let mut entries = Vec::from_iter(entries);
        entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Value::Map(Arc::new(entries))
    }

    /// Text that owns its bytes.
    pub fn text(text: impl Into<String>) -> Value<'static> {
        Value::Text(Cow::Owned(text.into()))
    }

    /// Empty text is not.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline(always)]
    pub(crate) fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Int(number) => Value::Int(*number),
            other => other.to_static(),
        }
    }

    #[inline]
    pub fn to_static(&self) -> Value<'static> {
        match *self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Text(ref text) => Value::text(text.as_ref()),
            Self::Date(day) => Value::Date(day),
            Self::Time(time) => Value::Time(time),
            Self::List(ref elements) => Value::List(elements.clone()),
            Self::Map(ref entries) => Value::Map(entries.clone()),
        }
    }

    /// Orders two values of one type; `None` if either is null.
    #[inline]
    pub fn compare(&self, other: &Value<'_>) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
            (Self::Int(a), Value::Int(b)) => Some(a.cmp(b)),
            (Self::Float(a), Value::Float(b)) => a.partial_cmp(b),
            (Self::Decimal(a), Value::Decimal(b)) => Some(a.cmp(b)),
            (Self::Text(a), Value::Text(b)) => Some(crate::short::compare(a.as_bytes(), b.as_bytes())),
            (Self::Date(a), Value::Date(b)) => Some(a.cmp(b)),
            (Self::Time(a), Value::Time(b)) => Some(a.cmp(b)),
            (Self::List(_) | Self::Map(_), _) => self.compare_nested(other),
            _ => None,
        }
    }

    /// Element by element, and then by length. As in SQL, a null element is the greatest.
    #[cold]
    fn compare_nested(&self, other: &Value<'_>) -> Option<Ordering> {
        let order = |a: &Value<'_>, b: &Value<'_>| a.compare(b).unwrap_or(a.is_null().cmp(&b.is_null()));
        let (difference, lengths) = match (self, other) {
            (Self::List(a), Value::List(b)) => {
                (a.iter().zip(b.iter()).map(|(a, b)| order(a, b)).find(|order| order.is_ne()), a.len().cmp(&b.len()))
            }
            (Self::Map(a), Value::Map(b)) => {
                let mut orders = a.iter().zip(b.iter()).map(|(a, b)| a.0.cmp(&b.0).then_with(|| order(&a.1, &b.1)));
                (orders.find(|order| order.is_ne()), a.len().cmp(&b.len()))
            }
            _ => return None,
        };
        Some(difference.unwrap_or(lengths))
    }

    /// `None` for null. `of` gives a decimal its scale. A list or a map is spelled as JSON.
    pub fn to_text(&self, of: Type) -> Option<String> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) => value.to_string(),
            Self::Decimal(value) => format_decimal(*value, of.scale()),
            Self::Text(text) => text.to_string(),
            Self::Date(day) => day.to_string(),
            Self::Time(time) => time.to_string(),
            Self::List(_) | Self::Map(_) => self.to_json(of).to_string(),
        })
    }

    /// Decimals become strings, since JSON readers would round them.
    pub fn to_json(&self, of: Type) -> serde_json::Value {
        match self {
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => (*value).into(),
            Self::Float(value) => (*value).into(),
            Self::List(elements) => elements.iter().map(|element| element.to_json(of.element())).collect(),
            Self::Map(entries) => entries.iter().map(|(key, value)| (key, value.to_json(of.element()))).collect(),
            other => other.to_text(of).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(of: &str, text: &str) -> Result<Value<'static>, String> {
        of.parse::<Type>()?.parse(text.to_owned().into(), &TimeFormat::Iso, &Calendar::UTC)
    }

    #[test]
    fn an_integer_may_be_spelled_as_a_whole_float() {
        for text in ["42", "+42", " 42 ", "42.0", "4.2e1", "4200E-2"] {
            assert_eq!(parse("int64", text), Ok(Value::Int(42)), "{text}");
        }
        assert_eq!(parse("int64", "9007199254740993.0"), Ok(Value::Int(9_007_199_254_740_993)));
        for text in ["42.5", "9223372036854775808", "", "abc", "1e999999999999", "1,000", "-", "."] {
            assert!(parse("int64", text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_decimal_is_never_rounded() {
        assert_eq!(parse("decimal(5,2)", "-12.3"), Ok(Value::Decimal(-1230)));
        assert_eq!(parse("decimal(5,2)", ".500"), Ok(Value::Decimal(50)));
        assert!(parse("decimal(5,2)", "12.345").unwrap_err().contains("too many decimal places"));
        assert!(parse("decimal(5,2)", "1000").unwrap_err().contains("too large"));
        assert_eq!(format_decimal(-5, 2), "-0.05");
    }

    #[test]
    fn lists_and_maps_are_ordered_and_spelled() {
        let list =
            |numbers: &[Option<i128>]| Value::list(numbers.iter().map(|n| n.map_or(Value::Null, Value::Decimal)));
        let ascending = [list(&[]), list(&[Some(1)]), list(&[Some(1), Some(9)]), list(&[Some(1), None])];
        assert!(ascending.windows(2).all(|pair| pair[0].compare(&pair[1]) == Some(Ordering::Less)));
        assert_eq!(ascending[0].compare(&Value::Null), None);

        let of = Type::map(Type::list(Type::wide_decimal(1)));
        let map = Value::map([("b".to_owned(), ascending[3].clone()), ("a".to_owned(), Value::Null)]);
        assert_eq!(of.to_string(), "map of list of decimal(38,1)");
        assert_eq!(map.to_text(of).unwrap(), r#"{"a":null,"b":["0.1",null]}"#);
    }

    #[test]
    fn floats_are_finite() {
        assert!(["NaN", "inf", "1e999"].iter().all(|text| parse("float64", text).is_err()));
    }
}
