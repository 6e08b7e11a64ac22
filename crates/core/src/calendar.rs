//! Instants, days, and the one type that turns the first into the second.

use std::fmt;
use std::ops::{Add, RangeInclusive, Sub};
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Offset, SecondsFormat, TimeDelta, TimeZone};
use chrono_tz::Tz;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Of a day in UTC. Where clocks change, a local day may differ.
pub const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Microseconds since 1970-01-01T00:00:00Z.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instant(pub i64);

/// Days since 1970-01-01.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day(pub i32);

impl Instant {
    /// The years 1 to 9999, which every warehouse can store.
    pub const STORABLE: RangeInclusive<Self> =
        Self(Day::MIN.0 as i64 * MICROS_PER_DAY)..=Self((Day::MAX.0 as i64 + 1) * MICROS_PER_DAY - 1);

    pub(crate) fn utc(self) -> NaiveDateTime {
        DateTime::from_timestamp_micros(self.0).unwrap_or_default().naive_utc()
    }
}

impl Add<Duration> for Instant {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(span.as_micros()).unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(i64::try_from(span.as_micros()).unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.utc().and_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

/// Gives a numbered span of time its ranges, arithmetic and stored order.
macro_rules! numbered {
    ($name:ident) => {
        impl $name {
            /// From this one to `last`, both included.
            pub fn through(self, last: Self) -> impl DoubleEndedIterator<Item = Self> + Clone {
                (self.0..=last.0).map(Self)
            }

            /// Bytes that sort as the numbers do.
            pub fn to_sortable(self) -> [u8; 4] {
                (self.0 ^ i32::MIN).to_be_bytes()
            }

            /// Undoes [`Self::to_sortable`].
            pub fn from_sortable(bytes: [u8; 4]) -> Self {
                Self(i32::from_be_bytes(bytes) ^ i32::MIN)
            }
        }

        impl Add<i32> for $name {
            type Output = Self;
            fn add(self, count: i32) -> Self {
                Self(self.0 + count)
            }
        }

        impl Sub<i32> for $name {
            type Output = Self;
            fn sub(self, count: i32) -> Self {
                Self(self.0 - count)
            }
        }

        impl Sub for $name {
            type Output = i32;
            fn sub(self, earlier: Self) -> i32 {
                self.0 - earlier.0
            }
        }
    };
}
pub(crate) use numbered;

numbered!(Day);

impl Day {
    /// 0001-01-01.
    pub const MIN: Self = Self(-719_162);
    /// 9999-12-31.
    pub const MAX: Self = Self(2_932_896);
}

impl From<NaiveDate> for Day {
    fn from(date: NaiveDate) -> Self {
        Self(date.to_epoch_days())
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&NaiveDate::from_epoch_days(self.0).unwrap_or_default(), f)
    }
}

impl fmt::Debug for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Day {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let day = text.parse::<NaiveDate>().ok().filter(|_| text.len() == 10).map(Self::from);
        day.ok_or_else(|| "expected a date such as 2024-03-01".to_owned())
    }
}

/// Text in JSON, so that people can read a checkpoint; a number in binary formats.
impl Serialize for Day {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { to.serialize_i32(self.0) }
    }
}

impl<'de> Deserialize<'de> for Day {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            NaiveDate::deserialize(from).map(Self::from)
        } else {
            i32::deserialize(from).map(Self)
        }
    }
}

/// "2024-03-01 to 2024-03-04, 2024-03-09" for ascending days.
pub(crate) fn describe_runs(days: &[Day], are_adjacent: impl Fn(Day, Day) -> bool) -> String {
    let describe = |run: &[Day]| match run {
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    };
    days.chunk_by(|a, b| are_adjacent(*a, *b)).map(describe).collect::<Vec<_>>().join(", ")
}

/// Says which day an instant falls on, in one time zone.
#[derive(Clone, Copy, Debug)]
pub struct Calendar {
    zone: Tz,
}

impl std::str::FromStr for Calendar {
    type Err = String;
    fn from_str(name: &str) -> Result<Self, String> {
        name.parse().map(Self::new).map_err(|_| {
            let distance = |zone: &str| strsim::osa_distance(&zone.to_lowercase(), &name.to_lowercase());
            let nearest = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()).min_by_key(|zone| distance(zone));
            let nearest = nearest.filter(|zone| distance(zone) <= 1);
            format!("unknown zone; expected an IANA name such as \"{}\"", nearest.unwrap_or("Europe/Paris"))
        })
    }
}

