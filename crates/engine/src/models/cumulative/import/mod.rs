//! Starts a cumulative model from what another tool has, and hands over to its source.
//! It is one checkpoint, so a kill or a refusal leaves nothing of it.

mod columns;
mod events;
mod snapshot;

use anyhow::{Result, ensure};
use dayroll_connectors::decode::Format;
use dayroll_connectors::source::{SourceConfig, files_at};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::period::Period;
use dayroll_core::position::Loss;
use dayroll_io::failpoint::failpoint;
use dayroll_state::manifest::Import;

use crate::{checkpoint::Checkpointer, feed, model::Origin, operator::Operator, route::RoutedBatch};

struct Importer<'s, 'a> {
    state: &'s mut Checkpointer<'a>,
    model: &'s Cumulative,
}

/// Returns a report.
pub fn import(state: &mut Checkpointer<'_>, model: &Cumulative, origin: &Origin) -> Result<Vec<String>> {
    let (flow, name) = (state.flow, &model.name);
    let settings @ SourceConfig { name: source_name, .. } = &flow.sources[model.source];
    ensure!(state.manifest.models[name].import.is_none(), "{name} was imported already; go on with `dayroll backfill`");
    ensure!(
        state.manifest.sources[source_name].records == 0 && state.manifest.backfill.is_none(),
        "the state in {} has read from source {source_name}, and an import must come first\n  \
         Give it a new `state.dir`, and a new place for its tables.",
        flow.state.dir.display()
    );
    let mut source = feed::open_sources(flow)?.swap_remove(model.source);
    let ends = source.ends()?;
    let (Origin::Snapshot(path, _) | Origin::Events(path, _)) = origin;
    let format = settings.format.filter(|format| *format == Format::Debezium);
    let is_snapshot = matches!(origin, Origin::Snapshot(..));
    let like = (!is_snapshot).then_some(&settings.connection);
    let files = SourceConfig { connection: files_at(path, like)?, format, is_dump: false, ..settings.clone() };
    let mut importer = Importer { state, model };
    let (through, mut report) = match *origin {
        Origin::Snapshot(_, date) => importer.snapshot(files, date)?,
        Origin::Events(_, through) => importer.events(&files, through)?,
    };

    let (handover, stored) = (model.periods.end_of(through), state.manifest.source_mut(source_name));
    source.start_by(handover, &mut stored.position)?;
    stored.lacks = Some(Loss { description: format!("{name} was imported up to {handover}"), is_gone: true });
    state.manifest.model_mut(name).import = Some(Import { through, is_snapshot, ends: Some(ends) });
    failpoint("import.commit")?;
    state.commit()?;
    report.push(format!("  source {source_name} takes over with the events from {handover} on"));
    Ok(report)
}

impl<'s> Importer<'s, '_> {
    fn operator(&self) -> (usize, &'s dyn Operator) {
        (self.state.flow.index_of(&self.model.name), self.model)
    }

    /// The period that ends with `day`, or for a week or month the one that it starts.
    fn period_of(&self, day: Day) -> Result<Period> {
        let (periods, grain) = (&self.model.periods, self.model.periods.grain);
        let (period, is_edge) = (periods.last_through(day), grain.starts_on(day) || grain.starts_on(day + 1));
        ensure!(is_edge, "{day} neither starts nor ends a {}, which is the model's period", grain.name());
        let is_over = periods.end_of(period) <= self.state.flow.clock.now();
        ensure!(is_over, "{day} is not over, so it may lack events; import an earlier day");
        Ok(period)
    }

    /// Takes in batches that are no records of the source.
    fn accept(&mut self, batches: Vec<RoutedBatch>) -> Result<()> {
        let summaries = self.state.change(|executor, manifest| executor.accept(manifest, batches))?;
        for (_, summary) in summaries.into_iter().flat_map(|summary| summary.models) {
            self.model.note_routed(&mut self.state.manifest, summary, self.state.flow.clock.now())?;
        }
        self.state.relieve()
    }
}
