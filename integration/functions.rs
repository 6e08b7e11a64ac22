//! Every function and operator against DuckDB, on seeded values, nulls, edge cases and changes of the clocks.

use dayroll_core::calendar::{Calendar, Day, Instant, MICROS_PER_DAY};
use dayroll_core::expr::Scope;
use dayroll_core::value::{Type, Value};
use fastrand::Rng;
use serde_json::{Map, Value as Json, json};

use crate::support::python;

const MONEY: Type = Type::Decimal { precision: 12, scale: 3 };

fn in_duckdb(of: Type) -> String {
    match of {
        Type::Bool => "BOOLEAN".to_owned(),
        Type::Int => "BIGINT".to_owned(),
        Type::Float => "DOUBLE".to_owned(),
        Type::Decimal { precision, scale } => format!("DECIMAL({precision},{scale})"),
        Type::Text => "VARCHAR".to_owned(),
        Type::Date => "DATE".to_owned(),
        Type::Timestamp => "TIMESTAMP WITH TIME ZONE".to_owned(),
        Type::List(of) => format!("{}[]", in_duckdb(*of)),
        Type::Map(of) => format!("MAP(VARCHAR, {})", in_duckdb(*of)),
    }
}

struct Values {
    random: Rng,
    /// The starts of the days on which the clocks change, and of some that end a year or a month.
    edges: Vec<Instant>,
}

impl Values {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn text(&mut self, pieces: &[&str], most: usize) -> Value<'static> {
        Value::text((0..self.random.usize(..=most)).map(|_| self.pick(pieces)).collect::<String>())
    }

    fn time(&mut self) -> Instant {
        let edge = self.edges[self.random.usize(..self.edges.len())].0;
        let days = self.pick(&[0, 0, 0, 0, -1, 1, -7, 7, -31, -30, -28, 28, 30, 31]) * MICROS_PER_DAY;
        let near = edge + days + self.random.i64(-4..16) * 900_000_000;
        match self.random.u8(..8) {
            0 => Instant(self.random.i64(-20_000 * MICROS_PER_DAY..40_000 * MICROS_PER_DAY)),
            1..4 => Instant(near + self.random.i64(..) % 900_000_000),
            _ => Instant(near + self.pick(&[0, 0, -1, 500])),
        }
    }

    fn next(&mut self, name: &str, of: Type) -> Value<'static> {
        let small = self.random.i64(-8..9);
        let any = self.random.i64(..) >> self.random.u8(..64);
        match (name, of) {
            _ if self.random.u8(..12) == 0 => Value::Null,
            ("i" | "j", _) => Value::Int(small),
            ("bits", _) => Value::Int(self.random.i64(-2..67)),
            ("part", _) => self.text(&["a", "b", ",", "é"], 2),
            ("digits", _) => self.text(&["1", "25", "0", "9", "5", ".", ".5", "-", "e1 ", "_", " ", "0x", "y"], 4),
            (_, Type::Bool) => Value::Bool(small > 0),
            (_, Type::Int) => Value::Int(self.pick(&[small, small, small * 25, any, any, i64::MIN, i64::MAX])),
            (_, Type::Float) => {
                let (halves, any) = (small as f64 / 2.0, any as f64 / 1000.0);
                Value::Float(self.pick(&[halves, halves, halves / 100.0, any, any, 1.005, 1.7e308, -1e-300]))
            }
            (_, Type::Decimal { .. }) => {
                Value::Decimal(self.pick(&[small * 500, small * 5, any % 10_i64.pow(11)]).into())
            }
            (_, Type::Text) => {
                self.text(&["a", "a", "b", "B", ",", "é", "É", "😀", " ", "\n", "7", "٣", ".", "[", "&"], 9)
            }
            (_, Type::Date) => Value::Date(Day(self.time().0.div_euclid(MICROS_PER_DAY) as i32)),
            (_, Type::Timestamp) => Value::Time(self.time()),
            (_, Type::List(of)) => Value::list((0..self.random.u8(..6)).map(|_| self.next("", *of))),
            (_, Type::Map(of)) => {
                let keys = ["", "a", "b", "é"].into_iter().take(self.random.usize(..5));
                Value::map(keys.map(|key| (key.to_owned(), self.next("", *of))))
            }
        }
    }
}

/// JSON may lose a float's last bit.
fn are_alike(ours: &Json, theirs: &Json) -> bool {
    match (ours, theirs) {
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_alike(a, b)),
        (Json::Number(a), Json::Number(b)) if a.is_f64() => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            (a - b).abs() <= a.abs() * 1e-15
        }
        _ => ours == theirs,
    }
}

