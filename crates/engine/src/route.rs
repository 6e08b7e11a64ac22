//! Decodes chunks, shows each record to every model that reads its source, and buffers what they make of it by shard.

use anyhow::Result;
use dayroll_connectors::decode::{Decoder, Origin, TRUNCATE};
use dayroll_connectors::source::{self, Chunk, Message, SourceConfig};
use dayroll_core::cache::{lines_in, prefetch_start};
use dayroll_core::calendar::Instant;
use dayroll_core::model::erased::ColumnFilter;
use dayroll_core::model::guard::{Sample, list_name};
use dayroll_core::model::shard::Shard;
use dayroll_core::record::{Meaning, Record};
use dayroll_core::table::row::Rows;
use dayroll_core::table::{Partition, builtin};
use dayroll_core::value::Value;
use dayroll_state::{Manifest, spill::SpillFiles};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::erasure::find_in_reject;
use crate::operator::{Buffer, Dataflow, Operator, Part, Payload, Routed, Router, View, Written};

/// So many rejected elements of one line or message each keep its bytes. More could square its size.
const WHOLE_COPIES: usize = 16;

/// A chunk has left the processor's cache by its turn, and the processor fetches ahead only within a page.
const AHEAD_BYTES: usize = 2048;

/// What the manifest must learn of one chunk.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// With each operator's index.
    pub models: Vec<(usize, Payload)>,
    pub sample: Sample,
    /// By column, how many values could not be read and stand as null.
    pub nulled: Vec<u64>,
    /// The serial of its file.
    pub file: Option<u32>,
}

/// What came of one chunk.
#[derive(Default)]
pub struct RoutedBatch {
    pub summary: Summary,
    /// By shard, with each operator's index.
    parts: Vec<Vec<(usize, Part)>>,
    /// Rows for stored tables, `rejects` among them.
    pub appended: Vec<(String, Partition, Rows)>,
}

impl RoutedBatch {
    /// Takes what one operator has routed.
    pub fn add(&mut self, (index, operator): (usize, &dyn Operator), Routed { summary, parts, appended }: Routed) {
        self.summary.models.push((index, summary));
        self.parts.resize_with(parts.len(), Vec::new);
        self.parts.iter_mut().zip(parts).for_each(|(all, part)| all.push((index, part)));
        let name = || operator.name().to_owned();
        self.appended.extend(appended.into_iter().map(|(partition, rows)| (name(), partition, rows)));
    }
}

/// Those of the messages that have records, with their sources.
pub(crate) fn chunks(round: &[(usize, Message)]) -> Vec<(usize, &Chunk)> {
    let chunks = round.iter().filter_map(|(source, message)| match message {
        Message::Read(Some(chunk), _) => Some((*source, chunk)),
        _ => None,
    });
    chunks.collect()
}

/// Work that has nothing to do with a round.
pub type Task<'a> = Box<dyn FnOnce() + Send + 'a>;

/// A batch for each chunk, made on all cores. The `tasks` fill the time that some of those would wait for the last chunk.
/// An idle round does not wake them. `after_each` is called as each chunk is done.
pub fn route_round(
    flow: &Dataflow,
    manifest: &Manifest,
    round: &[(usize, Message)],
    tasks: Vec<Task<'_>>,
    after_each: &(dyn Fn() + Sync),
) -> Vec<RoutedBatch> {
    let (now, chunks) = (flow.clock.now(), chunks(round));
    let mut batches = Vec::from_iter(chunks.iter().map(|_| RoutedBatch::default()));
    if !chunks.is_empty() || !tasks.is_empty() {
        rayon::scope_fifo(|scope| {
            for ((at, chunk), batch) in chunks.into_iter().zip(&mut batches) {
                scope.spawn_fifo(move |_| {
                    *batch = route((at, &flow.sources[at]), flow.readers_of(at), manifest, chunk, now);
                    after_each();
                });
            }
            tasks.into_iter().for_each(|task| scope.spawn_fifo(|_| task()));
        });
    }
    batches
}

/// After the operator's index and the operator.
type RouterOf<'a> = ((usize, &'a dyn Operator), Box<dyn Router + 'a>);

/// One chunk's records on their way to the models.
struct Routing<'a, 'c> {
    source: &'c SourceConfig,
    manifest: &'a Manifest,
    chunk: &'c Chunk,
    routers: Vec<RouterOf<'a>>,
    erased: ColumnFilter<'a>,
    rejects: Rows,
    sample: Sample,
    /// Why models have turned down the record at hand.
    reasons: Vec<String>,
}

