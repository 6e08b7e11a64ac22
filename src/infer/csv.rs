//! The settings that a CSV sample's values call for.

use dayroll_core::calendar::Calendar;
use dayroll_core::value::{TimeFormat, Type};

use super::{Sampled, types};

/// Unlike `NA` and `None`, these are no country and no answer, so a text column has no other use for them.
pub const NULL_WORDS: [&str; 4] = ["NULL", "null", "(null)", "<null>"];

/// Whether the line that was taken for the header is a row: where the others have a time, so does it.
pub fn lacks_header(fields: &[Sampled]) -> bool {
    fields.iter().filter(|field| !field.values.is_empty()).any(|field| {
        let guess = types::guess(field);
        let format = guess.format.map_or(Ok(TimeFormat::Iso), |format| format.parse());
        let fits = |of: Type| format.is_ok_and(|format| of.parse_owned(&field.path, &format, &Calendar::UTC).is_ok());
        // A count of seconds is no time by itself, and a year may be a column's name.
        let is_long_number = guess.of == Type::Int && field.path.len() >= 9;
        (guess.of.is_time() || is_long_number) && fits(guess.of)
    })
}

/// Those that stand for null among numbers or times, and so in the file's other columns too.
pub fn null_words(fields: &[Sampled]) -> Vec<&'static str> {
    let typed = Vec::from_iter(fields.iter().filter(|field| types::guess(field).of != Type::Text));
    let occurs = |word: &&str| typed.iter().any(|field| field.values.iter().any(|value| value == word));
    NULL_WORDS.into_iter().filter(occurs).collect()
}
