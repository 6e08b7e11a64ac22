//! Files that grow, move, vanish or change between and during runs.

use serde_json::json;

use crate::support::activity::{FILES, USERS, await_field, config, from_files, like, likes_on, lines};
use crate::support::tables::{column, columns};
use crate::support::{Pipeline, assert_mentions};

#[test]
fn a_grown_file_is_read_on_and_a_renamed_or_gone_one_is_not_read_again() {
    let pipeline = from_files(&[like("ann", "03-01")]);
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-01")]));
    pipeline.ok("backfill");
    assert_mentions(&pipeline.ok("backfill").stdout, &["read 0 records", "wrote nothing"]);

    pipeline.append("in/1.jsonl", lines(&[like("ann", "03-01 13:00")]));
    assert_mentions(&pipeline.ok("backfill").stdout, &["read 1 record"]);

    // As a log is rotated: it gets a last line and a new name, and a new file takes the old name.
    pipeline.append("in/1.jsonl", lines(&[like("ann", "03-01 14:00")]));
    std::fs::rename(pipeline.path("in/1.jsonl"), pipeline.path("in/old.jsonl")).unwrap();
    pipeline.write("in/1.jsonl", lines(&[like("cy", "03-01")]));
    pipeline.remove("in/2.jsonl");
    pipeline.ok("backfill");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [3], "bob": [1], "cy": [1] }));
    assert_eq!(pipeline.counts(USERS), [5, 0, 0, 0, 0]);
}

#[test]
fn the_same_records_under_another_date_are_new_unless_the_file_was_moved() {
    let (pipeline, rows) = (half_written_purchase(), "user,shop,items\n858,22,5\n");
    pipeline.write("in/2026-03-01.csv", rows);
    pipeline.ok("backfill");
    pipeline.remove("in/2026-03-01.csv");
    pipeline.write("in/2026-03-02.csv", rows);
    pipeline.write("in/2026-03-03.csv", format!("{rows}858,22,1\n"));
    pipeline.ok("backfill");
    std::fs::rename(pipeline.path("in/2026-03-03.csv"), pipeline.path("in/2026-03-04.csv")).unwrap();
    pipeline.ok("backfill");
    assert_eq!(pipeline.ok("get users 858").json()["items_array"], json!([6, 5, 5]));
}

#[test]
fn a_file_that_changed_stops_the_run_and_is_named() {
    let events = vec![like("ann", "03-01"); 500];
    let mut edited = events.clone();
    edited[250] = like("bob", "03-01");
    for (changed, likes) in [(&edited[..], json!({ "ann": [499], "bob": [1] })), (&events[..3], json!({ "ann": [3] }))]
    {
        let pipeline = from_files(&events);
        pipeline.ok("backfill");
        pipeline.write("in/1.jsonl", lines(changed));
        for command in ["backfill", "run", "check"] {
            pipeline.fails(command, 1, &["1.jsonl has changed", "--replay --force"]);
        }
        assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [500] }));
        pipeline.ok("backfill --replay --force");
        assert_eq!(likes_on(&pipeline, "03-01"), likes);
    }
}

fn half_written_purchase() -> Pipeline {
    let mut pipeline = Pipeline::new(&config(FILES));
    pipeline
        .set("sources.events.columns", "{ user = 'string', items = 'int64' }")
        .set("models.users.event_time", "_time");
    pipeline.set("models.users.metrics", "[{ name = 'items', agg = 'sum', of = 'items' }]");
    pipeline.write("in/2026-03-01.csv", "user,shop,items\n858,22,5\n859,22,1");
    pipeline
}

#[test]
fn a_last_line_that_grows_after_a_backfill_counted_it_is_reported() {
    let pipeline = half_written_purchase();
    pipeline.ok("backfill");
    assert_eq!(column(&pipeline.table(USERS), "items_array"), json!([[5], [1]]));
    pipeline.append("in/2026-03-01.csv", "2\n");
    pipeline.fails("backfill", 1, &["2026-03-01.csv", "line 3", "cut short", "backfill --replay"]);
    pipeline.ok("backfill --replay");
    assert_eq!(column(&pipeline.table(USERS), "items_array"), json!([[5], [12]]));
}

#[test]
fn run_takes_a_last_line_without_a_newline_only_once_the_file_is_still() {
    let mut pipeline = half_written_purchase();
    pipeline.set("models.users.close.quiet_after", "0s").set_clock("2026-03-02T12:00:00Z");
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "read", 1);
    pipeline.append("in/2026-03-01.csv", "2");
    await_field(&pipeline, &mut run, "read", 2);
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    await_field(&pipeline, &mut run, "stale_days", json!([]));
    assert_eq!(column(&pipeline.table(USERS), "items_array"), json!([[5], [12]]));
}

#[test]
fn a_path_is_a_file_a_folder_or_a_glob() {
    for (path, users) in [
        ("in/a/1.jsonl", json!(["a1"])),
        ("in/a", json!(["a1", "a2"])),
        ("in/*/1.jsonl", json!(["a1", "b1"])),
        ("in/**/*.jsonl", json!(["a1", "b1", "top"])),
    ] {
        let mut pipeline = from_files(&[like("top", "03-01")]);
        for (name, user) in
            [("a/1.jsonl", "a1"), ("b/1.jsonl", "b1"), ("a/.2.jsonl", "hidden"), ("a/3.jsonl.tmp", "draft")]
        {
            pipeline.write(&format!("in/{name}"), lines(&[like(user, "03-01")]));
        }
        pipeline.write("in/a/2.csv", "at,user,action\n2026-03-01 12:00:00,a2,like\n");
        pipeline.set("sources.events.path", path).ok("backfill");
        assert_eq!(column(&pipeline.table(USERS), "user"), users, "{path}");
    }
}

#[test]
fn a_path_without_files_and_a_file_of_unknown_format_are_errors() {
    let mut pipeline = Pipeline::new(&config(FILES));
    pipeline.fails("backfill", 1, &["nothing to read"]);
    pipeline.write("in/events.log", lines(&[like("ann", "03-01")]));
    pipeline.fails("backfill", 1, &["events.log", "`format`"]);
    pipeline.set("sources.events.format", "json").ok("backfill");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1] }));
}

#[test]
fn csv_from_a_spreadsheet_is_read_cell_for_cell() {
    let pipeline = Pipeline::new(&config(FILES));
    let rows = [
        "\u{feff}user,note,action,at",
        "\"a, \"\"b\"\"\",\"two\r\nlines\",like,2026-03-01",
        ",,like,2026-03-01",
        "short,row",
        "",
    ];
    pipeline.write("in/1.csv", rows.join("\r\n"));
    pipeline.ok("backfill");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "a, \"b\"": [1] }));
    assert_eq!(pipeline.counts(USERS), [1, 0, 1, 0, 1]);
    assert_eq!(
        columns(&pipeline.table("rejects"), &["origin", "position", "payload"]),
        json!([["1.csv", 5, "short,row"]])
    );
}
