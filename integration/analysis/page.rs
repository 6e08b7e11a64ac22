//! The page, in Chromium. Every look at it also checks that it has logged no error and asked no other site.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::serving;
use crate::cluster::{self, await_sharing, make_cluster, replica};
use crate::support::activity::{FILES, await_field, config, daily_likes, from_files, from_topic, like, lines, time};
use crate::support::kafka::Topic;
use crate::support::{Pipeline, assert_mentions, eventually, python};

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\">";

/// Its number in `browser.py`.
pub struct Page(pub Value);

impl Page {
    pub fn open(address: &str, query: &str) -> Self {
        Self::open_with(&format!("http://{address}/{query}"), 1280, None)
    }

    pub fn open_with(url: &str, width: u32, password: Option<&str>) -> Self {
        Self(python("browser.open_page", json!([url, width, password])))
    }

    /// Calls a method of Playwright's `Page`.
    #[track_caller]
    pub fn act(&self, method: &str, arguments: &[&str]) -> Value {
        python("browser.act", json!([self.0, method, arguments]))
    }

    pub fn choose(&self, id: &str, option: &str) {
        self.act("select_option", &[id, option]);
    }

    pub fn look_up(&self, key: &str) {
        self.act("fill", &["#key input", key]);
        self.act("press", &["#key input", "Enter"]);
    }

    /// What a screen reader is given.
    pub fn spoken(&self, selector: &str) -> String {
        python("browser.spoken", json!([self.0, selector])).as_str().unwrap().to_owned()
    }

    /// Waits until each JSON pointer into what is shown has its value, and returns all that is shown.
    #[track_caller]
    pub fn shows(&self, expected: Value) -> Value {
        eventually(|| {
            let shown = python("browser.shown", json!([self.0]));
            let differs = |(at, value): &(&String, &Value)| shown.pointer(&format!("/{at}")) != Some(value);
            match expected.as_object().unwrap().iter().find(differs) {
                Some((at, value)) => Err(format!("{at} is not {value} in {shown}")),
                None => Ok(shown),
            }
        })
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.act("close", &[]);
        }
    }
}

/// Three days are closed, and the fourth is open.
fn on_the_fourth(mut pipeline: Pipeline) -> Pipeline {
    pipeline.set("models.users.close.quiet_after", "0s").set_clock("2026-03-04T13:00:00Z");
    pipeline
}

#[test]
fn every_value_is_reached_by_keyboard_touch_and_screen_reader_and_markup_stays_text() {
    let mut events = daily_likes("ann", "2026-03-01", "2026-03-03");
    events.extend(["03-01", "03-03", "03-04", "03-04"].map(|day| like(MARKUP, day)));
    events.push("broken".to_owned());
    let pipeline = on_the_fourth(from_files(&events));
    let (mut run, address) = serving(&pipeline, "run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-03");
    for width in [1280, 360] {
        let page = Page::open_with(&format!("http://{address}/"), width, None);
        page.look_up(MARKUP);
        page.shows(json!({
            "actives": { "DAU": [2, 1, 2], "WAU": [2, 2, 2], "MAU": [2, 2, 2] },
            "growth": { "new": [2, 0, 0], "resurrected": [0, 0, 1], "churned": [0, -1, 0] },
            "retention": [["cohort", "size", "1", "2"], ["2026-03-01", "2", "50%", "100%"]],
            "bars": [[30, 2, 30, 30], [16, 2, 16, 30]],
            "row/user": MARKUP,
            "health/Source events": "0 bytes behind",
            "health/The open day waits for": "the clock to reach 2026-03-05T00:15:00Z",
            "health/Stale days": "none",
            "health/Records": "8 read: 7 applied, 0 filtered, 0 without a key, 0 duplicate, 1 rejected",
            "health/Sink warehouse": "no error",
        }));
        for table in ["Active users", "Growth", "Arrays"].map(|name| format!("text={name} as a table")) {
            drop(if width > 360 { page.act("press", &[&table, "Enter"]) } else { page.act("tap", &[&table]) });
        }
        page.act("press", &["#cells", "ArrowDown"]);
        page.act("tap", &["#growth"]);
        page.shows(json!({
            "actives_table/2": ["2026-03-02", "1", "2 (warming up)", "2 (warming up)"],
            "growth_table/1": ["2026-03-03", "0", "1", "0"],
            "tooltip": ["new: 0", "resurrected: 0", "churned: 1"],
            "retention/1": ["2026-03-01", "2", "1", "2"],
            "arrays/0": ["day", "activity_array", "likes_array"],
            "arrays/1": ["2026-03-04", "1", "2"],
            "arrays/3": ["2026-03-02", "0", "0"],
            "title": "dayroll",
            "images": 0,
            "page_width": width,
        }));
        let rows = ["row \"2026-03-02 0 0 1\"", "row \"2026-03-01 2 1 2\"", "row \"2026-03-04 1 2\""];
        assert_mentions(&page.spoken("main"), &rows);
    }
}

