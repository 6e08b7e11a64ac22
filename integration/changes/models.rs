use super::*;
use crate::support::activity::{self, like};
use crate::support::assert_mentions;
use crate::support::kafka::Topic;
use crate::support::tables::{column, columns};

fn users() -> String {
    model("users", &[LIKES, SPENT], "")
}

#[test]
fn new_models_of_every_kind_read_alone_and_then_with_the_others() {
    let pipeline = built(&[&users()]);
    pipeline.append(&file(2), "not JSON\n");
    pipeline.ok("backfill --accept-bad-input");
    let before = files_of(&pipeline, "users");
    let looking = model("buyers", &[KINDS], ", lookups = [{ model = 'profiles', select = ['n'] }]");
    configure(&pipeline, &[&users(), &looking, HISTORY, MERGED]);
    assert_mentions(&pipeline.ok("check").stdout, &["buyers: the model is new; it reads events alone"]);
    pipeline.fails("get buyers u1", 1, &["buyers has yet to catch up"]);
    assert_survives_kills(&pipeline, "backfill", &["buyers", "profiles", "merged"]);
    pipeline.ok("backfill");
    assert!(files_of(&pipeline, "users") == before);
    let reasons = column(&pipeline.table("rejects"), "reason").to_string();
    assert_eq!(reasons.matches("expected a JSON object").count(), 1, "{reasons}");
    // Its name comes first, and its times tie with those of a file that the lane has read.
    pipeline.write("in/dt=2026-03-03/0.jsonl", events(3, 1));
    pipeline.ok("backfill");
    assert_as_fresh(&pipeline, &["users", "buyers", "profiles", "merged"]);
}

#[test]
fn in_run_a_new_model_catches_up_in_a_topic_while_the_others_publish() {
    let topic = Topic::new(2);
    let mut pipeline = activity::from_topic(&topic);
    for partition in 0..2 {
        topic.send(partition, (0..30_000).map(|at| like(&format!("u{}", at % 50), &format!("03-0{}", 1 + at % 3))));
    }
    pipeline.set("models.users.close.quiet_after", "0s").set("state.memory", "32MiB").set_clock("2026-03-04T12:00:00Z");
    pipeline.ok("backfill");
    let again = "{ kind = 'cumulative', source = 'events', key = 'user', event_time = 'at', close.quiet_after = '0s' }";
    pipeline.set("models.again", again).set_clock("2026-03-05T12:00:00Z");
    topic.send(0, [like("new", "03-04")]);
    let mut run = pipeline.start("run");
    pipeline.await_status(&mut run, |status| status["models"]["users"]["last_day"] == "2026-03-04");
    topic.send(1, [like("later", "03-04")]);
    pipeline.await_status(&mut run, |status| {
        status["models"]["again"]["read"] == 60_002 && status["models"]["again"]["last_day"] == "2026-03-04"
    });
    let log = run.stop().succeeded().stderr;
    assert_mentions(log.split_once("again has caught up").unwrap().0, &["users: published"]);
    pipeline.ok("backfill");
    let activity = |table| columns(&pipeline.table(table), &["user", "snapshot_date", "activity_array"]);
    assert_eq!((activity("again"), pipeline.counts("again")), (activity("users"), pipeline.counts("users")));
}

#[test]
fn a_changed_model_is_refused_until_it_is_replayed_alone() {
    let pipeline = built(&[&users(), &model("buyers", &[SPENT], ""), MERGED]);
    let before = [files_of(&pipeline, "users"), files_of(&pipeline, "buyers")];
    let merged = MERGED.replace("key = 'user'", "key = 'device'");
    configure(&pipeline, &[&users(), &model("buyers", &[SPENT], ", where = \"kind = 'buy'\""), &merged]);
    let command = "backfill --replay --model buyers --model merged";
    pipeline.fails("backfill", 1, &[command]);
    pipeline.fails(
        "check",
        1,
        &[command, "buyers: a replay reads events from the earliest record, and rewrites its 6"],
    );
    pipeline.fails("backfill --replay --model buyers", 1, &[command]);
    assert_survives_kills(&pipeline, command, &["buyers", "merged"]);
    assert!(pipeline.start_with_failpoints(command, "lane.join=return(crash)").wait().was_killed());
    assert!(files_of(&pipeline, "buyers") == before[1]);
    pipeline.ok(command);
    assert!(files_of(&pipeline, "users") == before[0]);
}

