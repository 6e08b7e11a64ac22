//! Several replicas at work on one state.
//!
//! The owner of `state.checkpoints` keeps the manifest and writes to the sinks, as a single process does. What needs
//! records or shards it orders from the replicas, itself among them, and a consumer group says who has which shard.
//!
//! An order names the very files that it starts from, and its results go under new names. So it can be lost, repeated
//! or given to two replicas with no harm: only what the owner puts in a checkpoint counts, and that is fenced.

mod board;
mod crew;
mod leading;
mod member;
mod orders;
mod reading;
mod rounds;
#[cfg(test)]
mod simulation;
mod topic;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::board::{Board, Notice, Stage};
pub use self::crew::Crew;
use self::member::Member;
pub use self::orders::Chore;
pub use self::rounds::Rounds;
use self::topic::Topic;
pub use self::topic::check as check_topic;
use super::{Flag, Job, definition, feed, telemetry};
use crate::config::{ClusterConfig, Config, Connection};
use crate::error::Outage;
use crate::state::Lock;
use crate::state::archive::Archive;

/// Goes up with any change to notices, orders or replies. None of them is stored for long.
const PROTOCOL_VERSION: u32 = 1;

/// How the owner reaches the replicas. Notices can be lost, late, repeated or out of order.
pub trait Log {
    fn post(&self, notice: &Notice);

    /// What has been heard so far.
    fn board(&self) -> Board;

    /// The time on the board's clock.
    fn now(&self) -> Duration;

    /// Returns when something has been heard, or after a moment.
    fn wait(&self);
}

/// Replicas work together only if this is the same. Orders name sources and models by their places.
fn fingerprint(config: &Config) -> u64 {
    let sources = config.sources.iter().map(|source| source.name.as_str());
    let names: Vec<&str> = sources.chain(config.model_names()).collect();
    let topics = config.sources.iter().filter_map(|source| match &source.connection {
        Connection::Kafka { topics, .. } => Some(topics),
        Connection::Files { .. } => None,
    });
    let store = config.state.checkpoints.as_ref().map(ToString::to_string);
    let models: Vec<_> = config.models().map(|model| definition::of(config, model)).collect();
    let tables: Vec<String> = config.tables().into_iter().map(|table| table.name).collect();
    let all = (PROTOCOL_VERSION, names, Vec::from_iter(topics), store, models, tables);
    xxhash_rust::xxh3::xxh3_64(&crate::codec::encode(&all))
}

/// Carries out orders on another thread for as long as `lead` runs. `ready` is set while its shards are restored.
pub fn join(
    job: &Job,
    cluster: &ClusterConfig,
    lock: &mut Lock,
    ready: &Flag,
    lead: impl FnOnce(&mut Lock, &dyn Log) -> Result<()>,
) -> Result<()> {
    let unheeded = Flag::default();
    let claimant = job.claimant(true, &unheeded)?.context("a cluster needs `state.checkpoints`")?;
    lock.hand_in(&claimant)?;
    let topic = Topic::join(job, cluster, &lock.folder_id()?)?;
    std::thread::scope(|scope| {
        let member = scope.spawn(|| {
            let _stops_all = StopOnDrop(&job.stop);
            serve(job, claimant.archive.clone(), &topic, ready)
        });
        let led = {
            let _stops_all = StopOnDrop(&job.stop);
            lead(lock, &topic)
        };
        member.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(led)
    })
}

/// Neither half of a replica may outlive the other, not even after a panic.
struct StopOnDrop<'a>(&'a Flag);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set(true);
    }
}

fn serve(job: &Job, archive: Archive, topic: &Topic, ready: &Flag) -> Result<()> {
    // Only the owner may pass over lost records.
    let open_sources = || feed::open_sources_accepting(job, &[]);
    let (mut member, mut failing_since) = (Member::new(job, archive.clone(), &open_sources)?, None);
    let mut step = || {
        let held = topic.held()?;
        telemetry::held_shards(held.len());
        let probed = if failing_since.is_some() { archive.newest().map(drop) } else { Ok(()) };
        let is_warm = match probed.and_then(|()| member.prepare(&held)) {
            Err(error) if error.is::<Outage>() => {
                tracing::warn!("state.checkpoints: {error:#}. Trying again");
                failing_since.get_or_insert_with(Instant::now);
                job.stop.sleep(Duration::from_secs(1)).map(|()| false)?
            }
            outcome => {
                failing_since = None;
                outcome.context("restoring from state.checkpoints")?
            }
        };
        // A replica that reaches the brokers and not the store would keep its shards, and so hold up all the others.
        topic.stand_aside(failing_since.is_some_and(|since| since.elapsed() >= job.config.state.takeover_after));
        ready.set(is_warm && topic.hears_itself());
        let Some(order) = topic.next_order() else { return Ok(()) };
        let stage = member.carry_out(&order)?;
        if matches!(stage, Stage::Failed(_)) {
            failing_since.get_or_insert_with(Instant::now);
        }
        topic.finish(&order, stage);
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
