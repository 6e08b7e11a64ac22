//! A window whose results are worked out one series at a time, while that is in the processor's cache, over all periods.
//! Only their changes are kept, and a snapshot applies its own period's.

use std::rc::Rc;

use super::super::results::{FAILED, Results};
use super::{Series, Window};
use crate::aggregate::{Call, Single};
use crate::period::Period;
use crate::table::Column;
use crate::table::coded::Coded;

/// In place of a code, for a window without a state. No result has it.
pub const EMPTY: u32 = FAILED - 1;

pub struct Changes {
    first: Period,
    /// By series, the code of its result in the period at hand.
    codes: Vec<u32>,
    /// By period after the first, each series whose result changes then, with its new code.
    later: Vec<Vec<(u32, u32)>>,
    /// The last code of the last series.
    last: u32,
}

impl Changes {
    pub fn new(Series { rows, wanted: (first, last), size, .. }: Series<'_, '_>) -> Self {
        let periods = (last - first) as usize;
        let later = (0..periods).map(|_| Vec::with_capacity(rows.min(size * 3 / 2 / periods))).collect();
        Self { first, codes: Vec::with_capacity(rows), later, last: EMPTY }
    }

    /// Gives a series a result from a period on. The first period starts the next series, and the others ascend.
    #[inline(always)]
    pub fn set(&mut self, period: Period, code: u32) {
        let is_same = code == std::mem::replace(&mut self.last, code);
        let Ok(after) = usize::try_from(period - self.first - 1) else { return self.codes.push(code) };
        // It has no branch, since there is no telling whether a result will change.
        let changes = &mut self.later[after];
        changes.push((self.codes.len() as u32 - 1, code));
        changes.truncate(changes.len() - usize::from(is_same));
    }

    /// The windows of some changes whose codes are those of the `results`.
    pub fn windows(all: Vec<Self>, mut results: Results, call: Call) -> impl Iterator<Item = Box<dyn Window>> {
        let (none, results) = (results.code(call.finish_single(&Single::default())), Rc::new(results));
        all.into_iter()
            .map(move |changes| Box::new(Applied { changes, results: results.clone(), none, periods: 0 }) as _)
    }
}

struct Applied {
    changes: Changes,
    results: Rc<Results>,
    /// The code of the result over no state.
    none: u32,
    /// How many periods' changes have been applied.
    periods: usize,
}

impl Window for Applied {
    fn advance_to(&mut self, now: Period) {
        let Changes { first, codes, later, .. } = &mut self.changes;
        let due = std::mem::replace(&mut self.periods, (now - *first) as usize)..self.periods;
        later[due].iter_mut().flat_map(std::mem::take).for_each(|(series, code)| codes[series as usize] = code);
    }

    fn failed(&self) -> Vec<u32> {
        let codes = &self.changes.codes;
        if codes.contains(&FAILED) {
            (0..).zip(codes).filter(|(_, code)| **code == FAILED).map(|(at, _)| at).collect()
        } else {
            Vec::new()
        }
    }

    fn have_states(&self) -> Vec<bool> {
        self.changes.codes.iter().map(|code| *code != EMPTY).collect()
    }

    fn column(&self, series: &[u32]) -> Column {
        let code = |series: &u32| {
            let code = self.changes.codes.get(*series as usize).copied().unwrap_or(Coded::NULL);
            std::hint::select_unpredictable(code == EMPTY, self.none, code)
        };
        self.results.column(series.iter().map(code).collect())
    }
}
