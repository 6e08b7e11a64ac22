//! From a sample's values to the text of a configuration with one cumulative model. No I/O.

mod alias;
pub mod csv;
mod types;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use dayroll_core::error::{quoted, suggest, usage};
use dayroll_core::value::Type;

use self::types::Guess;

const MOST_METRICS: usize = 5;
const ID_ENDINGS: [&str; 4] = ["no", "number", "key", "ref"];
const NO_IDS: [&str; 7] = ["paid", "valid", "invalid", "void", "grid", "bid", "android"];
/// The model's own, whose names no field may take.
const MODEL_COLUMNS: &str =
    "snapshot_date activity_array is_active_today is_daily_active is_weekly_active is_monthly_active num_events";
const EVENT_IDS: [&str; 3] = ["event_id", "message_id", "insert_id"];
const NON_KEYS: [&str; 7] = ["undefined", "null", "NULL", "None", "nil", "NaN", "[object Object]"];

// Hints: words to look for in a field's path, the likeliest first.
const KEY_WORDS: &str = "user uid customer member account client distinct visitor player person anonymous device email";
/// Their ids are those of a record, and not of whose it is.
const RECORD_WORDS: &str = "event message insert request trace row record";
const TIME_WORDS: &str = "event timestamp time datetime ts when occurred created at date collector";
/// A device's clock may be wrong by years, so trackers send a time beside it that their collector has corrected.
const DEVICE_CLOCK_WORDS: &str = "original client dvce device sent";
const CORRECTED_WORDS: &str = "derived corrected";
/// Their dates are about the user or the future, and not when the event was.
const OTHER_DATES: &str = "birth birthday birthdate born dob expires expiry expiration due until";
/// These may be the event's, where nothing else is.
const EARLIER_DATES: &str = "signup registered registration joined since";
const KIND_WORDS: &str = "event action type kind activity name";
/// The rank of a path with none of the hints.
const UNRANKED: usize = usize::MAX;

/// One path, with its values that are not null.
pub struct Sampled {
    pub path: String,
    pub is_text: bool,
    pub values: Vec<String>,
}

/// In lower case, split at other characters and at capitals.
fn words(name: &str) -> Vec<String> {
    let capital = regex_lite::Regex::new("([a-z0-9])([A-Z])").expect("the pattern is valid");
    let split = capital.replace_all(name, "$1 $2").to_lowercase();
    split.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

impl Sampled {
    /// The commonest first.
    pub fn tally(&self) -> Vec<(&str, usize)> {
        let mut counts: HashMap<&str, usize> = HashMap::new();
        self.values.iter().for_each(|value| *counts.entry(value).or_default() += 1);
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(value, count)| (std::cmp::Reverse(*count), *value));
        counts
    }

    /// What a column is named after: a parameter's key, or else the whole path.
    fn subject(&self) -> &str {
        self.path.split_once("[key=").and_then(|(_, rest)| rest.split_once(']')).map_or(&self.path, |(key, _)| key)
    }

    /// Lower is likelier.
    fn rank(&self, hints: &str) -> usize {
        let words = words(self.subject());
        let has = |hint: &str| words.iter().any(|word| word.trim_end_matches("id") == hint.trim_end_matches("id"));
        hints.split(' ').position(has).unwrap_or(UNRANKED)
    }
}

/// What the user has said, by path.
pub struct Choices {
    pub key: Option<String>,
    pub time: Option<String>,
    pub time_format: Option<String>,
}

/// A TOML string that stays as it is when the file is read.
pub fn literal(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string().replace('\u{7f}', "\\u007f")
}

/// Gives out names that SQL and every warehouse take, each once.
struct Names(HashSet<String>);

impl Names {
    fn add(&mut self, prefix: &str, text: &str) -> String {
        let mut name = format!("{prefix}{}", words(text).join("_"));
        name.truncate(40);
        let name = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("column_{name}") };
        let mut copies = (1..).map(|copy| if copy == 1 { name.clone() } else { format!("{name}_{copy}") });
        copies.find(|name| self.0.insert(name.clone())).expect("some name is free")
    }
}

struct Column<'a> {
    field: &'a Sampled,
    name: String,
    guess: Guess,
    distinct: usize,
}

