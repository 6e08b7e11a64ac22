//! The real coordinator, workers, ingest rounds, leases, checkpoints, shards and Parquet sink on one thread, with a
//! clock, a store and a log that a seed makes fail. `SIMULATION_SEEDS=A..B` chooses the seeds, and a single one prints
//! what happened.

mod changes;
mod recount;
mod source;
mod store;
mod world;

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use dayroll_connectors::source::Message;
use dayroll_core::calendar::Day;
use dayroll_core::error::{Outage, Superseded};
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::table::Epoch;
use dayroll_engine::checkpoint::Checkpointer;
use dayroll_engine::command::publishing::publish_all;
use dayroll_engine::definition;
use dayroll_engine::ingest::Ingestor;
use dayroll_engine::models::cumulative::close_through;
use dayroll_engine::publish::{Logs, Plan, Publisher, Turn};
use dayroll_io::flag::Flag;
use dayroll_io::timer::Timer;
use dayroll_state::checkpoint_store::lease::{Liveness, Watch};
use dayroll_state::{Claimant, StateDir};

use self::source::Script;
use self::store::FaultyStore;
use self::world::World;
use crate::coordinator::Coordinator;

const DEFAULT_SEEDS: Range<u64> = 0..200;

/// Of all owners together, before the faults stop.
const STEPS: usize = 7;

#[derive(Clone, Copy, PartialEq)]
enum Fencing {
    On,
    /// The planted bug: every owner shows the sink the same epoch.
    Off,
}

impl World {
    /// One owner's life. It ends early if it is killed or replaced, or gives up on the store.
    fn own(&self, steps: usize) {
        let depth = self.depth.replace(self.depth.get() + 1);
        let (store, epoch) = (FaultyStore::of_owner(), std::cell::Cell::default());
        if let Err(error) = self.lead(&store, depth, steps, &epoch) {
            self.trace("the owner ends");
            if !(error.is::<Outage>()
                || error.is::<Superseded>()
                || store.has_crashed()
                || epoch.get() < self.epoch.get())
            {
                self.violate(error.context("an owner failed for no reason"));
            }
        }
        self.depth.set(depth);
        self.check_generations().and_then(|()| self.check_whole_days()).unwrap_or_else(|error| self.violate(error));
    }

    fn lead(&self, store: &FaultyStore, depth: usize, steps: usize, epoch: &std::cell::Cell<Epoch>) -> Result<()> {
        let (job, checkpoints) = (self.job(0), store.checkpoints());
        let mut lock = StateDir::new(&self.folder.join(format!("owner-{depth}"))).lock()?;
        fs_err::create_dir_all(lock.dir.scratch_folder())?;
        let (clock, stop, is_warm, blank) = (&job.clock, &job.stop, &Flag::default(), definition::new_manifest(job));
        lock.take_over(&Claimant {
            store: checkpoints,
            patience: world::PATIENCE,
            is_run: true,
            needs_shards: false,
            blank,
            clock,
            timer: self,
            stop,
            is_warm,
        })?;
        epoch.set(lock.last_stored().1.manifest.epoch);
        self.epoch.set(self.epoch.get().max(epoch.get()));
        self.trace(&format!("epoch {} begins", epoch.get()));
        let state = &mut Coordinator::lead(job, &lock, &world::WorldLog, world::open_enumerators)?;
        state.executor.start_reading(&state.manifest, None)?;
        let shown = if self.fencing == Fencing::On { epoch.get() } else { Epoch::default() };
        let publisher = Publisher::open(job, &job.sinks[0], &state.manifest.id, Some(shown))?;
        let (ingestor, models, is_calm) = (Ingestor::new(job, false), Vec::from_iter(job.models()), self.is_calm.get());
        for _ in 0..steps {
            self.produced.set(self.produced.get() + self.roll(0..5));
            self.steps.set(self.steps.get() + 1);
            while self.read(&ingestor, state)? > 0 && is_calm {}
            self.change(state)?;
            let last = recount::FIRST_DAY + if is_calm { recount::DAYS - 1 } else { self.roll(0..2) as i32 };
            let users = (models[0] as &dyn std::any::Any).downcast_ref::<Cumulative>().expect("it is cumulative");
            close_through(state, users, users.periods.first_from(last))?;
            let published = match self.roll(0..4) {
                _ if is_calm => publish_all(job, state, &publisher, &(Day::MIN..=Day::MAX)).map(drop),
                1 => self.publish_beside_reading(&ingestor, state, &publisher)?,
                0 if let Some(other) = job.publishable(&state.manifest).get(self.roll(1..3)) => {
                    other.publish(state, &publisher, &|_, _| true).map(drop)
                }
                _ => models[0].publish(state, &publisher, &|_, _| true).map(drop),
            };
            match published {
                Err(error) if error.is::<Outage>() && !state.has_failed() => self.trace("a publish fails"),
                outcome => outcome?,
            }
        }
        if is_calm && self.configuration.get() == 1 {
            self.check_lease(store, epoch.get()).and_then(|()| self.check_tables(state.committed()))
        } else {
            Ok(())
        }
    }

