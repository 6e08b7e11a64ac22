//! `count_distinct`

use std::borrow::Cow;

use hashbrown::hash_map::Entry;

use super::window::{Table, Window, empty};
use super::{Aggregate, Call, Input, Single, State, entries};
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
        entries::put_with(bytes, |bytes| {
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

    fn finish<'a>(&self, state: State<'a>, _: &Call) -> Option<Value<'a>> {
        Some(Value::Int(entries::iter(&entries::settled(self, state)?).count() as i64))
    }

    fn settle<'a>(&self, state: State<'a>) -> (i64, Cow<'a, [u8]>) {
        entries::settle(state, usize::MAX, |_, _| 0)
    }

    fn grows(&self) -> bool {
        true
    }

    fn weight(&self, state: State<'_>) -> usize {
        entries::weight(state)
    }

    fn window<'a>(&self) -> Option<Box<dyn Window<'a> + 'a>> {
        Some(Box::new(Seen::default()))
    }
}

/// For each value, how often the window's states have it.
#[derive(Default)]
struct Seen<'a>(Table<'a, u32>);

impl<'a> Window<'a> for Seen<'a> {
    fn enter(&mut self, state: &Single<'a>) {
        entries::iter(state.bytes).for_each(|(value, _)| *self.0.entry(value).or_default() += 1);
    }

    fn leave(&mut self, state: &Single<'a>) {
        for (value, _) in entries::iter(state.bytes) {
            match self.0.entry(value) {
                Entry::Occupied(entry) if *entry.get() == 1 => drop(entry.remove()),
                entry => drop(entry.and_modify(|count| *count -= 1)),
            }
        }
    }

    fn clear(&mut self) {
        empty(&mut self.0);
    }

    fn weight(&self) -> usize {
        self.0.len()
    }

    fn result(&mut self, _: &Call) -> Option<Value<'_>> {
        Some(Value::Int(self.0.len() as i64))
    }
}
