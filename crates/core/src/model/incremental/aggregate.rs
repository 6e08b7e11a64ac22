//! `aggregate`: one row per group, from running aggregates that give the same result in any order.

use std::borrow::Cow;
use std::cmp::Ordering;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::aggregate::Accumulator::{Avg, Count, FloatAvg, FloatSum, Sum, Variable};
use crate::aggregate::shape::AccumulatorRow;
use crate::aggregate::{Call, Single};
use crate::codec;
use crate::model::keyed::change::{Effects, KeyBatch, Kind};
use crate::record::position::{Order, RecordPosition};
use crate::table::row;
use crate::value::Value;

/// A change carries a cell for each function's value, followed for `min_by` and `max_by` by one for what it goes by.
pub struct Aggregation {
    pub calls: Vec<Call>,
    /// Where each cell of the table's row comes from.
    pub layout: Vec<Slot>,
}

/// What a column of the table holds.
#[derive(Clone, Copy)]
pub enum Slot {
    Null,
    Key(usize),
    Function(usize),
}

/// One aggregate's state. Changes are folded into it as it is stored: add variants at the end only.
#[derive(Clone, Serialize, Deserialize)]
enum Partial<'a> {
    Nothing,
    Count(i64),
    Sum([u64; 3]),
    FloatSum(f64),
    Best {
        #[serde(borrow, with = "serde_bytes")]
        value: &'a [u8],
        #[serde(borrow, with = "serde_bytes")]
        by: &'a [u8],
        position: RecordPosition,
    },
    Other(i64, #[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>),
    Mean([u64; 4]),
}

impl<'a> Partial<'a> {
    /// Keeps the value whose `by` lies furthest to one `side`. Ties go by position.
    fn keep_best(&mut self, side: Ordering, value: &'a [u8], by: &'a [u8], position: RecordPosition, order: &Order) {
        if let Self::Best { value: best, by: best_by, position: best_position } = *self {
            let tie = || order.compare(position, best_position).then_with(|| row::compare(value, best));
            if row::compare(by, best_by).then_with(tie) != side {
                return;
            }
        }
        *self = Self::Best { value, by, position };
    }

    /// Takes a value into any aggregate but an extreme.
    fn add(&mut self, call: &Call, value: &[u8], scratch: &mut Vec<u8>) {
        let accumulator = call.accumulator;
        if let Self::Nothing = self {
            *self = match accumulator {
                Count => Self::Count(0),
                FloatSum => Self::FloatSum(0.0),
                Variable(_) => Self::Other(0, Cow::default()),
                Avg | FloatAvg => Self::Mean([0; 4]),
                _ => Self::Sum([0; 3]),
            };
        }
        match (self, row::value(value)) {
            (Self::Count(count), _) => *count += 1,
            (Self::FloatSum(sum), Value::Float(number)) => *sum += number,
            (Self::Sum(words), Value::Int(number)) => accumulator.combine(words, &accumulator.start(number.into())),
            (Self::Sum(words), Value::Decimal(number)) => accumulator.combine(words, &accumulator.start(number)),
            (Self::Mean(words), value) => accumulator.combine(words, &accumulator.pack(&value)),
            (Self::Other(number, bytes), value) if let Variable(aggregate) = accumulator => {
                let input = call.input(&value, "", Default::default());
                if bytes.is_empty() {
                    *number = aggregate.add(input, bytes.to_mut());
                } else {
                    scratch.clear();
                    aggregate.merge(number, bytes.to_mut(), (aggregate.add(input, scratch), scratch));
                }
            }
            _ => {}
        }
    }

    /// `None` for one that does not fit its type, or is past the limit.
    fn result(&self, call: &Call) -> Option<Value<'_>> {
        match (self, call.accumulator) {
            (Self::Count(count), _) => Some(Value::Int(*count)),
            (Self::Sum(words), _) => call.finish(AccumulatorRow::plain(words)),
            (Self::Mean(words), _) => call.finish(AccumulatorRow::plain(words)),
            (Self::FloatSum(sum), _) => sum.is_finite().then_some(Value::Float(*sum)),
            (Self::Best { value, .. }, _) => Some(row::value(value)),
            (Self::Other(number, bytes), Variable(aggregate)) => aggregate.finish((*number, bytes), call),
            // As in SQL, and unlike a metric's.
            (_, Sum | FloatSum) => Some(Value::Null),
            _ => call.finish_single(&Single::default()),
        }
    }
}

