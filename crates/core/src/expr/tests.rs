use super::*;
use crate::calendar::tests::instant;

fn run(sql: &str) -> Result<String, String> {
    let columns = [
        ("kind", Type::Text, Value::text("Like")),
        ("nothing", Type::Text, Value::Null),
        ("n", Type::Int, Value::Int(7)),
        ("price", Type::Decimal { precision: 10, scale: 2 }, Value::Decimal(1250)),
        ("at", Type::Timestamp, Value::Time(instant("2026-03-01T15:30:00Z"))),
    ];
    let scope = Scope {
        columns: columns.iter().map(|(name, of, _)| (name.to_string(), *of)).collect(),
        calendar: Calendar::new(chrono_tz::Asia::Tokyo),
    };
    let record = columns.map(|(_, _, value)| value);
    let expr = scope.compile(sql)?;
    let value = expr.eval(&record)?;
    assert_eq!(expr.holds(&record), Ok(value == Value::Bool(true)));
    Ok(value.to_text(expr.of).unwrap_or("null".to_owned()))
}

#[test]
fn expressions_give_sql_results() {
    for (sql, expected) in [
        ("kind = 'Like'", "true"),
        ("nothing = 'Like'", "null"),
        ("not (nothing = 'x')", "null"),
        ("nothing = 'x' and n = 0", "false"),
        ("nothing = 'x' and n = 7", "null"),
        ("nothing = 'x' or N = 7", "true"),
        ("nothing = 'x' or n = 0", "null"),
        ("n in (1, 7.0)", "true"),
        ("n not in (1, null)", "null"),
        ("nothing is null and kind is not null", "true"),
        ("(nothing is distinct from 'x') and n = 7", "true"),
        ("(nothing = 'x') is not true", "true"),
        ("price between 12 and 12.5", "true"),
        ("kind like 'L_k%' and kind not like 'l%' and kind ilike 'LIK_'", "true"),
        ("'5%' like '5!%' escape '!' and 'ab' not like 'a.'", "true"),
        ("price * n - 0.005", "87.495"),
        ("price * price", "156.2500"),
        ("-n % 4", "-3"),
        ("n / 2", "3.5"),
        ("n / 0", "null"),
        ("cast(price as bigint)", "13"),
        ("cast(-price as decimal(5,0))", "-13"),
        ("'12'::int + 1", "13"),
        ("cast(at as date)", "2026-03-02"),
        ("at >= '2026-03-02' and at < timestamp '2026-03-02 00:31:00'", "true"),
        ("case when n > 7 then 1 when n = 7 then price end", "12.50"),
        ("case kind when 'x' then 1 end", "null"),
        ("coalesce(nothing, lower(kind)) || '-' || n", "like-7"),
        ("greatest(n, null, 3) + least(n, 3) + abs(-1) + length(trim(' é '))", "12"),
        ("nullif(n, 7)", "null"),
        ("cast(2.5e0 as bigint) || ' ' || 1e0", "3 1"),
        ("epoch_ms(1772379000000) = at and epoch_ms(1772379000000)::date = '2026-03-02'", "true"),
        ("date '2026-03-01' + n - 1", "2026-03-07"),
        ("try_cast('soon' as date)", "null"),
    ] {
        assert_eq!(run(sql).as_deref(), Ok(expected), "{sql}");
    }
}

#[test]
fn a_declared_column_wins_over_any_keyword_but_those_of_the_grammar() {
    for keyword in sqlparser::keywords::ALL_KEYWORDS.iter().filter(|keyword| !keyword.contains('-')) {
        let name = keyword.to_lowercase();
        let scope = Scope { columns: vec![(name.clone(), Type::Int)], calendar: Calendar::UTC };
        let is_reserved = parse::RESERVED.iter().any(|reserved| format!("{reserved:?}") == *keyword);
        let c = if is_reserved { format!("\"{name}\"") } else { name.clone() };
        let sql =
            format!("{c} - 1 = 6 and {c} in (7) and abs({c}) = cast({c} as int) and date '2026-03-01' is not null");
        assert_eq!(scope.condition(&sql).and_then(|expr| expr.holds(&[Value::Int(7)])), Ok(true), "{sql}");
        for item in [c.clone(), format!("{c} as {c}"), format!("max({c}) filter (where {c} > 0) as {c}")] {
            assert_eq!(scope.select(&item).map(|selected| selected[0].name.clone()).as_ref(), Ok(&name), "{item}");
        }
    }
}

#[test]
fn a_filter_keeps_its_text_as_it_is() {
    let scope = Scope { columns: vec![("note".to_owned(), Type::Text)], calendar: Calendar::UTC };
    let selected = scope.select("count(*) filter (where note = 'a''''b') as n").unwrap();
    let counts = |note| selected[0].arguments[0].holds(&[Value::text(note)]).unwrap();
    assert_eq!(["a''b", "a'b"].map(counts), [true, false]);
}

