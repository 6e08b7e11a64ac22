//! The page, in Chromium.

use serde_json::{Value, json};

use super::serving;
use crate::support::activity::{await_field, daily_likes, from_files, like};
use crate::support::{Process, assert_mentions, repository, service};

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\">";

fn browse(address: &str, width: u32, key: &str) -> Value {
    let mut browser = std::process::Command::new(service("DAYROLL_PYTHON"));
    browser.arg(repository("integration/support/browser.py")).args([
        &format!("http://{address}/"),
        &width.to_string(),
        key,
    ]);
    Process::start(&mut browser).wait().succeeded().json()
}

#[test]
fn the_page_draws_the_state_offline_at_both_widths_and_keeps_markup_as_text() {
    let mut events = daily_likes("ann", "2026-03-01", "2026-03-03");
    events.extend(["03-01", "03-03", "03-04", "03-04"].map(|day| like(MARKUP, day)));
    events.push("broken".to_owned());
    let mut pipeline = from_files(&events);
    pipeline.set("models.users.close.quiet_after", "0s").set_clock("2026-03-04T13:00:00Z");
    let (mut run, address) = serving(&pipeline, "run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-03");
    for width in [1280, 360] {
        let seen = browse(&address, width, MARKUP);
        assert_eq!((&seen["complaints"], &seen["foreign_requests"]), (&json!([]), &json!([])));
        assert_eq!(seen["actives"], json!({ "DAU": [2, 1, 2], "WAU": [2, 2, 2], "MAU": [2, 2, 2] }));
        assert_eq!(seen["growth"], json!({ "new": [2, 0, 0], "resurrected": [0, 0, 1], "churned": [0, -1, 0] }));
        assert_eq!(seen["retention"], json!([["cohort", "size", "1", "2"], ["2026-03-01", "2", "50%", "100%"]]));
        assert_eq!(seen["arrays"], json!(["newest first: 1, 1, 0, 1", "newest first: 2, 1, 0, 1"]));
        assert_mentions(seen["found"].as_str().unwrap(), &[MARKUP]);
        let health = ["lag 0", "the clock to reach 2026-03-05", "Stale days\nnone", "Rejects\n1", "Sink warehouse"];
        assert_mentions(seen["health"].as_str().unwrap(), &health);
        assert_eq!(
            (&seen["title"], &seen["images"], &seen["page_width"]),
            (&json!("dayroll"), &json!(0), &json!(width))
        );
    }
}
