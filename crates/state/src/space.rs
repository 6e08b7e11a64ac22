//! The kinds of key in a shard.

/// The first byte of every key. The owner's id follows it.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Space {
    Appended = b'a',
    CompactedBase = b'f',
    Ids = b'i',
    Keyed = b'k',
    Periods = b'l',
    Links = b'n',
    AliasesByKey = b'o',
    FirstSeen = b'r',
    State = b's',
    Summed = b't',
}

impl Space {
    pub const OF_MODELS: [Self; 8] = {
        use Space::*;
        [CompactedBase, Ids, Periods, Links, AliasesByKey, FirstSeen, State, Summed]
    };
    pub const OF_TABLES: [Self; 2] = [Self::Appended, Self::Keyed];

    pub fn key(self, owner: u16, rest: &[&[u8]]) -> Vec<u8> {
        let mut key = Vec::with_capacity(16);
        self.put_key(&mut key, owner, rest);
        key
    }

    #[inline]
    pub fn put_key(self, key: &mut Vec<u8>, owner: u16, rest: &[&[u8]]) {
        key.push(self as u8);
        key.extend_from_slice(&owner.to_be_bytes());
        rest.iter().for_each(|part| key.extend_from_slice(part));
    }

    pub const PREFIX_BYTES: usize = 3;
}
