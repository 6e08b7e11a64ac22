//! The API's splits, filters, metrics and rollups, and how long it keeps a count.

use serde_json::{Value, json};

use super::api::{get, rows};
use super::shop::{self, ODD_TEXTS, account, visit};
use super::{on_days, serving};
use crate::support::activity::{await_field, lines};
use crate::support::tables::{assert_same_rows, columns};
use crate::support::{Pipeline, Process, eventually};

fn encoded(parameters: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish()
}

/// The rows with only these columns, and with their group itself in place of its index.
fn grouped(address: &str, path: &str, expected: &[Value]) -> Vec<Value> {
    let (code, body) = get(address, &format!("models/users/{path}"));
    assert_eq!(code, 200, "{path}: {body}");
    let cell = |row: &Value, name: &str| match (name, row["_group"].as_u64()) {
        ("_group", Some(at)) => body["groups"][at as usize].clone(),
        _ => row[name].clone(),
    };
    let names = || expected[0].as_object().unwrap().keys();
    let row = |row: &Value| Value::from_iter(names().map(|name| (name.clone(), cell(row, name))));
    body["rows"].as_array().unwrap().iter().map(row).collect()
}

/// Rows that hold objects are compared as text.
#[track_caller]
fn assert_same_groups(found: &[Value], expected: &[Value], context: &str) {
    let text = |mut row: Value| {
        row.sort_all_objects();
        json!({ "row": row.to_string() })
    };
    let [found, expected] = [found, expected].map(|rows| Vec::from_iter(rows.iter().cloned().map(text)));
    assert_same_rows(&found, &expected, context);
}

/// Runs `sql` on `chosen`: the snapshot's rows from `first` on that pass the `filter`, each with its `_group`.
fn recount(pipeline: &Pipeline, by: &str, filter: &str, first: &str, sql: &str) -> Vec<Value> {
    let was = ["daily", "weekly", "monthly"].map(|name| format!("lag(is_{name}_active) over life as was_{name}"));
    let sql = format!(
        "with lives as (
           select *, {by} as split, min(snapshot_date) over life as cohort_date, {}
           from users window life as (partition by user order by snapshot_date)
         ), passed as (from lives where snapshot_date >= '{first}' and {filter}),
         commonest as (select split from passed group by all order by count(*) desc limit 10),
         chosen as (
           select *, case when exists (from commonest where commonest.split is not distinct from passed.split)
             then json_object('value', split) else json_object('other', true) end as _group
           from passed
         ), grid as (
           from (select distinct snapshot_date from users where snapshot_date >= '{first}'),
             (select distinct _group from chosen)
         ) {sql}",
        was.join(", ")
    );
    let mut rows = shop::query(pipeline, &sql);
    for row in &mut rows {
        let group = serde_json::from_str(row["_group"].as_str().unwrap()).unwrap();
        row["_group"] = if by == "null" { Value::Null } else { group };
    }
    rows
}

fn summary_sql() -> String {
    let horizon = |(name, actives): (&str, &str)| {
        let (is, was) = (format!("is_{name}_active"), format!("was_{name}"));
        format!(
            "count(*) filter ({is}) as {actives}, count(*) filter (snapshot_date = cohort_date) as {name}_new,
             count(*) filter ({is} and {was}) as {name}_retained,
             count(*) filter ({is} and not {was}) as {name}_resurrected,
             count(*) filter (not {is} and {was}) as {name}_churned"
        )
    };
    let counts = [("daily", "dau"), ("weekly", "wau"), ("monthly", "mau")].map(horizon).join(", ");
    format!(
        "select snapshot_date, _group, {counts} from grid left join chosen using (snapshot_date, _group) group by all"
    )
}

const METRICS_SQL: &str = "
    select snapshot_date, _group, count(page) as visits, coalesce(sum(price), 0) as spent,
      count(distinct page) as pages, coalesce(histogram(page), map()) as by_page
    from grid left join chosen using (snapshot_date, _group)
      left join events on events.user = chosen.user and events.at::date = snapshot_date
    group by all";

