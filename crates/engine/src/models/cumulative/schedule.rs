//! When `run` closes a day, and which published days it restates.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use dayroll_core::calendar::{Day, Instant};
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::model::cumulative::close::{Closer, Decision, SourceFacts, Wait};
use dayroll_core::model::cumulative::lookup::Lookup;
use dayroll_core::period::{Grain, Period};
use dayroll_core::table::Partition;
use dayroll_io::clock::Uptime;

use super::days::{close_through, days_that_are, drop_old_days, set_begin, standing, timeline};
use super::lookups::referred;
use super::publish::publish_days;
use crate::publish::{Publisher, Standing};
use crate::{checkpoint::Checkpointer, model::Schedule};

const OLD_AFTER_DAYS: i32 = 14;

/// Days that must be written again go in slices. The first has so many, and they double while one takes less than this.
const FIRST_SLICE_DAYS: usize = 8;
const QUICK_SLICE: Duration = Duration::from_secs(2);
/// After a longer one, reading goes on until it has caught up, or for this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Closing<'a> {
    model: &'a Cumulative,
    /// With each source's index. A period closes when it has closed in all of them.
    closers: Vec<(usize, Closer)>,
    /// The sources that have not yet been read to an end.
    unread: Vec<usize>,
    /// The first day that may be restated in this tick, if it is time for that.
    restates_from: Option<Day>,
    /// Each sink gets a first turn, to notice a table that was deleted or a `begin` that moved.
    visited: HashSet<String>,
    slice_days: usize,
    /// When the last slice ended, while the next one waits for reading to catch up.
    paused_at: Option<(Uptime, Instant)>,
    may_rewrite: bool,
}

impl<'a> Closing<'a> {
    pub fn new(state: &mut Checkpointer<'_>, model: &'a Cumulative) -> Result<Self> {
        if timeline(&state.manifest, model).closed_through.is_some() {
            fix_begin(state, model)?;
        }
        let unread = model.inputs.sources();
        let closers = unread.iter().map(|source| (*source, Closer::new(model.close, model.periods))).collect();
        let (visited, slice_days) = (HashSet::new(), FIRST_SLICE_DAYS);
        Ok(Self {
            model,
            closers,
            unread,
            restates_from: None,
            visited,
            slice_days,
            paused_at: None,
            may_rewrite: true,
        })
    }

    fn close(&mut self, state: &mut Checkpointer<'_>, facts: &[SourceFacts], now: Instant) -> Result<String> {
        let (model, timeline, sources) =
            (self.model, timeline(&state.manifest, self.model), self.model.inputs.sources());
        if let Some(why) = state.flow.hold_on(&state.manifest, model.all_sources()) {
            return Ok(format!("`dayroll resume`, since {why}"));
        }
        let describe = |source: usize, wait: Wait| match wait {
            Wait::Clock(_) => wait.to_string(),
            _ if sources.len() == 1 => wait.to_string(),
            _ => format!("{wait} (source {})", state.flow.sources[source].name),
        };
        let first = timeline.first_day().map(|first| model.periods.first_from(first));
        let Some(open) = timeline.closed_period.map(|closed| closed + 1).max(first) else {
            let trouble = |source: &usize| Some(describe(*source, Wait::Source(facts[*source].trouble.clone()?)));
            return Ok(sources.iter().find_map(trouble).unwrap_or("the first event".to_owned()));
        };
        // The timeline's evidence is that of all sources, and one source's events say nothing of another's producers.
        let evidence = |source: usize| match sources.len() {
            1 => timeline.evidence,
            _ => state.evidence.get(&(state.flow.index_of(&model.name), source)).copied().unwrap_or_default(),
        };
        // Every closer is asked, so that their waits run side by side.
        let (mut last, mut waiting_for) = (Period::MAX, None);
        for (source, closer) in &mut self.closers {
            match closer.decide(open, now, evidence(*source), &facts[*source]) {
                Decision::Wait(wait) => waiting_for = waiting_for.or_else(|| Some(describe(*source, wait))),
                Decision::CloseThrough(own) => last = last.min(own),
            }
        }
        // A dimension may be quiet for years, so it needs only to have been read since the period ended.
        for source in model.lookups.iter().map(Lookup::source) {
            let SourceFacts { caught_up_as_of, trouble, .. } = &facts[source];
            last = last.min(caught_up_as_of.map_or(Period::MIN, |as_of| model.periods.of(as_of) - 1));
            if last < open && waiting_for.is_none() {
                let wait = trouble.clone().map_or(Wait::EndOfSource, Wait::Source);
                waiting_for = Some(format!("{wait} (source {})", state.flow.sources[source].name));
            }
        }
        if let Some(what) = waiting_for {
            return Ok(what);
        }
        fix_begin(state, model)?;
        close_through(state, model, last)?;
        state.checkpoint().map(|()| "its turn".to_owned())
    }
}

