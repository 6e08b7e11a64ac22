//! A crash or a full disk at any step leaves whole partitions, and the next start finishes with the same tables.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::cluster::{OF_THE_CHECKPOINT_STORE, OF_THE_SHUFFLE, OF_WORKERS};
use crate::metric_recount::a_few;
use crate::recount::{Record, Recount};
use crate::support::activity::{DAILY, FILES, USERS, await_field, from_files, like, likes_on};
use crate::support::kafka::Topic;
use crate::support::{Pipeline, Process, assert_mentions, eventually, repository};
use crate::workload::Workload;

const FAILPOINTS: [&str; 15] = [
    "checkpoint.flush",
    "checkpoint.manifest",
    "checkpoint.snapshot",
    "checkpoint.sweep",
    "publish.ready",
    "publish.record",
    "publish.stamp",
    "publish.success",
    "publish.swap",
    "publish.swapped",
    "publish.sync",
    "publish.write",
    "replay.switch",
    "replay.switched",
    "state.write",
];

/// Those that a Parquet folder does not have. The sinks' contract fails them.
const OF_OTHER_SINKS: [&str; 3] = ["publish.commit", "publish.committed", "publish.upload"];

/// Those of `run`, `erase`, `import`, changes to the models, large loads and backfills in stages, whose own tests fail
/// them.
const OF_OTHER_COMMANDS: [&str; 8] = [
    "checkpoint.pin",
    "erase.committed",
    "import.commit",
    "lane.join",
    "reshard.copied",
    "state.ingest",
    "state.spill",
    "store.draft",
];

const CRASH: &str = "return(crash)";
const FULL_DISK: &str = "return";

#[test]
fn every_failpoint_in_the_source_is_listed_here() {
    let mut found = BTreeSet::new();
    for entry in ["crates", "src"].map(repository).into_iter().flat_map(walkdir::WalkDir::new) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let code = std::fs::read_to_string(path).unwrap();
            found.extend(code.split("failpoint(\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()));
        }
    }
    assert_eq!(
        found,
        FAILPOINTS
            .iter()
            .chain(&OF_OTHER_SINKS)
            .chain(&OF_OTHER_COMMANDS)
            .chain(&OF_THE_CHECKPOINT_STORE)
            .chain(&OF_THE_SHUFFLE)
            .chain(&OF_WORKERS)
            .map(|name| name.to_string())
            .collect()
    );
}

/// A pipeline just before a command, and its tables before and after it.
struct Scene {
    pipeline: Pipeline,
    command: &'static str,
    before: Recount,
    after: Recount,
    /// The failpoints that the command does not pass.
    unreached: &'static [&'static str],
}

fn shuffled_records(workload: &Workload, count: usize) -> Vec<Record> {
    let mut rng = Rng::with_seed(1);
    let mut records = workload.records(&mut rng, count);
    rng.shuffle(&mut records);
    records
}

fn first_backfill() -> Scene {
    let workload = Workload::small(3);
    let (records, pipeline) = (shuffled_records(&workload, 120), workload.pipeline(FILES));
    workload.write(&pipeline, 1, &records);
    let (before, after) = (Recount::default(), workload.model.recount(&records));
    Scene { pipeline, command: "backfill", before, after, unreached: &["replay.switch", "replay.switched"] }
}

fn restatement() -> Scene {
    let workload = Workload::small(3).with_metrics(a_few());
    let (records, pipeline) = (shuffled_records(&workload, 180), workload.pipeline(FILES));
    workload.write(&pipeline, 1, &records[..90]);
    pipeline.ok("backfill");
    workload.write(&pipeline, 2, &records[90..]);
    let (before, after) = (workload.model.recount(&records[..90]), workload.model.recount(&records));
    assert!(!before.rejects.is_empty() && after.rejects.len() > before.rejects.len());
    let unreached = &["publish.stamp", "replay.switch", "replay.switched"];
    Scene { pipeline, command: "backfill", before, after, unreached }
}

fn replay() -> Scene {
    let mut workload = Workload::small(3);
    let (records, pipeline) = (shuffled_records(&workload, 120), workload.pipeline(FILES));
    workload.write(&pipeline, 1, &records);
    pipeline.ok("backfill");
    let before = workload.model.recount(&records);
    workload.model.skips_bots = false;
    pipeline.write("dayroll.toml", workload.config(FILES));
    let after = workload.model.recount(&records);
    Scene { pipeline, command: "backfill --replay", before, after, unreached: &["publish.stamp"] }
}

