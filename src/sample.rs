//! Reads the first records of a source that has no columns yet, as text by path.

use anyhow::{Result, anyhow, ensure};
use dayroll_connectors::decode::{Column, Decoder, Header, KEYED_ELEMENT, Layout, Origin, folders};
use dayroll_connectors::source::{Chunk, Message};
use dayroll_core::calendar::Calendar;
use dayroll_core::value::{Type, Value};
use dayroll_engine::feed::read_whole;
use dayroll_engine::job::Job;

use crate::infer::Sampled;

const MOST_RECORDS: usize = 10_000;
const MOST_PATHS: usize = 200;
/// Of one list of keys and values.
const MOST_KEYS: usize = 100;

/// What a source's first records hold.
pub struct Sample {
    /// In the order first seen. Some may have no values.
    pub fields: Vec<Sampled>,
    /// That of the first file, if it is CSV.
    pub header: Option<Header>,
    pub rejects: usize,
}

/// Each path, with whether its value is known to be text.
type Paths = Vec<(String, bool)>;

fn first_chunks(job: &Job) -> Result<Vec<Chunk>> {
    let (mut chunks, mut records) = (Vec::new(), 0);
    read_whole(job, (0, &job.sources[0]), |round| {
        for (_, message) in round {
            if let Message::Read(Some(mut chunk), _) = message {
                chunk.records.truncate(MOST_RECORDS - records);
                records += chunks.push_mut(chunk).records.len();
            }
        }
        Ok(records < MOST_RECORDS)
    })?;
    Ok(chunks)
}

fn add_new(paths: &mut Paths, more: impl Iterator<Item = (String, bool)>) {
    for (path, is_text) in more {
        match paths.iter().position(|(own, _)| *own == path) {
            Some(at) => paths[at].1 |= is_text,
            None if paths.len() < MOST_PATHS => paths.push((path, is_text)),
            None => {}
        }
    }
}

/// Each column's values that are not null, and the reason for each reject.
fn read_columns(chunks: &[Chunk], columns: &[Column]) -> Result<(Vec<Vec<String>>, Vec<String>)> {
    let (mut values, mut reasons) = (vec![Vec::new(); columns.len()], Vec::new());
    for chunk in chunks {
        let layout = chunk.layout.for_columns(columns).map_err(|why| anyhow!("{}: {why}", chunk.origin))?;
        let mut decoder = Decoder::new(columns, &layout, Calendar::UTC, Some(Origin::File(&chunk.origin)));
        let mut record = vec![Value::Null; columns.len() + 1];
        for parts in chunk.records.iter().map(|record| chunk.parts_of(record)) {
            let mut next = decoder.decode(parts, &mut record);
            while let Some(outcome) = next {
                match outcome {
                    Ok(_) => values
                        .iter_mut()
                        .zip(&record)
                        .for_each(|(all, value)| all.extend(value.to_text(Type::Text).filter(|text| !text.is_empty()))),
                    Err(why) => reasons.push(why),
                }
                next = decoder.decode_next(&mut record);
            }
        }
    }
    Ok((values, reasons))
}

/// A path into a list of keys and values becomes one for each key that occurs.
fn with_keys(chunks: &[Chunk], paths: &Paths) -> Result<Paths> {
    let (mut plain, mut lists) = (Paths::new(), Vec::<(&str, Vec<(&str, bool)>)>::new());
    for (path, is_text) in paths {
        match path.split_once(KEYED_ELEMENT).filter(|(_, rest)| rest.starts_with('.')) {
            Some((list, rest)) => match lists.iter_mut().find(|(own, _)| *own == list) {
                Some((_, inside)) => inside.push((rest, *is_text)),
                None => lists.push((list, vec![(rest, *is_text)])),
            },
            None => plain.push((path.clone(), *is_text)),
        }
    }
    for (list, inside) in lists {
        let key = Column { unnest: Some(list.to_owned()), ..Column::new(&format!("{list}.key"), Type::Text) };
        let keys = Sampled { path: String::new(), is_text: true, values: read_columns(chunks, &[key])?.0.remove(0) };
        for (key, _) in keys.tally().into_iter().filter(|(key, _)| !key.contains(']')).take(MOST_KEYS) {
            plain.extend(inside.iter().map(|(rest, is_text)| (format!("{list}[key={key}]{rest}"), *is_text)));
        }
    }
    Ok(plain)
}

fn read_fields(chunks: &[Chunk], paths: &Paths) -> Result<(Vec<Sampled>, Vec<String>)> {
    let paths = with_keys(chunks, paths)?;
    let column = |(path, _): &(String, bool)| Column::new(path, Type::Text);
    let (values, reasons) = read_columns(chunks, &Vec::from_iter(paths.iter().map(column)))?;
    let fields = paths.into_iter().zip(values).map(|((path, is_text), values)| Sampled { path, is_text, values });
    Ok((fields.collect(), reasons))
}

/// Those into the JSON that a field's texts hold.
fn paths_inside(field: &Sampled) -> impl Iterator<Item = (String, bool)> {
    let documents = field.values.iter().filter(|value| value.starts_with(['{', '[']));
    let paths = documents.flat_map(|value| Layout::Json.paths_in(format!("{{\"_\":{value}}}").as_bytes()));
    paths.filter_map(|(path, is_text)| Some((format!("{}{}", field.path, path.strip_prefix('_')?), is_text)))
}

/// Having no value at all is an error that says why.
pub fn read(job: &Job) -> Result<Sample> {
    let (mut chunks, mut paths) = (first_chunks(job)?, Paths::new());
    chunks.retain(|chunk| !chunk.records.is_empty());
    for chunk in &chunks {
        let values = chunk.records.iter().map(|record| chunk.parts_of(record).value);
        add_new(&mut paths, values.flat_map(|value| chunk.layout.paths_in(value)));
        add_new(&mut paths, folders::in_path(&chunk.origin).into_iter().map(|(name, _)| (name.into_owned(), false)));
    }
    let (mut fields, mut reasons) = read_fields(&chunks, &paths)?;
    let known = paths.len();
    add_new(&mut paths, fields.iter().flat_map(paths_inside));
    if paths.len() > known {
        (fields, reasons) = read_fields(&chunks, &paths)?;
    }
    let why = reasons.first().map_or(String::new(), |why| format!(": {why}"));
    ensure!(fields.iter().any(|field| !field.values.is_empty()), "the sample has no record that can be read{why}");
    let header = if let Layout::Csv(header) = &chunks[0].layout { Some(header.clone()) } else { None };
    Ok(Sample { fields, header, rejects: reasons.len() })
}
