//! A forced replay says what it keeps, replaces and loses, and does just that.

use serde_json::{Value, json};

use crate::support::activity::{DAILY, FILES, USERS, config, from_topic, like, likes_on, lines};
use crate::support::kafka::Topic;
use crate::support::tables::{assert_same_rows, contents};
use crate::support::{Pipeline, assert_mentions, days};

/// What arrives on a day of March: a like from each of ten users, and a late one for each of the two days before.
fn arrivals(day: u32) -> Vec<String> {
    let on = |user: &str, day: u32| like(user, &format!("03-{day:02}"));
    let late = (day.saturating_sub(2).max(1)..day).map(|earlier| on(&format!("late{day}"), earlier));
    (0..10).map(|user| on(&format!("u{user}"), day)).chain(late).collect()
}

fn dated(day: u32) -> String {
    format!("in/2026-03-{day:02}/part-0.jsonl")
}

fn undated(day: u32) -> String {
    format!("in/{day}.jsonl")
}

fn eight_days(name: fn(u32) -> String) -> Pipeline {
    let mut pipeline = Pipeline::new(&config(FILES));
    (1..=8).for_each(|day| pipeline.write(&name(day), lines(&arrivals(day))));
    pipeline.set("models.users.extra_columns", "['totals', 'first_active_date']").ok("backfill");
    pipeline
}

fn actives(pipeline: &Pipeline) -> Vec<usize> {
    let rows = pipeline.table(DAILY);
    let on = |day: &String| rows.iter().filter(|row| row["snapshot_date"] == *day).count();
    days("2026-03-01", "2026-03-08").iter().map(on).collect()
}

const ACTIVES: [usize; 8] = [12, 12, 12, 12, 12, 12, 11, 10];

/// Unforced it must say these and change nothing. Forced it must say the same.
#[track_caller]
fn force(pipeline: &Pipeline, said: &[&str]) {
    let stored = || (contents(&pipeline.path("warehouse")), pipeline.read("state/checkpoint.json"));
    let before = stored();
    assert_mentions(&pipeline.fails("backfill --replay", 1, said).stderr, &["--force"]);
    assert!(stored() == before);
    assert_mentions(&pipeline.ok("backfill --replay --force").stderr, said);
}

fn kept_days(pipeline: &Pipeline, model: &str) -> Value {
    pipeline.status()["models"][model]["kept_days"].take()
}

#[test]
fn no_day_is_rewritten_from_its_stragglers_whatever_has_changed() {
    for name in [dated, undated] {
        let built = eight_days(name);
        (1..=4).for_each(|day| built.remove(&name(day)));
        for (key, value) in
            [("models.users.metrics.0.where", "action = 'share'"), ("models.users.where", "action = 'like'")]
        {
            let mut pipeline = built.fork();
            let said = [
                "as published, and never written again: 2026-03-01 to 2026-03-04 (the state has 48 records, the source gives 3)",
                "replaced: 2026-03-05 to 2026-03-08",
                "too low through 2026-04-02",
                "lifetime columns lost, and counted anew from what the source gives: first_active_date",
            ];
            force(pipeline.set(key, value), &said);
            assert_eq!(pipeline.status()["models"][USERS]["warming_up_through"], "2026-04-02");
            pipeline.write(&name(9), lines(&[like("later", "03-04")]));
            for command in ["backfill", "backfill --replay --force"] {
                pipeline.ok(command);
                assert_eq!(actives(&pipeline), ACTIVES, "{key}, {command}");
                assert_eq!(kept_days(&pipeline, USERS), json!(days("2026-03-01", "2026-03-04")));
            }
        }
    }
}

#[test]
fn a_topic_whose_partitions_expired_unevenly_loses_no_day() {
    let topic = Topic::new(2);
    for day in 1..=8 {
        topic.send(0, &arrivals(day)[..5]);
        topic.send(1, &arrivals(day)[5..]);
    }
    let mut pipeline = from_topic(&topic);
    pipeline.ok("backfill");
    topic.expire_before(0, 23);
    topic.expire_before(1, 8);
    force(pipeline.set("models.users.where", "action = 'like'"), &["written again: 2026-03-01 to 2026-03-05"]);
    assert_eq!(actives(&pipeline), ACTIVES);
}

