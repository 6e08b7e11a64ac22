//! The `rejects` table of the last checkpoint, summed up by reason.

use anyhow::{Result, bail};
use dayroll_core::table::builtin::REJECTS;
use dayroll_core::table::row;
use dayroll_core::value::{Type, Value};
use dayroll_state::config::StateConfig;
use dayroll_state::follower::{Checkpoint, Follower};
use foldhash::HashMap;
use serde::Serialize;

/// Reasons past this many are counted together, so that no input can make the summary as large as the table.
const MOST_GROUPS: usize = 200;

/// In a reason, a number after one of these differs from record to record.
const BEFORE_NUMBERS: [&str; 8] = ["index ", "line ", "column ", "has ", "id ", "day, ", "change of ", "up to "];

/// Its fields are `rejects --json`, which scripts depend on.
#[derive(Serialize)]
pub struct Group {
    pub source: String,
    /// With `...` for the parts that differ from record to record.
    pub reason: String,
    pub count: u64,
    pub examples: Vec<Example>,
}

/// One rejected record.
#[derive(Serialize)]
pub struct Example {
    pub origin: String,
    pub position: i64,
    pub reason: String,
    pub payload: String,
}

/// The length of the quoted value that `text` starts with, and of the dots after one that was cut short.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    while *text.get(at)? != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + if text[at + 1..].starts_with(b"...") { 4 } else { 1 })
}

/// Appends `reason` with `...` for its values and numbers. A regular expression took longer than making the reject.
fn put_pattern(pattern: &mut String, reason: &str) {
    let (bytes, mut copied) = (reason.as_bytes(), 0);
    for (at, byte) in bytes.iter().enumerate() {
        let follows = |words: &str| at >= copied && bytes[copied..at].ends_with(words.as_bytes());
        let length = match byte {
            b'"' if at == 0 || follows(": ") => quoted_length(&bytes[at..]),
            b'0'..=b'9' if follows(" ") && BEFORE_NUMBERS.into_iter().any(follows) => {
                Some(bytes[at..].iter().take_while(|byte| byte.is_ascii_digit() || b"TZ:.-".contains(byte)).count())
            }
            _ => None,
        };
        if let Some(length) = length {
            pattern.extend([&reason[copied..at], "..."]);
            copied = at + length;
        }
    }
    pattern.push_str(&reason[copied..]);
}

/// The commonest first.
pub fn summary(config: &StateConfig, examples: usize) -> Result<Vec<Group>> {
    Follower::default().read(config, |Checkpoint { manifest, shards, .. }| {
        let (table, mut groups) = (&manifest.tables[REJECTS], HashMap::<(String, String), Group>::default());
        let mut key = (String::new(), String::new());
        let mut add = |row: &[u8]| {
            let mut values = row::cells(row).map(row::value);
            let [Value::Text(source), Value::Text(origin), Value::Int(position), Value::Text(reason)] =
                [(); 4].map(|()| values.next().unwrap_or_default())
            else {
                bail!("the state holds a damaged row of `rejects`")
            };
            source.as_ref().clone_into(&mut key.0);
            key.1.clear();
            put_pattern(&mut key.1, &reason);
            if groups.len() >= MOST_GROUPS && !groups.contains_key(&key) {
                "other reasons".clone_into(&mut key.1);
            }
            let group = match groups.get_mut(&key) {
                Some(group) => group,
                None => {
                    let (source, reason) = key.clone();
                    groups.entry(key.clone()).or_insert(Group { source, reason, count: 0, examples: vec![] })
                }
            };
            group.count += 1;
            if group.examples.len() < examples {
                let payload = values.next().and_then(|payload| payload.to_text(Type::Text)).unwrap_or_default();
                let (origin, reason) = (origin.to_string(), reason.to_string());
                group.examples.push(Example { origin, position, reason, payload });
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_what_the_regular_expression_gives() {
        let value = r#"(^|: )"(?:[^"\\]|\\.)*"(?:\.\.\.)?"#;
        let varying = format!(r"{value}|({})[0-9][0-9TZ:.-]*", BEFORE_NUMBERS.join("|"));
        let (varying, mut random) = (regex_lite::Regex::new(&varying).unwrap(), fastrand::Rng::with_seed(0));
        let parts = ["\"", ": \"", ": ", "\\", "...", ".", "é", " ", "7", "T", "line ", "valid ", "day, "];
        for _ in 0..20_000 {
            let reason: String = (0..random.usize(..12)).map(|_| parts[random.usize(..parts.len())]).collect();
            let mut pattern = String::new();
            put_pattern(&mut pattern, &reason);
            assert_eq!(pattern, varying.replace_all(&reason, "$1$2..."), "{reason}");
        }
    }
}
