//! `path`, with `options` where it is a URL.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::document::Item;
use super::{Secret, read_path};
use crate::store::Remote;

#[derive(Clone)]
pub enum Location {
    Local(PathBuf),
    Remote(Box<Remote>),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(remote) => remote.fmt(f),
        }
    }
}

/// `table` holds the two keys.
pub fn read(table: &Item, folder: &Path) -> Result<Location> {
    let (path, options) = (table.require("path")?, table.get("options"));
    if !path.text()?.contains("://") {
        return match options {
            Some(options) => Err(options.error("only a URL has options")),
            None => read_path(path, folder).map(Location::Local),
        };
    }
    let mut remote: Remote = path.parsed()?;
    for (key, item) in options.map_or(Ok(&[][..]), Item::entries)? {
        remote.set(key, Secret::read(item)?).map_err(|why| item.error(why))?;
    }
    Ok(Location::Remote(remote.into()))
}
