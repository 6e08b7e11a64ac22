//! Imports one day of a cumulated table that another tool has made.

use anyhow::{Context, Result, anyhow, bail, ensure};
use dayroll_connectors::decode::{Column, Decoder};
use dayroll_connectors::source::{Chunk, SourceConfig};
use dayroll_core::calendar::Day;
use dayroll_core::error::usage;
use dayroll_core::model::cumulative::coverage::{Coverage, MetricCoverage};
use dayroll_core::model::cumulative::lifetime::Lifetimes;
use dayroll_core::model::cumulative::route::Routed;
use dayroll_core::model::cumulative::seed::{self, Seeder};
use dayroll_core::model::cumulative::{Cumulative, Extra, Output, SNAPSHOT_DATE};
use dayroll_core::model::shard::Shard;
use dayroll_core::period::{Grain, Period};
use dayroll_core::table::Field;
use dayroll_core::value::{Type, Value};
use dayroll_state::period_aggregates::PeriodAggregates;

use super::Importer;
use super::columns::{Mismatch, names_in_files};
use crate::route::{RoutedBatch, chunks};
use crate::{feed, operator::Operator};

/// The seeder's columns, and then the date.
fn columns(model: &Cumulative) -> Vec<Column> {
    let column = |(at, field): (usize, Field)| Column {
        is_needed: at <= model.key.0.len(),
        is_essential: true,
        takes_lists: field.of.is_nested(),
        paths: names_in_files(model, &field.name),
        ..Column::new(&field.name, field.of.element())
    };
    seed::fields(model).into_iter().chain([Field::scalar(SNAPSHOT_DATE, Type::Date)]).enumerate().map(column).collect()
}

fn date_in_path(path: &str) -> Option<Day> {
    path.rsplit_once(&format!("{SNAPSHOT_DATE}="))?.1.get(.."YYYY-MM-DD".len())?.parse().ok()
}

struct Reading<'a> {
    model: &'a Cumulative,
    source: &'a SourceConfig,
    lacking: &'a [String],
    /// Rows of other days are passed over. Without it, they are an error.
    asked_for: Option<Day>,
    /// From the first row on.
    seeder: Option<(Day, Seeder<'a>)>,
}

impl Reading<'_> {
    fn take(&mut self, importer: &mut Importer<'_, '_>, chunk: &Chunk) -> Result<()> {
        let (model, columns, shards) = (self.model, &self.source.columns, importer.state.manifest.snapshots.len());
        let mut decoder = Decoder::new(columns, &chunk.layout, model.periods.calendar, None);
        if let Some(lack) = decoder.lack_in(&chunk.origin).filter(|_| !chunk.records.is_empty()) {
            bail!("{}", lack.split(';').next().unwrap_or_default());
        }
        let (mut values, mut erased) =
            (vec![Value::Null; columns.len() + 1], importer.state.manifest.erasure_filter(&model.name));
        let mut erased_values = importer.state.manifest.column_filter(columns.iter().map(|column| &column.name));
        let mut routed = Routed::new(model, shards, chunk.records.len());
        let mut lifetimes: Vec<_> = (0..shards).map(|_| Lifetimes::for_base(model, &Coverage::default())).collect();
        let otherwise =
            date_in_path(&chunk.origin).or(date_in_path(&self.source.connection.describe())).or(self.asked_for);
        let (mut lines, mut line) = (chunk.records.iter(), 0);
        while let Some(decoded) = decoder.decode_next(&mut values).or_else(|| {
            let next = lines.next()?;
            line = chunk.line_of(next);
            decoder.decode(chunk.parts_of(next), &mut values)
        }) {
            let at_row = |why: String| anyhow!("{}, line {line}: {why}", chunk.origin);
            decoded.map_err(at_row)?;
            let own = if let Value::Date(day) = values[columns.len() - 1] { Some(day) } else { otherwise };
            let day = own.ok_or_else(|| usage(format!("{} has no {SNAPSHOT_DATE}; give --date", chunk.origin)))?;
            let is_erased = erased.catches(values[..model.key.0.len()].iter()) || erased_values.catches(&values);
            if self.asked_for.is_some_and(|asked| asked != day) || is_erased {
                continue;
            }
            let (first_day, seeder) = match &mut self.seeder {
                Some(seeder) => seeder,
                none => none.insert((day, Seeder::new(model, importer.period_of(day)?, self.lacking))),
            };
            let mixed = || usage(format!("the files have rows of both {first_day} and {day}; choose one with --date"));
            ensure!(*first_day == day, mixed());
            seeder.add(&values, &mut routed, &mut lifetimes).map_err(at_row)?;
        }
        let aggregates = importer.aggregates()?;
        Shard::all(shards).zip(&lifetimes).try_for_each(|(shard, lifetimes)| aggregates.seed(shard, lifetimes))?;
        importer.accept(routed)
    }
}

impl Importer<'_, '_> {
    /// Takes in rows that are no records of the source.
    fn accept(&mut self, routed: Routed) -> Result<()> {
        let (flow, mut batch) = (self.state.flow, RoutedBatch::default());
        batch.add((flow.index_of(&self.model.name), self.model), routed.into());
        let summaries = self.state.change(|executor, manifest| executor.accept(manifest, vec![batch]))?;
        for (_, summary) in summaries.into_iter().flat_map(|summary| summary.models) {
            self.model.note_routed(&mut self.state.manifest, summary, flow.clock.now())?;
        }
        self.state.relieve()
    }

