//! `kind = "history"` and `kind = "incremental"`, whose rows are stored as they are published.

mod buffer;
mod dependents;
pub(super) mod history;
pub(super) mod incremental;
mod lookup;
mod operator;
mod readiness;
mod replay;

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::sink::SinkConfig;
use dayroll_core::calendar::{Day, Instant};
use dayroll_core::model::cumulative::close::SourceFacts;
use dayroll_core::model::definition::Definition;
use dayroll_core::model::erased::KeyDigest;
use dayroll_core::model::rows::{Input, RowModel, Strategy};
use dayroll_core::table::{Field, Partition};
use dayroll_io::clock::Uptime;
use dayroll_state::Manifest;
use dayroll_state::manifest::ModelState;

use self::operator::Task;
use crate::model::{AsOf, ColumnUse, CostOfChange, EndedDump, Model, Reach, Replaced, Schedule, TakeRows, Wanted};
use crate::operator::{Operator, View};
use crate::publish::{Basis, Choice, PublishStats, Publisher, stored};
use crate::{checkpoint::Checkpointer, context::Context, models::cumulative, report::ModelStatus};

impl Model for RowModel {
    fn kind(&self) -> &'static str {
        if self.history().is_some() { "history" } else { "incremental" }
    }

    fn key_fields(&self) -> Vec<Field> {
        RowModel::key_fields(self)
    }

    fn column_use(&self, source: usize, time: usize) -> ColumnUse {
        let inputs = || self.inputs.iter().filter(|input| input.source == source);
        let key_parts = inputs().flat_map(|input| input.key.iter().zip(&input.non_keys));
        let goes_by_time = inputs().any(|input| input.goes_by_time(time));
        ColumnUse {
            essential: inputs().flat_map(Input::essential_columns).collect(),
            optional: inputs().flat_map(|input| &input.filter).flat_map(|filter| filter.columns.clone()).collect(),
            alternatives: Default::default(),
            needed: inputs().flat_map(Input::needed_columns).collect(),
            non_keys: key_parts.filter_map(|((_, part), list)| Some((part.as_column()?, list.words()))).collect(),
            goes_by_time,
            is_dated_by_time: goes_by_time && self.history().is_some(),
        }
    }

    fn new_state(&self, _: &Context) -> ModelState {
        ModelState { definition: self.definition(), ..ModelState::default() }
    }

    fn keeps_positions(&self) -> bool {
        self.inputs.iter().any(|input| !matches!(input.strategy, Strategy::Append))
    }

    fn cost_of_change(&self, _: &Context, manifest: &Manifest) -> CostOfChange {
        let (partitions, start) = (manifest.published_anywhere(&self.name).len(), "each key's next version".to_owned());
        CostOfChange { partitions, start, unreachable: None, other_changes: Vec::new() }
    }

    fn adopt(&self, state: &mut Checkpointer<'_>, old: Definition) -> Result<()> {
        let new = self.definition();
        if !old.differences_to(&new).is_empty() {
            self.tables.iter().for_each(|table| state.manifest.invalidate(&table.name, |_| true));
        }
        if (&old.state_order, &old.columns) != (&new.state_order, &new.columns) {
            state.submit(&self.name, Task::Reshape(old));
        }
        Ok(())
    }

    fn end_dump(&self, state: &mut Checkpointer<'_>, ended: EndedDump<'_>) -> Result<()> {
        let (EndedDump { name, dump, has_unknown_keys, is_accepted }, model) = (ended, &self.name);
        if !self.history().is_some_and(|history| history.reads_dumps()) {
            return Ok(());
        }
        if has_unknown_keys {
            tracing::warn!("{model}: dump {name} deletes no key, since it has a rejected row whose key cannot be read");
        } else {
            state.manifest.model_mut(model).dumps.push(dump);
        }
        state.submit(model, Task::EndDump(dump, (!is_accepted).then(|| name.to_owned())));
        state.flush().map(drop)
    }

    fn invalidate(&self, _: &Context, manifest: &mut Manifest, range: &RangeInclusive<Day>) -> Result<()> {
        for table in &self.tables {
            // A partition that is no day lies in no range, and could otherwise never be written again.
            manifest.invalidate(&table.name, |partition| partition.day().is_none_or(|day| range.contains(&day)));
        }
        Ok(())
    }

    /// A row can move between partitions, so all of them are brought up to date.
    fn publish(&self, basis: &mut dyn Basis, publisher: &Publisher<'_>, _: Wanted<'_>) -> Result<PublishStats> {
        basis.in_place(&|state| state.checkpoint())?;
        self.tables.iter().try_fold(PublishStats::default(), |all, table| {
            let more = stored::publish(basis, publisher, table)?;
            Ok(PublishStats { rows: all.rows + more.rows, files: all.files + more.files, ..all })
        })
    }

    fn publish_every(&self) -> Option<Duration> {
        Some(self.publish_every)
    }

    fn schedule(&self, _: &mut Checkpointer<'_>) -> Result<Box<dyn Schedule + '_>> {
        Ok(Box::new(Interval { model: self, started_at: Uptime::now(), is_caught_up: false, next: HashMap::new() }))
    }

    fn status(&self, context: &Context, manifest: &Manifest, _: bool) -> Option<ModelStatus> {
        let is_stored = self.tables.iter().all(|table| manifest.tables.contains_key(&table.name));
        let state = manifest.models.get(&self.name).filter(|_| is_stored)?;
        let (mut stale, mut missing) = (BTreeSet::new(), BTreeSet::new());
        for sink in &context.sinks {
            for table in self.tables.iter().filter(|table| sink.takes(&table.name)) {
                // With no day over, joining small segments does not count as being behind.
                for (partition, _) in stored::due(manifest, &sink.name, &table.name, Day::MIN) {
                    let was_published = manifest.published(&sink.name, &table.name).contains_key(&partition);
                    (if was_published { &mut stale } else { &mut missing }).insert(partition);
                }
            }
        }
        let days = |partitions: &BTreeSet<Partition>| Vec::from_iter(partitions.iter().filter_map(|one| one.day()));
        let mut published = days(&(&manifest.published_anywhere(&self.name) - &missing));
        // A history's current rows lie there, and it is no day that has been reached.
        published.pop_if(|day| *day == Day::MAX);
        Some(ModelStatus {
            first_day: published.first().copied(),
            last_day: published.last().copied(),
            stale_days: days(&stale),
            missing_days: days(&missing),
            pending_partitions: stale.union(&missing).count(),
            kept_days: days(&manifest.tables[&self.name].kept),
            overflowed_sums: state.overflows,
            ..ModelStatus::default()
        })
    }

    fn readiness(
        &self,
        context: &Context,
        manifest: &Manifest,
        status: &ModelStatus,
        day: Day,
    ) -> Result<Option<String>> {
        Ok(readiness::of(self, context, manifest, status, day))
    }

    fn look_up(&self, view: View<'_>, key: &[String], as_of: AsOf, take: TakeRows<'_>) -> Result<()> {
        lookup::stored_rows(view, self, key, as_of, take)
    }

    fn erase(&self, state: &mut Checkpointer<'_>) -> Result<BTreeSet<KeyDigest>> {
        state.submit(&self.name, Task::Erase);
        let mut found = state.flush()?;
        if self.has_erased_values(&state.manifest) {
            found.extend(state.erase_appended(&self.name)?);
        }
        Ok(found)
    }

    fn reach_of(&self, column: &str) -> Option<Reach> {
        let is_in_table = self.tables[0].fields.iter().any(|field| field.name == column);
        let is_in_key = |input: &Input| input.key.iter().any(|(name, _)| name == column);
        let sums_up = |input: &Input| matches!(input.strategy, Strategy::Aggregate(_)) && !is_in_key(input);
        let reach = if self.inputs.iter().any(sums_up) { Reach::Values } else { Reach::Rows };
        (is_in_table || self.inputs.iter().any(is_in_key)).then_some(reach)
    }

    fn sources_without_key(&self) -> Vec<usize> {
        self.inputs.iter().filter(|input| !self.can_erase_from(input)).map(|input| input.source).collect()
    }

    fn awaits_erasure(&self, context: &Context, manifest: &Manifest, sink: &SinkConfig) -> bool {
        stored::are_due(context, manifest, sink, &self.tables)
    }

    fn out_of_reach(&self, _: &Context, manifest: &Manifest) -> Vec<String> {
        let has_kept = self.tables.iter().any(|table| !manifest.tables[&table.name].kept.is_empty());
        Vec::from_iter(has_kept.then(|| "the partitions that a forced replay left in the sinks".to_owned()))
    }

    /// The name may have been a cumulative model's.
    fn inherit(&self, old: &ModelState, new: &mut ModelState, can_read_on: bool) -> Result<()> {
        cumulative::replay::inherit(&self.name, old, new, can_read_on)
    }

    fn take_over(&self, state: &mut Checkpointer<'_>, old: &Replaced<'_>) -> Result<Vec<String>> {
        let tables =
            self.tables.iter().filter(|_| self.inputs.iter().any(|input| old.shortfalls[input.source].is_some()));
        Ok(tables.flat_map(|table| replay::keep_lacking(self, table, &mut state.manifest, old)).collect())
    }
}

