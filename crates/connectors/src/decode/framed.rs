//! Records that need a schema: one given for all, or the one that each names in Confluent's framing.

use std::collections::HashMap;
use std::sync::Arc;

use super::avro::{self, AvroSchema};
use super::{Damaged, Field, Found, protobuf};

/// What a registry has under an id.
#[derive(Clone)]
pub enum Registered {
    Json,
    Avro(Arc<AvroSchema>),
    Protobuf(protobuf::FileDescriptor),
}

/// By id. An error is the reason why the records with that id are rejects.
pub type Schemas = HashMap<u32, Result<Registered, String>>;

/// A zero byte, then the id.
#[inline]
pub(crate) fn schema_id(record: &[u8]) -> Option<u32> {
    if let [0, a, b, c, d, ..] = *record { Some(u32::from_be_bytes([a, b, c, d])) } else { None }
}

pub(super) enum Plan<'a> {
    Json(Field),
    Avro(avro::Plan<'a>),
    Protobuf(protobuf::Plan),
}

impl<'a> Plan<'a> {
    #[inline]
    pub fn read(&self, bytes: &'a [u8], found: &mut [Found<'a>]) -> Result<(), String> {
        match self {
            Self::Json(wanted) => wanted.read_json(bytes, found),
            Self::Avro(plan) => plan.read(bytes, found).map_err(|fault| fault.explain("Avro")),
            Self::Protobuf(plan) => plan.read(bytes, found).map_err(|fault| fault.explain("Protobuf")),
        }
    }
}

pub(super) struct Frames<'a> {
    schemas: &'a Schemas,
    wanted: Field,
    /// Each with the frame that it is for. A chunk has few.
    plans: Vec<(&'a [u8], Plan<'a>)>,
}

impl<'a> Frames<'a> {
    pub fn new(schemas: &'a Schemas, wanted: Field) -> Self {
        Self { schemas, wanted, plans: Vec::new() }
    }

    fn add_plan(&mut self, record: &'a [u8]) -> Result<usize, String> {
        let id = schema_id(record).ok_or("it has no schema id: a registry's records start with a zero byte")?;
        let mut body = &record[5..];
        let plan = match self.schemas[&id].as_ref()? {
            Registered::Json => Plan::Json(self.wanted.clone()),
            Registered::Avro(schema) => Plan::Avro(schema.plan(&self.wanted)),
            Registered::Protobuf(file) => {
                let message = protobuf::take_message(&mut body, file).ok_or_else(|| Damaged.explain("Protobuf"))?;
                Plan::Protobuf(protobuf::Plan::new(&message, &self.wanted))
            }
        };
        self.plans.push((&record[..record.len() - body.len()], plan));
        Ok(self.plans.len() - 1)
    }

    #[inline]
    pub fn read(&mut self, record: &'a [u8], found: &mut [Found<'a>]) -> Result<(), String> {
        let index = match self.plans.iter().position(|(frame, _)| record.starts_with(frame)) {
            Some(index) => index,
            // Topics move to a registry one producer at a time.
            None if record.starts_with(b"{") => return self.wanted.read_json(record, found),
            None => self.add_plan(record)?,
        };
        let (frame, plan) = &self.plans[index];
        plan.read(&record[frame.len()..], found)
    }
}
