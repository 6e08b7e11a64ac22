//! Takes erased values out of the metrics that show a column of the events as it is, such as the last user of a device.

use super::{Cumulative, Metric};
use crate::aggregate::occurrences::Occurrences;
use crate::aggregate::shape::AccumulatorRow;
use crate::model::erased::{ErasedValues, ErasureFilter, KeyDigest};
use crate::table::row;
use crate::value::Value;

impl Cumulative {
    /// Whether the metric's results are values of the events' column of that name, or are published under it.
    pub fn shows_values_of(&self, metric: &Metric, column: &str) -> bool {
        let is_it = |at: usize| self.scope.columns[at].0 == column;
        let picks_a_value = metric.call.function.is_attribute || metric.call.accumulator.extreme().is_some();
        let takes_it = metric.name == column || metric.value.as_ref().and_then(|of| of.as_column()).is_some_and(is_it);
        picks_a_value && takes_it && metric.by.is_none()
    }
}

/// Each such metric of a model, with its column's erased values.
pub struct MetricFilter<'a> {
    metrics: Vec<(&'a Metric, ErasureFilter<'a>)>,
    width: usize,
}

fn find(filter: &mut ErasureFilter<'_>, value: &Value<'_>) -> Option<KeyDigest> {
    match value {
        Value::List(elements) => elements.iter().find_map(|element| find(filter, element)),
        _ => filter.find([value].into_iter()),
    }
}

impl<'a> MetricFilter<'a> {
    /// For the rows of that model.
    pub fn new(model: &'a Cumulative, salt: &str, erased: &'a ErasedValues) -> Self {
        let pairs = model.stored().flat_map(|metric| erased.iter().map(move |column| (metric, column)));
        let pairs = pairs.filter(|(metric, (column, _))| model.shows_values_of(metric, column));
        let metrics = pairs.map(|(metric, (_, erased))| (metric, ErasureFilter::new(salt, Some(erased)))).collect();
        Self { metrics, width: model.shape.width }
    }

    /// Whether no metric can have an erased value.
    pub fn is_empty(&self) -> bool {
        self.metrics.is_empty()
    }

    /// The row's words with those metrics empty that have an erased value, and its digest. A lifetime aggregate has
    /// `leading` words before its metrics.
    pub fn clear(&mut self, row: AccumulatorRow<'_>, leading: usize) -> Option<(Vec<u64>, KeyDigest)> {
        let (metrics, mut cleared) = (row.skip(leading), None);
        for (metric, filter) in &mut self.metrics {
            let own = (metric.offset, metric.call.accumulator.width(), metric.result(metrics).unwrap_or_default());
            let tracked = (self.width..metrics.words.len().saturating_sub(1)).step_by(2);
            let tracked = tracked.filter(|at| metrics.state_at(*at).0 == metric.fingerprint);
            let latest = |at| row::value(&Occurrences::decode(metrics.state_at(at).1).latest).to_static();
            for (at, width, value) in tracked.map(|at| (at, 2, latest(at))).chain([own]) {
                let Some(digest) = find(filter, &value) else { continue };
                cleared.get_or_insert_with(|| (row.words.to_vec(), digest)).0[leading + at..][..width].fill(0);
            }
        }
        cleared
    }
}
