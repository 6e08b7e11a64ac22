//! A shortcut for JSON records that are laid out like earlier ones.
//!
//! A producer writes the same bytes between the values of every record. Those are learned from records that the general
//! reader has accepted, and then only compared. Whatever does not fit, or is wrong, is left to the general reader.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

use dayroll_core::calendar::Calendar;
use dayroll_core::short::{are_same, find_special, take_digits};
use dayroll_core::value::floats::may_have_lost_digits;
use dayroll_core::value::{LastMinute, Type, Value, usual_decimal};
use jiter::{Jiter, Peek};

use super::column::Reading;
use super::json::read_text;
use super::{Column, Field, Found, json_skip};

/// Records that keep missing are not worth the attempt.
const MOST_LESSONS: u32 = 64;
const MOST_STEPS: usize = 2048;
const MOST_DEPTH: usize = 16;

/// Half of what the general reader allows, so that the depth an array starts at cannot matter.
const MOST_BRACKETS: usize = super::MAX_DEPTH / 2;

/// The steps form a tree, in which each path from the first is the layout of some record.
struct Step<'a> {
    /// What comes before a value, or after the last.
    between: &'a [u8],
    then: Then,
    length: Cell<UsualLength>,
    /// What to try if this one does not fit.
    other: Option<usize>,
}

/// Ids and times mostly have one length. Going by that, the processor starts on the next field while it still checks
/// this one, where it would otherwise wait for each field's end in turn.
#[derive(Clone, Copy)]
struct UsualLength {
    bytes: u32,
    /// The same with both quotes. Kept apart, or the compiler would use the length that was found in its place.
    quoted_bytes: u32,
    changes: u32,
}

impl UsualLength {
    const FIRST: Self = Self { bytes: 0, quoted_bytes: 2, changes: 0 };

    /// With more in a chunk, the wrong guesses would cost more than the right ones save.
    const MOST_CHANGES: u32 = 32;

    /// The quoted length of a text of so many bytes.
    #[inline(always)]
    fn quoted(own: &Cell<Self>, bytes: usize) -> usize {
        let usual = own.get();
        if usual.changes < Self::MOST_CHANGES {
            if bytes == usual.bytes as usize {
                return usual.quoted_bytes as usize;
            }
            own.set(Self { bytes: bytes as u32, quoted_bytes: bytes as u32 + 2, changes: usual.changes + 1 });
        }
        bytes + 2
    }
}

enum Then {
    /// With the step that follows it, and the column that wants it.
    Value(usize, Option<usize>),
    /// With the columns whose fields such a record lacks.
    End(Vec<usize>),
}

