//! Reads the first records of a source that has no columns yet, as text by path.

use anyhow::{Result, ensure};
use dayroll_connectors::decode::{Column, Decoder};
use dayroll_connectors::source::{Chunk, Message};
use dayroll_core::value::{Type, Value};
use dayroll_engine::feed::read_whole;
use dayroll_engine::job::Job;

use crate::infer::Sampled;

const MOST_RECORDS: usize = 10_000;
const MOST_PATHS: usize = 200;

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

/// The paths in the order first seen. Having none is an error that says why.
pub fn read(job: &Job) -> Result<Vec<Sampled>> {
    let (mut chunks, mut fields) = (first_chunks(job)?, Vec::<Sampled>::new());
    chunks.retain(|chunk| !chunk.records.is_empty());
    for chunk in &chunks {
        let values = chunk.records.iter().map(|record| chunk.parts_of(record).value);
        for (path, is_text) in values.flat_map(|value| chunk.layout.paths_in(value)) {
            match fields.iter().position(|field| field.path == path) {
                Some(at) => fields[at].is_text |= is_text,
                None if fields.len() < MOST_PATHS => fields.push(Sampled { path, is_text, values: Vec::new() }),
                None => {}
            }
        }
    }
    let columns: Vec<Column> = fields.iter().map(|field| Column::new(&field.path, Type::Text)).collect();
    let mut first_fault = None;
    for chunk in &chunks {
        // A batch from Parquet knows its own file's columns, which may be others.
        let layout = chunk.layout.for_columns(&columns);
        let (mut decoder, mut record) =
            (Decoder::new(&columns, &layout, job.calendar, None), vec![Value::Null; columns.len() + 1]);
        for parts in chunk.records.iter().map(|record| chunk.parts_of(record)) {
            match decoder.decode(parts, &mut record) {
                Ok(_) => fields.iter_mut().zip(&record).for_each(|(field, value)| {
                    field.values.extend(value.to_text(Type::Text).filter(|text| !text.is_empty()))
                }),
                Err(why) => drop(first_fault.get_or_insert(why)),
            }
        }
    }
    fields.retain(|field| !field.values.is_empty());
    let why = first_fault.map_or(String::new(), |why| format!(": {why}"));
    ensure!(!fields.is_empty(), "the sample has no record that can be read{why}");
    Ok(fields)
}
