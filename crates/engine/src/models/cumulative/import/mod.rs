//! Starts a cumulative model from what another tool has, and hands over to its sources.
//! It is one checkpoint, so a kill or a refusal leaves nothing of it.

mod columns;
mod events;
mod snapshot;

use anyhow::{Result, ensure};
use dayroll_connectors::decode::Format;
use dayroll_connectors::source::{Connection, SourceConfig, files_at};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::period::Period;
use dayroll_core::position::{Ends, Loss};
use dayroll_io::failpoint::failpoint;
use dayroll_state::manifest::Import;

use crate::{checkpoint::Checkpointer, context::Context, feed, model::Origin, operator::Operator, route::RoutedBatch};

struct Importer<'s, 'a> {
    state: &'s mut Checkpointer<'a>,
    model: &'s Cumulative,
}

/// Returns a report.
pub fn import(state: &mut Checkpointer<'_>, model: &Cumulative, origin: &Origin) -> Result<Vec<String>> {
    let (flow, name) = (state.flow, &model.name);
    ensure!(state.manifest.models[name].import.is_none(), "{name} was imported already; go on with `dayroll backfill`");
    let indexes = model.sources();
    for SourceConfig { name: source_name, .. } in indexes.iter().map(|index| &flow.sources[*index]) {
        ensure!(
            state.manifest.sources[source_name].records == 0 && state.manifest.backfill.is_none(),
            "the state in {} has read from source {source_name}, and an import must come first\n  \
             Give it a new `state.dir`, and a new place for its tables.",
            flow.state.dir.display()
        );
    }
    let (mut sources, mut ends) = (feed::open_sources(flow)?, Ends::default());
    for index in &indexes {
        let own = sources[*index].ends()?.0.into_iter();
        ends.0.extend(own.map(|(part, end)| (model.inputs.qualify(*index, &part), end)));
    }
    let mut importer = Importer { state, model };
    let (through, mut report) = match origin {
        Origin::Snapshot(path, date) => {
            importer.snapshot((indexes[0], as_files(&flow.sources[indexes[0]], files_at(path, None)?)), *date)?
        }
        Origin::Events(path, through) => importer.events(&archives(flow, &indexes, path)?, *through)?,
    };

    let handover = model.periods.end_of(through);
    for index in indexes {
        let source_name = &flow.sources[index].name;
        let stored = state.manifest.source_mut(source_name);
        sources[index].start_by(handover, &mut stored.position)?;
        stored.lacks = Some(Loss { description: format!("{name} was imported up to {handover}"), is_gone: true });
        report.push(format!("  source {source_name} takes over with the events from {handover} on"));
    }
    let is_snapshot = matches!(origin, Origin::Snapshot(..));
    state.manifest.model_mut(name).import = Some(Import { through, is_snapshot, ends: Some(ends) });
    failpoint("import.commit")?;
    state.commit()?;
    Ok(report)
}

/// The source's columns, read from other files.
fn as_files(source: &SourceConfig, connection: Connection) -> SourceConfig {
    let format = source.format.filter(|format| *format == Format::Debezium);
    SourceConfig { connection, format, is_dump: false, ..source.clone() }
}

/// The archive of each of these sources. Where there are several, each has a folder of its name under `path`.
fn archives(context: &Context, indexes: &[usize], path: &str) -> Result<Vec<(usize, SourceConfig)>> {
    let archive = |index: &usize| {
        let source = &context.sources[*index];
        let folder = format!("{}/{}/", path.trim_end_matches('/'), source.name);
        let path = if indexes.len() == 1 { path } else { &folder };
        Ok((*index, as_files(source, files_at(path, Some(&source.connection))?)))
    };
    indexes.iter().map(archive).collect()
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
