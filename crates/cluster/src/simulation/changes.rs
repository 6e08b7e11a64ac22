//! What an owner does about changes between its rounds: a replay, a new model, a reread and an erasure.

use anyhow::{Result, bail};
use dayroll_core::value::Value;
use dayroll_engine::checkpoint::Checkpointer;
use dayroll_engine::command::catch_up::{self, Manner};
use dayroll_engine::command::{erase, rebuild, reread};
use dayroll_io::clock::Uptime;

use super::recount::{ERASED_USER, FIRST_DAY};
use super::world::World;

impl World {
    /// Once it is calm, it does all that is left.
    pub fn change(&self, state: &mut Checkpointer<'_>) -> Result<()> {
        let (job, is_calm) = (self.job(0), self.is_calm.get());
        let is_time =
            |has_happened: bool, chance| self.has_changes && !has_happened && (is_calm || self.roll(0..chance) == 0);
        if is_time(self.has_ordered.get(), 3) {
            let models = ["latest", "users"].map(str::to_owned);
            let order = rebuild::order(&self.jobs[1][0], &state.manifest, &models, &[], Manner::default())?;
            state.manifest.replay_order = Some(order);
            state.checkpoint()?;
            self.has_ordered.set(true);
        }
        if is_time(self.has_erased.get(), 10) {
            self.trace("a user is erased");
            let digest = state.manifest.erasure_filter("").digest([Value::Int(ERASED_USER.into())].iter());
            erase::take_out(job, state, "user", &[vec![digest]])?;
            self.has_erased.set(true);
        }
        if is_time(is_calm, 12) {
            self.trace("a day is reread");
            reread::reread(job, state, &(FIRST_DAY..=FIRST_DAY), Manner::default())?;
        }
        if self.has_changes {
            // Each turn is one round.
            let until = (!is_calm).then(Uptime::now);
            rebuild::take_turn(job, state, until)?
                .map_or(Ok(()), |refusal| bail!("the replay was refused: {refusal}"))?;
            catch_up::take_turn(job, state, Manner { until, ..Manner::default() })?;
            state.executor.start_reading(&state.manifest, None)?;
        }
        Ok(())
    }
}
