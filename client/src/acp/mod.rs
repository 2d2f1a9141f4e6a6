//! `hermes acp`: the Agent Client Protocol, version 1, on stdio. It turns an editor's requests into
//! calls on the socket and events into updates, and keeps nothing that the daemon does not.

mod calls;
mod commands;
mod held;
mod modes;
mod narrator;
mod permission;
mod prompt;
mod servers;
mod subagents;
mod thread;
mod wire;

use std::collections::HashMap;
use std::time::Duration;

use agent_client_protocol_schema::{ProtocolVersion, v1 as acp};
use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_proto::budget::Budget;
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::{CreateSession, ListSessions};
use hermes_proto::session::{Session, Source};
use hermes_proto::text::one_line;
use hermes_proto::transport::{Lines, MAX_MESSAGE};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{OnceCell, mpsc};
use tokio_util::task::TaskTracker;

use self::servers::Servers;
use self::thread::{Order, Thread};
use self::wire::{Incoming, Request};
use crate::app::App;
use crate::daemon::{Daemon, request_id};
use crate::{opening, output};

/// For handing over what the editor sent just before it left.
const LEAVING_PATIENCE: Duration = Duration::from_secs(30);
const SESSIONS_A_PAGE: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The model of new sessions, instead of the configured one
    #[arg(short, long)]
    model: Option<String>,
    /// The provider of new sessions, instead of the configured one
    #[arg(long)]
    provider: Option<String>,
    /// The toolsets of new sessions, instead of the configured ones
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    toolsets: Option<Vec<String>>,
    /// The most that each new session may spend, such as usd=5 or tokens=500k,seconds=2h
    #[arg(long, value_name = "LIMITS", allow_hyphen_values = true)]
    budget: Option<Budget>,
    #[command(flatten)]
    policy: opening::Policy,
}

struct Bridge {
    args: Args,
    home: Home,
    /// Opened by the first request that needs it, which can then say why it does not start.
    daemon: OnceCell<Daemon>,
    threads: HashMap<acp::SessionId, mpsc::UnboundedSender<Order>>,
    tasks: TaskTracker,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        note!("This is for an editor to run: it speaks the Agent Client Protocol. Ctrl-D leaves.");
    }
    let (daemon, threads, tasks) = Default::default();
    let mut bridge = Bridge { args, home: app.home()?, daemon, threads, tasks };
    let mut lines = Lines::new(tokio::io::stdin(), MAX_MESSAGE);
    while !output::is_closed()
        && let Some(line) = lines.next().await.context("cannot read the editor's messages")?
    {
        match wire::read(line) {
            Some(Incoming::Request(request, method, params)) => {
                if let Err(error) = bridge.serve(&request, &method, params).await {
                    request.fail(&error);
                }
            }
            Some(Incoming::Notification(method, params)) if method == "session/cancel" => {
                let cancel = wire::params::<acp::CancelNotification>(params);
                // A notification gets no answer, not even an error.
                _ = cancel.and_then(|cancel| bridge.order(&cancel.session_id, Order::Cancel));
            }
            Some(Incoming::Response(id, result)) => {
                for thread in bridge.threads.values() {
                    _ = thread.send(Order::Answer(id.clone(), result.clone()));
                }
            }
            Some(Incoming::Notification(..)) | None => {}
        }
    }
    bridge.threads.clear();
    bridge.tasks.close();
    _ = tokio::time::timeout(LEAVING_PATIENCE, bridge.tasks.wait()).await;
    Ok(())
}

impl Bridge {
    /// Unless this fails, the request has been answered or handed to its session's thread.
    async fn serve(&mut self, request: &Request, method: &str, params: Value) -> Result<()> {
        match method {
            "initialize" => request.answer(initialize(wire::params(params)?)),
            "session/new" => self.create(request, params).await?,
            "session/load" => self.load(request, params).await?,
            "session/list" => request.answer(self.list(wire::params(params)?).await?),
            "session/prompt" => {
                let acp::PromptRequest { session_id, prompt, .. } = wire::params(params)?;
                self.order(&session_id, Order::Prompt(request.clone(), prompt::read(prompt)?))?;
            }
            "session/set_mode" => {
                let acp::SetSessionModeRequest { session_id, mode_id, .. } = wire::params(params)?;
                self.order(&session_id, Order::SetMode(request.clone(), mode_id))?;
            }
            _ => {
                let message = format!("hermes has no method `{}`", one_line(method, 80));
                return Err(Error::new(Kind::MethodNotFound, message).into());
            }
        }
        Ok(())
    }

