//! One metric: an aggregate over some of a key's events or a test of its day, and the columns that it gives.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::coverage::{Coverage, MetricCoverage};
use crate::aggregate::shape::{AccumulatorRow, Part, RowWriter, Shape};
use crate::aggregate::{Accumulator, Call, Function};
use crate::calendar::Instant;
use crate::expr::{Expr, passes};
use crate::period::Period;
use crate::short::{are_same, has_nul};
use crate::value::{Type, Value};

const MAX_TEXT_BYTES: usize = 4096;

/// Ends the name of the hidden metric that counts a sum's values. No column can have such a name.
const VALUES_OF: &str = " (values)";

/// A kind of column. They come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Output {
    Array,
    Windows,
    Total,
    Latest,
    Bits,
    Days,
    FirstDate,
    LastDate,
    Streak,
}

impl Output {
    /// As `outputs` spells them.
    pub const NAMES: [(&str, Self); 9] = [
        ("array", Self::Array),
        ("windows", Self::Windows),
        ("total", Self::Total),
        ("latest", Self::Latest),
        ("bits", Self::Bits),
        ("days", Self::Days),
        ("first_date", Self::FirstDate),
        ("last_date", Self::LastDate),
        ("streak", Self::Streak),
    ];

    /// Its name in `outputs`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// An entry of a model's `metrics`.
pub struct Metric {
    pub name: String,
    pub array: String,
    pub call: Call,
    pub value: Option<Expr>,
    pub filter: Option<Expr>,
    pub by: Option<Expr>,
    pub keeps_nulls: bool,
    /// Its columns are the metrics above. Such a metric is not stored, but counted when a period is read.
    pub when: Option<Expr>,
    /// Its own or else the model's, if it has columns for them.
    pub windows: Vec<i32>,
    pub has_own_windows: bool,
    /// `None` for the default.
    pub outputs: Option<BTreeSet<Output>>,
    /// Where its words start in an accumulator row. Those of the `when` tests follow the stored ones.
    pub offset: usize,
    /// The part of a row that tells whether it occurred.
    pub(super) witness: Part,
    /// The stored metrics that its values come from.
    needs: BTreeSet<String>,
    /// Those, and the one that tells whether it occurred.
    pub(super) occurrence_needs: BTreeSet<String>,
    /// Changes with all that decides when it occurs, and with what value.
    pub(super) fingerprint: i64,
}

/// Adds the hidden metrics, and gives each metric its place in an accumulator row. Returns the stored row's shape.
pub fn lay_out(metrics: &mut Vec<Metric>) -> Shape {
    let hidden = Vec::from_iter(metrics.iter().filter_map(Metric::counter_of_values));
    metrics.extend(hidden);
    let (mut stored, mut tests): (Vec<_>, Vec<_>) = metrics.iter_mut().partition(|metric| metric.is_stored());
    let shape = Shape::new(stored.iter().map(|metric| metric.call.accumulator));
    stored.iter_mut().zip(&shape.parts).for_each(|(metric, (offset, _))| metric.offset = *offset);
    tests.iter_mut().zip(shape.width..).for_each(|(metric, offset)| metric.offset = offset);
    for at in 0..metrics.len() {
        let (metric, counter) = (&metrics[at], metrics[at].counter_name());
        let witness = metrics.iter().find(|other| other.name == counter).unwrap_or(metric);
        let tested = || metric.when.iter().flat_map(|when| &when.columns).map(|above| &metrics[*above]);
        let own = metric.is_stored().then_some(&metric.name);
        let needs: BTreeSet<_> = tested().flat_map(|above| &above.needs).chain(own).cloned().collect();
        let occurrence_needs = needs.iter().chain(own.and(Some(&witness.name))).cloned().collect();
        let meaning = metric.when.as_ref().map_or_else(|| metric.aggregation(), |when| when.sql.clone());
        let tested = tested().map(|above| above.fingerprint).join(" ");
        let meaning = format!("{}: {meaning}, {}, {tested}", metric.name, metric.call.parameter);
        let fingerprint = xxhash_rust::xxh3::xxh3_64(meaning.as_bytes()) as i64 >> 16;
        let witness = (witness.offset, witness.call.accumulator);
        let metric = &mut metrics[at];
        (metric.witness, metric.fingerprint) = (witness, fingerprint);
        (metric.needs, metric.occurrence_needs) = (needs, occurrence_needs);
    }
    shape
}

/// That of the hidden metric that counts the values of the one with this name.
pub fn counter_name(metric: &str) -> String {
    format!("{metric}{VALUES_OF}")
}

/// Whether a name in a definition's `state_order` is that of a hidden metric, which is a count.
pub fn is_hidden(name: &str) -> bool {
    name.ends_with(VALUES_OF)
}

impl Metric {
    /// With no other setting.
    pub fn new(name: String, call: Call) -> Self {
        Self {
            array: format!("{name}_array"),
            name,
            call,
            value: None,
            filter: None,
            by: None,
            keeps_nulls: false,
            when: None,
            windows: Vec::new(),
            has_own_windows: false,
            outputs: None,
            offset: 0,
            witness: (0, call.accumulator),
            needs: BTreeSet::new(),
            occurrence_needs: BTreeSet::new(),
            fingerprint: 0,
        }
    }

