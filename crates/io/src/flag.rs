//! A flag that threads share, mostly to end long work early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::clock::Uptime;

/// A boolean that threads share.
#[derive(Clone, Default)]
pub struct Flag {
    own: Arc<AtomicBool>,
    parent: Option<Arc<Flag>>,
}

impl Flag {
    /// One that can be set by itself, and also counts as set while this one is.
    pub fn child(&self) -> Self {
        Self { own: Arc::default(), parent: Some(Arc::new(self.clone())) }
    }

    pub fn set(&self, value: bool) {
        self.own.store(value, Ordering::Relaxed);
    }

    /// Ends long work early once the flag is set.
    pub fn interrupt(&self) -> anyhow::Result<()> {
        if self.is_set() { Err(dayroll_core::error::Stopped.into()) } else { Ok(()) }
    }

    pub fn sleep(&self, span: Duration) -> anyhow::Result<()> {
        let started = Uptime::now();
        while started.elapsed() < span && !self.is_set() {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.interrupt()
    }

    pub fn is_set(&self) -> bool {
        self.own.load(Ordering::Relaxed) || self.parent.as_ref().is_some_and(|parent| parent.is_set())
    }
}
