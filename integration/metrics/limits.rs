//! A state that grows past its limit is null and counted, and only while a window holds too much.

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value, json};

use crate::support::activity::{USERS, from_files, lines, time};
use crate::support::assert_mentions;
use crate::support::tables::{column, contents};

/// Events of one user whose actions are these numbers.
fn events(day: &str, actions: std::ops::Range<u32>) -> String {
    let at = time(day);
    lines(&Vec::from_iter(actions.map(|action| format!(r#"{{"user":"ann","action":"{action}","at":"{at}"}}"#))))
}

#[test]
fn a_mode_of_too_many_values_is_null_in_any_order() {
    // Each is 4,000 bytes as a cell, and so counts as 125 of the million.
    let of = format!("'{}' || action", "x".repeat(3993));
    let metric =
        format!("[{{ name = 'm', agg = 'mode', of = \"{of}\", windows = [1, 2], outputs = ['windows', 'total'] }}]");
    let files = [events("03-01", 1000..9000), events("03-02", 8999..9001), events("03-04", 1000..1001)];
    let mut pipeline = from_files(&[]);
    pipeline.set("models.users.metrics", metric).unset("state.checkpoint_every");
    files.iter().enumerate().for_each(|(name, file)| pipeline.write(&format!("in/{name}.jsonl"), file));
    assert_mentions(&pipeline.ok("backfill").stderr, &["do not fit their type or limit"]);
    let ends = |pipeline: &crate::support::Pipeline, name: &str| {
        let end = |value: &Value| json!(value.as_str().map(|text| text[3993..].parse::<u32>().unwrap()));
        Value::from_iter(column(&pipeline.table(USERS), name).as_array().unwrap().iter().map(end))
    };
    assert_eq!(ends(&pipeline, "m_1d"), json!([8999, 9000, null, 1000]));
    assert_eq!(ends(&pipeline, "m_2d"), json!([8999, null, 9000, 1000]));
    assert_eq!(ends(&pipeline, "m_total"), json!([8999, null, null, null]));
    assert_eq!(pipeline.status()["models"][USERS]["overflowed_sums"], 4);

    // A late value takes the first day itself past the limit.
    pipeline.write("in/late.jsonl", events("03-01", 9500..9501));
    pipeline.ok("backfill");
    assert_eq!(ends(&pipeline, "m_1d"), json!([null, 9000, null, 1000]));
    assert_eq!(ends(&pipeline, "m_2d"), json!([null, null, 9000, 1000]));
    assert_eq!(pipeline.counts(USERS), [8004, 0, 0, 0, 0]);
}

#[test]
fn a_map_of_too_many_texts_is_null() {
    let mut pipeline = from_files(&[]);
    pipeline.write("in/2.jsonl", events("03-01", 0..100_001) + &events("03-02", 7..8) + &events("03-03", 7..9));
    pipeline
        .set("models.users.metrics", "[{ name = 'm', by = 'action', windows = [2], outputs = ['windows', 'latest'] }]");
    pipeline.unset("state.checkpoint_every").ok("backfill");
    assert_eq!(column(&pipeline.table(USERS), "m_2d"), json!([null, null, { "7": 2, "8": 1 }]));
    assert_eq!(column(&pipeline.table(USERS), "m_latest"), json!([null, { "7": 1 }, { "7": 1, "8": 1 }]));
    // Three in the snapshots, and one in the daily table.
    assert_eq!(pipeline.status()["models"][USERS]["overflowed_sums"], 4);
}

#[test]
fn a_long_text_is_a_reject_only_where_it_would_be_published() {
    let long = json!({ "user": "ann", "action": "x".repeat(5000), "at": time("03-01") }).to_string();
    for (metric, rejected) in [
        ("agg = 'count_distinct', of = 'action'", 0),
        ("by = 'action'", 1),
        ("agg = 'last_k', k = 1, of = 'action'", 1),
    ] {
        let mut pipeline = from_files(std::slice::from_ref(&long));
        pipeline.write("in/2.jsonl", events("03-01", 0..30));
        pipeline.set("models.users.metrics", format!("[{{ name = 'm', {metric} }}]")).ok("backfill");
        assert_eq!(pipeline.counts(USERS), [31 - rejected, 0, 0, 0, rejected], "{metric}");
    }
}

#[test]
fn one_hot_key_does_not_shrink_the_row_groups_of_the_others() {
    let event = |user: u32, action: u32| format!(r#"{{"user":"{user}","action":"{action}","at":"2026-03-01"}}"#);
    let mut pipeline = from_files(&Vec::from_iter((1..3000).map(|user| event(user, 0))));
    // This key's bucket is among those that are sampled for the size of a row.
    pipeline.write("in/2.jsonl", lines(&Vec::from_iter((1..2000).map(|action| event(1, action)))));
    let of = format!("'{}' || nullif(action, '0')", "x".repeat(3990));
    pipeline.set("models.users.metrics", format!("[{{ name = 'm', agg = 'mode', of = \"{of}\" }}]"));
    pipeline.unset("state.checkpoint_every").set("state.shards", 1).set("state.memory", "256MiB").ok("backfill");
    let files = contents(&pipeline.path("warehouse/users")).into_keys();
    let files = files.filter(|path| path.extension().is_some_and(|extension| extension == "parquet"));
    let groups = |path| SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap().num_row_groups();
    assert_eq!(files.map(groups).sum::<usize>(), 1);
}
