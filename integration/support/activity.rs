//! The small cumulative pipeline that most tests use: users, their likes, and times in 2026.

use serde_json::{Value, json};

use super::kafka::Topic;
use super::{Pipeline, Process, tables};

/// The model, and its table.
pub const USERS: &str = "users";
pub const DAILY: &str = "daily";

pub const FILES: &str = "type = \"files\"\npath = \"in\"";

pub fn config(source: &str) -> String {
    format!(
        r#"
[sources.events]
{source}
columns = {{ user = "string", action = "string", at = "timestamp" }}

[sinks.warehouse]
type = "parquet"
path = "warehouse"

[models.users]
kind = "cumulative"
source = "events"
key = "user"
event_time = "at"
daily_table = "daily"
metrics = [{{ name = "likes", where = "action = 'like'" }}]
"#
    )
}

/// Reads the folder `in`, where these events are the file `1.jsonl`.
pub fn from_files(events: &[String]) -> Pipeline {
    let pipeline = Pipeline::new(&config(FILES));
    pipeline.write("in/1.jsonl", lines(events));
    pipeline
}

pub fn from_topic(topic: &Topic) -> Pipeline {
    Pipeline::new(&config(&topic.source()))
}

/// `03-01` is noon of that day in 2026, and `03-01 17:00` or `03-01 17:00:05` that time in UTC. Others stay as they are.
pub fn time(short: &str) -> String {
    match short.len() {
        5 => format!("2026-{short}T12:00:00Z"),
        11 => format!("2026-{}:00Z", short.replace(' ', "T")),
        14 => format!("2026-{}Z", short.replace(' ', "T")),
        _ => short.to_owned(),
    }
}

pub fn like(user: &str, at: &str) -> String {
    json!({ "user": user, "action": "like", "at": time(at) }).to_string()
}

/// A like on each day from `first` to `last`, which are whole dates.
pub fn daily_likes(user: &str, first: &str, last: &str) -> Vec<String> {
    super::days(first, last).iter().map(|day| like(user, &format!("{day}T12:00:00Z"))).collect()
}

pub fn lines(records: &[String]) -> String {
    records.iter().flat_map(|record| [record, "\n"]).collect()
}

/// Each user's `likes_array` on a day of 2026 such as `03-01`, which must be published.
#[track_caller]
pub fn likes_on(pipeline: &Pipeline, day: &str) -> Value {
    let rows = tables::read_folder(&pipeline.path(&format!("warehouse/users/snapshot_date=2026-{day}")));
    let likes: serde_json::Map<_, _> =
        rows.iter().map(|row| (row["user"].as_str().unwrap().to_owned(), row["likes_array"].clone())).collect();
    assert_eq!(likes.len(), rows.len(), "a user has two rows on {day}");
    likes.into()
}

/// Waits until the model's status has this value in a field, and returns that status.
#[track_caller]
pub fn await_field(pipeline: &Pipeline, run: &mut Process, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    pipeline.await_status(run, |status| status["models"][USERS][field] == value)["models"][USERS].take()
}

/// Waits until the model says that its next day waits for this, and returns its status.
#[track_caller]
pub fn await_waiting_for(pipeline: &Pipeline, run: &mut Process, phrase: &str) -> Value {
    let says_so =
        |status: &Value| status["models"][USERS]["waiting_for"].as_str().is_some_and(|is| is.contains(phrase));
    pipeline.await_status(run, says_so)["models"][USERS].take()
}
