//! The replicas, the log between them and the clock, all moved on by the owner's waiting.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::source::Enumerator;
use dayroll_core::error::Outage;
use dayroll_core::model::shard::Shard;
use dayroll_core::setting::Item;
use dayroll_core::table::Epoch;
use dayroll_engine::job::Job;
use dayroll_io::disk;
use dayroll_io::flag::Flag;
use dayroll_io::timer::Timer;
use fastrand::Rng;

use super::Fencing;
use super::recount::{self, Event};
use super::store::{FaultyStore, Objects};
use crate::membership::{Log, MAIN_SLOT, Membership, Notice, Slot, Stage, WorkerStatus};
use crate::worker::Worker;

const REPLICAS: usize = 3;
const SHARDS: usize = 3;
const TICK: Duration = Duration::from_millis(400);
pub const PATIENCE: Duration = Duration::from_secs(2);

/// A seed that takes this long is stuck.
const DEADLINE: Duration = Duration::from_secs(3600);

/// As the trace has them.
pub const FAULTS: [&str; 15] = [
    "a claimant waits for a lease to run out",
    "a notice is lost",
    "a notice is repeated",
    "the shards are shared out anew",
    "a replica is paused",
    "a replica is killed",
    "a worker is stuck",
    "a task runs again, late",
    "a disk is wiped",
    "a request is refused",
    "a reply is lost",
    "a write lands late",
    "a worker crashes in a request",
    "the owner crashes in a request",
    "the owner is paused and replaced",
];

