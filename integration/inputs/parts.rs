//! Dumps that come in several files.

use serde_json::{Value, json};

use crate::support::activity::FILES;
use crate::support::tables::columns;
use crate::support::{Pipeline, python, service, unique_name};
use crate::warehouses::stores::s3_options;

/// A history `h` of the dumps in `in`.
pub fn history(dump: &str) -> Pipeline {
    Pipeline::new(&format!(
        "[sources.s]\n{FILES}\ndump = {dump}\ncolumns = {{ id = 'int64', plan = 'string' }}
        [models.h]\nkind = 'history'\nsource = 's'\nkey = 'id'
        [sinks.warehouse]\ntype = 'parquet'\npath = 'warehouse'"
    ))
}

/// Rows such as `1,free`, between spaces. The last has no newline.
pub fn put(pipeline: &Pipeline, name: &str, rows: &str) {
    pipeline.write(&format!("in/{name}"), format!("id,plan\n{}", rows.replace(' ', "\n")));
}

/// After a backfill, each as its id, plan, and the days of the month of its start and end.
#[track_caller]
pub fn versions(pipeline: &Pipeline) -> String {
    pipeline.ok("backfill");
    let day = |time: &Value| time.as_str().map_or(String::new(), |time| time[8..10].trim_start_matches('0').to_owned());
    let describe = |row: &Value| {
        format!("{},{} {}-{}", row["id"], row["plan"].as_str().unwrap(), day(&row["valid_from"]), day(&row["valid_to"]))
    };
    let mut rows = pipeline.table("h");
    rows.sort_by_key(|row| (row["id"].as_i64(), row["valid_from"].to_string()));
    Vec::from_iter(rows.iter().map(describe)).join("; ")
}

#[test]
fn the_parts_of_a_dated_folder_are_one_dump_which_a_new_or_changed_part_corrects() {
    let pipeline = history("true");
    put(&pipeline, "dt=2026-03-01/part-0.csv", "1,a 2,a");
    put(&pipeline, "dt=2026-03-01/part-1.csv", "3,a 4,a");
    pipeline.write("in/dt=2026-03-01/part-2.csv", "");
    put(&pipeline, "dt=2026-03-02/side=0/part-0.csv", "2,a 4,b");
    put(&pipeline, "dt=2026-03-02/side=1/part-0.csv", "1,a");
    assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-; 3,a 1-2; 4,a 1-2; 4,b 2-");
    put(&pipeline, "dt=2026-03-02/side=1/part-1.csv", "3,a");
    assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-; 3,a 1-; 4,a 1-2; 4,b 2-");
    put(&pipeline, "dt=2026-03-02/side=0/part-0.csv", "4,a");
    assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-2; 3,a 1-; 4,a 1-");

    // Written again under names that come earlier.
    pipeline.remove("in/dt=2026-03-02");
    put(&pipeline, "dt=2026-03-02/part-00-a.csv", "1,c");
    put(&pipeline, "dt=2026-03-02/part-01-a.csv", "2,a 3,a");
    let expected = "1,a 1-2; 1,c 2-; 2,a 1-; 3,a 1-; 4,a 1-2";
    assert_eq!(versions(&pipeline), expected);

    let read = pipeline.status()["models"]["h"]["read"].clone();
    std::fs::create_dir(pipeline.path("in/old")).unwrap();
    std::fs::rename(pipeline.path("in/dt=2026-03-01"), pipeline.path("in/old/dt=2026-03-01")).unwrap();
    pipeline.remove("in/dt=2026-03-02/part-00-a.csv");
    assert_eq!((versions(&pipeline), &pipeline.status()["models"]["h"]["read"]), (expected.to_owned(), &read));
}

#[test]
fn other_files_of_one_date_correct_each_other_unless_the_setting_joins_them() {
    for (dump, expected) in [("true", "2,b 1-; 3,a 1-"), ("'folder'", "1,a 1-; 2,b 1-; 3,a 1-")] {
        for names in [["2026/03/01/000.csv", "2026/03/01/001.csv"], ["users_20260301_a.csv", "users_20260301_b.csv"]] {
            let pipeline = history(dump);
            put(&pipeline, names[0], "1,a 2,a");
            put(&pipeline, names[1], "2,b 3,a");
            assert_eq!(versions(&pipeline), expected, "{dump} {names:?}");
        }
    }
    let pipeline = history("true");
    put(&pipeline, "2026-03-01/part-2026-03-01.csv", "1,a 2,a");
    put(&pipeline, "2026-03-01/part-2026-03-02.csv", "1,a");
    assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-2");
}

#[test]
fn each_hour_of_a_date_is_a_dump_unless_one_writer_made_them_all() {
    let pipeline = history("true");
    put(&pipeline, "dt=2026-03-01/hour=01/part-0.csv", "1,a 2,a 3,a");
    put(&pipeline, "dt=2026-03-01/hour=02/part-0.csv", "1,b 2,a");
    let joined = pipeline.fork();
    assert_eq!(versions(&pipeline), "1,b 1-; 2,a 1-");
    joined.write("in/dt=2026-03-01/_SUCCESS", "");
    assert_eq!(versions(&joined), "1,b 1-; 2,a 1-; 3,a 1-");
}

