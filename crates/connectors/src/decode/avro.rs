//! Avro's binary encoding, read with the writer's schema. Only the declared fields are looked at.

use serde_avro_fast::schema::{LogicalType, RecordField, RegularType as Kind, SchemaKey, SchemaMut, SchemaNode};
use serde_json::Value as Json;

use super::lists::{List, Walk};
use super::survey::keyed_element;
use super::{
    Damaged, Field, Found, MAX_DEPTH, MOST_LEVELS, Native, Paths, Target, offer_bytes, offer_native, take_long,
};

/// A null takes no bytes, so a short record could otherwise ask for any amount of work.
const MOST_VALUES: u32 = 1 << 23;

pub struct AvroSchema {
    nodes: SchemaMut,
    root: SchemaKey,
}

/// The parser wants `precision` and `scale` on every decimal, and as numbers wherever they stand. In Avro a scale is 0
/// unless given, and on any type but `bytes` and `fixed` all of this is mere annotation.
fn complete_decimals(schema: &mut Json) {
    let is_called_decimal = schema["logicalType"] == "decimal";
    let is_decimal = is_called_decimal && (schema["type"] == "bytes" || schema["type"] == "fixed");
    match schema {
        Json::Array(variants) => variants.iter_mut().for_each(complete_decimals),
        Json::Object(node) if is_decimal => {
            // Reading has no use for the precision.
            node.insert("precision".to_owned(), 38.into());
            node.entry("scale").or_insert(0.into());
        }
        Json::Object(node) => {
            node.retain(|key, _| key != "precision" && key != "scale" && (key != "logicalType" || !is_called_decimal));
            node.values_mut().for_each(complete_decimals);
        }
        _ => {}
    }
}

impl AvroSchema {
    /// `named` are the schemas whose types this one uses.
    pub fn parse(text: &str, named: &[String]) -> Result<Self, String> {
        // A union is the one place where several schemas can stand side by side.
        let all = if named.is_empty() { text.to_owned() } else { format!("[{},{text}]", named.join(",")) };
        let invalid = |error: &dyn std::fmt::Display| format!("not a valid Avro schema: {error}");
        let mut all: Json = serde_json::from_str(&all).map_err(|error| invalid(&error))?;
        complete_decimals(&mut all);
        let nodes: SchemaMut = all.to_string().parse().map_err(|error| invalid(&error))?;
        let root = match &nodes.root().type_ {
            Kind::Union(all) if !named.is_empty() => *all.variants.last().expect("it was put there"),
            _ => SchemaKey::root(),
        };
        Ok(Self { nodes, root })
    }

    /// The length of the value that `bytes` start with.
    pub(crate) fn measure(&self, bytes: &[u8]) -> Option<usize> {
        let mut input = Input { rest: bytes, values_left: MOST_VALUES };
        input.skip(&self.nodes, self.root, 0).map(|()| bytes.len() - input.rest.len())
    }

    pub(super) fn add_paths(&self, paths: &mut Paths) {
        self.add_paths_below(self.root, &[], paths, true)
    }

    fn add_paths_below(&self, key: SchemaKey, steps: &[&str], paths: &mut Paths, may_branch: bool) {
        match &self.nodes[key].type_ {
            Kind::Union(union) if may_branch => {
                union.variants.iter().for_each(|key| self.add_paths_below(*key, steps, paths, false))
            }
            Kind::Record(record) if steps.len() < MOST_LEVELS => record
                .fields
                .iter()
                .for_each(|field| self.add_paths_below(field.type_, &[steps, &[&field.name]].concat(), paths, true)),
            Kind::Array(array)
                if let Some((name, outer)) = steps.split_last()
                    && steps.len() < MOST_LEVELS =>
            {
                let (element, mut inside) = (format!("{name}[]"), Paths::new());
                self.add_paths_below(array.items, &[outer, &[&element]].concat(), &mut inside, true);
                paths.extend(keyed_element(inside));
            }
            Kind::Null | Kind::Union(_) | Kind::Record(_) | Kind::Array(_) | Kind::Map(_) => {}
            of => paths.push((steps.join("."), matches!(of, Kind::String))),
        }
    }

