//! The windows that cannot be rolled by adding one period's number and taking off another's.
//!
//! Each key's window is slid over all periods at once, while its states are in the processor's cache, and only the
//! changes of its result are kept. A snapshot then takes each key's next change, or none. A map has such a series of
//! changes for each of its texts.

use std::ops::Range;

use arrow_array::ArrayRef;

use super::key_series::RowIndex;
use super::{KeySeries, Metric};
use crate::aggregate::by::{self, MAX_TEXTS};
use crate::aggregate::window::Slider;
use crate::aggregate::{Call, Single};
use crate::leb128::{put_number, take_number};
use crate::period::Period;
use crate::short::are_same;
use crate::table::{arrow, row};
use crate::value::{Type, Value};

/// The length of a window that no period leaves.
pub const FOREVER: i32 = Period::MAX.0;

/// Stands for a text that is not in its map. No value has this cell.
const ABSENT: &[u8] = &[13];

/// Whether the metric's total is a window too, since it would cost too much to finish its state each period.
pub fn has_total(metric: &Metric) -> bool {
    metric.call.accumulator.is_large() && !metric.call.of.is_nested()
}

/// One series of changes, at the period at hand.
struct Cursor {
    /// Where its cell lies. How long after `first` the next change comes follows it, or zero, and then that one's cell.
    at: usize,
    length: u32,
    next: Period,
}

/// One window's series of changes.
struct Changes {
    length: i32,
    bytes: Vec<u8>,
    cursors: Vec<Cursor>,
}

impl Cursor {
    #[inline]
    fn read(bytes: &[u8], at: usize, first: Period) -> Self {
        let length = row::cells(&bytes[at..]).next().expect("a cell was put").len();
        let after = take_number(&mut &bytes[at + length..]).expect("a number was put");
        Self { at, length: length as u32, next: if after == 0 { Period::MAX } else { first + after as i32 } }
    }
}

impl Changes {
    /// Adds a series. `none` is its cell over no state.
    fn push<'a>(
        &mut self,
        slider: &mut Slider<'a>,
        states: &[(Period, Single<'a>)],
        span: (Period, Period),
        none: &[u8],
    ) {
        let (at, bytes, mut previous) = (self.bytes.len(), &mut self.bytes, 0..0);
        slider.slide(states, self.length, span, |period, cell| {
            let cell = cell.unwrap_or(none);
            if !are_same(&bytes[previous.clone()], cell) {
                if period > span.0 {
                    put_number(bytes, (period - span.0) as u64);
                }
                previous = bytes.len()..bytes.len() + cell.len();
                bytes.extend_from_slice(cell);
            }
        });
        bytes.push(0);
        self.cursors.push(Cursor::read(bytes, at, span.0));
    }

    fn advance_to(&mut self, first: Period, now: Period) {
        for cursor in &mut self.cursors {
            while cursor.next <= now {
                let mut rest = &self.bytes[cursor.at + cursor.length as usize..];
                take_number(&mut rest);
                *cursor = Cursor::read(&self.bytes, self.bytes.len() - rest.len(), first);
            }
        }
    }

    #[inline]
    fn cell(&self, series: usize) -> &[u8] {
        let Cursor { at, length, .. } = self.cursors[series];
        &self.bytes[at..][..length as usize]
    }
}

/// Some windows of one metric, for all rows of a [`KeySeries`] from one period on.
pub struct Windows<'a> {
    call: Call,
    first: Period,
    windows: Vec<Changes>,
    /// Of a map: each series' text, and each row's series. Otherwise a row has one.
    texts: Vec<&'a str>,
    series: Vec<Range<usize>>,
}

