//! What has been routed to the shards and waits in memory, and what comes of writing it.

use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::view::View;
use crate::config::Config;
use crate::model::cumulative::fold::Fold;
use crate::model::cumulative::route::Cells;
use crate::model::rows::change::Changes;
use crate::state::erasure::Found;
use crate::state::keyed::Outcome;
use crate::state::ledger::Added;

/// By shard.
pub struct Pending(pub Vec<Backlog>);

pub struct Backlog {
    /// By cumulative model.
    folds: Vec<Fold>,
    /// By row model, in the order read.
    changes: Vec<Vec<Changes>>,
    change_memory: usize,
}

/// A backlog on its way to the replica that holds its shard.
#[derive(Serialize, Deserialize)]
pub struct Portion {
    cells: Vec<Cells>,
    changes: Vec<Vec<Changes>>,
}

/// What the manifest must learn of a write. Each part comes with its model's index among those of its kind.
#[derive(Default, Serialize, Deserialize)]
pub struct Applied {
    pub cells: Vec<(usize, Added)>,
    pub changes: Vec<(usize, Outcome)>,
    /// With the model's name.
    pub erased: Vec<(String, Found)>,
}

impl Applied {
    pub fn add(&mut self, more: Self) {
        self.cells.extend(more.cells);
        self.changes.extend(more.changes);
        self.erased.extend(more.erased);
    }
}

impl Backlog {
    fn memory(&self) -> usize {
        self.change_memory + self.folds.iter().map(Fold::memory).sum::<usize>()
    }

    fn hold(&mut self, model: usize, changes: Changes) {
        if changes.len() > 0 {
            self.change_memory += changes.memory();
            self.changes[model].push(changes);
        }
    }

    pub fn take(&mut self) -> Option<Portion> {
        (self.memory() > 0).then(|| {
            self.change_memory = 0;
            let cells = self.folds.iter_mut().map(Fold::take_cells).collect();
            Portion { cells, changes: self.changes.iter_mut().map(std::mem::take).collect() }
        })
    }

    pub fn add(&mut self, Portion { cells, changes }: Portion) {
        self.folds.iter_mut().zip(cells).for_each(|(fold, cells)| fold.add(&cells));
        for (model, all) in changes.into_iter().enumerate() {
            all.into_iter().for_each(|changes| self.hold(model, changes));
        }
    }
}

impl Pending {
    pub fn new(config: &Config, shards: usize) -> Self {
        let backlog = || Backlog {
            folds: config.cumulative_models.iter().map(|model| Fold::new(&model.shape)).collect(),
            changes: config.row_models.iter().map(|_| Vec::new()).collect(),
            change_memory: 0,
        };
        Self(std::iter::repeat_with(backlog).take(shards).collect())
    }

    pub fn memory(&self) -> usize {
        self.0.iter().map(Backlog::memory).sum()
    }

    pub fn fold(&mut self, digests: &[Option<Digest>]) {
        if digests.is_empty() {
            return;
        }
        self.0.par_iter_mut().enumerate().with_max_len(1).for_each(|(shard, backlog)| {
            let cells = digests.iter().flatten().flat_map(|digest| &digest.cells);
            cells.for_each(|(model, routed)| backlog.folds[*model].add(&routed.shards[shard]));
        });
    }

    pub fn hold(&mut self, model: usize, by_shard: Vec<Changes>) {
        self.0.iter_mut().zip(by_shard).for_each(|(backlog, changes)| backlog.hold(model, changes));
    }

    /// Moves everything to the shards.
    pub fn write(&mut self, view: View<'_>) -> Result<Applied> {
        let (config, mut applied) = (&view.job.config, Applied::default());
        for (index, model) in config.cumulative_models.iter().enumerate() {
            let write = |(shard, backlog): (usize, &mut Backlog)| {
                let added = view.ledger(model).add(shard, backlog.folds[index].take(), view.timeline(model))?;
                Ok((index, added))
            };
            applied.cells.extend(self.0.par_iter_mut().enumerate().map(write).collect::<Result<Vec<_>>>()?);
        }
        for (index, model) in config.row_models.iter().enumerate() {
            let by_shard: Vec<_> =
                self.0.iter_mut().map(|backlog| std::mem::take(&mut backlog.changes[index])).collect();
            if by_shard.iter().any(|changes| !changes.is_empty()) {
                let outcomes = view.on_shards(model, None, |keyed, shard| keyed.apply(shard, &by_shard[shard]))?;
                applied.changes.extend(outcomes.into_iter().map(|outcome| (index, outcome)));
            }
        }
        self.0.iter_mut().for_each(|backlog| backlog.change_memory = 0);
        Ok(applied)
    }
}
