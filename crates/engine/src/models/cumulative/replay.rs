//! What a replay takes over from the state that it replaces, since the source cannot give it again.

use anyhow::{Result, ensure};
use dayroll_connectors::source::SourceConfig;
use dayroll_connectors::source::shortfall::{PerDay, Shortfall};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::coverage::MetricCoverage;
use dayroll_core::model::cumulative::lookup::Lookup;
use dayroll_core::model::cumulative::{Cumulative, Extra, Output};
use dayroll_core::model::definition::Definition;
use dayroll_core::period::{Period, Periods};
use dayroll_state::manifest::ModelState;
use dayroll_state::period_aggregates::PeriodAggregates;

use super::days::Task;
use super::handover::{Step, Tally};
use crate::models::kept_days::Days;
use crate::{
    checkpoint::Checkpointer,
    executor::{Maintenance, ReplacedShards},
    model::Replaced,
};

/// `begin` stays. What a snapshot gave is in no sink, and of no use under another definition.
pub fn inherit(name: &str, old: &ModelState, new: &mut ModelState, can_read_on: bool) -> Result<()> {
    let is_from_snapshot = old.import.as_ref().is_some_and(|import| import.is_snapshot);
    ensure!(
        !is_from_snapshot || old.definition.stores_like(&new.definition) || can_read_on,
        "{name} was imported from a snapshot, which a replay with this change would lose. The state is as it was.\n  \
         Import its last published day into a new state instead."
    );
    new.timeline.begin = old.timeline.begin;
    Ok(())
}

pub fn take_over(state: &mut Checkpointer<'_>, model: &Cumulative, old: &Replaced<'_>) -> Result<Vec<String>> {
    let Some(before) = old.manifest.models.get(&model.name) else { return Ok(Vec::new()) };
    let mut lines = keep_lacking_days(state, model, old)?;
    let has_lost = |lookup: &&Lookup| old.shortfalls[lookup.source()].as_ref().is_some_and(Shortfall::has_lost);
    for lookup in model.lookups.iter().filter(has_lost) {
        let columns = Vec::from_iter(lookup.columns.iter().map(|(field, _)| field.name.as_str())).join(", ");
        lines.push(format!(
            "{}: lost: the looked-up {columns} will follow only the versions that the source of {} still gives",
            model.name, lookup.model.name
        ));
    }
    if let Some(closed) = before.timeline.closed_period {
        let end = Periods::new(before.timeline.grain, state.flow.calendar).end_of(closed);
        state.manifest.model_mut(&model.name).timeline.close(&model.periods, model.periods.of(end) - 1);
    }
    Ok(lines)
}

/// Whether a record counts for the same day under both.
fn counts_alike(old: &Definition, new: &Definition) -> bool {
    let mut keys = old.fixed.keys().chain(new.fixed.keys());
    keys.all(|key| key == "forget_after" || old.fixed.get(key) == new.fixed.get(key))
}

/// What several sources lack, as if they were one. Each comes with its share of the model's records. The state does not
/// know which days a source's records are of, so those that it still has are taken to be the model's last.
fn join<'a>(shortfalls: impl Iterator<Item = (&'a Shortfall, f64)>, before: &PerDay) -> Shortfall {
    let (mut joined, all) = (Shortfall::default(), before.values().sum::<u64>().max(1) as f64);
    for (own, share) in shortfalls {
        joined.corrected.extend(own.corrected.iter().cloned());
        if own.has_lost() {
            let undated = if own.undated_share > 0.0 { 1.0 - (1.0 - own.undated_share) * share.min(1.0) } else { 0.0 };
            let reached = own.reach(before)[0].map_or(0, |last| before.range(..=last).map(|(_, count)| count).sum());
            joined.undated_share = joined.undated_share.max(undated).max(reached as f64 / all).max(f64::MIN_POSITIVE);
        }
    }
    joined
}

