//! Versions from change streams and from dumps.

use serde_json::{Value, json};

use super::{at, json_lines, load, pipeline, shown};
use crate::support::Pipeline;
use crate::support::tables::{column, columns, contents};

const VERSION: [&str; 3] = ["valid_from", "valid_to", "plan"];

fn stream(settings: &str) -> Pipeline {
    let source = "columns = { id = 'int64', plan = 'string', seen = 'int64', gone = 'bool', at = 'timestamp' }";
    let model = "kind = 'history'\nsource = 's'\nkey = 'id'\nupdated_at = 'at'\ntrack = ['plan']\ndelete_when = 'gone'";
    pipeline(source, &format!("{model}\n{settings}"))
}

fn change(plan: impl Into<Value>, time: &str) -> Value {
    json!({ "id": 1, "plan": plan.into(), "at": at(time) })
}

fn dumps(settings: &str) -> Pipeline {
    let source = "dump = true\ncolumns = { id = 'int64', plan = 'string', at = 'timestamp' }";
    pipeline(source, &format!("kind = 'history'\nsource = 's'\nkey = 'id'\ntrack = ['plan']\n{settings}"))
}

#[test]
fn late_and_repeated_changes_give_one_history_however_they_are_batched() {
    let records = [change("A", "10:00"), change("C", "12:00"), change("B", "11:00"), change("C", "12:00")];
    for size in 1..=4 {
        let pipeline = stream("");
        records
            .chunks(size)
            .enumerate()
            .for_each(|(at, batch)| load(&pipeline, &format!("{at}.jsonl"), &json_lines(batch)));
        assert_eq!(
            shown(&pipeline, &VERSION),
            json!([["10:00", "11:00", "A"], ["11:00", "12:00", "B"], ["12:00", null, "C"]])
        );
        assert_eq!(pipeline.partitions("t"), ["2026-03-01", "9999-12-31"]);
    }
}

#[test]
fn a_record_that_changed_nothing_counts_once_a_late_one_lies_before_it() {
    let pipeline = stream("");
    load(&pipeline, "1.jsonl", &json_lines(&[change("A", "10:00")]));
    let files = contents(&pipeline.path("warehouse/t"));
    load(&pipeline, "2.jsonl", &json!({ "id": 1, "plan": "A", "seen": 5, "at": at("12:00") }).to_string());
    assert!(contents(&pipeline.path("warehouse/t")) == files);
    load(&pipeline, "3.jsonl", &json_lines(&[change("B", "11:00")]));
    assert_eq!(
        shown(&pipeline, &VERSION),
        json!([["10:00", "11:00", "A"], ["11:00", "12:00", "B"], ["12:00", null, "A"]])
    );
}

#[test]
fn null_differs_from_any_value_and_the_changes_table_has_both_sides() {
    let pipeline = stream("changes_table = 'changes'");
    load(&pipeline, "1.jsonl", &json_lines(&[change((), "10:00"), change("x", "11:00"), change((), "12:00")]));
    assert_eq!(
        shown(&pipeline, &VERSION),
        json!([["10:00", "11:00", null], ["11:00", "12:00", "x"], ["12:00", null, null]])
    );
    assert_eq!(
        columns(&pipeline.table("changes"), &["changed_at", "changed_columns", "plan_before", "plan_after"]),
        json!([[at("11:00"), ["plan"], null, "x"], [at("12:00"), ["plan"], "x", null]])
    );
}

#[test]
fn each_mode_of_deletes_shows_a_gap_in_its_own_way() {
    let gone = json!({ "id": 1, "gone": true, "at": at("11:00") });
    let records = json_lines(&[change("A", "10:00"), gone, change("A", "12:00")]);
    let [close, ignore, new_record] =
        ["close", "ignore", "new_record"].map(|mode| stream(&format!("deletes = '{mode}'")));
    [&close, &ignore, &new_record].into_iter().for_each(|pipeline| load(pipeline, "1.jsonl", &records));
    assert_eq!(shown(&close, &VERSION), json!([["10:00", "11:00", "A"], ["12:00", null, "A"]]));
    assert_eq!(shown(&ignore, &VERSION), json!([["10:00", null, "A"]]));
    assert_eq!(
        shown(&new_record, &["valid_from", "plan", "is_deleted"]),
        json!([["10:00", "A", false], ["11:00", "A", true], ["12:00", "A", false]])
    );
}

#[test]
fn dbt_names_are_those_of_a_dbt_snapshot() {
    let pipeline = stream("column_names = 'dbt'\ndeletes = 'new_record'");
    load(&pipeline, "1.jsonl", &json_lines(&[change("A", "10:00"), change("B", "11:00")]));
    assert_eq!(
        shown(&pipeline, &["dbt_valid_from", "dbt_valid_to", "dbt_updated_at", "dbt_is_deleted"]),
        json!([["10:00", "11:00", "10:00", "False"], ["11:00", null, "11:00", "False"]])
    );
    let ids = column(&pipeline.table("t"), "dbt_scd_id");
    assert!(ids[0] != ids[1] && ids[0].as_str().unwrap().len() == 32);
}

