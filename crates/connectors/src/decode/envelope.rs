//! The columns that come from around a Kafka record: `_key`, `_key.FIELD`, `_headers.NAME` and `_topic`.

use dayroll_core::table::row::rows_in;

use super::framed::{Frames, schema_id};
use super::{Column, Field, Found, Layout, Parts, offer_bytes, offer_native, offer_text};

const KEY: &str = "_key";
const HEADERS: &str = "_headers";
const TOPIC: &str = "_topic";

/// Whether any column comes from the key, and the names of the headers that are wanted.
pub(crate) fn wanted_parts(columns: &[Column]) -> (bool, Vec<String>) {
    let mut root = Field::root(columns);
    (!root.detach(KEY).is_unused(), root.detach(HEADERS).inner.into_iter().map(|field| field.name).collect())
}

pub(super) struct Envelope<'a> {
    key: Field,
    frames: Option<Frames<'a>>,
    headers: Vec<Field>,
    topic: (Field, &'a str),
}

impl<'a> Envelope<'a> {
    /// Takes its paths out of `root`. `None` if there are none.
    pub fn new(root: &mut Field, layout: &'a Layout, topic: &'a str) -> Option<Self> {
        let [key, headers, name] = [KEY, HEADERS, TOPIC].map(|name| root.detach(name));
        let frames = if let Layout::Framed(schemas) = layout { Some(Frames::new(schemas, key.clone())) } else { None };
        let is_unused = key.is_unused() && headers.is_unused() && name.is_unused();
        (!is_unused).then_some(Self { key, frames, headers: headers.inner, topic: (name, topic) })
    }

    pub fn has(&self, column: usize) -> bool {
        self.headers.iter().chain([&self.key, &self.topic.0]).any(|field| field.has(column))
    }

    pub fn read(&mut self, parts: Parts<'a>, columns: &[Column], found: &mut [Found<'a>]) -> Result<(), String> {
        offer_text(found, &self.topic.0.targets, self.topic.1.into());
        let offer = |found: &mut [Found<'a>], field: &Field, bytes: &'a [u8]| match bytes {
            _ if field.targets.is_empty() => Ok(()),
            [] => {
                offer_native(found, &field.targets, None);
                Ok(())
            }
            _ => offer_bytes(found, &field.targets, bytes).map_err(|fault| fault.explain("", columns)),
        };
        self.headers.iter().zip(rows_in(parts.headers)).try_for_each(|(field, value)| offer(found, field, value))?;
        let outcome = match self.frames.as_mut().filter(|_| schema_id(parts.key).is_some()) {
            _ if self.key.is_unused() => Ok(()),
            Some(frames) => frames.read(parts.key, columns, found),
            None if self.key.inner.is_empty() || parts.key.is_empty() => offer(found, &self.key, parts.key),
            None => offer(found, &self.key, parts.key).and_then(|()| self.key.read_json(parts.key, columns, found)),
        };
        outcome.map_err(|why| format!("the record's key: {why}"))
    }
}