#[test]
fn a_selection_outlasts_the_refresh_and_only_a_process_that_reports_is_green() {
    let pipeline = on_the_fourth(from_files(&daily_likes("ann", "2026-03-01", "2026-03-03")));
    let (mut run, address) = serving(&pipeline, "run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-03");
    let (serve, beside) = serving(&pipeline, "serve");
    let (own, other) = (Page::open(&address, ""), Page::open(&beside, ""));
    let records =
        |count| format!("{count} read: {count} applied, 0 filtered, 0 without a key, 0 duplicate, 0 rejected");
    for (page, part) in [(&own, "#health"), (&other, "#figures")] {
        page.shows(json!({ "verdict": ["● running", "green"], "health/Records": records(3), "actives/DAU/2": 1 }));
        page.act("eval_on_selector", &[part, "(part) => getSelection().selectAllChildren(part)"]);
    }
    let [health, figures] = [&own, &other].map(|page| page.shows(json!({}))["selection"].take());
    assert_mentions(&format!("{health} {figures}"), &["3 read", "DAU, 2026-03-03"]);
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-03")]));
    own.shows(json!({ "actives/DAU/2": 2, "selection": health }));
    other.shows(json!({ "actives/DAU/2": 2, "health/Records": records(4), "selection": figures }));
    other.act("tap", &["h1"]);
    other.shows(json!({ "figures/DAU, 2026-03-03": "2" }));

    run.signal(Signal::STOP);
    pipeline.set_clock("2026-03-04T13:10:00Z");
    other.shows(json!({ "verdict": ["● busy or frozen", "red"] }));
    assert_mentions(&pipeline.ok("status").stdout, &["busy or frozen: no report since 2026-03-04T13:0"]);
    let silence = "unknown: dayroll did not answer in 5 seconds";
    own.shows(json!({ "verdict": ["● no answer", "red"], "health/Process": silence }));
    run.signal(Signal::CONT);
    for page in [&own, &other] {
        page.shows(json!({ "verdict": ["● running", "green"], "outage": "" }));
    }
    run.kill();
    let outage = "What is shown may be out of date: dayroll cannot be reached.";
    own.shows(json!({ "verdict": ["● no answer", "red"], "outage": outage }));
    other.shows(json!({ "verdict": ["● not running", "grey"], "health/Process": "not running" }));
    serve.stop();
}

#[test]
fn each_model_has_its_own_look_up_and_the_address_keeps_the_view() {
    const MORE: &str = "
        [models.versions]
        kind = 'history'
        source = 'events'
        key = 'user'
        updated_at = 'at'
        [models.latest]
        kind = 'incremental'
        inputs = [{ source = 'events', strategy = 'merge', key = 'user', version = 'at' }]";
    let pipeline = Pipeline::new(&(config(FILES) + MORE));
    let event = |user, action: Value, day| json!({ "user": user, "action": action, "at": time(day) }).to_string();
    let mut events = vec![like("a&b", "03-01"), event("a&b", json!("view"), "03-02"), like("a&b", "03-03")];
    events.extend([("none", json!(null)), ("text", json!("null"))].map(|(user, action)| event(user, action, "03-04")));
    pipeline.write("in/1.jsonl", lines(&events));
    pipeline.ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    let page = Page::open(&address, "");
    page.shows(json!({ "form": ["", "2026-03-04"] }));
    page.act("fill", &["#date", "2026-03-02"]);
    page.look_up("a&b");
    page.choose("#last", "30");
    page.choose("#horizon", "weekly");
    let view = json!({
        "choices": ["users", "30", "weekly", "percent"],
        "form": ["a&b", "2026-03-02"],
        "row/snapshot_date": "2026-03-02",
        "growth/churned": [0, 0, 0, 0],
    });
    let link = page.shows(view.clone())["address"].take();
    Page::open_with(link.as_str().unwrap(), 1280, None).shows(view.clone());

    page.choose("#model", "versions");
    page.shows(json!({ "form": ["", ""], "row": {}, "health/Published": "3 partitions" }));
    page.look_up("text");
    page.shows(json!({ "row/action": "null" }));
    page.look_up("a&b");
    let current = json!({ "choices/0": "versions", "form": ["a&b", ""], "row/valid_from": time("03-03") });
    page.shows(current.clone());
    page.act("reload", &[]);
    page.shows(json!({ "verdict/0": "● not running" }));
    page.shows(current);
    (0..3).for_each(|_| drop(page.act("go_back", &[])));
    page.shows(view);

    page.choose("#model", "latest");
    page.look_up("none");
    page.shows(json!({ "row/action": "∅ null", "health/Published": "1 partition", "health/Pending": "none" }));
    assert_mentions(&page.spoken("#found"), &["img \"no value\""]);
    page.choose("#model", "users");
    page.shows(json!({ "form": ["", "2026-03-04"] }));

    let page = Page::open(&address, "?model=versions");
    page.shows(json!({ "verdict/0": "● not running", "form": ["", ""] }));
    page.act("goto", &[&format!("http://{address}/?model=gone&key=none")]);
    page.shows(json!({ "notice": "There is no model gone, so this is users.", "form/0": "" }));
}

