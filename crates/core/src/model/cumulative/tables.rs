//! A cumulative model's tables and their columns.

use super::{Cumulative, Output, roll::Growth};
use crate::period::{Grain, Period};
use crate::table::{Field, Identity, Table};
use crate::value::{Type, Value};

/// The partition column of every table.
pub const SNAPSHOT_DATE: &str = "snapshot_date";
/// The column that has 1 for each active period.
pub(crate) const ACTIVITY_ARRAY: &str = "activity_array";

/// In the order that they are published.
#[derive(Clone, Copy, PartialEq)]
pub enum TableKind {
    Daily,
    Snapshot,
    Summary,
    Retention,
    /// With its index.
    Rollup(usize),
}

impl TableKind {
    /// Whether it is made of the snapshot's rows.
    pub fn needs_snapshot(self) -> bool {
        matches!(self, Self::Snapshot | Self::Rollup(_))
    }
}

/// In the order of their columns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extra {
    FirstActive,
    LastActive,
    DaysActive,
    Totals,
    Datelist,
    GrowthState,
    Identified,
}

impl Extra {
    /// As `extra_columns` spells them.
    pub const NAMES: [(&str, Self); 7] = [
        ("first_active_date", Self::FirstActive),
        ("last_active_date", Self::LastActive),
        ("days_active", Self::DaysActive),
        ("totals", Self::Totals),
        ("datelist_int", Self::Datelist),
        ("growth_state", Self::GrowthState),
        ("is_identified", Self::Identified),
    ];

    /// Its name in `extra_columns`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// How far back a flag, a growth state and a count of active keys look.
#[derive(Clone, Copy)]
pub struct Horizon {
    pub name: &'static str,
    pub periods: i32,
}

impl Horizon {
    /// Those of a kind of period, shortest first.
    pub fn all_of(grain: Grain) -> [Self; 3] {
        let horizons = match grain {
            Grain::Hour => [("hourly", 1), ("daily", 24), ("weekly", 168)],
            Grain::Day => [("daily", 1), ("weekly", 7), ("monthly", 30)],
            Grain::Week => [("weekly", 1), ("monthly", 4), ("quarterly", 13)],
            Grain::Month => [("monthly", 1), ("quarterly", 3), ("yearly", 12)],
        };
        horizons.map(|(name, periods)| Self { name, periods })
    }

    /// Such as `is_daily_active`.
    pub fn flag(self) -> String {
        format!("is_{}_active", self.name)
    }

    /// Such as `dau`.
    pub fn actives(self) -> String {
        format!("{}au", &self.name[..1])
    }
}

impl Cumulative {
    pub(super) fn hour_field(&self) -> Option<Field> {
        (self.periods.grain == Grain::Hour).then(|| Field::scalar("snapshot_hour", Type::Timestamp))
    }

    /// A day's hours share its partition, so their rows must say which they are of.
    pub(super) fn hour_of(&self, period: Period) -> Option<Value<'static>> {
        (self.periods.grain == Grain::Hour).then(|| Value::Time(self.periods.start_of(period)))
    }

    pub(super) fn leading_fields(&self) -> Vec<Field> {
        self.key.fields().chain(self.hour_field()).collect()
    }

    fn window_fields(&self, name: &str, windows: &[i32], of: Type) -> Vec<Field> {
        let unit = &self.periods.grain.name()[..1];
        windows.iter().map(|window| Field::scalar(format!("{name}_{window}{unit}"), of)).collect()
    }

    /// The metrics' outputs in the order of their columns, each after its metric's index: all arrays, all windows, and
    /// then the rest by metric.
    pub(super) fn outputs(&self) -> Vec<(usize, Output)> {
        let all = itertools::iproduct!(0..self.metrics.len(), Output::NAMES.map(|(_, output)| output));
        let mut given = Vec::from_iter(all.filter(|(at, output)| self.metrics[*at].gives(*output)));
        given.sort_by_key(|(_, output)| Output::Total.min(*output));
        given
    }

    /// The totals among the `extra_columns`, as [`Self::outputs`].
    pub(super) fn added_totals(&self) -> impl Iterator<Item = (usize, Output)> {
        (0..self.metrics.len()).filter(|at| self.adds_total(&self.metrics[*at])).map(|at| (at, Output::Total))
    }

    pub(super) fn output_fields(&self, (at, output): (usize, Output)) -> Vec<Field> {
        let metric = &self.metrics[at];
        let (name, of) = (metric.column(output), metric.call.of);
        match output {
            Output::Array => vec![Field::list(name, of)],
            Output::Windows => self.window_fields(&name, &metric.windows, of),
            Output::Days => self.window_fields(&name, &metric.windows, Type::Int),
            Output::Total | Output::Latest => vec![Field::scalar(name, of)],
            Output::Bits | Output::Streak => vec![Field::scalar(name, Type::Int)],
            Output::FirstDate | Output::LastDate => vec![Field::scalar(name, Type::Date)],
        }
    }

