//! Brings the state to a configuration that needs no replay. It is committed whole with the next checkpoint.

use std::collections::BTreeMap;

use anyhow::Result;

use super::definition;
use super::engine::Engine;
use super::upkeep::Upkeep;
use crate::model::Model;
use crate::model::cumulative::knowledge::MetricKnown;
use crate::model::cumulative::{Cumulative, TableKind};
use crate::model::definition::Definition;
use crate::period::Period;
use crate::state::manifest::ModelState;

/// The first period of which nothing has been read, so that a metric added `now` has all its events.
pub fn first_unread(model: &Cumulative, state: &ModelState, now: Period) -> Option<Period> {
    let last_day = state.timeline.days.range(..=model.periods.day_of(now)).next_back();
    let last_read = last_day.and_then(|(_, log)| log.last).map(|last| last.min(now));
    last_read.max(state.import.as_ref().map(|import| import.through)).map(|last| last + 1)
}

impl Engine<'_> {
    pub(super) fn adopt_configuration(&mut self) -> Result<()> {
        let config = self.config;
        for difference in definition::differences(config, &self.manifest) {
            tracing::info!("{}", difference.description);
        }
        // Nothing tracks what happens to a table that was taken out, so it is written again if it comes back.
        let (tables, published) = (config.tables(), self.manifest.sinks.values().flat_map(BTreeMap::keys));
        let gone: Vec<String> =
            published.filter(|name| tables.iter().all(|table| table.name != **name)).cloned().collect();
        gone.iter().for_each(|table| self.manifest.invalidate(table, |_| true));
        for model in config.models() {
            let new = definition::of(config, model);
            let old = std::mem::replace(&mut self.manifest.model_mut(model.name()).definition, new.clone());
            if old == new {
                continue;
            }
            let is_reshaped = (&old.cells, &old.columns) != (&new.cells, &new.columns);
            match model {
                Model::Cumulative(model) => self.adopt_metrics(model, &old, is_reshaped),
                Model::Rows(model) => {
                    model.tables.iter().for_each(|table| self.manifest.invalidate(&table.name, |_| true))
                }
            }
            if is_reshaped {
                self.keep_up(model.name(), Upkeep::Reshape(old))?;
            }
        }
        Ok(())
    }

    fn adopt_metrics(&mut self, model: &Cumulative, old: &Definition, is_reshaped: bool) {
        let (now, state) = (model.periods.of(self.job.clock.now()), self.manifest.model_mut(&model.name));
        if let Some(first) = first_unread(model, state, now) {
            let added = model.metrics.iter().filter(|metric| !old.cells.contains(&metric.name));
            state
                .timeline
                .knowledge
                .metrics
                .extend(added.map(|metric| (metric.name.clone(), MetricKnown::from(first))));
        }
        state.timeline.summed_until.take_if(|_| is_reshaped);
        let has_changed = |kind| kind == TableKind::Snapshot || (is_reshaped && kind != TableKind::Retention);
        self.invalidate_days(model, has_changed, |_| true);
    }
}
