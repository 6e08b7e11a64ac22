//! An aggregate function over values of a known type.

use std::ops::RangeInclusive;

use super::shape::AccumulatorRow;
use super::{Accumulator, Function, Input, Single, by};
use crate::calendar::Instant;
use crate::value::{Type, Value};

/// A constant that a function takes: a key of the metric, or the last argument in SQL.
pub struct Parameter {
    pub name: &'static str,
    pub range: RangeInclusive<f64>,
    pub is_whole: bool,
    /// States differ with it, and not only results.
    pub is_stored: bool,
}

impl Parameter {
    /// Checks a value for it.
    pub fn parse(&self, text: &str) -> Result<f64, String> {
        let fits = |number: &f64| self.range.contains(number) && (!self.is_whole || number.fract() == 0.0);
        let kind = if self.is_whole { "whole number" } else { "number" };
        let (least, most) = (self.range.start(), self.range.end());
        text.parse().ok().filter(fits).ok_or_else(|| format!("expected a {kind} from {least} to {most}"))
    }
}

/// A function, with all that makes and finishes its states.
#[derive(Clone, Copy)]
pub struct Call {
    pub function: &'static Function,
    pub accumulator: Accumulator,
    /// The type of its values.
    pub takes: Type,
    /// The type of its result.
    pub of: Type,
    /// Zero for a function without one.
    pub parameter: f64,
}

impl Call {
    /// Fails with what the function needs instead of that type.
    pub fn new(function: &'static Function, takes: Type, parameter: f64) -> Result<Self, &'static str> {
        let (accumulator, of) = function.accumulator.bind(takes)?;
        Ok(Self { function, accumulator, takes, of, parameter })
    }

    /// The same for each text of a `by`.
    pub fn by_text(self) -> Self {
        Self { accumulator: by::of(self.accumulator), of: Type::map(self.of), ..self }
    }

    /// Undoes [`Self::by_text`]; `None` for any other call.
    pub(crate) fn of_each_text(&self) -> Option<Self> {
        by::inner(self.accumulator).map(|accumulator| Self { accumulator, of: self.of.element(), ..*self })
    }

    /// Whether it has a large state, and gives 0 over no value, as a distinct count does.
    pub fn is_large_count(&self) -> bool {
        self.accumulator.is_large() && self.finish_single(&Single::default()) == Some(Value::Int(0))
    }

    /// What a value gives it.
    #[inline]
    pub(crate) fn input<'a>(&'a self, value: &'a Value<'a>, by: &'a str, time: Instant) -> Input<'a> {
        Input { value, by, time: if self.function.is_attribute { time } else { Instant::default() }, call: self }
    }

    /// The result of the state that `row` starts with; `None` if it does not fit its type, or is past the limit.
    #[inline]
    pub(crate) fn finish<'a>(&self, row: AccumulatorRow<'a>) -> Option<Value<'a>> {
        match self.accumulator {
            Accumulator::Variable(aggregate) => aggregate.finish(row.state_at(0), self),
            packed => packed.finish(row.words, self),
        }
    }

    /// As [`Self::finish`].
    #[inline]
    pub(crate) fn finish_single<'a>(&self, state: &Single<'a>) -> Option<Value<'a>> {
        match self.accumulator {
            Accumulator::Variable(aggregate) => aggregate.finish(state.variable(), self),
            packed => packed.finish(&state.words, self),
        }
    }
}
