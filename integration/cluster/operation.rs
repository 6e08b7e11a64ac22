//! What a deployment meets when it is left alone.

use std::io::{Read, Write};
use std::net::TcpStream;

use parquet::file::reader::{FileReader, SerializedFileReader};

use super::{Scene, address, await_published, await_readiness, get, make_cluster, metric, replica};
use crate::support::activity::{from_files, from_topic, like};
use crate::support::kafka::{Broker, Topic, expire_group};
use crate::support::{eventually, unique_name};

#[test]
fn scaled_to_zero_until_the_groups_expire_nothing_is_doubled() {
    let (mut scene, readers) = (Scene::new(Topic::new(2), 2000), unique_name());
    let members = make_cluster(&mut scene.pipeline) + "-6-shards";
    scene.pipeline.set("sources.events.properties", format!("{{ 'group.id' = '{readers}' }}"));
    scene.send(1000, 2);
    let mut replicas = [0, 1].map(|disk| replica(&scene.pipeline, disk));
    scene.assert_recount(&mut replicas, "at first");
    replicas.into_iter().for_each(|replica| drop(replica.stop()));
    [members, readers].iter().for_each(|group| expire_group(&scene.topic.brokers, group));
    scene.send(1000, 2);
    scene.assert_recount(&mut [2, 3].map(|disk| replica(&scene.pipeline, disk)), "after the groups have gone");
}

#[test]
fn a_forty_minute_broker_outage_shows_in_the_metrics_and_ends_with_no_help() {
    const AGE: &str = "dayroll_last_day_age_seconds";
    let mut broker = Broker::start();
    let mut scene = Scene::new(Topic::create(&broker.address(), "events", 2, &[]), 2000);
    make_cluster(&mut scene.pipeline);
    scene.send(1000, 2);
    let mut replicas = [replica(&scene.pipeline, 0)];
    scene.assert_recount(&mut replicas, "at first");
    let age = eventually(|| {
        Some(metric(&mut replicas[0], AGE)).filter(|age| (21_600.0..23_000.0).contains(age)).ok_or("no age".to_owned())
    });

    broker.kill();
    await_readiness(&mut replicas[0], 503);
    scene.pipeline.set_clock("2026-03-11T06:45:00Z");
    scene.pipeline.await_status(&mut replicas[0], |status| status["sources"]["events"]["trouble"].is_string());
    assert!(metric(&mut replicas[0], AGE) >= age + 2400.0);
    assert_eq!(get(&mut replicas[0], "/healthz").0, 200);

    broker.restart();
    scene.send(1000, 2);
    scene.assert_recount(&mut replicas, "after the outage");
    await_readiness(&mut replicas[0], 200);
}

#[test]
fn five_million_users_on_64_partitions_close_their_day_within_512_mib() {
    const USERS: usize = 5_000_000;
    let topic = Topic::new(64);
    for partition in 0..64 {
        let users = (partition as usize..USERS).step_by(64);
        topic.send(
            partition,
            users.map(|user| format!(r#"{{"user":"u{user}","action":"like","at":"2026-03-01T12:00:00Z"}}"#)),
        );
    }
    for is_cluster in [false, true] {
        let mut pipeline = from_topic(&topic);
        is_cluster.then(|| make_cluster(&mut pipeline));
        // What it takes by default in a container of 512 MiB.
        pipeline.set("state.memory", "256MiB").unset("state.shards").unset("state.checkpoint_every");
        pipeline
            .set("state.takeover_after", "30s")
            .set("models.users.close.quiet_after", "0s")
            .set_clock("2026-03-02T06:00:00Z");
        let mut run = [pipeline.start("run")];
        pipeline.await_status(&mut run[0], |status| status["models"]["users"]["read"] == USERS);
        await_published(&pipeline, &mut run, USERS, "2026-03-01");
        let status = std::fs::read_to_string(format!("/proc/{}/status", run[0].id().as_raw_nonzero())).unwrap();
        let peak: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        assert!(peak < 512 << 10, "the peak was {peak} KiB; cluster: {is_cluster}");
        let files = glob::glob(pipeline.path("warehouse/users/*/*.parquet").to_str().unwrap()).unwrap();
        let readers = files.map(|path| SerializedFileReader::new(std::fs::File::open(path.unwrap()).unwrap()).unwrap());
        assert_eq!(readers.map(|reader| reader.metadata().file_metadata().num_rows()).sum::<i64>(), USERS as i64);
    }
}

#[test]
fn only_known_paths_are_served_and_requests_have_limits() {
    let pipeline = from_files(&[like("ann", "03-01")]);
    let run = &mut pipeline.start("run");
    let address = address(run);
    assert_eq!(["/healthz", "/metrics", "/", "/status"].map(|path| get(run, path).0), [200, 200, 200, 404]);
    let answer_to = |request: String| {
        let (mut stream, mut answer) = (TcpStream::connect(&address).unwrap(), Vec::new());
        stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let _ = stream.write_all(request.as_bytes());
        let ending = stream.read_to_end(&mut answer).map_err(|error| error.kind());
        assert!(matches!(ending, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ending:?}");
        String::from_utf8(answer).unwrap()
    };
    assert!(!answer_to(format!("GET /healthz HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(40_000))).contains("200"));
    assert_eq!(answer_to("GET /healthz HTTP/1.1\r\n".to_owned()), "");
    assert!(answer_to("POST /metrics HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n".to_owned()).contains("405"));
    assert_eq!(get(run, "/healthz").0, 200);
}
