//! `backfill --replay --model`: builds some models anew in a lane, and takes them or some of their metrics from there.
//!
//! It is an order in the manifest, so any owner can go on with it, in turns. The lane reads up to where the old state
//! stands. One that no longer fits the configuration stands still, and the new one catches up afterwards.

use anyhow::{Result, bail, ensure};
use dayroll_core::error::{Outage, Rerun, Stopped, Superseded, WorkersLost, usage};
use dayroll_core::model::definition::{Cost, Definition};
use dayroll_core::model::erased::Erased;
use dayroll_io::clock::Uptime;
use dayroll_state::Manifest;
use dayroll_state::manifest::ReplayOrder;

use super::catch_up::{self, Manner, Progress};
use super::replay;
use crate::model::Model;
use crate::{checkpoint::Checkpointer, definition, job::Job, lanes, maintenance};

pub(super) const IN_A_FILE: &str = "the state stands in the middle of a file, where no other reader can stop\n  \
    Finish reading it with `dayroll backfill`, under the configuration as it was. The tables are as they were.";

/// Checks what a user asks for against the state.
pub fn order(
    job: &Job,
    manifest: &Manifest,
    names: &[String],
    metrics: &[String],
    manner: Manner,
) -> Result<ReplayOrder> {
    let (force, accepts_bad_input) = (manner.force, manner.accepts_bad_input);
    let mut order = ReplayOrder { metrics: metrics.to_vec(), force, accepts_bad_input, ..ReplayOrder::default() };
    for name in names {
        order.models.insert(name.clone(), definition::of(job, job.model(name)?));
        if !metrics.is_empty() {
            let refusal = || usage(format!("{name} is no cumulative model, so it has no metrics"));
            let (model, mut own) = (job.periodic(name)?.ok_or_else(refusal)?, lanes::seen_by(manifest, name));
            own.replay_order = None;
            own.models.get_mut(name).map_or(Ok(()), |stored| model.forget_changed(job, stored, metrics))?;
            definition::check(job, &own)?;
        }
    }
    if !order.models.is_empty() {
        definition::check(job, &Manifest { replay_order: Some(order.clone()), ..manifest.clone() })?;
    }
    Ok(order)
}

/// Whether a lane that was begun for an earlier order serves this one.
pub fn goes_on(earlier: Option<&ReplayOrder>, order: &ReplayOrder) -> bool {
    earlier.is_some_and(|earlier| (&earlier.models, &earlier.metrics) == (&order.models, &order.metrics))
}

/// Makes the state from before a metric's removal the lane, if that has all that the model is to have.
fn resume_former(job: &Job, manifest: &mut Manifest, model: &dyn Model) -> Option<usize> {
    let name = lanes::former(model.name());
    let index = manifest.lane_of(&name)?;
    let lane = &mut manifest.lanes[index];
    let differences = lane.models[&name].definition.differences_to(&definition::of(job, model));
    differences.iter().all(|one| matches!(one.cost, Cost::Rewrite | Cost::Removal)).then_some(())?;
    tracing::info!("going on from {name}");
    let former = lane.models.remove(&name)?;
    lane.models.insert(model.name().to_owned(), former);
    lane.is_rebuild = true;
    Some(index)
}

/// Adds a lane that builds second states of these models. `keeps_old` says that the present ones will stay.
pub fn open(job: &Job, manifest: &mut Manifest, models: &[&dyn Model], keeps_old: bool) -> Result<usize> {
    let lane = lanes::open(job, manifest, models);
    manifest.lanes[lane].is_rebuild = true;
    for (name, model) in models.iter().map(|model| (model.name(), model)) {
        let old = definition::state_of(manifest, name).expect("it is not new").clone();
        model.inherit(&old, manifest.lanes[lane].models.get_mut(name).expect("it was opened for them"), keeps_old)?;
    }
    Ok(lane)
}

/// Erased keys are known by their model and by the key's columns. Under others they would come back.
fn check_erased(job: &Job, old: &Manifest, model: &dyn Model) -> Result<()> {
    let (name, setting) = (model.name(), |definition: &Definition| definition.fixed.get("key").cloned());
    let is_same = |erased: &Erased| {
        erased.key == Erased::key_of(&model.key_fields())
            && setting(&old.models[name].definition) == setting(&definition::of(job, model))
    };
    ensure!(
        old.erased.get(name).is_none_or(|erased| erased.key.is_empty() || is_same(erased)),
        "keys were erased from {name}, and its key has changed\n  A replay may bring their rows back. The state is as it was.\n  \
         To replay anyway, and erase them again afterwards: dayroll backfill --replay --model {name} --force"
    );
    Ok(())
}

