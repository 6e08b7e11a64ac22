//! Merges logged rows into one for each key and period.
//!
//! They are first dealt out by bucket. A bucket's keys then stay in the processor's cache, however many there are in
//! all, and one search for each row serves both the merging and the first-seen index.

use std::collections::BTreeMap;

use super::accumulators::{AccumulatorTable, put_header};
use super::alias::active_in;
use super::row_log::{KeyedRows, RowLog, count_rows, take_row};
use crate::aggregate::State;
use crate::aggregate::shape::{AccumulatorRow, RowWriter, Shape, States};
use crate::leb128::put_with;
use crate::model::key::BUCKETS;
use crate::model::key_slots::KeySlots;
use crate::period::Period;
use crate::short::append;

/// So many of a key's rows are merged at once, which bounds the memory for it.
const ROWS_AT_ONCE: usize = 16 << 10;

/// Of a row with a variable state: its key's slot, and its length and address.
pub(super) type SortedRow = (u32, u32, usize);

/// The rows of some periods, by bucket. The periods ascend in each.
pub struct Buckets {
    pub periods: Vec<Period>,
    rows: Vec<KeyedRows>,
}

impl Buckets {
    /// Takes the first logs off: one, and as many more as fit in so many bytes. `None` if there are none.
    pub fn take(logs: &mut BTreeMap<Period, RowLog>, most_bytes: usize) -> Option<Self> {
        let mut taken = vec![logs.pop_first()?];
        let mut bytes = taken[0].1.allocated;
        while let Some(next) = logs.first_entry().filter(|next| bytes + next.get().allocated <= most_bytes) {
            bytes += taken.push_mut(next.remove_entry()).1.allocated;
        }
        let mut rows = Vec::from_iter((0..BUCKETS).map(|_| KeyedRows::default()));
        rows.iter_mut().for_each(|rows| rows.bytes.reserve(bytes / BUCKETS * 9 / 8));
        let periods = taken.iter().map(|(period, _)| *period).collect();
        for (period, log) in taken {
            let starts: [usize; BUCKETS] = std::array::from_fn(|bucket| rows[bucket].bytes.len());
            for chunk in log.chunks {
                let (mut rest, mut whole) = (&chunk[..], &chunk[..]);
                while let Some((key, _)) = take_row(&mut rest) {
                    append(&mut rows[usize::from(key.bucket())].bytes, &whole[..whole.len() - rest.len()]);
                    whole = rest;
                }
            }
            let filled = rows.iter_mut().zip(starts).filter(|(rows, start)| rows.bytes.len() > *start);
            filled.for_each(|(rows, start)| rows.mark(period, start));
        }
        Some(Self { periods, rows })
    }

    /// Each bucket that has rows, with those.
    pub fn into_filled(self) -> impl Iterator<Item = (u8, KeyedRows)> {
        (0..=u8::MAX).zip(self.rows).filter(|(_, rows)| !rows.bytes.is_empty())
    }
}

/// Merges one bucket after another.
pub struct Merger<'s> {
    shape: &'s Shape,
    keys: KeySlots,
    /// By slot: how many periods had been merged when it last had a row.
    seen_at: Vec<u32>,
    merged_periods: u32,
    /// The slots that have a row in the period at hand, and room for all others and one more.
    active: Vec<u32>,
    /// By slot, what its rows of that period come to. Empty if the shape has a variable state.
    words: Vec<u64>,
}

impl<'s> Merger<'s> {
    /// For rows of this shape.
    pub fn new(shape: &'s Shape) -> Self {
        Self { shape, keys: KeySlots::new(0), seen_at: vec![], merged_periods: 0, active: vec![], words: vec![] }
    }

    fn start_bucket(&mut self) {
        (self.keys, self.merged_periods) = (KeySlots::new(self.keys.count() * 3 / 2), 0);
        self.seen_at.clear();
        self.words.clear();
        self.active = vec![0];
    }

