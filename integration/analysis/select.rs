//! A cumulative model's `select`.

use fastrand::Rng;
use serde_json::{Value, json};

use super::on_days;
use crate::cluster::{await_published, await_sharing, make_cluster, replica};
use crate::support::activity::{DAILY, USERS, daily_likes, from_files, from_topic, like, lines};
use crate::support::kafka::Topic;
use crate::support::tables::{assert_same_rows, columns, contents};
use crate::support::{Pipeline, assert_mentions, python};
use crate::warehouses::stores::{Kind, Store};

fn select(pipeline: &mut Pipeline, items: &[&str]) {
    pipeline.set("models.users.select", json!(items));
}

fn two_users() -> Vec<String> {
    [daily_likes("ann", "2026-03-01", "2026-03-03"), vec![like("bob", "03-02"), like("bob", "03-02")]].concat()
}

#[test]
fn it_gives_what_duckdb_selects_from_the_whole_table_in_every_period() {
    const ITEMS: [&str; 12] = [
        "likes_array as history",
        "likes_array",
        "round(likes_2 / nullif(likes_3, 0), 2) as share",
        "share as same_share",
        "if(same_share > 0.5, 'rising', 'falling') as trend",
        "snapshot_date as day",
        "day - first_active_date as age",
        "list_sum(history[2:3]) as earlier",
        "activity_array[:2] as lately",
        "md5(\"user\") as hashed",
        "bit_count(datelist_int & 7) as l3",
        "upper(STATE) as state",
    ];
    let mut rng = Rng::with_seed(2);
    for (period, state, users, hours) in [
        ("hour", "daily", 20, 40),
        ("day", "daily", 3000, 100),
        ("week", "weekly", 20, 900),
        ("month", "monthly", 20, 3000),
    ] {
        let start = crate::support::instant("2026-03-06T00:00:00Z");
        let event =
            |_| like(&rng.u32(..users).to_string(), &(start + chrono::Duration::hours(rng.i64(0..hours))).to_rfc3339());
        let events = Vec::from_iter((0..3 * users).map(event));
        let (late, early) = events.split_at(events.len() / 4);
        let mut whole = from_files(early);
        whole
            .set("timezone", "America/New_York")
            .set("models.users.period", period)
            .set("state.checkpoint_every", "10s");
        whole.set("models.users.windows", "[2, 3]").set("models.users.forget_after", 3);
        whole.set("models.users.extra_columns", "['first_active_date', 'datelist_int', 'growth_state']");
        let items = ITEMS.map(|item| {
            let windows = ["likes_2", "likes_3"].iter();
            let item = item.replace("STATE", &format!("{state}_state"));
            windows.fold(item, |item, window| item.replace(window, &format!("{window}{}", &period[..1])))
        });
        let mut selected = whole.fork();
        selected.set("models.users.select", json!(items));
        for pipeline in [&whole, &selected] {
            pipeline.ok("backfill");
            pipeline.write("in/2.jsonl", lines(late));
            pipeline.ok("backfill");
        }
        let (hour, files) =
            (if period == "hour" { "snapshot_hour," } else { "" }, whole.path("warehouse/users/*/*.parquet"));
        let sql = format!("select \"user\", {hour} {}, snapshot_date from '{}'", items.join(", "), files.display());
        let sql = format!("select * replace (earlier::bigint as earlier) from ({sql})");
        let (expected, rows) = (python("run_duckdb", json!([":memory:", "", sql])), selected.table(USERS));
        assert_same_rows(&rows, expected.as_array().unwrap(), period);
        assert!(rows[0].as_object().unwrap().keys().eq(expected[0].as_object().unwrap().keys()));
        assert_eq!(selected.table(DAILY), whole.table(DAILY));
        let last = rows.iter().rfind(|row| period != "hour" && !row["share"].is_null());
        if let Some(row) = last {
            let arguments = format!("get users {} --date {}", row["user"], row["snapshot_date"]).replace('"', "");
            assert_eq!(selected.ok(&arguments).json(), *row);
        }
    }
}

#[test]
fn a_value_that_fails_is_null_and_counted() {
    let mut pipeline = from_files(&two_users());
    select(
        &mut pipeline,
        &["ln(likes_array[1]) as log", "likes_7d << 62 as huge", "coalesce(huge, -1) as seen", "1 / 0 as none"],
    );
    let said = pipeline.ok("backfill").stderr;
    assert_mentions(&said, &["users: log is null", "not a finite number", "users: huge is null", "published as null"]);
    assert_eq!(
        columns(&pipeline.table(USERS), &["user", "log", "seen"]),
        json!([
            ["ann", 0.0, 1_i64 << 62],
            ["ann", 0.0, -1],
            ["bob", 2_f64.ln(), -1],
            ["ann", 0.0, -1],
            ["bob", null, -1]
        ])
    );
    assert_eq!(pipeline.status()["models"][USERS]["overflowed_sums"], 5);
    assert_mentions(&pipeline.ok("status").stdout, &["5 values"]);
    assert_eq!(pipeline.counts(USERS), [5, 0, 0, 0, 0]);
    select(&mut pipeline, &["*"]);
    pipeline.ok("backfill");
    assert_eq!(pipeline.status()["models"][USERS]["overflowed_sums"], 0);
}

