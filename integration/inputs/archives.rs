//! Parquet, Avro and compressed files, on the disk and in a bucket.

use std::io::Write;

use serde_json::{Value, json};

use super::{copied, copying};
use crate::support::activity::FILES;
use crate::support::network::Relay;
use crate::support::tables::{assert_same_rows, column};
use crate::support::{Pipeline, python, python_bytes, service, unique_name};
use crate::warehouses::stores::s3_options;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn numbered(numbers: std::ops::Range<i64>) -> Vec<Value> {
    numbers.map(|n| json!({ "n": n })).collect()
}

fn json_lines(numbers: std::ops::Range<i64>) -> Vec<u8> {
    numbered(numbers).iter().map(|record| format!("{record}\n")).collect::<String>().into()
}

/// A file of each kind, with 300 of the numbers below 1,800 each.
fn every_kind() -> [(&'static str, Vec<u8>); 6] {
    let schema = json!({ "type": "record", "name": "R", "fields": [{ "name": "n", "type": "long" }] });
    let csv: String = (900..1200).map(|n| format!("{n}\n")).collect();
    [
        ("a.jsonl", json_lines(0..300)),
        ("b/1.jsonl.gz", [gzip(&json_lines(300..400)), gzip(&json_lines(400..600))].concat()),
        ("b/2.JSONL.ZST", zstd::encode_all(&json_lines(600..900)[..], 1).unwrap()),
        ("c.csv.gz", gzip(format!("n\n{csv}").as_bytes())),
        ("d.snappy.parquet", python_bytes("parquet_file", json!([numbered(1200..1500), { "row_group_size": 70 }]))),
        ("e.avro", python_bytes("avro_file", json!([schema, numbered(1500..1800), "deflate"]))),
    ]
}

#[track_caller]
fn assert_numbers(pipeline: &Pipeline, count: i64) {
    assert!(pipeline.table("t") == numbered(0..count), "{}", column(&pipeline.table("t"), "n"));
}

#[test]
fn every_kind_of_file_is_read_once_through_kills_and_renames() {
    let mut pipeline = copying(FILES, "n = 'int64'");
    every_kind().iter().for_each(|(name, content)| pipeline.write(&format!("in/{name}"), content));
    pipeline.set("state.memory", "64KiB");
    let is_killed =
        || pipeline.start_with_failpoints("backfill", "checkpoint.sweep=3*off->return(crash)").wait().was_killed();
    assert!((0..).take_while(|_| is_killed()).count() > 1);
    assert_numbers(&pipeline, 1800);
    std::fs::rename(pipeline.path("in"), pipeline.path("old")).unwrap();
    std::fs::create_dir(pipeline.path("in")).unwrap();
    std::fs::rename(pipeline.path("old"), pipeline.path("in/archive")).unwrap();
    pipeline.ok("backfill");
    assert_numbers(&pipeline, 1800);
}

#[test]
fn a_log_that_is_rotated_and_compressed_is_not_read_twice() {
    let pipeline = copying(FILES, "n = 'int64'");
    pipeline.write("in/log.jsonl", json_lines(0..5));
    pipeline.ok("backfill");
    pipeline.write("in/log.1.jsonl.gz", gzip(&json_lines(0..8)));
    pipeline.write("in/log.jsonl", json_lines(8..10));
    for _ in 0..2 {
        pipeline.ok("backfill");
        assert_numbers(&pipeline, 10);
    }
}

#[test]
fn a_file_that_is_cut_short_is_named_and_read_whole_once_it_is_complete() {
    for (name, content) in &every_kind()[2..] {
        let mut pipeline = copying(FILES, "n = 'int64'");
        pipeline.write(&format!("in/{name}"), &content[..content.len() - 9]);
        pipeline.set("state.memory", "64KiB").fails("backfill", 1, &[name]);
        pipeline.write(&format!("in/{name}"), content);
        pipeline.ok("backfill");
        assert_eq!((pipeline.counts("t"), pipeline.table("t").len()), ([300, 0, 0, 0, 0], 300), "{name}");
    }
}

#[test]
fn typed_files_give_the_same_values_as_json() {
    let records = json!([
        { "ID": 1, "at": { "$time": "2026-03-01T10:00:00.000001+00:00" }, "day": { "$date": "2026-03-01" }, "price": { "$decimal": "-12.30" },
          "user": { "name": "ann" }, "tags": ["unused"] },
        { "ID": 2, "at": null, "day": null, "price": null, "user": null, "tags": [] },
        { "ID": 3, "at": null, "day": null, "price": { "$decimal": "999.99" }, "user": null, "tags": [] },
    ]);
    let optional = |name: &str, of: Value| json!({ "name": name, "type": ["null", of] });
    let schema = json!({ "type": "record", "name": "R", "fields": [
        { "name": "ID", "type": "int" },
        optional("at", json!({ "type": "long", "logicalType": "timestamp-micros" })),
        { "name": "tags", "type": { "type": "array", "items": "string" } },
        optional("day", json!({ "type": "int", "logicalType": "date" })),
        optional("price", json!({ "type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2 })),
        optional("user", json!({ "type": "record", "name": "U", "fields": [{ "name": "name", "type": "string" }] })),
    ] });
    let avro = ["null", "snappy", "zstandard"]
        .map(|codec| ("avro", python_bytes("avro_file", json!([schema, records, codec]))));
    let options = [json!({ "compression": "gzip" }), json!({ "use_deprecated_int96_timestamps": true })];
    for (extension, content) in options
        .map(|options| ("parquet", python_bytes("parquet_file", json!([records, options]))))
        .into_iter()
        .chain(avro)
    {
        let columns = "id = 'string', at = 'timestamp', day = 'date', price = 'decimal(5,3)', name = { type = 'string', path = 'user.name' }";
        let mut pipeline = copying(FILES, columns);
        pipeline.write(&format!("in/1.{extension}"), content);
        pipeline.set("timezone", "Asia/Tokyo").ok("backfill");
        let expected = json!([
            ["1", "2026-03-01T10:00:00.000001Z", "2026-03-01", "-12.300", "ann"],
            ["2", null, null, null, null]
        ]);
        assert_eq!(copied(&pipeline), expected, "{extension}");
        let reject = &pipeline.table("rejects")[0];
        assert!(reject["position"] == 3 && reject["reason"].as_str().unwrap().contains("too large"), "{reject}");
    }
}

#[test]
fn a_path_goes_into_a_parquet_map() {
    let pipeline =
        copying(FILES, "a = { type = 'int64', path = 'numbers.a' }, b = { type = 'int64', path = 'structs.b.n' }");
    pipeline.write("in/1.parquet", python_bytes("parquet_maps", json!([[{ "b": 2, "a": 1 }, null, { "b": 3 }]])));
    pipeline.write("in/2.parquet", python_bytes("parquet_maps", json!([[{}]])));
    pipeline.ok("backfill");
    assert_same_rows(
        copied(&pipeline).as_array().unwrap(),
        &[json!([1, 2]), json!([null, null]), json!([null, 3]), json!([null, null])],
        "t",
    );
}

#[test]
fn a_damaged_parquet_file_is_named() {
    let whole =
        python_bytes("parquet_file", json!([numbered(0..20), { "compression": "none", "store_schema": false }]));
    let mut refused = 0;
    // The data page, and the start of the footer.
    for at in 175..295 {
        let (pipeline, mut damaged) = (copying(FILES, "n = 'int64'"), whole.clone());
        damaged[at] ^= 0x7F;
        pipeline.write("in/1.parquet", damaged);
        let output = pipeline.command("backfill").output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(!log.contains("panicked") && (output.status.success() || log.contains("1.parquet")), "{at}: {log}");
        refused += usize::from(log.contains("it is damaged"));
    }
    assert!(refused > 0);
}

#[test]
fn a_file_that_lacks_a_needed_column_is_named_however_small_it_is() {
    let schema = json!({ "type": "record", "name": "R", "fields": [{ "name": "m", "type": "long" }] });
    for (name, content) in [
        ("2.csv", b"m\n1\n".to_vec()),
        ("2.parquet", python_bytes("parquet_file", json!([[{ "m": 1 }], {}]))),
        ("2.avro", python_bytes("avro_file", json!([schema, [{ "m": 1 }], "null"]))),
    ] {
        let mut pipeline = copying(FILES, "n = 'int64', m = 'int64'");
        pipeline.write("in/1.jsonl", json_lines(0..5));
        pipeline.write(&format!("in/{name}"), content);
        pipeline.fork().ok("backfill");
        let cause = format!("{name} has no column n");
        pipeline.set("models.t.inputs.0.where", "n >= 0").fails("backfill", 1, &[&cause]);
        assert_eq!(pipeline.counts("t")[1], 0);
        let mut run = pipeline.start("run");
        pipeline.await_status(&mut run, |status| status["sources"]["s"]["held"].to_string().contains(&cause));
    }
}

#[test]
fn a_key_with_a_newline_is_trimmed_or_refused() {
    let (prefix, local) = (format!("{}/{}", service("S3_BUCKET"), unique_name()), Pipeline::new(""));
    local.write("upload", json_lines(0..3));
    let upload = |name| python("s3_put", json!([format!("{prefix}/{name}"), local.path("upload")]));
    upload("a.jsonl");
    let options = s3_options(&service("S3_ENDPOINT"));
    let mut pipeline = copying(&format!("type = 'files'\npath = 's3://{prefix}'\noptions = {options}"), "n = 'int64'");
    let key = "sources.s.options.access_key_id";
    pipeline.set(key, "a\nb").fails("backfill", 2, &["access_key_id", "line break"]);
    pipeline.set(key, service("S3_ACCESS_KEY") + "\n").ok("backfill");
    assert_numbers(&pipeline, 3);
    upload("b\nc.jsonl");
    pipeline.fails("backfill", 1, &[r"b\nc.jsonl"]);
}

#[test]
fn an_archive_in_a_bucket_is_read_by_folder_glob_or_name_through_an_outage() {
    let (prefix, local) = (format!("{}/{}", service("S3_BUCKET"), unique_name()), Pipeline::new(""));
    let upload = |name: &str, content: &[u8]| {
        local.write("upload", content);
        python("s3_put", json!([format!("{prefix}/{name}"), local.path("upload")]));
    };
    every_kind().iter().for_each(|(name, content)| upload(name, content));
    upload("b/_SUCCESS", b"not data");
    let relay = Relay::to(service("S3_ENDPOINT").trim_start_matches("http://"));
    let options = s3_options(&format!("http://{}", relay.address));
    let reading =
        |path| copying(&format!("type = 'files'\npath = 's3://{prefix}/{path}'\noptions = {options}"), "n = 'int64'");
    for (path, rows) in [("a.jsonl", 300), ("b", 600), ("**/*.gz", 600)] {
        let pipeline = reading(path);
        pipeline.ok("backfill");
        assert_eq!(pipeline.table("t").len(), rows, "{path}");
    }

    let pipeline = reading("");
    let mut run = pipeline.start("run");
    pipeline.await_status(&mut run, |status| status["models"]["t"]["read"] == 1800);
    relay.cut();
    upload("f.jsonl", &json_lines(1800..1900));
    pipeline.await_status(&mut run, |status| status["sources"]["s"]["trouble"].is_string());
    relay.mend();
    pipeline.await_status(&mut run, |status| status["models"]["t"]["read"] == 1900);
    run.stop();
    pipeline.ok("backfill");
    assert_numbers(&pipeline, 1900);
}
