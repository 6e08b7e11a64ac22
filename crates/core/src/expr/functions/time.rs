//! Functions of dates and timestamps. A timestamp is read on the pipeline's clocks, as DuckDB reads a `timestamptz`.

use chrono::{Datelike, Months, NaiveDateTime, Timelike};

use super::number::integer;
use super::signature::{Arguments, Call, Outcome};
use super::unit::{HOUR, Unit, named};
use crate::calendar::{Calendar, Day, Instant, MICROS_PER_DAY};
use crate::expr::typed::Bound;
use crate::value::{Type, Value};

const OUT_OF_RANGE: &str = "the result lies outside the years 1 to 9999";

pub fn date(day: Option<i64>) -> Outcome {
    let day = day.and_then(|day| day.try_into().ok()).map(Day);
    Ok(Value::Date(day.filter(|day| (Day::MIN..=Day::MAX).contains(day)).ok_or(OUT_OF_RANGE)?))
}

pub fn timestamp(micros: Option<i64>) -> Outcome {
    Ok(Value::Time(micros.map(Instant).filter(|time| Instant::STORABLE.contains(time)).ok_or(OUT_OF_RANGE)?))
}

/// What the clocks show at a timestamp, or at the start of a date, in microseconds.
pub fn local(time: &Value<'_>, calendar: Calendar) -> i64 {
    match time {
        Value::Time(time) => calendar.local_of(*time),
        Value::Date(day) => i64::from(day.0) * MICROS_PER_DAY,
        _ => 0,
    }
}

/// Microseconds since 1970. DuckDB takes a date's in UTC, whatever the zone.
fn epoch(time: &Value<'_>) -> i64 {
    local(time, Calendar::UTC)
}

pub fn to_timestamp(x: Arguments<'_>) -> Outcome {
    timestamp(Some((x.float(0) * 1e6).round_ties_even() as i64))
}

pub fn epoch_ms(x: Arguments<'_>) -> Outcome {
    let micros = epoch(&x.0[0]);
    integer((micros + micros.signum() * 500) / 1000)
}

/// `None` is the one that is not read off a clock.
type Field = Option<fn(NaiveDateTime) -> i64>;

const FIELDS: [(&str, Field); 16] = [
    ("year", Some(|time| time.year().into())),
    ("quarter", Some(|time| time.quarter().into())),
    ("month", Some(|time| time.month().into())),
    ("week", Some(|time| time.iso_week().week().into())),
    ("day", Some(|time| time.day().into())),
    ("hour", Some(|time| time.hour().into())),
    ("minute", Some(|time| time.minute().into())),
    ("second", Some(|time| time.second().into())),
    ("millisecond", Some(|time| (time.second() * 1000 + time.nanosecond() / 1_000_000).into())),
    ("microsecond", Some(|time| (time.second() * 1_000_000 + time.nanosecond() / 1000).into())),
    ("dow", Some(|time| time.weekday().num_days_from_sunday().into())),
    ("isodow", Some(|time| time.weekday().number_from_monday().into())),
    ("doy", Some(|time| time.ordinal().into())),
    ("isoyear", Some(|time| time.iso_week().year().into())),
    ("yearweek", Some(|time| i64::from(time.iso_week().year()) * 100 + i64::from(time.iso_week().week()))),
    ("epoch", None),
];

pub fn extract(mut call: Call) -> Bound {
    let calendar = call.calendar;
    match named(&call.take_quoted(0), &FIELDS)? {
        Some(field) => call.gives(Type::Int, move |x| integer(field(Instant(local(&x.0[0], calendar)).utc()))),
        None => call.gives(Type::Float, |x| Ok(Value::Float(epoch(&x.0[0]) as f64 / 1e6))),
    }
}

/// DuckDB keeps a timestamp's offset below an hour, and otherwise takes the later of two instants with one clock time.
fn truncate(time: &Value<'_>, unit: Unit, calendar: Calendar) -> i64 {
    let shown = local(time, calendar);
    match (time, unit) {
        (Value::Time(time), Unit::Micros(..HOUR)) => time.0 - (shown - unit.truncate(shown)),
        (Value::Time(_), _) => calendar.last_instant_of_local(unit.truncate(shown)).0,
        _ => calendar.instant_of_local(unit.truncate(shown)).0,
    }
}

pub fn date_trunc(mut call: Call) -> Bound {
    let (unit, calendar) = (call.take_quoted(0).parse()?, call.calendar);
    call.gives(Type::Timestamp, move |x| timestamp(Some(truncate(&x.0[0], unit, calendar))))
}

/// The unit's boundaries between the two, but whole weeks of days.
pub fn date_diff(mut call: Call) -> Bound {
    let unit: Unit = call.take_quoted(0).parse()?;
    let are_dates = call.type_of(0) == Type::Date && call.type_of(1) == Type::Date;
    let (calendar, call) =
        if are_dates { (Calendar::UTC, call) } else { (call.calendar, call.cast_all(Type::Timestamp)?) };
    call.gives(Type::Int, move |x| {
        let difference = |number: &dyn Fn(&Value<'_>) -> i64| number(&x.0[1]) - number(&x.0[0]);
        integer(match unit {
            Unit::Months(size) => difference(&|time| {
                let shown = Instant(local(time, calendar)).utc();
                (i64::from(shown.year()) * 12 + i64::from(shown.month0())) / size
            }),
            Unit::Days(size) => difference(&|time| local(time, calendar).div_euclid(MICROS_PER_DAY)) / size,
            Unit::Micros(size) => difference(&|time| truncate(time, unit, calendar)) / size,
        })
    })
}

/// Takes a time, a factor, and the interval's months, days and microseconds.
pub fn add_interval(call: Call) -> Bound {
    let calendar = call.calendar;
    call.gives(Type::Timestamp, move |x| {
        let moved = || {
            let amounts =
                [x.int(2).checked_mul(x.int(1))?, x.int(3).checked_mul(x.int(1))?, x.int(4).checked_mul(x.int(1))?];
            match x.0[0] {
                Value::Time(time) => moved(time.0, amounts, calendar),
                // From a date, all is counted on the clock.
                _ => Some(calendar.instant_of_local(moved(epoch(&x.0[0]), amounts, Calendar::UTC)?).0),
            }
        };
        timestamp(moved())
    })
}

/// Months and days keep the time that the clocks show. As in DuckDB, the rest comes last, or first when going back.
fn moved(mut time: i64, [months, days, micros]: [i64; 3], calendar: Calendar) -> Option<i64> {
    // Far beyond any date, and far from overflowing.
    let add = |time: i64, micros: i64| time.checked_add(micros).filter(|sum| sum.unsigned_abs() < 1 << 60);
    let goes_back = months < 0 || days < 0 || micros < 0;
    time = add(time, if goes_back { micros } else { 0 })?;
    if months != 0 {
        let shown = Instant(calendar.local_of(Instant(time))).utc();
        let count = Months::new(months.unsigned_abs().try_into().ok()?);
        let shown = if months < 0 { shown.checked_sub_months(count) } else { shown.checked_add_months(count) }?;
        time = calendar.last_instant_of_local(add(shown.and_utc().timestamp_micros(), 0)?).0;
    }
    if days != 0 {
        let span = days.checked_mul(MICROS_PER_DAY)?;
        let (shown, same_offset) = (add(calendar.local_of(Instant(time)), span)?, add(time, span)?);
        let keeps_clock = calendar.local_of(Instant(same_offset)) == shown;
        time = if keeps_clock { same_offset } else { calendar.last_instant_of_local(shown).0 };
    }
    add(time, if goes_back { 0 } else { micros })
}
