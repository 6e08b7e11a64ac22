//! The page's splits, filters, metrics and downloads, in Chromium.

use serde_json::{Value, json};

use super::page::Page;
use super::serving;
use super::shop::{self, ODD_TEXTS, account, visit};
use crate::support::activity::{from_files, like};
use crate::support::{Pipeline, assert_mentions, python};

impl Page {
    fn filter(&self, column: &str, value: &str) {
        self.choose("#column", column);
        self.choose("#value", value);
        self.act("tap", &["text=Add filter"]);
    }

    /// The file's `name`, its `text`, and its `rows` as Python reads them.
    fn download(&self, chart: &str) -> Value {
        python("browser.download", json!([self.0, format!("#{chart}-csv")]))
    }
}

/// Bob moves from the free plan to pro on the second of three days. Cy has no account.
fn three_users() -> Pipeline {
    let visits = [
        visit("ann", "03-01", Some("NO"), "home", "1.50"),
        visit("bob", "03-01", Some("GH"), "home", "2"),
        visit("bob", "03-02", Some("GH"), "cart", "-12.25"),
        visit("cy", "03-02", Some("NO"), "cart", "1000"),
        visit("ann", "03-03", Some("NO"), "home", "0"),
        visit("bob", "03-03", Some("GH"), "cart", "3"),
    ];
    let accounts =
        [account("ann", "02-01", "free", 1), account("bob", "02-01", "free", 1), account("bob", "03-02", "pro", 3)];
    shop::pipeline(&visits, &accounts)
}

#[test]
fn every_chart_is_split_filtered_and_downloaded_and_the_address_keeps_it() {
    let pipeline = three_users();
    pipeline.ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    let page = Page::open(&address, "?model=users");
    let whole = json!({ "actives/DAU": [2, 2, 2], "metric": { "visits": [2, 2, 2] }, "split/by": "", "filters": [] });
    page.shows(whole.clone());
    assert_eq!(
        page.download("growth")["text"],
        "\u{feff}\"day\",\"new\",\"resurrected\",\"churned\"\r\n\"2026-03-01\",2,0,0\r\n\"2026-03-02\",1,0,1\r\n\"2026-03-03\",0,1,1\r\n"
    );
    let cohorts = json!([["cohort", "size", "1", "2"], ["2026-03-01", "2", "50", "100"], ["2026-03-02", "1", "0", ""]]);
    assert_eq!(page.download("retention")["rows"], cohorts);

    page.choose("#by", "plan");
    let split = json!({
        "actives": { "free": [2, 0, 1], "pro": [0, 1, 1], "(null)": [0, 1, 0] },
        "growth": { "free": [2, 0, 0], "pro": [0, 0, 0], "(null)": [0, 1, 0] },
        "metric": { "free": [2, 0, 1], "pro": [0, 1, 1], "(null)": [0, 1, 0] },
        "retention/0": ["plan", "size", "1", "2"],
        "retention/1": ["free", "2", "0%", "100%"],
        "figures/MAU, 2026-03-03": "3 warming up",
        "filters": [],
    });
    page.shows(split.clone());
    page.filter("country", "NO");
    page.choose("#active", "wau");
    page.choose("#state", "net");
    page.choose("#chart", "spent");
    let view = json!({
        "split": { "by": "plan", "active": "wau", "state": "net", "chart": "spent" },
        "filters": ["country is NO ×"],
        "actives": { "free": [1, 1, 1], "(null)": [0, 1, 1] },
        "growth": { "free": [1, -1, 1], "(null)": [0, 1, -1] },
        "metric": { "free": [1.5, 0, 0], "(null)": [0, 1000, 0] },
        "retention": [["plan", "size", "1", "2"], ["free", "1", "0%", "100%"], ["(null)", "1", "0%"]],
        "figures/DAU, 2026-03-03": "1",
    });
    let link = page.shows(view.clone())["address"].take();
    let narrow = Page::open_with(link.as_str().unwrap(), 360, None);
    assert_eq!(narrow.shows(view.clone())["page_width"], 360);
    let controls =
        ["combobox \"Split by\"", "button \"Remove the filter: country is NO\"", "button \"Download growth as CSV\""];
    assert_mentions(&narrow.spoken("main"), &controls);
    let file = narrow.download("actives");
    assert_eq!([&file["name"], &file["rows"][3]], [&json!("users-wau-by-plan.csv"), &json!(["2026-03-03", "1", "1"])]);
    (0..4).for_each(|_| drop(page.act("go_back", &[])));
    page.shows(split);
    page.act("go_back", &[]);
    page.shows(whole);
    (0..5).for_each(|_| drop(page.act("go_forward", &[])));
    page.shows(view);

    page.look_up("bob");
    page.shows(json!({ "row/plan": "pro", "filters": ["country is NO ×"] }));
    page.act("press", &["#filters button", "Enter"]);
    page.shows(json!({ "filters": [], "metric/pro": [0, -12.25, 3], "row/plan": "pro", "focus": "column" }));
    assert_mentions(page.download("metric")["text"].as_str().unwrap(), &["\"2026-03-02\",0.00,", ",-12.25"]);
    page.choose("#column", "country");
    page.choose("#value", "another value…");
    page.act("fill", &["#typed", "Atlantis"]);
    page.act("press", &["#typed", "Enter"]);
    page.shows(json!({ "notice": "No active user passes the filters.", "actives": {}, "downloads": 0 }));
    page.choose("#model", "accounts");
    page.shows(json!({ "split": {}, "filters": [], "notice": "" }));

    page.act("goto", &[&format!("http://{address}/?model=users&by=plans")]);
    page.shows(json!({ "notice": "there is no column \"plans\"; did you mean \"plan\"?", "split/by": "plans" }));
    page.choose("#by", "nothing");
    page.shows(json!({ "notice": "", "actives/DAU": [2, 2, 2] }));
}

