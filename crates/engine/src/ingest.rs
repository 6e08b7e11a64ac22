//! Notes in the manifest what the executor has read, and has each source's guard judge it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::source::Message;
use dayroll_core::model::guard::{Expectations, Guard, list_name};

use crate::model::{EndedDump, Model};
use crate::{checkpoint::Checkpointer, context::Context, executor::Event, job::Job, route::Summary};

/// Takes in one round after another.
pub struct Ingestor<'a> {
    job: &'a Job,
    /// By source.
    pub(crate) expected: Vec<Expectations>,
    pub(crate) accepts_bad_input: bool,
}

/// What the `models` need of a source's records.
pub(crate) fn expectations(context: &Context, index: usize, models: &[&dyn Model]) -> Expectations {
    let (source, mut essential, mut optional) = (&context.sources[index], BTreeSet::new(), BTreeSet::new());
    let mut alternatives = Vec::new();
    for columns in models.iter().map(|model| model.column_use(index, source.columns.len())) {
        alternatives.push(columns.alternatives);
        essential.extend(columns.essential);
        optional.extend(columns.optional);
    }
    // `_time` lies past the declared columns, and every record has it.
    let names = |columns: BTreeSet<usize>| {
        columns.into_iter().filter_map(|at| Some(source.columns.get(at)?.name.clone())).collect()
    };
    let (essential, mut optional): (_, BTreeSet<_>) = (names(essential), names(optional));
    optional.extend(source.unnest().map(list_name));
    let alternatives = alternatives.into_iter().map(names).collect();
    Expectations { max_reject_ratio: source.max_reject_ratio, essential, optional, alternatives }
}

impl<'a> Ingestor<'a> {
    /// With `accepts_bad_input`, no input is refused for looking wrong as a whole.
    pub fn new(job: &'a Job, accepts_bad_input: bool) -> Self {
        Self::of(job, &Vec::from_iter(job.models()), accepts_bad_input)
    }

    /// It expects only what these models need.
    pub fn of(job: &'a Job, models: &[&dyn Model], accepts_bad_input: bool) -> Self {
        let expected = (0..job.sources.len()).map(|source| expectations(job, source, models)).collect();
        Self { job, expected, accepts_bad_input }
    }

    /// Takes in a round, calling `judge` with the source's index and guard after each chunk. Returns the round's other
    /// messages in order, with [`Message::Active`] where there were records.
    pub fn next_round(
        &self,
        state: &mut Checkpointer<'_>,
        patience: Duration,
        mut judge: impl FnMut(usize, &mut Guard),
    ) -> Result<Vec<(usize, Message)>> {
        let (job, mut notices) = (self.job, Vec::new());
        for (source, event) in state.change(|executor, manifest| executor.read(manifest, patience))? {
            match event {
                Event::Records(Summary { models, sample, nulled, file }) => {
                    let (now, mut has_unknown_keys) = (job.clock.now(), false);
                    for (operator, summary) in models {
                        let noted = job.operators[operator].note_routed(&mut state.manifest, summary, now)?;
                        has_unknown_keys |= noted.has_unknown_keys;
                        if let Some((file, (first, last))) = file.zip(noted.days) {
                            let all = &mut state.manifest.model_mut(job.operators[operator].name()).file_days;
                            let known = all.entry(job.sources[source].name.clone()).or_default().entry(file);
                            known
                                .and_modify(|days| *days = (days.0.min(first), days.1.max(last)))
                                .or_insert((first, last));
                        }
                        state.evidence.entry((operator, source)).or_default().merge(noted.evidence, now);
                    }
                    if job.sources[source].is_dump {
                        *state.open_dumps.entry(source).or_default() |= has_unknown_keys;
                    }
                    let stored = state.manifest.source_mut(&job.sources[source].name);
                    stored.records += sample.read;
                    for (column, count) in
                        job.sources[source].columns.iter().zip(nulled).filter(|(_, count)| *count > 0)
                    {
                        *stored.nulled.entry(column.name.clone()).or_default() += count;
                    }
                    stored.guard.sample.add(sample);
                    judge(source, &mut stored.guard);
                    notices.push((source, Message::Active));
                }
                Event::Other(Message::DumpEnded(name, dump)) => {
                    let has_unknown_keys = state.open_dumps.remove(&source).unwrap_or(false);
                    let ended = EndedDump { name: &name, dump, has_unknown_keys, is_accepted: self.accepts_bad_input };
                    state.flush()?;
                    for model in
                        job.models_in(&state.manifest).into_iter().filter(|model| model.sources().contains(&source))
                    {
                        model.end_dump(state, ended)?;
                    }
                }
                Event::Other(Message::Undated(cause)) => {
                    let time = job.sources[source].columns.len();
                    for name in job
                        .models()
                        .filter(|model| model.column_use(source, time).is_dated_by_time)
                        .map(|model| model.name())
                    {
                        tracing::warn!("model {name} goes by `_time`, which is the moment of reading, since {cause}");
                    }
                }
                Event::Other(message) => notices.push((source, message)),
            }
        }
        state.relieve().map(|()| notices)
    }
}
