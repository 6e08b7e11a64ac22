//! Paths into lists and into texts, and `unnest`, in every format that has them.

use serde_json::{Value, json};

use super::{copied, copying, copying_lines};
use crate::cluster::{await_sharing, make_cluster, replica};
use crate::support::activity::FILES;
use crate::support::kafka::Topic;
use crate::support::tables::column;
use crate::support::{Pipeline, assert_mentions, eventually, python_bytes};

const COLUMNS: &str = "id = 'int64', second = { type = 'int64', path = 'sizes[1]' }, \
    page = { type = 'string', path = 'params[key=page.url].value.text' }, plan = { type = 'string', path = 'props.tags[0]' }";
const OF_ELEMENTS: &str = "sku = { type = 'string', path = 'items.sku' }, n = { type = 'int64', path = 'items.n' }";

const PROTO: &str = "syntax = 'proto3';
    message Event {
      message Value { optional string text = 1; }
      message Param { string key = 1; Value value = 2; }
      message Item { string sku = 1; string n = 2; }
      int64 id = 1; repeated sint32 sizes = 2; repeated Param params = 3; repeated Item items = 4; string props = 5;
    }";

fn avro() -> Value {
    let record = |name, fields: &[(&str, Value)]| {
        let fields = Vec::from_iter(fields.iter().map(|(name, of)| json!({ "name": name, "type": of })));
        json!({ "type": "record", "name": name, "fields": fields })
    };
    let list = |items| json!(["null", { "type": "array", "items": items }]);
    let value = record("Value", &[("text", json!(["null", "string"]))]);
    record(
        "Event",
        &[
            ("sizes", list(json!("int"))),
            ("params", list(record("Param", &[("value", value), ("key", json!("string"))]))),
            ("items", list(record("Item", &[("sku", json!("string")), ("n", json!("string"))]))),
            ("props", json!("string")),
            ("id", json!("long")),
        ],
    )
}

