//! The aggregates of cumulative metrics and of the `aggregate` strategy: states that merge in any order and grouping.
//!
//! Counts, sums, means and numeric extremes are packed into a few words. Any other is an [`Aggregate`], with a state of
//! any size.

mod accumulator;
mod approx_distinct;
pub(crate) mod by;
mod call;
mod distinct;
pub(crate) mod entries;
pub mod extreme;
mod last_k;
mod mode;
pub(crate) mod occurrences;
pub(crate) mod percentile;
pub mod shape;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod window;

use std::borrow::Cow;
use std::cmp::Ordering;

use self::accumulator::Accumulator::{Avg, Count, Max, Min, Sum, Variable};
pub use self::accumulator::{Accumulator, Single};
pub use self::call::{Call, Parameter};
use self::window::Window;
use crate::calendar::Instant;
use crate::value::{Type, Value};

/// The registry. Stored blocks name a variable aggregate by its code, so one that was released stays listed.
pub static FUNCTIONS: &[Function] = &[
    Function::new(Some("count"), Some("count"), Count),
    Function::new(Some("sum"), Some("sum"), Sum),
    Function::new(Some("min"), None, Min),
    Function::new(Some("max"), None, Max),
    Function::new(Some("avg"), Some("avg"), Avg),
    Function::attribute("first", None, &extreme::LEAST),
    Function::attribute("last", None, &extreme::GREATEST),
    Function::attribute("mode", Some("mode"), &mode::Mode),
    Function { parameter: Some(&last_k::K), ..Function::attribute("last_k", None, &last_k::LastK) },
    Function::new(Some("count_distinct"), Some("count_distinct"), Variable(&distinct::Distinct)),
    Function::new(Some("approx_distinct"), Some("approx_count_distinct"), Variable(&approx_distinct::ApproxDistinct)),
    Function {
        parameter: Some(&percentile::QUANTILE),
        ..Function::new(Some("percentile"), Some("approx_quantile"), Variable(&percentile::Percentile))
    },
    Function::new(None, Some("min"), Variable(&extreme::LEAST)),
    Function::new(None, Some("max"), Variable(&extreme::GREATEST)),
    Function { arity: 2, ..Function::new(None, Some("min_by"), Variable(&extreme::LEAST)) },
    Function { arity: 2, ..Function::new(None, Some("max_by"), Variable(&extreme::GREATEST)) },
    Function::new(None, None, Variable(&occurrences::Stored)),
];

/// The most values that one state may hold. Past it the result is null.
pub const MAX_VALUES: usize = 1_000_000;

/// What one record gives an aggregate.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub value: &'a Value<'a>,
    /// The text of a metric's `by`.
    pub by: &'a str,
    /// The event's time, in a metric that is an attribute.
    pub time: Instant,
    pub call: &'a Call,
}

/// The state of an [`Aggregate`]: a number for its own use, and bytes, which are empty only before the first value.
pub type State<'a> = (i64, &'a [u8]);

/// An aggregate with a state of any size. But for `finish`, it is given no empty state.
///
/// RocksDB merges stored states knowing only their code. So a state holds what `merge` needs, and damage must not panic.
pub trait Aggregate: std::fmt::Debug + Sync {
    /// Names it in stored blocks. It is below 128, and no packed accumulator's.
    fn code(&self) -> u8;

