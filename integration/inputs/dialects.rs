//! CSV as databases and warehouses unload it, and the columns that its folders give.

use serde_json::json;

use super::{copied, copying};
use crate::support::activity::FILES;
use crate::support::python_bytes;

const COLUMNS: &str = "id = 'int64', note = 'string', n = 'int64'";

#[test]
fn a_dialect_reads_with_its_settings_and_without_them_the_message_names_one() {
    let expected = json!([[1, "\"a\", b|\tc\\", null], [2, null, 7], [3, "x\ny", 8]]);
    for (text, settings, named) in [
        ("id,note,n\r1,\"\"\"a\"\", b|\tc\\\",\r2,\\N,7\r3,\"x\ny\",8\r", &[][..], ""),
        ("id,note,n\r\r\n1,\"\"\"a\"\", b|\tc\\\",\\N\r\r\n2,,7\r\r\n3,\"x\ny\",8", &[], ""),
        ("id,note,n\n1,\"\\\"a\\\", b|\tc\\\\\",\n2,,7\n3,\"x\ny\",8\n", &[("escape", "\\")], "`escape`"),
        ("1|\\\"a\\\", b\\|\tc\\\\|\n2||7\n3|x\\\ny|8\n", &[("header", "false"), ("escape", "\\")], "`header = false`"),
        (
            "1\u{1}\"\"\"a\"\", b|\tc\\\"\u{1}\\N\n2\u{1}\\N\u{1}7\n3\u{1}\"x\ny\"\u{1}8\n",
            &[("header", "false")],
            "`header",
        ),
        (
            "id\tnote\tn\n1\t\"a\", b|\\tc\\\\\t\\N\n2\t\\N\t7\n3\tx\\ny\t8\n",
            &[("quote", "''"), ("escape", "\\")],
            "`quote`",
        ),
        ("id;note;n\n1;'\"a\", b|\tc\\';-\n2;-;7\n3;'x\ny';8\n", &[("quote", "\"'\""), ("null", "['-']")], "column n"),
    ] {
        let mut pipeline = copying(FILES, COLUMNS);
        pipeline.set("max_reject_ratio", 0).write("in/1.csv", text);
        if !settings.is_empty() {
            pipeline.fails("backfill", 1, &[named]);
        }
        settings.iter().for_each(|(key, value)| _ = pipeline.set(&format!("sources.s.{key}"), value));
        pipeline.ok("backfill");
        assert_eq!(copied(&pipeline), expected, "{text}");
    }
}

#[test]
fn a_quoted_or_escaped_backslash_n_is_text() {
    let pipeline = copying(&format!("{FILES}\nescape = '\\'"), COLUMNS);
    pipeline.write("in/1.csv", "id,note,n\n1,\"\\N\",\\N\n2,\\\\N,1\n3,C:\\temp,2\n");
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([[1, "\\N", null], [2, "\\N", 1], [3, "C:\\temp", 2]]));
}

#[test]
fn a_file_with_lone_carriage_returns_is_read_on_when_it_grows() {
    let pipeline = copying(FILES, COLUMNS);
    pipeline.write("in/1.csv", "id,note,n\r1,a,1\r");
    pipeline.ok("backfill");
    pipeline.append("in/1.csv", "2,b,2\r\n");
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([[1, "a", 1], [2, "b", 2]]));
}

#[test]
fn a_line_feed_among_lone_carriage_returns_is_no_part_of_a_cell() {
    let pipeline = copying(FILES, "a = 'string', b = 'string'");
    pipeline.write("in/1.csv", "a,b\r1,x\r\n\"2\",y\r3,z\n");
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), json!([["1", "x"], ["2", "y"], ["3", "z"]]));
}

#[test]
fn a_row_without_a_header_must_have_the_declared_columns() {
    let pipeline = copying(&format!("{FILES}\nheader = false"), COLUMNS);
    pipeline.write("in/1.csv", "1,a,2,3\n");
    pipeline.fails("backfill", 1, &["4 cells", "3 declared columns"]);
}

#[test]
fn folders_give_the_columns_that_a_file_lacks() {
    let pipeline = copying(&format!("{FILES}\nheader = false"), "country = 'string', id = 'int64', day = 'date'");
    pipeline.write("in/country=NO/day=2026-03-01/1.csv", "1\n");
    pipeline.write("in/country=a%2Fb/day=2026-03-02/1.jsonl", "{\"id\":2}\n{\"id\":3}\n");
    pipeline.write("in/Country=SE/day=2026-03-03/1.jsonl", "{\"id\":4}\n{\"id\":5}\n{\"id\":6,\"country\":\"own\"}\n");
    let parquet = python_bytes("parquet_file", json!([[{ "id": 7 }], {}]));
    pipeline.write("in/country=__HIVE_DEFAULT_PARTITION__/day=2026-03-04/1.parquet", parquet);
    pipeline.ok("backfill");
    let mut rows = copied(&pipeline);
    rows.as_array_mut().unwrap().sort_by_key(|row| row[1].as_u64());
    assert_eq!(
        rows,
        json!([
            ["NO", 1, "2026-03-01"],
            ["a/b", 2, "2026-03-02"],
            ["a/b", 3, "2026-03-02"],
            ["SE", 4, "2026-03-03"],
            ["SE", 5, "2026-03-03"],
            ["own", 6, "2026-03-03"],
            [null, 7, "2026-03-04"]
        ])
    );
}
