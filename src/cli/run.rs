//! `dayroll run` and `dayroll serve`

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_core::error::{Outage, Stopped, Superseded};
use dayroll_engine::command::run::run;
use dayroll_engine::{job::Job, report::Status};
use dayroll_engine::{maintenance, telemetry};
use dayroll_io::flag::Flag;
use dayroll_state::reader::{NO_STATE, Reader};
use dayroll_state::{Claimant, Lock, StateDir};

use super::{Settings, print, restart, signals, status};
use crate::{config::Config, http};

pub fn serve(config: &Arc<Config>) -> Result<()> {
    let job = &config.job;
    Reader::open(&job.state)?.manifest()?.context(NO_STATE)?;
    let (runtime, ready) = (signals::watch(&job.stop)?, Flag::default());
    ready.set(true);
    http::serve(&runtime, config, (&ready, &Flag::default()))?;
    while job.stop.sleep(Duration::from_secs(3600)).is_ok() {}
    Ok(())
}

pub fn execute(settings: &Settings, accepted_gaps: Vec<String>) -> Result<()> {
    let config = &Arc::new(settings.load(accepted_gaps)?);
    // An upgrade may replace the file, after which the system no longer tells its path.
    let (program, wants_restart) = (std::env::current_exe(), restart::watch(settings, &config.job)?);
    until_stopped(config)?;
    if wants_restart.is_set() && !signals::has_come() { restart::start_again(&program?) } else { Ok(()) }
}

fn until_stopped(config: &Arc<Config>) -> Result<()> {
    let job = &config.job;
    let runtime = signals::watch(&job.stop)?;
    let mut lock = StateDir::new(&job.state.dir).lock()?;
    let (ready, stuck) = (Flag::default(), Flag::default());
    let address = http::serve(&runtime, config, (&ready, &stuck))?;
    telemetry::memory_budget(job.budget);
    telemetry::owns_state(false);
    let outcome = match &config.cluster {
        Some(cluster) => dayroll_cluster::join(job, cluster, &mut lock, (&ready, &stuck), |lock, lead| {
            own(job, lock, Some(&lead.claimant), true, |lock| {
                run(job, &mut lead.open(lock)?, address.to_string(), &Flag::default())
            })
        }),
        None => own(job, &mut lock, maintenance::claimant(job, true, &ready)?.as_ref(), false, |lock| {
            let outcome = run(job, &mut maintenance::open_local(job, lock)?, address.to_string(), &ready);
            outcome.inspect_err(|_| ready.set(false))
        }),
    };
    outcome.or_else(|error| if error.is::<Stopped>() { Ok(()) } else { Err(error) })
}

/// Runs the pipeline whenever this process can be its owner.
fn own(
    job: &Job,
    lock: &mut Lock,
    claimant: Option<&Claimant<'_>>,
    is_replica: bool,
    run: impl Fn(&Lock) -> Result<Status>,
) -> Result<()> {
    loop {
        claimant.map(|claimant| lock.take_over(claimant)).transpose()?;
        telemetry::owns_state(true);
        match run(lock) {
            // An owner that cannot reach its replicas or the store starts again from the last checkpoint.
            Err(error) if error.is::<Superseded>() || (is_replica && error.is::<Outage>()) => {
                tracing::warn!("{error:#}; what this one read since its last checkpoint is dropped")
            }
            outcome => return print(&status::describe_models(&outcome?).join("\n")),
        }
        telemetry::owns_state(false);
        job.stop.interrupt()?;
    }
}
