//! One period counted over some keys. Tallies of distinct keys add up to the summary and retention tables.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::coverage::Coverage;
use super::roll::{Growth, Roll};
use super::{Cumulative, KeySeries, Metric};
use crate::aggregate::shape::{AccumulatorRow, States};
use crate::period::Period;
use crate::table::{Batch, Column, Field, arrow};
use crate::value::Value;

/// What a tally has beside the states and the summarized metrics.
#[derive(Clone, Copy)]
pub struct Counting {
    /// The cohorts from this period on.
    pub cohorts_from: Period,
    /// The index of one more metric.
    pub metric: Option<usize>,
}

/// The metrics that are added up over all keys.
fn counted(model: &Cumulative, more: Option<usize>) -> impl Iterator<Item = &Metric> {
    let more = more.map(|at| &model.metrics[at]).filter(|more| model.summarized().all(|own| own.name != more.name));
    model.summarized().chain(more)
}

/// The counts and totals of one period over some keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tally {
    /// Per horizon, the keys in each state.
    states: [[i64; Growth::NAMES.len()]; 3],
    /// An accumulator row of the summarized metrics over all keys: its words, and then its bytes, 8 to a word.
    words: Vec<u64>,
    /// By first period: how many keys have it, and how many of those are active.
    cohorts: BTreeMap<Period, [i64; 2]>,
    /// See [`Counting::metric`].
    metric: Option<usize>,
}

/// By period.
#[derive(Default, Serialize, Deserialize)]
pub struct Tallies(BTreeMap<Period, Tally>);

impl Tally {
    fn empty(model: &Cumulative, metric: Option<usize>) -> Self {
        let words = vec![0; model.read_shape().width];
        Self { states: Default::default(), words, cohorts: BTreeMap::new(), metric }
    }

    pub(super) fn of(model: &Cumulative, key_series: &KeySeries, roll: &Roll<'_>, counting: Counting) -> Self {
        let mut tally = Self::empty(model, counting.metric);
        for (counts, horizon) in tally.states.iter_mut().zip(model.horizons()) {
            let states = roll.growth(horizon.periods);
            *counts = std::array::from_fn(|state| memchr::memchr_iter(state as u8, &states).count() as i64);
        }
        tally.merge(model, |metric| key_series.states_in(roll.now, metric).map(|(_, state)| state));
        let actives = key_series.rows_in(roll.now);
        for (first, rows) in cohorts(&key_series.firsts[..roll.begun()], counting.cohorts_from) {
            let [before, through] =
                [rows.start, rows.end].map(|end| actives.partition_point(|row| (*row as usize) < end));
            tally.cohorts.insert(first, [rows.len(), through - before].map(|count| count as i64));
        }
        tally
    }

    /// `groups` has each row's, and one that is `count` or more is left out.
    pub(super) fn by_group(
        model: &Cumulative,
        key_series: &KeySeries,
        roll: &Roll<'_>,
        counting: Counting,
        (groups, count): (&[u8], usize),
    ) -> Vec<Self> {
        let (mut all, group_of) =
            (vec![Self::empty(model, counting.metric); count + 1], |row: usize| count.min(groups[row].into()));
        for (at, horizon) in model.horizons().into_iter().enumerate() {
            let states = roll.growth(horizon.periods).into_iter().enumerate();
            states.for_each(|(row, state)| all[group_of(row)].states[at][usize::from(state)] += 1);
        }
        let (active, mut actives) = (key_series.of_period(roll.now), vec![Vec::new(); count + 1]);
        active
            .rows
            .iter()
            .map(|row| *row as usize)
            .zip(0..)
            .for_each(|(row, at)| actives[group_of(row)].push((row, at)));
        all.truncate(count);
        for (tally, own) in all.iter_mut().zip(&actives) {
            tally.merge(model, |metric| own.iter().map(move |(_, at)| active.state(metric.part(), *at)));
        }
        for (first, rows) in cohorts(&key_series.firsts[..roll.begun()], counting.cohorts_from) {
            let mut sizes = vec![0; count + 1];
            rows.clone().for_each(|row| sizes[group_of(row)] += 1);
            for ((tally, own), size) in all.iter_mut().zip(&actives).zip(sizes).filter(|(_, size)| *size > 0) {
                let [before, through] = [rows.start, rows.end].map(|end| own.partition_point(|(row, _)| *row < end));
                tally.cohorts.insert(first, [size, (through - before) as i64]);
            }
        }
        all
    }

    fn totals(&self, model: &Cumulative) -> States {
        let mut totals = States::new(&model.read_shape(), 0, 1);
        let (words, bytes) = self.words.split_at(totals.shape.width);
        totals.push(AccumulatorRow::new(words, &Vec::from_iter(bytes.iter().flat_map(|eight| eight.to_le_bytes()))));
        totals
    }

