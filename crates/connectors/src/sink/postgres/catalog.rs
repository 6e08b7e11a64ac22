//! Creates and inspects tables and their partitions, and keeps the record of who wrote them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use dayroll_core::table::{Epoch, Generation, Partition, Table};
use tokio_postgres::types::{ToSql, Type as Sql};
use tokio_postgres::{Client, Row};

use super::binary::{quote, type_name};
use crate::sink::{SinkContext, check_version, new_token};

/// Of a stored table: the row's place, then a digest of its key and content.
pub const ROW_ID: &str = "_dayroll_row";
/// A row for each table with its stamp, and one for each partition with its generation.
const RECORD: &str = "_dayroll";
const FORMAT_VERSION: u32 = 1;

pub struct Catalog<'a> {
    pub client: &'a Client,
    pub schema: &'a str,
    pub context: &'a SinkContext,
}

/// A table that exists.
struct Found {
    /// Name to type.
    columns: BTreeMap<String, String>,
    partition_key: Option<String>,
}

impl Catalog<'_> {
    /// Leaves no prepared statement behind, which a pooler would trip on.
    async fn query(&self, sql: &str, texts: &[&str]) -> Result<Vec<Row>> {
        let parameters: Vec<_> = texts.iter().map(|text| (text as &(dyn ToSql + Sync), Sql::TEXT)).collect();
        Ok(self.client.query_typed(sql, &parameters).await?)
    }

    pub fn name(&self, table: &str) -> String {
        format!("{}.{}", quote(self.schema), quote(table))
    }

    async fn find(&self, table: &str) -> Result<Option<Found>> {
        let sql = "SELECT attname::text, format_type(atttypid, atttypmod), \
                   EXISTS (SELECT FROM pg_partitioned_table \
                           WHERE partrelid = attrelid AND partstrat = 'l' AND partattrs[0] = attnum) \
                   FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let rows = self.query(sql, &[&self.name(table)]).await?;
        let partition_key = rows.iter().find(|row| row.get(2)).map(|row| row.get(0));
        let columns = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        Ok((!rows.is_empty()).then_some(Found { columns, partition_key }))
    }

    /// Asks before creating, since IF NOT EXISTS needs the privilege even where there is nothing to do.
    async fn prepare_schema(&self) -> Result<()> {
        if self.find(RECORD).await?.is_some() {
            return Ok(());
        }
        self.query("SELECT FROM pg_advisory_xact_lock(hashtext('dayroll'), hashtext($1))", &[self.schema]).await?;
        if self.query("SELECT FROM pg_namespace WHERE nspname = $1", &[self.schema]).await?.is_empty() {
            self.client.batch_execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(self.schema))).await?;
        }
        let columns =
            "table_name text, partition text, version int, state_id text, claim text, epoch bigint, generation bigint";
        let record = self.name(RECORD);
        let sql = format!("CREATE TABLE IF NOT EXISTS {record} ({columns}, PRIMARY KEY (table_name, partition))");
        Ok(self.client.batch_execute(&sql).await?)
    }

    /// Within a transaction. Creates the table or its missing columns, and returns its claim.
    pub async fn claim(&self, table: &Table) -> Result<String> {
        self.prepare_schema().await?;
        let (name, record) = (self.name(&table.name), self.name(RECORD));
        let sql = format!("SELECT version, state_id, claim FROM {record} WHERE table_name = $1 AND partition = ''");
        let (stamp, found) = (self.query(&sql, &[&table.name]).await?.pop(), self.find(&table.name).await?);
        let mut is_own = false;
        if let Some(found) = &found {
            let (title, owner) = (format!("table {name}"), stamp.as_ref().map(|stamp| stamp.get::<_, &str>(1)));
            check_version(&title, stamp.as_ref().map_or(0, |stamp| stamp.get::<_, i32>(0) as u32), FORMAT_VERSION)?;
            let has_data = owner != Some(&self.context.state_id)
                && !self.query(&format!("SELECT FROM {name} LIMIT 1"), &[]).await?.is_empty();
            is_own = self.context.owns(&title, owner, || Ok(has_data))?;
            fits(table, found).map_err(|why| {
                anyhow!("{title}: {why}\n  Drop or rename it, and dayroll writes it again from its state.")
            })?;
        }
        self.add_columns(table, found.as_ref()).await?;
        self.add_replica_identity(&name, found.is_none()).await?;
        if let Some(stamp) = stamp.filter(|_| is_own) {
            return self.raise_epoch(table).await.map(|()| stamp.get(2));
        }
        let (claim, epoch) = (new_token(), self.context.epoch());
        self.query(&format!("DELETE FROM {record} WHERE table_name = $1"), &[&table.name]).await?;
        let sql = format!(
            "INSERT INTO {record} (table_name, partition, version, state_id, claim, epoch) VALUES ($1, '', {FORMAT_VERSION}, $2, $3, {epoch})"
        );
        self.query(&sql, &[&table.name, &self.context.state_id, &claim]).await.map(|_| claim.clone())
    }

    /// Takes the advisory lock that every transaction of this state holds. Unless a later owner has been here, whoever has it
    /// is ended first: a former owner that is paused, or a backend that never learnt that its connection was given up.
    pub async fn lock(&self) -> Result<()> {
        let key = xxhash_rust::xxh3::xxh3_64(format!("{} {}", self.schema, self.context.state_id).as_bytes()) >> 1;
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks \
             WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = {key} \
             AND NOT EXISTS (SELECT FROM {} WHERE state_id = $1 AND epoch > {})",
            self.name(RECORD),
            self.context.epoch()
        );
        self.query(&sql, &[&self.context.state_id]).await?;
        Ok(self.client.batch_execute(&format!("SELECT pg_advisory_xact_lock({key})")).await?)
    }

    /// Fails if the table has seen a later owner. Otherwise says whether it has yet to see this one.
    pub async fn check_epoch(&self, table: &Table) -> Result<bool> {
        let sql = format!("SELECT epoch FROM {} WHERE table_name = $1 AND partition = ''", self.name(RECORD));
        let seen = self.query(&sql, &[&table.name]).await?.first().map_or(0, |row| row.get::<_, i64>(0) as u64);
        self.context.is_newer_than(Epoch(seen))
    }

    async fn raise_epoch(&self, table: &Table) -> Result<()> {
        if !self.check_epoch(table).await? {
            return Ok(());
        }
        self.lock().await?;
        let (record, epoch) = (self.name(RECORD), self.context.epoch());
        let sql =
            format!("UPDATE {record} SET epoch = greatest(epoch, {epoch}) WHERE table_name = $1 AND partition = ''");
        self.query(&sql, &[&table.name]).await.map(drop)
    }

    async fn add_columns(&self, table: &Table, found: Option<&Found>) -> Result<()> {
        let all = table.all_fields().map(|field| (type_name(&field), field.name));
        let all = all.chain(table.is_stored().then(|| ("uuid".to_owned(), ROW_ID.to_owned())));
        let is_missing = |column: &str| found.is_none_or(|found| !found.columns.contains_key(column));
        let missing: Vec<_> = all.filter(|(_, column)| is_missing(column)).collect();
        let columns: Vec<_> = missing.iter().map(|(of, column)| format!("{} {of}", quote(column))).collect();
        let (name, list) = (self.name(&table.name), columns.join(", "));
        let mut sql = match (found, &table.partition_column) {
            (Some(_), _) => columns.iter().map(|column| format!("ALTER TABLE {name} ADD {column};")).collect(),
            (None, Some(by)) => format!("CREATE TABLE {name} ({list}) PARTITION BY LIST ({});", quote(by)),
            (None, None) => format!("CREATE TABLE {name} ({list});"),
        };
        if missing.iter().any(|(_, column)| column == ROW_ID) {
            sql += &format!("CREATE INDEX ON {name} ({ROW_ID})");
        }
        Ok(self.client.batch_execute(&sql).await?)
    }

    /// A table that a publication has refuses DELETE without one, and a partition does not inherit it. Setting it waits
    /// for readers and takes the table's owner, so a table that is not new gets it only once it is published.
    async fn add_replica_identity(&self, name: &str, is_new: bool) -> Result<()> {
        let sql = format!(
            "WITH tree AS (SELECT class.oid, nspname, relname, relreplident \
                           FROM pg_class class JOIN pg_namespace ON pg_namespace.oid = relnamespace \
                           WHERE class.oid IN (SELECT $1::regclass::oid \
                                               UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = $1::regclass)), \
             lacking AS (SELECT * FROM tree WHERE relreplident <> 'f' AND NOT EXISTS ( \
                 SELECT FROM pg_index WHERE indrelid = tree.oid AND indimmediate \
                 AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END)) \
             SELECT format('%I.%I', nspname, relname) FROM lacking \
             WHERE {is_new} OR CASE WHEN EXISTS (SELECT FROM lacking) THEN EXISTS ( \
                 SELECT FROM pg_publication_tables JOIN pg_publication USING (pubname) \
                 JOIN tree ON (nspname, relname) = (schemaname, tablename) WHERE pubdelete) END"
        );
        for row in self.query(&sql, &[name]).await? {
            let sql = format!("ALTER TABLE {} REPLICA IDENTITY FULL", row.get::<_, &str>(0));
            let failed =
                || format!("table {name} needs a replica identity, for a publication; have its owner run {sql}");
            self.client.batch_execute(&sql).await.with_context(failed)?;
        }
        Ok(())
    }

    /// The server refuses a DELETE for a privilege or a publication before it looks for rows.
    pub async fn check_deletes(&self, table: &Table) -> Result<()> {
        let Some((_, leaf)) = self.leaves(table).await?.pop_last() else { return Ok(()) };
        let outcome = self.client.batch_execute(&format!("DELETE FROM {leaf} WHERE false")).await;
        outcome.with_context(|| format!("rows of table {} could not be replaced", self.name(&table.name)))
    }

    /// Each partition, with the SQL name of the table that holds it. Needs DateStyle ISO.
    pub async fn leaves(&self, table: &Table) -> Result<BTreeMap<Partition, String>> {
        if table.partition_column.is_none() {
            return Ok([(Partition::Whole, self.name(&table.name))].into());
        }
        let sql = "SELECT pg_get_expr(relpartbound, oid), format('%s.%I', relnamespace::regnamespace, relname) \
                   FROM pg_class JOIN pg_inherits ON inhrelid = oid WHERE inhparent = to_regclass($1)";
        let leaf =
            |row: &Row| match row.get::<_, Option<&str>>(0)?.strip_prefix("FOR VALUES IN (")?.strip_suffix(')')? {
                "NULL" => Some((Partition::Null, row.get(1))),
                day => Some((Partition::Day(day.trim_matches('\'').parse().ok()?), row.get(1))),
            };
        Ok(self.query(sql, &[&self.name(&table.name)]).await?.iter().filter_map(leaf).collect())
    }

    /// Attaching, unlike CREATE ... PARTITION OF, does not wait for the table's readers or make them wait.
    pub async fn add_leaf(&self, table: &Table, partition: Partition) -> Result<String> {
        let parent = self.name(&table.name);
        // With the table's oid, since partitions keep their names when their table is renamed.
        let oid: u32 = self.query("SELECT $1::regclass::oid", &[&parent]).await?[0].get(0);
        let stem = &table.name[..table.name.floor_char_boundary(44)];
        let leaf = self.name(&format!("{stem}_{}_{oid:x}", partition.to_string().replace('-', "")));
        let value = partition.day().map_or("NULL".to_owned(), |day| format!("'{day}'"));
        let sql = format!(
            "CREATE TABLE {leaf} (LIKE {parent} INCLUDING ALL EXCLUDING INDEXES); \
             ALTER TABLE {parent} ATTACH PARTITION {leaf} FOR VALUES IN ({value})"
        );
        self.client.batch_execute(&sql).await?;
        self.add_replica_identity(&leaf, true).await.map(|()| leaf)
    }

    pub async fn generation(&self, table: &Table, partition: Partition) -> Result<Generation> {
        let sql = format!("SELECT generation FROM {} WHERE table_name = $1 AND partition = $2", self.name(RECORD));
        let rows = self.query(&sql, &[&table.name, &partition.to_string()]).await?;
        Ok(rows.first().map_or(Generation::NONE, |row| Generation(row.get::<_, i64>(0) as u64)))
    }

    /// `None` for a partition that was removed.
    pub async fn record(&self, table: &Table, partition: Partition, generation: Option<Generation>) -> Result<()> {
        let record = self.name(RECORD);
        let sql = match generation {
            None => format!("DELETE FROM {record} WHERE table_name = $1 AND partition = $2"),
            Some(Generation(number)) => format!(
                "INSERT INTO {record} (table_name, partition, generation) VALUES ($1, $2, {number}) \
                 ON CONFLICT (table_name, partition) DO UPDATE SET generation = {number}"
            ),
        };
        self.query(&sql, &[&table.name, &partition.to_string()]).await.map(drop)
    }
}

fn fits(table: &Table, found: &Found) -> Result<()> {
    let wanted =
        table.partition_column.as_ref().map_or("no partitions".to_owned(), |by| format!("PARTITION BY LIST ({by})"));
    ensure!(found.partition_key == table.partition_column, "the model needs it to have {wanted}");
    for field in table.all_fields() {
        let (name, wanted) = (&field.name, type_name(&field));
        let found = found.columns.get(name).unwrap_or(&wanted);
        ensure!(*found == wanted, "its column {name} is of type {found}, and the model's is {wanted}");
    }
    Ok(())
}
