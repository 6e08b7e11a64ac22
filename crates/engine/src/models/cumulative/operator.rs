//! Routes events, folds them by period, and keeps the stored aggregates in order.

use std::ops::RangeInclusive;

use anyhow::Result;
use dayroll_connectors::sink::SinkTransaction;
use dayroll_connectors::source::Chunk;
use dayroll_core::calendar::Instant;
use dayroll_core::codec;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::model::cumulative::fold::Fold;
use dayroll_core::model::cumulative::route::{self, RoutedRows};
use dayroll_core::model::cumulative::timeline::Touched;
use dayroll_core::model::cumulative::unite::Union;
use dayroll_core::model::key::Place;
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use dayroll_core::position::Offset;
use dayroll_core::record::position::RecordPosition;
use dayroll_core::record::{Meaning, Record};
use dayroll_core::table::Table;
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;
use dayroll_state::erasure::Found;
use dayroll_state::manifest::Import;
use dayroll_state::period_aggregates::{Added, PeriodAggregates};
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::days::{Task, invalidate_days, timeline};
use super::lookups::referred;
use super::render;
use super::rollups;
use super::shuffle::{Step, send};
use super::view::aggregates;
use crate::context::Context;
use crate::operator::{
    Buffer, FollowUps, Noted, Operator, Part, Payload, Reject, Render, Routed, Router, Segments, View, Written,
};

#[derive(Serialize, Deserialize)]
enum Outcome {
    Added(Added),
    Erased(Found),
    /// The first and last of some periods that look up something else.
    LookedUp(Vec<(Period, Period)>),
}

/// Which periods a chunk's records count for, so that none is counted both in an import and from the source.
struct Overlap {
    early: RangeInclusive<Period>,
    /// By partition: the offset from which records arrived after the import, and so count whatever their period.
    ends: Vec<Offset>,
}

impl Overlap {
    const ALL: RangeInclusive<Period> = Period::MIN..=Period::MAX;

    fn new(import: Option<&Import>, topic: &str) -> Self {
        match import {
            None => Self { early: Self::ALL, ends: Vec::new() },
            Some(Import { through, ends: None, .. }) => Self { early: Period::MIN..=*through, ends: Vec::new() },
            Some(Import { through, ends: Some(ends), .. }) => {
                Self { early: *through + 1..=Period::MAX, ends: ends.of_topic(topic) }
            }
        }
    }

    #[inline]
    fn wanted(&self, RecordPosition { origin, index, .. }: RecordPosition) -> &RangeInclusive<Period> {
        let end = |partition| self.ends.get(partition as usize).map_or(0, |end| end.0);
        let is_later = !self.ends.is_empty() && origin.as_partition().is_some_and(|partition| index >= end(partition));
        if is_later { &Self::ALL } else { &self.early }
    }
}

impl From<route::Routed> for Routed {
    fn from(mut routed: route::Routed) -> Self {
        let parts = routed.shards.drain(..).map(|part| Box::new(part) as Part).collect();
        Self { parts, summary: Payload::new(routed), appended: Default::default() }
    }
}

impl Router for (route::Router<'_>, Overlap, Option<Union<'_>>) {
    fn route(&mut self, record: Record<'_>) -> Result<(), String> {
        if let Meaning::Delete | Meaning::Tombstone | Meaning::Nothing = record.meaning {
            self.0.skip();
            return Ok(());
        }
        let (router, overlap, union) = self;
        match union {
            None => router.route(record.values, record.unavailable, overlap.wanted(record.position)),
            Some(union) => union.route(router, record, overlap.wanted(record.position)),
        }
    }

    fn reject(&mut self, _: Record<'_>) {
        self.0.reject();
    }

    fn filter_erased(&mut self, record: Record<'_>) {
        self.0.is_erased = true;
        // An input may fail on it, but it must not be kept as a reject.
        let _ = self.route(record);
        self.0.is_erased = false;
    }

    fn finish(self: Box<Self>) -> Routed {
        self.0.finish().into()
    }
}

impl Buffer for (&Cumulative, Fold) {
    fn add(&mut self, part: Part) {
        self.1.add(part.downcast_ref::<RoutedRows>().expect("its router made it"));
    }

    fn memory(&self) -> usize {
        self.1.memory()
    }

    fn take_encoded(&mut self) -> Vec<u8> {
        codec::encode(&self.1.take_rows())
    }

