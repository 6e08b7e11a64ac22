//! A cluster that loses part of what it stands on, or changes its shape.

use super::checkpoints::on_s3;
use super::{Scene, await_readiness, await_sharing, get, make_cluster, metric, replica};
use crate::support::kafka::{Topic, delete_topic};
use crate::support::network::Relay;
use crate::support::tables::contents;
use crate::support::{Process, eventually, service};

/// With the cluster's name, and 500 of 1,500 records sent.
fn scene() -> (Scene, String) {
    let mut scene = Scene::new(Topic::new(2), 1500);
    let name = make_cluster(&mut scene.pipeline);
    scene.send(500, 2);
    (scene, name)
}

#[test]
fn a_replica_that_is_cut_off_from_the_store_gives_up_its_shards_until_it_is_back() {
    let (mut scene, _) = scene();
    let (endpoint, store) = (service("S3_ENDPOINT"), on_s3("${ENDPOINT:-DIRECT}"));
    let relay = Relay::to(endpoint.trim_start_matches("http://"));
    scene.pipeline.set("state.checkpoints", store.replace("DIRECT", &endpoint));
    let mut replicas = vec![replica(&scene.pipeline, 0)];
    await_sharing(&mut replicas, 6);
    let mut command = scene.pipeline.command("run --set=state.dir=state-1");
    replicas.push(Process::start(command.env("ENDPOINT", format!("http://{}", relay.address))));
    await_sharing(&mut replicas, 6);

    relay.cut();
    scene.send(500, 2);
    eventually(|| (metric(&mut replicas[0], "dayroll_cluster_waiting") == 1.0).then_some(()).ok_or("no sign".into()));
    scene.assert_recount(&mut replicas, "while one is cut off");
    await_readiness(&mut replicas[1], 503);

    relay.mend();
    await_sharing(&mut replicas, 6);
    scene.send(500, 2);
    scene.assert_recount(&mut replicas, "when it is back");
}

#[test]
fn a_replica_whose_worker_is_stuck_fails_its_probe_and_loses_its_shards_until_it_moves_again() {
    let (mut scene, _) = scene();
    let mut replicas = vec![replica(&scene.pipeline, 0)];
    scene.assert_recount(&mut replicas, "at first");
    // Its first reply takes so long that the other has done all by then.
    let command = "run --set=state.dir=state-1 --set=cluster.task_timeout=3s";
    replicas.push(scene.pipeline.start_with_failpoints(command, "exchange.put=1*sleep(25000)"));
    await_sharing(&mut replicas, 6);
    assert_eq!(get(&mut replicas[1], "/healthz").0, 200);

    scene.send(500, 2);
    eventually(|| (get(&mut replicas[1], "/healthz").0 == 503).then_some(()).ok_or_else(|| replicas[1].log()));
    assert_eq!([get(&mut replicas[1], "/readyz").0, get(&mut replicas[0], "/healthz").0], [503, 200]);
    replicas[0].await_log("its worker has made no progress for 3s");
    eventually(|| {
        (metric(&mut replicas[0], "dayroll_held_shards") == 6.0).then_some(()).ok_or_else(|| replicas[0].log())
    });
    scene.assert_recount(&mut replicas, "while one is stuck");

    replicas[1].await_log("at work again");
    await_sharing(&mut replicas, 6);
    assert_eq!(get(&mut replicas[1], "/healthz").0, 200);
    scene.send(500, 2);
    scene.assert_recount(&mut replicas, "when it moves again");
}

#[test]
fn a_deleted_topic_of_the_cluster_is_created_again() {
    let (mut scene, name) = scene();
    let mut replicas = [0, 1].map(|disk| replica(&scene.pipeline, disk));
    await_sharing(&mut replicas, 6);
    delete_topic(&scene.topic.brokers, &format!("{name}-6-shards"));
    scene.send(500, 2);
    scene.assert_recount(&mut replicas, "after the topic was deleted");
    await_sharing(&mut replicas, 6);
}

#[test]
fn a_replay_to_more_or_fewer_shards_leaves_each_replica_some() {
    let (mut scene, _) = scene();
    for shards in [6, 8, 2] {
        scene.pipeline.set("state.shards", shards).ok("backfill --replay --set=state.dir=job");
        let mut replicas = [0, 1].map(|disk| replica(&scene.pipeline, disk));
        await_sharing(&mut replicas, shards);
        scene.send(300, 2);
        scene.assert_recount(&mut replicas, &format!("with {shards} shards"));
        replicas.into_iter().for_each(|replica| drop(replica.stop()));
    }
}

#[test]
fn however_often_it_restarts_a_damaged_file_is_named_with_the_checkpoint_to_go_back_to() {
    let (mut scene, _) = scene();
    scene.pipeline.ok("backfill --set=state.dir=job");
    let [files, entries] = ["files", "checkpoints"].map(|name| scene.pipeline.path(&format!("archive/{name}")));
    let (good, last_good) = (contents(&files), contents(&entries).into_keys().next_back().unwrap());
    scene.send(500, 2);
    // One entry to take over, one with the backfill's plan, and one with the new records.
    let crash = "archive.added=2*off->return(crash)";
    assert!(scene.pipeline.start_with_failpoints("backfill --set=state.dir=job", crash).wait().was_killed());
    let later = contents(&files).into_keys().filter(|path| !good.contains_key(path));
    later.for_each(|path| std::fs::write(path, "damage").unwrap());

    let mut named = Vec::new();
    for _ in 0..3 {
        let log = replica(&scene.pipeline, 0).wait().exited(1, &["is missing or damaged"]).stderr;
        named.push(log.split_once("To go back to ").unwrap().1.split_once(',').unwrap().0.to_owned());
    }
    let target = scene.pipeline.path(&format!("archive/{}", named[0]));
    assert!(named.iter().all(|name| *name == named[0]) && target >= last_good, "{named:?}");
    contents(&entries).keys().filter(|path| **path > target).for_each(|path| std::fs::remove_file(path).unwrap());
    scene.assert_recount(&mut [replica(&scene.pipeline, 0)], "from the checkpoint before");
}

#[test]
fn a_newcomer_that_cannot_restore_its_shards_does_not_cost_the_others_theirs() {
    let (mut scene, _) = scene();
    let mut replicas = [replica(&scene.pipeline, 0)];
    scene.assert_recount(&mut replicas, "at first");
    contents(&scene.pipeline.path("archive/files")).keys().for_each(|path| drop(std::fs::remove_file(path)));
    replica(&scene.pipeline, 1).wait().exited(1, &["is missing or damaged"]);
    scene.send(500, 2);
    scene.assert_recount(&mut replicas, "after the newcomer has gone");
}
