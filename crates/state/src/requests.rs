//! How a command has the process that owns the state do something: a file beside the checkpoint, and one in answer.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use dayroll_io::disk;
use serde::Serialize;

use super::snapshot_files::paths_in;
pub use super::stored::v1::running::Request;
use super::stored::v1::running::{Answer, Versioned};
use super::{Lock, StateDir};

const FORMAT_VERSION: u32 = 1;

pub(super) fn encode(body: impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { version: FORMAT_VERSION, body })?)
}

pub(super) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    disk::parse_versioned(bytes, "a request or its answer", FORMAT_VERSION).map(|Versioned { body, .. }| body)
}

impl StateDir {
    /// Whether a `run` is there to answer.
    pub(crate) fn takes_requests(&self) -> bool {
        self.is_locked() && self.report_path().exists()
    }

    /// Waits for the owner to carry the request out.
    pub fn request(&self, request: Request) -> Result<String> {
        let folder = self.0.join("requests");
        disk::create_folder(&folder)?;
        let asked = folder.join(format!("{}.request", uuid::Uuid::new_v4()));
        let answered = asked.with_extension("answer");
        disk::replace_file(&asked, &encode(request)?)?;
        loop {
            let owner_lives = self.takes_requests();
            if let Some(Versioned::<Answer> { body, .. }) = disk::read_versioned(&answered, FORMAT_VERSION)? {
                fs_err::remove_file(answered)?;
                return body.map_err(|why| anyhow!(why));
            }
            if !owner_lives {
                disk::missing_is_fine(fs_err::remove_file(asked))?;
                bail!("the running process stopped before it was done; give the command again");
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// A request whose command is waiting.
pub struct Pending {
    pub request: Result<Request>,
    path: PathBuf,
}

impl Lock {
    /// Those in the state folder, in no order.
    pub fn pending_requests(&self) -> Result<Vec<Pending>> {
        let mut pending = Vec::new();
        for path in paths_in(&self.dir.0.join("requests"))? {
            if path.extension().is_some_and(|extension| extension == "request")
                && let Some(read) = disk::read_versioned(&path, FORMAT_VERSION).transpose()
            {
                pending.push(Pending { request: read.map(|Versioned { body, .. }| body), path });
            }
        }
        Ok(pending)
    }
}

impl Pending {
    /// Whether both were read from one file.
    pub fn is(&self, other: &Self) -> bool {
        self.path == other.path
    }

    /// Hands the command the report or the error, and removes the request.
    pub fn answer(self, outcome: Result<String>) -> Result<()> {
        let answer: Answer = outcome.map_err(|error| format!("{error:#}"));
        disk::replace_file(&self.path.with_extension("answer"), &encode(answer)?)?;
        Ok(disk::missing_is_fine(fs_err::remove_file(self.path)).map(drop)?)
    }
}
