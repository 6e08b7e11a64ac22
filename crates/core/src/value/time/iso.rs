//! ISO 8601, and shortcuts for its usual spellings.

use chrono::NaiveDate;

use super::{Reading, TimeFormat};
use crate::calendar::{Calendar, Day, Instant, MICROS_PER_DAY};

/// Written out because it runs once per event, and trying chrono's patterns in turn costs more than the rest of decoding.
#[inline]
pub(super) fn read_iso(text: &[u8]) -> Option<Reading> {
    let mut text = Scanner(text);
    let year = text.digits::<4>()?;
    let separated = text.skip(b"-/");
    let month = text.digits::<2>()?;
    if text.skip(b"-/") != separated {
        return None;
    }
    let date = NaiveDate::from_ymd_opt(year as i32, month, text.digits::<2>()?)?;
    let midnight = i64::from(Day::from(date).0) * MICROS_PER_DAY;
    if !text.skip(b"Tt ") {
        // 20240301 alone could as well be a count of seconds.
        return (separated && text.0.is_empty()).then_some(Reading::WallClock(midnight));
    }
    let (hour, minute) = (text.digits::<2>()?, text.optional_part()?);
    let before_seconds = text.0.len();
    let second = text.optional_part()?;
    let micros = if text.0.len() < before_seconds { text.fraction()? } else { 0 };
    if minute > 59 || second > 60 || (hour > 23 && (hour, minute, second, micros) != (24, 0, 0, 0)) {
        return None;
    }
    // A leap second stays in its own day.
    let (second, micros) = if second == 60 { (59, 999_999) } else { (second, micros) };
    text.zoned(midnight + i64::from(hour * 3600 + minute * 60 + second) * 1_000_000 + i64::from(micros))
}

