//! Has the models that look a history up write the days again that its changes touch.

use dayroll_core::calendar::{Day, Instant};
use dayroll_core::model::history::dependent::Watched;
use dayroll_state::Manifest;
use dayroll_state::keyed::Outcome;

use crate::models::cumulative::Task;
use crate::{context::Context, operator::FollowUps};

/// The lookups of this model by others that have closed a period.
pub fn watched<'c>(context: &'c Context, manifest: &Manifest, history: &str) -> Vec<Watched<'c>> {
    let all = context.dependents.iter().filter(|dependent| dependent.history == history);
    let watched = all.filter_map(|dependent| {
        let timeline = &manifest.models.get(&dependent.model)?.timeline;
        let closed = dependent.periods.first_from(timeline.publishable().next()?)..=timeline.closed_period?;
        Some(Watched::new(dependent, closed))
    });
    watched.collect()
}

/// A change makes days stale, as a late event does. An erasure has them written again however old they are.
/// Only a model's shards know which keys its rows refer to. They are asked at once where an index tells, and else later.
pub fn note(context: &Context, manifest: &mut Manifest, history: &str, outcomes: &[Outcome]) -> FollowUps {
    let mut follow_ups = Vec::new();
    let (generation, erased_from) =
        (manifest.generation.next(), outcomes.iter().filter_map(|one| one.erased_from).min());
    for (at, watched @ Watched { dependent, .. }) in watched(context, manifest, history).iter().enumerate() {
        let (periods, timeline) = (&dependent.periods, &mut manifest.model_mut(&dependent.model).timeline);
        let touched = outcomes.iter().filter_map(|one| one.touched.get(&at)).flatten();
        timeline.restate_all(periods, touched.map(|(first, last)| (*first, *last)).collect(), generation);
        let keys = Vec::from_iter(outcomes.iter().filter_map(|one| one.touched_keys.get(&at)).flatten().cloned());
        if !dependent.is_on_key {
            timeline.suspect(periods, dependent.lookup, &keys, generation);
        } else if !keys.is_empty() {
            follow_ups.push((dependent.model.clone(), serde_json::json!(Task::FindRows(keys))));
        }
        let start = erased_from.map(|start| if dependent.extends_back { Instant(i64::MIN) } else { start });
        let Some(erased) = start.and_then(|start| watched.ending_in(start..Instant(i64::MAX))) else { continue };
        let days: Vec<Day> = timeline.publishable().filter(|day| *day >= periods.day_of(*erased.start())).collect();
        for table in &dependent.tables {
            manifest.invalidate(table, |partition| partition.day().is_some_and(|day| days.binary_search(&day).is_ok()));
        }
    }
    follow_ups
}