    fn add_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        codec::decode(bytes).map(|part| self.1.add(&part))
    }

    fn write(&mut self, view: View<'_>, shard: Shard, room: usize) -> Result<Written> {
        let (model, fold) = self;
        let (timeline, memory) = (timeline(view.manifest, model), view.budget.render() / 8);
        let added = aggregates(view, model).add(shard, fold.take(room), timeline, memory)?;
        Ok(Written::of(Outcome::Added(added)))
    }
}

impl Operator for Cumulative {
    fn name(&self) -> &str {
        &self.name
    }

    fn sources(&self) -> Vec<usize> {
        self.inputs.sources()
    }

    fn tables(&self) -> Vec<Table> {
        Cumulative::tables(self)
    }

    fn routed_bytes(&self) -> usize {
        (12 + 8 * self.shape.width + self.alias.map_or(0, |_| 32)) * self.inputs.most_events()
    }

    fn router<'a>(
        &'a self,
        manifest: &'a Manifest,
        source: usize,
        chunk: &Chunk,
        now: Instant,
    ) -> Box<dyn Router + 'a> {
        let (state, routed) =
            (&manifest.models[&self.name], route::Routed::new(self, manifest.snapshots.len(), chunk.records.len()));
        let mut router = route::Router::new(self, &state.timeline, manifest.erasure_filter(&self.name), routed, now);
        router.erased_values = manifest.column_filter(self.scope.columns.iter().map(|(name, _)| name));
        let overlap = Overlap::new(state.import.as_ref(), &self.inputs.qualify(source, &chunk.origin));
        let union = Union::new(&router, source);
        Box::new((router, overlap, union))
    }

    fn note_routed(&self, manifest: &mut Manifest, summary: Payload, now: Instant) -> Result<Noted> {
        let (routed, state) = (summary.open::<route::Routed>()?, manifest.model_mut(&self.name));
        state.counts += routed.counts;
        state.timeline.add_records(&self.periods, &routed.records_by_period, &mut state.counts);
        state.timeline.evidence.merge(routed.evidence, now);
        routed.erased_by_day.iter().for_each(|(day, count)| *state.timeline.erased.entry(*day).or_default() += count);
        let days = routed.records_by_period.keys().map(|period| self.periods.day_of(*period));
        let links = routed.link_days.iter().map(|day| self.periods.day_of(self.periods.last_through(*day)));
        let days = days.chain(links).chain(routed.erased_by_day.keys().copied()).minmax().into_option();
        Ok(Noted { evidence: routed.evidence, days, ..Noted::default() })
    }

    fn buffer(&self) -> Box<dyn Buffer + '_> {
        Box::new((self, Fold::new(&self.shape)))
    }

    fn maintain(&self, view: View<'_>, task: serde_json::Value, shuffle: &ShuffleFile) -> Result<Vec<Written>> {
        let (own, timeline) = (aggregates(view, self), timeline(view.manifest, self));
        let (mut all, coverage) = (own.with_anonymous(), &timeline.coverage);
        match serde_json::from_value(task)? {
            Task::RebuildFirstSeenFrom(begin) => all.try_for_each(|one| one.rebuild_first_seen(begin))?,
            Task::RemoveThrough(last) => all.try_for_each(|one| one.remove(Period::MIN..=last))?,
            Task::RemoveIdsThrough(last) => own.remove_ids(Period::MIN..=last)?,
            Task::AddTo(sum, periods) => all.try_for_each(|one| one.add_periods_to(sum, periods.clone(), coverage))?,
            Task::Compact(periods, sent) => own.compact_with_aliases(periods, timeline, |(shard, buckets)| {
                let [first, last] =
                    [buckets.start(), buckets.end()].map(|bucket| Place { shard: *shard, bucket: *bucket });
                sent.receive(&(first..=last), shuffle)
            })?,
            Task::Forget(sum) => all.try_for_each(|one| one.forget(sum))?,
            Task::Reshape(old) => all.try_for_each(|one| one.reshape(&old, coverage))?,
            Task::CopyTo(id) => view.shards.copy_model(own.id, id)?,
            Task::TakePeriods(id, periods) => {
                for (own, other) in all.zip(PeriodAggregates { id, ..own }.with_anonymous()) {
                    own.copy(other, periods.clone())?;
                    own.rebuild_first_seen(self.periods.first_from(timeline.counts_from()))?;
                }
            }
            Task::TakeLinks(id, days) => {
                let replace = |shard| {
                    let (links, late) = own.replace_links(shard, (PeriodAggregates { id, ..own }, &days), timeline)?;
                    Ok(Written::of(Outcome::Added(Added { late, links, spoils_sum: false, duplicates: [].into() })))
                };
                return view.shards.held().into_par_iter().map(replace).collect();
            }
            Task::TakeOver(id, step) => {
                let (manifest, shards) = view.replaced.unwrap_or((view.manifest, view.shards));
                let old = manifest.all_models().find(|state| state.id == id).expect("it is still there");
                return Ok(vec![Written::of(
                    step.run((own, timeline), (PeriodAggregates { id, shards, ..own }, &old.timeline))?,
                )]);
            }
            Task::FindRows(keys) => return Ok(vec![Written::of(Outcome::LookedUp(Vec::from_iter(own.begun(&keys)?)))]),
            Task::Erase => {
                let erase = |shard| {
                    let mut found = own.erase(shard, view.manifest)?;
                    Ok(Written {
                        erased: std::mem::take(&mut found.keys),
                        result: Payload::new(Outcome::Erased(found)),
                    })
                };
                return view.shards.held().into_par_iter().map(erase).collect();
            }
        }
        Ok(Vec::new())
    }

    /// A day that `state.keep_days` has shut needs no ids, though later snapshots still need its aggregates. With
    /// `alias` they need the ids too.
    fn before_checkpoint(&self, committed: &Manifest, manifest: &Manifest) -> Option<serde_json::Value> {
        let [before, now] = [committed, manifest].map(|manifest| timeline(manifest, self).accepts_from);
        let oldest = now.filter(|_| self.dedupe.is_some() && self.alias.is_none() && now != before)?;
        Some(serde_json::json!(Task::RemoveIdsThrough(self.periods.first_from(oldest) - 1)))
    }

    fn note_written(
        &self,
        _: &Context,
        manifest: &mut Manifest,
        results: Vec<Payload>,
        _: Reject<'_>,
    ) -> Result<FollowUps> {
        let (generation, state) = (manifest.generation.next(), manifest.model_mut(&self.name));
        let (mut late, mut erased_from) = (Vec::<Touched>::new(), Vec::new());
        let mut erased_aliases = Vec::new();
        for result in results {
            match result.open()? {
                Outcome::Erased(found) => {
                    erased_from.extend(found.first);
                    erased_aliases.extend(found.aliases);
                    state.links += found.links;
                    state.timeline.summed_until.take_if(|_| found.spoils_sum);
                }
                Outcome::LookedUp(changed) => state.timeline.restate_all(&self.periods, changed, generation),
                Outcome::Added(added) => {
                    late.extend(added.late);
                    state.links += added.links;
                    state.timeline.summed_until.take_if(|_| added.spoils_sum);
                    for (period, duplicates) in added.duplicates {
                        state.timeline.add_duplicates(self.periods.day_of(period), duplicates, &mut state.counts);
                    }
                }
            }
        }
        late.sort_by_key(|touched| touched.period);
        let reach = if self.shows_lifetimes() { Period::MAX.0 } else { self.reach() };
        state.timeline.restate(&self.periods, &late, reach, generation);
        if !erased_aliases.is_empty() {
            manifest.erased.entry(self.name.clone()).or_default().add(&erased_aliases);
        }
        if let Some(first) = erased_from.into_iter().min().map(|first| self.periods.day_of(first)) {
            invalidate_days(manifest, self, |_, day| day >= first);
        }
        Ok(Vec::new())
    }

    fn render(
        &self,
        view: View<'_>,
        task: &Render,
        transaction: &dyn SinkTransaction,
        shuffle: &ShuffleFile,
    ) -> Result<(Segments, Payload)> {
        Ok(match Step::deserialize(&task.step)? {
            Step::Send(request) => (Vec::new(), Payload::new(send(view, self, request, shuffle)?)),
            Step::FindReferring(shuffled, days) => {
                (Vec::new(), Payload::new(referred::find(view, self, (&shuffled, &days), shuffle)?))
            }
            Step::Merge(groups) => {
                let (segments, failures) =
                    rollups::write(view, self, (&task.partitions, groups), (transaction, shuffle))?;
                (segments, Payload::new(failures))
            }
            Step::Write(shuffled) => {
                let (segments, totals) = render::render(view, self, task, &shuffled, (transaction, shuffle))?;
                (segments, Payload::new(totals))
            }
        })
    }
}