fn carry_out(state: &mut Checkpointer<'_>, model: &Cumulative, replaced: &Replaced<'_>, step: Step) -> Result<Tally> {
    let [new, old] = [&state.manifest, replaced.latest].map(|manifest| &manifest.models[&model.name]);
    let (operator, task) = (state.flow.index_of(&model.name), |step| serde_json::json!(Task::TakeOver(old.id, step)));
    let task = match &replaced.shards {
        ReplacedShards::Shared => Maintenance::Model(operator, task(step)),
        ReplacedShards::Stored(entry) => {
            ensure!(
                entry.shards.len() == state.manifest.snapshots.len(),
                "days must be kept from a state of {} shards, and `state.shards` has changed. The state is as it was\n  \
                 Replay with that number, and change it afterwards.",
                entry.shards.len()
            );
            Maintenance::TakeOver(operator, task(step), entry.clone())
        }
        ReplacedShards::Here(shards) => {
            let own = PeriodAggregates { shards: state.executor.shards()?, model, id: new.id };
            return step.run((own, &new.timeline), (PeriodAggregates { shards, model, id: old.id }, &old.timeline));
        }
    };
    Ok(state.ask(task)?.into_iter().reduce(Tally::and).unwrap_or_default())
}

/// Where the definition is the same, the old rows of a lacking day take the place of the new. Otherwise they cannot
/// be used, and the day's published partitions are left as they are. Returns the lines that say so.
fn keep_lacking_days(state: &mut Checkpointer<'_>, model: &Cumulative, replaced: &Replaced<'_>) -> Result<Vec<String>> {
    let with_shortfall = |source: usize| Some((&state.flow.sources[source], replaced.shortfalls[source].as_ref()?));
    let shortfalls = Vec::from_iter(model.inputs.sources().into_iter().filter_map(with_shortfall));
    if shortfalls.is_empty() {
        return Ok(Vec::new());
    }
    let (is_files, mut grown) = (shortfalls.iter().all(|(source, _)| source.connection.is_files()), Vec::new());
    let [stored, old] = [replaced.manifest, replaced.latest].map(|old| &old.models[&model.name]);
    let new = &state.manifest.models[&model.name];
    let [published, before, now] = [stored, old, new]
        .map(|state| state.timeline.days.iter().map(|(day, log)| (*day, log.records)).collect::<PerDay>());
    let share_of = |source: &SourceConfig| {
        replaced.latest.sources.get(&source.name).map_or(0, |own| own.records) as f64 / old.counts.read.max(1) as f64
    };
    let shortfall = match model.inputs.sources().len() {
        1 => shortfalls[0].1,
        _ => &join(shortfalls.iter().map(|(source, shortfall)| (*shortfall, share_of(source))), &before),
    };
    if !shortfall.has_lost() {
        return Ok(describe(model, &Days { before, now, ..Days::default() }, &grown, replaced.is_caught_up));
    }
    let mut lacking = shortfall.lacking_days(&before, &now, counts_alike(&old.definition, &new.definition));
    let mut days = Days { kept: old.timeline.kept.clone(), before, now, ..Days::default() };
    let is_stored_alike = old.definition.stores_like(&new.definition);
    if is_stored_alike {
        // Unread files with just as many records, of just the same keys, are the lost ones under other names.
        let even =
            Vec::from_iter(lacking.iter().copied().filter(|day| is_files && published.get(day) == days.now.get(day)));
        let more_rows = carry_out(state, model, replaced, Step::CompareRows(even.clone()))?.more_rows;
        for (day, _) in even.iter().zip(more_rows).filter(|(_, more)| *more == 0) {
            days.before.extend(published.get(day).map(|records| (*day, *records)));
            lacking.remove(day);
        }
        grown = lacking.iter().copied().filter(|day| is_files && days.before.get(day) > published.get(day)).collect();
        // Counts of records cannot tell whether the source has these whole: they were imported, or dropped since.
        let settled = old.timeline.accepts_from.map(|oldest| model.periods.first_from(oldest) - 1);
        let settled = settled.max(old.import.as_ref().map(|import| import.through));
        let is_settled = |day: &&Day| Some(model.periods.first_from(**day)) <= settled;
        lacking.extend(days.before.keys().chain(days.now.keys()).filter(is_settled));
        if !lacking.is_empty() || settled.is_some() {
            let taken = Vec::from_iter(lacking.iter().copied());
            carry_out(state, model, replaced, Step::CopyDays(taken.clone()))?;
            note_taken(state.manifest.model_mut(&model.name), old, (&model.periods, &taken), settled);
        }
        // A link that fails `where` is in no day's count.
        if model.alias.is_some() {
            let links = carry_out(state, model, replaced, Step::CopyLinks)?.links;
            state.manifest.model_mut(&model.name).links += links;
        }
        days.taken = lacking;
    } else if !lacking.is_empty() {
        // An idle day's rows come from the days before it, so it shares their fate.
        let (timeline, mut is_kept) = (&old.timeline, lacking.first() == days.before.keys().next());
        let closed = timeline.first_day().zip(timeline.closed_through).into_iter();
        for day in closed.flat_map(|(first, last)| first.through(last)).filter(|day| timeline.grain.starts_on(*day)) {
            is_kept = if days.before.contains_key(&day) { lacking.contains(&day) } else { is_kept };
            days.kept.extend(is_kept.then_some(day));
        }
    }
    let new = state.manifest.model_mut(&model.name);
    new.timeline.kept = days.kept.clone();
    let mut lines = describe(model, &days, &grown, replaced.is_caught_up);
    let (name, [had, has]) = (&model.name, [old.links.links, new.links.links]);
    lines.extend((model.alias.is_some() && had > 0).then(|| match is_stored_alike {
        true => format!("{name}: kept: the links of {had} aliases"),
        false => {
            format!("{name}: lost: links that the source no longer gives. The state has {had}, the source gives {has}")
        }
    }));
    Ok(lines)
}

