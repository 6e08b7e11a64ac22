//! `INTERVAL`, which is no type of its own: it stands beside the date or the timestamp that it moves.

use itertools::Itertools;
use sqlparser::ast::{BinaryOperator, Expr as Sql, Interval};

use super::Operator;
use super::bind::Binder;
use super::functions::{MOVE, Unit};
use super::typed::{Bound, Typed};
use crate::value::Type;

/// A factor, and the months, days and microseconds that it multiplies. Only the last have a fixed length.
type Amounts = [Typed; 4];

/// Whether it is an interval, or a multiple of one.
pub fn is_one(mut sql: &Sql) -> bool {
    loop {
        sql = match sql {
            Sql::Nested(inner) => inner,
            Sql::BinaryOp { op: BinaryOperator::Multiply, right, .. } if is_one(right) => return true,
            Sql::BinaryOp { op: BinaryOperator::Multiply, left, .. } => left,
            other => return matches!(other, Sql::Interval(_)),
        };
    }
}

impl Binder<'_> {
    /// `time + interval` or `time - interval`.
    pub fn shift(&mut self, time: &Sql, sign: &str, interval: &Sql) -> Bound {
        let time = self.bind(time)?;
        if let Some(of) = time.type_as_time().filter(|of| !of.is_time()) {
            return Err(format!("`{interval}` moves a date or a timestamp, not {of}"));
        }
        let amounts = self.amounts(interval, Typed::integer(if sign == "-" { -1 } else { 1 }))?;
        self.apply(MOVE, [time].into_iter().chain(amounts).collect())
    }

    fn amounts(&mut self, sql: &Sql, factor: Typed) -> Result<Amounts, String> {
        let (interval, times) = match sql {
            Sql::Nested(inner) => return self.amounts(inner, factor),
            Sql::Interval(interval) => return self.spelled(interval, factor).map_err(|why| format!("`{sql}`: {why}")),
            Sql::BinaryOp { left, right, .. }
                if matches!(**right, Sql::Interval(_) | Sql::Nested(_)) && is_one(right) =>
            {
                (right, left)
            }
            Sql::BinaryOp { left, right, .. } if matches!(**left, Sql::Interval(_) | Sql::Nested(_)) => (left, right),
            _ => return Err(format!("`{sql}`: put what multiplies the interval in parentheses")),
        };
        let times = self.bind(times)?;
        self.amounts(interval, self.times(factor, times)?)
    }

    /// `INTERVAL 7 DAY`, `INTERVAL (n) DAY` or `INTERVAL '1 day 12 hours'`.
    fn spelled(&mut self, interval: &Interval, mut factor: Typed) -> Result<Amounts, String> {
        const EXPECTED: &str = "expected whole numbers with their units, as in INTERVAL '1 day 12 hours'";
        let Interval {
            value,
            leading_field,
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        } = interval
        else {
            return Err(EXPECTED.to_owned());
        };
        let (value, unit) = (self.bind(value)?, leading_field.iter().join(""));
        let text = match value.as_quoted() {
            Some(text) => format!("{text} {unit}"),
            None => {
                factor = self.times(factor, value)?;
                format!("1 {unit}")
            }
        };
        let (words, mut totals) = (Vec::from_iter(text.split_whitespace()), [0_i64; 3]);
        if words.is_empty() || words.len() % 2 == 1 {
            return Err(EXPECTED.to_owned());
        }
        for (count, unit) in words.into_iter().tuples() {
            let (count, (place, size)) = (count.parse::<i64>().map_err(|_| EXPECTED)?, unit.parse::<Unit>()?.size());
            let total = count.checked_mul(size).and_then(|amount| amount.checked_add(totals[place]));
            totals[place] = total.ok_or("it is too long")?;
        }
        let [months, days, micros] = totals.map(Typed::integer);
        Ok([factor, months, days, micros])
    }

    fn times(&self, factor: Typed, other: Typed) -> Bound {
        match other.of {
            None | Some(Type::Int) => self.calculate(Operator::Multiply, factor, other),
            Some(of) => Err(format!("an interval counts in whole numbers, not {of}")),
        }
    }
}
