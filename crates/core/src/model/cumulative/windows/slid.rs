//! The windows of any aggregate, which merge and finish its states.

use super::changes::{Changes, EMPTY};
use super::numbering::by_owner;
use super::{Series, Window};
use crate::aggregate::window::Slider;

pub fn windows(series: Series<'_, '_>, lengths: &[i32]) -> Vec<Box<dyn Window>> {
    let mut all = Vec::with_capacity(series.size);
    (series.states)(&mut |period, series, state| all.push((series, period, *state)));
    let (order, bounds) = by_owner(series.count, all.iter().zip(0..).map(|((series, ..), at)| (*series, at)));
    let mut windows = Vec::from_iter(lengths.iter().map(|_| Changes::new(series)));
    let (mut slider, mut states) = (Slider::new(series.call), Vec::new());
    for (number, bounds) in (0..).zip(bounds.windows(2)) {
        states.clear();
        states.extend(order[bounds[0]..bounds[1]].iter().map(|at: &u32| (all[*at as usize].1, all[*at as usize].2)));
        for (changes, length) in windows.iter_mut().zip(lengths) {
            slider.slide(&states, *length, series.wanted, |period, result| {
                let code = result.map_or(EMPTY, |result| changes.results.code(result));
                changes.set(number, period, code);
            });
        }
    }
    windows.into_iter().map(|window| Box::new(window) as _).collect()
}
