//! The four strategies, and a table that unites two of them.

use serde_json::json;

use super::{at, json_lines, load, pipeline, shown};
use crate::support::Pipeline;
use crate::support::tables::{column, contents};

fn incremental(settings: &str, input: &str) -> Pipeline {
    let source =
        "columns = { id = 'int64', part = 'string', v = 'int64', note = 'string', gone = 'bool', at = 'timestamp' }";
    pipeline(source, &format!("kind = 'incremental'\n{settings}\ninputs = [{{ source = 's', {input} }}]"))
}

const MERGE: &str = "strategy = 'merge', key = 'id', version = 'v', delete_when = 'gone'";

#[test]
fn composite_keys_keep_null_empty_and_split_values_apart() {
    let pipeline = incremental("", "strategy = 'merge', key = ['note', 'part']");
    let keys = [json!(["1", null]), json!(["1", null]), json!(["1", ""]), json!(["ab", "c"]), json!(["a", "bc"])];
    load(&pipeline, "1.jsonl", &json_lines(&keys.map(|key| json!({ "note": key[0], "part": key[1] }))));
    assert_eq!(shown(&pipeline, &["note", "part"]), json!([["1", ""], ["1", null], ["a", "bc"], ["ab", "c"]]));
    assert_eq!(pipeline.ok("get t 1 \\N").json()["part"], json!(null));
}

#[test]
fn the_highest_version_wins_and_then_the_later_position() {
    let lines = ["1,7,seven,", "1,5,five,", "2,9,,true", "2,8,undone,", "3,1,first,", "3,1,,true", "3,1,second,"];
    for size in [1, 7] {
        let pipeline = incremental("", MERGE);
        for (number, batch) in lines.chunks(size).enumerate() {
            load(&pipeline, &format!("{number}.csv"), &format!("id,v,note,gone\n{}", batch.join("\n")));
        }
        assert_eq!(shown(&pipeline, &["id", "note"]), json!([[1, "seven"], [3, "second"]]));
    }
}

#[test]
fn delete_insert_keeps_the_lines_of_a_version_that_is_split_over_batches() {
    let pipeline = incremental("", "strategy = 'delete+insert', key = 'id', version = 'v'");
    for (number, lines) in ["1,1,old\n1,2,a\n1,2,b", "1,2,b\n1,1,older"].iter().enumerate() {
        load(&pipeline, &format!("{number}.csv"), &format!("id,v,part\n{lines}"));
    }
    assert_eq!(shown(&pipeline, &["part"]), json!([["a"], ["b"], ["b"]]));
    pipeline.ok("backfill --replay");
    assert_eq!(shown(&pipeline, &["part"]), json!([["a"], ["b"], ["b"]]));
}

#[test]
fn milestones_in_any_order_make_one_row() {
    let select =
        ["placed", "paid", "shipped"].map(|step| format!("\"min(at) filter (where note = '{step}') as {step}\""));
    let steps = [("placed", "10:00"), ("paid", "11:00"), ("shipped", "12:00")];
    for order in [[2, 1, 0], [1, 0, 2]] {
        let input =
            format!("strategy = 'aggregate', select = ['id', {}, 'max_by(note, at) as status']", select.join(", "));
        let pipeline = incremental("partition_by = 'placed'", &input);
        for (number, (step, time)) in order.map(|at| steps[at]).into_iter().enumerate() {
            load(&pipeline, &format!("{number}.csv"), &format!("id,note,at\n1,{step},{}", at(time)));
        }
        assert_eq!(
            shown(&pipeline, &["placed", "paid", "shipped", "status"]),
            json!([["10:00", "11:00", "12:00", "shipped"]])
        );
        assert_eq!(pipeline.partitions("t"), ["2026-03-01"]);
    }
}

#[test]
fn a_row_that_moves_leaves_its_old_partition() {
    let pipeline = incremental("partition_by = 'at'", MERGE);
    for (version, time, partition) in
        [(1, "2026-03-01", "2026-03-01"), (2, "", "__HIVE_DEFAULT_PARTITION__"), (3, "2026-03-05", "2026-03-05")]
    {
        load(&pipeline, &format!("{version}.csv"), &format!("id,v,at\n1,{version},{time}"));
        assert_eq!(
            (pipeline.partitions("t"), shown(&pipeline, &["v"])),
            (vec![partition.to_owned()], json!([[version]]))
        );
    }
}