impl Column<'_> {
    fn declaration(&self) -> String {
        let Self { name, field: Sampled { path, .. }, guess: Guess { of, format, .. }, .. } = self;
        let path = (path != name).then(|| format!(", path = {}", literal(path)));
        let format = format.as_ref().map(|format| format!(", format = {}", literal(format)));
        let more: String = path.into_iter().chain(format).collect();
        if more.is_empty() { format!("{name} = \"{of}\"") } else { format!("{name} = {{ type = \"{of}\"{more} }}") }
    }
}

/// The indexes of the key, and of the alias, the time and the kind of event.
fn choose(columns: &mut [Column<'_>], choices: &Choices) -> Result<(usize, [Option<usize>; 3])> {
    let paths = || columns.iter().map(|column| column.field.path.as_str());
    let named = |flag: &str, name: &String| {
        let unknown = || usage(format!("{flag}: the sample has no \"{name}\"; {}", suggest(name, paths())));
        paths().position(|path| path == name).ok_or_else(unknown)
    };
    let all = || columns.iter().enumerate();
    let most = all().map(|(_, column)| column.field.values.len()).max().unwrap_or(0);
    let is_rare = |field: &Sampled| field.values.len() * 2 < most;
    let is_among = |field: &Sampled, hints| field.rank(hints) != UNRANKED;

    let times = all().filter(|(_, column)| column.guess.of.is_time() && !is_among(column.field, OTHER_DATES));
    let likeliest = times.min_by_key(|(_, Column { field, guess, .. })| {
        let clock = (is_among(field, DEVICE_CLOCK_WORDS), !is_among(field, CORRECTED_WORDS));
        (is_among(field, EARLIER_DATES), is_rare(field), clock, field.rank(TIME_WORDS), guess.of == Type::Date)
    });
    let time = choices.time.as_ref().map(|name| named("--time", name)).transpose()?.or(likeliest.map(|(at, _)| at));

    let keys = all().filter(|(at, column)| matches!(column.guess.of, Type::Int | Type::Text) && Some(*at) != time);
    let likeliest = keys.min_by_key(|(_, Column { field, distinct, .. })| {
        let words = words(field.subject());
        let last = words.last().map_or("", String::as_str);
        let is_id = ID_ENDINGS.contains(&last) || (last.ends_with("id") && !NO_IDS.contains(&last));
        // user_agent is about the user and not the user, and a bare `device` is a kind of device.
        let is_whose = is_id || (words.len() == 1 && last != "device");
        let rank = if is_whose { field.rank(KEY_WORDS) } else { UNRANKED };
        let is_unique = *distinct == field.values.len();
        // A name says more than the counts of a sample do.
        let by_name = (rank == UNRANKED, is_unique && is_among(field, RECORD_WORDS), rank == UNRANKED && !is_id);
        (by_name, is_rare(field), rank, is_unique, std::cmp::Reverse(*distinct))
    });
    let (given, fields) =
        (choices.key.as_ref().map(|name| named("--key", name)).transpose()?, all().map(|(_, one)| one.field));
    let (user, alias) = alias::choose(&Vec::from_iter(fields), given, most).unzip();
    let key = given.or(user).or(likeliest.map(|(at, _)| at));
    let key = key.ok_or_else(|| usage("no field of the sample looks like a user's id; name one with --key"))?;

    let kinds = all().filter(|(at, Column { field, name, guess, distinct })| {
        let is_a_kind = guess.of == Type::Text && *distinct <= 200 && !name.ends_with("id");
        *at != key && Some(*at) != time && is_a_kind && is_among(field, KIND_WORDS)
    });
    let kind = kinds.min_by_key(|(_, Column { field, .. })| (is_rare(field), field.rank(KIND_WORDS))).map(|(at, _)| at);

    if columns[key].guess.of != Type::Int || alias.is_some() {
        for id in alias.into_iter().chain([key]) {
            columns[id].guess = Guess { of: Type::Text, format: None, rival: None };
        }
    }
    if let Some(Column { guess, field: Sampled { path, values, .. }, .. }) = time.map(|at| &mut columns[at]) {
        match (&choices.time_format, &guess.format, &guess.rival) {
            (Some(format), ..) => *guess = Guess { of: Type::Timestamp, format: Some(format.clone()), rival: None },
            (None, Some(one), Some(other)) => {
                let example = quoted(&values[0]);
                return Err(usage(format!("{path}: {example} is ambiguous; give --time-format '{one}' or '{other}'")));
            }
            _ if !guess.of.is_time() => {
                return Err(usage(format!("{path} does not read as a time; give --time-format")));
            }
            _ => {}
        }
    }
    Ok((key, [alias, time, kind]))
}

/// All of the file from the source's columns on, and its key, time and metrics for the terminal.
/// The first `unnamed` fields are the cells of a file without a header, all of which must be declared in order.
pub fn columns_and_model(fields: &[Sampled], unnamed: usize, choices: &Choices) -> Result<(String, String)> {
    let mut names = Names(MODEL_COLUMNS.split(' ').map(str::to_owned).collect());
    let column = |field| {
        let guess = types::guess(field);
        Column { field, name: names.add("", field.subject()), guess, distinct: field.tally().len() }
    };
    let mut columns: Vec<Column<'_>> = fields.iter().map(column).collect();
    let (key, [alias, time, kind]) = choose(&mut columns, choices)?;
    let chosen = [Some(key), alias, time, kind].into_iter().flatten().filter(|at| *at >= unnamed);
    let used = Vec::from_iter((0..unnamed).chain(chosen));

    let mut lines = vec!["[sources.events.columns]".to_owned()];
    lines.extend(used.iter().map(|at| columns[*at].declaration()));
    let unused = Vec::from_iter((0..columns.len()).filter(|at| !used.contains(at)).map(|at| &columns[at]));
    if !unused.is_empty() {
        lines.push("# Also in the sample. Declare a column to use it in `where` or in a metric.".to_owned());
    }
    lines.extend(unused.iter().map(|column| format!("# {}", column.declaration())));

    lines.push("\n[models.active_users_cumulated]\nkind = \"cumulative\"\nsource = \"events\"".to_owned());
    lines.push(format!("# The sample has {} of these.\nkey = \"{}\"", columns[key].distinct, columns[key].name));
    let records = fields.iter().map(|field| field.values.len()).max().unwrap_or(0);
    let lacking = alias.map(|alias| {
        let [no_key, no_alias] = [key, alias].map(|at| alias::percent_lacking(&fields[at], records));
        (&columns[alias].name, format!("{no_key}% of the sample lacks the key, and {no_alias}% the alias"))
    });
    if let Some((name, shares)) = &lacking {
        lines.push(format!(
            "# Anonymous events count for the user that their id signs in as. {shares}.\nalias = \"{name}\""
        ));
    }
    let ids = || alias.into_iter().chain([key]).flat_map(|at| &fields[at].values);
    let non_keys = NON_KEYS.into_iter().filter(|word| ids().any(|value| value == word));
    let non_keys = Vec::from_iter(non_keys.map(literal)).join(", ");
    if !non_keys.is_empty() {
        lines.push(format!("# These stand where a producer had no key.\nnon_keys = [{non_keys}]"));
    }
    lines.push(match time {
        Some(at) => format!("event_time = \"{}\"", columns[at].name),
        None => "# No field reads as a time. This is Kafka's timestamp, the date in a file's path, or when it was read.\nevent_time = \"_time\"".to_owned(),
    });
    if let Some(id) = unused.iter().map(|column| &column.name[..]).find(|name| EVENT_IDS.contains(name)) {
        lines.push("# To count an event once however often it is sent, declare its column and add:".to_owned());
        lines.push(format!("# dedupe = \"{id}\""));
    }
    lines.push("daily_table = \"active_users_daily\"\n# The days in each array, and the totals beside it.\nlength = 30\nwindows = [7, 30]".to_owned());
    lines.push("\n[[models.active_users_cumulated.metrics]]\nname = \"num_events\"".to_owned());
    let mut metrics = "num_events".to_owned();
    if let Some(Column { field, name, .. }) = kind.map(|at| &columns[at]) {
        for (value, count) in field.tally().into_iter().take(MOST_METRICS) {
            let (metric, condition) = (
                names.add("num_", if words(value).is_empty() { name } else { value }),
                literal(&format!("{name} = '{}'", value.replace('\'', "''"))),
            );
            lines.push(format!("\n# {count} of the sample's {} events.", field.values.len()));
            lines.push(format!("[[models.active_users_cumulated.metrics]]\nname = \"{metric}\"\nwhere = {condition}"));
            metrics += &format!(", {metric}");
        }
    }
    lines.push("\n[sinks.warehouse]\ntype = \"parquet\"\npath = \"warehouse\"\n".to_owned());
    let (key, time) = (&columns[key].name, time.map_or("_time", |at| &columns[at].name));
    let alias = lacking.map_or(String::new(), |(name, shares)| format!("\n  alias       {name} ({shares})"));
    Ok((lines.join("\n"), format!("  key         {key}{alias}\n  time        {time}\n  metrics     {metrics}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The key, any alias and the time, of fields that each have their values between spaces.
    fn chosen(fields: &[(&str, &str)]) -> Vec<String> {
        let sampled = |(path, values): &(&str, &str)| Sampled {
            path: path.to_string(),
            is_text: false,
            values: values.split(' ').map(str::to_owned).collect(),
        };
        let choices = Choices { key: None, time: None, time_format: None };
        let text = columns_and_model(&Vec::from_iter(fields.iter().map(sampled)), 0, &choices).unwrap().0;
        let value = |line: &str| {
            Some(
                line.strip_prefix("key = ")
                    .or(line.strip_prefix("alias = "))
                    .or(line.strip_prefix("event_time = "))?
                    .replace('"', ""),
            )
        };
        text.lines().skip_while(|line| !line.starts_with("[models")).filter_map(value).collect()
    }

    #[test]
    fn a_name_counts_for_more_than_how_often_values_repeat() {
        let (country, unique, days) = (("country", "no no se"), "1 2 3", "2026-03-01 2026-03-01 2026-03-02");
        for (fields, expected) in [
            (&[country, ("patient_id", unique), ("birth_date", days), ("when", days)][..], ["patient_id", "when"]),
            (&[country, ("paid", "1 1 0"), ("Card No", unique), ("dob", days)], ["card_no", "_time"]),
            (&[("session_id", "1 1 2"), ("userId", "7"), ("signup_date", days), ("seen", days)], ["user_id", "seen"]),
            (&[("event_id", unique), ("who", "a a b"), ("signup_date", days)], ["who", "signup_date"]),
            (&[("device", "ios ios web"), ("login_id", unique), ("day", days)], ["login_id", "day"]),
        ] {
            assert_eq!(chosen(fields), expected);
        }
    }

    #[test]
    fn a_trackers_ids_and_corrected_time_are_found() {
        let time = "2026-03-01T10:00:00Z 2026-03-01T11:00:00Z 2026-03-01T12:00:00Z";
        let (user, device) = ("7", "a a b");
        for (fields, expected) in [
            (
                &[
                    ("anonymousId", device),
                    ("userId", user),
                    ("originalTimestamp", time),
                    ("sentAt", time),
                    ("timestamp", time),
                ][..],
                &["user_id", "anonymous_id", "timestamp"][..],
            ),
            (
                &[
                    ("domain_userid", device),
                    ("network_userid", device),
                    ("user_id", user),
                    ("dvce_created_tstamp", time),
                    ("collector_tstamp", time),
                    ("derived_tstamp", time),
                ],
                &["user_id", "domain_userid", "derived_tstamp"],
            ),
            (
                &[("client_event_time", time), ("device_id", device), ("event_time", time), ("user_id", user)],
                &["user_id", "device_id", "event_time"],
            ),
            (&[("user_pseudo_id", device), ("user_id", user), ("ts", time)], &["user_id", "user_pseudo_id", "ts"]),
            (&[("device_id", device), ("user_id", "7 7 8"), ("ts", time)], &["user_id", "ts"]),
            (&[("anonymous_id", device), ("ts", time)], &["anonymous_id", "ts"]),
        ] {
            assert_eq!(chosen(fields), expected);
        }
    }

    #[test]
    fn the_shares_without_each_id_are_told_and_every_metric_has_a_name() {
        let field = |path: &str, values: &[&str]| Sampled {
            path: path.into(),
            is_text: true,
            values: values.iter().map(|value| value.to_string()).collect(),
        };
        let fields = [
            field("userId", &["u1", "", "undefined"]),
            field("anonymousId", &["a", "b", "c"]),
            field("event", &["購入", "購入", "$", "Page Viewed"]),
        ];
        let (_, said) = columns_and_model(&fields, 0, &Choices { key: None, time: None, time_format: None }).unwrap();
        assert!(said.contains("anonymous_id (75% of the sample lacks the key, and 25% the alias)"), "{said}");
        assert!(said.ends_with("num_events, num_event, num_event_2, num_page_viewed"), "{said}");
    }
}
