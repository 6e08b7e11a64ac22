//! The windows of any aggregate. Each series is slid over all periods at once, and only the changes of its result are kept.

use super::super::results::{FAILED, Results};
use super::numbering::by_owner;
use super::{Series, Standing, Window};
use crate::aggregate::Single;
use crate::aggregate::window::Slider;
use crate::period::Period;
use crate::table::Column;
use crate::table::coded::Coded;

/// In place of a code, for a window without a state. No result has it.
const EMPTY: u32 = FAILED - 1;

struct Changes {
    first: Period,
    /// How many periods' changes have been applied.
    applied: usize,
    results: Results,
    /// The code of the result over no state.
    none: u32,
    /// By series, the code of its result in the period at hand.
    codes: Vec<u32>,
    /// By period after the first, each series whose result changes then, with its new code.
    later: Vec<Vec<(u32, u32)>>,
}

pub fn windows<'a>(series: Series<'_, 'a>, lengths: &[i32]) -> Vec<Box<dyn Window>> {
    let (call, (first, last), mut all) = (series.call, series.wanted, Vec::new());
    (series.states)(&mut |period, series, state| all.push((series, period, *state)));
    let (order, bounds) = by_owner(series.count, all.iter().zip(0..).map(|((series, ..), at)| (*series, at)));
    let changes = |_| {
        let mut results = Results::new(call.of);
        let (none, later) =
            (results.code(call.finish_single(&Single::default())), vec![vec![]; (last - first) as usize]);
        Changes { first, applied: 0, results, none, codes: vec![EMPTY; series.count], later }
    };
    let (mut windows, mut slider, mut states) =
        (Vec::from_iter(lengths.iter().map(changes)), Slider::new(call), vec![]);
    for (series, bounds) in (0..).zip(bounds.windows(2)) {
        states.clear();
        states.extend(order[bounds[0]..bounds[1]].iter().map(|at: &u32| (all[*at as usize].1, all[*at as usize].2)));
        for (Changes { results, codes, later, .. }, length) in windows.iter_mut().zip(lengths) {
            let mut previous = EMPTY;
            slider.slide(&states, *length, (first, last), |period, result| {
                let code = result.map_or(EMPTY, |result| results.code(result));
                match usize::try_from(period - first - 1) {
                    _ if code == std::mem::replace(&mut previous, code) => {}
                    Ok(after) => later[after].push((series, code)),
                    Err(_) => codes[series as usize] = code,
                }
            });
        }
    }
    windows.into_iter().map(|window| Box::new(window) as _).collect()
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
