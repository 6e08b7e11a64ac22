//! Gives tasks to the workers, and sees them through although replicas come and go.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use dayroll_core::error::{Outage, outage_if};
use dayroll_core::model::shard::Shard;
use dayroll_engine::job::Job;
use dayroll_state::checkpoint_store::Entry;
use dayroll_state::checkpoint_store::shuffle::Shuffle;
use dayroll_state::{Lock, Manifest};
use serde::de::DeserializeOwned;

use crate::membership::{Log, Notice, Progress, Replica, Stage};
use crate::metrics;
use crate::task::{Assignment, Task, reply_name};

const CALL_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What a task needs may be gone for good. Then only starting again from the checkpoint helps.
const MOST_FAILURES: u32 = 5;

/// A rebalance is not worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(5);

pub struct Dispatcher<'a> {
    pub job: &'a Job,
    pub log: &'a dyn Log,
    pub lock: &'a Lock,
    pub shuffle: Shuffle,
    /// The last entry, with the files that tasks have made since.
    pub entry: Entry,
    /// Whether the shuffle store may hold anything.
    needs_sweep: Cell<bool>,
    /// Whether one of the last tasks failed.
    is_failing: Cell<bool>,
}

/// A replica, and its task on these shards.
type Call = (Replica, Vec<Shard>, Task);

/// Why a task has no reply.
pub enum Miss {
    Lost,
    Failed(String),
}

/// An outage fails the task, and no more.
fn or_miss<T>(outcome: Result<T>) -> Result<Result<T, Miss>> {
    match outcome {
        Err(error) if error.is::<Outage>() => Ok(Err(Miss::Failed(format!("{error:#}")))),
        outcome => outcome.map(Ok),
    }
}

impl<'a> Dispatcher<'a> {
    /// `lock` has taken the checkpoints over.
    pub fn new(job: &'a Job, log: &'a dyn Log, lock: &'a Lock) -> Self {
        let (store, entry) = lock.last_stored();
        let shuffle = store.shuffle(entry.manifest.epoch);
        Self { job, log, lock, shuffle, entry, needs_sweep: true.into(), is_failing: false.into() }
    }

    pub fn all_shards(&self) -> BTreeSet<Shard> {
        Shard::all(self.entry.shards.len()).collect()
    }

    fn base(&self, manifest: &Manifest) -> Entry {
        let mut base = self.entry.clone();
        base.manifest.clone_from(manifest);
        base
    }

    /// Commits the manifest with the files that the workers have uploaded.
    pub fn commit(&mut self, manifest: &mut Manifest) -> Result<()> {
        self.lock.checkpoint_uploaded(&mut self.base(manifest))?;
        (_, self.entry) = self.lock.last_stored();
        manifest.generation = self.entry.manifest.generation;
        if self.needs_sweep.get() {
            let swept = self.shuffle.sweep().inspect_err(|error| tracing::debug!("old tasks stay for now: {error:#}"));
            self.needs_sweep.set(swept.is_err());
        }
        Ok(())
    }

    pub fn holders(&self, shards: &BTreeSet<Shard>) -> Result<BTreeMap<Replica, Vec<Shard>>, String> {
        let (membership, now) = (self.log.membership(), self.log.now());
        let holders = membership.holders(shards, now);
        metrics::replicas(membership.alive(now).count(), holders.is_err() || self.is_failing.get());
        holders
    }

    fn wait(&self) -> Result<()> {
        self.log.wait();
        self.job.stop.interrupt()?;
        self.lock.check_owner()
    }

