//! `aggregate`: one row per group, from running aggregates that give the same result in any order.

use std::cmp::Ordering;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::compare_versions;
use crate::codec;
use crate::expr::AggregateFunction as Function;
use crate::model::accumulator::{Accumulator, MAX_WIDTH};
use crate::model::position::RecordPosition;
use crate::model::rows::Partitioner;
use crate::model::rows::change::{Change, Context, Effects};
use crate::table::row;
use crate::value::{MAX_PRECISION, Type, Value, fits_precision};

/// A change carries a cell for each function's value, followed for `min_by` and `max_by` by one for what it goes by.
pub struct Aggregation {
    /// Each with its result's type.
    pub functions: Vec<(Function, Type)>,
    /// Where each cell of the table's row comes from.
    pub layout: Vec<Slot>,
}

#[derive(Clone, Copy)]
pub enum Slot {
    Null,
    Key(usize),
    Function(usize),
}

/// Stored: add variants at the end only.
#[derive(Clone, Serialize, Deserialize)]
enum Partial<'a> {
    Nothing,
    Count(i64),
    Sum([u64; MAX_WIDTH]),
    FloatSum(f64),
    Best {
        #[serde(borrow, with = "serde_bytes")]
        value: &'a [u8],
        #[serde(borrow, with = "serde_bytes")]
        by: &'a [u8],
        position: RecordPosition,
    },
}

impl<'a> Partial<'a> {
    fn add(
        &mut self,
        function: Function,
        value: &'a [u8],
        by: &'a [u8],
        position: RecordPosition,
        context: &Context<'_>,
    ) {
        if value == row::NULL || by == row::NULL {
            return;
        }
        let exact = |words: Option<[u64; MAX_WIDTH]>, number| {
            let mut words = words.unwrap_or_default();
            Accumulator::Sum.combine(&mut words, &Accumulator::Sum.start(number));
            Self::Sum(words)
        };
        let sum = if let Self::Sum(words) = self { Some(*words) } else { None };
        *self = match (function, &*self, row::value(value)) {
            (Function::Count, Self::Count(count), _) => Self::Count(count + 1),
            (Function::Count, ..) => Self::Count(1),
            (Function::Sum, Self::FloatSum(sum), Value::Float(number)) => Self::FloatSum(sum + number),
            (Function::Sum, _, Value::Float(number)) => Self::FloatSum(number),
            (Function::Sum, _, Value::Int(number)) => exact(sum, number.into()),
            (Function::Sum, _, Value::Decimal(number)) => exact(sum, number),
            (_, Self::Best { by: best, position: its_position, .. }, _) => {
                let better = if matches!(function, Function::Min | Function::MinBy) {
                    Ordering::Less
                } else {
                    Ordering::Greater
                };
                if compare_versions(by, best).then(context.order.compare(position, *its_position)) != better {
                    return;
                }
                Self::Best { value, by, position }
            }
            _ => Self::Best { value, by, position },
        };
    }

    /// `None` for a sum that does not fit its type.
    fn result(&self, function: Function, of: Type) -> Option<Value<'a>> {
        match self {
            Self::Nothing => Some(if function == Function::Count { Value::Int(0) } else { Value::Null }),
            Self::Count(count) => Some(Value::Int(*count)),
            Self::FloatSum(sum) => sum.is_finite().then_some(Value::Float(*sum)),
            Self::Sum(words) if of == Type::Int => Accumulator::Sum.number(words)?.try_into().ok().map(Value::Int),
            Self::Sum(words) => {
                Accumulator::Sum.number(words).filter(|sum| fits_precision(*sum, MAX_PRECISION)).map(Value::Decimal)
            }
            Self::Best { value, .. } => Some(row::value(value)),
        }
    }
}

impl Aggregation {
    /// The row, and how many of its sums overflowed.
    fn table_row(&self, key: &[u8], partials: &[Partial<'_>]) -> (Vec<u8>, i64) {
        let (mut cells, mut overflows) = (Vec::with_capacity(64), 0);
        for slot in &self.layout {
            match *slot {
                Slot::Null => cells.extend_from_slice(row::NULL),
                Slot::Key(part) => cells.extend_from_slice(row::cells(key).nth(part).unwrap_or(row::NULL)),
                Slot::Function(index) => {
                    let result = partials[index].result(self.functions[index].0, self.functions[index].1);
                    overflows += i64::from(result.is_none());
                    row::put(&mut cells, &result.unwrap_or_default());
                }
            }
        }
        (cells, overflows)
    }

    pub fn apply(
        &self,
        key: &[u8],
        stored: Option<&[u8]>,
        changes: &[Change<'_>],
        context: &Context<'_>,
        partitioner: Partitioner,
        effects: &mut Effects,
    ) -> Result<Vec<u8>> {
        let mut partials: Vec<Partial<'_>> = codec::decode_or_default(stored)?;
        partials.resize(self.functions.len(), Partial::Nothing);
        let old = stored.map(|_| self.table_row(key, &partials));
        for change in changes {
            let mut cells = row::cells(change.row);
            for (partial, (function, _)) in partials.iter_mut().zip(&self.functions) {
                let value = cells.next().unwrap_or(row::NULL);
                let by = if function.arity() == 2 { cells.next().unwrap_or(row::NULL) } else { value };
                partial.add(*function, value, by, change.position, context);
            }
        }
        let (new, overflows) = self.table_row(key, &partials);
        effects.overflows = overflows - old.as_ref().map_or(0, |(_, overflows)| *overflows);
        effects.replace(
            0,
            &[],
            old.as_ref().map(|(row, _)| (partitioner.of(row), &row[..])),
            Some((partitioner.of(&new), &new)),
        );
        Ok(codec::encode(&partials))
    }
}
