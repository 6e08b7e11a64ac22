//! Metrics with any aggregate, `by`, `when` and `outputs`, each value worked out from the events themselves.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use fastrand::Rng;
use serde_json::{Value, json};
use sketches_ddsketch::{Config, DDSketch};

use crate::recount::{Event, Model, decimal};
use crate::workload::pick;

/// An event's time, and what a metric takes from it.
type Timed = (DateTime<Utc>, Option<Taken>);

pub const OUTPUTS: [&str; 9] =
    ["array", "windows", "total", "latest", "bits", "days", "first_date", "last_date", "streak"];

const NUMBERS: [&str; 4] = ["items", "price", "score", "items % 3"];
const OTHERS: [&str; 3] = ["action", "items > 0", "cast(items % 7 as text)"];
const OF_NUMBERS: [&str; 3] = ["sum", "avg", "percentile"];
const OF_ANY: [&str; 9] =
    ["count", "min", "max", "first", "last", "mode", "last_k", "count_distinct", "approx_distinct"];
const K: usize = 3;
const QUANTILE: f64 = 0.75;

/// A key's events, by period.
pub type Periods<'a> = BTreeMap<i64, Vec<&'a Event>>;

#[derive(Clone, Debug, Default)]
pub struct AnyMetric {
    pub name: String,
    pub agg: &'static str,
    pub of: &'static str,
    pub by: Option<&'static str>,
    pub likes_only: bool,
    pub keeps_nulls: bool,
    /// Passes where that metric's value lies between these, so that a late event can turn a period either way.
    pub when: Option<(Box<AnyMetric>, [i64; 2])>,
    pub windows: Option<Vec<u64>>,
    pub outputs: Option<Vec<&'static str>>,
}

/// An expression's value, as a number or a text.
type Taken = (i64, String);

fn evaluate(sql: &str, event: &Event) -> Option<Taken> {
    let number = match sql {
        "action" => return Some((0, event.action?.to_owned())),
        "cast(items % 7 as text)" => return Some((0, (event.items? % 7).to_string())),
        "items % 3" => event.items? % 3,
        "items > 0" => (event.items? > 0).into(),
        "price" => event.cents?,
        "score" => event.quarters?,
        _ => event.items?,
    };
    Some((number, String::new()))
}

fn published(sql: &str, (number, text): Taken) -> Value {
    match sql {
        "price" => decimal(number).into(),
        "score" => (number as f64 / 4.0).into(),
        "items > 0" => (number == 1).into(),
        _ if text.is_empty() => number.into(),
        _ => text.into(),
    }
}

/// One of each aggregate, a map, and a test, with every output.
pub fn one_of_each() -> Vec<AnyMetric> {
    let metric = |(agg, of): (&'static str, _)| AnyMetric {
        name: agg.to_owned(),
        agg,
        of,
        outputs: Some(OUTPUTS.into()),
        ..AnyMetric::default()
    };
    let all =
        OF_NUMBERS.into_iter().zip(NUMBERS.into_iter().rev()).chain(OF_ANY.into_iter().zip(OTHERS.into_iter().cycle()));
    let mut metrics = Vec::from_iter(all.map(metric));
    metrics.push(AnyMetric { name: "kinds".to_owned(), by: Some("action"), ..metric(("mode", "items % 3")) });
    let tested = Box::new(metric(("count_distinct", OTHERS[1])));
    metrics.push(AnyMetric { name: "narrow".to_owned(), when: Some((tested, [1, 1])), ..metric(("count", "")) });
    metrics
}

/// Few enough for tests that run many times, with each kind of state and of column.
pub fn a_few() -> Vec<AnyMetric> {
    let mut metrics = one_of_each();
    metrics.retain(|metric| ["percentile", "count_distinct", "kinds", "narrow"].contains(&&metric.name[..]));
    for (metric, outputs) in
        metrics.iter_mut().zip([["windows", "days"], ["array", "total"], ["windows", "latest"], ["bits", "streak"]])
    {
        metric.outputs = Some(outputs.into());
    }
    metrics
}

