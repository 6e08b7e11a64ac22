//! `dayroll run`

use anyhow::Result;

use super::{print, signals, status};
use crate::http;
use crate::pipeline::{self, Flag, Job};
use crate::state::StateDir;

pub fn execute(job: &Job) -> Result<()> {
    let runtime = signals::watch(&job.stop)?;
    let lock = StateDir::new(&job.config.state.dir).lock()?;
    let ready = Flag::default();
    let probe = ready.clone();
    let address = http::serve(&runtime, job.config.listen, move || probe.is_set())?;
    tracing::info!("serving metrics and probes on http://{address}");
    let last = pipeline::run::run(job, &lock, address.to_string(), &ready)?;
    print(&status::describe_models(&last).join("\n"))
}