impl Aggregation {
    /// The row, and how many of its aggregates overflowed.
    fn table_row(&self, key: &[u8], partials: &[Partial<'_>]) -> (Vec<u8>, i64) {
        let (mut cells, mut overflows) = (Vec::with_capacity(64), 0);
        for slot in &self.layout {
            match *slot {
                Slot::Null => cells.extend_from_slice(row::NULL),
                Slot::Key(part) => cells.extend_from_slice(row::cells(key).nth(part).unwrap_or(row::NULL)),
                Slot::Function(index) => {
                    let result = partials[index].result(&self.calls[index]);
                    overflows += i64::from(result.is_none());
                    row::put(&mut cells, &result.unwrap_or_default());
                }
            }
        }
        (cells, overflows)
    }

    /// A delete comes only from an erasure. Its cells are the indexes of the columns that start afresh.
    #[cold]
    fn clear(&self, columns: &[u8], partials: &mut [Partial<'_>]) {
        for column in row::cells(columns).map(row::value) {
            if let Value::Int(column) = column
                && let Slot::Function(index) = self.layout[column as usize]
            {
                partials[index] = Partial::Nothing;
            }
        }
    }

    /// Merges changes into a group's stored state, and returns the new one.
    pub(crate) fn apply(&self, batch: KeyBatch<'_>, effects: &mut Effects) -> Result<Vec<u8>> {
        let mut partials: Vec<Partial<'_>> = codec::decode_or_default(batch.stored)?;
        partials.resize(self.calls.len(), Partial::Nothing);
        let (old, old_overflows) = batch.stored.map(|_| self.table_row(batch.key, &partials)).unzip();
        // Asked once, to keep dynamic calls out of the loop.
        let extremes = Vec::from_iter(self.calls.iter().map(|call| call.accumulator.extreme()));
        let mut scratch = Vec::new();
        for change in batch.changes {
            if change.kind == Kind::Delete {
                self.clear(change.row, &mut partials);
                continue;
            }
            let mut cells = row::cells(change.row);
            for ((partial, call), extreme) in partials.iter_mut().zip(&self.calls).zip(&extremes) {
                let value = cells.next().unwrap_or(row::NULL);
                let by = if call.function.arity == 2 { cells.next().unwrap_or(row::NULL) } else { value };
                match extreme {
                    _ if value == row::NULL || by == row::NULL => {}
                    Some(side) => partial.keep_best(*side, value, by, change.position, batch.context.order),
                    None => partial.add(call, value, &mut scratch),
                }
            }
        }
        for (partial, call) in partials.iter_mut().zip(&self.calls) {
            if let (Partial::Other(number, bytes), Variable(aggregate)) = (partial, call.accumulator)
                && let (settled, Cow::Owned(sorted)) = aggregate.settle((*number, bytes))
            {
                (*number, *bytes) = (settled, sorted.into());
            }
        }
        let (new, overflows) = self.table_row(batch.key, &partials);
        effects.overflows = overflows - old_overflows.unwrap_or(0);
        effects.replace_only_row(batch.partitioner, old.as_deref(), Some(&new));
        Ok(codec::encode(&partials))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Calendar;
    use crate::expr::Scope;
    use crate::model::keyed::change::{Change, Context, Kind};
    use crate::record::position::Origin;
    use crate::value::Type;

    /// The stored state and the row after one batch for each number, which is every argument of every call.
    fn aggregate(calls: &[&str], numbers: &[i64]) -> (Vec<u8>, Vec<u8>) {
        let columns = vec![("n".to_owned(), Type::Int), ("_time".to_owned(), Type::Timestamp)];
        let scope = Scope { columns, calendar: Calendar::UTC };
        let select = Vec::from_iter(calls.iter().flat_map(|call| scope.select(&format!("{call} as x")).unwrap()));
        let aggregation = Aggregation {
            calls: select.iter().map(|selected| selected.aggregate.unwrap()).collect(),
            layout: (0..calls.len()).map(Slot::Function).collect(),
        };
        let context = Context { order: &Order::default(), dumps: &[], newest_dump: None, watched: &[] };
        let (mut stored, mut effects) = (None, Effects::default());
        for (index, number) in (0..).zip(numbers) {
            let (row, position) = (
                &row::encode(&vec![Value::Int(*number); 9]),
                RecordPosition { origin: Origin::partition(0, 0, 1), index },
            );
            let changes = [Change { kind: Kind::Upsert, position, time: Default::default(), version: row::NULL, row }];
            stored =
                Some(aggregation.apply(KeyBatch::of(stored.as_deref(), &changes, &context), &mut effects).unwrap());
        }
        (stored.unwrap(), effects.bytes[effects.edits.pop().unwrap().row.unwrap()].to_vec())
    }

    #[test]
    fn the_stored_form_never_changes() {
        let (stored, _) = aggregate(&["count(n)", "sum(n)", "max_by(n, n)"], &[3, 4, 4]);
        assert_eq!(stored, [1, 3, 1, 6, 2, 11, 0, 0, 4, 2, 18, 8, 2, 18, 8, 252, 1, 0, 0, 128, 4]);
    }

    #[test]
    fn a_state_of_any_size_is_stored_between_batches() {
        let (_, row) = aggregate(&["COUNT(DISTINCT n)", "min(n)"], &[5, 3, 5, 9, 3]);
        assert_eq!(row, row::encode(&[Value::Int(3), Value::Int(3)]));
    }
}