/// The unread rest of a text.
struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    #[inline(always)]
    fn digits<const COUNT: usize>(&mut self) -> Option<u32> {
        let (digits, rest) = self.0.split_first_chunk::<COUNT>()?;
        let mut number = 0;
        for digit in digits.map(|byte| byte.wrapping_sub(b'0')) {
            number = number * 10 + u32::from(Some(digit).filter(|digit| *digit < 10)?);
        }
        self.0 = rest;
        Some(number)
    }

    #[inline(always)]
    fn skip<const COUNT: usize>(&mut self, any_of: &[u8; COUNT]) -> bool {
        let found = self.0.first().is_some_and(|byte| any_of.iter().any(|wanted| wanted == byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    /// Two more digits of a time, with or without their colon; 0 if the time ends before them.
    #[inline]
    fn optional_part(&mut self) -> Option<u32> {
        if self.skip(b":") { self.digits::<2>() } else { Some(self.digits::<2>().unwrap_or(0)) }
    }

    /// In microseconds; 0 if there is none.
    #[inline(always)]
    fn fraction(&mut self) -> Option<u32> {
        if !self.skip(b".,") {
            return Some(0);
        }
        let mut unit = 100_000;
        let mut micros = self.digits::<1>()? * unit;
        while let Some(digit) = self.digits::<1>() {
            unit /= 10;
            micros += digit * unit;
        }
        Some(micros)
    }

    /// The time, by the zone that must be all that is left.
    #[inline(always)]
    fn zoned(&mut self, local: i64) -> Option<Reading> {
        self.skip(b" ");
        let sign = match self.0 {
            b"Z" | b"z" | b"UTC" | b"GMT" => return Some(Reading::Absolute(local)),
            b"" => return Some(Reading::WallClock(local)),
            [b'+', ..] => 1,
            [b'-', ..] => -1,
            _ => return None,
        };
        self.skip(b"+-");
        let (hours, minutes) = (self.digits::<2>()?, self.optional_part()?);
        let offset = sign * i64::from(hours * 60 + minutes) * 60_000_000;
        (self.0.is_empty() && hours < 24 && minutes < 60).then_some(Reading::Absolute(local - offset))
    }
}

impl TimeFormat {
    /// A shortcut for `instant`, where the text is like `2026-03-01T10:00:00`, with any fraction and zone.
    #[inline(always)]
    pub fn usual_instant(&self, text: &[u8], calendar: &Calendar, last: &mut LastMinute) -> Option<Instant> {
        let (head, rest) = text.split_first_chunk().filter(|_| matches!(self, Self::Iso))?;
        let second = last.read(head)?;
        // Milliseconds in UTC, as JavaScript writes them.
        if let [b'.', a, b, c, b'Z'] = *rest
            && let [a @ ..10, b @ ..10, c @ ..10] = [a.wrapping_sub(b'0'), b.wrapping_sub(b'0'), c.wrapping_sub(b'0')]
        {
            let millis = i64::from(a) * 100 + i64::from(b) * 10 + i64::from(c);
            return Some(Instant(second + millis * 1000)).filter(|time| Instant::STORABLE.contains(time));
        }
        let mut rest = Scanner(rest);
        let local = second + i64::from(rest.fraction()?);
        let instant = match rest.zoned(local)? {
            Reading::Absolute(micros) => Instant(micros),
            Reading::WallClock(micros) => calendar.instant_of_local(micros),
            Reading::Infinite(end) => end,
        };
        Instant::STORABLE.contains(&instant).then_some(instant)
    }

    /// A shortcut for `day`, where the text is like `2026-03-01`.
    #[inline]
    pub fn usual_day(&self, text: &[u8]) -> Option<Day> {
        let (Self::Iso, [_, _, _, _, b'-', _, _, b'-', _, _]) = (self, text) else { return None };
        let year = Scanner(text).digits::<4>().filter(|year| *year > 0)?;
        day_from(year, Scanner(&text[5..]).digits::<2>()?, Scanner(&text[8..]).digits::<2>()?)
    }
}

/// The date, hour and minute of a column's last time, which the next mostly shares.
#[derive(Clone, Copy, Default)]
pub struct LastMinute(Option<([u8; 16], i64)>);

impl LastMinute {
    /// As [`read_usual`].
    #[inline(always)]
    fn read(&mut self, text: &[u8; 19]) -> Option<i64> {
        let (minute, [b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9']) = text.split_first_chunk()? else { return None };
        let second = i64::from((tens - b'0') * 10 + (ones - b'0')) * 1_000_000;
        match &self.0 {
            Some((known, start)) if known == minute => Some(start + second),
            _ => read_usual(text).inspect(|micros| self.0 = Some((*minute, micros - second))),
        }
    }
}

/// Microseconds since 1970. It leaves out leap seconds and 24:00.
#[inline]
fn read_usual(text: &[u8; 19]) -> Option<i64> {
    const LOWEST: &[u8; 19] = b"0000-00-00T00:00:00";
    const SPREAD: [u8; 19] = [9, 9, 9, 9, 0, 1, 9, 0, 3, 9, 255, 2, 9, 0, 5, 9, 0, 5, 9];
    let mut digits = *text;
    digits.iter_mut().zip(LOWEST).for_each(|(digit, lowest)| *digit = digit.wrapping_sub(*lowest));
    let fits = digits.iter().zip(SPREAD).fold(true, |fits, (digit, most)| fits & (*digit <= most));
    let pair = |at: usize| u32::from(digits[at]) * 10 + u32::from(digits[at + 1]);
    if !fits || !matches!(text[10], b'T' | b' ') || pair(11) > 23 {
        return None;
    }
    let days = i64::from(day_from(pair(0) * 100 + pair(2), pair(5), pair(8))?.0);
    Some((days * 86_400 + i64::from(pair(11) * 3600 + pair(14) * 60 + pair(17))) * 1_000_000)
}

/// `None` unless it is a date from March of the year 0 on.
#[inline(always)]
fn day_from(year: u32, month: u32, day: u32) -> Option<Day> {
    /// By month: its days, and the days from the first of March to its first.
    const LAST_DAY: [u32; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    const SINCE_MARCH: [u32; 12] = [306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
    let index = (month as usize).wrapping_sub(1);
    let (last_day, since_march) = (*LAST_DAY.get(index)?, SINCE_MARCH[index]);
    if !(1..=last_day).contains(&day)
        || ((month, day) == (2, 29) && NaiveDate::from_ymd_opt(year as i32, 2, 29).is_none())
    {
        return None;
    }
    // Years that start in March have their leap day last.
    let years = year.checked_sub(u32::from(month < 3))?;
    Some(Day((years * 365 + years / 4 - years / 100 + years / 400 + since_march + day) as i32 - 719_469))
}
