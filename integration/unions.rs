//! A cumulative model with `inputs`. It must publish what one with a `source` does of the same events.

use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::cluster::{await_published, await_sharing, make_cluster, replica};
use crate::support::activity::{USERS, await_field, await_waiting_for, likes_on, lines, time};
use crate::support::kafka::Topic;
use crate::support::tables::{assert_same_rows, column};
use crate::support::{Pipeline, assert_mentions, instant};

const MODEL: &str = r#"
[sinks.warehouse]
type = "parquet"
path = "warehouse"

[models.users]
kind = "cumulative"
key = "user"
event_time = "at"
dedupe = "id"
where = "action <> 'ping'"
begin = "2026-03-01"
length = 6
windows = [3]
extra_columns = ["first_active_date", "totals"]
late = { restate_days = 100, restate_every = "0s" }
metrics = [
  { name = "likes", where = "action = 'like'" },
  { name = "spent", agg = "sum", of = "amount", where = "action = 'buy'" },
  { name = "earned", agg = "sum", of = "amount", where = "action = 'sell'" },
]
"#;

const INPUTS: &str = r#"
[[models.users.inputs]]
source = "web"
select = ["lower(email) as user", "ts as at", "id", "action", "page"]

[[models.users.inputs]]
source = "orders"
where = "status = 'paid'"
select = ["buyer as user", "coalesce(paid_at, placed_at) as at", "id", "'buy' as action", "amount"]

[[models.users.inputs]]
source = "orders"
where = "status = 'paid'"
select = ["seller as user", "coalesce(paid_at, placed_at) as at", "id", "'sell' as action", "amount * 2 as amount"]
"#;

fn files(name: &str) -> String {
    format!("type = \"files\"\npath = \"{name}\"")
}

fn united(web: &str, orders: &str) -> Pipeline {
    Pipeline::new(&format!(
        r#"
[sources.web]
{web}
columns = {{ email = "string", ts = "timestamp", id = "int64", action = "string", page = "string" }}

[sources.orders]
{orders}
max_reject_ratio = 0.5
columns = {{ buyer = "string", seller = "string", placed_at = "timestamp", paid_at = "timestamp", id = "int64", status = "string", amount = "int64" }}
{MODEL}{INPUTS}"#
    ))
}

fn from_files() -> Pipeline {
    united(&files("web"), &files("orders"))
}

fn like(email: &str, at: &str) -> String {
    json!({ "email": email, "ts": time(at), "id": null, "action": "like" }).to_string()
}

fn order(status: &str, at: &str, amount: i64) -> String {
    let at = time(at);
    json!({ "buyer": "ann", "seller": "bob", "placed_at": at, "paid_at": at, "id": null, "status": status, "amount": amount })
        .to_string()
}

/// The two sources' records, and the events that the inputs should make of them.
#[derive(Default)]
struct Batch {
    web: Vec<String>,
    orders: Vec<String>,
    events: Vec<Value>,
    /// Records that no input takes.
    unpaid: usize,
}

impl Batch {
    /// On these days of March, in no order and with duplicates.
    fn new(seed: u64, days: Range<i64>) -> Self {
        let (mut rng, mut batch) = (Rng::with_seed(seed), Self::default());
        for id in seed * 1000..seed * 1000 + 300 {
            let seconds = rng.i64((days.start - 1) * 86_400..(days.end - 1) * 86_400);
            let at = (instant("2026-03-01T00:00:00Z") + chrono::Duration::seconds(seconds)).to_rfc3339();
            let (user, seller, amount) = (format!("u{}", rng.u8(..30)), format!("u{}", rng.u8(30..40)), rng.i64(1..99));
            let event = |user, action, amount: Option<i64>| json!({ "user": user, "at": at, "id": id, "action": action, "amount": amount });
            let (is_order, is_paid, action) = (rng.bool(), rng.u8(..4) > 0, ["like", "view", "ping"][rng.usize(..3)]);
            for _ in 0..rng.u8(1..3) {
                if !is_order {
                    batch.web.push(
                        json!({ "email": user.to_uppercase(), "ts": at, "id": id, "action": action }).to_string(),
                    );
                    batch.events.push(event(&user, action, None));
                    continue;
                }
                let (status, field) = (if is_paid { "paid" } else { "open" }, ["placed_at", "paid_at"][rng.usize(..2)]);
                let order =
                    json!({ "buyer": user, "seller": seller, field: at, "id": id, "status": status, "amount": amount });
                batch.orders.push(order.to_string());
                match is_paid {
                    true => batch
                        .events
                        .extend([event(&user, "buy", Some(amount)), event(&seller, "sell", Some(amount * 2))]),
                    false => batch.unpaid += 1,
                }
            }
        }
        batch
    }

    fn write(&self, pipeline: &Pipeline, folder: &str, name: &str) {
        pipeline.write(&format!("{folder}web/{name}.jsonl"), lines(&self.web));
        pipeline.write(&format!("{folder}orders/{name}.jsonl"), lines(&self.orders));
    }

    fn send(&self, web: &Topic, orders: &Topic) {
        web.send(0, &self.web);
        orders.send(0, &self.orders);
    }

