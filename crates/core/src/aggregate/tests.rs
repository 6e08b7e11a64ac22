//! What must hold for every aggregate, and the sketches' accuracy.

use fastrand::Rng;

use super::shape::{AccumulatorRow, Shape, States};
use super::*;
use crate::period::Period;

pub fn call(name: &str, takes: Type, parameter: f64) -> Call {
    Call::new(Function::in_metric(name).unwrap(), takes, parameter).unwrap()
}

/// Each metric's function over integers, alone and in a map.
pub fn every_call() -> impl Iterator<Item = Call> {
    let plain = FUNCTIONS.iter().filter_map(|function| Some(call(function.metric?, Type::Int, 1.0)));
    plain.flat_map(|call| [call, call.by_text()])
}

/// The stored state of some values, each with its time.
pub fn stored<'v>(call: &Call, values: impl IntoIterator<Item = (Value<'v>, i64)>) -> Vec<u8> {
    let (shape, mut words, mut carried) = (Shape::new([call.accumulator]), Vec::new(), Vec::new());
    let (mut all, mut bytes) = (States::new(&shape, 1, 1), Vec::new());
    for (value, time) in values {
        words.clear();
        carried.clear();
        call.accumulator
            .add(call.input(&value, ["a", "b"][time as usize % 2], Instant(time)), &mut (&mut words, &mut carried));
        all.merge(0, AccumulatorRow::new(&words, &carried));
    }
    shape.put(&mut bytes, all.row(0));
    bytes
}

/// The stored state that some come to, and its result.
pub fn merged(call: &Call, states: &[Vec<u8>]) -> (Vec<u8>, Option<Value<'static>>) {
    let shape = Shape::new([call.accumulator]);
    let (mut all, mut words, mut bytes) = (States::new(&shape, 1, 1), vec![0; shape.width], Vec::new());
    for state in states {
        shape.take(state, &mut &state[..], &mut words).inspect(|row| all.merge(0, *row));
    }
    shape.put(&mut bytes, all.row(0));
    (bytes, call.finish(all.row(0)).map(|result| result.to_static()))
}

fn result<'v>(call: &Call, values: impl IntoIterator<Item = Value<'v>>) -> Option<Value<'static>> {
    merged(call, &[stored(call, values.into_iter().map(|value| (value, 0)))]).1
}

fn random_values(rng: &mut Rng, count: usize) -> Vec<(Value<'static>, i64)> {
    (0..count).map(|_| (Value::Int(rng.i64(-2000..2000)), rng.i64(0..50))).collect()
}

#[test]
fn each_name_and_each_code_means_one_thing() {
    for (at, function) in FUNCTIONS.iter().enumerate() {
        assert!(FUNCTIONS[..at].iter().all(|other| other.metric.is_none() || other.metric != function.metric));
        assert!(FUNCTIONS[..at].iter().all(|other| other.sql.is_none() || other.sql != function.sql));
    }
    for accumulator in Accumulator::listed().flat_map(|plain| [plain, by::of(plain)]) {
        assert_eq!(format!("{:?}", Accumulator::from_code(accumulator.code())), format!("{:?}", Some(accumulator)));
    }
}

#[test]
fn the_stored_forms_never_change() {
    let two = |call: Call| {
        (call.accumulator.code(), stored(&call, [(Value::Int(3), 1), (Value::Int(-1), 2), (Value::Int(3), 3)]))
    };
    let names = ["avg", "first", "mode", "last_k", "count_distinct", "approx_distinct", "percentile"];
    let calls = names
        .map(|name| call(name, Type::Int, 2.0))
        .into_iter()
        .chain(["sum", "last"].map(|name| call(name, Type::Int, 0.0).by_text()));
    let expected: [(u8, &[u8]); 9] = [
        (9, &[10, 0, 0, 6]),
        (8, &[2, 2, 18, 6]),
        (12, &[0, 12, 2, 18, 1, 2, 2, 4, 2, 18, 6, 2, 4, 6]),
        (15, &[4, 6, 6, 18, 6, 4, 18, 1]),
        (11, &[0, 8, 2, 18, 1, 0, 2, 18, 6, 0]),
        (14, &[0, 16, 65, 104, 171, 184, 224, 237, 227, 42, 92, 132, 0, 217, 238, 42, 179, 190]),
        (13, &[0, 12, 3, 1, 0, 0, 1, 1, 3, 3, 0, 55, 1, 2]),
        (129, &[0, 12, 1, 97, 3, 1, 1, 1, 1, 98, 3, 12, 0, 0]),
        (135, &[0, 12, 1, 97, 3, 4, 18, 1, 1, 98, 3, 6, 18, 6]),
    ];
    assert_eq!(Vec::from_iter(calls.map(two)), expected.map(|(code, bytes)| (code, bytes.to_vec())));

    let (mut occurrences, mut words, mut carried) =
        (occurrences::Occurrences::unknown_before(Period(1)), vec![], vec![]);
    [2, 4, 5].into_iter().for_each(|period| occurrences.occur(Period(period)));
    occurrences.latest.extend([18, 6]);
    occurrences.append(7, &mut words, &mut carried);
    assert_eq!((words[0], &carried[..]), (7, &[2, 0, 4, 10, 6, 4, 18, 6][..]));
    assert_eq!(occurrences::Occurrences::decode(&carried), occurrences);
}

