//! Dates that are not ISO 8601 and yet have one meaning: the year comes first, or the month has its name.

use std::sync::LazyLock;

use regex_lite::Regex;

const LONGEST: usize = 128;

/// The same date and time in ISO 8601, and what the text has for a zone.
pub fn to_iso(text: &str) -> Option<(String, String)> {
    static DATES: LazyLock<[Regex; 5]> = LazyLock::new(|| {
        let (day, month, year) = (r"(?<day>\d\d?)(?:st|nd|rd|th)?", r"(?<month>[a-z]{3,9})\.?", r"(?<year>\d{4})");
        let clock = r"(?<hour>\d\d?)(?<rest>:\d\d(?::\d\d)?|\.\d\d\.\d\d)(?<fraction>[.,]\d+)?(?: ?(?<half>[ap]m)\b)?";
        let time = format!(r"(?:(?:,? (?:at )?|T|:){clock}(?<zone>.*))?");
        let forms = [
            format!(r"{year}[-/.](?<month>\d\d?)[-/.]{day}{time}"),
            format!(r"{day}\.?[- /]{month}[- /,]+{year}{time}"),
            format!("{month} {day},? {year}{time}"),
            // C's and Java's, and then Oracle's and RFC 822's.
            format!(r"{month} {day} {clock}(?<zone> \S+)? {year}"),
            format!(r"{day}[- ]{month}[- ](?<year>\d\d){time}"),
        ];
        let weekday = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?";
        forms.map(|form| Regex::new(&format!("(?i)^{weekday}{form}$")).expect("the pattern is valid"))
    });
    // Apache puts its times in brackets, C pads the day, and Java has a narrow space before PM.
    let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let text = Vec::from_iter(Some(text).filter(|text| text.len() <= LONGEST)?.split_whitespace()).join(" ");
    let found = DATES.iter().find_map(|date| date.captures(&text))?;
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let by_name = || part("month").parse::<chrono::Month>().map(|month| month.number_from_month());
    let month = part("month").parse().or_else(|_| by_name()).ok()?;
    let century = match part("year").as_bytes() {
        [..=b'4', _] => "20",
        [_, _] => "19",
        _ => "",
    };
    let date = format!("{century}{}-{month:02}-{:0>2}", part("year"), part("day"));
    let Ok(hour) = part("hour").parse::<u32>() else { return Some((date, String::new())) };
    let hour = match (hour, part("half")) {
        (hour, "") => hour,
        (1..=12, half) => hour % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 },
        _ => return None,
    };
    let time = format!("{date}T{hour:02}{}{}", part("rest").replace('.', ":"), part("fraction"));
    Some((time, part("zone").trim().to_owned()))
}