#[test]
fn warming_up_is_marked_and_retention_follows_the_range() {
    let pipeline = from_files(&daily_likes("ann", "2026-03-01", "2026-04-09"));
    pipeline.ok("backfill --set=models.users.length=60");
    let (_serve, address) = serving(&pipeline, "serve --set=models.users.length=60");
    let page = Page::open(&address, "");
    let shown = page.shows(json!({
        "dashed": { "DAU": [], "WAU": [[0, 6]], "MAU": [[0, 29]] },
        "figures/MAU, 2026-04-09": "1",
        "retention/0/40": "39",
        "retention/1/0": "2026-03-01",
    }));
    assert_mentions(shown["warming_up"].as_str().unwrap(), &["WAU through 2026-03-06, MAU through 2026-03-29"]);
    page.choose("#last", "30");
    page.shows(json!({
        "dashed": { "DAU": [], "WAU": [], "MAU": [[0, 19]] },
        "no_retention": "No user is new from 2026-03-11 to 2026-04-09.",
    }));

    // The key is old, but only three of its days are known.
    let mut pipeline = from_files(&[like("ann", "03-04"), like("ann", "03-07")]);
    pipeline.write("old.csv", "user,activity_array,first_active_date\nann,\"[1, 0, 1]\",2025-01-01\n");
    pipeline.set("models.users.length", 3).ok("import users old.csv --date 2026-03-03");
    assert_eq!(pipeline.status()["models"]["users"]["warming_up_through"], "2026-03-29");
    let (_serve, address) = serving(&pipeline, "serve");
    let page = Page::open(&address, "?key=ann&date=2026-03-04");
    page.act("tap", &["text=Arrays as a table"]);
    page.shows(json!({
        "figures": {
            "DAU, 2026-03-07": "1",
            "WAU, 2026-03-07": "1",
            "MAU, 2026-03-07": "1 warming up",
            "DAU / MAU": "100% warming up",
        },
        "arrays/1": ["2026-03-04", "1", "1"],
        "arrays/2": ["2026-03-03", "1", "∅ null"],
    }));
}

#[test]
fn periods_are_named_in_the_pipelines_zone() {
    const HOURS: [&str; 3] = ["2026-11-01 00:00 EDT", "2026-11-01 01:00 EDT", "2026-11-01 01:00 EST"];
    for (period, times, names) in [
        ("hour", ["11-01 04:30", "11-01 06:30"], HOURS),
        ("week", ["02-25", "03-10"], ["2026-02-23", "2026-03-02", "2026-03-09"]),
        ("month", ["01-31", "03-31"], ["2026-01-01", "2026-02-01", "2026-03-01"]),
    ] {
        let mut pipeline = from_files(&times.map(|at| like("ann", at)));
        pipeline.set("timezone", "America/New_York").set("models.users.period", period).ok("backfill");
        let (_serve, address) = serving(&pipeline, "serve");
        let page = Page::open(&address, "");
        let shown = page.shows(json!({ "labels/2": names[2], "verdict/0": "● not running" }));
        assert_eq!(shown["labels"].as_array().unwrap()[..3], names);
        assert_mentions(shown["health"]["Last checkpoint"].as_str().unwrap(), &["2026-12-01 07:0", " EST"]);
        page.look_up("ann");
        page.act("tap", &["text=Arrays as a table"]);
        let arrays = page.shows(json!({ "arrays/0/0": period }))["arrays"].take();
        let oldest_first: Vec<_> = arrays.as_array().unwrap().iter().rev().take(3).collect();
        assert_eq!(json!(oldest_first), json!([[names[0], "1", "1"], [names[1], "0", "0"], [names[2], "1", "1"]]));
    }
}