impl Calendar {
    /// Its days need no look-up of an offset.
    pub const UTC: Self = Self { zone: Tz::UTC };

    /// One whose days start at the zone's midnight.
    pub fn new(zone: Tz) -> Self {
        Self { zone }
    }

    /// The zone's IANA name.
    pub fn name(&self) -> &'static str {
        self.zone.name()
    }

    /// The date that the zone's clocks show then.
    #[inline]
    pub fn day_of(&self, instant: Instant) -> Day {
        Day(self.local_of(instant).div_euclid(MICROS_PER_DAY) as i32)
    }

    /// What the zone's clocks show then, in microseconds since they showed 1970.
    #[inline]
    pub(crate) fn local_of(&self, instant: Instant) -> i64 {
        instant.0 + if self.zone == Tz::UTC { 0 } else { self.offset_at(instant.utc()) }
    }

    /// Midnight, or the end of the skip where the clocks leave it out.
    pub fn start_of(&self, day: Day) -> Instant {
        self.instant_of_local(i64::from(day.0) * MICROS_PER_DAY)
    }

    /// The first instant after the day.
    pub fn end_of(&self, day: Day) -> Instant {
        self.start_of(day + 1)
    }

    /// A wall-clock time that occurs twice is the earlier one; one that the clocks skip moves on by the skip.
    #[inline]
    pub(crate) fn instant_of_local(&self, micros: i64) -> Instant {
        if self.zone == Tz::UTC {
            return Instant(micros);
        }
        let local = Instant(micros).utc();
        let offset = match self.zone.offset_from_local_datetime(&local).earliest() {
            Some(offset) => i64::from(offset.fix().local_minus_utc()) * 1_000_000,
            None => self.offset_at(local.checked_sub_signed(TimeDelta::days(1)).unwrap_or(local)),
        };
        Instant(micros - offset)
    }

    /// As [`Self::instant_of_local`], but a time that occurs twice is the later one.
    pub(crate) fn last_instant_of_local(&self, micros: i64) -> Instant {
        match self.zone.offset_from_local_datetime(&Instant(micros).utc()).latest() {
            Some(offset) => Instant(micros - i64::from(offset.fix().local_minus_utc()) * 1_000_000),
            None => self.instant_of_local(micros),
        }
    }

    fn offset_at(&self, utc: NaiveDateTime) -> i64 {
        i64::from(self.zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()) * 1_000_000
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn day(text: &str) -> Day {
        text.parse().unwrap()
    }

    pub fn instant(text: &str) -> Instant {
        Instant(DateTime::parse_from_rfc3339(text).unwrap().timestamp_micros())
    }

    #[test]
    fn days_follow_the_zone() {
        for (zone, time, expected) in [
            (Tz::Asia__Tokyo, "2026-03-01T15:30:00Z", "2026-03-02"),
            (Tz::America__New_York, "2026-03-09T04:30:00Z", "2026-03-09"),
            (Tz::America__New_York, "2026-11-02T04:30:00Z", "2026-11-01"),
            (Tz::UTC, "1969-12-31T23:59:59Z", "1969-12-31"),
        ] {
            assert_eq!(Calendar::new(zone).day_of(instant(time)), day(expected));
        }
    }

    #[test]
    fn a_day_without_midnight_starts_at_one() {
        let start = Calendar::new(Tz::America__Santiago).start_of(day("2026-09-06"));
        assert_eq!(start, instant("2026-09-06T01:00:00-03:00"));
    }

    #[test]
    fn every_day_starts_where_the_last_one_ends_in_every_zone() {
        for zone in chrono_tz::TZ_VARIANTS {
            let calendar = Calendar::new(zone);
            for today in day("2025-01-01").through(day("2026-12-31")) {
                let start = calendar.start_of(today);
                assert_eq!(
                    (calendar.day_of(Instant(start.0 - 1)), calendar.day_of(start)),
                    (today - 1, today),
                    "{zone}"
                );
            }
        }
    }

    #[test]
    fn the_limits_are_the_years_1_and_9999() {
        assert_eq!(
            describe_runs(&[Day::MIN, Day::MIN + 1, Day::MAX], |a, b| b - a == 1),
            "0001-01-01 to 0001-01-02, 9999-12-31"
        );
    }
}