#[test]
fn order_and_grouping_change_no_state() {
    let mut rng = Rng::with_seed(1);
    for (call, count) in itertools::iproduct!(every_call().collect::<Vec<_>>(), [0, 1, 40, 1500]) {
        let mut values = random_values(&mut rng, count);
        let whole = stored(&call, values.clone());
        rng.shuffle(&mut values);
        let parts = Vec::from_iter(values.chunks(rng.usize(1..700)).map(|part| stored(&call, part.to_vec())));
        assert!(merged(&call, &parts).0 == whole, "{:?} of {count}", call.accumulator);
        for length in [1, 2, 30, 700].into_iter().filter(|_| count > 0) {
            let parts = Vec::from_iter(values.chunks(length).map(|part| stored(&call, part.to_vec())));
            let (mut rows, mut at_once) = (Vec::from_iter(parts.iter().map(Vec::as_slice)), Vec::new());
            Shape::new([call.accumulator]).merge_stored(&mut rows, &mut Vec::new(), &mut at_once);
            assert!(at_once == whole, "{:?} of {count} in parts of {length}", call.accumulator);
        }
    }
}

#[test]
fn damage_is_never_a_panic() {
    let mut rng = Rng::with_seed(2);
    for call in every_call() {
        let whole = stored(&call, random_values(&mut rng, 6));
        let differs = |_: &i32| {
            let mut damaged = whole.clone();
            damaged[rng.usize(..whole.len())] = rng.u8(..);
            merged(&call, &[damaged.clone(), whole.clone(), damaged]).0 != merged(&call, &vec![whole.clone(); 3]).0
        };
        assert!((0..300).filter(differs).count() > 0);
    }
}

#[test]
fn a_distinct_count_is_exact_up_to_its_limit() {
    let call = call("count_distinct", Type::Int, 0.0);
    let of = |values: std::ops::Range<i64>| stored(&call, values.map(|value| (Value::Int(value), 0)));
    let (most, more) = (of(0..MAX_VALUES as i64), of(-1..1));
    assert_eq!(merged(&call, &[most.clone(), of(5..9)]).1, Some(Value::Int(MAX_VALUES as i64)));
    let (past, result) = merged(&call, &[more.clone(), most]);
    assert_eq!((past.len(), result), (3, None));
    assert_eq!(merged(&call, &[more, past.clone()]), (past, None));
}

#[test]
fn an_approximate_count_is_exact_when_small_and_then_within_two_percent() {
    let call = call("approx_distinct", Type::Int, 0.0);
    let estimate = |from: i64, count: i64| match result(&call, (from..from + count).map(Value::Int)) {
        Some(Value::Int(estimate)) => estimate,
        other => panic!("{other:?}"),
    };
    assert_eq!([1, 100, 512].map(|count| estimate(0, count)), [1, 100, 512]);
    for count in [600, 5000, 12_000, 40_000] {
        let errors = (0..25).map(|trial| estimate(trial << 32, count) as f64 / count as f64 - 1.0);
        let standard_error = (errors.map(|error| error * error).sum::<f64>() / 25.0).sqrt();
        assert!(standard_error < 0.02, "{standard_error} at {count}");
    }
    assert!(stored(&call, (0..50_000).map(|value| (Value::Int(value), 0))).len() < 4100);
}

#[test]
fn a_percentile_is_within_one_percent_at_every_magnitude() {
    let mut rng = Rng::with_seed(4);
    let mut numbers = Vec::from_iter((0..500).map(|_| f64::from_bits(rng.u64(..))).filter(|number| number.is_normal()));
    numbers.extend([0.0, -0.0, 1.0, -1.0, f64::MAX, f64::MIN, f64::MIN_POSITIVE, 1e-315]);
    numbers.sort_by(f64::total_cmp);
    let state =
        [stored(&call("percentile", Type::Float, 0.0), numbers.iter().map(|number| (Value::Float(*number), 0)))];
    for quantile in (0..=1000).map(|step| f64::from(step) / 1000.0) {
        let exact = numbers[(quantile * (numbers.len() - 1) as f64) as usize];
        let Some(Value::Float(found)) = merged(&call("percentile", Type::Float, quantile), &state).1 else { panic!() };
        assert!(found == exact || (found / exact - 1.0).abs() < 0.01, "{found} for {exact}");
    }
}

#[test]
fn a_mean_outlasts_a_sum_that_fits_no_type() {
    let huge = 10_i128.pow(38) - 1;
    let mean = result(&call("avg", Type::wide_decimal(0), 0.0), vec![Value::Decimal(-huge); 4]);
    assert_eq!(mean, Some(Value::Float(-1e38)));
    assert_eq!(result(&call("avg", Type::Float, 0.0), vec![Value::Float(f64::MAX); 2]), None);
}