#[test]
fn any_metric_or_rollup_is_charted() {
    let pipeline = three_users();
    pipeline.ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    let page = Page::open(&address, "?model=users&chart=pages");
    page.shows(json!({ "metric": { "pages": [1, 1, 2] } }));
    page.choose("#chart", "by_page");
    page.shows(json!({ "metric": { "home": [2, null, 1], "cart": [null, 2, 1] } }));
    page.choose("#chart", "country");
    page.shows(json!({ "metric": {}, "metric_table/1": ["2026-03-03", "NO"] }));
    page.choose("#by", "country");
    page.choose("#chart", "by_page");
    page.shows(json!({ "metric/NO · home": [1, null, 1], "metric/GH · cart": [null, 1, 1] }));
    page.choose("#chart", "by_plan.actives");
    page.shows(json!({
        "metric": { "free · false": [2, 1, 1], "pro · true": [null, 1, 1], "(null) · (null)": [null, 1, 1] },
        "metric_note": "By the rollup's own groups: plan · is_team.",
    }));
    page.filter("plan", "(null)");
    page.filter("country", "NO");
    page.choose("#chart", "by_plan.revenue");
    page.shows(json!({
        "metric": { "(null) · (null)": [null, 1000, 1000] },
        "metric_note": "By the rollup's own groups: plan · is_team. It is not filtered by country.",
    }));
    let file = page.download("metric");
    assert_eq!(file["name"], "by_plan.revenue.csv");
    assert_mentions(file["text"].as_str().unwrap(), &["\"2026-03-01\",\r\n\"2026-03-02\",1000.00\r\n"]);
}

