//! JSON that is not one plain object a line.

use serde_json::{Value, json};

use super::{copied, copying, copying_lines};
use crate::support::activity::FILES;
use crate::support::assert_mentions;
use crate::support::kafka::Topic;
use crate::support::tables::{column, columns};

const COLUMNS: &str = "id = 'int64', note = 'string'";

fn record(id: u64) -> Value {
    json!({ "id": id, "note": format!("}}{{ {id}"), "inner": [{ "id": 0 }] })
}

fn forms(records: &[Value]) -> [String; 7] {
    let each = |print: fn(&Value) -> String, between: &str| Vec::from_iter(records.iter().map(print)).join(between);
    [
        json!(records).to_string(),
        format!("\u{feff}{:#}\r\n", json!(records)),
        each(|record| format!("{record:#}"), "\n"),
        each(Value::to_string, ""),
        each(Value::to_string, ",\n"),
        each(Value::to_string, "\r"),
        each(|record| format!("\x1E{record}"), "\n[]\n"),
    ]
}

#[test]
fn every_form_gives_the_same_rows_from_a_file_and_from_a_message() {
    let expected = json!([[1, "}{ 1"], [2, "}{ 2"], [3, "}{ 3"]]);
    for text in forms(&[1, 2, 3].map(record)) {
        for pipeline in copying_lines("", COLUMNS, &[&text]) {
            pipeline.ok("backfill");
            assert_eq!((copied(&pipeline), pipeline.counts("t")), (expected.clone(), [3, 0, 0, 0, 0]), "{text}");
        }
    }
}

