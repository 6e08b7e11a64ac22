//! `/api/v1`

use fastrand::Rng;
use serde_json::{Value, json};

use super::{on_days, serving};
use crate::support::activity::{FILES, await_field, from_files, like, lines};
use crate::support::eventually;
use crate::support::network::{http_get, http_get_with};
use crate::support::tables::assert_same_rows;
use crate::workload::Workload;

/// Asks again while the answer is being counted.
pub fn get(address: &str, path: &str) -> (u16, Value) {
    eventually(|| match http_get(address, &format!("/api/v1/{path}")) {
        (202, body) => Err(body),
        (code, body) => Ok((code, serde_json::from_str(&body).unwrap())),
    })
}

pub fn rows(address: &str, path: &str) -> Vec<Value> {
    let (code, body) = get(address, &format!("models/users/{path}"));
    assert_eq!(code, 200, "{body}");
    body["rows"].as_array().unwrap().clone()
}

#[test]
fn summary_and_retention_equal_the_recount_without_their_tables_and_follow_the_state() {
    let (mut rng, mut workload) = (Rng::with_seed(1), Workload { users: 300, ..Workload::small(200) });
    let (mut records, pipeline) = (workload.records(&mut rng, 1200), workload.pipeline(FILES));
    rng.shuffle(&mut records);
    pipeline.fails("serve", 1, &["no state yet"]);
    workload.write(&pipeline, 1, &records[..900]);
    pipeline.ok("backfill");
    let (serve, address) = serving(&pipeline, "serve");
    workload.model.has_summaries = true;
    assert_same_rows(&rows(&address, "summary?last=400"), &workload.model.recount(&records[..900]).summary, "all days");

    workload.write(&pipeline, 2, &records[900..]);
    pipeline.ok("backfill");
    let expected = workload.model.recount(&records);
    let last = on_days(&expected.summary, "2026-08-18"..);
    eventually(|| (rows(&address, "summary?last=30") == last).then_some(()).ok_or("it is as before".to_owned()));
    let mut cohorts = expected.retention;
    cohorts.retain(|row| row["cohort_date"].as_str() >= Some("2026-08-18"));
    assert!(cohorts.len() > 30);
    assert_same_rows(&rows(&address, "retention?last=30"), &cohorts, "the last cohorts");
    serve.stop();
}

#[test]
fn a_look_up_beside_run_includes_today_so_far_and_faults_have_their_codes() {
    let mut pipeline = from_files(&[like("a&b/é", "03-01")]);
    pipeline.set("models.users.close.quiet_after", "0s").set_clock("2026-03-02T13:00:00Z");
    let (mut run, address) = serving(&pipeline, "run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    pipeline.write("in/2.jsonl", lines(&[like("a&b/é", "03-02"), like("a&b/é", "03-02")]));
    let likes = |more: &str| rows(&address, &format!("rows?key=a%26b%2F%C3%A9{more}"))[0]["likes_array"].clone();
    eventually(|| (likes("") == json!([2, 1])).then_some(()).ok_or(likes("").to_string()));
    assert_eq!(likes("&date=2026-03-01"), json!([1]));
    assert_eq!(get(&address, "status").1["models"]["users"]["read"], 3);
    assert_eq!(get(&address, "models").1["models"][0]["key"], json!(["user"]));
    for (path, code, cause) in [
        ("users/rows?key=nobody", 404, "no row for nobody"),
        ("user/rows?key=a", 404, "did you mean"),
        ("users/rows", 400, "the key is: user"),
        ("users/rows?key=a&date=March", 400, "date"),
        ("users/rows?key=a&day=2026-03-01", 400, "no parameter"),
        ("users/summary?last=401", 400, "1 to 400"),
    ] {
        let (found, body) = get(&address, &format!("models/{path}"));
        assert!(found == code && body["error"].as_str().unwrap().contains(cause), "{path}: {found} {body}");
    }
}

#[test]
fn users_data_needs_the_token_or_localhost_and_probes_need_neither() {
    let mut pipeline = from_files(&[like("ann", "03-01")]);
    pipeline.ok("backfill");
    let codes = |address: &str, headers: &str| {
        ["/", "/api/v1/models/users/rows?key=ann", "/healthz", "/metrics"]
            .map(|path| http_get_with(address, path, headers).0)
    };
    let (_open, address) = serving(&pipeline, "serve");
    assert_eq!(codes(&address, "Host: localhost:9464"), [200; 4]);
    assert_eq!(codes(&address, "Host: other.example"), [403, 403, 200, 200]);

    let (guarded, address) = serving(pipeline.set("http.token", "sixteen-or-more:ok"), "serve");
    for shown in ["Bearer sixteen-or-more:ok", "Basic bWU6c2l4dGVlbi1vci1tb3JlOm9r"] {
        assert_eq!(codes(&address, &format!("Host: other.example\r\nAuthorization: {shown}")), [200; 4]);
    }
    for headers in ["Host: localhost", "Host: localhost\r\nAuthorization: Bearer sixteen-or-more"] {
        assert_eq!(codes(&address, headers), [401, 401, 200, 200]);
    }
    assert!(!guarded.stop().stderr.contains("sixteen"));

    // As a bearer token in UTF-8, and as a password in UTF-8 and in Latin-1. The page's tests have the fourth.
    let (_accented, address) = serving(pipeline.set("http.token", "sixteen-or-more:é"), "serve");
    for (shown, code) in [
        ("Bearer sixteen-or-more:é", 200),
        ("Basic bWU6c2l4dGVlbi1vci1tb3JlOsOp", 200),
        ("Basic bWU6c2l4dGVlbi1vci1tb3JlOuk=", 200),
        ("Bearer sixteen-or-more:è", 401),
    ] {
        assert_eq!(codes(&address, &format!("Authorization: {shown}"))[..2], [code; 2], "{shown}");
    }
}
