//! One round: decode and route its chunks in parallel, then fold each shard's share in parallel, in order.

use std::collections::BTreeSet;

use anyhow::Result;
use rayon::prelude::*;

use super::engine::Engine;
use crate::calendar::Instant;
use crate::config::Config;
use crate::decode::Decoder;
use crate::model::cumulative::route::{Routed, Router};
use crate::model::guard::{Expectations, Guard, Sample};
use crate::source::{Chunk, Message};
use crate::state::Manifest;
use crate::table::builtin;
use crate::value::{Row, Value};

/// What came of one chunk.
struct Digest {
    /// With the index of its model.
    routed: Vec<(usize, Routed)>,
    rejects: Vec<Row>,
    sample: Sample,
}

pub fn expectations(config: &Config, source: usize) -> Expectations {
    let models = || config.models.iter().filter(|model| model.source == source);
    let source = &config.sources[source];
    // `_time` lies past the declared columns, and every record has it.
    let names = |columns: BTreeSet<usize>| {
        columns.into_iter().filter_map(|at| Some(source.columns.get(at)?.name.clone())).collect()
    };
    Expectations {
        max_reject_ratio: source.max_reject_ratio,
        essential: names(models().flat_map(|model| [model.key, model.time]).collect()),
        optional: names(models().flat_map(|model| model.expression_columns()).collect()),
    }
}

fn digest(config: &Config, manifest: &Manifest, source_index: usize, chunk: &Chunk, now: Instant) -> Digest {
    let source = &config.sources[source_index];
    let models = config.models.iter().enumerate().filter(|(_, model)| model.source == source_index);
    let mut routers: Vec<(usize, Router<'_>)> = models
        .map(|(index, model)| {
            (
                index,
                Router::new(
                    model,
                    &manifest.models[&model.name].timeline,
                    manifest.snapshots.len(),
                    chunk.records.len(),
                    now,
                ),
            )
        })
        .collect();
    let mut decoder = Decoder::new(&source.columns, &chunk.layout, config.calendar);
    let mut values = vec![Value::Null; source.columns.len() + 1];
    let (mut rejects, mut example, mut reasons) = (Vec::new(), None, Vec::new());
    for record in &chunk.records {
        let bytes = chunk.bytes_of(record);
        values[source.columns.len()] = Value::Time(record.time);
        if let Err(reason) = decoder.decode(bytes, &mut values) {
            routers.iter_mut().for_each(|(_, router)| router.reject());
            reasons.push(reason);
        } else {
            for (index, router) in &mut routers {
                if let Err(reason) = router.route(&values) {
                    reasons.push(format!("model {}: {reason}", config.models[*index].name));
                }
            }
        }
        if !reasons.is_empty() {
            let (origin, reason) = (chunk.origin_of(record), std::mem::take(&mut reasons).join("; "));
            let unit = if record.partition.is_some() { "offset" } else { "line" };
            example.get_or_insert_with(|| format!("{origin}, {unit} {}: {reason}", record.position));
            rejects.push(builtin::reject(&source.name, origin, record.position, &reason, bytes));
        }
    }
    let presence = source.columns.iter().map(|column| column.name.clone()).zip(decoder.presence).collect();
    let sample = Sample { read: chunk.records.len() as u64, rejected: rejects.len() as u64, presence, example };
    Digest { routed: routers.into_iter().map(|(index, router)| (index, router.finish())).collect(), rejects, sample }
}

impl Engine<'_> {
    /// Takes in a round's records, calling `judge` with the source's guard after each chunk.
    /// Returns the round's other messages in order, with `None` where there were records.
    pub fn ingest(
        &mut self,
        round: Vec<(usize, Message)>,
        mut judge: impl FnMut(usize, &mut Guard),
    ) -> Result<Vec<(usize, Option<Message>)>> {
        let (config, now, generation) = (self.config, self.job.clock.now(), self.manifest.generation.next());
        let manifest = &self.manifest;
        let digest_of = |(source, message): &(usize, Message)| match message {
            Message::Read(Some(chunk), _) => Some(digest(config, manifest, *source, chunk, now)),
            _ => None,
        };
        let is_chunk = |(_, message): &(usize, Message)| matches!(message, Message::Read(Some(_), _));
        // An idle round should not wake the workers.
        let has_chunks = round.iter().any(is_chunk);
        let digests: Vec<Option<Digest>> =
            if has_chunks { round.par_iter().with_max_len(1).map(digest_of).collect() } else { Vec::new() };
        if has_chunks {
            self.folds.par_iter_mut().enumerate().with_max_len(1).for_each(|(shard, folds)| {
                let routed = digests.iter().flatten().flat_map(|digest| &digest.routed);
                routed.for_each(|(model, routed)| folds[*model].add(&routed.shards[shard]));
            });
        }

        let (mut notices, mut digests) = (Vec::new(), digests.into_iter());
        for (source, message) in round {
            let digest = digests.next().flatten();
            let Message::Read(_, advance) = message else {
                notices.push((source, Some(message)));
                continue;
            };
            self.manifest.source_mut(&config.sources[source].name).position.apply(advance);
            let Some(Digest { routed, rejects, sample }) = digest else { continue };
            for (model, routed) in routed {
                let state = self.manifest.model_mut(&config.models[model].name);
                state.counts += routed.counts;
                state.timeline.add_records(&routed.records_by_day, generation, &mut state.counts);
                state.timeline.evidence.merge(routed.evidence, now);
            }
            self.append(builtin::REJECTS, &rejects)?;
            let guard = &mut self.manifest.source_mut(&config.sources[source].name).guard;
            guard.sample.add(sample);
            judge(source, guard);
            notices.push((source, None));
        }
        if self.fold_memory() > self.budget.folds() {
            self.write_folds()?;
        }
        Ok(notices)
    }
}
