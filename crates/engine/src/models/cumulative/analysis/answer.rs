//! Makes the API's answers of tallies. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use dayroll_core::model::cumulative::tally::Tallies;
use dayroll_core::model::cumulative::timeline::Timeline;
use dayroll_core::model::cumulative::{Cumulative, Horizon, SNAPSHOT_DATE};
use dayroll_core::period::Period;
use dayroll_core::table::{Batch, Field, JsonRow, Partition};
use serde_json::Value;

use crate::model::Figure;
use crate::models::cumulative::days::last_warming_up;

/// The column with a row's index into `groups`.
const GROUP: &str = "_group";

pub fn rows_of(model: &Cumulative, period: Period, batch: &Batch, fields: &[Field]) -> Vec<JsonRow> {
    batch.to_json(fields, Some(SNAPSHOT_DATE), Partition::Day(model.periods.day_of(period)))
}

/// What is kept of a count.
pub struct Answers {
    model: Arc<Cumulative>,
    periods: Vec<Period>,
    /// `None` without a split.
    groups: Option<Vec<Value>>,
    /// By period, a row for each group.
    summary: Vec<Vec<JsonRow>>,
    /// Per horizon, the last period whose count of active keys may be too low.
    warm_after: [Option<Period>; 3],
    /// By group, for retention.
    tallies: Vec<Tallies>,
}

impl Answers {
    /// `tallies` has one for each of the `groups`, or else one in all.
    pub fn new(
        (model, timeline): (Arc<Cumulative>, &Timeline),
        periods: Vec<Period>,
        mut groups: Option<Vec<Value>>,
        mut tallies: Vec<Tallies>,
        metric: Option<usize>,
    ) -> Self {
        if let Some(groups) = &mut groups
            && tallies.pop_if(|others| !others.has_keys()).is_some()
        {
            groups.pop();
        }
        let (known, fields) = (&timeline.coverage, model.summary_fields());
        let row = |period: Period, (group, tallies): (usize, &Tallies)| {
            let batch = tallies.summary(&model, known, [period].into_iter()).0;
            let mut row = rows_of(&model, period, &batch, &fields).remove(0);
            if let Some(metric) = metric.map(|at| &model.metrics[at]) {
                row.insert(metric.name.clone(), tallies.total(&model, known, metric, period).to_json(metric.call.of));
            }
            row.extend(groups.is_some().then(|| (GROUP.to_owned(), group.into())));
            row
        };
        let summary = periods.iter().map(|period| tallies.iter().enumerate().map(|one| row(*period, one)).collect());
        let summary = summary.collect();
        let warm_after = model.horizons().map(|horizon| last_warming_up(&model, timeline, horizon.periods));
        // They may hold each distinct value of the metric, and retention takes none.
        tallies.retain(|_| metric.is_none());
        Self { model, periods, groups, summary, warm_after, tallies }
    }

    /// For the last `span` periods.
    pub fn give(&self, figure: Figure, span: usize) -> JsonRow {
        let skipped = self.periods.len().saturating_sub(span);
        let periods = &self.periods[skipped..];
        let rows = match figure {
            Figure::Retention if self.groups.is_some() => self.retention_by_age(periods),
            Figure::Retention => self.retention(periods),
            _ => self.summary[skipped..].concat(),
        };
        let mut answer = JsonRow::from_iter([("rows".to_owned(), rows.into())]);
        answer.extend(self.groups.clone().map(|groups| ("groups".to_owned(), groups.into())));
        if figure == Figure::Summary {
            let warming_up = self.warm_after.map(|last| periods.partition_point(|period| Some(*period) <= last));
            let counts = self.model.horizons().into_iter().map(Horizon::actives);
            answer.insert("warming_up".to_owned(), counts.zip(warming_up).collect());
        }
        answer
    }

    fn retention(&self, periods: &[Period]) -> Vec<JsonRow> {
        let (model, fields) = (&*self.model, self.model.retention_fields());
        let rows = |&now: &Period| rows_of(model, now, &self.tallies[0].retention(model, now, periods[0]), &fields);
        periods.iter().flat_map(rows).collect()
    }

    /// Each group's cohorts are added up. That is what compares, and a year of them apart would be 700,000 rows.
    fn retention_by_age(&self, periods: &[Period]) -> Vec<JsonRow> {
        let mut sums = BTreeMap::<(usize, i32), [i64; 2]>::new();
        for ((group, tallies), &period) in itertools::iproduct!(self.tallies.iter().enumerate(), periods) {
            for (first, [size, active]) in tallies.cohorts(period, periods[0]) {
                let sum = sums.entry((group, period - first)).or_default();
                *sum = [sum[0] + size, sum[1] + active];
            }
        }
        let fields = self.model.retention_fields();
        let names = fields[1..].iter().map(|field| field.name.clone()).chain([GROUP.to_owned()]);
        let row = |((group, age), [size, active]): ((usize, i32), [i64; 2])| {
            names.clone().zip([age.into(), size, active, group as i64].map(Value::from)).collect()
        };
        sums.into_iter().map(row).collect()
    }
}
