//! A table's schema and a file's statistics, as Delta's log has them. No I/O.

use anyhow::{Result, bail};
use dayroll_core::calendar::{Day, Instant};
use dayroll_core::table::{Field, Table};
use dayroll_core::value::{Type, Value};
use deltalake_core::kernel::{ArrayType, DataType, MapType, StructField, StructType};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde_json::{Map, json};

/// Delta's default for `delta.dataSkippingNumIndexedCols`.
const COLUMNS_WITH_STATISTICS: usize = 32;

fn data_type(of: Type) -> Result<DataType> {
    Ok(match of {
        Type::Bool => DataType::BOOLEAN,
        Type::Int => DataType::LONG,
        Type::Float => DataType::DOUBLE,
        Type::Decimal { precision, scale } => DataType::decimal(precision, scale)?,
        Type::Text => DataType::STRING,
        Type::Date => DataType::DATE,
        Type::Timestamp => DataType::TIMESTAMP,
        Type::List(of) => ArrayType::new(data_type(*of)?, true).into(),
        Type::Map(of) => MapType::new(DataType::STRING, data_type(*of)?, true).into(),
    })
}

/// The columns that `schema` lacks. It may have more than the table, but none of another type.
pub fn missing_columns(table: &Table, schema: Option<&StructType>) -> Result<Vec<StructField>> {
    let mut missing = Vec::new();
    for field in table.all_fields() {
        let wanted = data_type(field.of)?;
        match schema.and_then(|schema| schema.field(&field.name)).map(StructField::data_type) {
            Some(found) if *found == wanted => {}
            Some(found) => bail!("its column {} is of type {found}, and the model's is {wanted}", field.name),
            None => missing.push(StructField::nullable(field.name, wanted)),
        }
    }
    Ok(missing)
}

/// A row group's least and greatest value. Readers turn a decimal's bounds into floats, so it has none.
fn bounds(of: Type, statistics: &Statistics) -> Option<[Value<'static>; 2]> {
    Some(match (of, statistics) {
        (Type::Int, Statistics::Int64(of)) => [of.min_opt()?, of.max_opt()?].map(|number| Value::Int(*number)),
        (Type::Float, Statistics::Double(of)) => [of.min_opt()?, of.max_opt()?].map(|number| Value::Float(*number)),
        (Type::Date, Statistics::Int32(of)) => [of.min_opt()?, of.max_opt()?].map(|day| Value::Date(Day(*day))),
        (Type::Text, Statistics::ByteArray(of)) => {
            [of.min_opt()?.as_utf8().ok()?, of.max_opt()?.as_utf8().ok()?].map(Value::text)
        }
        // The log holds milliseconds, so the bounds move outward.
        (Type::Timestamp, Statistics::Int64(of)) => {
            let last = Instant::STORABLE.end().0;
            [*of.min_opt()?, last.min(of.max_opt()? + 999)]
                .map(|micros| Value::Time(Instant(micros - micros.rem_euclid(1000))))
        }
        _ => return None,
    })
}

pub fn statistics(table: &Table, footer: &ParquetMetaData) -> String {
    let [mut least, mut greatest, mut nulls] = [(); 3].map(|()| Map::new());
    let schema = footer.file_metadata().schema_descr();
    // A map has several of Parquet's columns, so a field's place is not its column's.
    for index in 0..schema.num_columns() {
        let fields = &table.fields[..table.fields.len().min(COLUMNS_WITH_STATISTICS)];
        let field = fields.get(schema.get_column_root_idx(index)).filter(|field| !field.of.is_nested());
        let Some(Field { name, of }) = field else { continue };
        let groups = footer.row_groups().iter().map(|group| {
            let statistics = group.column(index).statistics()?;
            Some((statistics, statistics.null_count_opt()?, group.num_rows() as u64))
        });
        let Some(groups) = groups.collect::<Option<Vec<_>>>() else { continue };
        nulls.insert(name.clone(), groups.iter().map(|(_, nulls, _)| nulls).sum::<u64>().into());
        let with_values = groups.iter().filter(|(_, nulls, rows)| nulls < rows);
        let all = with_values.map(|(statistics, ..)| bounds(*of, statistics)).collect::<Option<Vec<_>>>();
        let mut all = all.unwrap_or_default().concat();
        all.sort_by(|a, b| a.compare(b).expect("no bound is null"));
        if let [first, .., last] = &all[..] {
            least.insert(name.clone(), first.to_json(*of));
            greatest.insert(name.clone(), last.to_json(*of));
        }
    }
    let rows = footer.file_metadata().num_rows();
    json!({ "numRecords": rows, "minValues": least, "maxValues": greatest, "nullCount": nulls }).to_string()
}
