//! The examples that follow production tables. Each must give the rows of the query beside this file, in DuckDB.

use chrono::{DateTime, Duration, Utc};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::activity::lines;
use crate::support::{Pipeline, instant, python};

const DAYS: i64 = 45;

/// Makes a source's record of a number, a user and a time.
type Recorder = fn(&mut Rng, usize, usize, DateTime<Utc>) -> Value;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// In no order, and some twice. A few users are active on every day, and many on hardly any.
fn records(rng: &mut Rng, count: usize, record: Recorder) -> Vec<String> {
    let mut all = Vec::new();
    for number in 100..100 + count {
        let time = instant("2026-03-01T00:00:00Z") + Duration::milliseconds(rng.i64(0..DAYS * 86_400_000));
        let user = (1.0 / (rng.f64() + 0.01)) as usize;
        let text = record(rng, number, user, time).to_string();
        all.extend(std::iter::repeat_n(text, pick(rng, &[1, 1, 1, 2])));
    }
    rng.shuffle(&mut all);
    all
}

/// Numbers may differ by `error`, as a share of the expected one.
fn is_close(found: &Value, expected: &Value, error: f64) -> bool {
    match (found, expected) {
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected).all(|(one, other)| is_close(one, other, error))
        }
        _ => match found.as_f64().zip(expected.as_f64()) {
            Some((found, expected)) => (found - expected).abs() <= error * expected.abs() + 1e-9,
            None => found == expected,
        },
    }
}

struct Port {
    pipeline: Pipeline,
    table: &'static str,
    key: &'static str,
    query: &'static str,
}

impl Port {
    /// Returns the number of rows.
    #[track_caller]
    fn assert_backfill(&self) -> usize {
        let Self { pipeline, table, key, query } = self;
        pipeline.ok("backfill");
        assert_eq!(pipeline.counts(table)[4], 0);
        let published =
            format!("from '{}/*/*.parquet'", pipeline.path(&format!("warehouse/{table}/{table}")).display());
        let query = query.replace("SAMPLES", pipeline.path("samples").to_str().unwrap());
        let [found, expected] = [published, query].map(|query| {
            let rows =
                python("run_duckdb", json!([":memory:", "", format!("from ({query}) order by snapshot_date, {key}")]));
            serde_json::from_value::<Vec<serde_json::Map<String, Value>>>(rows).unwrap()
        });
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(&expected) {
            for name in found.keys().chain(expected.keys()) {
                let (is, should_be) = (found.get(name), expected.get(name));
                let error = if name.starts_with("median") { 0.010_001 } else { 1e-9 };
                assert!(
                    is.zip(should_be).is_some_and(|(is, should_be)| is_close(is, should_be, error)),
                    "{name} of {} on {} is {is:?}, and should be {should_be:?}",
                    expected[*key],
                    expected["snapshot_date"]
                );
            }
        }
        found.len()
    }

    /// On the example's own samples, and then with seeded records, half of which come late.
    #[track_caller]
    fn check(&self, sample_rows: usize, sources: &[(&str, usize, Recorder)]) {
        assert_eq!(self.assert_backfill(), sample_rows);
        let mut rng = Rng::with_seed(1);
        let all =
            Vec::from_iter(sources.iter().map(|(folder, count, record)| (folder, records(&mut rng, *count, *record))));
        for half in 0..2 {
            for (folder, records) in &all {
                let part = records.chunks(records.len().div_ceil(2)).nth(half).unwrap();
                self.pipeline.write(&format!("samples/{folder}/seeded-{half}.jsonl"), lines(part));
            }
            assert!(self.assert_backfill() > 1000);
        }
    }
}

#[test]
fn clients_last_seen() {
    let ping: Recorder = |rng, number, user, time| {
        json!({
            "ping_id": format!("p{number}"),
            "client_id": format!("c{user}"),
            "received_at": time.to_rfc3339(),
            "profile_created_on": format!("2026-03-{:02}", 1 + user % 28),
            "country": pick(rng, &[Some("DE"), Some("BR"), Some("??"), None]),
            "channel": pick(rng, &["release", "beta"]),
            "os": pick(rng, &["Linux", "Windows", "Darwin"]),
            "app_version": pick(rng, &["148.0.1", "149.0", "nightly"]),
            "is_default_browser": rng.bool(),
            "active_seconds": pick(rng, &[None, Some(0), Some(45), Some(1800)]),
            "uris": rng.bool().then(|| rng.u8(..8)),
            "searches": rng.u8(..3),
            "devtools_opens": pick(rng, &[0, 0, 0, 0, 2]),
        })
    };
    let (pipeline, query) = (Pipeline::example("clients_last_seen.toml"), include_str!("clients_last_seen.sql"));
    Port { pipeline, table: "clients_last_seen", key: "client_id", query }.check(6, &[("pings", 2000, ping)]);
}

#[test]
fn web_users() {
    let site: Recorder = |rng, number, user, time| {
        let campaign = pick(rng, &["", "", "?utm_source=newsletter&utm_campaign=spring", "?size=2&utm_source=ads"]);
        json!({
            "event_id": number.to_string(),
            "event": pick(rng, &["page_view", "page_ping"]),
            "email": (rng.u8(..20) > 0).then(|| format!("User{user}@example.com")),
            "session_id": (time.timestamp() / 200_000).to_string(),
            "sent_at": time.to_rfc3339(),
            "url": format!("https://shop.example/p/{}{campaign}", rng.u8(..20)),
            "referrer": pick(rng, &[None, Some(""), Some("https://search.example/?q=mug"), Some("https://blog.example/a")]),
            "user_agent": pick(rng, &[None, Some("Firefox"), Some("Safari"), Some("ExampleBot/2")]),
            "geo": { "country": pick(rng, &[None, Some("NO"), Some("GH")]) },
        })
    };
    let app: Recorder = |rng, number, user, time| {
        json!({
            "id": number,
            "account": format!("user{user}@example.com"),
            "session": time.timestamp() / 200_000,
            "millis": time.timestamp_millis(),
            "screen": pick(rng, &["home", "basket"]),
            "seconds": rng.u8(..),
        })
    };
    let shop: Recorder = |rng, number, user, time| {
        json!({
            "order_id": number,
            "buyer": format!("USER{user}@example.com"),
            "status": pick(rng, &["paid", "paid", "cancelled"]),
            "placed_at": time.to_rfc3339(),
            "total": format!("{}.{:02}", rng.u8(..), rng.u8(..100)),
        })
    };
    let (pipeline, query) = (Pipeline::example("web_users.toml"), include_str!("web_users.sql"));
    let sources = [("site_events", 1500, site), ("app_screens", 400, app), ("shop_orders", 300, shop)];
    Port { pipeline, table: "web_users", key: "user_id", query }.check(5, &sources);
}

#[test]
fn customer_features() {
    let payment: Recorder = |rng, number, user, time| {
        json!({
            "payment_id": number,
            "customer_id": user,
            "at": time.to_rfc3339(),
            "outcome": pick(rng, &["paid", "paid", "paid", "declined", "refunded"]),
            // Quarters add up exactly in any order.
            "amount": f64::from(rng.u16(1..2000)) / 4.0,
            "merchant": format!("m{}", rng.u8(..40)),
            "category": pick(rng, &[None, Some("food"), Some("games"), Some("travel")]),
            "device": format!("d{}", rng.u8(..6)),
        })
    };
    let (pipeline, query) = (Pipeline::example("customer_features.toml"), include_str!("customer_features.sql"));
    Port { pipeline, table: "customer_features", key: "customer_id", query }.check(5, &[("payments", 2000, payment)]);
}
