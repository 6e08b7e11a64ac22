//! A model's key: one column, or several, whose cells are then joined into one key's bytes.

use crate::model::key::{Key, check_length};
use crate::model::non_keys::NonKeys;
use crate::table::{Field, row};
use crate::value::{Type, Value};

/// One column of a key.
pub struct KeyPart {
    pub column: usize,
    pub field: Field,
    pub non_keys: NonKeys,
}

impl KeyPart {
    /// The value as a key by itself; `None` if it is null, empty or among the `non_keys`.
    #[inline(always)]
    pub fn key<'a>(&self, value: &'a Value<'_>, scratch: &'a mut [u8; 8]) -> Result<Option<Key<'a>>, String> {
        Ok(Key::of(value, scratch)?.filter(|_| !self.non_keys.contains(value)))
    }
}

/// The columns of a key, in order.
pub struct KeyColumns(pub Vec<KeyPart>);

/// Holds the bytes of a key that lies in no value.
#[derive(Default)]
pub struct KeyScratch {
    number: [u8; 8],
    cells: Vec<u8>,
}

impl KeyColumns {
    /// As they are published.
    pub fn fields(&self) -> impl Iterator<Item = Field> {
        self.0.iter().map(|part| part.field.clone())
    }

    /// Their indexes in a record.
    pub fn columns(&self) -> impl Iterator<Item = usize> + Clone {
        self.0.iter().map(|part| part.column)
    }

    /// Whether the key is a single int64.
    pub(crate) fn is_one_number(&self) -> bool {
        matches!(&self.0[..], [only] if only.field.of == Type::Int)
    }

    /// `None` where a part is null, empty or among its `non_keys`.
    #[inline]
    pub fn key<'a, 'v: 'a>(
        &self,
        mut values: impl Iterator<Item = &'a Value<'v>>,
        scratch: &'a mut KeyScratch,
    ) -> Result<Option<Key<'a>>, String> {
        if let [only] = &self.0[..] {
            let value = values.next().expect("there is a value for each part");
            return only.key(value, &mut scratch.number);
        }
        scratch.cells.clear();
        for (part, value) in self.0.iter().zip(values) {
            if part.key(value, &mut scratch.number)?.is_none() {
                return Ok(None);
            }
            row::put(&mut scratch.cells, value);
        }
        check_length(&scratch.cells, self.0.len())?;
        Ok(Some(Key::from_bytes(&scratch.cells)))
    }

    /// What `take` makes of the key that has these cells, if they are one.
    pub fn with_key<T>(&self, cells: &[u8], take: impl FnOnce(Key<'_>) -> Option<T>) -> Option<T> {
        let (values, mut scratch) = (Vec::from_iter(row::cells(cells).map(row::value)), KeyScratch::default());
        take(self.key(values.iter(), &mut scratch).ok()??)
    }

    /// Decodes one part of a key.
    pub(crate) fn value_of(&self, key: Key<'_>, part: usize) -> Value<'static> {
        match &self.0[..] {
            [only] => key.to_value(only.field.of),
            _ => key.with_bytes(|cells| row::cells(cells).nth(part).map(row::value).unwrap_or_default().to_static()),
        }
    }

    /// Decodes every part of a key.
    pub fn values(&self, key: Key<'_>) -> impl Iterator<Item = Value<'static>> {
        (0..self.0.len()).map(move |part| self.value_of(key, part))
    }
}
