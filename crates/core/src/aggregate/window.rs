//! An aggregate over a window that slides along one key's periods. A step costs what enters and leaves, not what stays.

use std::borrow::Cow;

use super::accumulator::Words;
use super::{Accumulator, Call, MAX_VALUES, Single};
use crate::period::Period;
use crate::value::Value;

/// Some consecutive states. They leave in the order in which they entered.
pub trait Window<'a> {
    /// Takes a state that has seen a value, and is within the limit.
    fn enter(&mut self, state: &Single<'a>);

    /// Takes out the oldest, which is this one.
    fn leave(&mut self, state: &Single<'a>);

    /// Takes out all.
    fn clear(&mut self);

    /// What its states together count towards [`MAX_VALUES`].
    fn weight(&self) -> usize {
        0
    }

    /// `None` if it does not fit its type.
    fn result(&mut self, call: &Call) -> Option<Value<'_>>;
}

/// Several states as one.
#[derive(Clone)]
struct Merged<'a>(Words, Cow<'a, [u8]>);

impl<'a> Merged<'a> {
    #[inline]
    fn of(state: &Single<'a>) -> Self {
        Self(state.words, state.bytes.into())
    }

    #[inline]
    fn single(&self) -> Single<'_> {
        Single { words: self.0, bytes: &self.1 }
    }

    #[inline]
    fn add(&mut self, accumulator: Accumulator, other: &Single<'_>) {
        let Some(aggregate) = accumulator.variable() else { return accumulator.combine(&mut self.0, &other.words) };
        let mut number = self.0[0] as i64;
        aggregate.merge(&mut number, self.1.to_mut(), other.variable());
        self.0[0] = number as u64;
    }
}

/// The window of any aggregate with small states, as a queue of two stacks. Each state is merged twice.
struct Queue<'a> {
    accumulator: Accumulator,
    /// The older states, oldest last, each merged with all before it here.
    older: Vec<Merged<'a>>,
    newer: Vec<Single<'a>>,
    all_newer: Option<Merged<'a>>,
    /// What the last result was taken from.
    both: Option<Merged<'a>>,
}

impl<'a> Window<'a> for Queue<'a> {
    fn enter(&mut self, state: &Single<'a>) {
        self.newer.push(*state);
        match &mut self.all_newer {
            Some(all) => all.add(self.accumulator, state),
            none => *none = Some(Merged::of(state)),
        }
    }

    fn leave(&mut self, _: &Single<'a>) {
        if self.older.pop().is_some() {
            return;
        }
        for state in self.newer.drain(..).skip(1).rev() {
            let mut merged = Merged::of(&state);
            self.older.last().inspect(|later| merged.add(self.accumulator, &later.single()));
            self.older.push(merged);
        }
        self.all_newer = None;
    }

    fn clear(&mut self) {
        self.older.clear();
        self.newer.clear();
        self.all_newer = None;
    }

    fn result(&mut self, call: &Call) -> Option<Value<'_>> {
        call.finish_single(&match (self.older.last(), &self.all_newer) {
            (Some(older), Some(newer)) => {
                let both = self.both.insert(older.clone());
                both.add(self.accumulator, &newer.single());
                both.single()
            }
            (Some(only), None) | (None, Some(only)) => only.single(),
            (None, None) => Single::default(),
        })
    }
}

/// Slides windows of one aggregate along one series of states after another.
pub(crate) struct Slider<'a> {
    call: Call,
    grows: bool,
    window: Box<dyn Window<'a> + 'a>,
}

impl<'a> Slider<'a> {
    pub fn new(call: Call) -> Self {
        let accumulator = call.accumulator;
        let window: Box<dyn Window<'a>> = match accumulator.variable().and_then(|aggregate| aggregate.window()) {
            Some(own) => own,
            None => Box::new(Queue { accumulator, older: Vec::new(), newer: Vec::new(), all_newer: None, both: None }),
        };
        Self { call, grows: accumulator.grows(), window }
    }

    /// Hands `take` the result over the `length` periods that end with `first`, and with each later one up to `last` in
    /// which a state enters or leaves. It is `None` over no state, and holds `None` if it failed. `states` ascend,
    /// and none is past the limit.
    #[inline]
    pub fn slide(
        &mut self,
        states: &[(Period, Single<'a>)],
        length: i32,
        (first, last): (Period, Period),
        mut take: impl FnMut(Period, Option<Option<Value<'_>>>),
    ) {
        let Self { call, grows, window } = self;
        window.clear();
        // The window spans `oldest..next`. Those before `held` were put out early, for taking it past the limit.
        let start = states.partition_point(|(period, _)| *period <= first - length);
        let (mut oldest, mut held, mut next, mut now) = (start, start, start, first);
        while now <= last {
            while oldest < next && states[oldest].0 <= now - length {
                if oldest == held {
                    window.leave(&states[held].1);
                    held += 1;
                }
                oldest += 1;
            }
            while let Some((_, state)) = states.get(next).filter(|(period, _)| *period <= now) {
                next += 1;
                window.enter(state);
                while *grows && window.weight() > MAX_VALUES {
                    window.leave(&states[held].1);
                    held += 1;
                }
            }
            take(now, (oldest < next).then(|| if oldest < held { None } else { window.result(call) }));
            let enters = states.get(next).map_or(Period::MAX, |(period, _)| *period);
            now = if oldest < next { enters.min(states[oldest].0 + length) } else { enters };
        }
    }
}