#[test]
fn a_change_beyond_the_horizon_is_a_reject_that_keeps_its_values() {
    let pipeline = stream("horizon = '1h'");
    load(&pipeline, "1.jsonl", &json_lines(&[change("A", "08:00"), change("B", "10:00"), change("C", "12:00")]));
    load(&pipeline, "2.jsonl", &json_lines(&[change("too late", "09:00"), change("late", "11:30")]));
    assert_eq!(
        shown(&pipeline, &["valid_from", "plan"]),
        json!([["08:00", "A"], ["10:00", "B"], ["11:30", "late"], ["12:00", "C"]])
    );
    assert_eq!(pipeline.counts("t"), [4, 0, 0, 0, 1]);
    crate::support::assert_mentions(&pipeline.table("rejects")[0].to_string(), &["horizon", "too late", "2.jsonl"]);
}

#[test]
fn a_row_that_comes_back_with_its_old_time_is_live_from_when_it_came_back() {
    let pipeline = dumps("updated_at = 'at'");
    let (others, row) = ("id,plan,at\n2,x,2026-03-01\n3,x,2026-03-01", "\n1,A,2026-03-01T09:00Z");
    for (hour, row) in [(10, row), (11, ""), (12, ""), (13, row)] {
        load(&pipeline, &format!("2026-03-01T{hour}-00.csv"), &format!("{others}{row}"));
    }
    let rows = shown(&pipeline, &["id", "valid_from", "valid_to"]);
    assert_eq!(
        rows.as_array().unwrap()[..3],
        [json!([1, "09:00", "11:00"]), json!([1, "13:00", null]), json!([2, "00:00", null])]
    );
}

#[test]
fn an_empty_or_truncated_dump_is_refused_until_it_is_replaced_or_accepted() {
    let (pipeline, whole) = (dumps(""), "id,plan\n1,A\n2,A\n3,A");
    load(&pipeline, "2026-03-01.csv", whole);
    let rows = pipeline.table("t");
    for broken in ["", "id,plan\n", "id,plan\n1,B\n"] {
        pipeline.write("in/2026-03-02.csv", broken);
        pipeline.fails("backfill", 1, &["2026-03-02.csv", "max_delete_ratio"]);
        assert_eq!((pipeline.table("t"), pipeline.counts("t")), (rows.clone(), [3, 0, 0, 0, 0]));
    }
    let accepted = pipeline.fork();
    load(&pipeline, "2026-03-02.csv", whole);
    assert_eq!(pipeline.table("t"), rows);
    accepted.ok("backfill --accept-bad-input");
    assert_eq!(
        column(&accepted.table("t"), "valid_to_date"),
        json!(["2026-03-02", "2026-03-02", "2026-03-02", "9999-12-31"])
    );
}

#[test]
fn an_overwritten_file_is_a_new_dump_and_a_rejected_row_is_no_delete() {
    let pipeline = dumps("");
    pipeline.set_clock(&at("10:00"));
    load(&pipeline, "all.csv", "id,plan,at\n1,A,\n2,A,\n3,A,\n4,A,");
    pipeline.set_clock("2026-03-02T10:00:00Z");
    load(&pipeline, "all.csv", "id,plan,at\n1,B,\n2,B,never\n3,A,");
    assert_eq!(
        shown(&pipeline, &["id", "plan", "valid_to_date"]),
        json!([
            [1, "A", "2026-03-02"],
            [1, "B", "9999-12-31"],
            [2, "A", "9999-12-31"],
            [3, "A", "9999-12-31"],
            [4, "A", "2026-03-02"]
        ])
    );
}

#[test]
fn a_replay_that_would_give_all_versions_one_time_must_be_forced() {
    let pipeline =
        pipeline("columns = { id = 'int64', plan = 'string' }", "kind = 'history'\nsource = 's'\nkey = 'id'");
    load(&pipeline, "plans.csv", "id,plan\n1,A");
    pipeline.append("in/plans.csv", "1,B\n");
    pipeline.ok("backfill");
    pipeline.fails("backfill --replay", 1, &["plans.csv has no date", "--force"]);
    assert_eq!(shown(&pipeline, &["plan"]), json!([["A"], ["B"]]));
    assert!(pipeline.ok("backfill --replay --force").stderr.contains("plans.csv has no date"));
    assert_eq!(shown(&pipeline, &["plan"]), json!([["B"]]));
}

#[test]
fn dumps_give_the_same_history_in_any_order() {
    let days =
        [("2026-03-01.csv", "1,A\n2,A\n3,A"), ("2026-03-02.csv", "1,B\n3,A"), ("2026-03-03.csv", "1,A\n2,A\n3,A\n4,A")];
    let tables = [[0, 1, 2], [2, 0, 1], [1, 2, 0]].map(|order| {
        let pipeline = dumps("");
        order.into_iter().for_each(|at| load(&pipeline, days[at].0, &format!("id,plan\n{}", days[at].1)));
        pipeline.table("t")
    });
    assert!(tables[0].len() == 7 && tables[1] == tables[0] && tables[2] == tables[0], "{tables:#?}");
}
