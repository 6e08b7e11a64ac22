//! Protobuf's wire format. Only the declared fields are looked at.
//!
//! A field that can tell "unset" from its default is null when unset. Any other has its default, since a
//! producer that sends 0 sends nothing.

mod built_in;
mod schema;

use std::collections::HashMap;

use dayroll_core::leb128::take_number;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use prost_reflect::{FieldDescriptor, Kind};
pub use prost_reflect::{FileDescriptor, MessageDescriptor};

pub use self::schema::compile;
use super::lists::{List, Walk};
use super::paths::LAST_RESORT;
use super::survey::keyed_element;
use super::{Damaged, Field, Found, MOST_LEVELS, Native, Paths, Target, offer_bytes, offer_native, take_long};

/// A field's content. Fixed-width numbers are numbers too.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

enum Scalar {
    Number(fn(u64) -> Native),
    Text,
    Enum(HashMap<i32, String>),
    /// Messages that stand for one value.
    Timestamp,
    Date,
    TimeOfDay,
    Decimal,
    Wrapper(Box<Scalar>),
}

enum Step {
    Scalar(Scalar, Vec<Target>),
    Message(Plan),
    Map(Vec<(String, Step)>),
    /// With how an element is written, where numbers may be packed.
    List(List<Option<Step>>, WireType),
    /// A text that paths lead into.
    Json(Field),
    NotScalar(Vec<Target>),
}

pub(super) struct Plan {
    /// With the field's number and, if it has a default, that field's targets at the default's rank.
    steps: Vec<(u32, Step, Option<Vec<Target>>)>,
}

fn scalar_of(kind: &Kind) -> Option<Scalar> {
    Some(match kind {
        Kind::Int64 | Kind::Sfixed64 => Scalar::Number(|bits| Native::Int(bits as i64)),
        Kind::Int32 | Kind::Sfixed32 => Scalar::Number(|bits| Native::Int((bits as i32).into())),
        Kind::Uint32 | Kind::Fixed32 => Scalar::Number(|bits| Native::Int((bits as u32).into())),
        Kind::Uint64 | Kind::Fixed64 => {
            Scalar::Number(|bits| i64::try_from(bits).map_or(Native::Unsigned(bits), Native::Int))
        }
        Kind::Sint32 | Kind::Sint64 => Scalar::Number(|bits| Native::Int((bits >> 1) as i64 ^ -((bits & 1) as i64))),
        Kind::Bool => Scalar::Number(|bits| Native::Bool(bits != 0)),
        Kind::Float => Scalar::Number(|bits| Native::Single(f32::from_bits(bits as u32))),
        Kind::Double => Scalar::Number(|bits| Native::Double(f64::from_bits(bits))),
        Kind::String | Kind::Bytes => Scalar::Text,
        Kind::Enum(names) => {
            Scalar::Enum(names.values().map(|value| (value.number(), value.name().to_owned())).collect())
        }
        Kind::Message(message) => match message.full_name() {
            "google.protobuf.Timestamp" => Scalar::Timestamp,
            "google.type.Date" => Scalar::Date,
            "google.type.TimeOfDay" => Scalar::TimeOfDay,
            "google.type.Decimal" => Scalar::Wrapper(Scalar::Text.into()),
            "confluent.type.Decimal" => Scalar::Decimal,
            _ if message.parent_file().name() == "google/protobuf/wrappers.proto" => {
                Scalar::Wrapper(scalar_of(&message.get_field(1)?.kind())?.into())
            }
            _ => return None,
        },
    })
}

