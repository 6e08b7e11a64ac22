//! Imports an archive of the source's own records.

use anyhow::{Result, bail, ensure};

use super::read_files;
use crate::calendar::Day;
use crate::model::cumulative::Cumulative;
use crate::model::guard::Guard;
use crate::period::Period;
use crate::pipeline::Job;
use crate::pipeline::digest::digest_round;
use crate::pipeline::engine::Engine;
use crate::pipeline::ingest::expectations;
use crate::state::manifest::Import;
use crate::table::builtin::REJECTS;

impl Engine<'_> {
    /// Returns the last imported period, and a report.
    pub(super) fn import_events(
        &mut self,
        files: &Job,
        model: &Cumulative,
        last: Day,
    ) -> Result<(Period, Vec<String>)> {
        let grain = model.periods.grain;
        ensure!(grain.starts_on(last + 1), "--through must be the last day of a {}, the model's period", grain.name());
        let (through, mut guard) = (self.imported_period(model, last)?, Guard::default());
        self.manifest.model_mut(&model.name).import = Some(Import { through, is_snapshot: false, ends: None });
        read_files(files, |round| {
            let mut digests = digest_round(&files.config, &self.manifest, round, files.clock.now());
            self.fold_imported(model, &mut digests)?;
            digests.into_iter().flatten().try_for_each(|digest| {
                guard.sample.add(digest.sample);
                self.append_today(REJECTS, &digest.rejects)
            })
        })?;
        let expected = expectations(&files.config, 0);
        if let Some(fault) = guard.fault(&expected).or_else(|| guard.never_seen(&expected)) {
            bail!("{fault}\n  Nothing was imported.");
        }
        self.write_folds()?;

        let (state, periods) = (&self.manifest.models[&model.name], &model.periods);
        let newest = state.timeline.evidence.reached(files.clock.now()).map(|time| periods.calendar.day_of(time));
        let newest = newest.filter(|_| state.counts.applied > 0);
        let Some((first, newest)) = state.timeline.first_day().zip(newest) else {
            bail!("the files have no event up to {last}. Nothing was imported")
        };
        ensure!(
            newest >= last,
            "the files' last event is of {newest}, so there would be a gap up to {last}. Nothing was imported\n  \
             Give --through the last day that they have whole."
        );
        let mut report =
            vec![format!("{}: imported {} events, from {first} to {last}", model.name, state.counts.applied)];
        let is_silent = |day: &Day| periods.grain.starts_on(*day) && !state.timeline.days.contains_key(day);
        let silent: Vec<Day> = first.through(last).filter(is_silent).collect();
        if !silent.is_empty() {
            report.push(format!(
                "  the files have no event for {}, which count as idle",
                periods.grain.describe(&silent)
            ));
        }
        report.push(format!("  unknown: the days before {first}, so every key counts as new at its first event since"));
        Ok((through, report))
    }
}
