//! The kinds of model. Each has its settings, its [`Model`] and its operator in one folder.

pub mod cumulative;
mod inputs;
mod kept_days;
mod rows;
mod settings;

use std::sync::Arc;

use anyhow::Result;
use dayroll_connectors::source::SourceConfig;
use dayroll_core::calendar::Calendar;
use dayroll_core::setting::Item;

use crate::model::Model;

/// What a model's settings may refer to.
#[derive(Clone, Copy)]
pub(crate) struct Declared<'a> {
    pub sources: &'a [SourceConfig],
    /// Each with its settings, which may not have been checked yet.
    pub models: &'a [(String, Item)],
    pub calendar: Calendar,
}

/// Makes a model of its name and its `[models.NAME]`.
type Reader = fn(&str, &Item, Declared<'_>) -> Result<Arc<dyn Model>>;

pub(crate) const KINDS: &[(&str, Reader)] = &[
    ("cumulative", cumulative::config::read),
    ("history", rows::history::read),
    ("incremental", rows::incremental::read),
];
