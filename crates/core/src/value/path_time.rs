//! The date or time that a file's path names.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::TimeFormat;
use crate::calendar::{Calendar, Instant};

/// A time of day that cannot be one is a number of another kind, unless `is_dashed`.
fn instant_in(found: &Captures<'_>, is_dashed: bool, calendar: &Calendar) -> Option<Instant> {
    let part = |index| format!("{:0>2}", found.get(index).map_or("", |part| part.as_str()));
    let (date, zone) = ([1, 2, 3].map(part).join("-"), found.get(7).map_or("", |zone| zone.as_str()));
    let read = |text: &str| TimeFormat::Iso.instant(text, calendar).ok();
    read(&format!("{date}T{}{zone}", [4, 5, 6].map(part).join(":"))).or_else(|| read(&date).filter(|_| !is_dashed))
}

/// The last ISO date or time, such as in `day=2024-03-01/a.csv` or `dump-2024-03-01T12-30.csv`.
pub fn dashed_time_in_path(path: &str, calendar: &Calendar) -> Option<Instant> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        let time = r"(?:[T ](\d\d)(?:[:-]?(\d\d)(?:[:-]?(\d\d))?)?(Z|\+\d\d:?\d\d)?)?";
        Regex::new(&format!(r"(?:^|\D)(\d{{4}})-(\d\d)-(\d\d){time}")).expect("the pattern is valid")
    });
    TIME.captures_iter(path).filter_map(|found| instant_in(&found, true, calendar)).last()
}

/// That, or else the last date in another spelling that starts with its year.
pub fn time_in_path(path: &str, calendar: &Calendar) -> Option<Instant> {
    static FORMS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        let year = r"((?:19|20)\d\d)";
        // A letter after the digits would make them part of a hash.
        let time = r"(?:[T_-]?(\d\d)(?:_?(\d\d)(?:_?(\d\d))?)?(Z)?)?(?:[^a-z\d]|$)";
        let [month, day, hour, minute] =
            ["month|mm?", "day|dd?", "hour|hr|hh?", "minute|m"].map(|name| format!(r"/(?:\w*_)?(?:{name})=(\d\d?)"));
        let forms = [
            format!(r"(?:^|[/_])(?:year|yyyy|y)={year}{month}{day}(?:{hour}(?:{minute})?)?/"),
            format!(r"(?:^|\D){year}/(\d\d?)/(\d\d?)(?:/(\d\d)/|[^a-z\d]|$)"),
            format!(r"(?:^|\D){year}[_.](\d\d)[_.](\d\d){time}"),
            format!(r"(?:^|\D){year}(\d\d)(\d\d){time}"),
        ];
        forms.map(|form| Regex::new(&format!("(?i){form}")).expect("the pattern is valid"))
    });
    dashed_time_in_path(path, calendar).or_else(|| {
        // Spark names its files by UUIDs, whose digits now and then look like a date.
        let path = UUID.replace_all(path, "");
        // Doubled, so that a mark which ends one date can also begin the next.
        let path = BETWEEN_DATES.replace_all(&path, "$1$2$2$3");
        let found = FORMS.iter().flat_map(|form| form.captures_iter(&path));
        let dated = found.filter_map(|found| Some((found.get(1)?.start(), instant_in(&found, false, calendar)?)));
        dated.max().map(|(_, time)| time)
    })
}

static UUID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}").expect("the pattern is valid"));
static BETWEEN_DATES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\d{8})(\D)(\d{8})").expect("the pattern is valid"));

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::tests::instant;

    #[test]
    fn a_path_may_hold_a_time() {
        for (path, expected) in [
            ("2020-01-01/orders-2024-03-01.csv", "2024-03-01T00:00"),
            ("dump-2024-03-01T12-30.csv", "2024-03-01T12:30"),
            ("dt=2024-03-01/export_20240302.csv", "2024-03-01T00:00"),
            ("year=2024/month=3/day=1/a.csv", "2024-03-01T00:00"),
            ("x/year=2024/month=03/day=01/hour=07/a.csv", "2024-03-01T07:00"),
            ("y=2024/m=03/d=01/h=07/m=30/PT1H.json", "2024-03-01T07:30"),
            ("p_year=2024/p_month=03/p_day=01/a.csv", "2024-03-01T00:00"),
            ("logs-2024.03.01.json", "2024-03-01T00:00"),
            ("2024/03/01/a.csv", "2024-03-01T00:00"),
            ("2024/03/01.csv", "2024-03-01T00:00"),
            ("logs/2024/03/01/10/a", "2024-03-01T10:00"),
            ("sales20240301.csv", "2024-03-01T00:00"),
            ("ds=20240229/20240301_123000.csv", "2024-03-01T12:30"),
            ("20240301T1230Z.csv", "2024-03-01T12:30"),
            ("events_20240301_000000000012.csv", "2024-03-01T00:00"),
            ("events_20240301_99.csv", "2024-03-01T00:00"),
            ("users_2024_03_01.csv", "2024-03-01T00:00"),
            ("2024/03/01/part-00000-20110504-7715-47ba-8202-201105041200-c000.csv", "2024-03-01T00:00"),
        ] {
            assert_eq!(time_in_path(path, &Calendar::UTC), Some(instant(&format!("{expected}:00Z"))), "{path}");
        }
        for path in ["12024-03-01.csv", "a20240301f.csv", "1709251200.json", "20241301.csv", "120240301.csv"] {
            assert_eq!(time_in_path(path, &Calendar::UTC), None, "{path}");
        }
    }
}
