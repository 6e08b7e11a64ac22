//! Links that arrive while `run` is at work, alone or in a cluster.

use super::*;
use crate::cluster::{await_sharing, get, make_cluster, replica};
use crate::support::kafka::Topic;
use crate::support::{Process, eventually};

const PLANS: &str = r#"
[sources.plans]
SOURCE
columns = { user = "string", plan = "string", at = "timestamp" }

[models.plans]
kind = "history"
source = "plans"
key = "user"
updated_at = "at"
"#;

/// Has the model look plans up by its key, and count by them.
fn add_plans(pipeline: &mut Pipeline, topic: &Topic) {
    pipeline.write("dayroll.toml", pipeline.read("dayroll.toml") + &PLANS.replace("SOURCE", &topic.source()));
    pipeline.set("models.users.lookups", "[{ model = 'plans', select = ['plan'] }]");
    pipeline.set(
        "models.users.rollups",
        "[{ table = 'by_state', select = ['plan', 'monthly_state', 'count(*) as people'] }]",
    );
}

fn await_read(pipeline: &Pipeline, run: &mut Process, records: usize) {
    pipeline.await_status(run, |status| {
        let (users, plans) = (&status["models"]["users"], &status["models"]["plans"]);
        json!([users["read"], users["pending_partitions"], users["last_day"], plans["read"]])
            == json!([records, 0, "2026-01-06", 2])
    });
}

#[test]
fn replicas_join_aliases_across_shards_and_outlive_their_owner() {
    let (topic, plans, mut all) = (Topic::new(3), Topic::new(1), events(&mut Rng::with_seed(10), 400, 0..6));
    plans.send(
        0,
        ["u2", "u4"].map(|user| json!({ "user": user, "plan": "pro", "at": "2026-01-03T00:00:00Z" }).to_string()),
    );
    let mut pipeline = aliased(&topic.source(), BY_OCCURRENCE);
    add_plans(&mut pipeline, &plans);
    make_cluster(&mut pipeline);
    pipeline.set("state.shards", 4).set("models.users.close.quiet_after", "0s").set("models.users.dedupe", "id");
    pipeline.set_clock("2026-01-07T06:00:00Z");
    let expected = |events: &[Value]| {
        let mut plain = Pipeline::new(&config(FILES, BY_OCCURRENCE));
        add_plans(&mut plain, &plans);
        write(&plain, 1, &with_final_keys(events));
        plain.set("models.users.dedupe", "id").ok("backfill");
        plain
    };
    Rng::with_seed(11).shuffle(&mut all);
    let mut replicas = vec![replica(&pipeline, 0), replica(&pipeline, 1)];
    let owner = await_sharing(&mut replicas, 4);
    (0..).zip(all[..200].chunks(70)).for_each(|(partition, part)| topic.send(partition, texts(part)));
    await_read(&pipeline, &mut replicas[0], 200);
    assert_same_tables(&pipeline, &expected(&all[..200]), "with two replicas");

    topic.send(0, texts(&all[200..]));
    replicas.remove(owner).kill();
    await_read(&pipeline, &mut replicas[0], 400);
    let expected = expected(&all);
    assert_same_tables(&pipeline, &expected, "after the owner was killed");
    let summary = eventually(|| match get(&mut replicas[0], "/api/v1/models/users/summary") {
        (200, body) => Ok(serde_json::from_str::<Value>(&body).unwrap()),
        (_, body) => Err(body),
    });
    assert_same_rows(summary["rows"].as_array().unwrap(), &expected.table("summary"), "the API");
}

#[test]
fn run_restates_only_the_last_days_for_a_link() {
    let topic = Topic::new(1);
    let mut pipeline = aliased(&topic.source(), ADDITIVE);
    pipeline.set("models.users.close.quiet_after", "0s").set("models.users.late.restate_days", 2);
    pipeline.set_clock("2026-01-05T06:00:00Z");
    topic.send(0, texts(&[event(None, Some("phone"), 0, "like"), event(Some("bob"), None, 3, "like")]));
    let mut run = pipeline.start("run");
    pipeline.await_status(&mut run, |status| status["models"]["users"]["last_day"] == "2026-01-04");
    topic.send(0, texts(&[event(Some("ann"), Some("phone"), 3, "identify")]));
    pipeline.await_status(&mut run, |status| {
        status["models"]["users"]["stale_days"] == json!(["2026-01-01", "2026-01-02"])
    });
    run.stop();
    let days_of = |user: &str| pipeline.table("users").iter().filter(|row| row["user"] == user).count();
    assert_eq!([days_of("phone"), days_of("ann")], [2, 2]);
}

#[test]
fn run_restates_a_day_that_leaves_the_kept_ones() {
    let topic = Topic::new(1);
    let mut pipeline = aliased(&topic.source(), ADDITIVE);
    pipeline.set("models.users.close.quiet_after", "0s").set("models.users.late.restate_days", 1);
    pipeline.set("state.keep_days", 4).set_clock("2026-01-05T06:00:00Z");
    topic.send(0, texts(&[event(None, Some("phone"), 0, "like"), event(Some("bob"), None, 3, "like")]));
    let mut run = pipeline.start("run");
    pipeline.await_status(&mut run, |status| status["models"]["users"]["last_day"] == "2026-01-04");
    topic.send(0, texts(&[event(Some("ann"), Some("phone"), 3, "identify")]));
    let is_stale = |days: Value| move |status: &Value| status["models"]["users"]["stale_days"] == days;
    pipeline.await_status(&mut run, is_stale(json!(["2026-01-01", "2026-01-02", "2026-01-03"])));
    pipeline.set_clock("2026-01-07T06:00:00Z");
    pipeline.await_status(&mut run, is_stale(json!(["2026-01-03"])));
    run.stop();
    assert_eq!(pipeline.table("users").iter().filter(|row| row["user"] == "phone").count(), 1);
}
