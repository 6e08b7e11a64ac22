//! Fetches schemas by id from a registry with Confluent's API. Only "there is no such schema" makes rejects.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_core::error::outage_if;
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::config::RegistryConfig;
use crate::{decode::avro::AvroSchema, decode::framed::Registered, decode::protobuf};

/// The codes for a subject, a version and a schema that do not exist.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];
const MOST_REFERENCES: usize = 1000;

/// The name and text of each schema that another refers to.
type Named = Vec<(String, String)>;

pub(super) struct Registry {
    config: RegistryConfig,
    client: Client,
    /// An id's schema never changes. That there is none is not kept, since that can.
    known: Mutex<HashMap<u32, Result<Registered, String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Registry {
    pub fn new(config: &RegistryConfig) -> Result<Self> {
        let mut builder = Client::builder().use_native_tls().timeout(Duration::from_secs(10));
        if let Some(path) = &config.ca {
            builder = builder
                .tls_certs_only(Certificate::from_pem_bundle(&fs_err::read(path)?).context("the registry's `ca`")?);
        }
        if let Some([certificate, key]) = &config.certificate_and_key {
            let identity = Identity::from_pkcs8_pem(&fs_err::read(certificate)?, &fs_err::read(key)?);
            builder = builder.identity(identity.context("the registry's `certificate` and PKCS #8 `key`")?);
        }
        Ok(Self { config: config.clone(), client: builder.build()?, known: Default::default() })
    }

    /// `None` if there is no such schema.
    fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<&str>) -> Result<Option<T>> {
        let (mut url, name) = (self.config.url.clone(), format!("the schema registry at {}", self.config.url));
        url.path_segments_mut().expect("the URL has a path").pop_if_empty().extend(path);
        url.set_query(query);
        let request = match (self.client.get(url), &self.config.token, &self.config.login) {
            (request, Some(token), _) => request.bearer_auth(token.expose()),
            (request, _, Some((username, password))) => request.basic_auth(username, Some(password.expose())),
            (request, ..) => request,
        };
        let (status, body) =
            request.send().and_then(|answer| Ok((answer.status(), answer.bytes()?))).map_err(|error| {
                let why = format!("cannot reach {name}: {:#}", anyhow::Error::from(error.without_url()));
                outage_if(!why.contains("SSL routines"), why)
            })?;
        if status.is_success() {
            return serde_json::from_slice(&body).with_context(|| format!("{name} does not answer as one"));
        }
        let is_missing = |refusal: Refusal| NOT_FOUND.contains(&refusal.error_code);
        if status == StatusCode::NOT_FOUND && serde_json::from_slice(&body).is_ok_and(is_missing) {
            return Ok(None);
        }
        let is_passing = status.is_server_error() || [408, 429].contains(&status.as_u16());
        Err(outage_if(is_passing, format!("{name} answers {status} for /{}", path.join("/"))))
    }

    pub fn check(&self) -> Result<()> {
        self.get::<serde_json::Value>(&["schemas", "types"], None).map(drop)
    }

    /// Adds each after those that it needs itself. The inner error says which one cannot be had.
    fn add_references(&self, entry: &Entry, named: &mut Named, seen: &mut Vec<String>) -> Result<Result<(), String>> {
        for Reference { name, subject, version } in entry.references.iter().flatten() {
            if seen.contains(name) {
                continue;
            }
            seen.push(name.clone());
            if seen.len() > MOST_REFERENCES {
                return Ok(Err(format!("over {MOST_REFERENCES} others")));
            }
            let path = ["subjects", subject, "versions", &version.to_string()];
            let Some(found) = self.get::<Entry>(&path, Some("deleted=true"))? else {
                let lacking = format!("version {version} of the subject {subject}, which the registry does not have");
                return Ok(Err(lacking));
            };
            if let Err(lacking) = self.add_references(&found, named, seen)? {
                return Ok(Err(lacking));
            }
            named.push((name.clone(), found.schema));
        }
        Ok(Ok(()))
    }

    /// The inner error is why the records with this id are rejects.
    pub fn schema(&self, id: u32) -> Result<Result<Registered, String>> {
        if let Some(known) = self.known.lock().expect("no holder panics").get(&id) {
            return Ok(known.clone());
        }
        // Ids are signed. To a larger number a registry answers as it does to a wrong URL, which stops the run.
        let ask = |id: i32| self.get::<Entry>(&["schemas", "ids", &id.to_string()], None);
        let Some(entry) = i32::try_from(id).map_or(Ok(None), ask)? else {
            return Ok(Err(format!("the registry has no schema with id {id}")));
        };
        let (mut named, kind) = (Vec::new(), entry.schema_type.as_deref().unwrap_or("AVRO"));
        if kind != "JSON"
            && let Err(lacking) =
                self.add_references(&entry, &mut named, &mut Vec::new()).with_context(|| format!("schema {id}"))?
        {
            return Ok(Err(format!("schema {id} refers to {lacking}")));
        }
        let schema = match kind {
            "JSON" => Ok(Registered::Json),
            "PROTOBUF" => protobuf::compile(&entry.schema, named.into_iter().collect(), None).map(Registered::Protobuf),
            _ => AvroSchema::parse(&entry.schema, &Vec::from_iter(named.into_iter().map(|(_, text)| text)))
                .map(|schema| Registered::Avro(schema.into())),
        };
        let schema = schema.map_err(|why| format!("schema {id} is {why}"));
        self.known.lock().expect("no holder panics").insert(id, schema.clone());
        Ok(schema)
    }
}
