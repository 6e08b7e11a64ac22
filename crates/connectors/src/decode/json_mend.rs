//! Makes JSON of a record whose only faults lie within its strings, so that one odd text does not cost the others.

/// No text has this byte, so a string that gets it can be skipped but not read.
const UNREADABLE: u8 = 0xFF;

/// The UTF-16 unit of the escape that `bytes` start with.
fn unit(bytes: &[u8]) -> Option<u16> {
    let digits = bytes.strip_prefix(b"\\u")?.get(..4).filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// A copy of the same length, in which half a surrogate pair is U+FFFD, and a bare control character or an unknown
/// escape is unreadable. `None` if there is none of those.
pub fn mend(bytes: &[u8]) -> Option<Vec<u8>> {
    let (mut mended, mut at, mut is_in_string) = (bytes.to_vec(), 0, false);
    while at < bytes.len() {
        let (length, replacement): (usize, &[u8]) = match (&bytes[at..], unit(&bytes[at..])) {
            ([b'"', ..], _) => {
                is_in_string = !is_in_string;
                (1, &[])
            }
            _ if !is_in_string => (1, &[]),
            (_, Some(0xD800..=0xDBFF)) if matches!(unit(&bytes[at + 6..]), Some(0xDC00..=0xDFFF)) => (12, &[]),
            (_, Some(0xD800..=0xDFFF)) => (6, b"\\ufffd"),
            (_, Some(_)) => (6, &[]),
            ([b'\\', escaped, ..], _) if b"\"\\/bfnrt".contains(escaped) => (2, &[]),
            // At a line's end it is likelier that the record was cut short.
            ([b'\\' | ..=9 | 11..=31, ..], _) => (1, &[UNREADABLE]),
            _ => (1, &[]),
        };
        mended[at..][..replacement.len()].copy_from_slice(replacement);
        at += length;
    }
    (mended != bytes).then_some(mended)
}
