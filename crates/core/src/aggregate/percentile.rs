//! `percentile`: a DDSketch, which counts values in bins of one relative width.
//!
//! The library gives the bins. Its store is not used: that takes a kilobyte for one value, and once it is full it
//! joins bins, which gives up the accuracy. Only the bins that occur are kept here, and a float64 has under 150,000.

use std::borrow::Cow;
use std::sync::LazyLock;

use sketches_ddsketch::Config;

use super::entries::{self, Entry};
use super::{Aggregate, Call, Input, Parameter, State, Statistic};
use crate::leb128::{put_number, take_number};
use crate::value::{Type, Value};

pub const QUANTILE: Parameter = Parameter { name: "quantile", range: 0.0..=1.0, is_whole: false, is_stored: false };

/// A little under 1%, which leaves room for rounding. Stored bins depend on it.
static BINS: LazyLock<Config> = LazyLock::new(|| Config::new(0.0099, u32::MAX, f64::MIN_POSITIVE));

/// The bin of zero. Those of negative values lie below it, so bins ascend with their values.
const ZERO: i32 = 1 << 17;
/// How far from it lie the bins of 1 and -1.
const ONE: i32 = 1 << 16;

/// Its entries are the bins, as 3 big-endian bytes, each with its count.
#[derive(Debug)]
pub struct Percentile;

fn bin_of(number: f64) -> i32 {
    if number == 0.0 { ZERO } else { ZERO + (ONE + BINS.key(number.abs())) * number.signum() as i32 }
}

/// Of the small integers, which most counts and durations are. Looking one up costs less than its logarithm.
static BINS_OF_INTEGERS: LazyLock<Vec<i32>> =
    LazyLock::new(|| (0..1 << 14).map(|number| bin_of(number.into())).collect());

pub fn middle_of(bin: i32) -> f64 {
    if bin == ZERO { 0.0 } else { BINS.value((bin - ZERO).abs() - ONE).min(f64::MAX).copysign((bin - ZERO).into()) }
}

#[inline]
pub fn bin_and_count((key, mut payload): Entry<'_>) -> (i32, u64) {
    let bin = key.first_chunk().map_or(ZERO, |[a, b, c]| i32::from_be_bytes([0, *a, *b, *c]));
    (bin, take_number(&mut payload).unwrap_or(0))
}

/// How many values lie below the quantile's.
#[inline]
pub fn rank_of(quantile: f64, total: u64) -> u64 {
    (quantile * total.saturating_sub(1) as i64 as f64) as i64 as u64
}

/// The value at the quantile's rank, among `total` in ascending bins.
fn at_quantile(mut bins: impl Iterator<Item = (i32, u64)>, total: u64, quantile: f64) -> Value<'static> {
    let (rank, mut passed) = (rank_of(quantile, total), 0_u64);
    let found = bins.find(|(_, count)| {
        passed = passed.wrapping_add(*count);
        passed > rank
    });
    found.map_or(Value::Null, |(bin, _)| Value::Float(middle_of(bin)))
}

impl Aggregate for Percentile {
    fn code(&self) -> u8 {
        13
    }

    fn result_type(&self, of: Type) -> Result<Type, &'static str> {
        of.is_number().then_some(Type::Float).ok_or("a percentile needs a number")
    }

    fn add(&self, input: Input<'_>, bytes: &mut Vec<u8>) -> i64 {
        let bin = match *input.value {
            Value::Int(number) if let Some(bin) = BINS_OF_INTEGERS.get(number as usize) => *bin,
            Value::Int(number) => bin_of(number as f64),
            Value::Float(number) => bin_of(number),
            Value::Decimal(unscaled) => bin_of(unscaled as f64 / 10_f64.powi(input.call.takes.scale().into())),
            _ => unreachable!("refused in `result_type`"),
        };
        let [_, high, middle, low] = bin.to_be_bytes();
        bytes.extend([3, high, middle, low, 1, 1]);
        0
    }

    fn merge(&self, number: &mut i64, bytes: &mut Vec<u8>, other: State<'_>) {
        entries::merge(self, number, bytes, other);
    }

    fn merge_into(&self, own: State<'_>, other: State<'_>, bytes: &mut Vec<u8>) -> i64 {
        entries::merge_into(self, own, other, bytes)
    }

    fn merge_all(&self, states: &[State<'_>], bytes: &mut Vec<u8>) -> i64 {
        entries::merge_all(self, states, bytes)
    }

    fn finish<'a>(&self, state: State<'a>, call: &Call) -> Option<Value<'a>> {
        let bytes = entries::settled(self, state)?;
        let bins = entries::iter(&bytes).map(bin_and_count);
        Some(at_quantile(bins.clone(), bins.map(|(_, count)| count).fold(0, u64::wrapping_add), call.parameter))
    }

    fn settle<'a>(&self, state: State<'a>) -> (i64, Cow<'a, [u8]>) {
        entries::settle(self, state)
    }

    fn weight(&self, state: State<'_>) -> usize {
        entries::weight(state)
    }

    fn statistic(&self) -> Option<Statistic> {
        Some(Statistic::Quantile)
    }
}

impl entries::Entries for Percentile {
    #[inline]
    fn combine(&self, payloads: &[&[u8]], bytes: &mut Vec<u8>) -> usize {
        put_number(bytes, payloads.iter().map(|payload| bin_and_count((&[], payload)).1).fold(0, u64::wrapping_add));
        0
    }
}
