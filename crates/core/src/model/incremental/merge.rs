//! `merge`: one row per key. The highest version wins, then the later position.

use std::borrow::Cow;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::model::keyed::change::{Change, Context, Effects, KeyBatch, Kind};
use crate::{record::position::RecordPosition, table::row};

/// The settings of an input with `strategy = "merge"`.
pub struct Merge {
    /// The cells that hold their first value.
    pub keep: Vec<usize>,
    pub ordering: MergeOrder,
}

/// What decides which of a key's records is the newer.
#[derive(Clone, Copy, PartialEq)]
pub enum MergeOrder {
    Version,
    /// Debezium: position decides. Only between partitions, whose offsets say nothing, does the time.
    Log,
    /// Debezium with a `version`. Deletes and inserts still follow the log, since a delete may carry no version.
    VersionInLog,
}

#[derive(Clone, Serialize, Deserialize)]
struct Versioned<'a> {
    #[serde(borrow, with = "serde_bytes")]
    version: &'a [u8],
    position: RecordPosition,
    /// Empty for a delete, which stays so that an older update cannot undo it.
    #[serde(borrow, with = "serde_bytes")]
    row: Cow<'a, [u8]>,
}

#[derive(Default, Serialize, Deserialize)]
struct State<'a> {
    #[serde(borrow)]
    newest: Option<Versioned<'a>>,
    /// Only with `keep`.
    #[serde(borrow)]
    first: Option<Versioned<'a>>,
}

impl Merge {
    fn is_after(&self, change: &Change<'_>, other: &Versioned<'_>, context: &Context<'_>) -> bool {
        let by_position = context.order.compare(change.position, other.position);
        let follows_log = match self.ordering {
            MergeOrder::Version => false,
            MergeOrder::Log => true,
            MergeOrder::VersionInLog => matches!(change.kind, Kind::Delete | Kind::Insert),
        };
        if follows_log && change.position.shares_log_with(other.position) {
            return by_position.is_gt();
        }
        row::compare(change.version, other.version).then(by_position).is_gt()
    }

    fn table_row(&self, state: &State<'_>) -> Option<Vec<u8>> {
        let newest = state.newest.as_ref().filter(|newest| !newest.row.is_empty())?;
        Some(match &state.first {
            Some(first) => row::patch(&newest.row, &first.row, |index, _| self.keep.contains(&index)),
            None => newest.row.to_vec(),
        })
    }

    pub(crate) fn apply(&self, batch: KeyBatch<'_>, effects: &mut Effects) -> Result<Vec<u8>> {
        let KeyBatch { stored, changes, context, partitioner, .. } = batch;
        let mut state: State<'_> = codec::decode_or_default(stored)?;
        let old = self.table_row(&state);
        for change in changes {
            let earlier = state.newest.as_ref();
            let filled = row::fill_unavailable(change.row, earlier.map_or(&[], |earlier| &earlier.row));
            let mut record = Versioned { version: change.version, position: change.position, row: filled };
            if !self.keep.is_empty()
                && change.kind != Kind::Delete
                && state.first.as_ref().is_none_or(|first| !self.is_after(change, first, context))
            {
                state.first = Some(record.clone());
            }
            if earlier.is_some_and(|earlier| !self.is_after(change, earlier, context)) {
                continue;
            }
            let is_held = self.ordering == MergeOrder::Log || change.kind == Kind::Delete;
            if let Some(earlier) =
                earlier.filter(|earlier| is_held && row::compare(change.version, earlier.version).is_le())
            {
                record.version = earlier.version;
            }
            if change.kind == Kind::Delete && self.ordering != MergeOrder::Version {
                state.first = None;
            }
            state.newest = Some(record);
        }
        effects.replace_only_row(partitioner, old.as_deref(), self.table_row(&state).as_deref());
        Ok(codec::encode(&state))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Instant;
    use crate::record::position::{Order, Origin};
    use crate::value::Value;

    /// The state after one more record. Its row is its line, and a delete has none.
    fn apply(keep: &[usize], stored: Option<&[u8]>, kind: Kind, line: i64, version: i64) -> Vec<u8> {
        let [version, row] = [version, line].map(|cell| row::encode(&[Value::Int(cell)]));
        let row = if kind == Kind::Delete { &[] } else { &row[..] };
        let position = RecordPosition { origin: Origin::file(3), index: line };
        let changes = [Change { kind, position, time: Instant(0), version: &version, row }];
        let context = Context { order: &Order::default(), dumps: &[], newest_dump: None, watched: &[] };
        let merge = Merge { keep: keep.to_vec(), ordering: MergeOrder::Version };
        merge.apply(KeyBatch::of(stored, &changes, &context), &mut Effects::default()).unwrap()
    }

    #[test]
    fn the_stored_form_never_changes() {
        let first = apply(&[], None, Kind::Upsert, 1, 7);
        assert_eq!(first, [1, 1, 2, 18, 14, 3, 2, 2, 18, 2, 0]);
        assert_eq!(apply(&[], Some(&first), Kind::Delete, 2, 8), [1, 1, 2, 18, 16, 3, 4, 0, 0]);

        let first = apply(&[0], None, Kind::Upsert, 1, 7);
        let both = apply(&[0], Some(&first), Kind::Upsert, 2, 8);
        assert_eq!(both, [1, 1, 2, 18, 16, 3, 4, 2, 18, 4, 1, 2, 18, 14, 3, 2, 2, 18, 2]);
    }
}
