//! `dayroll run`

use anyhow::Result;

use super::{print, signals, status};
use crate::error::Superseded;
use crate::http;
use crate::pipeline::{self, Flag, Job, telemetry};
use crate::state::StateDir;

pub fn execute(job: &Job) -> Result<()> {
    let runtime = signals::watch(&job.stop)?;
    let mut lock = StateDir::new(&job.config.state.dir).lock()?;
    let ready = Flag::default();
    let probe = ready.clone();
    let address = http::serve(&runtime, job.config.listen, move || probe.is_set(), telemetry::memory)?;
    tracing::info!("serving metrics and probes on http://{address}");
    loop {
        ready.set(false);
        telemetry::owns_state(false);
        match job.take_over(&mut lock, true, &ready) {
            Err(_) if job.stop.is_set() => return Ok(()),
            outcome => outcome?,
        }
        telemetry::owns_state(true);
        match pipeline::run::run(job, &lock, address.to_string(), &ready) {
            Err(error) if error.is::<Superseded>() => {
                tracing::warn!("{Superseded}; what this one read since its last checkpoint is dropped")
            }
            outcome => return print(&status::describe_models(&outcome?).join("\n")),
        }
    }
}