#[test]
fn an_update_of_any_age_rewrites_one_file_and_spares_the_other_inputs_rows() {
    let inputs =
        format!("{MERGE}, where = 'id is not null' }}, {{ source = 's', strategy = 'append', where = 'id is null'");
    let pipeline = incremental("partition_by = 'at'", &inputs);
    load(&pipeline, "1.csv", "id,v,note,at\n1,1,open,2020-01-01\n,,click,2020-01-01\n2,1,open,2026-03-01");
    let before = contents(&pipeline.path("warehouse/t"));
    load(&pipeline, "2.csv", "id,v,note,at\n1,2,paid,2020-01-01\n,,click,2026-03-01");
    assert_eq!(column(&pipeline.table("t"), "note"), json!(["click", "paid", "click", "open"]));
    let after = contents(&pipeline.path("warehouse/t"));
    let replaced =
        before.keys().filter(|file| !after.contains_key(*file)).map(|file| file.to_str().unwrap()).collect::<Vec<_>>();
    assert!(matches!(replaced[..], [file] if file.contains("2020-01-01/part-")), "{replaced:?}");
}

#[test]
fn a_table_without_rows_still_has_its_columns() {
    let pipeline = incremental("", &format!("{MERGE}, where = 'id > 1'"));
    let files = || {
        contents(&pipeline.path("warehouse/t"))
            .keys()
            .filter(|file| file.extension() == Some("parquet".as_ref()))
            .count()
    };
    for (number, (line, rows)) in [("1,1,", 0), ("2,1,", 1), ("2,2,true", 0)].into_iter().enumerate() {
        load(&pipeline, &format!("{number}.csv"), &format!("id,v,gone\n{line}"));
        assert_eq!((pipeline.table("t").len(), files()), (rows, 1));
    }
}

#[test]
fn a_record_that_cannot_be_applied_is_a_reject_and_a_non_key_is_counted() {
    let pipeline = incremental("", &format!("{MERGE}, non_keys = [0, 'undefined']"));
    load(&pipeline, "1.csv", "id,v,note\n1,1,ok\n2,,no version\n3,1,a\0b\n0,1,zero\nundefined,1,word");
    assert_eq!((pipeline.counts("t"), shown(&pipeline, &["id"])), ([1, 0, 2, 0, 2], json!([[1]])));
    crate::support::assert_mentions(&column(&pipeline.table("rejects"), "reason").to_string(), &["v is null", "NUL"]);
}

#[test]
fn a_definition_that_cannot_work_fails_check_with_its_line() {
    for (settings, input, cause) in [
        ("", "strategy = 'merge'", "\"key\" is missing"),
        ("", "strategy = 'upsert'", "unknown value"),
        ("", "strategy = 'append', key = 'id'", "no use for it"),
        ("", "strategy = 'append', select = ['sum(v) as v']", "needs strategy"),
        ("", "strategy = 'aggregate', select = ['id', 'sum(note) as n']", "needs a number"),
        ("", "strategy = 'merge', key = 'id', keep = ['nota']", "did you mean \"note\""),
        ("", "strategy = 'append' }, { source = 's', strategy = 'append', select = ['note as v']", "CAST"),
        ("partition_by = 'v'", "strategy = 'append'", "date or a timestamp"),
    ] {
        let line = if settings.is_empty() { "line 11" } else { "line 10" };
        incremental(settings, input).fails("check", 2, &[line, cause]);
    }
}

#[test]
fn run_publishes_new_rows_and_get_shows_them() {
    let pipeline = incremental("publish_every = '0s'", MERGE);
    pipeline.write("in/1.csv", "id,v,note\n1,1,old\n");
    let mut run = pipeline.start("run");
    let mut await_applied = |count: u64| {
        pipeline.await_status(&mut run, |status| {
            status["models"]["t"]["applied"] == count && status["models"]["t"]["pending_partitions"] == 0
        })
    };
    await_applied(1);
    pipeline.append("in/1.csv", "1,2,new\n");
    await_applied(2);
    assert_eq!(
        (shown(&pipeline, &["note"]), pipeline.ok("get t 1").json()["note"].take()),
        (json!([["new"]]), json!("new"))
    );
    run.stop();
}