fn assert_equals_sql(
    pipeline: &Pipeline,
    address: &str,
    (by, filters, filter): (&str, &[&str], &str),
    (last, first): (&str, &str),
) {
    let mut parameters = Vec::from_iter(filters.iter().map(|filter| ("where", *filter)).chain([("last", last)]));
    parameters.extend((by != "null").then_some(("by", by)));
    let check = |route: &str, expected: &[Value]| {
        let path = format!("{route}{}", encoded(&parameters));
        assert_same_groups(&grouped(address, &path, expected), expected, &path);
    };
    check("summary?", &recount(pipeline, by, filter, first, &summary_sql()));

    let cohort = if by == "null" { "cohort_date, snapshot_date," } else { "" };
    let retention = format!(
        "select _group, {cohort} snapshot_date - cohort_date as days_since, count(*) as cohort_size,
           count(*) filter (is_daily_active) as active
         from chosen where cohort_date >= '{first}' group by all"
    );
    check("retention?", &recount(pipeline, by, filter, first, &retention));

    for (metric, other) in [("pages", "by_page"), ("by_page", "pages")] {
        let sql = format!("select * exclude ({other}) from ({METRICS_SQL})");
        check(&format!("summary?metric={metric}&"), &recount(pipeline, by, filter, first, &sql));
    }
}

#[test]
fn splits_filters_metrics_and_rollups_equal_sql_over_the_published_snapshot() {
    // Longer than one pass of a count.
    let pipeline = shop::random("2026-07-18");
    pipeline.ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    let (all, month) = (("400", "2026-03-01"), ("30", "2026-06-19"));
    for (question, range) in [
        (("plan", &[][..], "true"), all),
        (("plan", &[], "true"), month),
        (("country", &[], "true"), all),
        (("is_team", &["plan=pro", "plan="], "plan in ('pro', '')"), month),
        // The table's `seats` are ten times those that were looked up.
        (("seats", &["is_team=true", "is_team=\\N"], "is_team is not false"), month),
        (
            (
                "null",
                &["plan=\\N", "plan=free", "is_weekly_active=true"],
                "coalesce(plan, 'free') = 'free' and is_weekly_active",
            ),
            all,
        ),
    ] {
        assert_equals_sql(&pipeline, &address, question, range);
    }
    for text in ODD_TEXTS {
        let filter = format!("country={}", text.replace("\\N", "\\\\N"));
        let expected = recount(&pipeline, "country", &format!("country = $${text}$$"), month.1, &summary_sql());
        let path = format!("summary?last=30&by=country&{}", encoded(&[("where", &filter)]));
        assert_same_groups(&grouped(&address, &path, &expected), &expected, &path);
    }
    let published = shop::query(&pipeline, "from by_plan");
    assert_same_rows(&rows(&address, "rollups/by_plan?last=400"), &published, "the rollup");
    assert_same_rows(&rows(&address, "rollups/by_plan?last=30"), &on_days(&published, month.1..), "its last days");

    let model =
        get(&address, "models").1["models"].as_array().unwrap().iter().find(|one| one["name"] == "users").cloned();
    assert_eq!(model.unwrap()["attributes"], json!(["country", "plan", "seats", "is_team"]));
    let nobody = get(&address, "models/users/summary?by=plan&where=country=Atlantis").1;
    assert_eq!([&nobody["groups"], &nobody["rows"]], [&json!([]); 2]);
    for (path, code, cause) in [
        ("users/summary?by=plans", 400, "did you mean \"plan\""),
        ("users/summary?by=visits_array", 400, "a list or a map"),
        ("users/retention?where=plan", 400, "COLUMN=VALUE"),
        ("users/summary?where=seats=many", 400, "not an int64"),
        ("users/summary?metric=page", 400, "did you mean \"pages\""),
        ("users/retention?metric=pages", 400, "no parameter"),
        ("users/rollups/by_plan?by=plan", 400, "no parameter"),
        ("users/rollups/by_country", 404, "no rollup"),
        ("accounts/summary?by=plan", 404, "no cumulative model"),
    ] {
        let (found, body) = get(&address, &format!("models/{path}"));
        assert!(found == code && body["error"].as_str().unwrap().contains(cause), "{path}: {found} {body}");
    }
}

#[test]
fn forgotten_keys_stay_in_their_groups_and_a_rollup_of_too_many_rows_is_refused() {
    let mut visits = Vec::from_iter((0..2000).map(|user| visit(&user.to_string(), "03-01", Some("NO"), "home", "1")));
    visits.push(visit("ann", "03-30", Some("GH"), "home", "1"));
    let mut pipeline = shop::pipeline(&visits, &[account("ann", "03-01", "pro", 1)]);
    pipeline.write(
        "dayroll.toml",
        pipeline
            .read("dayroll.toml")
            .replace("\"plan\", \"is_team\", \"count", "\"user\", \"count")
            .replace("where = \"is_weekly_active\"", ""),
    );
    pipeline.write("in/2.jsonl", lines(&[visit("ann", "04-10", Some("GH"), "home", "1")]));
    pipeline.set("models.users.forget_after", 35).ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    let (code, refusal) = get(&address, "models/users/rollups/by_plan?last=90");
    assert!(code == 400 && refusal["error"].as_str().unwrap().contains("over 50000 rows"), "{refusal}");
    assert_eq!(rows(&address, "rollups/by_plan?last=2").len(), 2);
    let oldest = rows(&address, "retention?by=country").into_iter().find(|row| row["days_since"] == 40);
    assert_eq!(oldest, Some(json!({ "days_since": 40, "cohort_size": 2000, "active": 0, "_group": 0 })));
    let groups = get(&address, "models/users/summary?by=user").1["groups"].take();
    assert_eq!((groups.as_array().unwrap().len(), &groups[10]), (11, &json!({ "other": true })));
}