    /// Takes in each metric's `states`.
    fn merge<'c, 'm, Rows: Iterator<Item = AccumulatorRow<'c>>>(
        &mut self,
        model: &'m Cumulative,
        states: impl Fn(&'m Metric) -> Rows,
    ) {
        let (mut totals, mut bytes) = (self.totals(model), Vec::new());
        for metric in counted(model, self.metric) {
            states(metric).for_each(|state| totals.merge_part(0, metric.part(), state));
        }
        self.words.clear();
        totals.shape.append(&mut self.words, &mut bytes, totals.row(0));
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        self.words.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    }
}

/// Each first period from `oldest` on, with its rows.
fn cohorts(firsts: &[Period], oldest: Period) -> impl Iterator<Item = (Period, Range<usize>)> {
    let mut start = firsts.partition_point(|first| *first < oldest.max(Period::MIN + 1));
    std::iter::from_fn(move || {
        let first = *firsts.get(start)?;
        let end = firsts.partition_point(|other| *other <= first);
        Some((first, std::mem::replace(&mut start, end)..end))
    })
}

impl Tallies {
    /// Whether it has counted any key.
    pub fn has_keys(&self) -> bool {
        self.0.values().any(|tally| tally.states[0].iter().any(|keys| *keys > 0))
    }

    /// A metric that was counted, over all keys. It is null where it is unknown or past its limit.
    pub fn total(&self, model: &Cumulative, known: &Coverage, metric: &Metric, period: Period) -> Value<'static> {
        let totals =
            self.0.get(&period).map_or_else(|| Tally::empty(model, None).totals(model), |own| own.totals(model));
        let total = metric.result(totals.row(0)).filter(|_| period >= metric.known(known).aggregates_from);
        total.unwrap_or_default().to_static()
    }

    /// Adds a period's tally of other keys.
    pub fn add(&mut self, model: &Cumulative, period: Period, more: Tally) {
        let tally = self.0.entry(period).or_insert_with(|| Tally::empty(model, more.metric));
        let totals = more.totals(model);
        tally.merge(model, |metric| std::iter::once(totals.row(0).skip(metric.offset)));
        let add = |sums: &mut [i64], more: &[i64]| sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        add(tally.states.as_flattened_mut(), more.states.as_flattened());
        more.cohorts.iter().for_each(|(first, counts)| add(tally.cohorts.entry(*first).or_default(), counts));
    }

    /// Adds the tallies of other keys.
    pub fn add_all(&mut self, model: &Cumulative, more: Self) {
        more.0.into_iter().for_each(|(period, tally)| self.add(model, period, tally));
    }

    /// A row for each period, and how many sums did not fit their type.
    pub fn summary(&self, model: &Cumulative, known: &Coverage, periods: impl Iterator<Item = Period>) -> (Batch, u64) {
        let (empty, mut overflows) = (Tally::empty(model, None), 0);
        let row = |period: Period| {
            let tally @ Tally { states, .. } = self.0.get(&period).unwrap_or(&empty);
            let (totals, mut row) = (tally.totals(model), Vec::from_iter(model.hour_of(period)));
            row.extend(states.map(|[new, retained, resurrected, ..]| Value::Int(new + retained + resurrected)));
            for metric in model.summarized() {
                let is_known = period >= metric.known(known).aggregates_from;
                let total = if is_known { metric.result(totals.row(0)) } else { Some(Value::Null) };
                overflows += u64::from(total.is_none());
                row.push(total.unwrap_or_default().to_static());
            }
            row.extend(states.iter().flat_map(|states| &states[..Growth::Stale as usize]).copied().map(Value::Int));
            row
        };
        let rows: Vec<_> = periods.map(row).collect();
        (batch(&model.summary_fields(), &rows), overflows)
    }

    /// Each cohort from `oldest` on, by its first period: how many keys it has in `period`, and how many are active.
    pub fn cohorts(&self, period: Period, oldest: Period) -> impl Iterator<Item = (Period, [i64; 2])> {
        let cohorts = self.0.get(&period).into_iter().flat_map(move |tally| tally.cohorts.range(oldest..));
        cohorts.map(|(first, counts)| (*first, *counts))
    }

    /// A row for each cohort from `oldest` on that has begun by `period`.
    pub fn retention(&self, model: &Cumulative, period: Period, oldest: Period) -> Batch {
        let row = |(first, [size, active]): (Period, [i64; 2])| {
            let counts = [i64::from(period - first), size, active].map(Value::Int);
            [Value::Date(model.periods.day_of(first))].into_iter().chain(counts).collect()
        };
        let rows: Vec<_> = self.cohorts(period, oldest).map(row).collect();
        batch(&model.retention_fields(), &rows)
    }
}

fn batch(fields: &[Field], rows: &[Vec<Value<'_>>]) -> Batch {
    let column = |at: usize| Column::Array(arrow::array(fields[at].of, rows.iter().map(|row| row[at].borrowed())));
    Batch::new(rows.len(), (0..fields.len()).map(column).collect())
}
