//! Waiting and repeating, behind a trait so that the cluster's simulation can make the time pass.

use std::sync::LazyLock;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;

use crate::{clock::Uptime, flag::Flag};

/// The time that leases go by.
pub trait Timer {
    /// Since some fixed moment.
    fn uptime(&self) -> Duration;

    /// Fails once `stop` is set.
    fn pause(&self, span: Duration, stop: &Flag) -> Result<()>;

    /// Runs the task after each `interval`, beside the caller's own work, until the result is dropped.
    fn repeat(&self, interval: Duration, task: Box<dyn FnMut() + Send>) -> Result<Box<dyn Send + Sync>>;
}

/// Real time, and a thread for each task.
pub struct SystemTimer;

/// Waits for a task that is under way when it is dropped.
struct Repeating(Option<(crossbeam_channel::Sender<()>, JoinHandle<()>)>);

impl Drop for Repeating {
    fn drop(&mut self) {
        let (alive, thread) = self.0.take().expect("it is dropped once");
        drop(alive);
        let _ = thread.join();
    }
}

impl Timer for SystemTimer {
    fn uptime(&self) -> Duration {
        static START: LazyLock<Uptime> = LazyLock::new(Uptime::now);
        START.elapsed()
    }

    fn pause(&self, span: Duration, stop: &Flag) -> Result<()> {
        stop.sleep(span)
    }

    fn repeat(&self, interval: Duration, mut task: Box<dyn FnMut() + Send>) -> Result<Box<dyn Send + Sync>> {
        let (alive, dropped) = crossbeam_channel::bounded(0);
        let thread = std::thread::Builder::new().name("timer".to_owned()).spawn(move || {
            while dropped.recv_timeout(interval).is_err_and(|error| error.is_timeout()) {
                task();
            }
        })?;
        Ok(Box::new(Repeating(Some((alive, thread)))))
    }
}