    /// A count of all events, with no other setting.
    pub fn count(name: String) -> Self {
        let count = Function::in_metric("count").ok().and_then(|count| Call::new(count, Type::Int, 0.0).ok());
        Self::new(name, count.expect("anything can be counted"))
    }

    /// That of the hidden metric that counts its values, if it has one.
    pub fn counter_name(&self) -> String {
        counter_name(&self.name)
    }

    fn is_sum(&self) -> bool {
        matches!(self.call.accumulator, Accumulator::Sum | Accumulator::FloatSum)
    }

    /// A sum of zero does not tell whether it occurred. Any with `outputs` gets a count, so that those can be changed.
    fn counter_of_values(&self) -> Option<Self> {
        let (value, filter, outputs) = (self.value.clone(), self.filter.clone(), Some(BTreeSet::new()));
        (self.is_sum() && self.outputs.is_some()).then(|| Self {
            value,
            filter,
            outputs,
            ..Self::count(self.counter_name())
        })
    }

    /// Whether the state has it.
    #[inline]
    pub fn is_stored(&self) -> bool {
        self.when.is_none()
    }

    /// Whether it gives one column, under its own name.
    pub fn is_one_column(&self) -> bool {
        self.call.function.is_attribute && self.by.is_none() && self.outputs.is_none()
    }

    /// Whether it gives that output. The model's `extra_columns` may add a total.
    pub fn gives(&self, output: Output) -> bool {
        match &self.outputs {
            Some(outputs) => outputs.contains(&output),
            None if self.by.is_some() => output == Output::Windows,
            None if self.call.function.metric == Some("mode") => output == Output::Latest,
            None if self.is_one_column() => output == Output::Total,
            None => output <= Output::Windows,
        }
    }

    /// Whether it gives a column that needs all its occurrences, however long ago.
    pub fn gives_occurrences(&self) -> bool {
        let outputs = [Output::Latest, Output::FirstDate, Output::LastDate, Output::Streak];
        outputs.into_iter().any(|output| self.gives(output))
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.value.iter().chain(&self.filter).chain(&self.by)
    }

    /// The column of an output. Those of `windows` and `days` go on with the window.
    pub fn column(&self, output: Output) -> String {
        match output {
            Output::Array => self.array.clone(),
            Output::Windows => self.name.clone(),
            _ if self.is_one_column() => self.name.clone(),
            _ => format!("{}_{}", self.name, output.name()),
        }
    }

    fn aggregation(&self) -> String {
        let (function, value) = (self.call.function, self.value.as_ref().map_or("*", |value| &value.sql));
        let parameter = function.parameter.filter(|parameter| parameter.is_stored);
        let settings = [
            parameter.map(|parameter| format!(" with {} = {}", parameter.name, self.call.parameter)),
            self.keeps_nulls.then(|| " with nulls".to_owned()),
            self.by.as_ref().map(|by| format!(" by {}", by.sql)),
            self.filter.as_ref().map(|filter| format!(" where {}", filter.sql)),
        ];
        format!("{}({value}){}", function.metric.unwrap_or_default(), String::from_iter(settings.into_iter().flatten()))
    }

    /// Its definition, as a checkpoint stores it.
    pub(crate) fn describe(&self) -> String {
        let array = if self.call.function.is_attribute { String::new() } else { format!(", in {}", self.array) };
        self.aggregation() + &array
    }

    /// Its settings that decide only how the state is shown, by name.
    pub(super) fn shown_settings(&self) -> impl Iterator<Item = (String, String)> {
        let parameter = self.call.function.parameter.filter(|parameter| !parameter.is_stored);
        let is_array_described = self.is_stored() && !self.call.function.is_attribute;
        let settings = [
            self.when.as_ref().map(|when| ("when", when.sql.clone())),
            parameter.map(|parameter| (parameter.name, self.call.parameter.to_string())),
            self.outputs.as_ref().map(|all| ("outputs", all.iter().map(|output| output.name()).join(", "))),
            self.has_own_windows.then(|| ("windows", self.windows.iter().join(", "))),
            (!is_array_described && self.array != format!("{}_array", self.name))
                .then(|| ("array", self.array.clone())),
        ];
        settings.into_iter().flatten().map(|(setting, value)| (format!("metric {}, {setting}", self.name), value))
    }