/// Publishes once per `publish_every`, if there is news.
struct Interval<'a> {
    model: &'a RowModel,
    started_at: Uptime,
    /// Whether all its sources have been read to their ends.
    is_caught_up: bool,
    /// For each sink that has had a first turn, when it may have the next.
    next: HashMap<String, Uptime>,
}

impl Schedule for Interval<'_> {
    fn tick(&mut self, _: &mut Checkpointer<'_>, facts: &[SourceFacts], _: Instant) -> Result<Option<String>> {
        self.is_caught_up = self.model.inputs.iter().all(|input| facts[input.source].caught_up_as_of.is_some());
        Ok(None)
    }

    fn due(&mut self, state: &mut Checkpointer<'_>, sink: &SinkConfig) -> Result<Option<Choice>> {
        let model = self.model;
        let applied = |manifest: &Manifest| manifest.models[&model.name].counts.applied;
        let has_news = || {
            applied(&state.manifest) != applied(state.committed())
                || stored::are_due(state.flow, state.committed(), sink, &model.tables)
        };
        let is_time = match self.next.get(&sink.name) {
            None => self.started_at.elapsed() >= model.publish_every || self.is_caught_up,
            Some(next) => *next <= Uptime::now() && has_news(),
        };
        let is_due = is_time && state.flow.hold_on(&state.manifest, model.sources()).is_none();
        Ok(is_due.then(|| Arc::new(|_, _| true) as Choice))
    }

    fn published(
        &mut self,
        _: &mut Checkpointer<'_>,
        sink: &SinkConfig,
        written: &PublishStats,
        _: Duration,
    ) -> Result<()> {
        let (model, sink) = (self.model, &sink.name);
        if written.files > 0 {
            tracing::info!("{}: published {} rows to {sink}", model.name, written.rows);
        }
        // A first turn that found nothing does not make the first rows wait.
        let is_fresh = written.files == 0 && !self.next.contains_key(sink);
        self.next.insert(sink.clone(), Uptime::now() + if is_fresh { Duration::ZERO } else { model.publish_every });
        Ok(())
    }
}
