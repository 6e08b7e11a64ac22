//! What a change to the manifest asks of every shard of a model.

use std::ops::Range;

use anyhow::{Result, bail};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::pending::Applied;
use super::view::View;
use crate::model::Model;
use crate::model::cumulative::Cumulative;
use crate::model::definition::Definition;
use crate::model::rows::RowModel;
use crate::period::Period;
use crate::state::pasts::Sum;

#[derive(Clone, Serialize, Deserialize)]
pub enum Upkeep {
    RebuildRosterFrom(Period),
    RemoveThrough(Period),
    RemoveIdsThrough(Period),
    AddTo(Sum, Range<Period>),
    Forget(Sum),
    /// From this definition to the configured one.
    Reshape(Definition),
    /// The keys that the manifest has as erased.
    Erase,
}

impl Upkeep {
    pub fn apply(self, view: View<'_>, model: &str) -> Result<Applied> {
        match view.job.config.model(model)? {
            Model::Cumulative(model) => self.on_ledger(view, model),
            Model::Rows(model) => self.on_rows(view, model),
        }
    }

    fn on_ledger(self, view: View<'_>, model: &Cumulative) -> Result<Applied> {
        let (ledger, mut applied) = (view.ledger(model), Applied::default());
        match self {
            Self::RebuildRosterFrom(begin) => ledger.rebuild_roster(begin)?,
            Self::RemoveThrough(last) => ledger.remove(Period::MIN..=last)?,
            Self::RemoveIdsThrough(last) => ledger.remove_ids(Period::MIN..=last)?,
            Self::AddTo(sum, periods) => ledger.add_periods_to(sum, periods)?,
            Self::Forget(sum) => ledger.forget(sum)?,
            Self::Reshape(old) => ledger.reshape(&old)?,
            Self::Erase => {
                let erase = |shard| Ok((model.name.clone(), ledger.erase(shard, view.manifest.sieve(&model.name))?));
                applied.erased = (0..view.shards.count()).into_par_iter().map(erase).collect::<Result<_>>()?;
            }
        }
        Ok(applied)
    }

    fn on_rows(self, view: View<'_>, model: &RowModel) -> Result<Applied> {
        let (manifest, mut applied) = (view.manifest, Applied::default());
        match (self, model.history()) {
            (Self::Reshape(old), Some(history)) => {
                let tables: Vec<_> = model.tables.iter().map(|table| (table, &manifest.tables[&table.name])).collect();
                view.shards.reshape_history((history, manifest.models[&model.name].id), &tables, &old)?;
            }
            (Self::Erase, _) => {
                let index = view.job.config.row_models.iter().take_while(|other| other.name != model.name).count();
                let erased =
                    view.on_shards(model, None, |keyed, shard| keyed.erase(shard, manifest.sieve(&model.name)))?;
                for (found, outcome) in erased {
                    applied.erased.push((model.name.clone(), found));
                    applied.changes.push((index, outcome));
                }
            }
            _ => bail!("model {} has no ledger", model.name),
        }
        Ok(applied)
    }
}
