//! `dayroll erase`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use dayroll_core::error::usage;
use dayroll_core::model::parse_key;
use dayroll_engine::command::{erase, status};
use dayroll_engine::job::Job;
use dayroll_io::disk::read_text;

use super::{print, signals};

#[derive(clap::Args)]
pub struct Arguments {
    /// The model's name, such as active_users_cumulated. With --column, the first value
    #[arg(required_unless_present = "column", allow_negative_numbers = true)]
    model: Option<String>,
    /// The keys, such as 42 57. Give each part of a composite key in turn, and \N for null
    #[arg(required_unless_present_any = ["keys_from", "column"], allow_negative_numbers = true, value_name = "KEY")]
    keys: Vec<String>,
    /// Erase these values, and no model's keys: from every model that has the column, and from `rejects`
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// A CSV file with a key on each line, and with or without a header
    #[arg(long, value_name = "FILE")]
    keys_from: Option<PathBuf>,
}

/// Each key's texts, after where they are from.
fn read_keys(path: &Path, names: &[String]) -> Result<Vec<(String, Vec<String>)>> {
    let text = read_text(path).map_err(|error| usage(error.to_string()))?;
    let first_line = text.lines().next().unwrap_or_default();
    let separator = [b'\t', b';'].into_iter().find(|byte| names.len() > 1 && first_line.contains(char::from(*byte)));
    let mut reader = csv::ReaderBuilder::new();
    let reader =
        reader.has_headers(false).flexible(true).delimiter(separator.unwrap_or(b',')).from_reader(text.as_bytes());
    let mut keys = Vec::new();
    for (index, record) in reader.into_records().enumerate() {
        let record = record?;
        let plain = |name: &str| name.trim().to_lowercase().replace(' ', "_");
        let mut parts: Vec<String> = record.iter().map(str::to_owned).collect();
        while parts.pop_if(|last| last.trim().is_empty()).is_some() {}
        let is_header = index == 0 && parts.iter().map(|part| plain(part)).eq(names.iter().map(|name| plain(name)));
        let place = format!("{}, line {}: ", path.display(), record.position().map_or(0, csv::Position::line));
        let refusal = |why: &str| usage(format!("{place}{why}"));
        // A quote that is never closed would take in the keys after it.
        ensure!(!record.iter().any(|part| part.contains(['\n', '\r'])), refusal("a quote is not closed"));
        if is_header || parts.is_empty() {
            continue;
        }
        let cells = parts.len();
        ensure!(cells == names.len(), refusal(&format!("it has {cells} cells, and the key is: {}", names.join(" "))));
        let is_trimmed = parts.iter().all(|part| part.trim() == part);
        ensure!(is_trimmed, refusal("a key has spaces around it; if they are part of it, give it as an argument"));
        keys.push((place, parts));
    }
    if keys.is_empty() { Err(usage(format!("{} has no keys", path.display()))) } else { Ok(keys) }
}

/// While it only waits for a running process, a signal may end it at once.
fn watch_signals(job: &Job) -> Result<()> {
    if status::read(job)?.running { Ok(()) } else { signals::watch(&job.stop).map(drop) }
}

fn erase_values(arguments: &Arguments, job: &Job, column: &String) -> Result<()> {
    let mut texts =
        Vec::from_iter(arguments.model.iter().chain(&arguments.keys).map(|text| (String::new(), text.clone())));
    if let Some(name) = arguments.model.as_ref().filter(|name| job.model(name).is_ok()) {
        return Err(usage(format!("--column goes through every model, so leave {name} out")));
    }
    if let Some(path) = &arguments.keys_from {
        texts.extend(
            read_keys(path, std::slice::from_ref(column))?.into_iter().map(|(place, key)| (place, key.concat())),
        );
    }
    ensure!(!texts.is_empty(), usage("give the values to erase, or --keys-from"));
    let values = erase::spellings(job, column, &texts)?;
    watch_signals(job)?;
    print(&erase::erase_values(job, column, &values)?)
}

pub fn execute(arguments: &Arguments, job: &Job) -> Result<()> {
    if let Some(column) = &arguments.column {
        return erase_values(arguments, job, column);
    }
    let model = job.model(arguments.model.as_deref().unwrap_or_default())?;
    let fields = model.key_fields();
    ensure!(!fields.is_empty(), usage(format!("the rows of {} have no key, so none can be erased", model.name())));
    let mut texts: Vec<_> = arguments.keys.chunks(fields.len()).map(|key| (String::new(), key.to_vec())).collect();
    if let Some(path) = &arguments.keys_from {
        texts.extend(read_keys(path, &model.key_names())?);
    }
    let keys = texts.iter().map(|(place, key)| {
        parse_key(&fields, key, &job.calendar).map_err(|why| usage(format!("{place}{why}. Nothing was erased")))
    });
    let keys: Vec<_> = keys.collect::<Result<_>>()?;
    watch_signals(job)?;
    print(&erase::erase_keys(job, model, &keys)?)
}
