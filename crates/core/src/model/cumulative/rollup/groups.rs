//! Numbers the groups of a batch's rows.

use std::borrow::Cow;

use crate::table::coded::Coded;

/// In place of a group, for a row that `where` leaves out.
pub const NONE: u32 = u32::MAX;

pub struct Groups {
    pub by_row: Vec<u32>,
    /// By group, one of its rows.
    pub examples: Vec<usize>,
}

pub fn of<'a>(rows: usize, columns: impl Iterator<Item = Cow<'a, Coded>>, passes: Option<Vec<bool>>) -> Groups {
    // Each row's combination of codes so far. They lie below `count`, with gaps.
    let (mut combinations, mut count) = (vec![0_u32; rows], 1);
    for column in columns {
        let (pairs, radix) = (combinations.iter_mut().zip(&column.codes), column.values.len());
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
    // Those left out are one more combination, which spares the loop a branch that it would mispredict.
    for (combination, passes) in combinations.iter_mut().zip(passes.unwrap_or_default()) {
        *combination = if passes { *combination } else { count as u32 };
    }
    let (mut example_of, mut examples) = (vec![usize::MAX; count + 1], Vec::new());
    combinations.iter().enumerate().for_each(|(row, combination)| example_of[*combination as usize] = row);
    let number = |example: &usize| match *example {
        usize::MAX => NONE,
        example => (examples.len() as u32, examples.push(example)).0,
    };
    let groups = Vec::from_iter(example_of[..count].iter().map(number).chain([NONE]));
    combinations.iter_mut().for_each(|combination| *combination = groups[*combination as usize]);
    Groups { by_row: combinations, examples }
}
