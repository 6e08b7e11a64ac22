//! Tells the appended rows and the rejects that have a value which was erased by its column.

use anyhow::{Context as _, Result};
use dayroll_connectors::source::SourceConfig;
use dayroll_core::model::erased::{KeyDigest, PayloadFilter};
use dayroll_core::table::builtin::REJECTS;
use dayroll_core::table::row;
use dayroll_core::value::Value;
use dayroll_state::Manifest;
use rayon::prelude::*;

use crate::operator::{Dataflow, View, Written};

/// `source` is `None` for one that has left the configuration.
fn find_in_payload(manifest: &Manifest, source: Option<&SourceConfig>, payload: &str) -> Option<KeyDigest> {
    manifest.erased_values.iter().find_map(|(name, erased)| {
        let columns = source.into_iter().flat_map(|source| &source.columns).filter(|column| column.name == *name);
        let paths = columns.flat_map(|column| &column.paths).chain([name]).map(String::as_str).collect();
        PayloadFilter::new(&manifest.id, erased, paths).find(payload)
    })
}

/// In a row of `rejects`.
pub fn find_in_reject(manifest: &Manifest, sources: &[SourceConfig], reject: &[u8]) -> Option<KeyDigest> {
    manifest.erased_values.first_key_value()?;
    let values = Vec::from_iter(row::cells(reject).map(row::value));
    let [Value::Text(source), .., Value::Text(payload)] = &values[..] else { return None };
    find_in_payload(manifest, sources.iter().find(|own| own.name == *source), payload)
}

/// Each shard's result is its `ErasedRows`.
pub fn erase_appended(flow: &Dataflow, view: View<'_>, name: &str) -> Result<Vec<Written>> {
    let table = flow.tables().into_iter().find(|table| table.name == name).context("the owner has another table")?;
    let erase = |shard| {
        let mut cells = view.manifest.column_filter(table.fields.iter().map(|field| &field.name));
        let find = |row: &[u8]| match name {
            REJECTS => find_in_reject(view.manifest, &flow.sources, row),
            _ => cells.find_in(row),
        };
        view.manifest.tables[name].erase_appended((view.shards, shard), find).map(Written::of)
    };
    view.shards.held().into_par_iter().map(erase).collect()
}
