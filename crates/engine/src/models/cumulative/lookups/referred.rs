//! Finds the days on which a row refers to a key that a late change has touched. No other day is written again for it.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::Result;
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;
use rayon::prelude::*;

use super::super::days::{sum_up_before, timeline};
use super::super::shuffle::{Request, Shuffled, Step, gather, on_all_shards};
use super::super::snapshots::{Plan, Snapshots};
use super::super::view::{ModelView, PASS_PERIODS, first_to_read, passes};
use super::Received;
use crate::{checkpoint::Checkpointer, operator::View};

/// Leaves none of the `wanted` days unchecked. Returns whether any was.
pub fn check(state: &mut Checkpointer<'_>, model: &Cumulative, wanted: impl Fn(Day) -> bool) -> Result<bool> {
    if !timeline(&state.manifest, model).unchecked.days.keys().any(|day| wanted(*day)) {
        return Ok(false);
    }
    state.checkpoint()?;
    let (timeline, periods, mut referring) = (timeline(&state.manifest, model), &model.periods, BTreeSet::new());
    let days = timeline.publishable().filter(|day| timeline.unchecked.days.contains_key(day) && wanted(*day));
    let days = Vec::from_iter(days);
    for pass in passes(model, &days, PASS_PERIODS, |day| *day) {
        sum_up_before(state, model, first_to_read(model, pass[0]))?;
        let shuffled = gather(state, model, Request::for_days(model, pass[0], pass[pass.len() - 1], true))?;
        let step = Step::FindReferring(shuffled, pass.to_vec());
        referring.extend(on_all_shards::<BTreeSet<Day>>(state, model, step)?.into_iter().flatten());
    }
    state.manifest.model_mut(&model.name).timeline.confirm(periods, wanted, |day| referring.contains(&day));
    state.checkpoint().map(|()| true)
}

/// Those of the ascending days that have such a row in the shards that are here.
pub fn find(
    view: View<'_>,
    model: &Cumulative,
    (Shuffled { versions, aliases }, days): (&Shuffled, &[Day]),
    shuffle: &ShuffleFile,
) -> Result<BTreeSet<Day>> {
    let (stored, found) = (ModelView::new(view, model), Mutex::new(BTreeSet::new()));
    let plan = Plan {
        lookups: Some(Received::new(model, versions, shuffle)?),
        columns: Some(model.needs(BTreeSet::new())),
        aliases: aliases.as_ref().zip(Some(shuffle)),
    };
    let shares = stored.shares(&stored.periods_to_read(days[0], days[days.len() - 1]), &plan)?;
    shares.par_iter().with_max_len(1).try_for_each(|share| {
        let open = Vec::from_iter(days.iter().filter(|day| !found.lock().expect("no holder panics").contains(*day)));
        let Some((first, last)) = open.first().zip(open.last()) else { return Ok(()) };
        let key_series = stored.key_series(share, stored.periods_to_read(**first, **last), &plan)?;
        let mut snapshots = Snapshots::new(model, &plan, share, &key_series)?;
        for (day, period) in open
            .iter()
            .flat_map(|day| stored.timeline.closed_under(&model.periods, **day).map(|period| (**day, period)))
        {
            view.context.stop.interrupt()?;
            let (rows, mut lookups) = (snapshots.joined(period), model.lookups.iter().enumerate());
            if lookups.any(|(at, lookup)| lookup.refers_to(&rows, &stored.timeline.unchecked.keys(at, period))) {
                found.lock().expect("no holder panics").insert(day);
            }
        }
        anyhow::Ok(())
    })?;
    Ok(found.into_inner().expect("no holder panics"))
}
