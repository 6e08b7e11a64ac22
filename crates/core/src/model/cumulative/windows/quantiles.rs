//! The windows of a percentile. Each series has a count for each bin that it ever has, and a cursor at its last result.

use std::rc::Rc;

use super::super::results::Results;
use super::numbering::Numbering;
use super::{Series, Standing, Steps, Window};
use crate::aggregate::entries;
use crate::aggregate::percentile::{bin_and_count, middle_of, rank_of};
use crate::period::Period;
use crate::table::Column;
use crate::table::coded::Coded;
use crate::value::{Type, Value};

struct Step {
    series: u32,
    /// Among the bins of all series.
    bin: u32,
    count: u64,
}

/// What all windows of a metric have alike.
struct Bins {
    steps: Steps<Step>,
    /// By bin, the code of its middle.
    codes: Vec<u32>,
    results: Results,
}

#[derive(Clone, Copy)]
struct Cursor {
    /// That of the last result. The next lies near it.
    bin: u32,
    /// The counts in the series' bins before that one, and in all.
    below: u64,
    total: u64,
}

struct Quantiles {
    quantile: f64,
    length: i32,
    now: Option<Period>,
    bins: Rc<Bins>,
    /// By bin.
    counts: Vec<u64>,
    /// By series.
    cursors: Vec<Cursor>,
}

pub fn windows(series: Series<'_, '_>, lengths: &[i32]) -> Vec<Box<dyn Window>> {
    let mut steps = Steps::new(series);
    (series.states)(&mut |period, series, state| {
        for (bin, count) in entries::iter(state.bytes).map(bin_and_count) {
            steps.push(period, Step { series, bin: bin as u32, count });
        }
    });
    let pairs = steps.lists.iter().flatten().map(|step| (step.series, step.bin)).collect();
    let numbering = Numbering::new(series.count, pairs);
    steps.lists.iter_mut().flatten().zip(&numbering.by_pair).for_each(|(step, number)| step.bin = *number);
    let (mut results, mut known) =
        (Results::new(Type::Float), hashbrown::HashMap::<_, _, foldhash::fast::RandomState>::default());
    let code =
        |bin: &u32| *known.entry(*bin).or_insert_with(|| results.code(Some(Value::Float(middle_of(*bin as i32)))));
    let codes = Vec::from_iter(numbering.keys.iter().map(code));
    let start = |series| Cursor { bin: numbering.of_owner(series).start as u32, below: 0, total: 0 };
    let (quantile, bins) = (series.call.parameter, Rc::new(Bins { steps, codes, results }));
    let window = |length: &i32| -> Box<dyn Window> {
        let (counts, cursors) = (vec![0; bins.codes.len()], (0..series.count).map(start).collect());
        Box::new(Quantiles { quantile, length: *length, now: None, bins: bins.clone(), counts, cursors })
    };
    lengths.iter().map(window).collect()
}

impl Window for Quantiles {
    fn advance_to(&mut self, now: Period) {
        let Self { quantile, bins, counts, cursors, .. } = self;
        let [entering, leaving] = bins.steps.moving(self.length, self.now.replace(now), now);
        let mut change = |step: &Step, by: u64| {
            let (cursor, count) = (&mut cursors[step.series as usize], &mut counts[step.bin as usize]);
            (*count, cursor.total) = (count.wrapping_add(by), cursor.total.wrapping_add(by));
            cursor.below = cursor.below.wrapping_add(by * u64::from(step.bin < cursor.bin));
        };
        entering.iter().flatten().for_each(|step| change(step, step.count));
        leaving.iter().flatten().for_each(|step| change(step, step.count.wrapping_neg()));
        for Cursor { bin, below, total } in cursors.iter_mut().filter(|cursor| cursor.total > 0) {
            let rank = rank_of(*quantile, *total);
            while *below > rank {
                *bin -= 1;
                *below -= counts[*bin as usize];
            }
            while *below + counts[*bin as usize] <= rank {
                (*bin, *below) = (*bin + 1, *below + counts[*bin as usize]);
            }
        }
    }

    fn may_have_failed(&self) -> bool {
        false
    }

    fn standings(&self) -> Vec<Standing> {
        self.cursors.iter().map(|cursor| Standing { has_states: cursor.total > 0, has_failed: false }).collect()
    }

    fn column(&self, series: &[u32]) -> Column {
        let code = |series: &u32| {
            let cursor = self.cursors.get(*series as usize).filter(|cursor| cursor.total > 0);
            cursor.map_or(Coded::NULL, |cursor| self.bins.codes[cursor.bin as usize])
        };
        self.bins.results.column(series.iter().map(code).collect())
    }
}
