//! The real owner, members, archive, exchange, shards and Parquet sink on one thread, with a clock, a store and a log
//! that a seed makes fail. `SIMULATION_SEEDS=A..B` chooses the seeds, and a single one prints what happened.

mod recount;
mod store;
mod world;

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};

use self::store::FaultyStore;
use self::world::World;
use crate::calendar::Day;
use crate::error::{Outage, Superseded};
use crate::pipeline::definition;
use crate::pipeline::engine::Engine;
use crate::pipeline::publish::Target;
use crate::source::scripted::Script;
use crate::state::StateDir;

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
        let (store, epoch) = (FaultyStore::of_owner(), std::cell::Cell::new(0));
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
        self.check_whole_days().unwrap_or_else(|error| self.violate(error));
    }

    fn lead(&self, store: &FaultyStore, depth: usize, steps: usize, epoch: &std::cell::Cell<u64>) -> Result<()> {
        let (job, archive) = (&self.jobs[0], store.archive());
        let mut lock = StateDir::new(&self.folder.join(format!("owner-{depth}"))).lock()?;
        fs_err::create_dir_all(lock.dir.scratch_folder())?;
        let owner = match archive.newest()? {
            Some(last) => archive.take_over(&last, "")?,
            None => archive.start(&definition::new_manifest(&job.config), &lock.dir, "")?,
        };
        epoch.set(owner.last().manifest.epoch);
        self.epoch.set(self.epoch.get().max(epoch.get()));
        self.trace(&format!("epoch {} begins", epoch.get()));
        lock.own(&archive, owner, None, &job.stop);
        let mut engine = Engine::lead(job, &lock, self)?;
        let shown = if self.fencing == Fencing::On { epoch.get() } else { 0 };
        let target = Target::open(job, &job.config.sinks[0], &engine.manifest.id, Some(shown))?;
        let (users, is_calm) = (&job.config.cumulative_models[0], self.is_calm.get());
        for _ in 0..steps {
            self.produced.set(self.produced.get() + self.roll(0..5));
            self.steps.set(self.steps.get() + 1);
            while self.read(&mut engine)? > 0 && is_calm {
                self.pass_time();
            }
            engine.close_through(
                users,
                users.periods.first_from(recount::FIRST_DAY)
                    + if is_calm { recount::DAYS - 1 } else { self.roll(0..2) as i32 },
            )?;
            let published = match self.roll(0..4) {
                _ if is_calm => engine.publish_all(&target, &(Day::MIN..=Day::MAX)).map(drop),
                0 => engine.publish_rows(&target, &job.config.row_models[self.roll(0..2)]).map(drop),
                _ => engine.publish_days(&target, users, |_, _| true).map(drop),
            };
            match published {
                Err(error) if error.is::<Outage>() && !engine.has_failed => self.trace("a publish fails"),
                outcome => outcome?,
            }
        }
        if is_calm { self.check_tables(&engine.committed) } else { Ok(()) }
    }

    /// One round. Returns how many records are left.
    fn read(&self, engine: &mut Engine<'_>) -> Result<u64> {
        self.note_checkpoint(&engine.committed);
        let ends = self.script().survey(&mut engine.manifest.source_mut("events").position, self.produced.get())?;
        while engine.crew().holders(&engine.all_shards()).is_err() {
            self.pass_time();
        }
        engine.read_round(std::slice::from_ref(&ends), |_, _| {})?;
        engine.checkpoint()?;
        self.note_checkpoint(&engine.committed);
        let position = &engine.committed.sources["events"].position;
        self.trace(&format!("checkpoint {} is at {:?}", engine.committed.generation.0, Script::offsets(position)));
        Ok(position.behind(&ends))
    }

    fn play(&self) -> Result<()> {
        while self.steps.get() < STEPS {
            self.own(self.roll(1..5));
        }
        self.calm_down();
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

#[test]
fn without_fencing_a_seed_fails_and_its_replay_fails_alike() {
    let (mut traces, failure) = simulate(0..1000, Fencing::Off);
    let (seed, failure) = (traces.len() as u64 - 1, failure.expect("the planted bug is found"));
    assert!(failure.contains("differs from the recount"), "{failure}");
    let (mut replayed, again) = simulate(seed..seed + 1, Fencing::Off);
    assert_eq!((replayed.pop(), again), (traces.pop(), Some(failure)));
    assert_eq!(simulate(seed..seed + 1, Fencing::On).1, None);
}
