//! Erases values from every model that has a column of some name, and from `rejects`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use dayroll_core::error::{quoted, suggest, usage};
use dayroll_core::model::erased::KeyDigest;
use dayroll_core::table::builtin::REJECTS;
use dayroll_core::value::{TimeFormat, Type, Value};
use dayroll_state::reader::{NO_STATE, Reader};
use dayroll_state::requests::Request;
use itertools::Itertools;

use super::{begin, commit, conclude, out_of_reach, republish};
use crate::command::publishing::{InPlace, Outlets};
use crate::model::{Model, Reach};
use crate::{checkpoint::Checkpointer, job::Job};
use crate::{definition, maintenance};

/// Each name and type of the sources' columns, and of the models' that an erasure reaches.
fn columns(job: &Job) -> Vec<(String, Type)> {
    let of_model = |model: &dyn Model| {
        let fields = model.tables().into_iter().flat_map(|table| table.fields).chain(model.key_fields());
        Vec::from_iter(fields.filter(|field| model.reach_of(&field.name).is_some()).map(|field| (field.name, field.of)))
    };
    let declared = job.sources.iter().flat_map(|source| &source.columns).map(|one| (one.name.clone(), one.of));
    declared.chain(job.models().flat_map(of_model)).collect()
}

/// What a text stands for in the columns of that name, which may have several types. Each text comes after its place.
pub fn spellings<'t>(job: &Job, column: &str, texts: &'t [(String, String)]) -> Result<Vec<Vec<Value<'t>>>> {
    let all = columns(job);
    let types = Vec::from_iter(all.iter().filter(|(name, _)| name == column).map(|(_, of)| of.element()).dedup());
    if types.is_empty() {
        let advice = suggest(column, all.iter().map(|(name, _)| name.as_str()).unique());
        return Err(usage(format!("no source or model has a column {}; {advice}", quoted(column))));
    }
    let read = |(place, text): &'t (String, String)| {
        let parsed = types.iter().map(|of| of.parse(text.into(), &TimeFormat::Iso, &job.calendar));
        let (mut values, mut misfits): (Vec<_>, Vec<_>) = parsed.partition_result();
        values.retain(|value| !value.is_null() && !["", "\\N"].contains(&text.as_str()));
        let why = misfits.pop().unwrap_or("a missing value is no one's".to_owned());
        if values.is_empty() { Err(usage(format!("{place}{column}: {why}. Nothing was erased"))) } else { Ok(values) }
    };
    texts.iter().map(read).collect()
}

/// Has a running process do it, if there is one. Returns the report.
pub fn erase_values(job: &Job, column: &str, values: &[Vec<Value<'_>>]) -> Result<String> {
    let reader = Reader::open(&job.state)?;
    let manifest = reader.manifest()?.context(NO_STATE)?;
    definition::check(job, &manifest)?;
    let mut filter = manifest.erasure_filter("");
    let digests = |spellings: &Vec<Value<'_>>| spellings.iter().map(|one| filter.digest([one].into_iter())).collect();
    let values: Vec<Vec<KeyDigest>> = BTreeSet::from_iter(values.iter().map(digests)).into_iter().collect();
    if let Some(report) = reader.request(Request::EraseValues { column: column.to_owned(), values: values.clone() })? {
        return Ok(report);
    }
    let lock = maintenance::lock(job)?;
    let state = &mut maintenance::open_local(job, &lock)?;
    let outlets = &mut InPlace::open(job, state)?;
    take_out(job, outlets.state(), column, &values)?.finish(job, outlets)
}

/// An erasure that has been committed, and that the sinks still lack.
pub struct TakenOut {
    column: String,
    lines: Vec<String>,
}

/// Each value is given in all its spellings.
pub fn take_out(job: &Job, state: &mut Checkpointer<'_>, column: &str, values: &[Vec<KeyDigest>]) -> Result<TakenOut> {
    let mut reached = job.models().filter(|model| model.reach_of(column).is_some()).collect_vec();
    begin(state, &reached)?;
    state.manifest.erased_values.entry(column.to_owned()).or_default().add(&values.concat());
    reached.retain(|model| state.manifest.models.contains_key(model.name()));
    let describe = |name: &str, found: BTreeSet<KeyDigest>, outcome: &str| {
        let count = values.iter().filter(|spellings| spellings.iter().any(|one| found.contains(one))).count();
        format!("{name}: {count} of {} values were in it{}", values.len(), if count > 0 { outcome } else { "" })
    };
    let mut lines = Vec::new();
    for model in reached {
        let outcome = match model.reach_of(column) {
            Some(Reach::Values) => ". Its aggregates no longer have them",
            Some(Reach::Aliases) => ". Their links and anonymous events are gone",
            _ => ". Their rows are gone",
        };
        lines.push(describe(model.name(), model.erase(state)?, outcome));
    }
    lines.push(describe(REJECTS, state.erase_appended(REJECTS)?, ". Those rejects are gone"));
    lines.push(format!("records with any of them as {column} are filtered from now on"));
    commit(state).map(|()| TakenOut { column: column.to_owned(), lines })
}

impl TakenOut {
    /// Returns the report.
    pub(in crate::command) fn finish<'j>(mut self, job: &'j Job, outlets: &mut dyn Outlets<'j, '_>) -> Result<String> {
        let (state, sinks) = (outlets.state(), Vec::from_iter(0..job.sinks.len()));
        let (column, is_level) = (&self.column, |model: &&dyn Model| state.manifest.models.contains_key(model.name()));
        let (level, behind): (Vec<_>, Vec<_>) =
            job.models().filter(|one| one.reach_of(column).is_some()).partition(is_level);
        let dependents = level.iter().flat_map(|model| job.dependents_of(*model)).filter(is_level);
        let reached = level.iter().copied().chain(dependents).unique_by(|model| model.name()).collect_vec();
        let describe = |sink: &str, _: &_| vec![format!("sink {sink}: its tables no longer have them")];
        let is_done = republish(job, outlets, &sinks, &reached, &mut self.lines, describe);

        let mut left = out_of_reach(job, &outlets.state().manifest, reached.into_iter());
        left.extend(behind.iter().map(|model| format!("model {}, until it is level with the others", model.name())));
        let has_column = |source: &usize| job.sources[*source].columns.iter().any(|own| own.name == *column);
        for model in
            job.models().filter(|one| one.reach_of(column) != Some(Reach::Rows) && one.sources().iter().any(has_column))
        {
            left.push(format!(
                "what their records have added to {0}, whose rows do not go by {column}. \
                 To count it anew: dayroll backfill --replay --model {0}",
                model.name()
            ));
        }
        conclude(self.lines, left, is_done)
    }
}
