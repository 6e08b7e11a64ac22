//! Dates and timestamps from text. Units and day-month order are never guessed.

mod iso;

use std::str::FromStr;

use chrono::format::{Item, Parsed, StrftimeItems};

pub use self::iso::LastMinute;
use self::iso::read_iso;
use super::parse_scaled;
use super::zone::{WAY_OUT, Zone};
use crate::calendar::{Calendar, Day, Instant, MICROS_PER_DAY};

/// How a column spells its dates and times: its `format`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum TimeFormat {
    #[default]
    Iso,
    /// A count of units since 1970, where a second is ten to the `exponent` units.
    Epoch {
        exponent: u8,
    },
    EpochDays,
    Pattern {
        text: String,
        items: Vec<Item<'static>>,
        zone: Option<Zone>,
    },
}

/// What the text said, in microseconds since 1970.
enum Reading {
    Absolute(i64),
    WallClock(i64),
    /// The greatest or least time, in any zone.
    Infinite(Instant),
}

const OUT_OF_RANGE: &str = "lies outside the years 1 to 9999";

impl FromStr for TimeFormat {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "epoch_seconds" => Self::Epoch { exponent: 0 },
            "epoch_millis" => Self::Epoch { exponent: 3 },
            "epoch_micros" => Self::Epoch { exponent: 6 },
            "epoch_nanos" => Self::Epoch { exponent: 9 },
            "epoch_days" => Self::EpochDays,
            _ => {
                // Python's %f is a fraction of a second; chrono's is a count of nanoseconds.
                let items = StrftimeItems::new(&text.replace(".%f", "%.f")).parse_to_owned().ok();
                let items = items.filter(|_| text.contains('%')).ok_or(
                    "expected a strftime pattern such as \"%d/%m/%Y %H:%M\", \
                     or epoch_seconds, epoch_millis, epoch_micros, epoch_nanos or epoch_days",
                )?;
                if text.contains("%Z") {
                    return Err(format!(
                        "%Z is ambiguous (CST has three meanings); use %z, or leave `format` out, since the usual \
                         spellings of a time with its zone need none. Otherwise {WAY_OUT}"
                    ));
                }
                Self::Pattern { text: text.to_owned(), items, zone: Zone::in_pattern(text) }
            }
        })
    }
}

impl TimeFormat {
    /// Fails where a pattern has letters that stand for a zone other than the calendar's. `is_chosen` says that the
    /// calendar is the column's own.
    pub fn check_zone(&self, calendar: &Calendar, is_chosen: bool) -> Result<(), String> {
        match self {
            Self::Pattern { zone: Some(zone @ Zone::Abbreviation(name)), .. } if !zone.may_be(calendar, is_chosen) => {
                Err(format!("{name} is ambiguous, and not a time of {}; {WAY_OUT}", calendar.name()))
            }
            _ => Ok(()),
        }
    }

    /// A time without an offset is in the calendar's zone.
    #[inline]
    pub fn instant(&self, text: &str, calendar: &Calendar) -> Result<Instant, String> {
        let instant = match self.read(text, calendar)? {
            Reading::Absolute(micros) => Instant(micros),
            Reading::WallClock(micros) => calendar.instant_of_local(micros),
            Reading::Infinite(end) => end,
        };
        nearest_storable(instant).ok_or_else(|| OUT_OF_RANGE.to_owned())
    }

    /// A time with an offset falls on the calendar's day; any other keeps its date.
    pub fn day(&self, text: &str, calendar: &Calendar) -> Result<Day, String> {
        let day = match self.read(text, calendar)? {
            Reading::Absolute(micros) => nearest_storable(Instant(micros)).map(|time| calendar.day_of(time)),
            Reading::WallClock(micros) | Reading::Infinite(Instant(micros)) => {
                Instant::STORABLE.contains(&Instant(micros)).then(|| Calendar::UTC.day_of(Instant(micros)))
            }
        };
        day.map(|day| day.clamp(Day::MIN, Day::MAX)).ok_or_else(|| OUT_OF_RANGE.to_owned())
    }

