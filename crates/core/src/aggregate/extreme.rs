//! The value of the least or greatest input: by time, and then by the value itself, of which null is the least.

use std::cmp::Ordering;

use super::{Aggregate, Call, Input, State};
use crate::calendar::Instant;
use crate::table::row;
use crate::value::Value;

/// Its state is the time, and the value's cell.
#[derive(Debug)]
pub struct Extreme(u8, Ordering);

/// `last`, `max_by`, and a `max` that is not packed.
pub const GREATEST: Extreme = Extreme(7, Ordering::Greater);
/// `first`, `min_by`, and a `min` that is not packed.
pub(crate) const LEAST: Extreme = Extreme(8, Ordering::Less);

impl Aggregate for Extreme {
    fn code(&self) -> u8 {
        self.0
    }

    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64 {
        row::put(bytes, input.value);
        input.time.0
    }

    fn merge(&self, time: &mut i64, bytes: &mut Vec<u8>, (other_time, other): State<'_>) {
        let by_value = || row::compare(other, bytes).then((other != row::NULL).cmp(&(*bytes != row::NULL)));
        if other_time.cmp(time).then_with(by_value) == self.1 {
            *time = other_time;
            other.clone_into(bytes);
        }
    }

    fn extreme(&self) -> Option<Ordering> {
        Some(self.1)
    }

    fn finish<'a>(&self, (_, bytes): State<'a>, _: &Call) -> Option<Value<'a>> {
        Some(row::value(bytes))
    }

    fn depends_from(&self, (time, _): State<'_>) -> Option<Instant> {
        self.1.is_gt().then_some(Instant(time))
    }
}
