//! One process of a cluster: always a worker, and the coordinator too while it is the owner.

use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_connectors::source;
use dayroll_core::error::Outage;
use dayroll_engine::{checkpoint::Checkpointer, job::Job};
use dayroll_engine::{definition, feed, maintenance};
use dayroll_io::flag::Flag;
use dayroll_io::{activity, clock::Uptime};
use dayroll_state::checkpoint_store::CheckpointStore;
use dayroll_state::{Claimant, Lock};

use crate::config::ClusterConfig;
use crate::coordinator::Coordinator;
use crate::membership::Stage;
use crate::metrics;
use crate::task::PROTOCOL_VERSION;
use crate::topic::{Member, Topic};
use crate::worker::Worker;

/// Replicas work together only if this is the same. Tasks name sources and models by their places.
fn fingerprint(job: &Job) -> u64 {
    let sources = Vec::from_iter(job.sources.iter().map(|source| (&source.name, source.connection.topics())));
    let models = Vec::from_iter(job.models().map(|model| (model.name(), definition::of(job, model))));
    let tables = Vec::from_iter(job.tables().into_iter().map(|table| table.name));
    let all = (PROTOCOL_VERSION, sources, models, tables, job.state.checkpoints.as_ref().map(ToString::to_string));
    xxhash_rust::xxh3::xxh3_64(&dayroll_core::codec::encode(&all))
}

/// What a replica needs to become the owner, and to act as one.
pub struct Lead<'a> {
    job: &'a Job,
    topic: &'a Topic,
    pub claimant: Claimant<'a>,
}

impl Lead<'_> {
    /// Opens the state that `lock` has taken over.
    pub fn open<'s>(&'s self, lock: &'s Lock) -> Result<Checkpointer<'s>> {
        Coordinator::lead(self.job, lock, self.topic, |job| feed::open_each(job, &job.accepted_gaps, source::watch))
    }
}

/// Runs a worker on another thread for as long as `lead` runs. `ready` is set while its shards are restored, and
/// `stuck` while it makes no progress.
pub fn join(
    job: &Job,
    cluster: &ClusterConfig,
    lock: &mut Lock,
    (ready, stuck): (&Flag, &Flag),
    lead: impl FnOnce(&mut Lock, &Lead<'_>) -> Result<()>,
) -> Result<()> {
    // A replica is ready by its shards, whether it is the owner or not.
    let unheeded = Flag::default();
    let claimant = maintenance::claimant(job, true, &unheeded)?.context("a cluster needs `state.checkpoints`")?;
    let (store, claimant) = (claimant.store.clone(), Claimant { needs_shards: false, ..claimant });
    lock.hand_in(&claimant)?;
    let Member { topic, .. } = &Topic::join(job, cluster, &lock.folder_id()?, fingerprint(job), stuck.clone())?;
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let _stops_all = StopOnDrop(&job.stop);
            serve(job, store, topic, ready)
        });
        let led = {
            let _stops_all = StopOnDrop(&job.stop);
            lead(lock, &Lead { job, topic, claimant })
        };
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(led)
    })
}

/// Neither half of a replica may outlive the other, not even after a panic.
struct StopOnDrop<'a>(&'a Flag);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set(true);
    }
}

fn serve(job: &Job, store: CheckpointStore, topic: &Topic, ready: &Flag) -> Result<()> {
    let (mut worker, mut failing_since) = (Worker::new(job, store.clone())?, None);
    let mut step = || {
        activity::note();
        let held = topic.held()?;
        metrics::held_shards(held.len());
        let probed = if failing_since.is_some() { store.newest().map(drop) } else { Ok(()) };
        let is_warm = match probed.and_then(|()| worker.prepare(&held)) {
            Err(error) if error.is::<Outage>() => {
                tracing::warn!("state.checkpoints: {error:#}. Trying again");
                failing_since.get_or_insert_with(Uptime::now);
                job.stop.sleep(Duration::from_secs(1)).map(|()| false)?
            }
            outcome => {
                failing_since = None;
                outcome.context("restoring from state.checkpoints")?
            }
        };
        // A replica that reaches the brokers and not the store would keep its shards, and so hold up all the others.
        topic.stand_aside(failing_since.is_some_and(|since| since.elapsed() >= job.state.takeover_after));
        ready.set(is_warm && topic.hears_itself());
        let Some(assignment) = topic.next_assignment() else { return Ok(()) };
        let stage = worker.carry_out(&assignment)?;
        if matches!(stage, Stage::Failed(_)) {
            failing_since.get_or_insert_with(Uptime::now);
        }
        topic.finish(&assignment, stage);
        anyhow::Ok(())
    };
    while !job.stop.is_set() {
        match step() {
            Err(_) if job.stop.is_set() => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
