use fastrand::Rng;

use super::*;
use crate::aggregate::MAX_VALUES;
use crate::aggregate::shape::Shape;
use crate::aggregate::tests::{call, every_call, merged, stored};
use crate::value::{Type, Value};

/// By row: its periods, ascending, each with its stored state.
type Rows = Vec<Vec<(Period, Vec<u8>)>>;

/// Hands `check` each length, period and row with its value.
fn slide(call: Call, rows: &Rows, lengths: &[i32], mut check: impl FnMut(i32, Period, usize, Value<'_>)) {
    let shape = Shape::new([call.accumulator]);
    let mut words = vec![vec![0; shape.width]; rows.iter().flatten().count()];
    let mut words = words.iter_mut();
    let mut states = vec![Vec::new(); rows.len()];
    for (row, states) in rows.iter().zip(&mut states) {
        for ((period, bytes), words) in row.iter().zip(&mut words) {
            states.push((*period, call.accumulator.single(shape.take(bytes, &mut &bytes[..], words).unwrap())));
        }
    }
    let wanted = (Period(10), Period(50));
    let mut windows = Windows::of(
        Series {
            call,
            rows: rows.len(),
            size: 0,
            each: &|take| states.iter().for_each(|own| take(own)),
            start: Period(0),
            wanted,
        },
        lengths,
    );
    for now in wanted.0.through(wanted.1).filter(|now| now.0 % 11 != 3) {
        windows.advance_to(now);
        for length in lengths {
            let (column, _) = windows.column(*length, &Vec::from_iter(0..rows.len() as u32));
            (0..rows.len()).for_each(|row| check(*length, now, row, column.value_at(call.of, row)));
        }
    }
}

#[test]
fn a_window_equals_the_merge_of_its_states() {
    let mut rng = Rng::with_seed(3);
    let calls = Vec::from_iter(every_call().chain([0.0, 0.5].map(|quantile| call("percentile", Type::Int, quantile))));
    for (call, unit) in itertools::iproduct!(calls, [1, 1 << 58]) {
        let mut row = |_| {
            let (gap, long_ago) = (rng.u8(1..6), Period(0) - FOREVER / 2);
            let periods =
                Vec::from_iter([long_ago].into_iter().chain((0..40).map(Period)).filter(|_| rng.u8(..gap) == 0));
            let state = |period: Period| {
                let values = (0..rng.i64(1..9))
                    .map(|_| (Value::Int(rng.i64(-2..5) * unit), 2 * i64::from(period.0.max(-1) + 1) + rng.i64(0..2)));
                (period, stored(&call, Vec::from_iter(values)))
            };
            periods.into_iter().map(state).collect()
        };
        let rows: Rows = (0..6).map(&mut row).chain([Vec::new()]).collect();
        let is_total = call.accumulator.is_large() && !call.of.is_nested();
        let lengths = [1, 2, 7, if is_total { FOREVER } else { 100 }];
        slide(call, &rows, &lengths, |length, now, row, found| {
            let within = rows[row].iter().filter(|(period, _)| now - length < *period && *period <= now);
            let expected = merged(&call, &Vec::from_iter(within.map(|(_, state)| state.clone()))).1;
            assert_eq!(found, expected.unwrap_or_default(), "{:?} over {length} to {now:?}", call.accumulator);
        });
    }
}

#[test]
fn a_distinct_count_is_exact_again_once_a_flood_has_left_its_window() {
    let (call, part) = (call("count_distinct", Type::Int, 0.0), MAX_VALUES as i64 / 10 * 6);
    let state = |period, from: i64, count| {
        (Period(period), stored(&call, (from..from + count).map(|value| (Value::Int(value), 0))))
    };
    let flood = (0..4).map(|at| state(20 + at, i64::from(at) * part, part));
    let rows = vec![flood.chain([state(24, 0, 5), state(25, 4 * part - 2, 5)]).collect()];
    slide(call, &rows, &[5], |_, now, _, found| {
        let expected = match now.0 {
            20 => Value::Int(part),
            21..=26 => Value::Null,
            27 => Value::Int(part + 8),
            28 | 29 => Value::Int(5 * i64::from(30 - now.0)),
            _ => Value::Int(0),
        };
        assert_eq!(found, expected, "{now:?}");
    });
}
