//! What is written again after a change to a dimension or to the configuration, or an erasure.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::scene::{FILES, Scene, Seeded, write};
use crate::support::activity::{USERS, time};
use crate::support::tables::{self, column, columns, contents};
use crate::support::{Pipeline, assert_mentions, days};

fn profile(person: &str, at: &str, more: Value) -> String {
    let mut change = json!({
        "subject": "profiles", "org": 1, "person": person, "account": 1, "region": "north", "plan": "free", "seats": 1,
        "note": "", "gone": false, "changed": time(at),
    });
    change.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    change.to_string()
}

/// From March 1 to 9, ann is on `free` from the 3rd and on `pro` from the 7th.
fn nine_days(scene: &Scene) -> Pipeline {
    let pipeline = scene.pipeline(FILES);
    let event = |(person, at)| json!({ "person": person, "account": 1, "amount": 1, "at": time(at) }).to_string();
    write(&pipeline, "events", 0, &[("ann", "03-01"), ("ann", "03-09")].map(event));
    let changes = [("03-03", "free"), ("03-07", "pro")].map(|(at, plan)| profile("ann", at, json!({ "plan": plan })));
    write(&pipeline, "changes", 0, &changes);
    pipeline.ok("backfill");
    pipeline
}

fn files(pipeline: &Pipeline, table: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    contents(&pipeline.path("warehouse").join(table))
}

#[test]
fn a_late_change_makes_the_days_stale_that_it_touches_and_no_others() {
    let team = || json!({ "plan": "team" });
    let cases = [
        (false, profile("ann", "03-05", team()), vec![5, 6]),
        (false, profile("ann", "03-05 00:00", team()), vec![5, 6]),
        (false, profile("ann", "03-04 23:59:59", team()), vec![4, 5, 6]),
        (false, profile("ann", "03-08", team()), vec![8, 9]),
        (false, profile("ann", "02-01", team()), vec![1, 2]),
        (false, profile("ann", "03-05", json!({ "gone": true })), vec![5, 6]),
        // It corrects a version, and moves one's start.
        (false, profile("ann", "03-03", team()), vec![3, 4, 5, 6]),
        (false, profile("ann", "03-06", json!({ "plan": "pro" })), vec![6]),
        // It is over before the day is, lies after the last day, or is of a column that is not looked up.
        (false, profile("ann", "03-07 08:00", team()), vec![]),
        (false, profile("ann", "03-10", team()), vec![]),
        (false, profile("ann", "03-05", json!({ "plan": "free", "note": "moved" })), vec![]),
        (true, profile("ann", "03-02", team()), vec![1, 2]),
        (true, profile("ann", "03-02", json!({ "plan": "free" })), vec![]),
        (true, profile("ann", "03-03", team()), vec![1, 2, 3, 4, 5, 6]),
        // Bob has rows from the 8th on, and Cy has none.
        (false, profile("bob", "03-02", team()), vec![8, 9]),
        (true, profile("bob", "03-20", team()), vec![8, 9]),
        (true, profile("cy", "03-05", team()), vec![]),
        // On another column, every day that it spans counts until its rows are looked at.
        (false, profile("cy", "03-05", json!({ "subject": "accounts", "account": 2 })), vec![5, 6, 7, 8, 9]),
    ];
    let starts = [false, true].map(|extends_back| {
        let pipeline = nine_days(&Scene { extends_back, ..Scene::default() });
        write(
            &pipeline,
            "events",
            1,
            &[json!({ "person": "bob", "account": 1, "amount": 1, "at": time("03-08") }).to_string()],
        );
        pipeline.ok("backfill");
        pipeline
    });
    for (extends_back, change, touched) in cases {
        let pipeline = starts[usize::from(extends_back)].fork();
        write(&pipeline, "changes", 1, std::slice::from_ref(&change));
        // This reads all, and publishes no day.
        pipeline.ok("backfill --from 2026-01-01 --to 2026-01-01");
        let touched = Vec::from_iter(touched.iter().map(|day| format!("2026-03-{day:02}")));
        assert_eq!(pipeline.status()["models"][USERS]["stale_days"], json!(touched), "{change}");
    }
}

