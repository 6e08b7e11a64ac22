//! Picks the declared fields out of a JSON object, and checks the rest only for being JSON.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

use super::json_mend::mend;
use super::lists::Walk;
use super::paths::LAST_RESORT;
use super::{Field, Found, Native, offer_native};

const NOT_JSON: Native = Native::Unfit("its path leads into a text that is not valid JSON");

/// Python writes `NaN` and `Infinity` bare.
#[inline]
pub(super) fn parser(bytes: &[u8]) -> Jiter<'_> {
    Jiter::new(bytes).with_allow_inf_nan()
}

/// Passes over the next value, and returns it as it is written.
#[inline]
pub(super) fn take_raw<'a>(json: &mut Jiter<'a>) -> Result<&'a [u8], JiterError> {
    let (kind, start) = (json.peek()?, json.current_index());
    json.known_skip(kind).map(|()| json.slice_to_current(start))
}

impl Field {
    #[inline]
    pub fn read_json<'a>(&self, bytes: &'a [u8], found: &mut [Found<'a>]) -> Result<(), String> {
        let mut json = parser(bytes);
        let outcome = self.read_object(&mut json, found).and_then(|()| json.finish());
        outcome.map_err(|error| why_unreadable(bytes, &error))
    }

    /// Gives a text to the paths that end here, and to those that go on.
    pub fn offer_bytes<'a>(&self, text: &'a [u8], found: &mut [Found<'a>]) {
        self.read_json_in(text, found);
        super::offer_bytes(found, &self.targets, text);
    }

    /// Follows the paths that go on from here into a text, if that holds JSON.
    pub fn read_json_in(&self, text: &[u8], found: &mut [Found<'_>]) {
        let is_list = match text.trim_ascii_start() {
            [b'{', ..] if !self.inner.is_empty() => false,
            [b'[', ..] if !self.elements.is_empty() => true,
            _ => return,
        };
        let read = |text: &[u8]| -> Option<Vec<Found<'static>>> {
            let (json, mut own) = (&mut parser(text), vec![Found::default(); found.len()]);
            let outcome = if is_list { self.read_list(json, &[], &mut own) } else { self.read_object(json, &mut own) };
            outcome.and_then(|()| json.finish()).ok()?;
            Some(own.into_iter().map(|one| one.into_owned(|rank| rank | 1)).collect())
        };
        if let Some(inside) = read(text).or_else(|| read(&mend(text)?)) {
            return found.iter_mut().zip(inside).for_each(|(found, inside)| found.add(inside));
        }
        let targets = self.targets_inside().into_iter().map(|(column, rank)| (column, rank + LAST_RESORT));
        offer_native(found, &Vec::from_iter(targets), Some(NOT_JSON));
    }

    fn read_object<'a>(&self, json: &mut Jiter<'a>, found: &mut [Found<'a>]) -> Result<(), JiterError> {
        let mut key = json.next_object_bytes()?;
        while let Some(name) = key {
            match self.inner.iter().find(|field| field.name.as_bytes() == name) {
                Some(field) => field.read(json, found)?,
                None => json.next_skip()?,
            }
            key = json.next_key_bytes()?;
        }
        Ok(())
    }

    fn read_list<'a>(
        &self,
        json: &mut Jiter<'a>,
        targets: &[super::Target],
        found: &mut [Found<'a>],
    ) -> Result<(), JiterError> {
        let (mut walk, mut next) = (Walk::start(&self.elements, targets, found), json.next_array()?);
        while next.is_some() {
            let element = take_raw(json)?;
            walk.visit(found, |field, found| field.read(&mut parser(element), found))?;
            next = json.array_step()?;
        }
        Ok(())
    }

    #[inline]
    fn read<'a>(&self, json: &mut Jiter<'a>, found: &mut [Found<'a>]) -> Result<(), JiterError> {
        let (kind, start) = (json.peek()?, json.current_index());
        let is_nested = kind == Peek::Object || kind == Peek::Array;
        let text = match kind {
            Peek::Object if !self.inner.is_empty() => return self.read_object(json, found),
            Peek::Array if !self.elements.is_empty() => {
                self.read_list(json, &self.targets, found).map(|()| Some(json.slice_to_current(start).into()))?
            }
            _ => read_bytes(json, kind)?,
        };
        if let Some(text) = text.as_ref().filter(|_| kind == Peek::String && self.is_parent()) {
            self.read_json_in(text, found);
        }
        let Some((&(column, rank), others)) = self.targets.split_first() else { return Ok(()) };
        let text = match text.map(to_text).transpose() {
            _ if is_nested && !self.takes_json => Err(Native::NOT_SCALAR),
            _ if kind == Peek::NaN => Err(Native::NotANumber),
            text => text,
        };
        match text {
            Ok(text) => {
                others.iter().for_each(|&(at, rank)| found[at].offer(rank, text.clone(), kind == Peek::String));
                found[column].offer(rank, text, kind == Peek::String);
            }
            Err(native) => offer_native(found, &self.targets, Some(native)),
        }
        Ok(())
    }
}

#[inline]
pub(super) fn to_text(bytes: Cow<'_, [u8]>) -> Result<Cow<'_, str>, Native> {
    let text = match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or(Native::NOT_UTF8)
}

/// A string's content, or any other value as it is written. `None` for null. Only a string with escapes is copied.
#[inline]
pub(super) fn read_bytes<'a>(json: &mut Jiter<'a>, kind: Peek) -> Result<Option<Cow<'a, [u8]>>, JiterError> {
    let start = json.current_index();
    Ok(match kind {
        Peek::Null => json.known_null().map(|()| None)?,
        Peek::String => {
            let (length, quoted) = (json.known_bytes()?.len(), json.slice_to_current(start));
            // Every escape is longer than what it stands for.
            let is_plain = quoted.len() == length + 2;
            Some(if is_plain { quoted[1..=length].into() } else { Jiter::new(quoted).next_bytes()?.to_vec().into() })
        }
        _ => json.known_skip(kind).map(|()| Some(json.slice_to_current(start).into()))?,
    })
}

pub fn why_unreadable(bytes: &[u8], error: &JiterError) -> String {
    let why = match bytes.trim_ascii_start() {
        [b'{', ..] if str::from_utf8(bytes).is_err() => super::NOT_UTF8,
        [b'{', ..] => return format!("not valid JSON: {error}"),
        [] => "the record is empty",
        [0, _, _, _, _, _, ..] => {
            "not JSON: it starts with a zero byte, like a record framed for a schema registry; set the source's `registry`"
        }
        [b'[', ..] => "expected a JSON object, not an array of other values",
        _ => "expected a JSON object",
    };
    why.to_owned()
}