#[test]
fn kafkas_lag_shows_behind_a_proxys_path_prefix_and_a_token() {
    const TOKEN: &str = "sixteen-or-more-é";
    let topic = Topic::new(2);
    let transaction = topic.begin(0, [like("bob", "03-01")]);
    topic.send(0, [like("cy", "03-01")]);
    topic.send(1, daily_likes("ann", "2026-03-01", "2026-03-03"));
    let mut pipeline = on_the_fourth(from_topic(&topic));
    let (mut run, address) = serving(pipeline.set("http.token", TOKEN), "run");
    pipeline.await_status(&mut run, |status| status["sources"]["events"]["trouble"].is_string());
    let proxy = python("browser.proxy", json!([address, "/team/dayroll"]));
    let url = format!("http://{}/team/dayroll/", proxy.as_str().unwrap());
    let page = Page::open_with(&url, 1280, Some(TOKEN));
    let shown = page.shows(json!({ "verdict": ["● needs attention", "red"] }));
    assert_mentions(shown["health"]["Source events"].as_str().unwrap(), &["2 offsets behind; ", "open transaction"]);

    transaction.commit();
    page.shows(json!({ "health/Source events": "0 offsets behind", "actives/DAU": [3, 1, 1] }));
    page.look_up("bob");
    page.shows(json!({ "row/user": "bob", "address": format!("{url}?model=users&key=bob") }));
    // It sends the accent in Latin-1.
    let fetch = "async (token) => {
        const headers = { Authorization: `Bearer ${token}` };
        return (await fetch('api/v1/status', { credentials: 'omit', headers })).status;
    }";
    assert_eq!(page.act("evaluate", &[fetch, TOKEN]), 200);
    run.stop();
    let outage = "unknown: a proxy answered in place of dayroll, with status 502";
    page.shows(json!({ "verdict": ["● no answer", "red"], "health/Process": outage }));
}

#[test]
fn each_replica_shows_the_whole_cluster_also_after_the_owner_is_gone() {
    let (topic, users) = (Topic::new(2), ["ann", "bob", "cy", "di", "ed", "flo"]);
    topic.send(0, users.iter().flat_map(|user| daily_likes(user, "2026-03-02", "2026-03-03")));
    let mut pipeline = on_the_fourth(from_topic(&topic));
    make_cluster(&mut pipeline);
    let mut replicas = Vec::from([0, 1].map(|disk| replica(&pipeline, disk)));
    let owner = await_sharing(&mut replicas, 2);
    let mut pages: Vec<_> = replicas.iter_mut().map(|replica| Page::open(&cluster::address(replica), "")).collect();
    let view =
        |actives| json!({ "verdict/1": "green", "actives/DAU": actives, "health/Source events": "0 offsets behind" });
    for page in &pages {
        page.shows(view([6, 6]));
        for user in users {
            page.look_up(user);
            page.shows(json!({ "row/user": user, "row/likes_7d": "2" }));
        }
    }
    replicas.remove(owner).kill();
    topic.send(1, [like("gil", "03-03")]);
    pages.remove(owner).shows(json!({ "verdict": ["● no answer", "red"] }));
    pages[0].shows(view([6, 7]));
}

#[test]
fn maps_and_lists_are_shown_as_text() {
    let mut pipeline = from_files(&[json!({ "user": "ann", "action": MARKUP, "at": time("03-01") }).to_string()]);
    pipeline.set("models.users.windows", "[2]").set(
        "models.users.metrics",
        "[{ name = 'kinds', by = 'action', outputs = ['array', 'windows'] }, { name = 'recent', agg = 'last_k', k = 2, of = 'action' }]",
    );
    pipeline.set("models.users.select", "['kinds_array as history', 'kinds_2d', 'recent']").ok("backfill");
    let (_serve, address) = serving(&pipeline, "serve");
    let (page, map) = (Page::open(&address, "?key=ann&date=2026-03-02"), format!("{{{MARKUP}: 1}}"));
    page.shows(json!({ "row/kinds_2d": map, "row/recent": format!("[{MARKUP}]") }));
    page.act("press", &["text=Arrays as a table", "Enter"]);
    page.shows(json!({ "arrays": [["day", "history"], ["2026-03-02", "{}"], ["2026-03-01", map]], "images": 0 }));
}