    fn aggregates(&self) -> Result<PeriodAggregates<'_>> {
        let (model, id) = (self.model, self.state.manifest.models[&self.model.name].id);
        Ok(PeriodAggregates { shards: self.state.executor.shards()?, model, id })
    }

    /// Returns the snapshot's period, and a report.
    pub(super) fn snapshot(
        &mut self,
        (source, files): (usize, SourceConfig),
        date: Option<Day>,
    ) -> Result<(Period, Vec<String>)> {
        let (flow, model, is_hourly) = (self.state.flow, self.model, self.model.periods.grain == Grain::Hour);
        ensure!(!is_hourly, usage("a model of hours cannot start from a snapshot; give --events"));
        ensure!(
            model.alias.is_none(),
            usage("a snapshot has no links, which a model with `alias` needs; give --events")
        );
        let files = SourceConfig { columns: columns(model), format: None, ..files };
        let found = feed::open_instead(flow, source, &files)?.field_names()?;
        let mismatch = Mismatch::new(model, &found);
        if let Some((lacking, unused)) = mismatch.misnamed_array(model) {
            bail!(
                "the snapshot has no column {lacking}, and its column {unused} would be left unused. Nothing was imported\n  \
                 If they are the same, give the metric `array = {unused:?}`, or rename the column. If not, export without it."
            );
        }
        let mut reading = Reading { model, source: &files, lacking: &mismatch.lacking, asked_for: date, seeder: None };
        feed::read_whole(flow, (source, &files), |round| {
            chunks(&round).into_iter().try_for_each(|(_, chunk)| reading.take(self, chunk)).map(|()| true)
        })?;
        let when = date.map_or(String::new(), |day| format!(" of {day}"));
        let seeded = reading.seeder.filter(|(_, seeder)| seeder.keys > 0);
        let (day, seeder) = seeded.with_context(|| format!("the files have no row{when}"))?;
        self.state.flush()?;
        let (rows, keys) = (seeder.keys, self.aggregates()?.count_keys()?);
        ensure!(rows == keys, "the snapshot has {rows} rows for {keys} keys, and must have one for each");

        let (periods, coverage) = (&model.periods, seeder.coverage());
        let (now, first) = (periods.last_through(day), periods.day_of(seeder.first));
        ensure!(
            model.begin.is_none_or(|begin| begin <= first),
            "the snapshot reaches back to {first}, which is before the model's `begin`; move that, or take it out"
        );
        let mut report = vec![format!("{}: imported {keys} keys as of {day}", model.name)];
        report.extend(mismatch.describe());
        report.extend(
            unknowns(model, &coverage, now, &seeder, &mismatch.lacking).iter().map(|what| format!("  unknown: {what}")),
        );
        let timeline = &mut self.state.manifest.model_mut(&model.name).timeline;
        timeline.begin = model.begin.or(Some(first));
        timeline.accepts_from = Some(periods.day_of(coverage.activity_from()));
        (timeline.renders_from, timeline.coverage) = (Some(periods.day_of(now + 1)), coverage);
        timeline.close(periods, now);
        Ok((now, report))
    }
}

/// The days and columns that a snapshot of `now` cannot give.
fn unknowns(model: &Cumulative, known: &Coverage, now: Period, seeder: &Seeder<'_>, lacking: &[String]) -> Vec<String> {
    let without_last = seeder.without_last;
    let (day, start) = (|period| model.periods.day_of(period), known.activity_from());
    let (last, next) = (day(now), day(now + 1));
    let mut all = vec![
        format!("the partitions up to {last}; they stay in the old table, and this one starts on {next}"),
        format!("activity before {}; an array element or window that reaches it is null", day(start)),
    ];
    if known.unsure_first.is_some() {
        all.push(
            "the first day of keys whose arrays are full: their first_active_date is null, and they are in no cohort"
                .into(),
        );
    }
    if without_last > 0 && model.has(Extra::LastActive) {
        all.push(format!(
            "last_active_date of {without_last} keys with no activity in their arrays, until they have some"
        ));
    }
    if without_last > 0 && model.forget_after.is_some() {
        all.push(format!("how long {without_last} keys have been idle; `forget_after` leaves them out at once"));
    }
    for metric in model.declared() {
        let MetricCoverage { aggregates_from, total_from } = metric.known(known);
        if metric.is_one_column() {
            let until = match metric.call.function.metric {
                Some("first") => "of the imported keys",
                Some("last_k") => "until a key has had enough events",
                _ => "until a key's next event",
            };
            let is_stated = metric.gives(Output::Latest) && !lacking.contains(&metric.name);
            all.extend((total_from > now && !is_stated).then(|| format!("{}, {until}", metric.name)));
            continue;
        }
        all.extend((aggregates_from > start).then(|| format!("{} before {}", metric.name, day(aggregates_from))));
        let may_lack_events = |from| from > seeder.first || (from == start && known.unsure_first.is_some());
        if metric.is_stored() && model.shows_total(metric) && may_lack_events(total_from) {
            all.push(format!(
                "{} of keys that may have begun before {}",
                metric.column(Output::Total),
                day(total_from)
            ));
        }
        let occurrences_from = metric.occurrences_from(known).max(start);
        if occurrences_from > aggregates_from || (model.shows_occurrences(metric) && may_lack_events(occurrences_from))
        {
            let (name, from) = (&metric.name, day(occurrences_from));
            all.push(format!(
                "whether {name} occurred before {from}; what depends on it is null, unless the snapshot has it"
            ));
        }
    }
    all
}
