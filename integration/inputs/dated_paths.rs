//! The `_time` that a file's path gives, or fails to.

use serde_json::Value;

use super::parts::{history, put, versions};
use crate::support::Pipeline;

const FALLS_BACK: &str = "model h goes by `_time`, which is the moment of reading";

/// Makes the state one that version 1 of the manifest would have after reading the same files under these names.
fn as_released(pipeline: &Pipeline, renames: &[(&str, &str)]) {
    let mut text = pipeline.read("state/checkpoint.json");
    for (old, new) in renames {
        text = text.replace(old, new);
        std::fs::rename(pipeline.path("in").join(old), pipeline.path("in").join(new)).unwrap();
    }
    let mut file: Value = serde_json::from_str(&text).unwrap();
    (file["version"], file["crc32"]) = (1.into(), crc32fast::hash(file["checkpoint"].to_string().as_bytes()).into());
    pipeline.write("state/checkpoint.json", file.to_string());
}

#[test]
fn a_date_counts_in_each_spelling_and_a_history_without_one_says_so() {
    for dump in ["true", "false"] {
        let pipeline = history(dump);
        let names = ["year=2026/month=3/day=1/hour=07/a.csv", "2026/03/02/a.csv", "a_20260303.csv", "a_2026_03_04.csv"];
        (1..).zip(names).for_each(|(day, name)| put(&pipeline, name, &format!("1,{day}")));
        assert!(!pipeline.ok("backfill").stderr.contains(FALLS_BACK));
        assert_eq!(versions(&pipeline), "1,1 1-2; 1,2 2-3; 1,3 3-4; 1,4 4-");
        assert_eq!(pipeline.table("h")[0]["valid_from"], "2026-03-01T07:00:00Z");
        put(&pipeline, "latest.csv", "1,5");
        put(&pipeline, "other.csv", "1,6");
        assert_eq!(pipeline.ok("backfill").stderr.matches(FALLS_BACK).count(), 1);
    }
}

#[test]
fn what_a_release_has_read_keeps_its_time_and_newer_files_do_not_go_before_it() {
    let pipeline = history("false");
    pipeline.set_clock("2026-03-05T12:00:00Z");
    put(&pipeline, "first.csv", "1,a ");
    pipeline.ok("backfill");
    as_released(&pipeline, &[("first.csv", "20260301.csv")]);

    pipeline.set_clock("2026-03-06T12:00:00Z");
    pipeline.append("in/20260301.csv", "2,a\n");
    put(&pipeline, "20260302.csv", "1,b");
    assert!(pipeline.ok("backfill").stderr.contains(FALLS_BACK));
    pipeline.set_clock("2026-03-07T12:00:00Z");
    put(&pipeline, "20260306.csv", "1,c");
    pipeline.ok("backfill");
    pipeline.set_clock("2026-03-09T12:00:00Z");
    put(&pipeline, "20260308.csv", "1,d");
    assert_eq!(versions(&pipeline), "1,a 5-6; 1,b 6-7; 1,c 7-8; 1,d 8-; 2,a 6-");

    pipeline.fails("backfill --replay", 1, &["20260301.csv has a date without dashes", "--force"]);
    pipeline.ok("backfill --replay --force");
    assert_eq!(versions(&pipeline), "1,a 1-2; 1,b 2-6; 1,c 6-8; 1,d 8-; 2,a 1-");
}

#[test]
fn parts_that_a_release_took_for_whole_dumps_are_named_and_corrected() {
    let pipeline = history("true");
    put(&pipeline, "2026-03-01/a.csv", "1,a 2,a");
    put(&pipeline, "2026-03-01/b.csv", "2,a 3,a");
    pipeline.ok("backfill");
    as_released(
        &pipeline,
        &[("2026-03-01/a.csv", "2026-03-01/part-0.csv"), ("2026-03-01/b.csv", "2026-03-01/part-1.csv")],
    );
    assert!(pipeline.ok("backfill").stderr.contains("`dayroll backfill --replay` reads them as one"));
    let replayed = pipeline.fork();
    replayed.ok("backfill --replay");
    assert_eq!(versions(&replayed), "1,a 1-; 2,a 1-; 3,a 1-");
    put(&pipeline, "2026-03-01/part-2.csv", "4,a");
    assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-; 3,a 1-; 4,a 1-");
}
