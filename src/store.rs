//! Folders on S3, GCS and Azure, for code that is not asynchronous itself.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreScheme, RetryConfig};
use tokio::runtime::Runtime;
use url::Url;

use crate::config::Secret;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("store").enable_all().build().expect("threads can be started")
});

/// Any number of threads may wait at once.
pub fn block_on<T>(future: impl IntoFuture<Output = T>) -> T {
    RUNTIME.block_on(future.into_future())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cloud {
    S3,
    Gcs,
    Azure,
}

/// A URL on an object store, and the settings that reach it. It shows as the URL alone.
#[derive(Clone)]
pub struct Remote {
    pub url: Url,
    pub cloud: Cloud,
    /// Where the URL points within its bucket or container.
    pub path: Path,
    options: Vec<(String, Secret)>,
}

impl FromStr for Remote {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|error| format!("not a valid URL: {error}"))?;
        if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err("the URL may have no password, \"?\" or \"#\"; credentials go in `options`".to_owned());
        }
        let (cloud, path) = match ObjectStoreScheme::parse(&url) {
            Ok((ObjectStoreScheme::AmazonS3, path)) => (Cloud::S3, path),
            Ok((ObjectStoreScheme::GoogleCloudStorage, path)) => (Cloud::Gcs, path),
            Ok((ObjectStoreScheme::MicrosoftAzure, path)) => (Cloud::Azure, path),
            _ => {
                return Err(
                    "expected a local path, or a URL that starts with s3://, gs://, az:// or abfss://".to_owned()
                );
            }
        };
        Ok(Self { url, cloud, path, options: Vec::new() })
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.as_str().trim_end_matches('/'))
    }
}

impl Remote {
    /// Refuses a key that the store does not know. The library itself would pass over it in silence.
    pub fn set(&mut self, key: &str, value: Secret) -> Result<(), &'static str> {
        let key = key.to_lowercase();
        let is_known = match self.cloud {
            Cloud::S3 => key.parse::<AmazonS3ConfigKey>().is_ok(),
            Cloud::Gcs => key.parse::<GoogleConfigKey>().is_ok(),
            Cloud::Azure => key.parse::<AzureConfigKey>().is_ok(),
        };
        self.options.push((key, value));
        is_known.then_some(()).ok_or("this store has no such option")
    }

    /// The whole bucket or container. What `options` leave open comes from the cloud's usual environment variables.
    pub fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        // Callers wait out an outage themselves, and say so. The library would be silent for three minutes.
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
        macro_rules! build {
            ($builder:ty) => {{
                let mut builder = <$builder>::from_env().with_url(self.url.as_str()).with_retry(retry);
                for (key, value) in &self.options {
                    builder = builder.with_config(key.parse()?, value.expose());
                }
                Arc::new(builder.build().with_context(|| format!("the settings for {self}"))?)
            }};
        }
        Ok(match self.cloud {
            Cloud::S3 => build!(AmazonS3Builder),
            Cloud::Gcs => build!(GoogleCloudStorageBuilder),
            Cloud::Azure => build!(MicrosoftAzureBuilder),
        })
    }
}
