//! The windows that cannot be rolled by adding one period's number and taking off another's.
//!
//! Each key's window is slid over all periods at once, while its states are in the processor's cache, and only the
//! changes of its result are kept. A snapshot then applies its own period's changes. A map has such a series of
//! changes for each of its texts.

use std::ops::Range;

use arrow_array::ArrayRef;

use super::key_series::RowIndex;
use super::results::{FAILED, Results};
use super::{KeySeries, Metric};
use crate::aggregate::by::{self, MAX_TEXTS};
use crate::aggregate::window::Slider;
use crate::aggregate::{Call, Single};
use crate::period::Period;
use crate::short::are_same;
use crate::table::Column;
use crate::table::coded::{Coded, Coder, Maps};
use crate::table::row;
use crate::value::{Type, Value};

/// The length of a window that no period leaves.
pub const FOREVER: i32 = Period::MAX.0;

/// Stands for a text that is not in its map. No result has this code.
const ABSENT: u32 = FAILED - 1;

/// Whether the metric's total is a window too, since it would cost too much to finish its state each period.
pub fn has_total(metric: &Metric) -> bool {
    metric.call.accumulator.is_large() && !metric.call.of.is_nested()
}

/// One window's results, for each series.
struct Changes {
    length: i32,
    results: Results,
    /// By series, the code of its result in the period at hand.
    codes: Vec<u32>,
    /// By period after the first, each series whose result changes then, with its new code.
    later: Vec<Vec<(u32, u32)>>,
}

