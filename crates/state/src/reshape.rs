//! Brings what a model has stored to a definition with other metrics or more columns, or with another order of them.

use anyhow::{Context, Result};
use dayroll_core::aggregate::shape::{AccumulatorRow, Shape};
use dayroll_core::model::cumulative::accumulators::{AccumulatorTable, Block, DAMAGED};
use dayroll_core::model::cumulative::coverage::Coverage;
use dayroll_core::model::cumulative::dedupe::Event;
use dayroll_core::model::cumulative::lifetime::{LEADING, Lifetimes};
use dayroll_core::model::definition::{Definition, origins};
use dayroll_core::model::history::History;
use dayroll_core::table::{Table, row};
use rayon::prelude::*;

use super::period_aggregates::PeriodAggregates;
use super::shards::{Rewritten, Shards};
use super::space::Space;
use super::tables::StoredTable;

fn reshape_block(block: &Block<'_>, shape: &Shape, origins: &[Option<usize>]) -> Result<Rewritten> {
    let (mut table, mut words) = (AccumulatorTable::new(shape, block.rows), Vec::new());
    block.for_each(|key, row| {
        shape.rearrange(&mut words, origins, &block.shape, row.words);
        table.add(key, AccumulatorRow { words: &words, ..row });
    })?;
    Ok(Rewritten::To(table.to_block()))
}

impl PeriodAggregates<'_> {
    /// The running sum is not kept.
    pub fn reshape(&self, old: &Definition, coverage: &Coverage) -> Result<()> {
        let Self { shards, model, id } = *self;
        let order = Vec::from_iter(model.stored().map(|metric| metric.name.clone()));
        let origins = origins(&old.state_order, &order);
        // The old definition names its metrics, and only a block says what they were.
        let old_shape = |block: &Block<'_>, leading: usize| {
            let parts = block.shape.parts.get(leading..leading + old.state_order.len()).context(DAMAGED)?;
            anyhow::Ok(Shape::new(parts.iter().map(|(_, accumulator)| *accumulator)))
        };
        self.clear(Space::Summed)?;
        shards.held().into_par_iter().try_for_each(|shard| {
            shards.rewrite(shard, (Space::CompactedBase, id), |_, block| {
                let mut base = Lifetimes::for_base(model, coverage);
                let block = Block::open(block)?;
                base.add_block(&block, &old_shape(&block, LEADING)?, &origins)?;
                Ok(Rewritten::To(base.table.to_block()))
            })?;
            if old.state_order == order {
                return Ok(());
            }
            let mut found = None;
            shards.rewrite(shard, (Space::Periods, id), |_, block| {
                let block = Block::open(block)?;
                let rewritten = reshape_block(&block, &model.shape, &origins);
                found = Some(block.shape);
                rewritten
            })?;
            // An event's period has a block.
            let Some(old_shape) = found else { return Ok(()) };
            let (mut old_words, mut words) = (vec![0; old_shape.width], Vec::new());
            shards.rewrite(shard, (Space::Ids, id), |_, stored| {
                let (Event { time, row }, mut bytes) = (Event::decode(&old_shape, stored, &mut old_words)?, Vec::new());
                model.shape.rearrange(&mut words, &origins, &old_shape, row.words);
                Event { time, row: AccumulatorRow { words: &words, ..row } }.encode(&model.shape, &mut bytes);
                Ok(Rewritten::To(bytes))
            })
        })
    }
}

impl Shards {
    /// Rewrites a history's states and table rows from the `old` order of columns to the configured one.
    pub fn reshape_history(
        &self,
        (history, id): (&History, u16),
        tables: &[(&Table, &StoredTable)],
        old: &Definition,
    ) -> Result<()> {
        self.held().into_par_iter().try_for_each(|shard| {
            let migrate = history.migration(old);
            self.rewrite(shard, (Space::State, id), |_, state| migrate(state).map(Rewritten::To))?;
            tables.iter().zip(&old.columns).try_for_each(|((table, stored), old_columns)| {
                let origins =
                    origins(old_columns, &Vec::from_iter(table.fields.iter().map(|field| field.name.clone())));
                self.rewrite(shard, (Space::Keyed, stored.id), |_, row| {
                    Ok(Rewritten::To(row::rearrange(row, &origins)))
                })
            })
        })
    }
}
