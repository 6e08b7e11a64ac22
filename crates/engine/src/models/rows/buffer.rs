//! One shard's changes while they wait. Each write reads and rewrites every key that it touches, so those that do not
//! fit in memory wait in a file, until the shard has as many as one worker can apply.

use anyhow::Result;
use dayroll_core::codec;
use dayroll_core::model::keyed::change::Changes;
use dayroll_core::model::rows::RowModel;
use dayroll_core::model::shard::Shard;
use dayroll_state::keyed::Place;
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
    held: Changes,
    spilled_count: usize,
}

impl<'a> ChangeBuffer<'a> {
    pub fn new(model: &'a RowModel) -> Self {
        Self { model, spilled: Vec::new(), held: Changes::default(), spilled_count: 0 }
    }

    fn spilled_bytes(&self) -> usize {
        self.spilled.iter().map(|part| part.bytes).sum()
    }

    fn take(&mut self) -> Result<Changes> {
        if self.spilled.is_empty() {
            return Ok(std::mem::take(&mut self.held));
        }
        let bytes = Vec::with_capacity(self.spilled_bytes() + self.held.bytes.len());
        let mut all = Changes { bytes, count: std::mem::take(&mut self.spilled_count) };
        self.spilled.drain(..).try_for_each(|part| part.append_to(&mut all.bytes))?;
        all.extend(&std::mem::take(&mut self.held));
        Ok(all)
    }
}

impl Buffer for ChangeBuffer<'_> {
    fn add(&mut self, part: Part) {
        self.held.extend(part.downcast_ref().expect("its router made it"));
    }

    /// It leaves room for the writes, which take several times the size of their changes. Spilling early costs little.
    fn memory(&self) -> usize {
        self.held.bytes.capacity() + 5 * self.held.bytes.len() + size_of_val(&self.spilled[..])
    }

    fn take_encoded(&mut self) -> Vec<u8> {
        codec::encode(&self.take().expect("a buffer that is sent is never spilled"))
    }

    fn add_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        codec::decode(bytes).map(|changes| self.held.extend(&changes))
    }

    fn spill(&mut self, budget: Budget, files: &SpillFiles) -> Result<bool> {
        let (held, count) = (self.held.bytes.len(), self.held.count);
        // To apply them with the next part, which is likely to be as large as this one.
        let memory = self.spilled_bytes() + 2 * held + (self.spilled_count + 2 * count) * size_of::<Place>();
        if memory > budget.render() / 3 || self.spilled.len() == MOST_SPILLS {
            return Ok(false);
        }
        if held > 0 {
            self.spilled.push(files.add(&self.held.bytes)?);
        }
        self.spilled_count += std::mem::take(&mut self.held.count);
        self.held.bytes.clear();
        if self.held.bytes.capacity() > 2 * held {
            self.held.bytes.shrink_to(held);
        }
        Ok(true)
    }

    fn write(&mut self, view: View<'_>, shard: Shard, _: usize) -> Result<Written> {
        let changes = self.take()?;
        let outcome = with_keyed(view, self.model, None, |keyed| keyed.apply(shard, &changes))?;
        Ok(Written::of::<Applied>((outcome, None)))
    }
}
