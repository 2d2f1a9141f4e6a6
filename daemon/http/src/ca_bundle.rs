//! A file of certificates that HTTP clients trust beside the system's.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use hermes_home::expand_tilde;
use hermes_proto::env::Env;
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::verifier::BundleVerifier;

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

/// The TLS settings of a client that trusts the bundle, and offers these versions of HTTP.
pub fn tls_config(bundle: &CaBundle, protocols: &[&str]) -> Result<ClientConfig> {
    let CaBundle { source, path, .. } = bundle;
    let place = format!("{}, which {source} names,", path.display());
    let pem = std::fs::read(path).map_err(|error| anyhow!("{place} cannot be read: {error}"))?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    let found = found.with_context(|| format!("{place} holds no PEM certificate"))?;
    let provider = CryptoProvider::get_default().context("TLS is not set up")?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let verifier = BundleVerifier::new(found, provider.clone())
        .with_context(|| format!("{place} cannot be used"))?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(config)
}
