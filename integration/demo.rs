//! The made-up product of `generate --product` and `demo --product`. DuckDB does the counting.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::kafka::{Topic, shared_brokers};
use crate::support::{Pipeline, Process, assert_mentions, python};

const FILES: &str = "--out product/events/1.jsonl --accounts product/accounts/1.jsonl";
/// The input, and each user's country and plan at the end of each day on which they were signed in. `people` has their
/// anonymous days too.
const INPUT: &str = "with
    tracked as (select *, event_time::date as day from read_json('product/events/*.jsonl', columns = {
        anonymous_id: text, user_id: bigint, event_type: text, event_time: timestamp, platform: text, amount: 'decimal(8,2)'})),
    events as (from tracked where user_id is not null),
    accounts as (from read_json('product/accounts/*.jsonl', columns = {
        user_id: bigint, country: text, plan: text, updated_at: timestamp})),
    days as (select user_id, day, platform, sum(amount) as spent, min(day) over (partition by user_id) as cohort
        from events group by user_id, day, platform),
    visits as (select days.*, country, plan, day - cohort as age
        from days asof left join accounts on days.user_id = accounts.user_id and day + 1 > updated_at),
    people as (select distinct owner as user_id, day, country from tracked
        join (select distinct anonymous_id, user_id as owner from events) using (anonymous_id)
        join accounts on owner = accounts.user_id)";

/// The rows of a query over `INPUT`.
fn query(pipeline: &Pipeline, folder: &str, sql: &str) -> Vec<Vec<String>> {
    let table = python("query_in_folder", json!([pipeline.path(folder), format!("{INPUT} {sql}")]));
    serde_json::from_value::<Vec<_>>(table).unwrap().split_off(1)
}

#[test]
fn the_standard_workload_stays_the_same_byte_for_byte() {
    let pipeline = Pipeline::new("");
    pipeline.ok("generate --out events.jsonl --events 10000 --start 2026-03-01");
    assert_eq!(crc32fast::hash(pipeline.read("events.jsonl").as_bytes()), 1_241_761_895);
}

#[test]
fn a_seed_decides_the_product_and_a_trickle_agrees_with_its_history() {
    let pipeline = Pipeline::new("");
    let [first, again, other] = [("a", 1), ("b", 1), ("c", 2)].map(|(name, seed)| {
        pipeline.ok(&format!("generate --product --users 200 --seed {seed} --out {name} --accounts {name}-accounts"));
        [pipeline.read(name), pipeline.read(&format!("{name}-accounts"))]
    });
    assert!(first == again && first[0] != other[0] && first[1] != other[1]);

    pipeline.ok("generate --product --users 200 --out live --live --rate 200 --for 250ms");
    let parse = |text: &str| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let platforms: BTreeMap<_, _> =
        parse(&first[0]).into_iter().map(|event| (event["user_id"].as_u64(), event["platform"].clone())).collect();
    let live = parse(&pipeline.read("live"));
    assert_eq!(live.len(), 50);
    for event in live {
        assert_eq!(event["platform"], platforms[&event["user_id"].as_u64()]);
        assert!(event["event_time"].as_str().unwrap().starts_with("2026-12-01T12:"));
    }

    for (flags, phrase) in [
        ("--product --events 5", "--events"),
        ("--accounts e", "--product"),
        ("--product --accounts d", "of its own"),
        ("--product --users 1000001", "at most 1000000"),
    ] {
        pipeline.fails(&format!("generate --out d {flags}"), 2, &[phrase]);
    }
    assert!(!pipeline.path("d").exists());
}

#[test]
fn the_product_has_the_curves_that_the_manual_claims() {
    const LAUNCH: &str = "date '2026-04-10'";
    let mean = |of: &str, from: i32, to: i32| {
        format!(
            "(select count(*) / {} from visits where {of} and day - {LAUNCH} between {from} and {to})",
            to - from + 1
        )
    };
    let retained =
        |age: i32| format!("(select countif(age = {age}) / countif(age = 0) from visits where cohort < '2026-03-10')");
    let brazil =
        |when: &str| format!("(select avg((country = 'BR')::int) from visits where age = 0 and day {when} {LAUNCH})");
    let buying = |plan: &str| format!("(select count(spent) / count(*) from visits where plan = '{plan}')");
    let weekend = |platform: &str| {
        format!(
            "(select countif(isodow(day) > 5) / 2 / (countif(isodow(day) <= 5) / 5) from visits
             where platform = '{platform}' and day between '2026-03-11' and '2026-04-07')"
        )
    };
    let gaps = "(select day, day - lag(day) over (partition by user_id order by day) as gap from visits)";
    let moves =
        "(select lag(plan) over (partition by user_id order by updated_at) || '>' || plan as step from accounts)";
    let lateness = "(select platform, epoch(max(event_time) over (rows unbounded preceding) - event_time) / 3600 as hours from events)";
    let claims = [
        "(select count(*) = 4000 and count(distinct user_id) = 4000 from events where event_type = 'sign_up')".into(),
        "(select count(*) = 4000 from events join visits using (user_id, day) where event_type = 'sign_up' and age = 0)".into(),
        "(select min(day) = '2026-03-01' and max(day) = '2026-04-29' and count(distinct day) = 60 from events)".into(),
        format!("{} > 1.2 * {}", mean("age = 0", -7, -1), mean("age = 0", -35, -29)),
        format!("{} between 0.3 and 0.55", retained(1)),
        format!("{} between 0.35 * {1} and 0.75 * {1}", retained(7), retained(1)),
        format!("{} between 0.3 * {1} and 0.8 * {1}", retained(28), retained(7)),
        format!("{} < 0.7 and {} between 0.7 and 0.95", weekend("web"), weekend("android")),
        "(select count(distinct country) = 5 and count(distinct platform) = 3 and count(country) = count(*) from visits)".into(),
        format!("{} > 3 * {}", mean("age = 0", 0, 0), mean("age = 0", -7, -1)),
        format!("{} > 1.5 * {}", mean("true", 7, 13), mean("true", -7, -1)),
        format!("{} < 0.1 and {} > 0.35", brazil("<"), brazil(">=")),
        format!("(select countif(day = {LAUNCH}) > 5 * countif(day = {LAUNCH} - 1) from {gaps} where gap > 14)"),
        format!("(select list_sort(list(distinct step)) from {moves} where step is not null)
                 = ['free>pro', 'pro>free', 'pro>team', 'team>free', 'team>pro']"),
        format!("{} > 0 and {1} > 2 * {0} and {2} > 1.5 * {1}", buying("free"), buying("pro"), buying("team")),
        "(select count(*) between 1800 and 2200 from people anti join visits using (user_id, day))".into(),
        "(select count(*) between 1800 and 2200 from tracked anti join events using (anonymous_id))".into(),
        "(select bool_and((event_type = 'purchase') = (amount is not null)) from events)".into(),
        format!("(select avg((hours > 0)::int) between 0.01 and 0.03 and max(hours) between 48 and 72 from {lateness})"),
        format!("(select max(hours) = 0 from {lateness} where platform = 'web')"),
    ];
    for seed in 1..=2 {
        let pipeline = Pipeline::new("");
        pipeline.ok(&format!("generate --product --users 4000 --start 2026-03-01 --seed {seed} {FILES}"));
        let answers = query(&pipeline, "", &format!("select ({})", claims.join("), ("))).remove(0);
        let untrue: Vec<_> = claims.iter().zip(answers).filter(|(_, answer)| answer != "true").collect();
        assert!(untrue.is_empty(), "seed {seed}: {untrue:#?}");
    }
}

