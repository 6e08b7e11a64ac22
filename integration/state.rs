//! Rewriting days from the state, rebuilding it, and refusing one that does not fit.

mod forced;

use serde_json::{Value, json};

use crate::support::activity::{USERS, await_field, daily_likes, from_files, like, likes_on, lines};
use crate::support::tables::{assert_same_rows, column, contents};
use crate::support::{Pipeline, assert_mentions, days};

fn five_days() -> Pipeline {
    from_files(&daily_likes("ann", "2026-03-01", "2026-03-05"))
}

/// The days of `users` whose files `action` replaced.
fn rewritten_by(pipeline: &Pipeline, action: &str) -> Vec<String> {
    let files = |day: &String| contents(&pipeline.path(&format!("warehouse/users/snapshot_date={day}")));
    let before: Vec<_> = pipeline.partitions(USERS).into_iter().map(|day| (files(&day), day)).collect();
    pipeline.ok(action);
    before.into_iter().filter(|(old, day)| *old != files(day)).map(|(_, day)| day).collect()
}

#[test]
fn a_range_publishes_only_its_days_and_earlier_events_fill_the_arrays() {
    let pipeline = five_days();
    pipeline.ok("backfill --from 2026-03-03 --to 2026-03-04");
    assert_eq!(column(&pipeline.table(USERS), "likes_array"), json!([[1, 1, 1], [1, 1, 1, 1]]));
    assert_eq!(pipeline.status()["models"][USERS]["missing_days"], json!(["2026-03-01", "2026-03-02"]));
    assert_eq!(rewritten_by(&pipeline, "backfill"), [""; 0]);
    assert_eq!(pipeline.partitions(USERS), days("2026-03-01", "2026-03-05"));
}

#[test]
fn either_end_of_a_range_works_alone_and_from_the_state_alone() {
    let pipeline = five_days();
    pipeline.ok("backfill");
    let rows = pipeline.table(USERS);
    pipeline.remove("in");
    assert_eq!(rewritten_by(&pipeline, "backfill --from 2026-03-04"), days("2026-03-04", "2026-03-05"));
    assert_eq!(rewritten_by(&pipeline, "backfill --to 2026-03-02"), days("2026-03-01", "2026-03-02"));
    assert_eq!(pipeline.table(USERS), rows);
}

#[test]
fn beside_run_a_range_is_a_request_and_any_other_writer_is_refused() {
    let mut pipeline = five_days();
    pipeline.set("models.users.late.restate_days", 0).set_clock("2026-03-06T12:00:00Z");
    pipeline.ok("backfill");
    pipeline.write("in/2.jsonl", lines(&[like("ann", "03-02")]));
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "stale_days", days("2026-03-02", "2026-03-05"));

    assert_eq!(rewritten_by(&pipeline, "backfill --from 2026-03-03 --to 2026-03-04"), days("2026-03-03", "2026-03-04"));
    assert_eq!(likes_on(&pipeline, "03-03"), json!({ "ann": [1, 2, 1] }));
    assert_eq!(pipeline.status()["models"][USERS]["stale_days"], json!(["2026-03-02", "2026-03-05"]));
    assert_eq!(pipeline.ok("get users ann").json()["likes_array"], json!([1, 1, 1, 2, 1]));

    for second in ["run", "backfill", "backfill --replay"].map(|command| pipeline.start(command)) {
        second.wait().exited(1, &["another dayroll process"]);
    }
    run.stop();
    assert_eq!(pipeline.counts(USERS), [6, 0, 0, 0, 0]);
}

#[test]
fn a_replay_gives_the_same_tables_and_doubles_nothing() {
    let pipeline = five_days();
    pipeline.append("in/1.jsonl", "broken\n");
    pipeline.ok("backfill");
    let rows = pipeline.table(USERS);
    assert_eq!(rewritten_by(&pipeline, "backfill --replay"), days("2026-03-01", "2026-03-05"));
    assert_eq!(pipeline.table(USERS), rows);
    assert_eq!(column(&pipeline.table("rejects"), "payload"), json!(["broken"]));
    assert_eq!(pipeline.counts(USERS), [5, 0, 0, 0, 1]);
}

