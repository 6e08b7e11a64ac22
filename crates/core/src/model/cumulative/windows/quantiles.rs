//! The windows of a percentile: a count for each bin that a series ever has, and a cursor at the last result's. Most
//! series have few values, and their windows are sets of [`Ranks`].

use super::super::results::Results;
use super::changes::{Changes, EMPTY};
use super::ranks::Ranks;
use super::{Series, States, Window};
use crate::aggregate::entries;
use crate::aggregate::percentile::{bin_and_count, middle_of, rank_of};
use crate::period::Period;
use crate::value::Value;

/// One series at a time.
#[derive(Default)]
struct Histogram {
    /// Each state's period, and where its entries start. One more follows them, which never enters.
    states: Vec<(Period, usize)>,
    /// Each with its index among the bins, and its count.
    entries: Vec<(usize, u64)>,
    /// Each entry's bin above its index.
    sorted: Vec<u64>,
    /// Ascending.
    bins: Vec<i32>,
    /// By bin, in the window at hand.
    counts: Vec<u64>,
}

impl Histogram {
    fn load(&mut self, states: States<'_, '_>) {
        let Self { entries, sorted, bins, .. } = self;
        self.states.clear();
        entries.clear();
        sorted.clear();
        for (period, state) in states {
            self.states.push((*period, entries.len()));
            for (bin, count) in entries::iter(state.bytes).map(bin_and_count) {
                sorted.push((bin as u64) << 32 | entries.len() as u64);
                entries.push((0, count));
            }
        }
        self.states.push((Period::MAX, entries.len()));
        sorted.sort_unstable();
        bins.resize(sorted.len(), 0);
        let (mut count, mut last) = (0, -1);
        for both in sorted {
            let bin = (*both >> 32) as i32;
            count += usize::from(bin != std::mem::replace(&mut last, bin));
            (bins[count - 1], entries[*both as u32 as usize].0) = (bin, count - 1);
        }
        bins.truncate(count);
    }

    /// Hands `take` the quantile's bin in the first period, and in each later one in which a state enters or leaves.
    #[inline(always)]
    fn slide(
        &mut self,
        quantile: f64,
        length: i32,
        (first, last): (Period, Period),
        mut take: impl FnMut(Period, Option<i32>),
    ) {
        let Self { states, entries, bins, counts, .. } = self;
        counts.clear();
        counts.resize(bins.len(), 0);
        // The window spans `oldest..next`. The bins before `cursor` hold `below` of its `total`.
        let start = states.partition_point(|(period, _)| *period <= first - length);
        let (mut oldest, mut next, mut now) = (start, start, first);
        let (mut cursor, mut below, mut total) = (0, 0_u64, 0_u64);
        while now <= last {
            let (entered, left) = (states[next].1, states[oldest].1);
            while states[next].0 <= now {
                next += 1;
            }
            while states[oldest].0 <= now - length {
                oldest += 1;
            }
            for (moving, sign) in [(entered..states[next].1, 1), (left..states[oldest].1, u64::MAX)] {
                for (bin, count) in &entries[moving] {
                    let change = count.wrapping_mul(sign);
                    (counts[*bin], total) = (counts[*bin].wrapping_add(change), total.wrapping_add(change));
                    below = below.wrapping_add(change * u64::from(*bin < cursor));
                }
            }
            let rank = rank_of(quantile, total);
            while below > rank {
                cursor -= 1;
                below -= counts[cursor];
            }
            while total > 0 && below + counts[cursor] <= rank {
                (cursor, below) = (cursor + 1, below + counts[cursor]);
            }
            take(now, (total > 0).then(|| bins[cursor]));
            now = states[next].0.min(states[oldest].0 + length);
        }
    }
}

pub fn windows(series: Series<'_, '_>, lengths: &[i32]) -> Vec<Box<dyn Window>> {
    let (mut results, mut codes) =
        (Results::new(series.call.of), hashbrown::HashMap::with_hasher(foldhash::fast::RandomState::default()));
    let mut code = |bin| *codes.entry(bin).or_insert_with(|| results.code(Some(Value::Float(middle_of(bin)))));
    let (mut all, quantile) = (Vec::from_iter(lengths.iter().map(|_| Changes::new(series))), series.call.parameter);
    let (mut ranks, mut histogram) = (Ranks::default(), Histogram::default());
    (series.each)(&mut |states| {
        let windows = all.iter_mut().zip(lengths);
        if ranks.load(states, &mut code) {
            return windows.for_each(|(changes, length)| ranks.slide(quantile, *length, series.wanted, changes));
        }
        histogram.load(states);
        for (changes, length) in windows {
            histogram.slide(quantile, *length, series.wanted, |period, bin| {
                changes.set(period, bin.map_or(EMPTY, &mut code))
            });
        }
    });
    Changes::windows(all, results, series.call).collect()
}