#[test]
fn a_file_far_above_a_records_limit_is_streamed_and_resumed() {
    let records = Vec::from_iter((0..6000).map(|id| json!({ "id": id, "unread": "x".repeat(1000) })));
    for text in [&forms(&records)[0], &forms(&records)[3]] {
        let pipeline = copying(FILES, "id = 'int64'");
        pipeline.write("in/1.json", text.replacen(r#""id":77,"#, r#""id":7"7,"#, 1));
        let killed = pipeline.start_with_failpoints("backfill", "checkpoint.manifest=2*off->return(crash)").wait();
        assert!(killed.was_killed());
        pipeline.ok("backfill");
        assert_eq!(pipeline.counts("t"), [5999, 0, 0, 0, 1]);
        assert_eq!(pipeline.table("t").iter().map(|row| row["id"].as_u64().unwrap()).sum::<u64>(), 5999 * 3000 - 77);
    }
}

#[test]
fn objects_that_are_appended_end_to_end_are_read_on() {
    let pipeline = copying(FILES, COLUMNS);
    for id in 1..=3 {
        if id == 1 {
            pipeline.write("in/1.json", record(id).to_string())
        } else {
            pipeline.append("in/1.json", record(id).to_string())
        }
        pipeline.ok("backfill");
    }
    assert_eq!(column(&pipeline.table("t"), "id"), json!([1, 2, 3]));
}

#[test]
fn an_object_past_the_limit_stops_an_array_and_is_named() {
    let pipeline = copying(FILES, COLUMNS);
    pipeline.write("in/1.json", json!([record(1), { "note": "x".repeat(5 << 20) }, record(3)]).to_string());
    pipeline.fails("backfill", 1, &["1.json", "record 2", "4 MiB"]);
}

#[test]
fn a_broken_line_is_one_reject_and_takes_no_other_with_it() {
    let broken = [r#"{"id":"#, "{", r#"{"id":7}{"id":"#, r#"[{"id":7}"#, r#"{"id":7,"note":"cut{"id":8}"#];
    let lines = Vec::from_iter(broken.iter().flat_map(|line| [*line, r#"{"id":1}"#, r#"{"id":2}{"id":3}"#]));
    for pipeline in copying_lines("", COLUMNS, &lines) {
        pipeline.ok("backfill");
        assert_eq!(pipeline.counts("t"), [15, 0, 0, 0, 5]);
    }
}

#[test]
fn of_the_changes_in_one_message_the_last_wins() {
    let topic = Topic::new(1);
    topic.send(0, [r#"[{"id":1,"note":"z"},{"id":2,"note":"z"},{"id":1,"note":"a"}]"#, r#"{"id":2,"note":"b"}"#]);
    let mut pipeline = copying(&topic.source(), COLUMNS);
    pipeline.set("models.t.inputs", "[{ source = 's', strategy = 'merge', key = 'id' }]").ok("backfill");
    assert_eq!(copied(&pipeline), json!([[1, "a"], [2, "b"]]));
}

#[test]
fn kafka_connects_wrapper_is_taken_off_unless_the_paths_go_by_it() {
    let field = |field, name| json!({ "field": field, "name": format!("org.apache.kafka.connect.data.{name}"), "parameters": { "scale": "2" } });
    let schema = json!({ "type": "struct", "fields": [field("price", "Decimal"), field("at", "Timestamp"), field("day", "Date")] });
    let payload = json!({ "id": 1, "price": "BNI=", "at": 1_772_359_200_000_i64, "day": 20513 });
    let lines = [
        json!({ "schema": schema, "payload": payload }),
        json!({ "schema": null, "payload": { "id": 2, "price": "1234" } }),
        json!({ "schema": { "type": "string" }, "payload": r#"{"id":4}"# }),
        json!({ "schema": "v1", "payload": { "id": 9 }, "id": 3 }),
    ]
    .map(|line| line.to_string());
    let lines = lines.each_ref().map(String::as_str);
    for pipeline in copying_lines("", "id = 'int64', price = 'decimal(8,2)', at = 'timestamp', day = 'date'", &lines) {
        pipeline.ok("backfill");
        assert_eq!(
            copied(&pipeline),
            json!([
                [1, "12.34", "2026-03-01T10:00:00Z", "2026-03-01"],
                [2, "1234.00", null, null],
                [3, null, null, null],
                [4, null, null, null]
            ])
        );
    }
    let [pipeline, _] = copying_lines("", "id = { type = 'int64', path = 'payload.id' }", &lines);
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([[1], [2], [4], [9]]));
}

#[test]
fn mongodbs_documents_are_read_and_deleted_by_their_key() {
    let (topic, id) = (Topic::new(1), |id: &str| json!({ "$oid": id }));
    for (op, own, plan) in [("c", "a1", "free"), ("c", "b2", "free"), ("u", "a1", "pro"), ("d", "b2", "")] {
        let document = json!({ "_id": id(own), "plan": plan, "seats": { "$numberLong": "5" }, "fee": "1234" });
        let event = json!({ "op": op, "before": null, "after": (op != "d").then(|| document.to_string()) });
        topic.send_keyed(0, &json!({ "id": id(own).to_string() }).to_string(), Some(&event.to_string()));
    }
    let mut pipeline = copying(
        &format!("{}\nformat = 'debezium-json'", topic.source()),
        "id = { type = 'string', path = '_id.$oid' }, plan = 'string', fee = 'decimal(6,0)', \
         seats = { type = 'int64', path = ['seats.$numberLong', 'seats'] }",
    );
    pipeline.set("models.t.inputs", "[{ source = 's', strategy = 'merge', key = 'id' }]").ok("backfill");
    assert_eq!((copied(&pipeline), pipeline.counts("t")), (json!([["a1", "pro", "1234", 5]]), [4, 0, 0, 0, 0]));
}

#[test]
fn a_text_that_holds_broken_json_is_a_reject_only_where_no_other_path_has_a_value() {
    let lines = [r#"{"id":1,"p":"{'plan': 'a'}"}"#, r#"{"id":2,"p":"{","plan":"b"}"#, r#"{"id":3,"p":"plain"}"#];
    for pipeline in copying_lines("", "id = 'int64', plan = { type = 'string', path = ['p.plan', 'plan'] }", &lines) {
        pipeline.ok("backfill");
        assert_eq!(columns(&pipeline.table("t"), &["id", "plan"]), json!([[2, "b"], [3, null]]));
        assert_mentions(&pipeline.ok("rejects").stdout, &["column plan", "not valid JSON"]);
    }
}
