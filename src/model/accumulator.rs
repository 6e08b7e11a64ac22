//! Running aggregates in a few 64-bit words. All but `FloatSum` give the same result in any order.

/// The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulator {
    Count = 0,
    /// 192 bits, so that no partial sum overflows and only the total is judged.
    Sum = 1,
    FloatSum = 2,
    /// An i128, then whether there is one.
    Min = 3,
    Max = 4,
    /// The least of some i64s.
    Earliest = 5,
    Latest = 6,
    /// A time, and where the value of that time lies. Only a cumulative model's `Shape` can combine it.
    Carried = 7,
}

pub const MAX_WIDTH: usize = 3;

#[inline]
fn wide(words: &[u64]) -> i128 {
    (u128::from(words[1]) << 64 | u128::from(words[0])) as i128
}

impl Accumulator {
    pub fn from_code(code: u8) -> Option<Self> {
        use Accumulator::*;
        [Count, Sum, FloatSum, Min, Max, Earliest, Latest, Carried].get(usize::from(code)).copied()
    }

    #[inline]
    pub fn width(self) -> usize {
        match self {
            Self::Sum | Self::Min | Self::Max => MAX_WIDTH,
            Self::Carried => 2,
            _ => 1,
        }
    }

    /// The words of a `Sum`, `Min` or `Max` that has seen one number. All zeros means that it has seen none.
    pub fn start(self, number: i128) -> [u64; MAX_WIDTH] {
        [number as u64, (number >> 64) as u64, if self == Self::Sum { (number >> 127) as u64 } else { 1 }]
    }

    /// The number in a `Sum`, `Min` or `Max`; `None` if there is none, or it is beyond an i128.
    pub fn number(self, words: &[u64]) -> Option<i128> {
        Some(wide(words)).filter(|number| self.start(*number)[2] == words[2])
    }

    #[inline]
    pub fn combine(self, into: &mut [u64], from: &[u64]) {
        match self {
            Self::Count => into[0] = into[0].wrapping_add(from[0]),
            Self::Earliest => into[0] = (into[0] as i64).min(from[0] as i64) as u64,
            Self::Latest => into[0] = (into[0] as i64).max(from[0] as i64) as u64,
            Self::Carried => unreachable!("its value lies outside its words"),
            Self::FloatSum => into[0] = (f64::from_bits(into[0]) + f64::from_bits(from[0])).to_bits(),
            Self::Sum => {
                let (low, carry) = (wide(into) as u128).overflowing_add(wide(from) as u128);
                let high = into[2].wrapping_add(from[2]).wrapping_add(carry.into());
                into[..MAX_WIDTH].copy_from_slice(&[low as u64, (low >> 64) as u64, high]);
            }
            Self::Min | Self::Max => {
                let is_better = if self == Self::Min { wide(from) < wide(into) } else { wide(from) > wide(into) };
                if from[2] != 0 && (into[2] == 0 || is_better) {
                    into[..MAX_WIDTH].copy_from_slice(&from[..MAX_WIDTH]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Accumulator::{Min, Sum};

    #[test]
    fn a_sum_may_overflow_on_its_way() {
        let mut total = [0; 3];
        for (number, expected) in
            [(i128::MAX, Some(i128::MAX)), (i128::MAX, None), (-i128::MAX, Some(i128::MAX)), (i128::MIN, Some(-1))]
        {
            Sum.combine(&mut total, &Sum.start(number));
            assert_eq!(Sum.number(&total), expected);
        }
    }

    #[test]
    fn nothing_is_not_zero() {
        let mut least = [0; 3];
        assert_eq!(Min.number(&least), None);
        Min.combine(&mut least, &Min.start(5));
        Min.combine(&mut least, &[0; 3]);
        assert_eq!(Min.number(&least), Some(5));
    }
}