#[test]
fn a_replay_of_one_model_keeps_the_days_that_its_source_has_lost() {
    let pipeline = built(&[&users()]);
    let whole = pipeline.fork();
    pipeline.remove("in/dt=2026-03-01");
    pipeline.fails("backfill --replay --model users", 1, &["2026-03-01", "--model users --force"]);
    pipeline.ok("backfill --replay --model users --force");
    assert_tables(&pipeline, &whole, &["users"]);
}

#[test]
fn a_metric_is_replayed_as_far_back_as_its_source_goes_and_the_others_keep_all() {
    let pipeline = built(&[&users()]);
    let whole = pipeline.fork();
    configure(&pipeline, &[&model("users", &[&LIKES.replace("'like'", "'view'"), SPENT], "")]);
    let command = "backfill --replay --model users --metric likes";
    pipeline.fails("backfill", 1, &[command]);
    pipeline.fails(&command.replace("likes", "like"), 2, &["no metric", "likes"]);
    assert_survives_kills(&pipeline, command, &["users"]);

    pipeline.remove("in/dt=2026-03-02");
    assert_mentions(&pipeline.ok(command).stderr, &["only from 2026-03-03 on"]);
    let (rows, expected) = (pipeline.table("users"), fresh(&pipeline, &whole).table("users"));
    assert_eq!(column(&rows, "spent_total"), column(&expected, "spent_total"));
    for (row, expected) in rows.iter().zip(&expected) {
        let is_known = row["snapshot_date"].as_str() >= Some("2026-03-03");
        assert_eq!(row["likes_array"][0], if is_known { expected["likes_array"][0].clone() } else { Value::Null });
    }
}

#[test]
fn metrics_are_removed_and_renamed_and_shards_change_with_no_source() {
    let settings = ", dedupe = 'id', alias = 'device'";
    let mut pipeline = built(&[&model("users", &[KINDS, LIKES, SPENT], settings), HISTORY, MERGED]);
    let whole = pipeline.fork();
    (1..=DAYS).for_each(|day| pipeline.remove(&file(day)));
    let (paid, likes) = (SPENT.replace("spent", "paid"), LIKES.replace(" }", ", array = 'liked' }"));
    configure(&pipeline, &[&model("users", &[&paid, &likes], settings), HISTORY, MERGED]);
    pipeline.set("state.shards", 5);
    let phrases = ["metric spent: is now called paid", "its values are set aside", "the state is copied"];
    assert_mentions(&pipeline.ok("check").stdout, &phrases);
    assert!(pipeline.start_with_failpoints("backfill", "reshard.copied=return(crash)").wait().was_killed());
    // They repeat some ids, and change most keys of the other two.
    [&pipeline, &whole].iter().for_each(|one| one.write("in/late.jsonl", events(5, 1) + &events(DAYS, 2)));
    pipeline.ok("backfill");
    let expected = fresh(&pipeline, &whole);
    assert_tables(&pipeline, &expected, &["users", "profiles", "merged"]);
    for key in ["users u1", "profiles u2", "merged u3"] {
        assert_eq!(pipeline.ok(&format!("get {key}")).stdout, expected.ok(&format!("get {key}")).stdout);
    }
    let logged = |one: &Pipeline| one.table("publications").len();
    pipeline.remove("warehouse/publications");
    pipeline.ok("backfill");
    assert!(logged(&pipeline) > logged(&whole));
}