#[test]
fn a_late_change_restates_only_the_days_on_which_a_row_refers_to_its_key() {
    let event =
        |person, account, at| json!({ "person": person, "account": account, "amount": 1, "at": time(at) }).to_string();
    let account = |number: u8, region| {
        profile("", "02-01", json!({ "subject": "accounts", "account": number, "region": region }))
    };
    let pipeline = Scene { forgets: true, ..Scene::default() }.pipeline(FILES);
    // Bob is forgotten after the 6th.
    let events =
        [("ann", 1, "03-01"), ("ann", 2, "03-03"), ("ann", 1, "03-05"), ("bob", 3, "03-04"), ("cy", 1, "03-09")];
    write(&pipeline, "events", 0, &events.map(|(person, account, at)| event(person, account, at)));
    write(&pipeline, "changes", 0, &[account(3, "south")]);
    pipeline.ok("backfill");
    let cases = [
        (account(2, "north"), days("2026-03-03", "2026-03-04")),
        (account(4, "north"), vec![]),
        (profile("bob", "02-01", json!({})), days("2026-03-04", "2026-03-06")),
        (profile("", "03-05", json!({ "subject": "regions", "region": "south" })), days("2026-03-05", "2026-03-06")),
    ];
    for (number, (change, touched)) in (1..).zip(cases) {
        let before = files(&pipeline, USERS);
        write(&pipeline, "changes", number, std::slice::from_ref(&change));
        // One day by itself leaves the others to be checked.
        touched.last().inspect(|day| drop(pipeline.ok(&format!("backfill --from {day} --to {day}"))));
        pipeline.ok("backfill");
        assert_eq!(tables::rewritten_days(&before, &files(&pipeline, USERS)), touched, "{change}");
    }
}

#[test]
fn past_so_many_touched_keys_each_counts_as_having_rows() {
    // No row refers to these. The first batch is given up for the second, which is then checked.
    let mut pipeline = nine_days(&Scene::default());
    for (file, numbers, at) in [(1, 2..6000, "03-08"), (2, 6000..12_000, "03-02")] {
        let account = |number| profile("", at, json!({ "subject": "accounts", "account": number }));
        write(&pipeline, "changes", file, &Vec::from_iter(numbers.map(account)));
        pipeline.set("state.checkpoint_every", "1h").ok("backfill --from 2026-01-01 --to 2026-01-01");
    }
    let before = files(&pipeline, USERS);
    pipeline.ok("backfill");
    assert_eq!(tables::rewritten_days(&before, &files(&pipeline, USERS)), days("2026-03-08", "2026-03-09"));

    let (mut pipeline, long) = (nine_days(&Scene::default()), "k".repeat(1000));
    let strangers = Vec::from_iter((0..6000).map(|number| profile(&format!("{long}{number}"), "03-04", json!({}))));
    write(&pipeline, "changes", 1, &strangers);
    pipeline.set("state.checkpoint_every", "1h").ok("backfill --from 2026-01-01 --to 2026-01-01");
    assert_eq!(pipeline.status()["models"][USERS]["stale_days"], json!(days("2026-03-04", "2026-03-09")));
}

#[test]
fn a_key_that_a_dump_lacks_has_nulls_from_that_day() {
    let mut pipeline =
        crate::support::activity::from_files(&crate::support::activity::daily_likes("ann", "2026-03-01", "2026-03-04"));
    pipeline.set(
        "sources.crm",
        "{ type = 'files', path = 'crm', dump = true, columns = { id = 'string', plan = 'string' } }",
    );
    pipeline.set("models.crm", "{ kind = 'history', source = 'crm', key = 'id' }");
    pipeline.set("models.users.lookups", "[{ model = 'crm' }]");
    pipeline.write("crm/2026-03-02.csv", "id,plan\nann,free\nbob,pro\ncy,pro\n");
    pipeline.write("crm/2026-03-04.csv", "id,plan\nann,team\nbob,pro\ncy,pro\n");
    pipeline.ok("backfill");
    assert_eq!(column(&pipeline.table(USERS), "plan"), json!([null, "free", "free", "team"]));
    pipeline.write("crm/2026-03-03.csv", "id,plan\nbob,pro\ncy,pro\n");
    pipeline.ok("backfill");
    assert_eq!(column(&pipeline.table(USERS), "plan"), json!([null, "free", null, "team"]));

    // The default takes a column that the history gains.
    pipeline
        .set("sources.crm.columns.city", "string")
        .write("crm/2026-03-04.csv", "id,plan,city\nann,pro,Oslo\nbob,pro,\ncy,pro,\n");
    pipeline.ok("backfill");
    let expected = json!([[null, null], ["free", null], [null, null], ["pro", "Oslo"]]);
    assert_eq!(columns(&pipeline.table(USERS), &["plan", "city"]), expected);
}

