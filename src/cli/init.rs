//! `dayroll init`

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use dayroll_connectors::decode::Format;
use dayroll_core::error::usage;

use super::{Settings, print};
use crate::config::Config;
use crate::infer::{self, Choices, csv, literal};
use crate::sample::{self, Sample};

const SOURCE_PREFIX: &str = "sources.events.";

/// Tried where a CSV sample has rejects.
const DIALECTS: [&str; 3] = ["escape = '\\'\n", "quote = \"\"\n", "quote = \"\"\nescape = '\\'\n"];

/// The least that makes a configuration of a source.
const FOR_SAMPLING: &str = "columns = {}
[models.sample]
kind = 'incremental'
inputs = [{ source = 'events', strategy = 'append', select = ['_time as time'] }]
[sinks.none]
type = 'parquet'
path = 'none'";

const NO_CHANGE_EVENTS: &str = "the sample holds Debezium's change events, and `init` writes only cumulative models\n  \
    For a mirror of the table or its history, copy config/debezium.toml and declare the fields of `after` as columns.";

#[derive(clap::Args)]
#[command(
    after_help = "The source is named \"events\". Its other settings go in with --set, and are written as given:\n  \
                        --set sources.events.registry=https://registry:8081\n  \
                        --set 'sources.events.properties.sasl.password=${KAFKA_PASSWORD}'"
)]
pub struct Arguments {
    /// A file, folder, glob or URL; with --brokers, a topic
    sample: String,
    /// The topic's brokers
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// The field that says whose event it is [default: inferred]
    #[arg(long, value_name = "PATH")]
    key: Option<String>,
    /// The field with the event's time [default: inferred]
    #[arg(long, value_name = "PATH")]
    time: Option<String>,
    /// That field's `format`, such as %d/%m/%Y or epoch_millis [default: inferred]
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,
}

/// The file up to the source's columns.
fn opening(arguments: &Arguments, settings: &Settings, folder: &Path) -> Result<String> {
    let (mut zone, sample) = ("\"UTC\"".to_owned(), &arguments.sample);
    let mut source = match &arguments.brokers {
        Some(brokers) => format!("type = \"kafka\"\nbrokers = {}\ntopic = {}\n", literal(brokers), literal(sample)),
        None if sample.contains("://") => {
            format!("type = \"files\"\npath = {}\non_replaced = \"stop\"\n", literal(sample))
        }
        None => {
            let path = std::path::absolute(sample)?;
            let near = path.strip_prefix(folder).ok().filter(|near| *near != "").unwrap_or(&path);
            format!("type = \"files\"\npath = {}\non_replaced = \"stop\"\n", literal(&near.display().to_string()))
        }
    };
    for assignment in &settings.set {
        let (key, value) = assignment.split_once('=').unwrap_or_default();
        let is_toml = value.starts_with(['[', '{', '"', '\'']);
        let value = if is_toml { value.to_owned() } else { serde_json::Value::from(value).to_string() };
        match key.strip_prefix(SOURCE_PREFIX) {
            Some(key) => source += &format!("{key} = {value}\n"),
            None if key == "timezone" => zone = value,
            None => return Err(usage(format!("`init` takes --set for timezone and {SOURCE_PREFIX}* only"))),
        }
    }
    let comment = "# Written from a sample: check the key, the time and the zone, in which each day starts and ends.";
    Ok(format!("{comment}\ntimezone = {zone}\n\n[sources.events]\n{source}"))
}

/// `opening` ends with the source's settings.
fn read_sample(opening: &str, folder: &Path) -> Result<Sample> {
    let scratch = tempfile::tempdir()?;
    let state = [format!("state.dir={}", scratch.path().display())];
    let job = Config::parse("the new configuration", &format!("{opening}{FOR_SAMPLING}"), folder, &state)?.job;
    ensure!(job.sources[0].format != Some(Format::Debezium), NO_CHANGE_EVENTS);
    sample::read(&job)
}

/// Reads the sample under the quoting that gives the fewest rejects, and adds that to `opening`.
fn sample_with_quoting(opening: &mut String, folder: &Path) -> Result<Sample> {
    let (given, mut best) = (opening.clone(), read_sample(opening, folder));
    // A key that is given twice is an error, so those that the user has given stay.
    for more in DIALECTS {
        let rejects = match &best {
            Ok(Sample { header: None, .. } | Sample { rejects: 0, .. }) => break,
            other => other.as_ref().map_or(usize::MAX, |sample| sample.rejects),
        };
        let tried = read_sample(&format!("{given}{more}"), folder);
        if tried.as_ref().is_ok_and(|sample| sample.header.is_some() && sample.rejects < rejects) {
            (*opening, best) = (format!("{given}{more}"), tried);
        }
    }
    best
}

/// Reads the sample, and adds to `opening` the CSV settings that it needs and the user has not given.
fn sample_with_dialect(opening: &mut String, folder: &Path) -> Result<Sample> {
    let mut headless = format!("{opening}header = false\n");
    let mut sample = sample_with_quoting(opening, folder)?;
    if sample.header.is_some()
        && csv::lacks_header(&sample.fields)
        && let Ok(again) = sample_with_quoting(&mut headless, folder)
    {
        (sample, *opening) = (again, headless);
    }
    let nulls = Vec::from_iter(csv::null_words(&sample.fields).into_iter().map(literal));
    let with_nulls = format!("{opening}null = [{}]\n", nulls.join(", "));
    if sample.header.is_some()
        && !nulls.is_empty()
        && let Ok(again) = read_sample(&with_nulls, folder)
    {
        (sample, *opening) = (again, with_nulls);
    }
    Ok(sample)
}

pub fn execute(arguments: Arguments, settings: &Settings) -> Result<()> {
    let file = &settings.config;
    ensure!(!file.exists(), "{} exists; remove it, or name another file with -c", file.display());
    let folder = std::path::absolute(file)?.parent().expect("a file lies in a folder").to_owned();
    let mut opening = opening(&arguments, settings, &folder)?;
    let Sample { mut fields, header, .. } = sample_with_dialect(&mut opening, &folder)?;
    let unnamed = header.filter(|header| header.line.is_empty()).map_or(0, |header| header.names.len());
    let mut index = 0..;
    fields.retain(|field| index.next() < Some(unnamed) || !field.values.is_empty());
    let has = |start: &str| fields.iter().any(|field| field.path.trim_start_matches("payload.").starts_with(start));
    ensure!(!(has("op") && (has("after.") || has("before.")) && (has("source.") || has("ts_ms"))), NO_CHANGE_EVENTS);
    let Arguments { key, time, time_format, .. } = arguments;
    let (rest, choices) = infer::columns_and_model(&fields, unnamed, &Choices { key, time, time_format })?;
    let text = format!("{opening}\n{rest}");
    Config::parse("the new configuration", &text, &folder, &[])?;
    fs_err::File::create_new(file)?.write_all(text.as_bytes())?;
    print(&format!("wrote {0}\n{choices}\nNext: dayroll backfill -c {0}", file.display()))
}