    /// Hands `take` the block of each of one bucket's periods. Returns the first-seen index of those from `counts_from`
    /// on, for which `new_index` makes an empty one with room for so many keys.
    pub fn blocks<E>(
        &mut self,
        bucket: &KeyedRows,
        (counts_from, new_index): (Period, impl FnOnce(usize) -> AccumulatorTable),
        mut take: impl FnMut(Period, &[u8]) -> Result<(), E>,
    ) -> Result<AccumulatorTable, E> {
        self.start_bucket();
        let (mut body, mut block, mut activity) = (Vec::new(), Vec::new(), Vec::new());
        for (period, rows) in bucket.runs() {
            let count = self.merge::<false>(rows, &mut body);
            block.clear();
            put_header(&mut block, self.shape, count);
            block.append(&mut body);
            take(period, &block)?;
            if period >= counts_from {
                activity.resize(self.keys.count(), [0; 3]);
                let [own, _, bit] = active_in(period);
                for slot in &self.active[..count] {
                    let [first, _, bits] = activity[*slot as usize];
                    activity[*slot as usize] = [if bits == 0 { own } else { first }, own, bits | bit];
                }
            }
        }
        let mut index = new_index(activity.len());
        for (slot, words) in activity.iter().enumerate().filter(|(_, [.., bits])| *bits != 0) {
            index.add(self.keys.key(slot), AccumulatorRow::plain(words));
        }
        Ok(index)
    }

    /// Appends one bucket's rows, with one for each key and period.
    pub(super) fn append_merged(&mut self, bucket: &KeyedRows, merged: &mut KeyedRows) {
        self.start_bucket();
        for (period, rows) in bucket.runs() {
            merged.mark(period, merged.bytes.len());
            self.merge::<true>(rows, &mut merged.bytes);
        }
    }

    /// Appends each key of one period's rows, and what its rows come to. Returns the number of keys.
    fn merge<const WITH_LENGTHS: bool>(&mut self, rows: &[u8], merged: &mut Vec<u8>) -> usize {
        #[inline(always)]
        fn put_row(with_length: bool, bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
            if with_length { put_with(bytes, write) } else { write(bytes) }
        }
        let (shape, width) = (self.shape, self.shape.width);
        if shape.variable.is_empty() {
            let mut words = std::mem::take(&mut self.words);
            let count = self.note_each(rows, |slot, row| {
                if words.len() == slot * width {
                    words.resize(words.len() + width, 0);
                }
                shape.add_stored(&mut words[slot * width..][..width], row);
            });
            for slot in self.active[..count].iter().map(|slot| *slot as usize) {
                self.keys.key(slot).put_with_length(merged);
                let own = &mut words[slot * width..][..width];
                put_row(WITH_LENGTHS, merged, |bytes| {
                    own.iter_mut().for_each(|word| bytes.packed(&[std::mem::take(word)]))
                });
            }
            self.words = words;
            return count;
        }
        let (mut all, mut scratch) = (Vec::<SortedRow>::with_capacity(count_rows(rows)), Scratch::default());
        let count = self.note_each(rows, |slot, row| all.push((slot as u32, row.len() as u32, row.as_ptr().addr())));
        all.sort_unstable_by_key(|(slot, _, address)| (*slot, *address));
        let row_at = |&(_, length, address): &SortedRow| &rows[address - rows.as_ptr().addr()..][..length as usize];
        for own in all.chunk_by(|a, b| a.0 == b.0) {
            self.keys.key(own[0].0 as usize).put_with_length(merged);
            put_row(WITH_LENGTHS, merged, |bytes| match own {
                [only] => append(bytes, row_at(only)),
                _ => merge_variable(shape, own.iter().map(row_at), &mut scratch, bytes),
            });
        }
        count
    }

    /// Hands `take` each row of one period after its key's slot, and lists the active slots. Returns their number.
    #[inline(always)]
    fn note_each<'r>(&mut self, mut rows: &'r [u8], mut take: impl FnMut(usize, &'r [u8])) -> usize {
        self.merged_periods += 1;
        let mut count = 0;
        while let Some((key, row)) = take_row(&mut rows) {
            let (slot, is_new) = self.keys.add(key);
            if is_new {
                self.seen_at.push(0);
                self.active.push(0);
            }
            // With no branch, which would be mispredicted for every other row.
            self.active[count] = slot as u32;
            count +=
                usize::from(std::mem::replace(&mut self.seen_at[slot], self.merged_periods) != self.merged_periods);
            take(slot, row);
        }
        count
    }
}

