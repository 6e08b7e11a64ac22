//! Avro, Protobuf and JSON from other people's encoders. The registry is a stand-in with Confluent's routes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::{Value, json};

use super::{copied, copying};
use crate::support::kafka::Topic;
use crate::support::network::serve_http;
use crate::support::tables::column;
use crate::support::{assert_mentions, python_bytes};

const COLUMNS: &str = "id = 'int64', kind = 'string', at = 'timestamp', n = 'int64', \
                       city = { type = 'string', path = ['place.city', 'labels.city'] }";

const PLACE_PROTO: &str = "syntax = 'proto3'; package geo; message Place { string city = 1; }";
const EVENT_PROTO: &str = "syntax = 'proto3'; package shop;
    import 'place.proto'; import 'google/protobuf/timestamp.proto'; import 'google/protobuf/wrappers.proto';
    message Other { sint32 id = 9; google.protobuf.Int64Value n = 1; message Inner { fixed64 id = 1; } }
    message Event {
      enum Kind { view = 0; like = 1; }
      int64 id = 1; Kind kind = 2; google.protobuf.Timestamp at = 3; optional int32 n = 4;
      geo.Place place = 5; map<string, string> labels = 6; repeated double unused = 7;
    }";

fn place_avro() -> Value {
    json!({ "type": "record", "name": "geo.Place", "fields": [{ "name": "city", "type": "string" }] })
}

/// The second version widens `id`, drops `n`, adds `place`, and has another order.
fn event_avro(version: u32) -> Value {
    let kind = json!({ "name": "kind", "type": { "type": "enum", "name": "Kind", "symbols": ["view", "like"] } });
    let at = json!({ "name": "at", "type": { "type": "long", "logicalType": "timestamp-millis" } });
    let fields = match version {
        1 => json!([{ "name": "id", "type": "int" }, kind, at, { "name": "n", "type": ["null", "int"] },
                    { "name": "labels", "type": { "type": "map", "values": "string" } }]),
        _ => {
            json!([{ "name": "place", "type": "geo.Place" }, { "name": "unused", "type": "float" }, at, kind, { "name": "id", "type": "long" }])
        }
    };
    json!({ "type": "record", "name": "Event", "fields": fields })
}

fn first_avro() -> Vec<u8> {
    let record =
        json!({ "id": 1, "kind": "like", "at": 1_772_359_200_123_i64, "n": 5, "labels": { "a": "b", "city": "Oslo" } });
    python_bytes("avro_record", json!([[event_avro(1)], record]))
}

fn first_row() -> Value {
    json!([1, "like", "2026-03-01T10:00:00.123Z", 5, "Oslo"])
}

fn protobuf(message: &str, record: Value) -> Vec<u8> {
    python_bytes(
        "protobuf_record",
        json!([{ "place.proto": PLACE_PROTO, "event.proto": EVENT_PROTO }, message, record]),
    )
}

fn first_protobuf() -> Vec<u8> {
    protobuf(
        "shop.Event",
        json!({ "id": 1, "kind": "like", "at": "2026-03-01T10:00:00.123Z", "n": 5, "labels": { "city": "Oslo" }, "unused": [1.5] }),
    )
}

fn framed(id: u32, parts: &[&[u8]]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], &parts.concat()].concat()
}

/// Answers with `status` while that is not 200.
fn registry(status: Arc<AtomicU16>) -> String {
    let url = serve_http(move |path, head| {
        let refers = |name, subject| json!([{ "name": name, "subject": subject, "version": 1 }]);
        let found = match (status.load(Ordering::Relaxed), path) {
            _ if !head.contains("Basic bWU6aHVudGVyMg==") => return (401, json!({ "error_code": 401 })),
            (200, "/schemas/types") => json!(["AVRO", "JSON", "PROTOBUF"]),
            (200, "/schemas/ids/1") => json!({ "schema": event_avro(1).to_string() }),
            (200, "/schemas/ids/2") => {
                json!({ "schema": event_avro(2).to_string(), "references": refers("geo.Place", "place") })
            }
            (200, "/subjects/place/versions/1") => json!({ "schema": place_avro().to_string() }),
            (200, "/schemas/ids/3") => {
                json!({ "schemaType": "PROTOBUF", "schema": EVENT_PROTO, "references": refers("place.proto", "a/b") })
            }
            (200, "/subjects/a%2Fb/versions/1") => json!({ "schemaType": "PROTOBUF", "schema": PLACE_PROTO }),
            (200, "/schemas/ids/4") => json!({ "schema": "\"long\"" }),
            (200, "/schemas/ids/5") => json!({ "schema": "\"geo.Gone\"", "references": refers("geo.Gone", "gone") }),
            (200, "/subjects/gone/versions/1") => return (404, json!({ "error_code": 40401 })),
            (200, "/schemas/ids/7") => json!({ "schemaType": "JSON", "schema": "{}" }),
            (200, _) => return (404, json!({ "error_code": 40403, "message": "Schema not found" })),
            (status, _) => return (status, json!({})),
        };
        (200, found)
    });
    url.replace("://", "://me:hunter2@")
}

fn source(topic: &Topic, registry: &str) -> String {
    format!("{}\nregistry = '{registry}'", topic.source())
}

