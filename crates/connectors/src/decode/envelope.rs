//! The columns that come from around a Kafka record: `_key`, `_key.FIELD`, `_headers.NAME` and `_topic`.

use dayroll_core::table::row::rows_in;

use super::framed::{Frames, schema_id};
use super::{Column, Field, Found, Layout, Parts, connect, offer_native, offer_text};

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

    pub fn read(&mut self, parts: Parts<'a>, found: &mut [Found<'a>]) -> Result<(), String> {
        offer_text(found, &self.topic.0.targets, self.topic.1.into());
        let offer = |found: &mut [Found<'a>], field: &Field, bytes: &'a [u8]| match bytes {
            [] => offer_native(found, &field.targets, None),
            _ => super::offer_bytes(found, &field.targets, bytes),
        };
        self.headers.iter().zip(rows_in(parts.headers)).for_each(|(field, value)| offer(found, field, value));
        let outcome = match self.frames.as_mut().filter(|_| schema_id(parts.key).is_some()) {
            _ if self.key.is_unused() => Ok(()),
            Some(frames) => frames.read(parts.key, found),
            None => {
                offer(found, &self.key, parts.key);
                if self.key.inner.is_empty() || parts.key.is_empty() {
                    return Ok(());
                }
                let wrapped = connect::unwrap(parts.key).filter(|_| !connect::is_named_in(&self.key));
                self.key.read_document(wrapped.map_or(parts.key, |wrapped| wrapped.payload), found)
            }
        };
        outcome.map_err(|why| format!("the record's key: {why}"))
    }
}