impl<'a> Windows<'a> {
    /// Slides windows of these `lengths` from `first` to the series' end.
    pub fn new(
        key_series: &'a KeySeries,
        index: &RowIndex<'a>,
        metric: &Metric,
        lengths: &[i32],
        first: Period,
    ) -> Self {
        let changes = |length: &i32| Changes { length: *length, bytes: Vec::new(), cursors: Vec::new() };
        let windows = lengths.iter().map(changes).collect();
        let mut all = Self { call: metric.call, first, windows, texts: Vec::new(), series: Vec::new() };
        let (accumulator, each) = (metric.call.accumulator, metric.call.of_each_text());
        let (mut slider, span) = (Slider::new(each.unwrap_or(metric.call)), (first, key_series.end));
        let (mut states, mut entries, mut none) = (Vec::new(), Vec::new(), Vec::new());
        row::put_result(&mut none, metric.call.finish_single(&Single::default()));
        for row in 0..key_series.firsts.len() {
            // What came before the series is dated so far back that no other window reaches it.
            let before =
                lengths.contains(&FOREVER).then(|| (key_series.start - FOREVER / 2, key_series.before.states.row(row)));
            let counted =
                before.into_iter().chain(index.periods_of(row)).filter(|(_, metrics)| metric.counts_in(*metrics));
            states.clear();
            states.extend(counted.map(|(period, metrics)| (period, accumulator.single(metrics.skip(metric.offset)))));
            let Some(each) = &each else {
                all.windows.iter_mut().for_each(|window| window.push(&mut slider, &states, span, &none));
                continue;
            };
            let (start, mut past_limit) = (all.texts.len(), Vec::new());
            entries.clear();
            for (period, map) in &states {
                match by::states(each.accumulator, map) {
                    Some(map) => entries.extend(map.map(|(text, state)| (text, *period, state))),
                    None => past_limit.push((*period, *map)),
                }
            }
            if !past_limit.is_empty() {
                all.push_text("", &mut Slider::new(metric.call), &past_limit, span);
            }
            entries.sort_by_key(|(text, ..)| *text);
            for same in entries.chunk_by(|a, b| are_same(a.0, b.0)) {
                states.clear();
                states.extend(same.iter().map(|(_, period, state)| (*period, *state)));
                all.push_text(str::from_utf8(same[0].0).unwrap_or_default(), &mut slider, &states, span);
            }
            all.series.push(start..all.texts.len());
        }
        all
    }

    fn push_text(
        &mut self,
        text: &'a str,
        slider: &mut Slider<'a>,
        states: &[(Period, Single<'a>)],
        span: (Period, Period),
    ) {
        self.texts.push(text);
        self.windows.iter_mut().for_each(|window| window.push(slider, states, span, ABSENT));
    }

    pub fn advance_to(&mut self, now: Period) {
        self.windows.iter_mut().for_each(|window| window.advance_to(self.first, now));
    }

    /// The column of the window with that length, null for a row that is `None`; and how many of its values overflowed.
    pub fn column(&self, length: i32, rows: impl Iterator<Item = Option<usize>>) -> (ArrayRef, u64) {
        let window = self.windows.iter().find(|window| window.length == length).expect("it was slid");
        if self.call.of_each_text().is_none() {
            return results(self.call.of, rows.map(|row| row.map_or(row::NULL, |row| window.cell(row))));
        }
        let (mut entries, mut overflows) = (Vec::new(), 0);
        let map = |row: Option<usize>| {
            let (start, cells) = (entries.len(), self.series[row?].clone().map(|series| (series, window.cell(series))));
            entries.extend(cells.filter(|(_, cell)| !are_same(cell, ABSENT)));
            let map = &entries[start..];
            if map.len() <= MAX_TEXTS && !map.iter().any(|(_, cell)| are_same(cell, row::UNAVAILABLE)) {
                return Some(map.len());
            }
            entries.truncate(start);
            overflows += 1;
            None
        };
        let lengths = Vec::from_iter(rows.map(map));
        let keys = arrow::array(Type::Text, entries.iter().map(|(series, _)| Value::Text(self.texts[*series].into())));
        let values = arrow::from_cells(self.call.of.element(), entries.iter().map(|(_, cell)| *cell));
        (arrow::maps(&lengths, keys, values), overflows)
    }
}

/// A column of the cells that [`row::put_result`] makes, and how many of them overflowed.
pub fn results<'c>(of: Type, cells: impl Iterator<Item = &'c [u8]>) -> (ArrayRef, u64) {
    let mut overflows = 0;
    let column = arrow::from_cells(of, cells.inspect(|cell| overflows += u64::from(are_same(cell, row::UNAVAILABLE))));
    (column, overflows)
}