    /// As `run` does, where the state goes on between a turn's beginning and its tasks. The inner error is the turn's.
    fn publish_beside_reading(
        &self,
        ingestor: &Ingestor<'_>,
        state: &mut Checkpointer<'_>,
        publisher: &Publisher<'_>,
    ) -> Result<Result<()>> {
        let job = self.job(0);
        let plan = Plan::new(&job.publishable(&state.manifest), |_, _| true, Logs::All);
        let (turn, recorder) = Turn::begin(job, state, 0, plan)?;
        self.trace("a turn begins");
        for _ in 0..self.roll(1..5) {
            self.produced.set(self.produced.get() + 1);
            self.read(ingestor, state)?;
        }
        self.change(state)?;
        let outcome = turn.run(publisher).outcome;
        recorder.finish(state).map(|()| outcome)
    }

    /// A standby must leave an owner alone for as long as it renews its lease.
    fn check_lease(&self, store: &FaultyStore, epoch: Epoch) -> Result<()> {
        let (mut watch, until) = (Watch::default(), self.uptime() + 2 * world::PATIENCE);
        while self.uptime() < until {
            let seen = watch.look(&store.checkpoints(), epoch, self.uptime(), world::PATIENCE)?;
            ensure!(!matches!(seen, Liveness::Gone), "the lease of a living owner has run out");
            self.pass_time();
        }
        Ok(())
    }

    /// Takes rounds until one has had something to say of the source. Returns how many records are left.
    fn read(&self, ingestor: &Ingestor<'_>, state: &mut Checkpointer<'_>) -> Result<u64> {
        self.note_checkpoint(state.committed());
        let left = loop {
            let notices = ingestor.next_round(state, Duration::from_secs(1), |_, _| {})?;
            if let Some(left) = notices
                .iter()
                .find_map(|(_, notice)| if let Message::Behind(left) = notice { Some(*left) } else { None })
            {
                break left;
            }
        };
        state.checkpoint()?;
        self.note_checkpoint(state.committed());
        let (generation, position) = (state.committed().generation.0, &state.committed().sources["events"].position);
        self.trace(&format!("checkpoint {generation} is at {:?}", Script::offsets(position)));
        Ok(left)
    }

    fn play(&self) -> Result<()> {
        while self.steps.get() < if self.has_changes { 2 * STEPS } else { STEPS } {
            self.own(self.roll(1..5));
            self.roll_out();
        }
        self.calm_down();
        if self.configuration.get() == 0 {
            self.own(1);
            self.roll_out();
        }
        self.own(1);
        ensure!(self.has_checked.get() || self.violation.borrow().is_some(), "the last owner failed with no fault");
        self.violation.take().map_or(Ok(()), Err)
    }
}

/// Plays the seeds in order, up to the first that fails. Returns each one's trace, and that failure.
fn simulate(seeds: impl Iterator<Item = u64> + Send, fencing: Fencing) -> (Vec<Vec<String>>, Option<String>) {
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(32 << 20).build().unwrap();
    one_thread.install(|| {
        // Nothing here outlives a real crash, so syncing to a disk would only cost time.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let (jobs, mut traces) = (world::jobs(folder.path()), Vec::new());
        for seed in seeds {
            let world = Rc::new(World::new(seed, fencing, jobs, folder.path().join("seed")));
            let outcome = world.enter(World::play);
            traces.push(world.trace.take());
            if let Err(error) = outcome {
                return (
                    traces,
                    Some(format!("seed {seed}: {error:#}\nReplay it: SIMULATION_SEEDS={seed}..{}", seed + 1)),
                );
            }
        }
        (traces, None)
    })
}

#[test]
fn the_tables_equal_a_recount_whatever_fails() {
    let chosen = std::env::var("SIMULATION_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("SIMULATION_SEEDS is a range such as 0..100");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (seeds, threads) = (chosen.unwrap_or(DEFAULT_SEEDS), rayon::current_num_threads());
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let shares = (0..threads).map(|first| seeds.clone().skip(first).step_by(threads));
        let running: Vec<_> = shares.map(|share| scope.spawn(|| simulate(share, Fencing::On))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let events = || outcomes.iter().flat_map(|(traces, _)| traces).flatten();
    if seeds.clone().count() == 1 {
        events().for_each(|event| println!("{event}"));
    }
    outcomes.iter().for_each(|(_, failure)| assert!(failure.is_none(), "{}", failure.as_ref().unwrap()));
    for fault in world::FAULTS.iter().filter(|_| seeds.clone().count() >= 100) {
        let count = events().filter(|event| event.contains(fault)).count();
        println!("{count:>8} times: {fault}");
        assert!(count > 0, "it never happened that {fault}");
    }
}

/// In the seeds whose files go through the owner. A former owner cannot commit staged ones, since the next has swept them.
/// Few seeds show the bug, and any change of schedule moves them. The search ends at the first.
#[test]
fn without_fencing_a_seed_fails_and_its_replay_fails_alike() {
    let (mut traces, failure) = simulate((0..4000).step_by(2), Fencing::Off);
    let (seed, failure) = (2 * (traces.len() as u64 - 1), failure.expect("the planted bug is found"));
    assert!(failure.contains("differs from the recount") || failure.contains("has gone back"), "{failure}");
    let (mut replayed, again) = simulate(seed..seed + 1, Fencing::Off);
    assert_eq!((replayed.pop(), again), (traces.pop(), Some(failure)));
    assert_eq!(simulate(seed..seed + 1, Fencing::On).1, None);
}
