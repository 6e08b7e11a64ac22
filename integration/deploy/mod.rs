//! The Helm chart, its alerts and dashboard, and docker-compose.yml. No container runs here: the real tools read the
//! files, and the real binary runs what they say.

mod chart;
mod compose;
mod kubernetes;
mod monitoring;
mod pods;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Outcome, Process, python, repository, service};

const RELEASE: &str = "dayroll-users";
const NAMESPACE: &str = "data";

/// What `scripts/setup deploy` installs, in a home of its own so that it cannot find a real cluster or daemon.
struct Tools {
    home: TempDir,
    kubeconfig: PathBuf,
}

impl Tools {
    fn new() -> Self {
        let home = TempDir::with_prefix("dayroll-tools.").unwrap();
        let kubeconfig = home.path().join("kubeconfig");
        fs::write(&kubeconfig, "apiVersion: v1\nkind: Config\n").unwrap();
        Self { home, kubeconfig }
    }

    /// Returns the path.
    fn write(&self, name: &str, content: &Value) -> String {
        let path = self.home.path().join(name);
        fs::write(&path, content.to_string()).unwrap();
        path.display().to_string()
    }

    fn run(&self, tool: &str, arguments: &[&str]) -> Outcome {
        let mut command = Command::new(Path::new(&service("DAYROLL_DEPLOY_TOOLS")).join(tool));
        command.args(arguments).current_dir(repository("")).env_clear();
        command.env("HOME", self.home.path()).env("KUBECONFIG", &self.kubeconfig);
        command.env("DOCKER_HOST", format!("unix://{}/absent.sock", self.home.path().display()));
        Process::start(&mut command).wait()
    }

    /// The chart and these values follow the arguments.
    fn helm(&self, arguments: &[&str], values: &Value) -> Outcome {
        let file = self.write("values.json", values);
        self.run("helm", &[arguments, &["deploy/dayroll", "--namespace", NAMESPACE, "--values", &file]].concat())
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

fn yaml(text: &str) -> Value {
    python("parse_yaml", json!([text]))
}

#[track_caller]
fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

/// The values that the manual shows.
fn example_values() -> Value {
    yaml(read("docs/kubernetes.md").split("```yaml\n").nth(1).unwrap().split("```").next().unwrap())
}

fn template(mut values: Value) -> Outcome {
    values["image"] = "dayroll:test".into();
    Tools::new().helm(&["template", RELEASE], &values)
}

/// The objects that the chart makes.
struct Rendered(Value);

impl Rendered {
    #[track_caller]
    fn new(values: Value) -> Self {
        Self(python("parse_yaml_documents", json!([template(values).succeeded().stdout])))
    }

    /// The first by name.
    #[track_caller]
    fn get(&self, kind: &str) -> &Value {
        let all = items(&self.0).iter().filter(|object| object["kind"] == kind);
        all.min_by_key(|object| text(&object["metadata"]["name"])).unwrap_or_else(|| panic!("there is no {kind}"))
    }

    fn pod(&self, kind: &str) -> &Value {
        &self.get(kind)["spec"]["template"]
    }

    fn container(&self, kind: &str) -> &Value {
        &self.pod(kind)["spec"]["containers"][0]
    }
}

/// Containers listen on every address, and a test only on loopback.
#[track_caller]
fn on_loopback(arguments: &[Value], port: &Value) -> Vec<String> {
    let everywhere = format!("http.listen=0.0.0.0:{port}");
    assert!(arguments.iter().any(|argument| text(argument).ends_with(&everywhere)), "{arguments:?}");
    arguments.iter().map(|argument| text(argument).replace(&everywhere, "http.listen=127.0.0.1:0")).collect()
}

/// The one value that a query gives, or null while its table is missing.
fn postgres_value(table: &str, expression: &str) -> Value {
    if python("postgres", json!(["select to_regclass(%s) as found", [table]]))[0]["found"].is_null() {
        return Value::Null;
    }
    python("postgres", json!([format!("select {expression} as value from {table}")]))[0]["value"].take()
}
