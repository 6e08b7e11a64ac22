//! Finds a sample's two ids: the user's, and the one that a visitor has before signing in. No I/O.

use super::{NON_KEYS, Sampled, UNRANKED, words};

/// As Segment, GA4, Snowplow, Matomo and Amplitude name it. The first three say that it is anonymous.
const ALIAS_WORDS: &str = "anonymous anon pseudo domain visitor cookie device";
const USER_WORDS: &str = "user customer member person";

fn is_id(field: &Sampled) -> bool {
    let words = words(field.subject());
    words.last().is_some_and(|last| last.ends_with("id")) && !words.iter().any(|word| word.starts_with("session"))
}

/// Of so many records, rounded up.
pub fn percent_lacking(id: &Sampled, records: usize) -> usize {
    let ids = id.values.iter().filter(|value| !value.is_empty() && !NON_KEYS.contains(&value.as_str())).count();
    (100 * (records - ids)).div_ceil(records.max(1))
}

/// The indexes of the key and the alias. The user's id may be `given`.
pub fn choose(fields: &[&Sampled], given: Option<usize>, records: usize) -> Option<(usize, usize)> {
    let ids = || fields.iter().enumerate().filter(|(_, field)| is_id(field));
    let (rank, alias) =
        ids().map(|(at, field)| (field.rank(ALIAS_WORDS), at)).min().filter(|(rank, _)| *rank != UNRANKED)?;
    // `user_id` goes before Snowplow's `network_userid`.
    let users = ids().filter(|(_, field)| field.rank(ALIAS_WORDS) == UNRANKED && field.rank(USER_WORDS) != UNRANKED);
    let user = users.min_by_key(|(_, field)| (field.rank(USER_WORDS), field.subject().len())).map(|(at, _)| at);
    let key = given.or(user).filter(|key| fields[*key].rank(ALIAS_WORDS) == UNRANKED)?;
    // Where every record has a user, a device's id is only a fact about the event.
    (rank < 3 || percent_lacking(fields[key], records) > 0).then_some((key, alias))
}
