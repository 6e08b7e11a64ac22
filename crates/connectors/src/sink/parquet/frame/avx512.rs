//! Counts and codes 64 literals at a time, where the processor has the instructions. The frame is the same either way.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::stream::{Entries, STEP_BITS, Stream};

#[cfg(test)]
thread_local! {
    pub static IS_OFF: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

fn is_available() -> bool {
    #[cfg(test)]
    if IS_OFF.get() {
        return false;
    }
    is_x86_feature_detected!("avx512vbmi")
        && is_x86_feature_detected!("avx512vbmi2")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

/// Takes whole vectors off the start of `literals`, if it can, and hands `take` their bytes that are not 0.
pub fn take_all_but_zeros(literals: &mut &[u8], take: impl FnMut(&[u8])) {
    if is_available() {
        let vectors;
        (vectors, *literals) = literals.as_chunks();
        // SAFETY: the processor has the instructions.
        unsafe { drop_zeros(vectors, take) }
    }
}

/// Takes whole vectors off the end of `literals`, if it can, and puts their codes in the stream.
pub fn take_from_end(literals: &mut &[u8], entries: &Entries, stream: &mut Stream<'_>) {
    if is_available() {
        let vectors;
        (*literals, vectors) = literals.as_rchunks();
        // SAFETY: the processor has the instructions.
        unsafe { put_codes(vectors, entries, stream) }
    }
}

#[inline(always)]
fn vector(bytes: [u8; 64]) -> __m512i {
    // SAFETY: both are 64 bytes of any value.
    unsafe { transmute(bytes) }
}

#[inline(always)]
fn words(vector: __m512i) -> [u64; 8] {
    // SAFETY: the same.
    unsafe { transmute(vector) }
}

#[target_feature(enable = "avx512vbmi2,popcnt")]
fn drop_zeros(vectors: &[[u8; 64]], mut take: impl FnMut(&[u8])) {
    let mut kept = [0; 64 * 64];
    for some in vectors.chunks(64) {
        let mut count = 0;
        for bytes in some {
            let bytes = vector(*bytes);
            let others = _mm512_test_epi8_mask(bytes, bytes);
            let packed = words(_mm512_maskz_compress_epi8(others, bytes)).map(u64::to_le_bytes);
            kept[count..count + 64].copy_from_slice(packed.as_flattened());
            count += others.count_ones() as usize;
        }
        take(&kept[..count]);
    }
}

/// The low and the high bytes of what [`join_fours`] takes.
#[inline(always)]
fn byte_tables(entries: &Entries) -> [[u8; 256]; 2] {
    let mut tables = [[0; 256]; 2];
    for (byte, entry) in entries.iter().enumerate() {
        let code = entry.wrapping_shr((*entry as u32).wrapping_neg());
        (tables[0][byte], tables[1][byte]) = (code as u8, (entry << 4 | code >> 8) as u8);
    }
    tables
}

#[inline]
#[target_feature(enable = "avx512vbmi")]
fn look_up(bytes: __m512i, table: &[u8; 256]) -> __m512i {
    let (quarters, _) = table.as_chunks();
    let below_128 = _mm512_permutex2var_epi8(vector(quarters[0]), bytes, vector(quarters[1]));
    let others = _mm512_permutex2var_epi8(vector(quarters[2]), bytes, vector(quarters[3]));
    _mm512_mask_blend_epi8(_mm512_movepi8_mask(bytes), below_128, others)
}

/// Each 64 bits have the codes of four literals, and the second vector how many bits those take. `entries` are of 16
/// bits: a length in the highest 4, and a code in the others.
#[inline]
#[target_feature(enable = "avx512vbmi")]
fn join_fours(entries: __m512i) -> (__m512i, __m512i) {
    let code_of = |entries| _mm512_and_si512(entries, _mm512_set1_epi32(0xFFF));
    let (second, lengths) = (_mm512_srli_epi32::<16>(entries), _mm512_srli_epi16::<12>(entries));
    let twos = _mm512_or_si512(_mm512_sllv_epi32(code_of(entries), _mm512_srli_epi32::<28>(entries)), code_of(second));
    let of_second_two = _mm512_srli_epi64::<32>(_mm512_madd_epi16(lengths, _mm512_set1_epi16(1)));
    let first_two = _mm512_sllv_epi64(_mm512_maskz_mov_epi32(0x5555, twos), of_second_two);
    (_mm512_or_si512(first_two, _mm512_srli_epi64::<32>(twos)), _mm512_sad_epu8(lengths, _mm512_setzero_si512()))
}

#[target_feature(enable = "avx512vbmi,bmi2")]
fn put_codes(vectors: &[[u8; 64]], entries: &Entries, stream: &mut Stream<'_>) {
    /// So many vectors are coded before any is put, or each word would be fetched from its register alone.
    const AT_ONCE: usize = 16;
    let (tables, mut steps) = (byte_tables(entries), [[[0; 8]; 2]; 2 * AT_ONCE]);
    for some in vectors.rchunks(AT_ONCE) {
        let mut count = 0;
        for bytes in some {
            let bytes = vector(*bytes);
            let (low, high) = (look_up(bytes, &tables[0]), look_up(bytes, &tables[1]));
            // Of each 16 literals, these have the first 8 and the last 8.
            let (front, back) =
                (join_fours(_mm512_unpacklo_epi8(low, high)), join_fours(_mm512_unpackhi_epi8(low, high)));
            let first = (_mm512_unpacklo_epi64(front.0, back.0), _mm512_unpacklo_epi64(front.1, back.1));
            let second = (_mm512_unpackhi_epi64(front.0, back.0), _mm512_unpackhi_epi64(front.1, back.1));
            let bits = _mm512_add_epi64(first.1, second.1);
            if _mm512_cmpgt_epu64_mask(bits, _mm512_set1_epi64(STEP_BITS as i64)) == 0 {
                steps[count] = [words(_mm512_or_si512(_mm512_sllv_epi64(first.0, second.1), second.0)), words(bits)];
                count += 1;
                continue;
            }
            for order in [_mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15)] {
                let in_order = |front, back| words(_mm512_permutex2var_epi64(front, order, back));
                steps[count] = [in_order(front.0, back.0), in_order(front.1, back.1)];
                count += 1;
            }
        }
        for [codes, bits] in steps[..count].iter().rev() {
            for at in (0..8).rev() {
                stream.put(codes[at], bits[at]);
            }
        }
    }
}
