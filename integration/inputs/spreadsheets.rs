//! CSV as it is really saved gives the clean file's rows, or a message that names the setting.

use serde_json::json;

use super::{copied, copying};
use crate::support::Pipeline;
use crate::support::activity::FILES;

const CLEAN: &str = "user_name,day,amount\nRené,2026-03-04,1234.50\n\"b, c;\",2026-03-05,7\n";

fn reading(content: impl AsRef<[u8]>) -> Pipeline {
    let pipeline = copying(FILES, "user_name = 'string', day = 'date', amount = 'decimal(8,2)'");
    pipeline.write("in/1.csv", content);
    pipeline
}

#[track_caller]
fn assert_clean(pipeline: &Pipeline) {
    pipeline.ok("backfill");
    assert_eq!(copied(pipeline), json!([["René", "2026-03-04", "1234.50"], ["b, c;", "2026-03-05", "7.00"]]));
    assert_eq!(pipeline.counts("t"), [2, 0, 0, 0, 0]);
}

#[test]
fn forms_with_one_meaning_give_the_clean_rows() {
    let with = |separator: &str| CLEAN.replace(", ", "\0").replace(',', separator).replace('\0', ", ");
    for text in [
        with(";"),
        with("\t"),
        with("|"),
        format!("sep=;\n{}", with(";")),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace("user_name,day,amount", " User Name ,DAY,\"Amount\""),
        format!("Amounts by day\nExported: 2026-03-06,,\n\n,,\n{}", CLEAN.replace('\n', "\n,,\n")),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replacen("\n\"", "\nuser_name,day,amount\n\"", 1),
        CLEAN.replacen("\n\"", "\n\"User Name\",DAY,amount\n\"\",\"\",\"\"\n\"", 1),
        "day, user_name, amount\n2026-03-04, René, 1234.50\n2026-03-05, \"b, c;\", 7".to_owned(),
        CLEAN.replace("2026-03-04", "4 March 2026").replace("2026-03-05", "\"Mar 5, 2026\""),
        CLEAN.replace("2026-03-04", "2026/3/4").replace("2026-03-05", "2026-03-05 00:00:00"),
    ] {
        println!("{text}");
        assert_clean(&reading(text));
    }
    assert_clean(&reading(
        format!("\u{feff}{}", with("\t")).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
    ));
}

#[test]
fn a_header_among_the_rows_holds_for_those_after_it_across_restarts() {
    let pipeline = reading("user_name,day,amount\nRené,2026-03-04,1234.50\namount,note,day,user_name\n");
    pipeline.ok("backfill");
    pipeline.append("in/1.csv", "7,,2026-03-05,\"b, c;\"\n");
    assert_clean(&pipeline);
    pipeline.remove("state");
    pipeline.remove("warehouse");
    assert_clean(&pipeline);
}

#[test]
fn a_stray_quote_costs_its_own_row() {
    let pipeline = reading(CLEAN.replacen("René", "\"Al,2026-03-03,1\nRené", 1));
    pipeline.ok("backfill");
    assert_eq!(pipeline.counts("t"), [2, 0, 0, 0, 1]);
    assert_eq!(pipeline.table("rejects")[0]["payload"], "\"Al,2026-03-03,1");
}

#[test]
fn an_ambiguous_form_names_the_setting_that_mends_it() {
    let one_byte_each: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    let dates = CLEAN.replace("2026-03-04", "04/03/2026").replace("2026-03-05", "05/03/2026");
    for (content, phrases, key, value) in [
        (dates.into_bytes(), ["ambiguous", "`format`"], "columns.day", "{ type = 'date', format = '%d/%m/%Y' }"),
        (
            CLEAN.replace("1234.50", "\"1.234,5\"").into(),
            ["1.234,5", "`format`"],
            "columns.amount",
            "{ type = 'decimal(8,2)', format = '1.234,56' }",
        ),
        (one_byte_each, ["not UTF-8", "`encoding`"], "encoding", "windows-1252"),
        (CLEAN.replace(',', "^").replace("^ ", ", ").into(), ["no header", "`separator`"], "separator", "^"),
    ] {
        let mut pipeline = reading(content);
        pipeline.set("max_reject_ratio", 0).fails("backfill", 1, &phrases);
        assert_clean(pipeline.set(&format!("sources.s.{key}"), value));
    }
}