    fn read(&self) -> usize {
        self.events.len() + self.unpaid
    }
}

/// The same model over one source, which has the events that pass the test.
fn reference(batches: &[&Batch], test: impl Fn(&Value) -> bool) -> Pipeline {
    let columns = r#"{ user = "string", at = "timestamp", id = "int64", action = "string", amount = "int64" }"#;
    let pipeline =
        Pipeline::new(&format!("[sources.all]\n{}\ncolumns = {columns}\n{MODEL}source = \"all\"", files("all")));
    let events = batches.iter().flat_map(|batch| &batch.events).filter(|event| test(event));
    pipeline.write("all/1.jsonl", lines(&Vec::from_iter(events.map(Value::to_string))));
    pipeline.ok("backfill");
    pipeline
}

#[track_caller]
fn assert_has(pipeline: &Pipeline, batches: &[&Batch], context: &str) {
    assert_same_rows(&pipeline.table(USERS), &reference(batches, |_| true).table(USERS), context);
}

#[test]
fn late_events_and_duplicates_of_either_source_count_as_those_of_one() {
    let (pipeline, first, late) = (from_files(), Batch::new(1, 3..9), Batch::new(2, 1..11));
    first.write(&pipeline, "", "1");
    pipeline.ok("backfill");
    late.write(&pipeline, "", "2");
    pipeline.ok("backfill");
    let expected = reference(&[&first, &late], |_| true);
    assert_same_rows(&pipeline.table(USERS), &expected.table(USERS), "with late events");
    let mut counts = expected.counts(USERS);
    counts[1] += (first.unpaid + late.unpaid) as u64;
    assert_eq!(pipeline.counts(USERS), counts);
    assert!(counts[3] > 100, "{counts:?}");

    pipeline.write("orders/3.jsonl", lines(&[order("paid", "03-12", 1)]));
    pipeline.ok("backfill");
    assert_eq!(pipeline.status()["models"][USERS]["last_day"], "2026-03-12");
}

#[test]
fn a_record_that_one_input_rejects_counts_for_none() {
    let pipeline = from_files();
    pipeline.write("web/1.jsonl", lines(&[like("Ann", "03-01")]));
    pipeline.write(
        "orders/1.jsonl",
        lines(&[order("paid", "03-01", i64::MAX), order("paid", "03-01", 5), order("open", "03-01", i64::MAX)]),
    );
    pipeline.ok("backfill");
    assert_eq!(pipeline.counts(USERS), [3, 1, 0, 0, 1]);
    let rows = pipeline.table(USERS);
    assert_eq!([column(&rows, "spent_3d"), column(&rows, "earned_3d")], [json!([5, 0]), json!([0, 10])]);
    assert_eq!(column(&pipeline.table("rejects"), "source"), json!(["orders"]));
}

#[test]
fn mistakes_in_the_inputs_are_named() {
    let config = from_files().read("dayroll.toml");
    for (right, wrong, phrase) in [
        ("\"ts as at\", ", "", "select \"EXPRESSION as at\""),
        ("\"ts as at\"", "\"page as at\"", "at is of type timestamp here and string in an earlier input"),
        ("\"page\"]", "\"count(*) as pages\"]", "aggregate them in `metrics`"),
        ("key = \"user\"", "key = \"user\"\nsource = \"web\"", "`source` or `inputs`, and not both"),
        ("key = \"user\"", "key = \"email\"", "email"),
        ("source = \"web\"", "source = \"web\"\nstrategy = \"append\"", "strategy"),
    ] {
        Pipeline::new(&config.replace(right, wrong)).fails("check", 2, &[phrase]);
    }
}

#[test]
fn an_input_can_gain_a_column_for_a_new_metric_and_no_other_change() {
    let (pipeline, batch) = (from_files(), Batch::new(3, 1..4));
    batch.write(&pipeline, "", "1");
    pipeline.ok("backfill");
    let config = pipeline.read("dayroll.toml");
    for (old, new, setting) in [("amount * 2", "amount * 3", "metric earned"), ("'paid'", "'open'", "inputs.1.where")] {
        pipeline.write("dayroll.toml", config.replace(old, new));
        pipeline.fails("backfill", 1, &[setting, "--replay"]);
    }
    let config = config.replace("\"page\"]", "\"page\", \"1 as hits\"]");
    pipeline.write(
        "dayroll.toml",
        config.replace("metrics = [", "metrics = [{ name = 'hits', agg = 'sum', of = 'hits' },"),
    );
    pipeline.write("web/2.jsonl", lines(&[like("U1", "03-04")]));
    pipeline.ok("backfill");
    assert_eq!(pipeline.ok("get users u1").json()["hits_array"], json!([1, null, null, null]));
}