#[test]
fn a_day_that_was_written_again_under_another_name_is_replaced_and_an_expired_one_kept() {
    for (day, is_appended_first) in [(6, false), (6, true), (8, false), (8, true), (3, false)] {
        let (pipeline, fresh) = (eight_days(dated), Pipeline::new(&config(FILES)));
        let rerun = lines(&arrivals(day)[3..]);
        (1..=8).for_each(|day| fresh.write(&dated(day), lines(&arrivals(day))));
        fresh.write(&dated(day), &rerun);
        fresh.ok("backfill --set=models.users.extra_columns=['totals','first_active_date']");

        [1, 2, day].iter().for_each(|day| pipeline.remove(&dated(*day)));
        pipeline.write(&dated(day).replace("part-0", "rerun"), &rerun);
        if is_appended_first {
            pipeline.ok("backfill");
        }
        force(&pipeline, &["from the old state: 2026-03-01 to 2026-03-02", "replaced: 2026-03-03 to 2026-03-08"]);
        // The stragglers that a rerun repeats for a kept day cannot be told from new ones.
        let from_the_third = |pipeline: &Pipeline| crate::analysis::on_days(&pipeline.table(DAILY), "2026-03-03"..);
        assert_same_rows(&from_the_third(&pipeline), &from_the_third(&fresh), &format!("day {day}"));
        if day > 4 {
            assert_same_rows(&pipeline.table(USERS), &fresh.table(USERS), &format!("day {day}"));
        }
    }
}

#[test]
fn the_rest_of_a_day_that_expired_in_part_does_not_replace_it() {
    let pipeline = Pipeline::new(&config(FILES));
    for name in ["2026-03-01/a", "2026-03-01/b", "2026-03-02/a"] {
        pipeline.write(&format!("in/{name}.jsonl"), lines(&[like("ann", &name[5..10]), like(name, &name[5..10])]));
    }
    pipeline.ok("backfill");
    let rows = pipeline.table(USERS);
    pipeline.remove("in/2026-03-01/a.jsonl");
    force(&pipeline, &["kept, from the old state: 2026-03-01 (the state has 4 records, the source gives 2)"]);
    assert_eq!(pipeline.table(USERS), rows);
}

#[test]
fn the_same_records_in_another_undated_file_count_once() {
    let pipeline = eight_days(undated);
    let (rows, mut again) = (pipeline.table(USERS), arrivals(5));
    again.reverse();
    pipeline.remove(&undated(5));
    pipeline.write("in/again.jsonl", lines(&again));
    force(&pipeline, &["replaced: 2026-03-01 to 2026-03-08"]);
    assert_eq!(pipeline.table(USERS), rows);
}

#[test]
fn a_changed_file_counts_as_it_is_now_also_where_that_empties_a_day() {
    for has_expired in [false, true] {
        let pipeline = eight_days(dated);
        pipeline.write(&dated(8), lines(&[like("u0", "03-07")]));
        has_expired.then(|| pipeline.remove(&dated(1)));
        force(
            &pipeline,
            &["has changed", "lost, some or all records of: 2026-03-06, 2026-03-08"][usize::from(has_expired)..],
        );
        assert_eq!(actives(&pipeline), [12, 12, 12, 12, 12, 11, 10, 0]);
        assert_eq!(likes_on(&pipeline, "03-08")["u0"], json!([0, 2, 1, 1, 1, 1, 1, 1]));
    }
}

#[test]
fn lost_files_that_return_are_not_counted_twice_and_a_replay_has_their_days_again() {
    for metric in ["action = 'like'", "action <> 'share'"] {
        let mut pipeline = eight_days(undated);
        let rows = pipeline.table(USERS);
        (1..=2).for_each(|day| pipeline.remove(&undated(day)));
        pipeline.set("models.users.metrics.0.where", metric).ok("backfill --replay --force");
        (1..=2).for_each(|day| pipeline.write(&undated(day), lines(&arrivals(day))));
        pipeline.ok("backfill");
        assert_eq!(likes_on(&pipeline, "03-02")["u0"], json!([1, 1]));
        pipeline.ok("backfill --replay");
        assert_eq!((pipeline.table(USERS), kept_days(&pipeline, USERS)), (rows, json!([])));
    }
}

