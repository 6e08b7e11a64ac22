//! Passes over the commonest JSON values, several times as fast as the general reader. It accepts nothing that that one
//! would not, and leaves the rest to it.

use dayroll_core::short::{find_special, take_digits};

const MOST_DEPTH: usize = 8;

/// Where the value ends that starts at `at`.
pub fn end_of(bytes: &[u8], at: usize) -> Option<usize> {
    value(bytes, at, 0)
}

#[inline(always)]
fn value(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    match *bytes.get(at)? {
        b'"' => text(bytes, at),
        b'0'..=b'9' => number(bytes, at),
        b'-' => number(bytes, at + 1),
        b'[' => members::<b']'>(bytes, at + 1, depth + 1),
        b'{' => members::<b'}'>(bytes, at + 1, depth + 1),
        _ => ["null", "true", "false"]
            .into_iter()
            .find(|word| bytes[at..].starts_with(word.as_bytes()))
            .map(|word| at + word.len()),
    }
}

#[inline(always)]
fn text(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = find_special(bytes, at + 1)?;
        match bytes[at] {
            b'"' => return Some(at + 1),
            b'\\' if matches!(bytes.get(at + 1)?, b'"' | b'\\' | b'/' | b'n' | b'r' | b't') => at += 1,
            0x80.. => at += bytes[at + 1..].iter().take_while(|byte| !byte.is_ascii()).count(),
            _ => return None,
        }
    }
}

#[inline(always)]
fn number(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = |at| Some(take_digits(bytes, at).1).filter(|end| (1..=18).contains(&(end - at)));
    let whole = digits(at).filter(|end| bytes[at] != b'0' || *end == at + 1)?;
    let end = if bytes.get(whole) == Some(&b'.') { digits(whole + 1)? } else { whole };
    (!matches!(bytes.get(end), Some(b'e' | b'E'))).then_some(end)
}

/// Of a list or an object, from after its opening bracket.
fn members<const CLOSE: u8>(bytes: &[u8], mut at: usize, depth: usize) -> Option<usize> {
    let after = |mark: u8, at: usize| match bytes.get(at..at + 2)? {
        [own, b' '] if *own == mark => Some(at + 2),
        [own, _] if *own == mark => Some(at + 1),
        _ => None,
    };
    if *bytes.get(at).filter(|_| depth <= MOST_DEPTH)? == CLOSE {
        return Some(at + 1);
    }
    loop {
        if CLOSE == b'}' {
            at = after(b':', text(bytes, Some(at).filter(|at| bytes.get(*at) == Some(&b'"'))?)?)?;
        }
        at = value(bytes, at, depth)?;
        if *bytes.get(at)? == CLOSE {
            return Some(at + 1);
        }
        at = after(b',', at)?;
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn any_value(rng: &mut Rng, depth: usize) -> String {
        const SCALARS: [&str; 10] =
            ["0", "-12", "3.50", "-0.5", "null", "true", "false", r#""""#, r#""São \"Paulo\"\\""#, r#""a plain text""#];
        let (comma, count) = ([",", ", "][rng.usize(..2)], rng.usize(..4));
        match rng.u8(..if depth < 3 { 4 } else { 2 }) {
            0 | 1 => SCALARS[rng.usize(..SCALARS.len())].to_owned(),
            2 => format!("[{}]", Vec::from_iter((0..count).map(|_| any_value(rng, depth + 1))).join(comma)),
            _ => format!(
                "{{{}}}",
                Vec::from_iter((0..count).map(|at| format!("\"{at}\":{}", any_value(rng, depth + 1)))).join(comma)
            ),
        }
    }

    #[test]
    fn a_value_ends_where_the_general_reader_says_or_is_left_to_it() {
        const MARKS: &[u8] = b"\"\\[]{},:.-0e u\n\xFF";
        let mut rng = Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut bytes = any_value(&mut rng, 0).into_bytes();
            assert_eq!(end_of(&bytes, 0), Some(bytes.len()));
            match (rng.u8(..4), rng.usize(..bytes.len()), MARKS[rng.usize(..MARKS.len())]) {
                (0, at, _) => bytes.truncate(at),
                (1, at, _) => _ = bytes.remove(at),
                (2, at, mark) => bytes.insert(at + 1, mark),
                (_, at, mark) => bytes[at] = mark,
            }
            let mut json = jiter::Jiter::new(&bytes);
            let expected = json.next_skip().ok().map(|()| json.current_index());
            assert!([None, expected].contains(&end_of(&bytes, 0)), "{}", bytes.escape_ascii());
        }
    }
}
