//! One metric: from a record to accumulator words, and from those to a published value.

use super::Accumulator;
use crate::calendar::{Day, Instant};
use crate::expr::{Expr, passes};
use crate::value::{MAX_PRECISION, Type, Value, fits_precision};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
}

impl Aggregate {
    pub const NAMES: [(&str, Self); 4] =
        [("count", Self::Count), ("sum", Self::Sum), ("min", Self::Min), ("max", Self::Max)];
}

pub struct Metric {
    pub name: String,
    pub array: String,
    pub value: Option<Expr>,
    pub filter: Option<Expr>,
    pub accumulator: Accumulator,
    /// The published type.
    pub of: Type,
    aggregate: Aggregate,
}

/// Turns a float's bits into an integer with the same order, and back.
fn order_bits(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

impl Metric {
    pub fn new(
        name: String,
        array: String,
        aggregate: Aggregate,
        value: Option<Expr>,
        filter: Option<Expr>,
    ) -> Result<Self, String> {
        let (accumulator, of) = match (aggregate, value.as_ref().map_or(Type::Int, |value| value.of)) {
            (Aggregate::Count, _) => (Accumulator::Count, Type::Int),
            (Aggregate::Sum, Type::Int) => (Accumulator::Sum, Type::Int),
            (Aggregate::Sum, Type::Float) => (Accumulator::FloatSum, Type::Float),
            (Aggregate::Sum, Type::Decimal { scale, .. }) => (Accumulator::Sum, Type::wide_decimal(scale)),
            (Aggregate::Sum, of) => return Err(format!("sum needs a number, and `of` is of type {of}")),
            (_, of @ (Type::Text | Type::Bool)) => {
                return Err(format!("min and max need a number or a time, and `of` is of type {of}"));
            }
            (Aggregate::Min, of) => (Accumulator::Min, of),
            (Aggregate::Max, of) => (Accumulator::Max, of),
        };
        Ok(Self { name, array, value, filter, accumulator, of, aggregate })
    }

    pub fn describe(&self) -> String {
        let (aggregate, _) =
            Aggregate::NAMES.iter().find(|(_, known)| *known == self.aggregate).expect("all are listed");
        let filter = self.filter.as_ref().map_or(String::new(), |filter| format!(" where {}", filter.sql));
        format!("{} = {aggregate}({}){filter}", self.name, self.value.as_ref().map_or("*", |value| &value.sql))
    }

    /// Appends what one record adds.
    #[inline]
    pub fn measure(&self, record: &[Value<'_>], words: &mut Vec<u64>) -> Result<(), String> {
        let counts = passes(self.filter.as_ref(), record)?;
        match &self.value {
            None => words.push(counts.into()),
            Some(value) => self.push_value(if counts { value.eval(record)? } else { Value::Null }, words),
        }
        Ok(())
    }

    fn push_value(&self, value: Value<'_>, words: &mut Vec<u64>) {
        let number = match (self.accumulator, value) {
            (accumulator, Value::Null) => return words.resize(words.len() + accumulator.width(), 0),
            (Accumulator::Count, _) => return words.push(1),
            // Adding zero turns -0.0 into 0.0, which SQL holds to be equal.
            (Accumulator::FloatSum, Value::Float(number)) => return words.push((number + 0.0).to_bits()),
            (_, Value::Float(number)) => order_bits((number + 0.0).to_bits() as i64).into(),
            (_, Value::Int(number) | Value::Time(Instant(number))) => number.into(),
            (_, Value::Date(day)) => day.0.into(),
            (_, Value::Decimal(number)) => number,
            (_, Value::Bool(_) | Value::Text(_)) => unreachable!("refused in Metric::new"),
        };
        words.extend(self.accumulator.start(number));
    }

    /// The value in accumulator words, or `None` for a sum that does not fit its type.
    pub fn result(&self, words: &[u64]) -> Option<Value<'static>> {
        let number = match self.accumulator {
            Accumulator::Count | Accumulator::Earliest => return Some(Value::Int(words[0] as i64)),
            Accumulator::FloatSum => {
                return Some(f64::from_bits(words[0])).filter(|sum| sum.is_finite()).map(Value::Float);
            }
            Accumulator::Sum => self.accumulator.number(words)?,
            Accumulator::Min | Accumulator::Max => match self.accumulator.number(words) {
                Some(number) => number,
                None => return Some(Value::Null),
            },
        };
        match self.of {
            Type::Decimal { .. } => fits_precision(number, MAX_PRECISION).then_some(Value::Decimal(number)),
            Type::Float => Some(Value::Float(f64::from_bits(order_bits(number as i64) as u64))),
            Type::Date => Some(Value::Date(Day(number as i32))),
            Type::Timestamp => Some(Value::Time(Instant(number as i64))),
            _ => number.try_into().ok().map(Value::Int),
        }
    }
}
