//! PostgreSQL tables, with a partition per day.
//!
//! A draft is one transaction. A rendered day is deleted and copied in again. A stored table's segment is compared
//! with the rows that the table really has, and only the difference is written. Either can be repeated harmlessly.

mod binary;
mod catalog;
mod draft;
mod server;

use anyhow::{Result, ensure};
use tokio_postgres::Client;

use self::catalog::Catalog;
pub use self::server::Server;
use super::{Draft, Sink, Surroundings};
use crate::error::{Outage, outage_if};
use crate::failpoint::failpoint;
use crate::store::block_on;
use crate::table::{Generation, Partition, Segment, Table};

/// Codes for a server that is starting, stopping, overloaded, read-only after a failover, or busy with other locks.
const PASSING_CODES: [&str; 8] = ["08", "57P0", "53300", "40001", "40P01", "55P03", "25006", "57014"];

pub struct Postgres {
    server: Server,
    schema: String,
    surroundings: Surroundings,
    /// A connection with no open transaction.
    idle: std::sync::Mutex<Option<Client>>,
}

/// Waits for work on the server. Its error says whether it is an outage.
fn request<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(work).map_err(|error| {
        let text = format!("{error:#}");
        let is_passing = |error: &tokio_postgres::Error| match error.code() {
            Some(state) => PASSING_CODES.iter().any(|code| state.code().starts_with(code)),
            None => {
                let is_io = std::error::Error::source(error).is_some_and(|cause| cause.is::<std::io::Error>());
                error.is_closed() || (is_io && !text.contains("SSL routines"))
            }
        };
        outage_if(error.is::<Outage>() || error.downcast_ref().is_some_and(is_passing), text.clone())
    })
}

impl Postgres {
    pub fn new(server: &Server, schema: &str, surroundings: Surroundings) -> Self {
        Self { server: server.clone(), schema: schema.to_owned(), surroundings, idle: None.into() }
    }

    /// A connection in a new transaction. Dropping it rolls that back.
    async fn transaction(&self) -> Result<Client> {
        // The server's and the role's defaults must change nothing here.
        const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL DateStyle = ISO; SET LOCAL lock_timeout = '60s'; \
                             SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '1h'";
        let idle = self.idle.lock().expect("no holder panics").take();
        if let Some(client) = idle
            && client.batch_execute(BEGIN).await.is_ok()
        {
            return Ok(client);
        }
        let client = self.server.connect().await?;
        client.batch_execute(BEGIN).await?;
        Ok(client)
    }

    async fn commit(&self, client: Client) -> Result<()> {
        client.batch_execute("COMMIT").await?;
        *self.idle.lock().expect("no holder panics") = Some(client);
        Ok(())
    }

    fn catalog<'a>(&'a self, client: &'a Client) -> Catalog<'a> {
        Catalog { client, schema: &self.schema }
    }

    fn with_catalog<T>(&self, work: impl AsyncFnOnce(Catalog<'_>) -> Result<T>) -> Result<T> {
        request(async {
            let client = self.transaction().await?;
            let result = work(self.catalog(&client)).await?;
            self.commit(client).await.map(|()| result)
        })
    }
}

impl Sink for Postgres {
    fn check(&self, tables: &[Table]) -> Result<()> {
        request(async {
            let client = self.transaction().await?;
            let encoding: String = client.query_typed_one("SHOW server_encoding", &[]).await?.get(0);
            ensure!(
                ["UTF8", "SQL_ASCII"].contains(&&*encoding),
                "the database's encoding, {encoding}, cannot hold all text; use UTF8"
            );
            for table in tables {
                self.catalog(&client).claim(table, &self.surroundings).await?;
            }
            Ok(client.batch_execute("ROLLBACK").await?)
        })
    }

    fn claim(&self, table: &Table) -> Result<String> {
        self.with_catalog(async |catalog| {
            let claim = catalog.claim(table, &self.surroundings).await?;
            Ok(failpoint("publish.stamp").map(|()| claim)?)
        })
    }

    fn partitions(&self, table: &Table) -> Result<Vec<Partition>> {
        self.with_catalog(async |catalog| Ok(catalog.leaves(table).await?.into_keys().collect()))
    }

    fn holds(&self, table: &Table, partition: Partition, segments: &[Segment]) -> Result<bool> {
        self.with_catalog(async |catalog| {
            let generation = catalog.generation(table, partition).await?;
            Ok(segments.iter().all(|segment| segment.generation <= generation)
                && catalog.leaves(table).await?.contains_key(&partition))
        })
    }

    fn begin(&self, generation: Generation) -> Result<Box<dyn Draft + '_>> {
        Ok(Box::new(request(draft::Transaction::begin(self, generation))?))
    }
}
