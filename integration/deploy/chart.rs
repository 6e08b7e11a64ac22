//! What the templates make of values.

use serde_json::{Value, json};

use super::{NAMESPACE, Rendered, Tools, example_values, items, read, template, text, yaml};

const CHECKPOINTS: &str = "state.checkpoints = 's3://bucket/checkpoints'\n";

#[test]
fn the_chart_passes_lint_and_has_the_version_of_the_binary() {
    let mut everything = example_values();
    everything["backfill"] = json!({ "enabled": true });
    everything["monitoring"] = json!({ "serviceMonitor": true, "alerts": true, "dashboard": true });
    for values in [json!({ "image": "dayroll:test", "config": read("config/kafka.toml") }), everything] {
        Tools::new().helm(&["lint", "--strict"], &values).succeeded();
    }
    assert_eq!(yaml(&read("deploy/dayroll/Chart.yaml"))["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn what_one_volume_cannot_hold_needs_checkpoints_and_sinks_elsewhere() {
    let cases = [
        (json!({ "replicas": 2 }), "more than one replica"),
        (json!({ "backfill": { "enabled": true } }), "the backfill Job"),
        (json!({ "storage": { "claim": false } }), "storage.claim=false"),
    ];
    for (mut values, why) in cases {
        values["volumeMounts"] = json!([{ "name": "shared", "mountPath": "/shared/" }]);
        let mut with_config = |config: &str| {
            values["config"] = config.into();
            template(values.clone())
        };
        with_config(&format!("# {CHECKPOINTS}")).exited(1, &[&format!("{why} needs state.checkpoints")]);
        with_config("state.checkpoints = 'here'").exited(1, &["state.checkpoints is in the pod's own volume", why]);
        with_config(&format!("{CHECKPOINTS}sinks.lake.path = 'here'")).exited(1, &["sinks.lake is in the pod's", why]);
        with_config("[state.checkpoints]\npath = '/shared'\n[sinks.lake]\npath = '${LAKE}'").succeeded();
    }
}

#[test]
fn values_that_cannot_work_are_refused() {
    let mounts = json!([{ "name": "shared", "mountPath": "/shared" }]);
    let cases = [
        (json!({}), "config is required"),
        (json!({ "config": "[state" }), "config is not TOML"),
        (json!({ "config": "state.dir = '/var/state'" }), "state.dir must lie in the pod's volume"),
        (json!({ "config": "sinks.lake.path = '/shared2'", "volumeMounts": mounts }), "in none of volumeMounts"),
        (json!({ "config": "sinks.lake.path = '../lake'" }), "in none of volumeMounts"),
        (json!({ "config": "state.memory = '${MEMORY}'" }), "set resources.limits.memory"),
        (json!({ "config": CHECKPOINTS, "replicaCount": 2 }), "replicaCount"),
        (json!({ "config": CHECKPOINTS, "files": { "dayroll.toml": "" } }), "dayroll.toml"),
        (json!({ "config": CHECKPOINTS, "pod": { "spec": { "volumes": [] } } }), "/pod/spec/volumes"),
        (json!({ "config": CHECKPOINTS, "monitoring": { "alerts": true, "skipAlerts": ["Late"] } }), "named Late"),
    ];
    for (values, phrase) in cases {
        template(values).exited(1, &[phrase]);
    }
    Tools::new().helm(&["template"], &json!({ "config": CHECKPOINTS })).exited(1, &["image is required"]);
}

#[test]
fn the_memory_limit_follows_the_budget() {
    let values = |budget: &str, limit: Value| {
        let resources = if limit.is_null() { json!({}) } else { json!({ "limits": { "memory": limit } }) };
        json!({ "config": format!("[state]\n{budget}"), "resources": resources })
    };
    let cases = [
        ("", Value::Null, json!("1024Mi")),
        ("memory = '64MiB'", Value::Null, json!("1024Mi")),
        ("memory = '1.5 GiB'", Value::Null, json!("3072Mi")),
        ("memory = '2gb'", Value::Null, json!("3814Mi")),
        ("memory = 1073741824", Value::Null, json!("2048Mi")),
        ("memory = '${MEMORY}'", json!("3Gi"), json!("3Gi")),
        ("memory = '4GiB'", json!("5Gi"), json!("5Gi")),
        ("memory = '4GB'", json!(5_000_000_000_u64), json!(5_000_000_000_u64)),
    ];
    for (budget, limit, expected) in cases {
        let rendered = Rendered::new(values(budget, limit));
        assert_eq!(rendered.container("StatefulSet")["resources"]["limits"]["memory"], expected, "{budget}");
    }
    for limit in [json!("5119Mi"), json!("5G"), json!(5_000_000_000_u64)] {
        template(values("memory = '4GiB'", limit)).exited(1, &["at least 1.25 times state.memory (4GiB)"]);
    }
}

#[test]
fn users_text_stays_text() {
    let odd = "{{ fail \"run\" }} <no value> ${A} $${B} %s \\n \"é😀\" #: [*&\t\r\n---\nkind: Secret\n  \n\n";
    let (config, name) = (format!("  {CHECKPOINTS}note = '''{odd}'''\n\n"), "a\"b.c\\d");
    let config = format!("{config}[models.'{name}']\nkind = 'cumulative'\n[models.rows]\nkind = 'history'\n\n");
    let (texts, by_name) = (json!([odd, "2026-03-01", "no", "010"]), json!({ "odd": odd, "no": "1e3" }));
    let rendered = Rendered::new(json!({
        "config": config,
        "files": by_name,
        "args": texts,
        "backfill": { "enabled": true, "args": texts },
        "env": [{ "name": "ODD", "value": odd }],
        "pod": { "annotations": by_name, "spec": { "nodeSelector": by_name } },
        "serviceAccount": { "annotations": by_name },
        "monitoring": { "alerts": true },
    }));
    assert_eq!(rendered.get("ConfigMap")["data"], json!({ "dayroll.toml": config, "odd": odd, "no": "1e3" }));
    assert_eq!(rendered.get("ServiceAccount")["metadata"]["annotations"], by_name);
    for kind in ["StatefulSet", "Job"] {
        assert!(items(&rendered.container(kind)["args"]).ends_with(items(&texts)), "{}", rendered.container(kind));
        assert_eq!(rendered.container(kind)["env"][0]["value"], odd);
        assert_eq!(rendered.pod(kind)["metadata"]["annotations"]["odd"], odd);
        assert_eq!(rendered.pod(kind)["spec"]["nodeSelector"], by_name);
    }
    let rules = items(&rendered.get("PrometheusRule")["spec"]["groups"][0]["rules"]);
    let late = text(&rules.iter().find(|rule| rule["alert"] == "DayrollDayLate").unwrap()["expr"]);
    assert!(late.contains(r#"model=~"a\"b\\.c\\\\d"}"#), "{late}");
}

#[test]
fn the_monitoring_objects_fit_the_service() {
    let rendered = Rendered::new(json!({
        "config": CHECKPOINTS,
        "monitoring": {
            "serviceMonitor": true,
            "alerts": true,
            "dashboard": true,
            "labels": { "release": "prometheus" },
            "skipAlerts": ["DayrollNoOwner"],
        },
    }));
    let (service, monitor, rule) =
        (rendered.get("Service"), rendered.get("ServiceMonitor"), rendered.get("PrometheusRule"));
    assert_eq!(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    assert_eq!(service["spec"]["ports"][0]["targetPort"], rendered.container("StatefulSet")["ports"][0]["name"]);

    let rules = items(&rule["spec"]["groups"][0]["rules"]);
    assert_eq!(rules.len() + 1, items(&yaml(&read("deploy/dayroll/alerts.yaml"))["groups"][0]["rules"]).len());
    let scope = format!("{{namespace=\"{NAMESPACE}\", job={}", service["metadata"]["name"]);
    for expression in rules.iter().map(|rule| text(&rule["expr"])) {
        assert!(!expression.contains("absent("), "the skipped alert is there");
        assert_eq!(expression.matches(&scope).count(), expression.matches('{').count(), "{expression}");
    }

    let dashboard = items(&rendered.0).iter().find(|it| it["metadata"]["labels"]["grafana_dashboard"] == "1").unwrap();
    assert_eq!(dashboard["data"]["dayroll.json"], read("deploy/dayroll/dashboard.json"));
    for object in [monitor, rule, dashboard] {
        assert_eq!(object["metadata"]["labels"]["release"], "prometheus");
    }
}
