//! The command line, the example configurations, and what `run` shows of itself.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::activity::{USERS, await_field, from_files, like};
use crate::support::kafka::{Topic, shared_brokers};
use crate::support::tables::read_folder;
use crate::support::{Pipeline, Process, assert_mentions, days, eventually, repository};

#[test]
fn bad_usage_exits_with_2_and_prints_no_result() {
    let pipeline = from_files(&[like("ann", "03-01")]);
    for (command, phrase) in [
        ("bakfill", "backfill"),
        ("backfill --from 2026-03-02 --to 2026-03-01", "--from is after --to"),
        ("backfill --from yesterday", "--from"),
        ("backfill --model users", "--replay"),
        ("backfill -c other.toml", "other.toml"),
        ("backfill --set models.users.length=0", "models.users.length"),
        ("backfill --set models.users.where=acton='like'", "did you mean \"action\""),
        ("backfill --set timezone=Europe/Pari", "Europe/Paris"),
        ("backfill --set sinks.warehouse.path=${DAYROLL_UNSET}", "DAYROLL_UNSET is not set"),
        ("get user ann", "did you mean \"users\""),
    ] {
        assert_eq!(pipeline.fails(command, 2, &[phrase]).stdout, "");
    }
    assert!(!pipeline.path("state").exists());
}

#[test]
fn an_unknown_key_is_named_with_its_line_and_the_nearest_valid_one() {
    let pipeline = from_files(&[]);
    pipeline.append("dayroll.toml", "lenght = 7\n");
    let line = pipeline.read("dayroll.toml").lines().count();
    pipeline.fails("check", 2, &[&format!("line {line}"), "lenght", "did you mean \"length\""]);
}

#[test]
fn paths_are_relative_to_the_file_and_variables_come_from_the_environment() {
    let mut pipeline = from_files(&[like("ann", "03-01")]);
    pipeline.set("sinks.warehouse.path", "${OUT}/${DAYROLL_UNSET:-tables}");
    let mut command = pipeline.command("backfill -c ../dayroll.toml");
    Process::start(command.current_dir(pipeline.path("in")).env("OUT", "out")).wait().succeeded();
    assert_eq!(read_folder(&pipeline.path("out/tables/users/snapshot_date=2026-03-01")).len(), 1);
}

#[test]
fn check_reports_on_each_part_and_writes_nothing() {
    let mut pipeline = from_files(&[like("ann", "03-01")]);
    assert_mentions(&pipeline.ok("check").stdout, &["table users", "source events", "sink warehouse"]);
    assert_eq!(pipeline.counts(USERS), [0; 5]);
    assert!(!pipeline.path("state").exists() && !pipeline.path("warehouse").exists());
    pipeline.set("sinks.warehouse.path", "dayroll.toml/below").fails("check", 1, &["sink warehouse", "not a folder"]);
    pipeline.set("sources.events.path", "nowhere").fails("check", 1, &["source events", "nowhere"]);
}

#[test]
fn get_gives_a_published_row_or_todays_so_far_and_fails_where_there_is_none() {
    let pipeline = from_files(&[like("ann", "03-01"), like("ann", "03-02"), like("ann", "03-03 08:00")]);
    pipeline.set_clock("2026-03-03T12:00:00Z");
    pipeline.fails("get users ann", 1, &["no state yet"]);
    pipeline.ok("backfill");
    assert_eq!(pipeline.ok("get users ann").json(), pipeline.table(USERS)[1]);
    assert_eq!(pipeline.ok("get users ann --date 2026-03-03").json()["likes_array"], json!([1, 1, 1]));
    pipeline.fails("get users bob", 1, &["no row for bob"]);
    pipeline.fails("get users ann --date 2026-02-28", 1, &["no row"]);
    pipeline.fails("get users ann --date 2026-03-04", 1, &["has not begun"]);
}