    async fn create(&mut self, request: &Request, mut params: Value) -> Result<()> {
        let servers = Servers::take_from(&mut params);
        let params: acp::NewSessionRequest = wire::params(params)?;
        let (daemon, args) = (self.daemon().await?, &self.args);
        let mut env = daemon.env();
        env.insert("PWD".into(), params.cwd.to_string_lossy().into());
        let create = CreateSession {
            cwd: params.cwd,
            env: Some(env),
            model: args.model.clone(),
            provider: args.provider.clone(),
            toolsets: args.toolsets.as_deref().map(opening::names),
            approval_policy: args.policy.chosen(),
            budget: args.budget,
            source: Some(Source::Editor),
            request_id: request_id(),
            ..Default::default()
        };
        let created = daemon.call(create).await?;
        created.notice.iter().chain(&created.warnings).for_each(|warning| note!("{warning}"));
        let id = acp::SessionId::new(created.session_id.as_str());
        let thread = Thread::open(daemon, id.clone(), servers).await?;
        request.answer(acp::NewSessionResponse::new(id.clone()).modes(thread.modes()));
        self.keep(id, thread);
        Ok(())
    }

    async fn load(&mut self, request: &Request, mut params: Value) -> Result<()> {
        let servers = Servers::take_from(&mut params);
        let params: acp::LoadSessionRequest = wire::params(params)?;
        // Loaded twice, it would say everything twice.
        if let Some(earlier) = self.threads.remove(&params.session_id) {
            _ = earlier.send(Order::Leave);
            earlier.closed().await;
        }
        let thread = Thread::open(self.daemon().await?, params.session_id.clone(), servers).await?;
        request.answer(acp::LoadSessionResponse::new().modes(thread.modes()));
        self.keep(params.session_id, thread);
        Ok(())
    }

    async fn list(&self, params: acp::ListSessionsRequest) -> Result<acp::ListSessionsResponse> {
        let cursor = params.cursor.map(|cursor| cursor.parse()).transpose();
        let mut cursor =
            cursor.map_err(|_| Error::invalid("`cursor` is not one that session/list gave"))?;
        let daemon = self.daemon().await?;
        let wanted = |session: &Session| {
            // Editors make a session for each tab, and most of those stay empty.
            let is_open = || self.threads.contains_key(&session.session_id.to_string().into());
            params.cwd.as_ref().is_none_or(|cwd| *cwd == session.cwd)
                && (!session.title.is_empty() || is_open())
        };
        let mut sessions = Vec::new();
        loop {
            let query = ListSessions { limit: Some(SESSIONS_A_PAGE), cursor, ..Default::default() };
            let page = daemon.call(query).await?;
            sessions.extend(page.sessions.into_iter().filter(wanted).map(describe));
            cursor = page.next_cursor;
            if cursor.is_none() || sessions.len() >= SESSIONS_A_PAGE {
                let cursor = cursor.map(|cursor| cursor.to_string());
                return Ok(acp::ListSessionsResponse::new(sessions).next_cursor(cursor));
            }
        }
    }

    async fn daemon(&self) -> Result<Daemon> {
        let open = async || {
            let daemon = Daemon::open(self.home.clone()).await;
            daemon.inspect(Daemon::mention_held_work)
        };
        self.daemon.get_or_try_init(open).await.cloned()
    }

    fn keep(&mut self, id: acp::SessionId, thread: Thread) {
        let (sender, orders) = mpsc::unbounded_channel();
        self.tasks.spawn(thread.run(orders));
        self.threads.insert(id, sender);
    }

    fn order(&self, id: &acp::SessionId, order: Order) -> Result<()> {
        self.threads.get(id).and_then(|thread| thread.send(order).ok()).ok_or_else(|| {
            let id = one_line(&id.0, 80);
            let message = format!("session `{id}` is not open here; send session/load first");
            Error::new(Kind::NotFound, message).into()
        })
    }
}

/// The rest says what the editor can do for an agent, and Hermes asks for none of that.
#[derive(Deserialize)]
struct Initialize {
    #[serde(rename = "protocolVersion")]
    _version: ProtocolVersion,
}

/// Whichever version was asked for, the answer names the one that is spoken here.
fn initialize(_: Initialize) -> acp::InitializeResponse {
    let sessions = acp::SessionCapabilities::new().list(acp::SessionListCapabilities::new());
    let capabilities = acp::AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(acp::McpCapabilities::new().http(true))
        .session_capabilities(sessions);
    acp::InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(acp::Implementation::new("hermes", hermes_proto::VERSION).title("Hermes"))
}

fn describe(session: Session) -> acp::SessionInfo {
    let updated = jiff::Timestamp::from_second(session.updated_at as i64).ok();
    acp::SessionInfo::new(session.session_id.to_string(), session.cwd)
        .title(Some(session.title).filter(|title| !title.is_empty()))
        .updated_at(updated.map(|time| time.to_string()))
}
