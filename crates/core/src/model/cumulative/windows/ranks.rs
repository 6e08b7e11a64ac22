//! The windows of a percentile over few values: each value is a bit, at its rank among them all. A step takes no loop,
//! whose end the processor could not foresee.

use std::hint::select_unpredictable;

use super::States;
use super::changes::{Changes, EMPTY};
use crate::aggregate::entries;
use crate::aggregate::percentile::{bin_and_count, rank_of};
use crate::period::Period;

const MOST: usize = u128::BITS as usize;

/// What comes before a state.
#[derive(Clone, Copy)]
struct Before {
    period: Period,
    count: u32,
    ranks: u128,
}

/// One series at a time.
#[derive(Default)]
pub struct Ranks {
    /// By state. One more follows them, which never enters.
    states: Vec<Before>,
    /// By rank: its bin above its state's index, and then its code.
    values: Vec<u32>,
}

/// By byte and index, where its set bit with that index is.
static IN_BYTE: [[u8; 8]; 256] = {
    let (mut places, mut byte) = ([[0; 8]; 256], 0);
    while byte < 256 {
        let (mut rest, mut index) = (byte, 0);
        while rest != 0 {
            places[byte][index] = usize::trailing_zeros(rest) as u8;
            (rest, index) = (rest & (rest - 1), index + 1);
        }
        byte += 1;
    }
    places
};

/// Where the set bit with that index is. It gives any place if there are too few.
#[inline(always)]
fn nth_set_bit(bits: u128, index: u32) -> usize {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let low_count = (bits as u64).count_ones();
    let high = (64, (bits >> 64) as u64, index.wrapping_sub(low_count));
    let (start, word, index) = select_unpredictable(index < low_count, (0, bits as u64, index), high);
    let pairs = word - (word >> 1 & (0x55 * EACH));
    let nibbles = (pairs & (0x33 * EACH)) + (pairs >> 2 & (0x33 * EACH));
    // Each byte counts the bits in it and in those below it.
    let through = ((nibbles + (nibbles >> 4)) & (0x0F * EACH)).wrapping_mul(EACH);
    let passed = ((u64::from(index & 63 | 0x80) * EACH) - through) >> 7 & EACH;
    let shift = (passed.wrapping_mul(EACH) >> 56 & 7) * 8;
    let in_byte = index.wrapping_sub(u32::from((through << 8 >> shift) as u8)) & 7;
    start + shift as usize + usize::from(IN_BYTE[usize::from((word >> shift) as u8)][in_byte as usize])
}

impl Ranks {
    /// False if they have too many values. `code` gives that of a bin.
    #[inline]
    pub fn load(&mut self, states: States<'_, '_>, mut code: impl FnMut(i32) -> u32) -> bool {
        self.states.clear();
        self.values.clear();
        for (at, (period, state)) in states.iter().enumerate() {
            self.states.push(Before { period: *period, count: self.values.len() as u32, ranks: 0 });
            for (bin, count) in entries::iter(state.bytes).map(bin_and_count) {
                if count > (MOST - self.values.len()) as u64 || at == MOST {
                    return false;
                }
                (0..count).for_each(|_| self.values.push((bin as u32) << 8 | at as u32));
            }
        }
        self.states.push(Before { period: Period::MAX, count: self.values.len() as u32, ranks: 0 });
        self.values.sort_unstable();
        for (rank, value) in self.values.iter_mut().enumerate() {
            self.states[usize::from(*value as u8) + 1].ranks |= 1 << rank;
            *value = code((*value >> 8) as i32);
        }
        (1..self.states.len()).for_each(|at| self.states[at].ranks |= self.states[at - 1].ranks);
        true
    }

    /// Sets the quantile in the first period, and in each later one in which a state enters or leaves.
    #[inline]
    pub fn slide(&self, quantile: f64, length: i32, (first, last): (Period, Period), changes: &mut Changes) {
        let after = |last: Period| self.states.partition_point(|state| state.period <= last);
        // The window spans `oldest..next`.
        let (mut oldest, mut next, mut now) = (after(first - length), after(first), first);
        while now <= last {
            let (from, to) = (self.states[oldest], self.states[next]);
            let count = to.count - from.count;
            let rank = nth_set_bit(to.ranks ^ from.ranks, rank_of(quantile, count.into()) as u32);
            let rank = select_unpredictable(count > 0, rank, 0);
            changes.set(now, select_unpredictable(count > 0, self.values.get(rank).copied().unwrap_or(EMPTY), EMPTY));
            now = to.period.min(from.period + length);
            oldest += usize::from(from.period + length == now);
            next += usize::from(to.period == now);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_set_bit_is_found() {
        let mut rng = fastrand::Rng::with_seed(1);
        let sparse = (0..300).map(|at| (0..at % 5).fold(rng.u128(..), |bits, _| bits & rng.u128(..)));
        for bits in sparse.chain([1, 1 << 63, 1 << 64, 1 << 127, u128::MAX]) {
            let places = (0..128).filter(|place| bits >> place & 1 == 1);
            assert!(places.eq((0..bits.count_ones()).map(|index| super::nth_set_bit(bits, index))), "{bits:b}");
        }
    }
}
