//! A buffer that turns scattered writes into one write in key order.

/// Puts and deletes of distinct keys, in any order.
#[derive(Default)]
pub(crate) struct SortedWrite {
    /// Each value is merged into the stored one, and does not replace it.
    pub merges: bool,
    bytes: Vec<u8>,
    /// The key's first 16 bytes, which mostly settle the order; where key and value start; where the value ends.
    entries: Vec<(u128, u32, u32, Option<u32>)>,
}

impl SortedWrite {
    pub fn of_merges() -> Self {
        Self { merges: true, ..Self::default() }
    }

    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>) {
        let (mut head, start) = ([0; 16], self.bytes.len() as u32);
        head[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        let end = self.bytes.len().try_into().expect("writes are kept far below 4 GiB");
        self.entries.push((u128::from_be_bytes(head), start, start + key.len() as u32, value.map(|_| end)));
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
    }

    pub fn sorted(&mut self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let slice = |start: u32, end: u32| &self.bytes[start as usize..end as usize];
        self.entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| slice(a.1, a.2).cmp(slice(b.1, b.2))));
        self.entries.iter().map(move |&(_, key, value, end)| (slice(key, value), end.map(|end| slice(value, end))))
    }
}