#[test]
fn the_example_gives_the_same_right_rollups_from_files_and_from_topics() {
    let (files, life) = (Pipeline::example("product.toml"), "generate --product --users 400 --days 35");
    files.ok(&format!("{life} {FILES}"));
    files.ok("backfill");
    let published = |table: &str, columns: &str| {
        query(
            &files,
            "",
            &format!("select snapshot_date, {columns} from 'warehouse/product/{table}/*/*.parquet' order by all"),
        )
    };
    let revenue = "select day, plan, coalesce(sum(spent), 0), count(spent) from visits group by all order by all";
    assert_eq!(published("revenue_by_plan", "plan, revenue, buyers"), query(&files, "", revenue));
    let actives = "select today, country, count(distinct user_id) filter (day = today),
        count(distinct user_id) filter (day > today - 7), count(distinct user_id)
        from people join (select distinct day as today from visits) on day between today - 29 and today
        group by all order by all";
    assert_eq!(published("actives_by_country", "country, dau, wau, mau"), query(&files, "", actives));

    let (brokers, prefix) = (shared_brokers(), Topic::new(1).name);
    let config = files.read("dayroll.toml").replace("\"files\"", &format!("'kafka'\nbrokers = '{brokers}'"));
    let topics = Pipeline::new(&config.replace("path = \"product/", &format!("topic = \"{prefix}-")));
    topics.ok(&format!("{life} --brokers {brokers} --topic {prefix}-events --accounts {prefix}-accounts"));
    topics.ok("backfill");
    for table in ["product/actives_by_country", "product/revenue_by_plan"] {
        assert_eq!(topics.table(table), files.table(table));
    }
}

#[test]
fn the_demo_ends_with_true_actives_by_country_and_a_command_that_serves_the_page() {
    const FOLDER: &str = "it's";
    let mut pipeline = Pipeline::new("");
    pipeline.unset("state.shards").unset("state.checkpoint_every");
    let shown = pipeline.ok(&format!("demo --product --dir {FOLDER}")).stdout;
    assert_mentions(&shown, &["a launch in Brazil on 2026-10-22", "events arrive late", "by country on 2026-11-30"]);

    let rows = shown.lines().skip_while(|line| !line.contains("DAU")).skip(1).take_while(|line| !line.is_empty());
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.split_whitespace().map(|cell| cell.replace(',', "")).collect()).collect();
    let actives = "select country, count(*) filter (day = '2026-11-30'),
        count(distinct user_id) filter (day >= '2026-11-24'), count(distinct user_id)
        from people where day >= '2026-11-01' group by all order by 2 desc";
    assert_eq!(rows, query(&pipeline, FOLDER, actives));

    let sql = &shown[shown.find("select plan").unwrap()..=shown.find("desc;").unwrap() + 3];
    let revenue = query(&pipeline, FOLDER, "select plan, sum(spent) from visits group by all order by 2 desc");
    assert_eq!(
        python("query_in_folder", json!([pipeline.path(""), sql])).as_array().unwrap()[1..],
        revenue.iter().map(|row| json!(row)).collect::<Vec<_>>()
    );

    assert!(shown.ends_with("open http://127.0.0.1:9464/?model=users&by=country\n"), "{shown}");
    let serve = shown.lines().find(|line| line.contains(" serve ")).unwrap();
    let mut server =
        Process::start(&mut pipeline.command_after(&format!("exec {serve} --set http.listen=127.0.0.1:0"), ""));
    assert_eq!(crate::cluster::get(&mut server, "/?model=users&by=country").0, 200);
    assert_mentions(&crate::cluster::get(&mut server, "/api/v1/models").1, &["country", "actives_by_country"]);
    server.stop();
}
