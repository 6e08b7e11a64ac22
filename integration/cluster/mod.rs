//! Checkpoints in a store, and replicas that share them.

mod chaos;
mod checkpoints;
mod files;
mod operation;
mod recovery;
mod replicas;
mod tasks;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::metric_recount::a_few;
use crate::recount::Record;
use crate::support::activity::USERS;
use crate::support::kafka::Topic;
use crate::support::network::http_get;
use crate::support::{Pipeline, Process, eventually, unique_name};
use crate::workload::Workload;

pub const OF_THE_CHECKPOINT_STORE: [&str; 5] =
    ["archive.added", "archive.download", "archive.entry", "archive.sweep", "archive.upload"];
pub const OF_WORKERS: [&str; 2] = ["publish.stage", "task.start"];
pub const OF_THE_SHUFFLE: [&str; 3] = ["exchange.applied", "exchange.parcel", "exchange.put"];

/// Gives the pipeline checkpoints in a folder, and a cluster of its own. Returns the cluster's name.
pub fn make_cluster(pipeline: &mut Pipeline) -> String {
    let name = unique_name();
    pipeline.set("state.checkpoints", "archive").set("state.takeover_after", "3s").set("cluster.name", &name);
    name
}

/// `run`, on the disk of this number.
pub fn replica(pipeline: &Pipeline, disk: usize) -> Process {
    pipeline.start(&format!("run --set=state.dir=state-{disk}"))
}

pub fn address(process: &mut Process) -> String {
    const BEFORE: &str = "probes on http://";
    process.await_log(BEFORE);
    process.log().split_once(BEFORE).unwrap().1.lines().next().unwrap().to_owned()
}

/// The status and body that a `run`, owner or not, gives for a path.
pub fn get(process: &mut Process, path: &str) -> (u16, String) {
    http_get(&address(process), path)
}

/// Its first series, or 0 before there is one.
fn metric(process: &mut Process, name: &str) -> f64 {
    let text = get(process, "/metrics").1;
    text.lines()
        .find(|line| line.starts_with(name))
        .map_or(0.0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

#[track_caller]
fn await_readiness(process: &mut Process, code: u16) {
    eventually(|| (get(process, "/readyz").0 == code).then_some(()).ok_or_else(|| process.log()));
}

/// Waits until each replica is ready with some of the shards, together they have all, and one is the owner.
/// Returns that one's index.
#[track_caller]
pub fn await_sharing(replicas: &mut [Process], shards: usize) -> usize {
    eventually(|| {
        let look = |replica: &mut Process| {
            assert!(!replica.has_ended(), "{}", replica.log());
            (
                get(replica, "/readyz").0,
                metric(replica, "dayroll_held_shards") as usize,
                metric(replica, "dayroll_owner") as usize,
            )
        };
        let seen: Vec<_> = replicas.iter_mut().map(look).collect();
        let (held, owners) = seen.iter().fold((0, 0), |sums, (_, held, owns)| (sums.0 + held, sums.1 + owns));
        match seen.iter().position(|(_, _, owns)| *owns == 1) {
            Some(owner)
                if (held, owners) == (shards, 1) && seen.iter().all(|(code, held, _)| *code == 200 && *held > 0) =>
            {
                Ok(owner)
            }
            _ => Err(format!("{seen:?}\n{}", logs(replicas))),
        }
    })
}

fn logs(replicas: &[Process]) -> String {
    replicas.iter().map(Process::log).collect::<Vec<_>>().join("----\n")
}

/// Waits until every model has read so many records, and has nothing left to publish up to `last_day`.
#[track_caller]
pub fn await_published(pipeline: &Pipeline, replicas: &mut [Process], records: usize, last_day: &str) {
    eventually(|| {
        let status = pipeline.status();
        assert!(!replicas.iter_mut().any(Process::has_ended), "one ended:\n{}", logs(replicas));
        let is_done = |model: &Value| model["read"] == records && model["pending_partitions"] == 0;
        let is_done = status["models"].as_object().unwrap().values().all(is_done)
            && status["models"][USERS]["last_day"] == json!(last_day);
        is_done.then_some(()).ok_or_else(|| format!("{status:#}\n{}", logs(replicas)))
    });
}

/// They are published just after the rest, which `status` does not show.
fn await_rejects(pipeline: &Pipeline, count: usize) {
    eventually(|| {
        // A partition can be swapped while it is read.
        let rows = std::panic::catch_unwind(|| pipeline.table("rejects").len()).ok();
        (rows == Some(count)).then_some(()).ok_or(format!("there are {rows:?} rejects, not {count}"))
    });
}

/// Ten days of records in no order, some of which a topic has. Every day is over, and is restated at once.
struct Scene {
    workload: Workload,
    records: Vec<Record>,
    sent: usize,
    topic: Topic,
    pipeline: Pipeline,
}

impl Scene {
    fn new(topic: Topic, records: usize) -> Self {
        let (mut rng, mut workload) =
            (Rng::with_seed(5), Workload { users: 300, ..Workload::small(10) }.with_all_extras().with_metrics(a_few()));
        workload.model.begin = Some(workload.first_day);
        let mut records = workload.records(&mut rng, records);
        rng.shuffle(&mut records);
        let mut pipeline = workload.pipeline(&topic.source());
        pipeline.set_clock("2026-03-11T06:00:00Z");
        pipeline.set("state.shards", 6).set("models.users.close.quiet_after", "0s");
        pipeline.set("models.users.late", "{ restate_days = 100, restate_every = '0s' }");
        Self { workload, records, sent: 0, topic, pipeline }
    }

    /// With no regard to their keys.
    fn send(&mut self, count: usize, partitions: i32) {
        let batch = &self.records[self.sent..self.sent + count];
        for (partition, share) in (0..partitions).zip(batch.chunks(count.div_ceil(partitions as usize))) {
            self.topic.send(partition, share.iter().map(|record| &record.text));
        }
        self.sent += count;
    }

    #[track_caller]
    fn assert_recount(&self, replicas: &mut [Process], context: &str) {
        let expected = self.workload.model.recount(&self.records[..self.sent]);
        await_published(&self.pipeline, replicas, self.sent, "2026-03-10");
        await_rejects(&self.pipeline, expected.rejects.len());
        expected.assert_published(&self.pipeline, context);
    }
}
