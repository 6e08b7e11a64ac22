//! Has a format's reader find the columns in each line or message, and makes records of what it found.

use dayroll_core::calendar::Calendar;
use dayroll_core::record::position::MOST_PARTS;
use dayroll_core::record::{MAX_RECORD_BYTES, Meaning};
use dayroll_core::value::Value;

use super::column::Reading;
use super::envelope::Envelope;
use super::found::Element;
use super::framed::{Frames, Plan, Registered, schema_id};
use super::json_template::JsonTemplate;
use super::{Column, Field, Found, Layout, Native, Parts, TOMBSTONE};
use super::{arrow, connect, csv, debezium, folders, json_mend, json_sequence, protobuf};

/// The name of what the records are from, where that gives columns.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Topic(&'a str),
    File(&'a str),
}

/// What a record means, or why it is a reject.
type Outcome = Result<Meaning, String>;

enum Reader<'a> {
    /// With the last schema that Kafka Connect's wrapper had, unless the paths go by that wrapper.
    Json(Field, Option<Box<debezium::KnownSchema<'a>>>),
    Debezium(Box<debezium::Events<'a>>),
    Csv(csv::Cells),
    Planned(Plan<'a>),
    Framed(Frames<'a>),
    Arrow(&'a arrow::Batch),
}

/// The records of the current line or message that are yet to be decoded.
#[derive(Default)]
struct Rest<'a> {
    objects: std::vec::IntoIter<Parts<'a>>,
    elements: std::iter::Enumerate<std::vec::IntoIter<Element<'a>>>,
    /// What was found outside those elements.
    around: Vec<Found<'a>>,
    /// How many it has had, with those that are yet to come.
    count: usize,
}

/// Decodes the records of one chunk, borrowing their text where it can.
pub struct Decoder<'a> {
    columns: &'a [Column],
    layout: &'a Layout,
    calendar: Calendar,
    origin: Option<Origin<'a>>,
    reader: Reader<'a>,
    envelope: Option<Envelope<'a>>,
    folders: Vec<(usize, Found<'a>)>,
    found: Vec<Found<'a>>,
    rest: Option<Box<Rest<'a>>>,
    /// It stays empty unless the records are plain JSON.
    pub(super) template: JsonTemplate<'a>,
    unreadable: Vec<usize>,
    /// Per column, and then for the list that `unnest` names, in how many records the field was present.
    pub presence: Vec<u64>,
    /// Per column, how many values could not be read and stand as null.
    pub nulled: Vec<u64>,
    /// How many lines, messages or objects gave no record, since their list had no element.
    pub without_elements: u64,
    /// The columns whose value the last record did not carry.
    pub unavailable: Vec<usize>,
    /// The columns in which the last record had one of their `non_keys` that is not of their type.
    pub words: Vec<usize>,
    /// The last record's own object, where its line or message has several.
    pub object: Option<&'a [u8]>,
}

impl<'a> Decoder<'a> {
    /// For records of this layout.
    pub fn new(columns: &'a [Column], layout: &'a Layout, calendar: Calendar, origin: Option<Origin<'a>>) -> Self {
        let mut wanted = Field::root(columns);
        let (envelope, folders) = match origin {
            Some(Origin::Topic(topic)) => (Envelope::new(&mut wanted, layout, topic), Vec::new()),
            Some(Origin::File(name)) => (None, folders::find(columns, name)),
            None => (None, Vec::new()),
        };
        let reader = match layout {
            Layout::Json => {
                let schema = (!connect::is_named_in(&wanted)).then(Box::default);
                Reader::Json(wanted, schema)
            }
            Layout::Debezium => Reader::Debezium(Box::new(debezium::Events::new(columns))),
            Layout::Csv(header) => Reader::Csv(csv::Cells::new(&wanted, header)),
            Layout::Avro(schema) => Reader::Planned(Plan::Avro(schema.plan(&wanted))),
            Layout::Protobuf(message) => Reader::Planned(Plan::Protobuf(protobuf::Plan::new(message, &wanted))),
            Layout::Framed(schemas) => Reader::Framed(Frames::new(schemas, wanted)),
            Layout::Arrow(batch) => Reader::Arrow(batch),
        };
        Self {
            columns,
            layout,
            calendar,
            origin,
            reader,
            envelope,
            template: JsonTemplate::new(columns, &folders),
            folders,
            found: vec![Found::default(); columns.len() + 1],
            rest: None,
            unreadable: Vec::new(),
            presence: vec![0; columns.len() + 1],
            nulled: vec![0; columns.len()],
            without_elements: 0,
            unavailable: Vec::new(),
            words: Vec::new(),
            object: None,
        }
    }

    fn unnest(&self) -> Option<&'a str> {
        self.columns.first()?.unnest.as_deref()
    }

    /// Names a needed column that the header or schema of this file or topic does not have.
    pub fn lack_in(&self, origin: &str) -> Option<String> {
        let has = |column| match &self.reader {
            _ if self.envelope.as_ref().is_some_and(|envelope| envelope.has(column)) => true,
            _ if self.folders.iter().any(|(own, _)| *own == column) => true,
            Reader::Csv(cells) => cells.has(column),
            Reader::Arrow(batch) => batch.has(column),
            Reader::Planned(Plan::Avro(plan)) => plan.has(column),
            _ => true,
        };
        let (_, column) = self.columns.iter().enumerate().find(|(at, column)| column.is_needed && !has(*at))?;
        Some(format!("{origin} has no column {}, which a model needs; check its name and `path`", column.name))
    }

    /// Fills `record` with the first record of a line or message as far as it can, or says why that is a reject. Its
    /// last value, `_time`, stays as it was given unless the record has a time of its own. `None` if there is no record.
    pub fn decode(&mut self, parts: Parts<'a>, record: &mut [Value<'a>]) -> Option<Outcome> {
        if self.decode_usual(parts.value, record) { Some(Ok(Meaning::Row)) } else { self.decode_any(parts, record) }
    }

    /// The quick half of `decode`. Returns whether the line or message was one row, laid out like earlier ones.
    #[inline(always)]
    pub fn decode_usual(&mut self, bytes: &'a [u8], record: &mut [Value<'a>]) -> bool {
        self.unavailable.clear();
        self.words.clear();
        self.object = None;
        let context = (self.columns, &self.calendar);
        bytes.len() <= MAX_RECORD_BYTES && self.template.read(bytes, context, record, &mut self.presence).is_some()
    }

    /// The next record of the same line or message: another object, or another element under `unnest`.
    #[inline(always)]
    pub fn decode_next(&mut self, record: &mut [Value<'a>]) -> Option<Outcome> {
        if self.rest.is_some() { self.decode_rest(record) } else { None }
    }

    /// The other half, for what `decode_usual` has turned down.
    pub fn decode_any(&mut self, parts: Parts<'a>, record: &mut [Value<'a>]) -> Option<Outcome> {
        self.rest = None;
        let found = self.find(parts, &mut record[self.columns.len()..]);
        if found.is_err()
            && self.json_start(parts.value) == Some(0)
            && let Some(objects) = json_sequence::objects(parts.value)
        {
            self.found.fill(Found::default());
            if objects.len() > MOST_PARTS {
                return Some(self.fill(Err(too_many()), record));
            }
            let objects = Vec::from_iter(objects.into_iter().map(|value| Parts { value, ..parts }));
            self.rest = Some(Box::new(Rest { count: objects.len(), objects: objects.into_iter(), ..Rest::default() }));
            return self.decode_rest(record);
        }
        if self.unnest().is_some() {
            return self.start_elements(found, record).or_else(|| self.decode_next(record));
        }
        let outcome = self.fill(found, record);
        if let (Ok(Meaning::Row), Reader::Json(wanted, schema), None) = (&outcome, &self.reader, &self.envelope)
            && self.template.is_learning()
            && !(schema.is_some() && connect::may_be_wrapped(parts.value))
        {
            self.template.learn(parts.value, wanted);
        }
        Some(outcome)
    }

    fn decode_rest(&mut self, record: &mut [Value<'a>]) -> Option<Outcome> {
        loop {
            self.words.clear();
            let rest = self.rest.as_mut()?;
            if let Some((index, element)) = rest.elements.next() {
                self.found.clone_from(&rest.around);
                element.into_iter().for_each(|(column, found)| self.found[column].add(found));
                let outcome = self.fill(Ok(Meaning::Row), record);
                return Some(outcome.map_err(|why| format!("{}[{index}]: {why}", self.unnest().unwrap_or_default())));
            }
            let Some(parts) = rest.objects.next() else { return self.rest.take().and(None) };
            self.unavailable.clear();
            self.object = Some(parts.value);
            let found = self.find(parts, &mut record[self.columns.len()..]);
            if self.unnest().is_none() {
                return Some(self.fill(found, record));
            }
            if let Some(outcome) = self.start_elements(found, record) {
                return Some(outcome);
            }
        }
    }

    /// Queues the elements of what was just found. Where that stands as a whole, as a reject does, returns its outcome.
    fn start_elements(&mut self, found: Outcome, record: &mut [Value<'a>]) -> Option<Outcome> {
        let (mut list, name) = (std::mem::take(&mut self.found[self.columns.len()]), self.unnest()?);
        let (elements, earlier) =
            (list.elements.take(), self.rest.as_ref().map_or(0, |rest| rest.count.saturating_sub(1)));
        self.presence[self.columns.len()] += u64::from(list.present);
        let elements = match (found, elements) {
            (Ok(Meaning::Row), Some(elements)) if earlier + elements.len() > MOST_PARTS => Err(Err(too_many())),
            (Ok(Meaning::Row), Some(elements)) => Ok(elements),
            (Ok(Meaning::Row), None) if list.to_text().is_none_or(|text| text.is_empty()) => Ok(Vec::new()),
            (Ok(Meaning::Row), None) => Err(Err(format!("unnest: {name} is not a list"))),
            (other, _) => Err(other),
        };
        match elements {
            Err(outcome) => return Some(self.fill(outcome, record)),
            Ok(elements) if elements.is_empty() => self.without_elements += 1,
            Ok(elements) => {
                let rest = self.rest.get_or_insert_default();
                (rest.count, rest.around) = (earlier + elements.len(), self.found.clone());
                rest.elements = elements.into_iter().enumerate();
            }
        }
        self.found.fill(Found::default());
        None
    }

    /// Gives what was found its columns' types.
    fn fill(&mut self, mut outcome: Outcome, record: &mut [Value<'a>]) -> Outcome {
        for (column, in_path) in &self.folders {
            if !self.found[*column].present {
                self.found[*column] = in_path.clone();
            }
        }
        // The Kafka key or a header may have what the value lacks.
        self.unavailable.retain(|at| self.found[*at].text.is_none());
        let columns = self.columns.iter().zip(&mut *record).zip(&mut self.found).zip(&mut self.presence);
        for (index, (((column, value), found), presence)) in columns.enumerate() {
            *presence += u64::from(std::mem::take(&mut found.present));
            *value = Value::Null;
            match found.take_value(column, &self.calendar) {
                Ok(Reading::Value(own)) => *value = own,
                Ok(Reading::NonKey) => self.words.push(index),
                Ok(Reading::Unreadable) => self.unreadable.push(index),
                Err(why) => outcome = outcome.and(Err(format!("column {}: {why}", column.name))),
            }
        }
        self.unreadable.drain(..).for_each(|column| self.nulled[column] += u64::from(outcome.is_ok()));
        outcome
    }

    /// Where the JSON starts, in a record that is meant to be JSON.
    fn json_start(&self, bytes: &[u8]) -> Option<usize> {
        match (self.layout, schema_id(bytes)) {
            _ if bytes.len() > MAX_RECORD_BYTES => None,
            (Layout::Framed(schemas), Some(id)) => matches!(schemas[&id], Ok(Registered::Json)).then_some(5),
            (Layout::Json | Layout::Debezium | Layout::Framed(_), _) => Some(0),
            _ => None,
        }
    }

    #[inline]
    fn find(&mut self, parts: Parts<'a>, time: &mut [Value<'a>]) -> Outcome {
        let meaning = self.find_in_value(parts, time).or_else(|why| self.find_in_mended(parts, time).ok_or(why));
        let around = self.envelope.as_mut().map_or(Ok(()), |envelope| envelope.read(parts, &mut self.found));
        meaning.and_then(|meaning| around.map(|()| meaning))
    }

    /// `None` unless mending is enough, and leaves no declared column unreadable.
    #[cold]
    fn find_in_mended(&mut self, parts: Parts<'a>, time: &mut [Value<'a>]) -> Option<Meaning> {
        let (frame, json) = parts.value.split_at(self.json_start(parts.value)?);
        let value = [frame, &json_mend::mend(json)?].concat();
        let (mut other, mut own_time) =
            (Decoder::new(self.columns, self.layout, self.calendar, self.origin), [Value::Null]);
        let meaning = other.find_in_value(Parts { value: &value, ..parts }, &mut own_time).ok()?;
        let is_lost =
            |(found, column): (&Found<'_>, &Column)| found.native == Some(Native::NOT_UTF8) && !column.tolerates("");
        if other.found.iter().zip(self.columns).any(is_lost) {
            return None;
        }
        if let [Value::Time(own)] = own_time {
            time[0] = Value::Time(own);
        }
        self.unavailable = other.unavailable;
        self.found = other.found.into_iter().map(|found| found.into_owned(|rank| rank)).collect();
        Some(meaning)
    }

    #[inline]
    fn find_in_value(&mut self, Parts { key, value, .. }: Parts<'a>, time: &mut [Value<'a>]) -> Outcome {
        let Self { columns, calendar, found, .. } = self;
        let tombstone = |found: &mut [Found<'_>]| {
            // It has no fields, so the lack of a column means nothing.
            found.iter_mut().for_each(|found| found.present = true);
            Ok(Meaning::Delete)
        };
        let outcome = match &mut self.reader {
            _ if value.len() > MAX_RECORD_BYTES => {
                Err(format!("the record is larger than the limit of {} MiB", MAX_RECORD_BYTES >> 20))
            }
            Reader::Debezium(events) => {
                let (value, found) = (if value == TOMBSTONE { &[] } else { value }, &mut found[..columns.len()]);
                return events.read((key, value), columns, found, &mut time[0], &mut self.unavailable);
            }
            _ if value == TOMBSTONE => return tombstone(found),
            // Protobuf writes no bytes for a message whose fields all have their defaults.
            reader if value.is_empty() && !matches!(reader, Reader::Planned(Plan::Protobuf(_))) => {
                Err("the record is empty".to_owned())
            }
            Reader::Json(wanted, Some(schema)) if let Some(wrapped) = connect::unwrap(value) => match wrapped.payload {
                b"null" => return tombstone(found),
                _ => wrapped.read((wanted, columns), schema, found),
            },
            Reader::Json(wanted, _) => wanted.read_json(value, found),
            Reader::Planned(plan) => plan.read(value, found).map_err(|why| match value {
                [0, 0, _, _, _, _, ..] => {
                    format!("{why}; it looks framed for a schema registry, so set `registry` instead of `schema`")
                }
                _ => why,
            }),
            Reader::Framed(frames) => frames.read(value, found),
            Reader::Csv(cells) => match cells.read(value, found) {
                Ok(()) if cells.is_total(value, columns, found) => Err("it is a row of totals".to_owned()),
                read => read.and_then(|()| cells.check_lines(value, columns, calendar)),
            },
            Reader::Arrow(batch) => batch.read(value, found).map_err(|damaged| damaged.explain("Parquet")),
        };
        outcome.map(|()| Meaning::Row)
    }
}

fn too_many() -> String {
    format!("it holds more than the limit of {MOST_PARTS} records")
}
