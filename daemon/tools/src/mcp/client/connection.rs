//! One connection to a server: opening it, reading what the server has, and knowing when it is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hermes_auth::Logins;
use hermes_backend::{HelperLauncher, HelperProcess};
use hermes_home::config::McpServer;
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use hermes_sys::tasks;
use rmcp::model::{ClientRequest, CustomRequest, ErrorCode, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, RoleClient, RunningService, ServiceError,
    serve_client_with_lifecycle,
};
use rmcp::transport::Transport;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::credentials::Unauthorized;
use super::incoming::{Incoming, ObservedTransport, RequestHandler};
use super::{http, stdio};

const MAX_PAGES: usize = 50;
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const PROMPTS_TIMEOUT: Duration = Duration::from_secs(5);

type Service = RunningService<RoleClient, RequestHandler>;

/// What it takes to start a local server, or to reach one over HTTP.
#[derive(Clone)]
pub struct Connector {
    pub helpers: HelperLauncher,
    pub logins: Logins,
}

/// An open connection to one MCP server. Dropping it ends the server's process.
pub struct Connection {
    pub(super) name: String,
    pub(super) service: Service,
    pub(super) process: Option<HelperProcess>,
    pub(super) seconds: u64,
    incoming: Arc<Incoming>,
    /// How many changes there had been when the catalog was last read.
    changes_read: AtomicU64,
    is_lost: Arc<AtomicBool>,
    _subscription: Option<AbortOnDropHandle<()>>,
}

/// What a server says that it has, in its own JSON.
#[derive(Serialize, Deserialize)]
pub struct Catalog {
    pub tools: Vec<Value>,
    pub prompts: Vec<Value>,
    pub instructions: Option<String>,
    pub has_resources: bool,
}

impl Connection {
    /// Starts or reaches the server.
    pub(super) async fn open(
        name: &str,
        settings: &McpServer,
        env: &Env,
        connector: &Connector,
    ) -> Result<(Self, Catalog)> {
        let (mut process, incoming) = (None, Arc::<Incoming>::default());
        let opening = async {
            let target = Target { name, settings, env, connector, incoming: &incoming };
            let service = target.negotiate(&mut process).await?;
            let catalog = catalog(&service).await?;
            Ok((service, catalog))
        };
        let seconds = settings.connect_timeout;
        let opened = timeout(Duration::from_secs(seconds), opening).await;
        let (service, catalog) = match opened
            .unwrap_or_else(|_| Err(anyhow!("no answer in {seconds} seconds (connect_timeout)")))
        {
            Ok(opened) => opened,
            Err(error) => return Err(explain(error, process.as_ref()).await),
        };
        let is_lost = Arc::<AtomicBool>::default();
        let connection = Self {
            name: name.to_owned(),
            _subscription: subscribe(&service, is_lost.clone()),
            service,
            process,
            seconds: settings.timeout,
            incoming,
            changes_read: AtomicU64::default(),
            is_lost,
        };
        Ok((connection, catalog))
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.is_lost.load(Ordering::Relaxed)
            && !self.service.is_transport_closed()
            && !self.process.as_ref().is_some_and(HelperProcess::has_ended)
    }

    /// None unless the server has announced a change since the catalog was last read.
    pub(super) async fn changed_catalog(&self, limit: Duration) -> Option<Catalog> {
        let changes = self.incoming.changes();
        if changes == self.changes_read.load(Ordering::Relaxed) {
            return None;
        }
        let catalog = timeout(limit, catalog(&self.service)).await.ok().and_then(Result::ok);
        self.changes_read.store(changes, Ordering::Relaxed);
        if catalog.is_none() {
            tracing::warn!("the MCP server `{}` did not list its changed tools", self.name);
        }
        catalog
    }

    /// Marks the connection as lost if the server has forgotten its session, as after a restart.
    /// Servers say so with any status, and a failed call may have run, so harmless requests find out.
    pub(super) async fn check_session(&self) {
        let is_refused = async |method| match timeout(PING_TIMEOUT, self.probe(method)).await {
            Ok(Err(ServiceError::McpError(error))) => error.code != ErrorCode::METHOD_NOT_FOUND,
            Ok(answer) => answer.is_err(),
            Err(_) => false,
        };
        if self.incoming.has_session() && is_refused("ping").await && is_refused("tools/list").await
        {
            self.is_lost.store(true, Ordering::Relaxed);
        }
    }

    /// Marks the server for a restart only if a ping fails too, since other agents may rely on its
    /// state.
    pub(super) async fn check_responsive(&self) {
        let answer = timeout(PING_TIMEOUT, self.probe("ping")).await;
        if !matches!(answer, Ok(Ok(_) | Err(ServiceError::McpError(_)))) {
            self.is_lost.store(true, Ordering::Relaxed);
        }
    }

    async fn probe(&self, method: &str) -> Result<Value, ServiceError> {
        send(&self.service, method, json!({})).await
    }
}

/// A server that is being connected to.
struct Target<'a> {
    name: &'a str,
    settings: &'a McpServer,
    env: &'a Env,
    connector: &'a Connector,
    incoming: &'a Arc<Incoming>,
}

