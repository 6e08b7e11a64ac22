//! The aggregates of cumulative metrics and of the `aggregate` strategy: states that merge in any order and grouping.
//!
//! Counts, sums and numeric extremes are packed into a few words. Any other is an [`Aggregate`], with a state of any size.

mod accumulator;
pub mod extreme;
pub mod shape;
#[cfg(test)]
pub mod tests;

use std::borrow::Cow;
use std::cmp::Ordering;

pub use self::accumulator::Accumulator;
use self::accumulator::Accumulator::{Count, Max, Min, Sum, Variable};
use crate::calendar::Instant;
use crate::value::{Type, Value};

/// The registry. Stored blocks name a variable aggregate by its code, so one that was released stays listed.
pub static FUNCTIONS: &[Function] = &[
    Function::new(Some("count"), Some("count"), Count),
    Function::new(Some("sum"), Some("sum"), Sum),
    Function::new(Some("min"), None, Min),
    Function::new(Some("max"), None, Max),
    Function { is_attribute: true, ..Function::new(Some("last"), None, Variable(&extreme::GREATEST)) },
    Function::new(None, Some("min"), Variable(&extreme::LEAST)),
    Function::new(None, Some("max"), Variable(&extreme::GREATEST)),
    Function { arity: 2, ..Function::new(None, Some("min_by"), Variable(&extreme::LEAST)) },
    Function { arity: 2, ..Function::new(None, Some("max_by"), Variable(&extreme::GREATEST)) },
    #[cfg(test)]
    Function::new(Some("test_set"), Some("test_set"), Variable(&tests::Set)),
];

/// What one record gives an aggregate.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub value: &'a Value<'a>,
    /// The second argument of a function that has two, and else the value.
    pub by: &'a Value<'a>,
    /// The event's time, in a metric.
    pub time: Instant,
}

/// The state of an [`Aggregate`]: a number for its own use, and bytes, which are empty only before the first value.
pub type State<'a> = (i64, &'a [u8]);

/// An aggregate with a state of any size. It is given no null, and but for `finish` no empty state.
///
/// RocksDB merges stored states knowing only their code. So a state holds what `merge` needs, and damage must not panic.
pub trait Aggregate: std::fmt::Debug + Sync {
    /// Names it in stored blocks. Those below 7 are taken by the packed accumulators.
    fn code(&self) -> u8;

    /// The type of its result over values of a type, or what it needs instead, as in "sum needs a number".
    fn result_type(&self, of: Type) -> Result<Type, &'static str>;

    /// Appends the bytes of the state of one input, and returns its number.
    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64;

    /// Merges another state, encoded or not, into this one in place.
    fn merge(&self, number: &mut i64, bytes: &mut Vec<u8>, other: State<'_>);

    /// Its result, or `None` if that does not fit the type.
    fn finish<'a>(&self, state: State<'a>, of: Type) -> Option<Value<'a>>;

    /// The side that it keeps, if it keeps the least or greatest input. The `aggregate` strategy then does that itself.
    fn extreme(&self) -> Option<Ordering> {
        None
    }

    /// The bytes to store, for a state that is kept looser while it grows.
    fn encode<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        bytes.into()
    }
}

impl PartialEq for dyn Aggregate {
    fn eq(&self, other: &Self) -> bool {
        self.code() == other.code()
    }
}

/// An aggregate as a configuration names it.
pub struct Function {
    /// Its name in a metric's `agg`.
    pub metric: Option<&'static str>,
    /// Its name in a `select`.
    pub sql: Option<&'static str>,
    pub arity: usize,
    /// A metric shows only its lifetime value. The state's number is then the time of that value.
    pub is_attribute: bool,
    pub accumulator: Accumulator,
}

impl Function {
    const fn new(metric: Option<&'static str>, sql: Option<&'static str>, accumulator: Accumulator) -> Self {
        Self { metric, sql, arity: 1, is_attribute: false, accumulator }
    }

    /// The function that SQL calls so, in any case.
    pub(crate) fn in_sql(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.sql.is_some_and(|sql| sql.eq_ignore_ascii_case(name)))
    }
}
