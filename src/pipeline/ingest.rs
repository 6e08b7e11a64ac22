//! One round: digest its chunks in parallel, then fold each shard's share in parallel, in order.

use std::collections::BTreeSet;

use anyhow::Result;

use super::digest::{Digest, digest_round};
use super::engine::Engine;
use crate::calendar::Instant;
use crate::config::Config;
use crate::model::guard::{Expectations, Guard};
use crate::source::Message;
use crate::table::builtin;

pub fn expectations(config: &Config, source: usize) -> Expectations {
    let models = || config.cumulative_models.iter().filter(|model| model.source == source);
    let inputs = || config.row_models.iter().flat_map(|model| &model.inputs).filter(|input| input.source == source);
    let essential = models()
        .flat_map(|model| model.essential_columns())
        .chain(inputs().flat_map(|input| input.essential_columns()));
    let in_filters = inputs().flat_map(|input| &input.filter).flat_map(|filter| filter.columns.iter().copied());
    let optional =
        models().flat_map(|model| model.expression_columns().into_iter().chain(model.dedupe)).chain(in_filters);
    let source = &config.sources[source];
    // `_time` lies past the declared columns, and every record has it.
    let names = |columns: BTreeSet<usize>| {
        columns.into_iter().filter_map(|at| Some(source.columns.get(at)?.name.clone())).collect()
    };
    Expectations {
        max_reject_ratio: source.max_reject_ratio,
        essential: names(essential.collect()),
        optional: names(optional.collect()),
    }
}

impl Engine<'_> {
    /// Takes in a round's records, calling `judge` with the source's guard after each chunk.
    /// Returns the round's other messages in order, with `None` where there were records.
    pub fn ingest(
        &mut self,
        round: Vec<(usize, Message)>,
        mut judge: impl FnMut(usize, &mut Guard),
    ) -> Result<Vec<(usize, Option<Message>)>> {
        let (config, now) = (self.config, self.job.clock.now());
        let digests = digest_round(config, &self.manifest, &round, now);
        self.pending.fold(&digests);
        // Counted here, since the end of a dump writes the folds in the middle of a round.
        digests.iter().flatten().for_each(|digest| self.count_cells(digest, now));
        let (mut digests, mut notices) = (digests.into_iter(), Vec::new());
        for (source, message) in round {
            let name = &config.sources[source].name;
            match (message, digests.next().flatten()) {
                (Message::Read(_, advance), digest) => {
                    self.manifest.source_mut(name).position.apply(advance);
                    let Some(digest) = digest else { continue };
                    self.absorb(source, digest)?;
                    judge(source, &mut self.manifest.source_mut(name).guard);
                    notices.push((source, None));
                }
                (Message::DumpEnded(file, dump), _) => self.end_dump(source, &file, dump)?,
                (other, _) => notices.push((source, Some(other))),
            }
        }
        if self.pending.memory() > self.budget.folds() {
            self.write_folds()?;
        }
        Ok(notices)
    }

    pub(super) fn count_cells(&mut self, digest: &Digest, now: Instant) {
        for (model, routed) in &digest.cells {
            let model = &self.config.cumulative_models[*model];
            let state = self.manifest.model_mut(&model.name);
            state.counts += routed.counts;
            state.timeline.add_records(&model.periods, &routed.records_by_period, &mut state.counts);
            state.timeline.evidence.merge(routed.evidence, now);
        }
    }

    /// Takes all of a digest but its cells, which are in the folds already.
    pub(super) fn absorb(&mut self, source: usize, Digest { rows, rejects, sample, .. }: Digest) -> Result<()> {
        let config = self.config;
        if config.sources[source].is_dump {
            *self.open_dumps.entry(source).or_default() |= rows.iter().any(|(_, routed)| routed.has_unknown_keys);
        }
        for (model, routed) in rows {
            let name = &config.row_models[model].name;
            self.manifest.model_mut(name).counts += routed.counts;
            routed.appended.iter().try_for_each(|(partition, rows)| self.append(name, *partition, rows))?;
            self.pending.hold(model, routed.shards);
        }
        self.append_today(builtin::REJECTS, &rejects)?;
        let state = self.manifest.source_mut(&config.sources[source].name);
        state.records += sample.read;
        state.guard.sample.add(sample);
        Ok(())
    }
}
