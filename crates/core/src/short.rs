//! Comparing, copying and searching short runs of bytes, a word at a time. A call to the C library costs more than they do.

#[inline(always)]
fn word<const BYTES: usize>(bytes: &[u8], at: usize) -> [u8; BYTES] {
    *bytes[at..].first_chunk().expect("it is in range")
}

/// `a == b`, with no call for up to 48 bytes.
#[inline(always)]
pub fn are_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        length if length != b.len() => false,
        0 => true,
        length @ 1..4 => (a[0] == b[0]) & (a[length / 2] == b[length / 2]) & (a[length - 1] == b[length - 1]),
        length @ 4..8 => (word::<4>(a, 0) == word(b, 0)) & (word::<4>(a, length - 4) == word(b, length - 4)),
        length @ 8..16 => (word::<8>(a, 0) == word(b, 0)) & (word::<8>(a, length - 8) == word(b, length - 8)),
        length @ 16..=32 => (word::<16>(a, 0) == word(b, 0)) & (word::<16>(a, length - 16) == word(b, length - 16)),
        length @ 33..=48 => (word::<32>(a, 0) == word(b, 0)) & (word::<16>(a, length - 16) == word(b, length - 16)),
        _ => a == b,
    }
}

/// Up to 8 bytes as a little-endian number.
#[inline(always)]
pub fn to_word(bytes: &[u8]) -> u64 {
    let (byte, four) = (|at: usize| u64::from(bytes[at]), |at| u64::from(u32::from_le_bytes(word(bytes, at))));
    match bytes.len() {
        0 => 0,
        length @ 1..4 => byte(0) | byte(length / 2) << (length / 2 * 8) | byte(length - 1) << (length * 8 - 8),
        length => four(0) | four(length - 4) << (length * 8 - 32),
    }
}

/// Its first 8 bytes and its length. Two texts, of which one has no more than those, are the same if their tags are.
#[inline(always)]
pub fn to_tag(bytes: &[u8]) -> u128 {
    (bytes.len() as u128) << 64 | u128::from(to_word(&bytes[..bytes.len().min(8)]))
}

/// Appends the first `length` of `all`. A copy of a fixed size needs no call.
#[inline(always)]
pub(crate) fn append_start<const BYTES: usize>(bytes: &mut Vec<u8>, all: [u8; BYTES], length: usize) {
    bytes.reserve(BYTES);
    let held = bytes.len();
    bytes.spare_capacity_mut()[..BYTES].write_copy_of_slice(&all);
    // SAFETY: so many have just been written.
    unsafe { bytes.set_len(held + length.min(BYTES)) }
}

/// Appends up to twice `BYTES` bytes, and no fewer than those, as two copies that may overlap.
#[inline(always)]
fn append_both_ends<const BYTES: usize>(bytes: &mut Vec<u8>, more: &[u8]) {
    append_start(bytes, word::<BYTES>(more, 0), more.len() - BYTES);
    append_start(bytes, word::<BYTES>(more, more.len() - BYTES), BYTES);
}

/// `bytes.extend_from_slice(more)`, with no call for up to 64 bytes.
#[inline(always)]
pub fn append(bytes: &mut Vec<u8>, more: &[u8]) {
    match more.len() {
        length @ 0..=8 => append_start(bytes, to_word(more).to_le_bytes(), length),
        9..=16 => append_both_ends::<8>(bytes, more),
        17..=32 => append_both_ends::<16>(bytes, more),
        33..=64 => append_both_ends::<32>(bytes, more),
        _ => bytes.extend_from_slice(more),
    }
}

/// The first 8 bytes, as a number that sorts as they do.
#[inline(always)]
pub fn head(bytes: &[u8]) -> u64 {
    to_word(&bytes[..bytes.len().min(8)]).swap_bytes()
}

/// `a.cmp(b)` where their [`head`] is the same, with no call if that is all that one has.
#[inline(always)]
pub fn compare_tails(a: &[u8], b: &[u8]) -> std::cmp::Ordering {
    if a.len().min(b.len()) <= 8 { a.len().cmp(&b.len()) } else { a.cmp(b) }
}

/// `a.cmp(b)`, with no call for most.
#[inline(always)]
pub fn compare(a: &[u8], b: &[u8]) -> std::cmp::Ordering {
    head(a).cmp(&head(b)).then_with(|| compare_tails(a, b))
}

/// `text.contains('\0')`, with no call.
#[inline(always)]
pub fn has_nul(text: &str) -> bool {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let zeros = |word: u64| word.wrapping_sub(EACH) & !word & EACH << 7;
    let bytes = text.as_bytes();
    match bytes.last_chunk() {
        Some(last) => bytes.as_chunks().0.iter().chain([last]).any(|word| zeros(u64::from_le_bytes(*word)) != 0),
        None => zeros(to_word(bytes) | u64::MAX << (8 * bytes.len())) != 0,
    }
}

/// A bit for each byte that [`find_special`] looks for.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn special_bits(bytes: [u8; 16]) -> u32 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_cmplt_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };
    // SAFETY: every x86-64 processor has SSE2, and the load needs no alignment.
    unsafe {
        let bytes = _mm_loadu_si128(bytes.as_ptr().cast());
        let equal = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
        // The comparison is signed, so the bytes beyond ASCII are below a space too.
        let outside = _mm_cmplt_epi8(bytes, _mm_set1_epi8(b' ' as i8));
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(equal(b'"'), equal(b'\\')), outside)) as u32
    }
}