#[test]
fn an_erased_key_stays_out_of_every_input_and_of_a_replay() {
    let (pipeline, first, second) = (from_files(), Batch::new(4, 1..6), Batch::new(5, 1..8));
    first.write(&pipeline, "", "1");
    pipeline.ok("backfill");
    assert_mentions(&pipeline.ok("erase users u7 u33").stdout, &["2 of 2 keys"]);
    second.write(&pipeline, "", "2");
    let expected = reference(&[&first, &second], |event| event["user"] != "u7" && event["user"] != "u33").table(USERS);
    for command in ["backfill", "backfill --replay"] {
        pipeline.ok(command);
        assert_same_rows(&pipeline.table(USERS), &expected, command);
    }
    pipeline.write("dayroll.toml", pipeline.read("dayroll.toml").replace("lower(email)", "email"));
    pipeline.fails("backfill --replay", 1, &["keys were erased from users", "its key has changed"]);
}

#[test]
fn a_forced_replay_keeps_the_days_that_one_source_has_lost() {
    let (web, orders) = (Topic::new(1), Topic::new(1));
    let (pipeline, old, new) = (united(&web.source(), &orders.source()), Batch::new(6, 1..5), Batch::new(7, 5..9));
    [&old, &new].iter().for_each(|batch| batch.send(&web, &orders));
    pipeline.ok("backfill");
    let before = pipeline.table(USERS);
    orders.expire_before(0, old.orders.len() as i64);
    pipeline.fails("backfill --replay", 1, &["source orders no longer holds", "--force"]);
    for _ in 0..2 {
        pipeline.ok("backfill --replay --force");
        assert_same_rows(&pipeline.table(USERS), &before, "with the same definition");
    }

    pipeline.write("dayroll.toml", pipeline.read("dayroll.toml").replace("amount * 2", "amount * 3"));
    pipeline.ok("backfill --replay --force");
    let early = |rows: Vec<Value>| {
        Vec::from_iter(rows.into_iter().filter(|row| row["snapshot_date"].as_str() < Some("2026-03-05")))
    };
    assert_same_rows(&early(pipeline.table(USERS)), &early(before), "with another");
}

#[test]
fn an_import_hands_over_to_each_source() {
    let [old, new, late] = [Batch::new(8, 1..5), Batch::new(9, 5..9), Batch::new(10, 2..9)];
    let (snapshot, expected) = (reference(&[&old], |_| true), reference(&[&old, &new, &late], |_| true).table(USERS));
    let snapshot = snapshot.path("warehouse/users/snapshot_date=2026-03-04").display().to_string();
    for (origin, first_day) in [("--events archive --through 2026-03-04", "2026-03-01"), (&snapshot, "2026-03-05")] {
        let (web, orders) = (Topic::new(1), Topic::new(1));
        let pipeline = united(&web.source(), &orders.source());
        old.write(&pipeline, "archive/", "1");
        [&old, &new].iter().for_each(|batch| batch.send(&web, &orders));
        let said = pipeline.ok(&format!("import users {origin}")).stdout;
        assert_mentions(&said, &["source web takes over", "source orders takes over"]);
        late.send(&web, &orders);
        pipeline.ok("backfill");
        let expected = expected.iter().filter(|row| row["snapshot_date"].as_str() >= Some(first_day));
        assert_same_rows(&pipeline.table(USERS), &Vec::from_iter(expected.cloned()), origin);
    }
}

#[test]
fn a_day_closes_when_it_has_closed_in_every_source() {
    let (web, orders) = (Topic::new(1), Topic::new(1));
    let mut pipeline = united(&web.source(), &orders.source());
    pipeline.set("models.users.late.restate_days", 0).set_clock("2026-03-02T00:30:00Z");
    web.send(0, [like("Ann", "03-01"), like("Ann", "03-02 00:20")]);
    let mut run = pipeline.start("run");
    let status = await_waiting_for(&pipeline, &mut run, "close.max_wait (source orders)");
    assert_eq!(status["last_day"], Value::Null);

    // An order that no input takes still shows how far its producer is.
    orders.send(0, [order("paid", "03-01 23:00", 5), order("open", "03-02 00:25", 5)]);
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1], "bob": [0] }));

    // A silent source holds a day back for no longer than `close.quiet_after`.
    pipeline.set_clock("2026-03-03T00:30:00Z");
    web.send(0, [like("Ann", "03-03 00:20")]);
    await_field(&pipeline, &mut run, "last_day", "2026-03-02");
    run.stop();
}

#[test]
fn replicas_share_the_inputs_and_outlive_their_owner() {
    let (web, orders) = (Topic::new(1), Topic::new(1));
    let (mut pipeline, first, late) =
        (united(&web.source(), &orders.source()), Batch::new(11, 1..9), Batch::new(12, 1..9));
    make_cluster(&mut pipeline);
    pipeline.set("state.shards", 4).set("models.users.close.quiet_after", "0s").set_clock("2026-03-09T06:00:00Z");
    let mut replicas = vec![replica(&pipeline, 0), replica(&pipeline, 1)];
    let owner = await_sharing(&mut replicas, 4);
    first.send(&web, &orders);
    await_published(&pipeline, &mut replicas, first.read(), "2026-03-08");
    assert_has(&pipeline, &[&first], "with two replicas");

    late.send(&web, &orders);
    replicas.remove(owner).kill();
    await_published(&pipeline, &mut replicas, first.read() + late.read(), "2026-03-08");
    assert_has(&pipeline, &[&first, &late], "after the owner was killed");
}