#[test]
fn a_partition_of_stored_rows_is_not_rewritten_from_its_stragglers_then_or_later() {
    let mut pipeline = Pipeline::new(&config(FILES));
    (1..=4).for_each(|day| pipeline.write(&dated(day), lines(&arrivals(day))));
    let log = "{ kind = 'incremental', inputs = [{ source = 'events', strategy = 'append' }], partition_by = 'at' }";
    pipeline.set("models.log", log).ok("backfill");
    let rows = pipeline.table("log");
    (1..=2).for_each(|day| pipeline.remove(&dated(day)));
    force(&pipeline, &["log: kept in the sinks as published, and never written again: 2026-03-01 to 2026-03-02"]);
    pipeline.write(&dated(5), lines(&[like("later", "03-01")]));
    pipeline.ok("backfill");
    assert_same_rows(&pipeline.table("log"), &rows, "after a late row");
    assert_eq!(kept_days(&pipeline, "log"), json!(["2026-03-01", "2026-03-02"]));
}

#[test]
fn another_region_or_hour_of_the_same_date_does_not_pass_for_a_rerun() {
    for name in ["in/SERIES/DATE.jsonl", "in/DATE/SERIES.jsonl"] {
        let pipeline = Pipeline::new(&config(FILES));
        let file = |series: &str, day: u32| name.replace("SERIES", series).replace("DATE", &format!("2026-03-0{day}"));
        for (series, day) in ["eu", "us"].into_iter().flat_map(|series| (1..=4).map(move |day| (series, day))) {
            pipeline.write(&file(series, day), lines(&[like(series, &format!("03-0{day}"))]));
        }
        pipeline.ok("backfill");
        let rows = pipeline.table(USERS);
        (1..=2).for_each(|day| pipeline.remove(&file("eu", day)));
        force(&pipeline, &["kept, from the old state: 2026-03-01 to 2026-03-02"]);
        assert_eq!(pipeline.table(USERS), rows);
    }
}

#[test]
fn a_lost_file_of_several_days_keeps_them_all_beside_a_correction() {
    let pipeline = Pipeline::new(&config(FILES));
    pipeline.write(&dated(1), lines(&Vec::from_iter((1..=4).flat_map(arrivals))));
    let second = Vec::from_iter((5..=8).flat_map(arrivals));
    pipeline.write(&dated(5), lines(&second));
    pipeline.ok("backfill");
    pipeline.remove(&dated(1));
    pipeline.write(&dated(5), lines(&second[1..]));
    force(&pipeline, &["kept, from the old state: 2026-03-01 to 2026-03-04"]);
    assert_eq!(actives(&pipeline), [12, 12, 12, 12, 11, 12, 11, 10]);
}

#[test]
fn an_aggregate_is_not_rewritten_from_stragglers_and_a_merged_row_that_moved_stands_once() {
    let mut pipeline = Pipeline::new(&config(FILES));
    for day in 1..=4 {
        let own = like(&format!("only{day}"), &format!("03-0{day}"));
        pipeline.write(&dated(day), lines(&[arrivals(day), vec![own]].concat()));
    }
    let model = |by: &str, input: &str| {
        format!("{{ kind = 'incremental', partition_by = '{by}', inputs = [{{ source = 'events', {input} }}] }}")
    };
    pipeline.set(
        "models.sums",
        model("day", "strategy = 'aggregate', select = ['cast(at as date) as day', 'count(*) as n']"),
    );
    pipeline.set("models.last", model("at", "strategy = 'merge', key = 'user', version = 'at'")).ok("backfill");
    let sums = pipeline.table("sums");
    pipeline.remove(&dated(1));
    pipeline.write(&dated(5), lines(&[like("only3", "03-05")]));
    let said = [
        "sums: kept in the sinks as published, and never written again: 2026-03-01 (",
        "last: kept in the sinks as published, and never written again: 2026-03-01 (",
        "the share of lost records in each aggregate",
    ];
    force(&pipeline, &said);
    assert_same_rows(&pipeline.table("sums")[..4], &sums, "the first four days");
    assert_eq!(pipeline.table("last").iter().filter(|row| row["user"] == "only3").count(), 1);
}

#[test]
fn a_damaged_state_whose_source_has_lost_days_is_not_sent_to_replay_again() {
    let pipeline = eight_days(dated);
    pipeline.remove(&dated(1));
    let is_table = |path: &std::path::PathBuf| path.extension().is_some_and(|extension| extension == "sst");
    for path in contents(&pipeline.path("state")).into_keys().filter(is_table) {
        std::fs::write(path, "junk").unwrap();
    }
    let said = pipeline.fails("backfill --replay --force", 1, &["the state is damaged", "dayroll import"]).stderr;
    assert!(!said.contains("backfill --replay"), "{said}");
    assert_eq!(actives(&pipeline), ACTIVES);
}
