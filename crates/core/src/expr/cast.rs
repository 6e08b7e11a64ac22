//! Conversions between types.

use std::borrow::Cow;

use crate::calendar::{Calendar, Day, Instant};
use crate::value::{TimeFormat, Type, Value, fits_precision, parse_scaled};

#[derive(Clone, Debug)]
pub struct Cast {
    from: Type,
    pub to: Type,
    calendar: Calendar,
}

/// The type in which two values are compared or mixed, if there is one.
pub fn common_type(a: Type, b: Type) -> Option<Type> {
    match (a, b) {
        _ if a == b => Some(a),
        (Type::Float, other) | (other, Type::Float) if other.is_number() => Some(Type::Float),
        _ if a.is_number() && b.is_number() => Some(Type::wide_decimal(a.scale().max(b.scale()))),
        _ if a.is_time() && b.is_time() => Some(Type::Timestamp),
        _ => None,
    }
}

impl Cast {
    pub fn new(from: Type, to: Type, calendar: Calendar) -> Result<Self, String> {
        let possible = common_type(from, to).is_some()
            || from == Type::Text
            || to == Type::Text
            || matches!((from, to), (Type::Bool, Type::Int) | (Type::Int, Type::Bool));
        if possible { Ok(Self { from, to, calendar }) } else { Err(format!("{from} cannot be cast to {to}")) }
    }

    pub fn apply<'a>(&self, value: Value<'a>) -> Result<Value<'a>, String> {
        let unit = |of: Type| 10_f64.powi(of.scale().into());
        let converted = match (value, self.to) {
            (Value::Null, _) => Some(Value::Null),
            (Value::Text(text), to) => return to.parse(text, &TimeFormat::Iso, &self.calendar),
            (value, Type::Text) => value.to_text(self.from).map(Value::text),
            (Value::Bool(value), Type::Int) => Some(Value::Int(value.into())),
            (Value::Int(value), Type::Bool) => Some(Value::Bool(value != 0)),
            (Value::Int(value), Type::Float) => Some(Value::Float(value as f64)),
            (Value::Decimal(value), Type::Float) => Some(Value::Float(value as f64 / unit(self.from))),
            (Value::Int(value), _) => self.rescale(value.into()),
            (Value::Decimal(value), _) => self.rescale(value),
            // `as` saturates, and a saturated value fits no type.
            (Value::Float(value), to) => self.exact((value * unit(to)).round() as i128),
            (Value::Date(day), Type::Timestamp) => {
                Some(self.calendar.start_of(day)).filter(|time| Instant::STORABLE.contains(time)).map(Value::Time)
            }
            (Value::Time(time), Type::Date) => {
                Some(self.calendar.day_of(time)).filter(|day| (Day::MIN..=Day::MAX).contains(day)).map(Value::Date)
            }
            (value, _) => Some(value),
        };
        converted.ok_or_else(|| format!("the value does not fit {}", self.to))
    }

    /// `try_cast`, which reads and rounds numbers as DuckDB does. `None` if the value does not fit.
    pub fn attempt<'a>(&self, value: Value<'a>) -> Option<Value<'a>> {
        match (value, self.to) {
            (Value::Float(value), Type::Int) => self.exact(value.round_ties_even() as i128),
            (Value::Text(text), Type::Bool) => match text.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => Some(Value::Bool(true)),
                "false" | "f" | "no" | "n" | "0" => Some(Value::Bool(false)),
                _ => None,
            },
            (Value::Text(text), Type::Float) => {
                without_underscores(text.trim_ascii())?.parse().ok().filter(|n: &f64| n.is_finite()).map(Value::Float)
            }
            (Value::Text(text), Type::Int | Type::Decimal { .. }) => {
                let text = without_underscores(text.trim_ascii())?;
                let based = in_other_base(&text).filter(|_| self.to == Type::Int);
                self.exact(based.or_else(|| parse_rounded(&text, self.to.scale()))?)
            }
            (value, _) => self.apply(value).ok(),
        }
    }

    /// Rounds half away from zero, as SQL's CAST does.
    fn rescale(&self, unscaled: i128) -> Option<Value<'static>> {
        let (from, to) = (self.from.scale(), self.to.scale());
        let factor = 10_i128.pow(from.abs_diff(to).into());
        if to >= from {
            return self.exact(unscaled.checked_mul(factor)?);
        }
        self.exact(unscaled.checked_add(unscaled.signum() * (factor / 2))? / factor)
    }

    fn exact(&self, unscaled: i128) -> Option<Value<'static>> {
        match self.to {
            Type::Decimal { precision, .. } => fits_precision(unscaled, precision).then_some(Value::Decimal(unscaled)),
            _ => unscaled.try_into().ok().map(Value::Int),
        }
    }
}

/// `None` if one does not stand between two digits, as in `1_000`.
fn without_underscores(text: &str) -> Option<Cow<'_, str>> {
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    let are_inside = text.match_indices('_').all(|(at, _)| is_digit(at.wrapping_sub(1)) && is_digit(at + 1));
    are_inside.then(|| if text.contains('_') { text.replace('_', "").into() } else { text.into() })
}

/// `0x1F` or `0b101`.
fn in_other_base(text: &str) -> Option<i128> {
    let (radix, digits) = match text.split_at_checked(2)? {
        ("0x" | "0X", digits) => (16, digits),
        ("0b" | "0B", digits) => (2, digits),
        _ => return None,
    };
    i128::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']))
}

/// The number times ten to the `scale`, with a half rounded away from zero.
fn parse_rounded(text: &str, scale: u8) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let digits = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let whole = digits.find('.').unwrap_or(digits.len());
    let digits = digits.replacen('.', "", 1);
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let wanted = whole as i64 + i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale);
    let Ok(wanted) = usize::try_from(wanted) else { return Some(0) };
    let Some(next) = digits.as_bytes().get(wanted) else { return parse_scaled(text, scale).ok() };
    let size = format!("0{}", &digits[..wanted]).parse::<i128>().ok()?.checked_add((*next >= b'5').into())?;
    Some(if mantissa.starts_with('-') { -size } else { size })
}