#[test]
fn a_metric_that_was_removed_by_a_slip_comes_back_without_its_source_unless_a_key_was_erased() {
    let pipeline = built(&[&users()]);
    let whole = pipeline.fork();
    (1..=DAYS).for_each(|day| pipeline.remove(&file(day)));
    configure(&pipeline, &[&model("users", &[SPENT], "")]);
    [&pipeline, &whole].iter().for_each(|one| one.write(&file(7), events(7, 0) + &events(2, 1)));
    pipeline.ok("backfill");
    let erased = pipeline.fork();
    erased.ok("erase users u1");
    for one in [&pipeline, &erased] {
        configure(one, &[&users()]);
        one.ok("backfill --replay --model users --metric likes");
    }
    assert_tables(&pipeline, &fresh(&pipeline, &whole), &["users"]);
    let rows = erased.table("users");
    assert!(rows.iter().all(|row| row["user"] != "u1") && rows[0]["likes_7d"].is_null());
}

#[test]
fn parentheses_change_nothing() {
    let pipeline = built(&[&model("users", &[LIKES], ", where = 'n > 1 and n < 8'")]);
    let before = files_of(&pipeline, "users");
    let likes = LIKES.replace("kind = 'like'", "(kind = 'like')");
    configure(&pipeline, &[&model("users", &[&likes], ", where = '(n > 1) and (n < 8)'")]);
    assert_mentions(&pipeline.ok("check").stdout, &["state: fits"]);
    pipeline.ok("backfill");
    assert!(files_of(&pipeline, "users") == before);
}

#[test]
fn a_model_that_was_taken_out_goes_on_from_where_it_was() {
    let all = [&users()[..], &model("buyers", &[SPENT], ""), HISTORY].concat();
    let mut pipeline = built(&[&all]);
    let (whole, before) = (pipeline.fork(), files_of(&pipeline, "buyers"));
    configure(&pipeline, &[&users()]);
    assert_mentions(&pipeline.ok("check").stdout, &["buyers: the model is gone"]);
    [&pipeline, &whole].iter().for_each(|one| one.write(&file(7), events(7, 0)));
    pipeline.set("state.shards", 3).ok("backfill");
    assert!(files_of(&pipeline, "buyers") == before);
    pipeline.remove("in/dt=2026-03-01");

    let late = pipeline.fork();
    late.remove(&file(7));
    configure(&late, &[&all]);
    late.fails("backfill", 1, &["is behind the others", "dt=2026-03-07/a.jsonl", "--force"]);

    configure(&pipeline, &[&all]);
    pipeline.ok("backfill");
    assert_tables(&pipeline, &fresh(&pipeline, &whole), &["users", "buyers", "profiles"]);
}

#[test]
fn a_new_model_inherits_erasures_or_needs_force() {
    let pipeline = built(&[&users()]);
    pipeline.ok("erase users u1");
    configure(&pipeline, &[&users(), HISTORY]);
    pipeline.ok("backfill");
    let keys = column(&pipeline.table("profiles"), "user").to_string();
    assert!(keys.contains("u2") && !keys.contains("u1"), "{keys}");
    configure(&pipeline, &[&users(), HISTORY, &MERGED.replace("key = 'user'", "key = 'id'")]);
    ["check", "backfill"].iter().for_each(|command| drop(pipeline.fails(command, 1, &["keys were erased", "--force"])));
    pipeline.ok("backfill --force");
    assert!(!pipeline.table("merged").is_empty());
}

#[test]
fn a_replay_of_all_needs_force_to_give_up_what_a_model_that_is_set_aside_has() {
    let pipeline = built(&[&users(), HISTORY]);
    pipeline.ok("erase users u1");
    configure(&pipeline, &[HISTORY]);
    pipeline.ok("backfill");
    let alike = pipeline.fork();
    configure(&alike, &[HISTORY, MERGED]);
    alike.fails("backfill --replay", 1, &["keys were erased from users", "the new model merged"]);
    pipeline.remove(&file(1));
    pipeline.fails("backfill --replay", 1, &["the state of users", "--force"]);
}
