//! Codecs, several topics, and the columns around a record.

use serde_json::json;

use super::{copied, copying};
use crate::support::kafka::Topic;

#[test]
fn every_compression_codec_is_read() {
    let (topic, codecs) = (Topic::new(1), ["gzip", "lz4", "none", "snappy", "zstd"]);
    codecs.iter().for_each(|codec| topic.send_compressed(codec, &vec![json!({ "codec": codec }).to_string(); 100]));
    let pipeline = copying(&topic.source(), "codec = 'string'");
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!(codecs.iter().flat_map(|codec| [[codec]; 100]).collect::<Vec<_>>()));
}

#[test]
fn the_key_headers_and_topic_are_columns() {
    let topic = Topic::new(1);
    topic.send_with_headers(br#"{"id":1}"#, &[("trace.id", "old"), ("trace.id", "a")], b"{}");
    topic.send_with_headers(b"", &[("other", "x")], br#"{"id":2}"#);
    topic.send_with_headers(b"not JSON", &[], b"{}");
    let columns = "id = { type = 'int64', path = ['id', '_key.id'] }, key = { type = 'string', path = '_key' }, \
                   trace = { type = 'string', path = '_headers.trace.id' }, topic = { type = 'string', path = '_topic' }";
    let pipeline = copying(&topic.source(), columns);
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([[1, r#"{"id":1}"#, "a", topic.name], [2, null, null, topic.name]]));
    assert!(pipeline.table("rejects")[0]["reason"].as_str().unwrap().starts_with("the record's key"));
}

#[test]
fn a_tombstone_deletes_where_it_has_the_key_and_is_no_record_elsewhere() {
    let topic = Topic::new(1);
    topic.send_keyed(0, "a", Some(r#"{"n":1}"#));
    topic.send_keyed(0, "b", Some(r#"{"n":2}"#));
    topic.send_keyed(0, "a", None);
    let mut pipeline = copying(&topic.source(), "id = { type = 'string', path = '_key' }, n = 'int64'");
    for key in ["id", "n"] {
        let inputs = format!("[{{ source = 's', strategy = 'merge', key = '{key}' }}]");
        pipeline.set(&format!("models.by_{key}"), format!("{{ kind = 'incremental', inputs = {inputs} }}"));
    }
    pipeline.ok("backfill");
    assert_eq!(pipeline.table("by_id"), [json!({ "id": "b", "n": 2 })]);
    assert_eq!([pipeline.counts("t"), pipeline.counts("by_n")], [[2, 1, 0, 0, 0], [2, 0, 0, 0, 1]]);
    assert!(pipeline.table("rejects")[0]["reason"].as_str().unwrap().contains("the delete lacks n"));
}

#[test]
fn several_topics_are_one_source_and_a_swap_must_be_accepted() {
    let topics = [2, 1, 1].map(Topic::new);
    let send = |n: usize| topics[n % 3].send(0, [json!({ "n": n }).to_string()]);
    let names = |chosen: &[usize]| json!(chosen.iter().map(|at| &topics[*at].name).collect::<Vec<_>>());
    let mut pipeline = copying(&topics[0].source(), "n = 'int64'");
    (0..3).for_each(send);
    pipeline.ok("backfill");
    let mut run = pipeline.set("sources.s.topic", names(&[0, 1])).start("run");
    (3..6).for_each(send);
    pipeline.await_status(&mut run, |status| status["models"]["t"]["read"] == 4 && status["sources"]["s"]["lag"] == 0);
    run.stop();
    pipeline.set("sources.s.topic", names(&[0, 2])).fails("backfill", 1, &[&topics[1].name, "--accept-gap"]);
    pipeline.ok(&format!("backfill --accept-gap {}", topics[2].name));
    assert_eq!(copied(&pipeline), json!([[0], [1], [2], [3], [4], [5]]));
    pipeline.fails("backfill --replay", 1, &["no longer read"]);
}
