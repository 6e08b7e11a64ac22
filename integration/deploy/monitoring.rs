//! Alerts and panels, evaluated by promtool over what a real `run` serves.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use serde_json::{Value, json};

use super::{NAMESPACE, RELEASE, Rendered, Tools, items, read, text, yaml};
use crate::cluster::{get, make_cluster};
use crate::support::activity::{await_field, daily_likes, from_topic, like};
use crate::support::kafka::{Broker, Topic};
use crate::support::{Pipeline, Process, eventually};

const ALERTS: &str = "deploy/dayroll/alerts.yaml";
const ALERT_TESTS: &str = "integration/deploy/alerts.test.yaml";

/// Each series, as it is written, with its value.
type Scrape = BTreeMap<String, String>;

struct Deployment {
    pipeline: Pipeline,
    run: Process,
}

impl Deployment {
    /// Returns once it has published yesterday.
    fn start(topic: &Topic, pipeline: Pipeline) -> Self {
        topic.send(0, daily_likes("ann", "2026-11-29", "2026-11-30"));
        topic.send(0, [like("ann", "12-01 11:00")]);
        let mut run = pipeline.start("run");
        await_field(&pipeline, &mut run, "last_day", "2026-11-30");
        Self { pipeline, run }
    }

    /// Waits for a scrape in which a metric passes the test.
    fn scrape(&mut self, metric: &str, test: impl Fn(f64) -> bool) -> Scrape {
        eventually(|| {
            let body = get(&mut self.run, "/metrics").1;
            let samples = body.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
            let scrape: Scrape = samples.map(|(series, value)| (series.to_owned(), value.to_owned())).collect();
            let passes = scrape.iter().any(|(series, value)| name(series) == metric && test(value.parse().unwrap()));
            passes.then_some(scrape).ok_or(body)
        })
    }

    /// An hour of input for promtool, in which nothing changes.
    fn an_hour(&mut self, least_age: f64) -> Vec<Value> {
        let scrape = self.scrape("dayroll_last_day_age_seconds", |age| age > least_age);
        let input = scrape.iter().map(|(series, value)| {
            let labels = series.split_once('{').map_or("}", |(_, labels)| labels);
            let target = format!("namespace=\"{NAMESPACE}\",job=\"{RELEASE}\",instance=\"pod-0\"");
            json!({ "series": format!("{}{{{target},{labels}", name(series)), "values": format!("{value}x60") })
        });
        input.collect()
    }

    /// With the rules that the chart renders for this configuration.
    #[track_caller]
    fn assert_firing(&self, input: &[Value], alerts: &[&str]) {
        let values = json!({ "config": self.pipeline.read("dayroll.toml"), "monitoring": { "alerts": true } });
        let samples = alerts.iter().map(|name| json!({ "labels": format!("{{alertname=\"{name}\"}}"), "value": 1 }));
        let query = ("count by (alertname) (ALERTS)".to_owned(), samples.collect());
        evaluate(&Rendered::new(values).get("PrometheusRule")["spec"], input, vec![query]);
    }
}

fn name(series: &str) -> &str {
    series.split('{').next().unwrap()
}

/// Each query must give its samples towards the end of the input.
#[track_caller]
fn evaluate(rules: &Value, input: &[Value], queries: Vec<(String, Value)>) {
    let tools = Tools::new();
    let case = |(query, samples)| json!({ "expr": query, "eval_time": "55m", "exp_samples": samples });
    let cases: Vec<Value> = queries.into_iter().map(case).collect();
    let test = json!({ "interval": "1m", "input_series": input, "promql_expr_test": cases });
    let file = json!({ "rule_files": [tools.write("rules.json", rules)], "tests": [test] });
    tools.run("promtool", &["test", "rules", &tools.write("test.json", &file)]).succeeded();
}

fn dashboard() -> Value {
    serde_json::from_str(&read("deploy/dayroll/dashboard.json")).unwrap()
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn a_healthy_run_serves_every_metric_that_is_named_fills_every_panel_and_raises_no_alert() {
    let topic = Topic::new(1);
    let mut pipeline = from_topic(&topic);
    make_cluster(&mut pipeline);
    let mut deployment = Deployment::start(&topic, pipeline);
    let input = deployment.an_hour(0.0);
    deployment.assert_firing(&input, &[]);

    let served: BTreeSet<String> = input.iter().map(|input| name(text(&input["series"])).to_owned()).collect();
    for file in [ALERTS, "deploy/dayroll/dashboard.json", "docs/alerts.md"] {
        let named = captures(r"\b(dayroll_\w+)", &read(file));
        assert!(!named.is_empty() && named.is_subset(&served), "{file}: {:?}", &named - &served);
    }

    // The made-up series that set off the alerts have the labels of the real ones.
    let shape = |input: &Value| {
        let series = text(&input["series"]);
        (name(series).to_owned(), &captures(r"(\w+)=", series) - &BTreeSet::from(["namespace".to_owned()]))
    };
    let shapes: BTreeSet<_> = input.iter().map(shape).collect();
    for test in items(&yaml(&read(ALERT_TESTS))["tests"]) {
        for made_up in items(&test["input_series"]).iter().map(shape).filter(|(name, _)| name != "up") {
            assert!(shapes.contains(&made_up), "{made_up:?}");
        }
    }

    let dashboard = dashboard();
    let queries = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])).map(|target| {
        let query = text(&target["expr"]).replace("$namespace", NAMESPACE).replace("$job", RELEASE);
        let mut query = query.replace("$__rate_interval", "5m");
        // A series that lacks a label of its legend drops out.
        for label in captures(r"\{\{(\w+)\}\}", text(&target["legendFormat"])) {
            query = format!("({query}) unless on ({label}) vector(0)");
        }
        (format!("count({query}) > bool 0"), json!([{ "labels": "{}", "value": 1 }]))
    });
    evaluate(&json!({ "groups": [] }), &input, queries.collect());
}

#[test]
fn a_broker_outage_raises_its_alert_and_then_that_of_a_late_day() {
    let mut broker = Broker::start();
    let topic = Topic::create(&broker.address(), "events", 1, &[]);
    let mut deployment = Deployment::start(&topic, from_topic(&topic));
    broker.kill();
    deployment.scrape("dayroll_source_waiting", |waiting| waiting == 1.0);
    let input = deployment.an_hour(0.0);
    deployment.assert_firing(&input, &["DayrollSourceWaiting"]);

    deployment.pipeline.set_clock("2026-12-02T04:00:00Z");
    let input = deployment.an_hour(24.0 * 3600.0);
    deployment.assert_firing(&input, &["DayrollDayLate", "DayrollSourceWaiting"]);
}

#[test]
fn every_alert_fires_in_a_test_and_is_in_the_manual() {
    Tools::new().run("promtool", &["test", "rules", ALERT_TESTS]).succeeded();
    let (alerts, tests) = (captures(r"- alert: (\w+)", &read(ALERTS)), yaml(&read(ALERT_TESTS)));
    let cases = items(&tests["tests"]).iter().filter_map(|test| test["alert_rule_test"].as_array()).flatten();
    let fired = cases.filter(|case| case["exp_alerts"].get(0).is_some()).map(|case| text(&case["alertname"]).into());
    assert_eq!(fired.collect::<BTreeSet<String>>(), alerts);
    assert_eq!(captures(r"\n## (Dayroll\w+)", &read("docs/alerts.md")), alerts);
}
