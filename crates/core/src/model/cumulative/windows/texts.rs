//! The series of a map: one for each text of each row.

use std::cell::RefCell;

use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};

use super::{NO_SERIES, Series, States, Window};
use crate::aggregate::by::{self, MAX_TEXTS};
use crate::aggregate::{Call, Single, entries};
use crate::period::Period;
use crate::short::compare;
use crate::table::coded::{Coded, Coder, Maps};
use crate::table::{Column, arrow};
use crate::value::{Type, Value};

/// The series ascend by row, and then by text.
pub struct Texts {
    /// The distinct ones after a null.
    values: ArrayRef,
    /// By series, its text's index there.
    codes: Vec<u32>,
    /// By row, its first series; and then their count.
    starts: Vec<u32>,
}

/// Cuts one row's maps after another into series.
#[derive(Default)]
struct Splitter<'a> {
    coder: Coder,
    codes: Vec<u32>,
    starts: Vec<u32>,
    /// By code, the last entry with that text in the row at hand.
    lasts: Vec<u32>,
    /// That row's entries: each period and payload, after the entry before it that has the same text.
    entries: Vec<(u32, Period, &'a [u8])>,
    states: Vec<(Period, Single<'a>)>,
}

/// In place of an entry's index.
const NONE: u32 = u32::MAX;

impl<'a> Splitter<'a> {
    #[inline]
    fn split(&mut self, each: Call, maps: States<'_, 'a>, take: &mut dyn FnMut(States<'_, 'a>)) {
        let Self { coder, codes, starts, lasts, entries, states } = self;
        let start = codes.len();
        starts.push(start as u32);
        entries.clear();
        for (period, map) in maps {
            for (text, payload) in entries::iter(map.bytes) {
                let code = coder.code(text);
                if lasts.len() <= code as usize {
                    lasts.resize(coder.count(), NONE);
                }
                let before = std::mem::replace(&mut lasts[code as usize], entries.len() as u32);
                entries.push((before, *period, payload));
                if before == NONE {
                    codes.push(code);
                }
            }
        }
        codes[start..].sort_unstable_by(|a, b| compare(coder.cells(*a), coder.cells(*b)));
        for code in &codes[start..] {
            let mut next = std::mem::replace(&mut lasts[*code as usize], NONE);
            states.clear();
            while let Some((before, period, payload)) = entries.get(next as usize) {
                states.push((*period, by::state(each.accumulator, payload)));
                next = *before;
            }
            states.reverse();
            take(states);
        }
    }
}

impl Texts {
    /// With what `windows` makes of the series of some maps to states of `each`.
    pub fn new<'a, T>(maps: Series<'_, 'a>, each: Call, windows: impl FnOnce(Series<'_, 'a>) -> T) -> (Self, T) {
        let done = RefCell::new(Splitter::default());
        let split = |take: &mut dyn FnMut(States<'_, 'a>)| {
            let mut splitter = Splitter::default();
            (maps.each)(&mut |states| splitter.split(each, states, take));
            done.replace(Splitter { lasts: Vec::new(), entries: Vec::new(), ..splitter });
        };
        let made = windows(Series { call: each, each: &split, size: maps.size / 4 * 5, ..maps });
        let Splitter { coder, codes, mut starts, .. } = done.into_inner();
        starts.push(codes.len() as u32);
        let texts = (1..coder.count() as u32).map(|code| Value::Text(String::from_utf8_lossy(coder.cells(code))));
        (Self { values: arrow::array(Type::Text, [Value::Null].into_iter().chain(texts)), codes, starts }, made)
    }

    /// Of ascending series.
    pub fn rows_of(&self, series: Vec<u32>) -> Vec<u32> {
        series.into_iter().map(|series| self.starts.partition_point(|start| *start <= series) as u32 - 1).collect()
    }

    fn of_row(&self, row: usize) -> std::ops::Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    /// The rows with too many of the texts that are `present`.
    pub fn overfull(&self, present: &[bool]) -> impl Iterator<Item = u32> {
        let rows = 0..if self.values.len() > MAX_TEXTS { self.starts.len() - 1 } else { 0 };
        let is_overfull = |row: &usize| present[self.of_row(*row)].iter().filter(|is| **is).count() > MAX_TEXTS;
        rows.filter(is_overfull).map(|row| row as u32)
    }

    /// The maps of ascending rows, with a null for [`NO_SERIES`]. They have the series that are `present`.
    pub fn column(&self, window: &dyn Window, mut present: Vec<bool>, rows: &[u32]) -> Column {
        let mut next = 0;
        for row in rows.iter().filter(|row| **row != NO_SERIES).map(|row| *row as usize) {
            if row != next {
                present[self.starts[next] as usize..self.starts[row] as usize].fill(false);
            }
            next = row + 1;
        }
        present.truncate(self.starts[next] as usize);
        // It has no branch, which the absent texts would mispredict.
        let (mut shown, mut before, mut count) = (vec![0; present.len()], vec![0; present.len() + 1], 0);
        for ((series, is_present), through) in (0..).zip(present).zip(&mut before[1..]) {
            shown[count] = series;
            count += usize::from(is_present);
            *through = count as i32;
        }
        let mut end = 0;
        let ends = rows.iter().map(|row| {
            if *row != NO_SERIES {
                end = before[self.starts[*row as usize + 1] as usize];
            }
            end
        });
        let offsets = OffsetBuffer::new([0].into_iter().chain(ends).collect());
        let is_known = || NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != NO_SERIES));
        let codes = shown[..count].iter().map(|series| self.codes[*series as usize]).collect();
        let (keys, values) =
            (Coded { of: Type::Text, values: self.values.clone(), codes }, window.column(&shown[..count]));
        Column::Maps(Box::new(Maps { offsets, nulls: rows.contains(&NO_SERIES).then(is_known), keys, values }))
    }
}
