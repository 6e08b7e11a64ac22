//! Wires the stages together. Nothing else knows more than one of them.
//!
//! One thread owns the manifest and takes turns at ingesting, checkpointing and publishing; each turn fans out
//! over the workers. Publishing starts only from a committed checkpoint, so a sink never sees what a crash can undo.

pub mod backfill;
mod budget;
pub mod check;
mod days;
mod definition;
mod digest;
mod engine;
mod feed;
mod ingest;
mod keyed;
pub mod lookup;
pub mod progress;
mod publish;
pub mod rejects;
mod replay;
pub mod run;
pub mod sample;
pub mod status;
mod telemetry;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::clock::Clock;
use crate::config::Config;

/// What a command gives the pipeline.
pub struct Job {
    pub config: Config,
    pub clock: Clock,
    pub stop: Flag,
    /// The `--accept-gap` values.
    pub accepted_gaps: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Ends long work early once the flag is set.
    pub fn interrupt(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_set(), "stopped by a signal; the next start goes on from here");
        Ok(())
    }

    pub fn sleep(&self, span: Duration) -> anyhow::Result<()> {
        let started = std::time::Instant::now();
        while started.elapsed() < span && !self.is_set() {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.interrupt()
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