/// From here on an event with a wrong, early date is filtered, and cannot add years of partitions.
fn fix_begin(state: &mut Checkpointer<'_>, model: &Cumulative) -> Result<()> {
    let timeline = timeline(&state.manifest, model);
    let published = state.manifest.published_anywhere(&model.name).into_iter().find_map(Partition::day);
    let plausible = timeline.plausible_first_day(state.flow.today()).filter(|_| timeline.begin.is_none());
    let Some(begin) = plausible.map(|day| published.map_or(day, |published| day.min(published))) else { return Ok(()) };
    match timeline.records_between(Day::MIN, begin - 1) {
        0 => tracing::info!("{}: the table begins on {begin}", model.name),
        strays => tracing::warn!(
            "{}: the table begins on {begin}; {strays} events from over a year before are filtered. Set `begin` to have them",
            model.name
        ),
    }
    set_begin(state, model, begin)
}

impl Schedule for Closing<'_> {
    fn tick(&mut self, state: &mut Checkpointer<'_>, facts: &[SourceFacts], now: Instant) -> Result<Option<String>> {
        let waiting_for = self.close(state, facts, now)?;
        let (Cumulative { periods, late, .. }, timeline) = (self.model, timeline(&state.manifest, self.model));
        let is_time = timeline.restated_at.is_none_or(|last| last + late.restate_every <= now);
        // A week or month is restated if any of its days is that recent.
        let first = |closed: Period| {
            let after = periods.day_of(closed + 1).max(periods.day_of(closed) + 1);
            periods.day_of(periods.last_through(after - late.restate_days))
        };
        self.restates_from = timeline.closed_period.filter(|_| is_time).map(first);
        let has_read = |since| facts.iter().all(|source| source.caught_up_as_of >= Some(since));
        self.paused_at.take_if(|(at, since)| has_read(*since) || at.elapsed() >= LONGEST_PAUSE);
        self.may_rewrite = self.paused_at.is_none();
        Ok(Some(waiting_for))
    }

    fn first_caught_up(&mut self, state: &Checkpointer<'_>, source: usize) {
        let is_the_last = self.unread == [source];
        self.unread.retain(|other| *other != source);
        let (Cumulative { name, periods, .. }, timeline) = (self.model, timeline(&state.manifest, self.model));
        let today = state.flow.today();
        let newest = timeline.last_event(periods, periods.last_through(today)).filter(|_| is_the_last);
        let Some(newest) = newest else { return };
        let settled = periods.day_of(timeline.closed_period.map_or(newest, |closed| closed.max(newest)) + 2) - 2;
        let newest = periods.day_of(newest);
        let idle_days = today - 1 - settled.max(newest);
        if idle_days >= OLD_AFTER_DAYS {
            tracing::warn!(
                "{name}: the newest event is from {newest}, so `run` will write {idle_days} idle days, up to yesterday. \
                 To end at the last event, use `dayroll backfill`"
            );
        }
    }

    fn publish(&mut self, state: &mut Checkpointer<'_>, publisher: &Publisher<'_>) -> Result<bool> {
        let (model, sink) = (self.model, &publisher.config.name);
        if state.flow.hold_on(&state.manifest, model.all_sources()).is_some() {
            return Ok(false);
        }
        // Links never stop making old days stale, and `state.keep_days` drops no day that is.
        let kept_from = model.alias.and(timeline(state.committed(), model).accepts_from);
        let restates = |day| self.restates_from.is_some_and(|from| day >= from || Some(day) < kept_from);
        let has_checked = referred::check(state, model, restates)?;
        let checkpoint = state.committed();
        let void = days_that_are(&[Standing::Void], std::slice::from_ref(publisher.config), checkpoint, model);
        let slice_end = void.iter().take(self.slice_days).next_back().copied().filter(|_| self.may_rewrite);
        // A day of hours is void whenever it has grown.
        let growing = timeline(checkpoint, model).closed_through.filter(|_| model.periods.grain == Grain::Hour);
        let wanted = |day, standing| match standing {
            Standing::Missing => true,
            Standing::Void => Some(day) <= slice_end || growing.is_some_and(|last| day >= last - 1),
            Standing::Stale => restates(day),
            Standing::Current => false,
        };
        let tables = publisher.config.select(model.tables());
        let is_due =
            |day: Day| tables.iter().any(|table| wanted(day, standing(checkpoint, model, sink, &table.name, day)));
        let has_work = !self.visited.contains(sink) || timeline(checkpoint, model).publishable().any(is_due);
        let started = Uptime::now();
        let written = has_work.then(|| publish_days(state, publisher, model, &wanted)).transpose()?;
        if has_checked || written.as_ref().is_some_and(|written| written.restated) {
            state.manifest.model_mut(&model.name).timeline.restated_at = Some(state.flow.clock.now());
        }
        let Some(written) = written else { return Ok(false) };
        match started.elapsed() < QUICK_SLICE {
            _ if !self.may_rewrite || void.len() <= self.slice_days => {}
            true => self.slice_days *= 2,
            false => self.paused_at = Some((Uptime::now(), state.flow.clock.now())),
        }
        if !written.days.is_empty() {
            tracing::info!("{}: published {} to {sink}", model.name, written.grain.describe(&written.days));
        }
        drop_old_days(state, model)?;
        self.visited.insert(sink.clone());
        Ok(!written.days.is_empty())
    }
}
