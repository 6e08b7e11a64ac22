//! Decodes one chunk, and shows each record to every model that reads its source. Runs on a worker.

use rayon::prelude::*;

use super::import::Overlap;
use crate::calendar::Instant;
use crate::config::Config;
use crate::decode::{Decoder, Meaning, TRUNCATE};
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::route::Routed;
use crate::model::guard::Sample;
use crate::model::{cumulative, rows};
use crate::source::{Chunk, Message};
use crate::state::Manifest;
use crate::table::builtin;
use crate::table::row::Rows;
use crate::value::Value;

/// What came of one chunk. Each model's share comes with its index among the models of its kind.
///
/// Serialized, it has only what the manifest takes. What is for the shards travels apart.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Digest {
    pub cells: Vec<(usize, Routed)>,
    pub rows: Vec<(usize, rows::route::Routed)>,
    #[serde(skip)]
    pub rejects: Rows,
    pub sample: Sample,
}

/// A digest for each message that has records, or none at all for an idle round, which should not wake the workers.
pub fn digest_round(
    config: &Config,
    manifest: &Manifest,
    round: &[(usize, Message)],
    now: Instant,
) -> Vec<Option<Digest>> {
    if !round.iter().any(|(_, message)| matches!(message, Message::Read(Some(_), _))) {
        return Vec::new();
    }
    let digest_of = |(source, message): &(usize, Message)| match message {
        Message::Read(Some(chunk), _) => Some(digest(config, manifest, *source, chunk, now)),
        _ => None,
    };
    round.par_iter().with_max_len(1).map(digest_of).collect()
}

pub fn digest<'a>(config: &'a Config, manifest: &Manifest, source_index: usize, chunk: &Chunk, now: Instant) -> Digest {
    let (source, shards) = (&config.sources[source_index], manifest.snapshots.len());
    let models = config.cumulative_models.iter().enumerate().filter(|(_, model)| model.source == source_index);
    let cell_router = |(index, model): (usize, &'a Cumulative)| {
        let (state, routed) = (&manifest.models[&model.name], Routed::new(model, shards, chunk.records.len()));
        let router = cumulative::route::Router::new(model, &state.timeline, manifest.sieve(&model.name), routed, now);
        (index, router, Overlap::new(state.import.as_ref(), chunk))
    };
    let mut cell_routers: Vec<_> = models.map(cell_router).collect();
    let models = config.row_models.iter().enumerate().filter(|(_, model)| model.reads(source_index));
    let mut row_routers: Vec<_> = models
        .map(|(index, model)| {
            (index, rows::route::Router::new(model, source_index, manifest.sieve(&model.name), shards))
        })
        .collect();

    let topic = Some(chunk.origin.as_str()).filter(|_| !source.connection.is_files());
    let mut decoder = Decoder::new(&source.columns, &chunk.layout, config.calendar, topic);
    let (mut values, time_at) = (vec![Value::Null; source.columns.len() + 1], source.columns.len());
    let (mut rejects, mut sample, mut reasons) = (Rows::default(), Sample::default(), Vec::new());
    for record in &chunk.records {
        let parts = chunk.parts_of(record);
        values[time_at] = Value::Time(record.time);
        let decoded = decoder.decode(parts, &mut values);
        for (index, router, overlap) in &mut cell_routers {
            match decoded {
                Err(_) => router.reject(),
                Ok(Meaning::Delete | Meaning::Tombstone | Meaning::Nothing) => router.skip(),
                Ok(_) => reasons.extend(
                    router
                        .route(&values, &decoder.unavailable, overlap.wanted(record.position))
                        .err()
                        .map(|why| format!("model {}: {why}", config.cumulative_models[*index].name)),
                ),
            }
        }
        for (index, router) in &mut row_routers {
            let time = if let Value::Time(own) = values[time_at] { own } else { record.time };
            let meaning = *decoded.as_ref().unwrap_or(&Meaning::Row);
            let record = rows::route::Record {
                values: &values,
                meaning,
                unavailable: &decoder.unavailable,
                words: &decoder.words,
                position: record.position,
                time,
            };
            match decoded {
                Err(_) => router.reject(record),
                Ok(_) => reasons.extend(
                    router.route(record).err().map(|why| format!("model {}: {why}", config.row_models[*index].name)),
                ),
            }
        }
        if decoded.is_err() || !reasons.is_empty() {
            let (origin, reason) =
                (chunk.origin_of(record), decoded.err().unwrap_or_else(|| std::mem::take(&mut reasons).join("; ")));
            let unit = if record.position.origin.as_partition().is_some() { "offset" } else { "line" };
            let describe = || format!("{origin}, {unit} {}: {reason}", record.position.index);
            sample.example.get_or_insert_with(describe);
            sample.alarm = sample.alarm.or_else(|| (reason == TRUNCATE).then(describe));
            rejects.push(&builtin::reject(
                &source.name,
                origin,
                record.position.index,
                &reason,
                &chunk.layout.payload(parts.value),
            ));
        }
    }
    sample.alarm = sample.alarm.or_else(|| decoder.lack_in(&chunk.origin).filter(|_| !chunk.records.is_empty()));
    sample.presence = source.columns.iter().map(|column| column.name.clone()).zip(decoder.presence).collect();
    (sample.read, sample.rejected) = (chunk.records.len() as u64, rejects.count as u64);
    Digest {
        cells: cell_routers.into_iter().map(|(index, router, _)| (index, router.finish())).collect(),
        rows: row_routers.into_iter().map(|(index, router)| (index, router.finish())).collect(),
        rejects,
        sample,
    }
}
