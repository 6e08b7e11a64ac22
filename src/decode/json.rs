//! Picks the declared fields out of a JSON object, and checks the rest only for being JSON.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

use super::{Column, Found};

/// The wanted fields of one object.
#[derive(Default)]
pub struct Fields(Vec<Field>);

#[derive(Default)]
struct Field {
    name: String,
    /// (column, index among its paths) of each path that ends here.
    targets: Vec<(usize, usize)>,
    inner: Fields,
    /// An object or array here is taken as its JSON text.
    takes_json: bool,
}

enum Fault {
    Syntax(JiterError),
    NotScalar { column: usize },
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl Fields {
    pub fn new(columns: &[Column], takes_json: bool) -> Self {
        let mut root = Self::default();
        for (index, column) in columns.iter().enumerate() {
            for (rank, path) in column.paths.iter().enumerate() {
                root.add(path, (index, rank));
            }
        }
        root.0.iter_mut().for_each(|field| field.takes_json = takes_json);
        root
    }

    /// `a.b` finds both `{"a": {"b": 1}}` and the flattened `{"a.b": 1}`.
    fn add(&mut self, path: &str, target: (usize, usize)) {
        self.field(path).targets.push(target);
        if let Some((first, rest)) = path.split_once('.') {
            self.field(first).inner.add(rest, target);
        }
    }

    fn field(&mut self, name: &str) -> &mut Field {
        let index = self.0.iter().position(|field| field.name == name).unwrap_or_else(|| {
            self.0.push(Field { name: name.to_owned(), ..Field::default() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    #[inline]
    pub(super) fn read<'a>(&self, bytes: &'a [u8], columns: &[Column], found: &mut [Found<'a>]) -> Result<(), String> {
        let mut json = Jiter::new(bytes);
        let outcome = self.read_object(&mut json, found).and_then(|()| Ok(json.finish()?));
        outcome.map_err(|fault| match fault {
            Fault::Syntax(error) => why_unreadable(bytes, &error),
            Fault::NotScalar { column } => {
                format!("column {}: expected a single value, not an object or array", columns[column].name)
            }
        })
    }

    fn read_object<'a>(&self, json: &mut Jiter<'a>, found: &mut [Found<'a>]) -> Result<(), Fault> {
        let mut key = json.next_object()?;
        while let Some(name) = key {
            match self.0.iter().find(|field| field.name == name) {
                Some(field) => field.read(json, found)?,
                None => json.next_skip()?,
            }
            key = json.next_key()?;
        }
        Ok(())
    }
}

impl Field {
    #[inline]
    fn read<'a>(&self, json: &mut Jiter<'a>, found: &mut [Found<'a>]) -> Result<(), Fault> {
        let kind = json.peek()?;
        if kind == Peek::Object && !self.inner.0.is_empty() {
            return self.inner.read_object(json, found);
        }
        let Some((&(column, rank), others)) = self.targets.split_first() else { return Ok(json.known_skip(kind)?) };
        let start = json.current_index();
        let text = match kind {
            Peek::Object | Peek::Array if !self.takes_json => return Err(Fault::NotScalar { column }),
            Peek::Null => json.known_null().map(|()| None)?,
            Peek::String => Some(read_string(json, start)?),
            _ => {
                json.known_skip(kind)?;
                let text = json.slice_to_current(start);
                Some(str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed))
            }
        };
        for &(column, rank) in others {
            found[column].offer(rank, text.clone(), kind == Peek::String);
        }
        found[column].offer(rank, text, kind == Peek::String);
        Ok(())
    }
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
        [b'{', ..] => return format!("not valid JSON: {error}"),
        [] => "the record is empty",
        [0, _, _, _, _, _, ..] => "not JSON: it starts with a zero byte, like a record framed for a schema registry",
        [b'[', ..] => "expected a JSON object, not an array; a file holds one object a line",
        _ => "expected a JSON object; a file holds one object a line",
    };
    why.to_owned()
}