/// `expressions` are parted by semicolons. One that fails must be null or fail in DuckDB too.
fn assert_as_in_duckdb(zone: &str, expressions: &str) {
    let calendar = Calendar::new(zone.parse().unwrap());
    let groups = [
        ("n m i j bits", Type::Int),
        ("x y", Type::Float),
        ("price", MONEY),
        ("s part digits", Type::Text),
        ("ok", Type::Bool),
        ("d e", Type::Date),
        ("t u", Type::Timestamp),
        ("ns", Type::list(Type::Int)),
        ("xs", Type::list(Type::Float)),
        ("prices", Type::list(MONEY)),
        ("words", Type::list(Type::Text)),
        ("oks", Type::list(Type::Bool)),
        ("days", Type::list(Type::Date)),
        ("nested", Type::list(Type::list(Type::Int))),
        ("counts", Type::map(Type::Int)),
        ("lists", Type::map(Type::list(Type::Text))),
    ];
    let columns = groups.iter().flat_map(|(names, of)| names.split(' ').map(|name| (name.to_owned(), *of)));
    let scope = Scope { columns: columns.collect(), calendar };

    let is_edge = |day: &Day| {
        calendar.end_of(*day).0 - calendar.start_of(*day).0 != MICROS_PER_DAY || day.to_string().ends_with("-01-01")
    };
    let edges = "2024-01-01".parse::<Day>().unwrap().through("2027-01-01".parse().unwrap()).filter(is_edge);
    let mut values = Values { random: Rng::with_seed(1), edges: edges.map(|day| calendar.start_of(day)).collect() };
    let row = |_| scope.columns.iter().map(|(name, of)| values.next(name, *of)).collect();
    let rows: Vec<Vec<Value<'_>>> = (0..500).map(row).collect();
    let as_json = |row: &Vec<Value<'_>>| -> Map<_, _> {
        scope.columns.iter().zip(row).map(|((name, of), value)| (name.clone(), value.to_json(*of))).collect()
    };

    // DuckDB counts days and places in 32 bits.
    let declared = |name: &str, of| if matches!(name, "i" | "j") { "INTEGER".to_owned() } else { in_duckdb(of) };
    let types: Map<_, _> = scope.columns.iter().map(|(name, of)| (name.clone(), declared(name, *of).into())).collect();
    let expressions: Vec<&str> = expressions.split(';').map(str::trim).collect();
    let answers =
        python("evaluate_in_duckdb", json!([zone, types, Vec::from_iter(rows.iter().map(as_json)), expressions]));

    let mut differences = Vec::new();
    for (sql, answer) in expressions.iter().zip(answers.as_array().unwrap()) {
        let expr = scope.compile(sql).unwrap_or_else(|why| panic!("{sql}: {why}"));
        if answer["type"] != in_duckdb(expr.of) {
            differences.push(format!("{sql} is {}, and in DuckDB {}", expr.of, answer["type"]));
        }
        let expected = answer["values"].as_array().unwrap();
        assert!(expected.len() == rows.len() && expected.iter().any(|value| !value.is_null()), "{sql} tests nothing");
        let wrong = rows.iter().zip(expected).filter_map(|(row, theirs)| {
            let ours = expr.eval(row).unwrap_or_default().to_json(expr.of);
            let given = || Json::from_iter(expr.columns.iter().map(|at| row[*at].to_json(scope.columns[*at].1)));
            (!are_alike(&ours, theirs)).then(|| format!("{sql} of {} is {ours}, and in DuckDB {theirs}", given()))
        });
        differences.extend(wrong.take(3));
    }
    assert!(differences.is_empty(), "in {zone}:\n{}", differences.join("\n"));
}

#[test]
fn numbers() {
    assert_as_in_duckdb(
        "UTC",
        "round(n); round(n, i); round(n, -19); round(x); round(x, i); round(x, 400); round(x, -308); round(x, -400);
        round(price); round(price, 2); round(price, 5); round(price, -1); round(price, -20); round(n / 7, 2);
        round(n % 10000 / 200, 2); round(price::double, 2); round(n % 100000 / 2, -1);
        floor(n); floor(x); floor(price); ceil(n); ceil(x); ceil(price); sign(n); sign(x); sign(price);
        abs(n); abs(x); abs(price); sqrt(n); sqrt(x); sqrt(price); ln(n); ln(x); pow(x, y); pow(n, i); pow(2, price);
        n & m; n | m; n << bits; n >> bits; bit_count(n); bit_count(n & 127); n | m & 12; n & m >> 2 | 1 << 2 + 1;
        n | (m & 12); n & 1 = 1; -n >> 1",
    );
}

#[test]
fn text() {
    assert_as_in_duckdb(
        "UTC",
        "substr(s, i); substr(s, i, j); substring(s from 2 for 3); left(s, i); right(s, i); replace(s, part, digits);
        split_part(s, part, i); split_part(s, ',', -1); starts_with(s, part); ends_with(s, part); contains(s, part);
        md5(s); sha256(s); len(s); length(s); lower(s); upper(s); trim(s); s || part; concat(s, null, n, d, price, ok)",
    );
}

