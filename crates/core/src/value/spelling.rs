//! Dates that are not ISO 8601 and yet have one meaning: the year comes first, or the month has its name.

use std::sync::LazyLock;

use regex_lite::Regex;

const LONGEST: usize = 64;

/// The same date and time in ISO 8601, with whatever follows the time left as it is.
pub fn to_iso(text: &str) -> Option<String> {
    static DATES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let (day, month, year) = (r"(?<day>\d\d?)(?:st|nd|rd|th)?", r"(?<month>[a-z]{3,9})\.?", r"(?<year>\d{4})");
        let time = r"(?:(?:,? +|T)(?<hour>\d\d?)(?<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?<half>[ap]m)?(?<zone>.*))?";
        let dates = [
            format!(r"{year}[-/.](?<month>\d\d?)[-/.]{day}"),
            format!(r"{day}\.?[- /]{month}[- /,]+{year}"),
            format!("{month} {day},? {year}"),
        ];
        let weekday = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?";
        dates.map(|date| Regex::new(&format!("(?i)^{weekday}{date}{time}$")).expect("the pattern is valid"))
    });
    let found = DATES.iter().filter(|_| text.len() <= LONGEST).find_map(|date| date.captures(text))?;
    let by_name = || found["month"].parse::<chrono::Month>().map(|month| month.number_from_month());
    let month = found["month"].parse().or_else(|_| by_name()).ok()?;
    let date = format!("{}-{month:02}-{:0>2}", &found["year"], &found["day"]);
    let Some(hour) = found.name("hour") else { return Some(date) };
    let hour = match (hour.as_str().parse::<u32>().ok()?, found.name("half")) {
        (hour, None) => hour,
        (hour @ 1..=12, Some(half)) => hour % 12 + if half.as_str().eq_ignore_ascii_case("pm") { 12 } else { 0 },
        _ => return None,
    };
    Some(format!("{date}T{hour:02}{}{}", &found["rest"], &found["zone"]))
}
