//! `last_k`: the latest values, newest first, and of those at one time the greater first.

use itertools::Itertools;

use super::shape::{put_word, take_word};
use super::{Aggregate, Call, Input, Parameter, State};
use crate::calendar::Instant;
use crate::table::row;
use crate::value::{Type, Value};

pub const K: Parameter = Parameter { name: "k", range: 1.0..=1000.0, is_whole: true, is_stored: true };

/// Its state is `k`, and each value's time and cell in the order of the result.
#[derive(Debug)]
pub struct LastK;

fn timed_cells(mut bytes: &[u8]) -> impl Iterator<Item = (i64, &[u8])> {
    std::iter::from_fn(move || {
        let (time, cell) = (take_word(&mut bytes)? as i64, row::cells(bytes).next()?);
        bytes = &bytes[cell.len()..];
        Some((time, cell))
    })
}

impl Aggregate for LastK {
    fn code(&self) -> u8 {
        15
    }

    fn result_type(&self, of: Type) -> Result<Type, &'static str> {
        Ok(Type::list(of))
    }

    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64 {
        put_word(bytes, input.time.0 as u64);
        row::put(bytes, input.value);
        input.call.parameter as i64
    }

    fn merge(&self, k: &mut i64, bytes: &mut Vec<u8>, (_, other): State<'_>) {
        let is_newer = |a: &(i64, &[u8]), b: &(i64, &[u8])| a.0.cmp(&b.0).then_with(|| row::compare(a.1, b.1)).is_ge();
        let mut merged = Vec::with_capacity(bytes.len() + other.len());
        for (time, cell) in timed_cells(bytes).merge_by(timed_cells(other), is_newer).take(*k as usize) {
            put_word(&mut merged, time as u64);
            merged.extend_from_slice(cell);
        }
        *bytes = merged;
    }

    fn finish<'a>(&self, (_, bytes): State<'a>, _: &Call) -> Option<Value<'a>> {
        Some(Value::list(timed_cells(bytes).map(|(_, cell)| row::value(cell).to_static())))
    }

    fn weight(&self, (_, bytes): State<'_>) -> usize {
        timed_cells(bytes).count()
    }

    fn depends_from(&self, (k, bytes): State<'_>) -> Option<Instant> {
        timed_cells(bytes).nth((k as usize).checked_sub(1)?).map(|(time, _)| Instant(time))
    }
}
