//! The versions that a lookup sees over some periods, in memory, and their join with snapshots.

use std::ops::{Range, RangeInclusive};

use arrow_array::ArrayRef;

use super::Lookup;
use crate::aggregate::shape::take_word;
use crate::model::cumulative::KeySeries;
use crate::model::cumulative::key_series::are_leading;
use crate::period::Period;
use crate::table::coded::{Coded, Coder};
use crate::table::{Batch, Column, row};

/// Of a history that is looked up on other columns than the model's key, which every worker holds whole.
pub const MAX_KEYS: usize = 10_000_000;
const MAX_VERSIONS: usize = 50_000_000;
/// An Arrow array addresses its text with 31 bits.
const MAX_COLUMN_BYTES: usize = 1 << 30;

/// Stands for no version. Its columns are null.
const NO_VERSION: u32 = 0;

/// The periods that see one version of a key.
#[derive(Clone)]
struct Span {
    key: u32,
    version: u32,
    periods: Range<Period>,
}

/// See the module.
pub struct Dimension<'a> {
    lookup: &'a Lookup,
    keys: Coder,
    /// By key, where its spans start; and then where the last key's end.
    starts: Vec<u32>,
    /// Ascending by key and time.
    spans: Vec<Span>,
    /// Per column: its distinct values, and each version's code.
    columns: Vec<(ArrayRef, Vec<u32>)>,
}

/// Takes versions in any order.
pub struct DimensionBuilder<'a> {
    lookup: &'a Lookup,
    keys: Coder,
    /// Whether it passes over the versions of keys that it does not have yet.
    has_all_keys: bool,
    spans: Vec<Span>,
    columns: Vec<(Coder, Vec<u32>)>,
    /// With `extend_back`, by key: when its first version starts, and the index of its span.
    firsts: Vec<(i64, usize)>,
}

impl<'a> DimensionBuilder<'a> {
    /// An empty one.
    pub fn new(lookup: &'a Lookup) -> Self {
        let columns = lookup.columns.iter().map(|_| (Coder::default(), vec![Coded::NULL])).collect();
        Self { lookup, keys: Coder::default(), has_all_keys: false, spans: Vec::new(), columns, firsts: Vec::new() }
    }

    /// For a lookup on the model's own key. It takes only the series' keys, since a history may have far more.
    pub fn for_series(lookup: &'a Lookup, series: &KeySeries) -> Self {
        let rows = Vec::from_iter(0..series.firsts.len() as u32);
        let (batch, mut keys, mut cells) =
            (Batch::new(rows.len(), series.key_columns(&rows)), Coder::default(), vec![]);
        for row in 0..rows.len() {
            lookup.key_in(&batch, row, &mut cells);
            keys.code(&cells);
        }
        assert_eq!(keys.count(), rows.len() + 1, "each row has a key of its own");
        Self { keys, has_all_keys: true, ..Self::new(lookup) }
    }

    /// Adds what a [`super::VersionWriter`] has made, if it is of one of these buckets.
    pub fn add(&mut self, mut version: &[u8], buckets: &RangeInclusive<u8>) -> Result<(), String> {
        if !version.split_off_first().is_some_and(|bucket| buckets.contains(bucket)) {
            return Ok(());
        }
        let [from, until, start] = [(); 3].map(|()| take_word(&mut version).unwrap_or(0) as i64);
        let periods = Period(from as i32)..Period(until as i32);
        let mut next = |cells: usize| {
            let length = row::cells(version).take(cells).map(<[u8]>::len).sum();
            version.split_off(..length).unwrap_or_default()
        };
        let cells = next(self.lookup.on.len());
        let key = if self.has_all_keys { self.keys.find(cells) } else { Some(self.keys.code(cells)) };
        let Some(key) = key else { return Ok(()) };
        if self.lookup.extends_back {
            self.firsts.resize(self.keys.count(), (i64::MAX, usize::MAX));
            let first = &mut self.firsts[key as usize];
            if periods.is_empty() && first.0 < start {
                return Ok(());
            }
            *first = (*first).min((start, self.spans.len()));
        }
        self.columns.iter_mut().for_each(|(values, codes)| codes.push(values.code(next(1))));
        self.spans.push(Span { key, version: self.spans.len() as u32 + 1, periods });
        if self.keys.count() > MAX_KEYS + 1 {
            return Err(format!("over {MAX_KEYS} keys"));
        }
        if self.spans.len() > MAX_VERSIONS {
            return Err(format!("over {MAX_VERSIONS} versions in the days that are published together"));
        }
        match self.columns.iter().position(|(values, _)| values.bytes() > MAX_COLUMN_BYTES) {
            Some(at) => Err(format!("over 1 GiB of distinct values for {}", self.lookup.columns[at].0.name)),
            None => Ok(()),
        }
    }

