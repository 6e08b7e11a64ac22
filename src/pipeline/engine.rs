//! The open state: the manifest as it stands, the shards, and the folds not yet written to them.

use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::*;

use super::budget::Budget;
use super::{Job, definition, telemetry};
use crate::calendar::Day;
use crate::config::Config;
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::fold::Fold;
use crate::model::cumulative::timeline::{Timeline, Touched};
use crate::model::rows::change::Changes;
use crate::state::ledger::{Added, Ledger};
use crate::state::{Lock, Manifest, Shards, Slot};
use crate::table::Generation;
use crate::table::Partition;
use crate::table::row::Rows;

pub struct Engine<'a> {
    pub job: &'a Job,
    pub config: &'a Config,
    pub budget: Budget,
    pub lock: &'a Lock,
    pub slot: Slot,
    pub manifest: Manifest,
    pub shards: Shards,
    /// By shard, then cumulative model.
    pub folds: Vec<Vec<Fold>>,
    /// By row model, then shard.
    pub changes: Vec<Vec<Vec<Changes>>>,
    pub change_memory: usize,
    /// The sources that are in the middle of a dump, and whether it has had a row whose key could not be read.
    pub open_dumps: BTreeMap<usize, bool>,
    pub accepts_bad_input: bool,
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
        super::check::sinks(job, &manifest.id)?;
        let budget = Budget::new(config.state.memory);
        let shards = lock.open_shards(&manifest, budget.rocksdb())?;
        let folds = (0..shards.count())
            .map(|_| config.cumulative_models.iter().map(|model| Fold::new(model.accumulators())).collect())
            .collect();
        let changes = config.row_models.iter().map(|_| (0..shards.count()).map(|_| Vec::new()).collect()).collect();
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
            changes,
            change_memory: 0,
            open_dumps: BTreeMap::new(),
            accepts_bad_input: false,
            committed,
            has_failed: false,
            checkpointed_at,
        };
        if engine.manifest.generation == Generation::NONE {
            // Before any shard exists, so that shards without a manifest can only mean that it was lost.
            engine.commit()?;
        }
        for model in &config.cumulative_models {
            match model.begin {
                Some(begin) => engine.set_begin(model, begin)?,
                None => engine.mention_stored_begin(model),
            }
        }
        Ok(engine)
    }

    /// The state keeps a `begin` that `run` fixed, or that has since been taken out of the configuration.
    fn mention_stored_begin(&self, model: &Cumulative) {
        let (name, timeline) = (&model.name, self.timeline(model));
        let Some(begin) = timeline.begin else { return };
        let line = format!("{name}: `begin` is not set, so it stays {begin}, as the state has it");
        match timeline.records_between(Day::MIN, begin - 1) {
            0 => tracing::info!("{line}"),
            earlier => tracing::warn!("{line}; {earlier} earlier events stay filtered. Set `begin` to have them"),
        }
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

    pub fn append(&mut self, table: &str, partition: Partition, rows: &Rows) -> Result<()> {
        self.change(|engine| engine.manifest.table_mut(table).append(&engine.shards, partition, rows))
    }

    /// For `rejects` and `publications`.
    pub fn append_today(&mut self, table: &str, rows: &Rows) -> Result<()> {
        self.append(table, Partition::Day(self.today()), rows)
    }

    pub fn fold_memory(&self) -> usize {
        self.change_memory + self.folds.iter().flatten().map(Fold::memory).sum::<usize>()
    }

    /// Moves the folds and changes to the shards, and marks the closed days that they change.
    pub fn write_folds(&mut self) -> Result<()> {
        if self.fold_memory() == 0 { Ok(()) } else { self.change(Self::write_each_fold) }
    }

    fn write_each_fold(&mut self) -> Result<()> {
        let generation = self.manifest.generation.next();
        for (index, model) in self.config.cumulative_models.iter().enumerate() {
            let state = self.manifest.model_mut(&model.name);
            let ledger = Ledger { shards: &self.shards, id: state.id };
            let write = |(shard, folds): (usize, &mut Vec<Fold>)| {
                ledger.add(model, shard, folds[index].take(), &state.timeline)
            };
            let added: Vec<Added> = self.folds.par_iter_mut().enumerate().map(write).collect::<Result<_>>()?;
            let mut late: Vec<Touched> = Vec::new();
            for added in added {
                late.extend(added.late);
                state.timeline.mark_changed(&added.days, generation);
                for (day, duplicates) in added.duplicates {
                    state.timeline.add_duplicates(day, duplicates, &mut state.counts);
                }
            }
            late.sort_by_key(|touched| touched.day);
            state.timeline.restate(late.into_iter(), model.reach(), generation);
        }
        for (index, model) in self.config.row_models.iter().enumerate() {
            let by_shard: Vec<Vec<Changes>> = self.changes[index].iter_mut().map(std::mem::take).collect();
            self.apply_changes(model, &by_shard)?;
        }
        self.change_memory = 0;
        Ok(())
    }

    /// A day that `state.keep_days` has shut needs no ids, though later snapshots still need its cells.
    fn forget_dropped_ids(&mut self) -> Result<()> {
        for model in self.config.cumulative_models.iter().filter(|model| model.dedupe.is_some()) {
            let before = self.committed.models[&model.name].timeline.accepts_from;
            if let Some(oldest) = self.timeline(model).accepts_from.filter(|oldest| Some(*oldest) != before) {
                self.change(|engine| engine.ledger(model).event_ids().remove_days(Day::MIN..=oldest - 1))?;
            }
        }
        Ok(())
    }

    pub fn checkpoint_is_due(&self) -> bool {
        self.open_dumps.is_empty() && self.checkpointed_at.elapsed() >= self.config.state.checkpoint_every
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
        assert!(self.open_dumps.is_empty(), "a dump is committed whole or not at all");
        let started = std::time::Instant::now();
        self.write_folds()?;
        self.forget_dropped_ids()?;
        assert!(self.manifest.models.values().all(|state| state.counts.adds_up()));
        self.manifest.written_at = self.job.clock.now();
        self.change(|engine| engine.lock.checkpoint(engine.slot, &mut engine.manifest, &engine.shards))?;
        self.committed = self.manifest.clone();
        telemetry::checkpointed(started.elapsed());
        telemetry::checkpoint_size(self.lock.dir.bytes(&self.manifest));
        tracing::debug!(generation = self.manifest.generation.0, took = ?started.elapsed(), "checkpoint");
        Ok(())
    }
}
