//! How one aggregate's state lies in an accumulator row's words. All but `FloatSum` give the same result in any order.

use std::cmp::Ordering;

use super::shape::{AccumulatorRow, span};
use super::{Aggregate, FUNCTIONS, Input};
use crate::calendar::{Day, Instant};
use crate::value::{MAX_PRECISION, Type, Value, fits_precision};

/// An aggregate over values of a known type. Words that are all zero mean that it has seen none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accumulator {
    Count,
    /// 192 bits, so that no partial sum overflows and only the total is judged.
    Sum,
    FloatSum,
    /// An i128, then whether there is one.
    Min,
    Max,
    /// The least of some i64s.
    Earliest,
    Latest,
    /// The state's number, and where its bytes lie.
    Variable(&'static dyn Aggregate),
}

const MAX_WIDTH: usize = 3;

#[inline]
fn wide(words: &[u64]) -> i128 {
    (u128::from(words[1]) << 64 | u128::from(words[0])) as i128
}

/// Turns a float's bits into an integer with the same order, and back.
fn order_bits(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

impl Accumulator {
    /// In the order of their stored codes.
    const PACKED: [Self; 7] =
        [Self::Count, Self::Sum, Self::FloatSum, Self::Min, Self::Max, Self::Earliest, Self::Latest];

    /// What names it in a stored block.
    pub fn code(self) -> u8 {
        let Self::Variable(aggregate) = self else {
            return Self::PACKED.iter().take_while(|it| **it != self).count() as u8;
        };
        aggregate.code()
    }

    /// `None` for a code that is not in the registry.
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        let listed = || FUNCTIONS.iter().map(|function| function.accumulator).find(|listed| listed.code() == code);
        Self::PACKED.get(usize::from(code)).copied().or_else(listed)
    }

    /// A function's accumulator for values of a type, with its result's type; or what it needs instead.
    pub(crate) fn bind(self, of: Type) -> Result<(Self, Type), &'static str> {
        match (self, of) {
            (Self::Count, _) => Ok((self, Type::Int)),
            (Self::Sum, Type::Float) => Ok((Self::FloatSum, of)),
            (Self::Sum, Type::Decimal { scale, .. }) => Ok((self, Type::wide_decimal(scale))),
            (Self::Sum, _) if of != Type::Int => Err("sum needs a number"),
            (Self::Min | Self::Max, Type::Text | Type::Bool) => Err("min and max need a number or a time"),
            (Self::Variable(aggregate), _) => Ok((self, aggregate.result_type(of)?)),
            _ => Ok((self, of)),
        }
    }

    /// See [`Aggregate::extreme`].
    pub(crate) fn extreme(self) -> Option<Ordering> {
        if let Self::Variable(aggregate) = self { aggregate.extreme() } else { None }
    }

    /// In words.
    #[inline]
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Sum | Self::Min | Self::Max => MAX_WIDTH,
            Self::Variable(_) => 2,
            _ => 1,
        }
    }

    /// The words of a `Sum`, `Min` or `Max` that has seen one number.
    pub(crate) fn start(self, number: i128) -> [u64; MAX_WIDTH] {
        [number as u64, (number >> 64) as u64, if self == Self::Sum { (number >> 127) as u64 } else { 1 }]
    }

    /// The number in a `Sum`, `Min` or `Max`; `None` if there is none, or it is beyond an i128.
    pub(crate) fn number(self, words: &[u64]) -> Option<i128> {
        Some(wide(words)).filter(|number| self.start(*number)[2] == words[2])
    }

    /// Appends the state of one input.
    pub(crate) fn add(self, input: Input<'_>, words: &mut Vec<u64>, carried: &mut Vec<u8>) {
        let number = match (self, input.value) {
            (_, Value::Null) => return words.resize(words.len() + self.width(), 0),
            (Self::Count, _) => return words.push(1),
            (Self::Variable(aggregate), _) => {
                let start = carried.len();
                return words.extend([aggregate.add(input, carried) as u64, span(carried, start)]);
            }
            // Adding zero turns -0.0 into 0.0, which SQL holds to be equal.
            (Self::FloatSum, Value::Float(number)) => return words.push((number + 0.0).to_bits()),
            (_, Value::Float(number)) => order_bits((number + 0.0).to_bits() as i64).into(),
            (_, Value::Int(number) | Value::Time(Instant(number))) => (*number).into(),
            (_, Value::Date(day)) => day.0.into(),
            (_, Value::Decimal(number)) => *number,
            (_, Value::Bool(_) | Value::Text(_) | Value::List(_) | Value::Map(_)) => unreachable!("refused in `bind`"),
        };
        words.extend(self.start(number));
    }

    /// The result of the state that `row` starts with, or `None` for one that does not fit its type.
    #[inline]
    pub(crate) fn finish(self, row: AccumulatorRow<'_>, of: Type) -> Option<Value<'_>> {
        let number = match self {
            Self::Count | Self::Earliest | Self::Latest => return Some(Value::Int(row.words[0] as i64)),
            Self::Variable(aggregate) => return aggregate.finish(row.state_at(0), of),
            Self::FloatSum => {
                return Some(f64::from_bits(row.words[0])).filter(|sum| sum.is_finite()).map(Value::Float);
            }
            Self::Min | Self::Max if row.words[2] == 0 => return Some(Value::Null),
            Self::Sum | Self::Min | Self::Max => self.number(row.words)?,
        };
        match of {
            Type::Decimal { .. } => fits_precision(number, MAX_PRECISION).then_some(Value::Decimal(number)),
            Type::Float => Some(Value::Float(f64::from_bits(order_bits(number as i64) as u64))),
            Type::Date => Some(Value::Date(Day(number as i32))),
            Type::Timestamp => Some(Value::Time(Instant(number as i64))),
            _ => number.try_into().ok().map(Value::Int),
        }
    }

    /// Merges packed states.
    #[inline]
    pub(crate) fn combine(self, into: &mut [u64], from: &[u64]) {
        match self {
            Self::Count => into[0] = into[0].wrapping_add(from[0]),
            Self::Earliest => into[0] = (into[0] as i64).min(from[0] as i64) as u64,
            Self::Latest => into[0] = (into[0] as i64).max(from[0] as i64) as u64,
            Self::Variable(_) => unreachable!("its state lies outside its words"),
            Self::FloatSum => into[0] = (f64::from_bits(into[0]) + f64::from_bits(from[0])).to_bits(),
            Self::Sum => {
                let (low, carry) = (wide(into) as u128).overflowing_add(wide(from) as u128);
                let high = into[2].wrapping_add(from[2]).wrapping_add(carry.into());
                into[..MAX_WIDTH].copy_from_slice(&[low as u64, (low >> 64) as u64, high]);
            }
            Self::Min | Self::Max => {
                let is_better = if self == Self::Min { wide(from) < wide(into) } else { wide(from) > wide(into) };
                if from[2] != 0 && (into[2] == 0 || is_better) {
                    into[..MAX_WIDTH].copy_from_slice(&from[..MAX_WIDTH]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Accumulator::{Min, Sum};

    #[test]
    fn a_sum_may_overflow_on_its_way() {
        let mut total = [0; 3];
        for (number, expected) in
            [(i128::MAX, Some(i128::MAX)), (i128::MAX, None), (-i128::MAX, Some(i128::MAX)), (i128::MIN, Some(-1))]
        {
            Sum.combine(&mut total, &Sum.start(number));
            assert_eq!(Sum.number(&total), expected);
        }
    }

    #[test]
    fn nothing_is_not_zero() {
        let mut least = [0; 3];
        assert_eq!(Min.number(&least), None);
        Min.combine(&mut least, &Min.start(5));
        Min.combine(&mut least, &[0; 3]);
        assert_eq!(Min.number(&least), Some(5));
    }
}