/// The lane for these models, whose old states are those of `old`. It goes on from an interrupted one where it can.
fn lane_for(
    job: &Job,
    state: &mut Checkpointer<'_>,
    order: &ReplayOrder,
    (old, models): (&Manifest, &[&dyn Model]),
) -> Result<usize> {
    if let Some(index) = state.manifest.rebuild_lane() {
        let own = &state.manifest.lanes[index].models;
        let has =
            |model: &&dyn Model| own.get(model.name()).is_some_and(|own| own.definition == definition::of(job, *model));
        if own.len() == models.len() && models.iter().all(has) {
            return Ok(index);
        }
    }
    lanes::discard_rebuild(state)?;
    let manifest = &mut state.manifest;
    if !order.metrics.is_empty() {
        return resume_former(job, manifest, models[0]).map_or_else(|| open(job, manifest, models, true), Ok);
    }
    models.iter().filter(|_| !order.force).try_for_each(|model| check_erased(job, old, *model))?;
    replay::survey(job, old.clone(), models, order.force)?;
    models.iter().for_each(|model| replay::rekey_erased(manifest, *model));
    open(job, manifest, models, false)
}

fn take_models(job: &Job, state: &mut Checkpointer<'_>, order: &ReplayOrder, models: &[&dyn Model]) -> Result<()> {
    let old = replay::survey(job, lanes::seen_by(&state.manifest, models[0].name()), models, true)?;
    let report = state.in_lane(0, |state| replay::take_over_in_lane(job, state, old))?.join("\n  ");
    if !report.is_empty() && !order.force {
        let flags = String::from_iter(order.models.keys().map(|name| format!(" --model {name}")));
        bail!("{report}\n  The tables are as they were. To do just that: dayroll backfill --replay{flags} --force");
    } else if !report.is_empty() {
        tracing::warn!("{report}");
    }
    models.iter().try_for_each(|model| lanes::discard_former(state, model.name()))
}

/// The old values go only with the checkpoint that has the new ones.
fn take_metrics(job: &Job, state: &mut Checkpointer<'_>, name: &str, metrics: &[String]) -> Result<()> {
    let (model, rebuilt) = (job.periodic(name)?.expect("it has metrics"), state.manifest.lanes[0].models[name].clone());
    let take = |state: &mut Checkpointer<'_>| {
        model.forget_changed(job, state.manifest.model_mut(name), metrics)?;
        maintenance::adopt_models(job, state)?;
        model.take_metrics(state, &rebuilt, metrics)
    };
    match state.manifest.lane_of(name) {
        Some(lane) => state.in_lane(lane, take),
        None => take(state),
    }
}

/// Works on those of the order's models whose old states stand where the first one's does. Returns whether they are done.
fn advance(job: &Job, state: &mut Checkpointer<'_>, order: &ReplayOrder, until: Option<Uptime>) -> Result<bool> {
    let first = order.models.keys().next().expect("an order that is done is taken out");
    let old = lanes::seen_by(&state.manifest, first);
    let mut models = job.models_in(&old);
    models.retain(|model| order.models.contains_key(model.name()));
    let (goals, lane) = (catch_up::goals(job, &old, &models)?, lane_for(job, state, order, (&old, &models))?);
    let manner = Manner { force: order.force, accepts_bad_input: order.accepts_bad_input, until };
    match catch_up::read_lane(job, state, lane, &goals, manner)? {
        Progress::Level if order.metrics.is_empty() => take_models(job, state, order, &models)?,
        Progress::Level => take_metrics(job, state, first, &order.metrics)?,
        Progress::CannotStop if !state.manifest.models.contains_key(first) => bail!(IN_A_FILE),
        Progress::CannotStop | Progress::OutOfTime => return Ok(false),
    }
    let (lane, mut rest) = (lanes::take_rebuild(&mut state.manifest), order.clone());
    rest.models.retain(|name, _| !lane.models.contains_key(name));
    state.manifest.replay_order = Some(rest).filter(|rest| !rest.models.is_empty());
    if order.metrics.is_empty() {
        lanes::install(job, state, lane)?
    } else {
        lanes::finish_with(state, lane)?
    }
    models.iter().for_each(|model| tracing::info!("{} has been replayed", model.name()));
    Ok(true)
}

/// Whether the same work may well succeed later.
fn is_passing(error: &anyhow::Error) -> bool {
    error.is::<WorkersLost>()
        || error.is::<Stopped>()
        || error.is::<Outage>()
        || error.is::<Superseded>()
        || error.is::<Rerun>()
}

/// Goes on with the order, if one is due. Where that fails and the state is whole, it is given up, and this says why.
pub fn take_turn(job: &Job, state: &mut Checkpointer<'_>, until: Option<Uptime>) -> Result<Option<String>> {
    if state.manifest.replay_order.is_none() {
        lanes::discard_rebuild(state)?;
    }
    while let Some(mut order) = definition::due_order(job, &state.manifest).cloned() {
        // A new model catches up in any case.
        order.models.retain(|name, _| definition::state_of(&state.manifest, name).is_some());
        if order.models.is_empty() {
            state.manifest.replay_order = None;
            break;
        }
        match advance(job, state, &order, until) {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) if state.has_failed() || is_passing(&error) => return Err(error),
            Err(error) => {
                let refusal = Some(format!("{error:#}"));
                lanes::discard_rebuild(state)?;
                state.manifest.replay_order = Some(ReplayOrder { refusal: refusal.clone(), ..order });
                return state.checkpoint().map(|()| refusal);
            }
        }
    }
    Ok(None)
}