#[test]
fn mistakes_are_named() {
    let mut pipeline = from_files(&[]);
    for (items, cause) in [
        (&["likes_8d + 1 as more"][..], "no column \"likes_8d\""),
        (&["later as sooner", "1 as later"], "no column \"later\""),
        (&["action"], "no column \"action\""),
        (&["likes_7d + 1"], "give the column a name"),
        (&["sum(likes_7d) as all_likes"], "add a metric"),
        (&["likes_array || activity_array as both"], "joins no list of int64"),
        (&["concat('x', likes_array) as both"], "cast it to text"),
        (&["*", "0 as LIKES_7d"], "selected already"),
        (&["md5(user) as user"], "always published"),
        (&["snapshot_date + 1 as snapshot_date"], "always published"),
        (&[], "expected 1 to"),
    ] {
        select(&mut pipeline, items);
        pipeline.fails("check", 2, &["select", cause]);
    }
}

#[test]
fn a_change_needs_no_source_and_erasure_reaches_derived_columns() {
    let (mut pipeline, stores) = (from_files(&two_users()), [Kind::Delta, Kind::Postgres, Kind::Kafka].map(Store::new));
    for store in &stores {
        pipeline.set(&format!("sinks.{:?}", store.kind), store.config());
    }
    pipeline.ok("backfill");
    let (whole, daily) = (pipeline.table(USERS), contents(&pipeline.path("warehouse/daily")));
    pipeline.remove("in/1.jsonl");

    select(&mut pipeline, &["snapshot_date", "likes_7d as week", "upper(user) as name", "user"]);
    assert_mentions(&pipeline.ok("check").stdout, &["select: was not set", "from the state"]);
    pipeline.ok("backfill");
    let row = |user: &str, week, day| json!({ "user": user, "week": week, "name": user.to_uppercase(), "snapshot_date": day });
    assert_eq!(
        on_days(&pipeline.table(USERS), "2026-03-03"..),
        [row("ann", 3, "2026-03-03"), row("bob", 2, "2026-03-03")]
    );
    assert_eq!(contents(&pipeline.path("warehouse/daily")), daily);
    assert_mentions(
        &pipeline.ok("export duckdb --table users").stdout,
        &["(\"user\", \"week\", \"name\", \"snapshot_date\")"],
    );
    // Delta and PostgreSQL keep the former columns, with nulls.
    let assert_everywhere = |pipeline: &Pipeline| {
        for store in &stores {
            let mut rows = store.rows(USERS, true);
            rows.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|_, value| !value.is_null()));
            assert_same_rows(&rows, &pipeline.table(USERS), &format!("{:?}", store.kind));
        }
    };
    assert_everywhere(&pipeline);

    let before = contents(&pipeline.path("warehouse/users"));
    select(&mut pipeline, &["snapshot_date", "likes_7d  AS week", "upper( user ) as name", "user"]);
    pipeline.ok("backfill");
    assert_eq!(contents(&pipeline.path("warehouse/users")), before);

    pipeline.ok("erase users bob");
    assert_eq!(columns(&pipeline.table(USERS), &["name"]), json!([["ANN"], ["ANN"], ["ANN"]]));
    pipeline.unset("models.users.select").ok("backfill");
    assert_eq!(pipeline.table(USERS), Vec::from_iter(whole.into_iter().filter(|row| row["user"] == "ann")));
    assert_everywhere(&pipeline);
}

#[test]
fn an_import_reads_renamed_columns_and_never_derived_ones() {
    let mut pipeline = from_files(&[like("ann", "03-04")]);
    pipeline.set("models.users.length", 3).set("models.users.extra_columns", "['totals']");
    select(&mut pipeline, &["activity_array as active", "likes_array as history", "likes_total * 100 as likes_total"]);
    pipeline.write(
        "old.csv",
        "user,active,history,likes_total,snapshot_date\nann,\"[1, 0, 1]\",\"[2, 0, 1]\",900,2026-03-03\n",
    );
    let said = pipeline.ok("import users old.csv").stdout;
    assert!(said.contains("the snapshot lacks: likes_total\n") && !said.contains("unused"), "{said}");
    let expected = json!([[[1, 1, 0], [1, 2, 0], Value::Null]]);
    assert_eq!(columns(&pipeline.table(USERS), &["active", "history", "likes_total"]), expected);
}

#[test]
fn replicas_publish_it_and_count_its_failures() {
    let (topic, users) = (Topic::new(2), Vec::from_iter((0..40).map(|user| format!("u{user}"))));
    let mut pipeline = from_topic(&topic);
    make_cluster(&mut pipeline);
    pipeline.set("state.shards", 4).set("models.users.close.quiet_after", "0s").set_clock("2026-03-03T06:00:00Z");
    pipeline.set("models.users.begin", "2026-03-01").set("models.users.late.restate_every", "0s");
    select(&mut pipeline, &["upper(user) as name", "ln(likes_array[1]) as log"]);
    let mut replicas = [0, 1].map(|disk| replica(&pipeline, disk));
    await_sharing(&mut replicas, 4);
    topic.send(0, users.iter().map(|user| like(user, "03-01")));
    await_published(&pipeline, &mut replicas, users.len(), "2026-03-02");
    let rows = |user: &String| {
        [("2026-03-01", json!(0.0)), ("2026-03-02", Value::Null)]
            .map(|(day, log)| json!({ "user": user, "name": user.to_uppercase(), "log": log, "snapshot_date": day }))
    };
    assert_same_rows(&pipeline.table(USERS), &Vec::from_iter(users.iter().flat_map(rows)), "in a cluster");
    assert_eq!(pipeline.status()["models"][USERS]["overflowed_sums"], users.len());
}
