//! Has `run` start again when a replay was ordered that only its edited configuration file can carry out, or when
//! the file has been changed back after a refusal.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_engine::{definition, job::Job};
use dayroll_io::flag::Flag;
use dayroll_state::reader::Reader;

use super::Settings;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A replica or standby may look only after the replay is done, and then no longer fits the state.
fn is_needed(running: &Job, edited: &Job) -> Result<bool> {
    let Some(manifest) = Reader::open(&running.state)?.manifest()? else { return Ok(false) };
    let [running, edited] = [running, edited].map(|job| {
        let can_go_on = job.models().all(|model| !definition::needs_replay(job, &manifest, model));
        (definition::check(job, &manifest).is_ok(), definition::due_order(job, &manifest).is_some(), can_go_on)
    });
    Ok(edited.0 && edited > running)
}

/// Sets the returned flag, and stops the job, when it is time.
pub fn watch(settings: &Settings, job: &Arc<Job>) -> Result<Flag> {
    let (settings, job, flag) = (settings.clone(), job.clone(), Flag::default());
    let (wants_restart, mut last, mut edited) = (flag.clone(), std::fs::read(&settings.config).ok(), None);
    std::thread::Builder::new().name("restart".to_owned()).spawn(move || {
        while job.stop.sleep(LOOK_EVERY).is_ok() {
            let text = std::fs::read(&settings.config).ok();
            if text != last {
                (last, edited) = (text, settings.job(Vec::new()).ok());
            }
            if edited.as_ref().is_some_and(|edited| is_needed(&job, edited).unwrap_or(false)) {
                tracing::info!("starting again with the edited configuration");
                wants_restart.set(true);
                job.stop.set(true);
            }
        }
    })?;
    Ok(flag)
}

/// In this process, with the same arguments.
pub fn start_again(program: &Path) -> Result<()> {
    let error = std::process::Command::new(program).args(std::env::args_os().skip(1)).exec();
    Err(error).context("cannot start again")
}
