//! The configuration file. docs/configuration.md lists the keys.

mod portable;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use dayroll_cluster::ClusterConfig;
use dayroll_core::error::usage;
use dayroll_core::secret::Secret;
use dayroll_core::setting::Item;
use dayroll_engine::job::Job;
use dayroll_io::{clock::Clock, disk::read_text};

pub use self::portable::Portable;

pub struct Config {
    pub job: Arc<Job>,
    pub cluster: Option<ClusterConfig>,
    pub listen: SocketAddr,
    /// What a client of the page and the API must show.
    pub token: Option<Secret>,
}

fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn text_and_folder(file: &Path) -> Result<(String, PathBuf)> {
    let text = read_text(file)
        .map_err(|error| usage(format!("{error}\n  Name a configuration file with -c, or try `dayroll demo`.")))?;
    Ok((text, std::path::absolute(file)?.parent().expect("a file lies in a folder").to_owned()))
}

impl Config {
    pub fn load(file: &Path, overrides: &[String], accepted_gaps: Vec<String>) -> Result<Self> {
        let (text, folder) = text_and_folder(file)?;
        Self::read((&file.display().to_string(), &text, &folder), overrides, from_environment, accepted_gaps)
    }

    pub fn parse(file: &str, text: &str, folder: &Path, overrides: &[String]) -> Result<Self> {
        Self::read((file, text, folder), overrides, from_environment, Vec::new())
    }

    fn read(
        (file, text, folder): (&str, &str, &Path),
        overrides: &[String],
        variables: fn(&str) -> Option<String>,
        accepted_gaps: Vec<String>,
    ) -> Result<Self> {
        let mut root = Item::parse(file, text, variables)?;
        overrides.iter().try_for_each(|assignment| root.set(assignment))?;
        root.allow(&["timezone", "max_reject_ratio", "state", "cluster", "http", "sources", "models", "sinks"])?;
        let job = Arc::new(dayroll_engine::config::read(&root, folder, Clock::from_environment(), accepted_gaps)?);
        let http = root.section("http", &["listen", "token"])?;
        let (listen, token) = (http.optional("listen", read_address)?, http.optional("token", read_token)?);
        let cluster = root.optional("cluster", |item| ClusterConfig::read(item, folder, &job.sources, &job.state))?;
        Ok(Self { job, cluster, listen: listen.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 9464))), token })
    }
}

fn read_address(item: &Item) -> Result<SocketAddr> {
    item.read(|text| {
        text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| "expected an address such as \"127.0.0.1:9464\"")
    })
}

fn read_token(item: &Item) -> Result<Secret> {
    let token = Some(Secret::read(item)?).filter(|token| token.expose().len() >= 16);
    token.ok_or_else(|| item.error("expected 16 or more characters"))
}
