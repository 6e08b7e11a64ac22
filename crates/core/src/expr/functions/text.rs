//! Functions of text. Positions count characters, from 1.

use sha2::Digest;

use super::number::integer;
use super::signature::{Arguments, Call, Outcome};
use crate::expr::typed::Bound;
use crate::value::{Type, Value};

/// Four times the longest record. Without a limit, each nested call could multiply a text's length.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub fn owned(text: impl Into<String>) -> Outcome {
    Ok(Value::text(text))
}

pub fn truth(holds: bool) -> Outcome {
    Ok(Value::Bool(holds))
}

/// Makes a result longer, up to the limit.
pub fn append(result: &mut String, more: &str) -> Result<(), String> {
    if result.len() + more.len() > MAX_TEXT_BYTES {
        return Err(format!("the result is longer than {} MiB", MAX_TEXT_BYTES >> 20));
    }
    result.push_str(more);
    Ok(())
}

fn joined(x: Arguments<'_>) -> Outcome {
    let mut joined = String::new();
    (0..x.0.len()).try_for_each(|at| append(&mut joined, x.text(at)))?;
    owned(joined)
}

/// DuckDB joins two lists into one, so their texts would be another result.
fn as_texts(call: Call) -> Result<Call, String> {
    match call.arguments.iter().filter_map(|argument| argument.of).find(|of| of.is_nested()) {
        Some(of) => Err(format!("it joins no {of}; for that as JSON, cast it to text")),
        None => call.cast_all(Type::Text),
    }
}

pub fn join(call: Call) -> Bound {
    as_texts(call)?.gives(Type::Text, joined)
}

/// As `||`, but it skips nulls.
pub fn concat(call: Call) -> Bound {
    as_texts(call)?.always_gives(Type::Text, joined)
}

pub fn length(x: Arguments<'_>) -> Outcome {
    integer(count(x.text(0)))
}

fn count(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The characters from `start` up to `end`, counted from 0, as far as the text has them.
fn between(text: &str, start: i64, end: i64) -> Outcome {
    let offset = |text: &str, count: i64| match count as usize {
        count if count >= text.len() => text.len(),
        count if text.as_bytes()[..count].is_ascii() => count,
        count => text.char_indices().nth(count).map_or(text.len(), |(at, _)| at),
    };
    let (start, end) = (start.max(0), end.max(0));
    let rest = &text[offset(text, start)..];
    owned(&rest[..offset(rest, (end - start).max(0))])
}

/// A negative start counts from the end, and a negative length goes backwards.
pub fn substr(x: Arguments<'_>) -> Outcome {
    let start = if x.int(1) < 0 { count(x.text(0)) + x.int(1) } else { x.int(1) - 1 };
    let end = if x.0.len() > 2 { start.saturating_add(x.int(2)) } else { i64::MAX };
    between(x.text(0), start.min(end), start.max(end))
}

pub fn left(x: Arguments<'_>) -> Outcome {
    between(x.text(0), 0, if x.int(1) < 0 { count(x.text(0)) + x.int(1) } else { x.int(1) })
}

pub fn right(x: Arguments<'_>) -> Outcome {
    let start = if x.int(1) < 0 { x.int(1).saturating_neg() } else { count(x.text(0)) - x.int(1) };
    between(x.text(0), start, i64::MAX)
}

pub fn replace(x: Arguments<'_>) -> Outcome {
    if x.text(1).is_empty() {
        return owned(x.text(0));
    }
    let mut result = String::new();
    for (at, part) in x.text(0).split(x.text(1)).enumerate() {
        append(&mut result, if at > 0 { x.text(2) } else { "" })?;
        append(&mut result, part)?;
    }
    owned(result)
}

pub fn split_part(x: Arguments<'_>) -> Outcome {
    let (text, separator) = (x.text(0), x.text(1));
    // An empty separator parts the characters, and Rust then also finds an empty part at each end.
    let parts = || text.split(separator).filter(|part| !separator.is_empty() || !part.is_empty());
    let index = if x.int(2) < 0 { parts().count() as i64 + x.int(2) } else { x.int(2) - 1 };
    owned(usize::try_from(index).ok().and_then(|index| parts().nth(index)).unwrap_or_default())
}

pub fn digest<Hash: Digest>(x: Arguments<'_>) -> Outcome {
    let digest = Hash::digest(x.text(0));
    let halves = digest.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    owned(halves.map(|half| char::from(b"0123456789abcdef"[usize::from(half)])).collect::<String>())
}
