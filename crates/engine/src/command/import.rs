//! `dayroll import`: starts a model from what another tool has.

use anyhow::Result;
use dayroll_core::error::usage;

use crate::{job::Job, maintenance, model::Origin};

/// Returns a report.
pub fn import(job: &Job, name: &str, origin: &Origin) -> Result<Vec<String>> {
    let refusal = || usage(format!("{name} is no cumulative model; to start it from files, make them a source"));
    let (model, lock) = (job.periodic(name)?.ok_or_else(refusal)?, maintenance::lock(job)?);
    model.import(&mut maintenance::open_local(job, &lock)?, origin)
}