    /// The type of its result over values of a type, or what it needs instead, as in "sum needs a number".
    fn result_type(&self, of: Type) -> Result<Type, &'static str> {
        Ok(of)
    }

    /// Appends the bytes of the state of one input, and returns its number.
    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64;

    /// Merges another state, settled or not, into this one in place.
    fn merge(&self, number: &mut i64, bytes: &mut Vec<u8>, other: State<'_>);

    /// The same for a small state, into empty `bytes`. Returns the number.
    fn merge_into(&self, (mut number, own): State<'_>, other: State<'_>, bytes: &mut Vec<u8>) -> i64 {
        bytes.extend_from_slice(own);
        self.merge(&mut number, bytes, other);
        number
    }

    /// Appends the settled state that several come to, and returns its number.
    fn merge_all(&self, states: &[State<'_>], bytes: &mut Vec<u8>) -> i64 {
        merge_in_turn(self, states, bytes)
    }

    /// Its result, or `None` if that does not fit the type or is past the limit.
    fn finish<'a>(&self, state: State<'a>, call: &Call) -> Option<Value<'a>>;

    /// The side that it keeps, if it keeps the least or greatest input. The `aggregate` strategy then does that itself.
    fn extreme(&self) -> Option<Ordering> {
        None
    }

    /// The form to store, for a state that is kept looser while it grows.
    fn settle<'a>(&self, (number, bytes): State<'a>) -> (i64, Cow<'a, [u8]>) {
        (number, bytes.into())
    }

    /// Whether its state grows with the data, up to [`MAX_VALUES`].
    fn grows(&self) -> bool {
        false
    }

    /// What a settled state counts towards [`MAX_VALUES`]. A merge never lowers it, so order does not matter.
    fn weight(&self, _: State<'_>) -> usize {
        1
    }

    /// The time before which no event can change its result, if there is one.
    fn depends_from(&self, _: State<'_>) -> Option<Instant> {
        None
    }

    /// What it tells, if its states are entries that only count values. Its windows are then counters.
    fn statistic(&self) -> Option<Statistic> {
        None
    }

    /// A window that takes states out again, for an aggregate whose states are too large to merge each day.
    fn window<'a>(&self) -> Option<Box<dyn Window<'a> + 'a>> {
        None
    }
}

/// [`Aggregate::merge_all`], one state at a time.
fn merge_in_turn(aggregate: &(impl Aggregate + ?Sized), states: &[State<'_>], bytes: &mut Vec<u8>) -> i64 {
    let (mut number, mut merged) = (states[0].0, states[0].1.to_vec());
    states[1..].iter().for_each(|other| aggregate.merge(&mut number, &mut merged, *other));
    let (number, settled) = aggregate.settle((number, &merged));
    bytes.extend_from_slice(&settled);
    number
}

impl dyn Aggregate {
    /// [`Aggregate::merge_all`] for any number of settled states. It takes the empty ones out.
    #[inline]
    pub(crate) fn merge_settled(&self, states: &mut Vec<State<'_>>, bytes: &mut Vec<u8>) -> i64 {
        states.retain(|(_, state)| !state.is_empty());
        match states[..] {
            [] => 0,
            [(number, only)] => {
                crate::short::append(bytes, only);
                number
            }
            _ => self.merge_all(states, bytes),
        }
    }
}

/// See [`Aggregate::statistic`].
#[derive(Clone, Copy)]
pub enum Statistic {
    Distinct,
    Quantile,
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
    /// Its arguments, less the parameter.
    pub arity: usize,
    pub parameter: Option<&'static Parameter>,
    /// In a metric it goes by the events' times, and by default gives one column that is carried forward.
    pub is_attribute: bool,
    pub accumulator: Accumulator,
}

impl Function {
    const fn new(metric: Option<&'static str>, sql: Option<&'static str>, accumulator: Accumulator) -> Self {
        Self { metric, sql, arity: 1, parameter: None, is_attribute: false, accumulator }
    }

    const fn attribute(metric: &'static str, sql: Option<&'static str>, aggregate: &'static dyn Aggregate) -> Self {
        Self { is_attribute: true, ..Self::new(Some(metric), sql, Variable(aggregate)) }
    }

    /// The function that SQL calls so, in any case.
    pub(crate) fn in_sql(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.sql.is_some_and(|sql| sql.eq_ignore_ascii_case(name)))
    }

    /// The function that a metric's `agg` names. No other is suggested, since a like name has another meaning.
    pub fn in_metric(name: &str) -> Result<&'static Self, String> {
        FUNCTIONS.iter().find(|function| function.metric == Some(name)).ok_or_else(|| {
            let names = Vec::from_iter(FUNCTIONS.iter().filter_map(|function| function.metric));
            format!("unknown value \"{name}\"; the choices are {}", names.join(", "))
        })
    }
}
