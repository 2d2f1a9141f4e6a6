//! One session that the editor has open: it follows the events, and holds each prompt until the
//! root's turn ends. Dropping it ends nothing in the daemon.

use agent_client_protocol_schema::v1 as acp;
use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::OptionFuture;
use hermes_proto::error::{Error, Kind};
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{GetSession, Interrupt, McpSupplied, Prompt, Subscribe, SupplyMcp};
use hermes_proto::session::Session;
use hermes_sys::tasks;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::mcp_servers::EditorMcpServers;
use super::pending_prompts::PendingPrompts;
use super::permission::PendingApprovals;
use super::prompt::PromptInput;
use super::updates::UpdateSender;
use super::wire::EditorRequest;
use super::{commands, modes, usage};
use crate::daemon::{self, Daemon, Feed, request_id};
use crate::view::approval;

/// What the reader of stdin passes to the task of an open session.
pub enum SessionMessage {
    Prompt(EditorRequest, PromptInput),
    SetMode(EditorRequest, acp::SessionModeId),
    Cancel,
    /// The editor's response to the request with this id. Every open session gets it, and one made
    /// the request.
    Response(String, Value),
    Close,
}

/// A session that the editor has open. Each runs as a task of its own.
pub struct EditorSession {
    daemon: Daemon,
    session_id: SessionId,
    /// This is `None` after `daemon stop`, until the next prompt starts a daemon.
    feed: Option<Feed>,
    updates: UpdateSender,
    approvals: PendingApprovals,
    servers: EditorMcpServers,
    /// The call in which the daemon starts the editor's MCP servers, while it lasts.
    starting_servers: Option<JoinHandle<Result<McpSupplied>>>,
    /// Prompts that wait for those servers, so that the model has their tools.
    deferred_prompts: Vec<(EditorRequest, PromptInput)>,
    prompts: PendingPrompts,
}

impl EditorSession {
    /// Opens the session. With `replays`, the editor is sent its whole history.
    pub async fn open(
        daemon: Daemon,
        id: acp::SessionId,
        mut servers: EditorMcpServers,
        replays: bool,
    ) -> Result<Self> {
        let session = daemon.call(GetSession { session_id: (*id.0).into() }).await?.session;
        let (session_id, last_seq) = (session.session_id.clone(), session.last_seq);
        servers.move_to(&session.cwd);
        daemon.rejoin_session(&session_id).await?;
        let mut opened = Self {
            daemon,
            session_id,
            feed: None,
            updates: UpdateSender::new(id, session),
            approvals: PendingApprovals::default(),
            servers,
            starting_servers: None,
            deferred_prompts: Vec::new(),
            prompts: PendingPrompts::default(),
        };
        if !replays {
            opened.updates.seq = last_seq;
        }
        opened.follow().await?;
        opened.read_until(last_seq).await?;
        Ok(opened)
    }

    pub fn modes(&self) -> acp::SessionModeState {
        modes::menu(self.updates.mode)
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<SessionMessage>) {
        self.updates.send(commands::available(&self.daemon, &self.updates.session.cwd));
        self.start_servers();
        if self.updates.session.context_tokens > 0 {
            self.send_usage().await;
        }
        loop {
            self.approvals.ask(&mut self.updates, false);
            tokio::select! {
                biased;
                message = inbox.recv() => match message {
                    None => return,
                    Some(SessionMessage::Close) => {
                        self.approvals.withdraw_all();
                        self.cancel_deferred();
                        return self.prompts.finish_all(Ok(acp::StopReason::Cancelled));
                    }
                    Some(SessionMessage::Prompt(request, input)) => {
                        self.handle_prompt(request, input).await
                    }
                    Some(SessionMessage::SetMode(request, mode)) => match self.set_mode(&mode.0).await {
                        Ok(()) => request.answer(acp::SetSessionModeResponse::new()),
                        Err(error) => request.fail(&error),
                    },
                    Some(SessionMessage::Cancel) => self.cancel().await,
                    Some(SessionMessage::Response(id, result)) => self.answer(&id, &result).await,
                },
                Some(supplied) = OptionFuture::from(self.starting_servers.as_mut()) => {
                    self.servers_started(supplied.unwrap_or_else(|error| Err(error.into()))).await;
                }
                event = next(&mut self.feed) => drop(self.handle_event(event).await),
            }
        }
    }