impl Target<'_> {
    /// `initialize` is tried first, since an older server may ignore or die of any other request.
    /// One that refuses it may speak only the protocol that has no handshake.
    async fn negotiate(&self, process: &mut Option<HelperProcess>) -> Result<Service> {
        use ClientInitializeError::{JsonRpcError, NoCompatibleProtocolVersion};
        let error = match self.connect(ClientLifecycleMode::Initialize, process).await {
            Ok(service) => return Ok(service),
            Err(error) => error,
        };
        if !matches!(
            error.downcast_ref(),
            Some(JsonRpcError(_) | NoCompatibleProtocolVersion { .. })
        ) {
            return Err(error);
        }
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let mode = ClientLifecycleMode::Discover { preferred_versions };
        self.connect(mode, process).await.or(Err(error))
    }

    async fn connect(
        &self,
        mode: ClientLifecycleMode,
        process: &mut Option<HelperProcess>,
    ) -> Result<Service> {
        let Self { name, settings, env, connector: Connector { helpers, logins }, incoming } =
            *self;
        match (&settings.url, &settings.command) {
            (Some(url), _) => {
                self.serve(http::transport(name, url, settings, logins, env, incoming)?, mode).await
            }
            (None, Some(command)) => {
                let (started, pipes) = stdio::start(command, settings, env, helpers)?;
                *process = Some(started);
                self.serve(pipes, mode).await
            }
            (None, None) => bail!("it has neither a `command` nor a `url` in config.yaml"),
        }
    }

    async fn serve(
        &self,
        transport: impl Transport<RoleClient> + 'static,
        mode: ClientLifecycleMode,
    ) -> Result<Service> {
        let transport = ObservedTransport(transport, self.incoming.clone());
        let handler = RequestHandler(self.incoming.clone());
        Ok(serve_client_with_lifecycle(handler, transport, mode).await?)
    }
}

/// A server without the handshake announces changes only to those who listen.
fn subscribe(service: &Service, is_lost: Arc<AtomicBool>) -> Option<AbortOnDropHandle<()>> {
    let info = service.peer_info().filter(|info| !info.protocol_version.has_initialize())?;
    let has = serde_json::to_value(&info.capabilities).ok()?;
    let [tools, prompts] = ["tools", "prompts"].map(|list| has[list]["listChanged"] == true);
    let filter = (tools || prompts)
        .then(|| json!({"toolsListChanged": tools, "promptsListChanged": prompts}))?;
    let (filter, peer) = (serde_json::from_value(filter).ok()?, service.peer().clone());
    Some(AbortOnDropHandle::new(tasks::spawn(async move {
        let Ok(mut subscription) = peer.listen(filter).await else { return };
        while let Ok(Some(_)) = subscription.next().await {}
        is_lost.store(true, Ordering::Relaxed);
    })))
}

async fn catalog(service: &Service) -> Result<Catalog> {
    let info = service.peer_info();
    let declared = serde_json::to_value(info.as_ref().map(|info| &info.capabilities))?;
    let [has_tools, has_prompts, has_resources] =
        ["tools", "prompts", "resources"].map(|name| declared[name].is_object());
    // Some servers with only tools declare nothing.
    let tools = match has_tools || !(has_prompts || has_resources) {
        true => list(service, "tools").await?,
        false => Vec::new(),
    };
    let prompts = match has_prompts {
        true => timeout(PROMPTS_TIMEOUT, list(service, "prompts")).await.ok().and_then(Result::ok),
        false => None,
    };
    let instructions = info.and_then(|info| info.instructions.clone());
    Ok(Catalog { tools, prompts: prompts.unwrap_or_default(), instructions, has_resources })
}

/// The entries stay JSON, so that a bad one costs only itself.
async fn list(service: &Service, kind: &str) -> Result<Vec<Value>> {
    let (mut entries, mut params) = (Vec::new(), json!({}));
    for _ in 0..MAX_PAGES {
        let page = send(service, &format!("{kind}/list"), params).await?;
        entries.extend(page[kind].as_array().into_iter().flatten().cloned());
        match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
            Some(cursor) => params = json!({ "cursor": cursor }),
            None => return Ok(entries),
        }
    }
    bail!("its list of {kind} has more than {MAX_PAGES} pages")
}

async fn send(service: &Service, method: &str, params: Value) -> Result<Value, ServiceError> {
    let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
    Ok(serde_json::to_value(service.send_request(request).await?).unwrap_or_default())
}

/// Puts an error in one line, with the last that the server's process wrote to stderr.
pub(super) async fn explain(
    error: anyhow::Error,
    process: Option<&HelperProcess>,
) -> anyhow::Error {
    if let Some(unauthorized) = Unauthorized::within(&error) {
        return unauthorized.into();
    }
    let mut cause = error.to_string();
    // rmcp puts the Rust name of its transport in the middle.
    if let Some((_, rest)) = cause.split_once(">] error: ") {
        cause = rest.to_owned();
    }
    let root = error.root_cause().to_string();
    if !cause.contains(&root) && !root.contains(&cause) {
        cause = format!("{cause}: {root}");
    }
    // A URL may hold a key.
    if let Some((before, rest)) = cause.split_once(" for url (") {
        cause = format!("{before}{}", rest.rsplit_once(')').map_or("", |(_, after)| after));
    }
    let lower = cause.to_ascii_lowercase();
    if let Some(page) = ["<!doctype", "<html"].iter().filter_map(|tag| lower.find(tag)).min() {
        cause.replace_range(page.., "a web page came back; check the server's `url`");
    }
    let cause = one_line(&cause, 500);
    let Some(process) = process else { return anyhow!(cause) };
    match process.stderr_tail().await.as_str() {
        "" => anyhow!(cause),
        said => anyhow!("{cause}; it said: {said}"),
    }
}
