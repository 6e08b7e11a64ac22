//! A model with `alias`. It must publish what one without does of the same events, each given its final key first.

mod changes;
mod properties;
mod running;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::activity::{FILES, lines};
use crate::support::tables::assert_same_rows;
use crate::support::{Pipeline, date};
use crate::workload::pick;

const TABLES: [&str; 5] = ["users", "daily", "summary", "retention", "by_state"];

/// Its lifetime columns can be summed up for each id apart.
const ADDITIVE: &str = r#"[
    { name = "likes", where = "action = 'like'" },
    { name = "pages", agg = "count_distinct", of = "page", outputs = ["array", "windows", "total"] },
    { name = "landing", agg = "first", of = "page" },
    { name = "actions", by = "action" },
    { name = "busy", when = "pages >= 2", outputs = ["bits"] },
]"#;

/// These need each of a key's days whole.
const BY_OCCURRENCE: &str = r#"[
    { name = "likes", where = "action = 'like'", outputs = ["total", "latest", "first_date", "last_date", "streak"] },
    { name = "usual", agg = "mode", of = "page" },
    { name = "busy", when = "likes >= 2", outputs = ["total", "first_date", "streak"] },
]"#;

fn config(source: &str, metrics: &str) -> String {
    format!(
        r#"
[sinks.warehouse]
type = "parquet"
path = "warehouse"

[sources.events]
{source}
columns = {{ user = "string", device = "string", id = "int64", at = "timestamp", action = "string", page = "int64" }}

[models.users]
kind = "cumulative"
source = "events"
key = "user"
non_keys = ["undefined"]
event_time = "at"
where = "action <> 'identify'"
begin = "2026-01-01"
length = 4
windows = [3]
extra_columns = ["first_active_date", "last_active_date", "totals", "growth_state"]
daily_table = "daily"
summary_table = "summary"
retention_table = "retention"
late = {{ restate_days = 200, restate_every = "0s" }}
metrics = {metrics}
rollups = [{{ table = "by_state", select = ["monthly_state", "count(*) as people"] }}]
"#
    )
}

/// With the setting on.
fn aliased(source: &str, metrics: &str) -> Pipeline {
    let mut pipeline = Pipeline::new(&config(source, metrics));
    pipeline.set("models.users.alias", "device").set("state.shards", 3);
    pipeline
}

/// `day` counts from the start of 2026.
fn event(user: Option<&str>, device: Option<&str>, day: u64, action: &str) -> Value {
    let at = format!("{}T12:00:00Z", date("2026-01-01") + chrono::Days::new(day));
    json!({ "user": user, "device": device, "at": at, "action": action, "page": 1 })
}

/// In the order of their times, of which there are so few that links tie. Some devices are shared, some never sign in,
/// one is named like a user, and ids repeat across a user's devices.
fn events(rng: &mut Rng, count: usize, days: Range<u64>) -> Vec<Value> {
    let mut all = Vec::from_iter((0..count).map(|_| {
        let number = rng.u8(..8);
        let user = format!("{}{number}", if number.is_multiple_of(2) { "u" } else { "a-user-with-a-long-name-" });
        let device = match rng.u8(..20) {
            0 => format!("kiosk{}", rng.u8(..2)),
            1 => pick(rng, &["undefined", "", "u0"]).to_owned(),
            _ => format!("{user}/{}", rng.u8(..3)),
        };
        let signed_in = Some(&user[..]).filter(|_| number < 7 && rng.u8(..6) == 0);
        let user = signed_in.or((rng.u8(..10) == 0).then_some("undefined"));
        let (device, day) = (Some(&device[..]).filter(|_| rng.u8(..12) > 0), rng.u64(days.clone()));
        let mut event = event(user, device, day, pick(rng, &["like", "like", "view", "identify"]));
        (event["page"], event["id"]) = (rng.u8(..4).into(), json!((rng.u8(..5) > 0).then(|| rng.u8(..3))));
        event
    }));
    all.sort_by_key(|event| event["at"].to_string());
    all
}

fn id<'e>(event: &'e Value, column: &str) -> Option<&'e str> {
    event[column].as_str().filter(|id| !["", "undefined"].contains(id))
}

/// By alias, each link's time and key, ascending.
fn links(events: &[Value]) -> BTreeMap<&str, BTreeSet<(&str, &str)>> {
    let mut links = BTreeMap::<_, BTreeSet<_>>::new();
    for (event, (user, device)) in
        events.iter().filter_map(|event| Some((event, id(event, "user").zip(id(event, "device"))?)))
    {
        links.entry(device).or_default().insert((event["at"].as_str().unwrap(), user));
    }
    links
}

fn with_final_keys(events: &[Value]) -> Vec<Value> {
    let links = links(events);
    let owner = |device| links.get(device).map_or(device, |links| links.first().unwrap().1);
    let resolve = |event| {
        let mut resolved = Value::clone(event);
        resolved["user"] = json!(id(event, "user").or(id(event, "device").map(owner)));
        resolved
    };
    events.iter().map(resolve).collect()
}

fn texts(events: &[Value]) -> Vec<String> {
    events.iter().map(Value::to_string).collect()
}

fn write(pipeline: &Pipeline, name: impl ToString, events: &[Value]) {
    pipeline.write(&format!("in/{}.jsonl", name.to_string()), lines(&texts(events)));
}

/// The tables of events that have their final keys.
fn reference(resolved: &[Value], metrics: &str, settings: &[(&str, &str)]) -> Pipeline {
    let mut pipeline = Pipeline::new(&config(FILES, metrics));
    for (key, value) in settings {
        pipeline.set(key, value);
    }
    write(&pipeline, 1, resolved);
    pipeline.ok("backfill");
    pipeline
}

#[track_caller]
fn assert_same_tables(found: &Pipeline, expected: &Pipeline, context: &str) {
    assert!(!expected.table("users").is_empty());
    for table in TABLES {
        assert_same_rows(&found.table(table), &expected.table(table), &format!("{table}, {context}"));
    }
}
