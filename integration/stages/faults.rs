//! Tasks that are killed, run twice or run late, and a driver that is killed. `CHAOS_FAULTS` says with how many seeds.

use fastrand::Rng;

use super::assert_no_stray_file;
use crate::cluster::OF_WORKERS;
use crate::metric_recount::a_few;
use crate::recount::Recount;
use crate::support::activity::{FILES, from_files, like};
use crate::support::{Pipeline, Process};
use crate::workload::Workload;

const OF_THE_DRIVER: [&str; 6] =
    ["exchange.applied", "archive.entry", "archive.added", "publish.ready", "publish.swap", "publish.record"];

/// With one file that takes two rounds of two tasks.
fn scene(seed: u64) -> (Pipeline, Recount) {
    let workload = Workload { users: 200, ..Workload::small(6) }.with_all_extras().with_metrics(a_few());
    let (records, mut pipeline) = (workload.records(&mut Rng::with_seed(seed), 16_000), workload.pipeline(FILES));
    workload.write(&pipeline, 1, &records);
    pipeline.in_stages(2, seed);
    (pipeline, workload.model.recount(&records))
}

#[test]
fn the_tables_equal_a_recount_and_no_stray_file_stays() {
    let seeds = std::env::var("CHAOS_FAULTS").map_or(3, |count| count.parse::<u64>().unwrap() / 4);
    for seed in 1..=seeds {
        let (pipeline, expected) = scene(seed);
        for name in OF_THE_DRIVER.into_iter().skip(seed as usize % 3).step_by(3) {
            let crash = format!("{name}={}*off->return(crash)", if name.starts_with("archive") { 3 } else { 0 });
            assert!(pipeline.start_with_failpoints("backfill", &crash).wait().was_killed(), "{crash}");
        }
        pipeline.ok("backfill");
        expected.assert_published(&pipeline, &format!("seed {seed}"));
        assert_no_stray_file(&pipeline);
    }
}

#[test]
fn a_task_that_always_fails_is_named_with_its_cause() {
    let mut pipeline = from_files(&[like("ann", "03-01")]);
    pipeline.in_stages(2, 0).write("in/2.csv", b"PK\x03\x04");
    pipeline.fails("backfill", 1, &["the task \"read\" failed", "source events: file 2.csv: it is a ZIP archive"]);
    pipeline.remove("in/2.csv");
    for name in OF_WORKERS {
        let mut command = pipeline.command("backfill");
        let outcome = Process::start(command.env("TASK_FAILPOINTS", format!("{name}=return(crash)"))).wait();
        outcome.exited(1, &["failed as often as Spark tries", "the task \""]);
    }
    pipeline.ok("backfill");
    assert_no_stray_file(&pipeline);
}

#[test]
fn a_task_that_makes_no_progress_ends_itself() {
    let mut pipeline = from_files(&[like("ann", "03-01")]);
    pipeline.in_stages(1, 0).set("cluster", "{ name = 'c', brokers = '127.0.0.1:1', task_timeout = '3s' }");
    let outcome = Process::start(pipeline.command("backfill").env("TASK_FAILPOINTS", "task.start=sleep(80000)")).wait();
    outcome.exited(1, &["the task \"read\" failed", "has made no progress for 3s"]);
}
