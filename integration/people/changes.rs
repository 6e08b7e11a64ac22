//! What links, erasures, dropped days and other changes do to a model with `alias`.

use super::*;
use crate::support::assert_mentions;
use crate::support::kafka::Topic;
use crate::support::tables::{columns, contents, rewritten_days};

#[test]
fn a_link_makes_just_the_days_stale_from_its_aliases_first() {
    let mut pipeline = aliased(FILES, ADDITIVE);
    pipeline.set("models.users.extra_columns", "['is_identified']").set("models.users.rollups", "[]");
    write(
        &pipeline,
        1,
        &[
            event(Some("bob"), None, 0, "like"),
            event(None, Some("phone"), 2, "like"),
            event(Some("bob"), None, 4, "like"),
        ],
    );
    pipeline.ok("backfill");
    let people = || {
        let rows =
            Vec::from_iter(pipeline.table("users").into_iter().filter(|row| row["snapshot_date"] == "2026-01-05"));
        BTreeSet::from_iter(
            columns(&rows, &["user", "is_identified", "likes_3d"]).as_array().unwrap().iter().map(Value::to_string),
        )
    };
    assert_eq!(people(), [r#"["bob",true,1]"#, r#"["phone",false,1]"#].map(String::from).into());

    // A backfill up to the first day leaves the others as they stand.
    let stale_after = |name: u8, event: Value| {
        write(&pipeline, name, &[event]);
        pipeline.ok("backfill --to 2026-01-01");
        let stale = pipeline.status()["models"]["users"]["stale_days"].clone();
        pipeline.ok("backfill");
        stale
    };
    let moved = json!(["2026-01-03", "2026-01-04", "2026-01-05"]);
    assert_eq!(stale_after(2, event(Some("ann"), Some("phone"), 4, "identify")), moved);
    assert_eq!(people(), [r#"["ann",true,1]"#, r#"["bob",true,1]"#].map(String::from).into());
    assert_eq!(stale_after(3, event(Some("ann"), Some("phone"), 3, "identify")), json!([]));
    assert_eq!(stale_after(4, event(Some("bob"), Some("phone"), 4, "identify")), json!([]));
    assert_eq!(stale_after(5, event(Some("bob"), Some("phone"), 1, "identify")), moved);
    assert_eq!(people(), [r#"["bob",true,2]"#.to_owned()].into());
    assert_eq!(pipeline.ok("get users phone").json()["user"], "bob");
    assert_mentions(&pipeline.ok("status").stdout, &["1 linked, 1 of them claimed by more than one key"]);
}

#[test]
fn a_link_rewrites_the_daily_rows_of_just_its_aliases_days() {
    let pipeline = aliased(FILES, ADDITIVE);
    // The days of the second lie too far apart for its index to tell them from others.
    let aliases = [("phone", [2, 4, 30]), ("tablet", [1, 3, 70])];
    let mut all = daily_likes(None, Some("kiosk"), 0..72);
    all.extend(aliases.iter().flat_map(|(alias, days)| days.map(|day| event(None, Some(alias), day, "like"))));
    write(&pipeline, 0, &all);
    pipeline.ok("backfill");
    for (alias, days) in aliases {
        let before = contents(&pipeline.path("warehouse/daily"));
        all.push(event(Some("ann"), Some(alias), 71, "identify"));
        write(&pipeline, alias, &all[all.len() - 1..]);
        pipeline.ok("backfill");
        let days = days.map(|day| (date("2026-01-01") + chrono::Days::new(day)).to_string());
        assert_eq!(rewritten_days(&before, &contents(&pipeline.path("warehouse/daily"))), days);
    }
    assert_same_tables(&pipeline, &reference(&with_final_keys(&all), ADDITIVE, &[]), "after both links");
}

#[test]
fn an_erased_key_takes_its_aliases_with_it_for_good() {
    let (mut rng, pipeline) = (Rng::with_seed(7), aliased(FILES, ADDITIVE));
    let (first, later) = (events(&mut rng, 400, 0..5), events(&mut rng, 100, 5..7));
    write(&pipeline, 1, &first);
    pipeline.ok("backfill");
    assert_mentions(&pipeline.ok("erase users u2").stdout, &["1 of 1 keys"]);
    let links = links(&first);
    let aliases =
        Vec::from_iter(links.iter().filter(|(_, claims)| claims.first().unwrap().1 == "u2").map(|(alias, _)| *alias));
    assert!(aliases.len() > 1 && !aliases.contains(&"u0"), "{aliases:?}");
    assert_eq!(pipeline.status()["models"]["users"]["links"], links.len() - aliases.len());
    pipeline.fails(&format!("get users {}", aliases[0]), 1, &["has no row"]);

    write(&pipeline, 2, &later);
    let mut rest = with_final_keys(&[first.clone(), later].concat());
    rest.retain(|event| event["user"] != "u2");
    let expected = reference(&rest, ADDITIVE, &[]);
    for command in ["backfill", "backfill --replay"] {
        pipeline.ok(command);
        assert_same_tables(&pipeline, &expected, command);
    }
}

fn with_keep_days(parts: &[Vec<Value>], metrics: &str, settings: &[(&str, &str)]) -> (Pipeline, Pipeline) {
    let mut pipeline = aliased(FILES, metrics);
    for (key, value) in settings.iter().chain(&[("state.keep_days", "2")]) {
        pipeline.set(key, value);
    }
    for (name, part) in parts.iter().enumerate() {
        write(&pipeline, name, part);
        pipeline.ok("backfill");
    }
    (pipeline, reference(&with_final_keys(&parts.concat()), metrics, settings))
}

fn on_last_day(pipeline: &Pipeline) -> Vec<Value> {
    let last = pipeline.partitions("users").pop().unwrap();
    pipeline.table("users").into_iter().filter(|row| row["snapshot_date"] == last).collect()
}

#[test]
fn dropped_days_count_in_full_for_a_key_that_was_known_by_then() {
    let mut rng = Rng::with_seed(8);
    let parts = [0..12, 40..46, 80..83].map(|days| events(&mut rng, if days.start == 0 { 1500 } else { 300 }, days));
    assert_eq!(links(&parts[0]).len(), links(&parts.concat()).len(), "every alias that gets a link has it early");
    let (pipeline, expected) = with_keep_days(&parts, BY_OCCURRENCE, &[("models.users.dedupe", "id")]);
    assert_same_rows(&on_last_day(&pipeline), &on_last_day(&expected), "keep_days");
}

#[test]
fn dropped_days_follow_a_later_link_as_a_whole() {
    let like = |device, day| event(None, Some(device), day, "like");
    let sign_in = |user, device| event(Some(user), Some(device), 81, "identify");
    let parts = [
        vec![like("a1", 0), like("a1", 1), like("a2", 3), like("a2", 3), like("b1", 0), like("b2", 1), like("b1", 2)],
        vec![event(Some("other"), None, 80, "view")],
        vec![sign_in("ann", "a1"), sign_in("ann", "a2"), sign_in("bob", "b1"), sign_in("bob", "b2"), like("a1", 81)],
    ];
    let (pipeline, expected) = with_keep_days(&parts, BY_OCCURRENCE, &[]);
    let mut expected = on_last_day(&expected);
    // Bob's devices were used over the same days, so it is not known what any one day came to.
    let bob = expected.iter_mut().find(|row| row["user"] == "bob").unwrap();
    assert_eq!(
        (&bob["likes_total"], &bob["likes_first_date"], &bob["busy_total"]),
        (&json!(3), &json!("2026-01-01"), &json!(0))
    );
    bob["busy_total"] = Value::Null;
    assert_same_rows(&on_last_day(&pipeline), &expected, "keep_days");
}

#[test]
fn a_new_metric_and_a_forced_replay_keep_the_links() {
    let (topic, mut rng) = (Topic::new(1), Rng::with_seed(9));
    let (old, new) = (events(&mut rng, 300, 0..3), events(&mut rng, 200, 3..6));
    let mut pipeline = aliased(&topic.source(), ADDITIVE);
    topic.send(0, texts(&[old.clone(), new.clone()].concat()));
    pipeline.ok("backfill");
    let all = [old.clone(), new].concat();
    let expected = reference(&with_final_keys(&all), ADDITIVE, &[]);
    topic.expire_before(0, old.len() as i64);
    pipeline.set("state.shards", 2).ok("backfill --replay --force");
    assert_same_tables(&pipeline, &expected, "after a replay");
    assert_eq!(pipeline.status()["models"]["users"]["links"], links(&all).len());

    pipeline.set("models.users.metrics", ADDITIVE.replacen('[', "[{ name = 'all' },", 1)).ok("backfill");
    let mut rows = pipeline.table("users");
    rows.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|name, _| !name.starts_with("all_")));
    assert_same_rows(&rows, &expected.table("users"), "with a new metric");
}

#[test]
fn mistakes_in_the_setting_are_named() {
    for (key, value, phrase) in [
        ("models.users.alias", "user", "which is not the key"),
        ("models.users.alias", "page", "declare both as strings"),
        ("models.users.key", "['user', 'action']", "must then be one column"),
    ] {
        aliased(FILES, ADDITIVE).set(key, value).fails("check", 2, &[phrase]);
    }
    let mut plain = Pipeline::new(&config(FILES, ADDITIVE));
    plain.set("models.users.extra_columns", "['is_identified']").fails("check", 2, &["needs the model's `alias`"]);
    let pipeline = aliased(FILES, ADDITIVE);
    write(&pipeline, 1, &[event(Some("ann"), None, 0, "like")]);
    pipeline.fails("import users in", 2, &["a snapshot has no links", "--events"]);
}

fn people_on_last_day(pipeline: &Pipeline) -> Value {
    let mut rows = on_last_day(pipeline);
    rows.sort_by_key(|row| row["user"].to_string());
    columns(&rows, &["user", "likes_total"])
}

fn daily_likes(user: Option<&str>, device: Option<&str>, days: Range<u64>) -> Vec<Value> {
    days.map(|day| event(user, device, day, "like")).collect()
}

#[test]
fn a_forced_replay_keeps_a_link_that_no_day_counts_or_says_that_it_is_lost() {
    let mut pipeline = aliased(FILES, ADDITIVE);
    write(&pipeline, 1, &daily_likes(None, Some("phone"), 0..3));
    write(&pipeline, 2, &[event(Some("ann"), Some("phone"), 1, "identify")]);
    pipeline.ok("backfill");
    pipeline.remove("in/2.jsonl");
    pipeline.ok("backfill --replay --force");
    assert_eq!(people_on_last_day(&pipeline), json!([["ann", 3]]));
    pipeline.set("models.users.where", "action = 'like'");
    pipeline.fails("backfill --replay", 1, &["lost: links", "The state has 1, the source gives 0"]);
}

#[test]
fn the_first_link_from_before_the_kept_days_counts_and_is_final() {
    let mut pipeline = aliased(FILES, ADDITIVE);
    pipeline.set("state.keep_days", 2);
    write(&pipeline, 0, &[event(Some("other"), None, 0, "like")]);
    let link = |user, day| vec![event(Some(user), Some("phone"), day, "identify")];
    let likes = |days| daily_likes(None, Some("phone"), days);
    for (name, part) in (1..).zip([likes(0..45), link("bob", 2), likes(45..50), link("ann", 1)]) {
        write(&pipeline, name, &part);
        pipeline.ok("backfill");
    }
    let expected = json!([["bob", 50], ["other", 1]]);
    assert_eq!(people_on_last_day(&pipeline), expected);
    assert_eq!(pipeline.status()["models"]["users"]["contested_aliases"], 1);
    pipeline.remove("in/0.jsonl");
    pipeline.ok("backfill --replay --force");
    assert_eq!(people_on_last_day(&pipeline), expected);
}

#[test]
fn an_erased_keys_alias_is_not_taken_for_another_users_key() {
    let pipeline = aliased(FILES, ADDITIVE);
    write(&pipeline, 1, &[event(Some("ann"), Some("bob"), 0, "like"), event(Some("bob"), None, 0, "like")]);
    pipeline.ok("backfill");
    pipeline.ok("erase users ann");
    write(&pipeline, 2, &[event(Some("bob"), None, 1, "like"), event(None, Some("bob"), 1, "like")]);
    pipeline.ok("backfill");
    pipeline.ok("erase users carol");
    assert_eq!(people_on_last_day(&pipeline), json!([["bob", 2]]));
}

#[test]
fn input_is_wrong_only_without_both_ids() {
    let pipeline = aliased(FILES, ADDITIVE);
    let write_with = |name: u8, ids: &[&str]| {
        let mut event = event(Some("ann"), Some("phone"), 0, "like");
        event
            .as_object_mut()
            .unwrap()
            .retain(|key, _| ids.contains(&&key[..]) || !["user", "device"].contains(&&key[..]));
        write(&pipeline, name, &vec![event; 30]);
    };
    for (name, ids) in (1..).zip([&["device"][..], &["user"], &["user", "device"], &["device"]]) {
        write_with(name, ids);
        pipeline.ok("backfill");
    }
    assert_eq!(people_on_last_day(&pipeline), json!([["ann", 120]]));
    write_with(5, &[]);
    pipeline.fails("backfill", 1, &["is in none of 30 records"]);
}
