//! Erases keys from one model.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use dayroll_core::model::erased::{Erased, KeyDigest};
use dayroll_core::table::builtin::REJECTS;
use dayroll_core::value::Value;
use dayroll_state::reader::{NO_STATE, Reader};
use dayroll_state::requests::Request;

use super::{begin, commit, conclude, out_of_reach, republish};
use crate::command::publishing::{InPlace, Outlets};
use crate::{definition, maintenance};
use crate::{job::Job, model::Model};

/// Has a running process do it, if there is one. Returns the report.
pub fn erase_keys(job: &Job, model: &dyn Model, keys: &[Vec<Value<'_>>]) -> Result<String> {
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
    carry_out(job, &mut InPlace::open(job, state)?, model, &keys)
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

pub(in crate::command) fn carry_out<'j>(
    job: &'j Job,
    outlets: &mut dyn Outlets<'j, '_>,
    model: &'j dyn Model,
    keys: &[KeyDigest],
) -> Result<String> {
    let (name, state) = (model.name(), outlets.state());
    ensure!(state.manifest.models.contains_key(name), "{}", job.obstacle(&state.manifest, model).unwrap_or_default());
    begin(state, &[model])?;
    let erased = state.manifest.erased.entry(name.to_owned()).or_default();
    let earlier = erased.digests.clone();
    erased.key = Erased::key_of(&model.key_fields());
    erased.add(keys);
    let in_state = model.erase(state)?;
    commit(state)?;
    let (found, others): (Vec<_>, Vec<_>) = keys.iter().partition(|key| in_state.contains(key));
    let repeated = others.iter().filter(|key| earlier.binary_search(key).is_ok()).count();
    let mut lines = describe_keys(model, [found.len(), repeated, others.len() - repeated]);
    let dependents = job.dependents_of(model).filter(|other| job.obstacle(&state.manifest, *other).is_none());
    let reached = Vec::from_iter([model].into_iter().chain(dependents));
    let tables = Vec::from_iter(reached.iter().flat_map(|model| model.tables()));
    let takers = (0..job.sinks.len()).filter(|sink| tables.iter().any(|table| job.sinks[*sink].takes(&table.name)));
    let is_done = republish(job, outlets, &Vec::from_iter(takers), &reached, &mut lines, |sink, written| {
        let others = reached.iter().zip(written).skip(1);
        let others = others.map(|(other, own)| format!("  {}, which looks it up: {}", other.name(), own.describe()));
        [format!("sink {sink}: {}", written[0].describe())].into_iter().chain(others).collect()
    });

    let (manifest, without_key) = (&outlets.state().manifest, model.sources_without_key());
    let others =
        without_key.iter().map(|at| format!("the rows from source {}, which have no such key", job.sources[*at].name));
    let mut left = Vec::from_iter(others.chain(model.out_of_reach(job, manifest)));
    left.extend(out_of_reach(job, manifest, job.dependents_of(model)));
    left.extend(job.models().filter(|other| other.name() != name).map(|other| advise_on(job, other, model)));
    if !manifest.tables[REJECTS].partitions.is_empty() {
        left.push("the payloads in `rejects`, which `erase --column` reaches".to_owned());
    }
    conclude(lines, left, is_done)
}
