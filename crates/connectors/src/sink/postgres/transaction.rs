//! One transaction's rows: encoded on the workers, and copied in over one connection.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::Result;
use bytes::Bytes;
use dayroll_core::table::{Batch, Generation, PLACES, Partition, SegmentId, Table, cells, places_outside};
use dayroll_core::value::{Type, Value};
use dayroll_io::{clock::Uptime, failpoint::failpoint};
use futures::{SinkExt, TryStreamExt};
use tokio_postgres::Client;
use tokio_postgres::types::Type as Sql;

use super::Postgres;
use super::binary::{COPY_HEADER, COPY_TRAILER, put_bytes, put_cell, put_value, quote};
use super::catalog::ROW_ID;
use crate::sink::{Change, SegmentWriter, SinkTransaction};

/// Small enough for the server to be busy with one while the workers encode the next.
const COPY_BYTES: usize = 4 << 20;
const DIGEST_BITS: u32 = 80;

pub struct Transaction<'a> {
    sink: &'a Postgres,
    client: Client,
    generation: Generation,
    began: Uptime,
    leaves: tokio::sync::Mutex<Leaves>,
}

#[derive(Default)]
struct Leaves {
    by_table: HashMap<String, BTreeMap<Partition, String>>,
    /// Those whose old rows this transaction has deleted, or that had none.
    emptied: HashSet<String>,
}

fn between(places: &Range<u64>) -> String {
    let [from, to] = [places.start, places.end].map(|place| u128::from(place) << DIGEST_BITS);
    format!("({ROW_ID} >= '{from:032x}' AND {ROW_ID} < '{to:032x}')")
}

impl<'a> Transaction<'a> {
    pub async fn begin(sink: &'a Postgres, generation: Generation) -> Result<Self> {
        let client = sink.transaction().await?;
        sink.catalog(&client).lock().await?;
        Ok(Self { sink, client, generation, began: Uptime::now(), leaves: Default::default() })
    }

    /// As a COPY, the server tells of rows as it deletes them, so a large delete is not silent.
    async fn delete(&self, leaf: &str, condition: &str) -> Result<()> {
        let sql = format!("COPY (DELETE FROM {leaf} WHERE {condition} RETURNING 0) TO STDOUT");
        Ok(self.client.copy_out(&sql).await?.try_for_each(|_| std::future::ready(Ok(()))).await?)
    }

    /// The partition's table, emptied once if it is to be written whole, and whether it started out so.
    async fn leaf(&self, table: &Table, partition: Partition, create: bool) -> Result<Option<(String, bool)>> {
        let Leaves { by_table, emptied } = &mut *self.leaves.lock().await;
        if !by_table.contains_key(&table.name) {
            self.sink.catalog(&self.client).check_epoch(table).await?;
            by_table.insert(table.name.clone(), self.sink.catalog(&self.client).leaves(table).await?);
        }
        let leaves = by_table.get_mut(&table.name).expect("it was just read");
        if create && !leaves.contains_key(&partition) {
            // Apart from the rows, since a transaction that creates thousands of tables runs out of locks.
            let other = self.sink.transaction().await?;
            let leaf = self.sink.catalog(&other).add_leaf(table, partition).await?;
            other.batch_execute("SET LOCAL synchronous_commit = off").await?;
            self.sink.commit(other).await?;
            emptied.insert(leaf.clone());
            leaves.insert(partition, leaf);
        }
        let Some(leaf) = leaves.get(&partition) else { return Ok(None) };
        if !table.is_stored() && emptied.insert(leaf.clone()) {
            self.delete(leaf, "true").await?;
        }
        Ok(Some((leaf.clone(), emptied.contains(leaf))))
    }

    async fn row_ids(&self, leaf: &str, places: &Range<u64>) -> Result<HashSet<u128>> {
        let sql = format!("SELECT uuid_send({ROW_ID}) FROM {leaf} WHERE {}", between(places));
        let rows = self.client.query_typed_raw(&sql, [] as [(i32, Sql); 0]).await?;
        let ids = rows.map_ok(|row| u128::from_be_bytes(row.get::<_, &[u8]>(0).try_into().expect("a uuid")));
        Ok(ids.try_collect().await?)
    }

    /// Deletes the rows that no segment has. Returns the partition's table if it is to go.
    async fn complete(&self, Change { table, partition, segments }: &Change<'_>) -> Result<Option<String>> {
        let leaf = self.leaf(table, *partition, segments.is_some()).await?;
        if let Some((leaf, false)) = &leaf {
            let gaps = segments.as_ref().map_or(vec![PLACES], |segments| places_outside(segments.iter()));
            let gaps: String = gaps.iter().map(|gap| between(gap) + " OR ").collect();
            self.delete(leaf, &format!("{gaps}{ROW_ID} IS NULL")).await?;
        }
        self.sink.catalog(&self.client).record(table, *partition, segments.as_ref().map(|_| self.generation)).await?;
        Ok(leaf.filter(|_| segments.is_none() && *partition != Partition::Whole).map(|(leaf, _)| leaf))
    }
}

