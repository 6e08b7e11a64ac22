//! Values that producers put where they have no key, such as "undefined" or 0.

use std::collections::BTreeSet;

use crate::calendar::Calendar;
use crate::value::{TimeFormat, Type, Value};

/// One key column's `non_keys`.
#[derive(Default)]
pub struct NonKeys {
    numbers: BTreeSet<i64>,
    /// For an int64 key, the entries that are no numbers.
    texts: BTreeSet<String>,
}

impl NonKeys {
    /// Reads each entry as the key's column would, so that 0 and "0" are the same.
    pub fn new(entries: Vec<String>, key_type: Type) -> Self {
        let mut list = Self::default();
        for entry in entries {
            match key_type.parse(entry.as_str().into(), &TimeFormat::Iso, &Calendar::UTC) {
                Ok(Value::Int(number)) => list.numbers.insert(number),
                _ => list.texts.insert(entry),
            };
        }
        list
    }

    /// All entries, as text.
    pub fn words(&self) -> BTreeSet<String> {
        self.numbers.iter().map(i64::to_string).chain(self.texts.clone()).collect()
    }

    /// Whether every value counts as a key.
    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.texts.is_empty()
    }

    #[inline]
    pub(crate) fn contains(&self, key: &Value<'_>) -> bool {
        match key {
            Value::Int(number) => !self.numbers.is_empty() && self.numbers.contains(number),
            Value::Text(text) => !self.texts.is_empty() && self.texts.contains(text.as_ref()),
            _ => false,
        }
    }

    /// The entries in an order of their own, so that reordering them is no change of definition. `None` if there are none.
    pub(crate) fn describe(&self) -> Option<String> {
        let texts = self.texts.iter().map(|text| serde_json::Value::from(text.as_str()).to_string());
        let entries: Vec<String> = self.numbers.iter().map(i64::to_string).chain(texts).collect();
        (!entries.is_empty()).then(|| entries.join(", "))
    }
}
