//! Has the models that look a history up write the days again that its changes touch.

use dayroll_core::calendar::{Day, Instant};
use dayroll_core::model::history::dependent::Watched;
use dayroll_core::period::Period;
use dayroll_state::Manifest;
use dayroll_state::keyed::Outcome;

use crate::context::Context;

/// The lookups of this model by others that have closed a period.
pub fn watched<'c>(context: &'c Context, manifest: &Manifest, history: &str) -> Vec<Watched<'c>> {
    let all = context.dependents.iter().filter(|dependent| dependent.history == history);
    let watched = all.filter_map(|dependent| {
        let timeline = &manifest.models[&dependent.model].timeline;
        let closed = dependent.periods.first_from(timeline.publishable().next()?)..=timeline.closed_period?;
        Some(Watched::new(dependent, closed))
    });
    watched.collect()
}

/// A change makes days stale, as a late event does. An erasure has them written again however old they are.
pub fn note(context: &Context, manifest: &mut Manifest, history: &str, outcomes: &[Outcome]) {
    let (generation, erased_from) =
        (manifest.generation.next(), outcomes.iter().filter_map(|one| one.erased_from).min());
    for (at, watched @ Watched { dependent, .. }) in watched(context, manifest, history).iter().enumerate() {
        let (periods, timeline) = (&dependent.periods, &mut manifest.model_mut(&dependent.model).timeline);
        let mut touched = Vec::from_iter(outcomes.iter().filter_map(|one| one.touched.get(&at)).flatten());
        touched.sort_unstable();
        let mut unmarked = Period::MIN;
        for (first, last) in touched {
            let first = unmarked.max(*first);
            if first <= *last {
                timeline.restate_all(periods, first..=*last, generation);
                unmarked = *last + 1;
            }
        }
        let start = erased_from.map(|start| if dependent.extends_back { Instant(i64::MIN) } else { start });
        let Some(erased) = start.and_then(|start| watched.ending_in(start..Instant(i64::MAX))) else { continue };
        let days: Vec<Day> = timeline.publishable().filter(|day| *day >= periods.day_of(*erased.start())).collect();
        for table in &dependent.tables {
            manifest.invalidate(table, |partition| partition.day().is_some_and(|day| days.binary_search(&day).is_ok()));
        }
    }
}
