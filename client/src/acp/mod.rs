//! `hermes acp`: the Agent Client Protocol, version 1, on stdio. It turns an editor's requests into
//! calls on the socket and events into updates, and keeps nothing that the daemon does not.

mod commands;
mod mcp_servers;
mod modes;
mod pending_prompts;
mod permission;
mod prompt;
mod session;
mod subagents;
mod tool_calls;
mod updates;
mod usage;
mod wire;

use std::collections::HashMap;
use std::time::Duration;

use agent_client_protocol_schema::{ProtocolVersion, v1 as acp};
use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_proto::budget::Budget;
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::{CreateSession, ForkSession, GetSession, ListSessions};
use hermes_proto::session::{Session, Source};
use hermes_proto::text::one_line;
use hermes_proto::transport::{Lines, MAX_MESSAGE};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{OnceCell, mpsc};
use tokio_util::task::TaskTracker;

use self::mcp_servers::EditorMcpServers;
use self::session::{EditorSession, SessionMessage};
use self::wire::{EditorMessage, EditorRequest};
use crate::app::App;
use crate::daemon::{Daemon, request_id};
use crate::{output, session_options};

/// How long to wait, once the editor has left, for its last requests to reach the daemon.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: usize = 100;

// A doc comment here would replace the summary that `--help` shows.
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
    policy: session_options::ApprovalArgs,
}

/// The state of one `hermes acp` process: its daemon, and the sessions that the editor has open.
struct AcpServer {
    args: Args,
    home: Home,
    /// The first request that needs the daemon opens it, so that a failure can be that request's
    /// error.
    daemon: OnceCell<Daemon>,
    open_sessions: HashMap<acp::SessionId, mpsc::UnboundedSender<SessionMessage>>,
    tasks: TaskTracker,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        note!("This is for an editor to run: it speaks the Agent Client Protocol. Ctrl-D leaves.");
    }
    let (daemon, open_sessions, tasks) = Default::default();
    let mut server = AcpServer { args, home: app.home()?, daemon, open_sessions, tasks };
    let mut lines = Lines::new(tokio::io::stdin(), MAX_MESSAGE);
    while !output::is_closed()
        && let Some(line) = lines.next().await.context("cannot read the editor's messages")?
    {
        match wire::read(line) {
            Some(EditorMessage::Request(request, method, params)) => {
                if let Err(error) = server.serve(&request, &method, params).await {
                    request.fail(&error);
                }
            }
            Some(EditorMessage::Notification(method, params)) if method == "session/cancel" => {
                let cancel = wire::params::<acp::CancelNotification>(params);
                // A notification gets no answer, not even an error.
                _ = cancel
                    .and_then(|cancel| server.send_to(&cancel.session_id, SessionMessage::Cancel));
            }
            Some(EditorMessage::Response(id, result)) => {
                for session in server.open_sessions.values() {
                    _ = session.send(SessionMessage::Response(id.clone(), result.clone()));
                }
            }
            Some(EditorMessage::Notification(..)) | None => {}
        }
    }
    server.open_sessions.clear();
    server.tasks.close();
    _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, server.tasks.wait()).await;
    Ok(())
}

impl AcpServer {
    /// Answers the request, or passes it to its session's task. On an error, the caller answers it.
    async fn serve(&mut self, request: &EditorRequest, method: &str, params: Value) -> Result<()> {
        match method {
            "initialize" => request.answer(initialize(wire::params(params)?)),
            "session/new" => self.create(request, params).await?,
            "session/load" => self.load(request, params).await?,
            "session/fork" => self.fork(request, params).await?,
            "session/list" => request.answer(self.list(wire::params(params)?).await?),
            "session/prompt" => {
                let acp::PromptRequest { session_id, prompt, .. } = wire::params(params)?;
                self.send_to(
                    &session_id,
                    SessionMessage::Prompt(request.clone(), prompt::read(prompt)?),
                )?;
            }
            "session/set_mode" => {
                let acp::SetSessionModeRequest { session_id, mode_id, .. } = wire::params(params)?;
                self.send_to(&session_id, SessionMessage::SetMode(request.clone(), mode_id))?;
            }
            _ => {
                let message = format!("hermes has no method `{}`", one_line(method, 80));
                return Err(Error::new(Kind::MethodNotFound, message).into());
            }
        }
        Ok(())
    }

    async fn create(&mut self, request: &EditorRequest, mut params: Value) -> Result<()> {
        let servers = EditorMcpServers::take_from(&mut params);
        let params: acp::NewSessionRequest = wire::params(params)?;
        let (daemon, args) = (self.daemon().await?, &self.args);
        let mut env = daemon.env();
        env.insert("PWD".into(), params.cwd.to_string_lossy().into());
        let create = CreateSession {
            cwd: params.cwd,
            env: Some(env),
            model: args.model.clone(),
            provider: args.provider.clone(),
            toolsets: args.toolsets.as_deref().map(session_options::names),
            approval_policy: args.policy.chosen(),
            budget: args.budget,
            source: Some(Source::Editor),
            request_id: request_id(),
            ..Default::default()
        };
        let created = daemon.call(create).await?;
        created.notice.iter().chain(&created.warnings).for_each(|warning| note!("{warning}"));
        let id = acp::SessionId::new(created.session_id.as_str());
        let session = EditorSession::open(daemon, id.clone(), servers, true).await?;
        request.answer(acp::NewSessionResponse::new(id.clone()).modes(session.modes()));
        self.spawn_session(id, session);
        Ok(())
    }

