//! States that are a sorted list of entries, each a key and a payload after their lengths.
//!
//! Small states are merged in order. A merge into a larger one only appends, and the state's number is how many bytes at
//! its end are still to be sorted in. That is done whenever they come to half of the rest, so a value costs little
//! however large the state is.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::{Aggregate, MAX_VALUES, State, merge_in_turn};
use crate::leb128::{put_bytes, put_with, take_bytes};
use crate::short::{append, are_same, compare, compare_tails, head};

/// A key and its payload.
pub(crate) type Entry<'a> = (&'a [u8], &'a [u8]);

/// All that is left of a state that grew too large. Every merge with it gives it again.
const PAST_LIMIT: State<'static> = (-1, &[0]);

/// Up to this size, a merge rewrites the state.
const SMALL_BYTES: usize = 128;

/// Up to this size in all, many states are merged by one sort of their entries.
const SORTED_BYTES: usize = 256 << 10;

/// Fewer loose bytes are not worth sorting yet.
const FEW_BYTES: usize = 512;

/// A longer key counts as several values.
const BYTES_PER_VALUE: usize = 32;

/// An aggregate whose states are entries.
pub(super) trait Entries {
    /// With more, a state is past its limit.
    const MOST: usize = usize::MAX;

    /// Appends the one payload that a key's payloads come to, and returns its weight.
    fn combine(&self, payloads: &[&[u8]], bytes: &mut Vec<u8>) -> usize;

    /// What a payload counts towards the limit.
    fn payload_weight(&self, _: &[u8]) -> usize {
        0
    }
}

/// Of an aggregate that [grows](super::Aggregate::grows).
pub(crate) fn is_past_limit((number, _): State<'_>) -> bool {
    number < 0
}

/// What a key counts towards the limit.
pub(super) fn key_weight(key: &[u8]) -> usize {
    key.len().div_ceil(BYTES_PER_VALUE).max(1)
}

/// Of a settled state whose payloads are small.
pub(super) fn weight(state: State<'_>) -> usize {
    if is_past_limit(state) { MAX_VALUES + 1 } else { iter(state.1).map(|(key, _)| key_weight(key)).sum() }
}

/// It stops at damage.
#[inline]
pub(crate) fn iter(bytes: &[u8]) -> Iter<'_> {
    Iter(bytes)
}

#[derive(Clone)]
pub(crate) struct Iter<'a>(&'a [u8]);

impl<'a> Iterator for Iter<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        Some((take_bytes(&mut self.0)?, take_bytes(&mut self.0)?))
    }
}

/// [`Aggregate::merge`](super::Aggregate::merge)
#[inline]
pub(super) fn merge(aggregate: &impl Entries, number: &mut i64, bytes: &mut Vec<u8>, other: State<'_>) {
    if is_past_limit((*number, bytes)) || is_past_limit(other) {
        return (*number, *bytes) = (PAST_LIMIT.0, PAST_LIMIT.1.to_vec());
    }
    bytes.extend_from_slice(other.1);
    *number = number.saturating_add(other.1.len() as i64);
    if *number as usize > FEW_BYTES.max(bytes.len() / 3) {
        let (settled, sorted) = settle(aggregate, (*number, bytes));
        (*number, *bytes) = (settled, sorted.into_owned());
    }
}

/// [`Aggregate::merge_into`](super::Aggregate::merge_into). Small states are far below any limit.
#[inline]
pub(super) fn merge_into(aggregate: &impl Entries, own: State<'_>, other: State<'_>, bytes: &mut Vec<u8>) -> i64 {
    let (mut number, mut rest) = own;
    if number != 0 || other.0 != 0 || rest.len() + other.1.len() > SMALL_BYTES {
        bytes.extend_from_slice(rest);
        merge(aggregate, &mut number, bytes, other);
        return number;
    }
    for (key, payload) in iter(other.1) {
        let (unwritten, mut after, mut same) = (rest, rest, None);
        while let (Some(own), Some(own_payload)) = (take_bytes(&mut after), take_bytes(&mut after)) {
            match compare(own, key) {
                Ordering::Less => rest = after,
                order => {
                    same = order.is_eq().then_some(own_payload);
                    break;
                }
            }
        }
        append(bytes, &unwritten[..unwritten.len() - rest.len()]);
        put_bytes(bytes, key);
        match same {
            None => put_bytes(bytes, payload),
            Some(own) => {
                put_with(bytes, |bytes| aggregate.combine(&[own, payload], bytes));
                rest = after;
            }
        }
    }
    append(bytes, rest);
    0
}

