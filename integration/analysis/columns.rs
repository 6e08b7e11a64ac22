//! Extra columns, summaries, composite keys and every period equal the recount, with late events.

use std::ops::Range;

use fastrand::Rng;
use serde_json::json;

use super::on_days;
use crate::properties::{files_in_any_order_and_batching, for_each_seed};
use crate::support::activity::{FILES, USERS, await_field, from_files, like, lines};
use crate::support::eventually;
use crate::support::tables::{assert_same_rows, columns};
use crate::workload::Workload;

fn equal_the_recount(period: &'static str, seeds: Range<u64>) {
    for_each_seed(seeds, |rng, workload, context| {
        let workload = workload.with_random_analysis(rng, period);
        println!("{workload:?}");
        files_in_any_order_and_batching(rng, workload, context);
    });
}

#[test]
fn days_equal_the_recount() {
    equal_the_recount("day", 1000..1010);
}

#[test]
fn hours_equal_the_recount() {
    equal_the_recount("hour", 1100..1106);
}

#[test]
fn weeks_equal_the_recount() {
    equal_the_recount("week", 1200..1206);
}

#[test]
fn months_equal_the_recount() {
    equal_the_recount("month", 1300..1306);
}

#[test]
fn the_change_in_actives_is_new_and_resurrected_less_churned_on_every_day() {
    let (mut rng, mut workload) =
        (Rng::with_seed(1), Workload { users: 400, ..Workload::small(100) }.with_all_extras());
    workload.model.forget_after = Some(3);
    let (mut records, pipeline) = (workload.records(&mut rng, 1500), workload.pipeline(FILES));
    rng.shuffle(&mut records);
    for (name, part) in records.chunks(750).enumerate() {
        workload.write(&pipeline, name, part);
        pipeline.ok("backfill");
        for (horizon, actives) in [("daily", "dau"), ("weekly", "wau"), ("monthly", "mau")] {
            let (mut before, mut returned) = (0, 0);
            for row in pipeline.table("summary") {
                let [new, resurrected, churned] =
                    ["new", "resurrected", "churned"].map(|state| row[format!("{horizon}_{state}")].as_i64().unwrap());
                assert_eq!(row[actives], before + new + resurrected - churned, "{row}");
                (before, returned) = (row[actives].as_i64().unwrap(), returned + resurrected);
            }
            assert!(returned > 0, "nobody came back within {horizon}");
        }
    }
}

#[test]
fn lifetime_columns_outlast_the_days_that_keep_days_drops() {
    let (mut rng, workload) =
        (Rng::with_seed(2), Workload { first_day: crate::support::date("2026-01-01"), ..Workload::small(220) });
    let workload = workload.with_all_extras();
    let (records, mut pipeline) = (workload.records(&mut rng, 800), workload.pipeline(FILES));
    pipeline.set("state.keep_days", 5);
    for (name, part) in records.chunks(200).enumerate() {
        workload.write(&pipeline, name, part);
        pipeline.ok("backfill");
    }
    pipeline.fails("get users 0 --date 2026-02-01", 1, &["keep_days"]);
    workload.model.recount(&records).assert_published(&pipeline, "keep_days");
}

#[test]
fn a_late_event_from_long_ago_changes_the_totals_of_every_later_day() {
    let (mut rng, workload) =
        (Rng::with_seed(3), Workload { first_day: crate::support::date("2026-01-01"), ..Workload::small(250) });
    let workload = workload.with_all_extras();
    let (mut records, pipeline) = (workload.records(&mut rng, 500), workload.pipeline(FILES));
    let late: Vec<_> = records.drain(40..44).collect();
    workload.write(&pipeline, 1, &records);
    pipeline.ok("backfill");
    workload.write(&pipeline, 2, &late);
    // The last days first, which start from the sum that the first backfill left.
    pipeline.ok("backfill --from 2026-09-01");
    let expected = workload.model.recount(&[records, late].concat());
    let recent = |rows: &[_]| on_days(rows, "2026-09-01"..);
    assert_same_rows(&recent(&pipeline.table(USERS)), &recent(&expected.snapshots), "the last days");
    pipeline.ok("backfill");
    expected.assert_published(&pipeline, "all days");
}

#[test]
fn run_publishes_each_hour_as_it_closes_into_its_day() {
    let mut pipeline = from_files(&[like("ann", "03-01 22:10")]);
    pipeline.set("models.users.period", "hour").set("models.users.close.quiet_after", "0s");
    pipeline.set_clock("2026-03-01T23:20:00Z");
    let mut run = pipeline.start("run");
    let await_hours = |count: usize| {
        // A partition can be swapped while it is read.
        let rows = || std::panic::catch_unwind(|| pipeline.table(USERS).len()).ok();
        eventually(|| (rows() == Some(count)).then_some(()).ok_or(format!("there are {:?} rows", rows())))
    };
    await_hours(1);
    pipeline.set_clock("2026-03-02T00:20:00Z");
    await_hours(2);
    pipeline.write("in/2.jsonl", lines(&[like("ann", "03-02 00:10")]));
    await_field(&pipeline, &mut run, "read", 2);
    pipeline.set_clock("2026-03-02T01:20:00Z");
    await_hours(3);
    run.stop();
    assert_eq!(
        columns(&on_days(&pipeline.table(USERS), .."2026-03-02"), &["snapshot_hour", "likes_array"]),
        json!([["2026-03-01T22:00:00Z", [1]], ["2026-03-01T23:00:00Z", [0, 1]]])
    );
}

#[test]
fn a_replay_into_weeks_leaves_no_day_and_no_unfinished_week() {
    let mut pipeline = from_files(&["03-03", "03-04", "03-10"].map(|day| like("ann", day)));
    pipeline.set_clock("2026-03-11T12:00:00Z");
    pipeline.ok("backfill");
    pipeline.set("models.users.period", "week").ok("backfill --replay");
    assert_eq!(columns(&pipeline.table(USERS), &["snapshot_date", "likes_4w"]), json!([["2026-03-02", 2]]));
    assert_eq!(pipeline.ok("get users ann --date 2026-03-11").json()["likes_array"], json!([1, 2]));
}

#[test]
fn the_example_gives_three_tables_that_agree() {
    let pipeline = crate::support::Pipeline::example("growth.toml");
    pipeline.ok("generate --out events/generated.jsonl --events 3000 --users 100 --days 5");
    pipeline.ok("backfill");
    let last_day = |table: &str| on_days(&pipeline.table(&format!("growth/users_{table}")), "2026-11-30"..);
    let sum = |table: &str, column: &str| last_day(table).iter().map(|row| row[column].as_u64().unwrap()).sum::<u64>();
    let actives = last_day("cumulated").iter().filter(|row| row["last_active_date"] == "2026-11-30").count() as u64;
    assert!(actives > 50);
    assert_eq!([sum("summary", "dau"), sum("retention", "active")], [actives; 2]);
}
