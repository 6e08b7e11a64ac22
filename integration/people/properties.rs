//! In any order of events and links, and after any crash.

use super::*;

fn in_any_order(seed: u64, metrics: &str, settings: &[(&str, &str)], days: u64) {
    let mut rng = Rng::with_seed(seed);
    let (mut all, mut pipeline) = (events(&mut rng, 480, 0..days), aliased(FILES, metrics));
    if seed.is_multiple_of(2) {
        rng.shuffle(&mut all)
    } else {
        all.reverse()
    }
    for (key, value) in settings {
        pipeline.set(key, value);
    }
    for (name, part) in all.chunks(160).enumerate() {
        write(&pipeline, name, part);
        pipeline.set("state.memory", pick(&mut rng, &["256KiB", "256MiB"])).ok("backfill");
    }
    assert_same_tables(&pipeline, &reference(&with_final_keys(&all), metrics, settings), &format!("seed {seed}"));

    let (links, status) = (links(&all), &pipeline.status()["models"]["users"]);
    let is_contested =
        |claims: &&BTreeSet<(&str, &str)>| claims.iter().any(|claim| claim.1 != claims.first().unwrap().1);
    let expected = json!([links.len(), links.values().filter(is_contested).count(), []]);
    assert_eq!(json!([status["links"], status["contested_aliases"], status["stale_days"]]), expected, "seed {seed}");
}

#[test]
fn every_table_is_that_of_the_final_keys() {
    in_any_order(0, ADDITIVE, &[], 9);
    in_any_order(1, BY_OCCURRENCE, &[("models.users.forget_after", "2")], 12);
    in_any_order(2, BY_OCCURRENCE, &[("models.users.period", "month")], 70);
}

#[test]
fn an_event_that_came_under_two_ids_counts_once() {
    in_any_order(3, ADDITIVE, &[("models.users.dedupe", "id")], 5);
    in_any_order(4, BY_OCCURRENCE, &[("models.users.dedupe", "id")], 8);
}

#[test]
fn an_earlier_link_moves_days_that_were_summed_up() {
    for metrics in [ADDITIVE, BY_OCCURRENCE] {
        let (mut all, pipeline) = (events(&mut Rng::with_seed(5), 500, 1..110), aliased(FILES, metrics));
        write(&pipeline, 1, &all);
        pipeline.ok("backfill");
        let late = [event(Some("newcomer"), Some("u2/1"), 0, "identify"), event(None, Some("u4/0"), 3, "like")];
        write(&pipeline, 2, &late);
        all.extend(late);
        pipeline.ok("backfill --from 2026-04-18");
        let expected = reference(&with_final_keys(&all), metrics, &[]);
        let last_days = |pipeline: &Pipeline| {
            let rows = pipeline.table("users").into_iter();
            Vec::from_iter(rows.filter(|row| row["snapshot_date"].as_str() >= Some("2026-04-18")))
        };
        assert_same_rows(&last_days(&pipeline), &last_days(&expected), "the last days");
        for row in last_days(&expected).into_iter().filter(|row| row["snapshot_date"] == "2026-04-19").step_by(4) {
            let found = pipeline.ok(&format!("get users {} --date 2026-04-19", row["user"].as_str().unwrap())).json();
            assert_same_rows(&[found], &[row], "get");
        }
    }
}

#[test]
fn a_kill_at_any_step_of_moving_days_changes_nothing() {
    let (all, pipeline) = (events(&mut Rng::with_seed(6), 120, 0..3), aliased(FILES, BY_OCCURRENCE));
    let (signed_in, anonymous): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|event| id(event, "user").is_some());
    write(&pipeline, 1, &anonymous);
    pipeline.ok("backfill");
    write(&pipeline, 2, &signed_in);
    let expected = reference(&with_final_keys(&all), BY_OCCURRENCE, &[]);
    for name in ["state.write", "checkpoint.manifest", "exchange.parcel", "publish.swap", "publish.record"] {
        for skip in [0, 2].into_iter().filter(|skip| *skip == 0 || name != "publish.record") {
            let (pipeline, failpoint) = (pipeline.fork(), format!("{name}={skip}*off->return(crash)"));
            assert!(!pipeline.start_with_failpoints("backfill", &failpoint).wait().status.success(), "{failpoint}");
            pipeline.ok("backfill");
            assert_same_tables(&pipeline, &expected, &failpoint);
            assert_eq!(pipeline.status()["models"]["users"]["links"], links(&all).len(), "{failpoint}");
        }
    }
}

#[test]
fn a_key_with_very_many_aliases_fits_a_small_memory() {
    let devices = Vec::from_iter((0..6000).map(|number| format!("device{number}")));
    let of_device =
        |device: &String| [event(None, Some(device), 0, "like"), event(Some("bot"), Some(device), 1, "identify")];
    let mut pipeline = aliased(FILES, ADDITIVE);
    write(&pipeline, 1, &Vec::from_iter(devices.iter().flat_map(of_device)));
    pipeline.set("state.memory", "2MiB").ok("backfill");
    assert_eq!(
        crate::support::tables::columns(&pipeline.table("users"), &["user", "likes_total"]),
        json!([["bot", 6000]])
    );
    assert_eq!(pipeline.ok("get users device17").json()["likes_total"], 6000);
}

#[test]
fn a_kill_while_days_are_dropped_changes_nothing() {
    let (mut rng, mut pipeline) = (Rng::with_seed(12), aliased(FILES, ADDITIVE));
    write(&pipeline, 1, &events(&mut rng, 200, 0..4));
    pipeline.set("models.users.period", "week").set("models.users.begin", "2025-12-29");
    pipeline.set("state.keep_days", 7).ok("backfill");
    write(&pipeline, 2, &events(&mut rng, 20, 120..121));
    let finish = |pipeline: Pipeline| {
        write(&pipeline, 3, &[event(Some("u0"), None, 130, "like")]);
        pipeline.ok("backfill");
        pipeline
    };
    let expected = pipeline.fork();
    expected.ok("backfill");
    let expected = finish(expected);
    // The last checkpoints of a backfill are those that drop days.
    for skip in 0.. {
        let (pipeline, failpoint) = (pipeline.fork(), format!("checkpoint.manifest={skip}*off->return(crash)"));
        if pipeline.start_with_failpoints("backfill", &failpoint).wait().status.success() {
            return assert!(skip > 1);
        }
        pipeline.ok("backfill");
        assert_same_tables(&finish(pipeline), &expected, &failpoint);
    }
}
