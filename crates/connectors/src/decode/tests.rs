use dayroll_core::calendar::Calendar;
use dayroll_core::record::MAX_RECORD_BYTES;
use dayroll_core::value::{Type, Value};

use super::*;

fn columns() -> Vec<Column> {
    let column = |name: &str, of, paths: &[&str]| Column {
        paths: paths.iter().map(|path| path.to_string()).collect(),
        ..Column::new(name, of)
    };
    vec![column("user", Type::Text, &["user.id", "anonymous_id"]), column("n", Type::Int, &["n"])]
}

fn decode(layout: &Layout, bytes: &[u8]) -> Result<(Option<String>, Option<String>), String> {
    let columns = columns();
    let mut record = [Value::Null, Value::Null, Value::Null];
    Decoder::new(&columns, layout, Calendar::UTC, None).decode(Parts::of(bytes), &mut record).unwrap()?;
    Ok((record[0].to_text(Type::Text), record[1].to_text(Type::Int)))
}

fn pair(user: Option<&str>, n: Option<&str>) -> Result<(Option<String>, Option<String>), String> {
    Ok((user.map(str::to_owned), n.map(str::to_owned)))
}

#[test]
fn json_fields_are_found_by_path() {
    for (text, user, n) in [
        (r#"{"anonymous_id": "a", "user": {"x": [1, {}], "id": 42}, "n": "42"}"#, Some("42"), Some("42")),
        (r#"{"user": {"id": null}, "anonymous_id": "\u00e9\"", "n": 42.0}"#, Some("é\""), Some("42")),
        (r#" {"user.id": "flat", "\u006e": -1, "user": 7} "#, Some("flat"), Some("-1")),
        (r#"{"anonymous_id": "", "n": ""}"#, Some(""), None),
        ("{}", None, None),
    ] {
        assert_eq!(decode(&Layout::Json, text.as_bytes()), pair(user, n), "{text}");
    }
}

#[test]
fn bad_json_gets_its_reason() {
    let deep = format!(r#"{{"x": {}1{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let huge = format!(r#"{{"x": "{}"}}"#, "a".repeat(MAX_RECORD_BYTES));
    for (bytes, cause) in [
        (&br#"{"n": 1"#[..], "not valid JSON"),
        (br#"{"n": 1} {"n": 2"#, "trailing characters"),
        (br#"{"n": Infinity}"#, "is not an int64"),
        (br#"{"n": [1]}"#, "column n: expected a single value"),
        (br#"{"n": true}"#, "column n: \"true\" is not an int64"),
        (b"{\"anonymous_id\": \"\xff\"}", "not UTF-8"),
        (br#"{"anonymous_id": "\x41"}"#, "not valid JSON"),
        (b"\0\0\0\0\x07{}", "schema registry"),
        (b"[1]", "not an array"),
        (b"", "empty"),
        (deep.as_bytes(), "recursion limit"),
        (huge.as_bytes(), "limit of 4 MiB"),
    ] {
        let error = decode(&Layout::Json, bytes).unwrap_err();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn half_an_emoji_is_mended_behind_a_frame_that_looks_like_a_quote() {
    let layout = Layout::Framed(Arc::new([(u32::from(b'"'), Ok(framed::Registered::Json))].into()));
    assert_eq!(decode(&layout, b"\0\0\0\0\"{\"anonymous_id\":\"\\ud83d\"}"), pair(Some("\u{fffd}"), None));
}

#[test]
fn csv_cells_are_found_by_header() {
    let layout = Layout::Csv(Header::read(b"\"N\",other, Anonymous ID", Dialect::default()).unwrap());
    assert_eq!(decode(&layout, b"1,\xff,a"), pair(Some("a"), Some("1")));
    assert_eq!(decode(&layout, b"\"1\",27\" screen,\"a,\"\"b\"\"\n\""), pair(Some("a,\"b\"\n"), Some("1")));
    assert_eq!(decode(&layout, b",,\"\""), pair(None, None));
    assert!(decode(&layout, b"1,2").unwrap_err().contains("2 cells"));
    assert!(decode(&layout, b"1,2,\"a").unwrap_err().contains("never closed"));
    assert!(decode(&layout, b"1,2,\"Big\" Joe").unwrap_err().contains("closing quote"));
    assert!(decode(&layout, b"1,\"a,b\n2,27\",c").unwrap_err().contains("join 2 lines"));
    assert_eq!(
        decode(&layout, b"1,x,\"Main St\nOslo,0150,Norway\""),
        pair(Some("Main St\nOslo,0150,Norway"), Some("1"))
    );
    assert!(decode(&layout, b"1,2,\xff").unwrap_err().contains("UTF-8"));
    assert_eq!(decode(&layout, b"1,2,a,,"), pair(Some("a"), Some("1")));
    assert!(Header::read(b"n,n", Dialect::default()).unwrap().check(&columns()).unwrap_err().contains("two columns"));
}

#[test]
fn a_row_of_totals_is_no_record() {
    let layout = Layout::Csv(Header::read(b"shop,anonymous_id,n", Dialect::default()).unwrap());
    assert!(decode(&layout, b"Total,,12").unwrap_err().contains("totals"));
    assert_eq!(decode(&layout, b"Total,a,12"), pair(Some("a"), Some("12")));
}

#[test]
fn a_well_formed_record_ends_where_the_csv_library_ends_it() {
    let text_after_quotes = regex_lite::Regex::new(r#","(?:[^"]|"")*"a"#).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let bytes: Vec<u8> = [b'a', b','].into_iter().chain((0..12).map(|_| b"a,\"\n"[random.usize(..4)])).collect();
        if text_after_quotes.is_match(str::from_utf8(&bytes).unwrap()) {
            continue;
        }
        let (outcome, read, ..) = csv_core::Reader::new().read_record(&bytes, &mut [0; 16], &mut [0; 16]);
        assert_eq!(
            Dialect::default().record_end(&bytes),
            (outcome == csv_core::ReadRecordResult::Record).then_some(read - 1),
            "{bytes:?}"
        );
    }
}
