//! `dedupe`: an id counts once per key and period.
//!
//! Of an event's copies the earliest counts, and of those equally early the one with the greater metric values.
//! That does not depend on the order of arrival, so a better copy can take the place of one that was counted before.
//!
//! A stored event is a version byte, its time as zigzagged LEB128, and its accumulator row.

use std::cmp::Ordering;

use anyhow::{Context, Result};

pub use super::route::EventId;
use super::route::RoutedRows;
use super::{Cumulative, accumulators::DAMAGED};
use crate::aggregate::Accumulator;
use crate::aggregate::shape::{AccumulatorRow, Shape, put_word, take_word};
use crate::{calendar::Instant, model::key::Key, period::Period};

const EVENT_VERSION: u8 = 1;

/// One copy of an event, as far as the tables are concerned.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub time: Instant,
    pub row: AccumulatorRow<'a>,
}

impl<'a> Event<'a> {
    /// Whether this copy counts instead of `other`.
    pub fn beats(self, other: Event<'_>, model: &Cumulative) -> bool {
        // States can differ where their results do not, as two sets of one value do.
        let by_states = model.shape.compare(self.row, other.row);
        if self.time != other.time || by_states.is_eq() {
            return self.time < other.time;
        }
        let orders = model.stored().map(|metric| {
            let (ours, theirs) =
                (metric.result(self.row).unwrap_or_default(), metric.result(other.row).unwrap_or_default());
            ours.compare(&theirs).unwrap_or(theirs.is_null().cmp(&ours.is_null()))
        });
        orders.fold(Ordering::Equal, Ordering::then).then(by_states).is_gt()
    }

    /// Replaces `bytes` by its stored form.
    pub fn encode(self, shape: &Shape, bytes: &mut Vec<u8>) {
        bytes.clear();
        bytes.push(EVENT_VERSION);
        put_word(bytes, self.time.0 as u64);
        shape.put(bytes, self.row);
    }

    /// `words` has the shape's width, and is filled.
    pub fn decode(shape: &Shape, bytes: &'a [u8], words: &'a mut [u64]) -> Result<Self> {
        let mut rest = bytes.strip_prefix(&[EVENT_VERSION]).context(DAMAGED)?;
        let time = Instant(take_word(&mut rest).context(DAMAGED)? as i64);
        let row = shape.take(bytes, &mut rest, words).filter(|_| rest.is_empty());
        Ok(Self { time, row: row.context(DAMAGED)? })
    }
}

/// Of an event as a row of a block: its time and the halves of its id, and then the model's metrics.
pub fn event_shape(metrics: &Shape) -> Shape {
    Shape::new([Accumulator::Count; 3].into_iter().chain(metrics.parts.iter().map(|(_, accumulator)| *accumulator)))
}

impl<'a> Event<'a> {
    /// As a row of the [`event_shape`], whose words go in `words`.
    pub fn to_row<'w>(self, EventId(id): EventId, words: &'w mut Vec<u64>) -> AccumulatorRow<'w>
    where
        'a: 'w,
    {
        let id = u128::from_be_bytes(id);
        words.clear();
        words.extend([self.time.0 as u64, (id >> 64) as u64, id as u64].iter().chain(self.row.words));
        AccumulatorRow { words, ..self.row }
    }

    /// Undoes [`Self::to_row`].
    pub fn from_row(row: AccumulatorRow<'a>) -> (EventId, Self) {
        let id = EventId((u128::from(row.words[1]) << 64 | u128::from(row.words[2])).to_be_bytes());
        (id, Self { time: Instant(row.words[0] as i64), row: row.skip(3) })
    }
}

/// The records of a batch that have one period, key and id.
pub struct Copies<'a> {
    pub period: Period,
    pub key: Key<'a>,
    pub id: EventId,
    rows: &'a RoutedRows,
    order: &'a [Entry],
}

/// A record's period, its key's tag, and its index.
type Entry = (Period, u64, u32);

impl<'a> Copies<'a> {
    /// How many copies there are.
    pub fn count(&self) -> u64 {
        self.order.len() as u64
    }

    /// Each copy.
    pub fn events(&self, shape: &Shape) -> impl Iterator<Item = Event<'a>> {
        let rows = self.rows;
        let event = move |at: usize| Event { time: rows.ids[at].1, row: rows.row(shape, at) };
        self.order.iter().map(move |(_, _, at)| event(*at as usize))
    }

    /// The copy that counts.
    pub fn best(&self, model: &Cumulative) -> Event<'a> {
        let best = self.events(&model.shape).reduce(|best, copy| if copy.beats(best, model) { copy } else { best });
        best.expect("there is at least one")
    }
}

/// Hands `take` each event's copies, ascending by period, key and id.
pub fn for_each_event(rows: &RoutedRows, mut take: impl FnMut(Copies<'_>) -> Result<()>) -> Result<()> {
    let identity = |(_, _, at): &Entry| (rows.keys.get(*at as usize), rows.ids[*at as usize].0);
    let mut order: Vec<Entry> =
        (0..).zip(&rows.periods).map(|(at, period)| (*period, rows.keys.get(at as usize).tag, at)).collect();
    order.sort_unstable_by_key(|(period, tag, _)| (*period, *tag));
    for same_tag in order.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)) {
        same_tag.sort_unstable_by_key(identity);
        for order in same_tag.chunk_by(|a, b| identity(a) == identity(b)) {
            let (key, id) = identity(&order[0]);
            take(Copies { period: order[0].0, key, id, rows, order })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Value;

    #[test]
    fn the_stored_forms_never_change() {
        let counts = |width| Shape::new(vec![crate::aggregate::Accumulator::Count; width]);
        let (event, mut stored) =
            (Event { time: Instant(-1), row: AccumulatorRow::plain(&[300, u64::MAX - 1]) }, Vec::new());
        event.encode(&counts(2), &mut stored);
        assert_eq!(stored, [1, 1, 0xD8, 4, 3]);
        let mut words = [0; 2];
        let decoded = Event::decode(&counts(2), &stored, &mut words).unwrap();
        assert_eq!((decoded.time, decoded.row.words), (event.time, event.row.words));
        assert!([1, 3].iter().all(|width| Event::decode(&counts(*width), &stored, &mut vec![0; *width]).is_err()));

        let id = |value| u128::from_be_bytes(EventId::of(&value).0);
        assert_eq!(
            [Value::Null, Value::text(""), Value::Int(0), Value::Int(-1)].map(id),
            [0, 0, 1 << 64, (1 << 65) - 1]
        );
        assert_eq!(id(Value::text("e1")), 0xB7115C6703754B2F1F7E24023B50EAEF);
    }
}
