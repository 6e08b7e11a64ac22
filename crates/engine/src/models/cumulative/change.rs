//! Brings a cumulative model's state to a definition that needs no source.

use anyhow::{Result, ensure};
use dayroll_core::calendar::Day;
use dayroll_core::error::{quoted, suggest, usage};
use dayroll_core::model::cumulative::coverage::MetricCoverage;
use dayroll_core::model::cumulative::{Cumulative, Metric, TableKind, counter_name, rollup_setting};
use dayroll_core::model::definition::{Cost, Definition, Difference, METRIC, remedy};
use dayroll_core::period::Period;
use dayroll_state::manifest::{Lane, ModelState};

use super::days::{Task, invalidate_days};
use crate::{checkpoint::Checkpointer, context::Context, lanes, model::Model};

/// The first period of which nothing has been read, so that a metric added now has all its events.
pub fn first_unread(context: &Context, model: &Cumulative, state: &ModelState) -> Option<Period> {
    let now = model.periods.of(context.clock.now());
    let last_day = state.timeline.days.range(..=model.periods.day_of(now)).next_back();
    let last_read = last_day.and_then(|(_, log)| log.last).map(|last| last.min(now));
    last_read.max(state.import.as_ref().map(|import| import.through)).map(|last| last + 1)
}

/// A compacted base knows when a metric occurred only under its exact name and words.
pub fn check_respelled(context: &Context, model: &Cumulative, state: &ModelState) -> Result<()> {
    let (old, new) = (&state.definition, model.new_state(context).definition);
    let is_tracked = |metric: &Metric| metric.outputs.is_some() || !metric.is_stored() || metric.gives_occurrences();
    if state.timeline.coverage.aggregates_from.is_none() || !model.declared().any(is_tracked) {
        return Ok(());
    }
    let differences = old.differences_to(&new);
    let is_respelled = |setting: &&String| {
        let [was, is] = [old, &new].map(|side| side.additive.get(*setting).or(side.shown.get(*setting)));
        was.zip(is).is_some_and(|(was, is)| was.split(", in ").next() != is.split(", in ").next())
            && (old.additive.contains_key(*setting)
                || !differences.iter().any(|one| one.description.starts_with(*setting)))
    };
    let settings = old.additive.keys().chain(old.shown.keys()).filter(|setting| setting.starts_with(METRIC));
    let renamed = old.renamed_metrics(&new).first().map(|(name, _)| format!("{METRIC}{name}"));
    let found = renamed.or(settings.into_iter().find(is_respelled).cloned());
    ensure!(
        found.is_none(),
        "model {}: {} has another name or other words, under which the days that were dropped or imported would lose \
         its dates and streaks\n  {}",
        model.name,
        found.unwrap_or_default(),
        remedy([&model.name[..]])
    );
    Ok(())
}

fn rename(old: &mut Definition, stored: &mut ModelState, was: &str, is: &str) {
    for (was, is) in [(was.to_owned(), is.to_owned()), (counter_name(was), counter_name(is))] {
        old.state_order.iter_mut().filter(|name| **name == was).for_each(|name| name.clone_from(&is));
        let coverage = &mut stored.timeline.coverage.metrics;
        let known = coverage.remove(&was);
        coverage.extend(known.map(|known| (is, known)));
    }
}

/// The state then gives up the old values of such a metric, and starts it as a new one.
pub fn forget_changed(
    context: &Context,
    model: &Cumulative,
    stored: &mut ModelState,
    metrics: &[String],
) -> Result<()> {
    let names = || model.declared().filter(|metric| metric.is_stored()).map(|metric| metric.name.as_str());
    let differences = stored.definition.differences_to(&model.new_state(context).definition);
    for name in metrics {
        let unknown = || {
            usage(format!(
                "{} has no metric {} that reads events; {}",
                model.name,
                quoted(name),
                suggest(name, names())
            ))
        };
        ensure!(names().any(|own| own == name), unknown());
        let setting = format!("{METRIC}{name}");
        let is_its_own =
            |one: &Difference| one.description.strip_prefix(&setting).is_some_and(|rest| rest.starts_with(": was"));
        if differences.iter().any(|one| one.cost == Cost::MetricReplay && is_its_own(one)) {
            let Definition { additive, state_order, .. } = &mut stored.definition;
            additive.remove(&setting);
            // No metric has an empty name.
            state_order.iter_mut().filter(|own| *own == name || **own == counter_name(name)).for_each(String::clear);
        }
    }
    Ok(())
}

