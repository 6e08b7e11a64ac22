//! One key's rows, from the last checkpoint.

use anyhow::{Result, bail, ensure};

use super::definition;
use crate::calendar::Day;
use crate::config::Config;
use crate::error::{suggest, usage};
use crate::model::cumulative::{Cumulative, Renderer, SNAPSHOT_DATE};
use crate::model::key::Key;
use crate::model::rows::{RowModel, Strategy};
use crate::state::ledger::Ledger;
use crate::state::reader::Reader;
use crate::state::{Manifest, Shards};
use crate::table::row::{self, Rows};
use crate::table::{Batch, Partition};
use crate::value::{TimeFormat, Type, Value};

pub type JsonRow = serde_json::Map<String, serde_json::Value>;

struct Lookup<'a> {
    config: &'a Config,
    manifest: &'a Manifest,
    shards: &'a Shards,
    key: &'a [String],
    date: Option<Day>,
}

/// Having none is an error.
pub fn rows(config: &Config, name: &str, key: &[String], date: Option<Day>, today: Day) -> Result<Vec<JsonRow>> {
    let cumulative = config.cumulative_models.iter().find(|model| model.name == name);
    let other = config.row_models.iter().find(|model| model.name == name);
    if cumulative.is_none() && other.is_none() {
        return Err(usage(format!("there is no model \"{name}\"; {}", suggest(name, config.model_names()))));
    }
    let rows = Reader::open(&config.state)?.read(|manifest, shards| {
        definition::check(config, manifest)?;
        let lookup = Lookup { config, manifest, shards, key, date };
        match cumulative {
            Some(model) => lookup.snapshot_row(model, today),
            None => lookup.stored_rows(other.expect("it is one or the other")),
        }
    })?;
    let when = date.map_or(String::new(), |day| format!(" on {day}"));
    ensure!(!rows.is_empty(), "{name} has no row for {}{when}", key.join(", "));
    Ok(rows)
}

impl Lookup<'_> {
    fn parse_key(&self, parts: &[(&str, Type)]) -> Result<Vec<Value<'_>>> {
        if parts.len() != self.key.len() {
            return Err(usage(format!(
                "the key is: {}",
                parts.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
            )));
        }
        let values = self.key.iter().zip(parts).map(|(text, (name, of))| match text.as_str() {
            "\\N" => Ok(Value::Null),
            _ => of
                .parse(text.into(), &TimeFormat::Iso, &self.config.calendar)
                .map_err(|why| usage(format!("{name}: {why}"))),
        });
        values.collect()
    }

    fn snapshot_row(&self, model: &Cumulative, today: Day) -> Result<Vec<JsonRow>> {
        let (value, mut scratch) = (self.parse_key(&[(&model.key_name, model.key_type)])?, [0; 8]);
        let key = Key::of(&value[0], &mut scratch).map_err(usage)?.ok_or_else(|| usage("the key is empty"))?;
        let state = &self.manifest.models[&model.name];
        let Some(day) = self.date.or(state.timeline.closed_through) else {
            bail!("no day is closed yet; for the row so far, give --date {today}")
        };
        ensure!(day <= today, "{day} has not begun");
        ensure!(
            state.timeline.renders_from.is_none_or(|oldest| oldest <= day),
            "`state.keep_days` has dropped {day} from the state"
        );
        ensure!(!state.timeline.kept.contains(&day), "a forced replay left {day} in the sinks only");
        let (place, start) =
            (key.place(self.shards.count()), (day - (model.reach() - 1)).max(state.timeline.counts_from()));
        if day < start {
            return Ok(Vec::new());
        }
        let history = Ledger { shards: self.shards, id: state.id }.history(
            model,
            &(place..=place),
            |other| other == key,
            start..=day,
        )?;
        let batch = Renderer::new(model, &history, day).snapshot(day);
        Ok(as_json(&batch, &model.snapshot_table().fields, Some(SNAPSHOT_DATE), Partition::Day(day)))
    }

    fn stored_rows(&self, model: &RowModel) -> Result<Vec<JsonRow>> {
        if self.date.is_some() && model.history().is_none() {
            return Err(usage("an incremental table has only its current rows, so --date does not apply"));
        }
        let keyed = (0..).zip(&model.inputs).filter(|(_, input)| !matches!(input.strategy, Strategy::Append));
        let keys = keyed.map(|(index, input)| {
            let parts: Vec<_> = input.key.iter().map(|(name, expr)| (name.as_str(), expr.of)).collect();
            Ok([&[index], &row::encode(&self.parse_key(&parts)?)[..]].concat())
        });
        // Inputs may have keys of different shapes, and one that fits is enough.
        let (keys, mut misfits): (Vec<Result<Vec<u8>>>, Vec<_>) = keys.partition(Result::is_ok);
        if keys.is_empty() {
            return Err(misfits.pop().and_then(Result::err).unwrap_or_else(|| usage("appended rows have no key")));
        }
        let moment = self.date.map_or(*crate::calendar::Instant::STORABLE.end(), |day| {
            self.config.calendar.end_of(day) - std::time::Duration::from_micros(1)
        });
        let (table, mut found) = (&model.tables[0], Vec::new());
        let stored = &self.manifest.tables[&table.name];
        let first =
            if model.history().is_some() { Partition::Day(self.date.unwrap_or(Day::MAX)) } else { Partition::Whole };
        for (partition, _) in stored.partitions.range(first..).filter(|(_, stored)| stored.keyed > 0) {
            let mut rows = Rows::default();
            for key in keys.iter().flatten() {
                let all = stored.read_key(self.shards, *partition, key)?;
                all.iter()
                    .filter(|row| model.history().is_none_or(|history| history.validity(row).contains(&moment)))
                    .for_each(|row| rows.push(row));
            }
            found.extend(as_json(
                &Batch::from_rows(&table.fields, &rows),
                &table.fields,
                table.partition_column.as_deref(),
                *partition,
            ));
        }
        Ok(found)
    }
}

fn as_json(
    batch: &Batch,
    fields: &[crate::table::Field],
    partition_column: Option<&str>,
    partition: Partition,
) -> Vec<JsonRow> {
    let row = |mut row: JsonRow| {
        row.extend(
            partition_column.map(|column| (column.to_owned(), partition.day().map(|day| day.to_string()).into())),
        );
        row
    };
    batch.to_json(fields).into_iter().map(row).collect()
}