/// Any aggregates, each with any settings.
pub fn random(rng: &mut Rng, count: usize) -> Vec<AnyMetric> {
    let mut metrics: Vec<AnyMetric> = Vec::new();
    for number in 0..count {
        let agg = pick(rng, &[&OF_NUMBERS[..], &OF_ANY].concat());
        let of = if OF_NUMBERS.contains(&agg) || rng.bool() { pick(rng, &NUMBERS) } else { pick(rng, &OTHERS) };
        let mut metric =
            AnyMetric { name: format!("{agg}{number}"), agg, of, likes_only: rng.u8(..3) == 0, ..AnyMetric::default() };
        metric.by = pick(rng, &[None, None, None, Some("action"), Some("items % 3")]);
        metric.keeps_nulls = ["first", "last"].contains(&agg) && rng.bool();
        let is_tested = metric.by.is_none() && (agg.contains("count") || agg.contains("distinct") || of == "items % 3");
        let when = (is_tested && !["avg", "percentile", "last_k"].contains(&agg))
            .then(|| (Box::new(metric.clone()), [1, rng.i64(1..4)]));
        let test = when.map(|when| AnyMetric {
            name: format!("test{number}"),
            agg: "count",
            when: Some(when),
            ..AnyMetric::default()
        });
        metrics.extend([metric].into_iter().chain(test));
    }
    metrics.iter_mut().for_each(|metric| metric.choose_outputs(rng));
    metrics
}

impl AnyMetric {
    pub fn choose_outputs(&mut self, rng: &mut Rng) {
        self.outputs = (rng.u8(..4) > 0).then(|| OUTPUTS.into_iter().filter(|_| rng.bool()).collect());
        let has_windows = self.given().iter().any(|output| ["windows", "days"].contains(output));
        self.windows = (has_windows && rng.bool()).then(|| vec![rng.u64(1..5), rng.u64(5..80)]);
    }

    pub fn config(&self) -> String {
        let Self { name, agg, of, .. } = self;
        let mut lines = vec![format!("[[models.users.metrics]]\nname = '{name}'")];
        lines.push(match &self.when {
            Some((tested, [least, most])) => format!("when = '{0} >= {least} and {0} <= {most}'", tested.name),
            None => format!("agg = '{agg}'\nof = '{of}'"),
        });
        lines.extend(self.by.map(|by| format!("by = '{by}'")));
        lines.extend(self.likes_only.then(|| "where = \"action = 'like'\"".to_owned()));
        lines.extend(self.keeps_nulls.then(|| "keep_nulls = true".to_owned()));
        lines.extend((*agg == "last_k").then(|| format!("k = {K}")));
        lines.extend((*agg == "percentile").then(|| format!("quantile = {QUANTILE}")));
        lines.extend(self.windows.as_ref().map(|windows| format!("windows = {windows:?}")));
        lines.extend(self.outputs.as_ref().map(|outputs| format!("outputs = {outputs:?}")));
        lines.join("\n") + "\n"
    }

    fn is_attribute(&self) -> bool {
        ["first", "last", "last_k", "mode"].contains(&self.agg)
    }

    fn is_one_column(&self) -> bool {
        self.is_attribute() && self.by.is_none() && self.outputs.is_none()
    }

    pub fn is_summarized(&self) -> bool {
        !self.is_attribute() && self.by.is_none() && self.agg != "count_distinct"
    }