fn events() -> [Value; 3] {
    let param = |key, text| json!({ "key": key, "value": { "text": text } });
    let item = |sku, n| json!({ "sku": sku, "n": n });
    [
        json!({ "id": 1, "sizes": [4, -5], "params": [param("x", "no"), param("page.url", "/a"), param("page.url", "no")],
                "items": [item("a", "1"), item("b", "many"), item("c", "3")], "props": r#"{"tags":["pro"]}"# }),
        json!({ "id": 2, "sizes": [4], "params": [param("x", "no")], "items": [], "props": "" }),
        json!({ "id": 3, "sizes": null, "params": null, "items": null, "props": "{}" }),
    ]
}

fn in_every_format(settings: &str, columns: &str) -> Vec<Pipeline> {
    let (events, lines) = (events(), events().map(|event| event.to_string()));
    let mut all = Vec::from(copying_lines(settings, columns, &lines.each_ref().map(String::as_str)));
    let cell =
        |value: &Value| format!("\"{}\"", value.as_str().map_or(value.to_string(), str::to_owned).replace('"', "\"\""));
    let row = |event: &Value| {
        let cells =
            event.as_object().unwrap().values().map(|value| if value.is_null() { String::new() } else { cell(value) });
        Vec::from_iter(cells).join(",") + "\n"
    };
    for (name, bytes) in [
        ("1.parquet", python_bytes("parquet_file", json!([events, {}]))),
        ("1.avro", python_bytes("avro_file", json!([avro(), events, "null"]))),
        ("1.csv", format!("id,sizes,params,items,props\n{}", String::from_iter(events.iter().map(row))).into()),
    ] {
        all.push_mut(copying(&format!("{FILES}\n{settings}"), columns)).write(&format!("in/{name}"), bytes);
    }
    let topic = Topic::new(1);
    topic.send(0, events.map(|event| python_bytes("protobuf_record", json!([{ "e.proto": PROTO }, "Event", event]))));
    let source = format!("{}\nformat = 'protobuf'\nschema = 'e.proto'\n{settings}", topic.source());
    all.push_mut(copying(&source, columns)).write("e.proto", PROTO);
    all
}

#[test]
fn a_path_takes_an_element_by_position_or_by_key() {
    for (index, pipeline) in in_every_format("", COLUMNS).into_iter().enumerate() {
        pipeline.ok("backfill");
        assert_eq!(
            copied(&pipeline),
            json!([[1, -5, "/a", "pro"], [2, null, null, null], [3, null, null, null]]),
            "{index}"
        );
    }
}

#[test]
fn unnest_makes_a_record_of_each_element_and_one_reject_of_a_bad_one() {
    for (index, pipeline) in
        in_every_format("unnest = 'items'", &format!("{COLUMNS}, {OF_ELEMENTS}")).into_iter().enumerate()
    {
        pipeline.ok("backfill");
        assert_eq!(copied(&pipeline), json!([[1, -5, "/a", "pro", "a", 1], [1, -5, "/a", "pro", "c", 3]]), "{index}");
        assert_eq!(pipeline.counts("t"), [2, 0, 0, 0, 1]);
        assert_mentions(pipeline.table("rejects")[0]["reason"].as_str().unwrap(), &["items[1]", "column n", "many"]);
    }
    for pipeline in in_every_format("unnest = 'sizes'", "sizes = 'int64'") {
        pipeline.ok("backfill");
        assert_eq!(pipeline.table("t").iter().map(|row| row["sizes"].as_i64().unwrap()).sum::<i64>(), 3);
    }
}

#[test]
fn a_field_that_really_has_such_a_name_wins() {
    let lines = [r#"{"a[0]":1,"a":[9]}"#, r#"{"a":[9],"a[0]":2}"#, r#"{"a":[3]}"#];
    for pipeline in copying_lines("", "n = { type = 'int64', path = 'a[0]' }", &lines) {
        pipeline.ok("backfill");
        assert_eq!(copied(&pipeline), json!([[1], [2], [3]]));
    }
}

#[test]
fn a_list_that_is_misspelled_too_long_or_none_is_named() {
    let long = json!({ "items": vec![json!({}); 70_000] }).to_string();
    let [mut pipeline, _] = copying_lines("unnest = 'items'", OF_ELEMENTS, &[r#"{"items":{"n":1}}"#, &long]);
    pipeline.set("max_reject_ratio", 1).ok("backfill");
    let reasons = column(&pipeline.table("rejects"), "reason").to_string();
    assert_mentions(&reasons, &["items is not a list", "limit of 65536 records"]);

    for pipeline in copying_lines("unnest = 'itmes'", OF_ELEMENTS, &[&events()[0].to_string()]) {
        pipeline.fails("backfill", 1, &["the list itmes is in none of 1 records"]);
    }
}

#[test]
fn elements_count_in_run_and_keep_their_order() {
    let topic = Topic::new(1);
    let mut pipeline = copying(&format!("{}\nunnest = 'items'", topic.source()), OF_ELEMENTS);
    pipeline.set("models.t.inputs", "[{ source = 's', strategy = 'merge', key = 'sku' }]");
    let mut process = pipeline.start("run");
    topic.send(
        0,
        [
            r#"{"items":[{"sku":"a","n":9},{"sku":"b","n":9},{"sku":"a","n":1}]}"#,
            "{}",
            r#"{"items":[{"sku":"b","n":2}]}"#,
        ],
    );
    pipeline.await_status(&mut process, |status| status["models"]["t"]["applied"] == 4);
    process.stop().succeeded();
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([["a", 1], ["b", 2]]));
}

#[test]
fn elements_keep_their_order_between_replicas() {
    let topic = Topic::new(2);
    let mut pipeline = copying(&format!("{}\nunnest = 'items'", topic.source()), OF_ELEMENTS);
    pipeline.set("models.t.inputs", "[{ source = 's', strategy = 'merge', key = 'sku' }]").set("state.shards", 4);
    make_cluster(pipeline.set("models.t.publish_every", "0s"));
    let mut replicas = [0, 1].map(|disk| replica(&pipeline, disk));
    await_sharing(&mut replicas, 4);
    for partition in 0..2 {
        let items = Vec::from_iter((0..60).map(|n| json!({ "sku": format!("{partition}-{}", n % 20), "n": 59 - n })));
        topic.send(partition, [json!({ "items": items }).to_string()]);
    }
    let expected = Vec::from_iter((0..40).map(|n| n / 2));
    eventually(|| {
        // A partition can be swapped while it is read.
        let rows = std::panic::catch_unwind(|| pipeline.table("t")).unwrap_or_default();
        let mut found = Vec::from_iter(rows.iter().map(|row| row["n"].as_i64().unwrap()));
        found.sort_unstable();
        (found == expected).then_some(()).ok_or(format!("{found:?}"))
    });
    assert_eq!(pipeline.counts("t"), [120, 0, 0, 0, 0]);
}
