//! What every part of the engine may know: the settings that are no model's own, the clock and the stop signal.

use anyhow::{Result, bail};
use dayroll_connectors::sink::SinkConfig;
use dayroll_connectors::source::{self, Source, SourceConfig};
use dayroll_core::calendar::{Calendar, Day};
use dayroll_core::model::history::dependent::Dependent;
use dayroll_io::clock::Clock;
use dayroll_io::flag::Flag;
use dayroll_state::Manifest;
use dayroll_state::config::StateConfig;

use crate::budget::Budget;

/// Opens a source, or something that watches one.
pub type Open<T> = fn(&SourceConfig, source::Options) -> Result<T>;

/// A pipeline without its models.
pub struct Context {
    pub calendar: Calendar,
    pub state: StateConfig,
    pub sources: Vec<SourceConfig>,
    pub sinks: Vec<SinkConfig>,
    /// Every lookup of one model by another.
    pub dependents: Vec<Dependent>,
    pub budget: Budget,
    pub clock: Clock,
    pub stop: Flag,
    /// The `--accept-gap` values.
    pub accepted_gaps: Vec<String>,
    /// The simulation has its own.
    pub open_source: Open<Box<dyn Source>>,
}

impl Context {
    /// In the pipeline's zone.
    pub fn today(&self) -> Day {
        self.calendar.day_of(self.clock.now())
    }

    /// Why bad input in one of the `sources` holds publishing.
    pub fn hold_on<'m>(&self, manifest: &'m Manifest, sources: impl IntoIterator<Item = usize>) -> Option<&'m String> {
        sources.into_iter().find_map(|source| manifest.sources[&self.sources[source].name].guard.hold.as_ref())
    }

    /// Fails where there is such a reason.
    pub fn check_not_held(&self, manifest: &Manifest, sources: impl IntoIterator<Item = usize>) -> Result<()> {
        let Some(why) = self.hold_on(manifest, sources) else { return Ok(()) };
        bail!("publishing is held until `dayroll resume`, since {why}")
    }
}
