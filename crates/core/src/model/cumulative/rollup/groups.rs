//! Numbers the groups of a batch's rows.

use std::borrow::Cow;

use arrow_buffer::BooleanBuffer;

use crate::table::coded::Coded;

/// With no more combinations of codes than this, each has its own number, whether or not it occurs.
const FEW: usize = 1024;

pub struct Groups {
    /// A row that `where` leaves out comes after the last group.
    pub by_row: Vec<u32>,
    /// By group, its count of rows; and then that of the others.
    pub sizes: Vec<u64>,
}

impl Groups {
    pub fn count(&self) -> usize {
        self.sizes.len() - 1
    }

    /// Each group that has rows, with the first.
    pub fn examples(&self) -> Vec<(usize, usize)> {
        let mut is_due = Vec::from_iter(self.sizes[..self.count()].iter().map(|size| *size > 0).chain([false]));
        let due = is_due.iter().filter(|is_due| **is_due).count();
        let groups = self.by_row.iter().map(|group| *group as usize).zip(0..);
        groups.filter(|(group, _)| is_due[*group] && std::mem::take(&mut is_due[*group])).take(due).collect()
    }
}

pub fn of<'a>(rows: usize, columns: impl Iterator<Item = Cow<'a, Coded>>, passes: Option<BooleanBuffer>) -> Groups {
    // Each row's combination of codes so far. They lie below `count`, with gaps.
    let (mut by_row, mut count) = (vec![0_u32; rows], 1);
    for column in columns {
        let (pairs, radix) = (by_row.iter_mut().zip(&column.codes), column.values.len());
        if count * radix <= 4 * rows {
            pairs.for_each(|(combination, code)| *combination = *combination * radix as u32 + code);
            count *= radix;
            continue;
        }
        let mut numbers = hashbrown::HashMap::with_hasher(foldhash::fast::RandomState::default());
        for (combination, code) in pairs {
            let next = numbers.len() as u32;
            *combination = *numbers.entry((*combination, *code)).or_insert(next);
        }
        count = numbers.len();
    }
    passes.inspect(|passes| (!passes).set_indices().for_each(|row| by_row[row] = count as u32));
    let mut sizes = vec![0; count + 1];
    by_row.iter().for_each(|group| sizes[*group as usize] += 1);
    if count > FEW {
        let mut next = 0;
        let numbers = Vec::from_iter(sizes.iter().map(|size| (next, next += u32::from(*size > 0)).0));
        by_row.iter_mut().for_each(|group| *group = numbers[*group as usize]);
        sizes = sizes[..count].iter().filter(|size| **size > 0).chain([&sizes[count]]).copied().collect();
    }
    Groups { by_row, sizes }
}