#[test]
fn odd_values_stay_apart_and_stay_text_on_the_page_and_in_a_spreadsheet() {
    const LABELS: [&str; 11] = [
        "(null)",
        "(empty)",
        "\"(null)\"",
        "\\N",
        "=1+1",
        "a;@b",
        r#""say \"hi\",\r\nthen go""#,
        ODD_TEXTS[6],
        "Åland & 日本 = 100%",
        r#""\u202eright to left""#,
        "(other)",
    ];
    // Each has one user fewer than the one before it, and the last two make the others.
    let countries = [None].into_iter().chain(ODD_TEXTS.into_iter().chain(["NO", "GH"]).map(Some)).zip((1..=12).rev());
    let users = countries.flat_map(|(country, count)| (0..count).map(move |user| (format!("{count}.{user}"), country)));
    let visits = Vec::from_iter(users.map(|(user, country)| visit(&user, "03-01", country, "-2+3", "1")));
    let pipeline = shop::pipeline(&visits, &[account("1.0", "02-01", "+cmd|' /C calc'!A0", 1)]);
    pipeline.write(
        "dayroll.toml",
        pipeline
            .read("dayroll.toml")
            .replace("\"seats > 2 as is_team\"", "\"seats > 2 as is_team\", 'plan || plan as \"@sum\"'"),
    );
    pipeline.ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    let page = Page::open_with(&format!("http://{address}/?model=users&by=country"), 360, None);
    let counts = [12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 3];
    let actives = Value::from_iter(LABELS.into_iter().zip(counts.map(|count| [count])));
    page.act("tap", &["text=Active users as a table"]);
    page.shows(json!({ "actives": actives, "actives_table/0/8": ODD_TEXTS[6], "retention/11/0": "(other)", "title": "dayroll", "images": 0, "page_width": 360 }));

    let guarded = LABELS.map(|label| label.replace("=1+1", "'=1+1").replace(";@", ";'@"));
    let file = page.download("actives");
    assert_eq!(file["rows"][0], json!([&["day".to_owned()], &guarded[..]].concat()));
    assert!(file["text"].as_str().unwrap().ends_with("\r\n\"2026-03-01\",12,11,10,9,8,7,6,5,4,3,3\r\n"), "{file}");
    assert_eq!(page.download("retention")["rows"][5], json!(["'=1+1", "8"]));

    for at in [0, 1, 2, 3, 6, 8] {
        page.filter("country", LABELS[at]);
        page.shows(json!({ "filters": [format!("country is {} ×", LABELS[at])], "actives": { LABELS[at]: [counts[at]] }, "page_width": 360 }));
        page.act("tap", &["#filters button"]);
    }
    page.choose("#by", "@sum");
    page.shows(json!({ "retention/0/0": "@sum" }));
    let rows = page.download("retention")["rows"].take();
    assert_eq!([&rows[0][0], &rows[2][0]], ["'@sum", "'+cmd|' /C calc'!A0+cmd|' /C calc'!A0"]);
    page.choose("#by", "nothing");
    page.choose("#chart", "by_page");
    page.shows(json!({ "metric": { "-2+3": [78] } }));
    assert_eq!(page.download("metric")["rows"][0], json!(["day", "'-2+3"]));
}

#[test]
fn hours_are_split_too_and_a_model_without_attributes_offers_no_split() {
    let visits = [("ann", "03-01 22:10"), ("bob", "03-01 22:20"), ("bob", "03-01 23:30")];
    let visits = visits.map(|(user, at)| visit(user, at, None, "home", "1"));
    let mut pipeline = shop::pipeline(&visits, &[account("bob", "03-01 23:15", "pro", 1)]);
    let hourly =
        pipeline.read("dayroll.toml").replace("\"is_daily_active\", \"is_weekly_active\", \"is_monthly_active\",", "");
    pipeline.write(
        "dayroll.toml",
        hourly.replace("is_weekly_active", "visits_array[1] > 0").replace("sum(spent_7d)", "max(seats)"),
    );
    pipeline.set("models.users.period", "hour").ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    let page = Page::open(&address, "?model=users&by=plan&chart=by_plan.actives");
    let shown = page.shows(json!({ "retention": [], "downloads": 3 }));
    let last_two = |values: &Value| json!(values.as_array().unwrap().last_chunk::<2>());
    assert_eq!(last_two(&shown["labels"]), json!(["2026-03-01 22:00 UTC", "2026-03-01 23:00 UTC"]));
    assert_eq!(["(null)", "pro"].map(|plan| last_two(&shown["actives"][plan])), [json!([2, 0]), json!([0, 1])]);
    assert_eq!(last_two(&shown["metric"]["pro · false"]), json!([null, 1]));
    assert_eq!(page.download("actives")["rows"][0], json!(["hour", "(null)", "pro"]));

    let pipeline = from_files(&[like("ann", "03-01")]);
    pipeline.ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    Page::open(&address, "")
        .shows(json!({ "split": { "chart": "likes" }, "metric": { "likes": [1] }, "downloads": 4 }));
}
