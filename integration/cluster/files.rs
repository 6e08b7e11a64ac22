//! Replicas whose sources are files.

use serde_json::json;

use super::{await_published, await_rejects, await_sharing, make_cluster, replica};
use crate::support::activity::{self, FILES, USERS, like, likes_on, lines};
use crate::support::kafka::{Topic, shared_brokers};
use crate::support::tables::columns;
use crate::support::{Pipeline, eventually};
use crate::workload::Workload;

fn as_cluster(pipeline: &mut Pipeline) {
    make_cluster(pipeline);
    pipeline
        .set("cluster.brokers", shared_brokers())
        .set("state.shards", 4)
        .set("models.users.close.quiet_after", "0s");
    pipeline.set("models.users.late", "{ restate_days = 100, restate_every = '0s' }");
}

#[test]
fn files_that_come_and_grow_are_shared_out_and_survive_the_owner() {
    let mut workload = Workload { users: 200, ..Workload::small(10) };
    workload.model.begin = Some(workload.first_day);
    let (records, mut pipeline) =
        (workload.records(&mut fastrand::Rng::with_seed(4), 24_000), workload.pipeline(FILES));
    as_cluster(&mut pipeline);
    pipeline.set_clock("2026-03-11T06:00:00Z");
    workload.write(&pipeline, 1, &records[..100]);
    let mut replicas = Vec::from([0, 1].map(|disk| replica(&pipeline, disk)));
    let owner = await_sharing(&mut replicas, 4);
    workload.write(&pipeline, 2, &records[100..20_000]);
    await_published(&pipeline, &mut replicas, 20_000, "2026-03-10");

    // The last line counts once the file has been still.
    let more = Vec::from_iter(records[20_000..].iter().map(|record| record.text.as_str()));
    pipeline.append("in/1.jsonl", more.join("\n"));
    replicas.remove(owner).kill();
    await_published(&pipeline, &mut replicas, records.len(), "2026-03-10");
    let expected = workload.model.recount(&records);
    await_rejects(&pipeline, expected.rejects.len());
    expected.assert_published(&pipeline, "from files");
}

#[test]
fn dumps_are_applied_in_order_and_a_folder_that_was_written_again_is_reread() {
    let mut pipeline = Pipeline::new(&activity::config(&format!("{FILES}\non_replaced = 'reread'")));
    as_cluster(&mut pipeline);
    pipeline.set(
        "sources.plans",
        "{ type = 'files', path = 'plans', dump = true, columns = { id = 'int64', plan = 'string' } }",
    );
    pipeline.set("models.plans", "{ kind = 'history', source = 'plans', key = 'id', publish_every = '1s' }");
    pipeline.set_clock("2026-03-03T06:00:00Z");
    pipeline.write("in/2026-03-01/a.jsonl", lines(&[like("ann", "03-01"), like("bob", "03-01")]));
    pipeline.write("plans/2026-03-01.csv", "id,plan\n1,free\n2,free\n3,free\n");
    pipeline.write("plans/2026-03-02.csv", "id,plan\n1,paid\n3,free\n");
    let mut replicas = [0, 1].map(|disk| replica(&pipeline, disk));
    let is_done = |status: &serde_json::Value| {
        let (plans, users) = (&status["models"]["plans"], &status["models"][USERS]);
        plans["read"] == 5 && plans["pending_partitions"] == 0 && users["last_day"] == "2026-03-02"
    };
    pipeline.await_status(&mut replicas[0], is_done);
    let mut versions = columns(&pipeline.table("plans"), &["id", "plan", "valid_to"]).as_array().unwrap().clone();
    versions.sort_by_key(ToString::to_string);
    let ended = "2026-03-02T00:00:00Z";
    assert_eq!(json!(versions), json!([[1, "free", ended], [1, "paid", null], [2, "free", ended], [3, "free", null]]));

    pipeline.write("in/2026-03-01/a.jsonl", lines(&[like("cy", "03-01")]));
    eventually(|| {
        let found = std::panic::catch_unwind(|| likes_on(&pipeline, "03-02")).ok();
        (found == Some(json!({ "cy": [0, 1] }))).then_some(()).ok_or_else(|| super::logs(&replicas))
    });
}

#[test]
fn a_file_that_must_be_still_is_read_beside_a_topic_that_never_rests() {
    let (topic, mut pipeline) = (Topic::new(1), Pipeline::new(&activity::config(FILES)));
    as_cluster(&mut pipeline);
    pipeline.append("dayroll.toml", format!("[sources.pings]\n{}\ncolumns = {{ n = 'int64' }}", topic.source()));
    pipeline.set("models.pings", "{ kind = 'incremental', inputs = [{ source = 'pings', strategy = 'append' }] }");
    // Twice the wait for a file to be still, and its next listing.
    pipeline.set("state.checkpoint_every", "12s").write("in/0.jsonl", "");
    let mut run = replica(&pipeline, 0);
    topic.send(0, ["{\"n\":1}"]);
    pipeline.await_status(&mut run, |status| status["models"]["pings"]["read"] == 1);
    pipeline.write("in/1.jsonl.zst", zstd::encode_all(like("ann", "03-01").as_bytes(), 1).unwrap());
    pipeline.await_status(&mut run, |status| {
        topic.send(0, ["{\"n\":2}"]);
        status["models"][USERS]["read"] == 1
    });
}
