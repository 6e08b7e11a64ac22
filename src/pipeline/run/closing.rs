//! Gathers the facts for the day-close rule, and carries out its decisions.

use anyhow::Result;

use super::Run;
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::close::Decision;

const OLD_AFTER_DAYS: i32 = 14;

impl Run<'_> {
    pub(super) fn hold_on(&self, source: usize) -> Option<&String> {
        self.engine.manifest.sources[&self.engine.config.sources[source].name].guard.hold.as_ref()
    }

    pub(super) fn close_days(&mut self) -> Result<()> {
        let config = self.engine.config;
        for (index, model) in config.cumulative_models.iter().enumerate() {
            let timeline = self.engine.timeline(model);
            let open = timeline
                .closed_period
                .map(|closed| closed + 1)
                .max(timeline.first_day().map(|first| model.periods.first_from(first)));
            let waiting_for = match (self.hold_on(model.source), open) {
                (Some(why), _) => format!("`dayroll resume`, since {why}"),
                (None, None) => self.facts[model.source]
                    .trouble
                    .clone()
                    .map_or("the first event".to_owned(), |why| format!("the source: {why}")),
                (None, Some(open)) => {
                    match self.closers[index].decide(
                        open,
                        self.engine.job.clock.now(),
                        timeline.evidence,
                        &self.facts[model.source],
                    ) {
                        Decision::Wait(wait) => wait.to_string(),
                        Decision::CloseThrough(last) => {
                            self.fix_begin(model)?;
                            self.engine.close_through(model, last)?;
                            self.engine.checkpoint()?;
                            "its turn".to_owned()
                        }
                    }
                }
            };
            self.report.waiting_for.insert(model.name.clone(), waiting_for);
        }
        Ok(())
    }

    /// From here on an event with a wrong, early date is filtered, and cannot add years of partitions.
    pub(super) fn fix_begin(&mut self, model: &Cumulative) -> Result<()> {
        let timeline = self.engine.timeline(model);
        let published =
            self.engine.manifest.published_anywhere(&model.name).into_iter().find_map(crate::table::Partition::day);
        let plausible = timeline.plausible_first_day(self.engine.today()).filter(|_| timeline.begin.is_none());
        let Some(begin) = plausible.map(|day| published.map_or(day, |published| day.min(published))) else {
            return Ok(());
        };
        match timeline.records_between(crate::calendar::Day::MIN, begin - 1) {
            0 => tracing::info!("{}: the table begins on {begin}", model.name),
            strays => tracing::warn!(
                "{}: the table begins on {begin}; {strays} events from over a year before are filtered. Set `begin` to have them",
                model.name
            ),
        }
        self.engine.set_begin(model, begin)
    }

    pub(super) fn warn_of_old_events(&self, source: usize) {
        let today = self.engine.today();
        for model in self.engine.config.cumulative_models.iter().filter(|model| model.source == source) {
            let timeline = self.engine.timeline(model);
            let periods = &model.periods;
            let Some(newest) = timeline.last_event(periods, periods.last_through(today)) else { continue };
            let settled = periods.day_of(timeline.closed_period.map_or(newest, |closed| closed.max(newest)) + 2) - 2;
            let newest = periods.day_of(newest);
            let idle_days = today - 1 - settled.max(newest);
            if idle_days >= OLD_AFTER_DAYS {
                tracing::warn!(
                    "{}: the newest event is from {newest}, so `run` will write {idle_days} idle days, up to yesterday. \
                     To end at the last event, use `dayroll backfill`",
                    model.name
                );
            }
        }
    }
}
