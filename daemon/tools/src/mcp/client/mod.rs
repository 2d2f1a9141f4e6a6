//! A profile's MCP servers. Each is started when first needed, and shared by all agents.
//! A session may have servers of its own too, which hide the profile's of the same name.

mod connection;
mod credentials;
mod http;
mod incoming;
mod masking;
pub mod oauth;
mod offer;
mod project;
mod repair;
mod request;
mod schema;
mod server;
mod stdio;
mod supplied;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use hermes_auth::Logins;
use hermes_backend::HelperLauncher;
use hermes_core::epoch::Epoch;
use hermes_home::Home;
use hermes_home::config::{Config, Settings};
use hermes_home::mcp_catalog::ServerPrompt;
use hermes_home::project_servers::ProjectServer;
use hermes_home::secrets::Masker;
use hermes_proto::env::Env;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{McpTested, McpTool, SuppliedServer};
use hermes_proto::text::one_line;
use hermes_sys::sync::lock;

pub use self::connection::Connection;
use self::connection::Connector;
pub use self::credentials::Unauthorized;
use self::offer::ToolListing;
pub use self::offer::{OfferedTool, PREFIX as TOOL_PREFIX, ToolKind};
use self::project::ProjectServers;
pub use self::request::Requester;
use self::server::Server;
use self::supplied::SessionServers;

const MAX_MESSAGE_BYTES: usize = 16 << 20;

static VERSION: AtomicU64 = AtomicU64::new(0);

/// A number that grows whenever the tools of some server may have changed.
pub fn version() -> u64 {
    VERSION.load(Ordering::SeqCst)
}

fn note_change() {
    VERSION.fetch_add(1, Ordering::SeqCst);
}

/// All MCP servers of a profile, and those that clients supplied to its sessions.
pub struct McpServers {
    home: Home,
    connector: Connector,
    by_name: Mutex<HashMap<String, Arc<Server>>>,
    supplied: SessionServers,
    of_projects: ProjectServers,
    /// Models, each with a tool for whose schema it refused a request.
    rejected: Mutex<HashSet<(String, String)>>,
}

/// Servers that a session did not have before.
pub struct AddedServers(Vec<Arc<Server>>);

impl AddedServers {
    /// Starts the servers, and returns the error of each that failed.
    pub async fn start(self, settings: &Settings) -> Vec<String> {
        let wanted = self.0.iter().filter(|server| !is_disabled(server.name(), &settings.config));
        let starts = wanted.map(|server| server.start(&settings.env));
        join_all(starts).await.into_iter().filter_map(Result::err).collect()
    }
}

impl McpServers {
    pub fn new(home: &Home, helpers: HelperLauncher, logins: &Logins) -> Self {
        let connector = Connector { helpers, logins: logins.clone() };
        let (by_name, supplied, of_projects, rejected) = Default::default();
        Self { home: home.clone(), connector, by_name, supplied, of_projects, rejected }
    }

    /// Replaces the session's own servers.
    pub fn supply(&self, session: &SessionId, servers: &[SuppliedServer]) -> AddedServers {
        AddedServers(self.supplied.replace(session, servers, &self.connector))
    }

    /// Replaces the servers that the session has from its project. `env` has no provider keys.
    pub fn set_project(&self, session: &SessionId, servers: &[ProjectServer], env: &Env) {
        self.of_projects.replace(session, servers, env, &self.connector);
    }

    /// A masker for the secrets of the session's own servers, and for the tokens of logins.
    pub fn masker(&self, session: &SessionId) -> Masker {
        supplied::masker(&self.of_session(session)).with(self.connector.logins.secrets())
    }

    /// Has the server of this login connected anew when it is next needed.
    pub fn signed_in(&self, login: &str) {
        let name = oauth::server_name(login);
        lock(&self.by_name).remove(name);
        self.of_projects.start_anew(name);
        note_change();
    }

    /// A warning for each server of the session that is `wanted` and has no tools for want of a login.
    pub fn login_warnings(
        &self,
        session: &SessionId,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let mut servers = supplied::ByName::from_iter(lock(&self.by_name).clone());
        servers.extend(self.of_projects.of(session));
        let warning = |(name, server): (&String, &Arc<Server>)| {
            let why = server.unauthorized().filter(|_| wanted(name))?;
            Some(format!("going on without the MCP server `{}`: {why}", one_line(name, 80)))
        };
        servers.iter().filter_map(warning).collect()
    }

    /// The tools of the servers that are `wanted`, by their name and whether they are the session's
    /// own. One that cannot say what it has offers none.
    pub async fn offers(
        &self,
        session: &SessionId,
        config: &Config,
        env: &Env,
        wanted: impl Fn(&str, bool) -> bool,
    ) -> Vec<Arc<OfferedTool>> {
        let (listings, mut taken) =
            (self.listings(session, config, env, wanted).await, HashSet::new());
        let offers = listings.iter().flat_map(|listing| &listing.offers);
        offers.filter(|offer| taken.insert(&offer.spec.name)).cloned().collect()
    }

