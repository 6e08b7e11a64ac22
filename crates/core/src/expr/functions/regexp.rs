//! Regular expressions in the syntax of RE2, which DuckDB uses. A search takes time in proportion to its text.

use regex::{Regex, RegexBuilder};

use super::signature::Call;
use super::text::{append, owned, truth};
use crate::expr::typed::Bound;
use crate::value::Type;

const MAX_COMPILED_BYTES: usize = 2 << 20;

/// Each search of a global replacement may read all the rest of the text, so their number times its length is limited.
const MAX_SEARCHED_BYTES: usize = 1 << 28;

pub fn matches(mut call: Call) -> Bound {
    let regex = compile(&call.take_quoted(1), &call.take_quoted(1))?;
    call.gives(Type::Bool, move |x| truth(regex.is_match(x.text(0))))
}

pub fn extract(mut call: Call) -> Bound {
    let pattern = call.take_quoted(1);
    let has_group = call.arguments.get(1).is_some_and(|argument| argument.of == Some(Type::Int));
    let group = if has_group { call.take_integer(1) } else { Some(0) };
    let group = group.filter(|group| (0..=9).contains(group)).ok_or("the group must be a constant from 0 to 9")?;
    let regex = compile(&pattern, &call.take_quoted(1))?;
    call.gives(Type::Text, move |x| {
        let found = match group {
            0 => regex.find(x.text(0)),
            _ => regex.captures(x.text(0)).and_then(|groups| groups.get(group as usize)),
        };
        owned(found.map_or("", |found| found.as_str()))
    })
}

pub fn replace(mut call: Call) -> Bound {
    let (pattern, options) = (call.take_quoted(1), call.take_quoted(2));
    let (regex, is_global) = (compile(&pattern, &options.replace('g', ""))?, options.contains('g'));
    if let Some(replacement) = call.arguments[1].as_quoted() {
        pieces(replacement, &regex)?;
    }
    call.gives(Type::Text, move |x| {
        let (text, pieces) = (x.text(0), pieces(x.text(1), &regex)?);
        let (mut result, mut done, mut searched) = (String::new(), 0, 0);
        for groups in regex.captures_iter(text).take(if is_global { usize::MAX } else { 1 }) {
            searched += text.len() - done + pieces.len();
            if searched > MAX_SEARCHED_BYTES {
                return Err(format!("a text of {} bytes has too many matches to replace them all", text.len()));
            }
            append(&mut result, &text[done..groups.get_match().start()])?;
            for (plain, group) in &pieces {
                append(&mut result, plain)?;
                append(&mut result, group.and_then(|group| groups.get(group)).map_or("", |found| found.as_str()))?;
            }
            done = groups.get_match().end();
        }
        append(&mut result, &text[done..])?;
        owned(result)
    })
}

/// A replacement as runs of plain text, each with the group that follows it.
fn pieces<'a>(mut replacement: &'a str, regex: &Regex) -> Result<Vec<(&'a str, Option<usize>)>, String> {
    let mut pieces = Vec::new();
    while let Some(at) = replacement.find('\\') {
        pieces.push(match replacement.as_bytes().get(at + 1) {
            Some(b'\\') => (&replacement[..=at], None),
            Some(digit @ b'0'..=b'9') if usize::from(digit - b'0') < regex.captures_len() => {
                (&replacement[..at], Some(usize::from(digit - b'0')))
            }
            _ => return Err(r"in the replacement, \ must be followed by \ or by the number of a group".to_owned()),
        });
        replacement = &replacement[at + 2..];
    }
    pieces.push((replacement, None));
    Ok(pieces)
}

fn compile(pattern: &str, options: &str) -> Result<Regex, String> {
    let translated = if options.contains('l') { regex::escape(pattern) } else { translate(pattern) };
    let mut builder = RegexBuilder::new(&translated);
    for option in options.chars() {
        match option {
            'c' | 'i' => builder.case_insensitive(option == 'i'),
            'm' | 'n' | 'p' | 's' => builder.dot_matches_new_line(option == 's'),
            'l' | ' ' => continue,
            _ => return Err(format!("unknown option {option}; the options are c, i, l, s and, to replace, g")),
        };
    }
    builder.size_limit(MAX_COMPILED_BYTES).octal(true).build().map_err(|error| {
        // The lines before the last show the translated pattern, which the user did not write.
        let why = error.to_string();
        let why = why.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("the pattern {} is not valid: {why}", crate::error::quoted(pattern))
    })
}

/// Respells what RE2 reads differently: its `\d`, `\s`, `\w` and `\b` are ASCII, its classes have no nesting and no
/// operators, and a brace that starts no count is plain.
fn translate(pattern: &str) -> String {
    let (mut rest, mut result, mut in_class) = (pattern, String::new(), false);
    while let Some(next) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (taken, spelled): (usize, Option<String>) = match (next, rest[next.len_utf8()..].chars().next()) {
            ('\\', Some('Q')) => {
                (through(r"\E"), Some(regex::escape(rest[2..].split(r"\E").next().unwrap_or_default())))
            }
            ('\\', Some('p' | 'P' | 'x')) if rest[2..].starts_with('{') => (through("}"), None),
            ('\\', Some('1'..='7')) if !rest[2..].starts_with(|digit: char| digit.is_digit(8)) => {
                // A backreference, which the parser must refuse and not read as an octal number.
                (2, Some(r"\9".to_owned()))
            }
            ('\\', Some(escaped)) => (1 + escaped.len_utf8(), ascii_escape(escaped).map(str::to_owned)),
            ('[', Some(':')) if in_class && rest.contains(":]") => (through(":]"), None),
            ('[' | '&' | '~', _) if in_class => (1, Some(format!(r"\{next}"))),
            ('-', Some('-')) if in_class => (2, Some(r"-\-".to_owned())),
            ('[', _) => {
                in_class = true;
                (
                    ["[^]", "[]", "[^", "["]
                        .iter()
                        .find(|start| rest.starts_with(**start))
                        .map_or(1, |start| start.len()),
                    None,
                )
            }
            (']', _) => {
                in_class = false;
                (1, None)
            }
            ('{', _) if !starts_count(rest) => (1, Some(r"\{".to_owned())),
            _ => (next.len_utf8(), None),
        };
        result += spelled.as_deref().unwrap_or(&rest[..taken]);
        rest = &rest[taken..];
    }
    result
}

fn ascii_escape(escaped: char) -> Option<&'static str> {
    Some(match escaped {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        '<' => "<",
        '>' => ">",
        _ => return None,
    })
}

/// `{2}`, `{2,}` or `{2,5}`.
fn starts_count(text: &str) -> bool {
    let is_digit = |character: char| character.is_ascii_digit();
    let rest = text[1..].trim_start_matches(is_digit);
    let rest = rest.strip_prefix(',').map_or(rest, |most| most.trim_start_matches(is_digit));
    text[1..].starts_with(is_digit) && rest.starts_with('}')
}