    /// Gives each replica its task on its shards, and waits until each has been answered or never will be.
    pub fn call<R: DeserializeOwned>(&self, manifest: &Manifest, calls: &[Call]) -> Result<Vec<Result<R, Miss>>> {
        let Self { log, shuffle, needs_sweep, is_failing, .. } = self;
        needs_sweep.set(true);
        let (mut outcomes, mut awaited) = (BTreeMap::new(), Vec::new());
        for (index, (replica, shards, task)) in calls.iter().enumerate() {
            let (mut base, name) = (self.base(manifest), shuffle.new_name());
            let others = self.all_shards().into_iter().filter(|shard| !shards.contains(shard));
            others.for_each(|shard| base.shards[shard].clear());
            match or_miss(shuffle.put(&name, &Assignment { base, shards: shards.clone(), task: task.clone() }))? {
                Ok(()) => {
                    log.post(&Notice::Call { replica: replica.clone(), assignment: name.clone() });
                    awaited.push((index, replica, name, log.now()));
                }
                Err(miss) => drop(outcomes.insert(index, Err(miss))),
            }
        }
        while !awaited.is_empty() {
            self.wait()?;
            let (membership, now) = (log.membership(), log.now());
            for (index, replica, name, called_at) in &mut awaited {
                let outcome = match membership.progress(replica, name, now) {
                    Progress::Unheard if now >= *called_at + CALL_EVERY => {
                        log.post(&Notice::Call { replica: replica.clone(), assignment: name.clone() });
                        *called_at = now;
                        continue;
                    }
                    Progress::Unheard | Progress::Reached(Stage::Working) => continue,
                    Progress::Reached(Stage::Done) => or_miss(shuffle.get(&reply_name(name)))?,
                    Progress::Reached(Stage::Failed(why)) => Err(Miss::Failed(why)),
                    Progress::Lost => Err(Miss::Lost),
                };
                outcomes.insert(*index, outcome);
            }
            awaited.retain(|(index, ..)| !outcomes.contains_key(index));
        }
        is_failing.set(outcomes.values().any(|outcome| matches!(outcome, Err(Miss::Failed(_)))));
        metrics::replicas(log.membership().alive(log.now()).count(), is_failing.get());
        Ok(outcomes.into_values().collect())
    }

    fn await_holders(&self, shards: &BTreeSet<Shard>) -> Result<BTreeMap<Replica, Vec<Shard>>> {
        let mut warn_at = Some(self.log.now() + WARN_AFTER);
        loop {
            match self.holders(shards) {
                Ok(holders) => return Ok(holders),
                Err(why) if warn_at.take_if(|at| self.log.now() >= *at).is_some() => {
                    tracing::warn!("waiting, since {why}")
                }
                Err(_) => {}
            }
            self.wait()?;
        }
    }

    /// Has a task run on each of the shards, and returns replies that cover each exactly once.
    pub fn run<R: DeserializeOwned>(
        &self,
        manifest: &Manifest,
        mut shards: BTreeSet<Shard>,
        task_for: impl Fn(&[Shard]) -> Task,
    ) -> Result<Vec<R>> {
        let (mut replies, mut failures) = (Vec::new(), 0);
        while !shards.is_empty() {
            let call = |(replica, held): (_, Vec<_>)| (replica, held.clone(), task_for(&held));
            let (calls, mut failure) = (Vec::from_iter(self.await_holders(&shards)?.into_iter().map(call)), None);
            for ((_, held, _), outcome) in calls.iter().zip(self.call(manifest, &calls)?) {
                match outcome {
                    Ok(reply) => {
                        replies.push(reply);
                        shards.retain(|shard| !held.contains(shard));
                    }
                    Err(Miss::Lost) => tracing::warn!("the replica with shards {held:?} has gone"),
                    Err(Miss::Failed(why)) => failure = Some(format!("work on shards {held:?} failed: {why}")),
                }
            }
            let Some(why) = failure else { continue };
            failures += 1;
            ensure!(failures < MOST_FAILURES, outage_if(true, why));
            tracing::warn!("{why}. Trying again");
            let retry_at = self.log.now() + RETRY_AFTER;
            while self.log.now() < retry_at {
                self.wait()?;
            }
        }
        Ok(replies)
    }
}
