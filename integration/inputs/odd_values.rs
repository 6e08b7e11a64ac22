//! One odd value costs no more than itself, and an id is never taken for another.

use serde_json::json;

use super::{copied, copying, copying_lines};
use crate::support::activity::FILES;
use crate::support::tables::column;
use crate::support::{Pipeline, assert_mentions, python_bytes};

const COLUMNS: &str = "id = 'int64', note = 'string', price = 'decimal(8,2)', at = 'timestamp'";

fn merging(mut pipeline: Pipeline, more: &str) -> Pipeline {
    pipeline.set("models.t.inputs", format!("[{{ source = 's', strategy = 'merge', key = 'id' {more} }}]"));
    pipeline.set("max_reject_ratio", 1);
    pipeline
}

#[test]
fn missing_values_are_null_and_counted_and_unread_fields_cost_nothing() {
    let lines = [
        r#"{"id":1,"unread":[NaN,-Infinity,"\ud83d"],"\udc00":"\x","note":"a\ud83d \ud83d\ude00","price":3.3000000000000003}"#,
        r##"{"id":2,"note":"NA","price":"#N/A","at":"0000-00-00 00:00:00"}"##,
        "{\"id\":3,\"note\":NaN,\"price\":NaN,\"at\":\"infinity\",\"unread\":\"a\tb\"}",
        r#"{"id":"NULL"}"#,
        r#"{"id":5,"price":1.005}"#,
    ];
    for pipeline in copying_lines("", COLUMNS, &lines).map(|pipeline| merging(pipeline, "")) {
        assert_mentions(&pipeline.ok("backfill").stdout, &["read as null: 1 in at, 1 in note, 2 in price"]);
        assert_eq!(
            copied(&pipeline),
            json!([
                [1, "a\u{fffd} 😀", "3.30", null],
                [2, "NA", null, null],
                [3, null, null, "9999-12-31T23:59:59.999999Z"]
            ])
        );
        assert_eq!(pipeline.counts("t"), [3, 0, 0, 0, 2]);
        assert_eq!(pipeline.status()["sources"]["s"]["nulled"], json!({ "at": 1, "note": 1, "price": 2 }));
    }
}

#[test]
fn a_text_that_was_cut_within_an_emoji_and_a_zero_date_in_any_format_are_kept() {
    let pipeline = copying(FILES, "note = 'string', day = { type = 'date', format = '%Y%m%d' }");
    pipeline.write("in/1.csv", b"note,day\na\xF0\x9F\x98,00000000\ncaf\xE9,20260301\n");
    pipeline.write("in/2.jsonl", b"{\"note\":\"b\\n\xF0\x9F\",\"\xE9\":1}");
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([["a\u{fffd}", null], ["b\n\u{fffd}", null]]));
    assert_mentions(&pipeline.ok("rejects").stdout, &["not UTF-8"]);
}

#[test]
fn a_number_that_stands_for_null_does_so_in_parquet_too() {
    let pipeline = copying(&format!("{FILES}\nnull = ['-999']"), "id = 'int64', n = 'int64'");
    pipeline.write("in/1.jsonl", r#"{"id":1,"n":-999}"#);
    let rows = json!([{ "id": 2, "n": -999 }, { "id": 3, "n": 9 }]);
    pipeline.write("in/2.parquet", python_bytes("parquet_file", json!([rows, {}])));
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([[1, null], [2, null], [3, 9]]));
}

