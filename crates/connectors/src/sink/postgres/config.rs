//! The keys of a PostgreSQL sink.

use std::path::Path;

use anyhow::Result;
use dayroll_core::setting::Item;
use dayroll_core::table::MAX_NAME_BYTES;

use super::{Postgres, Server};
use crate::sink::{Access, Destination, Sink, SinkContext, SinkType};

pub(in crate::sink) const TYPE: SinkType = SinkType { keys: &["url", "schema"], read };

struct Config {
    server: Server,
    schema: String,
}

fn read(item: &Item, folder: &Path) -> Result<Box<dyn Destination>> {
    let schema = |name: &str| match name.len() {
        1..=MAX_NAME_BYTES if !name.contains(char::is_control) => Ok(name.to_owned()),
        _ => Err(format!("a schema's name has 1 to {MAX_NAME_BYTES} bytes and no control characters")),
    };
    Ok(Box::new(Config {
        server: item.require("url")?.read(|url| Server::parse(url, folder, |name| std::env::var(name).ok()))?,
        schema: item.optional("schema", |name| name.read(schema))?.unwrap_or("public".to_owned()),
    }))
}

impl Destination for Config {
    fn place(&self) -> String {
        format!("{} {}", self.server, self.schema)
    }

    fn leftovers(&self) -> Option<String> {
        Some("the old rows stay on PostgreSQL's disk until it vacuums, and in its WAL".to_owned())
    }

    fn access(&self) -> Access<'_> {
        Access::Database { schema: &self.schema }
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        let (idle, hang_up) = Default::default();
        Ok(Box::new(Postgres { server: self.server.clone(), schema: self.schema.clone(), context, idle, hang_up }))
    }
}
