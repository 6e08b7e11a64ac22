//! The work on shards by which a replay takes over from the state that it replaces.

use anyhow::Result;
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::alias::LinkCounts;
use dayroll_core::model::cumulative::timeline::Timeline;
use dayroll_state::period_aggregates::PeriodAggregates;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Step {
    CompareRows(Vec<Day>),
    /// With the compacted base.
    CopyDays(Vec<Day>),
    CopyLinks,
}

/// What a step has come to in some shards.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// For each day that was compared, how many more rows the new state has than the old.
    pub more_rows: Vec<i64>,
    pub links: LinkCounts,
}

impl Tally {
    pub fn and(mut self, other: Self) -> Self {
        self.more_rows.iter_mut().zip(other.more_rows).for_each(|(own, theirs)| *own += theirs);
        self.links += other.links;
        self
    }
}

type State<'a> = (PeriodAggregates<'a>, &'a Timeline);

impl Step {
    pub fn run(self, (new, timeline): State<'_>, (old, old_timeline): State<'_>) -> Result<Tally> {
        let (periods, mut tally) = (&new.model.periods, Tally::default());
        match self {
            Self::CompareRows(days) => {
                let count = |own: PeriodAggregates<'_>, day| {
                    own.with_anonymous().map(|one| Ok(one.count_rows(periods.under(day))? as i64)).sum::<Result<i64>>()
                };
                tally.more_rows =
                    days.into_iter().map(|day| Ok(count(new, day)? - count(old, day)?)).collect::<Result<_>>()?;
            }
            Self::CopyDays(days) => {
                for (new, old) in new.with_anonymous().zip(old.with_anonymous()) {
                    days.iter().try_for_each(|day| new.copy(old, periods.under(*day)))?;
                    new.copy_compacted_base(old, &old_timeline.coverage)?;
                    new.rebuild_first_seen(periods.first_from(timeline.counts_from()))?;
                }
            }
            Self::CopyLinks => tally.links = new.copy_links(old, old_timeline)?,
        }
        Ok(tally)
    }
}