    /// From when on its values are known.
    pub fn known(&self, coverage: &Coverage) -> MetricCoverage {
        let each = self.needs.iter().map(|name| coverage.of(name));
        each.fold(MetricCoverage { aggregates_from: coverage.activity_from(), ..MetricCoverage::ALWAYS }, |a, b| {
            MetricCoverage {
                aggregates_from: a.aggregates_from.max(b.aggregates_from),
                total_from: a.total_from.max(b.total_from),
            }
        })
    }

    /// From when on it is known whether it occurred, be that from the stored periods or from a lifetime aggregate.
    pub fn occurrences_from(&self, coverage: &Coverage) -> Period {
        let lacking = self.occurrence_needs.iter().filter_map(|name| coverage.metrics.get(name));
        lacking.map(|known| known.aggregates_from).fold(Period::MIN, Period::max)
    }

    /// Where it lies in an accumulator row.
    #[inline]
    pub fn part(&self) -> Part {
        (self.offset, self.call.accumulator)
    }

    /// Whether it took an event with a value, or its test passed.
    #[inline(always)]
    pub(super) fn occurs_in(&self, row: AccumulatorRow<'_>) -> bool {
        self.witness.1.has_seen_any(row.skip(self.witness.0))
    }

    /// Whether leaving out its state, which `row` starts with, may change its value.
    #[inline(always)]
    pub(super) fn counts(&self, row: AccumulatorRow<'_>) -> bool {
        self.is_sum() || self.call.accumulator.has_seen_any(row)
    }

    /// Where it counts the records that have a short text in a column: that column, and the text's tag.
    pub(super) fn as_count_of_text(&self) -> Option<(usize, u128)> {
        let is_plain_count = self.call.accumulator == Accumulator::Count && self.value.is_none() && self.is_stored();
        self.filter.as_ref().filter(|_| is_plain_count)?.as_short_text_test()
    }

    /// Appends what one record adds. `computed` has the SQL and value of its last expression, which the next often shares.
    #[inline(always)]
    pub(crate) fn measure<'a>(
        &'a self,
        (record, time): (&'a [Value<'_>], Instant),
        computed: &mut Option<(&'a str, Value<'a>)>,
        row: &mut impl RowWriter,
    ) -> Result<(), String> {
        let (counts, is_count) =
            (passes(self.filter.as_ref(), record)?, matches!(self.call.accumulator, Accumulator::Count));
        let value = match &self.value {
            None if is_count => {
                if self.is_stored() {
                    row.packed(&[counts.into()]);
                }
                return Ok(());
            }
            _ if !counts => &Value::Null,
            None => &Value::Bool(true),
            Some(value) if let Some(column) = value.as_column() => &record[column],
            Some(value) => match computed {
                Some((sql, known)) if are_same(sql.as_bytes(), value.sql.as_bytes()) => known,
                _ => &computed.insert((&value.sql, value.eval(record)?)).1,
            },
        };
        match &self.by {
            _ if is_count => row.packed(&[(!value.is_null()).into()]),
            _ if value.is_null() && !(counts && self.keeps_nulls) => self.call.accumulator.add_nothing(row),
            None => self.add(value, "", time, row)?,
            Some(by) if let Some(Value::Text(text)) = by.as_column().map(|column| &record[column]) => {
                self.add(value, self.checked(text)?, time, row)?
            }
            Some(by) => match by.eval(record)? {
                Value::Null => self.call.accumulator.add_nothing(row),
                Value::Text(text) => self.add(value, self.checked(&text)?, time, row)?,
                other => self.add(value, &other.to_text(by.of).unwrap_or_default(), time, row)?,
            },
        }
        Ok(())
    }

    /// Of a text that is to be published.
    #[inline(always)]
    fn checked<'t>(&self, text: &'t str) -> Result<&'t str, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("{} has {} bytes, and the limit is {MAX_TEXT_BYTES}", self.name, text.len()));
        }
        if has_nul(text) {
            return Err(format!("{} holds a NUL character, which warehouses cannot store", self.name));
        }
        Ok(text)
    }

    /// Appends the state of one value.
    #[inline(always)]
    pub(super) fn add(
        &self,
        value: &Value<'_>,
        by: &str,
        time: Instant,
        row: &mut impl RowWriter,
    ) -> Result<(), String> {
        if let Value::Text(text) = value
            && matches!(self.call.of.element().element(), Type::Text)
        {
            self.checked(text)?;
        }
        self.call.accumulator.add(self.call.input(value, by, time), row);
        Ok(())
    }

    /// Its value in an accumulator row, or `None` for one that does not fit its type or is past the limit.
    #[inline]
    pub(crate) fn result<'a>(&self, row: AccumulatorRow<'a>) -> Option<Value<'a>> {
        self.call.finish(row.skip(self.offset))
    }
}