#[test]
fn on_error_null_spares_every_column_but_the_key() {
    let lines = [r#"{"id":1,"note":{"a":1},"price":"free","at":"soon"}"#, r#"{"id":"x","price":1}"#];
    for pipeline in copying_lines("on_error = 'null'", COLUMNS, &lines).map(|pipeline| merging(pipeline, "")) {
        let mut strict = pipeline.fork();
        pipeline.ok("backfill");
        assert_eq!((copied(&pipeline), pipeline.counts("t")), (json!([[1, null, null, null]]), [1, 0, 0, 0, 1]));
        strict.set("sources.s.columns.at", "{ type = 'timestamp', on_error = 'reject' }").ok("backfill");
        assert_eq!(strict.counts("t"), [0, 0, 0, 0, 2]);
    }
}

#[test]
fn an_id_that_went_through_a_float_is_a_reject() {
    for of in ["int64", "string"] {
        let pipeline = merging(copying(FILES, &format!("id = '{of}', n = 'int64'")), "");
        pipeline.write("in/1.csv", "id,n\n4.52E+16,1\n1.23457E+11,1\n45200000000000001,4.52E+16\n");
        pipeline
            .write("in/2.jsonl", "{\"id\":\"7\",\"n\":1}\n{\"id\":\"4.52E+16\",\"n\":1}\n{\"id\":4.52e16,\"n\":1}\n");
        pipeline.write("in/3.parquet", python_bytes("parquet_file", json!([[{ "id": 4.52e16 }, { "id": 8.0 }], {}])));
        pipeline.ok("backfill");
        assert_eq!(pipeline.counts("t"), [3, 0, 0, 0, 5], "{of}");
        for reason in column(&pipeline.table("rejects"), "reason").as_array().unwrap() {
            assert_mentions(reason.as_str().unwrap(), &["column id", "float"]);
        }
    }
}

#[test]
fn a_float_is_no_id_within_an_expression_or_without_its_point_either() {
    let mut pipeline = copying(FILES, "buyer = 'string', shop_id = 'int64'");
    pipeline
        .set("models.t.inputs", "[{ source = 's', strategy = 'merge', key = 'k', select = ['lower(buyer) as k'] }]");
    pipeline.write("in/1.csv", "buyer,shop_id\n4.52E+16,1\na,5e16\n5e16,1\nb,1e3\n");
    pipeline.ok("backfill");
    assert_eq!((copied(&pipeline), pipeline.counts("t")), (json!([["5e16"], ["b"]]), [2, 0, 0, 0, 2]));
}

#[test]
fn a_list_of_paths_falls_past_what_is_no_key() {
    let lines = [
        r#"{"a":"","b":1}"#,
        r#"{"b":2,"a":"undefined"}"#,
        r#"{"a":0,"b":"","c":3}"#,
        r#"{"a":4,"b":9}"#,
        r#"{"a":"undefined"}"#,
    ];
    for of in ["int64", "string"] {
        for pipeline in copying_lines("", &format!("id = {{ type = '{of}', path = ['a', 'b', 'c'] }}"), &lines) {
            let pipeline = merging(pipeline, ", non_keys = ['undefined', '0']");
            pipeline.ok("backfill");
            assert_eq!(copied(&pipeline).to_string().replace('"', ""), "[[1],[2],[3],[4]]");
            assert_eq!(pipeline.counts("t"), [4, 0, 1, 0, 0]);
        }
    }
}

#[test]
fn letters_in_a_format_are_a_zone() {
    let column = |format: &str, more: &str| format!("{{ type = 'timestamp', format = '%F %T{format}' {more} }}");
    for (letters, more, expected) in [
        ("Z", "", "2026-03-01T20:00:00Z"),
        (" GMT", "", "2026-03-01T20:00:00Z"),
        ("", "", "2026-03-01T11:00:00Z"),
        (" PST", ", timezone = 'America/Los_Angeles'", "2026-03-02T04:00:00Z"),
    ] {
        let mut pipeline = copying(FILES, &format!("at = {}", column(letters, more)));
        pipeline.set("timezone", "Asia/Tokyo").write("in/1.csv", format!("at\n2026-03-01 20:00:00{letters}\n"));
        pipeline.ok("backfill");
        assert_eq!(copied(&pipeline), json!([[expected]]));
        pipeline.set("sources.s.columns.at", column(" PST", "")).fails("check", 2, &["PST is ambiguous", "`timezone`"]);
    }
}