fn rows_on(rows: &[Value], day: &str) -> BTreeSet<String> {
    let canonical = |row: &Value| {
        let mut row = row.clone();
        row.sort_all_objects();
        row.to_string()
    };
    rows.iter().filter(|row| row["snapshot_date"] == day).map(canonical).collect()
}

impl Scene {
    /// Fails each failpoint at its 1st, 2nd, 4th, 7th, 11th... hit, until the command no longer gets that far.
    fn fail_everywhere(&self, action: &str) {
        for name in FAILPOINTS.into_iter().filter(|name| !self.unreached.contains(name)) {
            let skips = (0..).map(|step| step * (step + 1) / 2);
            let fired = skips.take_while(|skip| self.fail_once(&format!("{name}={skip}*off->{action}"))).count();
            assert!(fired > 0, "{name} never fired");
        }
    }

    /// Returns whether the failpoint fired.
    fn fail_once(&self, failpoint: &str) -> bool {
        println!("{failpoint}");
        let pipeline = self.pipeline.fork();
        let outcome = pipeline.start_with_failpoints(self.command, failpoint).wait();
        let has_fired = !outcome.status.success();
        if has_fired {
            if failpoint.ends_with(CRASH) {
                assert!(outcome.was_killed(), "{outcome:?}");
            } else {
                outcome.exited(1, &["No space left on device"]);
            }
            self.assert_each_day_is_old_or_new(&pipeline);
            pipeline.ok(self.command);
        }
        self.after.assert_published(&pipeline, failpoint);
        has_fired
    }

    /// And once the state has the new counts, `status` names every day that is still old.
    fn assert_each_day_is_old_or_new(&self, pipeline: &Pipeline) {
        let status = &pipeline.status()["models"][USERS];
        let is_named = |day: &str| {
            ["stale_days", "missing_days"].iter().any(|list| status[list].as_array().unwrap().contains(&day.into()))
        };
        for (table, old, new) in
            [(USERS, &self.before.snapshots, &self.after.snapshots), (DAILY, &self.before.daily, &self.after.daily)]
        {
            let (rows, days) = (pipeline.table(table), pipeline.partitions(table));
            assert!(self.before.days.iter().all(|day| days.contains(day)), "{table} has only {days:?}");
            for day in days.iter().filter(|day| rows_on(&rows, day) != rows_on(new, day)) {
                assert_eq!(rows_on(&rows, day), rows_on(old, day), "{table} on {day} is neither old nor new");
                assert!(status["applied"] != self.after.counts[0] || is_named(day), "{day} is behind: {status:#}");
            }
        }
    }
}

#[test]
fn a_first_backfill_survives_a_crash_at_every_failpoint() {
    first_backfill().fail_everywhere(CRASH);
}

#[test]
fn a_first_backfill_survives_a_full_disk_at_every_failpoint() {
    first_backfill().fail_everywhere(FULL_DISK);
}

#[test]
fn a_restatement_survives_a_crash_at_every_failpoint() {
    restatement().fail_everywhere(CRASH);
}

#[test]
fn a_restatement_survives_a_full_disk_at_every_failpoint() {
    restatement().fail_everywhere(FULL_DISK);
}

#[test]
fn a_replay_survives_a_crash_at_every_failpoint() {
    replay().fail_everywhere(CRASH);
}

#[test]
fn a_replay_survives_a_full_disk_at_every_failpoint() {
    replay().fail_everywhere(FULL_DISK);
}

#[test]
fn writes_that_the_system_refuses_give_a_clear_error_and_later_the_same_tables() {
    let workload = Workload { users: 9000, ..Workload::small(12) };
    let (records, start) = (shuffled_records(&workload, 9000), workload.pipeline(FILES));
    workload.write(&start, 1, &records);
    let expected = workload.model.recount(&records);
    // In blocks of 512 bytes. With SIGXFSZ ignored, a write beyond the limit fails instead of killing.
    let limited = |pipeline: &Pipeline, blocks: u32, command: &str| {
        let mut command = pipeline.command_after(&format!("trap '' XFSZ; ulimit -f {blocks}"), command);
        Process::start(&mut command).wait().exited(1, &["File too large"])
    };
    for blocks in [0, 4, 40] {
        let pipeline = start.fork();
        limited(&pipeline, blocks, "backfill");
        pipeline.ok("backfill");
        expected.assert_published(&pipeline, &format!("a limit of {blocks} blocks"));
    }
    // With everything in the state already, the first large file is a table's.
    start.ok("backfill");
    assert_mentions(&limited(&start, 40, "backfill --from 2026-03-01").stderr, &["sink warehouse"]);
    crate::support::tables::assert_same_rows(&start.table(USERS), &expected.snapshots, "after a failed rewrite");
    start.ok("backfill");
    expected.assert_published(&start, "after a failed rewrite");
}