#[inline(always)]
fn record_of<'r>(
    raw: &source::Record,
    part: usize,
    meaning: Meaning,
    values: &'r [Value<'r>],
    Decoder { unavailable, words, .. }: &'r Decoder<'_>,
) -> Record<'r> {
    let time = if let Some(Value::Time(own)) = values.last() { *own } else { raw.time };
    Record { values, meaning, unavailable, words, position: raw.position.of_part(part), time }
}

impl Routing<'_, '_> {
    /// Returns whether every model took it.
    #[inline(always)]
    fn route(&mut self, record: Record<'_>) -> bool {
        let is_erased = self.erased.catches(record.values);
        for ((_, operator), router) in &mut self.routers {
            if is_erased {
                router.filter_erased(record);
            } else if let Err(why) = router.route(record) {
                self.reasons.push(format!("model {}: {why}", operator.name()));
            }
        }
        self.reasons.is_empty()
    }

    /// For the reason why it could not be decoded, or else for the models' reasons. There were `earlier` rejects before
    /// its line or message.
    #[cold]
    fn keep_reject(&mut self, raw: &source::Record, unreadable: Option<String>, earlier: usize, bytes: &[u8]) {
        let Self { source, manifest, chunk, rejects, sample, reasons, .. } = self;
        let (origin, reason) = (chunk.origin_of(raw), unreadable.unwrap_or_else(|| std::mem::take(reasons).join("; ")));
        let unit = if raw.position.origin.as_partition().is_some() { "offset" } else { "line" };
        let describe = || format!("{origin}, {unit} {}: {reason}", chunk.line_of(raw));
        sample.example.get_or_insert_with(describe);
        sample.alarm = sample.alarm.take().or_else(|| (reason == TRUNCATE).then(describe));
        let is_repeated = source.unnest().is_some() && rejects.count >= earlier + WHOLE_COPIES;
        let payload = if is_repeated { [][..].into() } else { chunk.layout.payload(bytes) };
        let reject = builtin::reject(&source.name, origin, chunk.line_of(raw), &reason, &payload);
        if find_in_reject(manifest, std::slice::from_ref(source), &reject).is_none() {
            rejects.push(&reject);
        }
    }
}

/// `source` says how to read the chunk, and the `operators` know it by its index.
pub(crate) fn route<'a>(
    (index, source): (usize, &SourceConfig),
    operators: impl Iterator<Item = (usize, &'a dyn Operator)>,
    manifest: &'a Manifest,
    chunk: &Chunk,
    now: Instant,
) -> RoutedBatch {
    let operators = operators.filter(|(_, operator)| manifest.models.contains_key(operator.name()));
    let routers = operators.map(|one| (one, one.1.router(manifest, index, chunk, now))).collect();
    let origin = if source.connection.is_files() { Origin::File(&chunk.origin) } else { Origin::Topic(&chunk.origin) };
    let calendar = source.scope.calendar;
    let mut decoder = Decoder::new(&source.columns, &chunk.layout, calendar, Some(origin));
    let (mut values, time_at) = (vec![Value::Null; source.columns.len() + 1], source.columns.len());
    let erased = manifest.column_filter(source.columns.iter().map(|column| &column.name));
    let (rejects, sample, reasons) = Default::default();
    let mut routing = Routing { source, manifest, chunk, routers, erased, rejects, sample, reasons };
    let lines_each = lines_in(chunk.bytes.len() / chunk.records.len().max(1)).min(lines_in(AHEAD_BYTES));
    for raw in &chunk.records {
        prefetch_start(chunk.bytes.get(raw.span.end as usize + AHEAD_BYTES..).unwrap_or_default(), lines_each);
        let (parts, mut part, earlier_rejects) = (chunk.parts_of(raw), 0, routing.rejects.count);
        // In place, since a whole value that is moved just after it was made stalls the processor.
        match &mut values[time_at] {
            Value::Time(time) => *time = raw.time,
            other => *other = Value::Time(raw.time),
        }
        if decoder.decode_usual(parts.value, &mut values) {
            if !routing.route(record_of(raw, part, Meaning::Row, &values, &decoder)) {
                routing.keep_reject(raw, None, earlier_rejects, parts.value);
            }
            routing.sample.read += 1;
            continue;
        }
        let mut next = decoder.decode_any(parts, &mut values);
        while let Some(decoded) = next {
            let record = record_of(raw, part, *decoded.as_ref().unwrap_or(&Meaning::Row), &values, &decoder);
            if decoded.is_err() {
                routing.routers.iter_mut().for_each(|(_, router)| router.reject(record));
            }
            if decoded.is_err() || !routing.route(record) {
                routing.keep_reject(raw, decoded.err(), earlier_rejects, decoder.object.unwrap_or(parts.value));
            }
            (part, values[time_at]) = (part + 1, Value::Time(raw.time));
            next = decoder.decode_next(&mut values);
        }
        routing.sample.read += part as u64;
    }
    let Routing { routers, rejects, mut sample, .. } = routing;
    sample.alarm = sample.alarm.or_else(|| decoder.lack_in(&chunk.origin).filter(|_| !chunk.records.is_empty()));
    let names = source.columns.iter().map(|column| column.name.clone()).chain(source.unnest().map(list_name));
    sample.presence = names.zip(decoder.presence).collect();
    (sample.rejected, sample.without_elements) = (rejects.count as u64, decoder.without_elements);
    let file = chunk.records.first().filter(|_| source.connection.is_files()).map(|raw| raw.position.origin.number());
    let summary = Summary { models: Vec::new(), file, sample, nulled: decoder.nulled };
    let mut batch = RoutedBatch { summary, ..RoutedBatch::default() };
    routers.into_iter().for_each(|(operator, router)| batch.add(operator, router.finish()));
    batch.appended.push((builtin::REJECTS.to_owned(), Partition::Day(calendar.day_of(now)), rejects));
    batch
}