/// The message of this name, or else the file's only one.
pub(crate) fn choose_message(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor, String> {
    let names = file.messages().map(|message| message.name().to_owned()).collect::<Vec<_>>().join(", ");
    let find = |name: &str| file.parent_pool().get_message_by_name(name);
    let in_package = |name: &str| find(&format!("{}.{name}", file.package_name()));
    match name {
        Some(name) => in_package(name).or(find(name)).ok_or(format!("the schema has only {names}")),
        None if file.messages().len() == 1 => Ok(file.messages().next().expect("there is one")),
        None => Err(format!("set `message` to one of: {names}")),
    }
}

/// Protobuf's framing goes on with the path to the message within its file. A lone zero stands for the first.
pub(super) fn take_message(bytes: &mut &[u8], file: &FileDescriptor) -> Option<MessageDescriptor> {
    let steps = take_long(bytes).filter(|steps| *steps >= 0)?;
    let mut next = || usize::try_from(take_long(bytes)?).ok();
    let top = file.messages().nth(if steps == 0 { 0 } else { next()? })?;
    (1..steps).try_fold(top, |outer, _| outer.child_messages().nth(next()?)).filter(|message| !message.is_map_entry())
}

pub(super) fn add_paths(paths: &mut Paths, steps: &[&str], message: &MessageDescriptor) {
    for field in message.fields().filter(|field| !field.is_map() && steps.len() < MOST_LEVELS) {
        let name = format!("{}{}", field.name(), if field.is_list() { "[]" } else { "" });
        let (steps, kind, mut own) = ([steps, &[&name]].concat(), field.kind(), Paths::new());
        match kind.as_message() {
            Some(inner) if scalar_of(&kind).is_none() => add_paths(&mut own, &steps, inner),
            _ => own.push((steps.join("."), kind == Kind::String)),
        }
        paths.extend(if field.is_list() { keyed_element(own) } else { own });
    }
}

fn step_of(field: &FieldDescriptor, wanted: &Field) -> Option<Step> {
    match field.kind() {
        Kind::Message(entry) if field.is_map() && wanted.targets.is_empty() => {
            let entry = |inner: &Field| Some((inner.name.clone(), step_of(&entry.map_entry_value_field(), inner)?));
            Some(Step::Map(wanted.inner.iter().filter_map(entry).collect()))
        }
        kind if field.is_list() && !wanted.elements.is_empty() => {
            Some(Step::List(List::new(wanted, |element| step_of_one(&kind, element)), kind.wire_type()))
        }
        _ if field.is_list() || field.is_map() => Some(Step::NotScalar(wanted.targets.clone())),
        kind => step_of_one(&kind, wanted),
    }
}

fn step_of_one(kind: &Kind, wanted: &Field) -> Option<Step> {
    let targets = wanted.targets.clone();
    Some(match kind {
        Kind::Message(message) if !wanted.inner.is_empty() => Step::Message(Plan::new(message, wanted)),
        Kind::String | Kind::Bytes if wanted.is_parent() => Step::Json(wanted.clone()),
        _ if targets.is_empty() => return None,
        _ => match scalar_of(kind) {
            Some(scalar) => Step::Scalar(scalar, targets),
            None => Step::NotScalar(targets),
        },
    })
}

/// `None` also for a group, which nothing reads.
#[inline(always)]
fn take_content<'a>(bytes: &mut &'a [u8], wire_type: WireType) -> Option<Wire<'a>> {
    let fixed = |bytes: &[u8]| Wire::Number(bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte)));
    match wire_type {
        WireType::Varint => take_number(bytes).map(Wire::Number),
        WireType::LengthDelimited => {
            take_number(bytes).and_then(|length| bytes.split_off(..length as usize)).map(Wire::Bytes)
        }
        WireType::SixtyFourBit => bytes.split_off(..8).map(fixed),
        WireType::ThirtyTwoBit => bytes.split_off(..4).map(fixed),
        WireType::StartGroup | WireType::EndGroup => None,
    }
}

/// Hands `take` each field's number and content.
#[inline]
fn each_field<'a>(
    mut bytes: &'a [u8],
    mut take: impl FnMut(u32, Wire<'a>) -> Result<(), Damaged>,
) -> Result<(), Damaged> {
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).map_err(|_| Damaged)?;
        if matches!(wire_type, WireType::StartGroup | WireType::EndGroup) {
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).map_err(|_| Damaged)?;
        } else {
            take(number, take_content(&mut bytes, wire_type).ok_or(Damaged)?)?;
        }
    }
    Ok(())
}

/// The fields numbered 1 to 4 of a small message.
#[inline]
fn first_fields(message: Wire<'_>) -> Result<[Option<Wire<'_>>; 4], Damaged> {
    let (Wire::Bytes(bytes), mut fields) = (message, [None; 4]) else { return Err(Damaged) };
    each_field(bytes, |number, content| {
        fields.get_mut(number as usize - 1).into_iter().for_each(|field| *field = Some(content));
        Ok(())
    })?;
    Ok(fields)
}

impl Scalar {
    /// No content is the default.
    #[inline]
    fn offer<'a>(&self, content: Option<Wire<'a>>, targets: &[Target], found: &mut [Found<'a>]) -> Result<(), Damaged> {
        let number = |content| match content {
            Some(Wire::Bytes(_)) => Err(Damaged),
            Some(Wire::Number(bits)) => Ok(bits),
            None => Ok(0),
        };
        let bytes = |content| match content {
            Some(Wire::Number(_)) => Err(Damaged),
            Some(Wire::Bytes(bytes)) => Ok(bytes),
            None => Ok(&[][..]),
        };
        let parts = || first_fields(Wire::Bytes(bytes(content)?));
        let text = match self {
            Self::Text => return bytes(content).map(|text| offer_bytes(found, targets, text)),
            Self::Wrapper(inner) => return inner.offer(parts()?[0], targets, found),
            Self::Number(meaning) => Err(meaning(number(content)?)),
            Self::Enum(names) => {
                let number = number(content)? as i32;
                names.get(&number).cloned().ok_or(Native::Int(number.into()))
            }
            Self::Timestamp => {
                let [seconds, nanos, ..] = parts()?;
                let micros = super::native::micros_of(number(seconds)? as i64, 1_000_000);
                Err(Native::Time(micros.saturating_add(i64::from(number(nanos)? as i32).div_euclid(1000))))
            }
            Self::Date => {
                let [year, month, day, _] = parts()?.map(number);
                Ok(format!("{:04}-{:02}-{:02}", year?, month?, day?))
            }
            Self::TimeOfDay => {
                let [hours, minutes, seconds, nanos] = parts()?.map(|part| number(part).map(|n| i64::from(n as i32)));
                Err(Native::TimeOfDay((hours? * 3600 + minutes? * 60 + seconds?) * 1_000_000 + nanos? / 1000))
            }
            Self::Decimal => {
                let [digits, _, scale, _] = parts()?;
                Err(Native::decimal(bytes(digits)?, (number(scale)? as i32).into()).ok_or(Damaged)?)
            }
        };
        match text {
            Ok(text) => super::offer_text(found, targets, text.into()),
            Err(native) => offer_native(found, targets, Some(native)),
        }
        Ok(())
    }
}