thread_local! {
    /// A `BlobStore` must be `Send`, and the world is not.
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

pub fn current() -> Rc<World> {
    WORLD.with_borrow(|world| world.clone().expect("a seed is being played on this thread"))
}

struct Replica {
    worker: Worker<'static>,
    store: FaultyStore,
    status: WorkerStatus,
    paused_until: Duration,
}

/// A task of the owner at this depth, which runs while that owner is not paused.
struct Repeated {
    depth: usize,
    interval: Duration,
    due: Duration,
    task: Weak<Mutex<Box<dyn FnMut() + Send>>>,
}

pub struct World {
    pub jobs: Jobs,
    /// Whether it starts with the first configuration, and has days reread and a user erased.
    pub has_changes: bool,
    /// The index of the configuration that all replicas have.
    pub configuration: Cell<usize>,
    pub has_ordered: Cell<bool>,
    pub has_erased: Cell<bool>,
    /// If not, the workers send their files through the owner.
    workers_see_sink: bool,
    pub folder: PathBuf,
    pub fencing: Fencing,
    pub events: Vec<Vec<Option<Event>>>,
    rng: RefCell<Rng>,
    /// Scales every fault's chance.
    harshness: f64,
    now: Cell<Duration>,
    repeated: RefCell<Vec<Repeated>>,
    pub objects: RefCell<Objects>,
    in_flight: RefCell<Vec<Notice>>,
    /// Assignments that a worker with an empty disk is yet to carry out, whatever has become of them.
    stragglers: RefCell<Vec<String>>,
    membership: RefCell<Membership>,
    replicas: RefCell<[Option<Replica>; REPLICAS]>,
    /// By shard. Each replica learns of it in its own time.
    assignment: Cell<[usize; SHARDS]>,
    pub is_calm: Cell<bool>,
    /// How many owners are paused, or at work.
    pub depth: Cell<usize>,
    pub epoch: Cell<Epoch>,
    pub steps: Cell<usize>,
    /// Records per partition.
    pub produced: Cell<usize>,
    /// The offsets of every checkpoint.
    pub checkpoints: RefCell<BTreeSet<Vec<usize>>>,
    /// Of each `_SUCCESS` in the sink, when an owner last ended.
    pub generations: RefCell<BTreeMap<PathBuf, u64>>,
    pub trace: RefCell<Vec<String>>,
    pub violation: RefCell<Option<anyhow::Error>>,
    pub has_checked: Cell<bool>,
}

/// By configuration and replica, and then once more for replicas that have the sink elsewhere.
pub type Jobs = [&'static [Job]; 2];

/// They serve every seed of a thread.
pub fn jobs(folder: &Path) -> Jobs {
    let job = |settings: &[&str], replica| {
        let mut root = Item::parse("simulation", recount::CONFIG, |_| None).unwrap();
        let dir = format!("state.dir=replica-{}", replica % REPLICAS);
        let sink = (replica >= REPLICAS).then_some("sinks.lake.path=elsewhere");
        settings.iter().copied().chain([&dir[..]]).chain(sink).for_each(|one| root.set(one).unwrap());
        let job = dayroll_engine::config::read(&root, &folder.join("seed"), Default::default(), Vec::new()).unwrap();
        job.with_sources(|_, _| Ok(Box::new(current().script())))
    };
    recount::SETTINGS.map(|settings| &*Vec::from_iter((0..2 * REPLICAS).map(|replica| job(settings, replica))).leak())
}

pub fn open_enumerators(_: &Job) -> Result<Vec<Box<dyn Enumerator>>> {
    Ok(vec![Box::new(current().script())])
}

impl World {
    pub fn new(seed: u64, fencing: Fencing, jobs: Jobs, folder: PathBuf) -> Self {
        let mut rng = Rng::with_seed(seed);
        let has_changes = seed % 3 == 2;
        Self {
            jobs,
            has_changes,
            configuration: usize::from(!has_changes).into(),
            has_ordered: Cell::default(),
            has_erased: Cell::default(),
            workers_see_sink: seed % 2 == 1,
            folder,
            fencing,
            events: recount::events(&mut rng),
            harshness: 0.2 + 1.8 * rng.f64(),
            assignment: [(); SHARDS].map(|()| rng.usize(..REPLICAS)).into(),
            rng: rng.into(),
            now: Cell::default(),
            repeated: RefCell::default(),
            objects: RefCell::default(),
            in_flight: RefCell::default(),
            stragglers: RefCell::default(),
            membership: Membership::new(0, PATIENCE).into(),
            replicas: RefCell::default(),
            is_calm: Cell::default(),
            depth: Cell::default(),
            epoch: Cell::default(),
            steps: Cell::default(),
            produced: Cell::default(),
            checkpoints: RefCell::default(),
            generations: RefCell::default(),
            trace: RefCell::default(),
            violation: RefCell::default(),
            has_checked: Cell::default(),
        }
    }

    pub fn enter<T>(self: &Rc<Self>, play: impl FnOnce(&Self) -> T) -> T {
        WORLD.set(Some(self.clone()));
        let outcome = play(self);
        WORLD.set(None);
        self.replicas.take();
        disk::remove_folder(&self.folder).unwrap();
        outcome
    }

    pub fn job(&self, replica: usize) -> &'static Job {
        &self.jobs[self.configuration.get()][replica]
    }

    fn job_of_worker(&self, replica: usize) -> &'static Job {
        self.job(if self.workers_see_sink { replica } else { REPLICAS + replica })
    }

    /// Starts every replica again with the second configuration, once its replay has been ordered.
    pub fn roll_out(&self) {
        if self.has_ordered.get() && self.configuration.replace(1) == 0 {
            self.trace("the configuration changes");
            self.replicas.take();
        }
    }

    pub fn roll(&self, range: Range<usize>) -> usize {
        self.rng.borrow_mut().usize(range)
    }

    /// Whether a fault of this chance happens now.
    pub fn strikes(&self, fault: &str, chance: f64) -> bool {
        assert!(FAULTS.contains(&fault));
        let strikes = !self.is_calm.get() && self.rng.borrow_mut().f64() < chance * self.harshness;
        strikes.then(|| self.trace(fault)).is_some()
    }

    pub fn trace(&self, event: &str) {
        self.trace.borrow_mut().push(format!("{:>8.1?} {}{event}", self.now.get(), "  ".repeat(self.depth.get())));
    }

    pub fn violate(&self, error: anyhow::Error) {
        self.violation.borrow_mut().get_or_insert(error);
    }

    /// From here on nothing goes wrong, and all records are there.
    pub fn calm_down(&self) {
        self.is_calm.set(true);
        self.produced.set(1 << 20);
        self.land_late_writes();
    }

    /// A pause of the owner is another owner's whole life, between two of its steps.
    pub fn maybe_pause_owner(&self, chance: f64) {
        if self.depth.get() < 3 && self.strikes("the owner is paused and replaced", chance) {
            self.own(self.roll(1..3));
        }
    }

    pub fn pass_time(&self) {
        self.now.set(self.now.get() + TICK);
        assert!(self.now.get() < DEADLINE, "stuck:\n{}", self.trace.borrow().join("\n"));
        self.land_late_writes();
        self.run_due_tasks();
        self.run_stragglers();
        if self.strikes("the shards are shared out anew", 0.02) {
            self.assignment.set([(); SHARDS].map(|()| self.roll(0..REPLICAS)));
        }
        self.deliver();
        for index in 0..REPLICAS {
            let replica = self.replicas.borrow_mut()[index].take();
            let replica = replica.or_else(|| (self.roll(0..3) == 0).then(|| self.start_replica(index)));
            self.replicas.borrow_mut()[index] = replica.and_then(|replica| self.give_turn(index, replica));
        }
        self.deliver();
    }

    /// A task may be paused for another owner's whole life, so nothing is borrowed while it runs.
    fn run_due_tasks(&self) {
        let mut due = Vec::new();
        self.repeated.borrow_mut().retain_mut(|one| {
            if one.depth == self.depth.get() && one.due <= self.now.get() {
                one.due = self.now.get() + one.interval;
                due.extend(one.task.upgrade());
            }
            one.task.strong_count() > 0
        });
        due.iter().for_each(|task| task.lock().unwrap()());
    }

    fn start_replica(&self, index: usize) -> Replica {
        let (job, store) = (self.job_of_worker(index), FaultyStore::of_worker());
        if self.strikes("a disk is wiped", 0.3) {
            disk::remove_folder(&job.state.dir).unwrap();
        }
        let worker = Worker::new(job, store.checkpoints()).unwrap();
        Replica {
            worker,
            store,
            status: WorkerStatus::new(format!("{index} at {:?}", self.now.get()), 0),
            paused_until: Duration::ZERO,
        }
    }

    /// As the tasks of a sink's turn run, and all on Spark.
    fn on_an_empty_disk(&self, replica: usize, store: &FaultyStore, assignment: &str) -> Result<Stage> {
        let folder = self.folder.join("empty");
        disk::remove_folder(&folder)?;
        Worker::beside(self.job_of_worker(replica), store.checkpoints(), &folder)?.carry_out(assignment)
    }

    fn run_stragglers(&self) {
        for assignment in self.stragglers.take() {
            if self.is_calm.get() || self.roll(0..3) == 0 {
                // Nobody hears how it ends.
                let _ = self.on_an_empty_disk(0, &FaultyStore::of_worker(), &assignment);
            } else {
                self.stragglers.borrow_mut().push(assignment);
            }
        }
    }

    /// `None` if it has ended.
    fn give_turn(&self, index: usize, mut replica: Replica) -> Option<Replica> {
        if self.strikes("a replica is killed", 0.004) {
            return None;
        }
        if self.strikes("a replica is paused", 0.01) {
            replica.paused_until = self.now.get() + TICK * self.roll(1..30) as u32;
        }
        if self.now.get() < replica.paused_until {
            return Some(replica);
        }
        let Replica { worker, status, store, .. } = &mut replica;
        if self.roll(0..2) == 0 {
            status.beat.shards = (0..self.job(index).state.shards.into())
                .filter(|shard| self.assignment.get()[*shard] == index)
                .map(Shard)
                .collect();
        }
        let prepared =
            worker.prepare(&status.beat.shards).map(drop).or_else(|error| error.downcast::<Outage>().map(drop));
        let outcome = prepared.and_then(|()| {
            for is_main in [true, false] {
                let is_chosen = |slot| (slot == MAIN_SLOT) == is_main;
                let Some(assignment) = status.take_assignment(is_chosen) else { continue };
                let is_stuck = self.strikes("a worker is stuck", 0.01) && status.give_up(is_chosen, "it is stuck");
                if is_stuck || self.strikes("a task runs again, late", 0.03) {
                    self.stragglers.borrow_mut().push(assignment.clone());
                }
                match (is_stuck, is_main) {
                    (true, _) => {}
                    (_, true) => status.finish(&assignment, worker.carry_out(&assignment)?),
                    (_, false) => status.finish(&assignment, self.on_an_empty_disk(index, store, &assignment)?),
                }
            }
            Ok(())
        });
        match outcome {
            _ if store.has_crashed() => return None,
            Ok(()) => self.post(&Notice::Beat(status.beat.clone())),
            Err(error) => self.violate(error.context("a worker failed for no reason")),
        }
        Some(replica)
    }

    fn post(&self, notice: &Notice) {
        self.in_flight.borrow_mut().push(notice.clone());
    }

    fn wait(&self) {
        self.maybe_pause_owner(0.004);
        self.pass_time();
    }

    pub fn sleep(&self, span: Duration) {
        let until = self.now.get() + span;
        while self.now.get() < until {
            self.wait();
        }
    }

    /// Some notices stay behind, and so are overtaken.
    fn deliver(&self) {
        for notice in self.in_flight.take() {
            let is_late = !self.is_calm.get() && self.roll(0..10) == 0;
            if is_late || self.strikes("a notice is repeated", 0.02) {
                self.post(&notice);
            }
            if !is_late && !self.strikes("a notice is lost", 0.04) {
                self.membership.borrow_mut().hear(&notice, self.now.get());
                self.replicas.borrow_mut().iter_mut().flatten().for_each(|replica| _ = replica.status.hear(&notice));
            }
        }
    }
}

impl Timer for World {
    fn uptime(&self) -> Duration {
        self.now.get()
    }

    fn pause(&self, span: Duration, _: &Flag) -> Result<()> {
        self.trace("a claimant waits for a lease to run out");
        self.sleep(span);
        Ok(())
    }

    fn repeat(&self, interval: Duration, task: Box<dyn FnMut() + Send>) -> Result<Box<dyn Send + Sync>> {
        let (task, depth, due) = (Arc::new(Mutex::new(task)), self.depth.get(), self.now.get() + interval);
        self.repeated.borrow_mut().push(Repeated { depth, interval, due, task: Arc::downgrade(&task) });
        Ok(Box::new(task))
    }
}

/// The log of the world that is being played on this thread.
pub struct WorldLog;

impl Log for WorldLog {
    fn post(&self, notice: &Notice) {
        current().post(notice);
    }

    fn membership(&self) -> Membership {
        current().membership.borrow().clone()
    }

    fn now(&self) -> Duration {
        current().now.get()
    }

    fn wait(&self, _: Slot) {
        current().wait();
    }

    fn sleep(&self, span: Duration) {
        current().sleep(span);
    }
}