    /// The columns of a rendered snapshot and then those of its lookups, which `select` sees.
    pub fn snapshot_fields(&self) -> Vec<Field> {
        let mut fields = self.leading_fields();
        fields.extend(self.horizons().map(|horizon| Field::scalar(horizon.flag(), Type::Bool)));
        fields.push(Field::list(ACTIVITY_ARRAY, Type::Int));
        fields.extend(self.outputs().into_iter().flat_map(|output| self.output_fields(output)));
        fields.extend(self.extras.iter().flat_map(|extra| self.extra_fields(*extra)));
        fields.extend(self.lookups.iter().flat_map(|lookup| &lookup.columns).map(|(field, _)| field.clone()));
        fields
    }

    fn extra_fields(&self, extra: Extra) -> Vec<Field> {
        match extra {
            Extra::FirstActive | Extra::LastActive => vec![Field::scalar(extra.name(), Type::Date)],
            Extra::DaysActive => {
                self.window_fields(&format!("{}s_active", self.periods.grain.name()), &self.windows, Type::Int)
            }
            Extra::Totals => self.added_totals().flat_map(|total| self.output_fields(total)).collect(),
            Extra::Identified => vec![Field::scalar(extra.name(), Type::Bool)],
            Extra::Datelist => vec![Field::scalar(extra.name(), Type::Int)],
            Extra::GrowthState => {
                self.horizons().map(|horizon| Field::scalar(format!("{}_state", horizon.name), Type::Text)).into()
            }
        }
    }

    fn daily_fields(&self) -> Vec<Field> {
        let mut fields = self.leading_fields();
        fields.push(Field::scalar("is_active_today", Type::Bool));
        fields.extend(self.declared().map(|metric| Field::scalar(&metric.name, metric.call.of)));
        fields
    }

    /// The columns of `summary_table`.
    pub fn summary_fields(&self) -> Vec<Field> {
        let mut fields = Vec::from_iter(self.hour_field());
        fields.extend(self.horizons().map(|horizon| Field::scalar(horizon.actives(), Type::Int)));
        fields.extend(self.summarized().map(|metric| Field::scalar(&metric.name, metric.call.of)));
        for horizon in self.horizons() {
            let states = Growth::NAMES[..Growth::Stale as usize].iter();
            fields.extend(states.map(|state| Field::scalar(format!("{}_{state}", horizon.name), Type::Int)));
        }
        fields
    }

    /// The columns of `retention_table`.
    pub fn retention_fields(&self) -> Vec<Field> {
        let since = format!("{}s_since", self.periods.grain.name());
        let counts = [&since, "cohort_size", "active"].map(|name| Field::scalar(name, Type::Int));
        [Field::scalar("cohort_date", Type::Date)].into_iter().chain(counts).collect()
    }

    fn named_tables(&self) -> impl Iterator<Item = (TableKind, &String)> {
        let names = [
            (TableKind::Daily, self.daily_table.as_ref()),
            (TableKind::Snapshot, Some(&self.name)),
            (TableKind::Summary, self.summary_table.as_ref()),
            (TableKind::Retention, self.retention_table.as_ref()),
        ];
        let rollups = self.rollups.iter().enumerate().map(|(at, rollup)| (TableKind::Rollup(at), &rollup.table));
        names.into_iter().filter_map(|(kind, name)| Some((kind, name?))).chain(rollups)
    }

    /// Of one of its tables.
    pub fn kind_of(&self, table: &str) -> TableKind {
        self.named_tables().find(|(_, name)| *name == table).expect("the table is the model's").0
    }

    /// In the order that they are published.
    pub fn tables(&self) -> Vec<Table> {
        let table = |(kind, name): (TableKind, &String)| {
            let (fields, leading) = match kind {
                TableKind::Daily => (self.daily_fields(), self.leading_fields().len()),
                TableKind::Snapshot => (self.published_fields(), self.leading_fields().len()),
                TableKind::Summary => (self.summary_fields(), self.hour_field().iter().count()),
                TableKind::Retention => (self.retention_fields(), 1),
                TableKind::Rollup(at) => (self.rollups[at].fields(), self.rollups[at].leading()),
            };
            let partition_column = Some(SNAPSHOT_DATE.to_owned());
            Table { name: name.clone(), fields, partition_column, identity: Identity::Leading(leading) }
        };
        self.named_tables().map(table).collect()
    }
}
