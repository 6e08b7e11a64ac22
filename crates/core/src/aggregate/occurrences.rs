//! The periods in which a metric occurred, in brief. A lifetime aggregate has this in place of the periods themselves.

use super::shape::{put_word, span, take_word};
use super::{Aggregate, Call, Input, State};
use crate::period::Period;
use crate::value::Value;

/// Of one metric and key, over some whole periods.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Occurrences<Latest = Vec<u8>> {
    /// The periods before this one were not taken in.
    pub known_from: Period,
    /// What is right all the same, because an import stated it: the bits [`Self::FIRST`] and so on.
    pub stated: u8,
    /// `Period::MIN` if it never occurred, as is `last`.
    pub first: Period,
    pub last: Period,
    pub count: i32,
    /// The periods in a row that end with `last`.
    pub streak: i32,
    /// Its value in `last`. As it is stored, that is a cell.
    pub latest: Latest,
}

/// The periods in which one id was active, and the occurrences in them.
pub(crate) type Occurring = (std::ops::RangeInclusive<Period>, Occurrences);

impl<Latest> Occurrences<Latest> {
    /// Takes in a later period. The caller then sets `latest`.
    #[inline]
    pub fn occur(&mut self, period: Period) {
        self.streak = if self.last + 1 == period { self.streak + 1 } else { 1 };
        self.first = if self.first == Period::MIN { period } else { self.first };
        (self.last, self.count) = (period, self.count + 1);
    }

    /// The same, with that value in another form.
    pub fn with_latest<Other>(&self, latest: Other) -> Occurrences<Other> {
        let Self { known_from, stated, first, last, count, streak, .. } = *self;
        Occurrences { known_from, stated, first, last, count, streak, latest }
    }
}

impl Occurrences {
    pub const FIRST: u8 = 1;
    pub const LAST: u8 = 2;
    pub const COUNT: u8 = 4;
    pub const STREAK: u8 = 8;
    pub const LATEST: u8 = 16;

    pub const NONE: Self = Self::unknown_before(Period::MIN);

    pub const fn unknown_before(known_from: Period) -> Self {
        Self { known_from, stated: 0, first: Period::MIN, last: Period::MIN, count: 0, streak: 0, latest: Vec::new() }
    }

    /// Takes in the periods just before or after its own.
    pub fn join(&mut self, mut later: Self) {
        // Only the earliest can lack periods.
        let order = |one: &Self| (one.known_from == Period::MIN, one.last);
        if order(&later) < order(self) {
            std::mem::swap(self, &mut later);
        }
        if later.last == Period::MIN {
            return;
        }
        let is_one_streak = later.streak == later.count && self.last.0.wrapping_add(1) == later.first.0;
        self.streak = later.streak.wrapping_add(if is_one_streak { self.streak } else { 0 });
        self.first = if self.first == Period::MIN { later.first } else { self.first };
        (self.last, self.count, self.latest) = (later.last, self.count.wrapping_add(later.count), later.latest);
    }

    /// Those of a key, from those of its ids, which ascend by their first periods and all lie before `end`. Where two
    /// overlap, it is not known which periods they share. A test of a whole period then tells nothing.
    pub fn of_parts(mut parts: Vec<Occurring>, is_test: bool, end: Period) -> Self {
        let is_whole = |(_, part): &Occurring| part.known_from == Period::MIN;
        if !is_test {
            parts.retain(|part| part.1.last != Period::MIN || !is_whole(part));
            parts
                .iter_mut()
                .filter(|part| is_whole(part))
                .for_each(|(periods, part)| *periods = part.first..=part.last);
            parts.sort_by_key(|(periods, _)| *periods.start());
        }
        if parts.windows(2).all(|pair| pair[0].0.end() < pair[1].0.start() && is_whole(&pair[1])) {
            return parts
                .into_iter()
                .map(|(_, part)| part)
                .reduce(|mut all, later| (all.join(later), all).1)
                .unwrap_or(Self::NONE);
        }
        let mut all = Self::unknown_before(end);
        if !is_test && parts.iter().all(is_whole) {
            parts.sort_by_key(|(_, part)| part.last);
            let [.., (_, before), (_, latest)] = &parts[..] else { unreachable!("one part overlaps no other") };
            all.first = parts.iter().map(|(_, part)| part.first).fold(Period::MAX, Period::min);
            (all.last, all.latest) = (latest.last, latest.latest.clone());
            all.stated = Self::FIRST | Self::LAST | if before.last < latest.last { Self::LATEST } else { 0 };
        }
        all
    }

    pub fn decode(mut bytes: &[u8]) -> Self {
        let [known_from, stated, first, last, count, streak] =
            [(); 6].map(|()| take_word(&mut bytes).unwrap_or(0) as i32);
        let [known_from, first, last] = [known_from, first, last].map(Period);
        Self { known_from, stated: stated as u8, first, last, count, streak, latest: bytes.to_vec() }
    }

    fn encode(&self, bytes: &mut Vec<u8>) {
        let numbers = [self.known_from.0, self.stated.into(), self.first.0, self.last.0, self.count, self.streak];
        numbers.into_iter().for_each(|number| put_word(bytes, i64::from(number) as u64));
        bytes.extend_from_slice(&self.latest);
    }

    /// Appends it to an accumulator row, as a state of [`Stored`].
    pub fn append(&self, fingerprint: i64, words: &mut Vec<u64>, carried: &mut Vec<u8>) {
        let start = carried.len();
        self.encode(carried);
        words.extend([fingerprint as u64, span(carried, start)]);
    }
}

/// Its state is the metric's fingerprint, and the [`Occurrences`]. No function has it.
#[derive(Debug)]
pub(crate) struct Stored;

impl Aggregate for Stored {
    fn code(&self) -> u8 {
        16
    }

    fn add(&self, _: Input<'_>, _: &mut Vec<u8>) -> i64 {
        unreachable!("it is made of periods, and not of records")
    }

    fn merge(&self, _: &mut i64, bytes: &mut Vec<u8>, (_, other): State<'_>) {
        let mut all = Occurrences::decode(bytes);
        all.join(Occurrences::decode(other));
        bytes.clear();
        all.encode(bytes);
    }

    fn finish<'a>(&self, _: State<'a>, _: &Call) -> Option<Value<'a>> {
        None
    }
}
