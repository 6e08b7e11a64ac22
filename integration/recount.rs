//! The cumulative tables worked out the slow and obvious way, from all records at once.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDate, Utc};
use chrono_tz::Tz;
use serde_json::{Value, json};

use crate::metric_recount::AnyMetric;
use crate::periods::Periods;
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
    /// They follow the others.
    pub more_metrics: Vec<AnyMetric>,
    pub period: &'static str,
    /// The key is the user and the action.
    pub is_composite: bool,
    pub extras: Vec<&'static str>,
    /// It has the tables `summary` and, but for hours, `retention`.
    pub has_summaries: bool,
}

pub const EXTRAS: [&str; 6] =
    ["first_active_date", "last_active_date", "days_active", "totals", "datelist_int", "growth_state"];

#[derive(Default)]
pub struct Recount {
    pub days: Vec<String>,
    pub snapshots: Vec<Value>,
    pub daily: Vec<Value>,
    pub summary: Vec<Value>,
    pub retention: Vec<Value>,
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
        if self.of == Some("action") {
            return json!(chosen.filter_map(|event| Some((event.at, event.action?))).max().map(|(_, action)| action));
        }
        let value = |event: &Event| match self.of {
            Some("items") => event.items,
            Some("price") => event.cents,
            Some("score") => event.quarters,
            _ => Some(1),
        };
        let values = chosen.clone().filter_map(|event| value(event));
        let result = match self.agg {
            "count" => return values.count().into(),
            "sum" => Some(values.sum()),
            "min" => values.min(),
            "last" => chosen.filter_map(|event| Some((event.at, value(event)?))).max().map(|(_, value)| value),
            _ => values.max(),
        };
        result.map_or(Value::Null, |number| match self.of {
            Some("price") => decimal(number).into(),
            Some("score") => (number as f64 / 4.0).into(),
            _ => number.into(),
        })
    }
}

/// A key's events, by period.
struct Activity<'a>(BTreeMap<i64, Vec<&'a Event>>);

impl<'a> Activity<'a> {
    fn first(&self) -> i64 {
        *self.0.keys().next().unwrap()
    }

    /// In the `span` periods that end with `now`.
    fn within(&self, now: i64, span: i64) -> impl Iterator<Item = &Vec<&'a Event>> {
        self.0.range(now - span + 1..=now).map(|(_, events)| events)
    }

    fn events(&self, now: i64, span: i64) -> Vec<&'a Event> {
        self.within(now, span).flatten().copied().collect()
    }

    fn is_active(&self, now: i64, span: i64) -> bool {
        self.within(now, span).next().is_some()
    }

    fn state(&self, now: i64, span: i64) -> &'static str {
        match (self.is_active(now - 1, span), self.is_active(now, span)) {
            _ if self.first() == now => "new",
            (true, true) => "retained",
            (false, true) => "resurrected",
            (true, false) => "churned",
            (false, false) => "stale",
        }
    }
}

impl Model {
    pub fn periods(&self) -> Periods {
        Periods { name: self.period, zone: self.zone }
    }

    fn measures(&self) -> impl Iterator<Item = &Metric> {
        self.metrics.iter().filter(|metric| metric.agg != "last")
    }