/// A key's rows, and their states of one aggregate.
type Scratch<'a> = (Vec<&'a [u8]>, Vec<State<'a>>);

/// Appends the one row that those of a key come to.
fn merge_variable<'a>(
    shape: &Shape,
    mut rows: impl ExactSizeIterator<Item = &'a [u8]>,
    (some, states): &mut Scratch<'a>,
    bytes: &mut Vec<u8>,
) {
    let parts = rows.len().div_ceil(ROWS_AT_ONCE);
    let mut merge_part = |bytes: &mut Vec<u8>| {
        some.clear();
        some.extend(rows.by_ref().take(ROWS_AT_ONCE));
        shape.merge_stored(some, states, bytes);
    };
    if parts == 1 {
        return merge_part(bytes);
    }
    // A state that passes its limit shrinks there and then.
    let (mut all, mut part, mut words) = (States::new(shape, 1, 1), Vec::new(), vec![0; shape.width]);
    for _ in 0..parts {
        part.clear();
        merge_part(&mut part);
        all.merge(0, shape.take(&part, &mut &part[..], &mut words).expect("it has just been written"));
    }
    shape.put(bytes, all.row(0));
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::super::accumulators::Block;
    use super::super::alias::activity_shape;
    use super::*;
    use crate::aggregate::Accumulator::{Count, Max, Sum};
    use crate::model::key::Key;

    type Words = BTreeMap<(Period, u64), Vec<u64>>;

    fn note(all: &mut Words, period: Period, key: Key<'_>, row: AccumulatorRow<'_>) {
        assert!(all.insert((period, key.tag), row.words.to_vec()).is_none());
    }

    #[test]
    fn logs_come_to_what_a_table_for_each_period_does() {
        let (mut rng, counts_from) = (fastrand::Rng::with_seed(1), Period(2));
        for shape in [vec![], vec![Count, Count], vec![Sum, Count, Max]].map(Shape::new) {
            let (mut logs, mut tables) = (BTreeMap::<_, RowLog>::new(), BTreeMap::new());
            let mut activity = AccumulatorTable::new(&activity_shape(), 0);
            for _ in 0..20_000 {
                let (text, period) =
                    (format!("{:01$}", rng.u32(..500), rng.usize(6..10)), Period(rng.i32(0..9).pow(2)));
                let (key, mut one) = (Key::from_bytes(text.as_bytes()), AccumulatorTable::new(&shape, 1));
                let number = i128::from(rng.i64(..) >> rng.u8(..64));
                let state = |(_, part): &crate::aggregate::shape::Part| {
                    if *part == Count { vec![number as u64] } else { part.start(number).into() }
                };
                let words = Vec::from_iter(shape.parts.iter().flat_map(state));
                for table in [&mut one, tables.entry(period).or_insert_with(|| AccumulatorTable::new(&shape, 0))] {
                    table.add(key, AccumulatorRow::plain(&words));
                }
                logs.entry(period).or_default().add(&RowLog::of(&shape, &one).chunks[0]);
                if period >= counts_from {
                    activity.add(key, AccumulatorRow::plain(&active_in(period)));
                }
            }
            let (mut expected, mut found, mut merger) = (Words::new(), Words::new(), Merger::new(&shape));
            for (period, table) in tables.iter().chain([(&Period::MIN, &activity)]) {
                table.iter().for_each(|(key, row)| note(&mut expected, *period, key, row));
            }
            for (bucket, rows) in Buckets::take(&mut logs, usize::MAX).unwrap().into_filled() {
                let index = (counts_from, |keys| AccumulatorTable::new(&activity_shape(), keys));
                let Ok(index) = merger.blocks(&rows, index, |period, block| {
                    Block::open(block).unwrap().for_each(|key, row| note(&mut found, period, key, row)).unwrap();
                    Ok::<_, Infallible>(())
                });
                assert!(index.iter().all(|(key, _)| key.bucket() == bucket));
                index.iter().for_each(|(key, row)| note(&mut found, Period::MIN, key, row));
            }
            assert_eq!(found, expected);
        }
    }
}
