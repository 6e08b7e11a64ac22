//! One aggregate of a rollup, over a batch's columns.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;

use super::groups::{self, Groups};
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
        let (count, filtered) =
            (groups.examples.len(), self.filter.as_ref().map(|filter| frame.holds(&self.sql, filter)));
        let filtered = filtered.transpose()?.map(|passes| {
            let rows = groups.by_row.iter().zip(passes);
            Vec::from_iter(rows.map(|(group, passes)| if passes { *group } else { groups::NONE }))
        });
        // The rows that are left out come after the last group.
        let by_row = filtered.as_ref().unwrap_or(&groups.by_row).iter().map(|group| count.min(*group as usize));
        let columns = self.arguments.iter().map(|argument| frame.column(&self.sql, argument));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let (at, accumulator) = part;
        let (mut words, mut carried) = (vec![0; at], Vec::new());
        let mut merge_packed = |group: usize, state: &[u64]| {
            words.extend_from_slice(state);
            states.merge_part(group, part, AccumulatorRow::plain(&words));
            words.truncate(at);
        };
        if columns.is_empty() {
            let mut counts = vec![0; count + 1];
            by_row.for_each(|group| counts[group] += 1);
            counts[..count].iter().enumerate().for_each(|(group, rows)| merge_packed(group, &[*rows]));
        } else if let Some(sums) =
            (accumulator == Accumulator::Avg).then(|| sums(&columns[0], by_row.clone(), count)).flatten()
        {
            for (group, (sum, values)) in sums[..count].iter().enumerate() {
                let [low, high, highest] = Accumulator::Sum.start(*sum);
                merge_packed(group, &[low, high, highest, *values]);
            }
        } else {
            let readers = self.arguments.iter().zip(&columns);
            let mut readers = Vec::from_iter(readers.map(|(argument, column)| ColumnReader::new(argument.of, column)));
            for group in by_row {
                let (value, by) = (readers[0].next_value(), readers.get_mut(1).map(ColumnReader::next_value));
                if group == count || value.is_null() || by.as_ref().is_some_and(Value::is_null) {
                    continue;
                }
                let value = by.map_or(value.borrowed(), |by| Value::list([by.to_static(), value.to_static()]));
                accumulator.add(self.call.input(&value, "", Default::default()), &mut words, &mut carried);
                states.merge_part(group, part, AccumulatorRow::new(&words, &carried));
                words.truncate(at);
                carried.clear();
            }
        }
        Ok(())
    }
}

/// By group, the sum and count of a column of integers. `None` for any other.
fn sums(column: &Column, by_row: impl Iterator<Item = usize>, groups: usize) -> Option<Vec<(i128, u64)>> {
    let mut sums = vec![(0, 0); groups + 1];
    let mut add = |group: usize, number: i64, is_value: bool| {
        let (sum, count) = &mut sums[if is_value { group } else { groups }];
        (*sum, *count) = (*sum + i128::from(number), *count + 1);
    };
    match column {
        Column::Array(array) => {
            let numbers = array.as_primitive_opt::<Int64Type>()?;
            by_row
                .zip(numbers.values())
                .enumerate()
                .for_each(|(row, (group, number))| add(group, *number, numbers.is_valid(row)));
        }
        Column::Coded(coded) if coded.of == Type::Int => {
            let numbers = coded.values.as_primitive::<Int64Type>().values();
            by_row.zip(&coded.codes).for_each(|(group, code)| add(group, numbers[*code as usize], *code != 0));
        }
        _ => return None,
    }
    Some(sums)
}
