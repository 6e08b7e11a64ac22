//! `dayroll run`

use std::net::SocketAddr;

use anyhow::Result;

use super::{print, signals, status};
use crate::error::{Outage, Stopped, Superseded};
use crate::http;
use crate::pipeline::cluster::{self, Log};
use crate::pipeline::{self, Flag, Job, telemetry};
use crate::state::{Lock, StateDir};

pub fn execute(job: &Job) -> Result<()> {
    let runtime = signals::watch(&job.stop)?;
    let mut lock = StateDir::new(&job.config.state.dir).lock()?;
    let ready = Flag::default();
    let (probe, clock) = (ready.clone(), job.clock.clone());
    let address = http::serve(
        &runtime,
        job.config.listen,
        move || probe.is_set(),
        move || telemetry::before_scrape(clock.now()),
    )?;
    tracing::info!("serving metrics and probes on http://{address}");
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
