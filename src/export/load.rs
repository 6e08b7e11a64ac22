//! Statements that create a warehouse's table, and replace it or one partition of it from a Parquet sink.

use super::Warehouse;
use crate::sink::hive::{self, escape};
use crate::table::{Field, Partition, Table};

pub struct Load<'a> {
    pub warehouse: Warehouse,
    pub table: &'a Table,
    /// The sink's path, as the warehouse is to be given it.
    pub root: &'a str,
    /// `None` is the whole table.
    pub partition: Option<Partition>,
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

impl Load<'_> {
    fn name(&self, suffix: &str) -> String {
        self.warehouse.name(&format!("{}{suffix}", self.table.name))
    }

    fn partition_column(&self) -> Option<String> {
        self.table.partition_column.as_ref().map(|column| self.warehouse.name(column))
    }

    fn declare(&self, fields: impl Iterator<Item = Field>) -> String {
        let columns =
            fields.map(|field| format!("\n  {} {}", self.warehouse.name(&field.name), self.warehouse.type_of(&field)));
        format!("({}\n)", columns.collect::<Vec<_>>().join(","))
    }

    /// `layout` goes before the partition column's name, and `after` after it.
    fn create(&self, layout: &str, after: &str) -> String {
        let layout =
            self.partition_column().filter(|_| !layout.is_empty()).map(|column| format!(" {layout}{column}{after}"));
        format!(
            "CREATE TABLE IF NOT EXISTS {} {}{}",
            self.name(""),
            self.declare(self.table.all_fields()),
            layout.unwrap_or_default()
        )
    }

    /// Holds for the rows whose partition, given by `day`, is to be replaced.
    fn condition(&self, day: &str) -> String {
        match self.partition {
            Some(Partition::Day(chosen)) => format!("{day} = DATE '{chosen}'"),
            Some(_) => format!("{day} IS NULL"),
            None => "TRUE".to_owned(),
        }
    }

    fn replaced_rows(&self) -> String {
        self.condition(&self.partition_column().unwrap_or_default())
    }

    /// `day` works the partition out from a file's path. Going by the whole table's files, and not by one folder's,
    /// keeps the statement working for a day without rows.
    fn insert(&self, target: &str, cell: impl Fn(&Field) -> String, day: &str, from: &str) -> String {
        let names = list(self.table.all_fields().map(|field| self.warehouse.name(&field.name)));
        let cells = list(self.table.fields.iter().map(cell).chain(self.partition_column().map(|_| day.to_owned())));
        format!("INSERT INTO {target} ({names})\nSELECT {cells}\nFROM {from}\nWHERE {}", self.condition(day))
    }

    fn replace(&self, insert: String) -> [String; 4] {
        let delete = format!("DELETE FROM {} WHERE {}", self.name(""), self.replaced_rows());
        ["BEGIN TRANSACTION".to_owned(), delete, insert, "COMMIT".to_owned()]
    }

    /// The partition's folder, or the table's.
    fn own_folder(&self) -> String {
        self.partition
            .and_then(|partition| hive::partition_path(self.table, partition))
            .unwrap_or(escape(&self.table.name))
    }

    pub fn statements(&self) -> Vec<String> {
        let (warehouse, name) = (self.warehouse, self.name(""));
        let folder = format!("{}/{}", self.root, escape(&self.table.name));
        let files =
            warehouse.text(&format!("{folder}/{}*.parquet", if self.partition_column().is_some() { "*/" } else { "" }));
        // A partitioned table without rows has no files. Its stamp tells that from a wrong path, which must not empty the table.
        let stamp = warehouse.text(&format!("{folder}/{}", hive::STAMP_FILE));
        let (plain, day_in_path) = (|field: &Field| warehouse.name(&field.name), "'=([0-9-]+)/[^/]*$'");
        let (setup, load) = match warehouse {
            Warehouse::DuckDb => {
                let read = format!("FROM read_parquet({files}, hive_partitioning = false, filename = '_file')");
                let [read, none] =
                    [read, format!("SELECT *, '' AS _file FROM {name} LIMIT 0")].map(|sql| warehouse.text(&sql));
                let is_empty = format!("EXISTS (FROM glob({stamp})) AND NOT EXISTS (FROM glob({files}))");
                let choose = format!("SET VARIABLE dayroll_rows = (SELECT IF({is_empty}, {none}, {read}))");
                let day = format!("TRY_CAST(regexp_extract(_file, {day_in_path}, 1) AS DATE)");
                let insert = self.insert(&name, plain, &day, "query(getvariable('dayroll_rows'))");
                (vec![self.create("", ""), choose], self.replace(insert).to_vec())
            }
            Warehouse::Snowflake => {
                let format =
                    "CREATE FILE FORMAT IF NOT EXISTS dayroll_parquet TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE";
                let stage = warehouse.text(&format!("@dayroll/{}/", self.own_folder()));
                let from = format!("{stage} (FILE_FORMAT => 'dayroll_parquet', PATTERN => '.*[.]parquet')");
                let cell =
                    |field: &Field| format!("GET($1, {})::{}", warehouse.text(&field.name), warehouse.type_of(field));
                let day = format!("TRY_TO_DATE(REGEXP_SUBSTR(METADATA$FILENAME, {day_in_path}, 1, 1, 'e'))");
                (
                    vec![format.to_owned(), self.create("", "")],
                    self.replace(self.insert(&name, cell, &day, &from)).to_vec(),
                )
            }
            Warehouse::BigQuery => {
                let (outside, columns) = (self.name("_files"), self.declare(self.table.fields.iter().cloned()));
                let uris = warehouse.text(&format!("{folder}/*.parquet"));
                let options = format!("OPTIONS (format = 'PARQUET', uris = [{uris}], enable_list_inference = TRUE)");
                let day = format!("SAFE_CAST(REGEXP_EXTRACT(_FILE_NAME, {day_in_path}) AS DATE)");
                let setup = vec![
                    self.create("PARTITION BY ", ""),
                    format!("CREATE OR REPLACE EXTERNAL TABLE {outside} {columns} {options}"),
                ];
                (setup, self.replace(self.insert(&name, plain, &day, &outside)).to_vec())
            }
            Warehouse::Redshift => {
                let from = warehouse.text(&format!("{}/{}/", self.root, self.own_folder()));
                let lists = if self.table.fields.iter().any(|field| field.is_list) { " SERIALIZETOJSON" } else { "" };
                let copy = format!("COPY {name} FROM {from} IAM_ROLE default FORMAT AS PARQUET{lists}");
                (vec![self.create("SORTKEY (", ")")], self.replace(copy).to_vec())
            }
            Warehouse::Databricks => {
                let (columns, rows) = (list(self.table.all_fields().map(|field| plain(&field))), self.replaced_rows());
                let from = format!("read_files({}, format => 'parquet')", warehouse.text(&folder));
                let insert =
                    format!("INSERT INTO {name} REPLACE WHERE {rows}\nSELECT {columns}\nFROM {from}\nWHERE {rows}");
                (vec![self.create("PARTITIONED BY (", ")")], vec![insert])
            }
            Warehouse::ClickHouse => self.for_clickhouse(&files, &stamp, day_in_path),
        };
        [setup, load].concat()
    }

    /// It has no transactions, so the rows are loaded aside and swapped in.
    fn for_clickhouse(&self, files: &str, stamp: &str, day_in_path: &str) -> (Vec<String>, Vec<String>) {
        let (warehouse, name, aside) = (self.warehouse, self.name(""), self.name("_loading"));
        let partitioning = self
            .partition_column()
            .map_or(String::new(), |day| format!(" PARTITION BY ifNull(toString({day}), 'null')"));
        let create = format!("{} ENGINE = MergeTree{partitioning} ORDER BY tuple()", self.create("", ""));
        let reader = if self.root.contains("://") { "s3" } else { "file" };
        let columns = self
            .table
            .fields
            .iter()
            .map(|field| format!("{} {}", warehouse.name(&field.name), warehouse.type_of(field)));
        let from = format!("{reader}({files}, 'Parquet', {})", warehouse.text(&list(columns)));
        let day = format!("toDate32OrNull(extract(_path, {day_in_path}))");
        let insert = self.insert(&aside, |field| warehouse.name(&field.name), &day, &from).replace("= DATE '", "= '");
        let swap = match self.partition {
            Some(partition) => format!(
                "ALTER TABLE {name} REPLACE PARTITION '{partition}' FROM {aside} SETTINGS allow_replace_partition_from_empty_source = 1"
            ),
            None => format!("EXCHANGE TABLES {name} AND {aside}"),
        };
        let insert = format!("{insert}\nSETTINGS use_hive_partitioning = 0, max_partitions_per_insert_block = 0");
        (
            vec![create, format!("SELECT * FROM {reader}({stamp}, 'RawBLOB') FORMAT Null")],
            vec![format!("CREATE OR REPLACE TABLE {aside} AS {name}"), insert, swap, format!("DROP TABLE {aside}")],
        )
    }
}