    async fn handle_prompt(&mut self, request: EditorRequest, input: PromptInput) {
        if let Err(error) = self.prompt(&request, input).await {
            request.fail(&error);
        }
    }

    async fn prompt(
        &mut self,
        request: &EditorRequest,
        PromptInput { text, attached, images }: PromptInput,
    ) -> Result<()> {
        self.updates.note_user_prompt();
        if self.feed.is_none() {
            self.follow().await?;
            self.start_servers();
        }
        if !commands::is_replaced(&self.daemon, &self.updates.session.cwd, &text)
            && let Some(output) = commands::run(&self.daemon, &self.session_id, &text).await
        {
            self.catch_up().await?;
            self.updates.say(&output);
            request.answer(acp::PromptResponse::new(acp::StopReason::EndTurn));
            return Ok(());
        }
        self.approvals.ask(&mut self.updates, true);
        let request = request.clone();
        if self.starting_servers.is_some() {
            self.deferred_prompts.push((request, PromptInput { text, attached, images }));
            return Ok(());
        }
        if self.approvals.question().is_some() && !images.is_empty() {
            bail!(Error::invalid(
                "a question waits, and its answer can be text only; send the image after it"
            ));
        }
        let whole = format!("{text}\n\n{attached}");
        if let Some(answer) =
            self.approvals.question().and_then(|it| approval::answer(it, whole.trim_end()))
        {
            match self.daemon.call(answer).await {
                // Another client answered the question first, so this is an ordinary prompt.
                Err(error) if daemon::kind(&error) == Some(Kind::Ended) => {}
                answered => {
                    answered?;
                    self.prompts.add_answer(request, self.updates.seq);
                    return Ok(());
                }
            }
        }
        let (mut text, mut tool_rules) = (text, Vec::new());
        if let Some(prompt) =
            crate::custom_commands::expand(&self.daemon, &self.session_id, &text).await?
        {
            prompt.warnings.iter().for_each(|warning| self.updates.say(warning));
            (text, tool_rules) = (prompt.text, prompt.tool_rules);
        }
        let prompt = Prompt {
            session_id: self.session_id.clone(),
            text,
            images: Some(images).filter(|images| !images.is_empty()),
            oneshot: Some(false),
            env: Some(self.daemon.env()),
            request_id: request_id(),
            references: Some(true),
            verbatim: Some(attached),
            tool_rules,
            ..Prompt::default()
        };
        let seq = self.daemon.call(prompt).await?.seq;
        self.prompts.add(request, seq);
        // No event reports the title that a first prompt sets, or a pause that was already in
        // force.
        let Ok(session) = self.session().await else { return Ok(()) };
        self.updates.sync_title_and_mode(&session);
        if let Some(pause) = &session.pause
            && self.read_until(session.last_seq).await.is_ok()
            && self.prompts.contains(seq)
        {
            self.updates.say(&format!("[paused: {}]", pause.reason));
            self.prompts.finish_for_pause(pause, u64::MAX);
        }
        Ok(())
    }

    /// Ends the root's turn, as Ctrl-C does in a terminal. Its last updates go before the answer.
    async fn cancel(&mut self) {
        self.cancel_deferred();
        if self.feed.is_none() {
            return;
        }
        self.prompts.cancelling = true;
        let interrupted = self.daemon.call(Interrupt { session_id: self.session_id.clone() }).await;
        if let Err(error) = interrupted.and(self.catch_up().await) {
            self.updates.say(&format!("The turn may still be running: {error:#}"));
        }
        self.prompts.finish_all(Ok(acp::StopReason::Cancelled));
        self.prompts.cancelling = false;
    }

    async fn set_mode(&mut self, mode: &str) -> Result<()> {
        let session = self.daemon.call(modes::switch(self.session_id.clone(), mode)?).await?;
        self.updates.sync_title_and_mode(&session);
        Ok(())
    }