/// By shard, then by operator.
pub struct Buffers<'a>(pub Vec<Vec<Box<dyn Buffer + 'a>>>);

impl<'a> Buffers<'a> {
    /// Empty ones.
    pub fn new(flow: &'a Dataflow, shards: usize) -> Self {
        Self((0..shards).map(|_| flow.operators.iter().map(|operator| operator.buffer()).collect()).collect())
    }

    /// 0 if all are empty.
    pub fn memory(&self) -> usize {
        self.0.iter().flatten().map(|buffer| buffer.memory()).sum()
    }

    /// Takes the parts out of the batches, and folds each shard's in order.
    pub fn add(&mut self, batches: &mut [RoutedBatch]) {
        let tasks = self.tasks_to_add(batches);
        if !tasks.is_empty() {
            tasks.into_par_iter().with_max_len(1).for_each(|task| task());
        }
    }

    /// The same as a task for each shard.
    pub fn tasks_to_add(&mut self, batches: &mut [RoutedBatch]) -> Vec<Task<'_>> {
        let mut by_shard: Vec<_> = self.0.iter_mut().map(|buffers| (buffers, Vec::new())).collect();
        for batch in batches {
            by_shard.iter_mut().zip(batch.parts.drain(..)).for_each(|((_, all), parts)| all.extend(parts));
        }
        let mut tasks: Vec<Task<'_>> = Vec::new();
        for (buffers, parts) in by_shard.into_iter().filter(|(_, parts)| !parts.is_empty()) {
            tasks.push(Box::new(|| parts.into_iter().for_each(|(operator, part)| buffers[operator].add(part))));
        }
        tasks
    }

    /// With no `room`, moves all to the shards. With some, it only frees memory: a buffer may spill, and the others
    /// keep up to so many bytes. Each result comes with its operator's index.
    pub fn write(&mut self, view: View<'_>, mut room: usize) -> Result<Vec<(usize, Written)>> {
        let is_filled = |shard: &Shard| self.0[shard.0].iter().any(|buffer| buffer.memory() > 0);
        view.shards.open_for_writing(Shard::all(self.0.len()).filter(is_filled))?;
        let (mut all, spill) = (Vec::new(), &SpillFiles::new(&view.context.state.dir));
        let may_wait = room > 0;
        for operator in 0..self.0[0].len() {
            let each = room / self.0.len();
            let mut spilled = vec![false; self.0.len()];
            if may_wait {
                let own = self.0.par_iter_mut().map(|buffers| buffers[operator].spill(view.budget, spill));
                spilled = own.collect::<Result<_>>()?;
            }
            let buffers = self.0.iter_mut().map(|buffers| &mut buffers[operator]).enumerate();
            let filled = buffers.filter(|(shard, buffer)| !spilled[*shard] && buffer.memory() > 0);
            let filled = Vec::from_iter(filled).into_par_iter().with_max_len(1);
            let written = filled.map(|(shard, buffer)| Ok((operator, buffer.write(view, Shard(shard), each)?)));
            all.extend(written.collect::<Result<Vec<_>>>()?);
            room = room.saturating_sub(self.0.iter().map(|buffers| buffers[operator].memory()).sum());
        }
        dayroll_io::memory::trim_above(view.budget.untrimmed());
        Ok(all)
    }
}
