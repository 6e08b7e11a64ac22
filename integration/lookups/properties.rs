//! Events and changes in any order and batching.

use fastrand::Rng;
use serde_json::{Value, json};

use super::scene::{Scene, Seeded, write};
use crate::support::activity::USERS;

/// Each seed is another mix of the settings. Every round is late, and brings events, changes or both.
fn in_any_order(period: &'static str, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let scene = Scene {
            period,
            zone: ["UTC", "Europe/Oslo"][(seed / 2 % 2) as usize],
            has_composite_key: seed % 4 == 1 || seed % 4 == 2,
            deletes: ["close", "new_record", "ignore"][(seed % 3) as usize],
            extends_back: seed % 2 == 1,
            forgets: seed % 5 < 2,
            ..Scene::default()
        };
        let (mut seeded, mut rng) = (Seeded::new(scene, seed), Rng::with_seed(seed));
        seeded.pipeline.set("state.shards", rng.usize(1..4));
        seeded.add(20, rng.usize(..60)).pipeline.ok("backfill");
        for round in 0..3 {
            let (events, changes) = [(0, 2), (15, 30), (0, 12), (4, 0)][rng.usize(..4)];
            seeded.add(events, changes).assert_backfill(&format!("seed {seed}, round {round}"));
        }
        assert_get(&seeded, &mut rng);
    }
}

/// `get` gives the row of a day's last period.
fn assert_get(Seeded { scene, pipeline, .. }: &Seeded, rng: &mut Rng) {
    let rows = pipeline.table(USERS);
    let is_last_of_a_day = |row: &&Value| {
        let same_day = rows.iter().filter(|other| other["snapshot_date"] == row["snapshot_date"]);
        let is_whole = scene.period != "hour" || row["snapshot_date"] != rows[rows.len() - 1]["snapshot_date"];
        is_whole && same_day.map(|other| other["snapshot_hour"].as_str()).max() == Some(row["snapshot_hour"].as_str())
    };
    for row in rng.choose_multiple(rows.iter().filter(is_last_of_a_day), 3) {
        let org = if scene.has_composite_key { row["org"].to_string() } else { String::new() };
        let [person, day] = ["person", "snapshot_date"].map(|name| row[name].as_str().unwrap());
        let found = pipeline.ok(&format!("get {USERS} {org} {person} --date {day}")).json();
        for name in ["plan", "seats", "region", "account_plan", "quota", "double_seats"] {
            assert_eq!(found[name], row[name], "{name} of {row}, {scene:?}");
        }
    }
}

#[test]
fn days_equal_sql() {
    in_any_order("day", 0..6);
}

#[test]
fn hours_equal_sql() {
    in_any_order("hour", 6..8);
}

#[test]
fn weeks_and_months_equal_sql() {
    in_any_order("week", 8..10);
    in_any_order("month", 11..12);
}

#[test]
fn days_in_several_passes_equal_sql() {
    let mut seeded = Seeded::new(Scene { steps: 4 * 70, extends_back: true, ..Scene::default() }, 1);
    seeded.add(60, 80).assert_backfill("at first");
    seeded.add(0, 3).assert_backfill("after late changes");
}

/// A key with so many records keeps them in pages, and a change reads only some of those.
#[test]
fn late_changes_to_a_key_with_many_pages_equal_sql() {
    for extends_back in [false, true] {
        let mut seeded = Seeded::new(Scene { users: 1, extends_back, ..Scene::default() }, 2);
        let mut rng = Rng::with_seed(3);
        seeded.add(10, 0);
        for (round, (count, from)) in [(1500, 100_000), (3, 0), (40, 0)].into_iter().enumerate() {
            let change = |_| {
                let changed =
                    crate::support::instant("2026-03-24T00:00:00Z") + chrono::Duration::seconds(rng.i64(from..450_000));
                json!({
                    "subject": "profiles", "org": 1, "person": "person-0", "account": 1, "region": "north", "plan": "free",
                    "seats": rng.u8(..200), "note": "n".repeat(100), "gone": rng.u8(..9) == 0, "changed": changed.to_rfc3339(),
                })
                .to_string()
            };
            let changes = Vec::from_iter((0..count).map(change));
            write(&seeded.pipeline, "changes", 100 + round, &changes);
            seeded.changes.extend(changes);
            seeded.assert_backfill(&format!("round {round}"));
        }
    }
}