#[test]
fn mistakes_are_named() {
    let chain = vec!["n = 1"; 200].join(" or ");
    for (sql, cause) in [
        ("knd = 'x'", "did you mean \"kind\""),
        ("kind = \"like\"", "single quotes"),
        ("kind = 1", "string and int64"),
        ("n = 1; drop table x", "Expected: EOF"),
        ("n in (select 1)", "not supported"),
        ("lower(distinct kind)", "not supported"),
        ("true is distinct from false and false", "in parentheses"),
        ("now()", "unknown function now; the functions are abs, bit_count, cast, ceil,"),
        ("left(n, 1)", "left takes (string, int64), not (int64, int64)"),
        ("substr(kind)", "not supported"),
        ("round()", "round takes (number[, int64]), not ()"),
        ("round(price, n)", "must be a constant"),
        ("regexp_matches(kind, kind)", "'quoted text'"),
        ("regexp_matches(kind, '(a')", "the pattern \"(a\" is not valid: unclosed group"),
        (r"regexp_matches(kind, '(a)\1')", "is not valid"),
        ("regexp_matches(kind, '(a{1000}){1000}')", "exceeds size limit"),
        ("regexp_matches(kind, 'a', 'g')", "unknown option g"),
        (r"regexp_replace(kind, 'a', '\1')", "the number of a group"),
        ("strftime(at, '%F')", "unknown specifier %F"),
        ("date_trunc('fortnight', at)", "none of year, quarter"),
        ("at - at", "date_diff"),
        ("at + 1", "INTERVAL"),
        ("interval 1 day", "can only be added to"),
        ("n + interval 1 day", "not int64"),
        ("at + interval '1.5 days'", "whole numbers"),
        ("at + interval (price) day", "whole numbers"),
        ("at + interval 8000 years", "outside the years"),
        ("kind[1]", "takes (list, int64) or (map, string)"),
        ("ln(n - 7)", "not a finite number"),
        ("try_cast(n << 61 as text)", "does not fit"),
        (&format!("{}n", "n&".repeat(1900)), "nests deeper"),
        (&format!("n{}", "[1]".repeat(1000)), "nests deeper"),
        ("at > 'soon'", "ISO 8601"),
        ("n and true", "not bool"),
        ("n * 9223372036854775807", "does not fit"),
        (&chain, "nests deeper"),
        (&format!("{}1 = 1", "1+".repeat(1990)), "nests deeper"),
        (&format!("{}1 = 1", "1+".repeat(32_000)), "at most 4000 words"),
        (&format!("true{}", " between true and true".repeat(40)), "parts"),
        (&"n".repeat(70_000), "at most 65536 bytes"),
    ] {
        let error = run(sql).unwrap_err();
        assert!(error.contains(cause), "{sql}: {error}");
    }
}

#[test]
fn an_unknown_function_gets_no_suggestion() {
    for name in ["log", "log10", "regexp_like", "list_avg", "date_sub", "sha1", "ltrim"] {
        let error = run(&format!("{name}(n)")).unwrap_err();
        assert!(error.contains("the functions are") && !error.contains("did you mean"), "{error}");
    }
}

#[test]
fn a_day_without_midnight_is_a_whole_day() {
    let scope = Scope { columns: Vec::new(), calendar: Calendar::new(chrono_tz::America::Santiago) };
    let days = scope.compile("date_diff('day', '2026-09-06 12:00:00', '2026-09-07 12:00:00')").unwrap();
    assert_eq!(days.eval(&[]), Ok(Value::Int(1)));
}

#[test]
fn a_column_may_be_named_like_a_unit() {
    let columns = vec![("day".to_owned(), Type::Date), ("interval".to_owned(), Type::Int)];
    let scope = Scope { columns, calendar: Calendar::UTC };
    let sql = "day + interval 2 day = day + interval and extract(day from day + interval (interval) day) = 3";
    let record = [Value::Date(crate::calendar::Day(0)), Value::Int(2)];
    assert_eq!(scope.condition(sql).and_then(|expr| expr.holds(&record)), Ok(true));
}

#[test]
fn one_record_takes_bounded_time_and_memory() {
    let scope = Scope { columns: vec![("s".to_owned(), Type::Text)], calendar: Calendar::UTC };
    let record = [Value::text("A".repeat(1 << 20))];
    for (sql, cause) in [
        ("replace(s, 'A', s)", "longer than 16 MiB"),
        (&["s"; 17].join(" || "), "longer than 16 MiB"),
        (r"regexp_replace(s, '.*', replace(left(s, 20), 'A', '\0'))", "longer than 16 MiB"),
        ("regexp_replace(s, '.*[^A]|A', '', 'g')", "too many matches"),
    ] {
        let error = scope.compile(sql).unwrap().eval(&record).unwrap_err();
        assert!(error.contains(cause), "{sql}: {error}");
    }
    assert_eq!(scope.condition("regexp_matches(s, '(A+)+B')").unwrap().holds(&record), Ok(false));
}
