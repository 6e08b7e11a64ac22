//! `mode`: the commonest value; of equally common ones the one seen latest, and then the greater.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::entries::{self, Entry};
use super::shape::{put_word, take_word};
use super::window::Window;
use super::{Aggregate, Call, Input, Single, State};
use crate::leb128::put_with;
use crate::table::row;
use crate::value::Value;

/// Its entries are the values' cells, each with its count and its latest time.
#[derive(Debug)]
pub struct Mode;

/// The greatest is the mode.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Candidate<'a> {
    count: u64,
    time: i64,
    cell: &'a [u8],
}

impl<'a> Candidate<'a> {
    #[inline(always)]
    fn of((cell, mut payload): Entry<'a>) -> Self {
        let mut word = || take_word(&mut payload).unwrap_or(0);
        Self { count: word(), time: word() as i64, cell }
    }

    fn and(self, other: Self) -> Self {
        Self { count: self.count.wrapping_add(other.count), time: self.time.max(other.time), ..self }
    }
}

impl Ord for Candidate<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.count, self.time).cmp(&(other.count, other.time)).then_with(|| row::compare(self.cell, other.cell))
    }
}

impl PartialOrd for Candidate<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[inline(always)]
fn put_payload(bytes: &mut Vec<u8>, count: u64, time: i64) {
    put_word(bytes, count);
    put_word(bytes, time as u64);
}

impl entries::Entries for Mode {
    #[inline]
    fn combine(&self, payloads: &[&[u8]], bytes: &mut Vec<u8>) -> usize {
        let all = payloads.iter().map(|payload| Candidate::of((&[], payload))).reduce(Candidate::and);
        if let Some(all) = all {
            put_payload(bytes, all.count, all.time);
        }
        0
    }
}

impl Aggregate for Mode {
    fn code(&self) -> u8 {
        12
    }

    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64 {
        put_with(bytes, |bytes| row::put(bytes, input.value));
        put_with(bytes, |bytes| put_payload(bytes, 1, input.time.0));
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

    fn finish<'a>(&self, state: State<'a>, _: &Call) -> Option<Value<'a>> {
        fn best(bytes: &[u8]) -> Value<'_> {
            entries::iter(bytes).map(Candidate::of).max().map_or(Value::Null, |best| row::value(best.cell))
        }
        Some(match entries::settled(self, state)? {
            Cow::Borrowed(bytes) => best(bytes),
            Cow::Owned(bytes) => best(&bytes).to_static(),
        })
    }

    fn settle<'a>(&self, state: State<'a>) -> (i64, Cow<'a, [u8]>) {
        entries::settle(self, state)
    }

    fn grows(&self) -> bool {
        true
    }

    fn weight(&self, state: State<'_>) -> usize {
        entries::weight(state)
    }

    fn window<'a>(&self) -> Option<Box<dyn Window<'a> + 'a>> {
        Some(Box::new(Ranking::default()))
    }
}

#[derive(Default)]
struct Ranking<'a> {
    /// Each value's count and latest time. The oldest state leaves first, so that never changes a time.
    current: hashbrown::HashMap<&'a [u8], (u64, i64), foldhash::fast::RandomState>,
    /// Each value as it stands, among what it was before.
    ranked: BinaryHeap<Candidate<'a>>,
    weight: usize,
}

impl<'a> Ranking<'a> {
    fn drop_outdated(&mut self) {
        if self.ranked.len() > 2 * self.current.len() + 64 {
            self.ranked.clear();
            self.ranked.extend(self.current.iter().map(|(cell, &(count, time))| Candidate { count, time, cell }));
        }
    }
}

impl<'a> Window<'a> for Ranking<'a> {
    fn enter(&mut self, state: &Single<'a>) {
        for more in entries::iter(state.bytes).map(Candidate::of) {
            let (count, time) = self.current.entry(more.cell).or_insert_with(|| {
                self.weight += entries::key_weight(more.cell);
                (0, i64::MIN)
            });
            (*count, *time) = (count.wrapping_add(more.count), more.time.max(*time));
            self.ranked.push(Candidate { count: *count, time: *time, ..more });
        }
        self.drop_outdated();
    }

    fn leave(&mut self, state: &Single<'a>) {
        for less in entries::iter(state.bytes).map(Candidate::of) {
            let Some((count, time)) = self.current.get_mut(less.cell) else { continue };
            *count = count.wrapping_sub(less.count);
            if *count > 0 {
                self.ranked.push(Candidate { count: *count, time: *time, ..less });
            } else {
                self.current.remove(less.cell);
                self.weight -= entries::key_weight(less.cell);
            }
        }
        self.drop_outdated();
    }

    fn clear(&mut self) {
        // Clearing costs a table's capacity, so one key's large table is not kept for all that follow.
        if self.current.capacity() > 1024 {
            self.current = Default::default()
        } else {
            self.current.clear()
        }
        self.ranked.clear();
        self.weight = 0;
    }

    fn weight(&self) -> usize {
        self.weight
    }

    fn result(&mut self, _: &Call) -> Option<Value<'_>> {
        while self.ranked.peek().is_some_and(|best| self.current.get(best.cell) != Some(&(best.count, best.time))) {
            self.ranked.pop();
        }
        Some(self.ranked.peek().map_or(Value::Null, |best| row::value(best.cell)))
    }
}
