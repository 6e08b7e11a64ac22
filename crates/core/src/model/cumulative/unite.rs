//! Routes the events that a model's `inputs` make of one source's records.

use std::ops::RangeInclusive;

use super::inputs::Input;
use super::route::{Routed, Router};
use crate::{period::Period, record::Record, value::Value};

/// Stands before a model's [`Router`] for one chunk. A record counts once for each input that takes it.
pub struct Union<'a> {
    inputs: Vec<&'a Input>,
    /// Is shown a record's further events before any of them counts, since a reject must count for no input.
    trial: Router<'a>,
    /// Empty between records, and kept for its room.
    events: Vec<Value<'static>>,
}

impl<'a> Union<'a> {
    /// `None` where the model takes the source's records as they stand.
    pub fn new(router: &Router<'a>, source: usize) -> Option<Self> {
        let inputs = Vec::from_iter(router.model.inputs.reading(source));
        let trial = || router.beside(Routed::new(router.model, 1, 0));
        (!inputs.is_empty()).then(|| Self { inputs, trial: trial(), events: Vec::new() })
    }

    /// Like [`Router::route`].
    pub fn route(
        &mut self,
        router: &mut Router<'_>,
        record: Record<'_>,
        wanted: &RangeInclusive<Period>,
    ) -> Result<(), String> {
        let mut values: Vec<Value<'_>> = std::mem::take(&mut self.events);
        for input in &self.inputs {
            if input.takes(record).inspect_err(|_| router.reject())? {
                input.select(record, &mut values).inspect_err(|_| router.reject())?;
            } else if let Some(Ok(time)) = input.cells[router.model.time].as_ref().map(|time| time.eval(record.values))
            {
                // A record that is filtered still shows how far its producers have come.
                router.note_time(&time);
            }
        }
        let events = || values.chunks(self.inputs[0].cells.len());
        events().skip(1).try_for_each(|event| self.trial.route(event, &[], wanted)).inspect_err(|_| router.reject())?;
        events().try_for_each(|event| router.route(event, &[], wanted))?;
        if values.is_empty() {
            router.skip();
        }
        values.clear();
        self.events = values.into_iter().map(|_| Value::Null).collect();
        Ok(())
    }
}