/// [`Aggregate::merge_all`]
#[inline]
pub(super) fn merge_all(aggregate: &(impl Entries + Aggregate), states: &[State<'_>], bytes: &mut Vec<u8>) -> i64 {
    let size: usize = states.iter().map(|(_, state)| state.len()).sum();
    match *states {
        [own @ (0, _), other @ (0, _)] if size <= SMALL_BYTES => merge_into(aggregate, own, other, bytes),
        _ if size > SORTED_BYTES || states.iter().any(|state| is_past_limit(*state)) => {
            merge_in_turn(aggregate, states, bytes)
        }
        _ => Settler::new(aggregate, bytes).merge(iter(&[]), &sorted(states.iter().map(|(_, state)| *state), size)),
    }
}

/// The entries in some runs of bytes, which have that `size` in all, each after its key's [`head`].
#[inline(always)]
fn sorted<'a>(runs: impl Iterator<Item = &'a [u8]>, size: usize) -> Vec<(u64, Entry<'a>)> {
    let mut all = Vec::with_capacity(size / 6);
    for run in runs {
        iter(run).for_each(|entry| all.push((head(entry.0), entry)));
    }
    all.sort_unstable_by(|(a, (a_key, _)), (b, (b_key, _))| a.cmp(b).then_with(|| compare_tails(a_key, b_key)));
    all
}

/// Appends a settled state, from one key after another.
struct Settler<'s, 'a, A> {
    aggregate: &'s A,
    bytes: &'s mut Vec<u8>,
    start: usize,
    payloads: Vec<&'a [u8]>,
    count: usize,
    weight: usize,
}

impl<'s, 'a, A: Entries> Settler<'s, 'a, A> {
    #[inline(always)]
    fn new(aggregate: &'s A, bytes: &'s mut Vec<u8>) -> Self {
        Self { aggregate, start: bytes.len(), bytes, payloads: Vec::new(), count: 0, weight: 0 }
    }

    /// Takes the entries of one key.
    #[inline(always)]
    fn add(&mut self, (key, payload): Entry<'a>, others: &[(u64, Entry<'a>)]) {
        let Self { aggregate, bytes, payloads, .. } = self;
        put_bytes(bytes, key);
        let weight = if others.is_empty() {
            put_bytes(bytes, payload);
            aggregate.payload_weight(payload)
        } else {
            payloads.clear();
            payloads.push(payload);
            payloads.extend(others.iter().map(|(_, (_, more))| *more));
            put_with(bytes, |bytes| aggregate.combine(payloads, bytes))
        };
        (self.count, self.weight) = (self.count + 1, self.weight + key_weight(key) + weight);
    }

    /// Takes two ascending lists of entries, of which only `new` may repeat a key. Returns the state's number.
    #[inline(always)]
    fn merge(mut self, mut old: Iter<'a>, new: &[(u64, Entry<'a>)]) -> i64 {
        let mut next = old.next();
        for same in new.chunk_by(|a, b| a.0 == b.0 && compare_tails(a.1.0, b.1.0).is_eq()) {
            let (_, first @ (key, _)) = same[0];
            while let Some(entry) = next.filter(|(own, _)| compare(own, key).is_lt()) {
                self.add(entry, &[]);
                next = old.next();
            }
            let own = next.filter(|(own, _)| are_same(own, key)).inspect(|_| next = old.next());
            self.add(own.unwrap_or(first), &same[usize::from(own.is_none())..]);
        }
        next.into_iter().chain(old).for_each(|entry| self.add(entry, &[]));
        if self.weight <= MAX_VALUES && self.count <= A::MOST {
            return 0;
        }
        self.bytes.splice(self.start.., PAST_LIMIT.1.iter().copied());
        PAST_LIMIT.0
    }
}

/// Sorts the loose entries in.
#[inline]
pub(super) fn settle<'a>(aggregate: &impl Entries, (loose, bytes): State<'a>) -> (i64, Cow<'a, [u8]>) {
    if loose <= 0 {
        return (loose, bytes.into());
    }
    let ((old, new), mut settled) =
        (bytes.split_at(bytes.len().saturating_sub(loose as usize)), Vec::with_capacity(bytes.len()));
    let number = Settler::new(aggregate, &mut settled).merge(iter(old), &sorted([new].into_iter(), new.len()));
    if number != 0 { (number, PAST_LIMIT.1.into()) } else { (number, settled.into()) }
}

/// The bytes of the settled state; `None` past the limit.
#[inline]
pub(super) fn settled<'a>(aggregate: &impl Entries, state: State<'a>) -> Option<Cow<'a, [u8]>> {
    let (number, bytes) = settle(aggregate, state);
    (!is_past_limit((number, &bytes))).then_some(bytes)
}
