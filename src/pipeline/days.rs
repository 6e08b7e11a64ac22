//! Where each day of a cumulative model stands in a sink, and what follows from closing one.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::engine::Engine;
use super::view::Upkeep;
use crate::calendar::Day;
use crate::config::{Config, SinkConfig};
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::timeline::Timeline;
use crate::state::Manifest;
use crate::table::{Generation, Partition, Table};

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Missing,
    Stale,
    Current,
}

pub fn standing(manifest: &Manifest, model: &Cumulative, sink: &str, table: &str, day: Day) -> Standing {
    let timeline = &manifest.models[&model.name].timeline;
    let changed = if table == model.name {
        timeline.restated.get(&day).copied()
    } else {
        timeline.days.get(&day).map(|log| log.changed)
    };
    match manifest.published(sink, table).get(&Partition::Day(day)) {
        None => Standing::Missing,
        Some(published) if published.generation == Generation::NONE || Some(published.generation) < changed => {
            Standing::Stale
        }
        Some(_) => Standing::Current,
    }
}

pub fn tables_in(sink: &SinkConfig, model: &Cumulative) -> Vec<Table> {
    model.tables().into_iter().filter(|table| sink.takes(&table.name)).collect()
}

/// The days that stand so for any table in any sink, ascending.
pub fn days_that_are(wanted: Standing, config: &Config, manifest: &Manifest, model: &Cumulative) -> Vec<Day> {
    let places: Vec<_> = config
        .sinks
        .iter()
        .flat_map(|sink| tables_in(sink, model).into_iter().map(move |table| (sink, table)))
        .collect();
    let stands_so = |day: &Day| {
        places.iter().any(|(sink, table)| standing(manifest, model, &sink.name, &table.name, *day) == wanted)
    };
    manifest.models[&model.name].timeline.publishable().filter(stands_so).collect()
}

/// The last day whose longest window reaches back before the table's first day.
pub fn warming_up_through(model: &Cumulative, timeline: &Timeline) -> Option<Day> {
    let first_event = timeline.days.range(timeline.counts_from()..).next().map(|(day, _)| *day);
    let first = if timeline.renders_from.is_some() { timeline.first_day() } else { first_event };
    first.map(|first| first + (model.longest_window() - 2))
}

impl Engine<'_> {
    pub fn close_through(&mut self, model: &Cumulative, last: Day) -> Result<()> {
        // Cells that are still in a fold are not late for these days.
        self.write_folds()?;
        let timeline = self.timeline_mut(model);
        timeline.closed_through = timeline.closed_through.max(Some(last));
        Ok(())
    }

    fn invalidate_days(&mut self, model: &Cumulative, range: &RangeInclusive<Day>) -> Result<()> {
        if let Some(oldest) =
            self.timeline(model).renders_from.filter(|oldest| (Day::MIN + 1..*oldest).contains(range.start()))
        {
            anyhow::bail!(
                "model {}: `state.keep_days` has dropped the days before {oldest}, so they cannot be rewritten from state",
                model.name
            );
        }
        let days: Vec<Day> = self.timeline(model).publishable().filter(|day| range.contains(day)).collect();
        for table in model.tables() {
            self.manifest.invalidate(&table.name, |partition| {
                partition.day().is_some_and(|day| days.binary_search(&day).is_ok())
            });
        }
        Ok(())
    }

    /// Has every model's published partitions in `range` written again.
    pub fn invalidate_range(&mut self, range: &RangeInclusive<Day>) -> Result<()> {
        self.config.cumulative_models.iter().try_for_each(|model| self.invalidate_days(model, range))?;
        for table in self.config.row_models.iter().flat_map(|model| &model.tables) {
            // A partition that is no day lies in no range, and could otherwise never be written again.
            self.manifest.invalidate(&table.name, |partition| partition.day().is_none_or(|day| range.contains(&day)));
        }
        Ok(())
    }

    /// Applies `state.keep_days`. Days that a sink still needs stay in the ledger until it has them.
    pub fn drop_old_days(&mut self, model: &Cumulative) -> Result<()> {
        let timeline = self.timeline(model);
        let (Some(keep), Some(closed), Some(first)) =
            (self.config.state.keep_days, timeline.closed_through, timeline.first_day())
        else {
            return Ok(());
        };
        let oldest_kept = closed - (keep - 1);
        if oldest_kept <= first {
            return Ok(());
        }
        self.write_folds()?;
        let behind = [Standing::Missing, Standing::Stale]
            .map(|standing| days_that_are(standing, self.config, &self.manifest, model));
        let renders_from = behind.iter().filter_map(|days| days.first().copied()).fold(oldest_kept, Day::min);
        let timeline = self.timeline_mut(model);
        timeline.begin = Some(first);
        timeline.accepts_from = timeline.accepts_from.max(Some(oldest_kept));
        if timeline.renders_from < Some(renders_from) {
            let oldest_needed = renders_from - (model.reach() - 1);
            timeline.renders_from = Some(renders_from);
            timeline.restated = timeline.restated.split_off(&renders_from);
            self.keep_up(model, Upkeep::RemoveDaysThrough(oldest_needed.max(Day::MIN) - 1))?;
        }
        Ok(())
    }
}
