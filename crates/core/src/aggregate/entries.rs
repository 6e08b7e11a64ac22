//! States that are a sorted list of entries, each a key and a payload after their lengths.
//!
//! Small states are merged in order. A merge into a larger one only appends, and the state's number is how many bytes at
//! its end are still to be sorted in. That is done whenever they come to half of the rest, so a value costs little
//! however large the state is.

use std::borrow::Cow;
use std::cmp::Ordering;

use itertools::Itertools;

use super::{MAX_VALUES, State};
use crate::leb128::{put_bytes, put_number, take_bytes};
use crate::short::{append, are_same, compare};

/// A key and its payload.
pub(crate) type Entry<'a> = (&'a [u8], &'a [u8]);

/// All that is left of a state that grew too large. Every merge with it gives it again.
const PAST_LIMIT: State<'static> = (-1, &[0]);

/// Up to this size, a merge rewrites the state.
const SMALL_BYTES: usize = 128;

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

/// Appends a key or a payload, which `write` appends.
#[inline(always)]
pub(super) fn put_with<T>(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    bytes.push(0);
    let (start, result) = (bytes.len(), write(bytes));
    match bytes.len() - start {
        length @ ..0x80 => bytes[start - 1] = length as u8,
        length => {
            bytes.remove(start - 1);
            put_number(bytes, length as u64);
            bytes[start - 1..].rotate_left(length);
        }
    }
    result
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

/// Sorts the loose entries in.
#[inline]
pub(super) fn settle<'a, A: Entries>(aggregate: &A, (loose, bytes): State<'a>) -> (i64, Cow<'a, [u8]>) {
    if loose <= 0 {
        return (loose, bytes.into());
    }
    let (sorted, unsorted) = bytes.split_at(bytes.len().saturating_sub(loose as usize));
    let mut loose = Vec::with_capacity(unsorted.len() / 6);
    loose.extend(iter(unsorted));
    loose.sort_unstable_by(|a, b| compare(a.0, b.0));
    let mut all = iter(sorted).merge_by(loose, |a, b| compare(a.0, b.0).is_le()).peekable();
    let (mut settled, mut payloads, mut count, mut weight) = (Vec::with_capacity(bytes.len()), Vec::new(), 0, 0);
    while let Some((key, payload)) = all.next() {
        payloads.clear();
        payloads.push(payload);
        payloads.extend(all.peeking_take_while(|(next, _)| are_same(next, key)).map(|(_, payload)| payload));
        put_bytes(&mut settled, key);
        weight += key_weight(key) + put_with(&mut settled, |settled| aggregate.combine(&payloads, settled));
        count += 1;
        if weight > MAX_VALUES || count > A::MOST {
            return (PAST_LIMIT.0, PAST_LIMIT.1.into());
        }
    }
    (0, settled.into())
}

/// The bytes of the settled state; `None` past the limit.
#[inline]
pub(super) fn settled<'a>(aggregate: &impl Entries, state: State<'a>) -> Option<Cow<'a, [u8]>> {
    let (number, bytes) = settle(aggregate, state);
    (!is_past_limit((number, &bytes))).then_some(bytes)
}
