//! One key's row, rendered from the last checkpoint.

use anyhow::{Context, Result, bail, ensure};

use super::definition;
use crate::calendar::Day;
use crate::config::Config;
use crate::error::usage;
use crate::model::cumulative::{Cumulative, Renderer};
use crate::model::key::Key;
use crate::state::ledger::Ledger;
use crate::state::{Manifest, Slot, StateDir};
use crate::value::TimeFormat;

pub type JsonRow = serde_json::Map<String, serde_json::Value>;

/// The row on `date`, or else on the last closed day.
pub fn row(config: &Config, model: &str, key: &str, date: Option<Day>, today: Day) -> Result<JsonRow> {
    let model = config.model(model)?;
    let value = model
        .key_type
        .parse(key.into(), &TimeFormat::Iso, &config.calendar)
        .map_err(|why| usage(format!("the key {why}")))?;
    let mut scratch = [0; 8];
    let stored_key = Key::of(&value, &mut scratch).map_err(usage)?.ok_or_else(|| usage("the key is empty"))?;
    let dir = StateDir::new(&config.state.dir);
    let read_manifest = || {
        dir.manifest(Slot::Current)?.context("there is no state yet; start with `dayroll backfill` or `dayroll run`")
    };
    let mut manifest = read_manifest()?;
    loop {
        definition::check(config, &manifest)?;
        let day = choose_day(&manifest, model, date, today)?;
        let outcome = render(&dir, &manifest, model, stored_key, day);
        // A running process removes a checkpoint's snapshots once it has written the next.
        let newest = read_manifest()?;
        if outcome.is_ok() || newest.generation == manifest.generation {
            return outcome?.with_context(|| format!("{} has no row for {key:?} on {day}", model.name));
        }
        manifest = newest;
    }
}

fn choose_day(manifest: &Manifest, model: &Cumulative, date: Option<Day>, today: Day) -> Result<Day> {
    let timeline = &manifest.models[&model.name].timeline;
    let Some(day) = date.or(timeline.closed_through) else {
        bail!("no day is closed yet; for the row so far, give --date {today}")
    };
    ensure!(day <= today, "{day} has not begun");
    ensure!(
        timeline.renders_from.is_none_or(|oldest| oldest <= day),
        "`state.keep_days` has dropped {day} from the state"
    );
    ensure!(!timeline.kept.contains(&day), "a forced replay left {day} in the sinks only");
    Ok(day)
}

fn render(dir: &StateDir, manifest: &Manifest, model: &Cumulative, key: Key<'_>, day: Day) -> Result<Option<JsonRow>> {
    let (shards, state) = (dir.snapshots(manifest), &manifest.models[&model.name]);
    let (place, start) = (key.place(shards.count()), (day - (model.reach() - 1)).max(state.timeline.counts_from()));
    if day < start {
        return Ok(None);
    }
    let history =
        Ledger { shards: &shards, id: state.id }.history(model, &(place..=place), |other| other == key, start..=day)?;
    let (batch, table) = (Renderer::new(model, &history, day).snapshot(day), model.snapshot_table());
    Ok((batch.rows > 0).then(|| {
        let mut row = batch.row_as_json(&table.fields, 0);
        row.insert(table.partition_column, day.to_string().into());
        row
    }))
}
