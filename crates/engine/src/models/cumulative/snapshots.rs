//! One share's snapshots, period by period: rendered, joined with their lookups, and seen through `select`.

use std::collections::BTreeSet;

use anyhow::Result;
use dayroll_core::model::cumulative::lookup::{Dimension, Join};
use dayroll_core::model::cumulative::{Cumulative, KeySeries, Renderer};
use dayroll_core::period::Period;
use dayroll_core::table::{Batch, frame::Frame};
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;

use super::aliases::Sent;
use super::lookups::Received;
use super::select;
use super::shares::Share;

/// What is to be made of the rows.
pub struct Plan<'a> {
    /// `None` where no row is made.
    pub lookups: Option<Received<'a>>,
    /// The places in the scope of `select` that are needed; `None` for all.
    pub columns: Option<BTreeSet<usize>>,
    /// With `alias`, and the file that opens the blocks.
    pub aliases: Option<(&'a Sent, &'a ShuffleFile)>,
}

pub struct Snapshots<'a> {
    model: &'a Cumulative,
    plan: &'a Plan<'a>,
    pub renderer: Renderer<'a>,
    /// By lookup, with the share's own versions unless it is held whole.
    joins: Vec<(Join, Option<Dimension<'a>>)>,
}

impl<'a> Snapshots<'a> {
    pub fn new(model: &'a Cumulative, plan: &'a Plan<'a>, share: &Share, key_series: &'a KeySeries) -> Result<Self> {
        let mut joins = Vec::new();
        for (received, (at, lookup)) in plan.lookups.iter().cycle().zip(model.lookups.iter().enumerate()) {
            let own =
                lookup.is_on_key_of(model).then(|| received.load(at, Some((key_series, &share.places)))).transpose()?;
            joins.push((Join::new(lookup, own.is_some(), key_series.firsts.len()), own));
        }
        let renderer = plan.columns.iter().fold(Renderer::new(model, key_series), Renderer::only);
        Ok(Self { model, plan, renderer, joins })
    }

    /// See [`Renderer::with_forgotten`].
    pub fn with_forgotten(self) -> Self {
        Self { renderer: self.renderer.with_forgotten(), ..self }
    }

    /// The rows before `select`. Periods are asked for in ascending order.
    pub fn joined(&mut self, period: Period) -> Batch {
        let mut snapshot = self.renderer.snapshot(period);
        for (at, (join, own)) in self.joins.iter_mut().enumerate() {
            let dimension = own.as_ref().or_else(|| self.plan.lookups.as_ref()?.whole(at));
            join.append(dimension.expect("it was received"), &mut snapshot, self.renderer.shown(), period);
        }
        snapshot
    }

    /// The same, as `select` sees them.
    pub fn frame(&mut self, period: Period) -> Result<Frame<'a>> {
        select::evaluate(self.model, self.joined(period), self.model.periods.day_of(period), self.plan.columns.as_ref())
    }
}
