//! A task or a sink that keeps failing or hangs, and where a replica's files go.

use super::{Scene, await_published, await_sharing, get, make_cluster, replica};
use crate::support::activity::{USERS, from_files, like, lines};
use crate::support::kafka::{Topic, shared_brokers};
use crate::support::tables::assert_same_rows;
use crate::support::{Process, eventually};
use crate::warehouses::stores::{Kind, Store};

#[test]
fn a_task_that_always_fails_is_named_and_ends_no_replica() {
    let mut pipeline = from_files(&[like("ann", "03-01")]);
    make_cluster(&mut pipeline);
    pipeline.set("cluster.brokers", shared_brokers()).set("models.users.close.quiet_after", "0s");
    pipeline.set_clock("2026-03-02T06:00:00Z");
    pipeline.write("in/2.csv", b"PK\x03\x04");
    let mut replicas = [0, 1].map(|disk| replica(&pipeline, disk));
    await_sharing(&mut replicas, 2);
    let cause = r#"the task \"read\" failed: source events: file 2.csv: it is a ZIP archive"#;
    pipeline.await_status(&mut replicas[0], |status| status.to_string().contains(cause));

    // The owner cannot tell what this one is, before any task.
    pipeline.write("in/0.xyz", "text");
    pipeline.await_status(&mut replicas[0], |status| status.to_string().contains("file 0.xyz: its extension"));

    ["in/0.xyz", "in/2.csv"].into_iter().for_each(|name| pipeline.remove(name));
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-01")]));
    await_published(&pipeline, &mut replicas, 2, "2026-03-01");
}

#[test]
fn a_sink_that_hangs_on_a_worker_holds_up_neither_reading_nor_another_sink() {
    let (mut scene, other) = (Scene::new(Topic::new(2), 1500), Store::new(Kind::Postgres));
    make_cluster(&mut scene.pipeline);
    scene.pipeline.set("sinks.database", other.config()).set("cluster.task_timeout", "3s");
    scene.send(500, 2);
    let mut replicas = [scene.pipeline.start_with_failpoints("run", "publish.stage=1*sleep(20000)")];
    replicas[0].await_log("a write to the sink has made no progress for 3s");
    scene.send(1000, 2);
    let expected = scene.workload.model.recount(&scene.records);
    eventually(|| {
        (other.rows("daily", false).len() == expected.daily.len()).then_some(()).ok_or_else(|| replicas[0].log())
    });
    assert!(scene.pipeline.partitions(USERS).is_empty(), "{}", replicas[0].log());
    assert_eq!(get(&mut replicas[0], "/healthz").0, 200);
    scene.assert_recount(&mut replicas, "once it has answered");
}

#[test]
fn a_replica_that_has_the_sink_elsewhere_sends_its_files_through_the_owner() {
    let mut scene = Scene::new(Topic::new(2), 1000);
    make_cluster(&mut scene.pipeline);
    let mut replicas = vec![replica(&scene.pipeline, 0)];
    await_sharing(&mut replicas, 6);
    let mut command = scene.pipeline.command("run --set=state.dir=state-1");
    replicas.push(Process::start(command.arg("--set=sinks.warehouse.path=elsewhere")));
    assert_eq!(await_sharing(&mut replicas, 6), 0);
    scene.send(1000, 2);
    scene.assert_recount(&mut replicas, "with one that cannot write there");
    assert_same_rows(&crate::support::tables::read(&scene.pipeline.path("elsewhere/users")), &[], "elsewhere");
}