    async fn answer(&mut self, request: &str, result: &Value) {
        match self.approvals.answered(request, result) {
            Some(Ok(respond)) => match self.daemon.call(respond).await {
                Err(error) if daemon::kind(&error) != Some(Kind::Ended) => {
                    self.updates.say(&format!("The answer was not taken in full: {error:#}"));
                }
                _ => {}
            },
            Some(Err(id)) if result["outcome"]["outcome"] != "cancelled" => {
                let [allow, deny] =
                    ["approve", "deny"].map(|it| self.daemon.hint(format!("{it} {id}")));
                self.updates.say(&format!("A command still waits for `{allow}` or `{deny}`."));
            }
            _ => {}
        }
    }

    async fn handle_event(&mut self, event: Result<Event>) -> Result<()> {
        let event = event.inspect_err(|error| {
            self.feed = None;
            if self.prompts.is_empty() {
                note!("{error:#}");
            }
            self.prompts.finish_all(Err(anyhow!("{error:#}")));
        })?;
        let known = self.prompts.is_known_to_editor(&event);
        self.updates.apply(&event, known);
        self.approvals.apply(&event, &mut self.updates);
        let is_live = event.seq > Some(self.updates.session.last_seq);
        if is_live && matches!(event.body, Body::TurnEnded { .. }) {
            self.send_usage().await;
        }
        // After a gap in the events the daemon may be a new one, which does not know the editor's
        // servers.
        if event.body == Body::Lagged && !self.servers.usable.is_empty() {
            self.start_servers();
        } else if event.agent_id == self.session_id.root() {
            self.prompts.apply(event, self.approvals.question().is_some());
        }
        Ok(())
    }

    /// The figures are only shown, so a failure to get them ends no prompt.
    async fn send_usage(&mut self) {
        if let Ok(usage) = usage::update(&self.daemon, &self.session_id).await {
            self.updates.send(usage);
        }
    }

    /// Starts the servers in the background: one may take long, and a stop must not wait for it.
    fn start_servers(&mut self) {
        let (session_id, servers) = (self.session_id.clone(), self.servers.usable.clone());
        let daemon = self.daemon.clone();
        self.starting_servers =
            Some(tasks::spawn(async move { daemon.call(SupplyMcp { session_id, servers }).await }));
    }

    fn cancel_deferred(&mut self) {
        for (request, _) in self.deferred_prompts.drain(..) {
            request.answer(acp::PromptResponse::new(acp::StopReason::Cancelled));
        }
    }

    async fn servers_started(&mut self, supplied: Result<McpSupplied>) {
        self.starting_servers = None;
        let mut warnings = std::mem::take(&mut self.servers.warnings);
        match supplied {
            Ok(supplied) => warnings.extend(supplied.warnings),
            Err(error) => {
                warnings.push(format!("the editor's MCP servers are left out: {error:#}"))
            }
        }
        warnings.iter().for_each(|warning| self.updates.say(&format!("[{warning}]")));
        for (request, input) in std::mem::take(&mut self.deferred_prompts) {
            self.handle_prompt(request, input).await;
        }
    }

    async fn follow(&mut self) -> Result<()> {
        let (session_id, after_seq) = (self.session_id.clone(), Some(self.updates.seq));
        let subscription = Subscribe { session_id, after_seq, ..Default::default() };
        self.feed = Some(self.daemon.follow(subscription).await?);
        Ok(())
    }

    async fn session(&self) -> Result<Session> {
        Ok(self.daemon.call(GetSession { session_id: self.session_id.clone() }).await?.session)
    }

    async fn catch_up(&mut self) -> Result<()> {
        self.read_until(self.session().await?.last_seq).await
    }

    async fn read_until(&mut self, seq: u64) -> Result<()> {
        while self.updates.seq < seq {
            let event = self.feed.as_mut().context("the stream of events has ended")?.next().await;
            self.handle_event(event).await?;
        }
        Ok(())
    }
}

async fn next(feed: &mut Option<Feed>) -> Result<Event> {
    match feed {
        Some(feed) => feed.next().await,
        None => std::future::pending().await,
    }
}
