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

    /// The same, where the object may be held in a JSON string.
    pub fn read_document<'a>(&self, bytes: &'a [u8], found: &mut [Found<'a>]) -> Result<(), String> {
        if !bytes.starts_with(b"\"") {
            return self.read_json(bytes, found);
        }
        let mut json = parser(bytes);
        let text = json.next_str().map_err(|error| format!("not valid JSON: {error}"))?;
        if !text.trim_ascii_start().starts_with('{') {
            return Err("expected a JSON object, not a text that holds none".to_owned());
        }
        self.read_json_in(text.as_bytes(), found);
        Ok(())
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
        // As bytes, since the name of a field that no column reads need not be UTF-8.
        let mut key = json.next_object_bytes()?;
        while let Some(name) = key {
            let name = if name.contains(&b'\\') { unescape_name(name).into() } else { Cow::Borrowed(name) };
            match self.inner.iter().find(|field| field.name.as_bytes() == &*name) {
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
        let text = match kind {
            Peek::Object if !self.inner.is_empty() => return self.read_object(json, found),
            Peek::Object | Peek::Array => {
                match kind == Peek::Array && !self.elements.is_empty() {
                    true => self.read_list(json, &self.targets, found)?,
                    false => json.known_skip(kind)?,
                }
                let text = Some(json.slice_to_current(start)).filter(|_| self.takes_json);
                text.map_or(Err(Native::NOT_SCALAR), |text| to_text(text.into()).map(Some))
            }
            _ => read_text(json, kind)?,
        };
        if kind == Peek::String && self.is_parent() {
            match &text {
                Ok(Some(text)) => self.read_json_in(text.as_bytes(), found),
                _ => self.read_json_in(&json.slice_to_current(start)[1..], found),
            }
        }
        let Some((&(column, rank), others)) = self.targets.split_first() else { return Ok(()) };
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

#[cold]
fn unescape_name(name: &[u8]) -> Vec<u8> {
    Jiter::new(&[b"\"", name, b"\""].concat()).next_str().map_or(name, str::as_bytes).to_vec()
}

#[inline]
pub(super) fn to_text(bytes: Cow<'_, [u8]>) -> Result<Cow<'_, str>, Native> {
    match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).map(Cow::Borrowed).or_else(|_| with_half_an_emoji(bytes)),
        Cow::Owned(bytes) => String::from_utf8(bytes).map(Cow::Owned).or_else(|bad| with_half_an_emoji(bad.as_bytes())),
    }
}

/// A text that was cut after so many bytes may end within an emoji. Other faults are those of another encoding.
#[cold]
fn with_half_an_emoji(bytes: &[u8]) -> Result<Cow<'static, str>, Native> {
    let is_only_cut = bytes.utf8_chunks().all(|chunk| matches!(chunk.invalid(), [] | [0xF0, 0x9F, ..]));
    is_only_cut.then(|| String::from_utf8_lossy(bytes).into_owned().into()).ok_or(Native::NOT_UTF8)
}

/// A single value's text, `None` for null, or why it has none.
type Scalar<'a> = Result<Option<Cow<'a, str>>, Native>;

/// A string's content, or any other value as it is written. Only a string with escapes is copied.
#[inline]
pub(super) fn read_text<'a>(json: &mut Jiter<'a>, kind: Peek) -> Result<Scalar<'a>, JiterError> {
    let start = json.current_index();
    if kind == Peek::String
        && let Ok(length) = json.known_str().map(str::len)
    {
        let quoted = json.slice_to_current(start);
        if quoted.len() != length + 2 {
            return Ok(Ok(Some(Jiter::new(quoted).next_str()?.to_owned().into())));
        }
        // SAFETY: every escape is longer than what it stands for, so these are the bytes that jiter just returned as a str.
        return Ok(Ok(Some(unsafe { str::from_utf8_unchecked(&quoted[1..=length]) }.into())));
    }
    json.known_skip(kind)?;
    Ok(match (kind, to_text(json.slice_to_current(start).into())) {
        (Peek::Null, _) => Ok(None),
        (Peek::NaN, _) => Err(Native::NotANumber),
        (Peek::String, Ok(quoted)) => Ok(Some(Jiter::new(quoted.as_bytes()).next_str()?.to_owned().into())),
        (_, text) => text.map(Some),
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
