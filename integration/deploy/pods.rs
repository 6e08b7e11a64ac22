//! The real binary, with the files, variables and arguments that a kubelet would give it.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::{Rendered, example_values, items, on_loopback, postgres_value, read, text};
use crate::cluster::get;
use crate::support::activity::{daily_likes, like};
use crate::support::kafka::{Topic, shared_brokers};
use crate::support::{Outcome, Pipeline, Process, assert_mentions, eventually, service, unique_name};

const CONFIG: &str = r#"
[state]
shards = 2
takeover_after = "5s"
checkpoint_every = "0s"
[state.checkpoints]
path = "s3://${BUCKET}/${NAME}"
options = { endpoint = "${ENDPOINT}", access_key_id = "${KEY_ID}", secret_access_key = "${KEY}" }

[sources.events]
type = "kafka"
brokers = "${BROKERS}"
topic = "${TOPIC}"
columns = { user = "string", action = "string", at = "timestamp" }

[models.users]
kind = "cumulative"
source = "events"
key = "user"
event_time = "at"
metrics = [{ name = "likes", where = "action = 'like'" }]

[sinks.warehouse]
type = "postgres"
url = "${DATABASE}"
schema = "${NAME}"
"#;

struct Pod {
    /// Its folder stands for the working directory.
    volume: Pipeline,
    container: Value,
}

impl Pod {
    fn new(rendered: &Rendered, kind: &str) -> Self {
        let mut volume = Pipeline::new("");
        volume.unset("state.shards").unset("state.checkpoint_every").unset("http.listen");
        Self { volume, container: Value::Null }.replaced(rendered, kind)
    }

    /// Keeps the volume.
    fn replaced(self, rendered: &Rendered, kind: &str) -> Self {
        let container = rendered.container(kind).clone();
        let mounts = items(&container["volumeMounts"]);
        for writable in [text(&container["workingDir"]), "/tmp"] {
            assert!(mounts.iter().any(|mount| mount["mountPath"] == writable && mount["readOnly"] != true));
        }
        for mount in mounts.iter().filter(|mount| mount["name"] == "config") {
            let path = Path::new(text(&mount["mountPath"])).strip_prefix(text(&container["workingDir"])).unwrap();
            self.volume
                .write(path.to_str().unwrap(), text(&rendered.get("ConfigMap")["data"][text(&mount["subPath"])]));
        }
        Self { container, ..self }
    }

    fn spawn(&self, arguments: Vec<String>) -> Process {
        let secret = BTreeMap::from([("database", service("POSTGRES_URL")), ("key", service("S3_SECRET_KEY"))]);
        let mut command = self.volume.command("");
        for variable in items(&self.container["env"]) {
            let referred = || secret[text(&variable["valueFrom"]["secretKeyRef"]["key"])].as_str();
            command.env(text(&variable["name"]), variable["value"].as_str().unwrap_or_else(referred));
        }
        Process::start(command.args(arguments))
    }

    fn start(&self) -> Process {
        self.spawn(on_loopback(items(&self.container["args"]), &self.container["ports"][0]["containerPort"]))
    }

    #[track_caller]
    fn start_until_ready(&self) -> Process {
        let mut run = self.start();
        let path = |probe: &str| text(&self.container[probe]["httpGet"]["path"]);
        assert_eq!(get(&mut run, path("livenessProbe")).0, 200);
        eventually(|| (get(&mut run, path("readinessProbe")).0 == 200).then_some(()).ok_or_else(|| run.log()));
        run
    }

    #[track_caller]
    fn run_to_end(&self) -> Outcome {
        let arguments = items(&self.container["args"]).iter().map(|argument| text(argument).to_owned());
        self.spawn(arguments.collect()).wait().succeeded()
    }

    /// As `kubectl exec POD -- dayroll ARGUMENTS`.
    #[track_caller]
    fn exec(&self, arguments: &str) -> Outcome {
        self.spawn(arguments.split(' ').map(str::to_owned).collect()).wait().succeeded()
    }
}

fn topic_with_three_days() -> Topic {
    let topic = Topic::new(1);
    topic.send(0, daily_likes("ann", "2026-11-28", "2026-11-30"));
    topic.send(0, [like("ann", "12-01 11:00")]);
    topic
}

