//! One metric: from a record to accumulator words, and from those to a published value.

use super::Accumulator;
use super::shape::{Cell, MAX_CARRIED_BYTES, carry};
use crate::calendar::{Day, Instant};
use crate::expr::{Expr, passes};
use crate::table::row;
use crate::value::{MAX_PRECISION, Type, Value, fits_precision};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
    Last,
}

impl Aggregate {
    pub const NAMES: [(&str, Self); 5] =
        [("count", Self::Count), ("sum", Self::Sum), ("min", Self::Min), ("max", Self::Max), ("last", Self::Last)];
}

pub struct Metric {
    pub name: String,
    pub array: String,
    pub value: Option<Expr>,
    pub filter: Option<Expr>,
    pub accumulator: Accumulator,
    /// Where its words start in a cell.
    pub offset: usize,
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
            (Aggregate::Last, of) => (Accumulator::Carried, of),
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
        Ok(Self { name, array, value, filter, accumulator, offset: 0, of, aggregate })
    }

    /// It is one value that is carried forward, with no array, window or total.
    pub fn is_attribute(&self) -> bool {
        self.aggregate == Aggregate::Last
    }

    pub fn total_name(&self) -> String {
        format!("{}_total", self.name)
    }

    pub fn describe(&self) -> String {
        let (aggregate, _) =
            Aggregate::NAMES.iter().find(|(_, known)| *known == self.aggregate).expect("all are listed");
        let filter = self.filter.as_ref().map_or(String::new(), |filter| format!(" where {}", filter.sql));
        let array = if self.is_attribute() { String::new() } else { format!(", in {}", self.array) };
        format!("{aggregate}({}){filter}{array}", self.value.as_ref().map_or("*", |value| &value.sql))
    }

    /// Appends what one record adds.
    #[inline(always)]
    pub fn measure(
        &self,
        record: &[Value<'_>],
        time: Instant,
        words: &mut Vec<u64>,
        carried: &mut Vec<u8>,
    ) -> Result<(), String> {
        let counts = passes(self.filter.as_ref(), record)?;
        let computed;
        let value = match &self.value {
            None => {
                words.push(counts.into());
                return Ok(());
            }
            Some(_) if !counts => &Value::Null,
            Some(value) if let Some(column) = value.as_column() => &record[column],
            Some(value) => {
                computed = value.eval(record)?;
                &computed
            }
        };
        if self.accumulator != Accumulator::Count {
            return self.push_result(value, time, words, carried);
        }
        words.push((!value.is_null()).into());
        Ok(())
    }

    /// Appends the words whose result is `value`.
    pub fn push_result(
        &self,
        value: &Value<'_>,
        time: Instant,
        words: &mut Vec<u64>,
        carried: &mut Vec<u8>,
    ) -> Result<(), String> {
        match value {
            Value::Null => words.resize(words.len() + self.accumulator.width(), 0),
            Value::Text(text) if text.len() > MAX_CARRIED_BYTES => {
                return Err(format!("{} has {} bytes, and the limit is {MAX_CARRIED_BYTES}", self.name, text.len()));
            }
            Value::Text(text) if text.contains('\0') => {
                return Err(format!("{} holds a NUL character, which warehouses cannot store", self.name));
            }
            _ if self.is_attribute() => words.extend([time.0 as u64, carry(carried, |row| row::put(row, value))]),
            _ => self.push_number(value, words),
        }
        Ok(())
    }

    fn push_number(&self, value: &Value<'_>, words: &mut Vec<u64>) {
        let number = match (self.accumulator, value) {
            (Accumulator::Count, Value::Int(count)) => return words.push(*count as u64),
            // Adding zero turns -0.0 into 0.0, which SQL holds to be equal.
            (Accumulator::FloatSum, Value::Float(number)) => return words.push((number + 0.0).to_bits()),
            (_, Value::Float(number)) => order_bits((number + 0.0).to_bits() as i64).into(),
            (_, Value::Int(number) | Value::Time(Instant(number))) => (*number).into(),
            (_, Value::Date(day)) => day.0.into(),
            (_, Value::Decimal(number)) => *number,
            (_, Value::Null | Value::Bool(_) | Value::Text(_)) => unreachable!("refused in Metric::new"),
        };
        words.extend(self.accumulator.start(number));
    }

    /// Its value in a cell, or `None` for a sum that does not fit its type.
    #[inline]
    pub fn result<'a>(&self, cell: Cell<'a>) -> Option<Value<'a>> {
        let words = &cell.words[self.offset..];
        let number = match self.accumulator {
            Accumulator::Count | Accumulator::Earliest | Accumulator::Latest => {
                return Some(Value::Int(words[0] as i64));
            }
            Accumulator::Carried => return Some(row::value(cell.carried_at(self.offset).1)),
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