#[test]
fn run_serves_metrics_and_probes_and_logs_json() {
    let pipeline =
        from_files(&[like("ann", "03-01"), like("bob", "03-01"), like("ann", "03-02 00:20"), "{".to_owned()]);
    pipeline.set_clock("2026-03-02T01:00:00Z");
    let mut run = pipeline.start("run --log-format json");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    let metrics = eventually(|| {
        let (_, metrics) = pipeline.http_get("/metrics");
        if metrics.contains("dayroll_last_day_age_seconds") { Ok(metrics) } else { Err(metrics) }
    });
    let value = |name: &str| metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok());
    for (name, expected) in [
        (r#"dayroll_records_total{model="users",outcome="applied"}"#, 3.0),
        (r#"dayroll_records_total{model="users",outcome="rejected"}"#, 1.0),
        (r#"dayroll_published_rows_total{sink="warehouse",table="users"}"#, 2.0),
        (r#"dayroll_source_lag{source="events"}"#, 0.0),
        (r#"dayroll_stale_days{model="users"}"#, 0.0),
    ] {
        assert_eq!(value(name), Some(expected), "{name} in:\n{metrics}");
    }
    assert_eq!(value(r#"dayroll_last_day_age_seconds{model="users"}"#).map(|age| (age / 3600.0).round()), Some(1.0));
    assert_eq!(["/healthz", "/readyz", "/other"].map(|path| pipeline.http_get(path).0), [200, 200, 404]);

    let log = run.stop().stderr + &pipeline.fails("get users cy --log-format json", 1, &[]).stderr;
    let entries: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(entries.iter().any(|entry| entry["message"].as_str().unwrap().contains("published")), "{log}");
    assert_eq!(entries.last().unwrap()["level"], "ERROR");
    assert_eq!((&pipeline.status()["running"], &pipeline.status()["listen"]), (&json!(false), &Value::Null));
}

#[test]
fn sigterm_checkpoints_what_was_read() {
    let mut pipeline = from_files(&[like("ann", "12-01 08:00"), like("bob", "12-01 09:00")]);
    let mut run = pipeline.set("state.checkpoint_every", "1h").start("run");
    let status = pipeline.await_status(&mut run, |status| status["sources"]["events"]["lag"] == 0);
    assert_eq!(status["models"][USERS]["read"], 0);
    run.stop();
    assert_eq!(pipeline.counts(USERS), [2, 0, 0, 0, 0]);
}

#[test]
fn generate_repeats_itself_for_a_seed_and_trickles_events_dated_now() {
    let pipeline = Pipeline::new("");
    let [first, again, other] = [("a", 1), ("b", 1), ("c", 2)].map(|(name, seed)| {
        pipeline.ok(&format!("generate --out {name}.jsonl --events 100 --seed {seed}"));
        pipeline.read(&format!("{name}.jsonl"))
    });
    assert!(first == again && first != other && first.lines().count() == 100);

    pipeline.ok("generate --out a.jsonl --live --rate 100 --for 250ms");
    let live = pipeline.read("a.jsonl").split_off(first.len());
    assert_eq!(live.lines().map(|line| line.contains("\"2026-12-01T12:")).collect::<Vec<_>>(), [true; 25]);
}

const EXAMPLES: [&str; 2] = ["active_users.toml", "kafka.toml"];

#[test]
fn every_example_configuration_is_run() {
    let names =
        fs::read_dir(repository("config")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let found: BTreeSet<String> = names.filter(|name| name.ends_with(".toml")).collect();
    let tests = [
        "analysis/columns.rs",
        "demo.rs",
        "lookups/example.rs",
        "ports/mod.rs",
        "rows/examples.rs",
        "warehouses/mod.rs",
    ]
    .map(|file| fs::read_to_string(repository("integration").join(file)).unwrap());
    for name in found.iter().filter(|name| !EXAMPLES.contains(&name.as_str())) {
        assert!(tests.concat().contains(&format!("example(\"{name}\")")), "no test runs {name}");
    }
}

#[test]
fn the_examples_for_files_and_kafka_give_the_same_right_tables() {
    const TABLE: &str = "active_users_cumulated";
    let [files, kafka] =
        EXAMPLES.map(|name| Pipeline::new(&fs::read_to_string(repository("config").join(name)).unwrap()));
    let (brokers, history) = (shared_brokers(), "--events 3000 --users 100 --days 5");
    files.ok(&format!("generate --out events/generated.jsonl {history}"));
    files.ok("backfill");

    // A name of its own, since the broker may have served an earlier run of this test.
    let (mut kafka, topic) = (kafka, Topic::new(1).name + "-generated");
    kafka.ok(&format!("generate --brokers {brokers} --topic {topic} {history}"));
    kafka.set("sources.events.topic", topic);
    Process::start(kafka.command("backfill").env("KAFKA_BROKERS", brokers)).wait().succeeded();

    let rows = files.table(TABLE);
    assert_eq!(rows, kafka.table(TABLE));
    assert_eq!(files.table("active_users_daily"), kafka.table("active_users_daily"));
    assert_eq!(files.partitions(TABLE), days("2026-11-26", "2026-11-30"));
    let events = files.read("events/generated.jsonl");
    for action in ["like", "comment", "share"] {
        let last_day = rows.iter().filter(|row| row["snapshot_date"] == "2026-11-30");
        let total: u64 = last_day.map(|row| row[format!("num_{action}s_7d")].as_u64().unwrap()).sum();
        assert_eq!(total, events.matches(&format!("\"{action}\"")).count() as u64);
    }
}

#[test]
fn the_demo_needs_nothing_and_shows_figures_that_its_events_bear_out() {
    let pipeline = Pipeline::new("");
    pipeline.remove("dayroll.toml");
    pipeline.write("mine/notes.txt", "keep");
    pipeline.fails("demo --dir mine", 1, &["holds other files"]);

    let shown = pipeline.ok("demo").stdout;
    assert_mentions(&shown, &["DAU", "WAU", "MAU", "like_array", "read_parquet("]);
    let events = pipeline.read("dayroll-demo/events/generated.jsonl");
    let actives = ["2026-11-30", "2026-11-24", "2026-11-01"].map(|since| {
        let fields = events.lines().map(|line| line.splitn(11, '"').collect::<Vec<_>>());
        fields.filter(|fields| fields[9] >= since).map(|fields| fields[2]).collect::<BTreeSet<_>>().len().to_string()
    });
    let figures = shown.lines().find_map(|line| line.trim().strip_prefix("2026-11-30")).unwrap().replace(',', "");
    assert_eq!(figures.split_whitespace().collect::<Vec<_>>(), actives);
}
