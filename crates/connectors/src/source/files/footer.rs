//! Reads a Parquet file's footer, and mends what some writers get wrong there and other readers forgive.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};

/// The file's first bytes are its magic number.
const FIRST_PAGE_AT: i64 = 4;

/// Where it lies, by the file's last bytes.
pub fn span(file: &File) -> Result<Range<u64>> {
    let mut tail = [0; 8];
    let end = file.metadata()?.len().checked_sub(tail.len() as u64).context("it is too short")?;
    file.read_exact_at(&mut tail, end)?;
    let tail = FooterTail::try_new(&tail)?;
    ensure!(!tail.is_encrypted_footer(), "it is encrypted");
    let start = end.checked_sub(tail.metadata_length() as u64).context("its footer is longer than it is")?;
    Ok(start..end)
}

pub fn read(file: &File) -> Result<ParquetMetaData> {
    let Range { start, end } = span(file)?;
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    // Where this gives up, the library says what is wrong.
    let _ = Thrift { bytes: &mut bytes, at: 0 }.hide_late_fields(&mut Vec::new());
    let options = ParquetMetaDataOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    mend(ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options))?)
}

/// The row groups say how many rows there are, and a dictionary can only lie before its column's data.
fn mend(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let own = footer.file_metadata().clone();
    let mut groups = footer.into_builder().take_row_groups();
    groups.retain(|group| group.num_rows() != 0);
    for column in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        let is_wrong =
            |offset: i64| offset < FIRST_PAGE_AT || (FIRST_PAGE_AT..offset).contains(&column.data_page_offset());
        if column.dictionary_page_offset().is_some_and(is_wrong) {
            *column = column.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    let rows = groups.iter().fold(0, |rows: i64, group| rows.saturating_add(group.num_rows())).max(own.num_rows());
    Ok(ParquetMetaData::new(FileMetaData::new(own.version(), rows, None, None, own.schema_descr_ptr(), None), groups))
}

/// Steps over Thrift's compact encoding.
struct Thrift<'a> {
    bytes: &'a mut [u8],
    at: usize,
}

impl Thrift<'_> {
    /// The field numbers that lead to a `ColumnMetaData`, and its first field that reading does not need.
    const COLUMN: [i64; 3] = [4, 1, 3];
    const FIRST_LATE_FIELD: i64 = 14;

    fn byte(&mut self) -> Option<u8> {
        self.at += 1;
        self.bytes.get(self.at - 1).copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// Goes through a struct. Dremio put fields of its own under numbers that the format has since given out, and the
    /// library reads a field by its number whatever its type. So they get numbers that it does not know.
    fn hide_late_fields(&mut self, path: &mut Vec<i64>) -> Option<()> {
        let mut field = 0;
        while let header @ 1.. = self.byte()? {
            let (step, kind) = (header >> 4, header & 0xF);
            field = if step == 0 { i64::from(self.varint()? as u16 >> 1) } else { field + i64::from(step) };
            if *path == Self::COLUMN && field >= Self::FIRST_LATE_FIELD {
                self.bytes[self.at - 1] = if step == 0 { 0x7E } else { 0xF0 | kind };
            }
            // A field's header holds its boolean.
            if kind > 2 {
                self.pass(kind, field, path)?;
            }
        }
        Some(())
    }

    /// Over one value of `field`.
    fn pass(&mut self, kind: u8, field: i64, path: &mut Vec<i64>) -> Option<()> {
        let length = match kind {
            1..=3 => 1,
            4..=6 => return self.varint().map(drop),
            7 => 8,
            8 => self.varint()?,
            9 | 10 => {
                let header = self.byte()?;
                let count = if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
                // The format has no list of lists, so only structs go deeper.
                let kind = Some(header & 0xF).filter(|kind| !matches!(kind, 9 | 10))?;
                return (0..count).try_for_each(|_| self.pass(kind, field, path));
            }
            12 if path.len() < 32 => {
                path.push(field);
                return self.hide_late_fields(path).and_then(|()| path.pop().map(drop));
            }
            _ => return None,
        };
        self.at = self.at.checked_add(usize::try_from(length).ok()?).filter(|end| *end <= self.bytes.len())?;
        Some(())
    }
}
