//! What is refused, and the way out.

use serde_json::{Value, json};

use super::scene::{FILES, Scene, Seeded};

#[test]
fn a_lookup_or_rollup_that_cannot_work_is_refused_with_the_way_out() {
    let mut pipeline = Scene::default().pipeline(FILES);
    pipeline.set(
        "models.latest",
        "{ kind = 'incremental', inputs = [{ source = 'changes', strategy = 'merge', key = 'person' }] }",
    );
    let cases: [(&str, &str, &[&str]); 15] = [
        ("lookups.0.model", "latest", &["latest keeps no past versions", "kind = \"history\""]),
        ("lookups.0.model", "users", &["users keeps no past versions", "`inputs`"]),
        ("lookups.0.model", "profile", &["profiles"]),
        ("lookups.1.on", "person", &["the key of accounts is (account int64)", "(person string)", "agg = \"last\""]),
        ("lookups.1.on", "['account', 'seats']", &["the key of accounts is (account int64)"]),
        ("lookups.1.on", "quota", &["quota"]),
        ("lookups.1.select", "['plan']", &["has a column named \"plan\" already", "plan as accounts_plan"]),
        ("lookups.0.select", "['seats + 1 as more']", &["the model's own `select`"]),
        ("lookups.0.select", "[]", &["no column is selected"]),
        ("rollups.0.select", "['plan', 'seats + count(*) as n']", &["\"seats\" differs from row to row", "aggregate"]),
        ("rollups.0.select", "['spent_array', 'count(*) as n']", &["makes no group", "an element"]),
        ("rollups.0.select", "['plna', 'count(*) as n']", &["plna", "plan"]),
        ("rollups.0.select", "['plan', 'count(*) as plan']", &["two columns named \"plan\""]),
        ("rollups.0.select", "['snapshot_date']", &["no column but snapshot_date", "count(*)"]),
        ("rollups.0.table", "profiles", &["profiles"]),
    ];
    for (key, value, phrases) in cases {
        let key = format!("models.users.{key}");
        pipeline.set(&key, value).fails("check", 2, phrases);
        pipeline.unset(&key);
    }
}

/// The checkpoint is made to say that the histories have so many keys, which spares the test from reading them.
#[test]
fn only_a_lookup_on_other_columns_than_the_key_has_a_limit() {
    let mut seeded = Seeded::new(Scene::default(), 1);
    seeded.add(30, 80).pipeline.ok("backfill");
    let claim = |table: &str, keys: u64| {
        let mut manifest: Value = serde_json::from_str(&seeded.pipeline.read("state/checkpoint.json")).unwrap();
        manifest["checkpoint"]["tables"][table]["partitions"]["9999-12-31"]["keyed"] = json!(keys);
        manifest["crc32"] = crc32fast::hash(manifest["checkpoint"].to_string().as_bytes()).into();
        seeded.pipeline.write("state/checkpoint.json", manifest.to_string());
    };
    const REWRITE: &str = "backfill --from 2026-03-24 --to 2026-03-25";
    claim("profiles", 20_000_000);
    claim("accounts", 10_000_000);
    seeded.pipeline.ok(REWRITE);
    seeded.assert_tables("at the limit");
    claim("accounts", 10_000_001);
    seeded.pipeline.fails(REWRITE, 1, &["accounts has over 10000000 keys", "Narrow it with its `where`"]);
}
