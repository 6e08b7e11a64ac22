//! The zone that follows a time, or that a `format` spells out.

use std::sync::LazyLock;

use chrono::{DateTime, TimeZone};
use chrono_tz::{OffsetName, TZ_VARIANTS, Tz};
use regex_lite::Regex;

use crate::calendar::{Calendar, Instant};

#[derive(Clone, Debug, PartialEq)]
pub enum Zone {
    /// Minutes ahead of UTC.
    Offset(i32),
    Named(Tz),
    /// Such as CST, which has three meanings. In a pattern it can only be that of the calendar's zone.
    Abbreviation(String),
}

/// The abbreviations that have one meaning in the world, with their hours ahead of UTC.
#[rustfmt::skip]
const UNAMBIGUOUS: [(&str, i32); 15] = [
    ("WET", 0), ("WEST", 1), ("CET", 1), ("CEST", 2), ("EET", 2), ("EEST", 3), ("SAST", 2), ("HKT", 8),
    ("SGT", 8), ("JST", 9), ("KST", 9), ("AEST", 10), ("AEDT", 11), ("NZST", 12), ("NZDT", 13),
];

/// North America's, for winter and summer alike.
const SEASONLESS: [(&str, &str); 4] = [("PT", "PST"), ("MT", "MST"), ("CT", "CST"), ("ET", "EST")];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

fn zone_of(calendar: &Calendar) -> Tz {
    calendar.name().parse().expect("it is a zone's name")
}

/// In the winters and summers of recent decades. `None` where the zone has a number for a name.
fn abbreviations(zone: Tz) -> impl Iterator<Item = Option<String>> {
    let moments = (40..112).filter_map(|half_years| DateTime::from_timestamp(half_years * 15_778_476, 0));
    moments.map(move |moment| zone.offset_from_utc_datetime(&moment.naive_utc()).abbreviation().map(str::to_owned))
}

fn is_of_some_zone(name: &str) -> bool {
    TZ_VARIANTS.into_iter().flat_map(abbreviations).any(|known| known.as_deref() == Some(name))
}

impl Zone {
    /// An offset wins over a name after it, as in Java's `+01:00[Europe/Paris]` and Go's `+0100 CET m=+0.01`.
    pub fn parse(text: &str) -> Option<Self> {
        static OFFSET: LazyLock<Regex> = LazyLock::new(|| {
            let offset = r"(?:(?:UTC|GMT) ?)?(?<sign>[+-])(?<hours>[01]?\d|2[0-3])(?::?(?<minutes>[0-5]\d))?";
            let name = r" ?\[[\w/:+-]+\]| \(.*\)| [a-z][\w/+-]*| [+-]\d+";
            pattern(&format!(r"(?i)^(?:{offset}|Z|UTC?|GMT)(?:{name})?(?: m=[+-][\d.]+)?$"))
        });
        if let Some(found) = OFFSET.captures(text) {
            let part = |name| found.name(name).map_or(Some(0), |part| part.as_str().parse::<i32>().ok());
            let sign = if found.name("sign").is_some_and(|sign| sign.as_str() == "-") { -1 } else { 1 };
            return Some(Self::Offset(sign * (60 * part("hours")? + part("minutes")?)));
        }
        let name = text.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(text);
        if (2..=5).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_uppercase()) {
            return (name.len() > 2).then(|| Self::Abbreviation(name.to_owned()));
        }
        // Oracle writes names in capitals.
        let alike =
            || TZ_VARIANTS.into_iter().find(|zone| name.contains('/') && zone.name().eq_ignore_ascii_case(name));
        name.parse().ok().or_else(alike).map(Self::Named)
    }

    /// The one that a strftime pattern has as plain text, which chrono only passes over.
    pub fn in_pattern(format: &str) -> Option<Self> {
        let words = r"[A-Za-z]+(?:/[\w/+-]+|[+-]\d\d?(?::?\d\d)?)?|\+\d\d(?::?\d\d)?|-\d\d:?\d\d";
        let plain = pattern(r"%[-_0#.:\d]*.").replace_all(format, " ");
        let is_known =
            |zone: &Self| !matches!(zone, Self::Abbreviation(name) if !name.ends_with('T') && !is_of_some_zone(name));
        let parse = |word: &str| {
            let seasonless = SEASONLESS.iter().any(|(own, _)| *own == word);
            Self::parse(word).or_else(|| seasonless.then(|| Self::Abbreviation(word.to_owned())))
        };
        pattern(words).find_iter(&plain).filter_map(|word| parse(word.as_str())).find(is_known)
    }

    /// Whether the calendar's zone may be meant. One with numbers for names may have any that no other zone has, and
    /// any at all if it `is_chosen` for this.
    pub fn may_be(&self, calendar: &Calendar, is_chosen: bool) -> bool {
        let Self::Abbreviation(name) = self else { return true };
        let name = SEASONLESS.iter().find(|(own, _)| own == name).map_or(name.as_str(), |(_, winter)| winter);
        let own = Vec::from_iter(abbreviations(zone_of(calendar)));
        own.contains(&Some(name.to_owned())) || (own.contains(&None) && (is_chosen || !is_of_some_zone(name)))
    }

    /// The moment at which clocks there show `local`.
    pub fn instant_of(&self, local: i64, calendar: &Calendar) -> Result<Instant, String> {
        let name = match self {
            Self::Offset(minutes) => return Ok(Instant(local - i64::from(*minutes) * 60_000_000)),
            Self::Named(zone) => return Ok(Calendar::new(*zone).instant_of_local(local)),
            Self::Abbreviation(name) => name,
        };
        let moments =
            DateTime::from_timestamp_micros(local).map(|at| zone_of(calendar).from_local_datetime(&at.naive_utc()));
        let mut moments = moments.into_iter().flat_map(|moments| [moments.earliest(), moments.latest()]).flatten();
        let moment = moments.find(|moment| moment.offset().abbreviation() == Some(name));
        let elsewhere = || {
            let (_, hours) = UNAMBIGUOUS.iter().find(|(own, _)| own == name)?;
            Some(local - i64::from(*hours) * 3_600_000_000)
        };
        moment.map(|moment| moment.timestamp_micros()).or_else(elsewhere).map(Instant).ok_or_else(|| {
            format!("is in {name}, which is ambiguous and not the time of {} then; {WAY_OUT}", calendar.name())
        })
    }
}

pub const WAY_OUT: &str = "give the column the `timezone` that is meant, such as \"America/Los_Angeles\"";
