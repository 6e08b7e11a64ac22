//! Tells from two names whether they are those of different days' files. No I/O.

use std::sync::LazyLock;

use regex_lite::{Match, Regex};

/// The digits of each date, with its time of day if one follows. Looser than what gives a file its `_time`.
fn dates_in(name: &str) -> Vec<String> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let gap = r"(?:[-_.T ]|/(?:[a-z]+=)?)?";
        let date = format!(r"(?:^|\D)(?:19|20)\d\d{gap}(?:0[1-9]|1[0-2]){gap}[0-3]\d");
        let time = format!(r"^{gap}\d\d(?:[:-]?\d\d){{0,2}}");
        [date, time].map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
    });
    let [date, time] = &*PATTERNS;
    let with_time = |(date, after): (Match<'_>, &str)| {
        let time = time.find(after).map_or("", |time| time.as_str());
        [date.as_str(), time].concat().replace(|c: char| !c.is_ascii_digit(), "")
    };
    date.find_iter(name).zip(date.split(name).skip(1)).map(with_time).collect()
}

/// The last date in a name.
pub fn date_in(name: &str) -> Option<dayroll_core::calendar::Day> {
    let digits = dates_in(name).pop()?;
    format!("{}-{}-{}", &digits[..4], &digits[4..6], &digits[6..8]).parse().ok()
}

/// Rotating and archiving add a date or a time to a name, or drop a folder's, and put none in another's place.
pub fn differ(old_name: &str, new_name: &str) -> bool {
    let (old, new) = (dates_in(old_name), dates_in(new_name));
    let agree = |a: &String, b: &String| a.starts_with(b) || b.starts_with(a);
    old.last().zip(new.last()).is_some_and(|(a, b)| !agree(a, b))
        && !old.iter().all(|a| new.iter().any(|b| agree(a, b)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_date_that_is_added_is_no_other_date() {
        for (old, new, differ) in [
            ("2026-03-01.csv", "2026-03-02.csv", true),
            ("log-2026-03-01", "log-2026-03-02", true),
            ("sales_20260301.csv", "sales_20260302.csv.gz", true),
            ("2026-03-01T10-00.csv", "2026-03-01T11-00.csv", true),
            ("year=2026/month=03/day=01/hour=10/a.csv", "year=2026/month=03/day=01/hour=11/a.csv", true),
            ("2026-03-01_2026-03-02.csv", "2026-03-02_2026-03-03.csv", true),
            ("app.log", "app.log-20260301.gz", false),
            ("2026-03-01", "2026-03-01.1", false),
            ("app.log.1", "app.log.2.gz", false),
            ("2026-03-01.log", "2026-03-01.log-20260302.gz", false),
            ("2026-03-01.log", "2026-03-01T23-59.log.gz", false),
            ("batch=2026-04-01/2026-03-01.csv", "done/2026/03/01.csv", false),
        ] {
            assert_eq!(super::differ(old, new), differ, "{old} {new}");
        }
    }
}
