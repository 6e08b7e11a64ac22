//! Lookups and rollups with real servers: in other sinks, in `run`, and in a cluster.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::rollups;
use super::scene::Scene;
use crate::cluster::{await_sharing, get, make_cluster, replica};
use crate::support::activity::{USERS, await_field, await_waiting_for, time};
use crate::support::kafka::Topic;
use crate::support::tables::{assert_same_rows, column, contents};
use crate::support::{Pipeline, Process, eventually};
use crate::warehouses::stores::{Kind, Store};

#[test]
fn every_sink_has_the_same_groups_after_some_have_come_and_gone() {
    let items = ["word", "x", "price", "ok", "seen", "first_active_date", "count(*) as keys", "avg(n) as mean"];
    let (mut pipeline, stores) =
        (rollups::pipeline(30, &items), [Kind::Delta, Kind::Postgres, Kind::Kafka].map(Store::new));
    let whole = "rollups = [{ table = 'whole', select = ['sum(price) as prices'] }, ";
    pipeline.write("dayroll.toml", pipeline.read("dayroll.toml").replace("rollups = [", whole));
    for store in &stores {
        pipeline
            .set(&format!("sinks.{}", store.name), store.config().replace(" }", ", tables = ['grouped', 'whole'] }"));
    }
    for round in 0..2 {
        rollups::add_events(&pipeline, 30, round);
        pipeline.ok("backfill");
        for (store, table) in stores.iter().flat_map(|store| [(store, "grouped"), (store, "whole")]) {
            assert_same_rows(&store.rows(table, true), &pipeline.table(table), &format!("{table} in {:?}", store.kind));
        }
    }
}

/// Closes a day as soon as it is over, and restates any at once.
fn eager(scene: &Scene, topics: &[Topic; 2]) -> Pipeline {
    let mut pipeline = scene.pipeline([&topics[0].source(), &topics[1].source()]);
    pipeline.set("models.users.close.quiet_after", "0s");
    pipeline.set("models.users.late", "{ restate_days = 100, restate_every = '0s' }");
    pipeline
}

#[track_caller]
fn await_current(pipeline: &Pipeline, run: &mut Process, changes: usize, last_day: &str) {
    pipeline.await_status(run, |status| {
        let users = &status["models"][USERS];
        status["models"]["profiles"]["read"] == changes
            && users["last_day"] == last_day
            && users["pending_partitions"] == 0
    });
}

#[test]
fn run_waits_until_a_dimension_is_read_but_not_for_a_quiet_one() {
    let topics = [Topic::new(1), Topic::new(2)];
    let pipeline = eager(&Scene::default(), &topics);
    let plan = |plan: &str, at| {
        json!({ "subject": "profiles", "person": "ann", "plan": plan, "changed": time(at) }).to_string()
    };
    topics[0].send(0, [json!({ "person": "ann", "at": time("03-01") }).to_string()]);
    topics[1].send(0, [plan("free", "01-01")]);
    pipeline.set_clock("2026-03-02T06:00:00Z");
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    pipeline.set_clock("2026-03-03T06:00:00Z");
    await_field(&pipeline, &mut run, "last_day", "2026-03-02");

    let open = topics[1].begin(0, [plan("team", "03-03")]);
    pipeline.set_clock("2026-03-04T06:00:00Z");
    assert_eq!(await_waiting_for(&pipeline, &mut run, "(source changes)")["last_day"], "2026-03-02");
    open.commit();
    await_current(&pipeline, &mut run, 2, "2026-03-03");
    assert_eq!(column(&pipeline.table("by_plan"), "plan"), json!(["free", "free", "team"]));

    topics[1].send(1, [plan("pro", "03-02")]);
    await_current(&pipeline, &mut run, 3, "2026-03-03");
    assert_eq!(column(&pipeline.table("by_plan"), "plan"), json!(["free", "pro", "team"]));
    run.stop();
}