/// Turns each digit of a word into its value, by exclusive or.
pub(crate) const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// The top bit of the first byte that is above 9, and perhaps of later ones.
#[inline(always)]
pub(crate) fn not_digits(values: u64) -> u64 {
    (values.wrapping_add(u64::from_le_bytes([0x76; 8])) | values) & u64::from_le_bytes([0x80; 8])
}

/// The number with these 8 digits, of which the lowest byte is the first.
#[inline(always)]
pub(crate) fn join_digits(values: u64) -> i64 {
    let pairs = (values * 10 + (values >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    ((fours & 0xFFFF) * 10_000 + (fours >> 32)) as i64
}

/// The number that the digits from `at` on spell, which wraps beyond 18 of them, and where they end.
#[inline(always)]
pub fn take_digits(bytes: &[u8], mut at: usize) -> (i64, usize) {
    // Up to 7 need no branch, which their varying count would mispredict.
    if let Some(next) = bytes.get(at..at + 8) {
        let digits = u64::from_le_bytes(word(next, 0)) ^ ZEROS;
        if let count @ 1..8 = not_digits(digits).trailing_zeros() / 8 {
            return (join_digits(digits << (64 - 8 * count)), at + count as usize);
        }
    }
    let mut number = 0_i64;
    while let Some(digit @ b'0'..=b'9') = bytes.get(at) {
        (number, at) = (number.wrapping_mul(10).wrapping_add(i64::from(digit - b'0')), at + 1);
    }
    (number, at)
}

/// Where the first quote, backslash, control character or byte beyond ASCII is, from `at` on.
#[inline(always)]
pub fn find_special(bytes: &[u8], mut at: usize) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    if let Some(last) = bytes.len().checked_sub(16) {
        // The last 16 bytes overlap those before them, which leaves no rest to go through one by one.
        while at < bytes.len() {
            let start = at.min(last);
            match special_bits(word(bytes, start)) >> (at - start) {
                0 => at = start + 16,
                found => return Some(at + found.trailing_zeros() as usize),
            }
        }
        return None;
    }
    const EACH: u64 = 0x0101_0101_0101_0101;
    while let Some(next) = bytes.get(at..at + 8) {
        let word = u64::from_le_bytes(word(next, 0));
        // A byte's top bit is set where the subtraction borrows. That can only mislead after a true find.
        let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit));
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        let found = (equal(b'"') | equal(b'\\') | below(word, b' ') | word) & (EACH << 7);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    (at..bytes.len()).find(|at| matches!(bytes[*at], b'"' | b'\\' | ..b' ' | 0x80..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_end_at_any_other_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (count, next) in (0..19).flat_map(|count| (0..=u8::MAX).map(move |next| (count, next))) {
            let digits = String::from_iter((0..count).map(|_| rng.digit(10)));
            let rest = Vec::from_iter((0..rng.usize(..9)).map(|_| rng.u8(..)));
            let bytes = [b"x", digits.as_bytes(), &[if next.is_ascii_digit() { b',' } else { next }], &rest].concat();
            assert_eq!(take_digits(&bytes, 1), (digits.parse().unwrap_or(0), 1 + count));
        }
    }

    #[test]
    fn bytes_of_any_length_are_appended_whole() {
        let (all, mut bytes, mut expected) = (Vec::from_iter(1..80), Vec::new(), Vec::new());
        for length in 0..all.len() {
            append(&mut bytes, &all[..length]);
            expected.extend_from_slice(&all[..length]);
            bytes.shrink_to_fit();
        }
        assert_eq!(bytes, expected);
    }

    #[test]
    fn one_byte_is_noticed_wherever_it_lies() {
        for length in 0..52 {
            let plain = vec![b'a'; length];
            assert!(are_same(&plain, &plain) && !are_same(&plain, &[b'a'; 52]) && find_special(&plain, 0).is_none());
            for (at, byte) in (0..length).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
                let mut other = plain.clone();
                other[at] = byte;
                assert_eq!(are_same(&plain, &other), byte == b'a');
                assert!(length > 8 || (to_tag(&other) == to_tag(&plain)) == (byte == b'a'));
                assert!(at > 8 || to_tag(&other) != to_tag(&other[..at]));
                let (start, bytes) = (&plain[..at], to_word(&other[..length.min(8)]).to_le_bytes());
                assert_eq!(
                    [compare(&other, &plain), compare(&other, start)],
                    [other.cmp(&plain), other[..].cmp(start)]
                );
                assert!(bytes.into_iter().eq(other.iter().copied().chain([0; 8]).take(8)));
                assert!(str::from_utf8(&other).is_ok_and(has_nul) == (byte == 0));
                let mut both = vec![1];
                append(&mut both, &other);
                assert_eq!(both[1..], other);
                let is_special = !(b' '..0x80).contains(&byte) || b"\"\\".contains(&byte);
                assert_eq!(find_special(&other, 0), is_special.then_some(at));
                assert_eq!([at, at + 1].map(|from| find_special(&other, from)), [is_special.then_some(at), None]);
            }
        }
    }
}
