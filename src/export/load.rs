//! Statements that create a warehouse's table, and replace it or one partition of it from a Parquet sink.

use dayroll_connectors::sink::hive::{self, escape};
use dayroll_core::table::{Field, Partition, Table, builtin};
use dayroll_core::value::Type;

use super::Warehouse;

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

    /// Its name and type.
    fn column(&self, field: &Field) -> String {
        format!("{} {}", self.warehouse.name(&field.name), self.warehouse.type_of(field.of))
    }

    fn declare(&self, fields: impl Iterator<Item = Field>) -> String {
        let columns: Vec<_> = fields.map(|field| format!("\n  {}", self.column(&field))).collect();
        format!("({}\n)", columns.join(","))
    }

    /// `layout` goes before the partition column's name, and `after` after it.
    fn create(&self, layout: &str, after: &str) -> String {
        let column = self.partition_column().filter(|_| !layout.is_empty());
        let layout = column.map_or(String::new(), |column| format!(" {layout}{column}{after}"));
        format!("CREATE TABLE IF NOT EXISTS {} {}{layout}", self.name(""), self.declare(self.table.all_fields()))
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

    fn replace(&self, load: impl IntoIterator<Item = String>) -> Vec<String> {
        let delete = format!("DELETE FROM {} WHERE {}", self.name(""), self.replaced_rows());
        ["BEGIN TRANSACTION".to_owned(), delete].into_iter().chain(load).chain(["COMMIT".to_owned()]).collect()
    }

    /// The partition's folder, or the table's.
    fn own_folder(&self) -> String {
        let of_partition = self.partition.and_then(|partition| hive::partition_path(self.table, partition));
        of_partition.unwrap_or(escape(&self.table.name))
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
                let from = "query(getvariable('dayroll_rows'))";
                // Before DuckDB 2, a statement that does not bind leaves the transaction open, and the shell commits it.
                let why = warehouse.text(&format!("{} was not loaded, and stays as it was", self.table.name));
                let check = format!(
                    "SELECT error({why}) WHERE getvariable('dayroll_count') IS DISTINCT FROM (SELECT count(*) FROM {name} WHERE {})",
                    self.replaced_rows()
                );
                let rows = self.condition(&day);
                let count = format!("SET VARIABLE dayroll_count = (SELECT count(*) FROM {from} WHERE {rows})");
                let forget = ["rows", "count"].map(|variable| format!("SET VARIABLE dayroll_{variable} = NULL"));
                let setup = [self.create("", "")].into_iter().chain(forget).chain([choose, count]).collect();
                (setup, self.replace([self.insert(&name, plain, &day, from), check]))
            }
            Warehouse::Snowflake => {
                let format =
                    "CREATE FILE FORMAT IF NOT EXISTS dayroll_parquet TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE";
                let stage = warehouse.text(&format!("@dayroll/{}/", self.own_folder()));
                let from = format!("{stage} (FILE_FORMAT => 'dayroll_parquet', PATTERN => '.*[.]parquet')");
                let cell = |field: &Field| {
                    format!("GET($1, {})::{}", warehouse.text(&field.name), warehouse.type_of(field.of))
                };
                let day = format!("TRY_TO_DATE(REGEXP_SUBSTR(METADATA$FILENAME, {day_in_path}, 1, 1, 'e'))");
                // A failed statement is undone alone, and leaves the transaction open for whatever commits next.
                let block = format!(
                    "\nBEGIN\n{};\nEXCEPTION WHEN OTHER THEN\nROLLBACK;\nRAISE;\nEND;\n",
                    self.replace([self.insert(&name, cell, &day, &from)]).join(";\n")
                );
                let block = if block.contains("$$") { warehouse.text(&block) } else { format!("$${block}$$") };
                (vec![format.to_owned(), self.create("", "")], vec![format!("EXECUTE IMMEDIATE {block}")])
            }
            Warehouse::BigQuery => {
                let (outside, columns) = (self.name("_files"), self.declare(self.table.fields.iter().cloned()));
                let uris = warehouse.text(&format!("{folder}/*.parquet"));
                let options = format!("OPTIONS (format = 'PARQUET', uris = [{uris}], enable_list_inference = TRUE)");
                let day = format!("SAFE_CAST(REGEXP_EXTRACT(_FILE_NAME, {day_in_path}) AS DATE)");
                let external = format!("CREATE OR REPLACE EXTERNAL TABLE {outside} {columns} {options}");
                let setup = vec![self.create("PARTITION BY ", ""), external];
                (setup, self.replace([self.insert(&name, plain, &day, &outside)]))
            }
            Warehouse::Redshift => (vec![self.create("SORTKEY (", ")")], self.replace(self.for_redshift())),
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

    /// A VARCHAR holds 65,535 bytes, and COPY cannot shorten Parquet's text. So a reject's payload goes through a SUPER.
    fn for_redshift(&self) -> Vec<String> {
        let (warehouse, name, aside) = (self.warehouse, self.name(""), self.name("_loading"));
        let from = warehouse.text(&format!("{}/{}/", self.root, self.own_folder()));
        let copy = |into: &str, has_super: bool| {
            let option = if has_super { " SERIALIZETOJSON" } else { "" };
            format!("COPY {into} FROM {from} IAM_ROLE default FORMAT AS PARQUET{option}")
        };
        if self.table.name != builtin::REJECTS {
            return vec![copy(&name, self.table.fields.iter().any(|field| field.of.is_nested()))];
        }
        let column = |field: Field| match warehouse.name(&field.name) {
            name if field.name == "payload" => {
                (format!("{name} SUPER"), format!("{name}::VARCHAR(MAX)::VARCHAR(65535)"))
            }
            name => (self.column(&field), name),
        };
        let (columns, cells): (Vec<_>, Vec<_>) = self.table.all_fields().map(column).unzip();
        vec![
            format!("CREATE TEMPORARY TABLE {aside} ({})", columns.join(", ")),
            copy(&aside, true),
            format!("INSERT INTO {name} SELECT {} FROM {aside}", cells.join(", ")),
            format!("DROP TABLE {aside}"),
        ]
    }

    /// It has no transactions, so the rows are loaded aside and swapped in.
    fn for_clickhouse(&self, files: &str, stamp: &str, day_in_path: &str) -> (Vec<String>, Vec<String>) {
        let (warehouse, name, aside) = (self.warehouse, self.name(""), self.name("_loading"));
        let by_day = |day| format!(" PARTITION BY ifNull(toString({day}), 'null')");
        let partitioning = self.partition_column().map_or(String::new(), by_day);
        let create = format!("{} ENGINE = MergeTree{partitioning} ORDER BY tuple()", self.create("", ""));
        let reader = if self.root.contains("://") { "s3" } else { "file" };
        let columns = self.table.fields.iter().map(|field| self.column(field));
        let from = format!("{reader}({files}, 'Parquet', {})", warehouse.text(&list(columns)));
        // As text, so that the table's own column decides what becomes of it.
        let day = format!("nullIf(extract(_path, {day_in_path}), '')");
        let as_text = |sql: String| sql.replace(&format!("{day} = DATE '"), &format!("{day} = '"));
        let insert = as_text(self.insert(&aside, |field| warehouse.name(&field.name), &day, &from));
        let mut load = vec![
            format!("CREATE OR REPLACE TABLE {aside} AS {name}"),
            format!("{insert}\nSETTINGS use_hive_partitioning = 0, max_partitions_per_insert_block = 0"),
        ];
        // Older versions have only the years 1900 to 2299. They refuse any other date in a file, but silently change
        // one that comes as text, and a time.
        let refuse = |column: &str, is_changed: String, way_out: &str| {
            let why = format!("{}.{column} has a year that this ClickHouse cannot store; {way_out}", self.table.name);
            format!("throwIf(countIf({is_changed}) > 0, {})", warehouse.text(&why))
        };
        load.extend(self.table.partition_column.as_ref().map(|column| {
            let loaded = format!("SELECT ifNull(toString({}), '') FROM {aside}", warehouse.name(column));
            let way_out = "upgrade it, or create the table with that column as Nullable(String)";
            let check = refuse(column, format!("ifNull({day}, '') NOT IN ({loaded})"), way_out);
            let rows = as_text(self.condition(&day));
            format!("SELECT {check}\nFROM {from}\nWHERE {rows}\nSETTINGS use_hive_partitioning = 0 FORMAT Null")
        }));
        let times = self.table.fields.iter().filter(|field| field.of == Type::Timestamp);
        let checks = list(times.map(|Field { name, .. }| {
            let micros = format!("toUnixTimestamp64Micro({})", warehouse.name(name));
            refuse(name, format!("{micros} NOT BETWEEN -2208988800000000 AND 10413791999999999"), "upgrade it")
        }));
        if !checks.is_empty() {
            let is_old = "toYear(toDateTime64('9999-12-31', 0, 'UTC')) < 9999";
            load.push(format!("SELECT {checks}\nFROM {aside}\nWHERE {is_old} FORMAT Null"));
        }
        load.push(match self.partition {
            // From 26.6 on, emptying a partition needs a setting that earlier versions refuse. Every version takes this one.
            Some(partition) => {
                format!(
                    "ALTER TABLE {name} REPLACE PARTITION '{partition}' FROM {aside} SETTINGS compatibility = '26.5'"
                )
            }
            None => format!("EXCHANGE TABLES {name} AND {aside}"),
        });
        load.push(format!("DROP TABLE {aside}"));
        (vec![create, format!("SELECT * FROM {reader}({stamp}, 'RawBLOB') FORMAT Null")], load)
    }
}
