//! `dayroll run` and `dayroll serve`

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{print, signals, status};
use crate::error::{Outage, Stopped, Superseded};
use crate::http;
use crate::pipeline::cluster::{self, Log};
use crate::pipeline::{self, Flag, Job, telemetry};
use crate::state::reader::{NO_STATE, Reader};
use crate::state::{Lock, StateDir};

pub fn serve(job: &Arc<Job>) -> Result<()> {
    Reader::open(&job.config.state)?.manifest()?.context(NO_STATE)?;
    let (runtime, ready) = (signals::watch(&job.stop)?, Flag::default());
    ready.set(true);
    http::serve(&runtime, job, &ready)?;
    while job.stop.sleep(Duration::from_secs(3600)).is_ok() {}
    Ok(())
}

pub fn execute(job: &Arc<Job>) -> Result<()> {
    let runtime = signals::watch(&job.stop)?;
    let mut lock = StateDir::new(&job.config.state.dir).lock()?;
    let ready = Flag::default();
    let address = http::serve(&runtime, job, &ready)?;
    telemetry::memory_budget(&job.config);
    telemetry::owns_state(false);
    let outcome = match &job.config.cluster {
        // A replica is ready by its shards, whether it is the owner or not.
        Some(cluster) => cluster::join(job, cluster, &mut lock, &ready, |lock, log| {
            own(job, lock, Some(log), address, &Flag::default())
        }),
        None => own(job, &mut lock, None, address, &ready),
    };
    outcome.or_else(|error| if error.is::<Stopped>() { Ok(()) } else { Err(error) })
}

/// Runs the pipeline whenever this process can be its owner.
fn own(job: &Job, lock: &mut Lock, log: Option<&dyn Log>, address: SocketAddr, ready: &Flag) -> Result<()> {
    loop {
        job.take_over(lock, true, ready)?;
        telemetry::owns_state(true);
        match pipeline::run::run(job, lock, log, address.to_string(), ready) {
            Err(error) if error.is::<Superseded>() || (log.is_some() && error.is::<Outage>()) => {
                tracing::warn!("{error:#}; what this one read since its last checkpoint is dropped")
            }
            outcome => return print(&status::describe_models(&outcome?).join("\n")),
        }
        ready.set(false);
        telemetry::owns_state(false);
        job.stop.interrupt()?;
    }
}
