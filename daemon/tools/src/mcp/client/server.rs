//! One configured server: its connection, made once however many wait for it, and its
//! catalog, which is kept on disk so that knowing it takes no process.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hermes_home::config::schema::Setting;
use hermes_home::config::{McpServer, file};
use hermes_home::mcp_catalog;
use hermes_home::project_servers::ProjectServer;
use hermes_home::secrets::Masker;
use hermes_home::{Home, create_private_dir};
use hermes_proto::env::Env;
use hermes_proto::hint::HERMES;
use hermes_sys::sync::lock;
use hermes_sys::tasks;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use super::connection::{Catalog, Connection, Connector};
use super::credentials::Unauthorized;
use super::masking;
use super::offer::ToolListing;

/// How long a server's first start may hold up agents. It goes on without them after that.
const FIRST_START_TIMEOUT: Duration = Duration::from_secs(10);
/// How long reading a changed catalog may hold up agents.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a server that has never listed its tools is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(60);

type ConnectAttempt = Shared<BoxFuture<'static, Result<Arc<Connection>, StartError>>>;

/// Why a server did not start, and the login that it lacked if that was the cause.
type StartError = (String, Option<Unauthorized>);

/// One MCP server, which is started when a call or its first listing needs it.
pub struct Server {
    state: Arc<ServerState>,
    /// The latest attempt to connect, and when it began.
    attempt: Mutex<Option<(ConnectAttempt, Instant)>>,
    first_start_deadline: Mutex<Option<Instant>>,
}

struct ServerState {
    name: String,
    settings: McpServer,
    connector: Connector,
    /// The file that caches its tools. The server of one session has none.
    cache: Option<PathBuf>,
    /// A project's server starts only with the scripts that were trusted.
    definition: Option<ProjectServer>,
    listing: Mutex<Option<Arc<ToolListing>>>,
    /// Held while a changed catalog is read, so that no agent goes on with the old one meanwhile.
    renewal: tokio::sync::Mutex<()>,
}

#[derive(Serialize, Deserialize)]
struct CachedCatalog {
    /// A digest of the settings under which the server listed these.
    settings: String,
    #[serde(flatten)]
    catalog: Catalog,
}

impl Server {
    pub fn new(name: &str, settings: &McpServer, home: &Home, connector: &Connector) -> Self {
        let cache = mcp_catalog::cache_file(home, name);
        Self::with_cache(name, settings, Some(cache), None, connector)
    }

    /// A server for one session, which leaves nothing on disk.
    pub fn for_session(name: &str, settings: &McpServer, connector: &Connector) -> Self {
        Self::with_cache(name, settings, None, None, connector)
    }

    pub fn for_project(
        definition: &ProjectServer,
        settings: &McpServer,
        connector: &Connector,
    ) -> Self {
        Self::with_cache(&definition.name, settings, None, Some(definition.clone()), connector)
    }

    fn with_cache(
        name: &str,
        settings: &McpServer,
        cache: Option<PathBuf>,
        definition: Option<ProjectServer>,
        connector: &Connector,
    ) -> Self {
        let state = ServerState {
            name: name.to_owned(),
            settings: settings.clone(),
            connector: connector.clone(),
            cache,
            definition,
            listing: Mutex::default(),
            renewal: Default::default(),
        };
        let first_start_deadline = Mutex::default();
        Self { state: Arc::new(state), attempt: Mutex::default(), first_start_deadline }
    }

    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// Starts the server. A slow one goes on starting in the background, and is no failure.
    pub async fn start(&self, env: &Env) -> Result<(), String> {
        let started = timeout_at(self.deadline(), self.attempt(env, RETRY_AFTER)).await;
        started.map_or(Ok(()), |connection| connection.map(drop).map_err(|(text, _)| text))
    }

    /// Ends its process, once the calls in flight are over.
    pub fn disconnect(&self) {
        *lock(&self.attempt) = None;
    }

    /// Has it started again when it is next needed, with agents waiting as for a first start.
    pub fn start_anew(&self) {
        self.disconnect();
        *lock(&self.first_start_deadline) = None;
    }

    /// Why it has no tools, if that is for want of credentials.
    pub fn unauthorized(&self) -> Option<Unauthorized> {
        let failure = lock(&self.attempt).as_ref()?.0.peek()?.clone().err()?;
        failure.1.filter(|_| self.listing().is_none())
    }

    fn deadline(&self) -> Instant {
        *lock(&self.first_start_deadline).get_or_insert(Instant::now() + FIRST_START_TIMEOUT)
    }

    pub fn settings(&self) -> &McpServer {
        &self.state.settings
    }