impl SinkTransaction for Transaction<'_> {
    fn create(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<Box<dyn SegmentWriter + '_>> {
        self.sink.request(async {
            let (leaf, is_empty) = self.leaf(table, partition, true).await?.expect("it was created");
            let unseen = if is_empty { HashSet::new() } else { self.row_ids(&leaf, &segment.places()).await? };
            let mut names: Vec<String> = table.all_fields().map(|field| quote(&field.name)).collect();
            names.extend(table.is_stored().then(|| ROW_ID.to_owned()));
            let copy = format!("COPY {leaf} ({}) FROM STDIN (FORMAT binary)", names.join(", "));
            let (table, columns) = (table.clone(), names.len() as i16);
            Ok(Box::new(Rows { transaction: self, table, partition, leaf, copy, columns, unseen: unseen.into() }) as _)
        })
    }

    fn commit(self: Box<Self>, changes: &[Change<'_>]) -> Result<()> {
        let (sink, mut unwanted) = (self.sink, Vec::new());
        for change in changes {
            unwanted.extend(sink.request(self.complete(change))?);
        }
        // Deferred constraints and synchronous standbys take time in proportion to what was written.
        sink.request_under(&sink.context.deadline.longer_by(self.began.elapsed()), async {
            failpoint("publish.commit")?;
            self.client.batch_execute("COMMIT").await?;
            failpoint("publish.committed")?;
            // They are empty now. Dropping one locks its table, so with a reader in the way it is left for next time.
            for leaf in unwanted {
                let sql = format!("SET LOCAL lock_timeout = '200ms'; DROP TABLE {leaf}");
                if self.client.batch_execute(&sql).await.is_err() {
                    break;
                }
            }
            Ok(())
        })
    }
}

struct Rows<'a> {
    transaction: &'a Transaction<'a>,
    table: Table,
    partition: Partition,
    leaf: String,
    copy: String,
    columns: i16,
    /// The ids of the segment's old rows that no new row has matched.
    unseen: Mutex<HashSet<u128>>,
}

impl Rows<'_> {
    fn send(&self, mut rows: Vec<u8>) -> Result<()> {
        if rows.len() == COPY_HEADER.len() {
            return Ok(());
        }
        failpoint("publish.write")?;
        rows.extend_from_slice(COPY_TRAILER);
        self.transaction.sink.request(async {
            let mut sink = std::pin::pin!(self.transaction.client.copy_in(&self.copy).await?);
            sink.send(Bytes::from(rows)).await?;
            Ok(sink.finish().await.map(drop)?)
        })
    }
}

impl SegmentWriter for Rows<'_> {
    fn write(&self, batch: &Batch) -> Result<()> {
        let (mut columns, mut ids, mut out) =
            (cells::readers(&self.table.fields, batch), batch.ids.iter(), COPY_HEADER.to_vec());
        for _ in 0..batch.rows {
            let start = out.len();
            out.extend_from_slice(&self.columns.to_be_bytes());
            columns.iter_mut().for_each(|column| put_cell(&mut out, column.next_cell()));
            if self.table.partition_column.is_some() {
                put_value(&mut out, Type::Date, &self.partition.day().map_or(Value::Null, Value::Date));
            }
            if let Some(id) = ids.next() {
                let place = u64::from_be_bytes(*id.first_chunk().expect("an id starts with a place"));
                let digest = xxhash_rust::xxh3::xxh3_128_with_seed(&out[start..], xxhash_rust::xxh3::xxh3_64(id));
                let id = u128::from(place) << DIGEST_BITS | digest >> (128 - DIGEST_BITS);
                put_bytes(&mut out, &id.to_be_bytes());
                if self.unseen.lock().expect("no holder panics").remove(&id) {
                    out.truncate(start);
                }
            }
            if out.len() >= COPY_BYTES {
                self.send(std::mem::replace(&mut out, COPY_HEADER.to_vec()))?;
            }
        }
        self.send(out)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let unseen = self.unseen.into_inner().expect("no holder panics");
        let ids: Vec<String> = unseen.into_iter().map(|id| format!("{id:032x}")).collect();
        let sql = format!("DELETE FROM {} WHERE {ROW_ID} = ANY ($1::uuid[])", self.leaf);
        let Transaction { sink, client, .. } = self.transaction;
        let delete =
            async |ids: &[String]| Ok(client.execute_typed(&sql, &[(&ids, Sql::TEXT_ARRAY)]).await.map(drop)?);
        ids.chunks(50_000).try_for_each(|ids| sink.request(delete(ids)))
    }
}
