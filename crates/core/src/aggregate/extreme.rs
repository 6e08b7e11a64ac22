//! The value of the least or greatest input: by time, and then by the value itself.

use std::cmp::Ordering;

use super::{Aggregate, Input, State};
use crate::table::row;
use crate::value::{Type, Value};

/// Its state is the time, and the value's cell.
#[derive(Debug)]
pub struct Extreme(u8, Ordering);

/// `last`, and in SQL `max` and `max_by`.
pub const GREATEST: Extreme = Extreme(7, Ordering::Greater);
/// In SQL, `min` and `min_by`.
pub(crate) const LEAST: Extreme = Extreme(8, Ordering::Less);

impl Aggregate for Extreme {
    fn code(&self) -> u8 {
        self.0
    }

    fn result_type(&self, of: Type) -> Result<Type, &'static str> {
        Ok(of)
    }

    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64 {
        row::put(bytes, input.value);
        input.time.0
    }

    fn merge(&self, time: &mut i64, bytes: &mut Vec<u8>, (other_time, other): State<'_>) {
        if other_time.cmp(time).then_with(|| row::compare(other, bytes)) == self.1 {
            *time = other_time;
            other.clone_into(bytes);
        }
    }

    fn extreme(&self) -> Option<Ordering> {
        Some(self.1)
    }

    fn finish<'a>(&self, (_, bytes): State<'a>, _: Type) -> Option<Value<'a>> {
        Some(row::value(bytes))
    }
}