    /// The prompts of the servers that are `wanted`, as for `offers`.
    pub async fn prompts(
        &self,
        session: &SessionId,
        config: &Config,
        env: &Env,
        wanted: impl Fn(&str, bool) -> bool,
    ) -> Vec<ServerPrompt> {
        let listings = self.listings(session, config, env, wanted).await;
        listings.iter().flat_map(|listing| listing.prompts.clone()).collect()
    }

    async fn listings(
        &self,
        session: &SessionId,
        config: &Config,
        env: &Env,
        wanted: impl Fn(&str, bool) -> bool,
    ) -> Vec<Arc<ToolListing>> {
        let is_on = |name: &str| config.mcp_servers.get(name).is_some_and(|it| it.enabled);
        lock(&self.by_name).retain(|name, _| is_on(name));
        let names = config.mcp_servers.keys().filter(|name| is_on(name) && wanted(name, false));
        let mut own = self.supplied.of(session);
        own.retain(|name, _| wanted(name, true) && !is_disabled(name, config));
        let names = names.filter(|name| !own.contains_key(*name));
        let mut servers = Vec::from_iter(names.filter_map(|name| self.server(name, config).ok()));
        let mut of_project = self.of_projects.of(session);
        of_project.retain(|name, _| wanted(name, false) && !own.contains_key(name));
        servers.extend(of_project.into_values());
        servers.extend(own.into_values());
        join_all(servers.iter().map(|server| server.current_listing(env))).await
    }

    /// Starts the server if it does not run, or no longer does.
    pub async fn connection(
        &self,
        session: &SessionId,
        name: &str,
        config: &Config,
        env: &Env,
    ) -> Result<Arc<Connection>> {
        let own = self.of_session(session).remove(name);
        own.map_or_else(|| self.server(name, config), Ok)?.connection(env).await
    }

    /// Starts a copy of the server for long enough to list its tools, and renews their cache.
    pub async fn test(&self, name: &str, config: &Config, env: &Env) -> Result<McpTested> {
        let server = Server::new(name, settings(name, config)?, &self.home, &self.connector);
        server.connection(env).await?;
        let listing = server.listing().unwrap_or_default();
        if let Some(shared) = lock(&self.by_name).get(name) {
            shared.forget_listing();
        }
        let describe = |offer: &Arc<OfferedTool>| McpTool {
            name: offer.spec.name.clone(),
            description: one_line(&offer.spec.description, 200),
            read_only: offer.read_only,
        };
        let synopsis = |prompt: &ServerPrompt| {
            format!("/{} {}", prompt.command(), prompt.argument_hint()).trim_end().to_owned()
        };
        Ok(McpTested {
            tools: listing.offers.iter().map(describe).collect(),
            prompts: listing.prompts.iter().map(synopsis).collect(),
            warnings: listing.left_out.clone(),
        })
    }

    /// If a provider's `message` blames MCP tools of the epoch, keeps them from its model from now
    /// on, and gives their names. Call this only for a reply with the status 400 or 422.
    pub fn reject(&self, epoch: &Epoch, message: &str) -> Vec<String> {
        let mut blamed = offer::blamed(&epoch.tools, message);
        let mut rejected = lock(&self.rejected);
        blamed.iter().for_each(|name| _ = rejected.insert((epoch.model.clone(), name.clone())));
        blamed.sort();
        blamed
    }

    pub fn is_rejected(&self, model: &str, tool: &OfferedTool) -> bool {
        lock(&self.rejected).contains(&(model.to_owned(), tool.spec.name.clone()))
    }

    fn of_session(&self, session: &SessionId) -> supplied::ByName {
        let mut servers = self.of_projects.of(session);
        servers.extend(self.supplied.of(session));
        servers
    }

    /// A server whose settings have changed is replaced, and ends with its last call.
    fn server(&self, name: &str, config: &Config) -> Result<Arc<Server>> {
        let settings = settings(name, config)?;
        let mut servers = lock(&self.by_name);
        if let Some(server) = servers.get(name).filter(|server| server.settings() == settings) {
            return Ok(server.clone());
        }
        let server = Arc::new(Server::new(name, settings, &self.home, &self.connector));
        servers.insert(name.to_owned(), server.clone());
        Ok(server)
    }
}

/// A profile's server is turned off by the rights of a new session; a session's own, here.
fn is_disabled(name: &str, config: &Config) -> bool {
    let listed = config.agent.disabled_toolsets.iter().flat_map(|item| item.split(','));
    listed.map(str::trim).any(|item| item == name || item.strip_prefix("mcp-") == Some(name))
}

fn settings<'a>(name: &str, config: &'a Config) -> Result<&'a hermes_home::config::McpServer> {
    config.mcp_servers.get(name).with_context(|| {
        format!("there is no MCP server `{}`; `{HERMES} mcp list` shows them", one_line(name, 80))
    })
}
