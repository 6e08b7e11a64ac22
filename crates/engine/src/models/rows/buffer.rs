//! One shard's changes while they wait. Each write reads and rewrites every key that it touches, so those that do not fit
//! in memory wait in a file, until the shard has as many as one worker can apply.

use anyhow::Result;
use dayroll_core::model::keyed::change::Changes;
use dayroll_core::model::rows::RowModel;
use dayroll_core::model::shard::Shard;
use dayroll_state::spill::{SpillFiles, Spilled};

use super::operator::{Applied, with_keyed};
use crate::budget::Budget;
use crate::operator::{Buffer, Part, View, Written};

/// Each keeps a file open.
const MOST_SPILLS: usize = 32;

pub struct ChangeBuffer<'a> {
    model: &'a RowModel,
    /// In the order read, and before those that are `held`.
    spilled: Vec<Spilled>,
    /// Its room is used again after a spill. The allocator would hand out new memory while it held on to the old.
    held: Vec<u8>,
}

impl<'a> ChangeBuffer<'a> {
    pub fn new(model: &'a RowModel) -> Self {
        Self { model, spilled: Vec::new(), held: Vec::new() }
    }

    fn bytes(&self) -> usize {
        self.held.len() + self.spilled.iter().map(|part| part.bytes).sum::<usize>()
    }

    fn take(&mut self) -> Result<Changes> {
        if self.spilled.is_empty() {
            return Ok(Changes(std::mem::take(&mut self.held)));
        }
        let mut all = Vec::with_capacity(self.bytes());
        self.spilled.drain(..).try_for_each(|part| part.append_to(&mut all))?;
        all.extend_from_slice(&std::mem::take(&mut self.held));
        Ok(Changes(all))
    }
}

impl Buffer for ChangeBuffer<'_> {
    fn add(&mut self, part: Part) {
        self.held.extend_from_slice(&part.downcast::<Changes>().expect("its router made it").0);
    }

    /// It leaves room for the writes, which take several times the size of their changes.
    fn memory(&self) -> usize {
        self.held.capacity() + 2 * self.held.len() + size_of_val(&self.spilled[..])
    }

    fn take_encoded(&mut self) -> Vec<u8> {
        self.take().expect("a buffer that is sent is never spilled").0
    }

    fn add_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        self.held.extend_from_slice(bytes);
        Ok(())
    }

    fn spill(&mut self, budget: Budget, files: &SpillFiles) -> Result<bool> {
        // The next part is likely to be as large.
        let held = self.held.len();
        if self.bytes() + held > budget.render() / 2 || self.spilled.len() == MOST_SPILLS {
            return Ok(false);
        }
        if held > 0 {
            self.spilled.push(files.add(&self.held)?);
        }
        self.held.clear();
        if self.held.capacity() > 2 * held {
            self.held.shrink_to(held);
        }
        Ok(true)
    }

    fn write(&mut self, view: View<'_>, shard: Shard, _: usize) -> Result<Written> {
        let changes = self.take()?;
        let outcome = with_keyed(view, self.model, None, |keyed| keyed.apply(shard, &changes))?;
        Ok(Written::of::<Applied>((outcome, None)))
    }
}
