//! A bad record becomes a reject with its reason. Input that is bad as a whole publishes nothing.

use serde_json::{Value, json};

use crate::support::activity::{USERS, await_field, await_waiting_for, from_files, like, likes_on, lines};
use crate::support::tables::{column, columns};
use crate::support::{Pipeline, assert_mentions};

/// Each record must be one reject, whose reason has the phrase, and must leave no trace in the tables.
#[track_caller]
fn assert_rejected(cases: &[(&[u8], &str)]) -> Vec<Value> {
    let mut pipeline = from_files(&[like("ab", "03-01")]);
    cases.iter().for_each(|(record, _)| pipeline.append("in/1.jsonl", [record, &b"\n"[..]].concat()));
    pipeline.append("in/1.jsonl", lines(&[like("ab", "03-01")]));
    pipeline.set("max_reject_ratio", 1).ok("backfill");
    assert_eq!(columns(&pipeline.table(USERS), &["user", "likes_array"]), json!([["ab", [2]]]));
    assert_eq!(pipeline.counts(USERS), [2, 0, 0, 0, cases.len() as u64]);
    let rejects = pipeline.table("rejects");
    assert_eq!(column(&rejects, "position"), (2..cases.len() + 2).collect::<Value>());
    for (reject, (_, phrase)) in rejects.iter().zip(cases) {
        assert_mentions(reject["reason"].as_str().unwrap(), &[phrase]);
    }
    rejects
}

fn with_extra(value: &str) -> String {
    like("ab", "03-01").replacen('{', &format!("{{\"extra\":{value},"), 1)
}

fn padded_to(bytes: usize) -> String {
    with_extra(&format!("\"{}\"", "x".repeat(bytes - with_extra("\"\"").len())))
}

fn nested(depth: usize) -> String {
    with_extra(&("[".repeat(depth) + &"]".repeat(depth)))
}

#[test]
fn values_that_no_warehouse_could_store_are_rejected_before_they_touch_state() {
    let mut rng = fastrand::Rng::with_seed(1);
    let long_key: String = (0..4000).map(|_| rng.alphanumeric()).collect();
    let records = [like("a\0b", "03-01"), like(&long_key, "03-01"), like("ab", "+10013-03-01T12:00:00Z")];
    let rejects = assert_rejected(&[
        (records[0].as_bytes(), "NUL"),
        (records[1].as_bytes(), "limit is 1024"),
        (records[2].as_bytes(), "column at"),
    ]);
    assert_eq!(column(&rejects, "payload"), json!(records));
}