    /// What the server has now. It is started only if that has never been known.
    pub async fn current_listing(&self, env: &Env) -> Arc<ToolListing> {
        if self.listing().is_none() {
            let _ = timeout_at(self.deadline(), self.attempt(env, RETRY_AFTER)).await;
        }
        let open = lock(&self.attempt).as_ref().and_then(|(it, _)| it.peek()?.clone().ok());
        if let Some(connection) = open {
            let _renewing = self.state.renewal.lock().await;
            if let Some(catalog) = connection.changed_catalog(RENEWAL_TIMEOUT).await {
                self.state.keep(catalog).await;
            }
        }
        self.listing().unwrap_or_default()
    }

    /// A connection that the server still knows.
    pub async fn connection(&self, env: &Env) -> Result<Arc<Connection>> {
        let connect = async || {
            self.attempt(env, Duration::ZERO).await.map_err(|(text, unauthorized)| {
                match unauthorized {
                    Some(unauthorized) => unauthorized.into(),
                    None => anyhow!(text),
                }
            })
        };
        let connection = connect().await?;
        connection.check_session().await;
        if connection.is_alive() { Ok(connection) } else { connect().await }
    }

    pub fn listing(&self) -> Option<Arc<ToolListing>> {
        let mut listing = lock(&self.state.listing);
        if listing.is_none() {
            *listing = self.state.read_cache();
        }
        listing.clone()
    }

    pub fn forget_listing(&self) {
        *lock(&self.state.listing) = None;
    }

    /// The attempt that is under way or has given a live connection; else a new one, unless the last
    /// is more recent than `pause`.
    fn attempt(&self, env: &Env, pause: Duration) -> ConnectAttempt {
        let mut latest = lock(&self.attempt);
        if let Some((attempt, began)) = &*latest {
            let is_good = attempt.peek().is_none_or(|it| it.as_ref().is_ok_and(|it| it.is_alive()));
            if is_good || began.elapsed() < pause {
                return attempt.clone();
            }
        }
        let attempt = self.state.clone().connect(env.clone()).boxed().shared();
        tasks::spawn(attempt.clone().map(drop));
        latest.insert((attempt, Instant::now())).0.clone()
    }
}

impl ServerState {
    async fn connect(self: Arc<Self>, env: Env) -> Result<Arc<Connection>, StartError> {
        let name = &self.name;
        if let Some(definition) = self.definition.clone()
            && !hermes_sys::tasks::spawn_blocking(move || definition.is_unchanged())
                .await
                .unwrap_or(false)
        {
            let text = format!(
                "the MCP server `{name}` was not started: its scripts have changed since it was \
                 trusted, and only the person can accept that, with `{HERMES} trust`"
            );
            return Err((text, None));
        }
        let opened = Connection::open(name, &self.settings, &env, &self.connector).await;
        let (connection, catalog) = opened.map_err(|error| {
            // The cause may quote the server, and so its secrets.
            let hint =
                self.cache.as_ref().map(|_| format!("; `{HERMES} mcp test {name}` says why"));
            tracing::warn!("the MCP server `{name}` did not start{}", hint.unwrap_or_default());
            (
                format!("the MCP server `{name}` did not start: {error:#}"),
                Unauthorized::within(&error),
            )
        })?;
        self.keep(catalog).await;
        Ok(Arc::new(connection))
    }

    async fn keep(self: &Arc<Self>, mut catalog: Catalog) {
        let name = &self.name;
        let secrets = masking::secrets_of(&self.settings).chain(self.connector.logins.secrets());
        masking::mask_catalog(&mut catalog, &Masker::of(secrets));
        *lock(&self.listing) = Some(Arc::new(ToolListing::new(name, &self.settings, &catalog)));
        super::note_change();
        let state = self.clone();
        if let Ok(Err(error)) = tasks::spawn_blocking(move || state.write_cache(catalog)).await {
            tracing::warn!("cannot save the tools of the MCP server `{name}`: {error:#}");
        }
    }

    fn digest(&self) -> String {
        format!("{:.16x}", Sha256::digest(self.settings.to_json().to_string()))
    }

    fn read_cache(&self) -> Option<Arc<ToolListing>> {
        let cached: CachedCatalog =
            serde_json::from_slice(&std::fs::read(self.cache.as_ref()?).ok()?).ok()?;
        let listing = || Arc::new(ToolListing::new(&self.name, &self.settings, &cached.catalog));
        (cached.settings == self.digest()).then(listing)
    }

    fn write_cache(&self, catalog: Catalog) -> Result<()> {
        let Some(cache) = &self.cache else { return Ok(()) };
        cache.parent().map_or(Ok(()), create_private_dir)?;
        let cached = CachedCatalog { settings: self.digest(), catalog };
        file::replace(cache, &serde_json::to_vec(&cached)?, 0o600)
    }
}