#[test]
fn run_waits_out_a_full_sink_and_stops_at_a_full_state_disk() {
    let pipeline = from_files(&[like("ann", "03-01"), like("bob", "03-02 00:30")]);
    pipeline.set_clock("2026-03-02T01:00:00Z");
    pipeline.start_with_failpoints("run", "checkpoint.flush=return").wait().exited(1, &["checkpoint", "No space left"]);

    let mut run = pipeline.start_with_failpoints("run", "publish.sync=return");
    let status = pipeline.await_status(&mut run, |status| status["sinks"]["warehouse"]["error"].is_string());
    assert_mentions(status["sinks"]["warehouse"]["error"].as_str().unwrap(), &["No space left"]);
    assert_eq!(status["models"][USERS]["missing_days"], json!(["2026-03-01"]));
    run.stop();

    let mut run = pipeline.start_with_failpoints("run", "publish.swap=1*return");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    assert_mentions(&run.stop().stderr, &["No space left"]);
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1] }));
    assert_eq!(pipeline.counts(USERS), [2, 0, 0, 0, 0]);
}

/// Adds records to a topic, starts `command` and kills it soon after it gets going, over and over.
fn kill_repeatedly(command: &str, longest_life: Duration) -> (Pipeline, Recount) {
    let (mut rng, mut workload) =
        (Rng::with_seed(2), Workload { users: 300, ..Workload::small(10) }.with_metrics(a_few()));
    workload.model.begin = Some(workload.first_day);
    let (records, topic) = (shuffled_records(&workload, 6000), Topic::new(3));
    let mut pipeline = workload.pipeline(&topic.source());
    pipeline.set_clock("2026-03-11T06:00:00Z");
    pipeline.set("state.memory", "1MiB").set("models.users.close.quiet_after", "0s");
    pipeline.set("models.users.late", "{ restate_days = 100, restate_every = '0s' }");

    let (mut kills, mut read) = (0, 0);
    for (round, batch) in records.chunks(500).enumerate() {
        topic.send(round as i32 % 3, batch.iter().map(|record| &record.text));
        let (generation, mut process) = (pipeline.status()["generation"].take(), pipeline.start(command));
        eventually(|| {
            let has_begun = process.has_ended() || pipeline.status()["generation"] != generation;
            has_begun.then_some(()).ok_or_else(|| process.log())
        });
        std::thread::sleep(longest_life.mul_f64(rng.f64().powi(2)));
        let outcome = process.kill();
        assert!(outcome.was_killed() || outcome.status.success(), "{outcome:?}");
        kills += u32::from(outcome.was_killed());

        let now_read: u64 = pipeline.counts(USERS).iter().sum();
        assert!((read..=500 * (round as u64 + 1)).contains(&now_read), "{read} records, and then {now_read}");
        read = now_read;
        // Reading fails at a partition that is not whole.
        for table in [USERS, DAILY, "rejects", "publications"] {
            let rows = pipeline.table(table);
            assert!(rows.windows(2).all(|pair| pair[0] != pair[1]), "{table} has a row twice");
        }
    }
    assert!(kills > 0);
    (pipeline, workload.model.recount(&records))
}

#[test]
fn a_backfill_of_a_topic_killed_again_and_again_counts_each_record_once() {
    let (pipeline, expected) = kill_repeatedly("backfill", Duration::from_millis(400));
    // The first may only finish the one that was killed, with that one's ends.
    pipeline.ok("backfill");
    pipeline.ok("backfill");
    expected.assert_published(&pipeline, "after the kills");
}

#[test]
fn run_killed_again_and_again_counts_each_record_once() {
    let (pipeline, expected) = kill_repeatedly("run", Duration::from_millis(1500));
    let mut run = pipeline.start("run");
    pipeline.await_status(&mut run, |status| {
        let model = &status["models"][USERS];
        let is_published = model["last_day"] == "2026-03-10" && model["stale_days"] == json!([]);
        status["listen"].is_string() && model["read"] == 6000 && is_published
    });
    run.stop();
    expected.assert_published(&pipeline, "after the kills");
}