#[derive(Clone, Copy)]
enum Seen<'a> {
    Absent,
    Null,
    /// A string without its quotes, all ASCII and with no escape.
    Plain(&'a [u8]),
    Integer(i64, &'a [u8]),
    /// Digits around a point.
    Fraction(&'a [u8]),
    Other(&'a [u8]),
}

/// How a column takes its usual values, where it has no settings that bear on them.
#[derive(Clone, Copy)]
enum Shortcut {
    Text,
    TextId,
    Int,
    Decimal(u8, u8),
    Date,
    Timestamp(LastMinute),
    None,
}

impl Shortcut {
    fn of(column: &Column) -> Self {
        let is_usual = column.decimal.is_none() && column.zone.is_none();
        match column.of {
            _ if !is_usual || !column.nulls.is_empty() => Self::None,
            Type::Text if column.is_id => Self::TextId,
            Type::Text => Self::Text,
            Type::Int => Self::Int,
            Type::Decimal { precision, scale } if !column.is_id => Self::Decimal(precision, scale),
            Type::Date => Self::Date,
            Type::Timestamp => Self::Timestamp(LastMinute::default()),
            _ => Self::None,
        }
    }
}

pub struct JsonTemplate<'a> {
    steps: Vec<Step<'a>>,
    /// What a column has where the record lacks its field.
    unseen: Vec<Seen<'a>>,
    shortcuts: Vec<Shortcut>,
    hits: u32,
    misses: u32,
}

/// The value that starts at `at`, and where it ends.
#[inline(always)]
fn scan<'a>(bytes: &'a [u8], at: usize, is_wanted: bool, length: &Cell<UsualLength>) -> Option<(Seen<'a>, usize)> {
    let first = *bytes.get(at)?;
    if first == b'"' {
        let end = find_special(bytes, at + 1)?;
        if bytes[end] == b'"' {
            let after = at + UsualLength::quoted(length, end - at - 1);
            return Some((Seen::Plain(&bytes[at + 1..after - 1]), after));
        }
    } else if first.is_ascii_digit() {
        let (number, end) = take_digits(bytes, at);
        match bytes.get(end) {
            _ if end - at > 18 || (first == b'0' && end - at > 1) => {}
            Some(b'e' | b'E') => {}
            Some(b'.') => {
                let (_, last) = take_digits(bytes, end + 1);
                if last > end + 1 && !matches!(bytes.get(last), Some(b'e' | b'E')) {
                    return Some((Seen::Fraction(&bytes[at..last]), last));
                }
            }
            _ => return Some((Seen::Integer(number, &bytes[at..end]), end)),
        }
    } else if bytes[at..].starts_with(b"null") {
        return Some((Seen::Null, at + 4));
    } else if let Some(word) = [&b"true"[..], b"false"].into_iter().find(|word| bytes[at..].starts_with(word)) {
        return Some((Seen::Other(word), at + word.len()));
    }
    scan_other(&bytes[at..], is_wanted).map(|value| (Seen::Other(value), at + value.len()))
}

fn scan_other(rest: &[u8], is_wanted: bool) -> Option<&[u8]> {
    if rest[0] == b'{' || rest[0].is_ascii_whitespace() || (rest[0] == b'[' && is_wanted) {
        return None;
    }
    if let Some(end) = json_skip::end_of(rest, 0) {
        return Some(&rest[..end]);
    }
    let mut json = Jiter::new(rest);
    json.next_skip().ok()?;
    let value = &rest[..json.current_index()];
    let may_be_deep = rest[0] == b'[' && value.len() > 2 * MOST_BRACKETS;
    (!may_be_deep || memchr::memchr2_iter(b'[', b'{', value).count() <= MOST_BRACKETS).then_some(value)
}

/// Where each value that is no object lies, and the columns that want it.
type Outline = Vec<(Range<usize>, Vec<usize>)>;

/// `None` for an object that is nested too deep, cannot be read, or has a path into a list or a text.
fn outline(json: &mut Jiter<'_>, wanted: Option<&Field>, depth: usize, values: &mut Outline) -> Option<()> {
    let mut key = json.next_object().ok().filter(|_| depth <= MOST_DEPTH)?;
    while let Some(name) = key {
        let field = wanted.and_then(|wanted| wanted.inner.iter().find(|field| field.name == name));
        let (kind, start) = (json.peek().ok()?, json.current_index());
        if kind == Peek::Object {
            outline(json, field, depth + 1, values)?;
            field.is_none_or(|field| !field.inner.is_empty() || field.is_unused()).then_some(())?;
        } else if let Some(parent) = field.filter(|field| field.is_parent()) {
            // A null becomes part of what is compared.
            json.known_null().ok().filter(|()| kind == Peek::Null && parent.targets.is_empty())?;
        } else {
            json.known_skip(kind).ok()?;
            let columns = field.iter().flat_map(|field| &field.targets).map(|(column, _)| *column);
            values.push((start..json.current_index(), columns.collect()));
        }
        key = json.next_key().ok()?;
    }
    Some(())
}

impl<'a> JsonTemplate<'a> {
    /// `folders` has what the file's path gives some columns.
    pub fn new(columns: &[Column], folders: &[(usize, Found<'a>)]) -> Self {
        let (mut unseen, mut misses) = (vec![Seen::Absent; columns.len()], 0);
        for (column, found) in folders {
            match found.text {
                None => unseen[*column] = Seen::Null,
                Some((_, Cow::Borrowed(text))) if text.is_ascii() => unseen[*column] = Seen::Plain(text.as_bytes()),
                // It never learns, then.
                Some(_) => misses = MOST_LESSONS,
            }
        }
        let shortcuts = columns.iter().map(Shortcut::of).collect();
        Self { steps: Vec::new(), unseen, shortcuts, hits: 0, misses }
    }

    /// Whether `learn` has any effect.
    #[inline]
    pub fn is_learning(&self) -> bool {
        self.misses < MOST_LESSONS || !self.steps.is_empty()
    }

    /// Takes note of a record that did not fit, and that the general reader has accepted.
    #[cold]
    pub fn learn(&mut self, bytes: &'a [u8], wanted: &Field) {
        self.misses += 1;
        if self.misses > MOST_LESSONS {
            return self.steps.truncate(if self.misses > self.hits { 0 } else { usize::MAX });
        }
        let mut values = Vec::new();
        let is_whole = outline(&mut Jiter::new(bytes), Some(wanted), 0, &mut values).is_some();
        let mut columns: Vec<usize> = values.iter().flat_map(|(_, columns)| columns.clone()).collect();
        columns.sort_unstable();
        let is_one_to_one = values.iter().all(|(_, own)| own.len() <= 1) && columns.is_sorted_by(|a, b| a < b);
        if !is_whole || !is_one_to_one || self.steps.len() + values.len() > MOST_STEPS {
            return;
        }
        let (mut done, mut first) = (0, Some(0).filter(|_| !self.steps.is_empty()));
        for value in values.iter().map(Some).chain([None]) {
            let between = &bytes[done..value.map_or(bytes.len(), |(span, _)| span.start)];
            done = value.map_or(done, |(span, _)| span.end);
            let tried: Vec<usize> = std::iter::successors(first, |at| self.steps[*at].other).collect();
            if let Some(known) = tried.iter().find(|at| self.steps[**at].between == between) {
                first = if let Then::Value(next, _) = self.steps[*known].then { Some(next) } else { None };
                continue;
            }
            // From here on the record is unlike all before it, so its steps follow each other.
            let own = self.steps.len();
            tried.last().into_iter().for_each(|last| self.steps[*last].other = Some(own));
            let then = match value {
                Some((_, wanted)) => Then::Value(own + 1, wanted.first().copied()),
                None => Then::End((0..self.unseen.len()).filter(|at| columns.binary_search(at).is_err()).collect()),
            };
            self.steps.push(Step { between, then, length: UsualLength::FIRST.into(), other: None });
            first = None;
        }
    }

    /// Fills the record and counts its fields. After `None` the record holds anything, and nothing was counted.
    #[inline(always)]
    pub fn read(
        &mut self,
        bytes: &'a [u8],
        (columns, calendar): (&[Column], &Calendar),
        record: &mut [Value<'a>],
        presence: &mut [u64],
    ) -> Option<()> {
        let (mut step, mut at) = (self.steps.first()?, 0);
        let lacking = loop {
            let start = at + step.between.len();
            if bytes.get(at..start).is_some_and(|found| are_same(found, step.between)) {
                match &step.then {
                    Then::End(lacking) if start == bytes.len() => break lacking,
                    Then::Value(next, wanted)
                        if let Some((seen, end)) = scan(bytes, start, wanted.is_some(), &step.length) =>
                    {
                        if let Some(at) = *wanted {
                            put(&mut record[at], seen, &mut self.shortcuts[at], &columns[at], calendar)?;
                        }
                        (step, at) = (&self.steps[*next], end);
                        continue;
                    }
                    _ => {}
                }
            }
            step = &self.steps[step.other?];
        };
        for at in lacking.iter().copied() {
            put(&mut record[at], self.unseen[at], &mut self.shortcuts[at], &columns[at], calendar)?;
        }
        presence[..columns.len()].iter_mut().for_each(|count| *count += 1);
        lacking.iter().for_each(|at| presence[*at] -= u64::from(matches!(self.unseen[*at], Seen::Absent)));
        self.hits += 1;
        Some(())
    }
}

/// Each arm writes to `into` itself, since a value that is moved soon after it was made stalls the processor.
#[inline(always)]
fn put<'a>(
    into: &mut Value<'a>,
    seen: Seen<'a>,
    shortcut: &mut Shortcut,
    column: &Column,
    calendar: &Calendar,
) -> Option<()> {
    // SAFETY: all bytes of a `Plain` have been found to be ASCII.
    let plain = |text| Value::Text(unsafe { str::from_utf8_unchecked(text) }.into());
    if !matches!(into, Value::Text(Cow::Borrowed(_)) | Value::Int(_) | Value::Time(_)) {
        *into = Value::Null;
    }
    // What it has now owns nothing, so no call need come between making the new value and writing it.
    let mut set = |value| std::mem::forget(std::mem::replace(into, value));
    match (seen, shortcut) {
        (Seen::Absent | Seen::Null, _) => set(Value::Null),
        (Seen::Plain(text), Shortcut::Text) => set(plain(text)),
        (Seen::Plain(text), Shortcut::TextId) if !may_have_lost_digits(text) => set(plain(text)),
        (Seen::Integer(number, _), Shortcut::Int) => set(Value::Int(number)),
        (Seen::Plain(text), Shortcut::Timestamp(last)) => match column.format.usual_instant(text, calendar, last) {
            Some(time) => set(Value::Time(time)),
            None => set(convert(seen, column, calendar)?),
        },
        (Seen::Plain(text), Shortcut::Date) if let Some(day) = column.format.usual_day(text) => set(Value::Date(day)),
        (Seen::Integer(_, text) | Seen::Fraction(text), Shortcut::Decimal(precision, scale))
            if let Some(number) = usual_decimal(text, *precision, *scale) =>
        {
            set(Value::Decimal(number))
        }
        _ => set(convert(seen, column, calendar)?),
    }
    Some(())
}

/// As the general reader does it.
fn convert<'a>(seen: Seen<'a>, column: &Column, calendar: &Calendar) -> Option<Value<'a>> {
    let text = match seen {
        Seen::Absent | Seen::Null => None,
        Seen::Plain(text) | Seen::Integer(_, text) | Seen::Fraction(text) => Some(str::from_utf8(text).ok()?.into()),
        Seen::Other(text) => {
            let mut json = Jiter::new(text);
            json.peek().and_then(|kind| read_text(&mut json, kind)).ok()?.ok()?
        }
    };
    let Some(text) = text else { return Some(Value::Null) };
    match column.read(text, &column.format, calendar) {
        Ok(Reading::Value(value)) => Some(value),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::super::{Decoder, Layout, Parts};
    use super::*;

    const VALUES: &str = r#"0|7|42|-3|007|1.50|1e2|1.|123456789012345678|9223372036854775808|null|true|nul|""|"a"|"7"|"é"|"a\"b"
        |"\ud800"|"undefined"|"2026-03-01T10:00:00.5Z"|"2026-02-30T10:00:00Z"|"2026-03-01 10:00:00"|[]|[1,{"n":2}]|{}|{"n":1}| 5
        |NaN|"NA"|4.52E+16|"{\"n\":3}"|"{"|[{"n":4}]|false|tru|0.5|00.5|999.99|1000.5|1.505|1.5e1|1.5.
        |"2026-03-01"|"2026-02-29"|"0000-01-01"|"2026-03-01T10:00:60Z"|"2026-03-01T10:00:59.123Z"|"2026-03-01T10:00:00.12xZ""#;

    fn record(rng: &mut Rng, layout: u64) -> Vec<u8> {
        let (mut fixed, values) =
            (Rng::with_seed(layout), Vec::from_iter(VALUES.split('|').map(str::trim_end).chain(["5 ", "\"a\"\n"])));
        let usual = [
            ("n", "7"),
            ("t", "\"a\""),
            ("at", "\"2026-03-01T10:00:00Z\""),
            ("p", "1.5"),
            ("x", "null"),
            ("w", "2"),
            ("on", "\"2024-02-29\""),
        ];
        let mut fields = |rng: &mut Rng, count| {
            let field = |_| {
                let (name, value) = usual[fixed.usize(..usual.len())];
                let value = if rng.u8(..6) == 0 { values[rng.usize(..values.len())] } else { value };
                format!("\"{name}\":{}{value}", [" ", ""][fixed.usize(..2)])
            };
            Vec::from_iter((0..count).map(field)).join(",")
        };
        let mut text = format!("{{{},\"in\":{{{}}}}}", fields(rng, 3), fields(rng, 2)).into_bytes();
        match (rng.u8(..12), rng.usize(..text.len())) {
            (0, at) => text[at] = rng.u8(..),
            (1, at) => text.truncate(at),
            (2, at) => text.insert(at + 1, b"} 0\\"[rng.usize(..4)]),
            _ => {}
        }
        text
    }

    #[test]
    fn only_a_record_that_may_be_connects_wrapper_is_never_learned() {
        let columns = [Column::new("n", Type::Int)];
        for (record, hits) in [(r#"{"schema":"v1","n":1}"#, 1), (r#"{"schema":null,"payload":7}"#, 0)] {
            let mut decoder = Decoder::new(&columns, &Layout::Json, Calendar::UTC, None);
            for _ in 0..2 {
                decoder.decode(Parts::of(record.as_bytes()), &mut [Value::Null, Value::Null]);
            }
            assert_eq!(decoder.template.hits, hits, "{record}");
        }
    }

    #[test]
    fn a_record_reads_the_same_after_others_as_alone() {
        let column = |name: &str, of: &str| Column::new(name, of.parse().unwrap());
        let columns = [
            Column { paths: vec!["in.n".into(), "n".into()], ..column("n", "int64") },
            Column { non_keys: vec!["undefined".into(), "0".into()], ..column("w", "int64") },
            Column { is_id: true, ..column("t", "string") },
            Column { paths: vec!["in.x.n".into(), "in.x[0].n".into()], ..column("deep", "int64") },
            column("at", "timestamp"),
            column("on", "date"),
            column("in.p", "decimal(5,2)"),
        ];
        let (calendar, mut hits) = (Calendar::new(chrono_tz::Asia::Tokyo), 0);
        let new_decoder = || Decoder::new(&columns, &Layout::Json, calendar, None);
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let records = Vec::from_iter((0..100).map(|at| record(&mut rng, seed + at % 3)));
            let (mut decoder, mut presence) = (new_decoder(), vec![0; columns.len() + 1]);
            for record in &records {
                let mut fresh = new_decoder();
                let [after, alone] = [&mut decoder, &mut fresh].map(|decoder| {
                    let mut values = vec![Value::Null; columns.len() + 1];
                    (decoder.decode(Parts::of(record), &mut values), values, decoder.words.clone())
                });
                presence.iter_mut().zip(&fresh.presence).for_each(|(sum, more)| *sum += more);
                assert_eq!((after, &decoder.presence), (alone, &presence), "{}", record.escape_ascii());
            }
            hits += decoder.template.hits;
        }
        assert!(hits > 5000, "{hits}");
    }
}
