//! A frame's header and its blocks. RFC 8878, 3.1.1.

use super::bits::BitWriter;
use super::huffman::Code;

/// What a block may stand for. The format's limit of 128 KiB leaves room for a few more literals, and for headers.
pub const MOST_BLOCK_BYTES: usize = 126 << 10;

/// So few are not worth a Huffman code.
pub const MOST_RAW_LITERALS: usize = 128;

/// The extra bits of each code for a length, after those that have none.
const LITERALS_BITS: [u32; 20] = [1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16];
const MATCH_BITS: [u32; 21] = [1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16];

/// All of a block's matches. They are alike, so each takes no more than the extra bits of its lengths.
#[derive(Clone, Copy)]
pub struct Matches {
    pub count: usize,
    /// How many come before each.
    pub literals: usize,
    pub length: usize,
    /// `None` is that of the match before, and needs some literals.
    pub offset: Option<usize>,
}

/// A length or an offset as the format has it.
struct Coded {
    code: u8,
    extra: usize,
    bits: u32,
}

impl Coded {
    /// The first `plain` codes are their own values.
    fn length(value: usize, plain: u8, extra_bits: &[u32]) -> Self {
        let mut extra = value;
        for (code, bits) in (0..).zip(std::iter::repeat_n(&0, plain.into()).chain(extra_bits)) {
            match extra.checked_sub(1 << bits) {
                Some(rest) => extra = rest,
                None => return Self { code, extra, bits: *bits },
            }
        }
        unreachable!("a block is shorter than the longest length")
    }

    fn offset(offset: Option<usize>) -> Self {
        let value = offset.map_or(1, |offset| offset + 3);
        Self { code: value.ilog2() as u8, extra: value - (1 << value.ilog2()), bits: value.ilog2() }
    }
}

pub struct Frame {
    bytes: Vec<u8>,
    last_block: usize,
}

impl Frame {
    /// For so many bytes. `None` for a few, or for more than its header can state.
    pub fn new(size: usize) -> Option<Self> {
        const MAGIC: u32 = 0xFD2F_B528;
        const HAS_SIZE_OF_4_BYTES: u8 = 2 << 6;
        const WINDOW_OF_128_KIB: u8 = 7 << 3;
        let stated = u32::try_from(size).ok().filter(|_| size > MOST_RAW_LITERALS)?;
        let mut bytes = Vec::with_capacity(size / 2);
        bytes.extend(MAGIC.to_le_bytes());
        bytes.extend([HAS_SIZE_OF_4_BYTES, WINDOW_OF_128_KIB]);
        bytes.extend(stated.to_le_bytes());
        Some(Self { bytes, last_block: 0 })
    }

    pub fn put_block(&mut self, literals: &[u8], matches: Option<Matches>) {
        const COMPRESSED: usize = 2 << 1;
        self.last_block = self.bytes.len();
        let content = self.open_header(3);
        if self.put_coded_literals(literals).is_none() {
            const RAW_WITH_SIZE_OF_20_BITS: usize = 3 << 2;
            self.bytes.truncate(content);
            self.bytes.extend(&(RAW_WITH_SIZE_OF_20_BITS | literals.len() << 4).to_le_bytes()[..3]);
            self.bytes.extend_from_slice(literals);
        }
        match matches {
            Some(matches) => self.put_matches(matches),
            None => self.bytes.push(0),
        }
        self.fill_header(content, 3, (COMPRESSED | (self.bytes.len() - content) << 3) as u64);
    }

    /// It must have a block.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes[self.last_block] |= 1;
        self.bytes
    }

    /// Returns where it ends.
    fn open_header(&mut self, size: usize) -> usize {
        self.bytes.resize(self.bytes.len() + size, 0);
        self.bytes.len()
    }

    fn fill_header(&mut self, end: usize, size: usize, header: u64) {
        self.bytes[end - size..end].copy_from_slice(&header.to_le_bytes()[..size]);
    }

    /// `None` if that would not make them smaller.
    fn put_coded_literals(&mut self, literals: &[u8]) -> Option<()> {
        const CODED_WITH_SIZES_OF_18_BITS: u64 = 2 | 3 << 2;
        let code = (literals.len() > MOST_RAW_LITERALS).then(|| Code::of(literals))??;
        let start = self.open_header(5);
        code.put(&mut self.bytes, literals)?;
        let (plain, coded) = (literals.len() as u64, (self.bytes.len() - start) as u64);
        (coded < plain).then(|| self.fill_header(start, 5, CODED_WITH_SIZES_OF_18_BITS | plain << 4 | coded << 22))
    }

    fn put_matches(&mut self, Matches { count, literals, length, offset }: Matches) {
        const ONE_CODE_FOR_EACH_FIELD: u8 = 0b0101_0100;
        // A record has at least 4 bytes, so a block has fewer than the 0x7F00 that would need a third byte.
        match count {
            ..0x80 => self.bytes.push(count as u8),
            _ => self.bytes.extend((0x8000 | count as u16).to_be_bytes()),
        }
        let (literals, length) =
            (Coded::length(literals, 16, &LITERALS_BITS), Coded::length(length - 3, 32, &MATCH_BITS));
        let offset = Coded::offset(offset);
        self.bytes.extend([ONE_CODE_FOR_EACH_FIELD, literals.code, offset.code, length.code]);
        let (mut bits, fields) = (BitWriter::new(&mut self.bytes), [literals, length, offset]);
        if fields.iter().any(|field| field.bits > 0) {
            (0..count).for_each(|_| fields.iter().for_each(|field| bits.put(field.extra, field.bits)));
        }
        bits.mark_end();
    }
}