#[test]
fn a_folder_without_a_date_is_one_dump_if_spark_wrote_it() {
    let pipeline = history("true");
    for (day, job, last) in [(1, "b", "3,a 4,a"), (2, "a", "3,b")] {
        pipeline.set_clock(&format!("2026-12-0{day}T12:00:00Z"));
        put(&pipeline, &format!("part-0-{job}.csv"), "1,a 2,a");
        put(&pipeline, &format!("part-1-{job}.csv"), last);
        pipeline.write("in/_SUCCESS", "");
        pipeline.ok("backfill");
        (day == 1).then(|| pipeline.remove("in"));
    }
    assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-; 3,a 1-2; 3,b 2-; 4,a 1-2");
}

#[test]
fn a_reject_names_its_own_part_and_line() {
    let mut pipeline = history("true");
    pipeline.set("sources.s.max_reject_ratio", 1).set("models.h.horizon", "1d");
    for day in [10, 20, 30] {
        put(&pipeline, &format!("2026-03-{day}/part-0.csv"), &format!("2,{day}"));
    }
    pipeline.ok("backfill");
    put(&pipeline, "2026-03-01/part-0.csv", "7,a 8,a 9,a");
    put(&pipeline, "2026-03-01/part-1.csv", "x,a 2,a");
    pipeline.ok("backfill");
    let rejects = pipeline.table("rejects");
    let expected = json!([["2026-03-01/part-1.csv", 2], ["2026-03-01/part-1.csv", 3]]);
    assert_eq!(columns(&rejects, &["origin", "position"]), expected);
}

#[test]
fn a_manifest_says_which_parts_there_are() {
    let mut pipeline = history("'folder'");
    pipeline.set("sources.s.format", "csv");
    let entries =
        |names: [&str; 2]| json!({ "entries": names.map(|name| json!({ "url": format!("s3://b/x/{name}") })) });
    put(&pipeline, "2026-03-01/0000_part_00", "1,a");
    put(&pipeline, "2026-03-01/0002_part_00", "9,stale");
    pipeline.write("in/2026-03-01/manifest", entries(["0000_part_00", "0001_part_00"]).to_string());
    assert!(pipeline.ok("backfill").stderr.contains("its manifest lists 0001_part_00"));
    put(&pipeline, "2026-03-01/0001_part_00", "2,a");
    for _ in 0..2 {
        assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-");
    }
    assert_eq!(pipeline.status()["models"]["h"]["read"], 2);
}

#[test]
fn run_waits_for_a_writer_and_then_for_its_marker_or_for_stillness() {
    let pipeline = history("true");
    pipeline.write("in/dt=2026-03-01/_temporary/0/task", "");
    put(&pipeline, "dt=2026-03-01/part-0.csv", "1,a");
    let mut run = pipeline.start("run");
    run.await_log("dump dt=2026-03-01/ is left for later, since dt=2026-03-01/_temporary is there");
    put(&pipeline, "dt=2026-03-01/part-1.csv", "2,a 3,a");
    pipeline.write("in/dt=2026-03-01/_SUCCESS", "");
    pipeline.remove("in/dt=2026-03-01/_temporary");
    pipeline.await_status(&mut run, |status| status["models"]["h"]["read"] == 3);

    // The first part alone would delete too many keys, and end the run.
    put(&pipeline, "dt=2026-03-02/part-0.csv", "1,a");
    pipeline.await_status(&mut run, |status| status["sources"]["s"]["lag"].as_u64() > Some(0));
    put(&pipeline, "dt=2026-03-02/part-1.csv", "2,b");
    pipeline.await_status(&mut run, |status| status["models"]["h"]["read"] == 5);
    run.stop();
    assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-2; 2,b 2-; 3,a 1-2");
}

#[test]
fn parts_in_a_bucket_are_one_dump_whose_markers_a_glob_does_not_hide() {
    let (prefix, pipeline) = (format!("{}/{}", service("S3_BUCKET"), unique_name()), history("true"));
    let source =
        format!("type = 'files'\npath = 's3://{prefix}/*/*.csv'\noptions = {}", s3_options(&service("S3_ENDPOINT")));
    pipeline.write("dayroll.toml", pipeline.read("dayroll.toml").replace(FILES, &source));
    for (name, rows) in [
        ("20260301/part-0.csv", "1,a"),
        ("20260301/part-1.csv", "2,a 3,a"),
        ("20260301/_SUCCESS", ""),
        ("20260302/_temporary/0/part-1.csv", "2,a"),
        ("20260302/part-0.csv", "1,a"),
    ] {
        put(&pipeline, name, rows);
        python("s3_put", json!([format!("{prefix}/{name}"), pipeline.path("in").join(name)]));
    }
    let mut run = pipeline.start("run");
    pipeline.await_status(&mut run, |status| status["models"]["h"]["read"] == 3);
    assert!(run.stop().stderr.contains("20260302/_temporary is there"));
    assert_eq!(versions(&pipeline), "1,a 1-; 2,a 1-; 3,a 1-");
}
