//! One large file is read by several tasks, with the lines, order and checksums that one reader gives it.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{assert_as_in_one_process, entries, shared_stages};
use crate::support::{Pipeline, python, python_bytes, service, unique_name};
use crate::warehouses::stores::s3_options;

/// With no version, a key's last record in the file wins.
const CONFIG: &str = "
sinks.warehouse = { type = 'parquet', path = 'warehouse' }
sources.s = { type = 'files', path = 'in', columns = { id = 'int64', n = 'int64', note = 'string' } }
models.latest = { kind = 'incremental', inputs = [{ source = 's', strategy = 'merge', key = 'id', select = ['id', 'n'] }] }
";
const TABLES: [&str; 2] = ["latest", "rejects"];

/// About 3 MB, in which every 500th record is bad.
fn records(mut record: impl FnMut(String, usize, &mut Rng) -> String) -> String {
    let mut rng = Rng::with_seed(3);
    let id = |n: usize, rng: &mut Rng| if n % 500 == 7 { "bad".to_owned() } else { rng.u32(..3000).to_string() };
    (0..20_000).map(|n| record(id(n, &mut rng), n, &mut rng)).collect()
}

fn json_lines() -> String {
    let line = |id, n, rng: &mut Rng| {
        format!(
            "{}{}",
            json!({ "id": id, "n": n, "note": "x".repeat(rng.usize(..240)) }),
            ["\n", "\r\n", "\n\n"][n % 3]
        )
    };
    records(line)
}

/// Both pipelines, the first of which works in stages of three tasks.
fn pipelines(name: &str, content: impl AsRef<[u8]>) -> (Pipeline, Pipeline) {
    let mut pipeline = Pipeline::new(CONFIG);
    pipeline.write(name, content);
    let mut alone = pipeline.fork();
    alone.set("state.checkpoints", "archive").set("state.checkpoint_every", "1h");
    pipeline.in_stages(3, 0);
    (pipeline, alone)
}

fn mark(pipeline: &Pipeline) -> Vec<Value> {
    let entry = entries(pipeline).pop().unwrap();
    let marks = entry["manifest"]["sources"]["s"]["position"]["files"]["present"].as_object().unwrap();
    let mark = marks.values().next().unwrap();
    let fields = ["stored", "bytes", "lines", "crc", "head_crc", "open_ended"].map(|field| mark[field].clone());
    assert!(!fields.contains(&Value::Null), "{mark}");
    fields.into()
}

#[test]
fn json_lines_are_split_and_one_process_reads_on_from_the_mark() {
    let (mut pipeline, alone) = pipelines("in/1.jsonl", json_lines());
    let log = assert_as_in_one_process(&pipeline, &alone, "backfill", &TABLES);
    assert!(shared_stages(&log, "read") >= 2 && shared_stages(&log, "count lines") >= 1, "{log}");
    assert_eq!(mark(&pipeline), mark(&alone));

    // A file that has grown is checked against the checksum of all that was read.
    [&pipeline, &alone].iter().for_each(|one| one.append("in/1.jsonl", "{\"id\":1,\"n\":-1}\nbroken"));
    pipeline.in_one_process().set("state.dir", "elsewhere").ok("backfill");
    assert_as_in_one_process(pipeline.in_stages(3, 0), &alone, "backfill", &TABLES);
}

#[test]
fn csv_is_split_although_cells_span_lines_and_its_header_changes() {
    let row = |id: String, n: usize, rng: &mut Rng| {
        // One cell looks like rows for longer than a cut looks back, and one quote never closes.
        let note = match n {
            2_000 => format!("\"{}\"", "9,9,row\n".repeat(110_000)),
            19_000 => "\"open".to_owned(),
            _ => format!("\"{}\"", "1,2,\"\"a\"\"\n".repeat(rng.usize(..20))),
        };
        let header = if n == 12_000 { "n,id,note\n" } else { "" };
        if n < 12_000 { format!("{id},{n},{note}\n") } else { format!("{header}{n},{id},{note}\n") }
    };
    let (pipeline, alone) = pipelines("in/1.csv", "id,n,note\n".to_owned() + &records(row));
    let log = assert_as_in_one_process(&pipeline, &alone, "backfill", &TABLES);
    assert!(shared_stages(&log, "read") >= 2, "{log}");
    assert_eq!(mark(&pipeline), mark(&alone));
}

#[test]
fn objects_are_split_and_parquet_by_its_row_groups() {
    let query = "select if(n % 500 = 7, 'bad', (n * 7 % 3000)::text) id, n, md5(n::text) || md5((-n)::text) note from range(30000) t(n)";
    let parquet = python_bytes("parquet_of_query", json!([query, { "row_group_size": 1700, "compression": "none" }]));
    for (name, content) in [("in/1.parquet", parquet), ("in/1.jsonl", json_lines().into_bytes())] {
        let (mut pipeline, mut alone) = pipelines(name, content);
        let prefix = format!("{}/{}", service("S3_BUCKET"), unique_name());
        python("s3_put", json!([format!("{prefix}/{name}"), pipeline.path(name)]));
        for one in [&mut pipeline, &mut alone] {
            one.set("sources.s.path", format!("s3://{prefix}/in/"))
                .set("sources.s.options", s3_options(&service("S3_ENDPOINT")));
        }
        let log = assert_as_in_one_process(&pipeline, &alone, "backfill", &TABLES);
        assert!(shared_stages(&log, "read") >= 1, "{log}");
        assert_eq!(mark(&pipeline), mark(&alone));
    }
}

#[test]
fn files_that_cannot_be_split_or_give_nothing_keep_their_order() {
    let (pipeline, alone) = pipelines("in/1.jsonl.zst", zstd::encode_all(json_lines().as_bytes(), 1).unwrap());
    let array = records(|id, n, _| format!("{},", json!({ "id": id, "n": -(n as i64), "note": "y".repeat(40) })));
    for one in [&pipeline, &alone] {
        one.write("in/2.csv", "\n");
        one.write("in/3.json", format!("[{}]", array.trim_end_matches(',')));
        one.write("in/4.csv", "id,n,note\n5,5,last\n");
    }
    assert_as_in_one_process(&pipeline, &alone, "backfill", &TABLES);
    [&pipeline, &alone].iter().for_each(|one| one.write("in/5.csv", "id,n,note\n5,6,later\n"));
    assert_as_in_one_process(&pipeline, &alone, "backfill", &TABLES);
}

#[test]
fn a_task_is_not_sent_the_marks_of_other_files_nor_what_the_sinks_have() {
    let mut pipeline = crate::support::activity::from_files(&[]);
    let add = |pipeline: &Pipeline, files: std::ops::Range<usize>| {
        let like = |n| crate::support::activity::like(&format!("u{n}"), "03-01") + "\n";
        files.for_each(|n| pipeline.write(&format!("in/{n:04}.jsonl"), like(n)));
    };
    let mut largest_after = |files: std::ops::Range<usize>| {
        add(&pipeline, files.start..files.end - 1);
        pipeline.in_stages(2, 0).in_one_process().set("state.checkpoint_every", "1h").ok("backfill");
        add(&pipeline, files.end - 1..files.end);
        let log = pipeline.in_stages(2, 0).ok("backfill").stderr;
        let sizes =
            log.lines().filter_map(|line| line.strip_suffix(" bytes")?.rsplit_once(" has ")?.1.parse::<usize>().ok());
        sizes.max().unwrap()
    };
    let (few, many) = (largest_after(0..5), largest_after(5..500));
    assert!(many < few + 1000, "{few} bytes after 5 files, and {many} after 500");
}
