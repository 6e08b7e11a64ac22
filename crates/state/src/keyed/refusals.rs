//! The changes of a batch that could not be applied. That may be all of them, and each is several times the size of its
//! change, so they wait compressed.

use dayroll_core::codec;
use dayroll_core::record::position::RecordPosition;
use serde::{Deserialize, Serialize, Serializer};

const BLOCK_BYTES: usize = 256 << 10;

/// A change that its key's state turned down, on its way to `rejects`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub input: usize,
    pub position: RecordPosition,
    pub reason: String,
    pub payload: String,
}

/// Between replicas it is a plain list.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<Refusal>")]
pub struct Refusals {
    blocks: Vec<Box<[u8]>>,
    newest: Vec<Refusal>,
    newest_bytes: usize,
}

impl Refusals {
    pub(crate) fn push(&mut self, refusal: Refusal) {
        self.newest_bytes += refusal.reason.len() + refusal.payload.len();
        self.newest.push(refusal);
        if self.newest_bytes > BLOCK_BYTES {
            let block = zstd::bulk::compress(&codec::encode(&std::mem::take(&mut self.newest)), 1);
            self.blocks.push(block.expect("any bytes can be compressed")[..].into());
            self.newest_bytes = 0;
        }
    }

    /// In the order added, unpacking one block at a time.
    pub fn iter(&self) -> impl Iterator<Item = Refusal> {
        let open = |block: &[u8]| codec::decode::<Vec<Refusal>>(&zstd::decode_all(block)?);
        let earlier = self.blocks.iter().flat_map(move |block| open(block).expect("`push` made it"));
        earlier.chain(self.newest.iter().cloned())
    }
}

impl From<Vec<Refusal>> for Refusals {
    fn from(all: Vec<Refusal>) -> Self {
        let mut refusals = Self::default();
        all.into_iter().for_each(|refusal| refusals.push(refusal));
        refusals
    }
}

impl Serialize for Refusals {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.iter())
    }
}
