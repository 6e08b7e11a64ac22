//! Ends the process when a sink keeps it from stopping. A sink gives up a request by itself, but a file system call
//! and some of librdkafka's cannot be given up.

use std::time::Duration;

use anyhow::Result;
use dayroll_io::clock::Uptime;
use dayroll_io::flag::Flag;
use dayroll_io::store::{Deadline, no_answer};
use dayroll_io::timer::{SystemTimer, Timer};
use rustix::process::{Signal, getpid, kill_process};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// After a stop. It is well within the 30 s that Kubernetes allows by default.
const END_AFTER: Duration = Duration::from_secs(15);

/// Watches until the result is dropped, and logs each call that is overdue.
pub fn start(sink: String, deadline: Deadline, stop: Flag) -> Result<Box<dyn Send + Sync>> {
    let (mut stopped_at, mut was_overdue) = (None, false);
    let look = move || {
        let is_overdue = deadline.is_silent_for(deadline.timeout);
        if !std::mem::replace(&mut was_overdue, is_overdue) && is_overdue {
            tracing::warn!("sink {sink}: {}", no_answer(deadline.timeout));
        }
        let is_late = stop.is_set() && stopped_at.get_or_insert_with(Uptime::now).elapsed() > END_AFTER;
        if is_late && deadline.is_silent_for(END_AFTER) {
            tracing::error!("sink {sink} cannot be interrupted, so the process is killed. That loses nothing");
            let _ = kill_process(getpid(), Signal::KILL);
        }
    };
    SystemTimer.repeat(LOOK_EVERY, Box::new(look))
}