#[test]
fn a_count_is_kept_until_a_late_event_a_late_change_or_an_erasure() {
    let visits = ["ann", "bob"].map(|user| visit(user, "03-01", Some(user), "home", "1"));
    let mut pipeline =
        shop::pipeline(&visits, &[account("ann", "02-01", "free", 1), account("bob", "02-01", "pro", 1)]);
    pipeline.set("models.users.close.quiet_after", "0s").set_clock("2026-03-02T13:00:00Z");
    let mut run = Process::start(pipeline.command("run").env("RUST_LOG", "dayroll=info,dayroll_engine::command=debug"));
    let address = crate::cluster::address(&mut run);
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    let actives = |by: &str| {
        let found = grouped(&address, &format!("summary?by={by}"), &[json!({ "_group": 0, "dau": 0 })]);
        Value::from_iter(
            found.iter().map(|row| (row["_group"]["value"].as_str().unwrap_or("null"), row["dau"].clone())),
        )
    };
    let await_actives = |expected: Value| {
        eventually(|| {
            Some(actives("plan")).filter(|found| *found != expected).map_or(Ok(()), |found| Err(found.to_string()))
        })
    };
    // The log comes through a pipe. A count that has never been asked for shows how far it has come.
    let mut marks = 0;
    let mut counts = |run: &mut Process| {
        marks += 1;
        rows(&address, &format!("summary?by=plan&last={marks}"));
        run.await_log(&format!("counted {marks} periods"));
        run.log().matches("counted 90 periods").count()
    };
    let view = || ["summary?by=plan", "retention?by=plan", "rollups/by_plan"].map(|path| rows(&address, path));

    await_actives(json!({ "free": 1, "pro": 1 }));
    let first = view();
    assert_eq!(counts(&mut run), 2);
    assert_eq!(view(), first);
    // Neither changes a closed day, but both make a checkpoint.
    pipeline.write("in/2.jsonl", lines(&[visit("cy", "03-02", None, "home", "1")]));
    pipeline.write("accounts/2.jsonl", lines(&[account("ann", "03-02", "team", 1)]));
    let read = || ["users", "accounts"].map(|model| pipeline.counts(model)[0]);
    eventually(|| (read() == [3, 3]).then_some(()).ok_or(format!("{:?}", read())));
    eventually(|| {
        Some(get(&address, "models/users/rows?key=cy")).filter(|(code, _)| *code == 200).ok_or("no row".to_owned())
    });
    assert_eq!(view(), first);
    assert_eq!(counts(&mut run), 2);

    pipeline.write("in/3.jsonl", lines(&[visit("di", "03-01", Some("di"), "home", "1")]));
    await_actives(json!({ "free": 1, "pro": 1, "null": 1 }));
    pipeline.write("accounts/3.jsonl", lines(&[account("bob", "03-01", "free", 1)]));
    await_actives(json!({ "free": 2, "null": 1 }));
    let plans = || columns(&rows(&address, "rollups/by_plan"), &["plan", "actives"]);
    eventually(|| (plans() == json!([["free", 2], [null, 1]])).then_some(()).ok_or(plans().to_string()));

    // Once the server has the checkpoint of an erasure, no count from before it is given.
    assert_eq!(actives("country"), json!({ "ann": 1, "bob": 1, "di": 1 }));
    let erase = |model: &str, key: &str| {
        pipeline.ok(&format!("erase {model} {key}"));
        let look_up = || get(&address, &format!("models/{model}/rows?key={key}"));
        eventually(|| (look_up().0 == 404).then_some(()).ok_or(format!("{:?}", look_up())));
    };
    erase("accounts", "ann");
    assert_eq!(actives("plan"), json!({ "free": 1, "null": 2 }));
    assert_eq!(plans(), json!([["free", 1], [null, 2]]));
    erase("users", "bob");
    assert_eq!(actives("country"), json!({ "ann": 1, "di": 1 }));
}
