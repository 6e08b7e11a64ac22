//! What a replay takes over from the state that it replaces, since the sources cannot give it again.

use std::collections::HashSet;

use anyhow::Result;

use crate::calendar::Day;
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::knowledge::MetricKnown;
use crate::model::cumulative::timeline::Timeline;
use crate::period::Period;
use crate::pipeline::engine::Engine;
use crate::state::ledger::Ledger;
use crate::state::manifest::ModelState;
use crate::state::{Manifest, Shards};
use crate::table::builtin::REJECTS;
use crate::table::row::{self, Rows};
use crate::value::Value;

/// Appends the old rows of one of the two logs for which `wanted` holds.
pub fn copy_log(
    engine: &mut Engine<'_>,
    (old, old_shards): (&Manifest, &Shards),
    table: &str,
    wanted: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    for (partition, stored) in &old.tables[table].partitions {
        let mut rows = Rows::default();
        old.tables[table].read_appended(old_shards, *partition, 0..stored.appended, |row| {
            wanted(row).then(|| rows.push(row));
            if rows.bytes.len() > 1 << 20 {
                engine.append(table, *partition, &std::mem::take(&mut rows))
            } else {
                Ok(())
            }
        })?;
        engine.append(table, *partition, &rows)?;
    }
    Ok(())
}

/// A reject is the last copy of a record that its source has lost.
pub fn keep_lost_rejects(engine: &mut Engine<'_>, old: (&Manifest, &Shards)) -> Result<()> {
    let mut sources = engine.manifest.sources.clone();
    sources.retain(|_, state| state.lacks.is_some());
    if sources.is_empty() {
        return Ok(());
    }
    // Without origin and reason, which differ for a renamed file.
    let identity = |row: &[u8]| xxhash_rust::xxh3::xxh3_128(&row::cells(row).step_by(2).collect::<Vec<_>>().concat());
    let (stored, mut rejected_again) = (&engine.manifest.tables[REJECTS], HashSet::new());
    for (partition, rows) in &stored.partitions {
        stored.read_appended(&engine.shards, *partition, 0..rows.appended, |row| {
            rejected_again.insert(identity(row));
            Ok(())
        })?;
    }
    copy_log(engine, old, REJECTS, |row| match &row::cells(row).map(row::value).collect::<Vec<_>>()[..] {
        [Value::Text(source), Value::Text(origin), Value::Int(index), ..] => {
            sources.get(source.as_ref()).is_some_and(|state| !state.position.covers(origin, *index))
                && !rejected_again.contains(&identity(row))
        }
        _ => false,
    })
}

/// Leaves in the sinks the days for which the new state has no row at all.
pub fn keep_lacking_partitions(new: &mut Manifest, old: &Manifest, table: &str) {
    let stored = new.table_mut(table);
    let published = old.published_anywhere(table).into_iter();
    stored.kept = published
        .filter(|partition| {
            partition.day().is_some_and(|day| day < Day::MAX) && !stored.partitions.contains_key(partition)
        })
        .collect();
}

fn records(timeline: &Timeline, day: &Day) -> u64 {
    timeline.days.get(day).map_or(0, |log| log.records)
}

/// Where the definition is the same, the old cells of a lacking day take the place of the new. Otherwise they
/// cannot be used, and the day's published partitions are left as they are. Returns whether any day was kept.
pub fn keep_lacking_days(
    engine: &mut Engine<'_>,
    model: &Cumulative,
    (old, old_shards): (&ModelState, &Shards),
    has_lost_records: bool,
) -> Result<bool> {
    let (now, describe) = (&engine.manifest.models[&model.name], |days: &[Day]| old.timeline.grain.describe(days));
    // Counts of records cannot tell whether the source has these whole: they were imported, or dropped since.
    let settled = old.timeline.accepts_from.map(|oldest| model.periods.first_from(oldest) - 1);
    let settled = settled.max(old.import.as_ref().map(|import| import.through));
    let is_usable = old.definition.stores_like(&now.definition) && (settled.is_none() || has_lost_records);
    let first_new = now.timeline.days.keys().next().copied();
    let is_lacking = |day: &Day| match records(&now.timeline, day) {
        0 => true,
        some => has_lost_records && some < records(&old.timeline, day) && (is_usable || Some(*day) == first_new),
    };
    let mut lacking: Vec<Day> = old.timeline.days.keys().copied().filter(is_lacking).collect();
    let mut kept = old.timeline.kept.clone();
    kept.retain(|day| Some(*day) <= first_new);
    if is_usable {
        let is_settled = |day: &&Day| Some(model.periods.first_from(**day)) <= settled;
        lacking.extend(old.timeline.days.keys().chain(now.timeline.days.keys()).filter(is_settled));
        lacking.sort();
        lacking.dedup();
        if !lacking.is_empty() || settled.is_some() {
            take_days(engine, model, (old, old_shards), &lacking, settled)?;
            tracing::warn!(
                "{}: the source lacks {}; those days come from the old state",
                model.name,
                describe(&lacking)
            );
        }
    } else {
        let closed = old.timeline.first_day().zip(old.timeline.closed_through).into_iter();
        let published =
            closed.flat_map(|(first, last)| first.through(last)).filter(|day| old.timeline.grain.starts_on(*day));
        kept.extend(
            published.filter(|day| lacking.binary_search(day).is_ok() || first_new.is_none_or(|first| *day < first)),
        );
        if !kept.is_empty() {
            tracing::warn!(
                "{}: the source lacks {}; those days stay in the sinks as they are, and later days do not count them",
                model.name,
                describe(&Vec::from_iter(kept.iter().copied()))
            );
        }
    }
    let has_kept = !lacking.is_empty() || !kept.is_empty();
    engine.timeline_mut(model).kept = kept;
    Ok(has_kept)
}

/// Puts the old state's `days` in the place of the new, with all that it has up to `settled`.
fn take_days(
    engine: &mut Engine<'_>,
    model: &Cumulative,
    (old, old_shards): (&ModelState, &Shards),
    days: &[Day],
    settled: Option<Period>,
) -> Result<()> {
    let (periods, ledger) = (&model.periods, engine.ledger(model));
    let from = Ledger { shards: old_shards, model, id: old.id };
    days.iter().try_for_each(|day| ledger.copy(from, periods.under(*day)))?;
    ledger.copy_floor(from)?;
    ledger.rebuild_roster(periods.first_from(engine.timeline(model).counts_from()))?;

    let ModelState { timeline, counts, import, .. } = engine.manifest.model_mut(&model.name);
    for day in days {
        timeline.replace_day(*day, old.timeline.days.get(day).copied().unwrap_or_default(), counts);
    }
    (timeline.accepts_from, timeline.renders_from) = (old.timeline.accepts_from, old.timeline.renders_from);
    (timeline.knowledge, *import) = (old.timeline.knowledge.clone(), old.import.clone());
    // A metric that was added is known from where the source has it.
    let replayed_from =
        days.last().map(|day| periods.last_through(*day)).max(settled).map_or(Period::MIN, |last| last + 1);
    for MetricKnown { cells_from, total_from } in timeline.knowledge.metrics.values_mut() {
        (*cells_from, *total_from) = (replayed_from.min(*cells_from), replayed_from.min(*total_from));
    }
    Ok(())
}
