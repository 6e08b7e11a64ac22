//! Routes changes by key, applies them to the shards in sorted batches, and notes which segments they touched.

use anyhow::{Result, bail, ensure};
use dayroll_connectors::source::Chunk;
use dayroll_core::calendar::Instant;
use dayroll_core::model::definition::Definition;
use dayroll_core::model::guard::SMALLEST_SAMPLE;
use dayroll_core::model::keyed::change;
use dayroll_core::model::rows::{RowModel, erasure::RowFilter, route};
use dayroll_core::position::Position;
use dayroll_core::record::Record;
use dayroll_core::record::position::{Dump, Order};
use dayroll_core::table::row::Rows;
use dayroll_core::table::{Table, builtin};
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;
use dayroll_state::keyed::refusals::Refusal;
use dayroll_state::keyed::{Keyed, Outcome};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{buffer::ChangeBuffer, dependents};
use crate::context::Context;
use crate::operator::{Buffer, FollowUps, Noted, Operator, Part, Payload, Reject, Routed, Router, View, Written};

/// Rejects are stored in blocks of about this size.
const BLOCK_BYTES: usize = 1 << 20;

/// What a change to the manifest asks of every shard.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// From this definition to the configured one.
    Reshape(Definition),
    /// The keys and values that the manifest has as erased.
    Erase,
    /// Deletes the keys that this dump lacks. With its name, it is refused if they are too many.
    EndDump(Dump, Option<String>),
}

/// With the name of a dump that is to be judged.
pub(super) type Applied = (Outcome, Option<String>);

/// Runs `work` on the model's part of the shards.
pub(super) fn with_keyed<T>(
    view: View<'_>,
    model: &RowModel,
    newest_dump: Option<Dump>,
    work: impl FnOnce(&Keyed<'_>) -> T,
) -> T {
    let (manifest, state) = (view.manifest, &view.manifest.models[&model.name]);
    // A lane lacks a source of which the others have read nothing.
    let read = |source: usize| manifest.sources.get(&view.context.sources[source].name).map(|own| &own.position);
    let order_of = |source: usize| read(source).unwrap_or(&Position::default()).order();
    let orders: Vec<Order> = model.inputs.iter().map(|input| order_of(input.source)).collect();
    let mut dumps = state.dumps.clone();
    dumps.sort_by_key(|dump| (dump.time, orders[0].rank(dump.origin)));
    let watched = &dependents::watched(view.context, manifest, &model.name);
    work(&Keyed {
        shards: view.shards,
        model,
        id: state.id,
        tables: model.tables.iter().map(|table| &manifest.tables[&table.name]).collect(),
        contexts: orders.iter().map(|order| change::Context { order, dumps: &dumps, newest_dump, watched }).collect(),
        write_bytes: view.budget.render() / 4,
    })
}

fn erased_from<'a>(model: &'a RowModel, manifest: &'a Manifest) -> RowFilter<'a> {
    RowFilter::new(model, &manifest.id, manifest.erased.get(&model.name), &manifest.erased_values)
}

impl Router for route::Router<'_> {
    fn route(&mut self, record: Record<'_>) -> Result<(), String> {
        route::Router::route(self, record)
    }

    fn reject(&mut self, record: Record<'_>) {
        route::Router::reject(self, record);
    }

    fn filter_erased(&mut self, record: Record<'_>) {
        route::Router::filter_erased(self, record);
    }

    fn finish(self: Box<Self>) -> Routed {
        let mut routed = route::Router::finish(*self);
        let parts = routed.shards.drain(..).map(|part| Box::new(part) as Part).collect();
        Routed { parts, appended: std::mem::take(&mut routed.appended), summary: Payload::new(routed) }
    }
}

