//! Makes up the records that give some of a key's versions again, after others were erased.

use super::History;
use crate::calendar::Instant;
use crate::model::keyed::change::{Change, Kind};
use crate::model::rows::erasure::KeyedRow;
use crate::record::position::{Origin, RecordPosition};
use crate::table::row;
use crate::value::Value;

impl History {
    /// The rows ascend. A version lasts through the erased ones that followed it.
    pub(crate) fn restore(&self, rows: &[KeyedRow], add: &mut dyn FnMut(Change<'_>)) {
        // These come before the position of any record that is still to be read.
        let mut positions = (0..).map(|index| RecordPosition { origin: Origin::default(), index });
        let mut add = |kind, time: Instant, row: &[u8]| {
            let (position, version) = (positions.next().expect("there is no end"), &row::encode(&[Value::Time(time)]));
            add(Change { kind, position, time, version, row });
        };
        for (at, KeyedRow { cells, is_erased, .. }) in rows.iter().enumerate() {
            let (validity, next) = (self.validity(cells), rows.get(at + 1));
            if self.marks_a_delete(cells) {
                add(Kind::Delete, validity.start, &[]);
            } else if !is_erased {
                let length = row::cells(cells).take(self.columns.len()).map(<[u8]>::len).sum();
                add(Kind::Upsert, validity.start, &cells[..length]);
            }
            if validity.end < next.map_or(Instant(i64::MAX), |next| self.validity(&next.cells).start) {
                add(Kind::Delete, validity.end, &[]);
            }
        }
    }
}
