//! A window whose results are worked out one series at a time, while that is in the processor's cache, over all periods.
//! Only their changes are kept, and a snapshot applies its own period's.

use super::super::results::{FAILED, Results};
use super::{Series, Standing, Window};
use crate::aggregate::Single;
use crate::period::Period;
use crate::table::Column;
use crate::table::coded::Coded;

/// In place of a code, for a window without a state. No result has it.
pub const EMPTY: u32 = FAILED - 1;

pub struct Changes {
    pub results: Results,
    first: Period,
    /// How many periods' changes have been applied.
    applied: usize,
    /// The code of the result over no state.
    none: u32,
    /// By series, the code of its result in the period at hand.
    codes: Vec<u32>,
    /// By period after the first, each series whose result changes then, with its new code.
    later: Vec<Vec<(u32, u32)>>,
    /// The last series that was given a result, with that.
    last: (u32, u32),
}

impl Changes {
    pub fn new(Series { call, count, wanted: (first, last), size, .. }: Series<'_, '_>) -> Self {
        let mut results = Results::new(call.of);
        let none = results.code(call.finish_single(&Single::default()));
        let periods = (last - first) as usize;
        let later = (0..periods).map(|_| Vec::with_capacity(count.min(2 * size / periods))).collect();
        Self { results, first, applied: 0, none, codes: vec![EMPTY; count], later, last: (0, EMPTY) }
    }

    /// Gives a series a result from a period on. Series ascend, and so do the periods of each.
    #[inline(always)]
    pub fn set(&mut self, series: u32, period: Period, code: u32) {
        let (last, previous) = std::mem::replace(&mut self.last, (series, code));
        match usize::try_from(period - self.first - 1) {
            _ if code == if last == series { previous } else { EMPTY } => {}
            Ok(after) => self.later[after].push((series, code)),
            Err(_) => self.codes[series as usize] = code,
        }
    }
}

impl Window for Changes {
    fn advance_to(&mut self, now: Period) {
        let due = std::mem::replace(&mut self.applied, (now - self.first) as usize)..self.applied;
        let changes = self.later[due].iter_mut().flat_map(std::mem::take);
        changes.for_each(|(series, code)| self.codes[series as usize] = code);
    }

    fn may_have_failed(&self) -> bool {
        self.codes.contains(&FAILED)
    }

    fn standings(&self) -> Vec<Standing> {
        self.codes.iter().map(|code| Standing { has_states: *code != EMPTY, has_failed: *code == FAILED }).collect()
    }

    fn column(&self, series: &[u32]) -> Column {
        let code = |series: &u32| match self.codes.get(*series as usize) {
            None => Coded::NULL,
            Some(&EMPTY) => self.none,
            Some(code) => *code,
        };
        self.results.column(series.iter().map(code).collect())
    }
}