    pub(super) fn plan(&self, wanted: &Field) -> Plan<'_> {
        Plan { schema: &self.nodes, root: self.step(self.root, Some(wanted)) }
    }

    fn step(&self, key: SchemaKey, wanted: Option<&Field>) -> Step<'_> {
        let Some(wanted) = wanted else { return Step::Skip(key) };
        match (&self.nodes[key].type_, wanted.targets.first()) {
            (Kind::Union(union), _) => {
                // Avro allows no union directly in a union, which also keeps this from going on for ever.
                let is_plain = |key: &SchemaKey| !matches!(self.nodes[*key].type_, Kind::Union(_));
                let step = |key: &SchemaKey| self.step(*key, Some(wanted).filter(|_| is_plain(key)));
                Step::Union(union.variants.iter().map(step).collect())
            }
            (Kind::Record(record), _) if !wanted.inner.is_empty() => {
                let names = record.fields.iter().map(|field| field.name.as_str());
                let step = |field: &RecordField| self.step(field.type_, wanted.wanted_of(&field.name, names.clone()));
                Step::Record(record.fields.iter().map(step).collect())
            }
            (Kind::Map(map), _) if !wanted.inner.is_empty() => {
                let entries = wanted.inner.iter().map(|entry| (entry.name.clone(), self.step(map.values, Some(entry))));
                Step::Map(entries.collect(), map.values)
            }
            (Kind::Array(array), _) if !wanted.elements.is_empty() => {
                Step::List(List::new(wanted, |element| self.step(array.items, Some(element))), array.items)
            }
            (Kind::String | Kind::Bytes, _) if wanted.is_parent() && self.nodes[key].logical_type.is_none() => {
                Step::Json(wanted.clone())
            }
            (_, None) => Step::Skip(key),
            (Kind::Record(_) | Kind::Map(_) | Kind::Array(_), _) => Step::NotScalar(key, wanted.targets.clone()),
            _ => Step::Scalar(&self.nodes[key], wanted.targets.clone()),
        }
    }
}

enum Step<'a> {
    Skip(SchemaKey),
    Scalar(&'a SchemaNode, Vec<Target>),
    Record(Vec<Step<'a>>),
    Union(Vec<Step<'a>>),
    Map(Vec<(String, Step<'a>)>, SchemaKey),
    List(List<Step<'a>>, SchemaKey),
    /// A text that paths lead into.
    Json(Field),
    NotScalar(SchemaKey, Vec<Target>),
}

impl Step<'_> {
    fn has(&self, column: usize) -> bool {
        match self {
            Self::Skip(_) => false,
            Self::Scalar(_, targets) | Self::NotScalar(_, targets) => targets.iter().any(|(own, _)| *own == column),
            Self::Record(steps) | Self::Union(steps) => steps.iter().any(|step| step.has(column)),
            Self::Map(entries, _) => entries.iter().any(|(_, step)| step.has(column)),
            Self::List(list, _) => list.selections.iter().any(|selection| selection.wanted.has(column)),
            Self::Json(field) => field.has(column),
        }
    }
}

pub(super) struct Plan<'a> {
    schema: &'a SchemaMut,
    root: Step<'a>,
}

#[derive(Clone, Copy)]
struct Input<'a> {
    rest: &'a [u8],
    values_left: u32,
}

#[inline]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_long(bytes)?).ok()?;
    bytes.split_off(..length)
}

impl<'a> Input<'a> {
    #[inline]
    fn choose<'c, T>(&mut self, choices: &'c [T]) -> Option<&'c T> {
        choices.get(usize::try_from(take_long(&mut self.rest)?).ok()?)
    }

    /// The number of items in an array's or map's next block. The last has none.
    fn block(&mut self) -> Option<u64> {
        let count = take_long(&mut self.rest)?;
        if count < 0 {
            take_long(&mut self.rest)?;
        }
        Some(count.unsigned_abs())
    }

    #[inline]
    fn skip(&mut self, schema: &SchemaMut, key: SchemaKey, depth: usize) -> Option<()> {
        match &schema[key].type_ {
            Kind::Int | Kind::Long | Kind::Enum(_) => take_long(&mut self.rest).map(drop),
            Kind::Bytes | Kind::String => take_bytes(&mut self.rest).map(drop),
            other => self.skip_other(schema, other, depth + 1),
        }
    }

    fn skip_other(&mut self, schema: &SchemaMut, of: &Kind, depth: usize) -> Option<()> {
        self.values_left = self.values_left.checked_sub(1).filter(|_| depth <= MAX_DEPTH)?;
        let (item, has_keys) = match of {
            Kind::Record(record) => {
                return record.fields.iter().try_for_each(|field| self.skip(schema, field.type_, depth));
            }
            Kind::Union(union) => {
                return self.choose(&union.variants).and_then(|key| self.skip(schema, *key, depth));
            }
            Kind::Array(array) => (array.items, false),
            Kind::Map(map) => (map.values, true),
            fixed => return self.rest.split_off(..fixed_size(fixed)).map(drop),
        };
        while let count @ 1.. = self.block()? {
            for _ in 0..count {
                if has_keys {
                    take_bytes(&mut self.rest)?;
                }
                self.skip(schema, item, depth)?;
            }
        }
        Some(())
    }

    #[inline]
    fn scalar(&mut self, node: &'a SchemaNode, targets: &[Target], found: &mut [Found<'a>]) -> Result<(), Damaged> {
        let bytes = match &node.type_ {
            Kind::Int | Kind::Long => {
                let number = take_long(&mut self.rest).ok_or(Damaged)?;
                offer_native(found, targets, Some(number_as(number, node.logical_type.as_ref())));
                return Ok(());
            }
            Kind::Enum(names) => self.choose(&names.symbols).map(String::as_bytes),
            Kind::Bytes | Kind::String => take_bytes(&mut self.rest),
            fixed => self.rest.split_off(..fixed_size(fixed)),
        };
        let mut bytes = bytes.ok_or(Damaged)?;
        let native = match (&node.type_, &node.logical_type) {
            (Kind::Null, _) => None,
            (Kind::Boolean, _) => Some(Native::Bool(bytes[0] != 0)),
            (Kind::Float, _) => bytes.first_chunk().map(|bits| Native::Single(f32::from_le_bytes(*bits))),
            (Kind::Double, _) => bytes.first_chunk().map(|bits| Native::Double(f64::from_le_bytes(*bits))),
            (_, Some(LogicalType::Decimal(decimal))) => {
                Some(Native::decimal(bytes, decimal.scale.into()).ok_or(Damaged)?)
            }
            (_, Some(LogicalType::BigDecimal)) => {
                let (digits, scale) = take_bytes(&mut bytes).zip(take_long(&mut bytes)).ok_or(Damaged)?;
                Some(Native::decimal(digits, scale).ok_or(Damaged)?)
            }
            (Kind::Fixed(_), Some(LogicalType::Uuid)) => return super::offer_uuid(found, targets, bytes),
            _ => {
                offer_bytes(found, targets, bytes);
                return Ok(());
            }
        };
        offer_native(found, targets, native);
        Ok(())
    }

    fn read(&mut self, schema: &SchemaMut, step: &Step<'a>, found: &mut [Found<'a>]) -> Result<(), Damaged> {
        match step {
            Step::Skip(key) => self.skip(schema, *key, 0).ok_or(Damaged),
            Step::Scalar(node, targets) => self.scalar(node, targets, found),
            Step::Record(fields) => fields.iter().try_for_each(|field| self.read(schema, field, found)),
            Step::Union(variants) => self.choose(variants).map_or(Err(Damaged), |step| self.read(schema, step, found)),
            Step::NotScalar(key, targets) => {
                offer_native(found, targets, Some(Native::NOT_SCALAR));
                self.skip(schema, *key, 0).ok_or(Damaged)
            }
            Step::Json(field) => take_bytes(&mut self.rest).map(|text| field.offer_bytes(text, found)).ok_or(Damaged),
            Step::List(list, items) => {
                let mut walk = Walk::start(&list.selections, &list.targets, found);
                while let count @ 1.. = self.block().ok_or(Damaged)? {
                    for _ in 0..count {
                        let element = *self;
                        self.skip(schema, *items, 0).ok_or(Damaged)?;
                        walk.visit(found, |step, found| { element }.read(schema, step, found))?;
                    }
                }
                Ok(())
            }
            Step::Map(entries, values) => {
                while let count @ 1.. = self.block().ok_or(Damaged)? {
                    for _ in 0..count {
                        let (name, other) = (take_bytes(&mut self.rest).ok_or(Damaged)?, Step::Skip(*values));
                        let wanted = entries.iter().find(|(wanted, _)| wanted.as_bytes() == name);
                        self.read(schema, wanted.map_or(&other, |(_, step)| step), found)?;
                    }
                }
                Ok(())
            }
        }
    }
}

