//! The state of a key with very many records. Most of it lies in numbered pages, so that a batch holds one page at a
//! time, and writes only those that it changes. The key's own value lists them, and has the newest part.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::change::Effects;
use crate::codec;

/// The first byte of a state that has pages. One without them is stored as in version 1.
const VERSION: u8 = 2;

/// Where one key's pages and rows are kept. Between reads, each may be written once.
pub trait Store {
    /// About how large a page is to be.
    fn page_bytes(&self) -> usize;

    fn page(&self, number: u32) -> Result<Vec<u8>>;

    /// `None` removes it.
    fn put_page(&mut self, number: u32, page: Option<&[u8]>) -> Result<()>;

    /// Takes the edits so far out of `effects`.
    fn put_rows(&mut self, effects: &mut Effects) -> Result<()>;
}

/// A key's list of pages, and the rest of its state.
pub(crate) fn decode<'a, P: Deserialize<'a>, T: Deserialize<'a> + Default>(
    stored: Option<&'a [u8]>,
) -> Result<(Vec<P>, T)> {
    match stored {
        Some([VERSION, both @ ..]) => {
            let (pages, rest) = codec::decode(both)?;
            Ok((pages, codec::decode(rest)?))
        }
        _ => Ok((Vec::new(), codec::decode_or_default(stored)?)),
    }
}

/// `rest` is encoded already.
pub(crate) fn encode(pages: &[impl Serialize], rest: Vec<u8>) -> Vec<u8> {
    if pages.is_empty() {
        return rest;
    }
    [&[VERSION], &codec::encode(&(pages, serde_bytes::Bytes::new(&rest)))[..]].concat()
}

#[cfg(test)]
pub mod memory {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::calendar::Calendar;
    use crate::model::keyed::change::{Change, Context, KeyBatch};
    use crate::table::{Partition, Partitioner};

    impl<'a> KeyBatch<'a> {
        /// Of an empty key, in a table without partitions.
        pub fn of(stored: Option<&'a [u8]>, changes: &'a [Change<'a>], context: &'a Context<'a>) -> Self {
            Self {
                key: &[],
                stored,
                changes,
                context,
                partitioner: Partitioner { cell: None, calendar: Calendar::UTC },
            }
        }
    }

    /// One key's state and rows.
    #[derive(Default)]
    pub struct Memory {
        pub page_bytes: usize,
        pub state: Option<Vec<u8>>,
        pub pages: BTreeMap<u32, Vec<u8>>,
        /// By table, id and partition.
        pub rows: BTreeMap<(usize, Vec<u8>, Partition), Vec<u8>>,
        /// By the last batch.
        pub written_pages: BTreeSet<u32>,
        written_rows: BTreeSet<(usize, Vec<u8>, Partition)>,
    }

    impl Memory {
        pub fn new(page_bytes: usize) -> Self {
            Self { page_bytes, ..Self::default() }
        }

        pub fn apply(
            &mut self,
            strategy: impl FnOnce(Option<&[u8]>, &mut Effects, &mut dyn Store) -> Result<Vec<u8>>,
        ) -> Effects {
            let (stored, mut effects) = (self.state.take(), Effects::default());
            (self.written_pages, self.written_rows) = Default::default();
            self.state = Some(strategy(stored.as_deref(), &mut effects, self).unwrap());
            self.put_rows(&mut effects).unwrap();
            effects
        }
    }

    impl Store for Memory {
        fn page_bytes(&self) -> usize {
            self.page_bytes
        }

        fn page(&self, number: u32) -> Result<Vec<u8>> {
            assert!(!self.written_pages.contains(&number));
            Ok(self.pages[&number].clone())
        }

        fn put_page(&mut self, number: u32, page: Option<&[u8]>) -> Result<()> {
            assert!(self.written_pages.insert(number));
            assert!(self.pages.remove(&number).is_some() || page.is_some());
            self.pages.extend(page.map(|page| (number, page.to_vec())));
            Ok(())
        }

        fn put_rows(&mut self, effects: &mut Effects) -> Result<()> {
            for edit in effects.edits.drain(..) {
                let id = (edit.table, effects.bytes[edit.id].to_vec(), edit.partition);
                assert!(self.written_rows.insert(id.clone()));
                assert_eq!(self.rows.remove(&id).is_some(), edit.replaces);
                self.rows.extend(edit.row.map(|row| (id, effects.bytes[row].to_vec())));
            }
            Ok(())
        }
    }
}
