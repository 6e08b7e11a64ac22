//! The kinds of error that callers tell apart, and helpers for messages.

use thiserror::Error;

/// Ends the process with status 2. Every other error ends it with 1.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct Usage(String);

/// What was asked for is not in the state.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct NotFound(String);

/// A service cannot be reached or is too busy, so the same call may work later.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct Outage(String);

/// Another process has taken over `state.checkpoints`.
#[derive(Debug, Error)]
#[error("another process has taken over `state.checkpoints`")]
pub struct Superseded;

/// A signal has asked the process to end.
#[derive(Debug, Error)]
#[error("stopped by a signal; the next start goes on from here")]
pub struct Stopped;

/// Spark has given up on a task, for no fault that the task has found.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct WorkersLost(pub String);

/// A file is not where a listing had it.
#[derive(Debug, Error)]
#[error("file {0} has gone since it was listed")]
pub struct Vanished(pub String);

/// A stretch of records looks wrong as a whole, and must not be committed.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// The files of a day were written again, and the source is set to read such a day anew.
#[derive(Debug, Error)]
#[error("{cause}; the next start reads {day} again")]
pub struct Rerun {
    pub day: crate::calendar::Day,
    pub cause: String,
}

/// A [`Usage`] error.
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Usage(message.into()).into()
}

/// A [`NotFound`] error.
pub fn not_found(message: impl Into<String>) -> anyhow::Error {
    NotFound(message.into()).into()
}

/// An [`Outage`], or else an error that is not worth another try.
pub fn outage_if(is_outage: bool, message: String) -> anyhow::Error {
    if is_outage { Outage(message).into() } else { anyhow::anyhow!(message) }
}

/// "did you mean" for a close name, else the whole list.
pub fn suggest<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<&str> = valid.into_iter().collect();
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), name);
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(name) if likeness(name) > 0.7 => format!("did you mean \"{name}\"?"),
        Some(_) => format!("the choices are {}", valid.join(", ")),
        None => "none is defined".to_owned(),
    }
}

/// A user's value for a message: quoted, escaped and cut short.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
