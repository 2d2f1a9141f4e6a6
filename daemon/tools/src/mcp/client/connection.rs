//! One conversation with a server. All of rmcp stays in this file, and JSON comes out.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hermes_auth::Logins;
use hermes_backend::{HelperLauncher, HelperProcess};
use hermes_home::config::McpServer;
use hermes_http as http;
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, ClientConfig, ClientRequest, Implementation,
    ProtocolVersion,
};
use rmcp::service::{RoleClient, RunningService, ServiceError, serve_client};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
};
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::credentials::{Authorized, Unauthorized};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 50;
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// The variables that a server inherits, besides `LC_*` and `XDG_*`.
const SAFE_VARIABLES: &[&str] =
    &["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

type Service = RunningService<RoleClient, ClientConfig>;

/// What it takes to start a local server, or to reach one over HTTP.
#[derive(Clone)]
pub struct Connector {
    pub helpers: HelperLauncher,
    pub logins: Logins,
}

/// An open connection to one MCP server. Dropping it ends the server's process.
pub struct Connection {
    name: String,
    service: Service,
    process: Option<HelperProcess>,
    seconds: u64,
    is_unresponsive: AtomicBool,
}

impl Connection {
    /// Starts or reaches the server, and returns the connection with the server's tools.
    pub(super) async fn open(
        name: &str,
        settings: &McpServer,
        env: &Env,
        Connector { helpers, logins }: &Connector,
    ) -> Result<(Self, Vec<Value>)> {
        let mut process = None;
        let opening = async {
            let service = match (&settings.url, &settings.command) {
                (Some(url), _) => over_http(name, url, settings, logins, env).await?,
                (None, Some(command)) => {
                    let env = environment(settings, env);
                    let home = Path::new(env.value("HOME").unwrap_or("/"));
                    let expand = |path: &str| hermes_home::expand_tilde(path, Some(home));
                    let cwd = home.join(expand(settings.cwd.as_deref().unwrap_or_default()));
                    let (helper, output, input) =
                        helpers.start(&expand(command), &settings.args, &env, &cwd)?;
                    process = Some(helper);
                    let pipes = AsyncRwTransport::new_client(output, input);
                    serve_client(client_config(), pipes.with_max_line_length(MAX_MESSAGE_BYTES))
                        .await?
                }
                (None, None) => bail!("it has neither a `command` nor a `url` in config.yaml"),
            };
            let tools = service.list_all_tools_with_max_pages(MAX_PAGES).await?.items;
            let tools: Result<Vec<_>, _> = tools.iter().map(serde_json::to_value).collect();
            Ok((service, tools?))
        };
        let seconds = settings.connect_timeout;
        let opened = timeout(Duration::from_secs(seconds), opening).await;
        match opened
            .unwrap_or_else(|_| Err(anyhow!("no answer in {seconds} seconds (connect_timeout)")))
        {
            Ok((service, tools)) => {
                let (name, seconds) = (name.to_owned(), settings.timeout);
                Ok((Self { name, service, process, seconds, is_unresponsive: false.into() }, tools))
            }
            Err(error) => Err(explain(error, process.as_ref()).await),
        }
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.is_unresponsive.load(Ordering::Relaxed)
            && !self.service.is_transport_closed()
            && !self.process.as_ref().is_some_and(HelperProcess::has_ended)
    }

    /// Calls a tool, and never retries, since the call may have had its effect. Dropping the future
    /// cancels it.
    pub async fn call(&self, tool: &str, arguments: Map<String, Value>) -> Result<Value> {
        let Self { name, seconds, .. } = self;
        let call = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        match timeout(Duration::from_secs(*seconds), self.service.call_tool(call)).await {
            Ok(Ok(result)) => Ok(serde_json::to_value(result)?),
            Ok(Err(ServiceError::McpError(error))) => bail!("{}", error.message),
            Ok(Err(error)) => {
                let error = error.into();
                if let Some(unauthorized) = Unauthorized::within(&error) {
                    return Err(unauthorized.into());
                }
                self.check_responsive().await;
                let cause = explain(error, self.process.as_ref()).await;
                bail!("outcome unknown: the MCP server `{name}` failed during the call: {cause}")
            }
            Err(_) => {
                self.check_responsive().await;
                bail!(
                    "outcome unknown: the MCP server `{name}` gave no answer in {seconds} seconds; \
                     check whether the call took effect before you repeat it"
                )
            }
        }
    }

    /// Marks the server for a restart only if a ping fails too, since other agents may rely on its
    /// state.
    async fn check_responsive(&self) {
        let ping = self.service.send_request(ClientRequest::PingRequest(Default::default()));
        if !matches!(timeout(PING_TIMEOUT, ping).await, Ok(Ok(_) | Err(ServiceError::McpError(_))))
        {
            self.is_unresponsive.store(true, Ordering::Relaxed);
        }
    }
}

fn client_config() -> ClientConfig {
    let us = Implementation::new("hermes", hermes_proto::VERSION);
    ClientConfig::new(ClientCapabilities::default(), us)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
}

async fn over_http(
    name: &str,
    url: &str,
    settings: &McpServer,
    logins: &Logins,
    env: &Env,
) -> Result<Service> {
    ensure!(
        settings.transport.as_deref() != Some("sse"),
        "the old SSE transport is not supported; remove `transport`, and give the URL for \
         streamable HTTP, which often ends in /mcp"
    );
    let url = http::parse_url(url).context("its `url` is wrong")?;
    let header = |(name, value): (&String, &String)| {
        let parsed = name.parse().ok().zip(value.parse().ok());
        parsed.with_context(|| format!("its header `{name}` holds a character that no header may"))
    };
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(settings.headers.iter().map(header).collect::<Result<_>>()?)
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES);
    let client = http::client(&url, env)?.build()?;
    let client = Authorized::new(client, name, &url, settings, logins, env);
    Ok(serve_client(client_config(), StreamableHttpClientTransport::with_client(client, config))
        .await?)
}

fn environment(settings: &McpServer, session: &Env) -> Env {
    let mut env = session.clone();
    env.retain(|name, _| {
        SAFE_VARIABLES.contains(&name.as_str())
            || name.starts_with("LC_")
            || name.starts_with("XDG_")
    });
    env.extend(settings.env.clone());
    env
}

/// Puts an error in one line, with the last that the server's process wrote to stderr.
async fn explain(error: anyhow::Error, process: Option<&HelperProcess>) -> anyhow::Error {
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
