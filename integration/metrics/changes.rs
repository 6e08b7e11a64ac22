//! What comes from the state after a change or an import, and what is null.

use fastrand::Rng;
use serde_json::{Value, json};

use super::properties::long_life;
use crate::analysis::on_days;
use crate::metric_recount::{OUTPUTS, one_of_each};
use crate::support::activity::{FILES, USERS, daily_likes, from_files, lines};
use crate::support::assert_mentions;
use crate::support::tables::{assert_same_rows, columns};
use crate::workload::Workload;

#[test]
fn outputs_windows_and_tests_come_from_the_state_alone() {
    let (mut rng, mut workload) =
        (Rng::with_seed(1), Workload { users: 3, ..Workload::small(110) }.with_metrics(one_of_each()));
    (workload.model.length, workload.model.has_summaries) = (2, true);
    let test = workload.model.more_metrics.pop().unwrap();
    workload.model.more_metrics.iter_mut().for_each(|metric| metric.outputs = Some(vec!["last_date"]));
    let (records, pipeline) = (workload.records(&mut rng, 300), workload.pipeline(FILES));
    workload.write(&pipeline, 1, &records);
    pipeline.ok("backfill");
    pipeline.remove("in");
    workload.model.more_metrics.push(test);
    for most in [1, 2] {
        let metrics = &mut workload.model.more_metrics;
        metrics.iter_mut().for_each(|metric| metric.choose_outputs(&mut rng));
        metrics[0].outputs = Some(OUTPUTS.into());
        metrics.last_mut().unwrap().when.as_mut().unwrap().1 = [most, most];
        pipeline.write("dayroll.toml", workload.config(FILES));
        let expected = workload.model.recount(&records);
        let last = expected.snapshots.iter().rfind(|row| row["user"] == 0).unwrap();
        assert_same_rows(&[pipeline.ok("get users 0").json()], std::slice::from_ref(last), "before the change is made");
        pipeline.ok("backfill");
        expected.assert_published(&pipeline, &format!("change {most}"));
    }
}

#[test]
fn new_outputs_reach_into_dropped_days_and_a_new_test_is_null_where_it_would() {
    let (mut workload, records) = long_life(&mut Rng::with_seed(3));
    let wanted = workload.model.more_metrics.clone();
    workload.model.more_metrics.iter_mut().for_each(|metric| metric.outputs = Some(vec!["bits"]));
    workload.model.more_metrics.pop();
    let mut pipeline = workload.pipeline(FILES);
    workload.write(&pipeline, 1, &records[..700]);
    pipeline.set("state.keep_days", 3).ok("backfill");
    workload.model.more_metrics = wanted;
    pipeline.write("dayroll.toml", workload.config(FILES));
    for (name, part) in [(2, 700..800), (3, 800..900)] {
        workload.write(&pipeline, name, &records[part]);
        pipeline.ok("backfill");
    }
    let mut expected = on_days(&workload.model.recount(&records).snapshots, "2026-05-15"..);
    expected.iter_mut().for_each(|row| (row["narrow_total"], row["narrow_first_date"]) = (Value::Null, Value::Null));
    assert_same_rows(&on_days(&pipeline.table(USERS), "2026-05-15"..), &expected, "after the change");
}

#[test]
fn what_is_added_is_null_until_it_can_be_known() {
    let mut pipeline = from_files(&daily_likes("ann", "2026-03-01", "2026-03-02"));
    pipeline
        .set("models.users.windows", "[2]")
        .set("models.users.metrics", "[{ name = 'paid', agg = 'sum', of = '0' }]");
    pipeline.ok("backfill");
    pipeline.set(
        "models.users.metrics",
        "[{ name = 'paid', agg = 'sum', of = '0', outputs = ['total', 'days'] },
          { name = 'events', outputs = ['streak', 'first_date', 'last_date'] },
          { name = 'busy', when = 'events > 0', outputs = ['windows', 'total'] },
          { name = 'recent', agg = 'last_k', of = 'action', k = 2 }, { name = 'opener', agg = 'first', of = 'action' }]",
    );
    assert_mentions(&pipeline.ok("check").stdout, &["the days on which paid occurred are known from 2026-03-03"]);
    let later = [daily_likes("ann", "2026-03-03", "2026-03-03"), daily_likes("ann", "2026-03-05", "2026-03-06")];
    pipeline.write("in/2.jsonl", lines(&later.concat()));
    pipeline.ok("backfill");
    let names = [
        "paid_total",
        "paid_days_2d",
        "events_streak",
        "events_first_date",
        "events_last_date",
        "busy_2d",
        "busy_total",
        "recent",
        "opener",
    ];
    assert_eq!(
        columns(&pipeline.table(USERS)[1..], &names),
        json!([
            [0, null, null, null, null, null, null, null, null],
            [0, null, null, null, "2026-03-03", null, null, null, null],
            [0, 1, 0, null, "2026-03-03", 1, null, null, null],
            [0, 1, 1, null, "2026-03-05", 1, null, ["like", "like"], null],
            [0, 2, 2, null, "2026-03-06", 2, null, ["like", "like"], null],
        ])
    );
    pipeline.ok("backfill --replay");
    assert_eq!(
        columns(&pipeline.table(USERS)[2..3], &names),
        json!([[0, 2, 3, "2026-03-01", "2026-03-03", 2, 3, ["like", "like"], "like"]])
    );
}

#[test]
fn an_import_gives_no_wrong_value_and_keeps_what_its_columns_say() {
    let (mut workload, records) = long_life(&mut Rng::with_seed(4));
    workload.model.extras = vec!["last_active_date"];
    let (old, pipeline) = (workload.pipeline(FILES), workload.pipeline(FILES));
    workload.write(&old, 1, &records);
    old.ok("backfill --from 2026-05-10 --to 2026-05-10");
    workload.write(&pipeline, 1, &records);
    let said = pipeline.ok(&format!("import users {}", old.path("warehouse/users/snapshot_date=2026-05-10").display()));
    assert_mentions(&said.stdout, &["unknown: avg before 2026-05-11"]);
    let (found, all) = (pipeline.table(USERS), workload.model.recount(&records).snapshots);
    assert_eq!(found.len(), on_days(&all, "2026-05-11"..).len());
    for row in found {
        let expected =
            all.iter().find(|other| ["user", "snapshot_date"].iter().all(|name| row[name] == other[name])).unwrap();
        let is_early = row["snapshot_date"].as_str() < Some("2026-05-17");
        for (column, value) in row.as_object().unwrap().iter().filter(|(column, value)| expected[column] != **value) {
            let lost_totals = ["avg", "percentile", "mode", "last_k", "count_distinct", "approx_distinct", "kinds"];
            let may_be_unknown = column.ends_with("_bits")
                || (is_early && ["_7d", "_array"].iter().any(|end| column.ends_with(end)))
                || lost_totals.iter().any(|name| *column == format!("{name}_total"))
                || ["kinds_latest", "last_k_latest"].contains(&&column[..]);
            let is_unknown = value.is_null() || *value == json!([expected[column][0], null]);
            assert!(may_be_unknown && is_unknown, "{column} is {value}, and not {}, in {row}", expected[column]);
        }
    }
}