fn with_the_first_days_gone() -> Pipeline {
    let pipeline = from_files(&daily_likes("ann", "2026-03-01", "2026-03-02"));
    pipeline.write("in/2.jsonl", lines(&daily_likes("ann", "2026-03-03", "2026-03-04")));
    pipeline.ok("backfill");
    pipeline.remove("in/1.jsonl");
    pipeline
}

#[test]
fn a_replay_of_a_source_that_lost_files_needs_force_and_keeps_their_days() {
    let pipeline = with_the_first_days_gone();
    let (rows, files) = (pipeline.table(USERS), contents(&pipeline.path("warehouse")));
    pipeline.fails("backfill --replay", 1, &["1.jsonl", "--force"]);
    assert!(contents(&pipeline.path("warehouse")) == files);
    pipeline.ok("backfill --replay --force");
    assert_eq!(pipeline.table(USERS), rows);
    assert_eq!(pipeline.counts(USERS), [4, 0, 0, 0, 0]);
}

#[test]
fn a_second_replay_does_not_drop_the_days_that_a_forced_one_kept() {
    let pipeline = with_the_first_days_gone();
    let rows = pipeline.table(USERS);
    pipeline.ok("backfill --replay --force");
    pipeline.fails("backfill --replay", 1, &["--force"]);
    pipeline.ok("backfill --replay --force");
    assert_eq!(pipeline.table(USERS), rows);
}

#[test]
fn a_forced_replay_under_a_new_definition_leaves_the_lacking_days_as_published() {
    let mut pipeline = with_the_first_days_gone();
    pipeline.set("models.users.metrics.0.where", "action = 'share'");
    assert_eq!(rewritten_by(&pipeline, "backfill --replay --force"), days("2026-03-03", "2026-03-04"));
    assert_eq!(column(&pipeline.table(USERS), "likes_array"), json!([[1], [1, 1], [0], [0, 0]]));
    assert_eq!(pipeline.status()["models"][USERS]["kept_days"], json!(["2026-03-01", "2026-03-02"]));
    assert_eq!(rewritten_by(&pipeline, "backfill --from 2026-03-01"), days("2026-03-03", "2026-03-04"));
}

#[test]
fn a_plain_replay_after_a_forced_one_under_a_new_definition_loses_no_day() {
    let mut pipeline = with_the_first_days_gone();
    pipeline.set("models.users.metrics.0.where", "action = 'share'").ok("backfill --replay --force");
    let rows = pipeline.table(USERS);
    pipeline.fails("backfill --replay", 1, &["1.jsonl", "--force"]);
    pipeline.ok("backfill --replay --force");
    assert_same_rows(&pipeline.table(USERS), &rows, "after the second replay");
}

#[test]
fn a_forced_replay_loses_neither_old_nor_unread_records_of_a_lacking_day() {
    for (lost, unread) in [(2, 1), (1, 1), (1, 2)] {
        let pipeline = from_files(&vec![like("ann", "03-01"); lost]);
        pipeline.write("in/2.jsonl", lines(&[like("ann", "03-02")]));
        pipeline.ok("backfill");
        pipeline.remove("in/1.jsonl");
        pipeline.write("in/3.jsonl", lines(&vec![like("bob", "03-01"); unread]));
        pipeline.ok("backfill --replay --force");
        assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [lost], "bob": [unread] }));
    }
}

#[test]
fn a_forced_replay_keeps_the_rejects_of_lost_records_and_doubles_no_other() {
    let pipeline = from_files(&[like("ann", "03-01"), "lost".to_owned()]);
    pipeline.write("in/2.jsonl", lines(&[like("ann", "03-02"), "renamed".to_owned()]));
    pipeline.ok("backfill");
    pipeline.remove("in/1.jsonl");
    std::fs::rename(pipeline.path("in/2.jsonl"), pipeline.path("in/3.jsonl")).unwrap();
    for _ in 0..2 {
        pipeline.ok("backfill --replay --force");
        assert_eq!(column(&pipeline.table("rejects"), "payload"), json!(["lost", "renamed"]));
    }
}

