//! Parquet as Spark, DuckDB and careless writers leave it.

use serde_json::{Value, json};

use super::{copied, copying};
use crate::support::activity::FILES;
use crate::support::{python, python_bytes};

const GREATEST: &str = "9999-12-31T23:59:59.999999Z";
const LEAST: &str = "0001-01-01T00:00:00Z";

#[test]
fn int96_times_do_not_wrap_at_any_depth() {
    let columns = "n = 'int64', at = 'timestamp', inner = { type = 'timestamp', path = 's.at' }, \
                   mapped = { type = 'timestamp', path = 'm.k' }, day = 'date'";
    let mut pipeline = copying(FILES, columns);
    pipeline.set("timezone", "Asia/Tokyo");
    let query = "select n, [t] as unread, t as at, {'n': n, 'at': t} as s, map {'k': t} as m, t::date as day from (values \
                 (1, timestamp '9999-12-31 00:00:00'), (2, '0001-01-01'), (3, '1969-12-31 23:59:59.999999'), (4, null)) v(n, t)";
    let file = python_bytes("parquet_of_query", json!([query, { "use_deprecated_int96_timestamps": true }]));
    pipeline.write("in/a.parquet", file);
    pipeline.ok("backfill");
    let row = |n: i64, time: &str| json!([n, time, time, time, time[..10]]);
    let rows = [row(1, "9999-12-31T00:00:00Z"), row(2, LEAST), row(3, "1969-12-31T23:59:59.999999Z")];
    assert_eq!(copied(&pipeline), json!([rows[0], rows[1], rows[2], [4, null, null, null, null]]));
}

#[test]
fn infinite_times_and_open_ends_are_the_greatest_or_least() {
    let mut pipeline =
        copying(FILES, "n = 'int64', zoned = 'timestamp', local = 'timestamp', ms = 'timestamp', day = 'date'");
    pipeline.set("timezone", "America/New_York").set("sources.s.max_reject_ratio", 1);
    let query = "select n, t::timestamptz as zoned, t::timestamp as local, t::timestamp_ms as ms, t::date as day from \
                 (values (1, 'infinity'), (2, '-infinity'), (3, '9999-12-31 23:59:59.999999-08'), (4, '20000-01-01')) v(n, t)";
    pipeline.write("in/a.parquet", python_bytes("parquet_of_query", json!([query, null])));
    pipeline.ok("backfill");
    let row = |n: i64, time: &str| json!([n, time, time, time, time[..10]]);
    assert_eq!(copied(&pipeline), json!([row(1, GREATEST), row(2, LEAST), row(3, GREATEST)]));
    assert_eq!(pipeline.table("rejects").len(), 1);
}

#[test]
fn bytes_of_a_fixed_length_are_text_or_a_uuid() {
    let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    let pipeline = copying(FILES, "short = 'string', long = 'string', uuid = 'string', raw = 'string', n = 'int64'");
    let (raw, uuid) = ("9ba79f35-7715-47ba-8202-fcb562f180a0", "44444444-4444-4444-4444-444444444444");
    let row = json!({
        "short": hex("né"), "long": hex("ORD-000000000042"), "uuid": uuid.replace('-', ""), "raw": raw.replace('-', ""), "n": hex("42")
    });
    pipeline.write("in/a.parquet", python_bytes("parquet_fixed", json!([row])));
    pipeline.ok("backfill");
    let expected = json!([[null, null, null, null, null], ["né", "ORD-000000000042", uuid, raw, 42]]);
    assert_eq!(copied(&pipeline), expected);
}

#[test]
fn a_footer_that_pyarrow_forgives_is_read() {
    let records = Vec::from_iter((0..39).map(|n| json!({ "n": n })));
    let whole = python_bytes("parquet_file", json!([records, { "use_dictionary": false, "write_statistics": false }]));
    // The offset of the data and the list that follows it, and the file's count of rows.
    let (column, count) = (b"\x26\x08\x49\x1c\x15\x00\x15\x00\x15\x02\x00\x3c", b"\x16\x4e\x19\x1c");
    let faults: [(&[u8], &[u8]); 3] = [
        (count, b"\x16\x00\x19\x1c"),
        (column, b"\x26\x08\x26\x00\x29\x1c\x15\x00\x15\x00\x15\x02\x00\x3c"),
        // Dremio also has a list of structs where the length of a Bloom filter belongs.
        (column, b"\x26\x08\x26\x00\x29\x1c\x15\x00\x15\x00\x15\x02\x00\x29\x1c\x16\x08\x15\x4e\x00\x1c"),
    ];
    let pipeline = copying(FILES, "n = 'int64'");
    for (number, (right, wrong)) in faults.into_iter().enumerate() {
        let (at, end) = (memchr::memmem::rfind(&whole, right).unwrap(), whole.len() - 8);
        let length = u32::from_le_bytes(whole[end..end + 4].try_into().unwrap()) + (wrong.len() - right.len()) as u32;
        let name = format!("in/{number}.parquet");
        pipeline.write(
            &name,
            [&whole[..at], wrong, &whole[at + right.len()..end], &length.to_le_bytes(), b"PAR1"].concat(),
        );
        assert_eq!(python("count_parquet_rows", json!([pipeline.path(&name)])), 39);
    }
    pipeline.ok("backfill");
    assert_eq!(copied(&pipeline), Value::from_iter((0..39).flat_map(|n| [[n]; 3])));
}
