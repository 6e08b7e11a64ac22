//! The `cumulative` model: a row per key and day, with the key's last days as arrays.
//!
//! State is a ledger of daily cells, and a roster of each key's first day. Cells combine in any order and
//! grouping, and a snapshot is always rendered from the ledger, never from the snapshot before it.

pub mod cells;
pub mod close;
pub mod dedupe;
pub mod fold;
mod history;
mod metric;
mod render;
pub mod route;
mod series;
pub mod timeline;

use std::collections::BTreeSet;
use std::time::Duration;

pub use self::close::ClosePolicy;
pub use self::history::{History, HistoryBuilder};
pub use self::metric::{Aggregate, Metric};
pub use self::render::Renderer;
pub use super::accumulator::{self, Accumulator};
use crate::calendar::{Calendar, Day};
use crate::expr::{Expr, Scope};
use crate::model::non_keys::NonKeys;
use crate::table::{Field, Identity, Table};
use crate::value::Type;

/// The flags, and the days that each looks back.
const HORIZONS: [(&str, i32); 3] = [("is_daily_active", 1), ("is_weekly_active", 7), ("is_monthly_active", 30)];

pub const SNAPSHOT_DATE: &str = "snapshot_date";

pub struct Cumulative {
    pub name: String,
    pub source: usize,
    pub calendar: Calendar,
    pub key: usize,
    pub key_name: String,
    pub key_type: Type,
    pub non_keys: NonKeys,
    pub time: usize,
    /// The column with each event's id.
    pub dedupe: Option<usize>,
    pub filter: Option<Expr>,
    pub daily_table: Option<String>,
    pub length: i32,
    pub windows: Vec<i32>,
    pub metrics: Vec<Metric>,
    pub begin: Option<Day>,
    pub forget_after: Option<i32>,
    pub close: ClosePolicy,
    pub late: LatePolicy,
}

pub struct LatePolicy {
    pub restate_days: i32,
    pub restate_every: Duration,
}

impl Cumulative {
    pub fn snapshot_table(&self) -> Table {
        let mut fields = vec![Field::scalar(&self.key_name, self.key_type)];
        fields.extend(HORIZONS.map(|(name, _)| Field::scalar(name, Type::Bool)));
        fields.push(Field::list("activity_array", Type::Int));
        fields.extend(self.metrics.iter().map(|metric| Field::list(&metric.array, metric.of)));
        for metric in &self.metrics {
            fields.extend(self.windows.iter().map(|days| Field::scalar(format!("{}_{days}d", metric.name), metric.of)));
        }
        Table {
            name: self.name.clone(),
            fields,
            partition_column: Some(SNAPSHOT_DATE.to_owned()),
            identity: Identity::FirstColumn,
        }
    }

    pub fn daily(&self) -> Option<Table> {
        let mut fields =
            vec![Field::scalar(&self.key_name, self.key_type), Field::scalar("is_active_today", Type::Bool)];
        fields.extend(self.metrics.iter().map(|metric| Field::scalar(&metric.name, metric.of)));
        Some(Table {
            name: self.daily_table.clone()?,
            fields,
            partition_column: Some(SNAPSHOT_DATE.to_owned()),
            identity: Identity::FirstColumn,
        })
    }

    pub fn tables(&self) -> Vec<Table> {
        self.daily().into_iter().chain([self.snapshot_table()]).collect()
    }

    /// The days that a row's longest array, window or flag covers.
    pub fn longest_window(&self) -> i32 {
        self.windows.iter().copied().chain(HORIZONS.map(|(_, days)| days)).fold(self.length, i32::max)
    }

    /// The days of the ledger that one snapshot depends on, its own included.
    pub fn reach(&self) -> i32 {
        self.longest_window().max(self.forget_after.map_or(0, |idle_days| idle_days + 1))
    }

    pub fn accumulators(&self) -> Vec<Accumulator> {
        self.metrics.iter().map(|metric| metric.accumulator).collect()
    }

    /// The columns that expressions read.
    pub fn expression_columns(&self) -> BTreeSet<usize> {
        let all =
            self.filter.iter().chain(self.metrics.iter().flat_map(|metric| metric.value.iter().chain(&metric.filter)));
        all.flat_map(|expr| expr.columns.iter().copied()).collect()
    }

    /// Every column that it reads.
    pub fn needed_columns(&self) -> BTreeSet<usize> {
        self.expression_columns().into_iter().chain([self.key, self.time]).chain(self.dedupe).collect()
    }

    /// The settings that decide what the ledger holds.
    pub fn ledger_definition(&self, scope: &Scope) -> Vec<(String, String)> {
        let column = |index: usize| format!("{} {}", scope.columns[index].0, scope.columns[index].1);
        let mut settings = vec![
            ("timezone".to_owned(), self.calendar.name().to_owned()),
            ("key".to_owned(), column(self.key)),
            ("event_time".to_owned(), column(self.time)),
        ];
        settings.extend(self.non_keys.describe().map(|list| ("non_keys".to_owned(), list)));
        settings.extend(self.dedupe.map(|id| ("dedupe".to_owned(), column(id))));
        settings.extend(self.filter.iter().map(|filter| ("where".to_owned(), filter.sql.clone())));
        settings
            .extend(self.metrics.iter().enumerate().map(|(at, metric)| (format!("metrics.{at}"), metric.describe())));
        let types = self.expression_columns().into_iter().map(|index| &scope.columns[index]);
        settings.extend(types.map(|(name, of)| (format!("the type of {name}"), of.to_string())));
        settings
    }

    /// The settings that decide how the ledger is shown.
    pub fn table_definition(&self) -> Vec<(String, String)> {
        let names: Vec<String> = self.snapshot_table().fields.into_iter().map(|field| field.name).collect();
        let mut settings =
            vec![("length".to_owned(), self.length.to_string()), ("columns".to_owned(), names.join(", "))];
        settings.extend(self.forget_after.map(|days| ("forget_after".to_owned(), days.to_string())));
        settings
    }
}
