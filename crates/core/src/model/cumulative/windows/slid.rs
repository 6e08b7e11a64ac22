//! The windows of any aggregate, which merge and finish its states.

use super::super::results::Results;
use super::changes::{Changes, EMPTY};
use super::{Series, Window};
use crate::aggregate::window::Slider;

pub fn windows(series: Series<'_, '_>, lengths: &[i32]) -> Vec<Box<dyn Window>> {
    let mut windows = Vec::from_iter(lengths.iter().map(|_| (Changes::new(series), Results::new(series.call.of))));
    let mut slider = Slider::new(series.call);
    (series.each)(&mut |states| {
        for ((changes, results), length) in windows.iter_mut().zip(lengths) {
            slider.slide(states, *length, series.wanted, |period, result| {
                changes.set(period, result.map_or(EMPTY, |result| results.code(result)));
            });
        }
    });
    windows.into_iter().flat_map(|(changes, results)| Changes::windows(vec![changes], results, series.call)).collect()
}