/// The old state's `days` have taken the place of the new, with all that it has up to `settled`.
fn note_taken(new: &mut ModelState, old: &ModelState, (periods, days): (&Periods, &[Day]), settled: Option<Period>) {
    let ModelState { timeline, counts, import, .. } = new;
    days.iter().for_each(|day| timeline.replace_day(*day, &old.timeline, counts));
    (timeline.accepts_from, timeline.renders_from) = (old.timeline.accepts_from, old.timeline.renders_from);
    (timeline.coverage, *import) = (old.timeline.coverage.clone(), old.import.clone());
    // A metric that was added is known from where the source has it.
    let replayed_from =
        days.last().map(|day| periods.last_through(*day)).max(settled).map_or(Period::MIN, |last| last + 1);
    for MetricCoverage { aggregates_from, total_from } in timeline.coverage.metrics.values_mut() {
        (*aggregates_from, *total_from) = (replayed_from.min(*aggregates_from), replayed_from.min(*total_from));
    }
}

/// What depends on a key's whole life.
fn lifetime_columns(model: &Cumulative) -> Vec<String> {
    let extras = [Extra::FirstActive, Extra::LastActive].into_iter().filter(|extra| model.has(*extra));
    let mut all: Vec<String> = extras.map(|extra| extra.name().to_owned()).collect();
    let lifelong = [Output::Total, Output::Latest, Output::FirstDate, Output::LastDate, Output::Streak];
    let (attributes, others): (Vec<_>, Vec<_>) = model.declared().partition(|metric| metric.is_one_column());
    for metric in others.into_iter().chain(attributes) {
        let is_shown =
            |output: &Output| metric.gives(*output) || (*output == Output::Total && model.shows_total(metric));
        all.extend(lifelong.into_iter().filter(is_shown).map(|output| metric.column(output)));
    }
    all.extend((model.has(Extra::GrowthState) || model.summary_table.is_some()).then(|| "which keys are new".into()));
    all.extend(model.retention_table.iter().map(|table| format!("the cohorts of {table}")));
    all
}

/// Unread files add to the `grown` days. `is_caught_up` says that the old state was read on to the replay's ends.
fn describe(model: &Cumulative, days: &Days, grown: &[Day], is_caught_up: bool) -> Vec<String> {
    let (name, periods) = (&model.name, &model.periods);
    let mut lines = days.lines(name, periods.grain, "records");
    if !grown.is_empty() {
        lines.push(format!(
            "{name}: files that were not read before add to the kept records of {}. If such a file takes the place \
             of one that is gone, give it that one's name",
            periods.grain.describe(grown)
        ));
    }
    if !days.taken.is_empty() && !is_caught_up {
        lines.push(format!("{name}: lost: any late records for the kept days that the old state has not read yet"));
    }
    let columns = lifetime_columns(model).join(", ");
    if let Some(last) = days.kept.last() {
        let through = periods.day_of(periods.last_through(*last) + (model.reach() - 1));
        lines.push(format!(
            "{name}: lost: later days count only what the source gives of the kept ones, so arrays, windows and \
             actives are too low through {through}, and a key that only lost records had has no row"
        ));
    }
    if !columns.is_empty() {
        let fate = match (days.kept.is_empty(), days.taken.is_empty()) {
            (false, _) => "lost, and counted anew from what the source gives",
            (true, false) => "kept, and counted over the kept and the replaced days",
            (true, true) => "replaced",
        };
        lines.push(format!("{name}: lifetime columns {fate}: {columns}"));
    }
    lines
}
