//! One key's row of a snapshot.

use anyhow::{Result, ensure};
use dayroll_core::calendar::Day;
use dayroll_core::error::{not_found, usage};
use dayroll_core::model::cumulative::keys::KeyScratch;
use dayroll_core::model::cumulative::lookup::Join;
use dayroll_core::model::cumulative::timeline::Timeline;
use dayroll_core::model::cumulative::{Cumulative, Renderer, SNAPSHOT_DATE};
use dayroll_core::model::key::Key;
use dayroll_core::model::parse_key;
use dayroll_core::period::Period;
use dayroll_core::table::{JsonRow, Partition};

use super::days::{timeline, why_not_before};
use super::view::aggregates;
use super::{lookups, select};
use crate::model::{AsOf, Model};
use crate::operator::View;

fn period(View { context, manifest, .. }: View<'_>, model: &Cumulative, as_of: AsOf) -> Result<Period> {
    let (timeline, periods, now, today) =
        (timeline(manifest, model), &model.periods, context.clock.now(), context.today());
    let period = match as_of {
        AsOf::LastClosed => timeline
            .closed_period
            .ok_or_else(|| not_found(format!("no day is closed yet; for the row so far, give --date {today}")))?,
        AsOf::Now => periods.of(now),
        AsOf::EndOf(day) if day > today => return Err(not_found(format!("{day} has not begun"))),
        AsOf::EndOf(day) => periods.last_through(day).min(periods.of(now)),
    };
    let day = periods.day_of(period);
    // The day of an import is in the state, though it is not published.
    let is_dropped = |oldest: &Day| day < *oldest && Some(period) != timeline.closed_period;
    if let Some(oldest) = timeline.renders_from.filter(is_dropped) {
        let why = why_not_before(oldest, context, manifest, model);
        return Err(not_found(format!("{day} is not in the state: {why}")));
    }
    ensure!(!timeline.kept.contains(&day), not_found(format!("a forced replay left {day} in the sinks only")));
    Ok(period)
}

pub fn snapshot_row(view: View<'_>, model: &Cumulative, key: &[String], as_of: AsOf) -> Result<Vec<JsonRow>> {
    let (period, timeline, mut scratch) =
        (period(view, model, as_of)?, timeline(view.manifest, model), KeyScratch::default());
    let values = parse_key(&Vec::from_iter(model.key.fields()), key, &view.context.calendar).map_err(usage)?;
    let key = model.key.key(values.iter(), &mut scratch).map_err(usage)?;
    let key = key.ok_or_else(|| usage("the key is empty, or among `non_keys`"))?;
    let day = model.periods.day_of(period);
    if day < timeline.counts_from() {
        return Ok(Vec::new());
    }
    let periods = period - (model.reach() - 1)..=period;
    // The running sum has only what the stored definition shows, and the state may not have taken in a new one yet.
    let is_changed =
        |_: &Period| view.manifest.models[&model.name].definition != model.new_state(view.context).definition;
    let unsummed =
        timeline.summed_until.filter(is_changed).map(|_| Timeline { summed_until: None, ..timeline.clone() });
    let timeline = unsummed.as_ref().unwrap_or(timeline);
    let stored = aggregates(view, model);
    let series_of = |key: Key<'_>| {
        let place = key.place(view.shards.count());
        let received = model.alias.map(|_| stored.receive_for(key, stored.reading(timeline, &periods))).transpose()?;
        stored.key_series(
            timeline,
            (&(place..=place), 1, |other: Key<'_>| other == key),
            periods.clone(),
            received.as_ref(),
        )
    };
    let mut key_series = series_of(key)?;
    if model.alias.is_some()
        && key_series.firsts.is_empty()
        && let Some(link) = stored.link_of(key)?.get(key)
    {
        key_series = series_of(link.key)?;
    }
    let (mut snapshot, mut cells) = (Renderer::new(model, &key_series).snapshot(period), Vec::new());
    if snapshot.rows == 0 {
        return Ok(Vec::new());
    }
    for lookup in &model.lookups {
        let key = lookup.key_in(&snapshot, 0, &mut cells).then_some(&cells[..]);
        Join::new(lookup, false, 1).append(
            &lookups::of_key(view, model, lookup, key, period)?,
            &mut snapshot,
            &[0],
            period,
        );
    }
    let batch = model.select().publish_from(select::evaluate(model, snapshot, day, None)?);
    Ok(batch.to_json(&model.published_fields(), Some(SNAPSHOT_DATE), Partition::Day(day)))
}
