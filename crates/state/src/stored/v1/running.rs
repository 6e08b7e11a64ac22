//! Version 1 of what a running owner writes and is sent: `owners/`, `running.json` and `requests/`. These are plain
//! records, so they have no live twins. Names and order are the format.

use std::collections::BTreeMap;

use dayroll_core::calendar::{Day, Instant};
use dayroll_core::model::erased::KeyDigest;
use serde::{Deserialize, Serialize};

use crate::manifest::ReplayOrder;

/// One renewal of the lease.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Beat {
    pub version: u32,
    pub count: u64,
    pub at: Instant,
    /// It is `run`, which takes requests and can give way to a backfill.
    pub is_run: bool,
    pub report: Option<serde_json::Value>,
}

/// What only a running process knows. It changes too often for a checkpoint, and means nothing after a stop.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub at: Option<Instant>,
    pub listen: Option<String>,
    pub lag: BTreeMap<String, u64>,
    pub source_troubles: BTreeMap<String, String>,
    pub sink_errors: BTreeMap<String, String>,
    pub waiting_for: BTreeMap<String, String>,
}

/// What a command may ask of a running owner.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Rewrite {
        from: Option<Day>,
        to: Option<Day>,
    },
    Resume,
    Erase {
        model: String,
        keys: Vec<KeyDigest>,
    },
    /// Each value in all its spellings.
    EraseValues {
        column: String,
        values: Vec<Vec<KeyDigest>>,
    },
    /// It is answered once it has been noted.
    Replay(ReplayOrder),
    Reread {
        from: Day,
        to: Day,
        force: bool,
        accepts_bad_input: bool,
    },
    /// It is answered once these models' tables are up to date.
    Publish {
        models: Vec<String>,
    },
}

/// A report, or an error's text.
pub(crate) type Answer = Result<String, String>;

/// The file of a request or an answer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    pub version: u32,
    pub body: T,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    const REPORT: &str = concat!(
        r#"{"version":1,"at":1772379000000000,"listen":"127.0.0.1:9464","lag":{"events":7},"#,
        r#""source_troubles":{"events":"no broker"},"sink_errors":{"lake":"full"},"waiting_for":{"users":"midnight"}}"#
    );

    fn assert_comes_back<T: Serialize + DeserializeOwned>(file: &str) {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(file).unwrap()).unwrap(), file);
    }

    #[test]
    fn a_beat_never_changes() {
        for report in [REPORT, "null"] {
            let beat = format!(r#"{{"version":1,"count":3,"at":1772379000000001,"is_run":true,"report":{report}}}"#);
            assert_comes_back::<Beat>(&beat);
        }
    }

    #[test]
    fn a_report_never_changes() {
        assert_comes_back::<Report>(REPORT);
    }

    #[test]
    fn requests_and_answers_never_change() {
        for request in [
            r#"{"version":1,"body":{"rewrite":{"from":"2026-03-01","to":null}}}"#,
            r#"{"version":1,"body":"resume"}"#,
            r#"{"version":1,"body":{"erase":{"model":"users","keys":["0789ebd0819133c7590706dd631e7cb0"]}}}"#,
            r#"{"version":1,"body":{"erase_values":{"column":"id","values":[["0789ebd0819133c7590706dd631e7cb0"]]}}}"#,
            concat!(
                r#"{"version":1,"body":{"replay":{"models":{"users":{"fixed":{},"additive":{},"shown":{},"state_order":[],"#,
                r#""columns":[]}},"metrics":["likes"],"force":false,"accepts_bad_input":true,"refusal":null}}}"#
            ),
            r#"{"version":1,"body":{"reread":{"from":"2026-03-01","to":"2026-03-02","force":true,"accepts_bad_input":false}}}"#,
            r#"{"version":1,"body":{"publish":{"models":["users"]}}}"#,
        ] {
            assert_comes_back::<Versioned<Request>>(request);
        }
        for answer in [r#"{"version":1,"body":{"Ok":"done"}}"#, r#"{"version":1,"body":{"Err":"held"}}"#] {
            assert_comes_back::<Versioned<Answer>>(answer);
        }
    }
}
