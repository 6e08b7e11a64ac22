//! zstd's streams of bits, which are filled from the lowest bit up.

pub struct BitWriter<'a> {
    bytes: &'a mut Vec<u8>,
    pending: u64,
    count: u32,
}

impl<'a> BitWriter<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, pending: 0, count: 0 }
    }

    /// `value` must fit so many `bits`, which are 32 at most.
    #[inline]
    pub fn put(&mut self, value: usize, bits: u32) {
        self.pending |= (value as u64) << self.count;
        self.count += bits;
        if self.count >= 32 {
            self.bytes.extend((self.pending as u32).to_le_bytes());
            (self.pending, self.count) = (self.pending >> 32, self.count - 32);
        }
    }

    /// Fills the last byte with zeros.
    pub fn pad(self) {
        self.bytes.extend_from_slice(&self.pending.to_le_bytes()[..self.count.div_ceil(8) as usize]);
    }

    /// For a stream that is read from its end, which a set bit marks.
    pub fn mark_end(mut self) {
        self.put(1, 1);
        self.pad();
    }
}
