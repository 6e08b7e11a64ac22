//! Sorts things by the small number of their owner, by counting.

use std::ops::Range;

/// The items in the order of their owners and else as they were, with where each owner's start and the last one's end.
pub fn by_owner<T: Copy + Default>(
    owners: usize,
    items: impl Iterator<Item = (u32, T)> + Clone,
) -> (Vec<T>, Vec<usize>) {
    let mut starts = vec![0; owners + 2];
    items.clone().for_each(|(owner, _)| starts[owner as usize + 2] += 1);
    (2..starts.len()).for_each(|owner| starts[owner] += starts[owner - 1]);
    let mut sorted = vec![T::default(); starts.pop().unwrap_or(0)];
    for (owner, item) in items {
        let next = &mut starts[owner as usize + 1];
        sorted[*next] = item;
        *next += 1;
    }
    (sorted, starts)
}

/// Gives each distinct pair of an owner and a key a number. The numbers ascend as the pairs do.
pub struct Numbering {
    /// In the order that the pairs came.
    pub by_pair: Vec<u32>,
    /// By number.
    pub keys: Vec<u32>,
    /// By owner, its first number; and then their count.
    starts: Vec<u32>,
}

impl Numbering {
    pub fn new(owners: usize, pairs: Vec<(u32, u32)>) -> Self {
        let with_index = pairs.iter().zip(0..).map(|((owner, key), index)| (*owner, u64::from(*key) << 32 | index));
        let (mut sorted, bounds) = by_owner(owners, with_index);
        drop(pairs);
        let (mut by_pair, mut keys, mut starts) = (vec![0; sorted.len()], vec![0; sorted.len()], vec![0]);
        let mut count = 0;
        for bounds in bounds.windows(2) {
            let (own, mut last) = (&mut sorted[bounds[0]..bounds[1]], u64::MAX);
            own.sort_unstable();
            for both in own.iter() {
                count += usize::from(both >> 32 != std::mem::replace(&mut last, both >> 32));
                (keys[count - 1], by_pair[*both as u32 as usize]) = (last as u32, count as u32 - 1);
            }
            starts.push(count as u32);
        }
        keys.truncate(count);
        keys.shrink_to_fit();
        Self { by_pair, keys, starts }
    }

    /// The numbers of its pairs.
    #[inline]
    pub fn of_owner(&self, owner: usize) -> Range<usize> {
        self.starts[owner] as usize..self.starts[owner + 1] as usize
    }
}
