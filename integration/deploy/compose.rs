//! docker-compose.yml, as Compose reads it, with the tests' servers in place of its own.

use std::path::Path;
use std::process::Command;

use super::{Tools, items, on_loopback, postgres_value, read, text, yaml};
use crate::cluster::get;
use crate::support::kafka::shared_brokers;
use crate::support::{Pipeline, Process, assert_mentions, eventually, service, unique_name};

#[test]
fn the_services_of_the_compose_file_fill_postgres() {
    let project = Tools::new().run("docker-compose", &["config", "--format=json"]).succeeded().json();
    let [kafka, postgres, history, generator, dayroll] =
        ["kafka", "postgres", "history", "generator", "dayroll"].map(|name| &project["services"][name]);

    // The addresses that are swapped below are those of the file's own servers.
    let brokers = text(&dayroll["environment"]["KAFKA_BROKERS"]);
    assert!(brokers.starts_with("kafka:"));
    assert_mentions(text(&kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]), &[&format!("://{brokers},")]);
    let [user, password] = ["POSTGRES_USER", "POSTGRES_PASSWORD"].map(|name| text(&postgres["environment"][name]));
    assert_eq!(dayroll["environment"]["POSTGRES_URL"], format!("postgresql://{user}:{password}@postgres/{user}"));

    let mount = items(&dayroll["volumes"]).iter().find(|mount| mount["target"] == "/data/dayroll.toml").unwrap();
    let config = std::fs::read_to_string(text(&mount["source"])).unwrap();
    assert_mentions(&config, &["topic = \"events\""]);
    let (mut pipeline, name) = (Pipeline::new(&config), unique_name());
    pipeline.unset("http.listen").set("sources.events.topic", &name).set("sinks.warehouse.schema", &name);

    let shell = |script: &str| {
        let ours = format!("--brokers {brokers} --topic events");
        assert_mentions(script, &[&ours]);
        let script = script.replace(&ours, &format!("--brokers {} --topic {name}", shared_brokers()));
        let folder = Path::new(env!("CARGO_BIN_EXE_dayroll")).parent().unwrap();
        let mut command = Command::new("sh");
        command.arg("-ec").arg(script.replace("--events 1000000", "--events 700")).current_dir(pipeline.path(""));
        command.env("PATH", format!("{}:{}", folder.display(), service("PATH")));
        Process::start(command.env("DAYROLL_CLOCK_SHIFT_FILE", pipeline.path(".clock")))
    };
    let send_history = || shell(text(&history["command"][0])).wait().succeeded().stdout;
    assert_mentions(&send_history(), &["wrote 700 events"]);
    assert_eq!(send_history(), "");
    let words: Vec<&str> = items(&generator["command"]).iter().map(text).collect();
    let trickle = shell(&format!("exec dayroll {}", words.join(" ")));

    let mut command =
        pipeline.command(&on_loopback(items(&dayroll["command"]), &dayroll["ports"][0]["target"]).join(" "));
    let mut run = Process::start(command.env("KAFKA_BROKERS", shared_brokers()));
    eventually(|| {
        let days = postgres_value(&format!("{name}.active_users_cumulated"), "count(distinct snapshot_date)");
        assert!(!run.has_ended(), "{}", run.log());
        (days == 35).then_some(()).ok_or_else(|| format!("{days} days:\n{}", run.log()))
    });
    assert_eq!(get(&mut run, "/metrics").0, 200);
    assert_mentions(&trickle.stop().stdout, &["live events"]);
    run.stop();
}

#[test]
fn the_image_has_the_compiler_that_the_crate_asks_for_and_the_user_that_the_chart_runs_as() {
    let security = &yaml(&read("deploy/dayroll/values.yaml"))["pod"]["spec"]["securityContext"];
    let compiler = format!("FROM rust:{}-", env!("CARGO_PKG_RUST_VERSION"));
    let user = format!("\nUSER {}:{}\n", security["runAsUser"], security["runAsGroup"]);
    assert_mentions(&read("Dockerfile"), &[&compiler, &user, "\nWORKDIR /data\n", "\nENTRYPOINT [\"dayroll\"]\n"]);
}
