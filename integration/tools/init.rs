//! The configuration that `init` writes runs as it is, and counts what the sample holds.

use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::tables::columns;
use crate::support::{Pipeline, assert_mentions, python_bytes};

/// A folder with no configuration, and no settings that `init` would refuse.
fn empty() -> Pipeline {
    let mut pipeline = Pipeline::new("");
    pipeline.remove("dayroll.toml");
    pipeline.unset("state.shards").unset("state.checkpoint_every").unset("http.listen");
    pipeline
}

#[track_caller]
fn daily_after(pipeline: &Pipeline, init: &str, names: &[&str]) -> Value {
    pipeline.ok(init);
    println!("{}", pipeline.read("dayroll.toml"));
    pipeline.ok("backfill");
    columns(&pipeline.table("active_users_daily"), names)
}

fn events() -> Vec<Value> {
    let event = |(number, (user, kind)): (i64, _)| json!({ "messageId": format!("m{number}"), "userAgent": "x", "context": { "userId": user }, "event": kind, "ts": 1_772_359_200_000 + number });
    (0..)
        .zip([("a", "Sign-up"), ("a", "it's ${HOME}"), ("b", "Sign-up"), ("undefined", "Sign-up")])
        .map(event)
        .collect()
}

#[test]
fn files_of_any_format_and_a_topic_give_the_same_model() {
    let (topic, lines) = (Topic::new(1), events().iter().map(|event| format!("{event}\n")).collect::<String>());
    topic.send(0, lines.lines());
    for sample in ["a.jsonl", "a.parquet", &format!("{} --brokers {}", topic.name, topic.brokers)] {
        let pipeline = empty();
        pipeline.write("a.jsonl", &lines);
        pipeline.write("a.parquet", python_bytes("parquet_file", json!([events(), {}])));
        assert_eq!(
            daily_after(
                &pipeline,
                &format!("init {sample}"),
                &["context_user_id", "num_events", "num_sign_up", "num_it_s_home", "snapshot_date"]
            ),
            json!([["a", 2, 1, 1, "2026-03-01"], ["b", 1, 1, 0, "2026-03-01"]])
        );
        assert_mentions(&pipeline.read("dayroll.toml"), &["# dedupe = \"message_id\"", "non_keys = [\"undefined\"]"]);
        pipeline.fails(&format!("init {sample}"), 1, &["dayroll.toml exists"]);
    }
}

#[test]
fn a_spreadsheet_is_read_below_its_title_and_its_dates_are_never_guessed() {
    let (pipeline, sheet) =
        (empty(), "Sales, by day\n\nCustomer No;Date;Amount\n007;03/04/2026;1,5\n007;04/04/2026;2\n");
    pipeline.write("sales.csv", sheet);
    pipeline.fails("init sales.csv", 2, &["ambiguous", "--time-format"]);
    pipeline.fails("init sales.csv --key Costumer", 2, &["did you mean \"Customer No\""]);
    let expected = json!([["007", "2026-04-03"], ["007", "2026-04-04"]]);
    assert_eq!(
        daily_after(&pipeline.fork(), "init sales.csv --time-format %d/%m/%Y", &["customer_no", "snapshot_date"]),
        expected
    );
    pipeline.append("sales.csv", "8;13/04/2026;2\n");
    assert_eq!(daily_after(&pipeline, "init sales.csv", &["customer_no", "snapshot_date"])[0], expected[0]);
}

#[test]
fn an_unload_gets_the_settings_that_it_needs() {
    let pipeline = empty();
    let rows =
        "u1|\"say \\\"hi\\\"\"|2026-03-01 10:00:00|NULL\nu1|NULL|2026-03-01 11:00:00|2\nu2|b|2026-03-01 12:00:00|3\n";
    pipeline.write("in/region=eu/0.csv", rows);
    assert_eq!(
        daily_after(&pipeline, "init in --key column_1", &["column_1", "num_events"]),
        json!([["u1", 2], ["u2", 1]])
    );
    let settings = ["header = false", "escape = '\\'", "null = [\"NULL\"]", "\ncolumn_4 = \"int64\"", "# region = "];
    assert_mentions(&pipeline.read("dayroll.toml"), &settings);
}

#[test]
fn the_paths_into_parameters_and_texts_are_offered() {
    let param =
        |key, text: Value, number: Value| json!({ "key": key, "value": { "string_value": text, "int_value": number } });
    let params = [param("page_location", "/a".into(), Value::Null), param("ga_session_id", Value::Null, 7.into())];
    let events = ["a", "a", "b"].map(|user| {
        json!({ "event_timestamp": 1_772_359_200_000_000_i64, "event_name": "view", "user_pseudo_id": user,
                "event_params": params, "extra": r#"{"plan":"pro"}"# })
    });
    for sample in ["a.json", "a.parquet"] {
        let pipeline = empty();
        pipeline.write("a.json", format!("{:#}", json!(events)));
        pipeline.write("a.parquet", python_bytes("parquet_file", json!([events, {}])));
        let found = daily_after(&pipeline, &format!("init {sample}"), &["user_pseudo_id", "num_view"]);
        assert_eq!(found, json!([["a", 2], ["b", 1]]));
        assert_mentions(
            &pipeline.read("dayroll.toml"),
            &[
                r#"# page_location = { type = "string", path = "event_params[key=page_location].value.string_value" }"#,
                r#"# ga_session_id = { type = "int64", path = "event_params[key=ga_session_id].value.int_value" }"#,
                r#"# extra_plan = { type = "string", path = "extra.plan" }"#,
            ],
        );
    }
}

#[test]
fn a_sample_that_cannot_be_read_leaves_no_file() {
    let pipeline = empty();
    pipeline.write("a.json", "[1, 2]\n");
    pipeline.fails("init a.json", 1, &["no record that can be read", "expected a JSON object"]);
    pipeline.write("b.json", r#"{"op":"c","before":null,"after":{"id":1},"ts_ms":1}"#);
    for command in ["init b.json", "init b.json --set sources.events.format=debezium-json"] {
        pipeline.fails(command, 1, &["Debezium's change events", "config/debezium.toml"]);
    }
    pipeline.fails("init missing.csv", 1, &["missing.csv"]);
    assert!(!pipeline.path("dayroll.toml").exists());
}
