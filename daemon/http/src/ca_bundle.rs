//! A file of certificates that HTTP clients trust beside the system's.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use hermes_home::expand_tilde;
use hermes_proto::env::Env;
use reqwest::{Certificate, ClientBuilder};

const VARIABLES: [&str; 4] =
    ["HERMES_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// A PEM file of extra certificate authorities, and the setting that names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CaBundle {
    /// The variable or config key that names it.
    pub source: &'static str,
    pub path: PathBuf,
    /// The time is part of the value, so that a replaced file gets a new client.
    modified: Option<SystemTime>,
}

impl CaBundle {
    /// The bundle that an environment variable names, if any does.
    pub fn of(env: &Env) -> Result<Option<Self>> {
        let named = VARIABLES.iter().find_map(|&name| Some((name, env.value(name)?)));
        named.map(|(source, path)| Self::at(source, path, env)).transpose()
    }

    pub fn at(source: &'static str, path: &str, env: &Env) -> Result<Self> {
        let path = expand_tilde(path, env.value("HOME").map(Path::new));
        let path = Path::new(env.value("PWD").unwrap_or("/")).join(path);
        let file = path.metadata().ok().filter(|file| file.is_file());
        let file =
            file.with_context(|| format!("{source} names {}, which is no file", path.display()))?;
        Ok(Self { source, modified: file.modified().ok(), path })
    }
}

pub fn trust(builder: ClientBuilder, bundle: Option<&CaBundle>) -> Result<ClientBuilder> {
    let Some(CaBundle { source, path, .. }) = bundle else { return Ok(builder) };
    let place = format!("{}, which {source} names,", path.display());
    let pem = std::fs::read(path).map_err(|error| anyhow!("{place} cannot be read: {error}"))?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    Ok(builder.tls_certs_merge(found.with_context(|| format!("{place} holds no PEM certificate"))?))
}