    /// Sorts the versions by key and time.
    pub fn finish(self) -> Dimension<'a> {
        let Self { lookup, keys, mut spans, columns, firsts, .. } = self;
        firsts.iter().filter_map(|(_, at)| Some(*at).filter(|at| *at != usize::MAX)).for_each(|at| {
            spans[at].periods.start = Period::MIN;
        });
        spans.retain(|span| !span.periods.is_empty());
        let (starts, spans) = by_key(keys.count(), spans);
        let columns = columns.into_iter().zip(&lookup.columns);
        let columns = columns.map(|((values, codes), (field, _))| (values.values(field.of), codes)).collect();
        Dimension { lookup, keys, starts, spans, columns }
    }
}

/// Where each key's spans start and the last one's end, and the spans by key and time.
fn by_key(keys: usize, spans: Vec<Span>) -> (Vec<u32>, Vec<Span>) {
    let mut starts = vec![0; keys + 2];
    spans.iter().for_each(|span| starts[span.key as usize + 2] += 1);
    (2..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
    let mut sorted = spans.clone();
    for span in spans {
        let next = &mut starts[span.key as usize + 1];
        sorted[*next as usize] = span;
        *next += 1;
    }
    starts.pop();
    for own in starts.windows(2) {
        sorted[own[0] as usize..own[1] as usize].sort_unstable_by_key(|span| span.periods.start);
    }
    (starts, sorted)
}

impl Dimension<'_> {
    /// A key's version in a period, and the first period in which that no longer holds.
    #[inline]
    fn version_of(&self, key: u32, period: Period) -> (u32, Period) {
        let spans = &self.spans[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize];
        match spans.get(spans.partition_point(|span| span.periods.end <= period)) {
            Some(span) if span.periods.start <= period => (span.version, span.periods.end),
            later => (NO_VERSION, later.map_or(Period::MAX, |span| span.periods.start)),
        }
    }
}

/// Adds a lookup's columns to the snapshots of one series, in ascending order.
pub struct Join {
    /// The dimension is then [`DimensionBuilder::for_series`], and numbers its keys as the rows, from 1.
    is_on_key: bool,
    /// By row of the series, as are each column's codes: the key that it found last, or `None` if the dimension lacks it.
    keys: Vec<Option<u32>>,
    /// The first period for which it must look again.
    untils: Vec<Period>,
    codes: Vec<Vec<u32>>,
}

impl Join {
    /// For a series with so many rows.
    pub fn new(lookup: &Lookup, is_on_key: bool, rows: usize) -> Self {
        let keys = (1..=rows as u32).map(|key| is_on_key.then_some(key)).collect();
        Self {
            is_on_key,
            keys,
            untils: vec![Period::MIN; rows],
            codes: vec![vec![Coded::NULL; rows]; lookup.columns.len()],
        }
    }

    /// `rows` has the row in the series of each of the snapshot's.
    pub fn append(&mut self, dimension: &Dimension<'_>, snapshot: &mut Batch, rows: &[u32], period: Period) {
        let Self { is_on_key, keys, untils, codes } = self;
        let mut cells = Vec::new();
        for (at, row) in rows.iter().map(|row| *row as usize).enumerate().take(if *is_on_key { 0 } else { rows.len() })
        {
            let key = dimension.lookup.key_in(snapshot, at, &mut cells).then(|| dimension.keys.find(&cells)).flatten();
            if key != std::mem::replace(&mut keys[row], key) {
                untils[row] = Period::MIN;
            }
        }
        // Finding them first, with no branch, lets the cache misses of their versions overlap.
        let (mut due, mut count) = (vec![0; rows.len()], 0);
        for row in rows {
            due[count] = *row as usize;
            count += usize::from(untils[*row as usize] <= period);
        }
        let find = |row: &usize| keys[*row].map_or((NO_VERSION, Period::MAX), |key| dimension.version_of(key, period));
        let found = Vec::from_iter(due[..count].iter().map(find));
        due.iter().zip(&found).for_each(|(row, (_, until))| untils[*row] = *until);
        for ((by_row, (values, by_version)), (field, _)) in
            codes.iter_mut().zip(&dimension.columns).zip(&dimension.lookup.columns)
        {
            due.iter().zip(&found).for_each(|(row, (version, _))| by_row[*row] = by_version[*version as usize]);
            let picked = || rows.iter().map(|row| by_row[*row as usize]).collect();
            let codes = if are_leading(rows) { by_row[..rows.len()].to_vec() } else { picked() };
            snapshot.columns.push(Column::Coded(Coded { of: field.of, values: values.clone(), codes }));
        }
    }
}