#[test]
fn each_record_is_read_with_the_schema_that_it_names() {
    let second = json!({ "place": { "city": "Lima" }, "unused": 0.5, "at": 0, "kind": "view", "id": 2 });
    let topic = Topic::new(1);
    topic.send(
        0,
        [
            framed(1, &[&first_avro()]),
            framed(2, &[&python_bytes("avro_record", json!([[place_avro(), event_avro(2)], second]))]),
            framed(
                3,
                &[&[2, 2], &protobuf("shop.Event", json!({ "id": 3, "place": {}, "labels": { "city": "Rome" } }))],
            ),
            framed(3, &[&[0], &protobuf("shop.Other", json!({ "id": -4, "n": "0" }))]),
            framed(3, &[&[4, 0, 0], &protobuf("shop.Other.Inner", json!({ "id": 5 }))]),
            framed(7, &[br#"{"id":6}"#]),
            br#"{"id":7}"#.to_vec(),
            framed(99, &[b"?"]),
            framed(1, &[&first_avro()[..5]]),
            framed(5, &[b"?"]),
        ],
    );
    let pipeline = copying(&source(&topic, &registry(Arc::new(200.into()))), COLUMNS);
    pipeline.ok("backfill");
    let bare = |id| json!([id, null, null, null, null]);
    let typed = [json!([2, "view", "1970-01-01T00:00:00Z", null, "Lima"]), json!([3, "view", null, null, "Rome"])];
    assert_eq!(
        copied(&pipeline),
        json!([[-4, null, null, 0, null], first_row(), typed[0], typed[1], bare(5), bare(6), bare(7)])
    );
    assert_eq!(
        column(&pipeline.table("rejects"), "reason"),
        json!([
            "the registry has no schema with id 99",
            "not valid Avro for its schema",
            "schema 5 refers to version 1 of the subject gone, which the registry does not have"
        ])
    );
}

#[test]
fn a_framed_key_is_read_with_its_own_schema() {
    let topic = Topic::new(1);
    topic.send_with_headers(&framed(4, &[&[84]]), &[], &framed(1, &[&first_avro()]));
    let pipeline = copying(
        &source(&topic, &registry(Arc::new(200.into()))),
        "key = { type = 'int64', path = '_key' }, id = 'int64'",
    );
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([[42, 1]]));
}

#[test]
fn a_registry_that_is_down_is_waited_for_and_a_wrong_password_stops_the_run() {
    let (topic, status) = (Topic::new(1), Arc::new(AtomicU16::new(503)));
    topic.send(0, [framed(1, &[&first_avro()])]);
    let (url, mut pipeline) = (registry(status.clone()), copying(&topic.source(), COLUMNS));
    pipeline.set("sources.s.registry", url.replace("hunter2", "hunter3"));
    for command in ["check", "backfill", "run"] {
        assert!(!pipeline.fails(command, 1, &["schema registry", "401"]).stderr.contains("hunter"));
    }
    let mut backfill = pipeline.set("sources.s.registry", url).start("backfill");
    backfill.await_log("503");
    status.store(200, Ordering::Relaxed);
    assert!(!backfill.wait().succeeded().stderr.contains("hunter"));
    assert_eq!((copied(&pipeline), pipeline.counts("t")), (json!([first_row()]), [1, 0, 0, 0, 0]));
}

#[test]
fn a_local_schema_reads_bare_records_and_damage_makes_only_rejects() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (settings, record) in [
        ("format = 'avro'\nschema = 'event.avsc'", first_avro()),
        ("format = 'protobuf'\nschema = 'event.proto'\nmessage = 'Event'", first_protobuf()),
    ] {
        let topic = Topic::new(1);
        let mut pipeline = copying(&format!("{}\n{settings}", topic.source()), COLUMNS);
        pipeline.write("event.avsc", event_avro(1).to_string());
        pipeline.write("event.proto", EVENT_PROTO);
        pipeline.write("place.proto", PLACE_PROTO);
        topic.send(0, [record.clone(), framed(1, &[&record])]);
        pipeline.ok("backfill");
        assert_eq!(copied(&pipeline), json!([first_row()]));
        assert_mentions(&pipeline.ok("rejects").stdout, &["set `registry`"]);

        let damage = |_| {
            let mut bytes = record[..rng.usize(record.len() - 3..=record.len())].to_vec();
            (0..rng.u8(1..4)).for_each(|_| *rng.choice(bytes.iter_mut()).unwrap() = rng.u8(..));
            bytes
        };
        topic.send(0, (0..20_000).map(damage));
        pipeline.set("max_reject_ratio", 1).ok("backfill");
        assert!(
            matches!(pipeline.counts("t"), [applied, 0, 0, 0, rejected] if applied > 1 && rejected > 10_000 && applied + rejected == 20_002)
        );
    }
}

#[test]
fn a_protobuf_message_of_no_bytes_has_its_defaults_and_is_no_tombstone() {
    let topic = Topic::new(1);
    [Some(""), None].into_iter().for_each(|value| topic.send_keyed(0, "a", value));
    let settings = "format = 'protobuf'\nschema = 'event.proto'\nmessage = 'Event'";
    let pipeline = copying(&format!("{}\n{settings}", topic.source()), COLUMNS);
    pipeline.write("event.proto", EVENT_PROTO);
    pipeline.write("place.proto", PLACE_PROTO);
    pipeline.ok("backfill");
    assert_eq!((copied(&pipeline), pipeline.counts("t")), (json!([[0, "view", null, null, null]]), [1, 1, 0, 0, 0]));
}

#[test]
fn framed_json_without_a_registry_is_named_as_such() {
    let topic = Topic::new(1);
    topic.send(0, [framed(7, &[br#"{"id":6}"#])]);
    copying(&topic.source(), COLUMNS).fails("backfill", 1, &["schema registry", "`registry`"]);
}
