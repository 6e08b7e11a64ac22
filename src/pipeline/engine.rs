//! The open state: the manifest as it stands, the shards, and the folds not yet written to them.

use anyhow::Result;
use rayon::prelude::*;

use super::budget::Budget;
use super::{Job, definition, telemetry};
use crate::calendar::Day;
use crate::config::Config;
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::fold::Fold;
use crate::model::cumulative::timeline::{Timeline, Touched};
use crate::state::ledger::Ledger;
use crate::state::{Lock, Manifest, Shards, Slot};
use crate::table::Generation;
use crate::value::Row;

pub struct Engine<'a> {
    pub job: &'a Job,
    pub config: &'a Config,
    pub budget: Budget,
    pub lock: &'a Lock,
    pub slot: Slot,
    pub manifest: Manifest,
    pub shards: Shards,
    /// By shard, then model.
    pub folds: Vec<Vec<Fold>>,
    /// The last checkpoint. Every change to a shard or fold shows in the manifest too.
    pub committed: Manifest,
    /// A write to the state failed, so the shards may not match the manifest, and nothing more may be committed.
    pub has_failed: bool,
    checkpointed_at: std::time::Instant,
}

impl<'a> Engine<'a> {
    /// Opens the current state, or starts one.
    pub fn open(job: &'a Job, lock: &'a Lock) -> Result<Self> {
        lock.sweep_lineages()?;
        let manifest = lock.dir.manifest(Slot::Current)?.unwrap_or_else(|| definition::new_manifest(&job.config));
        Self::with_manifest(job, lock, Slot::Current, manifest)
    }

    pub fn with_manifest(job: &'a Job, lock: &'a Lock, slot: Slot, manifest: Manifest) -> Result<Self> {
        let config = &job.config;
        definition::check(config, &manifest)?;
        super::check::sinks(config, &manifest.id)?;
        let budget = Budget::new(config.state.memory);
        let shards = lock.open_shards(&manifest, budget.rocksdb())?;
        let folds = (0..shards.count())
            .map(|_| config.models.iter().map(|model| Fold::new(model.accumulators())).collect())
            .collect();
        let (committed, checkpointed_at) = (manifest.clone(), std::time::Instant::now());
        let mut engine = Self {
            job,
            config,
            budget,
            lock,
            slot,
            manifest,
            shards,
            folds,
            committed,
            has_failed: false,
            checkpointed_at,
        };
        if engine.manifest.generation == Generation::NONE {
            // Before any shard exists, so that shards without a manifest can only mean that it was lost.
            engine.commit()?;
        }
        for model in &config.models {
            model.begin.map(|begin| engine.set_begin(model, begin)).transpose()?;
        }
        Ok(engine)
    }

    pub fn timeline(&self, model: &Cumulative) -> &Timeline {
        &self.manifest.models[&model.name].timeline
    }

    pub fn timeline_mut(&mut self, model: &Cumulative) -> &mut Timeline {
        &mut self.manifest.model_mut(&model.name).timeline
    }

    pub fn ledger(&self, model: &Cumulative) -> Ledger<'_> {
        Ledger { shards: &self.shards, id: self.manifest.models[&model.name].id }
    }

    pub fn today(&self) -> Day {
        self.config.calendar.day_of(self.job.clock.now())
    }

    pub fn set_begin(&mut self, model: &Cumulative, begin: Day) -> Result<()> {
        self.write_folds()?;
        let generation = self.manifest.generation.next();
        let state = self.manifest.model_mut(&model.name);
        if state.timeline.move_begin(begin, generation, &mut state.counts) {
            self.change(|engine| engine.ledger(model).rebuild_roster(begin))?;
        }
        Ok(())
    }

    /// Every write to the state goes through here.
    pub fn change(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        anyhow::ensure!(!self.has_failed, "an earlier write to the state failed");
        write(self).inspect_err(|_| self.has_failed = true)
    }

    /// Adds rows to today's partition of `rejects` or `publications`.
    pub fn append(&mut self, table: &str, rows: &[Row]) -> Result<()> {
        let today = self.today();
        self.change(|engine| {
            engine.manifest.appended.get_mut(table).expect("the table is built in").append(&engine.shards, today, rows)
        })
    }

    pub fn fold_memory(&self) -> usize {
        self.folds.iter().flatten().map(Fold::memory).sum()
    }

    /// Moves the folds to the shards, and marks the closed days that they change.
    pub fn write_folds(&mut self) -> Result<()> {
        if self.fold_memory() == 0 { Ok(()) } else { self.change(Self::write_each_fold) }
    }

    fn write_each_fold(&mut self) -> Result<()> {
        let generation = self.manifest.generation.next();
        for (index, model) in self.config.models.iter().enumerate() {
            let state = self.manifest.model_mut(&model.name);
            let ledger = Ledger { shards: &self.shards, id: state.id };
            let write =
                |(shard, folds): (usize, &mut Vec<Fold>)| ledger.add(shard, folds[index].take(), &state.timeline);
            let late: Vec<Vec<Touched>> = self.folds.par_iter_mut().enumerate().map(write).collect::<Result<_>>()?;
            let mut late: Vec<Touched> = late.into_iter().flatten().collect();
            late.sort_by_key(|touched| touched.day);
            state.timeline.restate(late.into_iter(), model.reach(), generation);
        }
        Ok(())
    }

    pub fn checkpoint_is_due(&self) -> bool {
        self.checkpointed_at.elapsed() >= self.config.state.checkpoint_every
    }

    /// Commits everything so far, if there is anything.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.manifest != self.committed {
            self.commit()?;
        }
        self.checkpointed_at = std::time::Instant::now();
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        let started = std::time::Instant::now();
        self.write_folds()?;
        assert!(self.manifest.models.values().all(|state| state.counts.adds_up()));
        self.manifest.written_at = self.job.clock.now();
        self.change(|engine| engine.lock.checkpoint(engine.slot, &mut engine.manifest, &engine.shards))?;
        self.committed = self.manifest.clone();
        telemetry::checkpointed(started.elapsed());
        tracing::debug!(generation = self.manifest.generation.0, took = ?started.elapsed(), "checkpoint");
        Ok(())
    }
}
