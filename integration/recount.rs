//! The cumulative tables worked out the slow and obvious way, from all records at once.

use std::collections::BTreeMap;

use chrono::{DateTime, Days, NaiveDate, Utc};
use chrono_tz::Tz;
use serde_json::{Value, json};

use crate::support::Pipeline;
use crate::support::activity::{DAILY, USERS};
use crate::support::tables::{assert_same_rows, columns};

#[derive(Clone, Debug)]
pub struct Event {
    /// A number, a string or null.
    pub user: Value,
    pub at: DateTime<Utc>,
    pub action: Option<&'static str>,
    pub items: Option<i64>,
    /// The price, in hundredths.
    pub cents: Option<i64>,
    /// The score, in quarters, so that its float sums are exact in any order.
    pub quarters: Option<i64>,
}

/// A line of input. Without an event it is a reject.
#[derive(Clone, Debug)]
pub struct Record {
    pub text: String,
    pub event: Option<Event>,
}

#[derive(Clone, Copy, Debug)]
pub struct Metric {
    pub agg: &'static str,
    pub of: Option<&'static str>,
    pub likes_only: bool,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub zone: Tz,
    pub length: u64,
    pub windows: Vec<u64>,
    pub skips_bots: bool,
    pub begin: Option<NaiveDate>,
    pub forget_after: Option<u64>,
    pub metrics: Vec<Metric>,
}

#[derive(Default)]
pub struct Recount {
    pub days: Vec<String>,
    pub snapshots: Vec<Value>,
    pub daily: Vec<Value>,
    /// `[applied, filtered, no_key, duplicate, rejected]`
    pub counts: [u64; 5],
    pub rejects: Vec<Value>,
}

pub fn decimal(cents: i64) -> String {
    format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
}

impl Metric {
    pub fn name(&self) -> String {
        format!("{}_{}{}", self.agg, self.of.unwrap_or("all"), if self.likes_only { "_liked" } else { "" })
    }

    fn over(&self, events: &[&Event]) -> Value {
        let chosen = events.iter().filter(|event| !self.likes_only || event.action == Some("like"));
        let values = chosen.filter_map(|event| match self.of {
            Some("items") => event.items,
            Some("price") => event.cents,
            Some("score") => event.quarters,
            _ => Some(1),
        });
        let result = match self.agg {
            "count" => return values.count().into(),
            "sum" => Some(values.sum()),
            "min" => values.min(),
            _ => values.max(),
        };
        result.map_or(Value::Null, |number| match self.of {
            Some("price") => decimal(number).into(),
            Some("score") => (number as f64 / 4.0).into(),
            _ => number.into(),
        })
    }
}

type Activity<'a> = BTreeMap<NaiveDate, Vec<&'a Event>>;

impl Model {
    pub fn recount(&self, records: &[Record]) -> Recount {
        let (mut recount, mut users) = (Recount::default(), BTreeMap::<String, (&Value, Activity<'_>)>::new());
        let [applied, filtered, no_key, _, rejected] = &mut recount.counts;
        for Record { text, event } in records {
            let Some(event) = event else {
                *rejected += 1;
                recount.rejects.push(json!([text]));
                continue;
            };
            let day = event.at.with_timezone(&self.zone).date_naive();
            // In SQL, null <> 'bot' is not true.
            if self.skips_bots && event.action.is_none_or(|action| action == "bot") {
                *filtered += 1;
            } else if event.user.is_null() || event.user == "" {
                *no_key += 1;
            } else if self.begin.is_some_and(|begin| day < begin) {
                *filtered += 1;
            } else {
                *applied += 1;
                let (_, activity) = users.entry(event.user.to_string()).or_insert((&event.user, Activity::new()));
                activity.entry(day).or_default().push(event);
            }
        }

        let active_days = || users.values().flat_map(|(_, activity)| activity.keys().copied());
        let Some((first, last)) = self.begin.or(active_days().min()).zip(active_days().max()) else { return recount };
        for day in first.iter_days().take_while(|day| *day <= last) {
            recount.days.push(day.to_string());
            for (user, activity) in users.values() {
                recount.snapshots.extend(self.snapshot(user, activity, day));
                recount.daily.extend(activity.get(&day).map(|events| self.daily(user, events, day)));
            }
        }
        recount
    }

    fn daily(&self, user: &Value, events: &[&Event], day: NaiveDate) -> Value {
        let mut row = json!({ "user": user, "is_active_today": true, "snapshot_date": day.to_string() });
        self.metrics.iter().for_each(|metric| row[metric.name()] = metric.over(events));
        row
    }

    fn snapshot(&self, user: &Value, activity: &Activity<'_>, day: NaiveDate) -> Option<Value> {
        let days_since = |then: &NaiveDate| (day - *then).num_days() as u64;
        let idle = days_since(activity.range(..=day).next_back()?.0);
        if self.forget_after.is_some_and(|limit| idle > limit) {
            return None;
        }
        let age = days_since(activity.keys().next()?) + 1;
        let newest_first: Vec<&[&Event]> = (0..age.min(self.length))
            .map(|ago| activity.get(&(day - Days::new(ago))).map_or(&[][..], Vec::as_slice))
            .collect();
        let mut row = json!({
            "user": user,
            "is_daily_active": idle < 1,
            "is_weekly_active": idle < 7,
            "is_monthly_active": idle < 30,
            "activity_array": newest_first.iter().map(|events| events.len().min(1)).collect::<Value>(),
            "snapshot_date": day.to_string(),
        });
        for metric in &self.metrics {
            row[format!("{}_array", metric.name())] = newest_first.iter().map(|events| metric.over(events)).collect();
            for window in &self.windows {
                let within = activity.range(day - Days::new(window - 1)..=day);
                let events: Vec<&Event> = within.flat_map(|(_, events)| events).copied().collect();
                row[format!("{}_{window}d", metric.name())] = metric.over(&events);
            }
        }
        Some(row)
    }
}

impl Recount {
    /// Both tables, their days, each reject once, the counts, and nothing left to publish.
    #[track_caller]
    pub fn assert_published(&self, pipeline: &Pipeline, context: &str) {
        for (table, expected) in [(USERS, &self.snapshots), (DAILY, &self.daily)] {
            assert_same_rows(&pipeline.table(table), expected, &format!("{table}, {context}"));
            assert_eq!(pipeline.partitions(table), self.days, "{table}, {context}");
        }
        let rejects = columns(&pipeline.table("rejects"), &["payload"]);
        assert_same_rows(rejects.as_array().unwrap(), &self.rejects, &format!("rejects, {context}"));

        let [applied, filtered, no_key, duplicate, rejected] = self.counts;
        let expected = json!({
            "read": self.counts.iter().sum::<u64>(), "applied": applied, "filtered": filtered, "no_key": no_key,
            "duplicate": duplicate, "rejected": rejected,
            "last_day": self.days.last(), "stale_days": [], "missing_days": [],
        });
        let status = &pipeline.status()["models"][USERS];
        for (field, expected) in expected.as_object().unwrap() {
            assert_eq!(&status[field], expected, "{field}, {context}");
        }
    }
}
