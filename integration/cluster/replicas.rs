//! Replicas that come and go, and the commands beside them.

use rustix::process::Signal;

use super::{OF_THE_SHUFFLE, Scene, await_sharing, make_cluster, replica};
use crate::support::activity::{FILES, USERS};
use crate::support::kafka::Topic;
use crate::support::tables::{self, contents};
use crate::support::{Process, assert_mentions, eventually, unique_name};

#[test]
fn replicas_share_the_work_and_join_and_leave_with_no_replay() {
    let mut scene = Scene::new(Topic::new(4), 12_000);
    make_cluster(&mut scene.pipeline);
    // So small that a round is packed in many portions.
    scene.pipeline.set("state.memory", "256KiB");
    scene.send(4000, 4);
    let mut replicas = vec![replica(&scene.pipeline, 0)];
    scene.assert_recount(&mut replicas, "with one replica");

    // From here on, what has been read can only come from the checkpoints.
    (0..4).for_each(|partition| scene.topic.expire_before(partition, 1000));
    replicas.extend([1, 2].map(|disk| replica(&scene.pipeline, disk)));
    let owner = await_sharing(&mut replicas, 6);
    scene.topic.grow_to(5);
    scene.send(4000, 5);
    scene.assert_recount(&mut replicas, "with three");

    scene.send(4000, 5);
    replicas.remove(owner).kill();
    scene.pipeline.remove(&format!("state-{owner}"));
    await_sharing(&mut replicas, 6);
    scene.assert_recount(&mut replicas, "with two");
    replicas.into_iter().for_each(|replica| drop(replica.stop()));
}

#[test]
fn a_paused_owner_is_refused_and_rejoins_and_its_strays_are_swept() {
    let mut scene = Scene::new(Topic::new(2), 2000);
    make_cluster(&mut scene.pipeline);
    scene.send(1000, 2);
    // It has uploaded the shards of its first round, and is about to commit them.
    let mut paused =
        scene.pipeline.start_with_failpoints("run --set=state.dir=state-0", "exchange.applied=1*return(freeze)");
    paused.await_log("frozen");
    let strays = contents(&scene.pipeline.path("archive/files"));
    assert!(!strays.is_empty());
    scene.send(500, 2);
    let mut replicas = vec![replica(&scene.pipeline, 1)];
    scene.assert_recount(&mut replicas, "while it is paused");

    paused.signal(Signal::CONT);
    paused.await_log("another process has taken over");
    replicas.push(paused);
    assert_eq!(await_sharing(&mut replicas, 6), 0);
    scene.send(500, 2);
    scene.assert_recount(&mut replicas, "after it has rejoined");
    assert!(strays.keys().all(|path| !path.exists()));
    let is_tidy = || std::fs::read_dir(scene.pipeline.path("archive/work")).unwrap().next().is_none();
    eventually(|| is_tidy().then_some(()).ok_or("orders are left".to_owned()));
}

#[test]
fn one_process_becomes_a_cluster_and_back() {
    let mut scene = Scene::new(Topic::new(1), 3000);
    scene.send(1000, 1);
    scene.pipeline.ok("backfill --set=state.dir=state-0");
    scene.topic.expire_before(0, 1000);

    make_cluster(&mut scene.pipeline);
    let mut replicas = vec![replica(&scene.pipeline, 0)];
    await_sharing(&mut replicas, 6);
    replicas.push(replica(&scene.pipeline, 1));
    await_sharing(&mut replicas, 6);
    scene.send(1000, 1);
    scene.assert_recount(&mut replicas, "as a cluster");
    replicas.into_iter().for_each(|replica| drop(replica.stop()));
    scene.topic.expire_before(0, 2000);

    scene.pipeline.unset("cluster.name").set("state.dir", "state-1").ok("backfill");
    scene.send(1000, 1);
    scene.pipeline.unset("state.checkpoints").ok("backfill");
    scene.assert_recount(&mut [], "as one process again");
}

