//! `dedupe`: an id counts once per key and day.
//!
//! Of an event's copies the earliest counts, and of those equally early the one with the greater metric values.
//! That does not depend on the order of arrival, so a better copy can take the place of one that was counted before.
//!
//! A stored event is a version byte, its time, and its accumulator words, as zigzagged LEB128.

use std::cmp::Ordering;

use anyhow::{Context, Result};

use super::Metric;
use super::cells::DAMAGED;
use super::route::Cells;
use crate::calendar::{Day, Instant};
use crate::leb128::{put_number, take_number};
use crate::model::key::Key;
use crate::value::Value;

const EVENT_VERSION: u8 = 1;

/// An int64 id itself, or 127 bits of a text's hash. Stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct EventId(pub [u8; 16]);

impl EventId {
    /// For a null or empty id.
    pub const NONE: Self = Self([0; 16]);

    #[inline]
    pub fn of(value: &Value<'_>) -> Self {
        let bits = match value {
            Value::Int(number) => 1 << 64 | u128::from(*number as u64),
            Value::Text(text) if !text.is_empty() => 1 << 127 | xxhash_rust::xxh3::xxh3_128(text.as_bytes()),
            _ => 0,
        };
        Self(bits.to_be_bytes())
    }
}

/// One copy of an event, as far as the tables are concerned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event<'a> {
    pub time: Instant,
    pub words: &'a [u64],
}

impl<'a> Event<'a> {
    /// Whether this copy counts instead of `other`.
    pub fn beats(self, other: Event<'_>, metrics: &[Metric]) -> bool {
        if self.time != other.time || self.words == other.words {
            return self.time < other.time;
        }
        let mut at = 0;
        let orders = metrics.iter().map(|metric| {
            let [ours, theirs] = [self.words, other.words].map(|words| metric.result(&words[at..]).unwrap_or_default());
            at += metric.accumulator.width();
            ours.compare(&theirs).unwrap_or(theirs.is_null().cmp(&ours.is_null()))
        });
        orders.fold(Ordering::Equal, Ordering::then).is_gt()
    }

    pub fn encode(self, bytes: &mut Vec<u8>) {
        bytes.clear();
        bytes.push(EVENT_VERSION);
        for word in [self.time.0 as u64].iter().chain(self.words) {
            put_number(bytes, word << 1 ^ (*word as i64 >> 63) as u64);
        }
    }

    /// `words` has the length that the model's accumulators need, and is filled.
    pub fn decode(mut bytes: &[u8], words: &'a mut [u64]) -> Result<Self> {
        let mut decode = || {
            bytes.split_off_first().filter(|version| **version == EVENT_VERSION)?;
            let mut next = || take_number(&mut bytes).map(|zigzag| zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
            let time = Instant(next()? as i64);
            words.iter_mut().try_for_each(|word| next().map(|found| *word = found))?;
            bytes.is_empty().then_some(time)
        };
        Ok(Self { time: decode().context(DAMAGED)?, words })
    }
}

/// The records of a batch that have one day, key and id.
pub struct Copies<'a> {
    pub day: Day,
    pub key: Key<'a>,
    pub id: EventId,
    cells: &'a Cells,
    order: &'a [Entry],
}

/// A record's day, its key's tag, and its index.
type Entry = (Day, u64, u32);

impl<'a> Copies<'a> {
    pub fn count(&self) -> u64 {
        self.order.len() as u64
    }

    pub fn events(&self) -> impl Iterator<Item = Event<'a>> {
        let Cells { words, ids, .. } = self.cells;
        let width = words.len() / ids.len();
        let event = move |at: usize| Event { time: ids[at].1, words: &words[at * width..][..width] };
        self.order.iter().map(move |(_, _, at)| event(*at as usize))
    }

    pub fn best(&self, metrics: &[Metric]) -> Event<'a> {
        let best = self.events().reduce(|best, copy| if copy.beats(best, metrics) { copy } else { best });
        best.expect("there is at least one")
    }
}

/// Hands `take` each event's copies, ascending by day, key and id.
pub fn for_each_event(cells: &Cells, mut take: impl FnMut(Copies<'_>) -> Result<()>) -> Result<()> {
    let identity = |(_, _, at): &Entry| (cells.keys.get(*at as usize), cells.ids[*at as usize].0);
    let mut order: Vec<Entry> =
        (0..).zip(&cells.days).map(|(at, day)| (*day, cells.keys.get(at as usize).tag, at)).collect();
    order.sort_unstable_by_key(|(day, tag, _)| (*day, *tag));
    for same_tag in order.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)) {
        same_tag.sort_unstable_by_key(identity);
        for order in same_tag.chunk_by(|a, b| identity(a) == identity(b)) {
            let (key, id) = identity(&order[0]);
            take(Copies { day: order[0].0, key, id, cells, order })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_forms_never_change() {
        let (event, mut stored) = (Event { time: Instant(-1), words: &[300, u64::MAX - 1] }, Vec::new());
        event.encode(&mut stored);
        assert_eq!(stored, [1, 1, 0xD8, 4, 3]);
        assert_eq!(Event::decode(&stored, &mut [0; 2]).unwrap(), event);
        assert!([1, 3].iter().all(|width| Event::decode(&stored, &mut vec![0; *width]).is_err()));

        let id = |value| u128::from_be_bytes(EventId::of(&value).0);
        assert_eq!(
            [Value::Null, Value::text(""), Value::Int(0), Value::Int(-1)].map(id),
            [0, 0, 1 << 64, (1 << 65) - 1]
        );
        assert_eq!(id(Value::text("e1")), 0xB7115C6703754B2F1F7E24023B50EAEF);
    }
}
