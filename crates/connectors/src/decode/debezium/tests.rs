use dayroll_core::calendar::Calendar;
use dayroll_core::record::Meaning;
use dayroll_core::value::{Type, Value};
use serde_json::json;

use crate::decode::{Column, DecimalFormat, Decoder, Layout, Parts};

fn column(of: &str, decimal: Option<DecimalFormat>) -> [Column; 1] {
    [Column { decimal, ..Column::new("c", of.parse().unwrap()) }]
}

/// The meaning, the column and `_time`.
fn decode(columns: &[Column], key: &str, event: &str) -> Result<(Meaning, String, String), String> {
    let mut record = [Value::Null, Value::Null];
    let parts = Parts { key: key.as_bytes(), ..Parts::of(event.as_bytes()) };
    let meaning = Decoder::new(columns, &Layout::Debezium, Calendar::UTC, None).decode(parts, &mut record).unwrap()?;
    Ok((
        meaning,
        record[0].to_text(columns[0].of).unwrap_or_default(),
        record[1].to_text(Type::Timestamp).unwrap_or_default(),
    ))
}

#[test]
fn a_schema_says_how_values_are_encoded() {
    for (name, value, of, expected) in [
        ("org.apache.kafka.connect.data.Decimal", json!("BNI="), "decimal(10,3)", "12.340"),
        ("org.apache.kafka.connect.data.Decimal", json!("+y4="), "float64", "-12.34"),
        ("io.debezium.data.VariableScaleDecimal", json!({"scale": -1, "value": "AP8="}), "int64", "2550"),
        ("io.debezium.time.Date", json!(20513), "date", "2026-03-01"),
        ("io.debezium.time.Date", json!(-2147472692), "date", "9999-12-31"),
        ("io.debezium.time.Timestamp", json!(1772379000250_i64), "timestamp", "2026-03-01T15:30:00.250Z"),
        ("io.debezium.time.MicroTimestamp", json!(1772379000000001_i64), "string", "2026-03-01T15:30:00.000001Z"),
        ("io.debezium.time.MicroTimestamp", json!(9223372036825200000_i64), "date", "9999-12-31"),
        ("io.debezium.time.NanoTimestamp", json!(1772379000000000001_i64), "int64", "1772379000000000001"),
        ("io.debezium.time.ZonedTimestamp", json!("2026-03-01T16:30:00+01:00"), "timestamp", "2026-03-01T15:30:00Z"),
        ("io.debezium.time.MicroTime", json!(90061000500_i64), "string", "25:01:01.000500"),
        ("io.debezium.data.geometry.Point", json!({"x": 1}), "string", "{\"x\":1}"),
    ] {
        let schema = json!({"fields": [{"field": "after", "fields": [{"field": "c", "name": name, "parameters": {"scale": "2"}}]}]});
        let event = json!({"schema": schema, "payload": {"op": "c", "after": {"c": value}}});
        assert_eq!(
            decode(&column(of, None), "", &event.to_string()).map(|found| found.1).as_deref(),
            Ok(expected),
            "{name}"
        );
    }
}

#[test]
fn without_a_schema_a_decimal_is_never_guessed() {
    let read = |format, value: &str| {
        decode(&column("decimal(10,2)", format), "", &format!(r#"{{"op":"u","after":{{"c":{value}}}}}"#))
            .map(|found| found.1)
    };
    assert_eq!(read(Some(DecimalFormat::Base64), "\"+y4=\"").unwrap(), "-12.34");
    assert_eq!(read(Some(DecimalFormat::Text), "\"1234\"").unwrap(), "1234.00");
    assert_eq!([read(None, "\"12.34\"").unwrap(), read(None, "1234").unwrap()], ["12.34", "1234.00"]);
    assert!(
        ["\"BNI=\"", "\"1234\""].iter().all(|value| read(None, value).unwrap_err().contains("format = \"base64\""))
    );
}

#[test]
fn events_have_their_meaning_and_time() {
    let (second, key) = ("1970-01-01T00:00:01Z", r#"{"schema": {}, "payload": {"c": 9}}"#);
    for (key, event, meaning, value, time) in [
        ("", r#"{"op":"r","after":{"c":1},"source":{"ts_ms":0},"ts_ms":1000}"#, Meaning::Row, "1", second),
        ("", r#"{"op":"c","after":{"c":1},"source":{"ts_ms":1000},"ts_ms":2000}"#, Meaning::Insert, "1", second),
        ("", r#"{"op":"d","before":{"c":1},"after":null}"#, Meaning::Delete, "1", ""),
        (key, r#"{"op":"d","before":null}"#, Meaning::Delete, "9", ""),
        (r#"{"c": 9}"#, "", Meaning::Tombstone, "9", ""),
        (key, r#"{"schema":null,"payload":null}"#, Meaning::Tombstone, "9", ""),
        ("", "null", Meaning::Nothing, "", ""),
    ] {
        assert_eq!(
            decode(&column("int64", None), key, event),
            Ok((meaning, value.to_owned(), time.to_owned())),
            "{event}"
        );
    }
    assert!(decode(&column("int64", None), "", r#"{"op":"t"}"#).unwrap_err().contains("truncated"));
    assert!(decode(&column("int64", None), "", r#"{"c":1}"#).unwrap_err().contains("no `op`"));
}

#[test]
fn a_delete_has_only_the_values_that_are_not_filled_in() {
    let has_c = |key: &str, connector: &str, before: &str| {
        let event = format!(r#"{{"op":"d","source":{{"connector":"{connector}"}},"before":{{"id":1,{before}}}}}"#);
        decode(&column("string", None), key, &event).unwrap().1 == "x"
    };
    for (before, is_whole) in [
        (r#""c":"x""#, true),
        (r#""c":"x","name":"Ann","logins":0,"note":null"#, true),
        (r#""c":"x","plan":"free","email":"""#, false),
        (r#""c":"x","email":null,"active":true"#, false),
        (r#""c":"x","at":"1970-01-01T00:00:00.000000Z","price":"AA==","doc":"{}","tags":[]"#, false),
        (r#""c":"x","ref":"00000000-0000-0000-0000-000000000000","n":{"scale":0,"value":"AA=="}"#, false),
    ] {
        assert_eq!(has_c(r#"{"id":1}"#, "postgresql", before), is_whole, "{before}");
        assert!(has_c(r#"{"id":1}"#, "mysql", before), "{before}");
        // Without a Kafka key it may be a part of the primary key.
        assert!(has_c("", "postgresql", before), "{before}");
    }
}
