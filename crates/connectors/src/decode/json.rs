//! Picks the declared fields out of a JSON object, and checks the rest only for being JSON.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

use super::{Column, Field, Found, not_scalar};

enum Fault {
    Syntax(JiterError),
    NotScalar { column: usize },
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl Field {
    #[inline]
    pub fn read_json<'a>(&self, bytes: &'a [u8], columns: &[Column], found: &mut [Found<'a>]) -> Result<(), String> {
        let mut json = Jiter::new(bytes);
        let outcome = self.read_object(&mut json, found).and_then(|()| Ok(json.finish()?));
        outcome.map_err(|fault| match fault {
            Fault::Syntax(error) => why_unreadable(bytes, &error),
            Fault::NotScalar { column } => not_scalar(&columns[column]),
        })
    }

    fn read_object<'a>(&self, json: &mut Jiter<'a>, found: &mut [Found<'a>]) -> Result<(), Fault> {
        let mut key = json.next_object()?;
        while let Some(name) = key {
            match self.inner.iter().find(|field| field.name == name) {
                Some(field) => field.read(json, found)?,
                None => json.next_skip()?,
            }
            key = json.next_key()?;
        }
        Ok(())
    }

    #[inline]
    fn read<'a>(&self, json: &mut Jiter<'a>, found: &mut [Found<'a>]) -> Result<(), Fault> {
        let kind = json.peek()?;
        if kind == Peek::Object && !self.inner.is_empty() {
            return self.read_object(json, found);
        }
        let Some((&(column, rank), others)) = self.targets.split_first() else { return Ok(json.known_skip(kind)?) };
        if matches!(kind, Peek::Object | Peek::Array) && !self.takes_json {
            return Err(Fault::NotScalar { column });
        }
        let text = read_text(json, kind)?;
        for &(column, rank) in others {
            found[column].offer(rank, text.clone(), kind == Peek::String);
        }
        found[column].offer(rank, text, kind == Peek::String);
        Ok(())
    }
}

/// A string's content, or any other value as it is written. `None` for null.
#[inline]
pub(super) fn read_text<'a>(json: &mut Jiter<'a>, kind: Peek) -> Result<Option<Cow<'a, str>>, JiterError> {
    let start = json.current_index();
    Ok(match kind {
        Peek::Null => json.known_null().map(|()| None)?,
        Peek::String => Some(read_string(json, start)?),
        _ => {
            json.known_skip(kind)?;
            let text = json.slice_to_current(start);
            Some(str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed))
        }
    })
}

/// Borrows the string from the record, unless it has escapes.
#[inline]
fn read_string<'a>(json: &mut Jiter<'a>, start: usize) -> Result<Cow<'a, str>, JiterError> {
    let length = json.known_str()?.len();
    let quoted = json.slice_to_current(start);
    if quoted.len() != length + 2 {
        return Ok(Cow::Owned(Jiter::new(quoted).next_str()?.to_owned()));
    }
    // SAFETY: every escape is longer than what it stands for, so these are the bytes that jiter just returned as a str.
    Ok(Cow::Borrowed(unsafe { str::from_utf8_unchecked(&quoted[1..=length]) }))
}

pub fn why_unreadable(bytes: &[u8], error: &JiterError) -> String {
    let why = match bytes.trim_ascii_start() {
        [b'{', ..] if str::from_utf8(bytes).is_err() => super::NOT_UTF8,
        [b'{', ..] if memchr::memmem::find(bytes, b"}\r{").is_some() => {
            "the lines end in a lone carriage return; save the file with LF or CRLF"
        }
        [b'{', ..] => return format!("not valid JSON: {error}"),
        [] => "the record is empty",
        [0, _, _, _, _, _, ..] => {
            "not JSON: it starts with a zero byte, like a record framed for a schema registry; set the source's `registry`"
        }
        [b'[', ..] => "expected a JSON object, not an array; a file holds one object a line",
        _ => "expected a JSON object; a file holds one object a line",
    };
    why.to_owned()
}