#[test]
fn force_changes_nothing_when_the_source_lacks_nothing() {
    for (key, value) in [("timezone", "Pacific/Kiritimati"), ("models.users.where", "at <> '2026-03-02T12:00:00Z'")] {
        let mut plain = five_days();
        plain.ok("backfill");
        let forced = plain.set(key, value).fork();
        plain.ok("backfill --replay");
        forced.ok("backfill --replay --force");
        assert_same_rows(&forced.table(USERS), &plain.table(USERS), key);
    }
}

#[test]
fn a_changed_definition_stops_before_any_write_and_shows_the_difference() {
    let built = five_days();
    built.ok("backfill");
    for (key, value, shown) in [
        ("timezone", "Asia/Tokyo", "was `UTC`, is now `Asia/Tokyo`"),
        ("models.users.period", "week", "was `day`, is now `week`"),
        ("models.users.key", "action", "is now `action string`"),
        ("models.users.where", "action <> 'bot'", "was not set"),
        ("models.users.metrics.0.where", "action = 'share'", "action = 'share'"),
    ] {
        let mut pipeline = built.fork();
        let before = contents(&pipeline.path("warehouse"));
        for command in ["backfill", "run", "check"] {
            pipeline.set(key, value).fails(command, 1, &[shown, "backfill --replay"]);
        }
        assert!(contents(&pipeline.path("warehouse")) == before, "{key}");
    }
}

#[test]
fn a_newer_damaged_or_missing_checkpoint_is_refused_and_not_replaced() {
    let pipeline = five_days();
    pipeline.ok("backfill");
    let checkpoint = pipeline.read("state/checkpoint.json");
    let mut newer: Value = serde_json::from_str(&checkpoint).unwrap();
    newer["version"] = 999.into();
    for (content, cause) in [(&newer.to_string()[..], "format version 999"), (&checkpoint[..50], "damaged")] {
        pipeline.write("state/checkpoint.json", content);
        for command in ["backfill", "run", "status", "get users ann"] {
            pipeline.fails(command, 1, &[cause]);
        }
        assert_eq!(pipeline.read("state/checkpoint.json"), content);
    }
    pipeline.remove("state/checkpoint.json");
    pipeline.fails("backfill", 1, &["checkpoint.json is missing"]);

    pipeline.write("state/checkpoint.json", checkpoint);
    assert_mentions(&pipeline.ok("backfill --from 2026-03-05").stdout, &["read 0 records"]);
    assert_eq!(likes_on(&pipeline, "03-05"), json!({ "ann": [1, 1, 1, 1, 1] }));
}

#[test]
fn a_damaged_snapshot_is_named_with_a_way_out_that_works() {
    let mut built = five_days();
    built.set("state.shards", 1).ok("backfill");
    let rows = built.table(USERS);
    let halve: fn(&mut Vec<u8>) = |bytes| bytes.truncate(bytes.len() / 2);
    let flip: fn(&mut Vec<u8>) = |bytes| bytes[10] ^= 0xFF;
    for (kind, damage) in [
        (".sst", Some(flip)),
        (".sst", Some(halve)),
        (".sst", None),
        ("MANIFEST", Some(flip)),
        ("MANIFEST", Some(halve)),
        ("CURRENT", None),
    ] {
        let pipeline = built.fork();
        for (path, mut bytes) in contents(&pipeline.path("state/lineage-1/snapshots")) {
            if path.to_str().unwrap().contains(kind) {
                std::fs::remove_file(&path).unwrap();
                damage.inspect(|damage| damage(&mut bytes)).inspect(|_| std::fs::write(&path, &bytes).unwrap());
            }
        }
        for command in ["backfill --from 2026-03-01", "get users ann"] {
            let said = ["the state is damaged", "lineage-1/snapshots/shard-0-g", "backfill --replay"];
            assert!(!pipeline.fails(command, 1, &said).stderr.contains("live/"));
        }
        pipeline.ok("backfill --replay");
        assert_eq!(pipeline.table(USERS), rows, "{kind}");
    }
}
