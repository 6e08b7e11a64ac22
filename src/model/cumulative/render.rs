//! Rolls a [`History`] forward, and gives each day's snapshot and daily rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array};
use arrow_buffer::BooleanBuffer;

use super::accumulator::{Accumulator, MAX_WIDTH};
use super::series::CountSeries;
use super::{Cumulative, HORIZONS, History, Metric};
use crate::calendar::Day;
use crate::table::{Batch, Column, arrow};
use crate::value::Value;

const ABSENT: u32 = u32::MAX;

pub struct Renderer<'a> {
    model: &'a Cumulative,
    history: &'a History,
    /// The last day rolled in.
    today: Day,
    last_active: Vec<Day>,
    activity: CountSeries,
    metrics: Vec<Rolled<'a>>,
    /// Sums given as null since this was last taken.
    overflows: std::cell::Cell<u64>,
}

struct Rolled<'a> {
    metric: &'a Metric,
    /// Where its words start in a cell.
    offset: usize,
    /// Only counts can be rolled by adding one day and taking off another. The rest is recomputed each day.
    counts: Option<RolledCounts>,
}

struct RolledCounts {
    series: CountSeries,
    /// Per window, each row's total.
    totals: Vec<Vec<i64>>,
}

fn flags(rows: usize, is_set: impl FnMut(usize) -> bool) -> Column {
    Column::Array(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, is_set), None)))
}

