//! Installing and upgrading on a real API server, whose controllers make the pods and claims.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{NAMESPACE, RELEASE, Tools, example_values, items, text};
use crate::support::{assert_mentions, eventually, repository};

struct ControlPlane {
    tools: Tools,
    script: Child,
}

impl ControlPlane {
    /// With a namespace that enforces the `restricted` level.
    fn start() -> Self {
        // `cat` ends with its input, so the servers stop even if this process is killed.
        let mut command = Command::new(repository("scripts/kubernetes"));
        command.args(["with", "sh", "-c", "echo \"$KUBECONFIG\"; exec cat"]);
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let kubeconfig = BufReader::new(script.stdout.take().unwrap()).lines().next();
        let kubeconfig = kubeconfig.expect("scripts/kubernetes has failed").unwrap().into();
        let plane = Self { tools: Tools { kubeconfig, ..Tools::new() }, script };
        plane.kubectl(&format!("create namespace {NAMESPACE}"));
        let level = |mode| format!("pod-security.kubernetes.io/{mode}=restricted");
        plane.kubectl(&format!("label namespace {NAMESPACE} {} {}", level("enforce"), level("warn")));
        plane
    }

    #[track_caller]
    fn kubectl(&self, arguments: &str) -> Value {
        let arguments = format!("{arguments} --namespace={NAMESPACE} --output=json");
        self.tools.run("kubectl", &arguments.split(' ').collect::<Vec<_>>()).succeeded().json()
    }

    /// Returns the warnings, which are of unknown fields, old APIs and the pod security level.
    #[track_caller]
    fn upgrade(&self, release: &str, values: &Value) -> String {
        self.tools.helm(&["upgrade", "--install", release], values).succeeded().stderr
    }

    fn names(&self, query: &str) -> Vec<String> {
        let list = self.kubectl(&format!("get {query}"));
        items(&list["items"]).iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
    }

    #[track_caller]
    fn await_count(&self, query: &str, count: usize) {
        eventually(|| {
            let names = self.names(query);
            (names.len() == count).then_some(()).ok_or(format!("{query}: {names:?}"))
        });
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.script.wait();
    }
}

fn selected_by(labels: &Value) -> String {
    let pairs = labels.as_object().unwrap().iter().map(|(name, value)| format!("{name}={}", text(value)));
    format!("pods --selector={}", pairs.collect::<Vec<_>>().join(","))
}

/// One test, since the servers take seconds to start.
#[test]
fn a_restricted_namespace_takes_the_chart_and_its_upgrades() {
    let plane = ControlPlane::start();
    let mut values = example_values();
    values["replicas"] = 2.into();
    values["backfill"] = json!({ "enabled": true, "args": ["--replay"], "storageSize": "90Gi" });
    values["monitoring"] = json!({ "dashboard": true });
    assert_eq!(plane.upgrade(RELEASE, &values), "");
    plane.await_count("pods", 3);
    plane.await_count("persistentvolumeclaims", 3);
    let claims = plane.kubectl("get persistentvolumeclaims");
    let sizes = items(&claims["items"]).iter().map(|claim| text(&claim["spec"]["resources"]["requests"]["storage"]));
    assert_eq!(sizes.collect::<Vec<_>>(), ["20Gi", "20Gi", "90Gi"]);

    for pod in items(&plane.kubectl("get pods")["items"]) {
        assert_eq!(pod["status"]["qosClass"], "Guaranteed");
        assert_eq!(pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    }
    let [service, budget] = ["service", "pdb"].map(|kind| plane.kubectl(&format!("get {kind} {RELEASE}")));
    for selector in [&service["spec"]["selector"], &budget["spec"]["selector"]["matchLabels"]] {
        assert_eq!(plane.names(&selected_by(selector)), [0, 1].map(|number| format!("{RELEASE}-{number}")));
    }

    // Scaling replaces no pod and does not run the Job again. Another configuration does both.
    let revision = || {
        eventually(|| {
            let set = plane.kubectl(&format!("get statefulset {RELEASE}"));
            let is_seen = set["status"]["observedGeneration"] == set["metadata"]["generation"];
            is_seen.then(|| set["status"]["updateRevision"].clone()).ok_or(set.to_string())
        })
    };
    let job = || plane.kubectl("get jobs")["items"][0]["metadata"]["uid"].take();
    let first = (revision(), job());
    values["replicas"] = 3.into();
    assert_eq!(plane.upgrade(RELEASE, &values), "");
    assert_eq!((revision(), job()), first);
    values["config"] = format!("timezone = 'Asia/Tokyo'\n{}", text(&values["config"])).into();
    assert_eq!(plane.upgrade(RELEASE, &values), "");
    assert_ne!(revision(), first.0);
    assert_eq!(plane.names("jobs").len(), 1);
    assert_ne!(job(), first.1);

    // The longest name that Helm allows, and one that no Service may have.
    let release = format!("1.{}", "n".repeat(51));
    values["storage"] = json!({ "claim": false });
    assert_eq!(plane.upgrade(&release, &values), "");
    plane.await_count(&selected_by(&json!({ "app.kubernetes.io/instance": release })), 4);

    values["pod"] = json!({ "spec": { "securityContext": { "runAsNonRoot": false } } });
    assert_mentions(&plane.upgrade("as-root", &values), &["PodSecurity", "restricted"]);
}
