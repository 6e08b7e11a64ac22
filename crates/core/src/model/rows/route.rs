//! Turns records into appended rows by partition, and changes by the shard that owns their key.

use std::collections::BTreeMap;

use super::erasure::RowFilter;
use super::{Input, RowModel, Strategy};
use crate::cache::vec_with_capacity;
use crate::calendar::Instant;
use crate::expr::{Expr, passes};
use crate::model::Counts;
use crate::model::key::{check_length, hash_of_cells, shard_of};
use crate::model::keyed::change::{Change, Changes, Kind};
use crate::record::{Meaning, NEEDS_UNAVAILABLE, Record, is_blank};
use crate::short::has_nul;
use crate::table::Partition;
use crate::table::row::{self, Rows};
use crate::value::Value;

/// What came of one chunk for one model.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Routed {
    #[serde(skip)]
    pub shards: Vec<Changes>,
    #[serde(skip)]
    pub appended: BTreeMap<Partition, Rows>,
    pub counts: Counts,
    /// A rejected row of a dump had no readable key, so the dump cannot say which keys are gone.
    pub has_unknown_keys: bool,
}

/// What one input makes of the record at hand.
#[derive(Default)]
struct StagedChange {
    kind: Option<Kind>,
    has_no_key: bool,
    key: Vec<u8>,
    /// For a keyed input, the version's cell comes first.
    row: Vec<u8>,
}

/// Routes one chunk's records through the inputs that read its source.
pub struct Router<'a> {
    model: &'a RowModel,
    /// The inputs that read this source, with their indexes.
    inputs: Vec<(u8, &'a Input, StagedChange)>,
    erased: RowFilter<'a>,
    routed: Routed,
}

impl<'a> Router<'a> {
    /// For a chunk of so many bytes, from the source with that index.
    pub fn new(model: &'a RowModel, (source, bytes): (usize, usize), erased: RowFilter<'a>, shards: usize) -> Self {
        let inputs = (0..).zip(&model.inputs).filter(|(_, input)| input.source == source);
        let share = if model.inputs.iter().any(Input::has_key) { bytes / shards * 2 / 3 } else { 0 };
        let shards = (0..shards).map(|_| Changes { bytes: vec_with_capacity(share), count: 0 }).collect();
        let routed = Routed { shards, appended: BTreeMap::new(), counts: Counts::default(), has_unknown_keys: false };
        let inputs = inputs.map(|(index, input)| (index, input, StagedChange::default())).collect();
        Self { model, inputs, erased, routed }
    }

    /// Of a record with an erased value only its deletes count, since the key's rows may be those of others.
    pub fn filter_erased(&mut self, record: Record<'_>) {
        for (index, input, staged) in &mut self.inputs {
            let is_staged = stage(*index, input, record, staged).is_ok();
            staged.kind.take_if(|kind| !is_staged || *kind != Kind::Delete);
        }
        self.push_staged(record);
    }

    /// Counts a reject. `record` holds what could be decoded of it.
    pub fn reject(&mut self, record: Record<'_>) {
        self.routed.counts.read += 1;
        self.routed.counts.rejected += 1;
        if !self.model.history().is_some_and(|history| history.reads_dumps()) {
            return;
        }
        let (index, input, staged) = &mut self.inputs[0];
        if write_key(*index, input, record, &mut staged.key) != Ok(0) {
            self.routed.has_unknown_keys = true;
        } else if self.erased.find_key(&staged.key).is_none() {
            push(&mut self.routed.shards, (input, &staged.key), Kind::Present, record, row::NULL);
        }
    }

    /// An error is the reason why the record is a reject; then no input has it.
    pub fn route(&mut self, record: Record<'_>) -> Result<(), String> {
        for (index, input, staged) in &mut self.inputs {
            if let Err(why) = stage(*index, input, record, staged) {
                self.reject(record);
                return Err(why);
            }
        }
        self.push_staged(record);
        Ok(())
    }

