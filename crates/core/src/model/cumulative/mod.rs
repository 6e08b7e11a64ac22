//! The `cumulative` model: a row per key and period, with the key's last periods as arrays.
//!
//! State is the period aggregates, an accumulator row per key and period, and an index of each key's first period.
//! Those rows combine in any order and grouping. A snapshot is always rendered from them, never from the one before it.

pub mod accumulators;
pub mod alias;
pub mod buckets;
pub mod close;
pub mod coverage;
pub mod dedupe;
mod derived;
pub mod erasure;
pub mod fold;
pub mod inputs;
mod key_series;
pub mod keys;
pub mod lifetime;
pub mod lookup;
mod metric;
mod occurred;
mod period_rows;
mod render;
mod results;
mod roll;
pub mod rollup;
pub mod route;
pub mod row_log;
pub mod seed;
mod select;
mod series;
mod tables;
pub mod tally;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod unite;
pub mod volume;
mod windows;

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

pub use self::close::ClosePolicy;
use self::inputs::Inputs;
pub use self::key_series::{KeySeries, KeySeriesBuilder};
use self::keys::KeyColumns;
use self::lookup::Lookup;
pub use self::metric::{Metric, Output, counter_name, is_hidden, lay_out};
pub use self::render::Renderer;
use self::rollup::Rollup;
pub use self::tables::{Extra, Horizon, SNAPSHOT_DATE, TableKind};
use self::volume::VolumePolicy;
use super::definition::{Definition, METRIC};
use crate::expr::{Expr, Scope, columns_of};
use crate::period::Periods;
use crate::table::projection::Projection;
use crate::{aggregate::shape::Shape, calendar::Day};

/// A checked `[models.NAME]` with `kind = "cumulative"`.
pub struct Cumulative {
    pub name: String,
    pub inputs: Inputs,
    /// The columns of an event.
    pub scope: Scope,
    pub periods: Periods,
    pub key: KeyColumns,
    /// The column with the id that a visitor has before there is a key.
    pub alias: Option<usize>,
    pub time: usize,
    /// The column with each event's id.
    pub dedupe: Option<usize>,
    pub filter: Option<Expr>,
    pub daily_table: Option<String>,
    pub summary_table: Option<String>,
    pub retention_table: Option<String>,
    pub length: i32,
    pub windows: Vec<i32>,
    pub extras: BTreeSet<Extra>,
    pub metrics: Vec<Metric>,
    /// Of an accumulator row with the stored metrics.
    pub shape: Shape,
    pub lookups: Vec<Lookup>,
    /// `None` only while the model is being read.
    pub select: Option<Projection>,
    pub rollups: Vec<Rollup>,
    pub begin: Option<Day>,
    pub forget_after: Option<i32>,
    pub close: ClosePolicy,
    pub late: LatePolicy,
    pub volume: VolumePolicy,
}

/// The name of a rollup's setting in a definition.
pub fn rollup_setting(table: &str) -> String {
    format!("rollup {table}")
}

/// A model's `late` settings.
pub struct LatePolicy {
    pub restate_days: i32,
    pub restate_every: Duration,
}

impl Cumulative {
    /// Whether it is among the `extra_columns`.
    pub fn has(&self, extra: Extra) -> bool {
        self.extras.contains(&extra)
    }

    /// The sources of its events, and those of the histories that it looks up.
    pub fn all_sources(&self) -> Vec<usize> {
        self.inputs.sources().into_iter().chain(self.lookups.iter().map(Lookup::source)).unique().collect()
    }

    /// Such as daily, weekly and monthly.
    pub fn horizons(&self) -> [Horizon; 3] {
        Horizon::all_of(self.periods.grain)
    }

    /// The metrics in the state, in the order of its accumulator rows.
    pub fn stored(&self) -> impl Iterator<Item = &Metric> {
        self.metrics.iter().filter(|metric| metric.is_stored())
    }

    /// The metrics in the configuration.
    pub fn declared(&self) -> impl Iterator<Item = &Metric> {
        self.metrics.iter().filter(|metric| !is_hidden(&metric.name))
    }

    fn has_tests(&self) -> bool {
        !self.metrics.iter().all(Metric::is_stored)
    }

    /// The metrics that are added up over all keys. No state that grows with them is.
    pub fn summarized(&self) -> impl Iterator<Item = &Metric> {
        self.declared().filter(|metric| !metric.call.function.is_attribute && !metric.call.accumulator.grows())
    }

    /// Of an accumulator row as it is read: the stored metrics, and then the `when` tests.
    pub(super) fn read_shape(&self) -> Shape {
        let tests = self.metrics.iter().filter(|metric| !metric.is_stored());
        Shape::new(self.stored().chain(tests).map(|metric| metric.call.accumulator))
    }

    /// Whether the metric has a total among the `extra_columns`.
    pub(super) fn adds_total(&self, metric: &Metric) -> bool {
        self.has(Extra::Totals) && metric.outputs.is_none() && !metric.is_one_column()
    }

    /// Whether a column has the metric's total.
    pub fn shows_total(&self, metric: &Metric) -> bool {
        metric.gives(Output::Total) || self.adds_total(metric)
    }

    /// Whether a column needs all the metric's occurrences, however long ago. A test's total counts them.
    pub fn shows_occurrences(&self, metric: &Metric) -> bool {
        metric.gives_occurrences() || (!metric.is_stored() && self.shows_total(metric))
    }