impl<'a> Renderer<'a> {
    /// Days are then asked for in ascending order, from `first` on.
    pub fn new(model: &'a Cumulative, history: &'a History, first: Day) -> Self {
        let rows = history.first_days.len();
        let oldest_element = history.start.max(first - (model.length - 1));
        let mut end = 0;
        let rolled = |metric: &'a Metric| {
            let offset = end;
            end += metric.accumulator.width();
            let counts = (metric.accumulator == Accumulator::Count).then(|| RolledCounts {
                series: CountSeries::new(history, oldest_element, |words| words[offset]),
                totals: vec![vec![0; rows]; model.windows.len()],
            });
            Rolled { metric, offset, counts }
        };
        Self {
            model,
            history,
            today: history.start - 1,
            last_active: vec![Day(i32::MIN / 2); rows],
            activity: CountSeries::new(history, oldest_element, |_| 1),
            metrics: model.metrics.iter().map(rolled).collect(),
            overflows: Default::default(),
        }
    }

    fn roll_to(&mut self, target: Day) {
        assert!(self.today <= target && target <= self.history.end);
        for day in (self.today + 1).through(target) {
            self.history.cells(day).rows.iter().for_each(|row| self.last_active[*row as usize] = day);
            for Rolled { offset, counts, .. } in &mut self.metrics {
                for (totals, window) in counts.iter_mut().flat_map(|counts| &mut counts.totals).zip(&self.model.windows)
                {
                    self.history.words_on(day, *offset).for_each(|(row, words)| totals[row] += words[0] as i64);
                    self.history
                        .words_on(day - *window, *offset)
                        .for_each(|(row, words)| totals[row] -= words[0] as i64);
                }
            }
        }
        self.today = target;
    }

    pub fn take_overflows(&self) -> u64 {
        self.overflows.take()
    }

    pub fn snapshot(&mut self, day: Day) -> Batch {
        self.roll_to(day);
        let (model, first_days) = (self.model, &self.history.first_days);
        let remembered_from = model.forget_after.map_or(Day(i32::MIN), |idle_days| day - idle_days);
        let has_row =
            |row: &u32| first_days[*row as usize] <= day && self.last_active[*row as usize] >= remembered_from;
        let rows: Vec<u32> = (0..first_days.len() as u32).filter(has_row).collect();
        let lengths: Arc<[u16]> =
            rows.iter().map(|row| model.length.min(day - first_days[*row as usize] + 1) as u16).collect();

        let mut columns = vec![Column::Array(self.history.key_column(&rows))];
        columns
            .extend(HORIZONS.map(|(_, days)| flags(rows.len(), |at| self.last_active[rows[at] as usize] > day - days)));
        columns.push(Column::CountLists(self.activity.arrays(day, &rows, &lengths)));
        columns.extend(self.metrics.iter().map(|rolled| match &rolled.counts {
            Some(counts) => Column::CountLists(counts.series.arrays(day, &rows, &lengths)),
            None => Column::Array(self.general_arrays(rolled, &rows, &lengths)),
        }));
        for rolled in &self.metrics {
            columns.extend(model.windows.iter().enumerate().map(|(index, window)| match &rolled.counts {
                Some(RolledCounts { totals, .. }) => Column::Array(Arc::new(Int64Array::from_iter_values(
                    rows.iter().map(|row| totals[index][*row as usize]),
                ))),
                None => Column::Array(self.general_window(rolled, &rows, *window)),
            }));
        }
        Batch::new(rows.len(), columns)
    }

    pub fn daily(&self, day: Day) -> Batch {
        let cells = self.history.cells(day);
        let mut cell_of = vec![ABSENT; self.history.first_days.len()];
        (0..).zip(&cells.rows).for_each(|(cell, row)| cell_of[*row as usize] = cell);
        let rows: Vec<u32> = (0..cell_of.len() as u32).filter(|row| cell_of[*row as usize] != ABSENT).collect();
        let mut columns = vec![Column::Array(self.history.key_column(&rows)), flags(rows.len(), |_| true)];
        for Rolled { metric, offset, counts } in &self.metrics {
            let words =
                rows.iter().map(|row| &cells.words[cell_of[*row as usize] as usize * self.history.width + offset..]);
            columns.push(Column::Array(match counts {
                Some(_) => Arc::new(Int64Array::from_iter_values(words.map(|words| words[0] as i64))),
                None => arrow::array(metric.of, words.map(|words| self.result(metric, words))),
            }));
        }
        Batch::new(rows.len(), columns)
    }

    fn result(&self, metric: &Metric, words: &[u64]) -> Value<'static> {
        metric.result(words).unwrap_or_else(|| {
            self.overflows.set(self.overflows.get() + 1);
            Value::Null
        })
    }

    fn general_arrays(&self, Rolled { metric, offset, .. }: &Rolled<'_>, rows: &[u32], lengths: &[u16]) -> ArrayRef {
        let (mut starts, mut total) = (vec![ABSENT; self.history.first_days.len()], 0);
        for (row, length) in rows.iter().zip(lengths) {
            starts[*row as usize] = total;
            total += u32::from(*length);
        }
        // Each element as its index in `values`, where 0 is an idle day.
        let (mut elements, mut values) = (vec![0_u32; total as usize], vec![self.result(metric, &[0; MAX_WIDTH])]);
        for age in 0..self.model.length {
            for (row, words) in
                self.history.words_on(self.today - age, *offset).filter(|(row, _)| starts[*row] != ABSENT)
            {
                elements[starts[row] as usize + age as usize] = values.len() as u32;
                values.push(self.result(metric, words));
            }
        }
        let elements = arrow::array(metric.of, elements.iter().map(|at| values[*at as usize].to_static()));
        arrow::lists(lengths.iter().map(|length| usize::from(*length)), elements)
    }

    fn general_window(&self, Rolled { metric, offset, .. }: &Rolled<'_>, rows: &[u32], window: i32) -> ArrayRef {
        let mut totals = vec![[0; MAX_WIDTH]; self.history.first_days.len()];
        for day in (self.today - (window - 1)).through(self.today) {
            self.history
                .words_on(day, *offset)
                .for_each(|(row, words)| metric.accumulator.combine(&mut totals[row], words));
        }
        arrow::array(metric.of, rows.iter().map(|row| self.result(metric, &totals[*row as usize])))
    }
}