#[test]
fn an_erasure_from_a_history_reaches_looked_up_columns_and_rollups() {
    for extends_back in [false, true] {
        let mut seeded = Seeded::new(Scene { extends_back, ..Scene::default() }, 1);
        seeded.add(60, 150).assert_backfill("at first");
        for (model, part, key) in [("profiles", "person", json!("person-3")), ("accounts", "account", json!(2))] {
            let before = seeded.pipeline.table("by_plan");
            let report = seeded.pipeline.ok(&format!("erase {model} {}", key.to_string().trim_matches('"')));
            assert_mentions(&report.stdout, &["users, which looks it up"]);
            seeded.changes.retain(|change| {
                let change: Value = serde_json::from_str(change).unwrap();
                change["subject"] != model || change[part] != key
            });
            seeded.assert_tables(&format!("after an erasure from {model}"));
            assert_ne!(seeded.pipeline.table("by_plan"), before);
        }
        seeded.pipeline.ok("erase users person-5");
        assert!(seeded.pipeline.table(USERS).iter().all(|row| row["person"] != "person-5"));
        seeded.assert_tables("after an erasure from the model itself");
    }
}

#[test]
fn lookups_and_rollups_are_added_and_changed_from_the_state() {
    let mut pipeline = nine_days(&Scene::default());
    pipeline.set("models.users.daily_table", "daily").unset("sinks.totals").ok("backfill");
    ["events/000.jsonl", "changes/000.jsonl"].into_iter().for_each(|file| pipeline.remove(file));
    let config = pipeline.read("dayroll.toml");
    let with_rollup = |item: &str| {
        config.replace(
            "rollups = [",
            &format!("rollups = [{{ table = 'plan_metrics', select = ['plan', '{item} as n'] }}, "),
        )
    };
    let untouched = |pipeline: &Pipeline| [USERS, "daily", "by_plan"].map(|table| files(pipeline, table));
    let before = untouched(&pipeline);
    for (item, n) in [("count(*)", 1), ("sum(account + 1)", 2)] {
        pipeline.write("dayroll.toml", with_rollup(item));
        assert_mentions(&pipeline.ok("check").stdout, &["rollup plan_metrics"]);
        pipeline.ok("backfill");
        assert_eq!(column(&pipeline.table("plan_metrics"), "n"), json!(vec![n; 9]));
        assert!(untouched(&pipeline) == before, "another table was written again");
    }

    pipeline.set("models.users.lookups.0.extend_back", true).ok("backfill");
    let plans = json!([["free"; 6].as_slice(), &["pro"; 3]].concat());
    for table in [USERS, "by_plan", "plan_metrics"] {
        assert_eq!(column(&pipeline.table(table), "plan"), plans, "{table}");
    }
    pipeline.write(
        "dayroll.toml",
        config.replace(
            "'seats as quota'], extend_back = false },",
            "'seats as quota'] }, { model = 'profiles', select = ['plan as then'] },",
        ),
    );
    pipeline.ok("backfill");
    assert_eq!(column(&pipeline.table(USERS)[1..4], "then"), json!([null, "free", "free"]));
    assert!(files(&pipeline, "daily") == before[1]);
    assert_eq!(pipeline.partitions("plan_metrics"), days("2026-03-01", "2026-03-09"));
}

#[test]
fn a_replay_gives_the_same_tables_and_says_what_a_dimension_has_lost() {
    let mut seeded = Seeded::new(Scene::default(), 4);
    seeded.add(30, 60);
    seeded.add(30, 60).assert_backfill("at first");
    seeded.pipeline.set("state.shards", 3).ok("backfill --replay");
    seeded.assert_tables("after a replay");

    seeded.pipeline.remove("changes/000.jsonl");
    let forced = seeded.pipeline.ok("backfill --replay --force");
    assert_mentions(&(forced.stdout + &forced.stderr), &["users: lost: the looked-up plan, seats"]);
}

#[test]
fn a_kill_at_any_step_leaves_no_day_behind() {
    let mut seeded = Seeded::new(Scene::default(), 5);
    seeded.add(40, 40).pipeline.ok("backfill");
    let steps = [
        "checkpoint.manifest=1*off->",
        "exchange.parcel=",
        "exchange.parcel=9*off->",
        "publish.swap=14*off->",
        "publish.record=4*off->",
    ];
    for step in steps {
        let pipeline = &seeded.add(2, 15).pipeline;
        let outcome = pipeline.start_with_failpoints("backfill", &format!("{step}return(crash)")).wait();
        assert!(outcome.was_killed(), "{step}: {outcome:?}");
        // It panics at a partition that is not whole.
        tables::read(&pipeline.path("totals/by_plan"));
        seeded.assert_backfill(step);
    }

    let pipeline = &seeded.add(0, 15).pipeline;
    pipeline.start_with_failpoints("backfill", "exchange.parcel=return").wait().exited(1, &["No space left"]);
    seeded.assert_backfill("after a full disk");
    assert!(
        seeded
            .pipeline
            .start_with_failpoints("erase profiles person-1", "erase.committed=return(crash)")
            .wait()
            .was_killed()
    );
    seeded.changes.retain(|change| !(change.contains("\"profiles\"") && change.contains("\"person-1\"")));
    seeded.assert_backfill("after an erasure that was killed");
}
