//! One aggregate of a rollup, over a batch's columns.

use std::borrow::Cow;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_buffer::BooleanBuffer;

use super::groups::Groups;
use crate::aggregate::shape::{AccumulatorRow, Part, States};
use crate::aggregate::{Accumulator, Call, FUNCTIONS, Function};
use crate::expr::{Aggregated, Expr};
use crate::table::Column;
use crate::table::cells::ColumnReader;
use crate::table::frame::Frame;
use crate::value::{Type, Value};

pub struct Measure {
    pub sql: String,
    call: Call,
    /// None where it counts rows. `min_by` and `max_by` have two.
    arguments: Vec<Expr>,
    filter: Option<Expr>,
}

impl Measure {
    /// With `has_plain_key`, no two rows of a period have the same first column.
    pub fn new(Aggregated { sql, mut call, mut arguments, filter }: Aggregated, has_plain_key: bool) -> Self {
        let counts_keys = has_plain_key && arguments[0].as_column() == Some(0);
        let rebound = |function| Call::new(function, call.takes, 0.0).expect("it takes any type");
        match call.function.sql.unwrap_or_default() {
            "count" if arguments[0].as_literal().is_some_and(|constant| !constant.is_null()) => arguments.clear(),
            // This spares it the limit on distinct values.
            "count_distinct" if counts_keys => (call, arguments) = (rebound(&FUNCTIONS[0]), Vec::new()),
            // A metric's are packed where the type allows.
            name @ ("min" | "max") => call = rebound(Function::in_metric(name).expect("metrics have it")),
            _ => {}
        }
        Self { sql, call, arguments, filter }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.arguments.iter().chain(&self.filter)
    }

    /// A sum is kept as a mean is, with a count, since it is null over no value.
    pub fn accumulator(&self) -> Accumulator {
        match self.call.accumulator {
            Accumulator::Sum => Accumulator::Avg,
            Accumulator::FloatSum => Accumulator::FloatAvg,
            other => other,
        }
    }

    /// Of the state that `row` starts with; `None` if it does not fit its type, or is past the limit.
    pub fn result(&self, row: AccumulatorRow<'_>) -> Option<Value<'static>> {
        let is_sum = self.accumulator() != self.call.accumulator;
        Some(match self.call.finish(row)? {
            _ if is_sum && !self.accumulator().has_seen_any(row) => Value::Null,
            Value::List(pair) if self.arguments.len() == 2 => pair[1].to_static(),
            value => value.to_static(),
        })
    }

    /// Adds each row to its group's state, which is this `part` of the `states`.
    pub fn add(&self, frame: &Frame<'_>, groups: &Groups, part: Part, states: &mut States) -> Result<(), String> {
        let (count, Groups { by_row, sizes }) = (groups.count(), groups);
        let passes = self.filter.as_ref().map(|filter| frame.holds(&self.sql, filter)).transpose()?;
        let columns = self.arguments.iter().map(|argument| frame.column(&self.sql, argument));
        let (columns, accumulator) = (columns.collect::<Result<Vec<_>, _>>()?, part.1);
        let mut merge_packed =
            |group: usize, state: &[u64]| states.merge_part(group, part, AccumulatorRow::plain(state));
        if columns.is_empty() {
            let counts = passes.map_or(Cow::from(sizes), |passes| {
                let mut counts = vec![0; count + 1];
                passes.set_indices().for_each(|row| counts[by_row[row] as usize] += 1);
                counts.into()
            });
            counts[..count].iter().enumerate().for_each(|(group, rows)| merge_packed(group, &[*rows]));
            return Ok(());
        }
        let is_sum = matches!(accumulator, Accumulator::Avg);
        if let Some(sums) = is_sum.then(|| sums(&columns[0], groups, passes.as_ref())).flatten() {
            for (group, (sum, values)) in sums[..count].iter().enumerate() {
                let [low, high, highest] = Accumulator::Sum.start(*sum);
                merge_packed(group, &[low, high, highest, *values]);
            }
        } else {
            let (mut words, mut carried) = (Vec::new(), Vec::new());
            let readers = self.arguments.iter().zip(&columns);
            let mut readers = Vec::from_iter(readers.map(|(argument, column)| ColumnReader::new(argument.of, column)));
            for (row, group) in by_row.iter().map(|group| *group as usize).enumerate() {
                let (value, by) = (readers[0].next_value(), readers.get_mut(1).map(ColumnReader::next_value));
                let is_left_out = group == count || passes.as_ref().is_some_and(|passes| !passes.value(row));
                if is_left_out || value.is_null() || by.as_ref().is_some_and(Value::is_null) {
                    continue;
                }
                let value = by.map_or(value.borrowed(), |by| Value::list([by.to_static(), value.to_static()]));
                accumulator.add(self.call.input(&value, "", Default::default()), &mut (&mut words, &mut carried));
                states.merge_part(group, part, AccumulatorRow::new(&words, &carried));
                words.clear();
                carried.clear();
            }
        }
        Ok(())
    }
}

/// By group, the sum and count of a column of integers in the rows that pass. `None` for any other column.
fn sums(column: &Column, groups: &Groups, passes: Option<&BooleanBuffer>) -> Option<Vec<(i128, u64)>> {
    let array = match column {
        Column::Array(array) => array.clone(),
        Column::Coded(coded) if coded.of == Type::Int => column.to_array(),
        _ => return None,
    };
    let numbers = array.as_primitive_opt::<Int64Type>()?;
    let are_small = numbers.values().iter().fold(0, |bits, number| bits | number) >> 32 == 0;
    let chosen = match (passes, numbers.nulls()) {
        (None, None) if are_small => {
            let mut sums = vec![0_u64; groups.sizes.len()];
            groups
                .by_row
                .iter()
                .zip(numbers.values())
                .for_each(|(group, number)| sums[*group as usize] += *number as u64);
            return Some(sums.into_iter().map(i128::from).zip(groups.sizes.iter().copied()).collect());
        }
        (None, None) => BooleanBuffer::new_set(numbers.len()),
        (Some(passes), Some(known)) => passes & known.inner(),
        (Some(only), None) => only.clone(),
        (None, Some(only)) => only.inner().clone(),
    };
    let mut sums = vec![(0, 0); groups.sizes.len()];
    for row in chosen.set_indices() {
        let (sum, count) = &mut sums[groups.by_row[row] as usize];
        (*sum, *count) = (*sum + i128::from(numbers.value(row)), *count + 1);
    }
    Some(sums)
}