impl Step {
    #[inline]
    fn read<'a>(&self, content: Option<Wire<'a>>, found: &mut [Found<'a>]) -> Result<(), Damaged> {
        match (self, content) {
            (Self::Scalar(scalar, targets), _) => scalar.offer(content, targets, found),
            (Self::NotScalar(targets), _) => {
                offer_native(found, targets, Some(Native::NOT_SCALAR));
                Ok(())
            }
            (Self::Json(field), Some(Wire::Bytes(text))) => {
                field.offer_bytes(text, found);
                Ok(())
            }
            // Its elements may lie anywhere in the message, so they are read afterwards.
            (Self::List(..), _) => Ok(()),
            (Self::Message(plan), Some(Wire::Bytes(bytes))) => plan.read(bytes, found),
            (Self::Map(entries), Some(entry)) => {
                let [name, value, ..] = first_fields(entry)?;
                let is_named = |wanted: &str| matches!(name, Some(Wire::Bytes(name)) if name == wanted.as_bytes());
                entries.iter().filter(|(wanted, _)| is_named(wanted)).try_for_each(|(_, step)| step.read(value, found))
            }
            (_, Some(_)) => Err(Damaged),
            (_, None) => Ok(()),
        }
    }
}

fn read_list<'a>(
    (list, wire_type): (&List<Option<Step>>, WireType),
    number: u32,
    message: &'a [u8],
    found: &mut [Found<'a>],
) -> Result<(), Damaged> {
    let mut walk = Walk::start(&list.selections, &list.targets, found);
    let mut visit =
        |element| walk.visit(found, |step, found| step.iter().try_for_each(|step| step.read(Some(element), found)));
    each_field(message, |own, content| match content {
        _ if own != number => Ok(()),
        Wire::Bytes(mut packed) if wire_type != WireType::LengthDelimited => {
            while !packed.is_empty() {
                visit(take_content(&mut packed, wire_type).ok_or(Damaged)?)?;
            }
            Ok(())
        }
        element => visit(element),
    })
}

impl Plan {
    pub fn new(message: &MessageDescriptor, wanted: &Field) -> Self {
        let fields: Vec<FieldDescriptor> = message.fields().collect();
        let step = |field: &FieldDescriptor| {
            let names = || fields.iter().map(FieldDescriptor::name);
            let wanted =
                wanted.wanted_of(field.name(), names()).or_else(|| wanted.wanted_of(field.json_name(), names()))?;
            let defaults = wanted.targets.iter().map(|(column, rank)| (*column, rank + LAST_RESORT)).collect();
            Some((field.number(), step_of(field, wanted)?, Some(defaults).filter(|_| !field.supports_presence())))
        };
        Self { steps: fields.iter().filter_map(step).collect() }
    }

    #[inline]
    pub fn read<'a>(&self, bytes: &'a [u8], found: &mut [Found<'a>]) -> Result<(), Damaged> {
        each_field(bytes, |number, content| match self.steps.iter().find(|(wanted, ..)| *wanted == number) {
            Some((_, step, _)) => step.read(Some(content), found),
            None => Ok(()),
        })?;
        for (number, step, defaults) in &self.steps {
            match (step, defaults) {
                (Step::List(list, wire_type), _) => read_list((list, *wire_type), *number, bytes, found)?,
                (Step::Json(_), Some(targets)) => offer_bytes(found, targets, &[]),
                (Step::Scalar(_, targets), _) if targets.iter().all(|(column, _)| found[*column].text.is_some()) => {}
                (Step::Scalar(scalar, _), Some(targets)) => scalar.offer(None, targets, found)?,
                (Step::Scalar(_, targets), None) => offer_native(found, targets, None),
                _ => {}
            }
        }
        Ok(())
    }
}