impl Operator for RowModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn sources(&self) -> Vec<usize> {
        self.inputs.iter().map(|input| input.source).collect()
    }

    fn tables(&self) -> Vec<Table> {
        self.tables.clone()
    }

    fn router<'a>(&'a self, manifest: &'a Manifest, source: usize, chunk: &Chunk, _: Instant) -> Box<dyn Router + 'a> {
        let (erased, shards) = (erased_from(self, manifest), manifest.snapshots.len());
        Box::new(route::Router::new(self, (source, chunk.bytes.len()), erased, shards))
    }

    fn note_routed(&self, manifest: &mut Manifest, summary: Payload, _: Instant) -> Result<Noted> {
        let routed: route::Routed = summary.open()?;
        manifest.model_mut(&self.name).counts += routed.counts;
        Ok(Noted { has_unknown_keys: routed.has_unknown_keys, ..Noted::default() })
    }

    fn buffer(&self) -> Box<dyn Buffer + '_> {
        Box::new(ChangeBuffer::new(self))
    }

    fn maintain(&self, view: View<'_>, task: serde_json::Value, _: &ShuffleFile) -> Result<Vec<Written>> {
        let (manifest, shards) = (view.manifest, view.shards.held().into_par_iter().with_max_len(1));
        match serde_json::from_value(task)? {
            Task::Reshape(old) => {
                let Some(history) = self.history() else { bail!("model {} cannot gain columns", self.name) };
                let tables: Vec<_> = self.tables.iter().map(|table| (table, &manifest.tables[&table.name])).collect();
                view.shards.reshape_history((history, manifest.models[&self.name].id), &tables, &old)?;
                Ok(Vec::new())
            }
            Task::Erase => with_keyed(view, self, None, |keyed| {
                let erase = |shard| {
                    let (mut found, outcomes) = keyed.erase(shard, erased_from(self, manifest))?;
                    let written = |outcome| Written {
                        erased: std::mem::take(&mut found.keys),
                        ..Written::of::<Applied>((outcome, None))
                    };
                    Ok(Vec::from_iter(outcomes.into_iter().map(written)))
                };
                Ok(shards.map(erase).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
            }),
            Task::EndDump(dump, name) => with_keyed(view, self, Some(dump), |keyed| {
                shards.map(|shard| Ok(Written::of::<Applied>((keyed.revisit(shard)?, name.clone())))).collect()
            }),
        }
    }

    fn note_written(
        &self,
        context: &Context,
        manifest: &mut Manifest,
        results: Vec<Payload>,
        reject: Reject<'_>,
    ) -> Result<FollowUps> {
        let (outcomes, dumps): (Vec<_>, Vec<_>) =
            results.into_iter().map(Payload::open::<Applied>).collect::<Result<_>>()?;
        note_edits(manifest, self, &outcomes);
        let follow_ups = dependents::note(context, manifest, &self.name, &outcomes);
        dumps.into_iter().flatten().take(1).try_for_each(|name| judge_dump(self, &name, &outcomes))?;

        let count: usize = outcomes.iter().map(|outcome| outcome.changes).sum();
        let mut rejects = outcomes.iter().flat_map(|outcome| outcome.rejects.iter()).peekable();
        let Some(Refusal { input, reason: example, .. }) = rejects.peek().cloned() else { return Ok(follow_ups) };

        // Only a history rejects this late, and it has one input.
        let (source, mut rejected) = (&context.sources[self.inputs[input].source], 0);
        while rejects.peek().is_some() {
            let (locate, mut rows) = (manifest.sources[&source.name].position.locator(), Rows::default());
            while let Some(Refusal { position, reason, payload, .. }) =
                rejects.next_if(|_| rows.bytes.len() < BLOCK_BYTES)
            {
                let ((origin, line), reason) = (locate(position), format!("model {}: {reason}", self.name));
                rows.push(&builtin::reject(&source.name, origin, line, &reason, payload.as_bytes()));
            }
            drop(locate);
            rejected += rows.count as u64;
            reject(manifest, &rows)?;
        }
        let counts = &mut manifest.model_mut(&self.name).counts;
        (counts.applied, counts.rejected) = (counts.applied - rejected, counts.rejected + rejected);
        if count as u64 >= SMALLEST_SAMPLE && rejected as f64 > source.max_reject_ratio * count as f64 {
            let alarm = format!(
                "model {} rejected {rejected} of {count} changes, which is over max_reject_ratio. The first: {example}",
                self.name
            );
            manifest.source_mut(&source.name).guard.sample.alarm = Some(alarm);
        }
        Ok(follow_ups)
    }
}

fn note_edits(manifest: &mut Manifest, model: &RowModel, outcomes: &[Outcome]) {
    let generation = manifest.generation.next();
    for (index, table) in model.tables.iter().enumerate() {
        let edits = || outcomes.iter().flat_map(|outcome| outcome.edited.get(index)).flatten();
        let partitions = &mut manifest.table_mut(&table.name).partitions;
        edits().for_each(|(partition, edited)| partitions.entry(*partition).or_default().note(edited, generation));
        edits().for_each(|(partition, _)| partitions.entry(*partition).or_default().split_if_large(generation));
    }
    let more: i64 = outcomes.iter().map(|outcome| outcome.overflows).sum();
    if more > 0 {
        tracing::warn!(
            table = model.name,
            "{more} values do not fit their type or limit, and will be published as null"
        );
    }
    let state = manifest.model_mut(&model.name);
    state.overflows = state.overflows.saturating_add_signed(more);
}

/// A dump that lacks too many keys is refused whole: the failed write keeps all of it from being committed.
fn judge_dump(model: &RowModel, name: &str, outcomes: &[Outcome]) -> Result<()> {
    let missing: u64 = outcomes.iter().map(|outcome| outcome.not_in_dump).sum();
    let live = missing + outcomes.iter().map(|outcome| outcome.in_dump).sum::<u64>();
    let most = model.history().map_or(1.0, |history| history.max_delete_ratio);
    ensure!(
        missing as f64 <= most * live as f64,
        "model {}: dump {name} lacks {missing} of the {live} live keys, which is over max_delete_ratio ({most})\n  \
         It may be empty or cut short, and nothing of it was applied. Replace or remove it.\n  \
         If it is one of several parts, set the source's `dump` to \"folder\".\n  \
         If the keys are really gone: dayroll backfill --accept-bad-input",
        model.name
    );
    Ok(())
}
