//! How one aggregate's state lies in an accumulator row's words. All but float sums give the same result in any order.

use std::cmp::Ordering;
use std::sync::LazyLock;

use super::shape::{AccumulatorRow, RowWriter};
use super::{Aggregate, Call, FUNCTIONS, Input, State, by, extreme};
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
    /// The bits that any of some words has.
    AnyBits,
    /// A `Sum`, then a count.
    Avg,
    /// A `FloatSum`, then a count.
    FloatAvg,
    /// The state's number, and where its bytes lie.
    Variable(&'static dyn Aggregate),
}

/// Of a `Sum`, `Min` or `Max`.
const NUMBER_WIDTH: usize = 3;

/// Room for any packed state.
pub(crate) type Words = [u64; NUMBER_WIDTH + 1];

/// One accumulator's state apart from its row: its words, or a variable state's number and its bytes.
#[derive(Clone, Copy, Default)]
pub struct Single<'a> {
    pub(crate) words: Words,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Single<'a> {
    #[inline]
    pub(super) fn of_variable((number, bytes): State<'a>) -> Self {
        Self { words: [number as u64, 0, 0, 0], bytes }
    }

    #[inline]
    pub(crate) fn variable(&self) -> State<'a> {
        (self.words[0] as i64, self.bytes)
    }
}

#[inline]
fn wide(words: &[u64]) -> i128 {
    (u128::from(words[1]) << 64 | u128::from(words[0])) as i128
}

