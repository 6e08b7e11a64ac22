//! What a snapshot's dates, streaks and latest values state of a metric's occurrences before its arrays.

use super::super::{Cumulative, Metric, Output};
use crate::aggregate::occurrences::Occurrences;
use crate::period::Period;
use crate::table::{Field, row};
use crate::value::{Type, Value};

/// A key's value of each of the [`fields`]; `None` where the snapshot has no such column.
pub type Cells<'r, 'v> = [Option<&'r Value<'v>>; 5];

/// Those of a metric's columns that the model shows, and that can be read.
pub fn fields(model: &Cumulative, metric: &Metric) -> [Option<Field>; 5] {
    let field = |output, of, is_read: bool| is_read.then(|| Field::scalar(metric.column(output), of));
    let of = metric.call.of;
    [
        field(Output::FirstDate, Type::Date, metric.gives(Output::FirstDate)),
        field(Output::LastDate, Type::Date, metric.gives(Output::LastDate)),
        field(Output::Streak, Type::Int, metric.gives(Output::Streak)),
        field(Output::Total, Type::Int, !metric.is_stored() && model.shows_total(metric)),
        field(Output::Latest, of, metric.gives(Output::Latest) && !of.is_nested()),
    ]
}

/// The occurrences before `from`, given those `since` then up to the snapshot's period `now`.
pub fn before(model: &Cumulative, cells: Cells<'_, '_>, since: &Occurrences, from: Period, now: Period) -> Occurrences {
    let [first, last, streak, count, latest] = cells;
    let period = |cell: Option<&Value<'_>>| {
        if let Value::Date(day) = cell? { Some(model.periods.last_through(*day)) } else { None }
    };
    let number =
        |cell: Option<&Value<'_>>| if let Value::Int(number) = cell? { i32::try_from(*number).ok() } else { None };
    let has_occurred = since.count > 0
        || [first, last, latest].into_iter().flatten().any(|cell| !cell.is_null())
        || number(streak).max(number(count)) > Some(0);
    let says_never = first.or(last).is_some() || number(count) == Some(0);
    let mut all = Occurrences::unknown_before(from);
    if (says_never && !has_occurred) || period(first) >= Some(from) {
        return Occurrences { stated: u8::MAX, ..all };
    }
    if let Some(first) = period(first) {
        (all.first, all.stated) = (first, Occurrences::FIRST);
    }
    if let Some(count) = number(count).filter(|count| *count >= since.count) {
        (all.count, all.stated) = (count - since.count, all.stated | Occurrences::COUNT);
    }
    let streak = number(streak).and_then(|streak| streak.checked_sub(now + 1 - from)).filter(|streak| *streak >= 0);
    let last = period(last).filter(|last| *last < from).or(streak.filter(|streak| *streak > 0).map(|_| from - 1));
    if let Some(last) = last {
        (all.last, all.stated) = (last, all.stated | Occurrences::LAST);
    }
    if let Some(streak) = streak.or(last.filter(|last| *last < from - 1).map(|_| 0)) {
        (all.streak, all.stated) = (streak, all.stated | Occurrences::STREAK);
    }
    if let Some(latest) = latest.filter(|latest| since.count == 0 && !latest.is_null()) {
        row::put(&mut all.latest, latest);
        all.stated |= Occurrences::LATEST;
    }
    all
}