fn fixed_size(of: &Kind) -> usize {
    match of {
        Kind::Boolean => 1,
        Kind::Float => 4,
        Kind::Double => 8,
        Kind::Fixed(fixed) => fixed.size,
        _ => 0,
    }
}

#[inline]
fn number_as(number: i64, meaning: Option<&LogicalType>) -> Native {
    match meaning {
        None => Native::Int(number),
        Some(LogicalType::TimestampMillis) => Native::Time(super::native::micros_of(number, 1000)),
        Some(LogicalType::TimestampMicros) => Native::Time(number),
        Some(LogicalType::Date) => Native::Days(number),
        Some(other) => match other.as_str() {
            "timestamp-nanos" => Native::Time(number.div_euclid(1000)),
            "local-timestamp-millis" => Native::WallClock(super::native::micros_of(number, 1000)),
            "local-timestamp-micros" => Native::WallClock(number),
            "local-timestamp-nanos" => Native::WallClock(number.div_euclid(1000)),
            "time-millis" => Native::TimeOfDay(number.saturating_mul(1000)),
            "time-micros" => Native::TimeOfDay(number),
            _ => Native::Int(number),
        },
    }
}

impl<'a> Plan<'a> {
    pub fn has(&self, column: usize) -> bool {
        self.root.has(column)
    }

    #[inline]
    pub fn read(&self, bytes: &'a [u8], found: &mut [Found<'a>]) -> Result<(), Damaged> {
        let mut input = Input { rest: bytes, values_left: MOST_VALUES };
        input.read(self.schema, &self.root, found)?;
        if input.rest.is_empty() { Ok(()) } else { Err(Damaged) }
    }
}
