//! How an owner has assignments carried out, and how it does so through a cluster's log.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use dayroll_core::model::shard::Shard;

use crate::membership::{Log, Notice, Progress, Replica, Slot, Stage};
use crate::metrics;

const CALL_EVERY: Duration = Duration::from_secs(1);

/// Why a task has no reply.
#[derive(Clone)]
pub enum Miss {
    Lost,
    /// A store or a broker did not answer.
    Outage(String),
    /// It would fail anywhere.
    Failed(String),
}

/// Assignments that are carried out side by side.
pub struct Batch<'a> {
    /// What they do, for people.
    pub title: String,
    pub slot: Slot,
    /// Each worker, with the name of its assignment.
    pub calls: Vec<(Replica, String)>,
    /// Fails once the owner has no more use for them.
    pub check_wanted: &'a dyn Fn() -> Result<()>,
}

/// The processes that work for an owner.
pub trait Workers: Sync {
    /// Who is to work on the shards, or why some have nobody. `is_failing` is for the metrics.
    fn holders(&self, shards: &BTreeSet<Shard>, is_failing: bool) -> Result<BTreeMap<Replica, Vec<Shard>>, String>;

    /// Who is to read, or why nobody is for now.
    fn readers(&self, shards: &BTreeSet<Shard>, is_failing: bool) -> Result<Vec<Replica>, String> {
        self.holders(shards, is_failing).map(|holders| holders.into_keys().collect())
    }

    /// Waits until each assignment has its reply in the store, or never will.
    fn call(&self, batch: &Batch<'_>) -> Result<Vec<Result<(), Miss>>>;

    /// Whether each keeps its shards from task to task, and serves a `run` that can start again from a checkpoint.
    fn are_replicas(&self) -> bool;

    /// On a clock of its own.
    fn uptime(&self) -> Duration;

    /// Lets so much time pass.
    fn pause(&self, span: Duration);
}

impl<L: Log> Workers for L {
    fn holders(&self, shards: &BTreeSet<Shard>, is_failing: bool) -> Result<BTreeMap<Replica, Vec<Shard>>, String> {
        let (membership, now) = (self.membership(), self.now());
        let holders = membership.holders(shards, now);
        metrics::replicas(membership.alive(now).count(), holders.is_err() || is_failing);
        holders
    }

    fn call(&self, Batch { slot, calls, check_wanted, .. }: &Batch<'_>) -> Result<Vec<Result<(), Miss>>> {
        let post = |(replica, name): &(Replica, String)| {
            self.post(&Notice::Call { replica: replica.clone(), assignment: name.clone(), slot: *slot });
            self.now()
        };
        let (mut called_at, mut outcomes) = (Vec::from_iter(calls.iter().map(post)), BTreeMap::new());
        while outcomes.len() < calls.len() {
            self.wait(*slot);
            check_wanted()?;
            let (membership, now) = (self.membership(), self.now());
            for (index, call @ (replica, name)) in calls.iter().enumerate() {
                let outcome = match membership.progress(replica, name, now) {
                    _ if outcomes.contains_key(&index) => continue,
                    Progress::Unheard if now >= called_at[index] + CALL_EVERY => {
                        called_at[index] = post(call);
                        continue;
                    }
                    Progress::Unheard | Progress::Reached(Stage::Working) => continue,
                    Progress::Reached(Stage::Done) => Ok(()),
                    Progress::Reached(Stage::Failed(why)) => Err(Miss::Outage(why)),
                    Progress::Reached(Stage::Broken(why)) => Err(Miss::Failed(why)),
                    Progress::Lost => Err(Miss::Lost),
                };
                outcomes.insert(index, outcome);
            }
        }
        let is_failing = outcomes.values().any(|outcome| matches!(outcome, Err(Miss::Outage(_) | Miss::Failed(_))));
        metrics::replicas(self.membership().alive(self.now()).count(), is_failing);
        Ok(outcomes.into_values().collect())
    }

    fn are_replicas(&self) -> bool {
        true
    }

    fn uptime(&self) -> Duration {
        self.now()
    }

    fn pause(&self, span: Duration) {
        self.sleep(span);
    }
}