#[test]
fn malformed_records_are_rejected_with_their_reasons() {
    let rejects = assert_rejected(&[
        (b"{\"user\":\"a\xffb\0\"}", "not UTF-8"),
        (br#"{"user":"ab","at":"2026-03-01"#, "not valid JSON"),
        (br#"{"user":"ab","at":"2026-03-01"} {"#, "not valid JSON"),
        (br#"["ab","2026-03-01"]"#, "not an array"),
        (br#"{"user":{"id":"ab"},"at":"2026-03-01"}"#, "column user"),
        (br#"{"user":"ab"}"#, "no time"),
        (br#"{"user":"ab","at":"2026-02-30T12:00:00Z"}"#, "column at"),
        (br#"{"user":"ab","at":1772366400}"#, "`format`"),
        (br#"{"user":"ab","at":"03/04/2026"}"#, "`format`"),
    ]);
    assert_eq!(rejects[0]["payload"], r#"{"user":"a\xffb\x00"}"#);
}

#[test]
fn records_just_over_a_limit_are_rejected() {
    assert_rejected(&[
        (padded_to((4 << 20) + 1).as_bytes(), "4 MiB"),
        (padded_to(9 << 20).as_bytes(), "4 MiB"),
        (like(&("é".repeat(512) + "x"), "03-01").as_bytes(), "1025 bytes"),
        (nested(250).as_bytes(), "limit"),
        (nested(1_000_000).as_bytes(), "limit"),
    ]);
}

#[test]
fn records_at_a_limit_are_accepted() {
    let key = "é".repeat(512);
    let pipeline = from_files(&[padded_to(4 << 20), nested(200), like(&key, "03-01")]);
    pipeline.ok("backfill");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ab": [2], key: [1] }));
}

#[test]
fn a_key_is_one_user_however_it_is_spelled_and_wherever_it_lies() {
    let events = [r#""user":42"#, r#""user":"42""#, r#""guest":{"id":42}"#, r#""user":null"#, r#""user":"""#];
    for (of, key) in [("int64", json!(42)), ("string", json!("42"))] {
        let mut pipeline = from_files(&events.map(|user| format!(r#"{{{user},"action":"like","at":1772366400000}}"#)));
        pipeline.set("sources.events.columns.user", format!("{{ type = '{of}', path = ['user', 'guest.id'] }}"));
        pipeline.set("sources.events.columns.at", "{ type = 'timestamp', format = 'epoch_millis' }").ok("backfill");
        assert_eq!(
            columns(&pipeline.table(USERS), &["snapshot_date", "user", "likes_array"]),
            json!([["2026-03-01", key, [3]]])
        );
        assert_eq!(pipeline.counts(USERS), [3, 0, 2, 0, 0]);
    }
}

fn with_bad_records(good: usize, bad: usize) -> Pipeline {
    from_files(&[vec![like("ann", "03-01"); good], vec![like("ann", "never"); bad]].concat())
}

#[test]
fn a_backfill_commits_nothing_when_over_max_reject_ratio_is_rejected() {
    with_bad_records(50, 50).ok("backfill");

    let mut pipeline = with_bad_records(49, 51);
    pipeline.fails("backfill", 1, &["51 of 100", "max_reject_ratio", "line 50", "never"]);
    assert_eq!(pipeline.counts(USERS), [0; 5]);
    assert!(pipeline.table(USERS).is_empty() && pipeline.table("rejects").is_empty());

    let accepting = pipeline.fork();
    accepting.ok("backfill --accept-bad-input");
    pipeline.set("max_reject_ratio", 0.6).ok("backfill");
    for pipeline in [pipeline, accepting] {
        assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [49] }));
        assert_eq!(pipeline.table("rejects").len(), 51);
    }
}

#[test]
fn a_misspelled_column_is_named_and_can_be_mended_without_a_replay() {
    for (column, of) in [("user", "string"), ("action", "string")] {
        let (mut pipeline, key) = (with_bad_records(20, 0), format!("sources.events.columns.{column}"));
        pipeline.set(&key, format!("{{ type = '{of}', path = 'typo' }}"));
        pipeline.fails("backfill", 1, &[&format!("column {column} is in none of 20 records")]);
        assert_eq!(pipeline.partitions(USERS), [""; 0]);
        pipeline.unset(&key).ok("backfill");
        assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [20] }));
    }
}

#[test]
fn run_holds_publishing_after_bad_input_until_it_is_told_to_go_on() {
    let mut pipeline = with_bad_records(100, 900);
    pipeline.set("models.users.close.quiet_after", "0s").set_clock("2026-03-02T12:00:00Z");
    let mut run = pipeline.start("run");
    await_waiting_for(&pipeline, &mut run, "dayroll resume");
    run.kill();
    pipeline.fails("backfill", 1, &["held", "dayroll resume"]);
    assert_mentions(&pipeline.ok("status").stdout, &["held", "900 of 1000"]);

    let stopped = pipeline.fork();
    stopped.ok("resume");
    stopped.ok("backfill");

    let mut run = pipeline.start("run");
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-02 11:00")]));
    assert_eq!(await_field(&pipeline, &mut run, "read", 1001)["last_day"], Value::Null);
    assert_mentions(&pipeline.http_get("/metrics").1, &["dayroll_publishing_held{source=\"events\"} 1"]);
    pipeline.fails("backfill --from 2026-03-01", 1, &["held"]);
    assert_mentions(&pipeline.ok("resume").stdout, &["goes on"]);
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    run.stop();
    for pipeline in [pipeline, stopped] {
        assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [100] }));
        assert_eq!(pipeline.table("rejects").len(), 900);
    }
}
