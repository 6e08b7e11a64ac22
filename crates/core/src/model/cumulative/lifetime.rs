//! Many periods of a key as one accumulator row: its first and last active period, its metrics over them all, and then
//! the occurrences of some metrics.

use anyhow::Result;

use super::accumulators::{AccumulatorTable, Block};
use super::coverage::Coverage;
use super::derived::{Tester, Tracker};
use super::{Cumulative, Metric};
use crate::aggregate::Accumulator;
use crate::aggregate::occurrences::{self, Occurrences};
use crate::aggregate::shape::{AccumulatorRow, Shape};
use crate::{model::key::Key, period::Period};

/// The accumulators, and the words, that come before the metrics.
pub const LEADING: usize = 2;

/// One key's aggregate over many periods.
#[derive(Clone, Copy)]
pub struct Lifetime<'a> {
    pub first: Period,
    /// `Period::MIN` where it is not known.
    pub last: Period,
    /// In a stored one, the occurrences follow.
    pub metrics: AccumulatorRow<'a>,
}

impl<'a> Lifetime<'a> {
    /// Reads a stored row.
    #[inline]
    pub fn stored_as(row: AccumulatorRow<'a>) -> Self {
        let (first, last) = (Period::from_word(row.words[0]), Period::from_word(row.words[1]));
        Self { first, last, metrics: row.skip(LEADING) }
    }

    /// What follows `width` words of metrics for this one, if it was tracked as it is now defined.
    pub(super) fn occurrences(self, width: usize, metric: &Metric) -> Option<Occurrences> {
        let mut states =
            (width..self.metrics.words.len().saturating_sub(1)).step_by(2).map(|at| self.metrics.state_at(at));
        states.find(|(fingerprint, _)| *fingerprint == metric.fingerprint).map(|(_, bytes)| Occurrences::decode(bytes))
    }
}

/// A table of one [`Lifetime`] for each key.
pub struct Lifetimes<'a> {
    pub table: AccumulatorTable,
    model: &'a Cumulative,
    /// The metrics whose occurrences it has.
    tracked: Vec<Tracker<'a>>,
    /// The first period after the compacted base.
    base_end: Period,
    /// Where the states start that it leaves empty.
    left_out: Vec<usize>,
    tester: Tester<'a>,
    words: Vec<u64>,
    carried: Vec<u8>,
}

impl<'a> Lifetimes<'a> {
    /// An empty table for periods that are then gone. It also keeps what a change of `outputs` would need.
    pub fn for_base(model: &'a Cumulative, coverage: &Coverage) -> Self {
        let may_show = |metric: &Metric| metric.outputs.is_some() || !metric.is_stored() || metric.gives_occurrences();
        let tracker = |metric| Tracker { keeps_latest: true, ..Tracker::new(metric, coverage) };
        Self::new(
            model,
            coverage,
            model.declared().filter(|metric| may_show(metric)).map(tracker).collect(),
            Vec::new(),
        )
    }

    /// An empty table with just what the model shows.
    pub fn for_running_sum(model: &'a Cumulative, coverage: &Coverage) -> Self {
        let left_out = model.stored().filter(|metric| metric.call.accumulator.is_large() && !model.shows_total(metric));
        let tracked = model.metrics.iter().filter(|metric| model.shows_occurrences(metric));
        let tracked = tracked.map(|metric| Tracker::new(metric, coverage));
        Self::new(model, coverage, tracked.collect(), left_out.map(|metric| metric.offset).collect())
    }

    fn new(model: &'a Cumulative, coverage: &Coverage, tracked: Vec<Tracker<'a>>, left_out: Vec<usize>) -> Self {
        let metrics = model.shape.parts.iter().map(|(_, accumulator)| *accumulator);
        let occurrences = tracked.iter().map(|_| Accumulator::Variable(&occurrences::Stored));
        let shape =
            Shape::new([Accumulator::Earliest, Accumulator::Latest].into_iter().chain(metrics).chain(occurrences));
        let (table, tester) = (AccumulatorTable::new(&shape, 0), Tester::new(&model.metrics));
        Self {
            table,
            model,
            tracked,
            base_end: coverage.activity_from(),
            left_out,
            tester,
            words: Vec::new(),
            carried: Vec::new(),
        }
    }

    /// Whether it takes only whole periods, each next to those that it has. Otherwise it takes any rows in any order.
    pub fn needs_order(&self) -> bool {
        !self.tracked.is_empty()
    }

    /// Merges a period into a key's.
    pub fn add_period(&mut self, key: Key<'_>, period: Period, metrics: AccumulatorRow<'_>) {
        self.start_row(Lifetime { first: period, last: period, metrics });
        let mut all = Vec::new();
        if self.needs_order() {
            self.tester.append(&mut self.words, LEADING, &self.carried);
            let metrics = AccumulatorRow::new(&self.words[LEADING..], &self.carried);
            all.extend(self.tracked.iter().map(|tracker| {
                let mut occurrences = Occurrences::NONE;
                tracker.note(&mut occurrences, period, metrics);
                occurrences
            }));
        }
        self.finish_row(key, all);
    }

    /// Merges in periods that are known only as a whole. `occurrences` gives those of a metric.
    pub(super) fn add(&mut self, key: Key<'_>, lifetime: Lifetime<'_>, occurrences: impl Fn(&Metric) -> Occurrences) {
        self.start_row(lifetime);
        self.finish_row(key, self.tracked.iter().map(|tracker| occurrences(tracker.metric)).collect());
    }

    /// Merges in a block of the compacted base, whose metrics have the shape `old`. `origins` has the index there of each
    /// of the model's. What it lacks of their occurrences stays unknown.
    pub fn add_block(&mut self, block: &Block<'_>, old: &Shape, origins: &[Option<usize>]) -> Result<()> {
        let (mut words, end) = (Vec::new(), self.base_end);
        block.for_each(|key, row| {
            let stored = Lifetime::stored_as(row);
            self.model.shape.rearrange(&mut words, origins, old, stored.metrics.words);
            let lifetime = Lifetime { metrics: AccumulatorRow { words: &words, ..row }, ..stored };
            self.add(key, lifetime, |metric| {
                stored.occurrences(old.width, metric).unwrap_or(Occurrences::unknown_before(end))
            });
        })
    }

    fn start_row(&mut self, Lifetime { first, last, metrics }: Lifetime<'_>) {
        self.words.clear();
        self.carried.clear();
        self.words.extend([first.to_word(), last.to_word()]);
        self.model.shape.append(&mut self.words, &mut self.carried, metrics);
    }

    fn finish_row(&mut self, key: Key<'_>, occurrences: Vec<Occurrences>) {
        let Self { table, model, tracked, left_out, words, carried, .. } = self;
        words.truncate(LEADING + model.shape.width);
        left_out.iter().for_each(|at| words[LEADING + at..][..2].fill(0));
        tracked.iter().zip(occurrences).for_each(|(one, all)| all.append(one.metric.fingerprint, words, carried));
        table.add(key, AccumulatorRow::new(words, carried));
    }
}
