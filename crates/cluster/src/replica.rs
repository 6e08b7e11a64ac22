//! One process of a cluster: always a worker, and the coordinator too while it is the owner.

use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_connectors::source;
use dayroll_core::error::Outage;
use dayroll_engine::{checkpoint::Checkpointer, job::Job};
use dayroll_engine::{definition, feed, maintenance};
use dayroll_io::flag::Flag;
use dayroll_io::{activity, clock::Uptime, disk};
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
        Coordinator::lead(self.job, lock, self.topic, |job| feed::open_each(job, &job.accepted_gaps, source::enumerate))
    }
}

/// Runs a worker on other threads for as long as `lead` runs. `ready` is set while its shards are restored, and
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
        let spawn = |thread| {
            let store = store.clone();
            scope.spawn(move || {
                let _stops_all = StopOnDrop(&job.stop);
                if thread == 0 { serve(job, store, topic, ready) } else { render(job, &store, topic, thread) }
            })
        };
        let workers = Vec::from_iter((0..topic.signs.len()).map(spawn));
        let led = {
            let _stops_all = StopOnDrop(&job.stop);
            lead(lock, &Lead { job, topic, claimant })
        };
        let mut ended = workers.into_iter().map(|worker| worker.join());
        ended.try_for_each(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).and(led)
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
        let Some(assignment) = topic.next_assignment(0) else { return Ok(()) };
        let stage = worker.carry_out(&assignment)?;
        if matches!(stage, Stage::Failed(_)) {
            failing_since.get_or_insert_with(Uptime::now);
        }
        topic.finish(&assignment, stage);
        anyhow::Ok(())
    };
    until_stopped(job, &mut step)
}

/// Takes the tasks of one sink's turns, beside the others and on threads of their own, which the sink may keep waiting.
fn render(job: &Job, store: &CheckpointStore, topic: &Topic, thread: usize) -> Result<()> {
    let (signs, folder) = (topic.signs[thread], job.state.dir.join(format!("renderer-{thread}")));
    let pool = rayon::ThreadPoolBuilder::new().start_handler(|_| signs.adopt()).build()?;
    signs.adopt();
    disk::remove_folder(&folder)?;
    until_stopped(job, &mut || {
        activity::note();
        let Some(assignment) = topic.next_assignment(thread) else { return Ok(()) };
        let stage = pool.install(|| Worker::beside(job, store.clone(), &folder)?.carry_out(&assignment))?;
        topic.finish(&assignment, stage);
        // Erased keys are not to outlast the turn in here.
        Ok(disk::remove_folder(&folder)?)
    })
}

fn until_stopped(job: &Job, step: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    while !job.stop.is_set() {
        match step() {
            Err(_) if job.stop.is_set() => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
