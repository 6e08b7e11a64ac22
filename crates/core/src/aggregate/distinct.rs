//! `count_distinct`

use std::borrow::Cow;

use super::{Aggregate, Call, Input, State, Statistic, entries};
use crate::leb128::put_with;
use crate::table::row;
use crate::value::{Type, Value};

/// Its entries are the values' cells, with no payload. A cell of 16 bytes or more is kept as its 128-bit hash.
#[derive(Debug)]
pub struct Distinct;

impl Aggregate for Distinct {
    fn code(&self) -> u8 {
        11
    }

    fn result_type(&self, _: Type) -> Result<Type, &'static str> {
        Ok(Type::Int)
    }

    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64 {
        put_with(bytes, |bytes| {
            let start = bytes.len();
            row::put(bytes, input.value);
            if bytes.len() - start >= size_of::<u128>() {
                let hash = xxhash_rust::xxh3::xxh3_128(&bytes[start..]);
                bytes.truncate(start);
                bytes.extend(hash.to_le_bytes());
            }
        });
        bytes.push(0);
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
        Some(Value::Int(entries::iter(&entries::settled(self, state)?).count() as i64))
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

    fn statistic(&self) -> Option<Statistic> {
        Some(Statistic::Distinct)
    }
}

impl entries::Entries for Distinct {
    fn combine(&self, _: &[&[u8]], _: &mut Vec<u8>) -> usize {
        0
    }
}