#[test]
fn a_change_that_no_row_refers_to_is_stale_only_until_run_may_restate() {
    let topics = [Topic::new(1), Topic::new(1)];
    let mut pipeline = eager(&Scene::default(), &topics);
    let change = |account: u8| {
        [json!({ "subject": "accounts", "account": account, "plan": "pro", "changed": time("03-01") }).to_string()]
    };
    topics[0].send(0, [json!({ "person": "ann", "account": 1, "at": time("03-01") }).to_string()]);
    pipeline.set("models.users.late.restate_every", "1h").set_clock("2026-03-03T06:00:00Z");
    let mut run = pipeline.start("run");
    await_current(&pipeline, &mut run, 0, "2026-03-02");
    topics[1].send(0, change(1));
    await_current(&pipeline, &mut run, 1, "2026-03-02");
    assert_eq!(column(&pipeline.table(USERS), "account_plan"), json!(["pro", "pro"]));

    let before = contents(&pipeline.path("warehouse/users"));
    topics[1].send(0, change(2));
    pipeline
        .await_status(&mut run, |status| status["models"][USERS]["stale_days"] == json!(["2026-03-01", "2026-03-02"]));
    run.stop();
    pipeline.set_clock("2026-03-03T08:00:00Z");
    let mut run = pipeline.start("run");
    await_current(&pipeline, &mut run, 2, "2026-03-02");
    run.stop();
    assert!(contents(&pipeline.path("warehouse/users")) == before);
}

/// The API's daily actives of each day and plan are those of the published table.
fn assert_split_by_plan(pipeline: &Pipeline, process: &mut Process) {
    let body: Value = eventually(|| match get(process, &format!("/api/v1/models/{USERS}/summary?by=plan")) {
        (200, body) => Ok(serde_json::from_str(&body).unwrap()),
        (_, body) => Err(body),
    });
    let group = |row: &Value, plan: &Value| format!("{} {plan}", row["snapshot_date"]);
    let mut expected = BTreeMap::new();
    for row in pipeline.table(USERS).iter().filter(|row| row["is_daily_active"] == true) {
        *expected.entry(group(row, &row["plan"])).or_insert(0) += 1;
    }
    let found = body["rows"].as_array().unwrap().iter().filter(|row| row["dau"] != 0).map(|row| {
        let plan = &body["groups"][row["_group"].as_u64().unwrap() as usize]["value"];
        (group(row, plan), row["dau"].as_u64().unwrap())
    });
    assert!(expected.len() > 20);
    assert_eq!(BTreeMap::from_iter(found), expected);
}

#[test]
fn replicas_look_up_each_others_keys_and_merge_their_groups() {
    let (scene, topics, mut rng) =
        (Scene { users: 60, ..Scene::default() }, [Topic::new(2), Topic::new(1)], Rng::with_seed(1));
    let (mut pipeline, mut changes) = (eager(&scene, &topics), scene.changes(&mut rng, 400));
    make_cluster(&mut pipeline);
    pipeline.set("state.shards", 4).set_clock("2026-03-29T06:00:00Z");
    let mut replicas = vec![replica(&pipeline, 0), replica(&pipeline, 1)];
    let owner = await_sharing(&mut replicas, 4);
    topics[1].send(0, &changes[..300]);
    topics[0].send(0, scene.events(&mut rng, 200));
    pipeline.await_status(&mut replicas[owner], |status| status["models"][USERS]["read"] == 200);
    await_current(&pipeline, &mut replicas[owner], 300, "2026-03-28");
    scene.assert_tables(&pipeline, &changes[..300], "with two replicas");
    for row in pipeline.table(USERS).iter().filter(|row| !row["plan"].is_null() && !row["quota"].is_null()).take(3) {
        let [person, day] = ["person", "snapshot_date"].map(|name| row[name].as_str().unwrap());
        let found = pipeline.ok(&format!("get {USERS} {person} --date {day}")).json();
        assert_eq!([&found["plan"], &found["quota"]], [&row["plan"], &row["quota"]]);
    }
    assert_split_by_plan(&pipeline, &mut replicas[owner]);

    topics[1].send(0, &changes[300..]);
    await_current(&pipeline, &mut replicas[owner], 400, "2026-03-28");
    pipeline.ok("erase accounts 1");
    changes.retain(|change| {
        let change: Value = serde_json::from_str(change).unwrap();
        change["subject"] != "accounts" || change["account"] != 1
    });
    scene.assert_tables(&pipeline, &changes, "after late changes and an erasure");
    replicas.into_iter().for_each(|replica| drop(replica.stop()));
}