    #[inline]
    fn read(&self, text: &str, calendar: &Calendar) -> Result<Reading, String> {
        match text {
            "infinity" | "Infinity" | "+infinity" => return Ok(Reading::Infinite(*Instant::STORABLE.end())),
            "-infinity" | "-Infinity" => return Ok(Reading::Infinite(*Instant::STORABLE.start())),
            _ => {}
        }
        let bounded = |micros: Option<i128>| {
            let micros = micros.and_then(|micros| i64::try_from(micros).ok());
            let storable = micros.and_then(|micros| Some(nearest_storable(Instant(micros))?.0));
            storable.ok_or("lies outside the years 1 to 9999; check the unit in `format`")
        };
        match self {
            Self::Iso => read_iso(text.as_bytes()).map_or_else(|| read_spelled(text, calendar), Ok),
            Self::Epoch { exponent } => {
                // 18 places hold any float that a producer prints.
                let units =
                    parse_scaled(text, 18).map_err(|why| format!("{why}, and `format` expects a count since 1970"))?;
                Ok(Reading::Absolute(bounded(Some(units.div_euclid(10_i128.pow(12 + u32::from(*exponent)))))?))
            }
            Self::EpochDays => {
                let days = parse_scaled(text, 0).map_err(|_| "is not a whole number of days")?;
                let micros = days.checked_mul(MICROS_PER_DAY.into()).filter(|_| days <= Day::MAX.0.into());
                Ok(Reading::WallClock(bounded(micros)?))
            }
            Self::Pattern { text: pattern, items, zone } => read_pattern(text, items, zone.as_ref(), calendar)
                .map_err(|why| format!("does not match the `format` {pattern:?}: {why}")),
        }
    }
}

/// The last day of 9999 stands for an open end, and a zone behind UTC takes it past the greatest time. Likewise year 1.
#[inline]
pub fn nearest_storable(instant: Instant) -> Option<Instant> {
    let nearest = instant.clamp(*Instant::STORABLE.start(), *Instant::STORABLE.end());
    (nearest.0.abs_diff(instant.0) < MICROS_PER_DAY as u64).then_some(nearest)
}

fn read_spelled(text: &str, calendar: &Calendar) -> Result<Reading, String> {
    let spelled = super::spelling::to_iso(text).and_then(|(time, zone)| Some((read_iso(time.as_bytes())?, zone)));
    match spelled {
        Some((reading, zone)) if zone.is_empty() => Ok(reading),
        Some((Reading::WallClock(local), zone)) if let Some(zone) = Zone::parse(&zone) => {
            zone.instant_of(local, calendar).map(|instant| Reading::Absolute(instant.0))
        }
        _ => Err(why_not_iso(text).to_owned()),
    }
}

fn read_pattern(
    text: &str,
    items: &[Item<'static>],
    zone: Option<&Zone>,
    calendar: &Calendar,
) -> chrono::ParseResult<Reading> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, items.iter())?;
    // A count of seconds (%s) has its own time of day, and needs no offset to be absolute.
    let is_count = parsed.timestamp().is_some();
    // A date alone is the same in any zone, and an abbreviation is the calendar's own.
    let zone = zone.filter(|zone| parsed.hour_mod_12().is_some() && !matches!(zone, Zone::Abbreviation(_)));
    if !is_count && parsed.hour_mod_12().is_none() {
        parsed.set_hour(0)?;
    }
    if !is_count && parsed.minute().is_none() {
        parsed.set_minute(0)?;
    }
    let (offset, is_absolute) = (parsed.offset().unwrap_or(0), is_count || parsed.offset().is_some());
    let local = parsed.to_naive_datetime_with_offset(offset)?.and_utc().timestamp_micros();
    Ok(match zone.and_then(|zone| zone.instant_of(local, calendar).ok()) {
        _ if is_absolute => Reading::Absolute(local - i64::from(offset) * 1_000_000),
        Some(instant) => Reading::Absolute(instant.0),
        None => Reading::WallClock(local),
    })
}