    async fn load(&mut self, request: &EditorRequest, mut params: Value) -> Result<()> {
        let servers = EditorMcpServers::take_from(&mut params);
        let params: acp::LoadSessionRequest = wire::params(params)?;
        // A session that is open already is closed first, or the editor would get each update
        // twice.
        if let Some(earlier) = self.open_sessions.remove(&params.session_id) {
            _ = earlier.send(SessionMessage::Close);
            earlier.closed().await;
        }
        let session =
            EditorSession::open(self.daemon().await?, params.session_id.clone(), servers, true)
                .await?;
        request.answer(acp::LoadSessionResponse::new().modes(session.modes()));
        self.spawn_session(params.session_id, session);
        Ok(())
    }

    async fn fork(&mut self, request: &EditorRequest, mut params: Value) -> Result<()> {
        let servers = EditorMcpServers::take_from(&mut params);
        if params.get("cursorId").is_some_and(|cursor| !cursor.is_null()) {
            return Err(Error::invalid("hermes has no cursors; leave out `cursorId`").into());
        }
        let params: acp::ForkSessionRequest = wire::params(params)?;
        let (daemon, session_id) = (self.daemon().await?, (*params.session_id.0).into());
        let source = daemon.call(GetSession { session_id }).await?.session;
        if params.cwd != source.cwd
            && params.cwd.canonicalize().ok() != source.cwd.canonicalize().ok()
        {
            let message = format!("a fork works in its source's folder, {}", source.cwd.display());
            return Err(Error::invalid(message).into());
        }
        let fork =
            ForkSession { session_id: source.session_id, title: None, request_id: request_id() };
        let id = acp::SessionId::new(daemon.call(fork).await?.session_id.as_str());
        let session = EditorSession::open(daemon, id.clone(), servers, false).await?;
        request.answer(acp::ForkSessionResponse::new(id.clone()).modes(session.modes()));
        self.spawn_session(id, session);
        Ok(())
    }

    async fn list(&self, params: acp::ListSessionsRequest) -> Result<acp::ListSessionsResponse> {
        let cursor = params.cursor.map(|cursor| cursor.parse()).transpose();
        let mut cursor =
            cursor.map_err(|_| Error::invalid("`cursor` is not one that session/list gave"))?;
        let daemon = self.daemon().await?;
        let wanted = |session: &Session| {
            // Editors make a session for each tab, and most of those stay empty.
            let is_open =
                || self.open_sessions.contains_key(&session.session_id.to_string().into());
            params.cwd.as_ref().is_none_or(|cwd| *cwd == session.cwd)
                && (!session.title.is_empty() || is_open())
        };
        let mut sessions = Vec::new();
        loop {
            let query = ListSessions { limit: Some(PAGE_SIZE), cursor, ..Default::default() };
            let page = daemon.call(query).await?;
            sessions.extend(page.sessions.into_iter().filter(wanted).map(describe));
            cursor = page.next_cursor;
            if cursor.is_none() || sessions.len() >= PAGE_SIZE {
                let cursor = cursor.map(|cursor| cursor.to_string());
                return Ok(acp::ListSessionsResponse::new(sessions).next_cursor(cursor));
            }
        }
    }

    async fn daemon(&self) -> Result<Daemon> {
        let open = async || {
            let daemon = Daemon::open(self.home.clone()).await;
            daemon.inspect(Daemon::notify_of_paused_work)
        };
        self.daemon.get_or_try_init(open).await.cloned()
    }

    fn spawn_session(&mut self, id: acp::SessionId, session: EditorSession) {
        let (sender, inbox) = mpsc::unbounded_channel();
        hermes_sys::tasks::spawn(self.tasks.track_future(session.run(inbox)));
        self.open_sessions.insert(id, sender);
    }

    fn send_to(&self, id: &acp::SessionId, message: SessionMessage) -> Result<()> {
        self.open_sessions.get(id).and_then(|session| session.send(message).ok()).ok_or_else(|| {
            let id = one_line(&id.0, 80);
            let message = format!("session `{id}` is not open here; send session/load first");
            Error::new(Kind::NotFound, message).into()
        })
    }
}

/// The one parameter of `initialize` that is checked. The others list the editor's capabilities,
/// and Hermes uses none.
#[derive(Deserialize)]
struct InitializeParams {
    #[serde(rename = "protocolVersion")]
    _version: ProtocolVersion,
}

/// Whichever version was asked for, the answer names the one that is spoken here.
fn initialize(_: InitializeParams) -> acp::InitializeResponse {
    let sessions = acp::SessionCapabilities::new()
        .list(acp::SessionListCapabilities::new())
        .fork(acp::SessionForkCapabilities::new());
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
