//! A metric's `by`: a map from texts to the states of any other aggregate.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::shape::{put_word, take_words};
use super::{Accumulator, Aggregate, Call, Input, MAX_VALUES, Single, State, entries};
use crate::leb128::{put_bytes, put_with};
use crate::value::Value;

/// A map's code is that of its values' aggregate, with this set.
pub(super) const CODE_BIT: u8 = 0x80;

/// The most entries in one map. Past it the result is null.
pub(crate) const MAX_TEXTS: usize = 100_000;

/// Its entries are the texts, each with a settled state: packed words, or a number and then bytes.
#[derive(Debug)]
struct By(Accumulator);

static MAPS: LazyLock<Vec<By>> = LazyLock::new(|| Accumulator::listed().map(By).collect());

/// The accumulator of maps to the states of `inner`.
pub(super) fn of(inner: Accumulator) -> Accumulator {
    Accumulator::Variable(MAPS.iter().find(|map| map.0 == inner).expect("every accumulator is listed"))
}

/// Undoes [`of`].
pub(super) fn inner(map: Accumulator) -> Option<Accumulator> {
    Accumulator::from_code(map.code().checked_sub(CODE_BIT)?)
}

/// The state of `inner` in an entry's payload.
#[inline]
pub(crate) fn state(inner: Accumulator, payload: &[u8]) -> Single<'_> {
    By(inner).decode(payload)
}

impl By {
    #[inline(always)]
    fn decode<'a>(&self, mut payload: &'a [u8]) -> Single<'a> {
        let words = take_words(&mut payload, self.0.variable().map_or(self.0.width(), |_| 1));
        Single { words, bytes: payload }
    }
}

impl entries::Entries for By {
    const MOST: usize = MAX_TEXTS;

    #[inline]
    fn combine(&self, payloads: &[&[u8]], bytes: &mut Vec<u8>) -> usize {
        let (mut first, others) = (self.decode(payloads[0]), payloads[1..].iter().map(|payload| self.decode(payload)));
        let Some(inner) = self.0.variable() else {
            others.for_each(|other| self.0.combine(&mut first.words, &other.words));
            first.words[..self.0.width()].iter().for_each(|word| put_word(bytes, *word));
            return 0;
        };
        let (mut number, mut merged) = (first.variable().0, Cow::from(first.bytes));
        others.for_each(|other| inner.merge(&mut number, merged.to_mut(), other.variable()));
        let (number, settled) = inner.settle((number, &merged));
        put_word(bytes, number as u64);
        bytes.extend_from_slice(&settled);
        inner.weight((number, &settled)).min(MAX_VALUES + 1)
    }

    #[inline]
    fn payload_weight(&self, payload: &[u8]) -> usize {
        self.0.variable().map_or(0, |inner| inner.weight(self.decode(payload).variable()).min(MAX_VALUES + 1))
    }
}

impl Aggregate for By {
    fn code(&self) -> u8 {
        CODE_BIT | self.0.code()
    }

    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64 {
        put_bytes(bytes, input.by.as_bytes());
        put_with(bytes, |bytes| match self.0.variable() {
            None => self.0.pack(input.value)[..self.0.width()].iter().for_each(|word| put_word(bytes, *word)),
            Some(inner) => {
                let (start, number) = (bytes.len(), inner.add(input, bytes));
                let length = bytes.len() - start;
                put_word(bytes, number as u64);
                bytes[start..].rotate_left(length);
            }
        });
        0
    }

    fn merge(&self, number: &mut i64, bytes: &mut Vec<u8>, other: State<'_>) {
        entries::merge(self, number, bytes, other);
    }

    fn merge_into(&self, own: State<'_>, other: State<'_>, bytes: &mut Vec<u8>) -> i64 {
        entries::merge_into(self, own, other, bytes)
    }

    fn merge_all(&self, states: &[State<'_>], bytes: &mut Vec<u8>) -> i64 {
        entries::merge_all(self, states, bytes)
    }

    fn finish<'a>(&self, state: State<'a>, call: &Call) -> Option<Value<'a>> {
        let (bytes, each) =
            (entries::settled(self, state)?, Call { accumulator: self.0, of: call.of.element(), ..*call });
        let entry = |(text, payload)| {
            Some((String::from_utf8_lossy(text).into_owned(), each.finish_single(&self.decode(payload))?.to_static()))
        };
        entries::iter(&bytes).map(entry).collect::<Option<Vec<_>>>().map(Value::map)
    }

    fn settle<'a>(&self, state: State<'a>) -> (i64, Cow<'a, [u8]>) {
        entries::settle(self, state)
    }

    fn grows(&self) -> bool {
        true
    }
}