impl Changes {
    /// Adds a series. `none` is its code over no state.
    #[inline]
    fn push<'a>(
        &mut self,
        slider: &mut Slider<'a>,
        states: &[(Period, Single<'a>)],
        span: (Period, Period),
        none: u32,
    ) {
        let (series, mut previous) = (self.codes.len() as u32, none);
        self.codes.push(none);
        slider.slide(states, self.length, span, |period, result| {
            let code = result.map_or(none, |result| self.results.code(result));
            match usize::try_from(period - span.0 - 1) {
                _ if code == std::mem::replace(&mut previous, code) => {}
                Ok(after) => self.later[after].push((series, code)),
                Err(_) => self.codes[series as usize] = code,
            }
        });
    }
}

/// Some windows of one metric, for all rows of a [`KeySeries`] from one period on.
pub struct Windows {
    call: Call,
    first: Period,
    /// How many periods' changes have been applied.
    applied: usize,
    windows: Vec<Changes>,
    /// Of a map: the distinct texts, each series' among them, and each row's series. Otherwise a row has one.
    texts: ArrayRef,
    text_codes: Vec<u32>,
    series: Vec<Range<u32>>,
}

impl Windows {
    /// Slides windows of these `lengths` from `first` to the series' end.
    pub fn new<'a>(
        key_series: &'a KeySeries,
        index: &RowIndex<'a>,
        metric: &Metric,
        lengths: &[i32],
        first: Period,
    ) -> Self {
        let (accumulator, each, span) = (metric.call.accumulator, metric.call.of_each_text(), (first, key_series.end));
        let changes = |length: &i32| Changes {
            length: *length,
            results: Results::new(each.unwrap_or(metric.call).of),
            codes: Vec::new(),
            later: vec![Vec::new(); (span.1 - first) as usize],
        };
        let (mut windows, mut slider) =
            (Vec::from_iter(lengths.iter().map(changes)), Slider::new(each.unwrap_or(metric.call)));
        let none = |window: &mut Changes| {
            each.map_or_else(|| window.results.code(metric.call.finish_single(&Single::default())), |_| ABSENT)
        };
        let nones = Vec::from_iter(windows.iter_mut().map(none));
        let (mut texts, mut text_codes, mut series, mut cell) = (Coder::default(), Vec::new(), Vec::new(), Vec::new());
        let (mut states, mut entries) = (Vec::new(), Vec::new());
        let mut push = |slider: &mut Slider<'a>, states: &[(Period, Single<'a>)]| {
            windows.iter_mut().zip(&nones).for_each(|(window, none)| window.push(slider, states, span, *none));
        };
        for row in 0..key_series.firsts.len() {
            // What came before the series is dated so far back that no other window reaches it.
            let before =
                lengths.contains(&FOREVER).then(|| (key_series.start - FOREVER / 2, key_series.before.states.row(row)));
            let counted =
                before.into_iter().chain(index.periods_of(row)).filter(|(_, metrics)| metric.counts_in(*metrics));
            states.clear();
            states.extend(counted.map(|(period, metrics)| (period, accumulator.single(metrics.skip(metric.offset)))));
            let Some(each) = &each else {
                push(&mut slider, &states);
                continue;
            };
            let (start, mut past_limit) = (text_codes.len() as u32, Vec::new());
            entries.clear();
            for (period, map) in &states {
                match by::states(each.accumulator, map) {
                    Some(map) => entries.extend(map.map(|(text, state)| (leading_bytes(text), text, *period, state))),
                    None => past_limit.push((*period, *map)),
                }
            }
            if !past_limit.is_empty() {
                push(&mut Slider::new(metric.call), &past_limit);
                text_codes.push(Coded::NULL);
            }
            let mut order = Vec::from_iter(&entries);
            order.sort_by(|a, b| {
                a.0.cmp(&b.0).then_with(|| if are_same(a.1, b.1) { std::cmp::Ordering::Equal } else { a.1.cmp(b.1) })
            });
            for same in order.chunk_by(|a, b| a.0 == b.0 && are_same(a.1, b.1)) {
                states.clear();
                states.extend(same.iter().map(|(_, _, period, state)| (*period, *state)));
                push(&mut slider, &states);
                cell.clear();
                row::put(&mut cell, &Value::Text(String::from_utf8_lossy(same[0].1)));
                text_codes.push(texts.code(&cell));
            }
            series.push(start..text_codes.len() as u32);
        }
        Self { call: metric.call, first, applied: 0, windows, texts: texts.values(Type::Text), text_codes, series }
    }

    pub fn advance_to(&mut self, now: Period) {
        let due = std::mem::replace(&mut self.applied, (now - self.first) as usize)..self.applied;
        for Changes { codes, later, .. } in &mut self.windows {
            let changes = later[due.clone()].iter_mut().flat_map(std::mem::take);
            changes.for_each(|(series, code)| codes[series as usize] = code);
        }
    }

    /// The column of the window with that length, null for a row that is `None`; and how many of its values failed.
    pub fn column(&self, length: i32, rows: impl Iterator<Item = Option<usize>>) -> (Column, u64) {
        let Changes { results, codes, .. } =
            self.windows.iter().find(|window| window.length == length).expect("it was slid");
        if self.call.of_each_text().is_none() {
            return results.column_with_failures(rows.map(|row| row.map_or(Coded::NULL, |row| codes[row])).collect());
        }
        let (mut texts, mut values, mut end, mut failures) = (vec![0; codes.len()], vec![0; codes.len()], 0, 0);
        let map = |row: Option<usize>| {
            let (start, mut has_failed) = (end, false);
            // It has no branch, which the absent texts would mispredict.
            for series in self.series[row?].clone().map(|series| series as usize) {
                (texts[end], values[end]) = (self.text_codes[series], codes[series]);
                (end, has_failed) =
                    (end + usize::from(codes[series] != ABSENT), has_failed | (codes[series] == FAILED));
            }
            if end - start <= MAX_TEXTS && !has_failed {
                return Some(end - start);
            }
            (end, failures) = (start, failures + 1);
            None
        };
        let lengths = Vec::from_iter(rows.map(map));
        texts.truncate(end);
        values.truncate(end);
        let keys = Coded { of: Type::Text, values: self.texts.clone(), codes: texts };
        (Column::Maps(Box::new(Maps::new(&lengths, keys, results.column(values)))), failures)
    }
}

/// They order most texts without a call.
#[inline]
fn leading_bytes(text: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)))
}