    /// The periods that a row's longest array, window or flag covers.
    pub fn longest_window(&self) -> i32 {
        let windows = self.metrics.iter().flat_map(|metric| &metric.windows).chain(&self.windows);
        windows.copied().fold(self.length.max(self.horizons()[2].periods), i32::max)
    }

    /// The periods that growth accounting depends on: the longest horizon, as of now and of the period before.
    pub fn growth_reach(&self) -> i32 {
        self.horizons()[2].periods + 1
    }

    /// The periods whose own accumulator rows one snapshot depends on, its own included.
    pub fn reach(&self) -> i32 {
        let has_bits = self.has(Extra::Datelist) || self.metrics.iter().any(|metric| metric.gives(Output::Bits));
        let others = [
            self.forget_after.map(|idle| idle + 1),
            has_bits.then_some(roll::DATELIST_BITS),
            (self.has(Extra::GrowthState) || self.summary_table.is_some()).then(|| self.growth_reach()),
        ];
        others.into_iter().flatten().fold(self.longest_window(), i32::max)
    }

    /// Whether a snapshot depends on the periods beyond its reach too.
    pub fn shows_lifetimes(&self) -> bool {
        let shows = |metric: &Metric| self.shows_total(metric) || self.shows_occurrences(metric);
        self.has(Extra::LastActive) || self.metrics.iter().any(shows)
    }

    /// Whether old periods can be kept as one sum for each key. A key's and its aliases' sums add up only where no
    /// event can be in two of them, and nothing depends on a period as a whole.
    pub fn can_sum_up(&self) -> bool {
        let is_additive = || self.dedupe.is_none() && !self.metrics.iter().any(|metric| self.shows_occurrences(metric));
        self.alias.is_none() || is_additive()
    }

    /// The columns that expressions read.
    pub fn expression_columns(&self) -> BTreeSet<usize> {
        columns_of(self.filter.iter().chain(self.metrics.iter().flat_map(Metric::expressions)))
    }

    /// The columns without which no record can be placed.
    pub fn essential_columns(&self) -> impl Iterator<Item = usize> {
        self.key.columns().filter(|_| self.alias.is_none()).chain([self.time])
    }

    /// Every column that it reads.
    pub fn needed_columns(&self) -> BTreeSet<usize> {
        let ids = self.key.columns().chain(self.alias).chain(self.dedupe);
        self.expression_columns().into_iter().chain(ids).chain([self.time]).collect()
    }

    /// The settings that a stored state must agree with. `source` is the name of the model's `source`, if it has one.
    pub fn definition(&self, source: Option<&str>) -> Definition {
        let describe = |columns: Vec<usize>| self.inputs.describe(&self.scope, columns);
        let list = |items: Vec<String>| Some(items.join(", ")).filter(|list| !list.is_empty());
        let typed = |columns: BTreeSet<usize>| match columns.is_empty() {
            true => String::new(),
            false => format!(" (over {})", describe(Vec::from_iter(columns))),
        };
        let fixed = [
            ("source", source.map(str::to_owned)),
            ("timezone", Some(self.periods.calendar.name().to_owned())),
            ("period", Some(self.periods.grain.name().to_owned())),
            ("key", Some(describe(self.key.columns().collect()))),
            ("alias", self.alias.map(|alias| describe(vec![alias]))),
            ("event_time", Some(describe(vec![self.time]))),
            ("non_keys", self.key.0[0].non_keys.describe()),
            ("dedupe", self.dedupe.map(|id| describe(vec![id]))),
            ("where", self.filter.as_ref().map(|filter| filter.sql.clone() + &typed(columns_of([filter])))),
            ("forget_after", self.forget_after.map(|periods| periods.to_string())),
        ];
        let fields = self.snapshot_fields();
        let rollups = self.rollups.iter().map(|rollup| (rollup_setting(&rollup.table), rollup.describe()));
        let shown = [
            (
                "lookups",
                Some(self.lookups.iter().map(|one| one.describe(&fields)).join("; ")).filter(|all| !all.is_empty()),
            ),
            ("select", Some(self.select().sql().to_owned()).filter(|sql| sql != "*")),
            ("length", Some(self.length.to_string())),
            ("windows", list(self.windows.iter().map(i32::to_string).collect())),
            ("extra_columns", list(self.extras.iter().map(|extra| extra.name().to_owned()).collect())),
            ("order of metrics", self.has_tests().then(|| self.declared().map(|metric| &metric.name).join(", "))),
        ];
        let set = |(setting, value): (&str, Option<String>)| Some((setting.to_owned(), value?));
        let metric = |metric: &Metric| {
            (format!("{METRIC}{}", metric.name), metric.describe() + &typed(columns_of(metric.expressions())))
        };
        Definition {
            fixed: fixed.into_iter().filter_map(set).chain(self.inputs.settings()).collect(),
            additive: self.declared().filter(|metric| metric.is_stored()).map(metric).collect(),
            shown: shown
                .into_iter()
                .filter_map(set)
                .chain(self.declared().flat_map(Metric::shown_settings))
                .chain(rollups)
                .collect(),
            state_order: self.stored().map(|metric| metric.name.clone()).collect(),
            columns: Vec::new(),
        }
    }
}
