//! A cumulative model's summary and retention over its last periods.

use std::sync::Arc;

use anyhow::Result;
use dayroll_core::model::cumulative::tally::Tallies;
use dayroll_core::model::cumulative::{Cumulative, Horizon, Renderer, SNAPSHOT_DATE};
use dayroll_core::period::Period;
use dayroll_core::table::{JsonRow, Partition};

use super::days::last_warming_up;
use super::render::{ModelView, PASS_PERIODS};
use crate::model::{Figure, Figures};
use crate::operator::View;

pub fn count(model: Arc<Cumulative>, view: View<'_>, span: i32) -> Result<Figures> {
    let (stored @ ModelView { timeline, .. }, mut tallies) = (ModelView::new(view, &model), Tallies::default());
    let newest_first = timeline.publishable().rev().flat_map(|day| timeline.closed_under(&model.periods, day).rev());
    let mut periods: Vec<Period> = newest_first.take(span as usize).collect();
    periods.reverse();
    for pass in periods.chunks(2 * PASS_PERIODS as usize) {
        let needed = pass[0] - (model.growth_reach() - 1)..=pass[pass.len() - 1];
        // On one thread, to leave the workers to the pipeline.
        for share in stored.shares(&needed)? {
            let key_series = stored.key_series(&share, needed.clone())?;
            let mut renderer = Renderer::new(&model, &key_series);
            pass.iter().for_each(|period| tallies.add(&model, *period, renderer.tally(*period, periods[0])));
        }
    }
    // Per horizon, the last period whose count of active keys may be too low.
    let warm_after = model.horizons().map(|horizon| last_warming_up(&model, timeline, horizon.periods));
    let known = timeline.coverage.clone();
    Ok(Box::new(move |figure, span| {
        let periods = &periods[periods.len().saturating_sub(span as usize)..];
        let rows = |&period: &Period| {
            let (batch, fields) = match figure {
                Figure::Summary => (tallies.summary(&model, &known, [period].into_iter()).0, model.summary_fields()),
                Figure::Retention => (tallies.retention(&model, period, periods[0]), model.retention_fields()),
            };
            batch.to_json(&fields, Some(SNAPSHOT_DATE), Partition::Day(model.periods.day_of(period)))
        };
        let mut answer = JsonRow::from_iter([("rows".to_owned(), periods.iter().flat_map(rows).collect())]);
        if figure == Figure::Summary {
            // For each count of active keys, in how many of the first rows it is warming up.
            let rows = warm_after.map(|last| periods.partition_point(|period| Some(*period) <= last));
            let counts = model.horizons().into_iter().map(Horizon::actives);
            answer.insert("warming_up".to_owned(), counts.zip(rows).collect());
        }
        answer
    }))
}