/// Files that a release has read may have events of any day.
fn start_file_days(state: &mut Checkpointer<'_>, model: &Cumulative) {
    for source in model.inputs.sources().into_iter().map(|at| &state.flow.sources[at]) {
        let manifest = &mut state.manifest;
        if source.connection.is_files() && !manifest.models[&model.name].file_days.contains_key(&source.name) {
            let marks = manifest.sources.get(&source.name).into_iter().flat_map(|own| own.position.files.marks());
            let unknown = marks.filter(|mark| mark.lines > 0).map(|mark| (mark.serial, (Day::MIN, Day::MAX))).collect();
            manifest.model_mut(&model.name).file_days.insert(source.name.clone(), unknown);
        }
    }
}

/// Sets a copy of the state aside, so that a slip can be undone.
fn keep_former(state: &mut Checkpointer<'_>, model: &Cumulative, definition: Definition) -> Result<()> {
    lanes::discard_former(state, &model.name)?;
    let id = state.manifest.free_ids().next().expect("there are more ids than models");
    state.submit(&model.name, Task::CopyTo(id));
    let former = ModelState { id, definition, ..state.manifest.models[&model.name].clone() };
    let (sources, models) = (state.manifest.sources.clone(), [(lanes::former(&model.name), former)].into());
    state.manifest.lanes.push(Lane { sources, models, ..Lane::default() });
    Ok(())
}

/// The manifest has the new definition already.
pub fn adopt(state: &mut Checkpointer<'_>, model: &Cumulative, mut old: Definition) -> Result<()> {
    start_file_days(state, model);
    let differences = old.differences_to(&state.manifest.models[&model.name].definition);
    if state.is_current() && differences.iter().any(|one| one.cost == Cost::Removal) {
        keep_former(state, model, old.clone())?;
    }
    let stored = state.manifest.model_mut(&model.name);
    if old == stored.definition {
        return Ok(());
    }
    let (before, new) = (old.clone(), stored.definition.clone());
    before.renamed_metrics(&new).into_iter().for_each(|(was, is)| rename(&mut old, stored, was, is));
    let first = first_unread(state.flow, model, stored);
    let coverage = &mut stored.timeline.coverage.metrics;
    coverage.retain(|name, _| old.state_order.contains(name) && new.state_order.contains(name));
    let added = model.stored().filter(|metric| !old.state_order.contains(&metric.name));
    coverage.extend(added.filter_map(|metric| Some((metric.name.clone(), MetricCoverage::from(first?)))));
    stored.timeline.summed_until = None;

    let any = |is_meant: &dyn Fn(&str) -> bool| differences.iter().any(|one| is_meant(&one.description));
    let is_reshaped = before.state_order != new.state_order;
    let metrics_differ = is_reshaped || any(&|text| text.starts_with(METRIC) || text.starts_with("order of metrics"));
    let rows_differ = is_reshaped || any(&|text| !text.starts_with(&rollup_setting("")));
    let has_changed = |kind, _| match kind {
        TableKind::Snapshot => rows_differ,
        TableKind::Rollup(at) => {
            rows_differ || any(&|text| text.starts_with(&(rollup_setting(&model.rollups[at].table) + ":")))
        }
        TableKind::Daily | TableKind::Summary => metrics_differ,
        TableKind::Retention => false,
    };
    invalidate_days(&mut state.manifest, model, has_changed);
    metrics_differ.then(|| state.submit(&model.name, Task::Reshape(old)));
    Ok(())
}
