//! The type that a field's sampled values have.

use dayroll_connectors::decode::is_missing_word;
use dayroll_core::calendar::{Calendar, Instant};
use dayroll_core::value::{TimeFormat, Type};

use super::csv::NULL_WORDS;
use super::{Sampled, words};

/// 1990 to 2100. No two units put the same number in this range.
const PLAUSIBLE: std::ops::Range<Instant> = Instant(631_152_000_000_000)..Instant(4_102_444_800_000_000);

/// A bare number is a time only in a field with one of these in its name.
const TIME_WORDS: [&str; 8] = ["time", "timestamp", "ts", "at", "date", "day", "created", "epoch"];

pub struct Guess {
    pub of: Type,
    pub format: Option<String>,
    /// Another format that fits as well, and gives other days.
    pub rival: Option<String>,
}

/// A few bad values are rejects, and no reason for another type.
fn mostly(values: &[String], fits: impl Fn(&str) -> bool) -> bool {
    values.iter().filter(|value| !fits(value.trim())).nth(values.len() / 10).is_none()
}

fn fits_format(values: &[String], format: &str) -> bool {
    let parsed = format.parse::<TimeFormat>().expect("the format is valid");
    mostly(values, |value| parsed.instant(value, &Calendar::UTC).is_ok_and(|time| PLAUSIBLE.contains(&time)))
}

fn time_guess(field: &Sampled) -> Option<Guess> {
    let values = &field.values[..];
    let of = if values.iter().any(|value| value.contains(':')) { Type::Timestamp } else { Type::Date };
    if mostly(values, |value| TimeFormat::Iso.instant(value, &Calendar::UTC).is_ok()) {
        return Some(Guess { of, format: None, rival: None });
    }
    let is_named_so = words(&field.path).iter().any(|word| TIME_WORDS.contains(&&word[..]));
    let units = ["epoch_seconds", "epoch_millis", "epoch_micros", "epoch_nanos", "%Y%m%d"];
    if let Some(unit) = units.into_iter().filter(|_| is_named_so).find(|unit| fits_format(values, unit)) {
        let of = if unit.starts_with('%') { Type::Date } else { Type::Timestamp };
        return Some(Guess { of, format: Some(unit.to_owned()), rival: None });
    }
    let dates = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"];
    let times = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];
    let formats = times.iter().flat_map(|time| dates.map(|date| format!("{date}{time}")));
    let mut fitting: Vec<String> = formats.filter(|format| fits_format(values, format)).collect();
    // One date that only one order can read settles it.
    let misses = |format: &String| {
        let parsed = format.parse::<TimeFormat>().expect("the format is valid");
        values.iter().filter(|value| parsed.instant(value.trim(), &Calendar::UTC).is_err()).count()
    };
    let fewest = fitting.iter().map(misses).min()?;
    fitting.retain(|format| misses(format) == fewest);
    Some(Guess { of, rival: fitting.get(1).cloned(), format: Some(fitting.swap_remove(0)) })
}

pub fn guess(field: &Sampled) -> Guess {
    let is_value = |value: &&String| !is_missing_word(value) && !NULL_WORDS.contains(&value.as_str());
    let values = Vec::from_iter(field.values.iter().filter(is_value).cloned());
    if values.is_empty() {
        return Guess { of: Type::Text, format: None, rival: None };
    }
    let field = &Sampled { path: field.path.clone(), is_text: field.is_text, values };
    let all =
        |of: Type| field.values.iter().all(|value| of.parse(value.into(), &TimeFormat::Iso, &Calendar::UTC).is_ok());
    // 007 is a code, and as a number it would be 7.
    let is_code = |value: &String| matches!(value.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let of = match () {
        () if field.is_text || field.values.iter().any(is_code) => Type::Text,
        () if all(Type::Int) => Type::Int,
        () if all(Type::Float) && field.values.iter().any(|value| value.contains('.')) => Type::Float,
        () if all(Type::Bool) => Type::Bool,
        () => Type::Text,
    };
    time_guess(field).unwrap_or(Guess { of, format: None, rival: None })
}
