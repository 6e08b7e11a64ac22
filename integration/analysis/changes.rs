//! Changing a model that has state.

use fastrand::Rng;
use serde_json::json;

use crate::properties::for_each_seed;
use crate::support::activity::{FILES, USERS, await_field, daily_likes, from_files, like, lines};
use crate::support::tables::{assert_same_rows, column, columns, contents};
use crate::support::{Pipeline, assert_mentions};
use crate::warehouses::stores::{Kind, Store};
use crate::warehouses::{Reference, add_round, into};
use crate::workload::Workload;

const WITH_EVENTS: &str = "[{ name = 'events' }, { name = 'likes', where = \"action = 'like'\" }]";

#[test]
fn other_windows_lengths_and_extra_columns_come_from_the_state_alone() {
    for_each_seed(1400..1405, |rng: &mut Rng, mut workload, context| {
        let (records, pipeline) = (workload.records(rng, 300), workload.pipeline(FILES));
        workload.write(&pipeline, 1, &records);
        pipeline.ok("backfill");
        pipeline.remove("in");
        let (other, model) = (Workload::random(rng).model, &mut workload.model);
        (model.length, model.windows) = (other.length, other.windows);
        (model.extras, model.has_summaries) = (crate::recount::EXTRAS.into(), true);
        model.metrics.reverse();
        pipeline.write("dayroll.toml", workload.config(FILES));
        pipeline.ok("backfill");
        workload.model.recount(&records).assert_published(&pipeline, context);
    });
}

#[test]
fn check_shows_each_change_with_its_cost_and_writes_nothing() {
    let mut pipeline = from_files(&daily_likes("ann", "2026-03-01", "2026-03-03"));
    pipeline.ok("backfill");
    let before = [contents(&pipeline.path("warehouse")), contents(&pipeline.path("state"))];
    pipeline.set("models.users.length", 7).set("models.users.metrics", WITH_EVENTS);
    pipeline.set("sinks.second", "{ type = 'parquet', path = 'second' }");
    let said = [
        "length: was `30`, is now `7`",
        "metric events: was not set",
        "starts from 2026-03-04T00:00:00",
        "3 partitions are rewritten",
        "sink second: users is new there",
    ];
    assert_mentions(&pipeline.ok("check").stdout, &said);
    pipeline.fails("get users ann", 1, &["has not taken that in"]);
    assert!(before == [contents(&pipeline.path("warehouse")), contents(&pipeline.path("state"))]);
}

#[test]
fn a_metric_added_to_live_state_is_null_before_and_a_replay_fills_it() {
    let mut pipeline = from_files(&daily_likes("ann", "2026-03-01", "2026-03-02"));
    pipeline.set("models.users.windows", "[2]").set("models.users.extra_columns", "['totals']");
    pipeline.set("models.users.summary_table", "summary").set("models.users.close.quiet_after", "0s");
    pipeline.set("models.users.late.restate_days", 0).set_clock("2026-03-05T12:00:00Z");
    pipeline.ok("backfill");
    pipeline.write("in/2.jsonl", lines(&[like("ann", "03-04"), like("bob", "03-04")]));
    let mut run = pipeline.set("models.users.metrics", WITH_EVENTS).start("run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-04");
    await_field(&pipeline, &mut run, "pending_partitions", 0);
    run.stop();
    let shown = |pipeline: &Pipeline| {
        columns(&pipeline.table(USERS), &["events_array", "events_2d", "events_total", "likes_total"])
    };
    assert_eq!(
        shown(&pipeline),
        json!([
            [[null], null, null, 1],
            [[null, null], null, null, 2],
            [[0, null, null], null, null, 2],
            [[1, 0, null, null], 1, null, 3],
            [[1], 1, 1, 1]
        ])
    );
    assert_eq!(column(&pipeline.table("summary"), "events"), json!([null, null, 0, 2]));
    assert_eq!(column(&pipeline.table("daily"), "events"), json!([null, null, 1, 1]));
    pipeline.ok("backfill --replay");
    assert_eq!(shown(&pipeline)[3], json!([[1, 0, 1, 1], 1, 3, 3]));
}

#[test]
fn a_tracked_column_added_to_a_history_is_null_before_and_makes_no_false_version() {
    let mut pipeline = Pipeline::new(
        "sources.s = { type = 'files', path = 'in', columns = { id = 'int64', plan = 'string', at = 'timestamp' } }
         sinks.warehouse = { type = 'parquet', path = 'warehouse' }
         models.t = { kind = 'history', source = 's', key = 'id', updated_at = 'at', track = ['plan'], changes_table = 'changes' }",
    );
    let record = |id, city, day| {
        json!({ "id": id, "plan": "A", "city": city, "at": format!("2026-03-0{day}T00:00:00Z") }).to_string()
    };
    pipeline.write("in/1.jsonl", lines(&[record(1, "Oslo", 1), record(2, "Rome", 1), record(3, "Bern", 1)]));
    pipeline.ok("backfill");
    pipeline.set("sources.s.columns.city", "string").set("models.t.track", "['plan', 'city']");
    assert_mentions(&pipeline.ok("check").stdout, &["city", "null before"]);
    pipeline.write("in/2.jsonl", lines(&[record(1, "Oslo", 2), record(2, "Rome", 2), record(2, "Lima", 3)]));
    pipeline.ok("backfill");
    let versions = |pipeline: &Pipeline| columns(&pipeline.table("t"), &["id", "city"]);
    assert_eq!(column(&pipeline.table("t"), "id"), json!([2, 1, 2, 3]));
    assert_eq!(versions(&pipeline).as_array().unwrap()[2..], [json!([2, "Lima"]), json!([3, null])]);
    pipeline.ok("backfill --replay");
    assert_eq!(versions(&pipeline), json!([[2, "Rome"], [1, "Oslo"], [2, "Lima"], [3, "Bern"]]));
}

#[test]
fn every_sink_gains_the_columns() {
    let change = |pipeline: &mut Pipeline| {
        pipeline
            .set("models.users.windows", "[2, 3]")
            .set("models.users.extra_columns", "['growth_state', 'last_active_date']");
        pipeline.set("models.users.summary_table", "summary").set("models.users.retention_table", "retention");
        pipeline.ok("backfill");
    };
    let mut reference = Reference::new();
    reference.add_round(1);
    change(&mut reference.1);
    assert!(reference.0.rows(USERS, true)[0].get("spent_3d").is_some());
    for store in [Kind::Bucket, Kind::Delta, Kind::Postgres, Kind::Kafka].map(Store::new) {
        let mut pipeline = into(&store);
        add_round(&pipeline, 1);
        pipeline.ok("backfill");
        change(&mut pipeline);
        for table in [USERS, "summary", "retention"] {
            assert_same_rows(
                &store.rows(table, true),
                &reference.0.rows(table, true),
                &format!("{table} in {:?}", store.kind),
            );
        }
    }
}
