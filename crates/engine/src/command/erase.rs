//! `dayroll erase`. One checkpoint takes the keys out of the state, shuts them out, and voids the partitions that have
//! them. Whatever publishes next therefore finishes an erasure that was cut short.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use dayroll_core::model::erased::{Erased, KeyDigest};
use dayroll_core::table::builtin::REJECTS;
use dayroll_core::value::Value;
use dayroll_io::failpoint::failpoint;
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::KEPT_ENTRIES;
use dayroll_state::reader::{NO_STATE, Reader};
use dayroll_state::requests::Request;

use super::publishing::{catch_up_logs, publish_logs};
use crate::publish::{Publisher, Standing};
use crate::{checkpoint::Checkpointer, job::Job, model::Model};
use crate::{definition, lanes, maintenance};

/// Has a running process do it, if there is one. Returns the report.
pub fn erase(job: &Job, model: &dyn Model, keys: &[Vec<Value<'_>>]) -> Result<String> {
    let reader = Reader::open(&job.state)?;
    let manifest = reader.manifest()?.context(NO_STATE)?;
    definition::check(job, &manifest)?;
    let mut erasure_filter = manifest.erasure_filter(model.name());
    let keys = Vec::from_iter(BTreeSet::from_iter(keys.iter().map(|key| erasure_filter.digest(key.iter()))));
    if let Some(report) = reader.request(Request::Erase { model: model.name().to_owned(), keys: keys.clone() })? {
        return Ok(report);
    }
    let lock = maintenance::lock(job)?;
    let state = &mut maintenance::open_local(job, &lock)?;
    let publishers = Publisher::open_all(job, &state.manifest)?;
    carry_out(job, state, &Vec::from_iter(&publishers), model, &keys)
}

/// So many keys were found, had been given before, and are unknown.
fn describe_keys(model: &dyn Model, [found, repeated, unknown]: [usize; 3]) -> Vec<String> {
    let (name, all) = (model.name(), found + repeated + unknown);
    let outcome = if found == 0 { "Nothing was taken out of it" } else { "Those are now out of it" };
    let mut lines = vec![format!("{name}: {found} of {all} keys were in the state. {outcome}")];
    lines.extend((repeated > 0).then(|| format!("  given to `erase` before: {repeated}")));
    if unknown > 0 {
        let key = model.key_names().join(", ");
        lines.push(format!(
            "  not found: {unknown}. The key is {key}; rows under another spelling or another column's value stay"
        ));
    }
    lines.push("  records with any of these keys are filtered from now on".to_owned());
    lines
}

/// What it takes to get the same people out of `other`. The same values may be someone else's key there.
fn advise_on(job: &Job, other: &dyn Model, erased: &dyn Model) -> String {
    let (name, key) = (other.name(), other.key_names().join(", "));
    let shared = other.sources().into_iter().find(|source| erased.sources().contains(source));
    // A `select` can give another column the key's name.
    let read_from = |model: &dyn Model| {
        let used = model.column_use(shared?, job.sources[shared?].columns.len());
        Some(BTreeSet::from_iter(used.non_keys.into_iter().map(|(column, _)| column)))
    };
    match (key.is_empty(), other.key_names() == erased.key_names()) {
        (true, _) => format!("model {name}, whose rows have no key, so none can be erased"),
        (_, true) if read_from(other) != read_from(erased) => format!(
            "model {name}, whose {key} is read from other columns: find these people's rows in its table, and erase \
             those by their own keys"
        ),
        (_, true) if shared.is_some() => format!("model {name}, which takes an `erase` of its own"),
        (_, true) => format!("model {name}, which takes an `erase` of its own if its source means the same by {key}"),
        _ => format!(
            "model {name}, whose key is {key} and not {}: find these people's rows in its table, and erase those \
             by their own keys",
            erased.key_names().join(", ")
        ),
    }
}

pub(super) fn carry_out(
    job: &Job,
    state: &mut Checkpointer<'_>,
    publishers: &[&Publisher<'_>],
    model: &dyn Model,
    keys: &[KeyDigest],
) -> Result<String> {
    ensure!(
        state.manifest.models.contains_key(model.name()),
        "{}",
        job.obstacle(&state.manifest, model).unwrap_or_default()
    );
    lanes::discard_rebuilds(state, |_| false)?;
    if state.lock.has_replay() {
        tracing::warn!("an interrupted replay has the keys, so it is discarded");
        state.lock.discard_replay()?;
    }
    let earlier = state.manifest.erased.get(model.name()).map(|erased| erased.digests.clone()).unwrap_or_default();
    let in_state = take_out(state, model, keys)?;
    failpoint("erase.committed")?;
    let (found, others): (Vec<_>, Vec<_>) = keys.iter().partition(|key| in_state.contains(key));
    let repeated = others.iter().filter(|key| earlier.binary_search(key).is_ok()).count();
    let (mut lines, mut has_failed) = (describe_keys(model, [found.len(), repeated, others.len() - repeated]), false);
    let dependents = job.dependents_of(model).filter(|other| job.obstacle(&state.manifest, *other).is_none());
    let reached = Vec::from_iter([model].into_iter().chain(dependents));
    let tables = Vec::from_iter(reached.iter().flat_map(|model| model.tables()));
    let mut republish = |publisher: &Publisher<'_>| {
        job.check_not_held(&state.manifest, reached.iter().flat_map(|model| model.sources()))?;
        job.obstacle(&state.manifest, model).map_or(Ok(()), |why| bail!(why))?;
        let publish = |model: &&dyn Model| model.publish(state, publisher, &|_, standing| standing != Standing::Stale);
        let written = reached.iter().map(publish).collect::<Result<Vec<_>>>()?;
        publish_logs(job, state, publisher).map(|()| written)
    };
    for publisher in
        publishers.iter().filter(|publisher| tables.iter().any(|table| publisher.config.takes(&table.name)))
    {
        let sink = &publisher.config.name;
        match republish(publisher) {
            Ok(written) => {
                lines.push(format!("sink {sink}: {}", written[0].describe()));
                let others = reached.iter().zip(&written).skip(1);
                lines.extend(
                    others.map(|(other, written)| {
                        format!("  {}, which looks it up: {}", other.name(), written.describe())
                    }),
                );
                lines.extend(publisher.config.destination.leftovers().map(|what| format!("  awaits clean-up: {what}")));
            }
            Err(error) => {
                lines.push(format!("sink {sink} still has the keys: {error:#}"));
                has_failed = true;
            }
        }
    }
    for publisher in publishers.iter().filter(|_| !has_failed) {
        if let Err(error) = catch_up_logs(job, state, publisher) {
            tracing::warn!("sink {}: {error:#}. The next publish tries again", publisher.config.name);
        }
    }
    lines.push("not reached:".to_owned());
    lines.extend(out_of_reach(job, &state.manifest, model).iter().map(|what| format!("  {what}")));
    ensure!(!has_failed, "{}\nThe next `erase`, `backfill` or `run` finishes the sinks.", lines.join("\n"));
    Ok(lines.join("\n"))
}

/// Returns the erased keys that the state had.
fn take_out(state: &mut Checkpointer<'_>, model: &dyn Model, keys: &[KeyDigest]) -> Result<BTreeSet<KeyDigest>> {
    state.flush()?;
    let erased = state.manifest.erased.entry(model.name().to_owned()).or_default();
    erased.key = Erased::key_of(&model.key_fields());
    erased.add(keys);
    state.manifest.unpurged.extend(state.flow.sinks.iter().map(|sink| sink.name.clone()));
    model.erase(state);
    let found = state.flush()?;
    // The store keeps the last few checkpoints.
    let commits = if state.flow.state.checkpoints.is_some() { KEPT_ENTRIES + 1 } else { 1 };
    (0..commits).try_for_each(|_| state.commit()).map(|()| found)
}

fn out_of_reach(job: &Job, manifest: &Manifest, model: &dyn Model) -> Vec<String> {
    let (mut all, tables) = (model.out_of_reach(job, manifest), job.tables());
    for other in job.dependents_of(model).filter(|other| manifest.models.contains_key(other.name())) {
        all.extend(other.out_of_reach(job, manifest).iter().map(|what| format!("in {}, {what}", other.name())));
    }
    for (sink, published) in &manifest.sinks {
        let is_kept_up = |table: &String| {
            tables.iter().any(|known| known.name == *table)
                && job.sinks.iter().any(|known| known.name == *sink && known.takes(table))
        };
        let left = published.iter().filter(|(table, progress)| !progress.partitions.is_empty() && !is_kept_up(table));
        all.extend(left.map(|(table, _)| format!("{table} in sink {sink}, which is no longer configured")));
    }
    all.extend(job.models().filter(|other| other.name() != model.name()).map(|other| advise_on(job, other, model)));
    let aside = manifest.lanes.iter().flat_map(|lane| lane.models.keys()).filter(|name| job.model(name).is_err());
    all.extend(aside.map(|name| format!("the state that is set aside of {name}")));
    if !manifest.tables[REJECTS].partitions.is_empty() {
        all.push("the payloads in `rejects`, whose keys are not known".to_owned());
    }
    all.push("the sources, backups, and copies that were loaded from the sinks".to_owned());
    all
}
