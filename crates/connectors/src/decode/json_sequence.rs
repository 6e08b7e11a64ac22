//! Finds where JSON objects start and end when they are not one to a line: in an array, indented, or end to end.

use jiter::{JiterError, JiterErrorType, JsonErrorType};

use super::json::{parser, take_raw};
use super::json_mend::mend;

/// What some bytes start with.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// One of this length.
    Object(usize),
    /// An object that they end too soon for.
    Unfinished,
    Broken,
}

fn is_unfinished(error: &JiterError) -> bool {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    )
}

pub fn start_of(bytes: &[u8]) -> Start {
    let measure = |bytes: &[u8]| take_raw(&mut parser(bytes)).map(<[u8]>::len);
    if !bytes.starts_with(b"{") {
        return Start::Broken;
    }
    let (mut outcome, mut mended) = (measure(bytes), 0);
    // Only as much is mended as the object may need, and an error near that end may be due to it.
    while let Some(error) = outcome.as_ref().err().filter(|error| error.index + 12 >= mended && mended < bytes.len()) {
        mended = bytes.len().min(2 * error.index + 256);
        let Some(copy) = mend(&bytes[..mended]) else { break };
        outcome = measure(&copy);
    }
    match outcome {
        Ok(length) => Start::Object(length),
        Err(error) if is_unfinished(&error) => Start::Unfinished,
        Err(_) => Start::Broken,
    }
}

/// The length of what may stand between two objects: spaces, commas, an array's brackets, byte-order marks and the
/// separator of RFC 7464.
pub fn gap(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_whitespace() || b",[]\x1E\xEF\xBB\xBF".contains(byte)).count()
}

/// The objects of a line or message that holds nothing else, and is not just one object.
pub fn objects(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut all, mut rest) = (Vec::new(), &bytes[gap(bytes)..]);
    while !rest.is_empty() {
        let Start::Object(length) = start_of(rest) else { return None };
        all.push(&rest[..length]);
        rest = &rest[length + gap(&rest[length..])..];
    }
    let text = bytes.trim_ascii();
    let whole = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text);
    // An array that is not closed has been cut short.
    let is_whole = whole.starts_with(b"[") == whole.ends_with(b"]");
    (is_whole && all.first().map_or(whole.starts_with(b"["), |first| first.len() < text.len())).then_some(all)
}

fn first_key(bytes: &[u8]) -> Option<Vec<u8>> {
    Some(parser(bytes).next_object_bytes().ok()??.to_vec())
}

/// Where the next record starts, after the broken one that `bytes` start with.
pub enum Resumption {
    At(usize),
    /// There, unless what follows these bytes shows the objects to lie within the broken one.
    Likely(usize),
    Unknown,
}

/// An object within the broken record is no record. That shows in what stands before it, or after the run of objects
/// that it begins.
pub fn resume(bytes: &[u8]) -> Resumption {
    let (own_key, mut depth, mut at) = (first_key(bytes), usize::from(bytes.starts_with(b"{")), 1);
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'{', b'}', rest)) {
        let start = at + found;
        at = start + 1;
        if bytes[start] == b'}' {
            depth = depth.saturating_sub(1);
            continue;
        }
        let is_alike = bytes[start - 1] == b'\n' || (own_key.is_some() && first_key(&bytes[start..]) == own_key);
        let may_be_a_value = bytes[..start].trim_ascii_end().last().is_some_and(|byte| b":[,".contains(byte));
        if depth > 0 && may_be_a_value && !is_alike {
            depth += 1;
            continue;
        }
        let mut end = start;
        while let Start::Object(length) = start_of(&bytes[end..]) {
            end += length + gap(&bytes[end + length..]);
        }
        match bytes.get(end) {
            None => return Resumption::Likely(start),
            Some(b'{') if end == start && !is_alike => depth += 1,
            Some(b'{') if start_of(&bytes[end..]) == Start::Unfinished => return Resumption::Likely(start),
            Some(b'{') => return Resumption::At(start),
            Some(b'}' | b'"') if depth > 0 => at = end,
            Some(_) if depth == 0 || is_alike => return Resumption::At(start),
            Some(_) => at = end,
        }
    }
    Resumption::Unknown
}
