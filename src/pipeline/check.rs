//! Finds out whether a pipeline could start, without changing anything.

use anyhow::{Context, Result, ensure};

use super::publish::Target;
use super::{Job, changes, definition, feed};
use crate::config::Location;
use crate::disk;
use crate::error::Outage;
use crate::state::reader::Reader;

/// At a start. A sink that is down is no reason not to start: it is checked when it is written.
pub fn sinks(job: &Job, state_id: &str) -> Result<()> {
    job.config.sinks.iter().try_for_each(|sink| match Target::open(job, sink, state_id, None)?.check(&job.config) {
        Err(error) if error.is::<Outage>() => {
            tracing::warn!("{error:#}");
            Ok(())
        }
        outcome => outcome,
    })
}

/// A line for each thing that is in order, or the first thing that is not.
pub fn all(job: &Job) -> Result<Vec<String>> {
    let config = &job.config;
    let describe = |table: &crate::table::Table| {
        let partitions =
            table.partition_column.as_ref().map_or(String::new(), |column| format!(", partitioned by {column}"));
        format!("table {}: {} columns{partitions}", table.name, table.fields.len())
    };
    let mut lines: Vec<String> = config.tables().iter().map(describe).collect();

    disk::check_writable(&config.state.dir).context("state.dir")?;
    config.state.checkpoints.as_ref().map(Location::check_writable).transpose().context("state.checkpoints")?;
    let stored = Reader::open(&config.state)?.manifest()?;
    match &stored {
        Some(manifest) => lines.extend(changes::describe(job, manifest)?),
        None => lines.push("state: none yet".to_owned()),
    }
    let manifest = stored.unwrap_or_else(|| definition::new_manifest(config));

    for (settings, mut source) in config.sources.iter().zip(feed::open_sources(job)?) {
        let position = &manifest.sources[&settings.name].position;
        let parts = source.ends().and_then(|ends| source.verify(position).map(|()| ends.parts()));
        let parts = parts.with_context(|| format!("source {}", settings.name))?;
        let (name, connection) = (&settings.name, &settings.connection);
        let may_be_empty = *position != Default::default() || connection.is_a_folder();
        ensure!(parts > 0 || may_be_empty, "source {name}: there is no file at {}", connection.describe());
        lines.push(match connection.is_files() {
            true => format!("source {name}: files: {parts}"),
            false => format!("source {name}: {}, partitions: {parts}", connection.describe()),
        });
    }

    if let Some(cluster) = &config.cluster {
        super::cluster::check_topic(cluster, config.state.shards, true)?;
        lines.push(format!("cluster: its topic {} is there, or can be created", cluster.topic));
    }

    config.sinks.iter().try_for_each(|sink| Target::open(job, sink, &manifest.id, None)?.check(config))?;
    lines.extend(config.sinks.iter().map(|sink| format!("sink {}: it can be written", sink.name)));
    Ok(lines)
}
