//! Whose event it is, and whether it has been seen before.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::Pipeline;
use crate::support::activity::{DAILY, USERS, from_files, likes_on, lines, time};
use crate::support::tables::{assert_same_rows, column, columns};

fn with_ids() -> Pipeline {
    let mut pipeline = from_files(&[]);
    pipeline.set("sources.events.columns.id", "string").set("models.users.dedupe", "id");
    pipeline
}

#[test]
fn non_keys_are_counted_and_a_list_of_paths_gives_the_fallback() {
    let keys = [json!(null), json!(""), json!("undefined"), json!(42), json!("42")];
    let events = keys.map(|key| json!({ "userId": key })).into_iter().chain([json!({ "anonymousId": 7 })]);
    let events: Vec<String> =
        events.map(|event| event.to_string().replace('}', r#","action":"like","at":"2026-03-01"}"#)).collect();
    for (of, users) in [("string", json!(["42", "7"])), ("int64", json!([7, 42]))] {
        let mut pipeline = from_files(&events);
        pipeline.set("sources.events.columns.user", format!("{{ type = '{of}', path = ['userId', 'anonymousId'] }}"));
        pipeline.set("models.users.non_keys", "['undefined']").ok("backfill");
        assert_eq!((column(&pipeline.table(USERS), "user"), pipeline.counts(USERS)), (users, [3, 0, 3, 0, 0]));
    }
}

#[test]
fn an_id_counts_once_for_each_key_and_day_across_restarts() {
    let like = |user: &str, id: Option<&str>, day| {
        json!({ "user": user, "id": id, "action": "like", "at": time(day) }).to_string()
    };
    let pipeline = with_ids();
    pipeline.write("in/2.jsonl", lines(&[like("u1", Some("e1"), "03-01"), like("u3", None, "03-01")]));
    pipeline.ok("backfill");
    let again = [
        like("u1", Some("e1"), "03-01"),
        like("u2", Some("e1"), "03-01"),
        like("u3", None, "03-01"),
        like("u1", Some("e1"), "03-02"),
    ];
    pipeline.write("in/3.jsonl", lines(&again));
    pipeline.ok("backfill");
    assert_eq!(likes_on(&pipeline, "03-02"), json!({ "u1": [1, 1], "u2": [0, 1], "u3": [0, 2] }));
    assert_eq!(pipeline.counts(USERS), [5, 0, 0, 1, 0]);
}

#[test]
fn the_earliest_copy_counts_whatever_the_order_and_batching() {
    for seed in 0..8 {
        let (mut rng, mut pipeline) = (Rng::with_seed(seed), with_ids());
        pipeline.set("sources.events.columns.n", "int64").set("state.memory", ["64KiB", "256MiB"][seed as usize % 2]);
        pipeline.set(
            "models.users.metrics",
            "[{ name = 'total', agg = 'sum', of = 'n' }, { name = 'least', agg = 'min', of = 'n' }]",
        );
        let (mut best, mut read) = (BTreeMap::new(), 0);
        for file in 2..5 {
            let mut event = |_| {
                let (user, day, hour, n) =
                    (format!("a long user id {}", rng.u8(0..9)), rng.u8(1..3), rng.u8(0..3), rng.i64(-5..5));
                let id = Some(rng.u32(0..6)).filter(|id| *id > 0);
                read += 1;
                let kept = best.entry((user.clone(), day, id.unwrap_or(100 + read))).or_insert((hour, -n));
                *kept = (*kept).min((hour, -n));
                json!({ "user": user, "id": id, "n": n, "at": format!("2026-03-0{day}T0{hour}:00:00Z") }).to_string()
            };
            pipeline.write(&format!("in/{file}.jsonl"), lines(&(0..100).map(&mut event).collect::<Vec<_>>()));
            pipeline.ok("backfill");
        }
        let mut numbers: BTreeMap<_, Vec<i64>> = BTreeMap::new();
        best.iter().for_each(|((user, day, _), (_, n))| numbers.entry((user, day)).or_default().push(-n));
        let row = |((user, day), all): (_, Vec<i64>)| {
            json!([user, format!("2026-03-0{day}"), all.iter().sum::<i64>(), all.iter().min()])
        };
        let expected: Vec<Value> = numbers.into_iter().map(|(key, all): ((&String, &u8), _)| row((key, all))).collect();
        let found = columns(&pipeline.table(DAILY), &["user", "snapshot_date", "total", "least"]);
        assert_same_rows(found.as_array().unwrap(), &expected, &format!("seed {seed}"));
        assert_eq!(pipeline.counts(USERS), [best.len() as u64, 0, 0, 300 - best.len() as u64, 0]);
    }
}