    fn given(&self) -> Vec<&'static str> {
        self.outputs.clone().unwrap_or(match self.agg {
            _ if self.by.is_some() => vec!["windows"],
            "mode" => vec!["latest"],
            _ if self.is_attribute() => vec!["total"],
            _ => vec!["array", "windows"],
        })
    }

    /// By the text of `by`, which is empty without one, the times and values of the events that it takes, ascending.
    fn take(&self, periods: &[&Vec<&Event>]) -> BTreeMap<String, Vec<Timed>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for event in periods.iter().copied().flatten().filter(|event| !self.likes_only || event.action == Some("like"))
        {
            let text =
                |by| evaluate(by, event).map(|(number, text)| if text.is_empty() { number.to_string() } else { text });
            let (text, value) = (self.by.map_or(Some(String::new()), text), evaluate(self.of, event));
            if let Some(text) = text.filter(|_| value.is_some() || self.keeps_nulls) {
                all.entry(text).or_default().push((event.at, value));
            }
        }
        all.values_mut().for_each(|taken| taken.sort());
        all
    }

    fn aggregate(&self, taken: Vec<(DateTime<Utc>, Option<Taken>)>) -> Value {
        let mut all = taken.into_iter().map(|(_, value)| value);
        let (values, show) = (Vec::from_iter(all.clone().flatten()), |value| published(self.of, value));
        let unit =
            [("price", 100.0), ("score", 4.0)].iter().find(|(of, _)| *of == self.of).map_or(1.0, |(_, unit)| *unit);
        let sum: i64 = values.iter().map(|(number, _)| number).sum();
        let chosen = match self.agg {
            "count" => return values.len().into(),
            "count_distinct" | "approx_distinct" => return BTreeSet::from_iter(values).len().into(),
            "last_k" => return values.into_iter().rev().take(K).map(show).collect(),
            "avg" => return json!((!values.is_empty()).then(|| sum as f64 / (values.len() as f64 * unit))),
            "percentile" => {
                let mut sketch = DDSketch::new(Config::new(0.0099, 10_000, 1e-9));
                values.iter().for_each(|(number, _)| sketch.add(*number as f64 / unit));
                return json!(sketch.quantile(QUANTILE).unwrap());
            }
            "sum" => Some((sum, String::new())),
            "min" => values.into_iter().min(),
            "max" => values.into_iter().max(),
            "first" => all.next().flatten(),
            "last" => all.next_back().flatten(),
            _ => {
                let mut counts = BTreeMap::<_, usize>::new();
                values.iter().for_each(|value| *counts.entry(value).or_default() += 1);
                // Of equal ones, this gives the last.
                values.iter().max_by_key(|value| counts[value]).cloned()
            }
        };
        chosen.map_or(Value::Null, show)
    }

    /// Its value over some periods, each of one key.
    pub fn over(&self, periods: &[&Vec<&Event>]) -> Value {
        if self.when.is_some() {
            return periods.iter().filter(|events| self.occurs(events)).count().into();
        }
        let mut all = self.take(periods);
        match self.by {
            Some(_) => all.into_iter().map(|(text, taken)| (text, self.aggregate(taken))).collect(),
            None => self.aggregate(all.remove("").unwrap_or_default()),
        }
    }

    fn occurs(&self, events: &Vec<&Event>) -> bool {
        match &self.when {
            Some((tested, [least, most])) => {
                tested.over(&[events]).as_i64().is_some_and(|value| (*least..=*most).contains(&value))
            }
            None => !self.take(&[events]).is_empty(),
        }
    }

    /// The periods in which it occurs, newest first.
    pub fn occurrences(&self, periods: &Periods<'_>) -> Vec<i64> {
        periods.iter().rev().filter(|(_, events)| self.occurs(events)).map(|(period, _)| *period).collect()
    }

    /// Adds its columns to a key's row of the period `now`.
    pub fn show(&self, row: &mut Value, model: &Model, periods: &Periods<'_>, occurrences: &[i64], now: i64) {
        let (name, age) = (&self.name, now - periods.keys().next().unwrap() + 1);
        let over = |span: i64, last: i64| {
            self.over(&Vec::from_iter(periods.range(last - span + 1..=last).map(|(_, events)| events)))
        };
        let agos = Vec::from_iter(occurrences.iter().map(|period| now - period).filter(|ago| *ago >= 0));
        let date = |ago: Option<&i64>| json!(ago.map(|ago| model.periods().day_of(now - ago).to_string()));
        let has_total = self.outputs.is_none() && !self.is_one_column() && model.extras.contains(&"totals");
        for output in self.given().into_iter().chain(has_total.then_some("total")) {
            if ["windows", "days"].contains(&output) {
                for span in self.windows.as_ref().unwrap_or(&model.windows).iter().map(|span| *span as i64) {
                    let window = format!("{span}{}", &model.period[..1]);
                    match output {
                        "days" => {
                            row[format!("{name}_days_{window}")] = agos.iter().filter(|ago| **ago < span).count().into()
                        }
                        _ => row[format!("{name}_{window}")] = over(span, now),
                    }
                }
                continue;
            }
            row[if self.is_one_column() { name.clone() } else { format!("{name}_{output}") }] = match output {
                "array" => (0..age.min(model.length as i64)).map(|ago| over(1, now - ago)).collect(),
                "total" => over(age, now),
                "latest" => agos.first().map_or(Value::Null, |ago| over(1, now - ago)),
                "bits" => agos.iter().filter(|ago| **ago < 63).map(|ago| 1_i64 << ago).sum::<i64>().into(),
                "first_date" => date(agos.last()),
                "last_date" => date(agos.first()),
                _ => agos.iter().zip(0..).take_while(|(ago, expected)| *ago == expected).count().into(),
            };
        }
    }
}
