//! Which segments of a stored partition a sink keeps, and which it is given anew. No I/O.

use dayroll_core::table::{APPENDED_SEGMENT_ROWS, Generation, Segment, SegmentId};
use dayroll_state::manifest::Published;
use dayroll_state::tables::StoredPartition;

use crate::executor::Content;

/// How many small appended segments a partition may have before they are joined: once its day is over, and before.
const SMALL_SEGMENTS_WHEN_OVER: usize = 16;
const SMALL_SEGMENTS_WHILE_OPEN: usize = 512;

/// The rows of a segment: a share of the keyed ones, or a range of the appended ones.
#[derive(Debug, Default, PartialEq)]
pub struct Layout {
    pub keep: Vec<Segment>,
    pub write: Vec<(SegmentId, Content)>,
}

/// With the number of segments in it, so that a segment's id is never reused for other keys.
fn keyed_id(segments: usize, index: usize) -> SegmentId {
    SegmentId::Keys((segments + index) as u32)
}

/// Compares a stored partition with what was published. `is_over` says that its day has ended.
pub fn plan(stored: &StoredPartition, published: &Published, is_over: bool) -> Layout {
    let mut keep: Vec<Segment> =
        published.segments.iter().filter(|segment| matches!(segment.id, SegmentId::RowsFrom(_))).copied().collect();
    // An erasure has the partition written again, so a sink that has it knows of all erased rows.
    let erased = if published.generation == Generation::NONE { 0 } else { stored.erased };
    let (mut write, mut first) = (Vec::new(), erased + keep.iter().map(|segment| segment.rows).sum::<u64>());
    let stretch = |row: u64| row / APPENDED_SEGMENT_ROWS;
    let starts = keep.iter().filter_map(|one| if let SegmentId::RowsFrom(row) = one.id { Some(row) } else { None });
    let starts = Vec::from_iter(starts.chain([first]));
    let full = starts.windows(2).take_while(|pair| stretch(pair[0]) < stretch(pair[1])).count();
    if keep.len() - full >= if is_over { SMALL_SEGMENTS_WHEN_OVER } else { SMALL_SEGMENTS_WHILE_OPEN } {
        keep.truncate(full);
        first = starts[full];
    }
    while first < stored.appended {
        let end = stored.appended.min((first + 1).next_multiple_of(APPENDED_SEGMENT_ROWS));
        write.push((SegmentId::RowsFrom(first), Content::Appended(first..end)));
        first = end;
    }
    for (index, changed) in stored.changed.iter().enumerate() {
        let id = keyed_id(stored.changed.len(), index);
        if *changed > published.generation {
            write.push((id, Content::Keyed(index)));
        } else {
            keep.extend(published.segments.iter().find(|segment| segment.id == id));
        }
    }
    Layout { keep, write }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Publishes after each append of 10 rows, and returns how many rows each publish wrote.
    fn rows_written(appends: u64, is_over: bool) -> Vec<u64> {
        let mut published = Published::default();
        let publish = |generation| {
            let Layout { mut keep, write } =
                plan(&StoredPartition { appended: 10 * generation, ..Default::default() }, &published, is_over);
            let [(id, Content::Appended(rows))] = &write[..] else { panic!("{write:?}") };
            keep.push(Segment { id: *id, generation: Generation(generation), rows: rows.end - rows.start });
            published = Published { generation: Generation(generation), segments: keep, overflows: 0 };
            rows.end - rows.start
        };
        (1..=appends).map(publish).collect()
    }

    #[test]
    fn a_day_of_appends_every_five_minutes_rewrites_nothing_until_it_is_over() {
        assert_eq!(rows_written(288, false), [10; 288]);
        assert_eq!(rows_written(18, true)[15..], [10, 170, 10]);
    }

    #[test]
    fn erased_rows_keep_their_numbers_and_leave_nothing_due() {
        let start = |stretch| SegmentId::RowsFrom(stretch * APPENDED_SEGMENT_ROWS);
        let segment = |stretch| Segment { id: start(stretch), generation: Generation(1), rows: 1 };
        let segments = (0..20).filter(|stretch| *stretch != 1).map(segment).collect();
        let (published, end) =
            (Published { generation: Generation(1), segments, overflows: 0 }, 20 * APPENDED_SEGMENT_ROWS);
        for (more, write) in [(0, vec![]), (5, vec![(start(20), Content::Appended(end..end + 5))])] {
            let stored = StoredPartition { appended: end + more, erased: end - 19, ..Default::default() };
            assert_eq!(plan(&stored, &published, true), Layout { keep: published.segments.clone(), write });
        }
    }

    #[test]
    fn only_a_changed_keyed_segment_is_written() {
        let segment = |id| Segment { id, generation: Generation(1), rows: 5 };
        let segments = [SegmentId::RowsFrom(0), SegmentId::Keys(2), SegmentId::Keys(3)].map(segment);
        let published = Published { generation: Generation(1), segments: segments.to_vec(), overflows: 0 };
        let stored = StoredPartition { appended: 5, keyed: 10, changed: vec![Generation(1), Generation(2)], erased: 0 };
        assert_eq!(
            plan(&stored, &published, true),
            Layout { keep: segments[..2].to_vec(), write: vec![(SegmentId::Keys(3), Content::Keyed(1))] }
        );
    }
}
