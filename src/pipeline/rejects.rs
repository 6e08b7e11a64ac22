//! The `rejects` table of the last checkpoint, summed up by reason.

use std::collections::HashMap;

use anyhow::Result;
use regex_lite::Regex;
use serde::Serialize;

use crate::config::Config;
use crate::state::follower::{Checkpoint, Follower};
use crate::table::builtin::REJECTS;
use crate::table::row;
use crate::value::{Type, Value};

/// Reasons past this many are counted together, so that no input can make the summary as large as the table.
const MOST_GROUPS: usize = 200;

/// Its fields are `rejects --json`, which scripts depend on.
#[derive(Serialize)]
pub struct Group {
    pub source: String,
    /// With `...` for the parts that differ from record to record.
    pub reason: String,
    pub count: u64,
    pub examples: Vec<Example>,
}

#[derive(Serialize)]
pub struct Example {
    pub origin: String,
    pub position: i64,
    pub reason: String,
    pub payload: String,
}

/// The commonest first.
pub fn summary(config: &Config, examples: usize) -> Result<Vec<Group>> {
    let value = r#"(^|: )"(?:[^"\\]|\\.)*"(?:\.\.\.)?"#;
    let varying =
        Regex::new(&format!(r"{value}|((?:index|line|column|has|id|day,|change of|up to) )[0-9][0-9TZ:.-]*"))?;
    Follower::default().read(&config.state, |Checkpoint { manifest, shards, .. }| {
        let (table, mut groups) = (&manifest.tables[REJECTS], HashMap::<(String, String), Group>::new());
        let mut add = |row: &[u8]| {
            let mut values = row::cells(row).map(row::value);
            let mut text = || values.next().and_then(|value: Value<'_>| value.to_text(Type::Text)).unwrap_or_default();
            let (source, origin, position, reason) = (text(), text(), text().parse()?, text());
            let mut key = (source, varying.replace_all(&reason, "$1$2...").into_owned());
            if groups.len() >= MOST_GROUPS && !groups.contains_key(&key) {
                key.1 = "other reasons".to_owned();
            }
            let new = |(source, reason): &(String, String)| Group {
                source: source.clone(),
                reason: reason.clone(),
                count: 0,
                examples: vec![],
            };
            let group = groups.entry(key).or_insert_with_key(new);
            group.count += 1;
            if group.examples.len() < examples {
                group.examples.push(Example { origin, position, reason, payload: text() });
            }
            Ok(())
        };
        for (partition, stored) in &table.partitions {
            table.read_appended(shards, *partition, 0..stored.appended, &mut add)?;
        }
        let mut groups: Vec<Group> = groups.into_values().collect();
        groups.sort_by(|a, b| (b.count, &a.source, &a.reason).cmp(&(a.count, &b.source, &b.reason)));
        Ok(groups)
    })
}