    pub fn recount(&self, records: &[Record]) -> Recount {
        let (mut recount, mut keys) = (Recount::default(), BTreeMap::<String, (Value, Activity<'_>)>::new());
        let ([applied, filtered, no_key, _, rejected], periods) = (&mut recount.counts, self.periods());
        for Record { text, event } in records {
            let Some(event) = event else {
                *rejected += 1;
                recount.rejects.push(json!([text]));
                continue;
            };
            let (period, mut key) = (periods.of(event.at), json!({ "user": event.user }));
            if self.is_composite {
                key["action"] = json!(event.action);
            }
            // In SQL, null <> 'bot' is not true.
            if self.skips_bots && event.action.is_none_or(|action| action == "bot") {
                *filtered += 1;
            } else if key.as_object().unwrap().values().any(|part| part.is_null() || part == "") {
                *no_key += 1;
            } else if self.begin.is_some_and(|begin| periods.day_of(period) < begin) {
                *filtered += 1;
            } else {
                *applied += 1;
                let (_, activity) = keys.entry(key.to_string()).or_insert((key, Activity(BTreeMap::new())));
                activity.0.entry(period).or_default().push(event);
            }
        }

        let active = || keys.values().flat_map(|(_, activity)| activity.0.keys().copied());
        let first_day = self.begin.or(active().min().map(|first| periods.day_of(first)));
        let Some((first_day, last)) = first_day.zip(active().max()) else { return recount };
        let occurrences_of = |activity: &Activity<'_>| {
            Vec::from_iter(self.more_metrics.iter().map(|metric| metric.occurrences(&activity.0)))
        };
        let occurrences = Vec::from_iter(keys.values().map(|(_, activity)| occurrences_of(activity)));
        for now in periods.first_on(first_day)..=last {
            recount.days.push(periods.day_of(now).to_string());
            let begun = || keys.values().filter(|(_, activity)| activity.first() <= now);
            for ((key, activity), occurrences) in
                keys.values().zip(&occurrences).filter(|((_, one), _)| one.first() <= now)
            {
                if let Some(mut row) = self.snapshot(periods.stamp(key.clone(), now), activity, now) {
                    let metrics = self.more_metrics.iter().zip(occurrences);
                    metrics
                        .for_each(|(metric, occurrences)| metric.show(&mut row, self, &activity.0, occurrences, now));
                    recount.snapshots.push(row);
                }
                recount
                    .daily
                    .extend(activity.0.get(&now).map(|events| self.daily(periods.stamp(key.clone(), now), events)));
            }
            if self.has_summaries {
                let all: Vec<&Activity<'_>> = begun().map(|(_, activity)| activity).collect();
                recount.summary.push(self.summary(&all, now));
                recount.retention.extend(self.retention(&all, now));
            }
        }
        recount.days.dedup();
        recount
    }

    fn daily(&self, mut row: Value, events: &Vec<&Event>) -> Value {
        row["is_active_today"] = true.into();
        self.more_metrics.iter().for_each(|metric| row[&metric.name] = metric.over(&[events]));
        self.metrics.iter().for_each(|metric| row[metric.name()] = metric.over(events));
        row
    }

    fn snapshot(&self, mut row: Value, activity: &Activity<'_>, now: i64) -> Option<Value> {
        if self.forget_after.is_some_and(|limit| !activity.is_active(now, limit as i64 + 1)) {
            return None;
        }
        let (age, unit) = (now - activity.first() + 1, &self.period[..1]);
        let newest_first: Vec<_> = (0..age.min(self.length as i64)).map(|ago| activity.events(now - ago, 1)).collect();
        for (horizon, span) in self.periods().horizons() {
            row[format!("is_{horizon}_active")] = activity.is_active(now, span).into();
        }
        row["activity_array"] = newest_first.iter().map(|events| events.len().min(1)).collect();
        for metric in self.measures() {
            row[format!("{}_array", metric.name())] = newest_first.iter().map(|events| metric.over(events)).collect();
            for window in &self.windows {
                row[format!("{}_{window}{unit}", metric.name())] = metric.over(&activity.events(now, *window as i64));
            }
        }
        for attribute in self.metrics.iter().filter(|metric| metric.agg == "last") {
            row[attribute.name()] = attribute.over(&activity.events(now, age));
        }
        self.extras.iter().for_each(|extra| self.add_extra(&mut row, extra, activity, now));
        Some(row)
    }

    fn add_extra(&self, row: &mut Value, extra: &str, activity: &Activity<'_>, now: i64) {
        let (period, date) = (self.period, |period| json!(self.periods().day_of(period).to_string()));
        match extra {
            "first_active_date" => row[extra] = date(activity.first()),
            "last_active_date" => row[extra] = date(*activity.0.range(..=now).next_back().unwrap().0),
            "datelist_int" => {
                row[extra] = (0..63).map(|ago| i64::from(activity.is_active(now - ago, 1)) << ago).sum::<i64>().into()
            }
            "days_active" => self.windows.iter().for_each(|window| {
                row[format!("{period}s_active_{window}{}", &period[..1])] =
                    activity.within(now, *window as i64).count().into();
            }),
            "totals" => self.measures().for_each(|metric| {
                row[format!("{}_total", metric.name())] =
                    metric.over(&activity.events(now, now - activity.first() + 1));
            }),
            _ => self.periods().horizons().into_iter().for_each(|(horizon, span)| {
                row[format!("{horizon}_state")] = activity.state(now, span).into();
            }),
        }
    }

    fn summary(&self, all: &[&Activity<'_>], now: i64) -> Value {
        let mut row = self.periods().stamp(json!({}), now);
        for (horizon, span) in self.periods().horizons() {
            row[format!("{}au", &horizon[..1])] = all.iter().filter(|one| one.is_active(now, span)).count().into();
            for state in ["new", "retained", "resurrected", "churned"] {
                row[format!("{horizon}_{state}")] =
                    all.iter().filter(|one| one.state(now, span) == state).count().into();
            }
        }
        let events: Vec<&Event> = all.iter().flat_map(|one| one.events(now, 1)).collect();
        self.measures().for_each(|metric| row[metric.name()] = metric.over(&events));
        let by_key = Vec::from_iter(all.iter().filter_map(|one| one.0.get(&now)));
        let summarized = self.more_metrics.iter().filter(|metric| metric.is_summarized());
        summarized.for_each(|metric| row[&metric.name] = metric.over(&by_key));
        row
    }

    fn retention(&self, all: &[&Activity<'_>], now: i64) -> Vec<Value> {
        let mut cohorts = BTreeMap::<i64, Vec<bool>>::new();
        all.iter().for_each(|one| cohorts.entry(one.first()).or_default().push(one.is_active(now, 1)));
        let row = |(first, members): (i64, Vec<bool>)| {
            let row = json!({
                "cohort_date": self.periods().day_of(first).to_string(),
                format!("{}s_since", self.period): now - first,
                "cohort_size": members.len(),
                "active": members.iter().filter(|is_active| **is_active).count(),
            });
            self.periods().stamp(row, now)
        };
        cohorts.into_iter().filter(|_| self.period != "hour").map(row).collect()
    }
}

impl Recount {
    #[track_caller]
    pub fn assert_tables(&self, pipeline: &Pipeline, context: &str) {
        for (table, expected) in [("summary", &self.summary), ("retention", &self.retention)] {
            assert_same_rows(&pipeline.table(table), expected, &format!("{table}, {context}"));
        }
        for (table, expected) in [(USERS, &self.snapshots), (DAILY, &self.daily)] {
            assert_same_rows(&pipeline.table(table), expected, &format!("{table}, {context}"));
            assert_eq!(pipeline.partitions(table), self.days, "{table}, {context}");
        }
    }

    /// The tables, their days, each reject once, the counts, and nothing left to publish.
    #[track_caller]
    pub fn assert_published(&self, pipeline: &Pipeline, context: &str) {
        self.assert_tables(pipeline, context);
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
