//! Values that a binary format has typed already. One that is not of its column's type is read as its text would be.

use dayroll_core::calendar::{Calendar, Day, Instant};
use dayroll_core::value::floats::EXACT_IN_DOUBLE;
use dayroll_core::value::{TimeFormat, Type, Value, format_decimal, nearest_storable};

use super::column::{Column, LOST_DIGITS};

pub const NOT_SCALAR: &str = "expected a single value, not an object or array";

/// Times are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Native {
    Bool(bool),
    Int(i64),
    Unsigned(u64),
    Single(f32),
    Double(f64),
    Decimal {
        unscaled: i128,
        scale: i64,
    },
    Days(i64),
    Time(i64),
    /// With no zone.
    WallClock(i64),
    TimeOfDay(i64),
    /// JSON's bare `NaN`, which Python writes for a missing value of any type.
    NotANumber,
    /// No column can take it, for this reason.
    Unfit(&'static str),
}

/// DuckDB and PostgreSQL write an infinite time as a count that is within days of the greatest or least.
const INFINITE: u64 = i64::MAX as u64 - (1 << 40);

/// From a count of larger units. One that is merely too large does not become infinite.
#[inline]
pub fn micros_of(count: i64, unit: i64) -> i64 {
    if count.unsigned_abs() >= INFINITE { count } else { count.saturating_mul(unit).clamp(i64::MIN / 2, i64::MAX / 2) }
}

impl Native {
    pub const NOT_SCALAR: Self = Self::Unfit(NOT_SCALAR);
    pub const NOT_TEXT: Self = Self::Unfit("its bytes are not UTF-8 text");
    pub const NOT_UTF8: Self = Self::Unfit(super::NOT_UTF8);

    /// From a big-endian two's complement integer; `None` if that is too long.
    pub fn decimal(bytes: &[u8], scale: i64) -> Option<Self> {
        let sign = -i128::from(bytes.first().unwrap_or(&0) >> 7);
        let unscaled =
            bytes.iter().try_fold(sign, |number, byte| Some(number.checked_mul(256)? | i128::from(*byte)))?;
        Some(Self::Decimal { unscaled, scale })
    }

    pub fn to_text(self) -> String {
        match self {
            Self::NotANumber => "NaN".to_owned(),
            Self::Unfit(why) => format!("({why})"),
            Self::Bool(value) => value.to_string(),
            Self::Int(number) => number.to_string(),
            Self::Unsigned(number) => number.to_string(),
            // The shortest text that gives the same float, so that 0.1 stays 0.1.
            Self::Single(number) => number.to_string(),
            Self::Double(number) => number.to_string(),
            Self::Decimal { unscaled, scale: scale @ 0..=38 } => format_decimal(unscaled, scale as u8),
            Self::Decimal { unscaled, scale } => format!("{unscaled}e{}", scale.saturating_neg()),
            Self::Days(days) => Day(days as i32).to_string(),
            Self::Time(micros) => Instant(micros).to_string(),
            Self::WallClock(micros) => Instant(micros).to_string().replace('Z', ""),
            Self::TimeOfDay(micros) => {
                let (sign, size) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
                let (seconds, fraction) = (size / 1_000_000, size % 1_000_000);
                let fraction = if fraction > 0 { format!(".{fraction:06}") } else { String::new() };
                format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
            }
        }
    }

    #[inline]
    pub fn to_value(self, column: &Column, calendar: &Calendar) -> Result<Value<'static>, String> {
        let is_storable = |micros| Instant::STORABLE.contains(&Instant(micros));
        match (self, column.of, &column.format) {
            (Self::Int(number), Type::Int, _) => Ok(Value::Int(number)),
            (Self::Bool(value), Type::Bool, _) => Ok(Value::Bool(value)),
            (Self::Double(number), Type::Float, _) if number.is_finite() => Ok(Value::Float(number)),
            (Self::Time(micros), Type::Timestamp, _) if is_storable(micros) => Ok(Value::Time(Instant(micros))),
            (Self::Int(millis), Type::Timestamp, TimeFormat::Epoch { exponent: 3 })
                if is_storable(millis.saturating_mul(1000)) =>
            {
                Ok(Value::Time(Instant(millis * 1000)))
            }
            _ => self.to_value_by_text(column, calendar),
        }
    }

    fn skips_whole_numbers(self) -> bool {
        match self {
            Self::Single(number) => number.abs() >= (1 << f32::MANTISSA_DIGITS) as f32,
            Self::Double(number) => number.abs() >= EXACT_IN_DOUBLE,
            _ => false,
        }
    }

    fn to_value_by_text(self, column: &Column, calendar: &Calendar) -> Result<Value<'static>, String> {
        let micros = match self {
            Self::Unfit(why) => return Err(why.to_owned()),
            Self::NotANumber => return Err("NaN is no value".to_owned()),
            Self::Double(number) if column.is_id && number.is_nan() => return Err("NaN is no id".to_owned()),
            _ if column.is_id && self.skips_whole_numbers() => return Err(format!("{} {LOST_DIGITS}", self.to_text())),
            Self::Time(micros) | Self::WallClock(micros) => micros,
            Self::Days(days) if days.unsigned_abs() >= i32::MAX as u64 => days.signum() * i64::MAX,
            Self::Days(days) => micros_of(days, dayroll_core::calendar::MICROS_PER_DAY),
            _ => return column.parse(&self.to_text(), &column.format, calendar),
        };
        let text = match (self, nearest_storable(Instant(micros))) {
            _ if micros.unsigned_abs() >= INFINITE => if micros > 0 { "infinity" } else { "-infinity" }.to_owned(),
            (Self::Time(_), Some(nearest)) => Self::Time(nearest.0).to_text(),
            (Self::WallClock(_), Some(nearest)) => Self::WallClock(nearest.0).to_text(),
            (_, Some(nearest)) if nearest.0 == micros => self.to_text(),
            _ => return Err("the time lies outside the years 1 to 9999".to_owned()),
        };
        column.parse(&text, &TimeFormat::Iso, calendar)
    }
}
