//! A manifest and its shards: all that work on the shards needs, whether the owner does it or a replica of a cluster.

use anyhow::Result;
use rayon::prelude::*;

use super::Job;
use super::budget::Budget;
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::timeline::Timeline;
use crate::model::position::{Dump, Order};
use crate::model::rows::RowModel;
use crate::model::rows::change::Context;
use crate::state::keyed::Keyed;
use crate::state::ledger::Ledger;
use crate::state::{Manifest, Shards};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub job: &'a Job,
    pub budget: Budget,
    pub manifest: &'a Manifest,
    pub shards: &'a Shards,
}

impl<'a> View<'a> {
    pub fn timeline(self, model: &Cumulative) -> &'a Timeline {
        &self.manifest.models[&model.name].timeline
    }

    pub fn ledger(self, model: &'a Cumulative) -> Ledger<'a> {
        Ledger { shards: self.shards, model, id: self.manifest.models[&model.name].id }
    }

    /// Runs `work` on every shard of a model.
    pub fn on_shards<T: Send>(
        self,
        model: &RowModel,
        newest_dump: Option<Dump>,
        work: impl Fn(&Keyed<'_>, usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let state = &self.manifest.models[&model.name];
        let order_of = |source: usize| self.manifest.sources[&self.job.config.sources[source].name].position.order();
        let orders: Vec<Order> = model.inputs.iter().map(|input| order_of(input.source)).collect();
        let mut dumps = state.dumps.clone();
        dumps.sort_by_key(|dump| (dump.time, orders[0].rank(dump.origin)));
        let keyed = Keyed {
            shards: self.shards,
            model,
            id: state.id,
            tables: model.tables.iter().map(|table| &self.manifest.tables[&table.name]).collect(),
            contexts: orders.iter().map(|order| Context { order, dumps: &dumps, newest_dump }).collect(),
            write_bytes: self.budget.render() / 3,
        };
        (0..self.shards.count()).into_par_iter().with_max_len(1).map(|shard| work(&keyed, shard)).collect()
    }
}
