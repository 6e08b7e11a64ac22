//! `dayroll import`: starts a model from what another tool has.

use anyhow::{Result, bail};
use dayroll_core::error::usage;

use crate::{job::Job, maintenance, model::Origin};

/// Returns a report.
pub fn import(job: &Job, name: &str, origin: &Origin) -> Result<Vec<String>> {
    let refusal = || usage(format!("{name} is no cumulative model; to start it from files, make them a source"));
    let (model, lock) = (job.periodic(name)?.ok_or_else(refusal)?, maintenance::lock(job)?);
    let mut state = maintenance::open_local(job, &lock)?;
    job.obstacle(&state.manifest, &*model).map_or(Ok(()), |why| bail!(why))?;
    model.import(&mut state, origin)
}
