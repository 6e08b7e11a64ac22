//! Applies the buffered changes of `history` and `incremental` models to the shards, and ends dumps.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::engine::Engine;
use crate::model::guard::SMALLEST_SAMPLE;
use crate::model::position::{Dump, Order};
use crate::model::rows::RowModel;
use crate::model::rows::change::{Change, Changes, Context};
use crate::state::keyed::{Keyed, Outcome};
use crate::table::builtin;
use crate::table::row::{self, Rows};

impl Engine<'_> {
    /// Runs `work` on every shard of a model.
    fn on_shards<'c>(
        &self,
        model: &RowModel,
        newest_dump: Option<Dump>,
        work: impl Fn(&Keyed<'_>, usize) -> Result<Outcome<'c>> + Sync,
    ) -> Result<Vec<Outcome<'c>>> {
        let state = &self.manifest.models[&model.name];
        let order_of = |source: usize| self.manifest.sources[&self.config.sources[source].name].position.order();
        let orders: Vec<Order> = model.inputs.iter().map(|input| order_of(input.source)).collect();
        let mut dumps = state.dumps.clone();
        dumps.sort_by_key(|dump| (dump.time, orders[0].rank(dump.origin)));
        let keyed = Keyed {
            shards: &self.shards,
            model,
            id: state.id,
            tables: model.tables.iter().map(|table| &self.manifest.tables[&table.name]).collect(),
            contexts: orders.iter().map(|order| Context { order, dumps: &dumps, newest_dump }).collect(),
            write_bytes: self.budget.render() / 3,
        };
        (0..self.shards.count()).into_par_iter().with_max_len(1).map(|shard| work(&keyed, shard)).collect()
    }

    pub(super) fn apply_changes(&mut self, model: &RowModel, by_shard: &[Vec<Changes>]) -> Result<()> {
        let count: usize = by_shard.iter().flatten().map(Changes::len).sum();
        if count == 0 {
            return Ok(());
        }
        let outcomes = self.on_shards(model, None, |keyed, shard| keyed.apply(shard, &by_shard[shard]))?;
        self.note_edits(model, &outcomes);
        let rejects: Vec<_> = outcomes.iter().flat_map(|outcome| &outcome.rejects).collect();
        let Some((input, _, example)) = rejects.first() else { return Ok(()) };

        // Only a history rejects this late, and it has one input.
        let source = &self.config.sources[model.inputs[*input].source];
        let names = self.manifest.sources[&source.name].position.origin_names();
        let mut rows = Rows::default();
        for (_, change, reason) in &rejects {
            let (origin, reason) = (names(change.position.origin), format!("model {}: {reason}", model.name));
            rows.push(&builtin::reject(
                &source.name,
                origin,
                change.position.index,
                &reason,
                payload(model, change).as_bytes(),
            ));
        }
        drop(names);
        let counts = &mut self.manifest.model_mut(&model.name).counts;
        (counts.applied, counts.rejected) = (counts.applied - rows.count as u64, counts.rejected + rows.count as u64);
        if count as u64 >= SMALLEST_SAMPLE && rows.count as f64 > source.max_reject_ratio * count as f64 {
            let alarm = format!(
                "model {} rejected {} of {count} changes, which is over max_reject_ratio. The first: {example}",
                model.name, rows.count
            );
            self.manifest.source_mut(&source.name).guard.sample.alarm = Some(alarm);
        }
        self.append_today(builtin::REJECTS, &rows)
    }

    fn note_edits(&mut self, model: &RowModel, outcomes: &[Outcome<'_>]) {
        let generation = self.manifest.generation.next();
        let edits = || outcomes.iter().flat_map(|outcome| &outcome.edited);
        for ((table, partition), edited) in edits() {
            self.manifest
                .table_mut(&model.tables[*table].name)
                .partitions
                .entry(*partition)
                .or_default()
                .note(edited, generation);
        }
        for ((table, partition), _) in edits() {
            let partitions = &mut self.manifest.table_mut(&model.tables[*table].name).partitions;
            partitions.entry(*partition).or_default().split_if_large(generation);
        }
        let more: i64 = outcomes.iter().map(|outcome| outcome.overflows).sum();
        if more > 0 {
            tracing::warn!(table = model.name, "{more} sums do not fit their type, and will be published as null");
        }
        let state = self.manifest.model_mut(&model.name);
        state.overflows = state.overflows.saturating_add_signed(more);
    }

    /// Deletes the keys that a dump lacks. A dump that lacks too many is refused whole: nothing of it is ever committed.
    pub(super) fn end_dump(&mut self, source: usize, name: &str, dump: Dump) -> Result<()> {
        let has_unknown_keys = self.open_dumps.remove(&source).unwrap_or(false);
        self.write_folds()?;
        let config = self.config;
        for model in config.row_models.iter().filter(|model| model.reads(source)) {
            let Some(history) = model.history().filter(|history| history.reads_dumps()) else { continue };
            if has_unknown_keys {
                tracing::warn!(
                    "{}: dump {name} deletes no key, since it has a rejected row whose key cannot be read",
                    model.name
                );
            } else {
                self.manifest.model_mut(&model.name).dumps.push(dump);
            }
            self.change(|engine| {
                let outcomes = engine.on_shards(model, Some(dump), |keyed, shard| keyed.revisit(shard))?;
                engine.note_edits(model, &outcomes);
                let (present, missing) = outcomes.iter().fold((0, 0), |(present, missing), more| (present + more.in_dump, missing + more.not_in_dump));
                if missing as f64 > history.max_delete_ratio * (present + missing) as f64 && !engine.accepts_bad_input {
                    bail!(
                        "model {}: dump {name} lacks {missing} of the {} live keys, which is over max_delete_ratio ({})\n  \
                         It may be empty or cut short, and nothing of it was applied. Replace or remove it.\n  \
                         If the keys are really gone: dayroll backfill --accept-bad-input",
                        model.name,
                        present + missing,
                        history.max_delete_ratio
                    );
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// The record's bytes are gone by the time that it is applied, so its columns stand in for them.
fn payload(model: &RowModel, change: &Change<'_>) -> String {
    let cells = model.tables[0].fields.iter().zip(row::cells(change.row));
    let columns: BTreeMap<_, _> =
        cells.map(|(field, cell)| (&field.name, row::value(cell).to_json(field.of))).collect();
    serde_json::json!(columns).to_string()
}