#[test]
fn the_configuration_in_the_manual_is_valid() {
    let mut pipeline = Pipeline::new(text(&example_values()["config"]));
    pipeline.set("state.checkpoints", "checkpoints").set("sources.events.brokers", shared_brokers());
    let export = Process::start(pipeline.command("export dbt").env("KAFKA_PASSWORD", "unused"));
    assert_mentions(&export.wait().succeeded().stdout, &["active_users"]);
}

#[test]
fn one_replica_runs_an_example_on_its_own_volume() {
    let topic = Topic::new(1);
    let event = |time| json!({ "user_id": 7, "event_type": "like", "event_time": time }).to_string();
    topic.send(0, ["2026-11-30T12:00:00Z", "2026-12-01T11:00:00Z"].map(event));
    let values = json!({
        "config": read("config/kafka.toml"),
        "args": [format!("--set=sources.events.topic={}", topic.name)],
        "env": [{ "name": "KAFKA_BROKERS", "value": topic.brokers }],
    });
    let pod = Pod::new(&Rendered::new(values), "StatefulSet");
    let mut run = pod.start_until_ready();
    run.await_log("published 2026-11-30");
    assert_eq!(pod.exec("get active_users_cumulated 7").json()["like_array"], json!([1]));
    run.stop();
    assert_eq!(pod.volume.partitions("active_users_cumulated"), ["2026-11-30"]);
}

#[test]
fn replicas_and_jobs_share_a_state_through_a_change_of_model() {
    let (topic, name) = (topic_with_three_days(), unique_name());
    let plain = [
        ("BUCKET", service("S3_BUCKET")),
        ("ENDPOINT", service("S3_ENDPOINT")),
        ("KEY_ID", service("S3_ACCESS_KEY")),
        ("BROKERS", topic.brokers.clone()),
        ("TOPIC", topic.name.clone()),
        ("NAME", name.clone()),
    ];
    let mut env = plain.map(|(name, value)| json!({ "name": name, "value": value })).to_vec();
    env.extend(["database", "key"].map(
        |key| json!({ "name": key.to_uppercase(), "valueFrom": { "secretKeyRef": { "name": "dayroll", "key": key } } }),
    ));
    let render = |config: &str, args: &[&str]| {
        let backfill = json!({ "enabled": true, "args": args });
        Rendered::new(json!({ "config": config, "env": env, "replicas": 2, "backfill": backfill }))
    };
    let await_likes = |expected: i64| {
        eventually(|| {
            let likes = postgres_value(&format!("{name}.users"), "sum(likes_array[1])::int");
            (likes == expected).then_some(()).ok_or(format!("{likes} likes"))
        })
    };

    let release = render(CONFIG, &["--from=2026-11-29", "--to=2026-11-29"]);
    let pods = [(); 2].map(|()| Pod::new(&release, "StatefulSet"));
    let runs = pods.each_ref().map(Pod::start_until_ready);
    await_likes(3);
    for pod in &pods {
        assert_eq!(pod.exec("status --json").json()["running"], true);
        assert_eq!(pod.exec("get users ann --date 2026-11-30").json()["likes_array"], json!([1, 1, 1]));
    }
    assert_mentions(&Pod::new(&release, "Job").run_to_end().stdout, &["the running process", "2026-11-29"]);

    // A replay takes the state from the replicas, and one of them takes it back.
    topic.send(0, [like("bob", "11-28")]);
    Pod::new(&render(CONFIG, &["--replay"]), "Job").run_to_end();
    await_likes(4);
    topic.send(0, [like("bob", "12-01 11:30")]);
    eventually(|| {
        let status = pods[0].exec("status --json").json();
        (status["models"]["users"]["read"] == 6).then_some(()).ok_or(status.to_string())
    });

    // With a changed model the new pods fail until the Job is done.
    drop(runs.map(Process::stop));
    let release = render(&CONFIG.replace("action = 'like'", "user = 'bob'"), &["--replay"]);
    let pods = pods.map(|pod| pod.replaced(&release, "StatefulSet"));
    assert_mentions(&pods[0].start().wait().stderr, &["backfill --replay"]);
    Pod::new(&release, "Job").run_to_end();
    await_likes(1);
    drop(pods.each_ref().map(Pod::start_until_ready).map(Process::stop));
}