/// Turns a float's bits into an integer with the same order, and back.
fn order_bits(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

impl Accumulator {
    const PACKED: [Self; 10] = [
        Self::Count,
        Self::Sum,
        Self::FloatSum,
        Self::Min,
        Self::Max,
        Self::Earliest,
        Self::Latest,
        Self::AnyBits,
        Self::Avg,
        Self::FloatAvg,
    ];

    /// What names it in a stored block.
    pub fn code(self) -> u8 {
        match self {
            Self::Count => 0,
            Self::Sum => 1,
            Self::FloatSum => 2,
            Self::Min => 3,
            Self::Max => 4,
            Self::Earliest => 5,
            Self::Latest => 6,
            Self::Avg => 9,
            Self::FloatAvg => 10,
            Self::AnyBits => 17,
            Self::Variable(aggregate) => aggregate.code(),
        }
    }

    /// Every one but the maps, some of them twice.
    pub(super) fn listed() -> impl Iterator<Item = Self> {
        Self::PACKED.into_iter().chain(FUNCTIONS.iter().map(|function| function.accumulator))
    }

    /// `None` for a code that is not in the registry.
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        static BY_CODE: LazyLock<[Option<Accumulator>; 256]> = LazyLock::new(|| {
            let mut all = [None; 256];
            let listed = Accumulator::listed().flat_map(|plain| [plain, by::of(plain)]);
            listed.for_each(|one| all[usize::from(one.code())] = Some(one));
            all
        });
        BY_CODE[usize::from(code)]
    }

    /// A function's accumulator for values of a type, with its result's type; or what it needs instead.
    pub(super) fn bind(self, of: Type) -> Result<(Self, Type), &'static str> {
        let is_packed = of.is_number() || of.is_time();
        match (self, of) {
            (Self::Count, _) => Ok((self, Type::Int)),
            (Self::Sum, Type::Float) => Ok((Self::FloatSum, of)),
            (Self::Sum, Type::Decimal { scale, .. }) => Ok((self, Type::wide_decimal(scale))),
            (Self::Sum, _) if of != Type::Int => Err("sum needs a number"),
            (Self::Avg, Type::Float) => Ok((Self::FloatAvg, of)),
            (Self::Avg, _) => of.is_number().then_some((self, Type::Float)).ok_or("avg needs a number"),
            (Self::Min, _) if !is_packed => Ok((Self::Variable(&extreme::LEAST), of)),
            (Self::Max, _) if !is_packed => Ok((Self::Variable(&extreme::GREATEST), of)),
            (Self::Variable(aggregate), _) => Ok((self, aggregate.result_type(of)?)),
            _ => Ok((self, of)),
        }
    }

    /// `None` for a packed one.
    #[inline]
    pub fn variable(self) -> Option<&'static dyn Aggregate> {
        if let Self::Variable(aggregate) = self { Some(aggregate) } else { None }
    }

    /// See [`Aggregate::grows`].
    pub fn grows(self) -> bool {
        self.variable().is_some_and(Aggregate::grows)
    }

    /// Whether its state is more than a few numbers or one value.
    pub fn is_large(self) -> bool {
        self.variable().is_some_and(|aggregate| aggregate.extreme().is_none())
    }

    /// See [`Aggregate::extreme`].
    pub fn extreme(self) -> Option<Ordering> {
        self.variable()?.extreme()
    }

    /// In words.
    #[inline]
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Sum | Self::Min | Self::Max => NUMBER_WIDTH,
            Self::Avg => NUMBER_WIDTH + 1,
            Self::FloatAvg | Self::Variable(_) => 2,
            _ => 1,
        }
    }

    /// The words of a `Sum`, `Min` or `Max` that has seen one number.
    pub(crate) fn start(self, number: i128) -> [u64; NUMBER_WIDTH] {
        [number as u64, (number >> 64) as u64, if matches!(self, Self::Sum) { (number >> 127) as u64 } else { 1 }]
    }

    /// The number in a `Sum`, `Min` or `Max`; `None` if there is none, or it is beyond an i128.
    pub(crate) fn number(self, words: &[u64]) -> Option<i128> {
        Some(wide(words)).filter(|number| self.start(*number)[2] == words[2])
    }

    /// The state that `row` starts with.
    #[inline]
    pub(crate) fn single(self, row: AccumulatorRow<'_>) -> Single<'_> {
        match (self.variable(), self.width()) {
            (Some(_), _) => Single::of_variable(row.state_at(0)),
            (_, width) => {
                Single { words: std::array::from_fn(|at| if at < width { row.words[at] } else { 0 }), bytes: &[] }
            }
        }
    }

    /// Whether the state that `row` starts with has seen a value. A sum cannot tell, where its values come to zero.
    #[inline(always)]
    pub(crate) fn has_seen_any(self, row: AccumulatorRow<'_>) -> bool {
        row.words[self.width() - 1] != 0 && (self.variable().is_none() || !row.state_at(0).1.is_empty())
    }

    /// Appends the state of no input.
    #[inline]
    pub(crate) fn add_nothing(self, row: &mut impl RowWriter) {
        row.packed(&Words::default()[..self.width()]);
    }

    /// Appends the state of one input. Only an extreme takes a null.
    #[inline(always)]
    pub(crate) fn add(self, input: Input<'_>, row: &mut impl RowWriter) {
        match self {
            Self::Variable(aggregate) => row.variable(|bytes| aggregate.add(input, bytes)),
            packed => row.packed(&packed.pack(input.value)[..packed.width()]),
        }
    }

    /// The packed state of one value.
    #[inline]
    pub(crate) fn pack(self, value: &Value<'_>) -> Words {
        let number = match (self, value) {
            (Self::Count, _) => return [1, 0, 0, 0],
            // Adding zero turns -0.0 into 0.0, which SQL holds to be equal.
            (Self::FloatSum | Self::FloatAvg, Value::Float(number)) => return [(number + 0.0).to_bits(), 1, 0, 0],
            (_, Value::Float(number)) => order_bits((number + 0.0).to_bits() as i64).into(),
            (_, Value::Int(number) | Value::Time(Instant(number))) => (*number).into(),
            (_, Value::Date(day)) => day.0.into(),
            (_, Value::Decimal(number)) => *number,
            _ => unreachable!("`bind` packs no other type"),
        };
        let [low, high, last] = if matches!(self, Self::Avg) { Self::Sum.start(number) } else { self.start(number) };
        [low, high, last, 1]
    }

    /// The result of a packed state, or `None` for one that does not fit its type.
    #[inline]
    pub(super) fn finish(self, words: &[u64], &Call { of, takes, .. }: &Call) -> Option<Value<'static>> {
        let finite = |number: f64| number.is_finite().then_some(Value::Float(number));
        let number = match self {
            Self::Count | Self::Earliest | Self::Latest | Self::AnyBits => return Some(Value::Int(words[0] as i64)),
            Self::Variable(_) => unreachable!("its state lies outside its words"),
            Self::FloatSum => return finite(f64::from_bits(words[0])),
            Self::Min | Self::Max | Self::Avg | Self::FloatAvg if words[self.width() - 1] == 0 => {
                return Some(Value::Null);
            }
            Self::FloatAvg => return finite(f64::from_bits(words[0]) / words[1] as f64),
            Self::Avg => {
                let huge = || words[2] as i64 as f64 * 2_f64.powi(128) + wide(words) as u128 as f64;
                // An i64 is converted by one instruction, and an i128 by a call.
                let narrow = |sum: i128| i64::try_from(sum).map_or_else(|_| sum as f64, |sum| sum as f64);
                let unit = if takes.scale() == 0 { 1.0 } else { 10_f64.powi(takes.scale().into()) };
                return finite(Self::Sum.number(words).map_or_else(huge, narrow) / (words[3] as f64 * unit));
            }
            Self::Sum | Self::Min | Self::Max => self.number(words)?,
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
    #[inline(always)]
    pub(crate) fn combine(self, into: &mut [u64], from: &[u64]) {
        match self {
            Self::Count => into[0] = into[0].wrapping_add(from[0]),
            Self::AnyBits => into[0] |= from[0],
            Self::Earliest => into[0] = (into[0] as i64).min(from[0] as i64) as u64,
            Self::Latest => into[0] = (into[0] as i64).max(from[0] as i64) as u64,
            Self::Variable(_) => unreachable!("its state lies outside its words"),
            Self::FloatSum | Self::FloatAvg => into[0] = (f64::from_bits(into[0]) + f64::from_bits(from[0])).to_bits(),
            Self::Sum | Self::Avg => {
                let (low, carry) = (wide(into) as u128).overflowing_add(wide(from) as u128);
                let high = into[2].wrapping_add(from[2]).wrapping_add(carry.into());
                into[..NUMBER_WIDTH].copy_from_slice(&[low as u64, (low >> 64) as u64, high]);
            }
            Self::Min | Self::Max => {
                let is_better = if self == Self::Min { wide(from) < wide(into) } else { wide(from) > wide(into) };
                if from[2] != 0 && (into[2] == 0 || is_better) {
                    into[..NUMBER_WIDTH].copy_from_slice(&from[..NUMBER_WIDTH]);
                }
            }
        }
        if let Self::Avg | Self::FloatAvg = self {
            let count = self.width() - 1;
            into[count] = into[count].wrapping_add(from[count]);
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
