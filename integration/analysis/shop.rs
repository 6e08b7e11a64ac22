//! A pipeline with something of each kind to split by, to filter by and to chart.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::activity::{lines, time};
use crate::support::{Pipeline, days};

const CONFIG: &str = r#"
[sources.events]
type = "files"
path = "in"
columns = { user = "string", country = "string", page = "string", price = "decimal(9,2)", at = "timestamp" }

[sources.accounts]
type = "files"
path = "accounts"
columns = { user = "string", plan = "string", seats = "int64", at = "timestamp" }

[sinks.warehouse]
type = "parquet"
path = "warehouse"

[models.users]
kind = "cumulative"
source = "events"
key = "user"
event_time = "at"
metrics = [
  { name = "visits" },
  { name = "spent", agg = "sum", of = "price" },
  { name = "pages", agg = "count_distinct", of = "page" },
  { name = "by_page", by = "page" },
  { name = "country", agg = "last", of = "country" },
]
lookups = [{ model = "accounts", select = ["plan", "seats"] }]
select = [
  "is_daily_active", "is_weekly_active", "is_monthly_active", "visits_array", "country", "plan",
  "seats > 2 as is_team", "seats * 10 as seats",
]

[[models.users.rollups]]
table = "by_plan"
where = "is_weekly_active"
select = ["plan", "is_team", "count(*) as actives", "sum(spent_7d) as revenue"]

[models.accounts]
kind = "history"
source = "accounts"
key = "user"
updated_at = "at"
"#;

/// What a page, an address, a filter or a spreadsheet could take for something else.
pub const ODD_TEXTS: [&str; 9] = [
    "",
    "(null)",
    "\\N",
    "=1+1",
    "a;@b",
    "say \"hi\",\r\nthen go",
    "<img src=x onerror=\"document.title='run'\">",
    "Åland & 日本 = 100%",
    "\u{202e}right to left",
];

pub fn visit(user: &str, at: &str, country: Option<&str>, page: &str, price: &str) -> String {
    json!({ "user": user, "country": country, "page": page, "price": price, "at": time(at) }).to_string()
}

pub fn account(user: &str, at: &str, plan: &str, seats: i64) -> String {
    json!({ "user": user, "plan": plan, "seats": seats, "at": time(at) }).to_string()
}

pub fn pipeline(visits: &[String], accounts: &[String]) -> Pipeline {
    let pipeline = Pipeline::new(CONFIG);
    pipeline.write("in/1.jsonl", lines(visits));
    pipeline.write("accounts/1.jsonl", lines(accounts));
    pipeline
}

/// 150 users who move between 14 countries and change their plans. None is left on the plan `beta` after ten days.
pub fn random(last_day: &str) -> Pipeline {
    let (mut rng, days) = (Rng::with_seed(1), days("2026-03-01", last_day));
    let countries = Vec::from_iter(ODD_TEXTS.into_iter().chain(["NO", "GH", "EC", "JP"]).map(Some).chain([None]));
    let (mut visits, mut accounts) = (Vec::new(), Vec::new());
    for number in 0..150 {
        let (user, start) = (format!("u{number}"), rng.usize(..days.len()));
        let at = |day: usize, hour: usize| format!("{}T{hour:02}:00:00Z", days[day]);
        let mut country = countries[rng.usize(..countries.len())];
        for (day, hour) in (start..days.len()).flat_map(|day| [(day, 9), (day, 17)]) {
            if rng.usize(..day - start + 2) == 0 {
                country = rng.choice(&countries).filter(|_| rng.u8(..8) == 0).map_or(country, |other| *other);
                let (page, price) = (format!("p{}", rng.u8(..6)), format!("{}.25", rng.i8(-9..20)));
                visits.push(visit(&user, &at(day, hour), country, &page, &price));
            }
        }
        if number % 5 > 0 {
            accounts.push(account(&user, &at(rng.usize(..9), 1), "beta", 1));
            for day in [9, rng.usize(10..days.len())] {
                accounts.push(account(&user, &at(day, 1), rng.choice(["free", "pro", ""]).unwrap(), rng.i64(1..5)));
            }
        }
    }
    pipeline(&visits, &accounts)
}

/// The rows of a query in DuckDB, which sees the `events` and the published `users` and `by_plan`.
pub fn query(pipeline: &Pipeline, sql: &str) -> Vec<Value> {
    let view =
        |name| format!("create view {name} as from '{}/*/*.parquet';", pipeline.path("warehouse").join(name).display());
    let columns = "{user: 'text', page: 'text', price: 'decimal(9,2)', 'at': 'timestamptz'}";
    let events =
        format!("create view events as from read_json('{}/*', columns = {columns});", pipeline.path("in").display());
    let script = [view("users"), view("by_plan"), events].concat();
    serde_json::from_value(crate::support::python("run_duckdb", json!([":memory:", script, sql]))).unwrap()
}
