//! A whole pipeline, as a command has it.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use dayroll_core::error::{quoted, suggest, usage};

use crate::model::{Model, Periodic};
use crate::{context::Context, operator::Dataflow};

/// A context with its models.
pub struct Job {
    flow: Dataflow,
    models: Vec<Arc<dyn Model>>,
}

impl Deref for Job {
    type Target = Dataflow;

    fn deref(&self) -> &Dataflow {
        &self.flow
    }
}

impl Job {
    /// The models are published in this order.
    pub fn new(context: Context, models: Vec<Arc<dyn Model>>) -> Self {
        Self { flow: Dataflow { context, operators: models.iter().map(|model| model.clone() as _).collect() }, models }
    }

    /// In the order of their operators.
    pub fn models(&self) -> impl Iterator<Item = &dyn Model> {
        self.models.iter().map(Arc::as_ref)
    }

    /// The models that look this one up.
    pub fn dependents_of(&self, model: &dyn Model) -> impl Iterator<Item = &dyn Model> {
        self.models().filter(|other| other.lookups().iter().any(|lookup| lookup.history == model.name()))
    }

    /// By a name that a user gave.
    pub fn model(&self, name: &str) -> Result<&dyn Model> {
        let advice = || suggest(name, self.models().map(|model| model.name()));
        let found = self.models().find(|model| model.name() == name);
        found.ok_or_else(|| usage(format!("there is no model {}; {}", quoted(name), advice())))
    }

    /// Likewise. `None` if the model has no periods.
    pub fn periodic(&self, name: &str) -> Result<Option<Arc<dyn Periodic>>> {
        self.model(name).map(|_| self.models[self.index_of(name)].clone().periodic())
    }
}