    #[inline]
    fn push_staged(&mut self, record: Record<'_>) {
        for (_, input, StagedChange { kind, key, row, .. }) in &mut self.inputs {
            kind.take_if(|_| self.erased.catches(input, key, row));
            match (&*kind, &input.strategy) {
                (None, _) => {}
                (Some(_), Strategy::Append) => {
                    self.routed.appended.entry(self.model.partitioner.of(row)).or_default().push(row)
                }
                (Some(kind), _) => push(&mut self.routed.shards, (input, key), *kind, record, row),
            }
        }
        let counts = &mut self.routed.counts;
        counts.read += 1;
        if self.inputs.iter().any(|(_, _, staged)| staged.kind.is_some()) {
            counts.applied += 1;
        } else if self.inputs.iter().any(|(_, _, staged)| staged.has_no_key) {
            counts.no_key += 1;
        } else {
            counts.filtered += 1;
        }
    }

    /// All that was routed. A model that takes little of the chunk gives its room back.
    pub fn finish(mut self) -> Routed {
        let parts = self.routed.shards.iter_mut().map(|changes| &mut changes.bytes);
        parts.filter(|bytes| bytes.len() < bytes.capacity() / 3).for_each(Vec::shrink_to_fit);
        self.routed
    }
}

#[inline(always)]
fn push(shards: &mut [Changes], (input, key): (&Input, &[u8]), kind: Kind, record: Record<'_>, version_and_row: &[u8]) {
    // The other strategies have it as their version if they need it, and a zero takes less room.
    let time = if matches!(input.strategy, Strategy::History(_)) { record.time } else { Instant(0) };
    let change = Change { kind, position: record.position, time, version: &[], row: version_and_row };
    shards[shard_of(hash_of_cells(key), shards.len()).0].add(key, change);
}

/// Whether the record carried none of the columns that `expr` reads. Some but not all is an error: no earlier result fits.
fn is_unavailable(expr: &Expr, record: Record<'_>) -> Result<bool, String> {
    match record.unavailable.iter().filter(|column| expr.columns.contains(column)).count() {
        0 => Ok(false),
        count if count == expr.columns.len() => Ok(true),
        _ => Err(needs_unavailable(expr)),
    }
}

fn needs_unavailable(expr: &Expr) -> String {
    format!("{}: {NEEDS_UNAVAILABLE}", expr.sql)
}

/// A part of the key that a delete does not carry. Null is a key value only where it shows the rest of its row too.
fn lacking_part<'a>(input: &'a Input, record: Record<'_>) -> Option<&'a str> {
    let is_in_key = |column: usize| input.key.iter().any(|(_, part)| part.columns.contains(&column));
    let declared = &record.values[..record.values.len() - 1];
    let is_whole = || {
        record.unavailable.is_empty()
            && declared.iter().enumerate().any(|(at, value)| !is_in_key(at) && !is_blank(value))
    };
    let is_null = |part: &Expr| part.eval(record.values).is_ok_and(|value| value.is_null());
    let lacks = |part: &Expr| {
        part.columns.iter().any(|at| record.unavailable.contains(at))
            || (is_null(part) && (!is_whole() || input.key.iter().all(|(_, part)| is_null(part))))
    };
    input.key.iter().find(|(_, part)| lacks(part)).map(|(name, _)| name.as_str())
}

/// Returns whether the value is null.
#[inline(always)]
fn write_cell(expr: &Expr, record: Record<'_>, cells: &mut Vec<u8>) -> Result<bool, String> {
    match expr.as_column().map(|column| &record.values[column]) {
        Some(value) if !holds_nul(value) => {
            row::put(cells, value);
            Ok(value.is_null())
        }
        _ => write_computed(expr, record.values, cells),
    }
}

#[inline(always)]
fn holds_nul(value: &Value<'_>) -> bool {
    matches!(value, Value::Text(text) if has_nul(text))
}

