//! How the owner gives orders, and sees them through although replicas come and go.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::Log;
use super::board::{Notice, Progress, Replica, Stage};
use super::orders::{Chore, Order, Task, reply_name};
use crate::error::{Outage, outage_if};
use crate::pipeline::engine::Engine;
use crate::pipeline::telemetry;
use crate::state::Manifest;
use crate::state::archive::exchange::Exchange;
use crate::state::archive::{Archive, Entry};

const CALL_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What an order needs may be gone for good. Then only starting again from the checkpoint helps.
const MOST_FAILURES: u32 = 5;

/// A rebalance is not worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(5);

pub struct Crew<'a> {
    log: &'a dyn Log,
    pub(super) exchange: Exchange,
    pub chores: Vec<Chore>,
    /// The last entry, with the files that orders have made since.
    pub(super) entry: Entry,
    /// Whether the exchange may hold anything.
    pub(super) is_littered: Cell<bool>,
    /// Whether one of the last orders failed.
    is_failing: Cell<bool>,
}

/// Why an order has no reply.
pub(super) enum Miss {
    Lost,
    Failed(String),
}

pub(super) struct Errand {
    pub replica: Replica,
    pub shards: Vec<usize>,
    pub task: Task,
}

impl<'a> Crew<'a> {
    pub fn new(log: &'a dyn Log, archive: &Archive, entry: Entry) -> Self {
        let exchange = archive.exchange(entry.manifest.epoch);
        Self { log, exchange, chores: Vec::new(), entry, is_littered: true.into(), is_failing: false.into() }
    }

    pub fn bytes(&self) -> u64 {
        self.entry.bytes()
    }

    pub(super) fn base(&self, manifest: &Manifest) -> Entry {
        let mut base = self.entry.clone();
        base.manifest.clone_from(manifest);
        base
    }

    pub(super) fn holders(&self, shards: &BTreeSet<usize>) -> Result<BTreeMap<Replica, Vec<usize>>, String> {
        let (board, now) = (self.log.board(), self.log.now());
        let holders = board.holders(shards, now);
        telemetry::cluster(board.alive(now).count(), holders.is_err() || self.is_failing.get());
        holders
    }
}

/// An outage fails the order, and no more.
fn or_miss<T>(outcome: Result<T>) -> Result<Result<T, Miss>> {
    match outcome {
        Err(error) if error.is::<Outage>() => Ok(Err(Miss::Failed(format!("{error:#}")))),
        outcome => outcome.map(Ok),
    }
}

impl<'a> Engine<'a> {
    pub(super) fn crew(&self) -> &Crew<'a> {
        self.crew.as_ref().expect("this is the owner of a cluster")
    }

    pub(super) fn crew_mut(&mut self) -> &mut Crew<'a> {
        self.crew.as_mut().expect("this is the owner of a cluster")
    }

    pub(super) fn all_shards(&self) -> BTreeSet<usize> {
        (0..self.shards.count()).collect()
    }

    fn wait(&self) -> Result<()> {
        self.crew().log.wait();
        self.job.stop.interrupt()?;
        self.lock.check_owner()
    }

    /// Gives the orders, and waits until each has been answered or never will be.
    pub(super) fn call<R: DeserializeOwned>(&self, errands: &[Errand]) -> Result<Vec<Result<R, Miss>>> {
        let Crew { log, exchange, is_littered, is_failing, .. } = self.crew();
        is_littered.set(true);
        let (mut outcomes, mut awaited) = (BTreeMap::new(), Vec::new());
        for (index, Errand { replica, shards, task }) in errands.iter().enumerate() {
            let (mut base, name) = (self.crew().base(&self.manifest), exchange.new_name());
            (0..)
                .zip(&mut base.shards)
                .filter(|(shard, _)| !shards.contains(shard))
                .for_each(|(_, files)| files.clear());
            match or_miss(exchange.put(&name, &Order { base, shards: shards.clone(), task: task.clone() }))? {
                Ok(()) => {
                    log.post(&Notice::Call { replica: replica.clone(), order: name.clone() });
                    awaited.push((index, replica, name, log.now()));
                }
                Err(miss) => drop(outcomes.insert(index, Err(miss))),
            }
        }
        while !awaited.is_empty() {
            self.wait()?;
            let (board, now) = (log.board(), log.now());
            for (index, replica, order, called_at) in &mut awaited {
                let outcome = match board.progress(replica, order, now) {
                    Progress::Unheard if now >= *called_at + CALL_EVERY => {
                        log.post(&Notice::Call { replica: replica.clone(), order: order.clone() });
                        *called_at = now;
                        continue;
                    }
                    Progress::Unheard | Progress::Reached(Stage::Working) => continue,
                    Progress::Reached(Stage::Done) => or_miss(exchange.get(&reply_name(order)))?,
                    Progress::Reached(Stage::Failed(why)) => Err(Miss::Failed(why)),
                    Progress::Lost => Err(Miss::Lost),
                };
                outcomes.insert(*index, outcome);
            }
            awaited.retain(|(index, ..)| !outcomes.contains_key(index));
        }
        is_failing.set(outcomes.values().any(|outcome| matches!(outcome, Err(Miss::Failed(_)))));
        telemetry::cluster(log.board().alive(log.now()).count(), is_failing.get());
        Ok(outcomes.into_values().collect())
    }

    fn await_holders(&self, shards: &BTreeSet<usize>) -> Result<BTreeMap<Replica, Vec<usize>>> {
        let log = self.crew().log;
        let mut warn_at = Some(log.now() + WARN_AFTER);
        loop {
            match self.crew().holders(shards) {
                Ok(holders) => return Ok(holders),
                Err(why) if warn_at.take_if(|at| log.now() >= *at).is_some() => tracing::warn!("waiting, since {why}"),
                Err(_) => {}
            }
            self.wait()?;
        }
    }

    /// Has a task done on each of the shards, and returns replies that cover each exactly once.
    pub(super) fn have_done<R: DeserializeOwned>(
        &self,
        mut shards: BTreeSet<usize>,
        task_for: impl Fn(&[usize]) -> Task,
    ) -> Result<Vec<R>> {
        let (log, mut replies, mut failures) = (self.crew().log, Vec::new(), 0);
        while !shards.is_empty() {
            let errand = |(replica, shards): (_, Vec<_>)| Errand { replica, task: task_for(&shards), shards };
            let errands: Vec<Errand> = self.await_holders(&shards)?.into_iter().map(errand).collect();
            let mut failure = None;
            for (errand, outcome) in errands.iter().zip(self.call(&errands)?) {
                match outcome {
                    Ok(reply) => {
                        replies.push(reply);
                        shards.retain(|shard| !errand.shards.contains(shard));
                    }
                    Err(Miss::Lost) => tracing::warn!("the replica with shards {:?} has gone", errand.shards),
                    Err(Miss::Failed(why)) => {
                        failure = Some(format!("work on shards {:?} failed: {why}", errand.shards))
                    }
                }
            }
            let Some(why) = failure else { continue };
            failures += 1;
            if failures == MOST_FAILURES {
                return Err(outage_if(true, why));
            }
            tracing::warn!("{why}. Trying again");
            let retry_at = log.now() + RETRY_AFTER;
            while log.now() < retry_at {
                self.wait()?;
            }
        }
        Ok(replies)
    }
}
