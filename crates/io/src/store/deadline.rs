//! How long a call to a service may take. The limit is on silence, so a transfer that moves is never cut off.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use dayroll_core::error::outage_if;

use crate::{clock::Uptime, flag::Flag};

/// How long a server may be silent.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// After a stop a call still gets this long, so that the last small publish on the way out can finish.
const GRACE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Clones share their progress.
#[derive(Clone)]
pub struct Deadline {
    pub timeout: Duration,
    stop: Flag,
    activity: Arc<Mutex<Activity>>,
}

struct Activity {
    /// How many are under way, and since when there has been one.
    calls: usize,
    began: Uptime,
    progressed: Uptime,
}

impl Default for Deadline {
    fn default() -> Self {
        Self::new(DEFAULT_TIMEOUT, Flag::default())
    }
}

impl fmt::Debug for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timeout.fmt(f)
    }
}

/// The error of a call that has timed out.
pub fn no_answer(timeout: Duration) -> String {
    format!("no answer for {}", humantime::format_duration(timeout))
}

impl Deadline {
    pub fn new(timeout: Duration, stop: Flag) -> Self {
        let activity = Activity { calls: 0, began: Uptime::now(), progressed: Uptime::now() };
        Self { timeout, stop, activity: Arc::new(activity.into()) }
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().expect("no holder panics")
    }

    pub fn longer_by(&self, more: Duration) -> Self {
        Self { timeout: self.timeout + Duration::from_secs(more.as_secs()), ..self.clone() }
    }

    /// Counts `work` as under way. If a stop has cut it short, that is its error.
    pub fn call<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut activity = self.activity();
        if activity.calls == 0 {
            (activity.began, activity.progressed) = (Uptime::now(), Uptime::now());
        }
        activity.calls += 1;
        drop(activity);
        let outcome = work().or_else(|error| self.interrupt().and(Err(error)));
        self.activity().calls -= 1;
        self.extend();
        outcome
    }

    /// Notes progress.
    pub fn extend(&self) {
        self.activity().progressed = Uptime::now();
    }

    /// Fails if the call is to end for a stop.
    pub fn interrupt(&self) -> Result<()> {
        if self.stop.is_set() && self.activity().began.elapsed() > GRACE { self.stop.interrupt() } else { Ok(()) }
    }

    /// For a step of long work.
    pub fn advance(&self) -> Result<()> {
        self.extend();
        self.interrupt()
    }

    /// Fails for a stop, and with an outage after `timeout` without progress.
    pub fn check(&self) -> Result<()> {
        self.interrupt()?;
        let is_over = self.activity().progressed.elapsed() > self.timeout;
        if is_over { Err(outage_if(true, no_answer(self.timeout))) } else { Ok(()) }
    }

    /// Waits until `check` fails.
    pub async fn failure(&self, check: impl Fn(&Self) -> Result<()>) -> anyhow::Error {
        loop {
            if let Err(error) = check(self) {
                return error;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Whether a call is under way, and has made no progress for that long.
    pub fn is_silent_for(&self, span: Duration) -> bool {
        let activity = self.activity();
        activity.calls > 0 && activity.progressed.elapsed() > span
    }
}
