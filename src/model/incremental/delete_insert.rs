//! `delete+insert`: per key, all the records of its highest version, however they are batched.

use std::cmp::Ordering;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::compare_versions;
use crate::codec;
use crate::model::position::RecordPosition;
use crate::model::rows::Partitioner;
use crate::model::rows::change::{Change, Context, Effects, Kind};
use crate::table::Partition;

/// The rows themselves are in the table alone.
#[derive(Default, Serialize, Deserialize)]
struct State<'a> {
    #[serde(borrow, with = "serde_bytes")]
    version: &'a [u8],
    /// The last delete of this version. It removes the version's records before it, and not those after.
    deleted_at: Option<RecordPosition>,
    rows: Vec<(RecordPosition, Partition)>,
}

fn row_id(position: RecordPosition) -> Vec<u8> {
    [&position.origin.number().to_be_bytes()[..], &position.index.to_be_bytes()].concat()
}

pub fn apply(
    stored: Option<&[u8]>,
    changes: &[Change<'_>],
    context: &Context<'_>,
    partitioner: Partitioner,
    effects: &mut Effects,
) -> Result<Vec<u8>> {
    let mut state: State<'_> = codec::decode_or_default(stored)?;
    let old_version = state.version;
    for change in changes {
        if compare_versions(change.version, state.version).is_gt() || crate::table::row::value(state.version).is_null()
        {
            (state.version, state.deleted_at) = (change.version, None);
        }
        let is_last_delete = change.kind == Kind::Delete
            && state.deleted_at.is_none_or(|last| context.order.compare(change.position, last).is_gt());
        if is_last_delete && compare_versions(change.version, state.version) == Ordering::Equal {
            state.deleted_at = Some(change.position);
        }
    }
    let (version, deleted_at) = (state.version, state.deleted_at);
    let survives = |its_version: &[u8], position| {
        its_version == version && deleted_at.is_none_or(|last| context.order.compare(position, last).is_gt())
    };
    for (position, partition) in state.rows.extract_if(.., |(position, _)| !survives(old_version, *position)) {
        effects.edit(0, partition, &row_id(position), None, true);
    }
    for change in
        changes.iter().filter(|change| change.kind != Kind::Delete && survives(change.version, change.position))
    {
        let partition = partitioner.of(change.row);
        effects.edit(0, partition, &row_id(change.position), Some(change.row), false);
        state.rows.push((change.position, partition));
    }
    Ok(codec::encode(&state))
}