#[inline(never)]
fn write_computed(expr: &Expr, values: &[Value<'_>], cells: &mut Vec<u8>) -> Result<bool, String> {
    let value = expr.eval(values)?;
    if holds_nul(&value) {
        return Err(format!("{}: the text holds a NUL character, which warehouses cannot store", expr.sql));
    }
    row::put(cells, &value);
    Ok(value.is_null())
}

/// Returns how many of the key's parts are null.
#[inline(always)]
fn write_key(index: u8, input: &Input, record: Record<'_>, key: &mut Vec<u8>) -> Result<usize, String> {
    key.clear();
    key.push(index);
    let mut nulls = 0;
    for (_, part) in &input.key {
        nulls += usize::from(write_cell(part, record, key)?);
    }
    check_length(&key[1..], input.key.len())?;
    Ok(nulls)
}

fn stage(index: u8, input: &Input, record: Record<'_>, staged: &mut StagedChange) -> Result<(), String> {
    (staged.kind, staged.has_no_key) = (None, false);
    staged.row.clear();
    let takes_deletes = !matches!(input.strategy, Strategy::Append | Strategy::Aggregate(_));
    let is_delete = matches!(record.meaning, Meaning::Delete | Meaning::Tombstone);
    if !record.unavailable.is_empty() && !is_delete {
        for needed in input.deciding() {
            if is_unavailable(needed, record)? {
                return Err(needs_unavailable(needed));
            }
        }
    }
    let kind = match record.meaning {
        Meaning::Nothing => return Ok(()),
        _ if is_delete && !takes_deletes => return Ok(()),
        // The delete before it has done the work, or is a reject.
        Meaning::Tombstone if lacking_part(input, record).is_some() => return Ok(()),
        Meaning::Delete if let Some(part) = lacking_part(input, record) => {
            return Err(format!(
                "the delete lacks {part}, a part of the key; it must be in Kafka's key or, with REPLICA IDENTITY FULL, \
                 in Debezium's `before`. If the table has that, set the source's replica_identity = \"full\" and replay"
            ));
        }
        // It may carry the key alone, so `where` cannot judge it.
        Meaning::Delete | Meaning::Tombstone => Kind::Delete,
        _ if !passes(input.filter.as_ref(), record.values)? => return Ok(()),
        _ if input.delete_when.as_ref().map_or(Ok(false), |condition| condition.holds(record.values))? => Kind::Delete,
        Meaning::Insert => Kind::Insert,
        Meaning::Row => Kind::Upsert,
    };
    for ((_, part), list) in input.key.iter().zip(&input.non_keys).filter(|(_, list)| !list.is_empty()) {
        if list.contains(&part.eval(record.values)?) || record.words.iter().any(|at| part.as_column() == Some(*at)) {
            staged.has_no_key = true;
            return Ok(());
        }
    }
    if !matches!(input.strategy, Strategy::Append) {
        write_key(index, input, record, &mut staged.key)?;
        match &input.version {
            // A zero in place of the version would make the delete older than the row.
            Some(version) if is_delete && is_unavailable(version, record) != Ok(false) => {
                staged.row.extend_from_slice(row::NULL)
            }
            Some(version) if write_cell(version, record, &mut staged.row)? && !is_delete => {
                return Err(format!("{} is null, so the record cannot be put in order", version.sql));
            }
            Some(_) => {}
            None => row::put(&mut staged.row, &Value::Time(record.time)),
        }
    }
    for cell in input.cells.iter().filter(|_| kind != Kind::Delete) {
        match cell {
            Some(expr) if record.unavailable.is_empty() || !is_unavailable(expr, record)? => {
                _ = write_cell(expr, record, &mut staged.row)?
            }
            Some(_) if input.knows_last_row() => staged.row.extend_from_slice(row::UNAVAILABLE),
            Some(expr) if !matches!(input.strategy, Strategy::Append) => return Err(needs_unavailable(expr)),
            _ => staged.row.extend_from_slice(row::NULL),
        }
    }
    staged.kind = Some(kind);
    Ok(())
}
