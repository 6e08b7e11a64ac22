//! Seeded models and records, for comparing with the recount.

use chrono::{DateTime, Days, FixedOffset, NaiveDate, NaiveTime, SecondsFormat, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::metric_recount::AnyMetric;
use crate::recount::{EXTRAS, Event, Metric, Model, Record, decimal};
use crate::support::{Pipeline, date};

const FIELDS: [&str; 6] = ["user", "at", "action", "items", "price", "score"];

/// Each zone with a day shortly before its clocks change, if they do.
const ZONES: [(Tz, &str); 7] = [
    (Tz::UTC, "2025-12-25"),
    (Tz::Asia__Kathmandu, "2024-02-24"),
    (Tz::Pacific__Kiritimati, "2026-05-01"),
    (Tz::America__New_York, "2025-10-29"),
    (Tz::America__Santiago, "2026-09-02"),
    (Tz::America__Havana, "2025-10-29"),
    (Tz::Australia__Lord_Howe, "2026-04-01"),
];

#[derive(Clone, Debug)]
pub struct Workload {
    pub model: Model,
    pub has_text_keys: bool,
    pub is_csv: bool,
    pub first_day: NaiveDate,
    pub days: u64,
    pub users: u64,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Workload {
    /// Twenty users over a few days of March 2026, in UTC.
    pub fn small(days: u64) -> Self {
        let metrics = vec![
            Metric { agg: "count", of: None, likes_only: true },
            Metric { agg: "sum", of: Some("price"), likes_only: false },
        ];
        let model = Model {
            zone: Tz::UTC,
            length: 30,
            windows: vec![7],
            skips_bots: true,
            begin: None,
            forget_after: None,
            metrics,
            more_metrics: Vec::new(),
            period: "day",
            is_composite: false,
            extras: Vec::new(),
            has_summaries: false,
        };
        Self { model, has_text_keys: false, is_csv: false, first_day: date("2026-03-01"), days, users: 20 }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let (zone, first_day) = pick(rng, &ZONES);
        let (first_day, days) = (date(first_day), pick(rng, &[8, 15, 36, 70]));
        let mut metrics = vec![Metric { agg: "count", of: None, likes_only: rng.bool() }];
        for agg in ["count", "sum", "min", "max"] {
            metrics.extend(["items", "price", "score"].map(|of| Metric { agg, of: Some(of), likes_only: rng.bool() }));
        }
        rng.shuffle(&mut metrics[1..]);
        metrics.truncate(rng.usize(..6));
        let model = Model {
            zone,
            length: pick(rng, &[1, 2, 7, 8, 30, 33, 65, 1000]),
            windows: [1, 3, 7, 30, 45].into_iter().filter(|_| rng.bool()).collect(),
            skips_bots: rng.bool(),
            begin: (rng.u8(..3) == 0).then(|| first_day - Days::new(2) + Days::new(rng.u64(..7))),
            forget_after: (rng.u8(..3) == 0).then(|| pick(rng, &[1, 2, 6, 31])),
            metrics,
            ..Self::small(0).model
        };
        Self { model, has_text_keys: rng.bool(), is_csv: rng.bool(), first_day, days, users: pick(rng, &[3, 12, 40]) }
    }

    pub fn with_all_extras(mut self) -> Self {
        (self.model.extras, self.model.has_summaries) = (EXTRAS.into(), true);
        self.model.metrics.push(Metric { agg: "last", of: Some("action"), likes_only: false });
        self
    }

    pub fn with_metrics(mut self, metrics: Vec<AnyMetric>) -> Self {
        self.model.more_metrics = metrics;
        self
    }

    /// Any of the analyst's options, over enough periods to outlast every horizon.
    pub fn with_random_analysis(mut self, rng: &mut Rng, period: &'static str) -> Self {
        let model = &mut self.model;
        (model.period, model.is_composite, model.has_summaries) = (period, rng.u8(..3) == 0, rng.u8(..4) > 0);
        model.extras = EXTRAS.into_iter().filter(|_| rng.u8(..4) > 0).collect();
        for of in ["action", "items", "price"] {
            model.metrics.extend(rng.bool().then(|| Metric { agg: "last", of: Some(of), likes_only: rng.bool() }));
        }
        rng.shuffle(&mut model.metrics);
        model.length = model.length.min(65);
        (self.days, self.users) = match period {
            "hour" => (9, self.users.min(12)),
            "day" => (pick(rng, &[20, 150]), self.users),
            _ => (pick(rng, &[100, 600]), self.users),
        };
        self.first_day = self.first_day - Days::new(if self.days > 20 { 728 } else { 0 });
        model.begin =
            model.begin.map(|_| model.periods().day_of(model.periods().first_on(self.first_day + Days::new(2))));
        self
    }

    pub fn pipeline(&self, source: &str) -> Pipeline {
        Pipeline::new(&self.config(source))
    }

    pub fn config(&self, source: &str) -> String {
        let Model { zone, length, windows, skips_bots, begin, forget_after, metrics, period, extras, .. } = &self.model;
        let key = if self.model.is_composite { "['user', 'action']" } else { "'user'" };
        let key_type = if self.has_text_keys { "string" } else { "int64" };
        let mut config = format!(
            r#"
timezone = "{zone}"

[sinks.warehouse]
type = "parquet"
path = "warehouse"

[sources.events]
{source}

[sources.events.columns]
user = "{key_type}"
at = "timestamp"
action = "string"
items = "int64"
price = "decimal(12,2)"
score = "float64"

[models.users]
kind = "cumulative"
source = "events"
key = {key}
period = "{period}"
extra_columns = {extras:?}
event_time = "at"
daily_table = "daily"
length = {length}
windows = {windows:?}
"#
        );
        config.extend(skips_bots.then_some("where = \"action <> 'bot'\"\n"));
        config.extend(self.model.has_summaries.then_some("summary_table = 'summary'\n"));
        config.extend((self.model.has_summaries && *period != "hour").then_some("retention_table = 'retention'\n"));
        config.extend(begin.map(|day| format!("begin = \"{day}\"\n")));
        config.extend(forget_after.map(|days| format!("forget_after = {days}\n")));
        for metric in metrics {
            config += &format!("[[models.users.metrics]]\nname = \"{}\"\nagg = \"{}\"\n", metric.name(), metric.agg);
            config.extend(metric.of.map(|column| format!("of = \"{column}\"\n")));
            config.extend(metric.likes_only.then_some("where = \"action = 'like'\"\n"));
        }
        config.extend(self.model.more_metrics.iter().map(AnyMetric::config));
        config
    }

    /// Adds a file to the folder `in`.
    pub fn write(&self, pipeline: &Pipeline, name: impl ToString, records: &[Record]) {
        let (extension, header) = if self.is_csv { ("csv", FIELDS.join(",") + "\n") } else { ("jsonl", String::new()) };
        let lines: String = records.iter().flat_map(|record| [&record.text, "\n"]).collect();
        pipeline.write(&format!("in/{}.{extension}", name.to_string()), header + &lines);
    }

    /// Records in the order of their times. One in thirty is bad, each in a way of its own.
    pub fn records(&self, rng: &mut Rng, count: usize) -> Vec<Record> {
        let mut events: Vec<Event> = (0..count).map(|_| self.event(rng)).collect();
        events.sort_by_key(|event| event.at);
        let record = |(index, event): (usize, Event)| {
            let is_bad = index % 30 == 17;
            let at = if is_bad { format!("never-{}", rng.u64(..)) } else { self.spell(rng, event.at) };
            Record { text: self.line(rng, &event, at), event: (!is_bad).then_some(event) }
        };
        events.into_iter().enumerate().map(record).collect()
    }

    fn event(&self, rng: &mut Rng) -> Event {
        // A few users are busy and most are rare, so that every length of idleness occurs.
        let id = (self.users as f64 * rng.f64().powi(4)) as i64;
        let user = match (rng.u8(..40), self.has_text_keys) {
            (0, _) => Value::Null,
            (1, true) => "".into(),
            (_, true) => {
                format!("{}{id}", ["", "u", "Zoë \"Z\", ", "a-long-prefix-that-many-share/"][id as usize % 4]).into()
            }
            (_, false) => [id, -id, i64::MAX - id, i64::MIN + id][id as usize % 4].into(),
        };
        let day = self.first_day + Days::new(rng.u64(..self.days));
        let local = |time| self.model.zone.from_local_datetime(&day.and_time(time)).earliest();
        let start = local(NaiveTime::MIN).or(local(NaiveTime::MIN + TimeDelta::hours(1))).unwrap().to_utc();
        let into_day = match rng.u8(..8) {
            0 => TimeDelta::zero(),
            1 if day > self.first_day => TimeDelta::microseconds(-1),
            _ => TimeDelta::seconds(rng.i64(..).rem_euclid(23 * 3600)),
        };
        let mut number = |limit: i64| (rng.u8(..5) > 0).then(|| rng.i64(-limit..limit));
        let (items, cents, quarters) = (number(1 << 40), number(100_000), number(4000));
        let action = pick(rng, &[Some("like"), Some("like"), Some("view"), Some("view"), Some("bot"), None]);
        Event { user, at: start + into_day, action, items, cents, quarters }
    }

    /// In UTC, with some other offset, or as local time where that is not ambiguous.
    fn spell(&self, rng: &mut Rng, at: DateTime<Utc>) -> String {
        let local = at.with_timezone(&self.model.zone).naive_local();
        match rng.u8(..3) {
            0 if self.model.zone.from_local_datetime(&local).single().is_some() => local.to_string(),
            1 => at.with_timezone(&FixedOffset::east_opt(rng.i32(-24..24) * 1800).unwrap()).to_rfc3339(),
            _ => at.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        }
    }

    fn line(&self, rng: &mut Rng, event: &Event, at: String) -> String {
        let score = event.quarters.map(|quarters| quarters as f64 / 4.0);
        let values = [
            event.user.clone(),
            at.into(),
            json!(event.action),
            json!(event.items),
            json!(event.cents.map(decimal)),
            json!(score),
        ];
        if self.is_csv {
            let cell = |value: Value| match value {
                Value::Null => String::new(),
                Value::String(text) if text.contains([',', '"']) => format!("\"{}\"", text.replace('"', "\"\"")),
                Value::String(text) => text,
                number => number.to_string(),
            };
            return values.map(cell).join(",");
        }
        let mut fields: Vec<_> =
            FIELDS.into_iter().zip(values).filter(|(_, value)| !value.is_null() || rng.bool()).collect();
        fields.push(("undeclared", json!({ "user": [1, { "at": null }] })));
        rng.shuffle(&mut fields);
        Value::from_iter(fields).to_string()
    }
}