fn why_not_iso(text: &str) -> &'static str {
    let unsigned = text.trim_start_matches('+');
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    let first_digits = unsigned.len() - rest.len();
    // As days since 1970 these would be the years 2065 and later.
    if text.parse::<f64>().is_ok_and(|number| (35_000.0..60_000.0).contains(&number)) {
        "looks like a spreadsheet's serial number, which no `format` reads; save the column as dates"
    } else if text.parse::<f64>().is_ok_and(f64::is_finite) {
        "is a bare number; set the column's `format` to epoch_seconds, epoch_millis, epoch_micros, epoch_nanos, \
         epoch_days or a pattern such as \"%Y%m%d\""
    } else if (1..=2).contains(&first_digits) && rest.starts_with(['/', '.', '-']) {
        "is ambiguous: it could be day-month or month-day; set the column's `format`, such as \"%d/%m/%Y\" or \"%m/%d/%Y\""
    } else if first_digits > 4 && rest.starts_with('-') {
        OUT_OF_RANGE
    } else {
        "is not an ISO 8601 date or time; for another spelling, set the column's `format`"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::tests::{day, instant};

    fn tokyo() -> Calendar {
        Calendar::new(chrono_tz::Asia::Tokyo)
    }

    #[test]
    fn iso_spellings_agree() {
        for text in [
            "2026-03-01T15:30:00Z",
            "2026-03-01t15:30:00.000000000z",
            "2026-03-01 15:30:00 UTC",
            "2026-03-01 15:30:00+00",
            "2026-03-01T15:30Z",
            "20260301T153000Z",
            "2026-03-01T10:30:00-05:00",
            "2026-03-01 21:00:00 +0530",
            "2026-03-02 00:30",
            "2026/03/02 00:30:00,0",
            "2026.3.2 0:30",
            "Sun, 01 Mar 2026 15:30:00 GMT",
            "March 2nd, 2026, 12:30 AM",
            "1-MAR-2026 3:30:00 pm +00:00",
        ] {
            assert_eq!(TimeFormat::Iso.instant(text, &tokyo()), Ok(instant("2026-03-01T15:30:00Z")), "{text}");
        }
    }

    #[test]
    fn the_parser_agrees_with_chrono_and_survives_damage() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let micros = random.i64(-60_000_000_000_000_000..250_000_000_000_000_000);
            let zone = chrono::FixedOffset::east_opt(random.i32(-800..800) * 60).unwrap();
            let text = chrono::DateTime::from_timestamp_micros(micros).unwrap().with_timezone(&zone).to_rfc3339();
            assert_eq!(TimeFormat::Iso.instant(&text, &tokyo()), Ok(Instant(micros)), "{text}");
            let usual =
                |text: &str| TimeFormat::Iso.usual_instant(text.as_bytes(), &tokyo(), &mut LastMinute::default());
            assert_eq!(usual(&text), Some(Instant(micros)), "{text}");
            let mut damaged = text.into_bytes();
            let at = random.usize(..damaged.len());
            damaged[at] = random.u8(32..127);
            let damaged = String::from_utf8(damaged).unwrap();
            assert!(
                usual(&damaged).is_none_or(|time| Ok(time) == TimeFormat::Iso.instant(&damaged, &tokyo())),
                "{damaged}"
            );
            if let (Ok(ours), Ok(theirs)) =
                (TimeFormat::Iso.instant(&damaged, &tokyo()), chrono::DateTime::parse_from_rfc3339(&damaged))
            {
                let leap_second = theirs.timestamp_subsec_nanos() >= 1_000_000_000;
                assert!(leap_second || ours.0 == theirs.timestamp_micros(), "{damaged}");
            }
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for (text, cause) in [
            ("1709251200", "`format`"),
            ("20240301", "`format`"),
            ("46082", "serial number"),
            ("03/04/2026", "ambiguous"),
            ("10013-01-01T00:00:00Z", "outside the years"),
            ("0000-01-01T00:00:00Z", "outside the years"),
            ("2026-02-30", "not an ISO"),
            ("2026-03-01T24:00:01", "not an ISO"),
            ("2026-03-01T10:00:00 EST", "`timezone`"),
            ("+1é", "not an ISO"),
        ] {
            assert!(TimeFormat::Iso.instant(text, &Calendar::UTC).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn formats_give_their_unit() {
        for (format, text, expected) in [
            ("epoch_seconds", "1772379000.25", "2026-03-01T15:30:00.25Z"),
            ("epoch_millis", "1772379000250", "2026-03-01T15:30:00.25Z"),
            ("epoch_micros", "1772379000250000", "2026-03-01T15:30:00.25Z"),
            ("epoch_nanos", "1772379000250000999", "2026-03-01T15:30:00.25Z"),
            ("epoch_days", "20513", "2026-03-01T00:00:00+09:00"),
            ("%d/%m/%Y", "01/03/2026", "2026-03-01T00:00:00+09:00"),
            ("%m/%d/%y %I:%M %p %z", "03/01/26 03:30 PM +0100", "2026-03-01T14:30:00Z"),
            ("%Y-%m-%d %H:%M:%S.%f", "2026-03-01 09:00:00.25", "2026-03-01T00:00:00.25Z"),
        ] {
            assert_eq!(
                format.parse::<TimeFormat>().unwrap().instant(text, &tokyo()),
                Ok(instant(expected)),
                "{format}"
            );
        }
        assert_eq!(TimeFormat::Iso.day("2026-03-01T15:30:00Z", &tokyo()), Ok(day("2026-03-02")));
    }

    #[test]
    fn times_read_as_programs_print_them() {
        for text in [
            "Sun Mar 01 15:30:00 UTC 2026",
            "Mon Mar 02 00:30:00 JST 2026",
            "Sun Mar 01 16:30:00 GMT+01:00 2026",
            "Sun Mar 01 16:30:00 CET 2026",
            "Mon Mar  2 00:30:00 2026",
            "01 Mar 26 16:30 +0100",
            "2026-03-01 23:30:00 Singapore",
            "2026-03-01T16:30+01:00[Europe/Paris]",
            "2026-03-01T15:30Z[UTC]",
            "Mar 2, 2026, 12:30:00\u{202f}AM",
            "2026-03-01 15:30:00 +0000 UTC",
            "2026-03-01 07:30:00.000 -0800 PST m=+0.000012",
            "2026-03-01 18:30:00 +0300 +03",
            "Sun Mar 01 2026 16:30:00 GMT+0100 (Mitteleuropäische Normalzeit)",
            "02-MAR-26 12.30.00.000000 AM",
            "01-MAR-26 04.30.00.000000000 PM +01:00",
            "01-MAR-26 10.30.00 AM AMERICA/NEW_YORK",
            "[01/Mar/2026:08:30:00 -0700]",
            "01/Mar/2026:15:30:00 +0000",
            "[Mon Mar 02 00:30:00.000000 2026]",
            "2026-03-01 10:30:00 America/New_York",
        ] {
            assert_eq!(TimeFormat::Iso.instant(text, &tokyo()), Ok(instant("2026-03-01T15:30:00Z")), "{text}");
        }
        let pacific = Calendar::new(chrono_tz::America::Los_Angeles);
        let twice = ["PDT", "PST"].map(|name| TimeFormat::Iso.instant(&format!("2026-11-01 01:30 {name}"), &pacific));
        assert_eq!(twice, ["2026-11-01T08:30:00Z", "2026-11-01T09:30:00Z"].map(|time| Ok(instant(time))));
    }

    #[test]
    fn a_zone_in_a_pattern_counts() {
        for (zone, hour) in
            [("Z", 20), (" UTC", 20), (" GMT", 20), ("+01:00", 19), (" GMT-5", 25), (" JST", 11), ("", 11)]
        {
            let format: TimeFormat = format!("%d.%m.%YT%H:%M{zone}").parse().unwrap();
            let expected = Instant(instant("2026-03-01T00:00:00Z").0 + hour * 3_600_000_000);
            assert_eq!(format.instant(&format!("01.03.2026T20:00{zone}"), &tokyo()), Ok(expected), "{zone}");
            assert_eq!(format.check_zone(&tokyo(), false), Ok(()));
        }
        for (letters, zone, is_chosen, is_taken) in [
            ("PST", "Asia/Tokyo", true, false),
            ("MSK", "UTC", false, false),
            ("PT", "UTC", false, false),
            ("PT", "America/Los_Angeles", false, true),
            ("PST", "Asia/Singapore", false, false),
            ("SGT", "Asia/Singapore", false, true),
            ("AST", "Asia/Riyadh", true, true),
        ] {
            let format: TimeFormat = format!("%F %T {letters}").parse().unwrap();
            let outcome = format.check_zone(&zone.parse().unwrap(), is_chosen);
            assert_eq!(
                outcome.map_err(|why| why.contains("`timezone`")),
                is_taken.then_some(()).ok_or(true),
                "{letters}"
            );
        }
    }

    #[test]
    fn an_open_end_is_the_greatest_time() {
        let (new_york, ends) = (Calendar::new(chrono_tz::America::New_York), Instant::STORABLE);
        for text in ["infinity", "Infinity", "9999-12-31 23:59:59", "9999-12-31T23:59:59-08:00"] {
            assert_eq!(TimeFormat::Iso.instant(text, &new_york), Ok(*ends.end()), "{text}");
        }
        assert_eq!(TimeFormat::Epoch { exponent: 3 }.instant("253402318799000", &new_york), Ok(*ends.end()));
        assert_eq!(TimeFormat::Iso.instant("0001-01-01T00:00:00", &tokyo()), Ok(*ends.start()));
        assert_eq!(TimeFormat::Iso.day("9999-12-31T23:59:59Z", &tokyo()), Ok(Day::MAX));
        assert_eq!(
            ["infinity", "-infinity"].map(|text| TimeFormat::Iso.day(text, &new_york)),
            [Day::MAX, Day::MIN].map(Ok)
        );
    }
}
