use super::*;
use crate::support::activity::{self, like};
use crate::support::assert_mentions;
use crate::support::kafka::Topic;

const THIRD: &str = "backfill --reread --from 2026-03-03 --to 2026-03-03";

fn users() -> String {
    model("users", &[LIKES, SPENT, KINDS], ", dedupe = 'id', daily_table = 'daily'")
}

#[test]
fn a_corrected_file_is_read_again_with_only_the_files_that_have_its_days() {
    let pipeline = built(&[&users()]);
    pipeline.append(&file(5), events(3, 7));
    pipeline.ok("backfill");
    pipeline.write(&file(3), events(3, 1));
    pipeline.fails("backfill", 1, &["dt=2026-03-03/a.jsonl has changed", THIRD]);
    assert_survives_kills(&pipeline, THIRD, &["users", "daily"]);
    let (whole, before) = (pipeline.fork(), files_of(&pipeline, "users/snapshot_date=2026-03-02"));
    pipeline.remove("in/dt=2026-03-01");
    assert_mentions(&pipeline.ok(THIRD).stderr, &["of the files read so far, 1 have such events"]);
    assert_tables(&pipeline, &fresh(&pipeline, &whole), &["users", "daily"]);
    assert!(files_of(&pipeline, "users/snapshot_date=2026-03-02") == before);
}

#[test]
fn a_file_with_events_of_other_days_needs_those_too() {
    let pipeline = built(&[&users()]);
    pipeline.append(&file(3), events(2, 7));
    pipeline.ok("backfill");
    pipeline.write(&file(3), events(3, 1));
    let wider = THIRD.replace("from 2026-03-03", "from 2026-03-02");
    pipeline.fails(THIRD, 1, &["count twice", &wider]);
    pipeline.ok(&wider);
    assert_as_fresh(&pipeline, &["users", "daily"]);
    // Nothing is missed, so a replay needs no force.
    pipeline.ok("backfill --replay");
}

#[test]
fn a_rerun_under_a_new_name_stops_warns_or_appends() {
    let mut pipeline = built(&[&users()]);
    pipeline.remove(&file(3));
    pipeline.write("in/dt=2026-03-03/b.jsonl", events(3, 1));
    let unset = pipeline.fork();
    assert_mentions(&unset.ok("backfill").stderr, &["b.jsonl is new beside it", "on_replaced", THIRD]);
    unset.ok(&format!("{THIRD} --force"));
    assert_as_fresh(&unset, &["users"]);
    let appended = pipeline.fork().set("sources.events.on_replaced", "append").ok("backfill");
    assert!(!appended.stderr.contains("on_replaced"));
    pipeline.set("sources.events.on_replaced", "stop");
    ["check", "backfill", "run"].iter().for_each(|command| drop(pipeline.fails(command, 1, &[THIRD])));
    pipeline.ok(THIRD);
    pipeline.ok("backfill");
    assert_as_fresh(&pipeline, &["users", "daily"]);
}

#[test]
fn a_deleted_file_is_taken_out_only_by_force_and_counts_again_if_it_returns() {
    let pipeline = built(&[&users()]);
    pipeline.remove(&file(3));
    pipeline.fails(THIRD, 1, &["a.jsonl is gone", "--force"]);
    pipeline.ok(&format!("{THIRD} --force"));
    assert_as_fresh(&pipeline, &["users", "daily"]);
    pipeline.write(&file(3), events(3, 0));
    pipeline.ok("backfill");
    assert_as_fresh(&pipeline, &["users", "daily"]);
}

#[test]
fn another_kind_of_model_waits_for_its_replay_and_no_backfill_ends_well_until_then() {
    let pipeline = built(&[&users(), HISTORY]);
    let before = files_of(&pipeline, "profiles");
    pipeline.write(&file(3), events(3, 1));
    for command in [THIRD, "backfill", "get profiles u1"] {
        pipeline.fails(command, 1, &["profiles is not published", "backfill --replay --model profiles"]);
    }
    assert!(files_of(&pipeline, "profiles") == before);
    assert_as_fresh(&pipeline, &["users"]);
    pipeline.ok("backfill --replay --model profiles");
    assert_as_fresh(&pipeline, &["profiles"]);
}

#[test]
fn a_topic_is_reread_only_as_far_back_as_it_reaches() {
    let topic = Topic::new(1);
    topic.send(0, ["03-01", "03-02", "03-02", "03-03"].map(|day| like("ann", day)));
    let pipeline = activity::from_topic(&topic);
    pipeline.ok("backfill");
    let rows = pipeline.table("users");
    topic.expire_before(0, 2);
    pipeline.ok(THIRD);
    assert_eq!(pipeline.table("users"), rows);
    let second = THIRD.replace("03-03", "03-02");
    pipeline.fails(&second, 1, &["fewer events of 2026-03-02", "--force"]);
    pipeline.ok(&format!("{second} --force"));
    assert_eq!(activity::likes_on(&pipeline, "03-03"), json!({ "ann": [1, 1, 1] }));
}

#[test]
fn the_links_of_a_corrected_day_give_way_to_its_new_ones_or_to_later_ones() {
    let visit = |day: u32, user: Option<&str>| {
        json!({ "user": user, "device": "dx", "n": day, "at": format!("2026-03-0{day}T09:00:00Z") }).to_string() + "\n"
    };
    let pipeline = built(&[&model("users", &[SPENT], ", alias = 'device'")]);
    for (day, user) in [(2, None), (3, Some("wrong")), (5, Some("later"))] {
        pipeline.append(&file(day), visit(day, user));
    }
    pipeline.ok("backfill");
    for corrected in [visit(3, Some("right")), String::new()] {
        pipeline.write(&file(3), corrected + &events(3, 0));
        pipeline.ok(THIRD);
        assert_as_fresh(&pipeline, &["users"]);
    }
}

#[test]
fn a_late_file_in_the_folder_of_an_expired_day_is_no_rerun() {
    let pipeline = built(&[&users()]);
    pipeline.remove(&file(3));
    pipeline.ok("backfill");
    pipeline.write("in/dt=2026-03-03/late.jsonl", events(3, 1));
    pipeline.fails(THIRD, 1, &["a.jsonl is gone", "--force"]);
}

#[test]
fn a_model_that_was_away_during_a_correction_waits_for_its_replay() {
    let buyers = model("buyers", &[SPENT], "");
    let pipeline = built(&[&users(), &buyers]);
    configure(&pipeline, &[&users()]);
    pipeline.write(&file(3), events(3, 1));
    pipeline.ok(THIRD);
    configure(&pipeline, &[&users(), &buyers]);
    let replay = "backfill --replay --model buyers";
    let direct = pipeline.fork();
    pipeline.fails("backfill --force", 1, &["buyers is not published", replay]);
    for one in [&pipeline, &direct] {
        one.ok(replay);
        assert_as_fresh(one, &["buyers"]);
    }
}
