//! Units of time.

use std::str::FromStr;

use chrono::Datelike;
use itertools::Itertools;

use crate::calendar::{Day, Instant, MICROS_PER_DAY};
use crate::error::quoted;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Months(i64),
    Days(i64),
    Micros(i64),
}

pub const HOUR: i64 = 3_600_000_000;

const UNITS: [(&str, Unit); 10] = [
    ("year", Unit::Months(12)),
    ("quarter", Unit::Months(3)),
    ("month", Unit::Months(1)),
    ("week", Unit::Days(7)),
    ("day", Unit::Days(1)),
    ("hour", Unit::Micros(HOUR)),
    ("minute", Unit::Micros(60_000_000)),
    ("second", Unit::Micros(1_000_000)),
    ("millisecond", Unit::Micros(1000)),
    ("microsecond", Unit::Micros(1)),
];

/// Finds a name in any case, and also in the plural.
pub fn named<T: Copy>(name: &str, known: &[(&str, T)]) -> Result<T, String> {
    let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
    let found = known.iter().find(|(known, _)| known.eq_ignore_ascii_case(singular)).map(|(_, found)| *found);
    found.ok_or_else(|| format!("{} is none of {}", quoted(name), known.iter().map(|(name, _)| name).join(", ")))
}

impl FromStr for Unit {
    type Err = String;
    fn from_str(name: &str) -> Result<Self, String> {
        named(name, &UNITS)
    }
}

impl Unit {
    /// Which of an interval's months, days and microseconds it counts in, and how many of them it is.
    pub fn size(self) -> (usize, i64) {
        match self {
            Self::Months(size) => (0, size),
            Self::Days(size) => (1, size),
            Self::Micros(size) => (2, size),
        }
    }

    /// The start of the unit that a wall-clock time lies in. Weeks start on Monday.
    pub fn truncate(self, local: i64) -> i64 {
        match self {
            Self::Months(size) => {
                let date = Instant(local).utc().date();
                let first =
                    date.with_day(1).and_then(|first| first.with_month0(date.month0() / size as u32 * size as u32));
                i64::from(Day::from(first.unwrap_or(date)).0) * MICROS_PER_DAY
            }
            // Day 0 was a Thursday.
            Self::Days(size) => local - (local + 3 * MICROS_PER_DAY).rem_euclid(size * MICROS_PER_DAY),
            Self::Micros(size) => local - local.rem_euclid(size),
        }
    }
}
