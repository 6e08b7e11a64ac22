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

/// Makes a model of its name and its `[models.NAME]`.
type Reader = fn(&str, &Item, &[SourceConfig], Calendar) -> Result<Arc<dyn Model>>;

pub(crate) const KINDS: &[(&str, Reader)] = &[
    ("cumulative", cumulative::config::read),
    ("history", rows::history::read),
    ("incremental", rows::incremental::read),
];
