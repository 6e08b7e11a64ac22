//! Values that a binary format has typed already. One that is not of its column's type is read as its text would be.

use dayroll_core::calendar::{Calendar, Day, Instant};
use dayroll_core::value::{TimeFormat, Type, Value, format_decimal};

use super::Column;

/// Times are in microseconds.
#[derive(Clone, Copy, Debug)]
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
}

impl Native {
    /// From a big-endian two's complement integer; `None` if that is too long.
    pub fn decimal(bytes: &[u8], scale: i64) -> Option<Self> {
        let sign = -i128::from(bytes.first().unwrap_or(&0) >> 7);
        let unscaled =
            bytes.iter().try_fold(sign, |number, byte| Some(number.checked_mul(256)? | i128::from(*byte)))?;
        Some(Self::Decimal { unscaled, scale })
    }

    pub fn to_text(self) -> String {
        match self {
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

    fn to_value_by_text(self, column: &Column, calendar: &Calendar) -> Result<Value<'static>, String> {
        let micros = match self {
            Self::Time(micros) | Self::WallClock(micros) => Some(micros),
            Self::Days(days) => Some(days.saturating_mul(dayroll_core::calendar::MICROS_PER_DAY)),
            _ => None,
        };
        if micros.is_some_and(|micros| !Instant::STORABLE.contains(&Instant(micros))) {
            return Err("the time lies outside the years 1 to 9999".to_owned());
        }
        let format = if micros.is_some() { &TimeFormat::Iso } else { &column.format };
        column.of.parse(self.to_text().into(), format, calendar)
    }
}