#[test]
fn status_get_a_rewrite_and_a_replay_work_from_elsewhere_beside_a_live_cluster() {
    let mut scene = Scene::new(Topic::new(2), 3000);
    make_cluster(&mut scene.pipeline);
    scene.send(1000, 2);
    let mut replicas = [0, 1].map(|disk| replica(&scene.pipeline, disk));
    await_sharing(&mut replicas, 6);
    scene.assert_recount(&mut replicas, "at first");
    scene
        .pipeline
        .await_status(&mut replicas[0], |status| status["running"] == true && status["sources"]["events"]["lag"] == 0);
    let last_day = tables::read_folder(&scene.pipeline.path("warehouse/users/snapshot_date=2026-03-10"));
    for row in last_day.iter().step_by(last_day.len() / 12) {
        let found = scene.pipeline.ok(&format!("get {USERS} --date 2026-03-10 {}", row["user"]));
        assert_eq!(found.json()["activity_array"], row["activity_array"], "{}", found.stdout);
    }

    scene.pipeline.remove("warehouse/users/snapshot_date=2026-03-04");
    assert_mentions(&scene.pipeline.ok("backfill --from 2026-03-04 --to 2026-03-04").stdout, &["the running process"]);
    scene.assert_recount(&mut replicas, "after a rewrite");

    scene.send(1000, 2);
    scene.pipeline.ok("backfill --replay --set=state.dir=job");
    assert!(scene.pipeline.path("job/lineage-2").exists());
    scene.send(1000, 2);
    scene.assert_recount(&mut replicas, "after a replay");
}

#[test]
fn a_replica_that_crashes_or_fills_its_disk_in_an_exchange_loses_nothing() {
    let mut scene = Scene::new(Topic::new(2), 1800);
    make_cluster(&mut scene.pipeline);
    let mut replicas: Vec<Process> = Vec::new();
    for name in OF_THE_SHUFFLE {
        for action in ["return", if name == "exchange.put" { "3*off->return(crash)" } else { "return(crash)" }] {
            scene.send(300, 2);
            let outcome =
                scene.pipeline.start_with_failpoints("run --set=state.dir=state-0", &format!("{name}={action}")).wait();
            assert!(outcome.was_killed() || outcome.stderr.contains("No space left"), "{name}={action}: {outcome:?}");
        }
    }
    replicas.push(replica(&scene.pipeline, 0));
    scene.assert_recount(&mut replicas, "after the failures");
}

#[test]
fn a_cluster_that_cannot_work_is_refused_with_the_cause() {
    let (mut scene, name) = (Scene::new(Topic::new(1), 0), unique_name());
    let small = Topic::create(&scene.topic.brokers, &format!("{name}-6-shards"), 2, &[]);
    let pipeline = &mut scene.pipeline;
    pipeline.set("cluster.name", unique_name()).fails("check", 2, &["needs `state.checkpoints`"]);
    make_cluster(pipeline);
    assert_mentions(&pipeline.ok("check").stdout, &["can be created"]);
    pipeline.set("cluster.name", &scene.topic.name).ok("check");
    pipeline.set("cluster.name", &name);
    pipeline.fails(&format!("check --set=sources.events.topic={}", small.name), 2, &["one of its own"]);
    ["check", "run"]
        .into_iter()
        .for_each(|command| drop(pipeline.fails(command, 1, &["has 2 partitions", "6 shards"])));
    pipeline.write("dayroll.toml", scene.workload.config(FILES));
    pipeline.fails("check", 2, &["needs `cluster.brokers`"]);
}

#[test]
fn lost_records_stop_a_cluster_until_the_gap_is_accepted() {
    let mut scene = Scene::new(Topic::new(1), 300);
    make_cluster(&mut scene.pipeline);
    scene.send(100, 1);
    scene.pipeline.ok("backfill --set=state.dir=job");
    scene.send(200, 1);
    scene.topic.expire_before(0, 200);
    replica(&scene.pipeline, 0).wait().exited(1, &["100 records expired", "--accept-gap"]);
    let run = scene.pipeline.start(&format!("run --set=state.dir=state-0 --accept-gap {}:0", scene.topic.name));
    scene.records.drain(100..200);
    scene.sent = 200;
    scene.assert_recount(&mut [run], "past the gap");
}