#[test]
fn regular_expressions() {
    let patterns = r"a ^(.) (a|b)+(,)? a* \d \D+ (\w+)\W \s \S(\S) \ba [\d,]+ [^\w\s] .$ a.*?b \pL+ \p{Lu} (?i)b
        [[:alpha:]]+ [[] [a&&b] []a] [^]a] a{2} a{ \x{e9} \Q.[\E (?P<name>a)(b)? é \<?a [,-.] \141";
    let calls = patterns.split_whitespace().map(|pattern| {
        format!(
            r"regexp_matches(s, '{pattern}'); regexp_matches(s, '{pattern}', 'is'); regexp_extract(s, '{pattern}');
            regexp_extract(s, '{pattern}', 1); regexp_replace(s, '{pattern}', part);
            regexp_replace(s, '{pattern}', '<\0\\$1>', 'g');"
        )
    });
    let others = r"regexp_extract(s, '(b)(.)', 2, 'i'); regexp_extract(s, 'b', 'i'); regexp_matches(s, '.', 'l');
        regexp_replace(s, '(a)(b)?', '\2\1', 'gi')";
    assert_as_in_duckdb("UTC", &(calls.collect::<String>() + others));
}

#[test]
fn times() {
    let units = "year quarter month week day hour minute second millisecond microsecond";
    let by_unit = units.split(' ').map(|unit| {
        format!(
            "date_trunc('{unit}', t); date_trunc('{unit}', d); date_diff('{unit}', t, u); date_diff('{unit}', d, e);
            date_diff('{unit}', d, t); t + interval (i) {unit}; t - interval 1 {unit};"
        )
    });
    let fields = units.split(' ').chain(["dow", "isodow", "doy", "isoyear", "yearweek", "epoch"]);
    let by_field = fields.map(|field| format!("extract({field} from t); extract('{field}' from d);"));
    let format =
        "%a %A %b %h %B %d %-d %m %-m %y %-y %Y %G %j %-j %u %w %U %W %V %H %-H %I %-I %p %M %-M %S %-S %T é%%";
    let others = format!(
        "strftime(t, '{format} %g %f %n %x %X %c %z %Z'); strftime(d, '{format} %c %z %Z'); epoch_ms(t); epoch_ms(d);
        to_timestamp(n % 4000000000); to_timestamp(x % 1e9); to_timestamp(price); d + i; i + d; d - i; d - e;
        date_trunc('month', d)::date; t::date; date_trunc('Days', t); d + interval (i) month; d - interval '7' day;
        d + interval '1 year 12 hours'; interval 2 weeks + t; t + i * interval '1 day'; t - (interval 5 hours) * 2;
        t + interval '1 month 1 day 20 hours'; t - interval '1 month 1 day 20 hours'; t + interval '1 day -3 hours';
        d >= e - interval 7 days"
    );
    let expressions = by_unit.chain(by_field).collect::<String>() + &others;
    // Lord Howe moves by half an hour.
    ["UTC", "America/New_York", "Australia/Lord_Howe"].iter().for_each(|zone| assert_as_in_duckdb(zone, &expressions));
    // Santiago skips a midnight, and from such a day DuckDB's `date_diff` counts one too few.
    let others = expressions.split(';').filter(|sql| !sql.contains("date_diff"));
    assert_as_in_duckdb("America/Santiago", &Vec::from_iter(others).join(";"));
}

#[test]
fn lists_and_maps() {
    assert_as_in_duckdb(
        "UTC",
        "ns[i]; ns[n]; words[-1]; ns[i:j]; ns[2:4]; words[i:]; prices[:j]; ns[:]; ns[i + 1:j - 1]; nested[i]; nested[1][j];
        nested[2:][1]; counts['a']; counts[part]; lists['b']; lists[part][i]; len(ns); length(nested); len(lists['a']);
        list_sum(ns); list_sum(xs); list_sum(prices); list_sum(oks); list_sum(ns[2:4]); list_min(ns); list_max(xs);
        list_min(words); list_max(days); list_max(prices); list_max(oks); list_max(nested); list_contains(ns, n);
        list_contains(ns, 2.0); list_contains(xs, i); list_contains(words, part); list_contains(prices, 1);
        list_contains(days, '2026-01-01'); list_contains(nested, ns); coalesce(ns, nested[1]); ns is null;
        ns[:1] = nested[1][:1]; ns < nested[1]; words >= words[2:]; greatest(ns, nested[1])",
    );
}

#[test]
fn choices_and_casts() {
    assert_as_in_duckdb(
        "America/New_York",
        "if(ok, n, m); if(n > 0, s, null); if(ok, n, x); if(ok, d, t); if(n > 0, ln(n), 0); coalesce(n, m, 0);
        nullif(i, j); least(n, m, i); greatest(s, part); try_cast(digits as bigint); try_cast(digits as double);
        try_cast(digits as decimal(4,1)); try_cast(digits as boolean); try_cast(s as bigint); try_cast(if(ok, d::text, s) as date);
        try_cast(x as bigint); try_cast(n as decimal(5,2)); try_cast(price as bigint); try_cast(price as decimal(3,1));
        try_cast(x as decimal(10,2)); try_cast(strftime(d, '%x 12:00:00') as timestamptz)",
    );
}
