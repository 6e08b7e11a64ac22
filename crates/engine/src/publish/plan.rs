//! What one sink is to be given: some models' tables, and then the logs.

use std::sync::Arc;

use anyhow::{Result, bail};
use dayroll_connectors::sink::SinkConfig;
use dayroll_core::calendar::Day;
use dayroll_core::table::Table;
use dayroll_core::table::builtin::{self, PUBLICATIONS, REJECTS};
use dayroll_state::Manifest;

use super::{Basis, PublishStats, Publisher, Record, Standing, stored};
use crate::{job::Job, model::Model};

/// A [`Wanted`](crate::model::Wanted) that can go to another thread.
pub type Choice = Arc<dyn Fn(Day, Standing) -> bool + Send + Sync>;

/// See the module.
#[derive(Clone)]
pub struct Plan<'a> {
    /// In the order that they are published, each with the days that are wanted of it.
    pub models: Vec<(&'a dyn Model, Choice)>,
    pub logs: Logs,
}

/// Which of `rejects` and `publications` a plan has. With both, the sink also clears its own files of erased keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Logs {
    None,
    /// Only that one, if the sink lacks some of it.
    Publications,
    /// Both, if the sink lacks some of either or can clear its files.
    IfBehind,
    All,
}

/// How far a plan was carried out.
pub struct Progress {
    /// By the plan's models, as far as they were finished.
    pub written: Vec<PublishStats>,
    pub outcome: Result<()>,
}

impl Progress {
    /// What each model wrote, if all went well.
    pub fn into_result(self) -> Result<Vec<PublishStats>> {
        self.outcome.map(|()| self.written)
    }
}

impl<'a> Plan<'a> {
    /// With the same days `wanted` of each model.
    pub fn new(
        models: &[&'a dyn Model],
        wanted: impl Fn(Day, Standing) -> bool + Send + Sync + 'static,
        logs: Logs,
    ) -> Self {
        let wanted: Choice = Arc::new(wanted);
        Self { models: models.iter().map(|model| (*model, wanted.clone())).collect(), logs }
    }

    /// With no model.
    pub fn of_logs(logs: Logs) -> Self {
        Self { models: Vec::new(), logs }
    }

    /// Fails where one of its models may not be published now.
    pub(crate) fn check(&self, job: &Job, manifest: &Manifest) -> Result<()> {
        job.check_not_held(manifest, self.models.iter().flat_map(|(model, _)| model.sources()))?;
        self.models.iter().find_map(|(model, _)| job.obstacle(manifest, *model)).map_or(Ok(()), |why| bail!(why))
    }

    /// Whether carrying it out would not even call the sink.
    pub(crate) fn is_idle(&self, job: &Job, manifest: &Manifest, sink: &SinkConfig) -> bool {
        self.models.is_empty() && self.logs.due(job, manifest, sink).is_empty()
    }

    /// It stops at the first error.
    pub(crate) fn carry_out(&self, job: &Job, basis: &mut dyn Basis, publisher: &Publisher<'_>) -> Progress {
        let mut written = Vec::new();
        let mut publish = || {
            for (model, wanted) in &self.models {
                written.push(model.publish(basis, publisher, &**wanted)?);
            }
            self.logs.publish(job, basis, publisher)
        };
        Progress { outcome: publish(), written }
    }
}

impl Logs {
    /// Whether `rejects` is among those that are due.
    pub(crate) fn has_rejects(self, job: &Job, manifest: &Manifest, sink: &SinkConfig) -> bool {
        self.due(job, manifest, sink).iter().any(|table| table.name == REJECTS)
    }

    /// `publications` comes last, since it tells of `rejects` too.
    fn due(self, job: &Job, manifest: &Manifest, sink: &SinkConfig) -> Vec<Table> {
        let mut tables = builtin::tables().to_vec();
        tables.retain(|table| self != Self::Publications || table.name == PUBLICATIONS);
        let is_behind = || stored::are_due(job, manifest, sink, &tables);
        let is_due = match self {
            Self::None => false,
            Self::Publications => is_behind(),
            Self::IfBehind => is_behind() || can_purge(job, manifest, sink),
            Self::All => true,
        };
        if is_due { tables } else { Vec::new() }
    }

    fn publish(self, job: &Job, basis: &mut dyn Basis, publisher: &Publisher<'_>) -> Result<()> {
        let sink = publisher.config;
        for table in self.due(job, basis.manifest(), sink) {
            stored::publish(basis, publisher, &table)?;
        }
        if matches!(self, Self::IfBehind | Self::All) && can_purge(job, basis.manifest(), sink) {
            publisher.sink.purge()?;
            basis.record(&sink.name, Record::Purged)?;
        }
        Ok(())
    }
}

/// Whether the sink's own files may have an erased key, which its models' tables no longer have.
fn can_purge(job: &Job, manifest: &Manifest, sink: &SinkConfig) -> bool {
    let erased_from =
        job.models().filter(|model| manifest.erased.contains_key(model.name()) || model.has_erased_values(manifest));
    let mut erased_from = erased_from.flat_map(|model| job.dependents_of(model).chain([model]));
    manifest.unpurged.contains(&sink.name)
        && !erased_from
            .any(|model| job.obstacle(manifest, model).is_some() || model.awaits_erasure(job, manifest, sink))
}
